//! The symbols that the library exports, and what it does as a process starts and ends.
//!
//! It calls only functions that every glibc of the last fifteen years has, because a container may have an older one than
//! the build had. That rules out `std::fs`.

#![allow(unsafe_code)]

mod clock;
mod connections;
mod environment;
mod lifetime;
mod loader;
mod mpi;
mod nccl;
mod process;
mod python;
mod references;
mod sites;
mod socket;
mod unwinder;
