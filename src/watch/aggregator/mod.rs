//! Adds up the hosts' states into a profile. It touches no process, file or clock.

mod catalog;
mod ending;
mod gaps;
mod history;
mod job;
mod matching;
mod nccl_gaps;
mod peers;
mod process;
mod rows;
mod snapshot;
mod stalls;

use std::collections::HashMap;
use std::process::ExitStatus;
use std::sync::Arc;

use super::state::{self, HostState, Module, Report, Starter, TIME_TO_OBEY};
use crate::model::{Activity, Communicator, Ending, Finding, Launch, Profile, Watched, WatchedRank};
use crate::units::{Nanos, Rank};
use catalog::Catalog;
pub use ending::Exit;
use ending::Fate;
use job::Gpus;
use matching::Matcher;
use process::Process;
use snapshot::JobSnapshot;

/// How late a host may be beyond three of its periods.
const GRACE: Nanos = Nanos::from_millis(3000);

/// All that has been heard of one job. Times are from its start, on the reader's clock.
#[derive(Default)]
pub struct Aggregator {
    /// Both are in the order in which they were first heard.
    starters: Vec<Starter>,
    processes: Vec<Process>,
    /// Their indices, by host file and by their place in it.
    starter_indices: HashMap<(usize, usize), usize>,
    process_indices: HashMap<(usize, usize), usize>,
    /// By host file: when its next write is overdue.
    deadlines: HashMap<usize, Nanos>,
    /// How the user or a signal asked for the job's end, and when by the wall clock.
    asked: Option<(Ending, Nanos)>,
    /// How many processes have had each rank. A script may run one program after another.
    turns: HashMap<Rank, u64>,
    catalog: Catalog,
    matcher: Matcher,
    gpus: Gpus,
    stalls: Vec<Finding>,
}

impl Aggregator {
    pub fn hear(&mut self, file: usize, now: Nanos, state: HostState) {
        let deadline = now + Nanos(3 * state.period.0) + GRACE;
        self.deadlines.insert(file, deadline);
        self.gpus.hear(state.starters.first(), state.gpu_readings);
        for (place, starter) in state.starters.into_iter().enumerate() {
            let index = *self.starter_indices.entry((file, place)).or_insert(self.starters.len());
            self.starters.resize_with(self.starters.len().max(index + 1), Starter::default);
            self.starters[index] = starter;
        }
        for (place, report) in state.processes.into_iter().enumerate() {
            if let Some(process) = self.take_report((file, place), report, now) {
                (process.deadline, process.written) = (deadline, state.written);
            }
        }
    }

    pub fn note_asked(&mut self, ending: Ending, at: Nanos) {
        // A launcher may be asked several times while it ends the job.
        self.asked = self.asked.filter(|&(_, first)| at < first + TIME_TO_OBEY).or(Some((ending, at)));
    }

    fn take_report(&mut self, place: (usize, usize), report: Report, now: Nanos) -> Option<&mut Process> {
        let starter = *self.starter_indices.get(&(place.0, report.starter))?;
        let index = *self.process_indices.entry(place).or_insert_with(|| {
            let (rank, ranks) = process::place(&report.status, self.starters[starter].hello.launched);
            let turn = *self.turns.entry(rank).and_modify(|turn| *turn += 1).or_default();
            self.processes.push(Process::new(starter, rank, ranks, turn));
            self.processes.len() - 1
        });
        let process = &mut self.processes[index];
        for (call, took) in process.take(report, &mut self.catalog, now) {
            self.matcher.add(process.rank, call, took, &mut self.catalog, process.ranks);
        }
        Some(process)
    }

    /// The call sites that `name_sites` has yet to be given names for. Finding those is slow, so it is left to the caller.
    pub fn unnamed_sites(&self) -> Vec<(Module, u64)> {
        self.catalog.unnamed_sites()
    }

    pub fn name_sites(&mut self, names: Vec<String>) {
        self.catalog.site_names.extend(names);
    }

    /// Whether the launcher has started more ranks than have been heard of.
    pub fn lacks_hosts(&self) -> bool {
        let launched = self.starters.iter().filter_map(|starter| Some(starter.hello.launched?.1));
        self.starters.len() < launched.max().unwrap_or(0).max(1)
    }

    /// Whether every rank is known to have ended.
    pub fn is_complete(&self) -> bool {
        !self.lacks_hosts() && self.starters.iter().all(|starter| starter.end.is_some())
    }

    /// Whether every rank that has been heard has ended, or has fallen silent.
    pub fn is_over(&self, now: Nanos) -> bool {
        let has_gone = |(&(file, _), &index): (&(usize, usize), &usize)| {
            self.starters[index].end.is_some() || now > self.deadlines[&file]
        };
        self.starter_indices.iter().all(has_gone)
    }

    /// For a job whose launcher's status is not known.
    pub fn status_of_ranks(&self) -> Option<ExitStatus> {
        ending::status_of_ranks(&self.starters, &self.processes)
    }

    /// Brings the profile up to date, apart from its log. `exit` is given once the job has ended.
    pub fn update(&mut self, profile: &mut Profile, now: Nanos, timeout: Nanos, exit: Option<Exit>) {
        let job = job::assemble(&self.starters, &self.processes);
        let telemetry = self.gpus.telemetry(&job, now);
        let snapshot = JobSnapshot::new(job, &self.processes, &self.catalog, now);
        let fate = Fate::new(&snapshot, &self.starters, self.asked, exit);
        let deaths = fate.death();
        // Ending a job that hangs does not mend it.
        if !fate.is_being_ended() || fate.has_completed() {
            self.stalls = if exit.is_none() { stalls::find(&snapshot, timeout) } else { Vec::new() };
        }
        let mut findings: Vec<Finding> = self.matcher.findings(&snapshot);
        findings.extend(self.stalls.iter().cloned());
        findings.extend(deaths);
        findings.extend(gaps::unseen(&snapshot, &self.starters, exit.is_some()));
        findings.extend(fate.gaps());
        let ending = fate.ending(&findings);
        let step_ns = history::step(now, snapshot.ranks.len(), state::period(self.deadlines.len()).into());
        let watched = Watched {
            calls: rows::by_site(&snapshot),
            ranks: self.ranks(&snapshot, step_ns, &peers::waited_for(&snapshot)),
            traffic: peers::traffic(&snapshot),
            step_ns,
            calls_without_detail: self.processes.iter().map(|process| process.status.dropped).sum(),
            exit_code: exit.and_then(Exit::code),
        };
        profile.cases = rows::cases(&snapshot).into_iter().map(Arc::new).collect();
        profile.ending = ending;
        profile.activity = match exit {
            Some(_) => Activity::Idle,
            None if self.processes.is_empty() => Activity::Starting,
            None => Activity::Sweeping,
        };
        let communicators = Arc::new(vec![Communicator::world(snapshot.ranks.len())]);
        profile.launches = vec![Launch {
            job: snapshot.job.into(),
            communicators,
            telemetry,
            watched: Some(watched.into()),
            ending: profile.ending,
            ..Launch::default()
        }];
        profile.findings = findings;
        profile.elapsed_ns = now;
    }

    fn ranks(&self, snapshot: &JobSnapshot, step: Nanos, waited_for: &[Option<Nanos>]) -> Vec<Option<WatchedRank>> {
        let mut by_rank: Vec<Vec<&Process>> = vec![Vec::new(); snapshot.ranks.len()];
        self.processes.iter().for_each(|process| by_rank[process.rank].push(process));
        let describe = |(rank, processes): (Rank, Vec<&Process>)| {
            let (matched_calls, last_arrivals) = self.matcher.arrivals(rank);
            let mut all = WatchedRank {
                matched_calls,
                last_arrivals,
                waited_for_ns: waited_for[rank],
                doing: snapshot.doing(processes.last()?),
                ..WatchedRank::default()
            };
            for status in processes.iter().map(|process| &process.status) {
                all.span_ns += status.span;
                all.collectives_ns += status.collectives;
                all.point_to_point_ns += status.point_to_point;
                (all.calls, all.polls) = (all.calls + status.calls, all.polls + status.polls);
            }
            (all.first_step, [all.collectives_percent, all.point_to_point_percent]) =
                history::percentages(&processes.iter().map(|process| &process.history), step);
            Some(all)
        };
        by_rank.into_iter().enumerate().map(describe).collect()
    }
}
