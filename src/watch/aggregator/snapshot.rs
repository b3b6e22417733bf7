//! The job at one moment, and the words for what its ranks are doing.

use collscope_watch::calls::{Class, Form, Operation, Size};
use collscope_watch::segment::note;

use super::catalog::Catalog;
use super::process::{KnownCall, Process};
use crate::hangs;
use crate::model::{CallPlace, FoldedStack, Groups, Job, ThreadState, Vendor};
use crate::text::{counted, joined, numbered};
use crate::units::{Bytes, Nanos, Rank};
use crate::watch::state::{State, Totals};

/// What the findings and rows are made from.
pub struct JobSnapshot<'a> {
    pub job: Job,
    pub processes: &'a [Process],
    /// Each rank's latest process.
    pub ranks: Vec<Option<&'a Process>>,
    pub catalog: &'a Catalog,
    /// Indexed like the catalog's groups.
    pub rules: Vec<Groups>,
    /// Indexed by rank: from its `MPI_Finalize` until the last rank's, or until now.
    pub idle: Vec<Nanos>,
    now: Nanos,
}

impl<'a> JobSnapshot<'a> {
    pub fn new(job: Job, processes: &'a [Process], catalog: &'a Catalog, now: Nanos) -> Self {
        let mut ranks = vec![None; job.ranks.len()];
        processes.iter().for_each(|process| ranks[process.rank] = Some(process));
        let rules =
            catalog.groups.iter().map(|group| Groups::with_group(&group.members, group.size, ranks.len())).collect();
        let mut spans = vec![Nanos(0); ranks.len()];
        processes.iter().for_each(|process| spans[process.rank] += process.status.span);
        let longest = spans.iter().max().copied().unwrap_or_default();
        let idle = |(process, span): (Option<&Process>, Nanos)| {
            Nanos(if process.is_some_and(|process| process.status.has_finalized) { longest.0 - span.0 } else { 0 })
        };
        Self { idle: ranks.iter().copied().zip(spans).map(idle).collect(), job, processes, ranks, catalog, rules, now }
    }

    /// Each rank's rows with their kinds, in order of rank. `MPI_Finalize` has the time for which the rank was idle.
    pub fn counted_rows(&self) -> impl Iterator<Item = (Rank, usize, Totals)> {
        let mut processes = Vec::from_iter(self.processes);
        processes.sort_by_key(|process| process.rank);
        processes.into_iter().flat_map(move |process| {
            let is_latest = self.ranks[process.rank].is_some_and(|latest| std::ptr::eq(latest, process));
            process.rows.iter().filter_map(move |&(kind, totals)| {
                let key = self.catalog.kinds[kind].0.key;
                let totals = match key.operation {
                    _ if key.is_paused => return None,
                    Operation::Finalize if is_latest => {
                        Totals { calls: 1, timed: 1, time: self.idle[process.rank].0, ..Totals::default() }
                    }
                    _ => totals,
                };
                (totals.calls > 0 || totals.time > 0).then_some((process.rank, kind, totals))
            })
        })
    }

    pub fn heard(&self) -> impl Iterator<Item = &'a Process> {
        self.ranks.iter().flatten().copied()
    }

    /// Whose library the NCCL calls are of.
    pub fn vendor(&self) -> Vendor {
        if self.processes.iter().any(|process| process.status.has_note(note::USES_RCCL)) {
            Vendor::Amd
        } else {
            Vendor::Nvidia
        }
    }

    /// Whether its reports have stopped, though it has not ended.
    pub fn is_silent(&self, process: &Process) -> bool {
        process.status.state != State::Ended && self.now > process.deadline
    }

    pub fn operation(&self, call: KnownCall) -> Operation {
        self.catalog.kinds[call.kind].0.key.operation
    }

    /// `all ranks`, `ranks 2-3` or, where not all are known, `8 ranks`.
    pub fn members(&self, group: usize) -> String {
        let known = &self.catalog.groups[group];
        match self.rules[group] {
            Groups::World => "all ranks".into(),
            _ if known.members.len() < known.size => counted(known.size, "rank"),
            _ => numbered("rank", &known.members.iter().copied().collect::<Vec<_>>()),
        }
    }

    /// The job's rank at the other end of a send or receive, where that is known.
    pub fn peer(&self, call: KnownCall) -> Option<Rank> {
        let kind = self.catalog.kinds[call.kind].0;
        self.rank_at(if kind.key.form == Form::Nccl { Some(kind.group?) } else { None }, call.seen.root? as usize)
    }

    /// NCCL names a peer by its place in a group, and the library names MPI's by its rank in the job.
    pub fn rank_at(&self, group: Option<usize>, place: usize) -> Option<Rank> {
        group.map_or(Some(place), |group| self.catalog.groups[group].places.get(&place).copied())
    }

    /// `MPI_Bcast of 8 KiB with root 0 at solve (cg.c:41)`.
    pub fn call(&self, call: KnownCall) -> String {
        let (kind, seen) = (self.catalog.kinds[call.kind].0, call.seen);
        // Sizes that differ by one element must not read alike.
        let bytes = seen.bytes.saturating_mul(self.catalog.missing_factor(&kind));
        let size = if bytes.is_multiple_of(1024) { Bytes(bytes).to_string() } else { format!("{bytes} B") };
        let other = |place: u32| match kind.key.operation {
            operation if operation.sends() => Some(format!("to rank {}", self.peer(call)?)),
            operation if operation.class() == Class::PointToPoint => Some(format!("from rank {}", self.peer(call)?)),
            _ => Some(format!("with root {place}")),
        };
        let words = [
            Some(kind.key.operation.function(kind.key.form)),
            (kind.key.size != Size::Unknown).then(|| format!("of {size}")),
            seen.root.and_then(other),
            self.site(call).map(|site| format!("at {site}")),
        ];
        joined(words.into_iter().flatten(), " ")
    }

    /// Such as `in MPI_Recv at main (a.c:9)`, or `computing, after MPI_Barrier at main (a.c:7)`.
    pub fn doing(&self, process: &Process) -> String {
        let (status, call) = (&process.status, process.latest.map(|call| self.call(call)));
        let state = match status.state {
            _ if self.is_silent(process) => "silent, and last heard",
            State::Ended if status.has_finalized => return "finished".into(),
            State::Ended => "ended",
            State::Stopped => "stopped",
            _ if status.waited.is_some() => return format!("in {}", call.unwrap_or("a call".into())),
            State::Busy => "computing,",
            State::Idle => "using no CPU,",
        };
        match call {
            Some(call) => format!("{state} {} {call}", if status.waited.is_some() { "in" } else { "after" }),
            None => format!("{state} before its first call"),
        }
    }

    pub fn site(&self, call: KnownCall) -> Option<&str> {
        self.catalog.places.site(self.catalog.kinds[call.kind].0.site)
    }

    /// `None` once it has ended. In a call the library's own record is exact, and a sample only adds the outer callers.
    pub fn stack(&self, process: &Process) -> Option<FoldedStack> {
        let (places, whereabouts) = (&self.catalog.places, &process.whereabouts);
        let state = match process.status.state {
            State::Ended => return None,
            State::Stopped => ThreadState::Stopped,
            _ if whereabouts.blocked.is_some() => ThreadState::Sleeping,
            _ => ThreadState::Running,
        };
        let mut sampled = places.stack(&whereabouts.stack);
        // The call's own name is that of the outermost frame in this library, and MPI's other names for it lie within.
        sampled.retain(|frame| !frame.module.starts_with("libcollscope-watch") || frame.as_communication().is_some());
        let sampled = hangs::fold(state, &sampled, &places.stack(&whereabouts.gil_holder));
        let is_on_the_cpu = |call: &KnownCall| self.catalog.kinds[call.kind].0.key.form != Form::Nccl;
        let Some(call) = process.latest.filter(|_| process.status.waited.is_some()).filter(is_on_the_cpu) else {
            return Some(sampled);
        };
        let (CallPlace { function, site }, path) =
            (self.catalog.call_place(call.kind), self.catalog.kinds[call.kind].0.site);
        let mut frames = hangs::fold(state, &places.stack_of_path(path), &[]).frames;
        if let Some(start) = sampled.frames.iter().position(|frame| Some(frame) == frames.first())
            && sampled.frames[start..].starts_with(&frames)
        {
            frames = sampled.frames[start..].into();
        }
        frames.insert(0, function.clone());
        let state = if state == ThreadState::Stopped { state } else { ThreadState::Waiting };
        Some(FoldedStack { state, callee: Some(function), site, gil_holder: None, frames })
    }

    /// What all ranks are doing.
    pub fn everyone(&self) -> String {
        self.job.ranks_by_words(self.heard().map(|process| (process.rank, self.doing(process))))
    }
}
