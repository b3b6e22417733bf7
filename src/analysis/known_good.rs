//! A launch's links against those of a known-good profile, host by host.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::{BackendName, Direction, End, Ends, Job, KnownEnd, KnownGood, Launch, LinkMatrix, Profile};
use crate::units::{Bandwidth, Rank};

/// How one end of one host does now, against then.
#[derive(Serialize)]
pub struct EndChange {
    pub host: String,
    pub backend: BackendName,
    pub rail: usize,
    pub direction: Direction,
    pub base_gb_s: Bandwidth,
    pub candidate_gb_s: Bandwidth,
    /// Candidate time over base time, each on its quickest link.
    pub ratio: f64,
    #[serde(skip)]
    pub ranks: Vec<Rank>,
    /// Whether even its quickest link is slower than the base's typical one, and was measured undisturbed.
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

impl EndChange {
    pub fn is_slower_by(&self, percent: f64) -> bool {
        self.may_be_slower_by(percent) && self.is_beyond_noise
    }

    pub fn may_be_slower_by(&self, percent: f64) -> bool {
        self.ratio > 1.0 + percent / 100.0 && !self.is_victim
    }

    pub fn remark(&self) -> &'static str {
        match () {
            () if self.is_victim => "its peers are slower",
            () if self.is_slower_by(100.0 * (NOTICEABLE - 1.0)) => "slower",
            () if self.ratio > NOTICEABLE => "inconclusive",
            () if self.ratio < 1.0 / NOTICEABLE => "faster",
            () => "same",
        }
    }
}

fn is_on_nvlink(job: &Job, matrix: &LinkMatrix) -> bool {
    job.hosts.len() > 1 && !job.needs_network(matrix.message_memory())
}

/// From the latest launch that measured its links; `None` if none did.
pub fn known_good(name: &str, profile: &Profile) -> Option<KnownGood> {
    let launch = profile.latest_with_links()?;
    let mut ends = Vec::new();
    for matrix in launch.latest_links() {
        let is_nvlink = is_on_nvlink(&launch.job, matrix);
        ends.extend(Ends::of(&launch.job, matrix).all.into_iter().map(|(end, found)| KnownEnd {
            backend: matrix.backend.clone(),
            bytes: matrix.bytes,
            host: launch.job.hosts[end.host].name.clone(),
            rail: end.rail,
            direction: end.direction,
            quickest_ns: found.quickest(),
            typical_ns: found.typical(),
            is_nvlink,
        }));
    }
    Some(KnownGood { name: name.into(), across_hosts: launch.job.hosts.len() > 1, ends })
}

/// A host that the known-good profile lacks is held against its typical host. Only messages of one size are compared.
pub fn changes(known: &KnownGood, launch: &Launch) -> Vec<EndChange> {
    let job = &launch.job;
    let mut all = Vec::new();
    for matrix in launch.latest_links().into_iter().filter(|_| known.across_hosts == (job.hosts.len() > 1)) {
        let mut alike: BTreeMap<(usize, Direction), Vec<&KnownEnd>> = BTreeMap::new();
        let is_nvlink = is_on_nvlink(job, matrix);
        for end in known
            .ends
            .iter()
            .filter(|end| (&end.backend, end.bytes, end.is_nvlink) == (&matrix.backend, matrix.bytes, is_nvlink))
        {
            alike.entry((end.rail, end.direction)).or_default().push(end);
        }
        alike.values_mut().for_each(|ends| ends.sort_by_key(|end| end.quickest_ns));
        let ends = Ends::of(job, matrix);
        let base = |end: End| {
            let alike = alike.get(&(end.rail, end.direction))?;
            Some((
                end,
                *alike.iter().find(|known| known.host == job.hosts[end.host].name).unwrap_or(&alike[alike.len() / 2]),
            ))
        };
        let bases: BTreeMap<End, &KnownEnd> = ends.all.keys().copied().filter_map(base).collect();
        let ratio = |end: &End| ends.all[end].quickest().ratio_to(bases[end].quickest_ns);
        let slower: BTreeSet<End> = bases.keys().copied().filter(|end| ratio(end) > NOTICEABLE).collect();
        let culprits = ends.without_victims(&slower);
        for (end, base) in &bases {
            let found = &ends.all[end];
            // With most of its peers slow, an end's one good link is a single sample, and no best of many.
            let has_few_chances =
                2 * found.peers().iter().filter(|peer| culprits.contains(peer)).count() > found.peers().len();
            let is_explained = has_few_chances
                && found.peers().iter().any(|peer| culprits.contains(peer) && ratio(peer) > 2.0 * ratio(end));
            all.push(EndChange {
                host: job.hosts[end.host].name.clone(),
                backend: matrix.backend.clone(),
                rail: end.rail,
                direction: end.direction,
                base_gb_s: matrix.bandwidth(base.quickest_ns),
                candidate_gb_s: matrix.bandwidth(found.quickest()),
                ratio: ratio(end),
                ranks: ends.ranks(*end),
                is_beyond_noise: found.quickest() > base.typical_ns
                    && (found.has_clean_reading() || ratio(end) > BEYOND_DOUBT),
                is_victim: slower.contains(end) && (!culprits.contains(end) || is_explained),
            });
        }
    }
    all
}
