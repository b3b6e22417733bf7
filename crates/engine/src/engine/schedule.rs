//! Decides how many calls each visit to a case makes, and when a case has had enough.

use crate::backend::BatchSpec;
use crate::model::{Plan, Task, Timing, spacing};
use crate::stats::{MIN_FOR_INTERVAL, median, median_interval};
use crate::units::Nanos;

/// A held case is drawn round by round, so its rounds are longer.
const HELD_BATCH: Nanos = Nanos::from_millis(50);
/// Keeps keys and the watchdog responsive however many calls were asked for.
const LONGEST_BATCH: Nanos = Nanos::from_millis(500);
const MAX_SAMPLES: u64 = 10_000;
/// The calls that nccl-tests queues before it waits.
const WINDOW: u64 = 20;
/// A call this long sweeps its buffers out of every cache, so the one before it makes no difference.
const NEEDS_NO_WARMUP: Nanos = Nanos::from_millis(20);

/// A case settles once its interval is within this share of the median, either way.
const TIGHT: f64 = 0.03;
/// Cheap cases take at least this many rounds, as a few can agree by luck.
const USUAL_ROUNDS: usize = 10;
const MAX_ROUNDS: usize = 24;
/// In batches' worth of time. Past it a case stops at the fewest rounds that give an interval.
const BUDGET: u64 = 60;

/// Rank 0's account of one case.
pub struct StoppingRule {
    pub task: Task,
    /// The latest time of one call; `None` before the first.
    pub estimate: Option<Nanos>,
    pub rounds: usize,
    medians: Vec<Nanos>,
    calls: u64,
    spent: Nanos,
    batch: Nanos,
}

impl StoppingRule {
    /// So many ranks measure it, in all its groups together.
    pub fn new(task: Task, ranks: usize) -> Self {
        let batch = spacing::batch(ranks);
        Self { task, estimate: None, rounds: 0, medians: Vec::new(), calls: 0, spent: Nanos(0), batch }
    }

    pub fn spec(&self, plan: &Plan, held: bool) -> BatchSpec {
        // As in nccl-tests, a graph's launches repeat the calls that were asked for.
        let call = self.estimate.unwrap_or(self.batch).0.max(1) * u64::from(self.task.graph_launches);
        let is_pipelined = self.task.key.timing == Timing::Pipelined;
        let (samples, window) = if let Some(total) = plan.calls.filter(|_| !held) {
            let left = total - self.calls % total;
            let window = if is_pipelined { left.min(WINDOW) } else { 1 };
            let share = (total.div_ceil(USUAL_ROUNDS as u64).min(left) / window).min(LONGEST_BATCH.0 / (call * window));
            (share.clamp(1, MAX_SAMPLES), window)
        } else {
            let batch = if held { self.batch.max(HELD_BATCH) } else { self.batch };
            let window = if is_pipelined { (10 * batch.0 / call).clamp(2, WINDOW) } else { 1 };
            // The cap grows with the batch, so that quick calls do not make a flood of samples.
            ((batch.0 / (call * window)).clamp(1, (batch.0 / 10_000).min(MAX_SAMPLES)), window)
        };
        // Buffers that fit in a cache take two calls to settle there.
        let fewest = if call < NEEDS_NO_WARMUP.0 / 8 { 2 } else { 1 };
        let usual_warmup = if call < NEEDS_NO_WARMUP.0 { (samples * window / 5).clamp(fewest, 20) } else { 0 };
        let warmup_calls = match plan.warmup_calls {
            Some(asked) if self.rounds == 0 && !held => asked,
            Some(asked) => usual_warmup.min(asked),
            None => usual_warmup,
        };
        BatchSpec { warmup_calls, samples, window, wants_phases: !held }
    }

    pub fn record(&mut self, spec: BatchSpec, samples: &[Nanos]) {
        let typical = median(samples.iter().copied()).unwrap_or_default();
        self.estimate = Some(typical);
        self.rounds += 1;
        self.calls += spec.samples * spec.window;
        self.spent.0 +=
            typical.0 * (spec.warmup_calls + spec.samples * spec.window * u64::from(self.task.graph_launches));
        if self.medians.len() < MAX_ROUNDS {
            self.medians.push(typical);
        }
    }

    pub fn is_settled(&self, plan: &Plan) -> bool {
        if let Some(total) = plan.calls {
            return self.calls >= total;
        }
        let is_tight = || {
            let interval = median_interval(self.medians.iter().copied()).zip(median(self.medians.iter().copied()));
            interval.is_some_and(|((low, high), middle)| (high.0 - low.0) as f64 <= 2.0 * TIGHT * middle.0 as f64)
        };
        self.rounds >= MAX_ROUNDS
            || (self.rounds >= MIN_FOR_INTERVAL && self.spent.0 >= BUDGET * self.batch.0)
            || (self.rounds >= USUAL_ROUNDS && is_tight())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Backend, CaseKey};

    fn settle(plan: &Plan, timing: Timing, time: impl Fn(usize) -> u64) -> StoppingRule {
        let mut rule = StoppingRule::new(Task::new(CaseKey { timing, ..CaseKey::example(8) }, Backend::Mpi, 1), 2);
        rule.estimate = Some(Nanos(time(0)));
        while !rule.is_settled(plan) {
            let spec = rule.spec(plan, false);
            rule.record(spec, &vec![Nanos(time(rule.rounds)); spec.samples as usize]);
        }
        rule
    }

    #[test]
    fn noise_buys_more_rounds_and_long_calls_fewer() {
        let rounds = |time: fn(usize) -> u64| settle(&Plan::example(), Timing::Isolated, time).rounds;
        assert_eq!(rounds(|_| 1000), USUAL_ROUNDS);
        assert_eq!(rounds(|round| 1000 + 500 * (round as u64 % 2)), MAX_ROUNDS);
        assert_eq!(rounds(|_| 1_000_000_000), MIN_FOR_INTERVAL);
    }

    #[test]
    fn a_fixed_count_is_met_exactly() {
        for timing in [Timing::Isolated, Timing::Pipelined] {
            for calls in [1, 7, 20, 45, 1001, 250_000] {
                assert_eq!(settle(&Plan { calls: Some(calls), ..Plan::example() }, timing, |_| 1000).calls, calls);
            }
        }
    }
}
