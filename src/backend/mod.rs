//! The ways to run a collective, and the memory that they run on.

mod host_memory;
mod mpi;
mod reduce;
mod workspace;

pub use host_memory::HostMemory;
pub use mpi::{Completion, Mpi};
pub use workspace::{Call, Side, Storage, Workspace};

use crate::model::{Phase, Task};
use crate::units::Nanos;

/// An error from a library, in the library's words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

/// Why a task cannot run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unsupported {
    Combination(&'static str),
    /// The size is beyond what the library can be told.
    Size(&'static str),
}

/// All ranks make the same calls on a backend, in the same order.
pub trait Collectives {
    /// Whether the task can run and, if so, anything a reader of its time must know.
    fn support(&self, task: &Task, ranks: usize) -> Result<Option<&'static str>, Unsupported>;

    /// Whether an in-place reduce-scatter leaves its result at the start of the buffer, as MPI does,
    /// rather than in the rank's own block, as NCCL does.
    fn scatters_to_start(&self) -> bool;

    /// Untimed work before a sample.
    fn arm(&mut self, _call: &Call) -> Result<(), Fault> {
        Ok(())
    }

    fn start(&mut self, call: &Call) -> Result<(), Fault>;

    /// Returns once the results of all started calls are usable.
    fn finish(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    /// Time spent in each phase of the sample that just finished. Untimed.
    fn take_phases(&mut self, _phases: &mut Vec<(Phase, Nanos)>) -> Result<(), Fault> {
        Ok(())
    }
}
