//! Loads an MPI library into this process, with whatever it needs to have loaded before it.
#![allow(unsafe_code)]

use std::env;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use super::ancestors::launcher_above;
use super::mpi_search::{Candidate, Clues, MpiFamily, is_cray};
use crate::wire::RankConfig;

/// The library stays loaded for good, and its symbols serve all that is loaded after it.
pub fn open(path: &Path) -> Result<&'static Library> {
    // SAFETY: these are MPI libraries and our own layer, whose initialisers any MPI program runs.
    match unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(anyhow!(std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))),
    }
}

/// The libraries that this rank could use, the best first, and the family that its launcher asks for.
pub fn candidates_of_rank(config: &RankConfig) -> (Vec<Candidate>, Option<MpiFamily>) {
    let has = |name: &str| env::var_os(name).is_some();
    let family = if has("OMPI_COMM_WORLD_RANK") {
        Some(MpiFamily::OpenMpi)
    } else {
        ["MPI_LOCALRANKID", "MV2_COMM_WORLD_RANK"].into_iter().any(has).then_some(MpiFamily::Mpich)
    };
    // Slurm's pmix plugin is the usual one for Open MPI, and pmi2 and cray_shasta for the others.
    let likelier = if has("PMI_RANK") || has("PALS_RANKID") { MpiFamily::Mpich } else { MpiFamily::OpenMpi };
    let launchers = config.launcher.iter().cloned().chain(launcher_above()).collect();
    let clues =
        Clues { named: config.mpi.as_deref(), launchers, family, likelier, variable: &|name| env::var_os(name) };
    (clues.candidates(), family)
}

/// Loads the first of these that is there. One that is there and does not load is an error, never a reason to
/// measure another MPI.
pub fn load_first(candidates: &[Candidate]) -> Result<Option<MpiFamily>> {
    for Candidate { path, .. } in candidates {
        match load(path) {
            Err(error) if error.to_string().starts_with(&format!("{}: cannot open", path.display())) => {}
            loaded => return loaded.map(Some),
        }
    }
    Ok(None)
}

pub fn load(library: &Path) -> Result<MpiFamily> {
    if wants_cray_gtl(library) {
        load_cray_gtl()?;
    }
    prepare_intel_libfabric(library);
    open(library)?;
    // A tool in LD_PRELOAD may have brought its own MPI, which then wins. So the process as a whole is asked.
    // SAFETY: the symbol is only looked up.
    let is_open_mpi = unsafe { Library::this().get::<*const u8>(c"ompi_mpi_comm_self").is_ok() };
    let family = if is_open_mpi { MpiFamily::OpenMpi } else { MpiFamily::Mpich };
    if MpiFamily::of_file(library) != Some(family) {
        bail!("{} is an Open MPI older than 3.0, or LD_PRELOAD has brought in another MPI", library.display());
    }
    Ok(family)
}

pub fn wants_cray_gtl(library: &Path) -> bool {
    let is_crays = is_cray(library) || env::var_os("CRAY_MPICH_ROOTDIR").is_some_and(|root| library.starts_with(root));
    is_crays && env::var_os("MPICH_GPU_SUPPORT_ENABLED").is_some_and(|value| value == "1")
}

/// With GPU support on, Cray MPICH aborts in `MPI_Init` unless this library was loaded before it. The loaded module's
/// copy comes first, because the one on the loader's path may be for another CUDA.
fn load_cray_gtl() -> Result<()> {
    let file = if Path::new("/dev/kfd").exists() { "libmpi_gtl_hsa.so.0" } else { "libmpi_gtl_cuda.so.0" };
    let of_module = env::var_os("CRAY_MPICH_ROOTDIR").map(|root| Path::new(&root).join("gtl/lib").join(file));
    open(&of_module.filter(|path| path.exists()).unwrap_or(file.into())).map(drop).map_err(|error| {
        anyhow!(
            "MPICH_GPU_SUPPORT_ENABLED is 1, but Cray's GPU transport library does not load ({error}). Load the \
             cudatoolkit or rocm module and the craype-accel one, or set the variable to 0"
        )
    })
}

/// Intel MPI opens its own libfabric by name, and that finds its providers by a variable. Intel's `vars.sh` sets both
/// up, but a package from PyPI has none.
fn prepare_intel_libfabric(library: &Path) {
    let providers = library.with_file_name("libfabric");
    if providers.is_dir() && env::var_os("I_MPI_ROOT").is_none() && env::var_os("FI_PROVIDER_PATH").is_none() {
        // SAFETY: the process has one thread.
        unsafe { env::set_var("FI_PROVIDER_PATH", providers) };
    }
}
