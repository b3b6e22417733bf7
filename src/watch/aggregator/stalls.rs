//! Says where a watched job's ranks stand, once some have waited for longer than the timeout.

use std::collections::BTreeMap;

use collscope_watch::calls::{Class, Operation};

use super::process::{KnownCall, Process};
use super::snapshot::JobSnapshot;
use crate::hangs::{Activity, Awaited, Communicator, RankState, Standstill, Wait};
use crate::model::Finding;
use crate::units::{Nanos, Rank};
use crate::watch::state::State;

pub fn find(snapshot: &JobSnapshot, timeout: Nanos) -> Vec<Finding> {
    if snapshot.heard().all(|process| process.status.waited < Some(timeout)) {
        return Vec::new();
    }
    let standstill = standstill(snapshot, Nanos(timeout.0 / 2));
    // A rank may rightly wait for a message for as long as another works.
    let is_all_still =
        (0..snapshot.ranks.len()).all(|rank| snapshot.ranks[rank].is_some() && !standstill.is_working(rank));
    let is_overdue = |&rank: &Rank| {
        standstill.wait_of(rank).is_some_and(|wait| {
            wait.lasted >= Some(timeout) && (is_all_still || matches!(wait.awaited, Awaited::Collective { .. }))
        })
    };
    let mut causes = standstill.root_causes();
    causes.retain(|cause| cause.blocked.iter().any(is_overdue));
    let finding = |cause| {
        let finding = standstill.finding(cause, &snapshot.job);
        let advice = format!(
            "{} collscope never ends the job. If one call can rightly take this long, raise -T.",
            finding.advice
        );
        Finding { advice, ..finding }
    };
    causes.iter().map(finding).collect()
}

/// A rank that has made no progress for `patience` is taken to stand still.
fn standstill(snapshot: &JobSnapshot, patience: Nanos) -> Standstill {
    let mut standstill = Standstill::default();
    for process in snapshot.heard() {
        let activity = match blocking_call(snapshot, process, patience) {
            Some(call) => {
                let awaited = awaited(snapshot, call);
                if let Awaited::Collective { communicator: id, .. } = awaited {
                    standstill.communicators.entry(id).or_insert_with(|| communicator(snapshot, call));
                }
                Activity::Waiting(Wait { awaited, call: snapshot.call(call), lasted: process.status.waited })
            }
            None if is_at_work(snapshot, process, patience) => Activity::Working,
            None => Activity::Stuck,
        };
        standstill.ranks.insert(process.rank, RankState { activity, doing: snapshot.doing(process) });
    }
    standstill
}

fn is_alive(snapshot: &JobSnapshot, process: &Process) -> bool {
    matches!(process.status.state, State::Busy | State::Idle) && !snapshot.is_silent(process)
}

/// A thread that listens for messages may rightly stay in a call for good, so a point-to-point call counts only if the
/// process makes no others.
fn blocking_call(snapshot: &JobSnapshot, process: &Process, patience: Nanos) -> Option<KnownCall> {
    let (status, call) = (&process.status, process.latest?);
    let counts = match snapshot.operation(call) {
        Operation::Finalize => false,
        operation => operation.class() != Class::PointToPoint || status.quiet >= patience,
    };
    (is_alive(snapshot, process) && status.waited? >= patience && counts).then_some(call)
}

fn is_at_work(snapshot: &JobSnapshot, process: &Process, patience: Nanos) -> bool {
    let status = &process.status;
    let is_computing = status.waited.is_none() && status.state == State::Busy;
    is_alive(snapshot, process) && !status.has_finalized && (is_computing || status.quiet < patience)
}

fn awaited(snapshot: &JobSnapshot, call: KnownCall) -> Awaited {
    match call.seen.communicator {
        0 if snapshot.operation(call).class() == Class::PointToPoint => {
            snapshot.peer(call).map_or(Awaited::AnyPeer, Awaited::Peer)
        }
        0 => Awaited::AnyPeer,
        communicator => Awaited::Collective { communicator, number: call.seen.number },
    }
}

fn communicator(snapshot: &JobSnapshot, call: KnownCall) -> Communicator {
    let Some(index) = snapshot.catalog.kinds[call.kind].0.group else {
        return Communicator { name: None, joined: BTreeMap::new(), has_unknown_members: true };
    };
    let group = &snapshot.catalog.groups[index];
    let joined = |&rank: &Rank| {
        let process = snapshot.ranks.get(rank).copied().flatten();
        (rank, process.map(|process| process.positions.get(&call.seen.communicator).copied().unwrap_or(0)))
    };
    Communicator {
        name: Some(format!("a communicator of {}", snapshot.members(index))),
        joined: group.members.iter().map(joined).collect(),
        has_unknown_members: group.members.len() < group.size,
    }
}
