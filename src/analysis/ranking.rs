//! The ranks of one case, measured against each other.

use std::cmp::Reverse;

use strum::Display;

use crate::model::{CaseInLaunch, Phase, RankTimes};
use crate::units::{Nanos, Rank};

/// The top of the scale is at least this share of the call's time above the median, so that noise stays calm.
const MIN_RANGE: f64 = 0.5;
/// Bounds on the call's time as a scale for lateness. Ranks leave even a healthy barrier a few microseconds apart, and
/// a rank that is a millisecond late is a straggler however long the call.
const LATENESS_SCALE: (Nanos, Nanos) = (Nanos(20_000), Nanos::from_millis(2));

/// The quantity by which ranks are ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum RankMetric {
    #[strum(serialize = "Late arrival")]
    Lateness,
    #[strum(serialize = "Own time")]
    OwnTime,
    #[strum(serialize = "Kernel time")]
    Kernel,
}

impl RankMetric {
    /// The `choice`th of those that suit the case, the most telling first.
    pub fn for_case(times: &RankTimes, choice: usize) -> Self {
        let all = [Self::Kernel, Self::Lateness, Self::OwnTime];
        let suitable = &all[usize::from(times.phase(Phase::Kernel).is_none())..];
        suitable[choice % suitable.len()]
    }
}

/// One value for each rank, with the scale to colour it by.
pub struct RankRanking<'a> {
    pub metric: RankMetric,
    /// Indexed by rank in the communicator.
    pub values: &'a [Nanos],
    pub median: Nanos,
    /// The top of the scale.
    pub top: Nanos,
}

/// The lower of two middle values, so that of two ranks the better one is the norm.
pub fn lower_median(values: &[Nanos]) -> Option<Nanos> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.to_vec().select_nth_unstable(middle).1)
}

impl<'a> RankRanking<'a> {
    pub fn of(CaseInLaunch { case, times, .. }: CaseInLaunch<'a>, metric: RankMetric) -> Option<Self> {
        let values = match metric {
            RankMetric::Lateness => &times.late_ns,
            RankMetric::OwnTime => &times.median_ns,
            RankMetric::Kernel => times.phase(Phase::Kernel)?,
        };
        let median = lower_median(values)?;
        let scale = if metric == RankMetric::Lateness {
            case.time_ns?.clamp(LATENESS_SCALE.0, LATENESS_SCALE.1)
        } else {
            median
        };
        let range = (MIN_RANGE * scale.0 as f64) as u64;
        let top = values.iter().copied().fold(Nanos(median.0.saturating_add(range)), Nanos::max);
        Some(Self { metric, values, median, top })
    }

    /// 0 at the median or below, 1 at the top of the scale.
    pub fn level(&self, rank: Rank) -> f64 {
        self.values[rank].0.saturating_sub(self.median.0) as f64 / (self.top.0 - self.median.0).max(1) as f64
    }

    pub fn worst_first(&self) -> Vec<Rank> {
        let mut ranked: Vec<(Reverse<Nanos>, Rank)> = self.values.iter().copied().map(Reverse).zip(0..).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, rank)| rank).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::examples::steady;
    use crate::model::{CaseKey, Launch};

    fn level_of_last(call: u64, late: u64) -> f64 {
        let (case, launch) = (steady(CaseKey::example(8), call), Launch::default());
        let times = RankTimes { late_ns: vec![Nanos(0), Nanos(late)], ..RankTimes::default() };
        let found = CaseInLaunch { case: &case, launch: &launch, times: &times, members: &[0, 1] };
        RankRanking::of(found, RankMetric::Lateness).unwrap().level(1)
    }

    #[test]
    fn a_straggler_is_hottest_beside_any_call_and_jitter_stays_calm() {
        for call in [1000, 3_000_000, 1_000_000_000] {
            assert!((level_of_last(call, 2_000_000) - 1.0).abs() < 1e-9);
            assert!(level_of_last(call, 1000) <= 0.1);
        }
    }
}
