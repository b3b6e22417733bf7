//! What a rank's process does once it has loaded its MPI.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use crate::backend::Mpi;
use crate::engine::{self, Abandoned};
use crate::model::Vendor;
use crate::mpi::LinkedMpi;
use crate::wire::{self, MpiDescription, RankRequest};

/// The exit status of a rank that could not go on.
pub const FAILED: c_int = 4;

/// Returns the process's exit status.
pub fn run_rank_request(request: &RankRequest) -> c_int {
    // Unwinding would free buffers and communicators, and that can wait for ever for the other ranks.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let outcome = match request {
        RankRequest::Run(config) if !config.legal_calls.is_empty() => {
            crate::mpi::check_legal_calls(config);
            return 0;
        }
        RankRequest::Run(config) => engine::run_rank(&LinkedMpi, config),
        RankRequest::DescribeMpi { ask_about_gpus, parameters, .. } => {
            describe(&LinkedMpi, *ask_about_gpus, parameters.clone()).map(Ok)
        }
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
        let _context = crate::gpu::Device::open(0);
        description.claims_gpu_support = mpi.init().claims_gpu_support(vendor);
        mpi.finalize();
    }
    writeln!(out, "\n{}", wire::to_word(&description))
}
