//! Ranks that keep the others waiting in only some calls.

use std::collections::BTreeMap;

use crate::model::{Delays, Finding, Kind, Launch, Severity};
use crate::text::{counted, percent};
use crate::units::{Nanos, Rank};

/// A healthy rank is this late now and then, when the kernel has other work.
const OFTEN: f64 = 0.03;
const MIN_LATE: u64 = 12;
/// A straggler is late this many times as often as the typical host or rank.
const STANDS_OUT: u64 = 8;

/// Where all ranks share their cores, a rank that waits for one is no fault of its host.
pub fn telling(launch: &Launch) -> fn(&Delays) -> u64 {
    if launch.telemetry.is_crowded() { |delays| delays.late_with_a_core } else { |delays| delays.late }
}

pub fn often_late(launch: &Launch) -> Vec<Finding> {
    let (job, all, late) = (&launch.job, &launch.telemetry.delays, telling(launch));
    let mut parties: BTreeMap<usize, Vec<Rank>> = BTreeMap::new();
    for (rank, info) in job.ranks.iter().enumerate().filter(|_| all.len() == job.ranks.len()) {
        parties.entry(if job.hosts.len() > 1 { info.host } else { rank }).or_default().push(rank);
    }
    let sum = |ranks: &[Rank], count: fn(&Delays) -> u64| {
        ranks.iter().map(|&rank| count(&all[rank])).fold(0, u64::saturating_add)
    };
    let mut counts: Vec<u64> = parties.values().map(|ranks| sum(ranks, late)).collect();
    counts.sort_unstable();
    let Some(&typical) = counts.get(counts.len().saturating_sub(1) / 2) else { return Vec::new() };
    let judge = |ranks: &Vec<Rank>| {
        let Delays { samples, total_ns, .. } = all[ranks[0]];
        let (count, times, cost) =
            (sum(ranks, late), sum(ranks, |delays| delays.late), Nanos(sum(ranks, |delays| delays.cost_ns.0)));
        let usual = Nanos(cost.0 / times.max(1));
        let is_real = usual.0 > launch.clock_error_ns.unwrap_or_default().0.saturating_mul(2) && 2 * count >= times;
        if !is_real
            || count < MIN_LATE.max(typical.saturating_mul(STANDS_OUT))
            || (count as f64) < OFTEN * samples as f64
        {
            return None;
        }
        let most = ranks.iter().map(|&rank| late(&all[rank])).max()?;
        let ranks: Vec<Rank> = ranks.iter().copied().filter(|&rank| late(&all[rank]) >= most / 4).collect();
        let message = format!(
            "{} {} late in {} of {}, by {usual} on average. That adds {} to the mean call, and is {} of the job's time in calls.",
            job.locate(&ranks),
            if ranks.len() == 1 { "is" } else { "are" },
            percent(times as f64 / samples as f64),
            counted(samples as usize, "call"),
            Nanos(cost.0 / samples.max(1)),
            percent(cost.ratio_to(total_ns).min(1.0)),
        );
        let advice = if 2 * sum(&ranks, |delays| delays.late_with_a_core) < times {
            "It was waiting for its core at those moments. Find the process that takes it, and bind the two apart."
        } else {
            "Look for something periodic on that host: interrupts, page faults, a power-saving governor, or firmware work."
        };
        Some(Finding::new(Kind::Straggler, Severity::Warning, message, advice).on(job, &ranks))
    };
    super::first_few(parties.values().filter_map(judge).collect(), "straggler")
}
