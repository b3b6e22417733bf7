//! The job step by step: how much communication was not hidden, who was late, and why.

use std::collections::{BTreeMap, HashMap};

use super::placed::Placed;
use super::{Place, Step, ranks};
use crate::model::{LateRank, TracedStep};
use crate::units::{Nanos, Rank};

const MAX_STEPS: usize = 10_000;
/// Some rank is always last. It is named from this share of the step.
const LATE: f64 = 0.05;

/// One rank's part in a step, with the indices of its calls.
type Part<'a> = (&'a Placed<'a>, &'a Step, Vec<usize>);

pub fn all(placed: &[Placed]) -> Vec<TracedStep> {
    let mut steps: BTreeMap<(usize, Option<u64>), Vec<Part>> = BTreeMap::new();
    for placed in placed {
        let mut calls = vec![Vec::new(); placed.trace.steps.len()];
        placed.trace.calls.iter().enumerate().for_each(|(index, call)| calls[call.step].push(index));
        for (step, calls) in placed.trace.steps.iter().zip(calls) {
            steps.entry((placed.window, step.number)).or_default().push((placed, step, calls));
        }
    }
    steps.values().take(MAX_STEPS).map(|parts| describe(parts)).collect()
}

fn describe(parts: &[Part]) -> TracedStep {
    let mean =
        |time: &dyn Fn(&Part) -> i64| Nanos((parts.iter().map(time).sum::<i64>() / parts.len() as i64).max(0) as u64);
    let calls = || {
        parts.iter().flat_map(|(placed, _, calls)| {
            calls.iter().map(|&index| (placed.rank, placed.matches[index], placed.exposed[index].waiting))
        })
    };
    let time_ns = mean(&|(placed, step, _)| step.span.1 - step.span.0.max(placed.span.0));
    let latest = ranks::balance(calls()).into_iter().max_by_key(|&(_, by)| by);
    let late = latest.filter(|&(_, by)| by > 0 && by as f64 >= LATE * time_ns.0 as f64);
    TracedStep {
        number: parts[0].1.number,
        time_ns,
        communication_ns: mean(&|(placed, _, calls)| {
            super::Intervals::union(calls.iter().map(|&index| placed.trace.calls[index].span))
                .time_in((placed.span.0, i64::MAX))
        }),
        exposed_ns: mean(&|(placed, _, calls)| calls.iter().map(|&index| placed.exposed[index].all).sum()),
        waiting_ns: calls()
            .any(|(_, found, _)| found.is_some())
            .then(|| mean(&|(placed, _, calls)| calls.iter().map(|&index| placed.exposed[index].waiting).sum())),
        late: late.map(|(rank, by)| LateRank {
            rank,
            by_ns: Nanos(by as u64),
            work: extra_work(parts, rank, by).map(|place| (place.work, place.site.to_string())),
        }),
    }
}

/// The place at which a rank has most time beyond the others, if that explains a fair part of its lateness.
fn extra_work<'a>(parts: &[Part<'a>], rank: Rank, late_by: i64) -> Option<&'a Place> {
    let mut of_others: HashMap<&Place, i64> = HashMap::new();
    for (place, time) in parts.iter().filter(|(placed, ..)| placed.rank != rank).flat_map(|(_, step, _)| &step.work) {
        *of_others.entry(place).or_default() += time / (parts.len() as i64 - 1).max(1);
    }
    let (_, own, _) = parts.iter().find(|(placed, ..)| placed.rank == rank)?;
    let excess = own.work.iter().map(|(place, time)| (time - of_others.get(place).unwrap_or(&0), place));
    excess.max().filter(|&(time, _)| time >= late_by / 10).map(|(_, place)| place)
}
