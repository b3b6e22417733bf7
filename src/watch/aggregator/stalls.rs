//! Tells a hang from a long wait for a rank that is still at work.

use collscope_watch::calls::{Class, Operation};

use super::process::{KnownCall, Process};
use super::snapshot::JobSnapshot;
use crate::model::{Finding, Kind, Severity};
use crate::units::{Nanos, Rank};
use crate::watch::state::State;

/// Ranks that have waited for longer than the timeout.
pub struct Stall {
    hang: Finding,
    /// Whether a rank that could end the wait is still at work. A long phase and an endless loop look alike.
    may_go_on: bool,
}

impl Stall {
    /// A wait that lasted until the job was ended is a hang, whatever its cause.
    pub fn finding(&self, has_ended: bool) -> Finding {
        if !self.may_go_on || has_ended {
            return self.hang.clone();
        }
        let advice = "This is no hang if the work comes to an end. If it should not take this long, attach a debugger to that rank.";
        Finding { kind: Kind::Straggler, severity: Severity::Warning, advice: advice.into(), ..self.hang.clone() }
    }
}

/// The call that a rank has been in for this long. A thread that listens for messages may rightly stay in one for good,
/// so a point-to-point call counts only if the process makes no others.
fn waiting(snapshot: &JobSnapshot, process: &Process, least: Nanos) -> Option<KnownCall> {
    let (status, call) = (&process.status, process.latest?);
    let is_alive = matches!(status.state, State::Busy | State::Idle) && !snapshot.is_silent(process);
    let counts = snapshot.operation(call).class() != Class::PointToPoint || status.quiet >= Nanos(least.0 / 2);
    (is_alive && status.waited? >= least && counts).then_some(call)
}

fn is_at_work(snapshot: &JobSnapshot, process: &Process, timeout: Nanos) -> bool {
    let status = &process.status;
    let is_between_calls = status.waited.is_none() && status.state == State::Busy;
    let has_moved = status.quiet < Nanos(timeout.0 / 2) && matches!(status.state, State::Busy | State::Idle);
    !snapshot.is_silent(process) && !status.has_finalized && (is_between_calls || has_moved)
}

pub fn find(snapshot: &JobSnapshot, timeout: Nanos) -> Option<Stall> {
    let waiters: Vec<(&Process, KnownCall)> =
        snapshot.heard().filter_map(|process| Some((process, waiting(snapshot, process, timeout)?))).collect();
    let is_anyone_at_work = snapshot.heard().any(|process| is_at_work(snapshot, process, timeout));
    let in_collective =
        waiters.iter().filter(|(_, call)| call.seen.communicator != 0).max_by_key(|(process, _)| process.status.waited);
    if let Some(&(longest, call)) = in_collective {
        return Some(at_collective(snapshot, longest, call, timeout, is_anyone_at_work));
    }
    // A rank may wait in a receive, or in MPI_Finalize, for as long as another works.
    let waited = waiters
        .iter()
        .filter(|(_, call)| snapshot.operation(*call) != Operation::Finalize)
        .filter_map(|(process, _)| process.status.waited)
        .max();
    let is_all_heard = snapshot.ranks.iter().all(Option::is_some);
    let message = format!(
        "No rank has made progress for {}: {}.",
        waited.filter(|_| is_all_heard && !is_anyone_at_work)?,
        snapshot.everyone()
    );
    let is_waiter = |process: &&Process| {
        waiting(snapshot, process, Nanos(timeout.0 / 2))
            .is_some_and(|call| snapshot.operation(call) != Operation::Finalize)
    };
    let others: Vec<Rank> =
        snapshot.heard().filter(|process| !is_waiter(process)).map(|process| process.rank).collect();
    let ranks = if others.is_empty() { snapshot.heard().map(|process| process.rank).collect() } else { others };
    let advice = "Look for a receive that no send matches, or for ranks that all send before they receive. The job is left running.";
    Some(Stall {
        hang: Finding::new(Kind::Hang, Severity::Error, message, advice).on(&snapshot.job, &ranks),
        may_go_on: false,
    })
}

fn at_collective(
    snapshot: &JobSnapshot,
    longest: &Process,
    call: KnownCall,
    timeout: Nanos,
    is_anyone_at_work: bool,
) -> Stall {
    let (place, group) = ((call.seen.communicator, call.seen.number), snapshot.catalog.kinds[call.kind].0.group);
    let members: Vec<Rank> = group.iter().flat_map(|&group| &snapshot.catalog.groups[group].members).copied().collect();
    let process_of = |rank: Rank| snapshot.ranks.get(rank).copied().flatten();
    let is_in_it = |&rank: &Rank| {
        let own = process_of(rank).and_then(|process| waiting(snapshot, process, Nanos(0)));
        own.is_some_and(|own| (own.seen.communicator, own.seen.number) == place)
    };
    let has_entered = |&rank: &Rank| {
        process_of(rank).and_then(|process| process.positions.get(&place.0)).is_some_and(|&number| number >= place.1)
    };
    let (inside, outside): (Vec<Rank>, Vec<Rank>) = members.iter().copied().partition(is_in_it);
    let (entered, absent): (Vec<Rank>, Vec<Rank>) = outside.iter().copied().partition(has_entered);
    let unknown = group.map_or(0, |group| snapshot.catalog.groups[group].size.saturating_sub(members.len()));
    let doing = |ranks: &[Rank]| {
        snapshot.clauses(
            ranks
                .iter()
                .map(|&rank| (rank, process_of(rank).map_or("not heard".into(), |process| snapshot.doing(process)))),
        )
    };
    let (culprits, why) = match (absent.is_empty(), entered.is_empty()) {
        (false, _) => (&absent, format!("Never came: {}.", doing(&absent))),
        _ if unknown > 0 || group.is_none() => (&absent, "Some of its members are not watched.".into()),
        (true, false) => (&entered, format!("All have started it, but not all wait in it: {}.", doing(&entered))),
        (true, true) => (&inside, "All its members are in it, so none stands out.".into()),
    };
    // One that waits in another call may be waiting for any rank.
    let may_come = |&rank: &Rank| {
        process_of(rank).is_some_and(|process| {
            is_at_work(snapshot, process, timeout)
                || (is_anyone_at_work && waiting(snapshot, process, Nanos(0)).is_some())
        })
    };
    let may_go_on = !culprits.is_empty() && culprits != &inside && culprits.iter().all(may_come);
    let message = format!(
        "{} {} waited {} in {}, collective {} of a communicator of {}. {why}",
        snapshot.job.locate(if inside.is_empty() { std::slice::from_ref(&longest.rank) } else { &inside }),
        if inside.len() > 1 { "have" } else { "has" },
        longest.status.waited.unwrap_or_default(),
        snapshot.call(call),
        place.1,
        group.map_or("some ranks".into(), |group| snapshot.members(group)),
    );
    let advice = "Attach a debugger to the named ranks, and check their hosts. If all members are in the call, suspect the network. \
                  collscope never ends the job for this. If one call can rightly take this long, raise -T.";
    Stall { hang: Finding::new(Kind::Hang, Severity::Error, message, advice).on(&snapshot.job, culprits), may_go_on }
}
