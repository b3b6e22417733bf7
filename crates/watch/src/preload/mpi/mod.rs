//! The wrappers of MPI's functions. They need no `mpi.h`: arguments pass through as machine words, so one library
//! serves every MPI.

mod communicators;
mod exports;
mod forward;
mod intercept;
mod library;
mod requests;
mod sizes;
mod watch;

pub use watch::{is_loaded, note_if_bypassed};
