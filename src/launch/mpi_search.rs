//! Finds the MPI library that belongs to a launcher. Each rank does this on its own host.

use std::env::split_paths;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use strum::{Display, VariantArray};

/// Where a prefix keeps its libraries. Intel MPI before 2021.11 uses `lib/release`.
const LIBRARY_FOLDERS: [&str; 3] = ["lib", "lib64", "lib/release"];
/// What environment modules set to an MPI's prefix.
const HOMES: [&str; 6] = ["CRAY_MPICH_DIR", "I_MPI_ROOT", "HPCX_MPI_DIR", "MPI_HOME", "MPI_ROOT", "MPI_DIR"];
/// The names that the loader may know. Debian calls MPICH's `libmpich`.
const USUAL_NAMES: [&str; 3] = ["libmpi.so.40", "libmpi.so.12", "libmpich.so.12"];
/// MVAPICH 4 has MPICH's interface under this name, and Spectrum MPI has Open MPI's.
const MVAPICH_NAME: &str = "libmpi.so.0";
const SPECTRUM_NAME: &str = "libmpi_ibm.so.3";
/// A folder with one of these holds a whole launcher, and not only a script that starts another.
const DAEMONS: [&str; 3] = ["hydra_pmi_proxy", "orted", "prted"];
static CRAY_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^libmpi_(cray|gnu|nvidia|intel|amd|aocc)(_\d+)?\.so\.12$").expect("valid"));
static MPI_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"/libmpi(ch|_[a-z]+)?\.so[.\d]*$").expect("valid"));

/// MPIs that share a binary interface, so that one build of the rank program serves them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
pub enum MpiFamily {
    /// Open MPI 3 to 5, and HPC-X.
    #[strum(serialize = "Open MPI")]
    OpenMpi,
    /// MPICH, Intel MPI, MVAPICH and Cray MPICH.
    #[strum(serialize = "MPICH")]
    Mpich,
}

/// A library that may be the right one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// A bare name is left for the loader to find.
    pub path: PathBuf,
    pub family: MpiFamily,
    /// Why it is considered, such as `it is on LD_LIBRARY_PATH`.
    pub reason: String,
}

/// What is known about how the job was started.
pub struct Clues<'a> {
    /// The user's `--mpi`.
    pub named: Option<&'a Path>,
    /// The programs that started the rank, such as `mpirun` or `orted`, the most telling first.
    pub launchers: Vec<PathBuf>,
    /// `None` for a scheduler, which can start either.
    pub family: Option<MpiFamily>,
    /// Which of the system's own MPIs comes first.
    pub likelier: MpiFamily,
    pub variable: &'a dyn Fn(&str) -> Option<OsString>,
}

impl MpiFamily {
    pub fn of_file(library: &Path) -> Option<Self> {
        let name = library.file_name()?.to_str()?;
        if name.starts_with(USUAL_NAMES[0]) || name.starts_with(SPECTRUM_NAME) {
            return Some(Self::OpenMpi);
        }
        (name.starts_with(MVAPICH_NAME) || (name.contains(".so.12") && name.starts_with("libmpi")))
            .then_some(Self::Mpich)
    }
}

pub fn is_cray(library: &Path) -> bool {
    library.file_name().is_some_and(|name| CRAY_NAME.is_match(&name.to_string_lossy()))
}

fn in_folder(folder: &Path, reason: &str) -> Vec<Candidate> {
    let mut files: Vec<PathBuf> = USUAL_NAMES
        .iter()
        .chain(&[MVAPICH_NAME, SPECTRUM_NAME])
        .map(|name| folder.join(name))
        .filter(|path| path.exists())
        .collect();
    if files.is_empty() && folder.to_string_lossy().contains("cray") {
        files.extend(
            folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| is_cray(path)),
        );
        files.sort();
    }
    files
        .into_iter()
        .filter_map(|path| Some(Candidate { family: MpiFamily::of_file(&path)?, path, reason: reason.into() }))
        .collect()
}

fn under_prefix(prefix: &Path, reason: &str) -> Vec<Candidate> {
    LIBRARY_FOLDERS.iter().flat_map(|folder| in_folder(&prefix.join(folder), reason)).collect()
}

/// The system's own prefix says nothing, since it may hold several MPIs and the user's settings should win over it.
pub fn own_prefix(file: &Path) -> Option<PathBuf> {
    let file = file.canonicalize().ok()?;
    let prefix = file.ancestors().nth(2)?;
    let is_systems = ["/", "/usr", "/usr/lib"].map(Path::new).contains(&prefix);
    (!is_systems).then(|| prefix.to_owned())
}

fn beside(program: &Path, reason: &str) -> Vec<Candidate> {
    let reason = format!("{reason} {}", program.canonicalize().unwrap_or_default().display());
    own_prefix(program).map(|prefix| under_prefix(&prefix, &reason)).unwrap_or_default()
}

/// An MPI library of a name that is not known, under the launcher's prefix. Any other library would be the wrong one.
pub fn unknown_library_of(launcher: &Path) -> Option<PathBuf> {
    let prefix = own_prefix(launcher).filter(|prefix| under_prefix(prefix, "").is_empty())?;
    let files =
        LIBRARY_FOLDERS.iter().flat_map(|folder| prefix.join(folder).read_dir().into_iter().flatten().flatten());
    files.map(|entry| entry.path()).filter(|path| MPI_NAME.is_match(&path.to_string_lossy())).min()
}

/// Whether the launcher is an installation of its own, which the system's MPI does not belong to.
fn is_installed_apart(launcher: &Path) -> bool {
    let prefix = own_prefix(launcher).filter(|prefix| !prefix.starts_with("/usr/lib"));
    prefix.is_some_and(|prefix| DAEMONS.iter().any(|name| prefix.join("bin").join(name).exists()))
}

impl Clues<'_> {
    /// The best come first. `--mpi` leaves no other choice.
    pub fn candidates(&self) -> Vec<Candidate> {
        if let Some(named) = self.named {
            let reason = "--mpi names it";
            let file = named.canonicalize().ok().filter(|path| path.is_file());
            let file = file
                .and_then(|path| Some(Candidate { family: MpiFamily::of_file(&path)?, path, reason: reason.into() }));
            let mut found: Vec<Candidate> =
                file.into_iter().chain(under_prefix(named, reason)).chain(in_folder(named, reason)).collect();
            found.sort_by_key(|candidate| Some(candidate.family) != self.family);
            return found;
        }
        if self.launchers.iter().any(|launcher| unknown_library_of(launcher).is_some()) {
            return Vec::new();
        }
        let folders = |name: &str| {
            split_paths(&(self.variable)(name).unwrap_or_default())
                .filter(|folder| folder.is_absolute())
                .collect::<Vec<_>>()
        };
        let mut found: Vec<Candidate> =
            self.launchers.iter().flat_map(|launcher| beside(launcher, "it is installed with the launcher")).collect();
        found
            .extend(folders("LD_LIBRARY_PATH").iter().flat_map(|folder| in_folder(folder, "it is on LD_LIBRARY_PATH")));
        for home in HOMES {
            found.extend(folders(home).iter().flat_map(|prefix| under_prefix(prefix, &format!("{home} names it"))));
        }
        found.extend(folders("PATH").iter().flat_map(|folder| beside(&folder.join("mpiexec"), "the PATH has its")));
        let system = |name: &str| {
            Some(Candidate {
                family: MpiFamily::of_file(name.as_ref())?,
                path: name.into(),
                reason: "it is the system's own".into(),
            })
        };
        let mut system: Vec<Candidate> = USUAL_NAMES.into_iter().filter_map(system).collect();
        system.sort_by_key(|candidate| candidate.family != self.likelier);
        if !self.launchers.iter().any(|launcher| is_installed_apart(launcher)) {
            found.extend(system);
        }
        found.retain(|candidate| self.family.is_none_or(|family| candidate.family == family));
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first candidate. All paths are relative to a scratch folder with several MPIs.
    fn choice(named: Option<&str>, launcher: &str, family: Option<MpiFamily>, settings: &[(&str, &str)]) -> String {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        for file in [
            "hpcx/bin/mpiexec",
            "hpcx/lib/libmpi.so.40",
            "intel/bin/mpiexec",
            "intel/lib/release/libmpi.so.12",
            "mvapich/bin/mpiexec",
            "mvapich/lib/libmpi.so.0",
            "odd/bin/mpiexec",
            "odd/lib/libmpi.so.99",
            "hydra/bin/mpiexec",
            "hydra/bin/hydra_pmi_proxy",
            "cray/lib/libmpi_gnu_123.so.12",
            "cray/lib/libmpi_gtl_cuda.so.0",
        ] {
            std::fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            std::fs::write(root.join(file), "").unwrap();
        }
        let variable =
            |name: &str| settings.iter().find(|(known, _)| *known == name).map(|(_, path)| root.join(path).into());
        let named = named.map(|prefix| root.join(prefix));
        let clues = Clues {
            named: named.as_deref(),
            launchers: vec![root.join(launcher)],
            family,
            likelier: MpiFamily::OpenMpi,
            variable: &variable,
        };
        let path = clues.candidates().first().map_or("none".into(), |first| first.path.clone());
        path.strip_prefix(&root).unwrap_or(&path).display().to_string()
    }

    #[test]
    fn the_launchers_own_library_wins_over_a_loaded_module() {
        let module = [("LD_LIBRARY_PATH", "hpcx/lib")];
        assert_eq!(
            choice(None, "intel/bin/mpiexec", Some(MpiFamily::Mpich), &module),
            "intel/lib/release/libmpi.so.12"
        );
        assert_eq!(choice(None, "none", Some(MpiFamily::Mpich), &module), "libmpi.so.12");
        assert_eq!(choice(Some("hpcx"), "intel/bin/mpiexec", None, &[]), "hpcx/lib/libmpi.so.40");
    }

    #[test]
    fn a_launcher_with_a_prefix_of_its_own_never_gets_the_systems_library() {
        let of = |launcher| choice(None, launcher, Some(MpiFamily::Mpich), &[]);
        assert_eq!(
            ["mvapich/bin/mpiexec", "odd/bin/mpiexec", "hydra/bin/mpiexec"].map(of),
            ["mvapich/lib/libmpi.so.0", "none", "none"]
        );
    }

    #[test]
    fn under_a_scheduler_the_loaded_module_decides() {
        assert_eq!(choice(None, "srun", None, &[("CRAY_MPICH_DIR", "cray")]), "cray/lib/libmpi_gnu_123.so.12");
        assert_eq!(choice(None, "srun", None, &[("PATH", "intel/bin")]), "intel/lib/release/libmpi.so.12");
        assert_eq!(choice(None, "srun", None, &[]), "libmpi.so.40");
    }
}
