//! Diagnosis. Each file looks at one kind of evidence; a healthy run gets no warning.

mod changes;
mod curves;
mod delays;
mod devices;
mod ending;
mod expected;
mod groups;
mod late_work;
mod launches;
mod links;
mod log_sets;
mod loss;
mod lost_time;
mod placement;
mod slow_hosts;
mod software;
mod stragglers;
mod transports;
mod watched;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub use expected::Outcome;

use super::{HostPairs, Panel, Series, Source};
use crate::model::{Finding, Kind, Profile, Severity};
use crate::text::{counted, printable};

const MAX_LISTED: usize = 4;

/// The rules that look at hosts, ranks and links. Those belong to one launch, since the next may run elsewhere.
fn in_one_launch(profile: &Profile, index: usize) -> Vec<Finding> {
    let launch = profile.launch(index);
    [
        of_speed(profile, index),
        placement::oversubscribed(launch),
        placement::bad_binding(launch),
        placement::shared_gpus(launch),
        devices::unusable_gpus(launch),
        devices::degraded_gpus(launch),
        devices::degraded_ports(launch),
        devices::throttled(launch, &profile.cases, profile.watched().is_some()),
        transports::socket_fallback(launch),
        transports::mpi_over_tcp(launch, profile),
        transports::no_gdr(launch),
        transports::p2p_unused(launch),
        software::mixed_versions(launch),
        software::ignored_algorithms(launch),
        software::low_limits(launch, &profile.cases),
    ]
    .concat()
}

/// One fault is told once, by its cause: lost packets also make links slow and ranks late.
fn of_speed(profile: &Profile, index: usize) -> Vec<Finding> {
    let (launch, loss) = (profile.launch(index), loss::packet_loss(profile, index));
    let hosts = |findings: &[Finding]| -> BTreeSet<String> {
        findings.iter().filter(|finding| !finding.is_between_hosts).flat_map(|finding| finding.hosts.clone()).collect()
    };
    let lossy = hosts(&loss);
    let mut found = links::slow_links(launch, &lossy);
    let changes = changes::changes(profile, index);
    let turned_slow = hosts(&changes);
    found.retain(|finding| !finding.is_between_hosts || !finding.hosts.iter().any(|host| turned_slow.contains(host)));
    found.extend(changes);
    found.extend(slow_hosts::below_rated_speed(launch, &hosts(&found)));
    if let Some(known) = &profile.known_good {
        found.extend(slow_hosts::slower_than_baseline(launch, known, &hosts(&found)));
    }
    found.retain(|finding| {
        let count = finding.hosts.iter().filter(|&host| lossy.contains(host)).count();
        count == 0 || (count < finding.hosts.len() && !finding.is_between_hosts)
    });
    if loss.is_empty() {
        let (slow_hosts, late) = (hosts(&found), stragglers::stragglers(profile, index));
        let is_explained = |group: &Finding| {
            group.hosts.iter().any(|host| slow_hosts.contains(host))
                || late.iter().flat_map(|finding| &finding.ranks).any(|rank| group.ranks.contains(rank))
        };
        found.extend(groups::slow_groups(profile, index).into_iter().filter(|group| !is_explained(group)));
        found.extend(late);
    }
    [loss, found].concat()
}

/// All that is wrong, by where it comes from.
pub struct Diagnosis {
    /// Indexed like the sources.
    pub of_sources: Vec<Vec<Finding>>,
    /// What only the logs together show.
    pub of_all: Vec<Finding>,
    pub outcomes: Vec<Outcome>,
}

impl Diagnosis {
    pub fn of(sources: &[Source], panels: &[Panel], pairs: &[HostPairs]) -> Self {
        let mut series: Vec<Vec<&Series>> = vec![Vec::new(); sources.len()];
        panels.iter().flat_map(|panel| &panel.series).for_each(|one| series[one.source].push(one));
        let has_several = sources.iter().filter(|source| !source.is_baseline).count() > 1;
        let mut diagnosis =
            Self { of_sources: Vec::new(), of_all: log_sets::shared_failures(sources), outcomes: Vec::new() };
        if let Some(main_test) = pairs.first() {
            diagnosis.outcomes = expected::of_pairs(&sources[0].profile.expectations, main_test);
            diagnosis.of_all.extend(diagnosis.outcomes.iter().flat_map(|outcome| outcome.misses.clone()));
            diagnosis.of_all.extend(log_sets::slow_pairs(pairs));
        }
        for (index, (source, series)) in sources.iter().zip(&series).enumerate() {
            let mut found = Vec::new();
            if !source.is_baseline {
                let outcomes = expected::outcomes(index, source, series, !pairs.is_empty());
                found = in_source(source, series, sources, panels);
                found.extend(outcomes.iter().flat_map(|outcome| outcome.misses.clone()));
                diagnosis.outcomes.extend(outcomes);
            }
            let prefix = if has_several { format!("{}: ", source.name) } else { String::new() };
            for finding in &mut found {
                let seen = launches::which(&source.profile, finding);
                for message in finding.evidence_by_host.values_mut().chain([&mut finding.message]) {
                    *message = printable(&format!("{prefix}{message}{seen}"));
                }
            }
            diagnosis.of_sources.push(found);
        }
        diagnosis
    }

    /// Most severe first. What several files have in common is said once: among a few files only for the same hosts.
    pub fn into_findings(self, has_many_files: bool) -> Vec<Finding> {
        let mut causes: Vec<Vec<Finding>> = Vec::new();
        let mut places = BTreeMap::new();
        for (file, findings) in self.of_sources.into_iter().enumerate() {
            let mut seen_in_file: BTreeMap<_, usize> = BTreeMap::new();
            for finding in findings {
                // These two quote a line or a rule, which may be another in each file.
                let own_file = matches!(finding.kind, Kind::LibraryError | Kind::BelowExpected).then_some(file);
                let cause = (finding.kind, finding.severity, finding.advice.clone());
                let particulars = (finding.hosts.clone(), finding.ranks.clone(), own_file);
                // Where no host is known, as in a dump, the ranks are all that names the culprit.
                let is_apart = !has_many_files || (finding.hosts.is_empty() && !finding.ranks.is_empty());
                let repeat = seen_in_file.entry((cause.clone(), particulars.clone())).or_default();
                *repeat += 1;
                let key = (cause, is_apart.then_some((particulars, *repeat)));
                let place = *places.entry(key).or_insert(causes.len());
                causes.resize_with(causes.len().max(place + 1), Vec::new);
                causes[place].push(finding);
            }
        }
        let mut all: Vec<Finding> = causes.into_iter().filter_map(|findings| merged(findings, "file")).collect();
        // The causes of a job's lost time stand together, the largest first.
        all.sort_by_key(|finding| {
            let (kind, gain) = finding.gain_s.map_or((finding.kind, 0), |gain| (Kind::Straggler, (gain * 1e9) as u64));
            (Reverse(finding.severity), !finding.is_first_failure, kind, Reverse(gain))
        });
        all.splice(0..0, self.of_all);
        all.sort_by_key(|finding| Reverse(finding.severity));
        all
    }
}

fn in_source(source: &Source, series: &[&Series], sources: &[Source], panels: &[Panel]) -> Vec<Finding> {
    let mut found = source.profile.findings.clone();
    found.extend(launches::over_all_launches(&source.profile, in_one_launch));
    found.extend(ending::incomplete(source));
    // A hang or a death makes every other rank wait, and has been told already.
    if found.iter().all(|finding| !matches!(finding.kind, Kind::Hang | Kind::RankDied | Kind::Straggler)) {
        found.extend(launches::over_all_launches(&source.profile, |_, index| {
            watched::findings(&Source { chosen_launch: Some(index), ..source.clone() }, sources, panels)
        }));
    }
    found.extend(
        [curves::dips, curves::launches_disagree, curves::noisy, curves::still_rising]
            .iter()
            .filter_map(|rule| rule(series)),
    );
    if source.profile.launches.iter().any(|launch| launch.telemetry.is_crowded()) {
        // Such a dip is the scheduler's.
        found
            .iter_mut()
            .filter(|finding| finding.kind == Kind::Dip)
            .for_each(|finding| finding.severity = Severity::Info);
    }
    found
}

/// One finding for a fault that shows in many places: the first one's evidence, and everyone's ranks and hosts.
fn merged(places: impl IntoIterator<Item = Finding>, noun: &str) -> Option<Finding> {
    let mut places = places.into_iter();
    let mut finding = places.next()?;
    let mut others = 0;
    let own_evidence =
        |place: &Finding| place.hosts.iter().map(|host| (host.clone(), place.message.clone())).collect::<Vec<_>>();
    finding.evidence_by_host.extend(own_evidence(&finding));
    for place in places {
        own_evidence(&place)
            .into_iter()
            .for_each(|(host, message)| _ = finding.evidence_by_host.entry(host).or_insert(message));
        finding.is_between_hosts |= place.is_between_hosts;
        finding.ranks.extend(place.ranks);
        finding.hosts.extend(place.hosts);
        others += 1;
    }
    if others > 0 {
        finding.message = format!("{} Likewise {}.", finding.message, counted(others, &format!("other {noun}")));
    }
    finding.ranks.sort_unstable();
    finding.ranks.dedup();
    finding.hosts.sort();
    finding.hosts.dedup();
    Some(finding)
}

/// The first few in full, and the rest as one.
fn first_few(mut findings: Vec<Finding>, noun: &str) -> Vec<Finding> {
    let rest = findings.split_off(findings.len().min(MAX_LISTED - 1));
    findings.extend(merged(rest, noun));
    findings
}
