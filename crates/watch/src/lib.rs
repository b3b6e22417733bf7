//! The library that `collscope watch` preloads into a user's program. It times the program's MPI and NCCL calls, and
//! writes totals into memory that it shares with collscope. It sends nothing, and never waits for its reader.
//!
//! **This crate is internal to collscope.** Any release may change anything in it.

// A call that is passed through memory in pieces, and read back whole, stalls the processor.
#![allow(clippy::inline_always)]

pub mod calls;
pub mod events;
#[cfg(feature = "preload")]
mod preload;
pub mod segment;
pub mod writer;

/// The folder of this crate, wherever cargo has put it.
pub const SOURCE: &str = env!("CARGO_MANIFEST_DIR");
