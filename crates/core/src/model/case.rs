//! One workload at one size on one backend, and what was measured of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{CaseKey, Overlap, RankTimes};

use crate::stats::{Difference, Histogram, MIN_FOR_INTERVAL, Thinned, median, median_interval};

use crate::units::{Bandwidth, Nanos, Rank};

const ROUNDS_KEPT: usize = 256;
/// An interval that reaches further than this factor from the time says nothing, and is left out.
pub const WIDEST_INTERVAL: f64 = 10.0;

/// A case's position among all those that the job has planned.
pub type CaseId = usize;

/// One workload at one size on one backend, and what was measured of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Case {
    /// Counts the sweeps of a job, or the tables of a log, from 1.
    pub run: u32,
    #[serde(flatten)]
    pub key: CaseKey,
    /// What `time_ns` is.
    #[serde(default)]
    pub statistic: Statistic,
    /// In an import: an index into the launches, for the hosts that it ran on.
    pub launch: Option<usize>,
    /// What a reader must know to interpret the time.
    pub remark: Option<String>,
    /// The algorithm and protocol that the library chose, such as `RING LL128`, where it tells.
    pub algorithm: Option<String>,
    pub check: Check,
    /// Whether measuring this case has finished.
    pub settled: bool,
    pub samples: Option<u64>,
    /// The median of the rounds' medians; over several launches, the geometric mean of each one's.
    pub time_ns: Option<Nanos>,
    /// Its 95% interval; null for one launch of under six rounds, and where launches differ too much to give one.
    pub interval_ns: Option<(Nanos, Nanos)>,
    pub min_ns: Option<Nanos>,
    pub p99_ns: Option<Nanos>,
    /// Medians of each sample's two parts: from the first rank's arrival to the last one's, and from then until all are done.
    pub wait_ns: Option<Nanos>,
    pub transfer_ns: Option<Nanos>,
    pub rounds: Thinned<Round>,
    pub histogram: Histogram,
    /// Of the latest launch that measured the case.
    pub per_rank: RankTimes,
    /// Of the launches before that one. Above 1,024 ranks only some cases keep these.
    #[serde(default)]
    pub earlier_per_rank: Vec<Arc<RankTimes>>,
}

/// Whether the results were verified, and were right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize, JsonSchema)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Check {
    Passed,
    Unchecked,
    Failed,
}

/// How the times of many calls on many ranks became one time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Statistic {
    /// collscope's: the median over calls of the slowest rank's time.
    #[default]
    MedianOfSlowestRank,
    /// The mean over calls and ranks, as nccl-tests, OSU and the Intel MPI Benchmarks print it.
    MeanOverRanks,
    MeanOnRankZero,
}

/// A case that rank 0 is about to measure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedCase {
    pub key: CaseKey,
    pub remark: Option<String>,
}

/// What one rank found wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
    pub rank: Rank,
    pub detail: String,
}

/// One visit of the sweep to a case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Round {
    /// Counts from 0.
    pub launch: usize,
    /// Counts the case's rounds in this launch from 0. Rounds of two cases with the same number ran close together.
    pub pass: Option<u32>,
    /// When the round began, on the run's timeline.
    pub at_ns: Nanos,
    /// How long it lasted, warm-up included.
    pub span_ns: Nanos,
    pub median_ns: Nanos,
}

/// One round of a case that the user holds. It is no part of that case's statistics.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeldRound {
    /// On the run's timeline.
    pub at_ns: Nanos,
    pub median_ns: Nanos,
}

/// One visit to a case.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub pass: Option<u32>,
    pub at: Nanos,
    pub span: Nanos,
    /// The slowest rank's time for each sample.
    pub samples: Vec<Nanos>,
    /// For all of this launch's visits so far.
    pub per_rank: RankTimes,
}

/// A combination that was asked for and cannot run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    pub what: String,
    pub reason: String,
}

impl Case {
    pub fn new(key: CaseKey, run: u32) -> Self {
        Self {
            run,
            key,
            statistic: Statistic::MedianOfSlowestRank,
            launch: None,
            remark: None,
            algorithm: None,
            check: Check::Unchecked,
            settled: false,
            samples: None,
            time_ns: None,
            interval_ns: None,
            min_ns: None,
            p99_ns: None,
            wait_ns: None,
            transfer_ns: None,
            rounds: Thinned::default(),
            histogram: Histogram::default(),
            per_rank: RankTimes::default(),
            earlier_per_rank: Vec::new(),
        }
    }

    pub fn record(&mut self, batch: Batch, launch: usize) {
        let Some(median_ns) = median(batch.samples.iter().copied()) else { return };
        self.rounds
            .push(Round { launch, pass: batch.pass, at_ns: batch.at, span_ns: batch.span, median_ns }, ROUNDS_KEPT);
        batch.samples.iter().for_each(|&sample| self.histogram.add(sample));
        self.samples = Some(self.samples.unwrap_or(0) + batch.samples.len() as u64);
        self.min_ns = batch.samples.iter().copied().chain(self.min_ns).min();
        (self.time_ns, self.interval_ns) = self.estimate();
        // The histogram rounds, which must not put p99 below the exact median.
        self.p99_ns = self.histogram.percentile(99).max(self.time_ns);
        let before = std::mem::replace(
            &mut self.per_rank,
            RankTimes { launch, samples: batch.samples.len() as u64, ..batch.per_rank },
        );
        if before.launch == launch {
            self.per_rank.samples += before.samples;
        } else if !before.is_empty() {
            self.earlier_per_rank.push(Arc::new(RankTimes { last_sample: None, ..before }));
        }
        self.wait_ns = median(self.rank_times().filter_map(|times| times.wait_ns));
        self.transfer_ns = median(self.rank_times().filter_map(|times| times.transfer_ns));
    }

    /// The per-rank times of each launch that has them, oldest first.
    pub fn rank_times(&self) -> impl Iterator<Item = &RankTimes> {
        self.earlier_per_rank.iter().map(Arc::as_ref).chain(Some(&self.per_rank).filter(|times| !times.is_empty()))
    }

    /// The logarithm of each launch's median round, by launch. One that has barely begun, or was cut short, does not count.
    pub fn launch_logarithms(&self) -> BTreeMap<usize, f64> {
        let mut launches: Vec<&[Round]> = self.rounds.kept().chunk_by(|a, b| a.launch == b.launch).collect();
        let fewest = launches.iter().rev().skip(1).map(|rounds| rounds.len()).min().unwrap_or(0);
        launches.pop_if(|last| last.len() < fewest.min(MIN_FOR_INTERVAL));
        let logarithm = |rounds: &[Round]| {
            Some((rounds[0].launch, (median(rounds.iter().map(|round| round.median_ns))?.0.max(1) as f64).ln()))
        };
        launches.into_iter().filter_map(logarithm).collect()
    }

    /// Launches differ more than the rounds of one, so where there are several they are the units.
    fn estimate(&self) -> (Option<Nanos>, Option<(Nanos, Nanos)>) {
        let Some(launches) = Difference::of_pairs(&self.launch_logarithms().into_values().collect::<Vec<_>>()) else {
            let rounds = self.rounds.kept();
            let medians = rounds.iter().filter(|round| round.launch == rounds[0].launch).map(|round| round.median_ns);
            return (median(medians.clone()), median_interval(medians));
        };
        let time = |logarithm: f64| Nanos(logarithm.exp().round() as u64).max(self.min_ns.unwrap_or_default());
        let (low, high) = launches.interval(0.05);
        let is_telling = high - launches.mean <= WIDEST_INTERVAL.ln();
        (Some(time(launches.mean)), is_telling.then(|| (time(low), time(high))))
    }

    /// Whether it has several launches, and they differ too much to give an interval.
    pub fn launches_disagree(&self) -> bool {
        self.interval_ns.is_none() && self.launch_logarithms().len() > 1
    }

    /// In the latest launch that measured it.
    pub fn overlap(&self) -> Option<Overlap> {
        Overlap::of(&self.per_rank)
    }

    pub fn has_result(&self) -> bool {
        self.time_ns.is_some() || self.check == Check::Failed
    }

    pub fn algbw_at(&self, time: Nanos) -> Option<Bandwidth> {
        Bandwidth::of(self.key.bytes, time)
    }

    pub fn busbw_at(&self, time: Nanos) -> Option<Bandwidth> {
        let factor = self.key.workload.collective()?.bus_factor(self.key.ranks)?;
        Some(Bandwidth(self.algbw_at(time)?.0 * factor))
    }

    pub fn algbw(&self) -> Option<Bandwidth> {
        self.algbw_at(self.time_ns?)
    }

    pub fn busbw(&self) -> Option<Bandwidth> {
        self.busbw_at(self.time_ns?)
    }

    /// Half the interval's width, as a share of the median.
    pub fn spread(&self) -> Option<f64> {
        let (low, high) = self.interval_ns?;
        Some(Nanos(high.0.saturating_sub(low.0)).0 as f64 / 2.0 / self.time_ns?.0.max(1) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each round is its launch, its time and its number of samples.
    fn recorded(rounds: &[(usize, u64, usize)]) -> Case {
        let mut case = Case::new(CaseKey { ranks: 4, ..CaseKey::example(4000) }, 1);
        for &(launch, time, count) in rounds {
            case.record(Batch::example(vec![Nanos(time); count]), launch);
        }
        case
    }

    #[test]
    fn rounds_are_the_units_of_the_median_and_its_interval() {
        let case = recorded(&[(0, 1000, 1), (0, 1010, 1), (0, 990, 1), (0, 1000, 1), (0, 1000, 1), (0, 5000, 100)]);
        assert_eq!(case.time_ns, Some(Nanos(1000)));
        assert_eq!(case.interval_ns, Some((Nanos(990), Nanos(5000))));
        assert_eq!((case.samples, case.min_ns, case.p99_ns), (Some(105), Some(Nanos(990)), Some(Nanos(5000))));
        assert_eq!((case.algbw(), case.busbw()), (Some(Bandwidth(4.0)), Some(Bandwidth(6.0))));
    }

    #[test]
    fn two_very_different_launches_give_no_interval() {
        let case = recorded(&[(0, 1000, 1), (1, 2_000_000, 1)]);
        assert_eq!((case.time_ns, case.interval_ns, case.launches_disagree()), (Some(Nanos(44_721)), None, true));
    }

    #[test]
    fn launches_are_the_units_where_there_are_several() {
        let case = recorded(&[vec![(0, 1000, 1); 20], vec![(1, 2000, 1), (2, 4000, 1)]].concat());
        assert_eq!(recorded(&[vec![(0, 1000, 1); 6], vec![(1, 9000, 1)]].concat()).time_ns, Some(Nanos(1000)));
        // The logarithms' standard error is ln 2 over the root of 3, and t is 4.303: 5.595 times, either way.
        assert_eq!((case.time_ns, case.interval_ns), (Some(Nanos(2000)), Some((Nanos(1000), Nanos(11_190)))));
    }
}
