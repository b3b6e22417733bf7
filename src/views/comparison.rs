//! A comparison as a report. Its first line is the answer.

use std::collections::BTreeSet;

use super::benchmark::{latency, with_headlines};
use super::document::{Block, section};
use super::table::{Cell, Table, Tone, times};
use crate::analysis::{
    Best, Change, Comparison, ComparisonSet, Place, PortChange, Ranking, Scale, SizeResult, Slowdown, SlowdownGate,
    Verdict,
};
use crate::model::Severity;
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
    blocks.extend(compared.job_pairs().iter().map(|job| Block::Paragraph(job.sentence.clone())));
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
    let table = Table::of(ends.into_iter().take(MAX_PORTS))
        .words("host", |end| end.host.clone())
        .words("backend", |end| end.backend.to_string())
        .numbers("rail", |end| end.rail)
        .words("direction", |end| end.direction.to_string())
        .numbers("base", |end| end.base_gb_s)
        .numbers("candidate", |end| end.candidate_gb_s)
        .numbers("ratio", |end| format!("{:.2}", end.ratio))
        .words("verdict", |end| end.remark());
    section("Each host's fastest link, worst first", table.block())
}

pub fn places(ranking: &Ranking) -> Table<'_, (usize, &Place)> {
    Table::of((1..).zip(&ranking.places))
        .numbers("", |&(number, _)| number)
        .words("", |(number, place)| {
            Cell::toned(place.label.clone(), if *number == 1 { Tone::Strong } else { Tone::Plain })
        })
        .numbers("mean time over the best", |(_, place)| times(place.time_ratio))
        .numbers("clear wins", |(_, place)| place.clear_wins)
}

pub fn best_by_size(ranking: &Ranking) -> Table<'_, &Best> {
    Table::of(&ranking.best_by_size)
        .numbers("size", |best| best.bytes)
        .words("best", |best| {
            Cell::toned(best.label.clone(), if best.tied_with.is_empty() { Tone::Strong } else { Tone::Muted })
        })
        .numbers("time", |best| best.time_ns)
        .numbers("gain over the base", |best| times(best.gain_over_base))
        .words("too close to call with", |best| (!best.tied_with.is_empty()).then(|| abridged(&best.tied_with)))
}

pub fn rankings(compared: &ComparisonSet) -> Vec<Block> {
    let tables = |ranking: &Ranking| {
        let tables = [places(ranking).block(), best_by_size(ranking).block()];
        section(&format!("Ranking: {}", ranking.title), tables.into_iter().flatten())
    };
    compared.rankings.iter().flat_map(tables).collect()
}

/// Where two jobs' difference went, what differed between the runs, and how they scale.
pub fn context(compared: &ComparisonSet) -> Vec<Block> {
    let of_jobs = compared.jobs.iter().flat_map(super::job_comparison::blocks);
    of_jobs.chain(differences(&compared.differences)).chain(scaling(&compared.scaling)).collect()
}

pub fn differences(changes: &[Change]) -> Vec<Block> {
    let line = |change: &Change| format!("{}: {} → {}", change.what, change.base, change.candidate);
    section("What differed", [Block::List(changes.iter().map(line).collect())])
}

pub fn scaling(scales: &[Scale]) -> Vec<Block> {
    let table = Table::of(scales)
        .words("workload", |scale| scale.workload.to_string())
        .words("backend", |scale| scale.backend.clone())
        .numbers("ranks", |scale| scale.ranks)
        .numbers("sustained peak", |scale| scale.peak_gb_s)
        .numbers("of the first", |scale| scale.peak_ratio.map(times))
        .numbers("latency", |scale| scale.latency_ns.zip(scale.latency_bytes).map(latency));
    section("Scaling", table.block())
}

fn gate_verdict(compared: &ComparisonSet, gate: SlowdownGate) -> String {
    let percent = gate.percent;
    let sizes: usize = compared.comparisons.iter().map(|comparison| comparison.results.len()).sum();
    let cases = counted(sizes + compared.links.len() + compared.job_pairs().len(), "case");
    match gate.judge(compared) {
        Slowdown::CandidateFailed(reason) => format!("Gate FAILED: the candidate {reason}."),
        Slowdown::Shown => {
            format!("Gate FAILED: more than {percent}% slower in {}.", abridged(&regressions(compared, percent)))
        }
        Slowdown::Inconclusive => inconclusive(compared, gate, &cases),
        Slowdown::RuledOut if compared.jobs.is_some() => {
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
    let job = compared.job_pairs().iter().filter(|job| job.is_slower_by(percent));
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

/// Each side's headline figures, and where the lead changes.
pub fn sides(comparison: &Comparison) -> Vec<Block> {
    let sides = Table::of([("base", &comparison.base), ("candidate", &comparison.candidate)])
        .words("", |&(role, _)| role)
        .words("", |(_, sweep)| sweep.label.clone());
    let crossovers: Vec<String> =
        comparison.crossovers().iter().map(|(low, high)| format!("between {low} and {high}")).collect();
    let crossing =
        (!crossovers.is_empty()).then(|| Block::Paragraph(format!("The lead changes {}.", joined(crossovers, ", "))));
    with_headlines(sides, |(_, sweep)| &sweep.series, |_| None).block().into_iter().chain(crossing).collect()
}

pub fn by_size(comparison: &Comparison) -> Table<'_, &SizeResult> {
    let tone = |verdict| match verdict {
        Verdict::Faster => Tone::Good,
        Verdict::Slower => Tone::Trouble(Severity::Warning),
        Verdict::Same => Tone::Plain,
        Verdict::Inconclusive => Tone::Muted,
    };
    Table::of(&comparison.results)
        .numbers("size", |result| result.bytes)
        .numbers("ratio", |result| result.ratio_text())
        .words("verdict", move |result| Cell::toned(result.verdict.to_string(), tone(result.verdict)))
        .numbers("base", |result| result.base)
        .numbers("candidate", |result| result.candidate)
        .numbers("interval", |result| result.interval_text())
}

fn details(comparison: &Comparison) -> impl Iterator<Item = Block> {
    let note = comparison.has_repeats().then(|| Block::Paragraph(REPEATS_NOTE.into()));
    sides(comparison).into_iter().chain(by_size(comparison).block()).chain(note)
}
