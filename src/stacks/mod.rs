//! Reads other processes' stacks while they run.
//!
//! Nothing here uses ptrace, which would make some of a job's system calls fail. A running thread is sampled by
//! `perf_event_open`, a blocked one is read through `/proc`, and Python's frames are read from the interpreter's memory.

mod code;
mod perf;
mod ranks;
mod survey;
mod symbols;
mod target;
mod unwind;

pub use code::{Code, Stack};
pub use perf::Sampling;
pub use ranks::{Found, descendants};
pub use survey::{RankStack, survey};
pub use symbols::Symbols;
pub use target::{Blocked, Snapshot, Target};
pub use unwind::Tables;

/// What `collscope stacks --launcher` starts on each host.
pub const HOST_SUBCOMMAND: &str = "stacks-of-host";
