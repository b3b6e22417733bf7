//! Puts the ranks' samples of one call side by side. That shows who arrived last, and whether all made the same call.
//!
//! No rank leaves an all-reduce before the last has entered it, so the last has the shortest time. That needs no shared clock.

use std::collections::{BTreeMap, HashMap, VecDeque};

use collscope_watch::calls::{Form, Operation};

use super::catalog::Catalog;
use super::clocks::{Clocks, Stay};
use super::process::{KnownCall, Process};
use super::snapshot::JobSnapshot;
use crate::hangs;
use crate::model::Finding;
use crate::units::{Nanos, Rank};
use crate::watch::state::Times;

/// Some rank is always last. It counts only if the mean rank waited this long for it, and a quarter of the transfer.
const CLEAR_WAIT: Nanos = Nanos(20_000);
/// Calls are kept until there are about this many samples of them over all ranks, or this many calls.
const SAMPLES_KEPT: usize = 1 << 21;
const CALLS_KEPT: (usize, usize) = (256, 8192);
const MAX_MISMATCHES: usize = 4;

/// A communicator, and the number of a collective on it.
type Place = (u64, u64);

/// What all members must agree on: the function, the size and the root.
type Signature = (Operation, Form, u64, Option<u32>);

/// The ranks that made one call alike, after the same calls before it.
#[derive(Clone)]
struct Version {
    signature: Signature,
    example: KnownCall,
    ranks: Vec<u32>,
}

/// The samples so far of one call.
#[derive(Default)]
struct Meeting {
    versions: Vec<Version>,
    timed: usize,
    sum: Nanos,
    /// The shortest time, its rank, and that rank's kind of call.
    shortest: Option<(Nanos, Rank, usize)>,
    stays: Vec<Stay>,
}

/// The state of matching.
#[derive(Default)]
pub struct Matcher {
    meetings: HashMap<Place, Meeting>,
    oldest_first: VecDeque<Place>,
    /// Indexed by rank: its matched calls, and those in which it was clearly last.
    arrivals: Vec<(u64, u64)>,
    /// By communicator: the number of the most telling call that its members disagree on, and their versions of it.
    mismatches: BTreeMap<u64, (u64, Vec<Version>)>,
}

fn differ_in_this_call(versions: &[Version]) -> bool {
    versions.iter().any(|version| version.signature != versions[0].signature)
}

impl Matcher {
    pub fn add(
        &mut self,
        process: &Process,
        call: KnownCall,
        times: Option<Times>,
        catalog: &mut Catalog,
        clocks: &mut Clocks,
    ) {
        let (rank, job_ranks, took) = (process.rank, process.ranks, times.map(|times| times.took));
        let (kind, place) = (catalog.kinds[call.kind].0, (call.seen.communicator, call.seen.number));
        if self.oldest_first.len() >= (SAMPLES_KEPT / job_ranks).clamp(CALLS_KEPT.0, CALLS_KEPT.1) {
            self.oldest_first.pop_front().and_then(|oldest| self.meetings.remove(&oldest));
        }
        let meeting = self.meetings.entry(place).or_insert_with(|| {
            self.oldest_first.push_back(place);
            Meeting::default()
        });
        let bytes = if kind.key.operation.is_uneven() { 0 } else { call.seen.bytes };
        let signature = (kind.key.operation, kind.key.form, bytes, call.seen.root);
        let is_alike = |version: &&mut Version| {
            (version.signature, version.example.seen.checksum) == (signature, call.seen.checksum)
        };
        match meeting.versions.iter_mut().find(is_alike) {
            Some(version) => {
                version.ranks.push(rank as u32);
                let differs = catalog.kinds[version.example.kind].0.key.dtype != kind.key.dtype;
                catalog.kinds[call.kind].1.has_mixed_types |= differs;
            }
            None => meeting.versions.push(Version { signature, example: call, ranks: vec![rank as u32] }),
        }
        if let Some(took) = took {
            (meeting.timed, meeting.sum) = (meeting.timed + 1, meeting.sum + took);
            meeting.shortest = meeting.shortest.into_iter().chain([(took, rank, call.kind)]).min();
        }
        if let Some(Times { took, left: Some(left) }) = times {
            let left = (process.status.started + left).0 as i64;
            let stay = Stay { host: process.host, entered: left - took.0 as i64, left };
            // A host's ranks are heard together.
            match meeting.stays.last_mut().filter(|known| known.host == stay.host) {
                Some(known) => {
                    (known.entered, known.left) = (known.entered.max(stay.entered), known.left.min(stay.left))
                }
                None => meeting.stays.push(stay),
            }
        }
        if meeting.versions.len() > 1 {
            let merit = |number: u64, versions: &[Version]| (!differ_in_this_call(versions), number);
            let is_best =
                self.mismatches.get(&place.0).map_or(self.mismatches.len() < MAX_MISMATCHES, |(number, known)| {
                    merit(place.1, &meeting.versions) <= merit(*number, known)
                });
            self.mismatches.extend(is_best.then(|| (place.0, (place.1, meeting.versions.clone()))));
        } else if let Some(((shortest, last, last_kind), group)) = meeting.shortest.zip(kind.group)
            && took.is_some()
            && meeting.timed == catalog.groups[group].size
        {
            clocks.learn(&std::mem::take(&mut meeting.stays));
            let transfers = &mut catalog.kinds[last_kind].1;
            (transfers.calls, transfers.time) = (transfers.calls + 1, transfers.time + shortest.0);
            self.arrivals.resize(self.arrivals.len().max(job_ranks), (0, 0));
            for &member in &catalog.groups[group].members {
                if let Some((matched, _)) = self.arrivals.get_mut(member) {
                    *matched += 1;
                }
            }
            let wait = meeting.sum.0 / meeting.timed as u64 - shortest.0;
            if let Some((_, late)) = self.arrivals.get_mut(last) {
                *late += u64::from(wait > CLEAR_WAIT.0.max(shortest.0 / 4));
            }
        }
    }

    pub fn arrivals(&self, rank: Rank) -> (u64, u64) {
        self.arrivals.get(rank).copied().unwrap_or_default()
    }

    pub fn findings(&self, snapshot: &JobSnapshot) -> Vec<Finding> {
        self.mismatches.values().map(|(number, versions)| mismatch(snapshot, *number, versions)).collect()
    }
}

fn mismatch(snapshot: &JobSnapshot, number: u64, versions: &[Version]) -> Finding {
    let is_this_call = differ_in_this_call(versions);
    let mut sides: BTreeMap<(Signature, u32), (KnownCall, Vec<Rank>)> = BTreeMap::new();
    for Version { signature, example, ranks } in versions {
        let side = sides
            .entry((*signature, if is_this_call { 0 } else { example.seen.checksum }))
            .or_insert((*example, Vec::new()));
        side.1.extend(ranks.iter().map(|&rank| rank as Rank));
    }
    let mut sides: Vec<(KnownCall, Vec<Rank>)> = sides.into_values().collect();
    for (_, ranks) in &mut sides {
        ranks.sort_unstable();
        ranks.dedup();
    }
    sides.sort_by_key(|(_, ranks)| (std::cmp::Reverse(ranks.len()), ranks[0]));
    let group = snapshot.catalog.kinds[sides[0].0.kind].0.group;
    let communicator =
        format!("a communicator of {}", group.map_or("some ranks".into(), |group| snapshot.members(group)));
    let in_words: Vec<_> = sides.iter().map(|(call, ranks)| (snapshot.call(*call), ranks.clone())).collect();
    let mut sites: Vec<String> =
        sides.iter().rev().filter_map(|(call, _)| snapshot.site(*call).map(String::from)).collect();
    sites.dedup();
    let finding = Finding {
        sites,
        ..hangs::mismatch(&snapshot.job, &format!("collective {number} of {communicator}"), &in_words)
    };
    if is_this_call {
        return finding;
    }
    let message = format!(
        "On {communicator}, {} made another call than {}, or gave it another size or root. It was before collective {number}, which is {}.",
        snapshot.job.locate(&sides[1].1),
        snapshot.job.locate(&sides[0].1),
        in_words[0].0,
    );
    Finding { message, ..finding }
}
