//! Whether a launch tested a host well enough for it to pass, and what it was compared with.

use std::collections::BTreeSet;

use crate::analysis::host_pairs::Partners;
use crate::analysis::slow_ports::rated_floor;
use crate::analysis::{HostPairs, Source, known_good};
use crate::model::{
    Direction, Groups, Launch, LinkMatrix, NicKind, Origin, PortDirection, PortStatus, Ports, Profile, Split, Workload,
};
use crate::text::{counted, joined};
use crate::units::MIB;

/// One host in one launch, before any finding is counted against it.
#[derive(Clone)]
pub struct Coverage {
    pub is_tested: bool,
    pub reason: String,
}

fn untested(reason: impl Into<String>) -> Coverage {
    Coverage { is_tested: false, reason: reason.into() }
}

/// Indexed by launch, and then by host.
pub fn of(source: &Source) -> Vec<Vec<Coverage>> {
    let profile = &source.profile;
    let mut measured = BTreeSet::new();
    for case in profile.cases.iter().filter(|case| case.settled && case.time_ns.is_some()) {
        let rounds = case.rounds.kept().iter().map(|round| round.launch);
        measured.extend(rounds.chain((profile.origin == Origin::Import).then(|| case.launch.unwrap_or(0))));
    }
    profile
        .launches
        .iter()
        .enumerate()
        .map(|(index, launch)| of_launch(profile, launch, measured.contains(&index)))
        .collect()
}

/// Indexed by host.
pub fn of_pairs(tests: &[HostPairs]) -> Vec<Coverage> {
    let (partners, main_test) = (Partners::of(tests), &tests[0]);
    let cover = |host| {
        // A test that most hosts have is part of the plan.
        let is_missed =
            |test: &&HostPairs| 2 * test.best.len() > main_test.best.len() && !test.best.contains_key(&host);
        if let Some(test) = tests.iter().find(is_missed) {
            return untested(format!(
                "None of its runs got as far as {} on {} ranks.",
                test.key.label(),
                test.key.ranks
            ));
        }
        match partners[&host] {
            Partners { fast: 0, .. } => untested("It was only tested with slow hosts. Run it with a healthy one."),
            Partners { all, fast } => Coverage {
                is_tested: true,
                reason: format!("It got at least 80% of the full rate with {fast} of its {}.", counted(all, "peer")),
            },
        }
    };
    (0..main_test.launch.job.hosts.len()).map(cover).collect()
}

fn of_launch(profile: &Profile, launch: &Launch, has_times: bool) -> Vec<Coverage> {
    let hosts = launch.job.hosts.len();
    let matrices: Vec<&LinkMatrix> =
        launch.latest_links().into_iter().filter(|matrix| matrix.bytes >= LinkMatrix::SHORTEST_JUDGED).collect();
    if hosts > 1 && !matrices.is_empty() {
        return by_links(profile, launch, &matrices);
    }
    let has_results = has_times || !launch.latest_links().is_empty();
    let limits = profile.expectations.iter().filter(|rule| rule.workload != Workload::Dot);
    let coverage = match joined(limits, ", ") {
        _ if !has_results => untested("Nothing was measured on it to the end."),
        limits if !limits.is_empty() => Coverage { is_tested: true, reason: format!("The job met {limits}.") },
        _ if profile.origin == Origin::Import => untested("A log has no times for single hosts."),
        _ if hosts == 1 => Coverage {
            is_tested: true,
            reason: "Nothing was found wrong, but it had no peer or limit to be compared with.".into(),
        },
        _ => untested("Its links were not measured. Include the workload links, with sizes up to at least 64 KiB."),
    };
    let idle = idle_hosts(profile, launch);
    (0..hosts)
        .map(
            |host| {
                if idle.contains(&host) { untested("--scale stopped short of its ranks.") } else { coverage.clone() }
            },
        )
        .collect()
}

/// Those that only waited, in a run that has nothing but rank counts below the job's.
fn idle_hosts(profile: &Profile, launch: &Launch) -> BTreeSet<usize> {
    let splits: BTreeSet<Split> =
        profile.cases.iter().filter(|case| case.time_ns.is_some()).map(|case| case.key.split()).collect();
    if splits.is_empty() || splits.iter().any(|split| split.groups != Groups::Scale) {
        return BTreeSet::new();
    }
    let members = splits.into_iter().flat_map(|split| launch.groups(split)).flat_map(|group| &group.members);
    let used: BTreeSet<usize> = members.filter_map(|&rank| Some(launch.job.ranks.get(rank)?.host)).collect();
    (0..launch.job.hosts.len()).filter(|host| !used.contains(host)).collect()
}

fn by_links(profile: &Profile, launch: &Launch, matrices: &[&LinkMatrix]) -> Vec<Coverage> {
    let job = &launch.job;
    let all_ports: Vec<Ports> = matrices.iter().map(|matrix| Ports::of(job, matrix)).collect();
    let suspects = all_ports.iter().flat_map(Ports::suspects);
    let undecided: BTreeSet<PortDirection> =
        suspects.filter(|(_, found)| found.status == PortStatus::Undecided).map(|(end, _)| end).collect();
    let changes = profile.known_good.iter().flat_map(|known| known_good::changes(known, launch));
    let in_baseline: BTreeSet<String> = changes.map(|change| change.host).collect();
    let by_host = job.ranks_by_host();
    let cover = |host: usize| {
        let range = PortDirection { host, rail: 0, direction: Direction::Sends }..PortDirection {
            host: host + 1,
            rail: 0,
            direction: Direction::Sends,
        };
        let own = || all_ports.iter().flat_map(|ends| ends.all.range(range.clone()));
        if !Direction::BOTH.iter().all(|&direction| own().any(|(end, _)| end.direction == direction)) {
            return untested("Its links were not reached before --links-budget ran out.");
        }
        if let Some(end) = undecided.range(range.clone()).next() {
            return untested(format!(
                "It {} more slowly than its peers, but not beyond the noise. Run again on idle hosts.",
                end.direction
            ));
        }
        if let Some(gap) = untested_ports(launch, host, by_host[host].len()) {
            return untested(gap);
        }
        let info = &job.hosts[host];
        let port = matrices.iter().find_map(|matrix| rated_floor(launch, matrix, info));
        let yardsticks = [
            port.map(|(port, _)| format!("the rated speed of {}", port.name)),
            profile.known_good.as_ref().filter(|_| in_baseline.contains(&info.name)).map(|known| known.name.clone()),
            Some(joined(&profile.expectations, ", ")).filter(|limits| !limits.is_empty()),
        ];
        let mut reason = match joined(yardsticks.into_iter().flatten(), " and ") {
            others if others.is_empty() => {
                "Compared with the other hosts only. Use --expect to catch a fault that they all share.".into()
            }
            others => format!("Compared with the other hosts and {others}."),
        };
        if !own().all(|(_, found)| found.has_clean_reading()) {
            reason += " Its ranks shared their cores or ports, so a small fault might not show.";
        }
        Coverage { is_tested: true, reason }
    };
    (0..job.hosts.len()).map(cover).collect()
}

/// A host's spare RDMA ports, such as those for storage, are beyond one for each GPU.
fn untested_ports(launch: &Launch, host: usize, ranks: usize) -> Option<String> {
    let (info, gpus) = (&launch.job.hosts[host], launch.job.gpus_of(host).len());
    let ports = info.fabric_ports().into_iter().filter(|port| port.kind != NicKind::Ethernet).count();
    let wanted = if gpus > 0 { ports.min(gpus) } else { ports };
    let counters = info.nics.iter().zip(launch.telemetry.nics.get(host).into_iter().flatten());
    let is_busy = |(nic, traffic): &(&crate::model::Nic, &crate::model::NicTraffic)| {
        nic.kind != NicKind::Ethernet && traffic.sent_bytes.is_some_and(|sent| sent.0 >= MIB)
    };
    match counters.filter(is_busy).count() {
        0 if ranks < wanted => Some(format!(
            "It has {wanted} ports and ran {}, so some were not tested. Start a rank for each port.",
            counted(ranks, "rank")
        )),
        busy @ 1.. if busy < wanted => Some(format!(
            "Only {busy} of its {wanted} ports carried traffic. Start a rank for each port, and check which ports the library may use."
        )),
        _ => None,
    }
}
