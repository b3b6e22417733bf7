//! Figures across runs: from night to night, and from one rank count to the next.

use super::charts;
use super::document::{Block, section};
use super::table::{Cell, Table, Tone};
use crate::analysis::{ScalingCurve, Trend};

const MAX_CHARTS: usize = 40;
const LONGEST_BAR: f64 = 40.0;

pub fn table(trends: &[Trend]) -> Table<'_, &Trend> {
    Table::of(trends)
        .words("figure", |trend| trend.figure.clone())
        .numbers("runs", |trend| trend.points.len())
        .numbers("latest", |trend| trend.points.last().map(|point| trend.unit.show(point.value)))
        .words("last change", |trend| match trend.steps.last() {
            Some(step) => trend.describe(step).into(),
            None => Cell::toned("none beyond the noise", Tone::Muted),
        })
}

/// The latest first.
pub fn changes(trend: &Trend) -> Vec<String> {
    trend
        .steps
        .iter()
        .rev()
        .map(|step| format!("{} {}. {}.", trend.figure, trend.describe(step), step.what_else()))
        .collect()
}

pub fn blocks(trends: &[Trend]) -> Vec<Block> {
    let changes = Block::List(trends.iter().flat_map(changes).collect());
    let charts = Block::charts(trends.iter().take(MAX_CHARTS).map(charts::trend));
    section("Trend", [Some(changes), table(trends).block(), Some(charts)].into_iter().flatten())
}

/// With a bar for each rank count, so that the plot survives in a terminal and in Markdown.
pub fn scaling(curves: &[ScalingCurve]) -> Vec<Block> {
    let plot = |curve: &ScalingCurve| {
        let highest = curve.points.iter().map(|(_, rate)| rate.0).fold(f64::MIN_POSITIVE, f64::max);
        let rate = |ranks: usize| curve.points.iter().find(|&&(other, _)| other == ranks).map(|&(_, rate)| rate);
        let bar = |ranks| "█".repeat((LONGEST_BAR * rate(ranks).unwrap_or_default().0 / highest).round() as usize);
        let table = Table::of(curve.latencies.iter().copied())
            .numbers("ranks", |&(ranks, _)| ranks)
            .numbers("latency", |&(_, latency)| latency)
            .numbers("peak busbw", |&(ranks, _)| rate(ranks))
            .words("", |&(ranks, _)| bar(ranks));
        [Some(Block::Paragraph(format!("{}.", curve.sentence()))), table.block()]
    };
    let charts = Block::charts(curves.iter().take(MAX_CHARTS).flat_map(charts::scaling));
    section("Bandwidth against ranks", curves.iter().flat_map(plot).flatten().chain([charts]))
}
