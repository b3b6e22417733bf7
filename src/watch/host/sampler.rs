//! Samples one process's stack, to say what it does outside its calls.

use std::time::{Duration, Instant};

use collscope_watch::segment::Segment;

use super::reader::{CodeNumbers, is_outside_the_programs_work};
use crate::stacks::{Sampling, Snapshot, Stack, Tables, Target};
use crate::units::Nanos;
use crate::watch::state::{Location, Report, Whereabouts};

/// Of a sample's frames, the innermost so many say enough.
const FRAMES_KEPT: usize = 24;

/// One process's.
pub struct Sampler {
    pub target: Target,
    pub latest: Snapshot,
    /// For how long it has been at that place.
    pub still: Nanos,
    period: Duration,
    looked: Instant,
    queued_before: u64,
}

impl Sampler {
    pub fn new(pid: u32, thread: u32, period: Duration) -> Self {
        // The buffer is what an ordinary user may lock for each core.
        let target = Target::new(pid, thread, Sampling { period, stack_bytes: 16 << 10, buffer_bytes: 512 << 10 });
        let queued_before = target.scheduling().map_or(0, |(queued, _)| queued);
        Self { target, latest: Snapshot::default(), still: Nanos(0), period, looked: Instant::now(), queued_before }
    }

    pub fn queued(&self) -> Option<Nanos> {
        Some(Nanos(self.target.scheduling()?.0.saturating_sub(self.queued_before)))
    }

    /// Returns its samples since the last look, and the time that has passed.
    pub fn look(&mut self, tables: &mut Tables) -> (Vec<Stack>, Nanos) {
        let running = self.target.samples(tables);
        let before = std::mem::replace(&mut self.latest, self.target.snapshot(tables));
        // A job that was suspended has not been at one line meanwhile.
        let passed = std::mem::replace(&mut self.looked, Instant::now()).elapsed();
        let passed = passed.min(Duration::from_secs(1).max(2 * self.period)).into();
        let is_python = self.target.is_python();
        let [then, now] =
            [&before, &self.latest].map(|at| at.stack.iter().filter(|(code, _)| code.is_python() == is_python));
        self.still = if then.eq(now) { self.still + passed } else { Nanos(0) };
        (running, passed)
    }

    pub fn whereabouts(&self, code: &mut CodeNumbers, report: &mut Report) -> Whereabouts<Location> {
        let Snapshot { stack, blocked, gil_holder } = &self.latest;
        let [stack, gil_holder] =
            [stack, gil_holder].map(|stack| code.locations(report, &stack[..stack.len().min(4 * FRAMES_KEPT)]));
        Whereabouts { stack, gil_holder, blocked: *blocked, still: self.still }
    }

    /// The stacks of its own work since the last call, each with the time that it stands for.
    pub fn take(&mut self, segment: &Segment, tables: &mut Tables) -> Vec<(Stack, Nanos)> {
        let was_in_a_call = is_outside_the_programs_work(segment);
        let (running, passed) = self.look(tables);
        let is_working = !was_in_a_call && !is_outside_the_programs_work(segment);
        let is_paused = segment.paused_since.load(std::sync::atomic::Ordering::Relaxed) != 0;
        // The interpreter's own frames say nothing, so a Python program is only read now, like a blocked thread.
        let is_python = self.target.is_python();
        let is_own = |stack: &Stack| {
            !is_python && !is_paused && !stack.iter().any(|(code, _)| code.is_named(&["libcollscope-watch"]))
        };
        let mut stacks: Vec<(Stack, Nanos)> =
            running.into_iter().filter(is_own).map(|stack| (stack, self.period.into())).collect();
        if is_working && (is_python || self.latest.blocked.is_some()) {
            stacks.push((self.latest.stack.clone(), passed));
        }
        for (stack, _) in &mut stacks {
            stack.truncate(if is_python { 4 * FRAMES_KEPT } else { FRAMES_KEPT });
        }
        stacks
    }
}
