//! MPI's functions and constants, with one binary interface for every MPI family.
//!
//! The families differ in their handles: MPICH's are `int`s, and Open MPI's are pointers. With the feature `layer`, this crate
//! is a small shared library on the `mpi` crate, built once for each family, that takes every handle as a whole word. Without
//! it, it is the engine's way to call whichever of those libraries a rank has loaded.
//!
//! **This crate is internal to collscope.** Any release may change anything in it.

pub mod ffi;

/// The folder of this crate, wherever cargo has put it.
pub const SOURCE: &str = env!("CARGO_MANIFEST_DIR");
