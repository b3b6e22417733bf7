//! Sets of moments.

/// A start and an end.
pub type Span = (i64, i64);

/// Of a trace, in nanoseconds: 11 days. Sums of times then cannot overflow.
pub const LONGEST: f64 = 1e15;

/// Spans in order, none of which touch.
#[derive(Clone, Default)]
pub struct Intervals(Vec<Span>);

impl Intervals {
    pub fn union(spans: impl IntoIterator<Item = Span>) -> Self {
        let mut spans: Vec<Span> = spans.into_iter().filter(|(start, end)| start < end).collect();
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        spans.shrink_to_fit();
        Self(spans)
    }

    /// Its parts within the span.
    pub fn within(&self, (from, to): Span) -> impl Iterator<Item = Span> {
        let first = self.0.partition_point(|&(_, end)| end <= from);
        let parts = self.0[first..].iter().take_while(move |&&(start, _)| start < to && from < to);
        parts.map(move |&(start, end)| (start.max(from), end.min(to)))
    }

    /// The parts of the span that are not in it.
    pub fn gaps(&self, (from, to): Span) -> impl Iterator<Item = Span> {
        let parts = self.within((from, to)).chain([(to, to)]);
        let gaps = parts.scan(from, |free, (start, end)| Some((std::mem::replace(free, end), start)));
        gaps.filter(|(start, end)| start < end)
    }

    pub fn time_in(&self, span: Span) -> i64 {
        self.within(span).map(|(start, end)| end - start).sum()
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(self.0.iter().flat_map(|&span| other.gaps(span)).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_difference_has_the_moments_that_counting_gives(
            ones in prop::collection::vec((0..40_i64, 0..40_i64), 0..6),
            others in prop::collection::vec((0..40_i64, 0..40_i64), 0..6),
            window in (0..40_i64, 0..40_i64),
        ) {
            let has = |spans: &[Span], moment: i64| spans.iter().any(|&(start, end)| (start..end).contains(&moment));
            let counted = (window.0..window.1).filter(|&moment| has(&ones, moment) && !has(&others, moment)).count();
            let difference = Intervals::union(ones.clone()).without(&Intervals::union(others.clone()));
            prop_assert_eq!(difference.time_in(window), counted as i64);
        }
    }
}
