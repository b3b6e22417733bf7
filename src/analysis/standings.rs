//! The ranks of one case, measured against each other.

use std::cmp::Reverse;

use strum::Display;

use crate::model::Case;
use crate::units::{Nanos, Rank};

/// The top of the scale is at least this share of the call's time above the median, so that noise stays calm.
const LEAST_RANGE: f64 = 0.5;
/// Ranks leave even a healthy barrier a few microseconds apart.
const LEAST_LATENESS_RANGE: Nanos = Nanos(10_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum Yardstick {
    #[strum(serialize = "Late arrival")]
    Lateness,
    #[strum(serialize = "Own time")]
    OwnTime,
}

impl Yardstick {
    /// The `choice`th of those that suit the case, the most telling first.
    pub fn for_case(_case: &Case, choice: usize) -> Self {
        [Self::Lateness, Self::OwnTime][choice % 2]
    }
}

pub struct Standings<'a> {
    pub yardstick: Yardstick,
    /// Indexed by rank.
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

impl<'a> Standings<'a> {
    pub fn of(case: &'a Case, yardstick: Yardstick) -> Option<Self> {
        let (values, least_range) = match yardstick {
            Yardstick::Lateness => (&case.per_rank.late_ns, LEAST_LATENESS_RANGE),
            Yardstick::OwnTime => (&case.per_rank.median_ns, Nanos(1)),
        };
        let median = lower_median(values)?;
        let range = least_range.0.max((LEAST_RANGE * case.time_ns?.0 as f64) as u64);
        let top = values.iter().copied().fold(Nanos(median.0.saturating_add(range)), Nanos::max);
        Some(Self { yardstick, values, median, top })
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
