//! The one function that the executable calls.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use crate::backend::Mpi;
use crate::engine::{self, Abandoned};
use crate::model::Vendor;
use crate::mpi::LinkedMpi;
use crate::wire::{self, MpiDescription, RankRequest};

/// The exit status of a rank that could not go on.
const FAILED: c_int = 4;

/// Carries out a `RankRequest`, and returns the process's exit status.
///
/// # Safety
/// `request` must point at a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn collscope_rank_main(request: *const c_char) -> c_int {
    // SAFETY: the caller's promise.
    let request = unsafe { CStr::from_ptr(request) }.to_bytes();
    let mpi = LinkedMpi::default();
    let outcome = match wire::from_word(request) {
        Some(RankRequest::Run(config)) if !config.legal_calls.is_empty() => {
            crate::mpi::check_legal_calls(&config);
            return 0;
        }
        Some(RankRequest::Run(config)) => engine::run_rank(&mpi, &config),
        Some(RankRequest::DescribeMpi { ask_about_gpus, parameters, .. }) => {
            describe(&mpi, ask_about_gpus, parameters).map(Ok)
        }
        None => Err(io::Error::other("the request is from another version of collscope")),
    };
    match outcome {
        Ok(Ok(())) => 0,
        Ok(Err(Abandoned)) => FAILED,
        Err(error) => {
            let _ = writeln!(io::stderr(), "collscope: a rank cannot start: {error}");
            FAILED
        }
    }
}

fn describe(mpi: &LinkedMpi, ask_about_gpus: Option<Vendor>, parameters: Vec<String>) -> io::Result<()> {
    // Starting MPI moves stdout.
    let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut description = MpiDescription {
        name: mpi.name(),
        path: mpi.path(),
        claims_gpu_support: None,
        parameters: crate::mpi::parameters(parameters),
    };
    if let Some(vendor) = ask_about_gpus {
        // Open MPI 5 says no unless there is a CUDA context when it starts.
        #[cfg(feature = "cuda")]
        let _context = collscope_engine::gpu::Device::open(0);
        description.claims_gpu_support = mpi.init().claims_gpu_support(vendor);
        mpi.finalize();
    }
    writeln!(out, "\n{}", wire::to_word(&description))
}
