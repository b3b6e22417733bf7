//! The front end's handle on a job that it has started, and on that job's profile writer.

pub mod command;
pub mod companion;
mod forwarding;
mod held_output;
pub mod witness;

use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::time::Duration;

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process};

use super::profile_writer::{ProfileWriterConfig, Save, Tidings};
use super::raw;
use super::state::wall_clock;
use crate::model::{Ending, Profile};
use crate::signals::Signals;
use crate::{store, wire};
use companion::{CompanionConfig, Order, Role, Update};
use held_output::HeldOutput;
pub use raw::end_like;

/// How long the job has to obey SIGTERM, and how long saving may go on after a signal.
const PATIENCE: Duration = Duration::from_secs(10);

/// A job that is being watched.
#[derive(Clone)]
pub struct Job(Arc<Shared>);

struct Shared {
    pid: u32,
    /// To the profile writer, and to this process's own stand-in for it.
    orders: Mutex<(UnixStream, Sender<Order>)>,
    held: Option<Arc<HeldOutput>>,
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    status: Option<ExitStatus>,
    profile: Option<Profile>,
    notice: Option<String>,
    is_saved: bool,
    saved_at: Option<PathBuf>,
    is_flushed: bool,
    /// The job's output so far, as a profile's log, and how much of the spool that covers.
    log: (Profile, u64),
}

impl Job {
    /// Call this before any thread is started. `signals` then gets those that ask for the end.
    pub fn start(
        mut command: Command,
        config: ProfileWriterConfig,
        has_dashboard: bool,
        signals: Signals,
        save: Save,
    ) -> io::Result<Self> {
        let witnesses = forwarding::hold_signals();
        let (held, jobs_terminal) = has_dashboard.then(HeldOutput::create).transpose()?.unzip();
        let socket = start_profile_writer(&config, held.as_ref())?;
        if let Some(terminal) = jobs_terminal {
            if io::stderr().is_terminal() {
                command.stderr(terminal.try_clone()?);
            }
            // The keys are the dashboard's.
            if io::stdin().is_terminal() {
                command.stdin(Stdio::null());
            }
            command.stdout(terminal);
        }
        let mut child = raw::as_inherited(&mut command).spawn()?;
        drop(command);
        let ((sender, orders), updates) = (channel(), socket.try_clone()?);
        let shared = Shared {
            pid: child.id(),
            orders: Mutex::new((socket, sender)),
            held: held.map(Arc::new),
            news: Mutex::default(),
        };
        let job = Self(Arc::new(shared));
        job.order(Order::Started(child.id()));
        let [hearing, waiting, signalled] = [(); 3].map(|()| job.clone());
        std::thread::spawn(move || hearing.hear(updates, &config, orders, save));
        std::thread::spawn(move || {
            let status = child.wait().unwrap_or(ExitStatus::from_raw(1 << 8));
            waiting.0.news.lock().status = Some(status);
            waiting.order(Order::Tell(Tidings::Ended(Some(status.into_raw()))));
        });
        forwarding::start(job.0.pid, witnesses, move |signal| signalled.note_signal(signal, &signals));
        Ok(job)
    }

    fn order(&self, order: Order) {
        let (socket, sender) = &mut *self.0.orders.lock();
        let _ = socket.write_all((wire::to_word(&order) + "\n").as_bytes());
        let _ = sender.send(order);
    }

    /// Returns whether the job still runs.
    fn note_signal(&self, signal: i32, signals: &Signals) -> bool {
        let status = self.0.news.lock().status;
        if [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&signal) && !raw::is_ignored(signal) {
            signals.note(signal);
            match status {
                None => self.order(Order::Tell(Tidings::Asked(Ending::Signal(signal), wall_clock()))),
                // A file system that hangs must not make collscope deaf.
                Some(status) => {
                    std::thread::sleep(PATIENCE);
                    end_like(status);
                }
            }
        }
        status.is_none()
    }

    fn hear(&self, socket: UnixStream, config: &ProfileWriterConfig, orders: Receiver<Order>, save: Save) {
        let mut lines = BufReader::new(socket).split(b'\n').map_while(Result::ok);
        while let Some((update, json)) = lines.next().and_then(wire::from_word).zip(lines.next()) {
            self.take(update, store::parse(&json).ok());
        }
        if !self.0.news.lock().is_saved {
            let ((sender, updates), held) = (sync_channel(1), self.0.held.clone());
            std::thread::scope(|scope| {
                scope.spawn(move || companion::assist(config, held, orders.into_iter(), sender, save));
                updates.iter().for_each(|(update, profile)| self.take(update, Some(profile)));
            });
        } else if let Some(held) = self.0.held.clone().filter(|_| !self.0.news.lock().is_flushed) {
            orders.iter().find(|order| matches!(order, Order::ReleaseOutput));
            held.release();
            let passing = held.clone();
            let passing = std::thread::spawn(move || passing.pass_on());
            held.await_flush(|| passing.is_finished());
        }
        let mut news = self.0.news.lock();
        (news.is_saved, news.is_flushed) = (true, true);
    }

    fn take(&self, update: Update, profile: Option<Profile>) {
        let news = &mut *self.0.news.lock();
        match update {
            Update::Running { notice } => (news.profile, news.notice) = (profile, notice.or(news.notice.take())),
            Update::Saved(path) => (news.profile, news.saved_at, news.is_saved) = (profile, path, true),
            Update::Flushed => news.is_flushed = true,
        }
    }

    /// The profile, if it has changed since the last call.
    pub fn changed(&self) -> Option<Profile> {
        let News { profile, log: (log, offset), .. } = &mut *self.0.news.lock();
        let profile = profile.take()?;
        if let Some(held) = &self.0.held {
            held.add_to_log(log, offset);
        }
        Some(Profile { log: log.log.clone(), log_lines: log.log_lines, ..profile })
    }

    pub fn take_notice(&self) -> Option<String> {
        self.0.news.lock().notice.take()
    }

    pub fn needs_terminal(&self) -> bool {
        self.0.held.as_ref().is_some_and(|held| held.needs_terminal())
    }

    pub fn is_over(&self) -> bool {
        self.0.news.lock().is_saved
    }

    /// Runs the dashboard, which stops itself for Ctrl-Z.
    pub fn with_dashboard<T>(show: impl FnOnce() -> T) -> T {
        raw::unblock(SIGTSTP);
        let shown = show();
        raw::block([SIGTSTP]);
        shown
    }

    /// SIGTERM, and SIGKILL if that is not enough.
    pub fn end(&self) {
        self.order(Order::Tell(Tidings::Asked(Ending::Quit, wall_clock())));
        self.signal(Signal::TERM);
        let job = self.clone();
        std::thread::spawn(move || {
            std::thread::sleep(PATIENCE);
            job.signal(Signal::KILL);
        });
    }

    /// To the job's processes that Ctrl-C would reach.
    fn signal(&self, signal: Signal) {
        // Once the job is reaped, its id may be someone else's.
        let mut family =
            Vec::from_iter(self.0.news.lock().status.is_none().then(|| Pid::from_raw(self.0.pid as i32)).flatten());
        while let Some(pid) = family.pop() {
            let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
            let children = children.split_whitespace().filter_map(|child| Pid::from_raw(child.parse().ok()?));
            family.extend(children.filter(|&child| getpgid(Some(child)) == Ok(getpgrp())));
            let _ = kill_process(pid, signal);
        }
    }

    /// Lets the job's output through, and waits for the end. Returns the job's status, and where its profile is.
    pub fn finish(&self) -> (ExitStatus, Option<PathBuf>) {
        self.order(Order::ReleaseOutput);
        let mut pause = Duration::from_millis(1);
        loop {
            if let News { status: Some(status), saved_at, is_flushed: true, .. } = &*self.0.news.lock() {
                return (*status, saved_at.clone());
            }
            std::thread::sleep(pause);
            pause = (2 * pause).min(Duration::from_millis(20));
        }
    }
}

/// Becomes the command, with the signals that this process was started with. Returns only if that fails.
pub fn replace_with(mut command: Command) -> io::Error {
    raw::as_inherited(&mut command).exec()
}

/// Returns the socket for orders.
fn start_profile_writer(config: &ProfileWriterConfig, held: Option<&HeldOutput>) -> io::Result<UnixStream> {
    let (socket, its_socket) = UnixStream::pair()?;
    let held = held.map(|held| [&held.terminal, &held.spool].map(AsRawFd::as_raw_fd));
    let config = CompanionConfig { profile_writer: config.clone(), role: Role::BesideFrontEnd { held } };
    let mut command = raw::side_process("profile-writer", held.into_iter().flatten().collect());
    command.arg(wire::to_word(&config)).stdin(OwnedFd::from(its_socket));
    // If it cannot start, the front end finds the socket closed and does its work.
    let _ = command.stdout(if held.is_some() { Stdio::inherit() } else { Stdio::null() }).spawn();
    Ok(socket)
}
