//! A rank's trace as a part of its job.

use super::intervals::{Intervals, Span};
use super::matching::Match;
use super::{Call, RankTrace};
use crate::units::{Nanos, Rank};

/// One rank's trace, with what the others add to it.
pub struct Placed<'a> {
    pub rank: Rank,
    pub window: usize,
    pub trace: &'a RankTrace,
    /// Both are indexed like its calls. Where calls overlap, the time that is not hidden is the earlier one's.
    pub matches: Vec<Option<Match>>,
    pub exposed: Vec<Exposed>,
    pub waiting: Intervals,
    /// The part of it that all ranks have begun, on its own clock.
    pub span: Span,
    /// What takes its times to the job's clock.
    pub shift: i64,
}

/// One call's nanoseconds that compute did not hide, and the waiting among them.
#[derive(Clone, Copy)]
pub struct Exposed {
    pub all: i64,
    pub waiting: i64,
}

impl Placed<'_> {
    pub fn on_jobs_clock(&self, time: i64) -> Nanos {
        Nanos((time + self.shift).max(0) as u64)
    }

    pub fn on_own_clock(&self, time: Nanos) -> i64 {
        time.0 as i64 - self.shift
    }

    pub fn calls(&self) -> impl Iterator<Item = (&Call, Option<Match>, Exposed)> {
        self.trace
            .calls
            .iter()
            .zip(&self.matches)
            .zip(&self.exposed)
            .map(|((call, &found), &exposed)| (call, found, exposed))
    }
}
