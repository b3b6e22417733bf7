//! How each end stands among its peers. Rank 0 asks this to choose what to measure again, and the analysis to name a host.
//!
//! Noise only ever adds time, so all of this goes by the quickest single message.

use std::collections::{BTreeMap, BTreeSet};

use super::ends::{End, EndReadings, Ends};
use super::{Confirmation, Direction, Link, LinkClass};
use crate::stats::median_of;
use crate::units::Nanos;

/// An end that takes this many times as long as its peers is slow. Healthy ports of one model differ by a few percent.
const SLOW: f64 = 1.1;
/// The chance that so many references would beat a healthy end, even without that margin.
const RISK: f64 = 0.005;
/// The confirmations that are enough for a large fault, to clear an end, and to give up.
const FOR_A_LARGE_FAULT: usize = 3;
const TO_CLEAR: usize = 4;
const MOST: usize = 12;
/// A suspect whose ranks waited for cores by this many more percent than the references' may be slow for that alone.
const MORE_WAITING: f64 = 25.0;

/// What the measurements say of an end that looked slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Cleared,
    /// More confirmations would tell.
    Open,
    Slow,
    /// It is slower than its peers, but not beyond the noise or beyond what waiting for a core explains.
    Undecided,
}

/// An end that looked slow.
#[derive(Clone, Copy)]
pub struct Suspect {
    pub standing: Standing,
    /// What a healthy peer's best link takes.
    pub norm: Nanos,
}

fn far_slower() -> f64 {
    LinkClass::AcrossHosts.slow_factor()
}

impl EndReadings {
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

impl Ends<'_> {
    /// Each rail is held against the same rail of the other hosts, since ranks differ in how far they are from a port.
    pub fn suspects(&self) -> BTreeMap<End, Suspect> {
        let mut alike: BTreeMap<(usize, Direction), Vec<(Nanos, End)>> = BTreeMap::new();
        for (&end, found) in &self.all {
            alike.entry((end.rail, end.direction)).or_default().push((found.repeated_floor(), end));
        }
        alike.values_mut().for_each(|ends| ends.sort_unstable());
        let better_peer = |(&end, found): (&End, &EndReadings)| {
            let (peers, own) = (&alike[&(end.rail, end.direction)], found.floor());
            // Among many hosts the very best is lucky, so a small gap counts from the best tenth.
            let limits = [(peers[(peers.len() - 1) / 10], SLOW), (peers[0], far_slower())];
            let ((_, better), _) = limits.into_iter().find(|&((norm, _), factor)| own.ratio_to(norm) > factor)?;
            // With one peer there is no telling which end is at fault.
            (found.peers().len() > 1).then_some((end, better))
        };
        let better: BTreeMap<End, End> = self.all.iter().filter_map(better_peer).collect();
        let slow: BTreeSet<End> = self.without_victims(&better.keys().copied().collect());
        slow.into_iter().map(|end| (end, self.judge(&self.all[&end], &self.all[&better[&end]]))).collect()
    }

    pub fn uncleared(&self) -> BTreeSet<End> {
        self.suspects()
            .into_iter()
            .filter(|(_, suspect)| suspect.standing != Standing::Cleared)
            .map(|(end, _)| end)
            .collect()
    }

    fn judge(&self, found: &EndReadings, better: &EndReadings) -> Suspect {
        let standing = match confirmed_standing(&found.confirmations, found.floor()) {
            // No more confirmations will come. A whole row that is far too slow is evidence enough.
            Standing::Open if self.matrix.settled => {
                let clean_peers: BTreeSet<End> =
                    found.readings.iter().filter(|reading| reading.is_clean()).map(|reading| reading.peer).collect();
                if found.floor().ratio_to(better.repeated_floor()) > far_slower() && clean_peers.len() > 1 {
                    Standing::Slow
                } else if self.matrix.at_ns.is_some() {
                    Standing::Undecided
                } else {
                    Standing::Cleared
                }
            }
            // Its quickest message lost, but its usual one is as good as theirs. A rate limiter's bursts do that.
            Standing::Slow if found.quickest().ratio_to(better.quickest()) < SLOW.sqrt() => Standing::Undecided,
            standing => standing,
        };
        Suspect { standing, norm: better.quickest() }
    }
}

fn confirmed_standing(pairs: &[Confirmation], own: Nanos) -> Standing {
    let count = pairs.len();
    let beaten_by = |factor: f64| pairs.iter().filter(|pair| own.ratio_to(pair.reference.floor()) > factor).count();
    let beaten = beaten_by(SLOW);
    // If the two were alike, any of their measurements could be the quickest.
    let chance: f64 = (0..beaten).map(|place| (count - place) as f64 / (2 * count - place) as f64).product();
    let waited = |side: fn(&Confirmation) -> &Link| {
        median_of(pairs.iter().map(|pair| f64::from(side(pair).waited_percent.unwrap_or(0)))).unwrap_or_default()
    };
    let had_its_cores = waited(|pair| &pair.suspect) <= waited(|pair| &pair.reference) + MORE_WAITING;
    let is_large = count >= FOR_A_LARGE_FAULT
        && beaten_by(far_slower()) == count
        && pairs.iter().any(|pair| pair.suspect.is_calm());
    match () {
        () if is_large || (chance <= RISK && had_its_cores) => Standing::Slow,
        () if count >= TO_CLEAR * (beaten + 1) => Standing::Cleared,
        () if count >= MOST => Standing::Undecided,
        () => Standing::Open,
    }
}
