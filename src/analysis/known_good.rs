//! A launch's links against those of a known-good profile, host by host.

use serde::Serialize;

use super::slow_ports::{self, JudgedPort, NOTICEABLE, Reference, is_on_nvlink};
use crate::model::{BackendName, Direction, KnownGood, KnownPort, Launch, Ports, Profile};
use crate::units::Bandwidth;

/// How one port of one host does now, against then.
#[derive(Serialize)]
pub struct PortChange {
    pub host: String,
    pub backend: BackendName,
    pub rail: usize,
    pub direction: Direction,
    pub base_gb_s: Bandwidth,
    pub candidate_gb_s: Bandwidth,
    /// Candidate time over base time, each on its fastest link.
    pub ratio: f64,
    #[serde(skip)]
    judged: JudgedPort,
}

impl PortChange {
    pub fn is_slower_by(&self, percent: f64) -> bool {
        self.may_be_slower_by(percent) && self.judged.is_certain
    }

    pub fn may_be_slower_by(&self, percent: f64) -> bool {
        self.ratio > 1.0 + percent / 100.0 && !self.judged.is_victim
    }

    pub fn remark(&self) -> &'static str {
        if self.judged.is_victim {
            "its peers are slower"
        } else if self.is_slower_by(100.0 * (NOTICEABLE - 1.0)) {
            "slower"
        } else if self.ratio > NOTICEABLE {
            "inconclusive"
        } else if self.ratio < 1.0 / NOTICEABLE {
            "faster"
        } else {
            "same"
        }
    }
}

/// From the latest launch that measured its links; `None` if none did.
pub fn known_good(name: &str, profile: &Profile) -> Option<KnownGood> {
    let launch = profile.latest_with_links()?;
    let mut ports = Vec::new();
    for matrix in launch.latest_links() {
        let is_nvlink = is_on_nvlink(&launch.job, matrix);
        ports.extend(Ports::of(&launch.job, matrix).all.into_iter().map(|(port, found)| KnownPort {
            backend: matrix.backend.clone(),
            bytes: matrix.bytes,
            host: launch.job.hosts[port.host].name.clone(),
            rail: port.rail,
            direction: port.direction,
            fastest_ns: found.fastest(),
            typical_ns: found.typical(),
            is_nvlink,
        }));
    }
    Some(KnownGood { name: name.into(), across_hosts: launch.job.hosts.len() > 1, ends: ports })
}

pub fn changes(known: &KnownGood, launch: &Launch) -> Vec<PortChange> {
    let (job, mut all) = (&launch.job, Vec::new());
    for matrix in launch.latest_links() {
        let ports = Ports::of(job, matrix);
        all.extend(slow_ports::judge(job, &ports, Reference::Baseline(known)).into_iter().map(|(port, judged)| {
            PortChange {
                host: job.hosts[port.host].name.clone(),
                backend: matrix.backend.clone(),
                rail: port.rail,
                direction: port.direction,
                base_gb_s: judged.expected,
                candidate_gb_s: matrix.bandwidth(ports.all[&port].fastest()),
                ratio: judged.ratio,
                judged,
            }
        }));
    }
    all
}
