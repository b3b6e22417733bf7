//! Which command starts the ranks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::ancestors::stale_variables;
use super::mpirun::{Layout, Mpirun, library_candidates, on_path};
use super::program::LinkedMpi;
use super::slurm;
use crate::model::{Memory, Plan, harmless_words};
use crate::probe::{System, allowed_cores};
use crate::text::joined;

const MAX_DEFAULT_RANKS: usize = 8;

/// The words that go before collscope's own path. Without any, this process is itself rank 0's place in the job.
#[derive(Clone)]
pub struct Launcher {
    pub words: Vec<String>,
}

/// Whether a bare run starts its ranks with srun. A container inside a job may have none.
pub fn uses_srun() -> bool {
    std::env::var_os("SLURM_JOB_ID").is_some() && on_path("srun").is_some()
}

/// Checks the user's `--mpi`, and makes it a path that the ranks can use from any folder.
pub fn named_mpi(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    if library_candidates(Some(&path), None).is_empty() {
        bail!(
            "--mpi {}: there is no libmpi.so.40 (Open MPI) or libmpi.so.12 (MPICH family) there, or in its lib folder",
            path.display()
        );
    }
    Ok(path)
}

fn split(command: &str) -> Result<Vec<String>> {
    let words = shlex::split(command).with_context(|| format!("--launcher has an unclosed quote: {command}"))?;
    if words.is_empty() {
        bail!("--launcher is empty");
    }
    Ok(words)
}

/// A command line as a profile may hold it.
pub fn harmless_command(words: &[String]) -> String {
    let quoted = |word: String| {
        if word.contains(char::is_whitespace) { shlex::try_quote(&word).unwrap_or_default().into_owned() } else { word }
    };
    joined(harmless_words(words).into_iter().map(quoted), " ")
}

fn default_srun(ranks: Option<u32>, wants_gpus: bool) -> Vec<String> {
    let stale = stale_variables();
    slurm::default_srun(ranks, wants_gpus, |name| {
        std::env::var(name).ok().filter(|_| !stale.iter().any(|one| one == name))
    })
}

fn wants_gpus(plan: &Plan) -> bool {
    plan.backends.is_empty() || plan.backends.iter().any(|backend| backend.memory() == Memory::Gpu)
}

#[cfg(feature = "cuda")]
fn gpus_here(plan: &Plan) -> Option<usize> {
    wants_gpus(plan).then(|| crate::gpu::count_devices(crate::model::Vendor::implied_by(&plan.backends)))?.ok()
}

#[cfg(not(feature = "cuda"))]
fn gpus_here(_plan: &Plan) -> Option<usize> {
    None
}

impl Launcher {
    pub fn direct() -> Self {
        Self { words: Vec::new() }
    }

    pub fn choose(launcher: Option<&str>, ranks: Option<u32>, plan: &Plan, mpi: Option<&Path>) -> Result<Self> {
        if let Some(command) = launcher {
            return split(command).map(Self::of);
        }
        if uses_srun() {
            return Ok(Self::of(default_srun(ranks, wants_gpus(plan))));
        }
        let mpirun =
            Mpirun::choose(mpi).context("cannot launch (load the MPI's module, or name a launcher with --launcher)")?;
        let cores = System::local().physical_cores(&allowed_cores());
        let gpus = gpus_here(plan);
        let ranks = ranks.map(|ranks| ranks as usize).or(gpus).unwrap_or(cores.clamp(2, MAX_DEFAULT_RANKS));
        Ok(Self::of(mpirun.command(Layout { ranks, cores, has_gpus: gpus.is_some() })))
    }

    /// The words before a user's own program. They leave its binding, input and output as the launcher would have them.
    pub fn for_program(launcher: Option<&str>, ranks: Option<u32>, program: &[OsString]) -> Result<Vec<String>> {
        match (launcher, ranks) {
            (Some(command), _) => split(command),
            (None, None) => Ok(Vec::new()),
            (None, Some(ranks)) if uses_srun() => {
                let flag = LinkedMpi::of(program).and_then(|mpi| mpi.srun_flag());
                Ok(default_srun(Some(ranks), false).into_iter().chain(flag).collect())
            }
            (None, Some(ranks)) => {
                let mpirun = match LinkedMpi::of(program) {
                    Some(mpi) => mpi.launcher()?,
                    None => Mpirun::all(None).next().context(
                        "there is no mpirun on the PATH: load the MPI's module, or name a launcher with --launcher",
                    )?,
                };
                Ok(mpirun.plain_command(ranks as usize))
            }
        }
    }

    /// The same where no rank count is given either: an MPI program gets as many ranks as a bare run would.
    pub fn for_any_program(launcher: Option<&str>, ranks: Option<u32>, program: &[OsString]) -> Result<Vec<String>> {
        match LinkedMpi::of(program).filter(|_| launcher.is_none() && ranks.is_none()) {
            Some(mpi) if uses_srun() => Ok(default_srun(None, false).into_iter().chain(mpi.srun_flag()).collect()),
            Some(_) => {
                let ranks = System::local().physical_cores(&allowed_cores()).clamp(2, MAX_DEFAULT_RANKS);
                Self::for_program(None, Some(ranks as u32), program)
            }
            None => Self::for_program(launcher, ranks, program),
        }
    }

    /// For a command that runs beside a job's own tasks, on their cores.
    pub fn beside_a_job(command: &str) -> Result<Self> {
        let mut launcher = Self { words: split(command)? };
        if launcher.is_srun() {
            launcher.words.insert(1, "--overlap".into());
        }
        Ok(launcher)
    }

    /// The launcher's own file, if its name says that it belongs to an MPI.
    pub fn mpirun(&self) -> Option<PathBuf> {
        let program = Path::new(self.words.first()?);
        let name = program.file_name()?.to_str()?;
        let found = if name == self.words[0] { on_path(name)? } else { std::path::absolute(program).ok()? };
        ["mpirun", "mpiexec"].iter().any(|start| name.starts_with(start)).then_some(found)
    }

    pub fn is_srun(&self) -> bool {
        self.words.first().is_some_and(|program| Path::new(program).file_name().is_some_and(|name| name == "srun"))
    }

    /// For one of several jobs that are alive at once. Slurm would otherwise give each step other cores, or queue it.
    pub fn overlapping(mut self) -> Self {
        if self.is_srun() && std::env::var_os("SLURM_JOB_ID").is_some() {
            self.words.insert(1, "--overlap".into());
        }
        self
    }

    pub fn of(words: Vec<String>) -> Self {
        let mut launcher = Self { words };
        // srun holds output back in blocks, and gives its stdin to every task. The user's own flags follow, and win.
        if launcher.is_srun() {
            launcher.words.splice(1..1, ["--unbuffered", "--input=0"].map(String::from));
        }
        launcher
    }
}
