//! Sorts files into jobs, ranks and profiling windows, by what is in them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use super::{Intervals, RankTrace, Step, Window, job};
use crate::model::{Finding, Kind, MAX_RANKS, Profile, Severity};

static RANK_IN_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)rank[-_ ]?([0-9]{1,6})").expect("valid"));

/// Each trace comes with its file's path. A rank that has the same steps twice belongs to two jobs, the earlier first.
pub fn profiles(traces: Vec<(String, RankTrace)>, backend: Option<&str>) -> Vec<Profile> {
    let (of_pytorch, of_inspector): (Vec<_>, Vec<_>) = traces.into_iter().partition(|(_, trace)| trace.has_work);
    let mut jobs: Vec<(Vec<Window>, bool)> = Vec::new();
    if !of_pytorch.is_empty() {
        let (traces, is_guessed) = with_ranks(of_pytorch);
        jobs.extend(by_job(traces).into_iter().map(|windows| (windows, is_guessed)));
    }
    if !of_inspector.is_empty() {
        let (window, is_guessed) = of_processes(of_inspector.into_iter().map(|(_, trace)| trace).collect());
        jobs.push((vec![window], is_guessed));
    }
    let profile = |(mut windows, is_guessed): (Vec<Window>, bool)| {
        for (trace, name) in windows.iter_mut().flat_map(BTreeMap::values_mut).zip(backend.into_iter().cycle()) {
            trace.backend = name.into();
        }
        let mut profile = job::profile(&windows);
        let message = "The files do not say their ranks in the job, so those are numbered in the files' order.";
        let guess = Finding::new(Kind::NotSeen, Severity::Info, message, "Go by the hosts, and not by the numbers.");
        profile.findings.extend((is_guessed && windows[0].len() > 1).then_some(guess));
        profile
    };
    jobs.into_iter().map(profile).collect()
}

/// A profiler that is started before the process group does not know its rank.
fn with_ranks(mut traces: Vec<(String, RankTrace)>) -> (Vec<(String, RankTrace)>, bool) {
    let mut is_guessed = false;
    for (index, (path, trace)) in traces.iter_mut().enumerate() {
        let in_name = || RANK_IN_NAME.captures_iter(path).last()?[1].parse().ok().filter(|&rank| rank < MAX_RANKS);
        trace.rank = trace.rank.or_else(in_name);
        is_guessed |= trace.rank.is_none();
        trace.rank.get_or_insert(index);
    }
    (traces, is_guessed)
}

fn by_job(mut traces: Vec<(String, RankTrace)>) -> Vec<Vec<Window>> {
    traces.sort_by(|(_, a), (_, b)| a.began.total_cmp(&b.began));
    let mut jobs: BTreeMap<_, BTreeMap<u64, Window>> = BTreeMap::new();
    let mut seen: BTreeMap<_, u64> = BTreeMap::new();
    for (_, trace) in traces {
        let (rank, first) = (trace.rank.unwrap_or(0), trace.steps[0].number.filter(|_| trace.steps[0].is_marked));
        let repeat = *seen.entry((trace.job_ranks, rank, first)).and_modify(|count| *count += 1).or_default();
        let (job, window) = first.map_or((None, repeat), |first| (Some(repeat), first));
        jobs.entry((trace.job_ranks, job)).or_default().entry(window).or_default().insert(rank, trace);
    }
    jobs.into_values().map(|windows| windows.into_values().collect()).collect()
}

/// Inspector knows only places in communicators. One that has all processes gives their ranks.
fn of_processes(mut traces: Vec<RankTrace>) -> (Window, bool) {
    let largest = |trace: &RankTrace| {
        trace.groups.iter().max_by_key(|group| (group.size, std::cmp::Reverse(&group.name))).cloned()
    };
    let places: BTreeSet<_> = traces.iter().filter_map(|trace| largest(trace)?.own_place).collect();
    let (count, is_guessed) = (traces.len(), places.len() < traces.len());
    for (index, trace) in traces.iter_mut().enumerate() {
        let group = largest(trace).unwrap_or_default();
        (trace.rank, trace.job_ranks) =
            if is_guessed { (Some(index), group.size.max(Some(count))) } else { (group.own_place, group.size) };
        trace.exposed = Intervals::union(trace.calls.iter().map(|call| call.span));
        trace.steps = vec![Step { span: trace.span, ..Step::default() }];
    }
    (traces.into_iter().map(|trace| (trace.rank.unwrap_or(0), trace)).collect(), is_guessed)
}
