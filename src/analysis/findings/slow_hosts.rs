//! Hosts that send or receive too slowly, on even their best link.

use std::collections::{BTreeMap, BTreeSet};

use super::first_few;
use crate::analysis::slow_ports::{JudgedPort, Reference, best_value, judge, rated_floor};
use crate::model::{Backend, Figure, Finding, Job, Kind, KnownGood, Launch, PortDirection, Ports, Severity};
use crate::text::{counted, numbered};
use crate::units::Nanos;

pub const ADVICE: &str = "Check that host's port, cable and switch port (rate, errors, shaping) and its NIC's PCIe link. Leave it out to confirm.";

const ADVICE_IF_SHARED: &str = "Check its port, cable and NIC's PCIe link. If all hosts are named, look at what they share: the switch, \
                                a rate limit, the MTU, or the transport that the library chose.";
/// A baseline is from another day, so the margin is wider than between peers.
const SLOWER_THAN_BASELINE: f64 = 1.25;

/// `n3`, or for one rail of several, `n3 (rank 21)`.
fn port_name(job: &Job, ports: &Ports, port: PortDirection) -> String {
    let name = &job.hosts[port.host].name;
    if ports.has_rails(port.host) { format!("{name} ({})", numbered("rank", &ports.ranks(port))) } else { name.clone() }
}

/// `verb` is `sends`, `receives` or both.
pub fn finding(
    job: &Job,
    ports: &Ports,
    reference: Reference,
    (port, judged): (PortDirection, JudgedPort),
    verb: &str,
) -> Finding {
    let (found, matrix) = (&ports.all[&port], ports.matrix);
    let (name, backend) = (port_name(job, ports, port), &matrix.backend);
    let (rate, expected) = (matrix.bandwidth(found.fastest()), judged.expected);
    let at_best = format!("{name} {verb} at {rate} at best ({backend})");
    let message = match reference {
        Reference::Peers => {
            let is_own = |link: &&crate::model::Link| {
                ports.port(link, port.direction) == Some(port) && job.ranks[link.from].host != job.ranks[link.to].host
            };
            let links = matrix.links.iter().filter(is_own).count();
            let confirmed = match found.confirmations.len() {
                0 => String::new(),
                times => format!(", confirmed alone {}", counted(times, "time")),
            };
            format!(
                "{name} {verb} slowly on {links} of {}: {rate} at best, against {expected} on other hosts ({backend}{confirmed}).",
                counted(links, "link")
            )
        }
        Reference::OtherLogs(_) => format!(
            "{name} is slow with all of its {}: at best {rate} busbw, against {expected} between other hosts.",
            counted(found.peers().len(), "peer")
        ),
        Reference::Baseline(known) => format!("{at_best}, against {expected} in {}.", known.name),
        Reference::RatedSpeed(launch) => {
            let nic = rated_floor(launch, matrix, &job.hosts[port.host]).map(|(nic, _)| nic);
            let rated = nic.map(|nic| format!("{} is rated at {}", nic.name, nic.rate().unwrap_or_default()));
            format!("{at_best}, though {}.", rated.unwrap_or_default())
        }
        Reference::Limit(rule) if rule.figure == Figure::Rate => format!("{rule} is missed: {at_best}."),
        Reference::Limit(rule) => {
            let latency = Nanos(best_value(rule, matrix, found.readings.iter().map(|reading| &reading.link)) as u64);
            format!("{rule} is missed: {name} has a latency of {latency} at best ({backend}).")
        }
    };
    let finding = match reference {
        Reference::Limit(_) => Finding::new(Kind::BelowExpected, Severity::Error, message, ADVICE),
        Reference::RatedSpeed(_) => Finding::new(Kind::SlowHost, Severity::Warning, message, ADVICE_IF_SHARED),
        Reference::Peers | Reference::OtherLogs(_) | Reference::Baseline(_) => {
            Finding::new(Kind::SlowHost, Severity::Warning, message, ADVICE)
        }
    };
    finding.on(job, &ports.ranks(port))
}

/// One finding for each slow rail.
pub fn slower_than_peers(job: &Job, ports: &Ports, judged: &BTreeMap<PortDirection, JudgedPort>) -> Vec<Finding> {
    let slow: Vec<_> =
        judged.iter().map(|(&port, &found)| (port, found)).filter(|(_, found)| found.is_slow()).collect();
    let describe = |rail: &[(PortDirection, JudgedPort)]| {
        let verb = crate::text::joined(rail.iter().map(|(port, _)| port.direction), " and ");
        finding(job, ports, Reference::Peers, rail[0], &verb)
    };
    first_few(slow.chunk_by(|a, b| (a.0.host, a.0.rail) == (b.0.host, b.0.rail)).map(describe).collect(), "host")
}

/// By host: its worst slow port in this matrix, or `None` where it has ports that the reference covers and none is slow.
fn worst_ports(job: &Job, ports: &Ports, reference: Reference, margin: f64) -> BTreeMap<usize, Option<(f64, Finding)>> {
    let mut by_host: BTreeMap<usize, Option<(f64, Finding)>> = BTreeMap::new();
    for (port, judged) in judge(job, ports, reference) {
        let worst = by_host.entry(port.host).or_default();
        if judged.is_slow() && judged.ratio > worst.as_ref().map_or(margin, |(ratio, _)| *ratio) {
            *worst = Some((judged.ratio, finding(job, ports, reference, (port, judged), &port.direction.to_string())));
        }
    }
    by_host
}

/// Worst first. `named` are the hosts that have already been shown to be slow.
fn each_host_once(mut found: Vec<(f64, Finding)>, named: &BTreeSet<String>) -> Vec<Finding> {
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut named = named.clone();
    let fresh = found.into_iter().map(|(_, finding)| finding).filter(|finding| named.insert(finding.hosts[0].clone()));
    first_few(fresh.collect(), "host")
}

pub fn below_rated_speed(launch: &Launch, named: &BTreeSet<String>) -> Vec<Finding> {
    // The hardware is sound if any backend gets its speed out of it.
    let mut by_host: BTreeMap<usize, Option<(f64, Finding)>> = BTreeMap::new();
    for matrix in launch.latest_links().into_iter().filter(|matrix| matrix.backend != Backend::HostTransfer) {
        for (host, worst) in
            worst_ports(&launch.job, &Ports::of(&launch.job, matrix), Reference::RatedSpeed(launch), 1.0)
        {
            if worst.is_none() || !by_host.contains_key(&host) {
                by_host.insert(host, worst);
            }
        }
    }
    each_host_once(by_host.into_values().flatten().collect(), named)
}

pub fn slower_than_baseline(launch: &Launch, known: &KnownGood, named: &BTreeSet<String>) -> Vec<Finding> {
    // Within one host, links vary too much from day to day to fail it.
    let matrices = launch.latest_links().into_iter().filter(|_| known.across_hosts);
    let worst = |matrix| {
        worst_ports(&launch.job, &Ports::of(&launch.job, matrix), Reference::Baseline(known), SLOWER_THAN_BASELINE)
    };
    each_host_once(matrices.flat_map(|matrix| worst(matrix).into_values().flatten()).collect(), named)
}
