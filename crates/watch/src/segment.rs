//! The memory that one watched process writes and its host's writer reads. All of it is atomics, and starts as zeros.
//!
//! It is part of a file in memory, so it outlives a crash, and only the pages that are used take any room.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, fence};

use crate::events::{LANES, Need, mix};

/// Holds `SOCKET:WRITER:STARTER`: the abstract socket and the id of the host's writer, and the id of the process that started the rank.
/// On a rank that keeps the job's profile, `:profile` follows.
pub const VARIABLE: &str = "COLLSCOPE_WATCH";
/// Added to the socket's name, for the one that the profile writer holds until it has saved the profile.
pub const PROFILE_WRITER_SUFFIX: &str = "-profile";

/// The first byte of what a process says on that socket.
pub mod request {
    /// The rank's description follows.
    pub const JOIN: u8 = b'j';
    /// A segment's descriptor comes with it.
    pub const SEGMENT: u8 = b's';
    /// The exit status follows. The writer closes the connection once the process may go.
    pub const EXIT: u8 = b'x';
    /// Something has happened that should be written at once.
    pub const NEWS: u8 = b'n';
}

/// The bits of a segment's `notes`.
pub mod note {
    pub const HAS_SPAWNED: u64 = 1;
    pub const UNKNOWN_INTERFACE: u64 = 2;
    /// MPI was started without the library's knowing, so other calls may pass it by too.
    pub const BYPASSED: u64 = 4;
    pub const HAS_PANICKED: u64 = 8;
    /// `MPI_Init` was seen, so `MPI_Finalize` is due.
    pub const OWES_FINALIZE: u64 = 16;
    pub const IS_ABORTING: u64 = 32;
    /// Several threads have made calls, and may have been in them at the same time.
    pub const HAS_THREADS: u64 = 1 << 16;
    /// The host's writer has found it, and watches it through its stack alone.
    pub const ON_GLOO: u64 = 1 << 17;
    /// The troubles of MPI. Those of NCCL follow.
    pub const OF_MPI: u64 = 0xff;
    pub const USES_RCCL: u64 = 1 << 8;
    /// Before 2.23, and before 2.27.
    pub const NCCL_HAS_NO_PROFILER: u64 = 1 << 9;
    pub const NCCL_GIVES_NO_TIMES: u64 = 1 << 10;
    /// So many calls have gone without a time that they cannot all be waiting for their turn.
    pub const NCCL_MISSES_TIMES: u64 = 1 << 11;
    /// 2.27 or 2.28 has registered a symmetric window, or could have without the library's knowing.
    pub const NCCL_HIDES_WINDOWS: u64 = 1 << 12;
    pub const NCCL_MAY_HIDE_WINDOWS: u64 = 1 << 13;
    /// It has a communicator of one rank, whose collectives NCCL does not report.
    pub const NCCL_ONE_RANK: u64 = 1 << 14;
    /// A call had an unknown function, or a communicator beyond those that there is room for.
    pub const NCCL_LOST_CALLS: u64 = 1 << 15;
}

pub const ROWS: usize = 16_384;
pub const CELLS: usize = 1024;
pub const LEVELS: usize = 24;
pub const RING: usize = 128;
pub const PEERS: usize = 8192;
pub const EVENTS: usize = 8192;
pub const REQUESTS: usize = 4096;
/// In place of a group, where a peer is named by its rank in the job.
pub const JOB: u16 = u16::MAX;

/// Times are nanoseconds of `CLOCK_MONOTONIC`.
#[repr(C)]
pub struct Segment {
    /// A robust `pthread_mutex_t` that the process holds. The kernel wakes whoever waits for it as the process dies.
    pub alive: [AtomicU64; 8],
    pub starter: AtomicU64,
    /// The thread that started MPI or NCCL, whose stack is sampled.
    pub thread: AtomicU64,
    pub notes: AtomicU64,
    /// Where `MPI_Abort` would return to.
    pub abort_address: AtomicU64,
    /// TCP connections: the own port, the peer's and the count of data segments, in 16, 16 and 32 bits.
    pub connections: [AtomicU64; 64],
    /// Its rank in the job. Where the job's size is 0, that is only a guess.
    pub rank: AtomicU64,
    pub ranks: AtomicU64,
    pub started: AtomicU64,
    /// The same moment by the wall clock.
    pub started_by_wall: AtomicU64,
    /// The host's writer sets this: by how much the host's wall clock is ahead of the job's.
    pub clock_correction: AtomicU64,
    /// The time for which `MPI_Pcontrol` has turned profiling off so far, and since when it is off now, or 0.
    pub paused: AtomicU64,
    pub paused_since: AtomicU64,
    /// When it entered `MPI_Finalize` or left a call made from there, or 0.
    pub finished: AtomicU64,
    /// The calls that lost their size, site, communicator or time for want of room.
    pub dropped: AtomicU64,
    /// The MPI's own description. Empty in a process without MPI.
    pub library: Text,
    /// As `ncclGetVersion` gives it, and the PCI address of the GPU that NCCL uses.
    pub nccl_version: AtomicU64,
    pub gpu: Text,
    /// The calls that were captured into a graph, and that NCCL has never reported as launched.
    pub unreplayed: AtomicU64,
    /// What it has sent to each peer, in the order of the first messages.
    pub peers: [Peer; PEERS],
    pub rows: [Row; ROWS],
    /// Call paths, each a range of `frames`: its start, and its length in the low 8 bits.
    pub sites: [AtomicU64; 4095],
    /// Innermost first: an index into `modules` in the top 16 bits, and the return address within that file, or Python's line.
    pub frames: [AtomicU64; 65_536],
    /// A file's path, or a Python function's name, a line feed and its file.
    pub modules: [Text; 1024],
    /// For each module: where it begins and ends in memory, and what the loader added to its addresses. Zeros for Python.
    pub module_places: [[AtomicU64; 3]; 1024],
    pub groups: [Group; 1024],
    /// Three words for each evenly spaced run of a group's members: the first, the step and the count.
    pub runs: [[AtomicU64; 3]; 16_384],
    /// The latest collective that each communicator has entered.
    pub positions: [CallCell; 1024],
    /// The latest call of each thread, or of each NCCL communicator's kernels.
    pub current: [ThreadCell; CELLS],
    pub cells_used: AtomicU64,
    /// What requests stand for, by the hash of their handles. An entry stays until its handle or its place is used again.
    pub requests: [Pending; REQUESTS],
    /// A ring of packed events.
    pub events: [[AtomicU64; 4]; EVENTS],
    pub events_written: AtomicU64,
    /// Recent collectives, for matching with other ranks'. Each level gets half as many as the one below.
    pub samples: [Ring; LEVELS],
}

/// The totals of the calls that share a key.
#[repr(C, align(64))]
pub struct Row {
    /// A packed `RowKey`. The first word is set last.
    pub key: [AtomicU64; 2],
    pub calls: AtomicU64,
    pub bytes: AtomicU64,
    /// The calls that have finished, and their time.
    pub timed: AtomicU64,
    pub time: AtomicU64,
    /// For non-blocking calls: from the start until the program noticed the end. `time` is then the time blocked.
    pub in_flight: AtomicU64,
    /// For messages: the lowest peer and the highest, each counted from 1.
    pub peers: [AtomicU32; 2],
}

/// Where one thread is.
#[repr(C, align(64))]
pub struct ThreadCell {
    pub call: CallCell,
    /// What a blocking send or receive needs.
    pub messages: [Pending; 2],
    /// The requests that a wait or a test was given, as far as they fit.
    pub request_count: AtomicU64,
    pub requests: [AtomicU64; 112],
}

/// A request, and its packed `Need`.
#[repr(C)]
pub struct Pending {
    pub handle: AtomicU64,
    need: [AtomicU64; 2],
    /// For a wildcard: the communicator's handle.
    pub communicator: AtomicU64,
}

/// One channel's count, and the low bits of the latest instant before its last use.
#[derive(Default)]
#[repr(C)]
pub struct Lane {
    pub count: AtomicU32,
    pub instant: AtomicU32,
}

/// The messages to and from one rank.
#[repr(C)]
pub struct Peer {
    /// A group's number in the upper half, and the rank's place in it in the lower. It is set last.
    pub key: AtomicU64,
    pub messages: AtomicU64,
    pub bytes: AtomicU64,
    /// MPI's sends to it, and receives from it.
    pub sends: [Lane; LANES],
    pub receives: [Lane; LANES],
}

/// The ranks of one or more communicators.
#[repr(C)]
pub struct Group {
    /// The same on every member. It is set last.
    pub key: AtomicU64,
    /// 0 where NCCL does not say.
    pub size: AtomicU64,
    /// A range of `runs`. It is empty for NCCL, which tells only the process's own place.
    pub first_run: AtomicU64,
    pub runs: AtomicU64,
    pub place: AtomicU64,
}

/// The latest calls of one level.
#[repr(C)]
pub struct Ring {
    pub written: AtomicU64,
    pub cells: [CallCell; RING],
}

/// One call of one rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub row: u16,
    /// Or the peer of a send or receive, which for MPI is a rank of the job.
    pub root: Option<u32>,
    pub bytes: u64,
    /// The same on every member, or 0 where calls cannot be matched across ranks.
    pub communicator: u64,
    /// Counts the communicator's collectives from 1.
    pub number: u64,
    /// Covers the function, size and root of all of them up to this one.
    pub checksum: u32,
}

/// How far a call has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// At this time.
    Entered(u64),
    /// The program tested it at this time, and it had not finished.
    Polled(u64),
    /// At this time.
    Left(u64),
    /// In a sample whose time says when the rank arrived. For a kernel, `left` is 0.
    Took { time: u64, left: u64 },
    /// In any other sample, and in a position.
    Joined,
}

/// A call that one side writes while the other may be reading.
#[repr(C)]
pub struct CallCell {
    /// Odd during a write.
    version: AtomicU64,
    words: [AtomicU64; 6],
}

/// A short string.
#[repr(C)]
pub struct Text([AtomicU8; 1024]);

impl Segment {
    /// One that no other process shares.
    #[allow(unsafe_code)]
    pub fn private() -> &'static Self {
        // Aligned by hand, because the allocator would touch every page to clear an aligned block.
        let bytes = vec![0_u8; size_of::<Self>() + align_of::<Self>()].leak();
        // SAFETY: zeros are a valid segment, and the memory is never freed.
        unsafe { &bytes.align_to_mut::<Self>().1[0] }
    }

    /// The places that a request can have.
    #[inline]
    pub fn places_of_request(&self, handle: u64) -> &[Pending] {
        const WAYS: usize = 4;
        &self.requests[mix(handle, 0) as usize % (REQUESTS / WAYS) * WAYS..][..WAYS]
    }

    #[inline]
    pub fn request(&self, handle: u64) -> Option<&Pending> {
        self.places_of_request(handle).iter().find(|pending| pending.handle.load(Relaxed) == handle)
    }
}

impl Pending {
    #[inline]
    pub fn need(&self) -> Need {
        Need::unpack([self.need[0].load(Relaxed), self.need[1].load(Relaxed)])
    }

    #[inline]
    pub fn set(&self, need: Need) {
        let [ticket, rest] = need.pack();
        self.need[0].store(ticket, Relaxed);
        self.need[1].store(rest, Relaxed);
    }
}

impl Progress {
    #[inline]
    fn pack(self) -> u64 {
        match self {
            Self::Entered(time) => time << 3,
            Self::Polled(time) => time << 3 | 1,
            Self::Left(time) => time << 3 | 2,
            Self::Took { time, .. } => time << 3 | 3,
            Self::Joined => 4,
        }
    }
}

impl CallCell {
    #[inline(always)]
    pub fn write(&self, call: &Call, progress: Progress) {
        let root = u64::from(call.root.map_or(0, |root| root.wrapping_add(1)));
        let version = self.version.load(Relaxed) | 1;
        self.version.store(version, Relaxed);
        fence(Release);
        self.words[0].store(u64::from(call.checksum) << 32 | root, Relaxed);
        self.words[1].store(call.number << 16 | u64::from(call.row), Relaxed);
        self.words[2].store(call.communicator, Relaxed);
        self.words[3].store(call.bytes, Relaxed);
        self.advance(progress);
        if let Progress::Took { left, .. } = progress {
            self.words[5].store(left, Relaxed);
        }
        self.version.store(version + 1, Release);
    }

    /// For the call that it already has.
    #[inline]
    pub fn advance(&self, progress: Progress) {
        self.words[4].store(progress.pack(), Relaxed);
    }

    pub fn clear(&self) {
        self.version.store(0, Release);
    }

    /// `None` if it is empty, or is being written all the time.
    pub fn read(&self) -> Option<(Call, Progress)> {
        let attempt = |_| {
            let version = self.version.load(Acquire);
            let words = self.words.each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            (version.is_multiple_of(2) && version == self.version.load(Relaxed)).then_some((version, words))
        };
        let (version, [first, second, communicator, bytes, progress, left]) = (0..8).find_map(attempt)?;
        let time = progress >> 3;
        let progress = match progress & 7 {
            _ if version == 0 => return None,
            0 => Progress::Entered(time),
            1 => Progress::Polled(time),
            2 => Progress::Left(time),
            3 => Progress::Took { time, left },
            _ => Progress::Joined,
        };
        let (root, checksum) = ((first as u32).checked_sub(1), (first >> 32) as u32);
        Some((Call { row: second as u16, root, bytes, communicator, number: second >> 16, checksum }, progress))
    }
}

impl Text {
    pub fn write(&self, bytes: &[u8]) {
        self.0.iter().zip(bytes).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
    }

    pub fn read(&self) -> Vec<u8> {
        self.0.iter().map(|cell| cell.load(Relaxed)).take_while(|&byte| byte != 0).collect()
    }
}
