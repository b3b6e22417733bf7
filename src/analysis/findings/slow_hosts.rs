//! Hosts that send or receive more slowly than their peers, on even their best link.

use std::collections::BTreeMap;

use super::first_few;
use crate::model::{Direction, Finding, Job, Kind, PortDirection, PortStatus, Ports, Severity, Suspect};
use crate::text::{counted, numbered};

pub const ADVICE: &str = "Check that host's port, cable and switch port (rate, errors, shaping) and its NIC's PCIe link. Leave it out to confirm.";

/// `n3`, or for one rail of several, `n3 (rank 21)`.
pub fn port_name(job: &Job, ports: &Ports, port: PortDirection) -> String {
    let name = &job.hosts[port.host].name;
    if ports.has_rails(port.host) { format!("{name} ({})", numbered("rank", &ports.ranks(port))) } else { name.clone() }
}

pub fn slow_hosts(job: &Job, ports: &Ports, suspects: &BTreeMap<PortDirection, Suspect>) -> Vec<Finding> {
    let slow: Vec<(PortDirection, Suspect)> = suspects
        .iter()
        .map(|(&port, &found)| (port, found))
        .filter(|(_, found)| found.status == PortStatus::Slow)
        .collect();
    let describe = |rail: &[(PortDirection, Suspect)]| {
        let ((port, suspect), matrix) = (rail[0], ports.matrix);
        let found = &ports.all[&port];
        let verb = if rail.len() > 1 {
            format!("{} and {}", Direction::Sends, Direction::Receives)
        } else {
            port.direction.to_string()
        };
        let links = matrix
            .links
            .iter()
            .filter(|link| {
                ports.port(link, port.direction) == Some(port) && job.ranks[link.from].host != job.ranks[link.to].host
            })
            .count();
        let confirmed = match found.confirmations.len() {
            0 => String::new(),
            times => format!(", confirmed alone {}", counted(times, "time")),
        };
        let message = format!(
            "{} {verb} slowly on {links} of {}: {} at best, against {} on other hosts ({}{confirmed}).",
            port_name(job, ports, port),
            counted(links, "link"),
            matrix.bandwidth(found.fastest()),
            matrix.bandwidth(suspect.norm),
            matrix.backend,
        );
        Finding::new(Kind::SlowHost, Severity::Warning, message, ADVICE).on(job, &ports.ranks(port))
    };
    first_few(slow.chunk_by(|a, b| (a.0.host, a.0.rail) == (b.0.host, b.0.rail)).map(describe).collect(), "host")
}
