//! Brings the hosts' wall clocks together, so that their ranks have the same instants.
//!
//! No rank leaves an all-reduce before another has entered it. A clock that says otherwise is moved just far enough.
//! So a clock that is right is never touched.

use std::collections::BTreeMap;

/// Instants that were found with a clock that is off by more than this, in nanoseconds, are left out.
pub const TOLERANCE: u64 = 100_000;

/// When one host's ranks were all in a call: the last one's entry and the first one's exit, by its wall clock.
#[derive(Clone, Copy)]
pub struct Stay {
    pub host: usize,
    pub entered: i64,
    pub left: i64,
}

/// The hosts in the order in which they were heard, and by how much each is ahead of the first.
#[derive(Default)]
pub struct Clocks {
    indices: BTreeMap<String, usize>,
    corrections: Vec<i64>,
    has_changed: bool,
}

impl Clocks {
    pub fn index_of(&mut self, host: &str) -> usize {
        *self.indices.entry(host.into()).or_insert_with(|| {
            self.corrections.push(0);
            self.corrections.len() - 1
        })
    }

    pub fn correction(&self, host: usize) -> i64 {
        self.corrections[host]
    }

    /// The stays are those of one call that holds every rank until all are there.
    pub fn learn(&mut self, stays: &[Stay]) {
        let Some(first) = stays.iter().min_by_key(|stay| stay.host) else { return };
        let base = self.corrections[first.host];
        for stay in stays.iter().filter(|stay| stay.host != first.host) {
            let (least, most) = (stay.entered - first.left + base, stay.left - first.entered + base);
            let correction = &mut self.corrections[stay.host];
            if least <= most && !(least..=most).contains(correction) {
                (*correction, self.has_changed) = ((*correction).clamp(least, most), true);
            }
        }
    }

    /// By host name, if any has changed since the last call.
    pub fn take_changes(&mut self) -> Option<BTreeMap<String, i64>> {
        let all = || self.indices.iter().map(|(name, &index)| (name.clone(), self.corrections[index])).collect();
        std::mem::take(&mut self.has_changed).then(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clock_that_contradicts_a_call_is_moved() {
        let mut clocks = Clocks::default();
        let hosts = ["a", "right", "ahead"].map(|name| clocks.index_of(name));
        let stays = [(1000, 5000), (4990, 5005), (7_004_000, 7_005_002)];
        clocks.learn(&hosts.map(|host| Stay { host, entered: stays[host].0, left: stays[host].1 }));
        assert_eq!(hosts.map(|host| clocks.correction(host)), [0, 0, 6_999_000]);
        assert!(clocks.take_changes().is_some() && clocks.take_changes().is_none());
    }
}
