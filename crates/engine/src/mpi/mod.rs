//! The engine's view of MPI, through the layer that the rank has loaded for its MPI's family.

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
