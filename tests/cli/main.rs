//! The shipped binary, driven as a user would drive it, on real ranks.

#[cfg(feature = "mpi")]
mod accepting;
#[cfg(feature = "cuda")]
mod amd;
#[cfg(feature = "mpi")]
mod any_mpi;
#[cfg(feature = "mpi")]
mod clusters;
mod comparing;
#[cfg(feature = "mpi")]
mod comparing_jobs;
#[cfg(feature = "mpi")]
mod dashboard;
#[cfg(feature = "mpi")]
mod diagnosing;
mod failures;
mod flight_recorder;
#[cfg(feature = "cuda")]
mod gpu_findings;
#[cfg(feature = "cuda")]
mod gpus;
mod importing;
#[cfg(feature = "mpi")]
mod keeping_files;
#[cfg(feature = "mpi")]
mod launches;
mod log_sets;
#[cfg(feature = "cuda")]
mod machines;
#[cfg(feature = "cuda")]
mod manual;
#[cfg(feature = "mpi")]
mod measuring;
mod old_profiles;
#[cfg(feature = "mpi")]
mod own_workloads;
mod profiles;
#[cfg(feature = "cuda")]
mod real_nccl;
#[cfg(feature = "mpi")]
mod refusals;
mod reports;
#[cfg(feature = "mpi")]
mod secrets;
#[cfg(feature = "mpi")]
mod stuck_jobs;
#[cfg_attr(not(feature = "cuda"), allow(dead_code, unused_imports))]
mod support;
#[cfg(feature = "mpi")]
mod suspending;
mod traces;
#[cfg(feature = "mpi")]
mod training;
#[cfg(feature = "mpi")]
mod tuning;
mod variants;
mod verdicts;
#[cfg(feature = "mpi")]
mod watching;
#[cfg(feature = "mpi")]
mod watching_batch;
#[cfg(feature = "mpi")]
mod watching_trouble;
#[cfg(feature = "mpi")]
mod watching_unchanged;
