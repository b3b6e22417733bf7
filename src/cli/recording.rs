//! The profile that a command is about to record: its file, its first fields, and saving it at the end.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{files, say};
use crate::model::{Origin, Profile, words_without_secrets};
use crate::output::Output;

/// The named file, or else a new one. Ask before anything is measured.
pub fn claim_output<'a>(named: Option<&Path>, inputs: impl IntoIterator<Item = &'a Path>) -> Result<Output> {
    match named {
        Some(path) => files::claim_profile(path, inputs),
        None => Output::fresh(Path::new(""), "json").context("cannot save the profile to the working directory"),
    }
}

pub fn blank_profile(origin: Origin) -> Profile {
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into()).collect();
    // The ring and dot are collscope's own code, and slower in such a build.
    let build = if cfg!(debug_assertions) { " (debug build)" } else { "" };
    Profile {
        command: ["collscope".to_owned()].into_iter().chain(words_without_secrets(&arguments)).collect(),
        started: Some(jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()),
        ..Profile::new(origin, format!("collscope {}{build}", env!("CARGO_PKG_VERSION")))
    }
}

/// Saves to `output` or, failing that, to a new file beside it or in the temporary folder. Returns where.
pub fn keep(profile: &Profile, output: &Output) -> Option<PathBuf> {
    let Err(error) = output.save(profile) else { return Some(output.path.clone()) };
    say(&format!("collscope: cannot save the profile to {}: {error}", output.path.display()));
    [output.path.with_file_name(""), std::env::temp_dir()].iter().find_map(|folder| {
        let spare = Output::fresh(folder, "json").ok()?;
        spare.save(profile).ok().map(|()| spare.path.clone())
    })
}
