//! A comparison as a report. Its first line is the answer.

use super::document::{Block, Table, cell, section};
use super::profile::headline_cells;
use crate::analysis::{Comparison, Duel, Outcome, Scale};
use crate::text::{abridged, joined};

const LAUNCH_NOTE: &str = "Note: times by size are geometric means over launches; peak and latency are as in each side's report, or its last repeat.";

pub fn answer(comparison: &Comparison, gate: Option<f64>) -> Vec<Block> {
    let sentence = |duel: &Duel| {
        if comparison.duels.len() > 1 {
            format!("{} ({}).", duel.sentence(), duel.name(&comparison.duels))
        } else {
            format!("{}.", duel.sentence())
        }
    };
    let mut blocks: Vec<Block> = comparison.duels.iter().map(sentence).map(Block::Paragraph).collect();
    blocks.extend(gate.map(|percent| Block::Paragraph(gate_verdict(comparison, percent))));
    blocks.extend(section("Cautions", [Block::List(comparison.cautions.clone())]));
    blocks
}

pub fn document(comparison: &Comparison, gate: Option<f64>) -> Vec<Block> {
    let mut blocks = answer(comparison, gate);
    blocks.extend(comparison.duels.iter().flat_map(|duel| section(&duel.title(), details(duel))));
    let changes = comparison
        .differences
        .iter()
        .map(|change| vec![change.what.clone(), change.base.clone(), change.candidate.clone()]);
    blocks.extend(section("What differed", Table::block(&["", "base", "candidate"], 3, changes)));
    let scale = |scale: &Scale| {
        let ratio = scale.peak_ratio.map(|ratio| format!("{ratio:.2}x"));
        vec![
            scale.workload.to_string(),
            scale.backend.clone(),
            scale.ranks.to_string(),
            cell(scale.peak_gb_s),
            cell(ratio),
            cell(scale.latency_ns),
            cell(scale.latency_bytes),
        ]
    };
    let header = ["workload", "backend", "ranks", "peak", "of the first", "latency", "at"];
    blocks.extend(section("Scaling", Table::block(&header, 2, comparison.scaling.iter().map(scale))));
    blocks
}

fn gate_verdict(comparison: &Comparison, percent: f64) -> String {
    let slower = |(duel, outcome): (&Duel, &Outcome)| {
        format!(
            "{} at {} (+{:.0}%)",
            duel.name(&comparison.duels),
            outcome.bytes,
            100.0 * (outcome.slowdown().unwrap_or(1.0) - 1.0)
        )
    };
    let regressions: Vec<String> = comparison.regressions(percent).map(slower).collect();
    let undecided = comparison
        .duels
        .iter()
        .flat_map(|duel| &duel.outcomes)
        .filter(|outcome| outcome.interval.is_some_and(|(_, high)| high > 1.0 + percent / 100.0))
        .count();
    match comparison.breakage {
        Some(reason) => format!("Gate FAILED: the candidate {reason}."),
        None if !regressions.is_empty() => {
            format!("Gate FAILED: more than {percent}% slower in {}.", abridged(&regressions))
        }
        None if undecided > 0 => format!(
            "Gate passed: nothing is shown to be more than {percent}% slower, though at {undecided} of the sizes the noise could hide that."
        ),
        None => format!("Gate passed: nothing is more than {percent}% slower."),
    }
}

fn details(duel: &Duel) -> Vec<Block> {
    let side = |(role, sweep): (&str, &crate::analysis::Sweep)| {
        [vec![role.to_owned(), sweep.label.clone()], headline_cells(&sweep.series).into()].concat()
    };
    let sides = Table::block(
        &["", "", "peak", "at", "half peak", "latency", "at"],
        2,
        [("base", &duel.base), ("candidate", &duel.candidate)].map(side),
    );
    let crossovers: Vec<String> =
        duel.crossovers().iter().map(|(low, high)| format!("between {low} and {high}")).collect();
    let crossing =
        (!crossovers.is_empty()).then(|| Block::Paragraph(format!("The lead changes {}.", joined(crossovers, ", "))));
    let row = |outcome: &Outcome| {
        vec![
            outcome.bytes.to_string(),
            outcome.base.to_string(),
            outcome.candidate.to_string(),
            format!("{:.2}", outcome.ratio),
            cell(outcome.interval_text()),
            outcome.verdict_text(),
        ]
    };
    let sizes =
        Table::block(&["size", "base", "candidate", "ratio", "interval", "verdict"], 0, duel.outcomes.iter().map(row));
    [sides, crossing, sizes, duel.rests_on_launches().then(|| Block::Paragraph(LAUNCH_NOTE.into()))]
        .into_iter()
        .flatten()
        .collect()
}
