//! The job at one moment, and the words for what its ranks are doing.

use std::collections::BTreeMap;

use collscope_watch::calls::{Operation, Size};
use collscope_watch::segment::note;

use super::catalog::Catalog;
use super::process::{KnownCall, Process};
use crate::model::{Groups, Job, Vendor};
use crate::text::{counted, joined, numbered};
use crate::units::{Bytes, Nanos, Rank};
use crate::watch::state::State;

const MAX_CLAUSES: usize = 6;

/// What the findings and rows are made from.
pub struct JobSnapshot<'a> {
    pub job: Job,
    pub processes: &'a [Process],
    /// Each rank's latest process.
    pub ranks: Vec<Option<&'a Process>>,
    pub catalog: &'a Catalog,
    /// Indexed like the catalog's groups.
    pub rules: Vec<Groups>,
    now: Nanos,
}

impl<'a> JobSnapshot<'a> {
    pub fn new(job: Job, processes: &'a [Process], catalog: &'a Catalog, now: Nanos) -> Self {
        let mut ranks = vec![None; job.ranks.len()];
        processes.iter().for_each(|process| ranks[process.rank] = Some(process));
        let rules = catalog.groups.iter().map(|group| group.rule(ranks.len())).collect();
        Self { job, processes, ranks, catalog, rules, now }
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

    /// `MPI_Bcast of 8 KiB with root 0 at solve (cg.c:41)`.
    pub fn call(&self, KnownCall { kind, seen }: KnownCall) -> String {
        let (kind, _) = self.catalog.kinds[kind];
        // Sizes that differ by one element must not read alike.
        let bytes = seen.bytes.saturating_mul(self.catalog.missing_factor(&kind));
        let size = if bytes.is_multiple_of(1024) { Bytes(bytes).to_string() } else { format!("{bytes} B") };
        let peer = |place: u32| self.catalog.groups[kind.group?].places.get(&(place as usize));
        let other = |place: u32| match kind.key.operation {
            Operation::Send => Some(format!("to rank {}", peer(place)?)),
            Operation::Recv => Some(format!("from rank {}", peer(place)?)),
            _ => Some(format!("with root {place}")),
        };
        let words = [
            Some(kind.key.operation.function(kind.key.form)),
            (kind.key.size != Size::Unknown).then(|| format!("of {size}")),
            seen.root.and_then(other),
            self.catalog.site_name(kind.site).map(|site| format!("at {site}")),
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

    /// `rank 2 on n3: computing, ...; ranks 0-1 on n1: in MPI_Barrier`. The ranks of which the same is said come together.
    pub fn clauses(&self, said: impl Iterator<Item = (Rank, String)>) -> String {
        let mut alike: BTreeMap<String, Vec<Rank>> = BTreeMap::new();
        said.for_each(|(rank, words)| alike.entry(words).or_default().push(rank));
        let mut clauses = Vec::from_iter(alike);
        clauses.iter_mut().for_each(|(_, ranks)| ranks.sort_unstable());
        clauses.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
        let untold: usize = clauses.iter().skip(MAX_CLAUSES).map(|(_, ranks)| ranks.len()).sum();
        let told =
            clauses.iter().take(MAX_CLAUSES).map(|(words, ranks)| format!("{}: {words}", self.job.locate(ranks)));
        joined(told.chain((untold > 0).then(|| format!("and {}", counted(untold, "other rank")))), "; ")
    }

    /// What all ranks are doing.
    pub fn everyone(&self) -> String {
        self.clauses(self.heard().map(|process| (process.rank, self.doing(process))))
    }
}
