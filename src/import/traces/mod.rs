//! One job from a file for each rank: the traces of `torch.profiler`, or NCCL Inspector's records.
//!
//! Each file is reduced to a `RankTrace` as it is read. Hosts' clocks differ, so across ranks only durations and the
//! order of calls are compared.

mod calls;
mod cpu_threads;
mod events;
mod intervals;
mod job;
mod jobs;
mod matching;
mod placed;
mod ranks;
mod reduce;
mod rows;
mod steps;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use events::is_trace;
use intervals::{Intervals, Span};
pub use jobs::profiles;
pub use reduce::read;

use crate::collective::{Collective, DataType};
use crate::model::Work;
use crate::units::Rank;

/// The traces of the same steps, by rank.
type Window = BTreeMap<Rank, RankTrace>;

/// One profiling window of one rank. Times are nanoseconds on its own clock.
#[derive(Clone, Default)]
pub struct RankTrace {
    pub rank: Option<Rank>,
    pub job_ranks: Option<usize>,
    pub host: Option<String>,
    pub backend: String,
    /// Inspector's records have only the calls.
    pub has_work: bool,
    /// In microseconds by the host's clock. It only puts one rank's files in order.
    pub began: f64,
    pub span: Span,
    pub groups: Vec<Group>,
    /// In the order of their starts.
    pub calls: Vec<Call>,
    /// When it communicates and does not compute.
    pub exposed: Intervals,
    pub steps: Vec<Step>,
    /// How many of its events are left out, for want of a time.
    pub untimed: usize,
}

/// A process group or a communicator, as one of its members knows it.
#[derive(Clone, Default, PartialEq)]
pub struct Group {
    pub name: String,
    pub description: Option<String>,
    pub size: Option<usize>,
    /// In the order of their places. Empty where the file does not list them.
    pub members: Vec<Rank>,
    pub own_place: Option<usize>,
}

/// What a call does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    Collective(Collective),
    Send,
    Receive,
    /// A batch of sends and receives.
    Messages,
    Unknown,
}

/// One collective, send or receive.
#[derive(Clone)]
pub struct Call {
    /// Such as `nccl:all_reduce`.
    pub function: Arc<str>,
    pub operation: Operation,
    pub span: Span,
    /// An index into the trace's groups.
    pub group: Option<usize>,
    /// The total size, as nccl-tests counts it.
    pub bytes: Option<u64>,
    pub dtype: Option<DataType>,
    /// Its place in the group.
    pub peer: Option<usize>,
    /// Its number in the group, which is the same on all members.
    pub sequence: Option<u64>,
    /// An index into the trace's steps.
    pub step: usize,
    pub site: Option<Arc<str>>,
}

/// One step of one rank.
#[derive(Clone, Default)]
pub struct Step {
    pub number: Option<u64>,
    /// Whether the program has numbered it, with `ProfilerStep`.
    pub is_marked: bool,
    pub span: Span,
    /// The nanoseconds of its work, by where they went.
    pub work: BTreeMap<Place, i64>,
}

/// Where a rank's work goes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub work: Work,
    /// A Python function, an operator or a kernel.
    pub site: Arc<str>,
    /// What that Python function has called.
    pub callee: Option<Arc<str>>,
}

impl Operation {
    /// From any of the names that PyTorch, its kernels and Inspector use.
    pub fn named(name: &str) -> Self {
        let name: String =
            name.chars().filter(char::is_ascii_alphabetic).map(|letter| letter.to_ascii_lowercase()).collect();
        let collectives = [
            ("allreduce", Collective::AllReduce),
            ("allgather", Collective::AllGather),
            ("reducescatter", Collective::ReduceScatter),
            ("alltoall", Collective::AllToAll),
            ("broadcast", Collective::Broadcast),
            ("barrier", Collective::Barrier),
            ("reduce", Collective::Reduce),
            ("gather", Collective::Gather),
            ("scatter", Collective::Scatter),
        ];
        match collectives.iter().find(|(part, _)| name.contains(part)) {
            Some(&(_, collective)) => Self::Collective(collective),
            None if name.contains("sendrecv") || name.contains("coalesced") => Self::Messages,
            None if name.contains("send") => Self::Send,
            None if name.contains("recv") => Self::Receive,
            None => Self::Unknown,
        }
    }

    pub fn is_of_messages(self) -> bool {
        matches!(self, Self::Send | Self::Receive | Self::Messages)
    }
}

impl RankTrace {
    /// For records without start times: each call is put before the time at which it was written, in microseconds.
    pub fn add_call_before(&mut self, written: Option<f64>, nanos: i64, mut call: Call) {
        let written = written.map(|micros| {
            self.began = if self.calls.is_empty() { micros - nanos as f64 / 1e3 } else { self.began };
            ((micros - self.began) * 1e3).clamp(0.0, intervals::LONGEST) as i64
        });
        let start = self.span.1.max(written.unwrap_or(0) - nanos).min(intervals::LONGEST as i64);
        (call.span, self.span.1) = ((start, start + nanos), start + nanos);
        self.calls.push(call);
    }
}
