//! Where a watched job's time went.

use super::{Analysis, Series};
use crate::model::{CallRow, Launch, Origin, Watched};
use crate::units::{Nanos, Rank};

/// A rank that arrives last in fewer of its collectives is not worth naming.
const OFTEN: f64 = 0.2;

/// The mean rank's time.
pub struct JobTime {
    pub span: Nanos,
    pub collectives: f64,
    pub point_to_point: f64,
    /// The part of its time in collectives in which it waited for the last rank to arrive.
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
        let mean = |part: usize| watched.heard().map(|(_, rank)| rank.shares()[part]).sum::<f64>() / heard;
        let lasts = watched
            .heard()
            .filter_map(|(number, rank)| Some((number, rank.last_share().filter(|&share| share >= OFTEN)?)));
        let span = Nanos((watched.heard().map(|(_, rank)| rank.span_ns.0 as f64).sum::<f64>() / heard) as u64);
        Self {
            span,
            heard: heard as usize,
            whole: span.max(Nanos(watched.calls.iter().fold(1, |sum, row| row.total_ns.0.saturating_add(sum)))),
            collectives: mean(0),
            point_to_point: mean(1),
            waiting: Nanos(
                watched.calls.iter().filter_map(|row| row.waiting_ns).fold(0, |sum, time| time.0.saturating_add(sum)),
            ),
            last: lasts.max_by(|a, b| a.1.total_cmp(&b.1)),
        }
    }

    pub fn outside_calls(&self) -> f64 {
        (1.0 - self.collectives - self.point_to_point).max(0.0)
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
        (time > 0.0).then(|| Nanos(time.round() as u64))
    }
}

/// The mean over the ranks, or one rank's own, and then the mean use of the GPUs where they were read.
pub fn shares_over_time(watched: &Watched, launch: &Launch, only: Option<Rank>) -> Vec<Share> {
    let line = |part: usize| {
        let mut steps = std::collections::BTreeMap::<usize, (f64, f64)>::new();
        for (_, rank) in watched.heard().filter(|&(number, _)| only.is_none_or(|only| only == number)) {
            for (offset, &percent) in [&rank.collectives_percent, &rank.point_to_point_percent][part].iter().enumerate()
            {
                let (sum, count) = steps.entry(rank.first_step.saturating_add(offset)).or_default();
                (*sum, *count) = (*sum + f64::from(percent), *count + 1.0);
            }
        }
        steps
            .into_iter()
            .map(|(step, (sum, count))| ((step as f64 + 0.5) * watched.step_ns.0 as f64 / 1e9, sum / count))
            .collect()
    };
    let gpu_use = launch.telemetry.history.kept().iter().filter_map(|sample| {
        let uses: Vec<f64> =
            sample.gpus.iter().flatten().filter_map(|reading| reading.utilisation_percent.map(f64::from)).collect();
        (!uses.is_empty()).then(|| (sample.at_ns.0 as f64 / 1e9, uses.iter().sum::<f64>() / uses.len() as f64))
    });
    let lines = [("collectives", line(0)), ("point-to-point", line(1)), ("GPU use", gpu_use.collect())];
    lines.into_iter().filter(|(_, points): &Share| !points.is_empty()).collect()
}

/// What a benchmark among the sources took for such a call. Between two of its sizes, that is on the line that joins them.
pub fn benchmark_time(analysis: &Analysis, row: &CallRow) -> Option<Nanos> {
    let key = row.case()?.key;
    let is_alike = |series: &&Series| {
        let other = &series.first().key;
        series.origin != Origin::Watch
            && (other.workload, other.ranks, other.backend.library())
                == (key.workload, key.ranks, key.backend.library())
    };
    let likeness = |series: &Series| {
        let other = &series.first().key;
        (
            other.groups == key.groups,
            other.backend == key.backend,
            series.at(key.bytes).is_some(),
            other.dtype == key.dtype,
            other.op == key.op,
        )
    };
    let timed = analysis.panels.iter().flat_map(|panel| &panel.series).filter(is_alike);
    let timed = timed.filter_map(|series| Some((likeness(series), series.time_at(key.bytes)?)));
    timed.max_by_key(|&(likeness, _)| likeness).map(|(_, time)| time)
}
