//! Samples one process's stack, to say what it does outside its calls.

use std::time::{Duration, Instant};

use collscope_watch::segment::Segment;

use super::reader::is_outside_the_programs_work;
use crate::stacks::{Snapshot, Stack, Tables, Target};
use crate::units::Nanos;

/// The kernel copies this much for each sample, while the rank waits.
const STACK_BYTES: u32 = 16 << 10;
/// Of a sample's frames, the innermost so many say enough.
const FRAMES_KEPT: usize = 24;

/// One process's.
pub struct Sampler {
    pub target: Target,
    pub latest: Snapshot,
    period: Duration,
    looked: Instant,
    queued_before: u64,
}

/// About 97 samples a second, but at most 1,600 for a host and 5,000 for the job.
pub fn period(ranks_on_host: usize, ranks: usize) -> Duration {
    Duration::from_micros((625 * ranks_on_host).max(200 * ranks).max(10_309) as u64)
}

impl Sampler {
    pub fn new(pid: u32, thread: u32, period: Duration) -> Self {
        let target = Target::new(pid, thread, period, STACK_BYTES);
        let queued_before = target.scheduling().map_or(0, |(queued, _)| queued);
        Self { target, latest: Snapshot::default(), period, looked: Instant::now(), queued_before }
    }

    pub fn queued(&self) -> Option<Nanos> {
        Some(Nanos(self.target.scheduling()?.0.saturating_sub(self.queued_before)))
    }

    /// The stacks of its own work since the last call, each with the time that it stands for.
    pub fn take(&mut self, segment: &Segment, tables: &mut Tables) -> Vec<(Stack, Nanos)> {
        let running = self.target.samples(tables);
        let was_in_a_call = is_outside_the_programs_work(segment);
        self.latest = self.target.snapshot(tables);
        let is_working = !was_in_a_call && !is_outside_the_programs_work(segment);
        // A job that was suspended has not been at one line meanwhile.
        let passed = std::mem::replace(&mut self.looked, Instant::now())
            .elapsed()
            .min(Duration::from_secs(1).max(2 * self.period));
        let is_paused = segment.paused_since.load(std::sync::atomic::Ordering::Relaxed) != 0;
        // The interpreter's own frames say nothing, so a Python program is only read now, like a blocked thread.
        let is_python = self.target.is_python();
        let is_own = |stack: &Stack| {
            !is_python && !is_paused && !stack.iter().any(|(code, _)| code.is_named(&["libcollscope-watch"]))
        };
        let mut stacks: Vec<(Stack, Nanos)> =
            running.into_iter().filter(is_own).map(|stack| (stack, self.period.into())).collect();
        if is_working && (is_python || self.latest.blocked.is_some()) {
            stacks.push((self.latest.stack.clone(), passed.into()));
        }
        for (stack, _) in &mut stacks {
            stack.truncate(if is_python { 4 * FRAMES_KEPT } else { FRAMES_KEPT });
        }
        stacks
    }
}
