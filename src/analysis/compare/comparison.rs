//! Two sweeps, size by size, with a verdict for each.

use serde::Serialize;
use strum::Display;

use super::Sweep;
use super::evidence::{Estimate, Evidence, Machine, estimates};
use crate::units::{Bytes, Nanos};

/// A ratio within this of 1 is no difference that anyone acts on.
pub const NEGLIGIBLE: f64 = 1.05;

/// How the candidate does against the base at one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Faster,
    Slower,
    Same,
    Inconclusive,
}

/// Both sides at one size.
pub struct SizeResult {
    pub bytes: Bytes,
    pub base: Nanos,
    pub candidate: Nanos,
    /// Candidate time over base time.
    pub ratio: f64,
    pub interval: Option<(f64, f64)>,
    /// The greatest ratio that the evidence leaves open, if that is known.
    pub worst: Option<f64>,
    pub verdict: Verdict,
    pub(super) evidence: Evidence,
    pub(super) machine: Machine,
}

/// A base curve against a candidate curve.
pub struct Comparison {
    pub base: Sweep,
    pub candidate: Sweep,
    pub results: Vec<SizeResult>,
}

/// Two decimals, or as many as a small ratio needs for two digits.
pub(super) fn ratio_text(ratio: f64) -> String {
    if ratio > 10_000.0 {
        return ">10000".into();
    }
    let decimals = (1.0 - ratio.log10().floor()).clamp(2.0, 6.0) as usize;
    format!("{ratio:.decimals$}")
}

impl SizeResult {
    pub fn ratio_text(&self) -> String {
        ratio_text(self.ratio)
    }

    pub fn interval_text(&self) -> Option<String> {
        self.interval.map(|(low, high)| format!("{} - {}", ratio_text(low), ratio_text(high)))
    }

    /// Whether it is more than `percent` slower. Without an interval there is only the ratio, and a gate must not pass
    /// on ignorance.
    pub fn is_slower_by(&self, percent: f64) -> bool {
        self.ratio > 1.0 + percent / 100.0 && self.interval.is_none_or(|(low, _)| low > 1.0)
    }

    /// Whether it is not shown to be that much slower, and yet may be.
    pub fn may_hide(&self, percent: f64) -> bool {
        !self.is_slower_by(percent) && self.worst.is_none_or(|worst| worst > 1.0 + percent / 100.0)
    }
}

pub(super) fn verdict(ratio: f64, (low, high): (f64, f64)) -> Verdict {
    if low > 1.0 && ratio > NEGLIGIBLE {
        Verdict::Slower
    } else if high < 1.0 && ratio < 1.0 / NEGLIGIBLE {
        Verdict::Faster
    } else if low >= 1.0 / NEGLIGIBLE && high <= NEGLIGIBLE {
        Verdict::Same
    } else {
        Verdict::Inconclusive
    }
}

impl Comparison {
    /// `tests` counts the sizes of the whole comparison, so that the risk of any false verdict stays 5%.
    pub fn new(base: Sweep, candidate: Sweep, tests: usize) -> Self {
        let judge = |Estimate { bytes, base, candidate, ratio, interval, worst, evidence, machine }| {
            let verdict = interval.map_or(Verdict::Inconclusive, |interval| verdict(ratio, interval));
            SizeResult { bytes, base, candidate, ratio, interval, worst, verdict, evidence, machine }
        };
        let results = estimates(&base, &candidate, tests).into_iter().map(judge).collect();
        Self { base, candidate, results }
    }

    /// Whether a side is a log that has some size more than once.
    pub fn has_repeats(&self) -> bool {
        self.base.cases.values().chain(self.candidate.cases.values()).any(|repeats| repeats.len() > 1)
    }
}
