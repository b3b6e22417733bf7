//! What a rank does: it finds out about its host, runs the backends and times them.
//!
//! **This crate is internal to collscope.** Any release may change anything in it.

// A build without GPUs shares the lower layers with the full one, and uses only part of them.
#![cfg_attr(not(feature = "cuda"), allow(dead_code, unused_imports))]

pub mod backend;
pub mod engine;
pub mod entry;
pub mod error;
#[cfg(feature = "cuda")]
pub mod gpu;
mod mpi;
pub mod probe;
pub mod world;

use collscope_core::{collective, model, stats, text, units, wire};
