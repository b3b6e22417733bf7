//! Where a watched job's time went.

use crate::model::{CallRow, Launch, Watched, WatchedRank};
use crate::units::{Nanos, Rank};

/// A rank that arrives last in fewer of its collectives is not worth naming.
const OFTEN: f64 = 0.2;
const MAX_POINTS: u64 = 60;

/// The mean rank's time.
pub struct JobTime {
    /// Up to the last rank's `MPI_Finalize`.
    pub span: Nanos,
    pub collectives: f64,
    pub point_to_point: f64,
    pub finalize: f64,
    /// The part of its time in calls in which it waited for another rank.
    pub waiting: Nanos,
    /// The rank that clearly arrived last most often, and in what share of its sampled collectives.
    pub last: Option<(Rank, f64)>,
    heard: usize,
    /// What a share is of. Threads that are in calls at the same time can have more time than the span.
    whole: Nanos,
}

/// A line's name, and its points as seconds into the run and percent.
pub type Share = (&'static str, Vec<(f64, f64)>);

impl JobTime {
    pub fn of(watched: &Watched) -> Self {
        let heard = watched.heard().count().max(1) as f64;
        let mean =
            |time: &dyn Fn(&WatchedRank) -> f64| watched.heard().map(|(_, rank)| time(rank)).sum::<f64>() / heard;
        let span = mean(&|rank| rank.span_ns.0 as f64 + rank.finalize_ns.0 as f64).max(1.0);
        let [collectives, point_to_point] =
            [0, 1].map(|part| mean(&|rank| rank.shares()[part] * rank.span_ns.0 as f64) / span);
        let (finalize, span) = (mean(&|rank| rank.finalize_ns.0 as f64) / span, Nanos(span as u64));
        let lasts = watched
            .heard()
            .filter_map(|(number, rank)| Some((number, rank.last_share().filter(|&share| share >= OFTEN)?)));
        Self {
            span,
            heard: heard as usize,
            whole: span.max(Nanos(watched.calls.iter().fold(1, |sum, row| row.total_ns.0.saturating_add(sum)))),
            collectives,
            point_to_point,
            finalize,
            waiting: Nanos(
                watched.calls.iter().filter_map(|row| row.waiting_ns).fold(0, |sum, time| time.0.saturating_add(sum)),
            ),
            last: lasts.max_by(|a, b| a.1.total_cmp(&b.1)),
        }
    }

    pub fn outside_calls(&self) -> f64 {
        (1.0 - self.collectives - self.point_to_point - self.finalize).max(0.0)
    }

    pub fn share_of(&self, time: Nanos) -> f64 {
        (time.0 as f64 / self.whole.0 as f64).min(1.0)
    }

    /// A row's time for the mean rank among those that made its calls, which is whose calls are counted.
    pub fn of_callers(&self, row: &CallRow, time: Nanos) -> Nanos {
        Nanos((time.0 as f64 * self.heard as f64 / row.callers.max(1) as f64).round() as u64)
    }

    /// The time for which one call kept its rank, so far.
    pub fn of_one_call(&self, row: &CallRow) -> Option<Nanos> {
        // NCCL may have timed only some of them.
        if row.backend.is_nccl() && row.time_ns.is_some() {
            return row.time_ns;
        }
        let time = row.total_ns.0 as f64 * self.heard as f64 / row.calls.max(1) as f64;
        (time > 0.0 && row.calls > 0).then(|| Nanos(time.round() as u64))
    }
}

/// The mean over the ranks, or one rank's own, and then the mean use of the GPUs where they were read.
pub fn shares_over_time(watched: &Watched, launch: &Launch, only: Option<Rank>) -> Vec<Share> {
    let is_split = watched.heard().all(|(_, rank)| rank.waiting_ns.is_some());
    let (run, step) = (watched.extent(), watched.step_ns.0);
    let is_shown =
        |index: usize| (run.from_ns.0 / step.max(1)..run.to_ns.0.div_ceil(step.max(1))).contains(&(index as u64));
    // More points than this would only show the noise of sampling.
    let together = (run.length().0 / step.max(1) / MAX_POINTS + 1) as usize;
    let line = |part: usize| {
        let mut steps = std::collections::BTreeMap::<usize, (f64, f64)>::new();
        for (_, rank) in watched.heard().filter(|&(number, _)| only.is_none_or(|only| only == number)) {
            let parts = [
                &rank.collectives_percent,
                &rank.point_to_point_percent,
                &rank.waiting_percent,
                &rank.transfer_percent,
            ];
            for (index, &percent) in
                (rank.first_step..usize::MAX).zip(parts[part]).filter(|&(index, _)| is_shown(index))
            {
                let (sum, count) = steps.entry(index / together).or_default();
                (*sum, *count) = (*sum + f64::from(percent), *count + 1.0);
            }
        }
        let seconds = |index: usize| {
            ((index as f64 + 0.5) * together as f64 * step as f64).clamp(run.from_ns.0 as f64, run.to_ns.0 as f64) / 1e9
        };
        steps.into_iter().map(|(index, (sum, count))| (seconds(index), sum / count)).collect()
    };
    let gpu_use = launch.telemetry.history.kept().iter().filter_map(|sample| {
        let uses: Vec<f64> =
            sample.gpus.iter().flatten().filter_map(|reading| reading.utilisation_percent.map(f64::from)).collect();
        (!uses.is_empty() && (run.from_ns..=run.to_ns).contains(&sample.at_ns))
            .then(|| (sample.at_ns.0 as f64 / 1e9, uses.iter().sum::<f64>() / uses.len() as f64))
    });
    let [first, second] =
        if is_split { [("transfer", 3), ("waiting", 2)] } else { [("collectives", 0), ("point-to-point", 1)] };
    let lines = [(first.0, line(first.1)), (second.0, line(second.1)), ("GPU use", gpu_use.collect())];
    lines.into_iter().filter(|(_, points): &Share| !points.is_empty()).collect()
}
