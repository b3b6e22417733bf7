//! Tables for what only some runs have: each group's own time, and overlap.

use super::document::{Block, Table, cell, section};
use crate::analysis::{Analysis, Panel, Series};
use crate::model::{Case, Phase};
use crate::text::counted;

const MAX_GROUPS_LISTED: usize = 16;

/// At the largest size of each curve that has several groups.
pub fn groups(analysis: &Analysis, panel: &Panel) -> Vec<Block> {
    let table = |series: &Series| {
        let case = series.measured().next_back()?;
        let found = analysis.sources[series.source].per_rank(case)?;
        let groups = found.group_times();
        let fastest = groups.last()?.1;
        let rows = groups.iter().take(MAX_GROUPS_LISTED).map(|&(members, time)| {
            vec![
                found.launch.job.locate(members),
                time.to_string(),
                cell(case.busbw_at(time)),
                format!("{:.2}x", time.ratio_to(fastest)),
            ]
        });
        let some = if groups.len() > MAX_GROUPS_LISTED {
            format!("slowest {MAX_GROUPS_LISTED} of the ")
        } else {
            String::new()
        };
        let caption = format!("The {some}{} of {}:", counted(groups.len(), "group"), case.key.label());
        Some([Block::Paragraph(caption), Table::block(&["group", "time", "busbw", "over the best"], 1, rows)?])
    };
    panel.series.iter().filter_map(table).flatten().collect()
}

/// Every overlapped case of the panel.
pub fn overlap(panel: &Panel) -> Option<Block> {
    let row = |series: &Series, case: &Case| {
        let (overlap, alone) =
            (case.overlap()?, |phase| cell(case.per_rank.phase(phase).and_then(|ranks| ranks.iter().max())));
        Some(vec![
            series.label.clone(),
            case.key.bytes.to_string(),
            alone(Phase::CollectiveAlone),
            alone(Phase::ComputeAlone),
            cell(case.per_rank.median_ns.iter().max()),
            format!("{}%", overlap.hidden_percent),
            format!("{:.2}x", overlap.collective_slowdown),
            format!("{:.2}x", overlap.compute_slowdown),
        ])
    };
    let rows = panel.series.iter().flat_map(|series| series.measured().filter_map(move |case| row(series, case)));
    let header = [
        "backend",
        "size",
        "collective alone",
        "kernel alone",
        "together",
        "hidden",
        "collective slowed",
        "kernel slowed",
    ];
    Table::block(&header, 1, rows)
}

/// A line for each overlapped curve, at its largest size.
pub fn overlap_summary(analysis: &Analysis) -> Vec<Block> {
    let line = |series: &Series| {
        let case = series.measured().next_back()?;
        Some(format!("{}: {}.", case.key.label(), case.overlap()?))
    };
    section("Overlap", [Block::List(analysis.panels.iter().flat_map(|panel| &panel.series).filter_map(line).collect())])
}
