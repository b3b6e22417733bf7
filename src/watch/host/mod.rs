//! The one process on each host that reads its ranks' segments, and keeps the host's file up to date.

mod description;
mod gloo;
pub mod interval;
pub mod lifeline;
mod listener;
mod pending;
pub mod reader;
mod sampler;
mod usage;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use collscope_watch::events::mix;
use collscope_watch::segment::note;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::binaries;
use super::folder::{self, ClocksFile, HostFile};
use super::raw::{self, SharedSegment};
use super::state::{self, End, Hello, HostState, Report, Starter, State, TIME_FOR_A_FILE, TIME_TO_OBEY, wall_clock};
use crate::launch::stat;
use crate::probe::System;
use crate::stacks::{Found, Symbols, Tables, descendants};
use crate::stats::Throttle;
use crate::units::Nanos;
use description::Description;
pub use description::hidden_gpus;
use gloo::GlooRank;
use interval::Look;
use listener::{Event, Inbox};
use reader::Reader;
use sampler::Sampler;
use usage::Usage;

/// A death or an end is written at once. A host may do that so often in a row, and earns it back at a tenth of its rate.
const URGENT_WRITES: u32 = 16;
/// The mean time between two glances at the ranks. They take at most a thirtieth of a core.
const GLANCE_PERIOD: Duration = Duration::from_millis(50);
const GLANCE_THROTTLE: u32 = 30;
/// A rank on Gloo has no other source of its times.
const GLOO_THROTTLE: u32 = 10;
/// After the first few, the clock's correction is read at one write in so many.
const WRITES_FOR_A_CORRECTION: u32 = 16;

/// What a writer is started with.
#[derive(Clone, Serialize, Deserialize)]
pub struct WriterConfig {
    pub folder: PathBuf,
    /// Under the user's own launcher, rank 0 makes the folder while the others start.
    pub awaits_folder: bool,
}

/// A process that has a segment, and has not ended.
struct Living {
    /// An index into the state's processes.
    index: usize,
    segment: Arc<SharedSegment>,
    reader: Reader,
    usage: Usage,
    /// `None` once reading its stack has panicked.
    sampler: Option<Sampler>,
}

#[derive(Default)]
struct Writer {
    state: HostState,
    description: Description,
    starter_pids: Vec<u32>,
    living: Vec<Living>,
    on_gloo: Vec<GlooRank>,
    symbols: Symbols,
    /// With the time at which it was noticed.
    signal_to_all: Option<(i32, Nanos)>,
    /// The length of the last write.
    bytes: usize,
    writes: u32,
    clocks: Option<ClocksFile>,
    correction: i64,
    tables: Tables,
}

/// The socket is stdin. Returns once all the host's ranks have ended.
pub fn serve(config: &WriterConfig) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"watch-writer");
    let (socket, (sender, events)) = (io::stdin().as_fd().try_clone_to_owned()?.into(), channel());
    let inbox: Inbox = Arc::new(Mutex::new(Some(sender)));
    let shared = inbox.clone();
    std::thread::Builder::new().spawn(move || listener::listen(&socket, &shared))?;
    let host = System::host_name();
    let file = HostFile::in_shared(&config.folder, &host, config.awaits_folder).or_else(|error| {
        let local = folder::local_twin(&config.folder);
        let [shared, shown] = [&config.folder, &local].map(|path| path.display());
        let _ =
            writeln!(io::stderr(), "collscope: {host} cannot use {shared} ({error}), and writes to its own {shown}");
        HostFile::in_local(&local, &host)
    });
    // The launcher waits until a rank's stderr is closed.
    rustix::stdio::dup2_stderr(io::stdout())?;
    let (description, clocks) = (Description::of_this_host(), ClocksFile::open(&config.folder));
    Writer { description, clocks, ..Writer::default() }.run(&file?, &events, &inbox);
    Ok(())
}

impl Writer {
    fn run(&mut self, file: &HostFile, events: &Receiver<Event>, inbox: &Inbox) {
        let (mut written, mut earned) = (Instant::now(), Instant::now());
        let (mut is_urgent, mut waiting) = (false, Vec::<UnixStream>::new());
        let (mut next_glance, throttle) = (written, [GLANCE_THROTTLE, GLOO_THROTTLE].map(Throttle::new));
        loop {
            if Instant::now() >= next_glance {
                next_glance = self.glance(&throttle[usize::from(!self.on_gloo.is_empty())]);
            }
            let due = next_glance.min(written + self.period());
            let event = events.recv_timeout(due.saturating_duration_since(Instant::now()));
            for event in event.into_iter().chain(events.try_iter()) {
                is_urgent |= self.take(event, &mut waiting);
            }
            let now = Instant::now();
            let is_over = self.living.is_empty() && self.state.starters.iter().all(|starter| starter.end.is_some());
            let price = 10 * TIME_FOR_A_FILE * self.hosts() as u32;
            let is_allowed = std::mem::take(&mut is_urgent) && earned < now + URGENT_WRITES * price;
            if is_allowed {
                earned = earned.max(now) + price;
            }
            if is_over {
                let mut inbox = inbox.lock();
                if let Ok(event) = events.try_recv() {
                    self.take(event, &mut waiting);
                    written = now.checked_sub(self.period()).unwrap_or(now);
                    continue;
                }
                (*inbox, self.state.is_last) = (None, true);
            }
            if is_over || is_allowed || now >= written + self.period() {
                self.find_gloo(inbox);
                self.look();
                // A full disk may have room again later, and each write holds everything.
                self.bytes = file.write(&self.state).unwrap_or(self.bytes);
                written = now;
            }
            waiting.clear();
            if is_over {
                return;
            }
        }
    }

    fn ranks(&self) -> usize {
        let launched = self.state.starters.iter().filter_map(|starter| Some(starter.hello.launched?.1));
        launched
            .chain(self.living.iter().map(|process| process.segment.get().ranks.load(Relaxed) as usize))
            .chain(self.on_gloo.iter().map(|rank| self.state.processes[rank.index].status.ranks))
            .max()
            .unwrap_or(1)
    }

    /// How many writers the job has: one for each host that the launcher names or, failing that, as if all had this one's ranks.
    fn hosts(&self) -> usize {
        let said = ["SLURM_STEP_NUM_NODES", "OMPI_MCA_orte_num_nodes", "OMPI_MCA_num_nodes"];
        let said = said.iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
        let said = said.filter(|_| !self.description.has_hidden_gpus);
        said.unwrap_or_else(|| self.ranks().div_ceil(self.ranks_here().max(1))).max(1)
    }

    fn ranks_here(&self) -> usize {
        self.state.starters.len().max(self.living.len() + self.on_gloo.len())
    }

    fn period(&self) -> Duration {
        state::write_period(self.hosts(), self.bytes)
    }

    fn sampling_period(&self, ranks: usize) -> Duration {
        crate::model::Watched::sampling_period(self.ranks_here(), ranks.max(self.ranks()))
    }

    /// Returns when the next is due. The time varies, so that no loop of the program keeps step with it.
    fn glance(&mut self, throttle: &Throttle) -> Instant {
        let (began, look) = (Instant::now(), self.look_now(State::Busy));
        for Living { index, segment, reader, sampler, .. } in &mut self.living {
            // The files and the memory that it parses are anyone's, and the totals must outlive them.
            let take = AssertUnwindSafe(|| Some(sampler.as_mut()?.take(segment.get(), &mut self.tables)));
            let stacks = catch_unwind(take).unwrap_or_else(|_| sampler.take().and(None));
            reader.glance(
                &mut self.state.processes[*index],
                segment.get(),
                Look { now: monotonic(), ..look },
                stacks.unwrap_or_default(),
            );
        }
        self.on_gloo.retain_mut(|rank| {
            let report = &mut self.state.processes[rank.index];
            catch_unwind(AssertUnwindSafe(|| rank.glance(report, monotonic(), &mut self.tables, &mut self.symbols)))
                .is_ok()
        });
        let shortest = if self.on_gloo.is_empty() { GLANCE_PERIOD } else { gloo::PERIOD };
        let pause = shortest.max(self.sampling_period(0)).max(throttle.after(began.elapsed()).min(look.period));
        began + pause.mul_f64(0.5 + (mix(look.now.0, 0) % 1000) as f64 / 1000.0)
    }

    /// Such a process has no segment, and so does not introduce itself.
    fn find_gloo(&mut self, inbox: &Inbox) {
        for (starter, &first) in self.starter_pids.iter().enumerate() {
            let is_its_own = |report: &Report| {
                report.starter == starter && report.status.end.is_none() && !report.status.has_note(note::ON_GLOO)
            };
            if self.state.starters[starter].end.is_some() || self.state.processes.iter().any(is_its_own) {
                continue;
            }
            for pid in std::iter::once(first).chain(descendants(first)) {
                if self.state.processes.iter().any(|report| report.status.pid == pid) || !gloo::runs_in(pid) {
                    continue;
                }
                // Children that a program starts itself all have the variables of one rank, if any.
                let is_taken =
                    |rank| self.on_gloo.iter().any(|known| self.state.processes[known.index].status.rank == rank);
                let Some(Found { rank, size: Some(size), .. }) = Found::of(pid).filter(|found| !is_taken(found.rank))
                else {
                    self.state.starters[starter].unseen_because = Some(gloo::NO_RANK.into());
                    continue;
                };
                let (index, mut report) = (self.state.processes.len(), Report { starter, ..Report::default() });
                self.on_gloo.push(GlooRank::new(index, pid, (rank, size), monotonic(), &mut report));
                self.state.processes.push(report);
                listener::follow(pid, None, inbox);
            }
        }
    }

    fn correct_clock(&mut self) {
        self.writes += 1;
        let is_due =
            self.writes.is_power_of_two() || self.writes == 3 || self.writes.is_multiple_of(WRITES_FOR_A_CORRECTION);
        if is_due
            && self.state.starters.len() < self.ranks()
            && let Some(correction) = self.clocks.as_mut().and_then(|clocks| clocks.correction_of(&System::host_name()))
        {
            self.correction = correction;
            self.living
                .iter()
                .for_each(|process| process.segment.get().clock_correction.store(correction as u64, Relaxed));
        }
    }

    /// Returns whether it should be written at once.
    fn take(&mut self, event: Event, waiting: &mut Vec<UnixStream>) -> bool {
        match event {
            Event::Joined(pid, hello) => self.add_starter(pid, *hello),
            Event::Began(pid, segment) => self.add_process(pid, segment),
            Event::Ended(pid, end, connection) => {
                waiting.extend(connection);
                return self.end(pid, end);
            }
            Event::News => return true,
        }
        false
    }

    fn add_starter(&mut self, pid: u32, mut hello: Hello) {
        let Description { host, gpus, gpu_driver, .. } = &self.description;
        hello.host_name = System::host_name();
        if let Some(software) = &mut hello.software {
            software.gpu_driver.clone_from(gpu_driver);
        }
        if self.state.starters.is_empty() {
            (hello.host, hello.gpus) = (Some(host.clone()), gpus.clone());
        }
        let unseen_because = hello.executable.as_ref().and_then(|path| why_unseen(path.as_ref()));
        self.state.starters.push(Starter { hello, end: None, unseen_because });
        self.starter_pids.push(pid);
    }

    fn add_process(&mut self, pid: u32, segment: Arc<SharedSegment>) {
        let starter_pid = segment.get().starter.load(Relaxed) as u32;
        let Some(starter) = self.starter_pids.iter().rposition(|&pid| pid == starter_pid) else { return };
        let mut report = Report { starter, ..Report::default() };
        report.status.pid = pid;
        segment.get().clock_correction.store(self.correction as u64, Relaxed);
        let (thread, ranks) = (segment.get().thread.load(Relaxed) as u32, segment.get().ranks.load(Relaxed) as usize);
        let sampler = Sampler::new(pid, thread, self.sampling_period(ranks));
        // A short program may have ended already.
        report.obstacle = sampler.target.obstacle().filter(|_| stat(pid).is_some_and(|stat| stat.vsize > 0));
        // PyTorch starts NCCL only at its first collective. From then on the process is seen through that.
        let index = self.take_gloo_rank(pid).map_or(self.state.processes.len(), |rank| rank.index);
        self.living.push(Living {
            index,
            segment,
            reader: Reader::default(),
            usage: Usage::new(),
            sampler: Some(sampler),
        });
        self.state.processes.splice(index..self.state.processes.len().min(index + 1), [report]);
        self.state.starters[starter].unseen_because = None;
    }

    fn take_gloo_rank(&mut self, pid: u32) -> Option<GlooRank> {
        let place = self.on_gloo.iter().position(|rank| self.state.processes[rank.index].status.pid == pid)?;
        Some(self.on_gloo.remove(place))
    }

    fn signal_to_all(&mut self) -> Option<i32> {
        let (arrival, now) = (raw::take_signal([libc::SIGTERM, libc::SIGINT, libc::SIGHUP], 0), wall_clock());
        let earlier = self.signal_to_all.filter(|&(_, at)| now < at + TIME_TO_OBEY);
        self.signal_to_all = arrival.map(|arrival| (arrival.signal, now)).or(earlier);
        self.signal_to_all.map(|(signal, _)| signal)
    }

    fn end(&mut self, pid: u32, end: End) -> bool {
        let end = End { signal_to_all: self.signal_to_all(), ..end };
        let is_first_failure = end.status != Some(0)
            && self.state.starters.iter().all(|starter| starter.end.is_none_or(|end| end.status == Some(0)));
        // The first word of an end has its time, and a later one may have its status.
        let merge = |known: &mut Option<End>| {
            let before = known.replace(known.map_or(end, |known| End { status: known.status.or(end.status), ..known }));
            before.is_none()
        };
        let starter = self.starter_pids.iter().rposition(|&known| known == pid);
        let mut is_news = starter.is_some_and(|starter| merge(&mut self.state.starters[starter].end));
        if let Some(index) = self.state.processes.iter().rposition(|report| report.status.pid == pid) {
            is_news |= merge(&mut self.state.processes[index].status.end);
            let (ago, look) = (Nanos(wall_clock().0.saturating_sub(end.at.0)), self.look_now(State::Ended));
            let look = Look { now: Nanos(look.now.0.saturating_sub(ago.0)), ..look };
            if let Some(mut rank) = self.take_gloo_rank(pid) {
                rank.update(&mut self.state.processes[index], look);
                return true;
            }
            if let Some(place) = self.living.iter().position(|process| process.index == index) {
                let Living { segment, mut reader, .. } = self.living.remove(place);
                reader.update(&mut self.state.processes[index], segment.get(), look);
                return self.living.is_empty() || is_first_failure;
            }
        }
        is_news && is_first_failure
    }

    fn look_now(&self, state: State) -> Look {
        Look { now: monotonic(), state, ranks: self.ranks(), period: self.period() }
    }

    fn look(&mut self) {
        self.signal_to_all();
        let look = self.look_now(State::Busy);
        self.correct_clock();
        for report in self.state.processes.iter_mut().filter(|report| report.status.state == State::Ended) {
            let age = Nanos(wall_clock().0.saturating_sub(report.status.started.0));
            interval::forget_old(&mut report.intervals, age, look.period);
        }
        for Living { index, segment, reader, usage, sampler } in &mut self.living {
            let report = &mut self.state.processes[*index];
            report.status.queued = sampler.as_ref().and_then(Sampler::queued).unwrap_or(report.status.queued);
            report.whereabouts =
                sampler.as_ref().map(|sampler| sampler.whereabouts(&mut reader.code, report)).unwrap_or_default();
            reader.update(report, segment.get(), Look { state: usage.state(&report.status), ..look });
        }
        for rank in &mut self.on_gloo {
            rank.update(&mut self.state.processes[rank.index], look);
        }
        // A script may since have become the real program.
        if let (Some(first), true) = (
            self.state.starters.iter().position(|starter| starter.hello.executable.is_some()),
            self.state.processes.is_empty(),
        ) && let Ok(path) = std::fs::read_link(format!("/proc/{}/exe", self.starter_pids[first]))
            && std::env::current_exe().is_ok_and(|own| own != path)
        {
            let starter = &mut self.state.starters[first];
            if starter.hello.executable.replace(path.clone().into()).is_none_or(|before| before != path) {
                starter.unseen_because = why_unseen(&path);
            }
        }
        self.state.gpu_readings = self.description.readings();
        (self.state.written, self.state.period) = (wall_clock(), look.period.into());
    }
}

fn monotonic() -> Nanos {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().into()
}

fn why_unseen(executable: &Path) -> Option<String> {
    Some(format!("{} {}.", executable.display(), binaries::why_unseen(executable)?))
}
