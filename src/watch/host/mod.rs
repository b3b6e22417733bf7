//! The one process on each host that reads its ranks' segments, and keeps the host's file up to date.

mod description;
pub mod lifeline;
mod listener;
pub mod reader;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::binaries;
use super::folder::{self, HostFile};
use super::raw::{self, SharedSegment};
use super::state::{self, End, Hello, HostState, Report, Starter, State, TIME_FOR_A_FILE, TIME_TO_OBEY, wall_clock};
use crate::probe::System;
use crate::units::Nanos;
use description::Description;
pub use description::hidden_gpus;
use lifeline::Usage;
use listener::{Event, Inbox};
use reader::{Look, Reader};

/// A death or an end is written at once. A host may do that so often in a row, and earns it back at a tenth of its rate.
const URGENT_WRITES: u32 = 16;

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
}

struct Writer {
    state: HostState,
    description: Description,
    starter_pids: Vec<u32>,
    living: Vec<Living>,
    /// With the time at which it was noticed.
    signal_to_all: Option<(i32, Nanos)>,
    /// The length of the last write.
    bytes: usize,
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
    let description = Description::of_this_host();
    let (state, starter_pids, living) = Default::default();
    Writer { state, description, starter_pids, living, signal_to_all: None, bytes: 0 }.run(&file?, &events, &inbox);
    Ok(())
}

impl Writer {
    fn run(&mut self, file: &HostFile, events: &Receiver<Event>, inbox: &Inbox) {
        let (mut written, mut earned) = (Instant::now(), Instant::now());
        let (mut is_urgent, mut waiting) = (false, Vec::<UnixStream>::new());
        loop {
            let event = events.recv_timeout((written + self.period()).saturating_duration_since(Instant::now()));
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
            .max()
            .unwrap_or(1)
    }

    /// How many writers the job has: one for each host that the launcher names or, failing that, as if all had this one's ranks.
    fn hosts(&self) -> usize {
        let said = ["SLURM_STEP_NUM_NODES", "OMPI_MCA_orte_num_nodes", "OMPI_MCA_num_nodes"];
        let said = said.iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
        let said = said.filter(|_| !self.description.has_hidden_gpus);
        said.unwrap_or_else(|| self.ranks().div_ceil(self.state.starters.len().max(self.living.len()).max(1))).max(1)
    }

    fn period(&self) -> Duration {
        state::write_period(self.hosts(), self.bytes)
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
        self.living.push(Living {
            index: self.state.processes.len(),
            segment,
            reader: Reader::default(),
            usage: Usage::new(),
        });
        self.state.processes.push(report);
        self.state.starters[starter].unseen_because = None;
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
            if let Some(place) = self.living.iter().position(|process| process.index == index) {
                let ago = Nanos(wall_clock().0.saturating_sub(end.at.0));
                let look = self.look_now(State::Ended);
                let Living { segment, mut reader, .. } = self.living.remove(place);
                let look = Look { now: Nanos(look.now.0.saturating_sub(ago.0)), ..look };
                reader.update(&mut self.state.processes[index], segment.get(), look);
                return self.living.is_empty() || is_first_failure;
            }
        }
        is_news && is_first_failure
    }

    fn look_now(&self, state: State) -> Look {
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().into();
        Look { now, state, ranks: self.ranks(), period: self.period() }
    }

    fn look(&mut self) {
        self.signal_to_all();
        let look = self.look_now(State::Busy);
        for Living { index, segment, reader, usage } in &mut self.living {
            let report = &mut self.state.processes[*index];
            reader.update(report, segment.get(), Look { state: usage.state(report.status.pid), ..look });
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

fn why_unseen(executable: &Path) -> Option<String> {
    Some(format!("{} {}.", executable.display(), binaries::why_unseen(executable)?))
}
