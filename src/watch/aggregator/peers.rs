//! Who sends to whom, and whom the others wait for in NCCL's calls.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use collscope_watch::calls::{Class, Form};

use super::process::Process;
use super::snapshot::JobSnapshot;
use crate::model::Traffic;
use crate::units::{Bytes, Nanos, Rank};

/// Most bytes first.
pub fn traffic(snapshot: &JobSnapshot) -> Vec<Traffic> {
    let mut pairs: BTreeMap<(Rank, Rank), (u64, u64)> = BTreeMap::new();
    for process in snapshot.processes {
        for (group, sent) in &process.peers {
            if let Some(peer) = snapshot.rank_at(*group, sent.place).filter(|&peer| peer < snapshot.ranks.len()) {
                let (messages, bytes) = pairs.entry((process.rank, peer)).or_default();
                (*messages, *bytes) = (*messages + sent.messages, bytes.saturating_add(sent.bytes));
            }
        }
    }
    let pair =
        |((from_rank, to_rank), (messages, bytes))| Traffic { from_rank, to_rank, messages, bytes: Bytes(bytes) };
    let mut traffic: Vec<Traffic> = pairs.into_iter().map(pair).collect();
    traffic.sort_by_key(|pair| std::cmp::Reverse(pair.bytes));
    traffic
}

/// By communicator and rank: the share of the rank's time in NCCL's calls. Hosts are read at different moments, so their
/// totals cannot be compared.
type Shares = BTreeMap<usize, BTreeMap<Rank, f64>>;

fn shares(snapshot: &JobSnapshot, is_wanted: impl Fn(Class) -> bool) -> Shares {
    let mut shares = Shares::new();
    for process in snapshot.heard() {
        for &(kind, totals) in process.rows.iter().filter(|(_, totals)| totals.timed > 0) {
            let kind = snapshot.catalog.kinds[kind].0;
            if let Some(group) =
                kind.group.filter(|_| kind.key.form == Form::Nccl && is_wanted(kind.key.operation.class()))
            {
                let share = totals.time as f64 / process.status.span.0.max(1) as f64;
                *shares.entry(group).or_default().entry(process.rank).or_default() += share;
            }
        }
    }
    shares
}

/// Whether these pairs of sender and receiver are a pipeline's. In an all-to-all a rank sends to many, and to itself. In a ring,
/// as for attention over a long context, each of three or more sends to the next only.
fn is_pipeline(pairs: &BTreeSet<(Rank, Rank)>) -> bool {
    let mut targets: BTreeMap<Rank, usize> = BTreeMap::new();
    for &(from, to) in pairs {
        *targets.entry(from).or_default() += 1;
        targets.entry(to).or_default();
    }
    let is_all_to_all = pairs.iter().any(|(from, to)| from == to) || targets.values().any(|&count| count > 2);
    let is_ring = targets.len() > 2 && targets.values().all(|&count| count == 1);
    !is_all_to_all && !is_ring
}

/// The job's pipelines.
#[derive(Default)]
struct Pipelines {
    /// For each stage: its pipeline's lowest rank, and its share of time in the pipeline's sends and receives.
    first_stage: HashMap<Rank, Rank>,
    waiting: HashMap<Rank, f64>,
}

impl Pipelines {
    fn of(snapshot: &JobSnapshot) -> Self {
        // A few messages at the start make no pipeline. Its messages take a share of the time, or, where the stages wait
        // in a collective instead, are a share of the calls.
        const MIN_SHARE_OF_TIME: f64 = 0.02;
        const MIN_SHARE_OF_CALLS: f64 = 0.2;
        const MIN_MESSAGES: u64 = 10;
        let mut pairs: BTreeMap<usize, BTreeSet<(Rank, Rank)>> = BTreeMap::new();
        let mut with_many_messages = BTreeSet::new();
        for process in snapshot.heard() {
            let calls: f64 = process.rows.iter().map(|(_, totals)| totals.calls as f64).sum();
            for (group, sent) in process.peers.iter().filter_map(|(group, sent)| Some((group.as_ref()?, sent))) {
                if sent.messages >= MIN_MESSAGES && sent.messages as f64 >= MIN_SHARE_OF_CALLS * calls {
                    with_many_messages.insert(*group);
                }
                let peer = snapshot.catalog.groups[*group].places.get(&sent.place);
                pairs.entry(*group).or_default().extend(peer.map(|&peer| (process.rank, peer)));
            }
        }
        let (mut pipelines, mut neighbours) = (Self::default(), BTreeMap::<Rank, Vec<Rank>>::new());
        for (group, members) in shares(snapshot, |class| class == Class::PointToPoint) {
            let is_busy =
                with_many_messages.contains(&group) || members.values().any(|&share| share >= MIN_SHARE_OF_TIME);
            let Some(pairs) = pairs.get(&group).filter(|pairs| is_busy && is_pipeline(pairs)) else { continue };
            for &(from, to) in pairs {
                neighbours.entry(from).or_default().push(to);
                neighbours.entry(to).or_default().push(from);
            }
            for (rank, share) in members {
                *pipelines.waiting.entry(rank).or_default() += share;
            }
        }
        for &first in neighbours.keys() {
            let mut reached = vec![first];
            while let Some(rank) = reached.pop() {
                if let Entry::Vacant(place) = pipelines.first_stage.entry(rank) {
                    place.insert(first);
                    reached.extend(&neighbours[&rank]);
                }
            }
        }
        pipelines
    }

    fn has_two_stages_of_one<'a>(&self, ranks: impl Iterator<Item = &'a Rank>) -> bool {
        let mut seen = BTreeSet::new();
        ranks.filter_map(|rank| self.first_stage.get(rank)).any(|pipeline| !seen.insert(pipeline))
    }
}

/// Indexed by rank: how long the others waited for it in NCCL's calls. `None` for one that has no peer to be compared with.
///
/// Time outside NCCL's kernels is no measure of work, because compute overlaps them. But the members of a communicator make
/// the same calls, and the one that arrives last spends least time in them. What a rank has itself waited elsewhere is taken
/// off, so that one that only passes a delay on is not blamed. The stages of one pipeline rightly differ.
pub fn waited_for(snapshot: &JobSnapshot) -> Vec<Option<Nanos>> {
    let pipelines = Pipelines::of(snapshot);
    // The sum of a rank's leads over its communicators, and the largest.
    let mut leads: Vec<Option<(f64, f64)>> = vec![None; snapshot.ranks.len()];
    for mut members in shares(snapshot, |_| true).into_values() {
        if members.len() < 2 || pipelines.has_two_stages_of_one(members.keys()) {
            continue;
        }
        for (rank, share) in &mut members {
            *share += pipelines.waiting.get(rank).unwrap_or(&0.0);
        }
        let mut sorted: Vec<f64> = members.values().copied().collect();
        sorted.sort_by(f64::total_cmp);
        let middle = (sorted.len() - 1) / 2;
        for (&rank, &own) in &members {
            let lead = sorted[middle + usize::from(own <= sorted[middle])] - own;
            let (sum, largest) = leads[rank].get_or_insert_default();
            *sum += lead;
            *largest = largest.max(lead);
        }
    }
    let time = |(lead, process): (Option<(f64, f64)>, Option<&Process>)| {
        let (sum, largest) = lead?;
        Some(Nanos((sum.min(largest) * process?.status.span.0 as f64) as u64))
    };
    leads.into_iter().zip(snapshot.ranks.iter().copied()).map(time).collect()
}
