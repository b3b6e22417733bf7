//! A terminal dashboard for profiling a cluster's collectives.
//!
//! collscope's interface is its command line and its files; this library only holds the program.

// Smaller builds share the lower layers with the full one, and use only part of them.
#![cfg_attr(not(feature = "cuda"), allow(dead_code, unused_imports))]

mod analysis;
mod causes;
mod cli;
mod frames;
mod hangs;
mod import;
#[cfg(feature = "mpi")]
mod launch;
mod output;
mod palette;
mod report;
mod signals;
#[cfg(feature = "mpi")]
mod stacks;
mod tui;
#[cfg(feature = "mpi")]
mod tune;
mod views;
#[cfg(feature = "mpi")]
mod watch;

use collscope_core::{collective, model, stats, store, text, units, wire};
#[cfg(feature = "mpi")]
use collscope_engine::{engine, entry, probe};
#[cfg(feature = "cuda")]
use collscope_engine::{error, gpu};

/// What `benches/scale` drives. Any release may change it.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::analysis::{Analysis, Source};
    pub use crate::frames::Frame;
    pub use crate::hangs::{fold, merge};
    pub use crate::palette::magnitude;
    pub use crate::tui::{Control, Dashboard, Theme};
    pub use crate::watch::{folder, host::interval, host::reader, picture::Picture, state};
}

/// Runs collscope with this process's arguments.
#[must_use]
pub fn main() -> std::process::ExitCode {
    cli::main()
}
