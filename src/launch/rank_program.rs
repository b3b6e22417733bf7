//! Makes a process into a rank: it loads an MPI, and the layer for that MPI's family, which the executable carries inside itself.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::File;
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use collscope_mpi::ffi;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::mpi_loader;
use super::mpi_search::{MpiFamily, unknown_library_of};
use crate::engine::Diagnostics;
use crate::entry::{FAILED, run_rank_request};
use crate::model::Vendor;
use crate::probe::Launched;
use crate::wire::{self, Diagnostic, Failure, MpiDescription, Parameter, RankConfig, RankRequest};

static FOR_OPEN_MPI: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/open-mpi.so"));
static FOR_MPICH: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mpich.so"));

impl MpiFamily {
    fn layer(self) -> &'static [u8] {
        match self {
            Self::OpenMpi => FOR_OPEN_MPI,
            Self::Mpich => FOR_MPICH,
        }
    }

    /// Whether this executable has a layer for it.
    pub fn is_built(self) -> bool {
        !self.layer().is_empty()
    }

    /// The family that `MPICC` named when collscope was built. Its launcher is preferred.
    pub fn named_at_build() -> Option<Self> {
        match env!("COLLSCOPE_NAMED_FAMILY") {
            "open-mpi" => Some(Self::OpenMpi),
            "mpich" => Some(Self::Mpich),
            _ => None,
        }
    }

    pub fn require_built(self) -> Result<()> {
        if !self.is_built() {
            bail!(
                "this collscope was built without {self}'s headers, so it cannot run under that family's launchers. Use \
                 another MPI's launcher, install a package from scripts/package, or build again with {self}'s mpicc on the PATH"
            );
        }
        Ok(())
    }
}

/// The command that makes this executable call `become_rank`.
pub fn command(request: &RankRequest) -> std::io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["rank", &wire::to_word(request)]);
    Ok(command)
}

/// Asks in another process, because an MPI that fails to start ends the process that tries.
pub fn describe_mpi(library: &Path, ask_about_gpus: Option<Vendor>) -> Result<MpiDescription> {
    ask(&RankRequest::DescribeMpi { library: library.into(), ask_about_gpus, parameters: Vec::new() })
}

/// Those of these control variables that this MPI has.
pub fn parameters(library: &Path, names: Vec<String>) -> Result<BTreeMap<String, Parameter>> {
    Ok(ask(&RankRequest::DescribeMpi { library: library.into(), ask_about_gpus: None, parameters: names })?.parameters)
}

fn ask(request: &RankRequest) -> Result<MpiDescription> {
    let answer = command(request)?.stdin(Stdio::null()).output()?;
    let complaint = || String::from_utf8_lossy(&answer.stderr).trim().trim_start_matches("collscope: ").to_owned();
    String::from_utf8_lossy(&answer.stdout).lines().find_map(wire::from_word).with_context(complaint)
}

/// Loads an MPI and its family's layer into this process, and carries the request out.
pub fn become_rank(word: &str) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let request = wire::from_word(word).context("the request is from another version of collscope")?;
    let status = match &request {
        RankRequest::DescribeMpi { library, .. } => run(mpi_loader::load(library)?, &request)?,
        RankRequest::Run(config) => load_and_run(config, &request),
    };
    if status != 0 {
        // Libraries' exit handlers may wait for the other ranks.
        signal_hook::low_level::exit(status);
    }
    Ok(())
}

fn load_and_run(config: &RankConfig, request: &RankRequest) -> c_int {
    let rank = Launched::detect().map_or(0, |launched| launched.rank);
    let (mut candidates, family) = mpi_loader::candidates_of_rank(config);
    // Every rank meets this alike, so rank 0 speaks for all.
    if rank > 0 && family.is_some_and(|family| !family.is_built()) {
        return 0;
    }
    candidates.retain(|candidate| candidate.family.is_built() || candidate.path.is_absolute());
    let attempt = || {
        if let Some(folder) = config.shared_folder.as_ref().filter(|folder| !folder.is_dir()) {
            bail!("its host does not have {}. Give --output-dir a folder that all hosts share", folder.display());
        }
        family.map_or(Ok(()), MpiFamily::require_built)?;
        let wanted = family.map_or("MPI".into(), |family| family.to_string());
        let missing = || match config.launcher.as_deref().and_then(unknown_library_of) {
            Some(library) => format!(
                "the launcher's library, {}, has a binary interface that collscope does not know",
                library.display()
            ),
            None => format!(
                "no {wanted} library was found on its host. Load the MPI's module there, or name its prefix with --mpi"
            ),
        };
        run(mpi_loader::load_first(&candidates)?.with_context(missing)?, request)
    };
    attempt().unwrap_or_else(|error| {
        let failure = Failure { message: format!("{error:#}"), library: None };
        Diagnostics::new(rank, config).send(&Diagnostic::Failed { rank, failure });
        FAILED
    })
}

fn run(family: MpiFamily, request: &RankRequest) -> Result<c_int> {
    family.require_built()?;
    // A file in memory needs no folder that is writable, or shared between hosts.
    let mut file = File::from(memfd_create("collscope-mpi", MemfdFlags::CLOEXEC)?);
    file.write_all(family.layer())?;
    let path = format!("/proc/self/fd/{}", file.into_raw_fd());
    let layer =
        mpi_loader::open(path.as_ref()).context("collscope's layer for this MPI's family does not load on it")?;
    // SAFETY: the layer was built with this executable, for the family that is loaded, and has this function.
    unsafe { ffi::connect(layer.get::<unsafe extern "C" fn() -> *mut ffi::Table>(c"collscope_mpi_table")?()) };
    Ok(run_rank_request(request))
}
