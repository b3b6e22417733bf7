//! A terminal dashboard for profiling a cluster's collectives.
//!
//! collscope's interface is its command line and its files; this library only holds the program.
// The viewer shares its lower layers with the measuring side, and uses only part of them.
#![cfg_attr(not(feature = "mpi"), allow(dead_code, unused_imports))]

mod analysis;
#[cfg(feature = "mpi")]
mod backend;
mod cli;
mod collective;
#[cfg(feature = "mpi")]
mod engine;
#[cfg(feature = "mpi")]
mod group;
mod model;
#[cfg(feature = "mpi")]
mod probe;
mod report;
mod stats;
mod store;
mod text;
mod tui;
mod units;
mod wire;

/// Runs collscope with this process's arguments.
#[must_use]
pub fn main() -> std::process::ExitCode {
    cli::main()
}
