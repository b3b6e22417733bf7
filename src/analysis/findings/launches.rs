//! Joins the findings of a run's launches, so that a fault is told once, with the launches that had it.

use std::collections::BTreeSet;

use crate::model::{Finding, Origin, Profile};
use crate::text::{counted, joined, numbered};

/// Where several launches have the same fault on the same hosts, the latest one's evidence is quoted.
pub fn over_all_launches(profile: &Profile, rules: impl Fn(&Profile, usize) -> Vec<Finding>) -> Vec<Finding> {
    if profile.origin == Origin::Import {
        // Logged runs are no repeats of one job, so findings do not count them.
        let mut seen = BTreeSet::new();
        let all = (0..profile.launches.len()).flat_map(|index| rules(profile, index));
        return all.filter(|finding| seen.insert(finding.message.clone())).collect();
    }
    let mut all: Vec<Finding> = Vec::new();
    for index in (0..profile.launches.len()).filter(|&index| profile.launch(index).has_job()) {
        let number = index + 1;
        for finding in rules(profile, index) {
            match all.iter_mut().find(|known| is_same_fault(known, &finding) && !known.launches.contains(&number)) {
                Some(known) => {
                    (known.message, known.evidence_by_host) = (finding.message, finding.evidence_by_host);
                    (known.sites, known.gain_s) = (finding.sites, finding.gain_s);
                    known.launches.push(number);
                }
                None => all.push(Finding { launches: vec![number], ..finding }),
            }
        }
    }
    all
}

fn is_same_fault(one: &Finding, other: &Finding) -> bool {
    (one.kind, one.severity, &one.ranks, &one.hosts, &one.advice)
        == (other.kind, other.severity, &other.ranks, &other.hosts, &other.advice)
}

/// ` Seen in launches 1-4 of 5.`, or nothing where only one launch could have shown it.
pub fn which(profile: &Profile, finding: &Finding) -> String {
    let is_one_of_several = profile.launches.iter().filter(|launch| launch.has_job()).count() > 1;
    if finding.launches.is_empty() || !is_one_of_several {
        return String::new();
    }
    let full_stop = if finding.message.ends_with('.') { "" } else { "." };
    let variants: BTreeSet<&str> = finding
        .launches
        .iter()
        .filter_map(|number| profile.launch(number.saturating_sub(1)).variant.as_deref())
        .collect();
    if !variants.is_empty() {
        let (count, names) = (finding.launches.len(), joined(&variants, ", "));
        let of_those = profile
            .launches
            .iter()
            .filter(|launch| launch.variant.as_deref().is_some_and(|name| variants.contains(name)))
            .count();
        return format!("{full_stop} Seen in {count} of the {} of {names}.", counted(of_those, "launch"));
    }
    let noun = numbered("launch", &finding.launches);

    format!("{full_stop} Seen in {noun} of {}.", profile.launches.len())
}

#[cfg(test)]
mod tests {
    use crate::analysis::{Analysis, Source};
    use crate::model::examples::{joined, measured, planned};
    use crate::model::{Finding, Kind, Profile};

    /// Each launch is rank 1's host and how late it is there, if the launch came to measure.
    fn stragglers(launches: &[(&str, Option<u64>)]) -> Vec<Finding> {
        let mut profile = Profile::default();
        for &(host, late) in launches {
            let events = [joined(&["n0", host]), planned(2)].into_iter().chain(late.map(|late| measured(&[0, late])));
            events.for_each(|event| profile.apply(event));
        }
        let findings = Analysis::of(vec![Source::saved("p".into(), profile.into())]).findings;
        findings.into_iter().filter(|finding| finding.kind == Kind::Straggler).collect()
    }

    const LATE: Option<u64> = Some(2_000_000);

    #[test]
    fn a_fault_that_the_last_launch_lacks_is_told_once() {
        let [found] = &stragglers(&[("n1", LATE), ("n1", LATE), ("n1", LATE), ("n1", LATE), ("n1", Some(0))])[..]
        else {
            panic!()
        };
        assert_eq!(found.launches, [1, 2, 3, 4]);
        assert!(found.message.ends_with("Seen in launches 1-4 of 5."), "{}", found.message);
    }

    #[test]
    fn the_host_that_was_slow_is_named_and_not_its_replacement() {
        for second in [Some(0), None] {
            let hosts: Vec<_> =
                stragglers(&[("slow", LATE), ("fine", second)]).into_iter().map(|found| found.hosts).collect();
            assert_eq!(hosts, [["slow"]]);
        }
        assert_eq!(stragglers(&[("one", LATE), ("other", LATE)]).len(), 2);
    }
}
