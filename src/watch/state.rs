//! What a host's writer keeps in its file. Totals run from each process's start, so a reader may begin at any time.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use collscope_watch::segment::Call;
use serde::{Deserialize, Serialize};

use crate::model::{Gpu, GpuReading, Host, Software};
use crate::stacks::{Blocked, Code};
use crate::units::{Nanos, Rank};

/// The job's hosts together write once in this time, and the profile writer reads as often: 286 operations a second in all.
/// Their readings of the clocks' file add 9.
pub const TIME_FOR_A_FILE: Duration = Duration::from_millis(7);
pub const SHORTEST_PERIOD: Duration = Duration::from_millis(500);

/// A job that outlives a signal by this long has handled it, and a death after that has another cause.
pub const TIME_TO_OBEY: Nanos = Nanos::from_millis(120_000);

/// The time between one host's writes, and between the profile writer's readings of its file.
pub fn period(hosts: usize) -> Duration {
    SHORTEST_PERIOD.max(TIME_FOR_A_FILE * hosts as u32)
}

/// The same for a host that writes so many bytes. A job with very many kinds of call is written less often.
pub fn write_period(hosts: usize, bytes: usize) -> Duration {
    const BYTES_A_SECOND: f64 = 20e6;
    period(hosts).max(Duration::from_secs_f64((bytes * hosts) as f64 / BYTES_A_SECOND))
}

/// Since 1970. Hosts agree on it well enough to put deaths in order.
pub fn wall_clock() -> Nanos {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into()
}

/// An index into a report's `code`, and an address or a line in that.
pub type Location = (u16, u64);

/// One host's part of a job.
#[derive(Default, Serialize, Deserialize)]
pub struct HostState {
    /// By the wall clock.
    pub written: Nanos,
    /// Until the next write.
    pub period: Nanos,
    /// Whether the writer has ended.
    pub is_last: bool,
    pub starters: Vec<Starter>,
    pub processes: Vec<Report>,
    /// Indexed like the GPUs of the first starter.
    pub gpu_readings: Vec<(usize, GpuReading)>,
}

/// A process that the launcher has started.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Starter {
    pub hello: Hello,
    pub end: Option<End>,
    /// Why no call is seen, where the program's file shows it.
    pub unseen_because: Option<String>,
}

/// Where a starter runs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hello {
    /// The writer adds these three, and the last two only to its first starter.
    pub host_name: String,
    pub host: Option<Host>,
    pub gpus: Vec<Gpu>,
    pub cores: Vec<usize>,
    /// Its rank and the job's size, as the launcher gives them.
    pub launched: Option<(Rank, usize)>,
    /// These three come from rank 0's.
    pub software: Option<Software>,
    pub scheduler_job_id: Option<String>,
    pub executable: Option<OsString>,
    /// What keeps it from seeing some calls.
    pub obstacle: Option<String>,
}

/// How a process ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct End {
    /// By the wall clock.
    pub at: Nanos,
    /// As `wait` gives it. The writer is not the parent, and may come too late to read it.
    pub status: Option<i32>,
    /// A signal that had reached the writer too, and so came from the scheduler.
    pub signal_to_all: Option<i32>,
}

/// One process that has called MPI or NCCL. The numbers of rows, sites, code and groups are its own.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// An index into the host's.
    pub starter: usize,
    pub status: Status,
    /// The MPI's description.
    pub library: Option<String>,
    pub code: Vec<Code>,
    /// Call paths, from number 1 on.
    pub sites: Vec<Vec<Location>>,
    pub groups: Vec<GroupMembers>,
    /// Each with its packed key.
    pub rows: Vec<([u64; 2], Totals)>,
    /// The latest collective of each communicator.
    pub positions: Vec<SeenCall>,
    /// The latest collectives to match with the other ranks', each with its times if those say when the rank arrived.
    pub samples: VecDeque<(SeenCall, Option<Times>)>,
    /// How many have been put there in all.
    pub sample_count: u64,
    /// Where it has called `MPI_Abort`.
    pub abort_site: Option<Location>,
    /// The ranks to which it has sent most.
    pub peers: Vec<Sent>,
    /// The last few, so that a reader that is late still gets each.
    pub intervals: VecDeque<Interval>,
    /// Why its stack cannot be read, or only in part.
    pub obstacle: Option<String>,
    pub whereabouts: Whereabouts<Location>,
    pub pending: PendingMessages,
}

/// Where a process's main thread is now.
#[derive(Default, Serialize, Deserialize)]
pub struct Whereabouts<Place> {
    pub stack: Vec<Place>,
    /// The stack of another thread that has Python's GIL.
    pub gil_holder: Vec<Place>,
    pub blocked: Option<Blocked>,
    /// For how long it has been at that place.
    pub still: Nanos,
}

/// The messages of a process that has begun no call since the last write.
#[derive(Default, Serialize, Deserialize)]
pub struct PendingMessages {
    /// The packed `Need`s of the call that it is in.
    pub needs: Vec<[u64; 2]>,
    /// By packed `Channel`: how many it has begun. `None` if it has too many channels.
    pub counts: Option<HashMap<u32, u32>>,
}

/// How long a sampled collective took, and for MPI how long after the process's start it ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Times {
    pub took: Nanos,
    pub left: Option<Nanos>,
}

/// What happened in one process between two writes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Interval {
    /// Counts from 1.
    pub number: u64,
    /// The process's age at its end.
    pub until: Nanos,
    /// The correction of the clock that its instants were found with, at its start and at its end.
    pub corrections: [i64; 2],
    /// Packed. Only those are kept that have an instant whose number the stride divides. It is 0 if some were lost.
    pub events: Vec<[u64; 4]>,
    pub stride: u64,
    pub stacks: Vec<StackSample>,
    /// The span so far, and how much of that was in collectives and in point-to-point calls.
    pub readings: Vec<[Nanos; 3]>,
}

/// Where a process was outside its calls, and for how long that stands.
#[derive(Clone, Serialize, Deserialize)]
pub struct StackSample {
    pub stack: Vec<Location>,
    pub time: Nanos,
    /// The process's span when it was read.
    pub at: Nanos,
}

/// A segment's `Peer`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sent {
    pub group: u16,
    pub place: usize,
    pub messages: u64,
    pub bytes: u64,
}

/// A process's totals since it began, and what it is doing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub rank: Rank,
    /// 0 where it does not know.
    pub ranks: usize,
    /// The time since it began.
    pub age: Nanos,
    /// When that was, by its host's wall clock.
    pub started: Nanos,
    /// Its age up to `MPI_Finalize`, less the time for which `MPI_Pcontrol` had turned profiling off.
    pub span: Nanos,
    pub paused: Nanos,
    pub collectives: Nanos,
    pub point_to_point: Nanos,
    /// The part of that in loops of polls.
    pub polling: Nanos,
    /// The time for which it was ready to run, and had no core.
    pub queued: Nanos,
    /// Polls are no calls here, since a rank that only polls makes no progress.
    pub calls: u64,
    pub polls: u64,
    pub dropped: u64,
    /// On Gloo: how often its stack has been read.
    pub glances: u64,
    /// The segment's `notes` and `connections`.
    pub notes: u64,
    pub connections: Vec<u64>,
    /// The segment's too. The version is 0 in a process without NCCL.
    pub nccl_version: u32,
    pub gpu_address: String,
    pub unreplayed: u64,
    pub has_finalized: bool,
    pub state: State,
    pub end: Option<End>,
    /// For how long it has begun no new call.
    pub quiet: Nanos,
    pub latest: Option<SeenCall>,
    /// For how long it has been in that call. `None` once it has left.
    pub waited: Option<Nanos>,
}

/// A process as the kernel sees it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// It or a child uses a CPU, or waits for a disk.
    #[default]
    Busy,
    Idle,
    Stopped,
    Ended,
}

/// A segment's `Group`. Their numbers begin at 1.
#[derive(Serialize, Deserialize)]
pub struct GroupMembers {
    pub key: u64,
    pub size: usize,
    pub runs: Vec<[i64; 3]>,
    pub place: usize,
}

/// A segment's `Row`. They only grow, so a later one replaces an earlier one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub calls: u64,
    pub bytes: u64,
    pub timed: u64,
    pub time: u64,
    pub in_flight: u64,
    /// The time so far of the calls that have not returned.
    pub open: u64,
    pub peers: [u32; 2],
}

/// A segment's `Call`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SeenCall {
    pub row: u16,
    pub root: Option<u32>,
    pub bytes: u64,
    pub communicator: u64,
    pub number: u64,
    pub checksum: u32,
}

impl From<Call> for SeenCall {
    fn from(Call { row, root, bytes, communicator, number, checksum }: Call) -> Self {
        Self { row, root, bytes, communicator, number, checksum }
    }
}

impl Status {
    /// Whether its totals will not change any more.
    pub fn is_final(&self) -> bool {
        self.has_finalized || self.state == State::Ended
    }

    pub fn has_note(&self, bit: u64) -> bool {
        self.notes & bit != 0
    }
}
