//! A comparison as a report. Its first line is the answer.

use super::document::{Block, Table, cell, section};
use super::profile::headline_cells;
use crate::analysis::{Comparison, Duel, Outcome, Scale};
use crate::stats::median_of;
use crate::text::{abridged, counted, joined};

const REPEATS_NOTE: &str =
    "Note: times by size are geometric means over a log's repeats; peak and latency are of its last.";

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
    blocks.extend(context(comparison));
    blocks
}

/// What differed between the runs, and how they scale.
pub fn context(comparison: &Comparison) -> Vec<Block> {
    let changes = comparison
        .differences
        .iter()
        .map(|change| vec![change.what.clone(), change.base.clone(), change.candidate.clone()]);
    let mut blocks = section("What differed", Table::block(&["", "base", "candidate"], 3, changes));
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
    let header = ["workload", "backend", "ranks", "peak", "of the first", "latency", "of size"];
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
    match comparison.breakage {
        Some(reason) => format!("Gate FAILED: the candidate {reason}."),
        None if !regressions.is_empty() => {
            format!("Gate FAILED: more than {percent}% slower in {}.", abridged(&regressions))
        }
        None => pass(comparison, percent),
    }
}

/// A pass says how much it could have missed.
fn pass(comparison: &Comparison, percent: f64) -> String {
    let outcomes = || comparison.duels.iter().flat_map(|duel| &duel.outcomes);
    let limits = outcomes().filter_map(|outcome| Some(outcome.interval?.1));
    let hidden: Vec<f64> = limits.filter(|&high| high > 1.0 + percent / 100.0).collect();
    let cases = counted(outcomes().count(), "case");
    let verdict = format!("Gate passed: none of {cases} is shown to be more than {percent}% slower.");
    let noise = median_of(hidden.iter().copied()).map(|high| {
        let (count, slowdown) = (hidden.len(), 100.0 * (high - 1.0));
        format!("In {count}, noise could hide a slowdown, typically of up to {slowdown:.0}%: record more launches.")
    });
    let gaps = (comparison.only_in_base > 0)
        .then(|| format!("The candidate lacks {} of the base.", counted(comparison.only_in_base, "case")));
    joined([Some(verdict), gaps, noise].into_iter().flatten(), " ")
}

fn details(duel: &Duel) -> Vec<Block> {
    let side = |(role, sweep): (&str, &crate::analysis::Sweep)| {
        [vec![role.to_owned(), sweep.label.clone()], headline_cells(&sweep.series).into()].concat()
    };
    let sides = Table::block(
        &["", "", "peak", "at size", "half peak", "latency", "of size"],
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
            outcome.ratio_text(),
            cell(outcome.interval_text()),
            outcome.verdict_text(),
        ]
    };
    let sizes =
        Table::block(&["size", "base", "candidate", "ratio", "interval", "verdict"], 0, duel.outcomes.iter().map(row));
    [sides, crossing, sizes, duel.has_repeats().then(|| Block::Paragraph(REPEATS_NOTE.into()))]
        .into_iter()
        .flatten()
        .collect()
}
