//! The parts of a report on a watched job.

use super::document::{Block, Table, cell, section};
use crate::analysis::{Analysis, GpuUse, JobTime, Source, benchmark_time};
use crate::model::{CallRow, Job, Watched};
use crate::text::{counted, percent};
use crate::units::Nanos;

/// How many calls and ranks a summary lists, and a whole report.
pub const FEW: usize = 8;
pub const MANY: usize = 100;

/// For each watched job among the sources.
pub fn blocks(analysis: &Analysis, most: usize) -> Vec<Block> {
    let jobs: Vec<(&Source, &Watched)> =
        analysis.sources.iter().filter_map(|source| Some((source, source.profile.watched()?))).collect();
    let describe = |&(source, watched): &(&Source, &Watched)| {
        let (time, job) = (JobTime::of(watched), &source.launch().job);
        let of = if jobs.len() > 1 { format!(" in {}", source.name) } else { String::new() };
        [
            section(
                &format!("Where the time went{of}"),
                [Block::Paragraph(time.sentence())].into_iter().chain(waiting(&time, job)),
            ),
            section(&format!("Calls by total time{of}"), calls(analysis, watched, &time, most)),
            section(&format!("Ranks, the busiest first{of}"), ranks(source, watched, most)),
            section(&format!("Messages, the largest total first{of}"), traffic(watched, job, most)),
        ]
    };
    jobs.iter().filter(|(_, watched)| watched.heard().next().is_some()).flat_map(describe).flatten().collect()
}

fn waiting(time: &JobTime, job: &Job) -> Option<Block> {
    let last = time
        .last
        .map(|(rank, share)| format!(" Most often that was {}, in {} of them.", job.locate(&[rank]), percent(share)));
    let words =
        format!("It waited {} for the last rank to arrive in collectives.{}", time.waiting, last.unwrap_or_default());
    (time.waiting > Nanos(0)).then_some(Block::Paragraph(words))
}

fn rest(count: usize, most: usize, noun: &str) -> Option<Block> {
    (count > most).then(|| {
        Block::Paragraph(format!("report --format json has the {}.", counted(count - most, &format!("other {noun}"))))
    })
}

fn calls(analysis: &Analysis, watched: &Watched, time: &JobTime, most: usize) -> impl Iterator<Item = Block> {
    let has_benchmark = analysis.sources.iter().any(|source| source.profile.watched().is_none());
    let row = |row: &CallRow| {
        let mut cells = vec![
            row.function.clone(),
            cell(row.site.as_ref()),
            cell(row.communicator.as_ref()),
            cell(row.size_text()),
            row.calls_per_rank().to_string(),
            time.of_callers(row, row.total_ns).to_string(),
            percent(time.share_of(time.of_callers(row, row.total_ns))),
            cell(row.waiting_ns.map(|waiting| time.of_callers(row, waiting))),
            cell(time.of_one_call(row)),
            cell(row.case().and_then(|case| case.busbw())),
        ];
        cells.extend(has_benchmark.then(|| cell(benchmark_time(analysis, row))));
        cells
    };
    let header =
        ["call", "site", "communicator", "size", "calls", "total", "share", "waiting", "a call", "busbw", "benchmark"];
    let table = Table::block(
        &header[..header.len() - usize::from(!has_benchmark)],
        3,
        watched.calls.iter().take(most).map(row),
    );
    table.into_iter().chain(rest(watched.calls.len(), most, "row"))
}

fn ranks(source: &Source, watched: &Watched, most: usize) -> impl Iterator<Item = Block> {
    let (ranks, job) = (watched.busiest_first(), &source.launch().job);
    let mut header = vec!["rank", "collectives", "point-to-point", "elsewhere", "arrives last", "calls"];
    header.extend(GpuUse::HEADER.iter().filter(|_| job.ranks.iter().any(|rank| rank.gpu.is_some())));
    let rows = ranks.iter().take(most).map(|&(number, rank)| {
        let [collectives, point_to_point] = rank.shares().map(percent);
        let of_calls = [
            job.locate(&[number]),
            collectives,
            point_to_point,
            percent(rank.outside_calls()),
            cell(rank.last_share().map(percent)),
            rank.calls.to_string(),
        ];
        let of_gpu = GpuUse::of(source, number).map(|gpu| gpu.cells()).unwrap_or_default().map(cell);
        of_calls.into_iter().chain(of_gpu).take(header.len()).collect()
    });
    Table::block(&header, 1, rows).into_iter().chain(rest(ranks.len(), most, "rank"))
}

fn traffic(watched: &Watched, job: &Job, most: usize) -> impl Iterator<Item = Block> {
    let rows = watched.traffic.iter().take(most).map(|pair| {
        vec![
            job.locate(&[pair.from_rank]),
            job.locate(&[pair.to_rank]),
            pair.messages.to_string(),
            pair.bytes.to_string(),
        ]
    });
    let table = Table::block(&["from", "to", "messages", "total"], 2, rows);
    table.into_iter().chain(rest(watched.traffic.len(), most, "pair"))
}
