//! The processes of a job, from the outside: starting them, listening to them and ending them.

mod checkpoint;
mod collector;
mod keeper;
mod launcher;
mod mailbox;
mod process;
mod session;
mod slurm;
mod triage;

pub use keeper::{be_rank, dismiss, keep};
pub use launcher::{Launch, own_mpirun, started_as_rank};
pub use session::Session;
