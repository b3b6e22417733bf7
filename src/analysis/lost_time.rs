//! A job's run time as the mean rank's work and three losses, after the POP centre of excellence.
//!
//! ```text
//! run time = mean work + load imbalance + serialisation + transfer
//! ```
//!
//! Load imbalance is the most work less the mean. The busiest rank's time in calls is the rest: waiting for others is
//! serialisation, and what a perfect network would save is transfer.

use serde::Serialize;

use crate::model::{Watched, WatchedRank, Window};
use crate::stats::median_of;
use crate::units::Rank;

/// A run is cut into at most this many phases, each of at least so many steps.
const PHASES: usize = 12;
const STEPS_A_PHASE: u64 = 3;

/// Each is from 0 to 1, and the first is the product of the others. The JSON report has these fields.
#[derive(Clone, Copy, Serialize)]
pub struct Efficiency {
    pub parallel: f64,
    pub load_balance: f64,
    pub serialisation: f64,
    pub transfer: f64,
}

/// Times are in nanoseconds of the run time.
pub struct LostTime {
    pub run_time: f64,
    /// Each rank's time outside its calls, the most first.
    pub work: Vec<(Rank, f64)>,
    pub mean_work: f64,
    pub median_work: f64,
    pub imbalance: f64,
    pub serialisation: f64,
    pub transfer: f64,
    /// Without this, waiting in point-to-point calls counts as transfer.
    pub is_waiting_known: bool,
}

/// A part of the run, and its ranks' work as in `LostTime`.
pub struct Phase {
    pub window: Window,
    pub work: Vec<(Rank, f64)>,
}

fn mean(work: &[(Rank, f64)]) -> f64 {
    work.iter().map(|&(_, time)| time).sum::<f64>() / work.len() as f64
}

fn most_first(work: impl Iterator<Item = (Rank, f64)>) -> Vec<(Rank, f64)> {
    let mut work: Vec<(Rank, f64)> = work.collect();
    work.sort_by(|a, b| b.1.total_cmp(&a.1));
    work
}

impl LostTime {
    /// `None` where time outside calls is no measure of work: NCCL's kernels run beside the program's, and a pipeline's stages differ.
    pub fn of(watched: &Watched) -> Option<Self> {
        let run_time = watched.run_time().filter(|time| time.0 > 0)?.0 as f64;
        let is_waiting_known = watched.heard().all(|(_, rank)| rank.waiting_ns.is_some());
        if watched.traced.as_ref().is_some_and(|traced| traced.is_pipeline || !is_waiting_known) {
            return None;
        }
        if (watched.is_mostly_nccl() && !is_waiting_known) || watched.heard().any(|(_, rank)| rank.has_untimed_polls())
        {
            return None;
        }
        // The hosts of a running job are read at different moments, so each rank's shares are stretched to the run time.
        let stretch = |rank: &WatchedRank| {
            let is_running = watched.exit_code.is_none()
                && watched.traced.is_none()
                && watched.window.is_none()
                && rank.finalize_ns.0 == 0;
            if is_running && rank.waited_for_ns.is_none() { run_time / rank.span_ns.0.max(1) as f64 } else { 1.0 }
        };
        let work_of = |rank: &WatchedRank| rank.outside_calls() * rank.span_ns.0 as f64 * stretch(rank);
        let work = most_first(watched.heard().map(|(number, rank)| (number, work_of(rank))));
        let (most, mean_work) = (work[0].1, mean(&work));
        // What holds up one rank's messages soon holds up all ranks, so the most that any rank has counts.
        let of_ranks = watched.heard().filter_map(|(_, rank)| Some(rank.transfer_ns?.0 as f64 * stretch(rank)));
        let of_rows = || {
            watched
                .calls
                .iter()
                .map(|row| row.total_ns.0.saturating_sub(row.waiting_ns.unwrap_or_default().0) as f64)
                .sum()
        };
        let transfer =
            if is_waiting_known { of_ranks.fold(0.0, f64::max) } else { of_rows() }.min(run_time - most).max(0.0);
        Some(Self {
            run_time,
            median_work: median_of(work.iter().map(|&(_, time)| time))?,
            mean_work,
            imbalance: most - mean_work,
            serialisation: (run_time - most - transfer).max(0.0),
            transfer,
            is_waiting_known,
            work,
        })
    }

    pub fn efficiency(&self) -> Efficiency {
        let (most, ideal) = (self.work[0].1, self.run_time - self.transfer);
        let ratio = |part: f64, whole: f64| if whole > 0.0 { (part / whole).clamp(0.0, 1.0) } else { 1.0 };
        Efficiency {
            parallel: ratio(self.mean_work, self.run_time),
            load_balance: ratio(self.mean_work, most),
            serialisation: ratio(most, ideal),
            transfer: ratio(ideal, self.run_time),
        }
    }
}

impl Phase {
    pub fn all_of(watched: &Watched) -> Vec<Self> {
        let run = watched.extent();
        let count = ((run.length().0 / watched.step_ns.0.max(1) / STEPS_A_PHASE) as usize).min(PHASES);
        let phase = |index| {
            let window = run.part(index, count);
            let work =
                watched.heard().map(|(number, rank)| (number, rank.split_in(window, watched.step_ns)[0].0 as f64));
            Self { window, work: most_first(work) }
        };
        (0..count).map(phase).collect()
    }

    pub fn imbalance(&self) -> f64 {
        self.work[0].1 - mean(&self.work)
    }
}
