//! One thread's polls in a row. A loop that does nothing else is waiting, and one that works between its polls is not.
//!
//! Reading the clock at each poll would slow some programs by half. So one poll is timed, and then a run of them is only
//! counted. How long the run took, and how much CPU time, says which of the two it was.

use std::cell::Cell;

use crate::events::Instants;
use crate::preload::clock::cpu_time;
use crate::segment::{Call, ThreadCell};

/// A loop that takes less than this between two polls, in nanoseconds, is taken to do no work.
const LOOP_OVERHEAD: u64 = 300;
/// A run lasts about this long, unless it would have more polls than that.
const RUN_TIME: u64 = 200_000;
const MAX_RUN: u64 = 4095;
/// A loop may sleep this long between its polls.
const LONGEST_SLEEP: u64 = 100_000_000;
/// A run that is too long by less than this is not worth a system call.
const SHORTEST_SLEEP: u64 = 20_000;

/// The polls since the last other call, the last success or the last work.
#[derive(Clone, Copy)]
pub struct Streak {
    /// The call that gets its time: its first poll, or the collective that it asks about.
    pub call: Call,
    pub began: u64,
    /// Those that have passed in it so far.
    pub instants: Option<Instants>,
}

/// The polls that follow a timed one.
#[derive(Clone, Copy)]
pub struct Run {
    pub streak: Streak,
    /// The timed poll, and how long it took.
    pub poll: Call,
    pub poll_time: u64,
    pub began: u64,
    granted: u32,
    cpu_time: Option<u64>,
}

/// What a quick poll needs to know.
#[derive(Clone, Copy)]
pub struct Quick {
    pub cell: &'static ThreadCell,
    pub has_short_handles: bool,
    pub has_wildcards: bool,
    pub ignored_status: usize,
}

/// One thread's.
pub struct Polling {
    /// How many more polls may go untimed. While there are any, `quick` is set.
    pub left: Cell<u32>,
    pub quick: Cell<Option<Quick>>,
    is_running: Cell<bool>,
    run: Cell<Option<Run>>,
    /// The time from one poll to the next in the last run, and whether that was more than polling takes.
    pace: Cell<u64>,
    was_slow: Cell<bool>,
}

impl Polling {
    pub const fn new() -> Self {
        Self {
            left: Cell::new(0),
            quick: Cell::new(None),
            is_running: Cell::new(false),
            run: Cell::new(None),
            pace: Cell::new(u64::MAX),
            was_slow: Cell::new(false),
        }
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.is_running.get()
    }

    /// After a timed poll that found nothing.
    pub fn begin_run(&self, streak: Streak, poll: Call, poll_time: u64, now: u64, quick: Option<Quick>) {
        let granted = if quick.is_some() { (RUN_TIME / self.pace.get().max(1)).min(MAX_RUN) as u32 } else { 0 };
        let is_worth_a_call = self.was_slow.get() || now - streak.began.min(now) >= SHORTEST_SLEEP && granted > 0;
        self.run.set(Some(Run {
            streak,
            poll,
            poll_time,
            began: now,
            granted,
            cpu_time: is_worth_a_call.then(cpu_time),
        }));
        self.is_running.set(true);
        self.left.set(granted);
        self.quick.set(quick);
    }

    /// Returns the run, its untimed polls, and whether it was nothing but polling.
    pub fn end_run(&self, now: u64, ends_in_a_poll: bool) -> Option<(Run, u64, bool)> {
        self.is_running.set(false);
        let run = self.run.take()?;
        let polls = u64::from(run.granted - self.left.replace(0));
        let (took, allowed) =
            (now.saturating_sub(run.began), (polls + 1) * (2 * run.poll_time.min(RUN_TIME) + LOOP_OVERHEAD));
        if !ends_in_a_poll {
            return Some((run, polls, took <= allowed));
        }
        self.pace.set(took / (polls + 1) + run.poll_time / (polls + 1));
        self.was_slow.set(took > allowed + SHORTEST_SLEEP);
        // It slept, or another process had its core.
        let was_idle = || {
            let used = run.cpu_time.filter(|_| self.was_slow.get()).map(|before| cpu_time() - before);
            took / (polls + 1) <= LONGEST_SLEEP && used.is_some_and(|used| used <= allowed.max(took / 4))
        };
        Some((run, polls, took <= allowed || was_idle()))
    }
}
