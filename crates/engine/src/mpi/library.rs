//! Starts and ends the MPI library.
#![allow(unsafe_code)]

use std::path::PathBuf;
use std::ptr::null_mut;
use std::rc::Rc;

use collscope_mpi::ffi;

use super::communicator::Communicator;
use super::implementation::{Implementation, library_name, library_path};
use super::status::checked;
use super::transport::claim_during;
use crate::backend::{Comm, Mpi};

/// The MPI library that this process has loaded.
pub struct LinkedMpi;

/// No thread level is asked for, as in OSU and nccl-tests. At any higher level Open MPI 4 takes locks, which adds half to a
/// small call's time. Our other threads make no MPI call.
pub fn start() {
    // SAFETY: a process joins once, and MPI takes null for the program's arguments.
    checked(unsafe { ffi::MPI_Init(null_mut(), null_mut()) }).expect("MPI starts");
}

impl Mpi for LinkedMpi {
    fn name(&self) -> String {
        library_name()
    }

    fn path(&self) -> Option<PathBuf> {
        library_path()
    }

    fn init(&self) -> Comm {
        let implementation = Implementation::of(&library_name());
        let ((), transport) = claim_during(implementation, start);
        Rc::new(Communicator::of_world(implementation, transport))
    }

    fn finalize(&self) {
        // SAFETY: MPI is running, and no call follows.
        unsafe { ffi::MPI_Finalize() };
    }
}
