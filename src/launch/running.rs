//! One launch while it runs: it hands what the job says to a tracker, and does to the process what that orders.

use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::launcher::Launcher;
use super::process::{Input, Process};
use super::tracker::{Order, PATIENCE, Tracker};
use crate::model::{HIDDEN, harmless_words};
use crate::wire::{Heard, Message, RankConfig};

pub const TICK: Duration = Duration::from_millis(50);
/// How long to wait for more from pipes that something the launcher left behind holds open.
const DRAIN: Duration = Duration::from_secs(1);

/// A signal for the launcher, if it is still there when the time comes.
#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    signal: Signal,
}

/// A launcher's process, and what is known of its job.
pub struct Running<'a> {
    pub tracker: Tracker<'a>,
    pub job: u32,
    /// `None` once it has exited and all that it wrote has been read.
    process: Option<Process>,
    open_pipes: usize,
    deadline: Option<Deadline>,
    /// Summed in small steps, so that being suspended does not count.
    draining: Duration,
}

/// Shorter words would also be found in lines that do not repeat them.
fn hidden_words(launcher: &Launcher, config: &RankConfig) -> Vec<String> {
    const MIN_LENGTH: usize = 8;
    let variables = config.environment.iter().map(|(name, value)| format!("{name}={value}"));
    let words: Vec<String> = variables.chain(launcher.words.iter().cloned()).collect();
    let hidden_part = |(word, kept): (&String, String)| Some(word[kept.strip_suffix(HIDDEN)?.len()..].to_owned());
    words.iter().zip(harmless_words(&words)).filter_map(hidden_part).filter(|part| part.len() >= MIN_LENGTH).collect()
}

impl<'a> Running<'a> {
    pub fn start(
        launcher: &Launcher,
        config: &RankConfig,
        inputs: &SyncSender<Input>,
        mut tracker: Tracker<'a>,
    ) -> Self {
        tracker.hidden_words = hidden_words(launcher, config);
        let process = Process::start(launcher, config, inputs).map_err(|error| {
            let program = launcher.words.first().map_or("collscope", String::as_str);
            tracker.refuse(format!(
                "cannot start the launcher '{program}': {error}. Check its name, and that its module is loaded."
            ));
        });
        Self {
            tracker,
            job: config.job,
            process: process.ok(),
            open_pipes: 2,
            deadline: None,
            draining: Duration::ZERO,
        }
    }

    pub fn is_over(&self) -> bool {
        self.process.is_none()
    }

    /// With its pipes closed the launcher is about to exit, so it is worth looking often.
    pub fn is_about_to_exit(&self) -> bool {
        self.open_pipes == 0 && !self.is_over()
    }

    pub fn hear(&mut self, heard: Heard<Message>) {
        // Plain text does not count, or a chatty daemon could hold the run open for ever.
        if !matches!(heard, Heard::Text(_)) {
            self.draining = Duration::ZERO;
        }
        self.tracker.hear(heard);
    }

    pub fn note_closed_pipe(&mut self) {
        self.open_pipes -= 1;
    }

    pub fn carry_out_orders(&mut self) {
        for order in self.tracker.orders.drain(..) {
            match order {
                Order::Tell(command) => self.process.iter_mut().for_each(|process| process.tell(&command)),
                Order::TerminateIn(wait) => {
                    let new = Deadline { at: Instant::now() + wait, signal: Signal::TERM };
                    self.deadline =
                        self.deadline.filter(|old| old.signal == Signal::KILL || old.at < new.at).or(Some(new));
                }
            }
        }
    }

    pub fn tick(&mut self) {
        let Some(process) = &mut self.process else { return };
        self.tracker.tick();
        if let Some(due) = self.deadline.filter(|deadline| Instant::now() >= deadline.at) {
            process.signal(due.signal);
            self.deadline = Some(Deadline { at: Instant::now() + PATIENCE, signal: Signal::KILL });
        }
        if let Some(status) = process.status() {
            self.draining += TICK;
            if self.open_pipes == 0 || self.draining > DRAIN {
                self.tracker.conclude(status);
                self.process = None;
            }
        }
    }
}
