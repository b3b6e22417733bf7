//! Which of the hosts that fail should be taken out of service. One wrong setting must not drain a whole allocation.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Finding, Kind};

/// Why a host that fails is not to be drained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spared {
    SharedFault,
    Software,
}

/// The faults that have failed hosts.
#[derive(Default)]
pub struct Faults<'a> {
    of_hardware: BTreeSet<&'a str>,
    shared: BTreeSet<&'a str>,
}

fn is_of_software(finding: &Finding) -> bool {
    finding.is_of_software
        || matches!(
            finding.kind,
            Kind::SocketFallback | Kind::NoGdr | Kind::P2pUnused | Kind::LowLimits | Kind::MismatchedCollectives
        )
}

impl<'a> Faults<'a> {
    /// These findings fail the hosts that they name, in a job of so many hosts.
    pub fn add(&mut self, findings: impl Iterator<Item = &'a Finding>, hosts: usize) {
        let mut by_kind: BTreeMap<Kind, BTreeSet<&str>> = BTreeMap::new();
        for finding in findings.filter(|finding| !is_of_software(finding)) {
            by_kind.entry(finding.kind).or_default().extend(finding.hosts.iter().map(String::as_str));
        }
        for named in by_kind.into_values() {
            if hosts > 1 && named.len() >= hosts { self.shared.extend(named) } else { self.of_hardware.extend(named) }
        }
    }

    /// For a host that fails, among so many in all the inputs.
    pub fn spares(&self, host: &str, hosts: usize) -> Option<Spared> {
        if self.of_hardware.contains(host) {
            // Several jobs, of one host each, can share a fault too.
            (hosts > 1 && self.of_hardware.len() >= hosts).then_some(Spared::SharedFault)
        } else if self.shared.contains(host) {
            Some(Spared::SharedFault)
        } else {
            Some(Spared::Software)
        }
    }
}
