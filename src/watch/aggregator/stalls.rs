//! Says where a watched job's ranks stand, once some have waited for longer than the timeout.

use std::collections::BTreeMap;

use collscope_watch::calls::{Class, Operation};

use super::awaited_messages::{self, AwaitedMessage};
use super::process::{KnownCall, Process};
use super::snapshot::JobSnapshot;
use crate::hangs::{Activity, Awaited, Communicator, RankState, Reason, Standstill, Wait};
use crate::model::{Finding, Kind};
use crate::stacks::Blocked;
use crate::units::{Nanos, Rank};
use crate::watch::state::State;

/// A wait this long is remembered, in case something ends the job before the timeout.
const BRIEF: Nanos = Nanos::from_millis(1500);

/// As of the last look before the job was being ended.
#[derive(Default)]
pub struct Stalls {
    overdue: Vec<Finding>,
    /// The hangs that have not lasted for the timeout, each with the ranks that it blocks and whether it is a deadlock.
    brief: Vec<(Finding, Vec<Rank>, bool)>,
}

impl Stalls {
    pub fn find(snapshot: &JobSnapshot, timeout: Nanos) -> Self {
        let overdue = |(finding, ..): (Finding, Vec<Rank>, bool)| {
            let advice = format!(
                "{} collscope never ends the job. If one call can rightly take this long, raise -T.",
                finding.advice
            );
            Finding { advice, ..finding }
        };
        let overdue: Vec<Finding> = lasting(snapshot, timeout).into_iter().map(overdue).collect();
        let mut brief = if overdue.is_empty() && timeout > BRIEF { lasting(snapshot, BRIEF) } else { Vec::new() };
        brief.retain(|(finding, ..)| finding.kind == Kind::Hang);
        Self { overdue, brief }
    }

    /// A deadlock is one however short it was. So is a wait that made a rank give up, as at PyTorch's own timeout.
    pub fn findings(&self, is_cut_short: bool, gave_up: Option<Rank>) -> Vec<Finding> {
        let brief = self.brief.iter().filter(|(_, blocked, is_deadlock)| {
            is_cut_short && (*is_deadlock || gave_up.is_some_and(|rank| blocked.contains(&rank)))
        });
        self.overdue.iter().chain(brief.map(|(finding, ..)| finding)).cloned().collect()
    }
}

fn lasting(snapshot: &JobSnapshot, timeout: Nanos) -> Vec<(Finding, Vec<Rank>, bool)> {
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
    let causes = standstill.root_causes().into_iter().filter(|cause| cause.blocked.iter().any(is_overdue));
    let is_certain = |rank: &Rank| standstill.wait_of(*rank).is_some_and(|wait| wait.awaited != Awaited::AnyPeer);
    causes
        .map(|cause| {
            let is_deadlock = cause.reason == Reason::Deadlock && cause.culprits.iter().all(is_certain);
            (standstill.finding(&cause, &snapshot.job), cause.blocked, is_deadlock)
        })
        .collect()
}

/// A rank that has made no progress for `patience` is taken to stand still.
fn standstill(snapshot: &JobSnapshot, patience: Nanos) -> Standstill {
    let calls: Vec<Option<KnownCall>> =
        snapshot.ranks.iter().map(|&process| blocking_call(snapshot, process?, patience)).collect();
    let is_working: Vec<bool> = (snapshot.ranks.iter().zip(&calls))
        .map(|(process, call)| call.is_none() && process.is_some_and(|process| is_at_work(snapshot, process, patience)))
        .collect();
    let mut standstill = Standstill::default();
    for process in snapshot.heard() {
        let Some(call) = calls[process.rank] else {
            let activity = if is_working[process.rank] { Activity::Working } else { Activity::Stuck };
            standstill.ranks.insert(process.rank, outside_calls(snapshot, process, activity));
            continue;
        };
        let has_peer = call.seen.communicator == 0 && snapshot.operation(call).class() == Class::PointToPoint;
        let status = |rank: Rank| (calls.get(rank).is_some_and(Option::is_some), is_working.get(rank) == Some(&true));
        let message = has_peer.then(|| awaited_messages::most_telling(snapshot, process, call, status)).flatten();
        let awaited = match (&message, call.seen.communicator) {
            (Some(message), _) => message.awaited,
            (None, 0) => snapshot.peer(call).filter(|_| has_peer).map_or(Awaited::AnyPeer, Awaited::Peer),
            (None, id) => {
                standstill.communicators.entry(id).or_insert_with(|| communicator(snapshot, call));
                Awaited::Collective { communicator: id, number: call.seen.number }
            }
        };
        let words = snapshot.call(call) + message.as_ref().map_or("", |AwaitedMessage { words, .. }| words);
        let (doing, sites) = (format!("in {words}"), Vec::from_iter(snapshot.site(call).map(String::from)));
        let activity = Activity::Waiting(Wait { awaited, call: words, lasted: process.status.waited });
        standstill.ranks.insert(process.rank, RankState { activity, doing, sites });
    }
    standstill
}

fn outside_calls(snapshot: &JobSnapshot, process: &Process, activity: Activity) -> RankState {
    let Some(stack) = snapshot.stack(process).filter(|stack| stack.site.is_some() && !snapshot.is_silent(process))
    else {
        let sites = process.latest.and_then(|call| snapshot.site(call)).map(String::from);
        return RankState { activity, doing: snapshot.doing(process), sites: Vec::from_iter(sites) };
    };
    let after = process.latest.filter(|_| process.status.waited.is_none() && !process.status.has_finalized);
    let after = after.map(|call| format!(", after {}", snapshot.call(call))).unwrap_or_default();
    RankState { activity, doing: stack.words(false) + &after, sites: stack.sites() }
}

fn is_alive(snapshot: &JobSnapshot, process: &Process) -> bool {
    matches!(process.status.state, State::Busy | State::Idle) && !snapshot.is_silent(process)
}

/// A point-to-point call counts only if the process makes no others, since another of its threads may be at work.
fn blocking_call(snapshot: &JobSnapshot, process: &Process, patience: Nanos) -> Option<KnownCall> {
    let (status, call) = (&process.status, process.latest?);
    let counts = match snapshot.operation(call) {
        Operation::Finalize => false,
        operation => operation.class() != Class::PointToPoint || status.quiet >= patience,
    };
    (is_alive(snapshot, process) && status.waited? >= patience && counts).then_some(call)
}

fn is_at_work(snapshot: &JobSnapshot, process: &Process, patience: Nanos) -> bool {
    let (status, whereabouts) = (&process.status, &process.whereabouts);
    let is_starved =
        whereabouts.still >= patience && snapshot.stack(process).is_some_and(|stack| stack.gil_holder.is_some());
    let is_computing = status.waited.is_none() && status.state == State::Busy && !is_starved;
    let is_fed = whereabouts.blocked == Some(Blocked::OnInput);
    is_alive(snapshot, process) && !status.has_finalized && (is_computing || is_fed || status.quiet < patience)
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
