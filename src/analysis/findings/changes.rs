//! Faults that came, or went, during a long run.

use std::collections::{BTreeMap, BTreeSet};

use super::{first_few, links};
use crate::analysis::timeline::{Shift, Timeline};
use crate::model::{Finding, Job, Kind, Link, LinkMatrix, PortReadings, Ports, Profile, Severity};
use crate::stats::median;
use crate::units::{Nanos, Rank};

/// Without a host to confirm it, a change must be this large.
const LARGE: f64 = 1.5;
/// A smaller shift of the collective dates nothing.
const NOTICEABLE: f64 = 1.1;
const MIN_ROUNDS: usize = 8;

pub fn changes(profile: &Profile, index: usize) -> Vec<Finding> {
    let (launch, Some(timeline)) = (profile.launch(index), Timeline::of(profile, index)) else { return Vec::new() };
    let mut by_sweep: BTreeMap<(u32, &str), Vec<&LinkMatrix>> = BTreeMap::new();
    for matrix in launch.links.iter().filter(|matrix| matrix.settled) {
        by_sweep.entry((matrix.run, matrix.backend.as_str())).or_default().push(matrix);
    }
    let mut findings: Vec<Finding> =
        by_sweep.values().flat_map(|checks| in_links(&launch.job, checks, &timeline)).collect();
    if findings.is_empty() {
        findings.extend(in_times(&timeline));
    }
    first_few(findings, "change")
}

fn seconds(at: Nanos) -> String {
    format!("{:.1} s", at.0 as f64 / 1e9)
}

/// The collective's rounds date a change better than the checks before and after it do.
fn when(checks: &[&LinkMatrix], first_slow: usize, timeline: &Timeline) -> String {
    let at = |check: usize| checks.get(check).and_then(|matrix| matrix.at_ns);
    let (earliest, latest) = (at(first_slow - 1).unwrap_or_default(), at(first_slow).unwrap_or_default());
    let around =
        first_slow.checked_sub(2).and_then(at).unwrap_or_default()..at(first_slow + 1).unwrap_or(Nanos(u64::MAX));
    let fits = |shift: &Shift| {
        shift.is_sharp
            && shift.after.ratio_to(shift.before) > NOTICEABLE
            && shift.between.1 >= earliest
            && shift.between.0 <= latest
    };
    match timeline.shift(around).filter(fits).zip(timeline.case) {
        Some((Shift { between: (from, to), before, after, .. }, case)) => {
            format!(
                "Between {} and {} into the run, {} went from {before} to {after}.",
                seconds(from),
                seconds(to),
                case.key.label()
            )
        }
        None => format!("It changed between {} and {} into the run.", seconds(earliest), seconds(latest)),
    }
}

/// A host that was a little slow from the start can still break down.
fn has_worsened(job: &Job, host: &str, first: &LinkMatrix, later: &LinkMatrix) -> bool {
    let ends: [fn(&Link) -> Rank; 2] = [|link| link.from, |link| link.to];
    ends.into_iter().any(|end| {
        let typical = |matrix: &LinkMatrix| {
            median(matrix.links.iter().filter(|link| job.host_name(end(link)) == Some(host)).map(|link| link.time_ns))
        };
        typical(first).zip(typical(later)).is_some_and(|(before, after)| after.ratio_to(before) > 2.0 * LARGE)
    })
}

/// What a later check finds and the first did not.
fn in_links(job: &Job, checks: &[&LinkMatrix], timeline: &Timeline) -> Vec<Finding> {
    if checks.len() < 2 {
        return Vec::new();
    }
    let mut found: Vec<Vec<Finding>> = checks.iter().map(|matrix| links::in_matrix(job, matrix)).collect();
    // To a check that the change came in the middle of, only some of a slow host's links are slow.
    let slow_hosts: BTreeSet<String> = found
        .iter()
        .flatten()
        .filter(|finding| !finding.is_between_hosts)
        .flat_map(|finding| finding.hosts.clone())
        .collect();
    for check in &mut found {
        check
            .retain(|finding| !finding.is_between_hosts || !finding.hosts.iter().any(|host| slow_hosts.contains(host)));
    }
    let names = |check: &[Finding], host: &String| check.iter().any(|finding| finding.hosts.contains(host));
    let mut changes: Vec<Finding> = Vec::new();
    for (number, finding) in
        found.iter().enumerate().skip(1).flat_map(|(number, check)| check.iter().map(move |finding| (number, finding)))
    {
        let mut hosts = finding.hosts.clone();
        let is_new = |host: &String| !names(&found[0], host) || has_worsened(job, host, checks[0], checks[number]);
        hosts.retain(|host| is_new(host) && !names(&changes, host));
        let Some(first) = hosts.first() else { continue };
        let is_slow = |check: &Vec<Finding>| names(check, first);
        let recovered = found.iter().rposition(is_slow).and_then(|last| checks.get(last + 1)?.at_ns);
        let end = recovered.map(|at| format!(" By {} it was back to normal.", seconds(at))).unwrap_or_default();
        let evidence = finding.evidence_by_host.get(first).filter(|_| hosts.len() == 1).unwrap_or(&finding.message);
        let message = format!(
            "{} turned slow. {} {evidence}{end}",
            crate::text::abridged(&hosts),
            when(checks, number, timeline)
        );
        let advice = "Look at that moment in the hosts' and switches' logs: a link that retrained, heat, or another job that began.";
        let mut change = Finding::new(Kind::Changed, Severity::Warning, message, advice);
        change.ranks = finding
            .ranks
            .iter()
            .copied()
            .filter(|&rank| job.host_name(rank).is_some_and(|name| hosts.iter().any(|host| host == name)))
            .collect();
        changes.push(Finding { hosts, is_between_hosts: finding.is_between_hosts, ..change });
    }
    if changes.is_empty() { Vec::from_iter(all_links(job, checks, timeline)) } else { changes }
}

/// Every host turned slow, so that none stands out from its peers.
fn all_links(job: &Job, checks: &[&LinkMatrix], timeline: &Timeline) -> Option<Finding> {
    // The fastest end, and the typical one. Both are `None` where the ranks had to wait for cores.
    let levels = |matrix: &LinkMatrix| {
        let ends = Ports::of(job, matrix);
        let times = ends.all.values().map(PortReadings::fastest);
        times.clone().min().zip(median(times)).filter(|_| ends.all.values().all(PortReadings::has_clean_reading))
    };
    let levels: Vec<Option<(Nanos, Nanos)>> = checks.iter().map(|matrix| levels(matrix)).collect();
    let (_, before) = levels.iter().copied().flatten().next()?;
    let is_slow = |check: usize| levels[check].is_some_and(|(fastest, _)| fastest.ratio_to(before) > 2.0 * LARGE);
    let first_slow =
        (1..checks.len()).find(|&check| is_slow(check) && (check + 1 == checks.len() || is_slow(check + 1)))?;
    let (matrix, (_, after)) = (checks[first_slow], levels[first_slow]?);
    let message = format!(
        "All links turned slow, from {} to {} ({}). {}",
        matrix.bandwidth(before),
        matrix.bandwidth(after),
        matrix.backend,
        when(checks, first_slow, timeline)
    );
    Some(Finding::new(
        Kind::Changed,
        Severity::Warning,
        message,
        "No host stands out, so look at what they share: the switches, or another job's traffic.",
    ))
}

/// With no link to confirm it, this may be only the machine's own changes of speed.
fn in_times(timeline: &Timeline) -> Option<Finding> {
    let is_large = |shift: &Shift| {
        shift.is_sharp && shift.rounds >= MIN_ROUNDS && shift.after.ratio_to(shift.before).ln().abs() > LARGE.ln()
    };
    let (shift, case) = timeline.shift(Nanos(0)..Nanos(u64::MAX)).filter(is_large).zip(timeline.case)?;
    let message = format!(
        "At about {} into the run, {} went from {} to {}, and stayed there. No link explains it.",
        seconds(shift.between.1),
        case.key.label(),
        shift.before,
        shift.after
    );
    Some(Finding::new(
        Kind::Changed,
        Severity::Info,
        message,
        "Look for a change of clock speed or other load on the hosts at that moment.",
    ))
}
