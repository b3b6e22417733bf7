//! The wrappers of MPI's functions. They need no `mpi.h`: arguments pass through as machine words, so one library
//! serves every MPI.

mod call;
mod collectives;
mod communicators;
mod exports;
mod forward;
mod instants;
mod intercept;
mod library;
mod memo;
mod messages;
mod point_to_point;
mod quick_polls;
mod requests;
mod sizes;
mod streak;
mod waits;
mod watch;

pub use watch::{is_loaded, note_if_bypassed};
