//! What a benchmark took for a watched job's calls and messages.

use super::{Panel, Series, Source};
use crate::model::{CallRow, Job, LinkMatrix, Origin, Traffic, Watched};
use crate::stats::median;
use crate::units::Nanos;

/// The mean rank's time in transfers that a benchmark has too, and what they took there. Both are nanoseconds.
pub struct AgainstBenchmark {
    pub in_job: f64,
    pub in_benchmark: f64,
}

/// What a benchmark among the sources took for such a call. Between two of its sizes, that is on the line that joins them.
pub fn benchmark_time(panels: &[Panel], row: &CallRow) -> Option<Nanos> {
    let key = row.case()?.key;
    let is_alike = |series: &&Series| {
        let other = &series.first().key;
        series.origin != Origin::Watch
            && (other.workload, other.ranks) == (key.workload, key.ranks)
            // collscope cannot run Gloo, so any benchmark stands for the fabric.
            && (other.backend.library() == key.backend.library() || key.backend.library().is_none())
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
    let timed = panels.iter().flat_map(|panel| &panel.series).filter(is_alike);
    let timed = timed.filter_map(|series| Some((likeness(series), series.time_at(key.bytes)?)));
    timed.max_by_key(|&(likeness, _)| likeness).map(|(_, time)| time)
}

impl AgainstBenchmark {
    /// `None` unless there is a benchmark among the sources.
    pub fn of(watched: &Watched, job: &Job, sources: &[Source], panels: &[Panel]) -> Option<Self> {
        let benchmark = sources.iter().find(|source| source.profile.watched().is_none())?;
        let heard = watched.heard().count().max(1) as f64;
        let transfer = |row: &CallRow| row.total_ns.0.saturating_sub(row.waiting_ns.unwrap_or_default().0) as f64;
        let mut both = Self { in_job: 0.0, in_benchmark: 0.0 };
        for (row, time) in watched.calls.iter().filter_map(|row| Some((row, benchmark_time(panels, row)?))) {
            both.in_job += transfer(row);
            both.in_benchmark += time.0 as f64 * row.calls as f64 / heard;
        }
        let launch = benchmark.profile.latest_with_links();
        let links = launch.and_then(|launch| {
            let is_alike = |matrix: &&LinkMatrix| {
                matrix.backend.known().is_some_and(|backend| backend.is_nccl() == watched.is_mostly_nccl())
            };
            Some((&launch.job, launch.latest_links().into_iter().find(is_alike)?))
        });
        if let Some(time) =
            links.and_then(|(links_job, matrix)| time_on_links(&watched.traffic, job, matrix, links_job))
        {
            both.in_job += watched.calls.iter().filter(|row| row.is_point_to_point()).map(transfer).sum::<f64>();
            both.in_benchmark += time / heard;
        }
        Some(both)
    }
}

/// Of all messages together, on the benchmark's typical link within a host or between hosts.
fn time_on_links(traffic: &[Traffic], job: &Job, matrix: &LinkMatrix, links_job: &Job) -> Option<f64> {
    let typical = |is_within_host: bool| {
        let links = || {
            matrix
                .links
                .iter()
                .filter(|link| (links_job.host_name(link.from) == links_job.host_name(link.to)) == is_within_host)
        };
        Some((
            median(links().map(|link| link.latency_ns))?,
            matrix.bandwidth(median(links().map(crate::model::Link::time))?),
        ))
    };
    let classes = [false, true].map(typical);
    let time = |pair: &Traffic| {
        let (latency, rate) = classes[usize::from(job.host_name(pair.from_rank) == job.host_name(pair.to_rank))]?;
        Some(pair.messages as f64 * latency.0 as f64 + pair.bytes.0 as f64 / rate.0)
    };
    traffic.iter().filter(|pair| pair.from_rank != pair.to_rank).map(time).sum()
}
