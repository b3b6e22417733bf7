//! A benchmark's results: each curve's headline figures, and every size.

use std::collections::BTreeMap;

use super::document::{Block, Detail, section};
use super::links;
use super::table::{Cell, Table, Tone, times};
use crate::analysis::{Analysis, Ceiling, Panel, Series};
use crate::model::{Backend, Case, CaseKey, Check, Origin, Severity};
use crate::text::{counted, joined};
use crate::units::{Bandwidth, Bytes, Nanos};

const MAX_GROUPS_LISTED: usize = 16;
const TINY: Bytes = Bytes(1024);

/// One curve of a panel.
#[derive(Clone, Copy)]
pub struct Curve<'a> {
    pub panel: &'a Panel,
    pub series: &'a Series,
    hue: usize,
}

impl Curve<'_> {
    fn name(&self) -> Cell {
        Cell::toned(self.series.label.as_str(), Tone::Series(self.hue))
    }
}

pub fn curves(panel: &Panel) -> impl Iterator<Item = Curve<'_>> {
    panel.series.iter().zip(panel.hues()).map(move |(series, hue)| Curve { panel, series, hue })
}

/// The time of a curve's smallest size. Where that is no tiny message, the size is said too.
pub fn latency((time, size): (Nanos, Bytes)) -> Cell {
    if size <= TINY { time.into() } else { format!("{time} at {size}").into() }
}

/// Adds the figures that sum up each row's curve.
pub fn with_headlines<'a, Row: 'a>(
    table: Table<'a, Row>,
    series: fn(&Row) -> &Series,
    ceiling: impl Fn(&Series) -> Option<Bandwidth> + 'a,
) -> Table<'a, Row> {
    let peak = |series: &Series| series.peak().map(|(rate, _)| format!("{rate:>9} {}", series.rate_metric()));
    table
        .numbers("sustained peak", move |row| Cell::toned(peak(series(row)), Tone::Strong))
        .numbers("at size", move |row| series(row).peak().map(|(_, size)| size))
        .numbers("ceiling", move |row| ceiling(series(row)))
        .if_any()
        .numbers("latency", move |row| series(row).latency().map(latency))
        .numbers("half peak", move |row| series(row).half_peak())
        .numbers("burst", move |row| series(row).burst().map(|(rate, size)| format!("{rate} at {size}")))
        .if_any()
}

pub fn headlines<'a>(analysis: &'a Analysis, curves: impl Iterator<Item = Curve<'a>>) -> Table<'a, Curve<'a>> {
    let table = Table::of(curves).words("workload", |curve| curve.panel.name.clone()).words("backend", Curve::name);
    with_headlines(table, |curve| curve.series, |series| analysis.ceiling(series).map(|ceiling| ceiling.rate))
}

pub fn figures(analysis: &Analysis, detail: Detail) -> Vec<Block> {
    let is_measured = |curve: &Curve| curve.series.origin != Origin::Watch && curve.series.latency().is_some();
    let all = || analysis.panels.iter().flat_map(curves).filter(is_measured);
    if analysis.has_many_files() && detail != Detail::All {
        return section("Sustained peak and latency, over all runs", spread_over_runs(analysis, all()));
    }
    // Each ceiling once, with the highest peak that is compared with it.
    let mut ceilings: BTreeMap<String, (Ceiling, f64)> = BTreeMap::new();
    for (ceiling, series) in all().filter_map(|curve| Some((analysis.ceiling(curve.series)?, curve.series))) {
        let (_, peak) =
            ceilings.entry(format!("{} {}", ceiling.rate, ceiling.explanation(None))).or_insert((ceiling, 0.0));
        *peak = series.peak().map_or(*peak, |(rate, _)| peak.max(rate.0));
    }
    let explained = ceilings.into_values().map(|(ceiling, peak)| {
        Block::Paragraph(format!("The ceiling of {} is {}.", ceiling.rate, ceiling.explanation(Some(Bandwidth(peak)))))
    });
    let table = headlines(analysis, all()).block();
    section("Headline figures", table.into_iter().chain(explained).chain(links::classes(analysis)))
}

/// One row for all runs of the same curve.
fn spread_over_runs<'a>(analysis: &Analysis, curves: impl Iterator<Item = Curve<'a>>) -> Vec<Block> {
    let mut alike: BTreeMap<CaseKey, Vec<&Series>> = BTreeMap::new();
    for Curve { series, .. } in curves {
        alike.entry(series.first().key.without_size()).or_default().push(series);
    }
    let peak = |series: &Series| series.peak().map(|(rate, _)| rate);
    for runs in alike.values_mut() {
        runs.sort_by(|a, b| peak(a).unwrap_or_default().0.total_cmp(&peak(b).unwrap_or_default().0));
    }
    let file = |series: &Series| {
        let source = &analysis.sources[series.source];
        let joined_file = series.first().launch.and_then(|launch| source.profile.launch(launch).file.clone());
        joined_file.unwrap_or_else(|| source.name.clone())
    };
    let median_latency = |runs: &[&Series]| {
        let mut all: Vec<(Nanos, Bytes)> = runs.iter().filter_map(|series| series.latency()).collect();
        all.sort_unstable();
        all.get(all.len() / 2).copied().map(latency)
    };
    let table = Table::of(alike)
        .words("workload", |(key, _)| key.curve_label())
        .numbers("ranks", |(key, _)| key.ranks)
        .numbers("runs", |(_, runs)| runs.len())
        .numbers("lowest", |(_, runs)| peak(runs[0]))
        .numbers("median", |(_, runs)| peak(runs[runs.len() / 2]))
        .numbers("highest", |(_, runs)| peak(runs[runs.len() - 1]))
        .words("", |(_, runs)| peak(runs[0]).map(|_| runs[0].rate_metric().to_string()))
        .numbers("median latency", |(_, runs)| median_latency(runs))
        .words("the lowest is in", |(_, runs)| peak(runs[0]).map(|_| file(runs[0])));
    let hint = Block::Paragraph("report --all has every run and size.".into());
    table.block().map(|table| vec![table, hint]).unwrap_or_default()
}

/// A curve's result at one size, if it has that size.
pub type CaseRow<'a> = (Curve<'a>, Option<&'a Case>);

fn spread(case: &Case) -> Option<String> {
    case.spread().map(|spread| format!("±{:.*}%", usize::from(spread < 0.0995), 100.0 * spread))
}

fn with_results<'a>(table: Table<'a, CaseRow<'a>>) -> Table<'a, CaseRow<'a>> {
    fn of<T>(value: fn(&Case) -> Option<T>) -> impl Fn(&CaseRow) -> Option<T> {
        move |(_, case)| case.and_then(value)
    }
    let check = |case: &Case| match case.check {
        Check::Passed => Some(Cell::toned(case.check.to_string(), Tone::Good)),
        Check::Unchecked => None,
        Check::Failed => Some(Cell::toned("FAILED", Tone::Trouble(Severity::Error))),
    };
    let phases = |case: &Case| {
        // The ring's hops have a view of their own.
        let phases = case.per_rank.phases.iter().filter(|_| case.key.backend != Backend::Ring);
        let times = phases.filter_map(|phase| Some(format!("{} {}", phase.phase, phase.time_ns.iter().max()?)));
        Some(joined(times, ", ")).filter(|times| !times.is_empty())
    };
    table
        .numbers("time", of(|case| case.time_ns))
        .numbers("hidden", of(|case| Some(format!("{}%", case.overlap()?.hidden_percent))))
        .if_any()
        .numbers("collective slowed", of(|case| Some(times(case.overlap()?.collective_slowdown))))
        .if_any()
        .numbers("kernel slowed", of(|case| Some(times(case.overlap()?.compute_slowdown))))
        .if_any()
        .numbers("95% CI", of(spread))
        .if_any()
        .numbers("busbw", of(Case::busbw))
        .words("algorithm", of(|case| case.algorithm.clone()))
        .if_any()
        .numbers("algbw", of(Case::algbw))
        .numbers("min", of(|case| case.min_ns))
        .if_any()
        .numbers("p99", of(|case| case.p99_ns))
        .if_any()
        .numbers("check", of(check))
        .numbers("samples", of(|case| case.samples))
        .if_any()
        .words("phases, slowest rank", of(phases))
        .if_any()
}

fn sizes(curve: Curve<'_>) -> impl Iterator<Item = CaseRow<'_>> {
    curve.series.cases.iter().map(move |(_, case)| (curve, Some(case.as_ref())))
}

fn size((_, case): &CaseRow) -> Option<Bytes> {
    case.map(|case| case.key.bytes)
}

/// A row for each size.
pub fn of_curve(curve: Curve<'_>) -> Table<'_, CaseRow<'_>> {
    with_results(Table::of(sizes(curve)).numbers("size", size))
}

/// A row for each curve.
pub fn at_size(panel: &Panel, size: Bytes) -> Table<'_, CaseRow<'_>> {
    let rows = curves(panel).map(|curve| (curve, curve.series.at(size).map(|(_, case)| case.as_ref())));
    with_results(Table::of(rows).words("backend", |(curve, _)| curve.name()))
}

/// Every curve at every size, and what a reader must know about them.
pub fn cases(analysis: &Analysis, panel: &Panel) -> Vec<Block> {
    let rows = curves(panel).flat_map(sizes).filter(|(_, case)| case.is_some_and(Case::has_result));
    let table = Table::of(rows).words("backend", |(curve, _)| curve.name()).numbers("size", size);
    let Some(table) = with_results(table).block() else { return Vec::new() };
    let groups = panel.series.iter().filter_map(|series| groups(analysis, series)).flatten();
    let remarks = panel.remarks().into_iter().map(|remark| Block::Paragraph(format!("Note: {remark}.")));
    [table].into_iter().chain(groups).chain(remarks).collect()
}

/// Each group's own time at the largest size, where the curve has several groups.
fn groups(analysis: &Analysis, series: &Series) -> Option<[Block; 2]> {
    let case = series.measured().next_back()?;
    let found = analysis.sources[series.source].per_rank(case)?;
    let groups = found.group_times();
    let fastest = groups.last()?.1;
    let table = Table::of(groups.iter().copied().take(MAX_GROUPS_LISTED))
        .words("group", |(members, _)| found.launch.job.locate(members))
        .numbers("time", |&(_, time)| time)
        .numbers("busbw", |&(_, time)| case.busbw_at(time))
        .numbers("over the best", |(_, time)| times(time.ratio_to(fastest)));
    let some =
        if groups.len() > MAX_GROUPS_LISTED { format!("slowest {MAX_GROUPS_LISTED} of the ") } else { String::new() };
    let caption = format!("The {some}{} of {}:", counted(groups.len(), "group"), case.key.label());
    Some([Block::Paragraph(caption), table.block()?])
}

/// A line for each overlapped curve, at its largest size.
pub fn overlap(analysis: &Analysis) -> Vec<Block> {
    let line = |series: &Series| {
        let case = series.measured().next_back()?;
        Some(format!("{}: {}.", case.key.label(), case.overlap()?))
    };
    section("Overlap", [Block::List(analysis.panels.iter().flat_map(|panel| &panel.series).filter_map(line).collect())])
}
