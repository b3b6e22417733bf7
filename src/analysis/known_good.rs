//! A launch's links against those of a known-good profile, host by host.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::{
    BackendName, Direction, Job, KnownGood, KnownPort, Launch, LinkMatrix, PortDirection, Ports, Profile,
};
use crate::units::{Bandwidth, Rank};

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
    pub ranks: Vec<Rank>,
    /// Whether even its fastest link is slower than the base's typical one, and was measured undisturbed.
    #[serde(skip)]
    is_beyond_noise: bool,
    /// Whether its slow peers explain it.
    #[serde(skip)]
    is_victim: bool,
}

/// A ratio within this of 1 is no reason to look for victims.
const NOTICEABLE: f64 = 1.1;
/// No sharing of ports or cores explains this much.
const BEYOND_DOUBT: f64 = 3.0;

impl PortChange {
    pub fn is_slower_by(&self, percent: f64) -> bool {
        self.may_be_slower_by(percent) && self.is_beyond_noise
    }

    pub fn may_be_slower_by(&self, percent: f64) -> bool {
        self.ratio > 1.0 + percent / 100.0 && !self.is_victim
    }

    pub fn remark(&self) -> &'static str {
        if self.is_victim {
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

fn is_on_nvlink(job: &Job, matrix: &LinkMatrix) -> bool {
    job.hosts.len() > 1 && !job.needs_network(matrix.message_memory())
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

/// A host that the known-good profile lacks is compared with its typical host. Only messages of one size are compared.
pub fn changes(known: &KnownGood, launch: &Launch) -> Vec<PortChange> {
    let job = &launch.job;
    let mut all = Vec::new();
    for matrix in launch.latest_links().into_iter().filter(|_| known.across_hosts == (job.hosts.len() > 1)) {
        let mut alike: BTreeMap<(usize, Direction), Vec<&KnownPort>> = BTreeMap::new();
        let is_nvlink = is_on_nvlink(job, matrix);
        for port in known
            .ends
            .iter()
            .filter(|port| (&port.backend, port.bytes, port.is_nvlink) == (&matrix.backend, matrix.bytes, is_nvlink))
        {
            alike.entry((port.rail, port.direction)).or_default().push(port);
        }
        alike.values_mut().for_each(|ports| ports.sort_by_key(|port| port.fastest_ns));
        let ports = Ports::of(job, matrix);
        let base = |port: PortDirection| {
            let alike = alike.get(&(port.rail, port.direction))?;
            Some((
                port,
                *alike.iter().find(|known| known.host == job.hosts[port.host].name).unwrap_or(&alike[alike.len() / 2]),
            ))
        };
        let bases: BTreeMap<PortDirection, &KnownPort> = ports.all.keys().copied().filter_map(base).collect();
        let ratio = |port: &PortDirection| ports.all[port].fastest().ratio_to(bases[port].fastest_ns);
        let slower: BTreeSet<PortDirection> = bases.keys().copied().filter(|port| ratio(port) > NOTICEABLE).collect();
        let culprits = ports.without_victims(&slower);
        for (port, base) in &bases {
            let found = &ports.all[port];
            // With most of its peers slow, a port's one good link is a single sample, and no best of many.
            let has_few_chances =
                2 * found.peers().iter().filter(|peer| culprits.contains(peer)).count() > found.peers().len();
            let is_explained = has_few_chances
                && found.peers().iter().any(|peer| culprits.contains(peer) && ratio(peer) > 2.0 * ratio(port));
            all.push(PortChange {
                host: job.hosts[port.host].name.clone(),
                backend: matrix.backend.clone(),
                rail: port.rail,
                direction: port.direction,
                base_gb_s: matrix.bandwidth(base.fastest_ns),
                candidate_gb_s: matrix.bandwidth(found.fastest()),
                ratio: ratio(port),
                ranks: ports.ranks(*port),
                is_beyond_noise: found.fastest() > base.typical_ns
                    && (found.has_clean_reading() || ratio(port) > BEYOND_DOUBT),
                is_victim: slower.contains(port) && (!culprits.contains(port) || is_explained),
            });
        }
    }
    all
}
