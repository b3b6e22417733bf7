//! Why a watched job is slow, and what of it could not be seen.
//!
//! NCCL's calls overlap with compute, so there only the members of one communicator are compared.

use super::late_work::Evidence;
use super::lost_time::Causes;
use super::{devices, first_few};
use crate::analysis::{AgainstBenchmark, JobTime, LostTime, Panel, Source};
use crate::model::{Finding, Job, Kind, Launch, Severity, Watched, WatchedRank};
use crate::text::{counted, percent};
use crate::units::{Nanos, Rank};

/// On NCCL, the others wait for a straggler for this share of the job's time, and for at least this long.
const EXTRA_SHARE: f64 = 0.1;
const EXTRA_TIME: Nanos = Nanos::from_millis(100);
const MUCH_WAITING: f64 = 0.25;

/// Of the launch that is shown. A benchmark among the other sources is its baseline.
pub fn findings(source: &Source, sources: &[Source], panels: &[Panel]) -> Vec<Finding> {
    let Some(watched) = source.watched() else { return Vec::new() };
    let (job, time, lost) = (&source.launch().job, JobTime::of(watched), LostTime::of(watched));
    let has_causes = lost.is_some();
    let found = match lost {
        Some(lost) => {
            Causes { job, watched, lost, benchmark: AgainstBenchmark::of(watched, job, sources, panels) }.findings()
        }
        None => first_few(stragglers_on_nccl(job, watched), "rank"),
    };
    let mut found: Vec<Finding> = found.into_iter().map(|finding| with_throttling(finding, source.launch())).collect();
    let needs_samples = found.iter().any(|finding| !finding.ranks.is_empty());
    let mut note =
        |kind, message: String, advice: &str| found.push(Finding::new(kind, Severity::Info, message, advice));
    let alone: Vec<Rank> = watched
        .heard()
        .filter(|(_, rank)| rank.waited_for_ns.is_none() && rank.point_to_point_ns.0 > 0)
        .map(|(number, _)| number)
        .collect();
    let is_pipeline = watched
        .traced
        .as_ref()
        .map_or(watched.is_mostly_nccl() && !watched.traffic.is_empty(), |traced| traced.is_pipeline);
    if is_pipeline && !alone.is_empty() {
        note(
            Kind::NotSeen,
            format!(
                "A straggler among {} would not be seen: each is a stage of a pipeline, and no other rank has the same work.",
                job.locate(&alone)
            ),
            "The stages' times in point-to-point calls show which of them waits least.",
        );
    }
    let polling: Vec<Rank> =
        watched.heard().filter(|(_, rank)| rank.has_untimed_polls()).map(|(number, _)| number).collect();
    if !polling.is_empty() {
        let message = format!(
            "The time that {} spent polling with MPI_Test or MPI_Iprobe counts as time outside MPI.",
            job.locate(&polling)
        );
        note(
            Kind::Incomplete,
            message,
            "An earlier collscope saved this profile. Watch the job again, to see who waits for whom.",
        );
    }
    if let Some(reason) = watched.no_samples_because.as_ref().filter(|_| needs_samples) {
        note(
            Kind::NotSeen,
            "What the ranks do between their calls is seen only in part, or not at all.".into(),
            reason,
        );
    }
    if watched.paused_ns.0 > 0 {
        let message = format!(
            "The program turned profiling off with MPI_Pcontrol for {}, which is in no figure.",
            watched.paused_ns
        );
        note(Kind::NotSeen, message, "Hangs are found then too.");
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
    if !has_causes
        && !is_pipeline
        && found.iter().all(|finding| finding.kind != Kind::Straggler)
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

fn stragglers_on_nccl(job: &Job, watched: &Watched) -> Vec<Finding> {
    let mut ranks: Vec<(Rank, &WatchedRank)> = watched.heard().collect();
    ranks.sort_by_key(|(_, rank)| std::cmp::Reverse(rank.waited_for_ns));
    let describe = |(number, rank): (Rank, &WatchedRank)| {
        let cost = rank.waited_for_ns.filter(|&cost| {
            (cost >= EXTRA_TIME || watched.traced.is_some()) && cost.ratio_to(rank.span_ns) >= EXTRA_SHARE
        })?;
        let mut evidence = Evidence::default();
        evidence.sentences.push(format!(
            "The others wait for {}: in the calls that they share with it, they spend {cost} longer than it does, of {}.{}",
            job.locate(&[number]),
            rank.span_ns,
            arrivals(rank)
        ));
        evidence.add_extra_work(watched, number, cost.0 as f64);
        evidence.add_longest_wait(watched);
        let advice = "Run again with the ranks on other hosts. If the same rank is late, it has more work or does the I/O. If the \
                      same host is, check it with collscope run dot links.";
        let advice = evidence.advice_on_its_work(&format!("rank {number}")).unwrap_or(advice.into());
        let finding =
            Finding::new(Kind::Straggler, Severity::Warning, evidence.sentences.join(" "), advice).on(job, &[number]);
        // Its extra work would be shared out, and not vanish.
        let gain = cost.0 as f64 / 1e9 * (1.0 - 1.0 / watched.ranks.len() as f64);
        Some(Finding { sites: evidence.sites, gain_s: Some(gain), ..finding })
    };
    ranks.into_iter().filter_map(describe).collect()
}

fn arrivals(rank: &WatchedRank) -> String {
    let matched = counted(rank.matched_calls as usize, "collective");
    let share = rank.last_share().filter(|&share| share > 0.0);
    share
        .map(|share| format!(" It arrived last in {} of the {matched} that were matched.", percent(share)))
        .unwrap_or_default()
}

fn with_throttling(finding: Finding, launch: &Launch) -> Finding {
    let gpu = finding.ranks.first().and_then(|&rank| launch.job.ranks.get(rank)?.gpu);
    let Some(gpu) = gpu.filter(|&gpu| devices::is_throttled(launch, gpu, true)) else { return finding };
    let message = format!("{} Its {}.", finding.message, devices::throttling(launch, gpu));
    Finding { message, advice: format!("{} {}", devices::COOL_IT, finding.advice), ..finding }
}
