//! The engine's view of MPI, on the `mpi` crate.

mod collectives;
mod communicator;
mod implementation;
mod legal_calls;
mod library;
mod parameters;
mod status;
mod transport;

pub use legal_calls::check_legal_calls;
pub use library::LinkedMpi;
pub use parameters::parameters;
