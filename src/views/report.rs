//! A report on profiles. The answer comes first, and the evidence follows.

use std::collections::BTreeSet;

use super::document::{Block, Detail, section};
use super::verdict::verdict;
use super::{benchmark, charts, comparison, facts, hosts, job, links, stacks, trend};
use crate::analysis::{Analysis, ComparisonSet, Sides, Source, scaling_curves, trends};
use crate::model::{Finding, Kind, Origin, Severity};
use crate::text::{abridged, counted};

/// The findings that open a report. The others close it.
const MAX_LEADING: usize = 5;

pub fn document(analysis: &Analysis, detail: Detail) -> Vec<Block> {
    let mut blocks = opening(analysis, detail);
    let has_every_size = detail == Detail::All || (detail == Detail::Usual && !analysis.has_many_files());
    if has_every_size && has_a_benchmark(analysis) {
        let panels =
            analysis.panels.iter().filter(|panel| panel.series.iter().any(|series| series.origin != Origin::Watch));
        blocks.extend(panels.flat_map(|panel| section(&panel.title, benchmark::cases(analysis, panel))));
    }
    blocks.extend(closing(analysis));
    blocks
}

/// All that comes before the tables of every size.
pub fn opening(analysis: &Analysis, detail: Detail) -> Vec<Block> {
    let (leading, others) = split_findings(analysis);
    let mut blocks = vec![verdict_line(analysis)];
    // Jobs are run side by side for the sake of the comparison, so there it comes first.
    let (of_jobs, of_benchmarks) =
        if analysis.is_of_a_job() { (who_wins(analysis), Vec::new()) } else { (Vec::new(), who_wins(analysis)) };
    let diagnosis: Vec<Block> =
        job::opening(analysis).into_iter().chain(leading.into_iter().cloned().map(Block::Finding)).collect();
    blocks.extend(if of_jobs.is_empty() {
        diagnosis
    } else {
        of_jobs.into_iter().chain(section("Diagnosis", diagnosis)).collect()
    });
    let more = others.iter().filter(|finding| finding.severity > Severity::Info).count();
    if more > 0 {
        blocks.push(Block::Paragraph(format!("The end of this report has {}.", counted(more, "more finding"))));
    }
    blocks.extend(stacks::blocks(analysis, detail));
    blocks.extend(hosts::summary(analysis));
    blocks.extend(trend::scaling(&scaling_curves(analysis)));
    blocks.extend(of_benchmarks);
    blocks.extend(trend::blocks(&trends(analysis)));
    blocks.extend(job::blocks(analysis, detail));
    blocks.extend(section("Timeline", [Block::charts(charts::timeline(analysis))]));
    if has_a_benchmark(analysis) {
        blocks.extend(links::of_pairs(analysis, detail));
        blocks.extend(benchmark::figures(analysis, detail));
        blocks.extend(benchmark::overlap(analysis));
    }
    if detail != Detail::Summary {
        blocks.extend(section("What was run", facts::of(analysis)));
    }
    blocks
}

/// A job's baseline does not count, since it only fills a column of the job's calls.
fn has_a_benchmark(analysis: &Analysis) -> bool {
    analysis.sources.iter().any(|source| !source.is_baseline && source.profile.watched().is_none())
}

pub fn closing(analysis: &Analysis) -> Vec<Block> {
    let (_, others) = split_findings(analysis);
    let mut blocks = section("Other findings", others.into_iter().cloned().map(Block::Finding));
    blocks.extend(skipped(analysis));
    blocks
}

pub fn verdict_line(analysis: &Analysis) -> Block {
    Block::Heading(format!("Verdict: {}", verdict(analysis).0))
}

/// Warnings and errors lead, and so does a note on what was not seen, since the verdict does not cover that. A cause
/// of lost time leads too.
fn split_findings(analysis: &Analysis) -> (Vec<&Finding>, Vec<&Finding>) {
    let (mut leading, mut others) = (Vec::new(), Vec::new());
    for finding in &analysis.findings {
        let matters = finding.severity > Severity::Info
            || matches!(finding.kind, Kind::NotSeen | Kind::Incomplete)
            || finding.gain_s.is_some();
        if matters && leading.len() < MAX_LEADING { leading.push(finding) } else { others.push(finding) }
    }
    (leading, others)
}

/// Where the user named several files, or ran several variants. A folder's files may have nothing to do with each other.
fn who_wins(analysis: &Analysis) -> Vec<Block> {
    let is_watched = analysis.subject().watched().is_some();
    // A job's calls stand beside a benchmark's in their own table.
    let is_a_side = |source: &Source| !source.is_from_folder && source.profile.watched().is_some() == is_watched;
    let has_sides = match &analysis.sources[..] {
        [only] => only.profile.variants.len() > 1,
        [job, _] if analysis.is_job_beside_baseline() => job.profile.variants.len() > 1,
        all => all.iter().all(is_a_side) && !analysis.has_many_files(),
    };
    let Some(Ok(compared)) = has_sides.then(|| ComparisonSet::of(analysis, &Sides::Usual)) else { return Vec::new() };
    let parts = [comparison::answer(&compared, None), comparison::rankings(&compared), comparison::context(&compared)];
    section("Comparison", parts.into_iter().flatten())
}

fn skipped(analysis: &Analysis) -> Vec<Block> {
    let all: Vec<_> = analysis.sources.iter().flat_map(|source| &source.profile.skipped).collect();
    let mut reasons = BTreeSet::new();
    let line = |reason: &str| {
        let cases: Vec<&str> =
            all.iter().filter(|skipped| skipped.reason == reason).map(|skipped| skipped.what.as_str()).collect();
        format!("{}: {reason}", abridged(&cases))
    };
    section(
        "Skipped",
        [Block::List(
            all.iter().filter(|skipped| reasons.insert(&skipped.reason)).map(|skipped| line(&skipped.reason)).collect(),
        )],
    )
}
