//! The profile that a command is about to record: its file, its first fields, and saving it at the end.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{files, say};
use crate::launch::{VariantSpec, harmless_command};
use crate::model::{HIDDEN, Origin, Profile, harmless_words, without_secrets};
use crate::output::Output;

/// The named file, or else a new one. Ask before anything is measured.
pub fn claim_output<'a>(named: Option<&Path>, inputs: impl IntoIterator<Item = &'a Path>) -> Result<Output> {
    match named {
        Some(path) => files::claim_profile(path, inputs),
        None => Output::fresh(Path::new(""), "json").context("cannot save the profile to the working directory"),
    }
}

/// collscope's own arguments, with only the harmless words of launchers, variants and the watched program.
fn recorded_command(arguments: &[String], program_words: usize) -> Vec<String> {
    let (own, program) = arguments.split_at(arguments.len() - program_words);
    let value_of = |option: &str, value: &str| match option {
        "--launcher" => shlex::split(value).map_or(HIDDEN.into(), |words| harmless_command(&words)),
        "--variant" => {
            VariantSpec::parse(value).map_or(HIDDEN.into(), |spec| format!("{}={}", spec.name, spec.record().settings))
        }
        _ => without_secrets(value),
    };
    let mut words = vec!["collscope".to_owned()];
    let mut previous = "";
    for word in own {
        words.push(match word.split_once('=').filter(|_| word.starts_with("--")) {
            Some((option, value)) => format!("{option}={}", value_of(option, value)),
            None => value_of(previous, word),
        });
        previous = word;
    }
    words.extend(harmless_words(program));
    words
}

/// The last `program_words` of the command line are a watched program's.
pub fn blank_profile(origin: Origin, program_words: usize) -> Profile {
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into()).collect();
    // The ring and dot are collscope's own code, and slower in such a build.
    let build = if cfg!(debug_assertions) { " (debug build)" } else { "" };
    Profile {
        command: recorded_command(&arguments, program_words),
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
