//! Adds up the hosts' states into a profile. It touches no process, file or clock.

mod awaited_messages;
mod catalog;
mod clocks;
mod ending;
mod gaps;
mod history;
mod hot;
mod job;
mod matching;
mod nccl_gaps;
mod peers;
mod places;
mod process;
mod ranks;
mod rows;
mod sites;
mod snapshot;
mod stalls;
mod trails;
mod waiting;

use std::collections::{BTreeMap, HashMap};
use std::process::ExitStatus;
use std::sync::Arc;

use collscope_watch::segment::note;

use super::state::{HostState, Report, Starter, TIME_TO_OBEY};
use crate::frames::Frame;
use crate::hangs;
use crate::model::{Activity, Communicator, Ending, Finding, Launch, Profile, StackGroup, Watched};
use crate::stacks::Code;
use crate::text::printable;
use crate::units::{Nanos, Rank};
use catalog::Catalog;
use clocks::Clocks;
pub use ending::Exit;
use ending::Fate;
use hot::{HotFunctions, Sample};
use job::Gpus;
use matching::Matcher;
use process::Process;
use snapshot::JobSnapshot;
use stalls::Stalls;
use waiting::Waiting;

/// How late a host may be beyond three of its periods.
const GRACE: Nanos = Nanos::from_millis(3000);

/// All that has been heard of one job. Times are from its start, on the reader's clock.
#[derive(Default)]
pub struct Aggregator {
    /// By the wall clock.
    started: Nanos,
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
    clocks: Clocks,
    waiting: Waiting,
    hot: HotFunctions,
    /// The longest for which a host may stay unheard.
    patience: Nanos,
    gpus: Gpus,
    stalls: Stalls,
    stacks: Arc<Vec<StackGroup>>,
}

impl Aggregator {
    pub fn new(started: Nanos) -> Self {
        Self { started, ..Self::default() }
    }

    pub fn hear(&mut self, file: usize, now: Nanos, state: HostState) {
        let patience = Nanos(3 * state.period.0) + GRACE;
        let deadline = now + patience;
        self.patience = self.patience.max(patience);
        // The job's start by the host's clock. One that is plainly off can only be compared with the reader's.
        let by_reader = Nanos(state.written.0.saturating_sub(now.0));
        let epoch = if by_reader.0.abs_diff(self.started.0) < patience.0 { self.started } else { by_reader };
        self.deadlines.insert(file, deadline);
        self.gpus.hear(state.starters.first(), state.gpu_readings);
        for (place, starter) in state.starters.into_iter().enumerate() {
            let index = *self.starter_indices.entry((file, place)).or_insert(self.starters.len());
            self.starters.resize_with(self.starters.len().max(index + 1), Starter::default);
            self.starters[index] = starter;
        }
        for (place, report) in state.processes.into_iter().enumerate() {
            if let Some(process) = self.take_report((file, place), report, now, epoch) {
                (process.deadline, process.written) = (deadline, state.written);
            }
        }
    }

    pub fn note_asked(&mut self, ending: Ending, at: Nanos) {
        // A launcher may be asked several times while it ends the job.
        self.asked = self.asked.filter(|&(_, first)| at < first + TIME_TO_OBEY).or(Some((ending, at)));
    }

    fn take_report(&mut self, place: (usize, usize), report: Report, now: Nanos, epoch: Nanos) -> Option<&mut Process> {
        let starter = *self.starter_indices.get(&(place.0, report.starter))?;
        let index = *self.process_indices.entry(place).or_insert_with(|| {
            let hello = &self.starters[starter].hello;
            let place = process::place(&report.status, hello.launched);
            let turn = *self.turns.entry(place.0).and_modify(|turn| *turn += 1).or_default();
            // A script's programs follow each other without a gap, as their spans do.
            let previous = (turn > 0).then(|| self.processes.iter().rfind(|process| process.rank == place.0)).flatten();
            let began = Nanos(report.status.started.0.saturating_sub(epoch.0));
            let began = previous
                .filter(|previous| previous.status.is_final())
                .map_or(began, |previous| previous.time_at(previous.status.span));
            self.processes.push(Process::new(starter, self.clocks.index_of(&hello.host_name), place, turn, began));
            self.processes.len() - 1
        });
        let process = &mut self.processes[index];
        if process.status.has_note(note::ON_GLOO) && !report.status.has_note(note::ON_GLOO) {
            self.hot.forget(process.rank);
            let place = process::place(&report.status, self.starters[starter].hello.launched);
            process.begin_again(place, Nanos(report.status.started.0.saturating_sub(epoch.0)));
        }
        let news = process.take(report, &mut self.catalog, now);
        for (call, times) in news.samples {
            self.matcher.add(process, call, times, &mut self.catalog, &mut self.clocks);
        }
        for (index, interval) in news.intervals.iter().enumerate() {
            self.waiting.hear(process, interval, news.has_gap && index == 0, self.clocks.correction(process.host));
            self.hot.unnamed.extend(interval.stacks.iter().map(|sample| Sample {
                rank: process.rank,
                stack: process.locations(&sample.stack, &mut self.catalog),
                until: process.time_at(sample.at),
                time: sample.time,
            }));
        }
        Some(process)
    }

    /// Call this before `update`. Finding names is slow, and reads files, so it is left to the caller.
    pub fn name_frames(&mut self, frames_at: impl FnMut(&Code, u64) -> Vec<Frame>) {
        self.catalog.places.name(frames_at);
    }

    /// By host name: by how much its clock is ahead. `None` unless that has changed since the last call.
    pub fn new_corrections(&mut self) -> Option<BTreeMap<String, i64>> {
        self.clocks.take_changes()
    }

    /// The time on the job's clock up to which every rank has reported, apart from those that have ended or fallen silent.
    fn heard_until(&self, now: Nanos) -> u64 {
        let is_anyone_missing = self.processes.iter().any(|process| process.ranks > self.turns.len());
        if is_anyone_missing && !self.processes.iter().any(Process::has_outlasted_a_write) {
            return 0;
        }
        let living = self.processes.iter().filter(|process| !process.status.is_final() && now <= process.deadline);
        let until = |process: &Process| {
            (process.status.started + process.status.age).0.wrapping_add_signed(-self.clocks.correction(process.host))
        };
        living.map(until).min().unwrap_or(u64::MAX)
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
        self.catalog.update_courses();
        self.hot.take_samples(&self.catalog.places, job.ranks.len());
        let heard_until = if exit.is_some() { u64::MAX } else { self.heard_until(now) };
        self.waiting.resolve(heard_until, self.patience, &self.catalog);
        let telemetry = self.gpus.telemetry(&job, now);
        let snapshot = JobSnapshot::new(job, &self.processes, &self.catalog, now);
        let fate = Fate::new(&snapshot, &self.starters, self.asked, exit);
        // Ending a job that hangs does not mend it.
        if fate.has_completed() {
            (self.stalls, self.stacks) = Default::default();
        } else if !fate.is_being_ended() {
            self.stalls = Stalls::find(&snapshot, timeout);
            self.stacks =
                hangs::merge(snapshot.heard().filter_map(|process| Some((process.rank, snapshot.stack(process)?))))
                    .into();
        }
        let mut findings: Vec<Finding> = self.matcher.findings(&snapshot);
        findings.extend(fate.with_death(&self.stalls));
        findings.extend(gaps::unseen(&snapshot, &self.starters, exit.is_some()));
        findings.extend(fate.gaps());
        let ending = fate.ending(&findings);
        let watched = self.watched(&snapshot, now, exit);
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
            stacks: self.stacks.clone(),
            watched: Some(watched.into()),
            ending: profile.ending,
            ..Launch::default()
        }];
        profile.findings = findings;
        profile.elapsed_ns = now;
    }

    fn watched(&self, snapshot: &JobSnapshot, now: Nanos, exit: Option<Exit>) -> Watched {
        let step_ns = history::step(now, snapshot.ranks.len());
        let ranks = ranks::all(snapshot, &self.matcher, &self.waiting, &self.hot, step_ns);
        let mut delays = self.waiting.delays(&self.catalog);
        delays.extend(ranks::last_to_end(snapshot, &ranks));
        delays.sort_by_key(|delay| std::cmp::Reverse(delay.time.total()));
        let executable = self.starters.iter().find_map(|starter| starter.hello.executable.as_ref());
        Watched {
            calls: rows::by_site(snapshot, &self.waiting),
            sites: sites::details(snapshot),
            traffic: peers::traffic(snapshot),
            ranks,
            delays,
            step_ns,
            calls_without_detail: self.processes.iter().map(|process| process.status.dropped).sum(),
            exit_code: exit.and_then(Exit::code),
            program: executable
                .and_then(|path| Some(printable(&std::path::Path::new(path).file_name()?.to_string_lossy()))),
            no_samples_because: self.processes.iter().find_map(|process| process.obstacle.as_deref().map(printable)),
            paused_ns: snapshot.heard().map(|process| process.status.paused).max().unwrap_or_default(),
            traced: None,
            window: None,
        }
    }
}
