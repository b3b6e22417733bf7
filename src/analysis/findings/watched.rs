//! Ranks of a watched job that the others wait for.
//!
//! The ranks of a job run for the same time. So one that spends far less of it in MPI than its peers do is the
//! one that they are waiting for, whether they wait in collectives or in point-to-point calls. NCCL's calls overlap with
//! compute, so there only the members of one communicator are compared.

use super::{devices, first_few};
use crate::analysis::JobTime;
use crate::model::{Finding, Job, Kind, Launch, Profile, Severity, Watched, WatchedRank};
use crate::text::{counted, percent};
use crate::units::{Nanos, Rank};

/// A straggler works for this much more of the job's time than the typical rank, and for at least this long.
const EXTRA_SHARE: f64 = 0.1;
const EXTRA_TIME: Nanos = Nanos::from_millis(100);
const MUCH_WAITING: f64 = 0.25;

pub fn findings(profile: &Profile) -> Vec<Finding> {
    let Some(watched) = profile.watched() else { return Vec::new() };
    let (job, time) = (&profile.latest().job, JobTime::of(watched));
    let found = if watched.is_mostly_nccl() { stragglers_on_nccl(job, watched) } else { stragglers(job, watched) };
    let mut found =
        first_few(found.into_iter().map(|finding| with_throttling(finding, profile.latest())).collect(), "rank");
    let mut note =
        |kind, message: String, advice: &str| found.push(Finding::new(kind, Severity::Info, message, advice));
    let alone: Vec<Rank> = watched
        .heard()
        .filter(|(_, rank)| rank.waited_for_ns.is_none() && rank.point_to_point_ns.0 > 0)
        .map(|(number, _)| number)
        .collect();
    if watched.is_mostly_nccl() && !alone.is_empty() && !watched.traffic.is_empty() {
        note(
            Kind::NotSeen,
            format!(
                "A straggler among {} would not be seen: each is a stage of a pipeline, and no other rank has the same work.",
                job.locate(&alone)
            ),
            "The stages' times in point-to-point calls show which of them waits least.",
        );
    }
    let polling: Vec<Rank> = watched.heard().filter(|(_, rank)| rank.is_polling()).map(|(number, _)| number).collect();
    if !polling.is_empty() {
        let message = format!(
            "The time that {} spent polling with MPI_Test or MPI_Iprobe counts as time outside MPI.",
            job.locate(&polling)
        );
        note(
            Kind::Incomplete,
            message,
            "Timing each poll would slow the job. Its share of time in MPI is higher than shown.",
        );
    }
    if watched.calls_without_detail > 0 {
        let message = format!(
            "{} lost their size, site, communicator or time.",
            counted(watched.calls_without_detail as usize, "call")
        );
        note(
            Kind::Incomplete,
            message,
            "A rank has room for only so many kinds of call. The rest are summed by function.",
        );
    }
    if found.iter().all(|finding| finding.kind != Kind::Straggler)
        && time.share_of(time.waiting) >= MUCH_WAITING
        && time.waiting >= EXTRA_TIME
    {
        let message = format!(
            "The mean rank waited {} for others to arrive in collectives, {} of its time, and no rank stands out.",
            time.waiting,
            percent(time.share_of(time.waiting))
        );
        let advice = "A faster network would not shorten this. Look for work that shifts between ranks, or for other load on the hosts.";
        found.push(Finding::new(Kind::Straggler, Severity::Info, message, advice));
    }
    found
}

fn stragglers(job: &Job, watched: &Watched) -> Vec<Finding> {
    let mut calls: Vec<u64> = watched.heard().map(|(_, rank)| rank.calls).collect();
    calls.sort_unstable();
    // A rank that polls, or that takes little part, may be outside MPI without holding anyone up.
    let takes_part =
        |rank: &WatchedRank| !rank.is_polling() && rank.calls > 0 && rank.calls >= calls[calls.len() / 2] / 2;
    let mut ranks = watched.busiest_first();
    ranks.retain(|(_, rank)| takes_part(rank));
    let Some(&(_, typical)) = ranks.get(ranks.len() / 2) else { return Vec::new() };
    let describe = |&(number, rank): &(Rank, &WatchedRank)| {
        let extra = rank.outside_calls() - typical.outside_calls();
        let cost = Nanos((extra * rank.span_ns.min(typical.span_ns).0 as f64) as u64);
        let message = format!(
            "The others wait for {}: it works for {} of its time, and the typical rank for {}. That costs the job up to {cost} of {}.{}",
            job.locate(&[number]),
            percent(rank.outside_calls()),
            percent(typical.outside_calls()),
            rank.span_ns,
            arrivals(rank)
        );
        straggler(job, number, extra, cost, message)
    };
    ranks.iter().filter_map(describe).collect()
}

fn stragglers_on_nccl(job: &Job, watched: &Watched) -> Vec<Finding> {
    let mut ranks: Vec<(Rank, &WatchedRank)> = watched.heard().collect();
    ranks.sort_by_key(|(_, rank)| std::cmp::Reverse(rank.waited_for_ns));
    let describe = |(number, rank): (Rank, &WatchedRank)| {
        let cost = rank.waited_for_ns?;
        let message = format!(
            "The others wait for {}: in the calls that they share with it, they spend {cost} longer than it does, of {}.{}",
            job.locate(&[number]),
            rank.span_ns,
            arrivals(rank)
        );
        straggler(job, number, cost.0 as f64 / rank.span_ns.0.max(1) as f64, cost, message)
    };
    ranks.into_iter().filter_map(describe).collect()
}

fn straggler(job: &Job, rank: Rank, share: f64, cost: Nanos, message: String) -> Option<Finding> {
    let advice = "Run again with the ranks on other hosts. If the same rank is late, it has more work or does the I/O. If the \
                  same host is, check it with collscope run dot links.";
    (share >= EXTRA_SHARE && cost >= EXTRA_TIME)
        .then(|| Finding::new(Kind::Straggler, Severity::Warning, message, advice).on(job, &[rank]))
}

fn arrivals(rank: &WatchedRank) -> String {
    let matched = counted(rank.matched_calls as usize, "collective");
    let share = rank.last_share().filter(|&share| share > 0.0);
    share
        .map(|share| format!(" It arrived last in {} of the {matched} that were sampled.", percent(share)))
        .unwrap_or_default()
}

fn with_throttling(finding: Finding, launch: &Launch) -> Finding {
    let gpu = finding.ranks.first().and_then(|&rank| launch.job.ranks.get(rank)?.gpu);
    let Some(gpu) = gpu.filter(|&gpu| devices::is_throttled(launch, gpu, true)) else { return finding };
    let message = format!("{} Its {}.", finding.message, devices::throttling(launch, gpu));
    Finding { message, advice: format!("{} {}", devices::COOL_IT, finding.advice), ..finding }
}
