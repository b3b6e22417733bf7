//! An MPI's own launcher: finding it, telling whose it is, and the flags that a bare run gives it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::mpi_search::{Candidate, Clues, MpiFamily};

/// Intel's `mpirun` is a script that needs its folder on the PATH, and its `mpiexec` is not.
const NAMES: [&str; 4] = ["mpiexec", "mpirun", "mpirun.openmpi", "mpirun.mpich"];

/// Launchers that take different flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Maker {
    OpenMpi,
    /// MPICH's and MVAPICH's.
    Hydra,
    Intel,
    /// HPE's, on Cray systems without Slurm.
    Pals,
}

/// An `mpirun` or `mpiexec`.
#[derive(Clone)]
pub struct Mpirun {
    pub path: PathBuf,
    maker: Maker,
}

/// What decides how a bare run binds its ranks.
#[derive(Clone, Copy)]
pub struct Layout {
    pub ranks: usize,
    pub cores: usize,
    pub has_gpus: bool,
}

pub fn path_folders() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    path_folders().into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

impl Maker {
    fn of_version(version: &str) -> Self {
        let signs = [
            ("Open MPI", Self::OpenMpi),
            ("OpenRTE", Self::OpenMpi),
            ("Intel(R) MPI", Self::Intel),
            ("mpiexec version ", Self::Pals),
        ];
        signs.into_iter().find(|(sign, _)| version.contains(sign)).map_or(Self::Hydra, |(_, maker)| maker)
    }
}

impl Mpirun {
    /// The launchers on the PATH, then any that were installed beside collscope, as pip does. With `--mpi`, that
    /// prefix's come first. Each is started once, to ask whose it is.
    pub fn all(named: Option<&Path>) -> impl Iterator<Item = Self> {
        let beside_collscope = std::env::current_exe().ok().and_then(|path| Some(path.parent()?.to_owned()));
        let prefixes = named.into_iter().flat_map(|named| named.ancestors().take(if named.is_file() { 3 } else { 1 }));
        let folders: Vec<PathBuf> =
            prefixes.map(|prefix| prefix.join("bin")).chain(path_folders()).chain(beside_collscope).collect();
        let mut seen = std::collections::HashSet::new();
        let files = folders.into_iter().flat_map(|folder| NAMES.map(|name| folder.join(name)));
        files.filter(move |path| path.canonicalize().is_ok_and(|real| seen.insert(real))).filter_map(|path| {
            let answer = Command::new(&path).arg("--version").stdin(Stdio::null()).output().ok()?;
            Some(Self { path, maker: Maker::of_version(&String::from_utf8_lossy(&answer.stdout)) })
        })
    }

    /// The one that a bare run uses.
    pub fn choose(named: Option<&Path>) -> Result<Self> {
        let of_named =
            named.map(|named| library_candidates(Some(named), None)).and_then(|found| Some(found.first()?.family));
        let mut others = Vec::new();
        for mpirun in Self::all(named) {
            let family = mpirun.family();
            if family.is_built() && of_named.or(MpiFamily::named_at_build()).is_none_or(|wanted| wanted == family) {
                return Ok(mpirun);
            }
            others.extend(of_named.is_none().then_some(mpirun));
        }
        let best = others.iter().find(|mpirun| mpirun.family().is_built()).or(others.first());
        let wanted = of_named.map(|family| format!(" for {family}")).unwrap_or_default();
        let best = best.with_context(|| format!("there is no mpirun on the PATH{wanted}"))?;
        best.family().require_built().map(|()| best.clone())
    }

    pub fn family(&self) -> MpiFamily {
        if self.maker == Maker::OpenMpi { MpiFamily::OpenMpi } else { MpiFamily::Mpich }
    }

    /// It starts the ranks wherever it is asked to, and binds them as it would by itself.
    pub fn plain_command(&self, ranks: usize) -> Vec<String> {
        let mut words = vec![self.path.to_string_lossy().into_owned(), "-n".into(), ranks.to_string()];
        if self.maker == Maker::OpenMpi {
            words.push("--oversubscribe".into());
            words.extend(rustix::process::geteuid().is_root().then(|| "--allow-run-as-root".into()));
        }
        words
    }

    pub fn command(&self, layout: Layout) -> Vec<String> {
        let Layout { ranks, cores, has_gpus } = layout;
        let is_set = |names: &[&str]| names.iter().any(|name| std::env::var_os(name).is_some());
        let binding: &[&str] = match self.maker {
            Maker::OpenMpi
                if is_set(&["OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"]) =>
            {
                &[]
            }
            Maker::Pals if is_set(&["PALS_CPU_BIND"]) => &[],
            // These bind without regard to the GPUs, and so would pin ranks to the wrong socket.
            Maker::OpenMpi if has_gpus => &["--bind-to", "none"],
            Maker::Pals if has_gpus => &["--cpu-bind", "none"],
            // Unbound ranks wander between cores, and their times with them. Open MPI and Intel MPI bind by themselves.
            Maker::Hydra if !has_gpus && ranks <= cores => &["-bind-to", "core"],
            Maker::Pals if ranks <= cores => &["--cpu-bind", "core"],
            _ => &[],
        };
        self.plain_command(ranks).into_iter().chain(binding.iter().map(|&flag| flag.into())).collect()
    }
}

/// The libraries that a rank on this host would try under this launcher, or under a scheduler.
pub fn library_candidates(named: Option<&Path>, mpirun: Option<&Mpirun>) -> Vec<Candidate> {
    let clues = Clues {
        named,
        launchers: mpirun.map(|mpirun| mpirun.path.clone()).into_iter().collect(),
        family: mpirun.map(Mpirun::family),
        likelier: MpiFamily::OpenMpi,
        variable: &|name| std::env::var_os(name),
    };
    clues.candidates()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_maker_gets_only_flags_that_it_knows() {
        let flags = |version: &str, has_gpus| {
            let mpirun = Mpirun { path: "mpiexec".into(), maker: Maker::of_version(version) };
            mpirun.command(Layout { ranks: 2, cores: 4, has_gpus })[3..].join(" ")
        };
        assert_eq!(flags("HYDRA build details:", false), "-bind-to core");
        assert_eq!(flags("Intel(R) MPI Library for Linux* OS, Version 2021.9", false), "");
        assert_eq!(flags("mpiexec version 1.8.0 revision 1", false), "--cpu-bind core");
        assert_eq!(flags("mpiexec version 1.8.0 revision 1", true), "--cpu-bind none");
        assert!(flags("mpiexec (OpenRTE) 4.1.6", true).ends_with("--bind-to none"));
    }
}
