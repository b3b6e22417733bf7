//! What each library can choose from, and how it is told. Candidates and the final rules are written by the same code.

mod intel;
mod mpich;
mod nccl;
mod open_mpi;
mod tunable;

use std::path::Path;

use anyhow::{Context, Result, bail};

pub use tunable::{Settings, Tunable};

use crate::model::{Launch, Library};

/// Of every file that some library may get.
pub const FILE_NAMES: [&str; 10] = [
    "open-mpi.rules",
    "open-mpi.conf",
    open_mpi::COMPONENT,
    open_mpi::AGENT,
    "mpich.json",
    "mpich-ch4.json",
    nccl::PLUGIN,
    nccl::RULES,
    nccl::NO_GRAPHS,
    nccl::FORWARDING,
];

/// The library that the ranks have loaded.
pub fn open(library: Library, survey: &Launch) -> Result<Box<dyn Tunable>> {
    let (job, software) = (&*survey.job, &survey.job.software[0]);
    let tunable: Box<dyn Tunable> = if library == Library::Nccl {
        Box::new(nccl::Nccl::open(survey)?)
    } else {
        let (name, path) = software
            .mpi
            .as_deref()
            .zip(software.mpi_path.as_deref().map(Path::new))
            .context("the ranks do not say which MPI they have")?;
        if !path.exists() {
            bail!("this host does not have the ranks' MPI, {}. Run tune on one that does", path.display());
        }
        match name {
            _ if name.starts_with("Open MPI") => Box::new(open_mpi::OpenMpi::open(name, path, job)?),
            _ if name.starts_with("Intel") => Box::new(intel::Intel::open(name, path)?),
            _ => Box::new(mpich::Mpich::open(name, path)?),
        }
    };
    if let Some(name) = software.variables.keys().find(|name| tunable.chooses_by(name)) {
        bail!("{name} is already set, so there are no defaults to tune against. Unset it");
    }
    Ok(tunable)
}
