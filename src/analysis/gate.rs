//! Whether a run, a report or a comparison passes, and the exit code that says so.

use super::{Analysis, ComparisonSet, HostStatus, Source};
use crate::model::{Ending, Severity};

/// How collscope ends. Each has its own exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done,
    GateFailed,
    BadInput,
    WrongResults,
    JobFailed,
    Signal(i32),
}

impl Exit {
    /// `None` unless the job that collscope started has failed.
    pub fn of_failure(ending: Option<Ending>) -> Option<Self> {
        match ending? {
            Ending::WrongResults => Some(Self::WrongResults),
            Ending::RankDied | Ending::Hang | Ending::Incomplete => Some(Self::JobFailed),
            Ending::Completed | Ending::Quit | Ending::Signal(_) => None,
        }
    }

    fn of_gate(fails: bool) -> Self {
        if fails { Self::GateFailed } else { Self::Done }
    }
}

/// What makes `run` or `report` exit with 1.
#[derive(Clone, Copy)]
pub struct Gate {
    pub judges_hosts: bool,
    pub judges_expectations: bool,
    /// It implies the other two, and also fails a run that was cut short.
    pub fail_on: Option<Severity>,
}

impl Gate {
    pub fn exit(self, analysis: &Analysis) -> Exit {
        // What was cut short has not been looked at. Quitting is how a run with --forever ends.
        let is_cut_short = |source: &Source| {
            !source.is_baseline && !matches!(source.profile.ending, Some(Ending::Completed | Ending::Quit))
        };
        let has_failed_host = analysis.hosts_with(HostStatus::Fail).next().is_some();
        let has_missed = analysis.missed_expectations() > 0;
        Exit::of_gate(match self.fail_on {
            Some(least) => {
                has_failed_host
                    || has_missed
                    || analysis.sources.iter().any(is_cut_short)
                    || analysis.findings.iter().any(|finding| finding.severity >= least)
            }
            None => (self.judges_hosts && has_failed_host) || (self.judges_expectations && has_missed),
        })
    }
}

/// What makes `compare` exit with 1: `--fail-over` and `--fail-inconclusive`.
#[derive(Clone, Copy)]
pub struct SlowdownGate {
    pub percent: f64,
    pub fails_inconclusive: bool,
}

/// What a comparison shows of a slowdown beyond the gate's limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Slowdown {
    RuledOut,
    Inconclusive,
    Shown,
    /// The candidate fails whatever its times, for this reason.
    CandidateFailed(&'static str),
}

impl SlowdownGate {
    pub fn judge(self, compared: &ComparisonSet) -> Slowdown {
        if let Some(reason) = compared.failure {
            Slowdown::CandidateFailed(reason)
        } else if compared.has_regression(self.percent) {
            Slowdown::Shown
        } else if !compared.gaps.is_empty() || compared.count_undecided(self.percent) > 0 {
            Slowdown::Inconclusive
        } else {
            Slowdown::RuledOut
        }
    }

    pub fn exit(self, compared: &ComparisonSet) -> Exit {
        Exit::of_gate(match self.judge(compared) {
            Slowdown::RuledOut => false,
            Slowdown::Inconclusive => self.fails_inconclusive,
            Slowdown::Shown | Slowdown::CandidateFailed(_) => true,
        })
    }
}
