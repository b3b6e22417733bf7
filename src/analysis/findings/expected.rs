//! The user's own limits, from `--expect`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{merged, slow_hosts};
use crate::analysis::slow_ports::{Reference, best_value, judge};
use crate::analysis::{HostPairs, Series, Source, Status};
use crate::model::{
    Backend, Case, CaseKey, Expectation, Figure, Finding, Job, Kind, Launch, Library, LinkMatrix, PortDirection, Ports,
    Profile, Reading, Severity, Workload,
};
use crate::units::{Bandwidth, Bytes, Nanos, Rank};

/// Each rank's block may be rounded down by up to this many bytes.
const ROUNDING: u64 = 16;

/// How one expectation fared in one profile.
pub struct Outcome {
    /// An index into the analysis's sources.
    pub source: usize,
    pub expectation: Expectation,
    /// Empty where it was met.
    pub misses: Vec<Finding>,
}

/// Nothing is judged while the sweep still goes on.
pub fn outcomes(index: usize, source: &Source, series: &[&Series], is_one_of_pairs: bool) -> Vec<Outcome> {
    let profile = &source.profile;
    let judge = |rule: &Expectation| {
        let misses =
            if rule.workload == Workload::Links { of_links(rule, profile) } else { of_curves(rule, profile, series) };

        Outcome { source: index, expectation: rule.clone(), misses: misses.unwrap_or_else(|| unmeasured(rule)) }
    };
    let is_too_soon = source.live && (profile.is_empty() || Status::of(source).pending.is_some());
    let applies = |rule: &&Expectation| {
        !(is_too_soon || is_one_of_pairs && (rule.workload == Workload::Links || profile.is_empty()))
    };
    profile.expectations.iter().filter(applies).map(judge).collect()
}

/// The rules about links, for logs of host pairs. Those give no latency.
pub fn of_pairs(rules: &[Expectation], pairs: &HostPairs) -> Vec<Outcome> {
    let profile = Profile { launches: vec![pairs.launch.clone()], ..Profile::default() };
    let judge = |rule: &Expectation| {
        let misses = of_links(rule, &profile).filter(|_| rule.figure == Figure::Rate);
        Outcome { source: 0, expectation: rule.clone(), misses: misses.unwrap_or_else(|| unmeasured(rule)) }
    };
    rules.iter().filter(|rule| rule.workload == Workload::Links).map(judge).collect()
}

fn unmeasured(rule: &Expectation) -> Vec<Finding> {
    let message = format!("{rule} cannot be checked, because that was not measured.");
    let advice = "Name its workload on the command line of run, and include its size.";
    vec![Finding::new(Kind::BelowExpected, Severity::Error, message, advice)]
}

fn shown(rule: &Expectation, value: f64) -> String {
    if rule.figure == Figure::Rate { Bandwidth(value).to_string() } else { Nanos(value as u64).to_string() }
}

/// The higher, the better.
fn merit(rule: &Expectation, value: f64) -> f64 {
    if rule.figure == Figure::Rate { value } else { -value }
}

fn figure<'a>(rule: &Expectation, series: &'a Series) -> Option<(f64, &'a Case)> {
    let at = |size: Bytes| {
        let is_rounded = |case: &&Case| {
            size.0
                .checked_sub(case.key.bytes.0)
                .is_some_and(|less| less < ROUNDING * case.key.ranks as u64 && 2 * less <= size.0)
        };
        series.measured().rfind(is_rounded)
    };
    let usual = || if rule.figure == Figure::Rate { Some(series.peak()?.1) } else { Some(series.latency()?.1) };
    let case = at(rule.size.or_else(usual)?)?;
    Some((if rule.figure == Figure::Rate { case.busbw()?.0 } else { case.time_ns?.0 as f64 }, case))
}

/// Each variant, type and so on must meet it, on its best backend. `None` where nothing was measured.
fn of_curves(rule: &Expectation, profile: &Profile, series: &[&Series]) -> Option<Vec<Finding>> {
    // No job uses collscope's own ring, so its speed must not hide a slow library.
    let has_library = profile.cases.iter().any(|case| case.key.backend.library() != Some(Library::Collscope));
    let counts = |key: &CaseKey| key.workload == rule.workload && !(has_library && key.backend == Backend::Ring);
    let mut best: BTreeMap<_, (f64, &Case)> = BTreeMap::new();
    for (value, case) in
        series.iter().filter(|series| counts(&series.first().key)).filter_map(|series| figure(rule, series))
    {
        let known = best.entry((case.run, &case.key.variant, case.key.conditions())).or_insert((value, case));
        if merit(rule, value) > merit(rule, known.0) {
            *known = (value, case);
        }
    }
    let describe = |&(value, case): &(f64, &Case)| {
        let message = format!("{rule} is missed: {} gives {}.", case.key.label(), shown(rule, value));
        let advice = "A collective goes at the pace of its slowest host or link. Include links in the run to find which that is.";
        let hosts = Some(profile.host_names()).filter(|hosts| hosts.len() == 1).unwrap_or_default();
        Finding {
            is_between_hosts: hosts.is_empty(),
            hosts: hosts.into_iter().map(String::from).collect(),
            ..Finding::new(Kind::BelowExpected, Severity::Error, message, advice)
        }
    };
    let missed = best.values().filter(|(value, _)| !rule.is_met_by(*value));
    (!best.is_empty()).then(|| Vec::from_iter(merged(missed.map(describe), "case")))
}

/// In each launch, on the backend whose typical link is best.
fn of_links(rule: &Expectation, profile: &Profile) -> Option<Vec<Finding>> {
    let judge = |launch: &Launch| {
        let typical = |matrix: &&LinkMatrix| {
            crate::stats::median_of(
                matrix.links.iter().map(|link| merit(rule, best_value(rule, matrix, [link].into_iter()))),
            )
            .unwrap_or_default()
        };
        let matrix = launch.latest_links().into_iter().max_by(|a, b| typical(a).total_cmp(&typical(b)))?;
        Some(in_matrix(rule, &launch.job, matrix))
    };
    let launches: Vec<[Vec<Finding>; 3]> =
        profile.launches.iter().filter(|launch| launch.has_job()).filter_map(judge).collect();
    let all = |kind: usize, noun| {
        let mut seen = BTreeSet::new();
        merged(
            launches.iter().flat_map(|found| found[kind].clone()).filter(|finding| seen.insert(finding.hosts.clone())),
            noun,
        )
    };
    (!launches.is_empty()).then(|| all(0, "host").into_iter().chain(all(1, "link")).chain(all(2, "launch")).collect())
}

/// The misses that one host is to blame for, those that the evidence does not pin on one, and what was not measured.
fn in_matrix(rule: &Expectation, job: &Job, matrix: &LinkMatrix) -> [Vec<Finding>; 3] {
    let (mut of_hosts, mut unpinned) = (Vec::new(), Vec::new());
    for ports in [Ports::of(job, matrix), Ports::within_domains(job, matrix)] {
        let (own, others) = at_ports(rule, job, &ports);
        of_hosts.extend(own);
        unpinned.extend(others);
    }
    [of_hosts, unpinned, Vec::from_iter(unmeasured_pairs(rule, job, matrix))]
}

fn at_ports(rule: &Expectation, job: &Job, ports: &Ports) -> (Vec<Finding>, Vec<Finding>) {
    let matrix = ports.matrix;
    let judged = judge(job, ports, Reference::Limit(rule));
    let missing: BTreeSet<PortDirection> =
        judged.iter().filter(|(_, found)| found.looks_slow).map(|(&port, _)| port).collect();
    let (mut of_hosts, mut unpinned) = (Vec::new(), Vec::new());
    for (port, found) in judged.into_iter().filter(|(_, found)| found.looks_slow && !found.is_victim) {
        let miss = slow_hosts::finding(job, ports, Reference::Limit(rule), (port, found), &port.direction.to_string());
        if found.is_certain {
            of_hosts.push(miss);
        } else {
            let advice =
                "Its ranks shared their port or their cores while they were measured. Run again on idle hosts.";
            unpinned.push(Finding { is_between_hosts: true, advice: advice.into(), ..miss });
        }
    }
    for (port, found) in
        ports.all.iter().filter(|(port, _)| port.direction == crate::model::Direction::Sends && !missing.contains(port))
    {
        let mut by_peer: BTreeMap<PortDirection, Vec<&Reading>> = BTreeMap::new();
        found
            .readings
            .iter()
            .filter(|reading| !missing.contains(&reading.peer))
            .for_each(|reading| by_peer.entry(reading.peer).or_default().push(reading));
        for (peer, readings) in by_peer {
            let (value, link) =
                (best_value(rule, matrix, readings.iter().map(|reading| &reading.link)), readings[0].link);
            if !rule.is_met_by(value) && readings.iter().any(|reading| reading.is_clean()) {
                let [from, to] = [link.from, link.to].map(|rank| job.locate(&[rank]));
                let message = format!(
                    "{rule} is missed: the link from {from} to {to} gives {} at best ({}).",
                    shown(rule, value),
                    matrix.backend
                );
                let advice = "Both ports meet it with other peers, so check the path between these two.";
                unpinned.push(Finding {
                    is_between_hosts: port.host != peer.host,
                    ..Finding::new(Kind::BelowExpected, Severity::Error, message, advice).on(job, &[link.from, link.to])
                });
            }
        }
    }
    (of_hosts, unpinned)
}

/// The rule is about every link, so those that were left out may miss it.
fn unmeasured_pairs(rule: &Expectation, job: &Job, matrix: &LinkMatrix) -> Option<Finding> {
    let measured: HashSet<(Rank, Rank)> = matrix.links.iter().map(|link| (link.from, link.to)).collect();
    let host = |rank: Rank| job.ranks.get(rank).map(|info| info.host);
    let sets = if matrix.by_rail { matrix.rails(job) } else { vec![matrix.endpoints.clone()] };
    let (mut wanted, mut missing, mut ranks) = (0, 0, BTreeSet::new());
    for set in &sets {
        for &from in set {
            for &to in set.iter().filter(|&&to| if job.hosts.len() == 1 { to != from } else { host(to) != host(from) })
            {
                wanted += 1;
                if !measured.contains(&(from, to)) {
                    missing += 1;
                    ranks.extend([from, to]);
                }
            }
        }
    }
    let message = format!("{rule} is not shown to hold: {missing} of {wanted} links were not measured.");
    let advice = if wanted > LinkMatrix::MAX_LINKS {
        "That is more links than one run measures. Accept the hosts in smaller groups."
    } else {
        "Measure every pair: give run a longer --links-budget."
    };
    let finding = Finding::new(Kind::BelowExpected, Severity::Error, message, advice).on(job, &Vec::from_iter(ranks));
    (missing > 0).then_some(Finding { is_between_hosts: true, ..finding })
}
