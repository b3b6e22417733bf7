//! What lasts through all of a run's sets of variants: the clock, the user's keys and the merged profile.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::variant_job::{self, VariantJob};
use crate::launch::collector::Collector;
use crate::launch::running::Running;
use crate::model::{Activity, Command, Ending};
use crate::stats::Throttle;

const PUBLISHING_PERIOD: Duration = Duration::from_millis(200);

/// The run as the user sees and steers it.
pub struct Stage<'a> {
    pub collector: &'a Collector<'a>,
    /// How long the whole run is meant to take.
    pub length: Duration,
    variants: &'a [VariantJob],
    /// Moved on by each pause, so that pauses cost no measuring.
    began: Cell<Instant>,
    next_publishing: Cell<Instant>,
    throttle: Throttle,
    is_paused: Cell<bool>,
}

impl<'a> Stage<'a> {
    pub fn new(collector: &'a Collector<'a>, variants: &'a [VariantJob], length: Duration) -> Self {
        let now = Cell::new(Instant::now());
        Self {
            collector,
            length,
            variants,
            began: now.clone(),
            next_publishing: now,
            throttle: Throttle::new(20),
            is_paused: Cell::new(false),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.get().elapsed()
    }

    pub fn stopped_by(&self) -> Option<Ending> {
        self.collector.signals.received().map(Ending::Signal).or(self.collector.has_quit.get().then_some(Ending::Quit))
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped_by().is_some()
    }

    pub fn publish(&self) {
        let began = Instant::now();
        self.collector.shared.change(|profile| {
            variant_job::merge(self.variants, profile);
            profile.elapsed_ns = self.elapsed().into();
            profile.activity = if self.is_paused.get() {
                Activity::Paused
            } else if profile.is_empty() {
                Activity::Starting
            } else {
                Activity::Sweeping
            };
        });
        self.next_publishing.set(Instant::now() + PUBLISHING_PERIOD.max(self.throttle.after(began.elapsed())));
    }

    /// Listens to the jobs, and to the user, until `is_done`.
    pub fn wait(&self, running: &mut [Running], mut is_done: impl FnMut(&[Running]) -> bool) {
        self.collector.listen(running, |running, command| {
            match command {
                Some(Command::Quit) => {
                    self.collector.has_quit.set(true);
                    running.iter_mut().for_each(|one| one.tracker.steer(Command::Quit));
                }
                Some(command @ (Command::Pause | Command::Resume)) => self.is_paused.set(command == Command::Pause),
                Some(_) => {
                    self.collector.shared.notify("A run of variants can be paused, but not held or changed.".into())
                }
                None => {}
            }
            // Between turns, so that it takes no core from a job that is being timed. A long turn cannot wait for that.
            let is_done = is_done(running);
            let is_idle = is_done || self.is_paused.get();
            let patience = if is_idle { Duration::ZERO } else { 4 * PUBLISHING_PERIOD };
            if Instant::now() >= self.next_publishing.get() + patience {
                self.publish();
            }
            is_done
        });
    }

    pub fn sit_out_pause(&self, running: &mut [Running]) {
        if self.is_paused.get() {
            let paused = Instant::now();
            self.wait(running, |_| !self.is_paused.get() || self.is_stopped());
            self.began.set(self.began.get() + paused.elapsed());
        }
    }
}
