//! How a total grew over a run, in a few points however long the run is.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::Nanos;

const MAX_POINTS: usize = 12;

/// Points of a time and the total up to then, joined by straight lines. They lie where the rate changes most.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Course(Vec<(Nanos, u64)>);

fn between((from, low): (Nanos, u64), (to, high): (Nanos, u64), time: Nanos) -> u64 {
    let share = time.0.saturating_sub(from.0) as f64 / to.0.saturating_sub(from.0).max(1) as f64;
    low.saturating_add((high.saturating_sub(low) as f64 * share.min(1.0)).round() as u64)
}

impl Course {
    pub fn total(&self) -> u64 {
        self.0.last().map_or(0, |&(_, total)| total)
    }

    fn at(&self, time: Nanos) -> u64 {
        match self.0.partition_point(|&(at, _)| at <= time) {
            0 => 0,
            index => self.0.get(index).map_or(self.total(), |&next| between(self.0[index - 1], next, time)),
        }
    }

    /// Spreads the amount evenly over that time.
    pub fn add(&mut self, from: Nanos, to: Nanos, amount: u64) {
        if amount > 0 {
            self.merge(&Self(vec![(from, 0), (to.max(from + Nanos(1)), amount)]));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        let mut times: Vec<Nanos> = self.0.iter().chain(&other.0).map(|&(time, _)| time).collect();
        times.sort_unstable();
        times.dedup();
        self.0 = times.into_iter().map(|time| (time, self.at(time).saturating_add(other.at(time)))).collect();
        self.simplify(MAX_POINTS, 0);
    }

    /// For saving: without the points that change it by less than 1%.
    pub fn rounded(mut self, max_points: usize) -> Self {
        self.simplify(max_points, self.total() / 100);
        self
    }

    fn simplify(&mut self, max_points: usize, tolerance: u64) {
        loop {
            let errors = self.0.windows(3).map(|three| between(three[0], three[2], three[1].0).abs_diff(three[1].1));
            match errors.zip(1..).min() {
                Some((error, index)) if error <= tolerance || self.0.len() > max_points => _ = self.0.remove(index),
                _ => return,
            }
        }
    }

    /// The part of it between these times.
    pub fn during(&self, from: Nanos, to: Nanos) -> Self {
        let inner = self.0.iter().map(|&(time, _)| time).filter(|&time| from < time && time < to);
        Self(
            [from]
                .into_iter()
                .chain(inner)
                .chain([to])
                .map(|time| (time, self.at(time).saturating_sub(self.at(from))))
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_start_up_stays_apart_from_a_long_run() {
        let mut course = Course::default();
        for second in 0..10_000 {
            course.add(
                Nanos(second * 1000),
                Nanos(second * 1000 + 1000),
                if second < 3 { 5000 } else { 10 + second % 3 },
            );
        }
        assert!(course.0.len() <= MAX_POINTS);
        assert_eq!(course.during(Nanos(0), Nanos(3000)).total(), 15_000);
        assert!(course.during(Nanos(3000), Nanos(1_003_000)).total().abs_diff(11_000) < 20);
    }
}
