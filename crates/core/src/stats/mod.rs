//! Medians, their intervals, and bounded records of many samples.

mod difference;
mod histogram;
mod thinned;
mod throttle;

use statrs::distribution::{Binomial, DiscreteCDF};

pub use difference::Difference;
pub use histogram::Histogram;
pub use thinned::Thinned;
pub use throttle::Throttle;

use crate::units::Nanos;

/// With fewer values even the lowest and highest do not bracket the median 95% of the time.
pub const MIN_FOR_INTERVAL: usize = 6;

pub fn median(values: impl IntoIterator<Item = Nanos>) -> Option<Nanos> {
    median_of(values.into_iter().map(|value| value.0 as f64)).map(|middle| Nanos(middle.round() as u64))
}

pub fn median_of(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let count = values.len();
    if count == 0 {
        return None;
    }
    let (below, &mut upper, _) = values.select_nth_unstable_by(count / 2, f64::total_cmp);
    let lower = below.iter().copied().max_by(f64::total_cmp).filter(|_| count.is_multiple_of(2));
    Some(lower.map_or(upper, |lower| lower.midpoint(upper)))
}

/// A 95% interval for the median from order statistics, which assumes nothing about the distribution.
pub fn median_interval(values: impl IntoIterator<Item = Nanos>) -> Option<(Nanos, Nanos)> {
    let mut values: Vec<Nanos> = values.into_iter().collect();
    values.sort_unstable();
    let below_median = Binomial::new(0.5, values.len() as u64).ok()?;
    let outside = (0..values.len() / 2).take_while(|&k| below_median.cdf(k as u64) <= 0.025).last()?;
    Some((values[outside], values[values.len() - 1 - outside]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_of_even_and_odd_counts() {
        assert_eq!(median([30, 10, 20].map(Nanos)), Some(Nanos(20)));
        assert_eq!(median([40, 30, 10, 20].map(Nanos)), Some(Nanos(25)));
        assert_eq!(median([]), None);
    }

    #[test]
    fn interval_matches_the_sign_test_tables() {
        let interval = |count: usize| median_interval((1..=count as u64).map(Nanos)).map(|(low, high)| (low.0, high.0));
        assert_eq!(interval(0), None);
        assert_eq!(interval(MIN_FOR_INTERVAL - 1), None);
        assert_eq!(interval(MIN_FOR_INTERVAL), Some((1, 6)));
        assert_eq!(interval(10), Some((2, 9)));
        assert_eq!(interval(20), Some((6, 15)));
        assert_eq!(interval(100), Some((40, 61)));
    }
}
