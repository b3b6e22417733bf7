//! Whether a host's port is slow, against any reference. Noise only adds time, so a port is judged by its fastest link.

use std::collections::{BTreeMap, BTreeSet};

use super::host_pairs::SLOW_HOST;
use crate::model::{
    Direction, Expectation, Figure, Host, Job, KnownGood, KnownPort, Launch, Link, LinkMatrix, Nic, NicKind,
    PortDirection, PortStatus, Ports, Transport,
};
use crate::units::{Bandwidth, Bytes, MIB, Nanos};

/// A smaller change from a baseline is no reason to look for a cause.
pub const NOTICEABLE: f64 = 1.1;
/// No sharing of ports or cores explains this much.
const BEYOND_DOUBT: f64 = 3.0;
/// A shorter message does not fill a link.
const SHORTEST_MESSAGE: Bytes = Bytes(MIB);
/// One pair of healthy ranks gets well over this share of a port.
const MIN_SHARE: f64 = 0.4;
/// 10 Gb/s. Above that, one TCP connection is limited by its cores and not by the port.
const ONE_CONNECTION: Bandwidth = Bandwidth(1.25);

/// What a port is compared with.
#[derive(Clone, Copy)]
pub enum Reference<'a> {
    /// The same rail of the other hosts, measured in turns with it.
    Peers,
    /// What the better hosts reached in logs of their own.
    OtherLogs(Bandwidth),
    Baseline(&'a KnownGood),
    /// This and the next show a fault that all hosts share, which no peer can.
    RatedSpeed(&'a Launch),
    Limit(&'a Expectation),
}

/// One port against its reference.
#[derive(Clone, Copy)]
pub struct JudgedPort {
    /// Its time over the reference's.
    pub ratio: f64,
    /// The reference's rate.
    pub expected: Bandwidth,
    /// Whether the ratio is beyond the reference's margin.
    pub looks_slow: bool,
    /// Whether its slow peers explain that.
    pub is_victim: bool,
    /// Whether it was measured well enough to be blamed.
    pub is_certain: bool,
}

impl JudgedPort {
    pub fn is_slow(&self) -> bool {
        self.looks_slow && !self.is_victim && self.is_certain
    }
}

/// The ports that the reference says something about.
pub fn judge(job: &Job, ports: &Ports, reference: Reference) -> BTreeMap<PortDirection, JudgedPort> {
    let matrix = ports.matrix;
    // `healthy` is the longest time that is still within the reference's own noise.
    let against = |port: PortDirection, expected: Bandwidth, margin: f64, healthy: Nanos| {
        let found = &ports.all[&port];
        let ratio = expected.0 / matrix.bandwidth(found.fastest()).0;
        let is_certain = found.fastest() > healthy && (found.has_clean_reading() || ratio > BEYOND_DOUBT);
        (port, JudgedPort { ratio, expected, looks_slow: ratio > margin, is_victim: false, is_certain })
    };
    let all = ports.all.keys().copied();
    let mut judged: BTreeMap<PortDirection, JudgedPort> = match reference {
        Reference::Peers => return against_peers(job, ports),
        Reference::OtherLogs(rate) => all.map(|port| against(port, rate, SLOW_HOST, Nanos(0))).collect(),
        Reference::Baseline(known) => in_baseline(job, ports, known)
            .map(|(port, base)| against(port, matrix.bandwidth(base.fastest_ns), NOTICEABLE, base.typical_ns))
            .collect(),
        Reference::RatedSpeed(launch) => {
            let floors: Vec<_> = job.hosts.iter().map(|host| rated_floor(launch, matrix, host)).collect();
            let judged = all.filter_map(|port| Some(against(port, floors[port.host]?.1, 1.0, Nanos(0))));
            // Eight ranks that share a port get an eighth of it each, so here only a clean reading counts.
            judged
                .map(|(port, found)| (port, JudgedPort { is_certain: ports.all[&port].has_clean_reading(), ..found }))
                .collect()
        }
        Reference::Limit(rule) => all.map(|port| (port, against_limit(ports, port, rule))).collect(),
    };
    mark_victims(ports, &mut judged);
    judged
}

/// Rank 0 has decided this while it measured, because it had to choose what to measure again.
fn against_peers(job: &Job, ports: &Ports) -> BTreeMap<PortDirection, JudgedPort> {
    let suspects = if job.hosts.len() > 1 { ports.suspects() } else { BTreeMap::new() };
    let judge = |(port, suspect): (PortDirection, crate::model::Suspect)| {
        let judged = JudgedPort {
            ratio: ports.all[&port].fastest().ratio_to(suspect.norm),
            expected: ports.matrix.bandwidth(suspect.norm),
            looks_slow: suspect.status != PortStatus::Cleared,
            is_victim: false,
            is_certain: suspect.status == PortStatus::Slow,
        };
        (port, judged)
    };
    suspects.into_iter().map(judge).collect()
}

/// The best rate or latency of these links, whichever the rule is about.
pub fn best_value<'a>(rule: &Expectation, matrix: &LinkMatrix, links: impl Iterator<Item = &'a Link>) -> f64 {
    if rule.figure == Figure::Rate {
        matrix.bandwidth(links.map(|link| link.time_ns).min().unwrap_or_default()).0
    } else {
        links.map(|link| link.latency_ns).min().unwrap_or_default().0 as f64
    }
}

fn against_limit(ports: &Ports, port: PortDirection, rule: &Expectation) -> JudgedPort {
    let found = &ports.all[&port];
    let value = best_value(rule, ports.matrix, found.readings.iter().map(|reading| &reading.link));
    let ratio = if rule.figure == Figure::Rate { rule.limit / value } else { value / rule.limit };
    JudgedPort {
        ratio,
        expected: Bandwidth(if rule.figure == Figure::Rate { rule.limit } else { 0.0 }),
        looks_slow: !rule.is_met_by(value),
        is_victim: false,
        is_certain: found.has_clean_reading() || ratio > BEYOND_DOUBT,
    }
}

fn mark_victims(ports: &Ports, judged: &mut BTreeMap<PortDirection, JudgedPort>) {
    let slow: BTreeSet<PortDirection> =
        judged.iter().filter(|(_, found)| found.looks_slow).map(|(&port, _)| port).collect();
    let culprits: BTreeMap<PortDirection, f64> =
        ports.without_victims(&slow).into_iter().map(|port| (port, judged[&port].ratio)).collect();
    for (port, found) in judged.iter_mut().filter(|(_, found)| found.looks_slow) {
        let peers = ports.all[port].peers();
        let slow_peers: Vec<f64> = peers.iter().filter_map(|peer| culprits.get(peer).copied()).collect();
        // With most of its peers slow, a port's one good link is a single sample, and no best of many.
        let is_explained =
            2 * slow_peers.len() > peers.len() && slow_peers.iter().any(|&ratio| ratio > 2.0 * found.ratio);
        found.is_victim = !culprits.contains_key(port) || is_explained;
    }
}

pub fn is_on_nvlink(job: &Job, matrix: &LinkMatrix) -> bool {
    job.hosts.len() > 1 && !job.needs_network(matrix.message_memory())
}

/// A host that the baseline lacks is compared with its typical host. Only messages of one size are compared.
fn in_baseline<'a>(
    job: &Job,
    ports: &Ports,
    known: &'a KnownGood,
) -> impl Iterator<Item = (PortDirection, &'a KnownPort)> {
    let (matrix, is_nvlink) = (ports.matrix, is_on_nvlink(job, ports.matrix));
    let mut alike: BTreeMap<(usize, Direction), Vec<&KnownPort>> = BTreeMap::new();
    for port in known.ends.iter().filter(|_| known.across_hosts == (job.hosts.len() > 1)) {
        if (&port.backend, port.bytes, port.is_nvlink) == (&matrix.backend, matrix.bytes, is_nvlink) {
            alike.entry((port.rail, port.direction)).or_default().push(port);
        }
    }
    for ports in alike.values_mut() {
        ports.sort_by_key(|port| port.fastest_ns);
    }
    ports.all.keys().filter_map(move |&port| {
        let alike = alike.get(&(port.rail, port.direction))?;
        let own = alike.iter().find(|known| known.host == job.hosts[port.host].name);
        Some((port, *own.unwrap_or(&alike[alike.len() / 2])))
    })
}

/// The port that a host's links are compared with, and the rate that is too low for it.
pub fn rated_floor<'a>(launch: &Launch, matrix: &LinkMatrix, host: &'a Host) -> Option<(&'a Nic, Bandwidth)> {
    let is_telling = matrix.bytes >= SHORTEST_MESSAGE && launch.job.needs_network(matrix.message_memory());
    let port = *host.fabric_ports().first().filter(|_| is_telling)?;
    let is_tcp = if matrix.backend.is_nccl() {
        launch.used_transports().any(Transport::is_socket)
    } else {
        launch.job.hosts.iter().any(|host| host.mpi_across_hosts.as_ref().is_some_and(|way| way.is_tcp))
    };
    if !is_tcp && port.kind != NicKind::Ethernet {
        return Some((port, Bandwidth(MIN_SHARE * port.rate()?.0)));
    }
    // It is not known which port TCP took, so it gets the benefit of the slowest.
    let port =
        host.nics.iter().filter(|nic| nic.is_up && nic.rate_megabits.is_some()).min_by_key(|nic| nic.rate_megabits)?;
    Some((port, Bandwidth(MIN_SHARE * port.rate()?.0.min(ONE_CONNECTION.0))))
}
