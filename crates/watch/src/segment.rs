//! The memory that one watched process writes and its host's writer reads. All of it is atomics, and starts as zeros.
//!
//! It is part of a file in memory, so it outlives a crash, and only the pages that are used take any room.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

/// Holds `SOCKET:STARTER`: the abstract socket of the host's writer, and the id of the process that started the rank.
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
    /// Those above are of MPI, and those below of NCCL.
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

pub const ROWS: usize = 8192;
pub const CELLS: usize = 1024;
pub const LEVELS: usize = 24;
pub const RING: usize = 128;
pub const PEERS: usize = 8192;

/// Times are nanoseconds of `CLOCK_MONOTONIC`.
#[repr(C)]
pub struct Segment {
    /// A robust `pthread_mutex_t` that the process holds. The kernel wakes whoever waits for it as the process dies.
    pub alive: [AtomicU64; 8],
    pub starter: AtomicU64,
    pub notes: AtomicU64,
    /// Where `MPI_Abort` would return to.
    pub abort_address: AtomicU64,
    /// TCP connections: the own port, the peer's and the count of data segments, in 16, 16 and 32 bits.
    pub connections: [AtomicU64; 64],
    /// Its rank in the job. Where the job's size is 0, that is only a guess.
    pub rank: AtomicU64,
    pub ranks: AtomicU64,
    pub started: AtomicU64,
    /// When it entered `MPI_Finalize` or left a call made from there, or 0.
    pub finished: AtomicU64,
    /// The calls of `MPI_Test` and the like that were passed on without being timed.
    pub polls: AtomicU64,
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
    /// An index into `modules` in the top 16 bits, and the return address within that file.
    pub sites: [AtomicU64; 4096],
    pub modules: [Text; 64],
    /// For each module: where it begins and ends in memory, and what the loader added to its addresses.
    pub module_places: [[AtomicU64; 3]; 64],
    pub groups: [Group; 1024],
    /// Three words for each evenly spaced run of a group's members: the first, the step and the count.
    pub runs: [[AtomicU64; 3]; 16_384],
    /// The latest collective that each communicator has entered.
    pub positions: [CallCell; 1024],
    /// The latest call of each thread, or of each NCCL communicator's kernels.
    pub current: [CallCell; CELLS],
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
}

/// The messages to one rank.
#[repr(C)]
pub struct Peer {
    /// A group's number in the upper half, and the rank's place in it in the lower. It is set last.
    pub key: AtomicU64,
    pub messages: AtomicU64,
    pub bytes: AtomicU64,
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
    /// Or the peer of a send or receive.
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
    /// In a sample: this long, if its time says when the rank arrived.
    Took(Option<u64>),
}

/// A call that one side writes while the other may be reading.
#[repr(C)]
pub struct CallCell {
    /// Odd during a write.
    version: AtomicU64,
    words: [AtomicU64; 5],
}

/// A short string.
#[repr(C)]
pub struct Text([AtomicU8; 1024]);

impl Segment {
    /// One that no other process shares.
    #[allow(unsafe_code, clippy::cast_ptr_alignment, reason = "the layout has its alignment")]
    pub fn private() -> &'static Self {
        let layout = std::alloc::Layout::new::<Self>();
        // SAFETY: zeros are a valid segment, and the memory is never freed.
        unsafe { std::alloc::alloc_zeroed(layout).cast::<Self>().as_ref() }.expect("there is memory")
    }
}

impl CallCell {
    #[inline]
    pub fn write(&self, call: &Call, progress: Progress) {
        let (state, time) = match progress {
            Progress::Entered(time) => (0, time),
            Progress::Polled(time) => (1, time),
            Progress::Left(time) => (2, time),
            Progress::Took(Some(time)) => (3, time),
            Progress::Took(None) => (4, 0),
        };
        let root = u64::from(call.root.map_or(0, |root| root.wrapping_add(1)) & 0xff_ffff);
        let first = u64::from(call.checksum) << 32 | root << 8 | state;
        let words = [first, call.number << 16 | u64::from(call.row), call.communicator, call.bytes, time];
        let version = self.version.load(Relaxed) | 1;
        self.version.store(version, Relaxed);
        fence(Release);
        self.words.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        self.version.store(version + 1, Release);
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
        let (version, [first, second, communicator, bytes, time]) = (0..8).find_map(attempt)?;
        let progress = match first & 0xff {
            _ if version == 0 => return None,
            0 => Progress::Entered(time),
            1 => Progress::Polled(time),
            2 => Progress::Left(time),
            3 => Progress::Took(Some(time)),
            _ => Progress::Took(None),
        };
        let (root, checksum) = ((first as u32 >> 8).checked_sub(1), (first >> 32) as u32);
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
