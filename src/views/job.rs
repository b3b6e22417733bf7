//! A watched job: where its time went, its calls, its ranks and its messages.

use super::charts;
use super::document::{Block, Detail, section};
use super::table::{Cell, Table, Tone};
use crate::analysis::{Analysis, GpuUse, JobTime, Source, benchmark_time};
use crate::model::{CallRow, Job, Traffic, Watched, WatchedRank};
use crate::text::{joined, percent};
use crate::units::{Nanos, Rank};

pub const CALLS: &str = "Calls by total time";
pub const RANKS: &str = "Ranks, the busiest first";

/// For each watched job among the sources.
pub fn blocks(analysis: &Analysis, detail: Detail) -> Vec<Block> {
    let jobs: Vec<(&Source, &Watched)> =
        analysis.sources.iter().filter_map(|source| Some((source, source.profile.watched()?))).collect();
    // With several jobs the comparison is the answer, and each job's own tables only add to it.
    let detail = if jobs.len() > 1 && detail == Detail::Usual { Detail::Summary } else { detail };
    let has_tables = detail == Detail::All || !analysis.has_many_files();
    let mut blocks = Vec::new();
    for &(source, watched) in jobs.iter().filter(|(_, watched)| watched.heard().next().is_some()) {
        let (time, job) = (JobTime::of(watched), &source.launch().job);
        let of = if jobs.len() > 1 { format!(" in {}", source.name) } else { String::new() };
        let chart =
            (jobs.len() == 1).then(|| charts::shares(analysis, watched, None)).filter(|chart| !chart.lines.is_empty());
        let said = [Block::Paragraph(sentence(watched, &time, job)), Block::Charts(Vec::from_iter(chart))];
        blocks.extend(section(&format!("Where the time went{of}"), said));
        if !has_tables {
            continue;
        }
        let calls = calls(analysis, &time, &watched.calls).shortened(detail, "row");
        blocks.extend(section(&format!("{CALLS}{of}"), calls));
        let ranks = ranks(source, watched, watched.busiest_first()).shortened(detail, "rank");
        blocks.extend(section(&format!("{RANKS}{of}"), ranks));
        blocks.extend(section(
            &format!("Messages, the largest total first{of}"),
            traffic(watched, job).shortened(detail, "pair"),
        ));
    }
    blocks
}

/// What the time in no call is called.
pub fn outside(watched: &Watched) -> &'static str {
    if watched.is_mostly_nccl() { "outside NCCL" } else { "outside MPI" }
}

fn sentence(watched: &Watched, time: &JobTime, job: &Job) -> String {
    let mut sentence = format!(
        "Of {}, the mean rank spent {} in collectives, {} in point-to-point calls and {} {}.",
        time.span,
        percent(time.collectives),
        percent(time.point_to_point),
        percent(time.outside_calls()),
        outside(watched)
    );
    if time.waiting > Nanos(0) {
        sentence = format!("{sentence} It waited {} for the last rank to arrive in collectives.", time.waiting);
    }
    joined([sentence].into_iter().chain(last_to_arrive(time, job)), " ")
}

pub fn last_to_arrive(time: &JobTime, job: &Job) -> Option<String> {
    time.last
        .map(|(rank, share)| format!("Last in {} of the sampled collectives: {}.", percent(share), job.locate(&[rank])))
}

pub fn calls<'a>(
    analysis: &'a Analysis,
    time: &'a JobTime,
    rows: impl IntoIterator<Item = &'a CallRow>,
) -> Table<'a, &'a CallRow> {
    let has_benchmark = analysis.sources.iter().any(|source| source.profile.watched().is_none());
    Table::of(rows)
        .words("call", |row| row.function.clone())
        .numbers("size", |row| row.size_text())
        .numbers("calls", |row| row.calls_per_rank().to_string())
        .numbers("total", |row| Cell::toned(time.of_callers(row, row.total_ns), Tone::Strong))
        .numbers("share", |row| percent(time.share_of(time.of_callers(row, row.total_ns))))
        .numbers("waiting", |row| row.waiting_ns.map(|waiting| time.of_callers(row, waiting)))
        .numbers("a call", |row| time.of_one_call(row))
        .numbers("benchmark", move |row| has_benchmark.then(|| benchmark_time(analysis, row)))
        .if_any()
        .numbers("busbw", |row| row.case().and_then(|case| case.busbw()))
        .words("communicator", |row| row.communicator.clone())
        .words("site", |row| row.site.clone())
}

/// A rank's number, and its totals.
pub type RankRow<'a> = (Rank, &'a WatchedRank);

pub fn ranks<'a>(source: &'a Source, watched: &Watched, rows: Vec<RankRow<'a>>) -> Table<'a, RankRow<'a>> {
    let gpu = |&(number, _): &RankRow| GpuUse::of(source, number);
    let throttled = |gpu: GpuUse| match &gpu.throttled_by[..] {
        [] => gpu.sm_clock_mhz.map(|_| "no".into()),
        reasons => Some(format!("{} ({})", percent(gpu.throttled_share), joined(reasons, ", "))),
    };
    Table::of(rows)
        .numbers("rank", |&(number, _)| number)
        .words("host", |&(number, _)| source.launch().job.host_name(number).map(String::from))
        .numbers(outside(watched), |(_, rank)| Cell::toned(percent(rank.outside_calls()), Tone::Strong))
        .numbers("collectives", |(_, rank)| percent(rank.shares()[0]))
        .numbers("point-to-point", |(_, rank)| percent(rank.shares()[1]))
        .numbers("arrives last", |(_, rank)| rank.last_share().map(percent))
        .numbers("GPU", move |row| Some(gpu(row)?.gpu))
        .if_any()
        .numbers("use", move |row| Some(format!("{}%", gpu(row)?.utilisation_percent?)))
        .if_any()
        .numbers("clock", move |row| Some(format!("{} MHz", gpu(row)?.sm_clock_mhz?)))
        .if_any()
        .numbers("throttled", move |row| throttled(gpu(row)?))
        .if_any()
        .numbers("calls", |(_, rank)| rank.calls)
        .words("doing", |(_, rank)| rank.doing.clone())
}

fn traffic<'a>(watched: &'a Watched, job: &'a Job) -> Table<'a, &'a Traffic> {
    Table::of(&watched.traffic)
        .words("from", |pair| job.locate(&[pair.from_rank]))
        .words("to", |pair| job.locate(&[pair.to_rank]))
        .numbers("messages", |pair| pair.messages)
        .numbers("total", |pair| pair.bytes)
}
