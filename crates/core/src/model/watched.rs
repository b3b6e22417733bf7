//! What `collscope watch` saw of a user's own job.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Backend, BackendName, CallPlace, Case, CaseKey, Completion, Course, Delay, Groups, HotFunction, SiteDetail,
    Statistic, Timing,
};
use crate::collective::{DataType, Op};
use crate::units::{Bytes, Nanos, Rank};

const BLOCKING_REMARK: &str = "a job's time is the mean of its calls, with any wait for other ranks in it";
const NONBLOCKING_REMARK: &str = "a non-blocking call's time runs from its start until the program noticed its end";

/// A watched job's calls, and where each rank's time went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Watched {
    /// Most time first.
    pub calls: Vec<CallRow>,
    /// Indexed by rank; null for one that was not heard.
    pub ranks: Vec<Option<WatchedRank>>,
    /// Of sends, most bytes first. Beyond 256 ranks, only each rank's busiest pairs.
    #[serde(default)]
    pub traffic: Vec<Traffic>,
    /// The length of one entry of a rank's history.
    pub step_ns: Nanos,
    /// The calls that lost their size, site, communicator or time, because a rank had no room for more.
    pub calls_without_detail: u64,
    /// The launcher's or, without one, the program's. A signal n is 128 + n.
    pub exit_code: Option<i32>,
    /// The name of its executable.
    #[serde(default)]
    pub program: Option<String>,
    /// Most time first, like the delays.
    #[serde(default)]
    pub sites: Vec<SiteDetail>,
    #[serde(default)]
    pub delays: Vec<Delay>,
    /// What kept the ranks' stacks from being sampled.
    #[serde(default)]
    pub no_samples_because: Option<String>,
    /// The time for which the program had turned profiling off with `MPI_Pcontrol`. It is in no other figure.
    #[serde(default)]
    pub paused_ns: Nanos,
    /// Where it was read from its ranks' traces.
    #[serde(default)]
    pub traced: Option<super::Traced>,
    /// The part of the run that the figures are of, where that is not all of it.
    #[serde(default)]
    pub window: Option<Window>,
}

/// Times since the job's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    pub from_ns: Nanos,
    pub to_ns: Nanos,
}

/// The calls that share a function, a kind of communicator, a size and a call site.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallRow {
    /// Such as `MPI_Iallreduce`.
    pub function: String,
    /// A workload of `run`, or `scan`, `exscan` or `neighbor`. Null for a call that is no collective.
    pub workload: Option<String>,
    pub backend: BackendName,
    /// The rule of `--groups` that its communicators fit.
    pub groups: Option<Groups>,
    /// The same in words, or else their members.
    pub communicator: Option<String>,
    pub ranks: Option<usize>,
    pub dtype: Option<DataType>,
    pub op: Option<Op>,
    /// For MPI's collectives: whether the types and the reduction were predefined ones, the same on all ranks. Null
    /// where that was not seen.
    #[serde(default)]
    pub predefined: Option<bool>,
    /// The total size, as nccl-tests counts it. For a bin it is the mean. A receive has the size of its buffer.
    pub bytes: Option<Bytes>,
    /// For a bin: its sizes are above half of this, and up to it.
    pub bin_bytes: Option<Bytes>,
    pub site: Option<String>,
    /// How many ranks made such calls, and how many they made in all.
    pub callers: usize,
    pub calls: u64,
    /// The time that the job's mean rank spent in them.
    pub total_ns: Nanos,
    /// The part of that in which it waited for another rank. Null where that is not known.
    pub waiting_ns: Option<Nanos>,
    /// The mean time of one call, and the part of it that is no waiting.
    pub time_ns: Option<Nanos>,
    pub transfer_ns: Option<Nanos>,
    /// How the time in nanoseconds and the calls of all ranks together grew.
    #[serde(default)]
    pub time_course: Course,
    #[serde(default)]
    pub calls_course: Course,
}

/// What one rank has sent to another. Both are ranks of the job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    pub from_rank: Rank,
    pub to_rank: Rank,
    pub messages: u64,
    pub bytes: Bytes,
}

/// One rank of a watched job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WatchedRank {
    /// From the end of `MPI_Init`, or the start of NCCL, until `MPI_Finalize` or its end.
    pub span_ns: Nanos,
    /// When that began.
    #[serde(default)]
    pub start_ns: Nanos,
    pub collectives_ns: Nanos,
    pub point_to_point_ns: Nanos,
    /// The part of that in loops around `MPI_Test` and the like.
    #[serde(default)]
    pub polling_ns: Nanos,
    /// Its time in calls as waiting for a rank that was at work, and as transfer. Null where they cannot be told apart.
    #[serde(default)]
    pub waiting_ns: Option<Nanos>,
    #[serde(default)]
    pub transfer_ns: Option<Nanos>,
    /// In a trace: the part of its time in calls that compute did not hide.
    #[serde(default)]
    pub exposed_ns: Option<Nanos>,
    /// From its `MPI_Finalize` until the last rank's.
    #[serde(default)]
    pub finalize_ns: Nanos,
    /// The time for which it was ready to run, and had no core.
    #[serde(default)]
    pub queued_ns: Nanos,
    pub calls: u64,
    /// Calls of `MPI_Test` and the like, which `calls` leaves out.
    pub polls: u64,
    /// Where its time in calls is estimated from samples of its stack, as on Gloo: how many there were.
    #[serde(default)]
    pub samples: Option<u64>,
    /// How many of its collectives were matched with the other members', and in how many it clearly arrived last.
    pub matched_calls: u64,
    pub last_arrivals: u64,
    /// How much longer the other members of its communicators spent in NCCL's calls, less what it waited itself. Null where it
    /// has no peer with the same work.
    #[serde(default)]
    pub waited_for_ns: Option<Nanos>,
    /// What it is doing, or did last.
    pub doing: String,
    /// Its history begins this many steps into the run.
    pub first_step: usize,
    pub collectives_percent: Vec<u8>,
    pub point_to_point_percent: Vec<u8>,
    #[serde(default)]
    pub waiting_percent: Vec<u8>,
    #[serde(default)]
    pub transfer_percent: Vec<u8>,
    /// Most time first.
    #[serde(default)]
    pub hot: Vec<HotFunction>,
}

impl Window {
    pub fn length(self) -> Nanos {
        Nanos(self.to_ns.0.saturating_sub(self.from_ns.0))
    }

    pub fn overlap(self, other: Self) -> Nanos {
        Self { from_ns: self.from_ns.max(other.from_ns), to_ns: self.to_ns.min(other.to_ns) }.length()
    }

    /// One of so many equal parts.
    pub fn part(self, index: usize, parts: usize) -> Self {
        let edge = |index: usize| {
            Nanos(self.from_ns.0.saturating_add((self.length().0 as f64 * index as f64 / parts as f64) as u64))
        };
        Self { from_ns: edge(index), to_ns: edge(index + 1) }
    }
}

impl Watched {
    /// Of a rank's stack: about 97 samples a second, but at most 1,600 for a host and 5,000 for the job.
    pub fn sampling_period(ranks_on_host: usize, ranks: usize) -> Duration {
        Duration::from_micros((625 * ranks_on_host).max(200 * ranks).max(10_309) as u64)
    }

    pub fn heard(&self) -> impl Iterator<Item = (usize, &WatchedRank)> {
        self.ranks.iter().enumerate().filter_map(|(rank, heard)| Some((rank, heard.as_ref()?)))
    }

    /// From the ranks' start to the last one's end. `MPI_Init` holds each rank until all are there.
    pub fn run_time(&self) -> Option<Nanos> {
        self.heard().map(|(_, rank)| rank.span_ns).max()
    }

    /// From the first rank's start to the last one's end.
    pub fn extent(&self) -> Window {
        let extents = || self.heard().map(|(_, rank)| rank.extent()).filter(|extent| extent.length().0 > 0);
        Window {
            from_ns: extents().map(|extent| extent.from_ns).min().unwrap_or_default(),
            to_ns: extents().map(|extent| extent.to_ns).max().unwrap_or_default(),
        }
    }

    /// Whether more of its time is in NCCL's calls than in MPI's.
    pub fn is_mostly_nccl(&self) -> bool {
        let time = |is_nccl| {
            self.calls
                .iter()
                .filter(|row| row.backend.is_nccl() == is_nccl)
                .map(|row| row.total_ns.0 as f64)
                .sum::<f64>()
        };
        time(true) > time(false)
    }

    fn tunable_calls(&self) -> impl Iterator<Item = &CallRow> {
        const TUNABLE: [&str; 6] =
            ["MPI_Bcast", "MPI_Reduce", "MPI_Allreduce", "MPI_Reduce_scatter_block", "MPI_Allgather", "MPI_Alltoall"];
        self.calls.iter().filter(|row| TUNABLE.contains(&row.function.as_str()))
    }

    /// Whether the calls that `tune` has rules for kept the promise of `--assume-predefined`. `None` where some were not seen.
    pub fn only_predefined(&self) -> Option<bool> {
        if self.first_not_predefined().is_some() {
            return Some(false);
        }
        let is_all_seen =
            self.ranks.iter().all(Option::is_some) && self.tunable_calls().all(|row| row.predefined.is_some());
        (is_all_seen && !self.ranks.is_empty()).then_some(true)
    }

    /// The call with the most time that broke that promise, in words.
    pub fn first_not_predefined(&self) -> Option<String> {
        let row = self.tunable_calls().find(|row| row.predefined == Some(false))?;
        let site = row.site.as_ref().map(|site| format!(" at {site}")).unwrap_or_default();
        Some(format!("its {}{site} has a derived type, types that differ, or a reduction of its own", row.function))
    }

    /// By their share of time outside calls. The first are those that the others wait for.
    pub fn busiest_first(&self) -> Vec<(usize, &WatchedRank)> {
        let mut ranks: Vec<_> = self.heard().collect();
        ranks.sort_by(|a, b| b.1.outside_calls().total_cmp(&a.1.outside_calls()));
        ranks
    }
}

impl CallRow {
    pub fn place(&self) -> CallPlace {
        CallPlace { function: self.function.clone(), site: self.site.clone() }
    }

    /// A send or a receive, or a call that starts, tests or waits for those.
    pub fn is_point_to_point(&self) -> bool {
        let name = self.function.to_lowercase();
        self.workload.is_none()
            && ["send", "recv", "probe", "mpi_wait", "mpi_test", "mpi_start"].iter().any(|part| name.contains(part))
    }

    /// Of the mean rank among those that made any.
    pub fn calls_per_rank(&self) -> u64 {
        (self.calls as f64 / self.callers.max(1) as f64).round() as u64
    }

    /// `8 KiB`, or `4 KiB - 8 KiB` for a bin.
    pub fn size_text(&self) -> Option<String> {
        let bin = self.bin_bytes.map(|top| format!("{} - {top}", Bytes(top.0 / 2)));
        bin.or_else(|| Some(self.bytes?.to_string()))
    }

    /// `None` for calls that no benchmark has a case for.
    pub fn case(&self) -> Option<Case> {
        let key = CaseKey {
            groups: self.groups,
            dtype: self.dtype,
            op: self.op,
            timing: Timing::InJob,
            bytes: self.bytes?,
            ..CaseKey::new(
                self.workload.as_ref()?.parse().ok()?,
                self.backend.clone(),
                self.ranks.filter(|&ranks| ranks > 0)?,
            )
        };
        let is_nonblocking = self.backend.known().map(Backend::completion) == Some(Completion::Nonblocking);
        Some(Case {
            statistic: Statistic::MeanOverRanks,
            remark: Some(if is_nonblocking { NONBLOCKING_REMARK } else { BLOCKING_REMARK }.into()),
            settled: true,
            samples: Some(self.calls_per_rank()),
            time_ns: self.time_ns,
            wait_ns: self
                .time_ns
                .zip(self.transfer_ns)
                .map(|(time, transfer)| Nanos(time.0.saturating_sub(transfer.0))),
            transfer_ns: self.transfer_ns,
            ..Case::new(key, 1)
        })
    }
}

impl WatchedRank {
    pub fn extent(&self) -> Window {
        Window { from_ns: self.start_ns, to_ns: Nanos(self.start_ns.0.saturating_add(self.span_ns.0)) }
    }

    /// The shares of its time in collectives and in point-to-point calls. Threads or streams that are in calls at the same
    /// time could add up to more than all of it.
    pub fn shares(&self) -> [f64; 2] {
        let [collectives, point_to_point] = [self.collectives_ns, self.point_to_point_ns].map(|time| time.0 as f64);
        let whole = (self.span_ns.0.max(1) as f64).max(collectives + point_to_point);
        [collectives / whole, point_to_point / whole]
    }

    /// The share of its sampled collectives in which it clearly arrived last.
    pub fn last_share(&self) -> Option<f64> {
        (self.matched_calls > 0).then(|| self.last_arrivals as f64 / self.matched_calls as f64)
    }

    /// Its share of time in no call. Work between polls counts, where it was told from waiting.
    pub fn outside_calls(&self) -> f64 {
        let in_calls = match self.waiting_ns.zip(self.transfer_ns) {
            Some((waiting, transfer)) => (waiting.0 as f64 + transfer.0 as f64) / self.span_ns.0.max(1) as f64,
            None => self.exposed_ns.map_or(self.shares().iter().sum(), |exposed| exposed.ratio_to(self.span_ns)),
        };
        (1.0 - in_calls).max(0.0)
    }

    /// In a trace: the share of its time in calls in which it also computed.
    pub fn hidden_share(&self) -> Option<f64> {
        let in_calls = Some(self.collectives_ns + self.point_to_point_ns).filter(|time| time.0 > 0)?;
        Some((1.0 - self.exposed_ns?.ratio_to(in_calls)).max(0.0))
    }

    /// Whether it polled much and that was not timed, as in the profiles of earlier releases.
    pub fn has_untimed_polls(&self) -> bool {
        const SHORTEST_POLL: Nanos = Nanos(50);
        self.waiting_ns.is_none()
            && self.polling_ns.0 == 0
            && self.polls.saturating_mul(SHORTEST_POLL.0) > self.span_ns.0 / 20
    }
}
