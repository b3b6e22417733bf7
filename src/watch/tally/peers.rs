//! Who sends to whom, and whom the others wait for in NCCL's collectives.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use collscope_watch::calls::Form;

use super::scene::Scene;
use crate::model::Traffic;
use crate::units::{Bytes, Nanos, Rank};

/// Most bytes first.
pub fn traffic(scene: &Scene) -> Vec<Traffic> {
    let mut pairs: BTreeMap<(Rank, Rank), (u64, u64)> = BTreeMap::new();
    for process in scene.processes {
        for (group, sent) in &process.peers {
            if let Some(&peer) = scene.catalog.groups[*group].places.get(&sent.place) {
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

/// For each rank that is a stage of a pipeline, the pipeline's lowest rank. A stage talks to few others. In an all-to-all each
/// rank talks to all, which for two ranks looks the same.
fn pipelines(traffic: &[Traffic]) -> HashMap<Rank, Rank> {
    const MOST_NEIGHBOURS: usize = 2;
    let mut neighbours: BTreeMap<Rank, BTreeSet<Rank>> = BTreeMap::new();
    for pair in traffic.iter().filter(|pair| pair.from_rank != pair.to_rank) {
        neighbours.entry(pair.from_rank).or_default().insert(pair.to_rank);
        neighbours.entry(pair.to_rank).or_default().insert(pair.from_rank);
    }
    neighbours.retain(|_, others| others.len() <= MOST_NEIGHBOURS);
    let mut pipelines = HashMap::new();
    for &first in neighbours.keys() {
        let mut reached = vec![first];
        while let Some(rank) = reached.pop() {
            if let Some(others) = neighbours.get(&rank).filter(|_| !pipelines.contains_key(&rank)) {
                pipelines.insert(rank, first);
                reached.extend(others);
            }
        }
    }
    pipelines
}

/// Indexed by rank: how long the others waited for it in NCCL's collectives.
///
/// Time outside NCCL's kernels is no measure of work, because compute overlaps them. But the members of a communicator make
/// the same collectives, and the one that arrives last spends least time in them. What a rank has itself waited in another
/// communicator is taken off, so that one that only passes a delay on is not blamed. A pipeline's stages rightly arrive apart.
pub fn waited_for(scene: &Scene, traffic: &[Traffic]) -> Vec<Nanos> {
    // Hosts are read at different moments, so shares of time are compared.
    let mut shares: BTreeMap<usize, BTreeMap<Rank, f64>> = BTreeMap::new();
    for process in scene.heard() {
        for &(kind, totals) in process.rows.iter().filter(|(_, totals)| totals.timed > 0) {
            let kind = scene.catalog.kinds[kind].0;
            if let Some(group) =
                kind.group.filter(|_| kind.key.form == Form::Nccl && kind.key.operation.waits_for_all())
            {
                let share = totals.time as f64 / process.status.span.0.max(1) as f64;
                *shares.entry(group).or_default().entry(process.rank).or_default() += share;
            }
        }
    }
    let (pipelines, mut leads) = (pipelines(traffic), vec![(0.0, 0.0_f64); scene.ranks.len()]);
    for members in shares.values().filter(|members| members.len() > 1) {
        let mut seen = BTreeSet::new();
        if members.keys().filter_map(|rank| pipelines.get(rank)).any(|pipeline| !seen.insert(pipeline)) {
            continue;
        }
        let mut sorted: Vec<f64> = members.values().copied().collect();
        sorted.sort_by(f64::total_cmp);
        let middle = (sorted.len() - 1) / 2;
        for (&rank, &own) in members {
            let median_of_others = sorted[middle + usize::from(own <= sorted[middle])];
            let (sum, largest) = &mut leads[rank];
            (*sum, *largest) = (*sum + median_of_others - own, largest.max(median_of_others - own));
        }
    }
    let spans = scene.ranks.iter().map(|process| process.map_or(0, |process| process.status.span.0));
    leads.into_iter().zip(spans).map(|((sum, largest), span)| Nanos((sum.min(largest) * span as f64) as u64)).collect()
}
