//! Hosts compared with the rated speed of their ports. That shows a fault that all hosts share, which no peer can.

use std::collections::{BTreeMap, BTreeSet};

use super::{first_few, slow_hosts};
use crate::model::{
    Backend, Finding, Host, Kind, Launch, LinkMatrix, Nic, NicKind, PortDirection, Ports, Severity, Transport,
};
use crate::units::{Bandwidth, Bytes, MIB};

/// A shorter message does not fill a link.
const SHORTEST_MESSAGE: Bytes = Bytes(MIB);
/// One pair of healthy ranks gets well over this share of a port.
const MIN_SHARE: f64 = 0.4;
/// 10 Gb/s. Above that, one TCP connection is limited by its cores and not by the port.
const ONE_CONNECTION: Bandwidth = Bandwidth(1.25);

/// The port that a host's links are compared with, and the rate that is too low for it.
pub fn floor<'a>(launch: &Launch, matrix: &LinkMatrix, host: &'a Host) -> Option<(&'a Nic, Bandwidth)> {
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

/// `named` are the hosts that their peers have already shown to be slow.
pub fn below_rated_speed(launch: &Launch, named: &BTreeSet<String>) -> Vec<Finding> {
    let job = &launch.job;
    // The hardware is sound if any backend gets its speed out of it.
    let mut by_host: BTreeMap<usize, Option<Finding>> = BTreeMap::new();
    for matrix in launch.latest_links().into_iter().filter(|matrix| matrix.backend != Backend::HostTransfer) {
        let ends = Ports::of(job, matrix);
        let floors: Vec<_> = job.hosts.iter().map(|host| floor(launch, matrix, host)).collect();
        let rate = |end: &PortDirection| matrix.bandwidth(ends.all[end].fastest());
        let is_low = |end: &PortDirection| floors[end.host].is_some_and(|(_, floor)| rate(end) < floor);
        let mut low: BTreeMap<usize, PortDirection> = BTreeMap::new();
        for end in ends.without_victims(&ends.all.keys().copied().filter(is_low).collect()) {
            if ends.all[&end].has_clean_reading() {
                low.entry(end.host).or_insert(end);
            }
        }
        for (host, port) in floors.iter().enumerate().filter_map(|(host, floor)| Some((host, floor.as_ref()?.0))) {
            let finding = low.get(&host).map(|end| {
                let message = format!(
                    "{} {} at {} at best ({}), though {} is rated at {}.",
                    slow_hosts::port_name(job, &ends, *end), end.direction, rate(end), matrix.backend, port.name, port.rate().unwrap_or_default()
                );
                let advice = "Check its port, cable and NIC's PCIe link. If all hosts are named, look at what they share: the switch, \
                              a rate limit, the MTU, or the transport that the library chose.";
                Finding::new(Kind::SlowHost, Severity::Warning, message, advice).on(job, &ends.ranks(*end))
            });
            if finding.is_none() || !by_host.contains_key(&host) {
                by_host.insert(host, finding);
            }
        }
    }
    first_few(by_host.into_values().flatten().filter(|finding| !named.contains(&finding.hosts[0])).collect(), "host")
}
