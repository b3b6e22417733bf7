//! Puts the ranks' traces on one clock, and makes a watched job's profile of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::intervals::Intervals;
use super::matching::{self, Groups, Match};
use super::placed::{Exposed, Placed};
use super::{Call, Operation, RankTrace, Window, ranks, rows, steps};
use crate::model::{
    Activity, Communicator, Ending, Finding, Host, Job, Kind, Launch, Origin, Profile, RankInfo, Severity, Traced,
    Watched,
};
use crate::stats::median_of;
use crate::text::{counted, numbered, percent};
use crate::units::Rank;

/// By how much a rank's clock is ahead of the first rank's. The members of a collective leave it together.
fn offset(trace: &RankTrace, first: &RankTrace) -> i64 {
    let ends = |trace: &RankTrace| {
        let mut ends = BTreeMap::new();
        for call in trace.calls.iter().filter(|call| matches!(call.operation, Operation::Collective(_))) {
            ends.insert((trace.steps[call.step].number, call.sequence, call.operation, call.bytes), call.span.1);
        }
        ends
    };
    let of_first = ends(first);
    let differences = ends(trace).into_iter().filter_map(|(call, end)| Some((end - of_first.get(&call)?) as f64));
    median_of(differences).map_or(trace.span.1 - first.span.1, |difference| difference as i64)
}

/// Windows follow each other without the time between them.
fn place<'a>(windows: &'a [Window], groups: &Groups, is_pipeline: bool) -> Vec<Placed<'a>> {
    let (mut all, mut begin) = (Vec::<Placed>::new(), 0);
    for (index, window) in windows.iter().enumerate() {
        let Some(first) = window.values().next() else { continue };
        let offsets: Vec<i64> = window.values().map(|trace| offset(trace, first)).collect();
        // The first ranks would seem to wait for one that has only begun its profiler later.
        let starts = window.values().zip(&offsets).map(|(trace, offset)| trace.span.0 - offset);
        let start = if first.has_work { starts.max() } else { starts.min() }.unwrap_or(0);
        for (((&rank, trace), offset), matches) in
            window.iter().zip(offsets).zip(matching::matches(window, groups, is_pipeline).into_values())
        {
            let span = ((start + offset).clamp(trace.span.0, trace.span.1), trace.span.1);
            let (mut free, mut exposed, mut waits) = (span.0, Vec::new(), Vec::new());
            for (call, found) in trace.calls.iter().zip(&matches) {
                let (own, waited) =
                    ((call.span.0.max(free), call.span.1), call.span.0 + found.map_or(0, |found| found.waiting));
                exposed
                    .push(Exposed { all: trace.exposed.time_in(own), waiting: trace.exposed.time_in((own.0, waited)) });
                waits.extend(trace.exposed.within((own.0, waited)));
                free = free.max(own.1);
            }
            all.push(Placed {
                rank,
                window: index,
                trace,
                matches,
                exposed,
                waiting: Intervals::union(waits),
                span,
                shift: begin - start - offset,
            });
        }
        begin = all.iter().map(|placed| placed.span.1 + placed.shift).max().unwrap_or(begin);
    }
    all
}

fn job_of(placed: &[Placed]) -> Job {
    let ranks = placed.iter().map(|placed| placed.trace.job_ranks.unwrap_or(0).max(placed.rank + 1)).max().unwrap_or(0);
    let mut names = vec![Host::UNKNOWN; ranks];
    placed.iter().for_each(|placed| names[placed.rank] = placed.trace.host.as_deref().unwrap_or(Host::UNKNOWN));
    let hosts: Vec<&str> = names.iter().copied().collect::<BTreeSet<_>>().into_iter().collect();
    let rank = |name: &&str| RankInfo { host: hosts.binary_search(name).unwrap_or(0), ..RankInfo::default() };
    Job {
        ranks: names.iter().map(rank).collect(),
        hosts: hosts.iter().map(|&name| Host { name: name.into(), ..Host::default() }).collect(),
        software: vec![crate::model::Software::default()],
        ..Job::default()
    }
}

pub fn profile(windows: &[Window]) -> Profile {
    let (groups, traces) = (Groups::of(windows), || windows.iter().flat_map(BTreeMap::values));
    // NCCL makes an all-to-all of sends and receives. Only a call that has a name, or a peer, is known to be none.
    let is_a_message = |call: &Call| {
        call.operation.is_of_messages() && (call.group.is_some() || call.operation != Operation::Messages)
    };
    let is_pipeline = traces().flat_map(|trace| &trace.calls).any(is_a_message);
    let has_work = traces().all(|trace| trace.has_work);
    let placed = place(windows, &groups, is_pipeline);
    let job = job_of(&placed);
    let end = placed.iter().map(|placed| placed.on_jobs_clock(placed.span.1)).max().unwrap_or_default();
    let (step_ns, ranks) = ranks::all(&placed, job.ranks.len(), end, is_pipeline || !has_work);
    let (calls, sites, cases) = rows::all(&placed, &groups, job.ranks.len());
    let watched = Watched {
        calls,
        sites,
        ranks,
        step_ns,
        traffic: rows::traffic(&placed, &groups, job.ranks.len()),
        delays: ranks::delays(&placed),
        traced: Some(Traced { is_pipeline, steps: if has_work { steps::all(&placed) } else { Vec::new() } }),
        ..Watched::default()
    };
    let findings = gaps(&placed, &watched, has_work);
    let communicators = Arc::new(vec![Communicator::world(job.ranks.len())]);
    let (job, watched, ending) = (job.into(), Some(watched.into()), Some(Ending::Completed));
    Profile {
        tool: if has_work { "torch.profiler" } else { "NCCL Inspector" }.into(),
        launches: vec![Launch { job, communicators, watched, ending, ..Launch::default() }],
        cases: cases.into_iter().map(Arc::new).collect(),
        findings,
        ending,
        activity: Activity::Idle,
        elapsed_ns: end,
        ..Profile::new(Origin::Watch, String::new())
    }
}

/// What the files do not show.
fn gaps(placed: &[Placed], watched: &Watched, has_work: bool) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut add =
        |severity, message: String, advice: &str| found.push(Finding::new(Kind::NotSeen, severity, message, advice));
    let missing: Vec<Rank> = (0..watched.ranks.len()).filter(|&rank| watched.ranks[rank].is_none()).collect();
    if !missing.is_empty() {
        let message = format!(
            "There is no file of {}. A rank without one cannot be named, and waiting for it counts as transfer.",
            numbered("rank", &missing)
        );
        add(Severity::Warning, message, "Profile every rank, and put all their files in one folder.");
    }
    let damaged = || placed.iter().filter(|placed| placed.trace.untimed > 0);
    if damaged().next().is_some() {
        let ranks = Vec::from_iter(damaged().map(|placed| placed.rank).collect::<BTreeSet<_>>());
        let events = counted(damaged().map(|placed| placed.trace.untimed).sum(), "event");
        add(
            Severity::Info,
            format!("Left out, for want of a valid start or length: {events} of {}.", numbered("rank", &ranks)),
            "A kernel that is left out counts as an idle GPU. If they are many, profile again.",
        );
    }
    let share_of = |lacks: &dyn Fn(&Call, Option<Match>) -> bool| {
        let calls = || placed.iter().flat_map(Placed::calls);
        let lacking = calls().filter(|&(call, found, _)| lacks(call, found)).count();
        (lacking > 0).then(|| percent(lacking as f64 / calls().count() as f64))
    };
    if let Some(share) = share_of(&|call, _| call.bytes.is_none()) {
        add(
            Severity::Info,
            format!("{share} of the calls have no size, and so no busbw."),
            "Profile with record_shapes=True. Recent PyTorch gives NCCL's kernels their sizes without that.",
        );
    }
    if let Some(share) = share_of(&|call, _| call.group.is_none()) {
        let message = format!(
            "{share} of the calls have no process group, and so no busbw. They are matched by their size and order."
        );
        add(
            Severity::Info,
            message,
            "Recent PyTorch gives NCCL's kernels their groups. Gloo's calls have one only in a job with a single group.",
        );
    }
    let is_long = |call: &Call| !call.operation.is_of_messages() || has_work;
    if let Some(share) =
        share_of(&|call, found| found.is_none() && is_long(call)).filter(|_| watched.heard().count() > 1)
    {
        let message =
            format!("{share} of the calls could not be matched with another rank's, so their waiting is not known.");
        add(
            Severity::Info,
            message,
            "A batch of sends and receives names no peers. For the others, profile the same steps on all ranks.",
        );
    }
    if watched.calls.is_empty() {
        add(
            Severity::Warning,
            "The traces have no collective, send or receive.".into(),
            "NCCL's calls need ProfilerActivity.CUDA, and a job of more than one rank.",
        );
    }
    found
}
