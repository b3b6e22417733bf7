//! The shipped binary, driven as a user would drive it, on real ranks.

#[cfg(feature = "mpi")]
mod dashboard;
#[cfg(feature = "mpi")]
mod failures;
#[cfg(feature = "mpi")]
mod measuring;
mod profiles;
#[cfg(feature = "mpi")]
mod refusals;
#[cfg_attr(not(feature = "mpi"), allow(dead_code, unused_imports))]
mod support;
