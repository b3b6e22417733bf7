//! Inputs that a watched job's hosts have written, where no profile writer has made them into a profile.

#[cfg(not(feature = "mpi"))]
pub use absent::*;
#[cfg(feature = "mpi")]
pub use present::*;

#[cfg(feature = "mpi")]
mod present {
    use std::collections::BTreeMap;
    use std::path::{Path, PathBuf};

    use crate::cli::inputs;
    use crate::import::Hints;
    use crate::model::Profile;
    use crate::watch::{folder, recovery};

    /// Saves the profiles of killed jobs that these files or folders stand for. Returns what the user should know.
    pub fn recover(paths: &[PathBuf]) -> Vec<String> {
        let mut by_folder: BTreeMap<&Path, Vec<&PathBuf>> = BTreeMap::new();
        for path in paths {
            by_folder.entry(if path.is_dir() { path } else { path.parent().unwrap_or(path) }).or_default().push(path);
        }
        let mut notices = Vec::new();
        for (parent, named) in by_folder {
            for (folder, job) in recovery::jobs_in(parent) {
                let path = parent.join(&job.profile_name);
                if named.iter().any(|&name| name == parent || *name == path) {
                    match recovery::recover(&folder, job, || inputs::load(&path, &Hints::default()).ok()) {
                        Ok(None) => {}
                        Ok(Some(other)) => {
                            notices.push(format!("the profile of a killed job is now in {}", other.display()))
                        }
                        Err(error) => notices.push(format!("cannot make {} into a profile: {error}", folder.display())),
                    }
                }
            }
        }
        notices
    }

    /// The blank profile of a watched job that has yet to finish this file.
    pub fn job_of(path: &Path) -> Option<Profile> {
        let jobs = recovery::jobs_in(path.parent()?);
        let (_, job) = jobs.iter().rfind(|(_, job)| Some(job.profile_name.as_os_str()) == path.file_name())?;
        crate::store::parse(&job.blank_profile).ok()
    }

    pub use crate::watch::recovery::join;
    pub use folder::has_host_files;
}

/// The viewer-only build reads checkpoints alone.
#[cfg(not(feature = "mpi"))]
mod absent {
    use std::path::{Path, PathBuf};

    use crate::model::Profile;

    pub fn recover(_: &[PathBuf]) -> Vec<String> {
        Vec::new()
    }

    pub fn job_of(_: &Path) -> Option<Profile> {
        None
    }

    pub fn has_host_files(_: &Path) -> bool {
        false
    }

    pub fn join(_: Vec<PathBuf>) -> std::io::Result<Profile> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
