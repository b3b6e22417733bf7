//! Finds each call's counterparts on the other ranks. The last to arrive has the shortest time, and that is the transfer.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Call, Group, Operation, RankTrace, Window};
use crate::collective::Collective;
use crate::units::Rank;

/// A process group of the job.
#[derive(Default)]
pub struct JobGroup {
    pub description: Option<String>,
    pub size: Option<usize>,
    /// By their places. Where no file lists them, only those that have a file.
    pub members: BTreeMap<usize, Rank>,
    pub has_messages: bool,
}

/// All of them, by name. Calls whose group is not known are taken to be of one.
pub struct Groups(HashMap<String, JobGroup>);

/// What the other members' times say of one call.
#[derive(Clone, Copy)]
pub struct Match {
    /// In nanoseconds from its start.
    pub waiting: i64,
    pub last: Rank,
    /// How many of its members have a trace, and whether all those do the same work.
    pub members: usize,
    pub is_among_peers: bool,
}

/// What is the same in the members' versions of one call, apart from their order.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Series<'a> {
    group: Option<&'a str>,
    operation: Operation,
    step: Option<u64>,
    sequence: Option<u64>,
    bytes: Option<u64>,
    /// A message's sender and receiver.
    ends: Option<(Rank, Rank)>,
}

impl Groups {
    pub fn of(windows: &[Window]) -> Self {
        let mut all: HashMap<String, JobGroup> = HashMap::new();
        for (&rank, trace) in windows.iter().flatten() {
            for Group { name, description, size, members, own_place } in &trace.groups {
                let known = all.entry(name.clone()).or_default();
                (known.size, known.description) =
                    (known.size.or(*size), known.description.take().or(description.clone()));
                // PyTorch may leave out the list of the group of all ranks.
                if known.members.len() < members.len() {
                    known.members = members.iter().copied().enumerate().collect();
                } else if let Some(place) = own_place.or((*size == trace.job_ranks).then_some(rank)) {
                    known.members.entry(place).or_insert(rank);
                }
            }
            for group in trace.calls.iter().filter(|call| call.operation.is_of_messages()).filter_map(|call| call.group)
            {
                all.get_mut(&trace.groups[group].name).into_iter().for_each(|group| group.has_messages = true);
            }
        }
        Self(all)
    }

    pub fn of_call(&self, trace: &RankTrace, call: &Call) -> Option<&JobGroup> {
        self.0.get(&trace.groups[call.group?].name)
    }

    /// The job's rank at the other end of a send or a receive.
    pub fn peer(&self, trace: &RankTrace, call: &Call) -> Option<Rank> {
        self.of_call(trace, call)?.members.get(&call.peer?).copied()
    }
}

/// The ranks of one stage of a pipeline make the same calls.
fn role(trace: &RankTrace) -> BTreeSet<(Operation, Option<u64>)> {
    let is_even = |call: &Call| call.operation != Operation::Collective(Collective::AllToAll);
    trace.calls.iter().map(|call| (call.operation, call.bytes.filter(|_| is_even(call)))).collect()
}

fn series_of<'a>(rank: Rank, trace: &'a RankTrace, call: &Call, groups: &Groups) -> Option<Series<'a>> {
    let (operation, ends) = match call.operation {
        Operation::Send => (Operation::Send, Some((rank, groups.peer(trace, call)?))),
        Operation::Receive => (Operation::Send, Some((groups.peer(trace, call)?, rank))),
        Operation::Messages => return None,
        other => (other, None),
    };
    let is_even = matches!(operation, Operation::Collective(collective) if ![Collective::AllToAll, Collective::Gather, Collective::Scatter].contains(&collective));
    Some(Series {
        group: call.group.map(|group| trace.groups[group].name.as_str()),
        operation,
        step: trace.steps[call.step].number.filter(|_| call.sequence.is_none()),
        sequence: call.sequence,
        bytes: call.bytes.filter(|_| is_even && call.sequence.is_none()),
        ends,
    })
}

/// By rank, and indexed like its calls.
pub fn matches(window: &Window, groups: &Groups, is_pipeline: bool) -> BTreeMap<Rank, Vec<Option<Match>>> {
    let mut all: HashMap<Series, BTreeMap<Rank, Vec<usize>>> = HashMap::new();
    for (&rank, trace) in window {
        for (index, call) in trace.calls.iter().enumerate() {
            series_of(rank, trace, call, groups)
                .inspect(|series| all.entry(series.clone()).or_default().entry(rank).or_default().push(index));
        }
    }
    let roles: BTreeMap<Rank, _> =
        window.iter().filter(|_| is_pipeline).map(|(&rank, trace)| (rank, role(trace))).collect();
    let mut found: BTreeMap<Rank, Vec<_>> =
        window.iter().map(|(&rank, trace)| (rank, vec![None; trace.calls.len()])).collect();
    for by_rank in all.values().filter(|by_rank| by_rank.len() > 1) {
        let Some((first, own)) = by_rank.first_key_value() else { continue };
        let (trace, call) = (&window[first], &window[first].calls[own[0]]);
        // A window that has cut some of them off leaves their order open.
        if by_rank.values().any(|indices| indices.len() != own.len()) {
            continue;
        }
        let spans_stages =
            groups.of_call(trace, call).is_none_or(|group| group.has_messages || group.size == trace.job_ranks);
        let is_among_peers = !is_pipeline || !spans_stages && by_rank.keys().all(|rank| roles[rank] == roles[first]);
        for turn in 0..own.len() {
            let took = |(&rank, indices): (&Rank, &Vec<usize>)| {
                let (start, end) = window[&rank].calls[indices[turn]].span;
                (end - start, rank, indices[turn])
            };
            let Some((shortest, last, _)) = by_rank.iter().map(took).min() else { continue };
            for (time, rank, index) in by_rank.iter().map(took) {
                let found = found.get_mut(&rank).expect("every rank has its list");
                found[index] = Some(Match { waiting: time - shortest, last, members: by_rank.len(), is_among_peers });
            }
        }
    }
    found
}
