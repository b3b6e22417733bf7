//! The difference between two small samples, with Student's t.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// How many degrees of freedom the variance of related samples counts for. Five launches give a rough
/// variance, and borrowing some keeps a lucky small one from raising a false alarm.
const BORROWED: f64 = 4.0;

/// An estimated mean difference, with what is needed for its interval.
#[derive(Clone, Copy, Debug)]
pub struct Difference {
    pub mean: f64,
    /// The square of its standard error.
    pub variance: f64,
    freedom: f64,
}

impl Difference {
    /// `after` less `before`, without assuming that they vary alike. Each needs two values.
    pub fn between(before: &[f64], after: &[f64]) -> Option<Self> {
        let (before, after) = (Self::of_pairs(before)?, Self::of_pairs(after)?);
        let variance = before.variance + after.variance;
        let weight = before.variance.powi(2) / before.freedom + after.variance.powi(2) / after.freedom;
        let freedom = if weight > 0.0 { variance.powi(2) / weight } else { before.freedom + after.freedom };
        Some(Self { mean: after.mean - before.mean, variance, freedom })
    }

    /// Like `between`, where one side may have a single value. That is taken to vary as the other side's values do.
    pub fn between_few(before: &[f64], after: &[f64]) -> Option<Self> {
        let many = match (before.len(), after.len()) {
            (1, 3..) => after,
            (3.., 1) => before,
            _ => return Self::between(before, after),
        };
        let own = Self::of_pairs(many)?;
        Some(Self { mean: after.mean() - before.mean(), variance: own.variance * (1 + many.len()) as f64, ..own })
    }

    /// From the differences within pairs.
    pub fn of_pairs(differences: &[f64]) -> Option<Self> {
        let count = differences.len() as f64;
        (count >= 2.0).then(|| Self {
            mean: differences.mean(),
            variance: differences.variance() / count,
            freedom: count - 1.0,
        })
    }

    /// Like `of_pairs`, but without the highest and the lowest fifth (Yuen's method). Now and then a launch or a round
    /// is far off the rest, and would otherwise widen the interval for all.
    pub fn of_trimmed_pairs(differences: &[f64]) -> Option<Self> {
        let mut sorted = differences.to_vec();
        sorted.sort_by(f64::total_cmp);
        let kept = &sorted[sorted.len() / 5..sorted.len() - sorted.len() / 5];
        let &[lowest, .., highest] = kept else { return None };
        let (count, kept_count) = (sorted.len() as f64, kept.len() as f64);
        let winsorised = sorted.iter().map(|difference| difference.clamp(lowest, highest));
        let variance = winsorised.variance() * (count - 1.0) / (kept_count * (kept_count - 1.0));
        Some(Self { mean: kept.mean(), variance, freedom: kept_count - 1.0 })
    }

    pub fn moderated(self, usual_variance: f64) -> Self {
        let freedom = self.freedom + BORROWED;
        Self { variance: (self.variance * self.freedom + usual_variance * BORROWED) / freedom, freedom, ..self }
    }

    /// Misses the true difference with probability `risk`.
    pub fn interval(self, risk: f64) -> (f64, f64) {
        let reach = StudentsT::new(0.0, 1.0, self.freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - risk / 2.0))
            * self.variance.sqrt();
        (self.mean - reach, self.mean + reach)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wild_pair_does_not_widen_a_trimmed_interval() {
        // Winsorised, these are 2, 2, 3, 4, 4. Their squares sum to 4, and over 3 times 2 that is the variance.
        let difference = Difference::of_trimmed_pairs(&[1.0, 2.0, 3.0, 4.0, 900.0]).unwrap();
        assert!((difference.mean - 3.0).abs() < 1e-12 && (difference.variance - 4.0 / 6.0).abs() < 1e-12);
    }

    #[test]
    fn matches_the_t_table() {
        // Both variances are 2.5, so the standard error is 1 on 8 degrees of freedom.
        let (low, high) =
            Difference::between(&[1.0, 2.0, 3.0, 4.0, 5.0], &[4.0, 5.0, 6.0, 7.0, 8.0]).unwrap().interval(0.05);
        assert!((low - (3.0 - 2.306)).abs() < 1e-3 && (high - (3.0 + 2.306)).abs() < 1e-3);
        assert!(Difference::between(&[1.0], &[1.0, 2.0]).is_none());
    }
}
