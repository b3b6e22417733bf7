//! Two watched jobs. What counts is how long each ran: a call's time is mostly waiting, and moves with the work around it.

use serde::Serialize;

use super::comparison::{Verdict, verdict};
use crate::analysis::Source;
use crate::text::printable;
use crate::units::Nanos;

/// The JSON report has these fields.
#[derive(Serialize)]
pub struct JobComparison {
    pub base_s: f64,
    pub candidate_s: f64,
    /// Candidate time over base time.
    pub ratio: f64,
    /// One run a side gives no interval.
    pub ratio_low: Option<f64>,
    pub ratio_high: Option<f64>,
    pub verdict: Verdict,
    pub sentence: String,
}

impl JobComparison {
    /// `None` unless both are watched jobs with a rank that was heard.
    pub fn of(base: &Source, candidate: &Source) -> Option<Self> {
        let run_time = |source: &Source| source.profile.watched()?.run_time();
        let (before, after) = (run_time(base)?, run_time(candidate)?);
        let ratio = after.ratio_to(before);
        let verdict = verdict(ratio, (ratio, ratio));
        let factor = |factor: f64| format!("{factor:.*}", if factor < 1.5 { 2 } else { 1 });
        let (old, new) = (&base.name, &candidate.name);
        let sentence = match verdict {
            Verdict::Faster => format!("{new} is {} times as fast as {old}", factor(1.0 / ratio)),
            Verdict::Slower => format!("{new} takes {} times as long as {old}", factor(ratio)),
            Verdict::Same | Verdict::Inconclusive => format!("{new} takes the same time as {old}, within 5%"),
        };
        let seconds = |time: Nanos| time.0 as f64 / 1e9;
        Some(Self {
            base_s: seconds(before),
            candidate_s: seconds(after),
            ratio,
            ratio_low: None,
            ratio_high: None,
            verdict,
            sentence: printable(&format!("{sentence}: a run time of {after} against {before}.")),
        })
    }

    pub fn is_slower_by(&self, percent: f64) -> bool {
        self.ratio > 1.0 + percent / 100.0
    }
}
