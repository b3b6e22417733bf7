//! The profiler plugin for NCCL and RCCL.
//!
//! From 2.28 NCCL announces a call as the program makes it. From 2.23 it reports the call as part of a kernel that it is
//! about to launch, and for a graph at each launch. From 2.27 its proxy thread then reports each channel's start and stop,
//! with the GPU's own clock. Some calls get only the first of these, and some channels are never reported.

mod communicator;
mod interface;
mod kernel;
mod process;

pub use process::note_if_too_old;
