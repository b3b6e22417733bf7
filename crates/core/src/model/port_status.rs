//! How each port stands among its peers. Rank 0 asks this to choose what to measure again, and the analysis to name a host.
//!
//! Noise only ever adds time, so all of this goes by the fastest single message.

use std::collections::{BTreeMap, BTreeSet};

use super::ports::{PortDirection, PortReadings, Ports};
use super::{Confirmation, Direction, Link, LinkClass};
use crate::stats::median_of;
use crate::units::Nanos;

/// A port that takes this many times as long as its peers is slow. Healthy ports of one model differ by a few percent.
const SLOW: f64 = 1.1;
/// The chance that so many references would beat a healthy port, even without that margin.
const RISK: f64 = 0.005;
/// The confirmations that are enough for a large fault, to clear a port, and to give up.
const FOR_A_LARGE_FAULT: usize = 3;
const TO_CLEAR: usize = 4;
const MAX_CONFIRMATIONS: usize = 12;
/// A suspect whose ranks waited for cores by this many more percent than the references' may be slow for that alone.
const MORE_WAITING: f64 = 25.0;

/// What the measurements say of a port that looked slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortStatus {
    Cleared,
    /// More confirmations would tell.
    Open,
    Slow,
    /// It is slower than its peers, but not beyond the noise or beyond what waiting for a core explains.
    Undecided,
}

/// A port that looked slow.
#[derive(Clone, Copy)]
pub struct Suspect {
    pub status: PortStatus,
    /// What a healthy peer's best link takes.
    pub norm: Nanos,
}

fn far_slower() -> f64 {
    LinkClass::AcrossHosts.slow_factor()
}

impl PortReadings {
    fn floor(&self) -> Nanos {
        self.readings.iter().map(|reading| reading.link.floor()).min().unwrap_or_default()
    }

    /// One lucky message must not set the standard for all the others.
    fn repeated_floor(&self) -> Nanos {
        let mut floors: Vec<Nanos> = self.readings.iter().map(|reading| reading.link.floor()).collect();
        floors.sort_unstable();
        *floors.get(1).unwrap_or(&floors[0])
    }
}

impl Ports<'_> {
    /// Each rail is compared with the same rail of the other hosts, since ranks differ in how far they are from a port.
    pub fn suspects(&self) -> BTreeMap<PortDirection, Suspect> {
        let mut alike: BTreeMap<(usize, Direction), Vec<(Nanos, PortDirection)>> = BTreeMap::new();
        for (&port, found) in &self.all {
            alike.entry((port.rail, port.direction)).or_default().push((found.repeated_floor(), port));
        }
        alike.values_mut().for_each(|ports| ports.sort_unstable());
        let better_peer = |(&port, found): (&PortDirection, &PortReadings)| {
            let (peers, own) = (&alike[&(port.rail, port.direction)], found.floor());
            // Among many hosts the very best is lucky, so a small gap counts from the best tenth.
            let limits = [(peers[(peers.len() - 1) / 10], SLOW), (peers[0], far_slower())];
            let ((_, better), _) = limits.into_iter().find(|&((norm, _), factor)| own.ratio_to(norm) > factor)?;
            // With one peer there is no telling which port is at fault.
            (found.peers().len() > 1).then_some((port, better))
        };
        let better: BTreeMap<PortDirection, PortDirection> = self.all.iter().filter_map(better_peer).collect();
        let slow: BTreeSet<PortDirection> = self.without_victims(&better.keys().copied().collect());
        slow.into_iter().map(|port| (port, self.judge(&self.all[&port], &self.all[&better[&port]]))).collect()
    }

    pub fn uncleared(&self) -> BTreeSet<PortDirection> {
        self.suspects()
            .into_iter()
            .filter(|(_, suspect)| suspect.status != PortStatus::Cleared)
            .map(|(port, _)| port)
            .collect()
    }

    fn judge(&self, found: &PortReadings, better: &PortReadings) -> Suspect {
        let status = match confirmed_status(&found.confirmations, found.floor()) {
            // No more confirmations will come. A whole row that is far too slow is evidence enough.
            PortStatus::Open if self.matrix.settled => {
                let clean_peers: BTreeSet<PortDirection> =
                    found.readings.iter().filter(|reading| reading.is_clean()).map(|reading| reading.peer).collect();
                if found.floor().ratio_to(better.repeated_floor()) > far_slower() && clean_peers.len() > 1 {
                    PortStatus::Slow
                } else if self.matrix.at_ns.is_some() {
                    PortStatus::Undecided
                } else {
                    PortStatus::Cleared
                }
            }
            // Its fastest message lost, but its usual one is as good as theirs. A rate limiter's bursts do that.
            PortStatus::Slow if found.fastest().ratio_to(better.fastest()) < SLOW.sqrt() => PortStatus::Undecided,
            status => status,
        };
        Suspect { status, norm: better.fastest() }
    }
}

fn confirmed_status(pairs: &[Confirmation], own: Nanos) -> PortStatus {
    let count = pairs.len();
    let beaten_by = |factor: f64| pairs.iter().filter(|pair| own.ratio_to(pair.reference.floor()) > factor).count();
    let beaten = beaten_by(SLOW);
    // If the two were alike, any of their measurements could be the fastest.
    let chance: f64 = (0..beaten).map(|place| (count - place) as f64 / (2 * count - place) as f64).product();
    let waited = |side: fn(&Confirmation) -> &Link| {
        median_of(pairs.iter().map(|pair| f64::from(side(pair).waited_percent.unwrap_or(0)))).unwrap_or_default()
    };
    let had_its_cores = waited(|pair| &pair.suspect) <= waited(|pair| &pair.reference) + MORE_WAITING;
    let is_large = count >= FOR_A_LARGE_FAULT
        && beaten_by(far_slower()) == count
        && pairs.iter().any(|pair| pair.suspect.is_calm());
    if is_large || (chance <= RISK && had_its_cores) {
        PortStatus::Slow
    } else if count >= TO_CLEAR * (beaten + 1) {
        PortStatus::Cleared
    } else if count >= MAX_CONFIRMATIONS {
        PortStatus::Undecided
    } else {
        PortStatus::Open
    }
}
