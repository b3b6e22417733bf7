//! The MPI that a user's program is linked with. Under another MPI's launcher every copy of it would run alone.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::mpi_search::{MpiFamily, is_cray, own_prefix};
use super::mpirun::{Mpirun, on_path};

/// Wrappers such as `env` or `numactl` may come first, but the program is among the first few words.
const MAX_WORDS_TRIED: usize = 12;

/// A program's MPI library.
pub struct LinkedMpi {
    library: PathBuf,
    family: MpiFamily,
    /// Whether it is also linked with a PMI library, which then decides how it can be started.
    has_own_pmi: bool,
}

impl LinkedMpi {
    /// `None` for a script, and for a program that loads MPI later.
    pub fn of(command: &[OsString]) -> Option<Self> {
        let files = command.iter().take(MAX_WORDS_TRIED).filter_map(|word| {
            let path = Path::new(word);
            if path.components().count() > 1 { Some(path.to_owned()) } else { on_path(word.to_str()?) }
        });
        files.filter(|file| file.is_file()).find_map(|file| Self::of_file(&file))
    }

    fn of_file(file: &Path) -> Option<Self> {
        let listing = Command::new("ldd").arg("--").arg(file).stdin(Stdio::null()).output().ok()?.stdout;
        let listing = String::from_utf8_lossy(&listing);
        let libraries =
            listing.lines().filter_map(|line| Some(Path::new(line.split_once(" => ")?.1.rsplit_once(" (")?.0)));
        // The Fortran and C++ bindings have numbers of their own.
        let is_main = |library: &&Path| {
            let name = library.file_name().unwrap_or_default().to_string_lossy();
            ["libmpi.", "libmpich.", "libmpi_ibm."].iter().any(|start| name.starts_with(start)) || is_cray(library)
        };
        let library = libraries.into_iter().find(is_main)?;
        Some(Self {
            family: MpiFamily::of_file(library)?,
            library: library.into(),
            has_own_pmi: listing.contains("libpmi"),
        })
    }

    /// The one that is installed with the library, or else the first of its family.
    pub fn launcher(&self) -> Result<Mpirun> {
        let prefix = own_prefix(&self.library);
        let fitting: Vec<Mpirun> =
            Mpirun::all(prefix.as_deref()).filter(|mpirun| mpirun.family() == self.family).collect();
        let own = fitting.iter().find(|mpirun| own_prefix(&mpirun.path) == prefix);
        own.or(fitting.first()).cloned().with_context(|| {
            format!(
                "the program is linked with {}, and no mpirun of {} is on the PATH: load its module, or name it with --launcher",
                self.library.display(),
                self.family
            )
        })
    }

    /// MPICH's built-in client speaks only to Slurm's pmi2 plugin.
    pub fn srun_flag(&self) -> Option<String> {
        let is_chosen = ["SLURM_MPI_TYPE", "I_MPI_PMI_LIBRARY"].iter().any(|name| std::env::var_os(name).is_some());
        (self.family == MpiFamily::Mpich && !self.has_own_pmi && !is_chosen).then(|| "--mpi=pmi2".into())
    }
}
