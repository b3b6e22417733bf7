//! A group that is slower than the others that ran at the same time.

use std::collections::{BTreeMap, BTreeSet};

use super::first_few;
use crate::analysis::ranking::lower_median;
use crate::model::{CaseInLaunch, Finding, Groups, Job, Kind, LinkMatrix, Memory, Profile, Severity};
use crate::units::{Nanos, Rank};

/// A slow group is slow in this share of the cases.
const HABIT: f64 = 0.75;
const MIN_SAMPLES: u64 = 10;
/// Where ranks take turns on cores, waiting for one explains this much.
const A_FEW_TIME_SLICES: Nanos = Nanos::from_millis(20);

/// In one launch, over the cases of one split and backend.
pub fn slow_groups(profile: &Profile, launch: usize) -> Vec<Finding> {
    let mut alike: BTreeMap<_, Vec<CaseInLaunch>> = BTreeMap::new();
    for found in profile.cases.iter().filter_map(|case| profile.in_launch(case, launch)) {
        if found.times.group_ns.len() > 1 {
            alike.entry((found.case.key.split(), &found.case.key.backend)).or_default().push(found);
        }
    }
    let mut found: Vec<Finding> = alike.into_values().flat_map(among).collect();
    let mut named = BTreeSet::new();
    found.retain(|finding| named.insert(finding.ranks.clone()));
    first_few(found, "group")
}

/// How many hosts, NUMA nodes and NVLink domains a group spans. Only groups of one shape are peers.
fn shape(job: &Job, islands: &[usize], members: &[Rank]) -> [usize; 3] {
    let ranks = || members.iter().filter_map(|&rank| job.ranks.get(rank));
    let nodes: BTreeSet<_> = ranks().flat_map(|rank| rank.numa_nodes.iter().map(|node| (rank.host, node))).collect();
    let domains: BTreeSet<_> = members.iter().map(|&rank| islands.get(rank)).collect();
    [ranks().map(|rank| rank.host).collect::<BTreeSet<_>>().len(), nodes.len(), domains.len()]
}

fn among(mut cases: Vec<CaseInLaunch>) -> Vec<Finding> {
    // A slow rail shows only in large messages. Slow software shows in all.
    let largest = cases.iter().map(|found| found.case.key.bytes.0).max().unwrap_or(0);
    if largest >= LinkMatrix::SHORTEST_JUDGED.0 {
        cases.retain(|found| found.case.key.bytes.0 >= largest / 8);
    }
    let CaseInLaunch { launch, case, .. } = cases[0];
    if cases.iter().map(|found| found.times.samples).fold(0, u64::saturating_add) < MIN_SAMPLES {
        return Vec::new();
    }
    let groups: Vec<&[Rank]> = launch.groups(case.key.split()).map(|group| &group.members[..]).collect();
    if cases.iter().any(|found| found.times.group_ns.len() != groups.len()) {
        return Vec::new();
    }
    let islands = launch.job.islands(case.key.memory);
    let mut by_shape: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    (0..groups.len())
        .for_each(|group| by_shape.entry(shape(&launch.job, &islands, groups[group])).or_default().push(group));
    // Cores share caches and memory channels unevenly, and GPUs of one model should agree closely.
    let factor = if case.key.memory == Memory::Gpu { 1.25 } else { 1.6 };
    let slack = if launch.telemetry.is_crowded() { A_FEW_TIME_SLICES.0 as f64 } else { 0.0 };
    let mut findings = Vec::new();
    for peers in by_shape.values() {
        let typical = |found: &CaseInLaunch| {
            lower_median(&peers.iter().map(|&group| found.times.group_ns[group]).collect::<Vec<_>>())
        };
        let cases: Vec<(&CaseInLaunch, Nanos)> =
            cases.iter().filter_map(|found| Some((found, typical(found)?))).collect();
        for &group in peers {
            let slow: Vec<_> = cases
                .iter()
                .filter(|(found, typical)| found.times.group_ns[group].0 as f64 > factor * typical.0 as f64 + slack)
                .collect();
            let is_habit = slow.len() as f64 >= HABIT * cases.len() as f64;
            if let Some((found, typical)) =
                slow.into_iter().max_by_key(|(found, _)| found.case.key.bytes).filter(|_| is_habit)
            {
                findings.push(describe(found, group, groups[group], *typical));
            }
        }
    }
    findings
}

fn describe(found: &CaseInLaunch, group: usize, members: &[Rank], typical: Nanos) -> Finding {
    let (job, time) = (&found.launch.job, found.times.group_ns[group]);
    let (noun, advice) = if found.case.key.groups == Some(Groups::Rail) {
        (
            "Rail",
            "Check that rail's ports, cables and switch. Add links to the run, which tests each host's port on it.",
        )
    } else {
        ("Group", "Add links and dot to the run, to tell which of its ranks, links or ports is slow.")
    };
    let message = format!(
        "{noun} {group}, {}, takes {time} for {} where its peers take {typical}: {:.1}x as long.",
        job.locate(members),
        found.case.key.label(),
        time.ratio_to(typical)
    );
    Finding {
        is_between_hosts: true,
        ..Finding::new(Kind::SlowGroup, Severity::Warning, message, advice).on(job, members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::examples::steady;
    use crate::model::{CaseKey, Launch, RankTimes, Split};

    /// Pairs of ranks on these hosts, with each pair's time.
    fn slow_ranks(hosts: [usize; 6], times: [u64; 3]) -> Vec<Vec<Rank>> {
        let mut job = Job::example(&["a", "b", "c", "d", "e", "f"]);
        job.ranks.iter_mut().zip(hosts).for_each(|(rank, host)| rank.host = host);
        let split = Split { groups: Groups::Size(2), ranks: 2 };
        let launch = Launch { communicators: split.communicators(&job).into(), job: job.into(), ..Launch::default() };
        let case = steady(CaseKey { groups: Some(split.groups), ..CaseKey::example(1 << 20) }, 1);
        let times = RankTimes { samples: 20, group_ns: times.map(Nanos).into(), ..RankTimes::default() };
        among(vec![CaseInLaunch { case: &case, launch: &launch, times: &times, members: &[] }])
            .into_iter()
            .map(|finding| finding.ranks)
            .collect()
    }

    #[test]
    fn a_group_is_compared_only_with_groups_of_its_shape() {
        assert_eq!(slow_ranks([0, 1, 2, 3, 4, 5], [100, 200, 110]), [[2, 3]]);
        assert!(slow_ranks([0, 1, 2, 3, 4, 5], [100, 140, 110]).is_empty());
        assert!(slow_ranks([0, 0, 0, 1, 1, 1], [100, 900, 110]).is_empty(), "the middle pair crosses the network");
    }
}
