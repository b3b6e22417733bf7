//! The thread that listens to a run's jobs. A run without variants starts one launch after another.

use std::cell::Cell;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::Instant;

use super::launcher::Launcher;
use super::mailbox::Mailbox;
use super::process::Input;
use super::running::{Running, TICK};
use super::shared::Shared;
use super::tracker::Tracker;
use crate::model::{Command, Ending};
use crate::signals::Signals;
use crate::wire::RankConfig;

/// Turns a run's launches into its profile.
pub struct Collector<'a> {
    pub shared: &'a Shared,
    pub queue: Receiver<Input>,
    pub sender: SyncSender<Input>,
    pub signals: Signals,
    pub mailbox: Option<Mailbox>,
    /// Asks for a checkpoint now.
    pub nudge: SyncSender<()>,
    pub launches_started: Cell<u32>,
    pub next_tick: Cell<Instant>,
    /// Whether the user has quit a run of variants.
    pub has_quit: Cell<bool>,
}

impl Collector<'_> {
    /// The error is the reason why a launch or a sweep could not run.
    pub fn collect(&self, launcher: &Launcher, config: &RankConfig, launches: u32) -> Result<(), String> {
        for number in 1..=launches {
            let is_last = number == launches;
            let config = RankConfig { stay: config.stay && is_last, ..config.clone() };
            let mut running = [self.start(launcher, config.clone(), self.shared, is_last)];
            if config.direct {
                leave_rank_zeros_cores();
            }
            let mut had_ended = false;
            self.listen(&mut running, |running, command| {
                if let Some(command) = command {
                    running[0].tracker.steer(command);
                }
                if self.shared.has_ended() && !std::mem::replace(&mut had_ended, true) {
                    let _ = self.nudge.try_send(());
                }
                running[0].is_over()
            });
            running[0].tracker.refusal.take().map_or(Ok(()), Err)?;
            if self.shared.has_ended() {
                return Ok(());
            }
        }
        self.shared.change(|profile| profile.end(Ending::Completed));
        Ok(())
    }

    pub fn next_job(&self) -> u32 {
        self.launches_started.set(self.launches_started.get() + 1);
        std::process::id().wrapping_mul(10_000).wrapping_add(self.launches_started.get())
    }

    pub fn is_stopped(&self) -> bool {
        self.has_quit.get() || self.signals.received().is_some()
    }

    /// Starts a launch whose results go to `shared`.
    pub fn start<'a>(
        &'a self,
        launcher: &Launcher,
        mut config: RankConfig,
        shared: &'a Shared,
        is_last: bool,
    ) -> Running<'a> {
        // Where the user started the ranks, each made its own config, and all must agree.
        if !config.direct {
            config.job = self.next_job();
        }
        Running::start(launcher, &config, &self.sender, Tracker::new(shared, &self.signals, &config, is_last))
    }

    /// Passes on what the jobs say until `is_done`, which is asked after each input and is given the user's commands.
    pub fn listen(&self, running: &mut [Running], mut is_done: impl FnMut(&mut [Running], Option<Command>) -> bool) {
        let mut command = None;
        loop {
            let is_done = is_done(running, command.take());
            running.iter_mut().for_each(Running::carry_out_orders);
            if is_done {
                return;
            }
            let wait = if running.iter().any(Running::is_about_to_exit) { TICK / 25 } else { TICK };
            // Input from no job here comes from something that an earlier launcher left behind.
            match self.queue.recv_timeout(wait) {
                Ok(Input::Heard { job, heard }) => {
                    if let Some(one) = running.iter_mut().find(|one| one.job == job) {
                        one.hear(heard);
                    }
                }
                Ok(Input::PipeClosed { job }) => {
                    running.iter_mut().filter(|one| one.job == job).for_each(Running::note_closed_pipe)
                }
                Ok(Input::Steer(given)) => command = Some(given),
                Err(_) => self.next_tick.set(Instant::now()),
            }
            if Instant::now() >= self.next_tick.get() {
                self.next_tick.set(Instant::now() + TICK);
                self.mailbox
                    .iter()
                    .flat_map(Mailbox::collect)
                    .for_each(|diagnostic| running[0].tracker.triage.take(diagnostic));
                running.iter_mut().for_each(Running::tick);
            }
        }
    }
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
