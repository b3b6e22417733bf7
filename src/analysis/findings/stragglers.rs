//! Ranks that the others keep waiting for.

use std::collections::{BTreeMap, BTreeSet};

use super::delays;
use crate::analysis::ranking::lower_median;
use crate::model::{CaseInLaunch, CaseKey, Delays, Finding, Kind, Memory, Phase, Profile, Severity, Workload};
use crate::stats::median;
use crate::text::counted;
use crate::units::{Nanos, Rank};

/// Ranks leave a healthy barrier up to about one small collective apart, so lateness counts from a few
/// times that, within these bounds.
const LATE: (Nanos, Nanos) = (Nanos(50_000), Nanos::from_millis(1));
/// A straggler is behind in this share of the cases.
const HABIT: f64 = 0.75;
const MIN_SAMPLES: u64 = 5;
/// A core is slow for a moment far more often than a GPU is, so it takes this many samples to accuse one.
const MIN_ON_CORES: u64 = 30;
/// Shorter kernels are mostly overhead.
const SHORTEST_KERNEL: Nanos = Nanos(100_000);
/// Every sample of more cases than this would cost time and tell no more.
const MAX_CASES: usize = 48;

/// Ranks can only be compared with the others of their communicator.
pub fn stragglers(profile: &Profile, launch: usize) -> Vec<Finding> {
    let mut by_communicator: BTreeMap<usize, Vec<CaseInLaunch>> = BTreeMap::new();
    for case in profile.cases.iter().filter_map(|case| profile.in_launch(case, launch)) {
        if case.times.samples >= MIN_SAMPLES {
            by_communicator.entry(case.times.communicator).or_default().push(case);
        }
    }
    let mut findings: Vec<Finding> = by_communicator
        .values()
        .flat_map(|cases| late_arrivals(cases).into_iter().chain(slow_computers(cases)))
        .collect();
    let named: BTreeSet<Rank> = findings.iter().flat_map(|finding| finding.ranks.clone()).collect();
    findings.extend(
        delays::often_late(profile.launch(launch))
            .into_iter()
            .filter(|finding| !finding.ranks.iter().any(|rank| named.contains(rank))),
    );
    findings
}

fn spread_over<'a>(cases: &[CaseInLaunch<'a>], wanted: impl Fn(&CaseKey) -> bool) -> Vec<CaseInLaunch<'a>> {
    let cases: Vec<CaseInLaunch> = cases.iter().copied().filter(|found| wanted(&found.case.key)).collect();
    cases.iter().copied().step_by(cases.len().div_ceil(MAX_CASES).max(1)).collect()
}

/// The indices whose value is over the limit for the case's median in most cases.
fn usually_over(values: &[&[Nanos]], limit: impl Fn(Nanos) -> u64) -> Vec<Rank> {
    let mut strikes = vec![0; values.first().map_or(0, |ranks| ranks.len())];
    for ranks in values {
        let limit = limit(lower_median(ranks).unwrap_or_default());
        strikes.iter_mut().zip(*ranks).for_each(|(count, value)| *count += usize::from(value.0 > limit));
    }
    (0..strikes.len()).filter(|&rank| strikes[rank] as f64 >= HABIT * values.len() as f64).collect()
}

fn late_arrivals(cases: &[CaseInLaunch]) -> Option<Finding> {
    let cases = spread_over(cases, |_| true);
    let fastest = cases.iter().filter_map(|case| case.times.transfer_ns).min()?;
    let CaseInLaunch { launch, members, .. } = cases[0];
    let clock_error = launch.clock_error_ns.unwrap_or_default();
    let allowance = fastest.0.saturating_mul(3).clamp(LATE.0.0, LATE.1.0).max(clock_error.0.saturating_mul(2));
    let lateness: Vec<&[Nanos]> = cases.iter().map(|case| case.times.late_ns.as_slice()).collect();
    let usual = |rank: Rank| median(lateness.iter().map(|ranks| ranks[rank])).unwrap_or_default();
    let mut ranks = usually_over(&lateness, |median| median.0.saturating_add(allowance));
    // Where ranks take turns on cores, some rank is always last. It counts only if that is not why.
    if launch.telemetry.is_crowded() {
        let had_a_core = |delays: &Delays| delays.late_with_a_core > delays.samples / 4;
        ranks.retain(|&index| launch.telemetry.delays.get(members[index]).is_some_and(had_a_core));
    }
    let worst = ranks.iter().copied().max_by_key(|&rank| usual(rank))?;
    // A rank that is held up a little by the real straggler is its victim.
    let half_as_late = usual(worst).0 / 2;
    ranks.retain(|&rank| usual(rank).0 >= half_as_late);
    let last = cases.iter().map(|case| usize::from(case.times.last_percent[worst])).sum::<usize>() / cases.len();
    let ranks: Vec<Rank> = ranks.into_iter().map(|index| members[index]).collect();
    let who = if ranks.len() == 1 { "arrives late:".into() } else { format!("arrive late: rank {}", members[worst]) };
    let message = format!(
        "{} {who} typically {} after the first rank, and last in {last}% of the samples of {} (clocks agree to {clock_error}).",
        launch.job.locate(&ranks),
        usual(worst),
        counted(cases.len(), "case"),
    );
    let advice = "Every other rank waits for it. Look for another process or an interrupt load on its cores, a power-saving governor, or a slow link into its host.";
    Some(Finding::new(Kind::Straggler, Severity::Warning, message, advice).on(&launch.job, &ranks))
}

fn slow_computers<'a>(cases: &[CaseInLaunch<'a>]) -> Vec<Finding> {
    // Cores share caches and memory channels unevenly; GPUs of one model should agree closely.
    let on = |(memory, factor): (Memory, f64)| {
        let cases = spread_over(cases, |key| key.workload == Workload::Dot && key.memory == memory);
        let CaseInLaunch { launch, members, .. } = *cases.first()?;
        let long_enough = |case: &CaseInLaunch<'a>| {
            Some((
                case.times.samples,
                case.times.phase(Phase::Kernel).filter(|ranks| lower_median(ranks) >= Some(SHORTEST_KERNEL))?,
            ))
        };
        let (samples, kernels): (Vec<u64>, Vec<&[Nanos]>) = cases.iter().filter_map(long_enough).unzip();
        if memory == Memory::Host
            && (launch.telemetry.is_crowded() || samples.into_iter().fold(0, u64::saturating_add) < MIN_ON_CORES)
        {
            return None;
        }
        let ranks = usually_over(&kernels, |median| (median.0 as f64 * factor) as u64);
        let longest = kernels.iter().max_by_key(|ranks| ranks[0])?;
        let (worst, peers) = (ranks.iter().map(|&rank| longest[rank]).max()?, lower_median(longest)?);
        let ranks: Vec<Rank> = ranks.into_iter().map(|index| members[index]).collect();
        let (processor, advice) = match memory {
            Memory::Host => (
                "CPU",
                "Compare its cores with the others': binding, clock speed, other load, and the memory channels of its NUMA node.",
            ),
            Memory::Gpu => (
                "GPU",
                "Compare its GPU with the others in the GPUs tab: clocks, throttling, temperature and other processes.",
            ),
        };
        let message = format!(
            "dot on the {processor} is slow for {}: {worst} where its peers take {peers}, {:.1}x as long.",
            launch.job.locate(&ranks),
            worst.ratio_to(peers)
        );
        Some(Finding::new(Kind::Straggler, Severity::Warning, message, advice).on(&launch.job, &ranks))
    };
    [(Memory::Host, 1.6), (Memory::Gpu, 1.2)].into_iter().filter_map(on).collect()
}
