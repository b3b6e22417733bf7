//! Follows each launch from start to end, turning what it says into the profile.

use std::sync::mpsc::{Receiver, SyncSender};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::launcher::Launch;
use super::mailbox::Mailbox;
use super::process::Process;
use super::session::Shared;
use super::triage::Triage;
use crate::cli::signals::Signals;
use crate::model::{Activity, Command, Ending, Event, Finding, Kind, Profile, Severity};
use crate::wire::{Brief, Line, Message};

const TICK: Duration = Duration::from_millis(50);
/// How long a job has to leave by itself, and then to obey SIGTERM.
const PATIENCE: Duration = Duration::from_secs(4);
/// How long to keep reading pipes that something the launcher left behind may hold open.
const DRAIN: Duration = Duration::from_secs(1);

pub enum Input {
    Heard(Line<Message>),
    PipeClosed,
    Steer(Command),
}

pub struct Collector<'a> {
    pub shared: &'a Shared,
    pub queue: Receiver<Input>,
    pub sender: SyncSender<Input>,
    pub signals: Signals,
    pub mailbox: Option<Mailbox>,
    /// Asks for a checkpoint now.
    pub nudge: SyncSender<()>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Launching,
    Joined,
    Planned,
    Left,
}

/// The state of one launch.
struct Watch {
    process: Process,
    triage: Triage,
    is_last: bool,
    stage: Stage,
    refusal: Option<String>,
    open_pipes: usize,
    /// The next signal to send if the launcher is still there, and when.
    ultimatum: Option<(Signal, Instant)>,
    exited: Option<Instant>,
}

impl Collector<'_> {
    /// The error is the reason why the job could not run.
    pub fn collect(self, launch: &Launch, brief: &Brief, launches: u32) -> Result<(), String> {
        for number in 1..=launches {
            let is_last = number == launches;
            let process = Process::start(launch, &Brief { stay: brief.stay && is_last, ..brief.clone() }, &self.sender)
                .map_err(|error| {
                    let program = launch.words.first().map_or("collscope", String::as_str);
                    format!(
                        "cannot start the launcher '{program}': {error}. Check its name, and that its module is loaded."
                    )
                })?;
            if brief.direct {
                leave_rank_zeros_cores();
            }
            let triage = Triage::new(brief.hang_timeout);

            self.follow(Watch {
                process,
                triage,
                is_last,
                stage: Stage::Launching,
                refusal: None,
                open_pipes: 2,
                ultimatum: None,
                exited: None,
            })?;
            if self.has_ended() {
                break;
            }
        }
        self.end(Ending::Completed, None);
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.shared.read(|profile| profile.ending.is_some())
    }

    /// The first ending stands.
    fn end(&self, ending: Ending, finding: Option<Finding>) {
        if !self.has_ended() {
            self.shared.change(|profile| {
                profile.ending = Some(ending);
                profile.findings.extend(finding);
            });
            let _ = self.nudge.try_send(());
        }
    }

    fn follow(&self, mut watch: Watch) -> Result<(), String> {
        let mut next_tick = Instant::now();
        loop {
            // With its pipes closed the launcher is about to exit, so it is worth looking often.
            let wait = if watch.open_pipes == 0 { TICK / 25 } else { TICK };
            match self.queue.recv_timeout(wait) {
                Ok(input) => self.take(input, &mut watch),
                Err(_) => next_tick = Instant::now(),
            }
            if Instant::now() < next_tick {
                continue;
            }
            next_tick = Instant::now() + TICK;
            self.tick(&mut watch);
            if let Some(status) = watch.process.status()
                && (watch.open_pipes == 0 || watch.exited.get_or_insert_with(Instant::now).elapsed() > DRAIN)
            {
                return self.conclude(watch, status);
            }
        }
    }

    fn take(&self, input: Input, watch: &mut Watch) {
        match input {
            Input::Heard(Line::Message(Message::Event(event))) => self.take_event(event, watch),
            Input::Heard(Line::Message(Message::Note(note))) => watch.triage.take(note),
            // What a launcher says while collscope ends the job would only bury the cause.
            Input::Heard(Line::Text(line)) if watch.stage == Stage::Left || !self.has_ended() => {
                self.shared.change(|profile| profile.log_line(&line));
            }
            Input::Heard(Line::Damaged) => self.shared.change(|profile| profile.apply(Event::Found(damaged_stream()))),
            Input::Heard(_) => {}
            Input::PipeClosed => watch.open_pipes = watch.open_pipes.saturating_sub(1),
            Input::Steer(Command::Quit) => {
                let is_finished = watch.is_last && self.shared.read(|profile| profile.activity == Activity::Idle);
                self.stop(
                    watch,
                    self.signals
                        .received()
                        .map_or(if is_finished { Ending::Completed } else { Ending::Quit }, Ending::Signal),
                );
            }
            Input::Steer(Command::Run(_)) if !watch.is_last => {
                self.shared.notify("A new sweep can start in the last launch.".into());
            }
            Input::Steer(command) => watch.process.tell(&command),
        }
    }

    fn take_event(&self, event: Event, watch: &mut Watch) {
        watch.triage.hear_progress();
        match &event {
            Event::Joined(_) => watch.stage = Stage::Joined,
            Event::Planned { .. }
                if watch.stage < Stage::Planned
                    && !self.shared.read(|profile| repeats_first_launch(profile, &event)) =>
            {
                watch.refusal =
                    Some("this launch has other ranks or cases than the first, so they cannot share a profile".into());
                return self.stop(watch, Ending::Quit);
            }
            Event::Planned { .. } => watch.stage = Stage::Planned,
            Event::Refused(reason) if watch.stage == Stage::Planned => {
                self.shared.notify(format!("Not started: {reason}"));
            }
            Event::Refused(reason) => watch.refusal = Some(reason.clone()),
            Event::Left => {
                watch.stage = Stage::Left;
                watch.ultimatum.get_or_insert((Signal::TERM, Instant::now() + 4 * PATIENCE));
            }
            _ if watch.refusal.is_some() => return,
            _ => {}
        }
        let is_wrong = matches!(&event, Event::Verified { mismatches, .. } | Event::WrongTransfer(mismatches) if !mismatches.is_empty());
        self.shared.change(|profile| profile.apply(event));
        if is_wrong {
            self.stop(watch, Ending::WrongResults);
        }
    }

    /// Asks the job to leave. One that has not joined yet cannot hear, so it is signalled.
    fn stop(&self, watch: &mut Watch, ending: Ending) {
        self.end(ending, None);
        watch.process.tell(&Command::Quit);
        watch.ultimatum.get_or_insert((
            Signal::TERM,
            Instant::now() + if watch.stage >= Stage::Joined { PATIENCE } else { Duration::ZERO },
        ));
    }

    fn tick(&self, watch: &mut Watch) {
        if !self.has_ended() {
            self.mailbox.iter().flat_map(Mailbox::collect).for_each(|note| watch.triage.take(note));
            if let Some(signal) = self.signals.received() {
                self.stop(watch, Ending::Signal(signal));
            } else if watch.stage < Stage::Left
                && let Some((ending, finding)) =
                    self.shared.read(|profile| watch.triage.verdict(profile, watch.stage >= Stage::Joined))
            {
                self.end(ending, Some(finding));
                watch.ultimatum = Some((Signal::TERM, Instant::now()));
            }
        }
        if let Some((signal, _)) = watch.ultimatum.filter(|(_, when)| Instant::now() >= *when) {
            watch.process.signal(signal);
            watch.ultimatum = Some((Signal::KILL, Instant::now() + PATIENCE));
        }
    }

    fn conclude(&self, mut watch: Watch, status: std::process::ExitStatus) -> Result<(), String> {
        self.tick(&mut watch);
        if watch.stage < Stage::Left && !self.has_ended() {
            if watch.stage >= Stage::Joined {
                let finding = self.shared.read(|profile| watch.triage.post_mortem(profile, status));
                self.end(Ending::RankDied, Some(finding));
            } else {
                watch.refusal.get_or_insert(watch.triage.failed_launch(status));
            }
        }
        watch.refusal.map_or(Ok(()), |refusal| {
            if self.shared.read(|profile| !profile.is_empty()) {
                self.end(Ending::Quit, None);
            }
            Err(refusal)
        })
    }
}

fn repeats_first_launch(profile: &Profile, planned: &Event) -> bool {
    let Event::Planned { cases, .. } = planned else { return false };
    let identity = |case: &crate::model::Case| (case.label(), case.bytes, case.ranks);
    profile.is_empty() || profile.cases.iter().map(|case| identity(case)).eq(cases.iter().map(identity))
}

fn damaged_stream() -> Finding {
    let message = "Some of rank 0's messages arrived damaged and were left out.";
    let advice = "Something between rank 0 and collscope rewrites its output. Drop launcher options that merge, time-stamp or reformat it.";
    Finding::new(Kind::Incomplete, Severity::Warning, message, advice)
}

/// The launcher bound this process where it meant rank 0 to run. The rank has inherited that; drawing goes wherever there is room.
fn leave_rank_zeros_cores() {
    let mut everywhere = rustix::thread::CpuSet::new();
    (0..rustix::thread::CpuSet::MAX_CPU).for_each(|core| everywhere.set(core));
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    for thread in threads.filter_map(|entry| rustix::process::Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
    {
        let _ = rustix::thread::sched_setaffinity(Some(thread), &everywhere);
    }
}
