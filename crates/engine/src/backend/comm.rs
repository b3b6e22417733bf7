//! What the backends need of an MPI library.

use std::path::PathBuf;
use std::rc::Rc;

use super::{Collectives, Runner};
use crate::error::Error;
use crate::model::{Backend, Vendor};
use crate::units::Rank;
use crate::world::World;

/// The communicator that a backend is handed.
pub type Comm = Rc<dyn MpiComm>;

/// An MPI library that has not started yet.
pub trait Mpi {
    /// Its name and version, such as `Open MPI v4.1.4`.
    fn name(&self) -> String;

    /// The file that it was loaded from.
    fn path(&self) -> Option<PathBuf>;

    /// Starts it, and returns the communicator of all ranks.
    fn init(&self) -> Comm;

    /// Every rank calls this last. A rank that leaves alone must not, because it would wait for the others.
    fn finalize(&self);
}

/// One rank's handle on a communicator. The calls that it adds to `World` are measured, and return their errors.
pub trait MpiComm: World {
    /// Splits it. Every rank calls this, with the members of its own part in their new order.
    fn part(&self, members: &[Rank]) -> Comm;

    /// The library's own collectives, as one of the `mpi` backends runs them.
    fn runner(&self, backend: Backend) -> Box<dyn Runner>;

    /// A copy that is made while these control variables have these values. Every rank calls this.
    fn copy_with(&self, _parameters: &[(String, i32)]) -> Result<Comm, Error> {
        Err(Error::Unavailable("this MPI cannot be told its algorithms".into()))
    }

    /// Its blocking collectives on host memory, for a backend that stages its data there.
    fn host_collectives(&self) -> Box<dyn Collectives>;

    /// Sends to one neighbour while it receives from the other. Both are over when this returns, however it does.
    fn exchange(&self, hop: Hop) -> Result<(), Error>;

    /// The sum of one number from each rank, on rank 0.
    fn sum_to_root(&self, own: f64) -> Result<f64, Error>;

    /// The library's name and version.
    fn library(&self) -> String;

    /// Whether the library says that it takes GPU memory. `None` where it has no way to say.
    fn claims_gpu_support(&self, vendor: Vendor) -> Option<bool>;

    /// Whether that answer comes from a check at run time. Open MPI 4 only says how it was built.
    fn checks_its_cuda_claim(&self) -> bool {
        true
    }

    /// What the library says about the way its messages go.
    fn transport(&self) -> TransportClaim {
        TransportClaim::default()
    }
}

/// What an MPI library tells about its transports.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TransportClaim {
    /// The layer that carries its messages, such as `UCX` or `libfabric verbs`.
    pub layer: Option<String>,
    /// Whether it uses shared memory of its own within a host, instead of that layer.
    pub has_shared_memory: bool,
}

/// One step of a ring. An empty side is left out, and both ends know when that is.
pub struct Hop<'a> {
    pub send: &'a [u8],
    pub to: Rank,
    pub receive: &'a mut [u8],
    pub from: Rank,
    /// Runs while both messages are under way.
    pub meanwhile: &'a mut dyn FnMut(),
    /// Runs once `receive` is filled.
    pub on_arrival: &'a mut dyn FnMut(),
}
