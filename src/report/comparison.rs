//! A comparison as a report. Its first line is the answer.

use std::collections::BTreeSet;

use super::document::{Block, Table, cell, section};
use super::headline::headline_cells;
use crate::analysis::{Comparison, ComparisonSet, PortChange, Ranking, Scale, SizeResult, Slowdown, SlowdownGate};
use crate::stats::median_of;
use crate::text::{abridged, counted, joined};

/// The JSON report has them all.
const MAX_PORTS: usize = 64;
const REPEATS_NOTE: &str =
    "Note: times by size are geometric means over a log's repeats; peak and latency are of its last.";

pub fn answer(compared: &ComparisonSet, gate: Option<SlowdownGate>) -> Vec<Block> {
    let sentence = |comparison: &Comparison| {
        if compared.comparisons.len() > 1 {
            format!("{} ({}).", comparison.sentence(), comparison.name(&compared.comparisons))
        } else {
            format!("{}.", comparison.sentence())
        }
    };
    let mut blocks: Vec<Block> = compared.comparisons.iter().map(sentence).map(Block::Paragraph).collect();
    blocks.extend(compared.job.iter().map(|job| Block::Paragraph(job.sentence.clone())));
    blocks.extend(links_sentence(compared).map(Block::Paragraph));
    if let Some(gate) = gate {
        blocks.insert(0, Block::Paragraph(gate_verdict(compared, gate)));
    }
    blocks.extend(section("Cautions", [Block::List(compared.cautions.clone())]));
    blocks
}

pub fn document(compared: &ComparisonSet, gate: Option<SlowdownGate>) -> Vec<Block> {
    let mut blocks = answer(compared, gate);
    blocks.extend(rankings(compared));
    blocks.extend(compared.comparisons.iter().flat_map(|comparison| section(&comparison.title(), details(comparison))));
    blocks.extend(links_table(compared));
    blocks.extend(context(compared));
    blocks
}

fn links_sentence(compared: &ComparisonSet) -> Option<String> {
    let slower = || compared.links.iter().filter(|end| end.remark() == "slower");
    let hosts = Vec::from_iter(slower().map(|end| &end.host).collect::<BTreeSet<_>>());
    match median_of(slower().map(|end| end.ratio)) {
        Some(ratio) => {
            Some(format!("The candidate's links are {ratio:.1}x slower than the base's on {}.", abridged(&hosts)))
        }
        None => (!compared.links.is_empty())
            .then(|| "No host's links are shown to be more than 10% slower in the candidate than in the base.".into()),
    }
}

fn links_table(compared: &ComparisonSet) -> Vec<Block> {
    let mut ends: Vec<&PortChange> = compared.links.iter().collect();
    ends.sort_by(|a, b| b.ratio.total_cmp(&a.ratio));
    let row = |end: &&PortChange| {
        let rates = [end.base_gb_s, end.candidate_gb_s].map(|rate| rate.to_string());
        let words = [end.host.clone(), end.backend.to_string(), end.rail.to_string(), end.direction.to_string()];
        words.into_iter().chain(rates).chain([format!("{:.2}", end.ratio), end.remark().into()]).collect()
    };
    let header = ["host", "backend", "rail", "direction", "base", "candidate", "ratio", "verdict"];
    section("Each host's fastest link, worst first", Table::block(&header, 4, ends.iter().take(MAX_PORTS).map(row)))
}

pub fn rankings(compared: &ComparisonSet) -> Vec<Block> {
    let tables = |ranking: &Ranking| {
        let places = ranking
            .places
            .iter()
            .map(|place| vec![place.label.clone(), format!("{:.2}x", place.time_ratio), place.clear_wins.to_string()]);
        let best = ranking.best_by_size.iter().map(|best| {
            let tied = if best.tied_with.is_empty() { "-".into() } else { abridged(&best.tied_with) };
            vec![
                best.bytes.to_string(),
                best.label.clone(),
                tied,
                best.time_ns.to_string(),
                format!("{:.2}x", best.gain_over_base),
            ]
        });
        let tables = [
            Table::block(&["", "mean time over the best", "clear wins"], 1, places),
            Table::block(&["size", "best", "too close to call with", "time", "gain over the base"], 3, best),
        ];
        section(&format!("Ranking: {}", ranking.title), tables.into_iter().flatten())
    };
    compared.rankings.iter().flat_map(tables).collect()
}

/// What differed between the runs, and how they scale.
pub fn context(compared: &ComparisonSet) -> Vec<Block> {
    let changes = compared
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
    blocks.extend(section("Scaling", Table::block(&header, 2, compared.scaling.iter().map(scale))));
    blocks
}

fn gate_verdict(compared: &ComparisonSet, gate: SlowdownGate) -> String {
    let percent = gate.percent;
    let sizes: usize = compared.comparisons.iter().map(|comparison| comparison.results.len()).sum();
    let cases = counted(sizes + compared.links.len(), "case");
    match gate.judge(compared) {
        Slowdown::CandidateFailed(reason) => format!("Gate FAILED: the candidate {reason}."),
        Slowdown::Shown => {
            format!("Gate FAILED: more than {percent}% slower in {}.", abridged(&regressions(compared, percent)))
        }
        Slowdown::Inconclusive => inconclusive(compared, gate, &cases),
        Slowdown::RuledOut if compared.job.is_some() => {
            format!("Gate passed: the run time is not more than {percent}% longer.")
        }
        Slowdown::RuledOut => format!("Gate passed: none of {cases} is more than {percent}% slower."),
    }
}

fn regressions(compared: &ComparisonSet, percent: f64) -> Vec<String> {
    let name = |comparison: &Comparison| {
        let (name, key) = (comparison.name(&compared.comparisons), &comparison.candidate.example().key);
        if key.variant == comparison.base.example().key.variant {
            name
        } else {
            format!("{name} of {}", comparison.candidate.label)
        }
    };
    let slower = |(comparison, result): (&Comparison, &SizeResult)| {
        format!("{} at {} (+{:.0}%)", name(comparison), result.bytes, 100.0 * (result.ratio - 1.0))
    };
    let links = compared.links.iter().filter(|end| end.is_slower_by(percent));
    let links = links.map(|end| format!("what {} {} (+{:.0}%)", end.host, end.direction, 100.0 * (end.ratio - 1.0)));
    let job = compared.job.iter().filter(|job| job.is_slower_by(percent));
    let job = job.map(|job| format!("run time (+{:.0}%)", 100.0 * (job.ratio - 1.0)));
    compared.regressions(percent).map(slower).chain(links).chain(job).collect()
}

fn inconclusive(compared: &ComparisonSet, gate: SlowdownGate, cases: &str) -> String {
    let (percent, undecided) = (gate.percent, compared.count_undecided(gate.percent));
    let mut reasons = compared.gaps.clone();
    let mut advice = "";
    if undecided > 0 {
        let cause = if compared.undecided(percent).all(|result| result.worst.is_some()) {
            "the runs are too noisy"
        } else {
            "there are too few launches"
        };
        reasons.push(format!("{cause} to rule out a {percent}% slowdown in {undecided} of {cases}"));
        advice = " Add --launches, or compare with --variant in one run.";
    }
    let reasons = joined(reasons, ", and ");
    if gate.fails_inconclusive {
        format!("Gate FAILED, as inconclusive: {reasons}.{advice}")
    } else {
        format!("Inconclusive: {reasons}. Gate passed, because of --fail-inconclusive=false.")
    }
}

fn details(comparison: &Comparison) -> Vec<Block> {
    let side = |(role, sweep): (&str, &crate::analysis::Sweep)| {
        [vec![role.to_owned(), sweep.label.clone()], headline_cells(&sweep.series).into()].concat()
    };
    let sides = Table::block(
        &["", "", "peak", "at size", "half peak", "latency", "of size", "burst"],
        2,
        [("base", &comparison.base), ("candidate", &comparison.candidate)].map(side),
    );
    let crossovers: Vec<String> =
        comparison.crossovers().iter().map(|(low, high)| format!("between {low} and {high}")).collect();
    let crossing =
        (!crossovers.is_empty()).then(|| Block::Paragraph(format!("The lead changes {}.", joined(crossovers, ", "))));
    let row = |result: &SizeResult| {
        vec![
            result.bytes.to_string(),
            result.base.to_string(),
            result.candidate.to_string(),
            result.ratio_text(),
            cell(result.interval_text()),
            result.verdict.to_string(),
        ]
    };
    let sizes = Table::block(
        &["size", "base", "candidate", "ratio", "interval", "verdict"],
        0,
        comparison.results.iter().map(row),
    );
    [sides, crossing, sizes, comparison.has_repeats().then(|| Block::Paragraph(REPEATS_NOTE.into()))]
        .into_iter()
        .flatten()
        .collect()
}
