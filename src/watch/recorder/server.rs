//! The recorder's own life.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use signal_hook::consts::{SIGALRM, SIGUSR1, SIGUSR2, SIGXFSZ};

use super::orders::{Order, Outcome, RecorderConfig, Update};
use super::relay::{Relay, Stream};
use crate::launch::{Shared, keep_saving};
use crate::model::{Ending, Finding, Kind, Profile, Severity};
use crate::output::{Output, Replaces};
use crate::signals::Signals;
use crate::stats::Spacing;
use crate::store;
use crate::text::printable;
use crate::watch::binaries::Symbols;
use crate::watch::folder::Inbox;
use crate::watch::tally::{Exit, Tally};
use crate::wire::{self, Decoder, Heard};

const PERIOD: Duration = Duration::from_millis(500);
/// How long the job has to obey SIGTERM, when the user has asked for its end.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the recorder's threads have in common.
struct Recorder {
    config: RecorderConfig,
    output: Output,
    began: Instant,
    pid: Pid,
    tally: Mutex<Tally>,
    relay: Relay,
    /// How the user or a signal asked the job to end.
    asked: Mutex<Option<Ending>>,
}

/// What only its main thread has.
struct Keeper {
    profile: Profile,
    inbox: Option<(Inbox, Decoder)>,
    symbols: Symbols,
    /// The findings that have been printed.
    told: Vec<(Kind, Vec<usize>)>,
}

/// `orders` and `updates` are the front end's pipes. `save` keeps the last profile, and returns where.
pub fn record(orders: &Path, updates: &Path, save: fn(&Profile, &Output) -> Option<PathBuf>) -> Result<()> {
    let mut updates = File::options().write(true).open(updates)?;
    let mut orders = BufReader::new(File::open(orders)?).lines().map_while(Result::ok);
    let config: RecorderConfig = orders.next().and_then(wire::from_word).context("the front end has gone")?;
    let profile = store::parse(&config.blank_profile)?;
    let output = Output::claim(&config.output, Replaces::a_profile(), None)?;
    let inbox =
        config.inbox.as_deref().and_then(|folder| Inbox::create(folder).ok()).map(|inbox| (inbox, Decoder::default()));
    let job = match start(&config) {
        Ok(job) => job,
        Err(error) => {
            let program = config.launcher.first().map_or("collscope", String::as_str);
            let reason = format!(
                "cannot start the launcher '{program}': {error}. Check its name, and that its module is loaded."
            );
            return Ok(send(
                &mut updates,
                &Update { outcome: Some(Outcome::NotStarted(reason)), ..Update::default() },
                &profile,
            )?);
        }
    };
    // The job decides what a signal means. These are caught only now, so that it has inherited those that are ignored.
    let (signals, _others) =
        (Signals::catch()?, signal_hook::iterator::Signals::new([SIGALRM, SIGUSR1, SIGUSR2, SIGXFSZ])?);
    let (relay, pid) = (Relay::new(config.has_dashboard), Pid::from_child(&job));
    let recorder = Arc::new(Recorder {
        config,
        output,
        began: Instant::now(),
        pid,
        tally: Mutex::default(),
        relay,
        asked: Mutex::default(),
    });
    let obeying = recorder.clone();
    std::thread::spawn(move || obeying.obey(orders.filter_map(wire::from_word)));
    let (to_front_end, outgoing) = sync_channel(1);
    let sending = std::thread::spawn(move || {
        outgoing.iter().try_for_each(|(update, profile)| send(&mut updates, &update, &profile))
    });

    let mut keeper = Keeper { profile, inbox, symbols: Symbols::default(), told: Vec::new() };
    let status = recorder.follow(job, &mut keeper, &to_front_end)?;
    let exit = Exit { status, asked: recorder.asked.lock().or(signals.received().map(Ending::Signal)) };
    keeper.wait_for_other_ranks(&recorder, status);
    keeper.update(&recorder, Some(exit));
    keeper.inbox = None;
    let outcome = Outcome::Ended { exit_code: exit.code(), saved_at: save(&keeper.profile, &recorder.output) };
    let _ = to_front_end.send((Update { outcome: Some(outcome), ..Update::default() }, keeper.profile));
    drop(to_front_end);
    let _ = sending.join();
    while recorder.relay.is_holding() {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn start(config: &RecorderConfig) -> io::Result<Child> {
    let own_path = std::env::current_exe()?;
    let mut command = Command::new(config.launcher.first().map_or(own_path.as_os_str(), AsRef::as_ref));
    if let Some((_, flags)) = config.launcher.split_first() {
        command.args(flags).arg(&own_path);
    }
    for name in crate::launch::stale_variables().into_iter().filter(|_| !config.launcher.is_empty()) {
        command.env_remove(name);
    }
    command.arg("watcher").args(config.watcher.to_arguments());
    if !config.shares_process_group {
        command.process_group(0);
    }
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
}

fn send(pipe: &mut File, update: &Update, profile: &Profile) -> io::Result<()> {
    pipe.write_all(&[wire::to_word(update).as_bytes(), &store::to_json(profile), b""].join(&b'\n'))
}

impl Recorder {
    fn obey(self: Arc<Self>, orders: impl Iterator<Item = Order>) {
        for order in orders {
            match order {
                Order::ReleaseOutput => self.relay.release(),
                Order::Signal(number) => {
                    if ![SIGUSR1, SIGUSR2].contains(&number) {
                        self.asked.lock().get_or_insert(Ending::Signal(number));
                    }
                    Signal::from_named_raw(number).into_iter().for_each(|signal| self.signal(signal));
                }
                Order::EndJob => {
                    self.asked.lock().get_or_insert(Ending::Quit);
                    self.signal(Signal::TERM);
                    let recorder = self.clone();
                    std::thread::spawn(move || {
                        std::thread::sleep(PATIENCE);
                        recorder.signal(Signal::KILL);
                    });
                }
            }
        }
        self.relay.release();
    }

    fn signal(&self, signal: Signal) {
        // Once the job is reaped, its id may be someone else's.
        if !self.relay.has_job_ended.load(Relaxed) {
            let _ = if self.config.shares_process_group {
                kill_process(self.pid, signal)
            } else {
                kill_process_group(self.pid, signal)
            };
        }
    }

    fn hear(&self, decoder: &mut Decoder, frame: &str) {
        for heard in decoder.feed(frame) {
            match heard {
                Heard::Message(sender, message) => {
                    self.tally.lock().hear(sender.rank, message, self.began.elapsed().into())
                }
                Heard::Lost(_) => self.tally.lock().note_loss(),
                Heard::Text(_) => {}
            }
        }
    }

    /// Returns once the job has ended, and all that it wrote has been passed on.
    fn follow(
        &self,
        mut job: Child,
        keeper: &mut Keeper,
        front_end: &SyncSender<(Update, Profile)>,
    ) -> io::Result<ExitStatus> {
        let (shared, (tell_end, end), (nudge, nudges)) = (&Shared::default(), channel(), sync_channel(1));
        let (stdout, stderr) = (job.stdout.take().expect("piped"), job.stderr.take().expect("piped"));
        let listener = || {
            let mut decoder = Decoder::default();
            move |frame: &str| self.hear(&mut decoder, frame)
        };
        std::thread::scope(|scope| {
            scope.spawn(|| self.relay.pass_on(stdout, Stream::Stdout, self.config.watcher.job, listener()));
            scope.spawn(|| self.relay.pass_on(stderr, Stream::Stderr, self.config.watcher.job, listener()));
            scope.spawn(move || keep_saving(shared, &self.output, &nudges));
            scope.spawn(move || {
                let status = job.wait();
                self.relay.has_job_ended.store(true, Relaxed);
                tell_end.send(status)
            });
            self.keep_updating(keeper, shared, &end, nudge, front_end)
        })
    }

    #[expect(clippy::needless_pass_by_value, reason = "dropping `nudge` ends the checkpoints")]
    fn keep_updating(
        &self,
        keeper: &mut Keeper,
        shared: &Shared,
        end: &Receiver<io::Result<ExitStatus>>,
        nudge: SyncSender<()>,
        front_end: &SyncSender<(Update, Profile)>,
    ) -> io::Result<ExitStatus> {
        let (mut wait, spacing) = (Duration::ZERO, Spacing::new(10));
        loop {
            if let Ok(status) = end.recv_timeout(wait) {
                return status;
            }
            let (began, findings) = (Instant::now(), keeper.profile.findings.len());
            keeper.update(self, None);
            shared.change(|profile| profile.clone_from(&keeper.profile));
            if keeper.profile.findings.len() != findings {
                let _ = nudge.try_send(());
            }
            let update =
                Update { notice: shared.take_notice(), needs_terminal: self.relay.needs_terminal(), outcome: None };
            if self.relay.is_holding() {
                let _ = front_end.try_send((update, keeper.profile.clone()));
            } else {
                update
                    .notice
                    .into_iter()
                    .chain(keeper.news())
                    .for_each(|line| _ = writeln!(io::stderr(), "collscope: {}", printable(&line)));
            }
            wait = if self.began.elapsed() < PERIOD { PERIOD / 2 } else { PERIOD.max(spacing.after(began.elapsed())) };
        }
    }
}

impl Keeper {
    fn read_inbox(&mut self, recorder: &Recorder) {
        if let Some((inbox, decoder)) = &mut self.inbox {
            inbox.collect().iter().flat_map(|message| message.lines()).for_each(|frame| recorder.hear(decoder, frame));
        }
    }

    /// Where the user started the launcher, rank 0 may end before the others. After a failure the launcher will not wait long.
    fn wait_for_other_ranks(&mut self, recorder: &Recorder, status: ExitStatus) {
        let deadline = Instant::now() + if status.success() { 10 * PERIOD } else { PERIOD / 2 };
        self.read_inbox(recorder);
        while self.inbox.is_some() && !recorder.tally.lock().is_complete() && Instant::now() < deadline {
            std::thread::sleep(PERIOD / 20);
            self.read_inbox(recorder);
        }
    }

    fn update(&mut self, recorder: &Recorder, exit: Option<Exit>) {
        self.read_inbox(recorder);
        // Reading a large program's symbols takes seconds, and the job's output must not wait for that.
        let sites = recorder.tally.lock().unnamed_sites();
        let names = sites.iter().map(|(module, address)| self.symbols.name(module, *address)).collect();
        let mut tally = recorder.tally.lock();
        tally.name_sites(names);
        tally.update(&mut self.profile, recorder.began.elapsed().into(), recorder.config.hang_timeout.into(), exit);
        drop(tally);
        let (lines, skipped) = recorder.relay.take_lines();
        self.profile.log_lines += skipped;
        for line in lines.iter().map(|line| String::from_utf8_lossy(line.trim_ascii_end())) {
            self.profile.log_line(&line);
        }
    }

    /// The troubles that have begun since the last call. Their figures change as they last, and are not told again.
    fn news(&mut self) -> Vec<String> {
        let identity = |finding: &Finding| (finding.kind, finding.ranks.clone());
        let troubles = || self.profile.findings.iter().filter(|finding| finding.severity > Severity::Info);
        let told = std::mem::replace(&mut self.told, troubles().map(identity).collect());
        let fresh = troubles().filter(|finding| !told.contains(&identity(finding)));
        fresh.map(|finding| format!("{} [{}] {}", finding.severity, finding.kind, finding.message)).collect()
    }
}
