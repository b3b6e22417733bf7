//! What tuning found, in words and tables.

use super::prove::Tuned;
use super::search::Forgone;
use crate::model::{Profile, Skipped, Watched, Workload};
use crate::text::{counted, percent};
use crate::units::Nanos;
use crate::views::{Block, Table, section};

pub fn gains(tuned: &Tuned) -> Vec<Block> {
    if tuned.rules.is_empty() {
        return vec![Block::Paragraph(format!("{}: nothing was clearly faster than the default.", tuned.curve.name()))];
    }
    let rules = tuned.rules.iter().map(|rule| format!("{}: {}", rule.sizes_text(), rule.choice));
    let has_kinds = tuned.results.values().any(|all| all.len() > 1);
    let covered = tuned.rules.iter().flat_map(|rule| {
        tuned.results.iter().filter(|(size, _)| rule.covers(**size)).map(move |results| (rule, results))
    });
    let rows = covered.flat_map(|(rule, (size, all))| all.iter().map(move |(key, result)| (rule, *size, key, result)));
    let table = Table::of(rows)
        .words("rule", |(rule, ..)| rule.choice.to_string())
        .numbers("size", |&(_, size, ..)| size)
        .numbers("default", |(.., result)| result.base)
        .numbers("tuned", |(.., result)| result.candidate)
        .numbers("gain", |(.., result)| format!("{:.2}x", 1.0 / result.ratio))
        .numbers("95% CI", |(.., result)| {
            result.interval.map(|(low, high)| format!("{:.2} - {:.2}", 1.0 / high, 1.0 / low))
        })
        .words("verdict", |(.., result)| result.verdict.to_string())
        .words("call", |(.., key, _)| has_kinds.then(|| key.curve_label()))
        .if_any()
        .block();
    section(&tuned.curve.name(), [Block::List(rules.collect())].into_iter().chain(table))
}

/// What the rules forgo for the sake of programs with derived types or reductions of their own.
pub fn forgone(all: &[Tuned]) -> Vec<Block> {
    let line = |tuned: &Tuned| {
        let Forgone { choice, size, gain } = tuned.forgone.as_ref()?;
        Some(format!("{}: up to {gain:.1} times as fast again, at {size} with {choice}", tuned.curve.name()))
    };
    section(
        "What --assume-predefined would gain, going by the search",
        [Block::List(all.iter().filter_map(line).collect())],
    )
}

/// Whether the job of `--like` could make that promise.
pub fn promise(job: &Watched) -> Block {
    Block::Paragraph(match (job.only_predefined(), job.first_not_predefined()) {
        (_, Some(call)) => format!("The job must not use --assume-predefined: {call}."),
        (Some(true), _) => "In this run the job gave collectives only predefined types and reductions, so it can use --assume-predefined.".into(),
        _ => "The job's profile does not show whether it can use --assume-predefined. Watch it again.".into(),
    })
}

pub fn list(heading: &str, items: &[Skipped]) -> Vec<Block> {
    section(heading, [Block::List(items.iter().map(|item| format!("{}: {}", item.what, item.reason)).collect())])
}

/// The job's calls times what each gains in the proof. Waiting for other ranks does not shrink.
pub fn saving(job: &Profile, all: &[Tuned]) -> Block {
    let (mut saved, mut calls) = (0.0, 0);
    for (case, tuned) in job.cases.iter().flat_map(|case| all.iter().map(move |tuned| (case, tuned))) {
        let (key, curve) = (&case.key, &tuned.curve);
        let is_governed = key.backend == curve.backend
            && (key.workload, key.ranks) == (Workload::Collective(curve.collective), curve.ranks);
        let size = curve.fit(key.bytes).filter(|&size| is_governed && tuned.rules.iter().any(|rule| rule.covers(size)));
        let results = size.and_then(|size| tuned.results.get(&size)).into_iter().flatten();
        if let Some((_, result)) =
            results.max_by_key(|(own, _)| (own.groups == key.groups, own.dtype == key.dtype, own.op == key.op))
        {
            // The job cannot save more than its calls took.
            let time = case.transfer_ns.or(case.time_ns).map_or(result.base, |own| own.min(result.base));
            saved += case.samples.unwrap_or(0) as f64 * time.0 as f64 * (1.0 - result.ratio);
            calls += case.samples.unwrap_or(0) as usize;
        }
    }
    let span = job.watched().map_or(Nanos(0), |watched| crate::analysis::JobTime::of(watched).span);
    Block::Paragraph(if saved > 0.0 {
        let saved = Nanos(saved as u64);
        format!(
            "The job would save about {saved} of its {span} ({}), in {}.",
            percent(saved.ratio_to(span)),
            counted(calls, "call")
        )
    } else {
        "The job would save no time.".into()
    })
}
