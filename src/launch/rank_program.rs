//! The rank programs, which the executable carries as shared libraries. Only a process of its own ever loads one.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int};
use std::fs::File;
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::mpi_loader;
use super::mpi_search::{MpiFamily, unknown_library_of};
use crate::engine::Diagnostics;
use crate::model::Vendor;
use crate::probe::Launched;
use crate::wire::{self, Diagnostic, Failure, MpiDescription, Parameter, RankConfig, RankRequest};

static FOR_OPEN_MPI: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/open-mpi.so"));
static FOR_MPICH: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mpich.so"));
const FAILED: c_int = 4;

impl MpiFamily {
    fn rank_program(self) -> &'static [u8] {
        match self {
            Self::OpenMpi => FOR_OPEN_MPI,
            Self::Mpich => FOR_MPICH,
        }
    }

    /// Whether this executable has a rank program for it.
    pub fn is_built(self) -> bool {
        !self.rank_program().is_empty()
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

/// Loads an MPI and its family's rank program into this process, and runs that.
pub fn become_rank(word: &str) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let status = match wire::from_word(word).context("the request is from another version of collscope")? {
        RankRequest::DescribeMpi { library, .. } => run(mpi_loader::load(&library)?, word)?,
        RankRequest::Run(config) => load_and_run(&config, word),
    };
    if status != 0 {
        // Libraries' exit handlers may wait for the other ranks.
        signal_hook::low_level::exit(status);
    }
    Ok(())
}

fn load_and_run(config: &RankConfig, word: &str) -> c_int {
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
        run(mpi_loader::load_first(&candidates)?.with_context(missing)?, word)
    };
    attempt().unwrap_or_else(|error| {
        let failure = Failure { message: format!("{error:#}"), library: None };
        Diagnostics::new(rank, config).send(&Diagnostic::Failed { rank, failure });
        FAILED
    })
}

fn run(family: MpiFamily, request: &str) -> Result<c_int> {
    family.require_built()?;
    // A file in memory needs no folder that is writable, or shared between hosts.
    let mut file = File::from(memfd_create("collscope-rank", MemfdFlags::CLOEXEC)?);
    file.write_all(family.rank_program())?;
    let path = format!("/proc/self/fd/{}", file.into_raw_fd());
    let program = mpi_loader::open(path.as_ref()).context("the rank program does not load on this MPI")?;
    let request = CString::new(request)?;
    // SAFETY: the library was built with this executable, for the family that is loaded, and has this function.
    Ok(unsafe {
        program.get::<unsafe extern "C" fn(*const c_char) -> c_int>(c"collscope_rank_main")?(request.as_ptr())
    })
}
