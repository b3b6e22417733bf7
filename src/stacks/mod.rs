//! Reads other processes' stacks while they run.
//!
//! Nothing here uses ptrace, which would make some of a job's system calls fail. A running thread is sampled by
//! `perf_event_open`, a blocked one is read through `/proc`, and Python's frames are read from the interpreter's memory.

mod code;
mod perf;
mod symbols;
mod target;
mod unwind;

pub use code::{Code, Stack};
pub use symbols::Symbols;
pub use target::{Snapshot, Target};
pub use unwind::Tables;
