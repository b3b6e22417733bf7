//! The output folder. An earlier tuning in it stays whole until the new one is proved.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::libraries::{FILE_NAMES, Settings};
use crate::output::{Output, Replaces};
use crate::text::{joined, printable};

pub const SCRIPT: &str = "env.sh";
pub const SUMMARY: &str = "summary.txt";
pub const PROOF: &str = "profile.json";
pub const PROOF_ON_PROGRAM: &str = "program.json";
/// Lists what `tune` has written, so that a later one can tell that from the user's files and edits.
const CHECKSUMS: &str = ".collscope-checksums";

/// The folder, with a scratch folder in it for the candidates' files. That is removed when this is dropped.
pub struct Folder {
    pub path: PathBuf,
    pub scratch: PathBuf,
    /// The profile of `--like`.
    input: Option<PathBuf>,
    trials: Cell<usize>,
}

fn checksum_line(name: &str, bytes: &[u8]) -> String {
    format!("{:08x} {} {name}", crc32fast::hash(bytes), bytes.len())
}

impl Folder {
    pub fn open(named: &Path, input: Option<&Path>) -> Result<Self> {
        let cannot = || format!("cannot write to {}", named.display());
        let path = std::path::absolute(named).with_context(cannot)?;
        // Open MPI cuts a list of files at these.
        if path.to_str().is_none_or(|text| text.contains([',', ':']) || text.chars().any(char::is_control)) {
            bail!(
                "the libraries cannot take a path with a comma, a colon or unprintable characters: choose another --output-dir"
            );
        }
        let scratch = path.join(format!(".trials-{}", std::process::id()));
        fs::create_dir_all(&scratch).with_context(cannot)?;
        let folder = Self { path, scratch, input: input.map(Path::to_owned), trials: Cell::new(0) };
        for name in [SCRIPT, SUMMARY, PROOF, PROOF_ON_PROGRAM].into_iter().chain(FILE_NAMES) {
            folder.claim(name)?;
        }
        Ok(folder)
    }

    fn checksums(&self) -> BTreeSet<String> {
        fs::read_to_string(self.path.join(CHECKSUMS)).unwrap_or_default().lines().map(String::from).collect()
    }

    fn claim(&self, name: &'static str) -> Result<Output> {
        let (path, known) = (self.path.join(name), self.checksums());
        let test = move |path: &Path| fs::read(path).is_ok_and(|bytes| known.contains(&checksum_line(name, &bytes)));
        Output::claim(&path, Replaces { what: "as tune wrote it", test: Box::new(test) }, self.input.as_deref())
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Writes a candidate's files into a new folder, and returns its variables.
    pub fn try_out(&self, settings_in: impl FnOnce(&Path) -> Settings) -> io::Result<Vec<(String, String)>> {
        let folder = self.scratch.join(self.trials.replace(self.trials.get() + 1).to_string());
        let settings = settings_in(&folder);
        fs::create_dir(&folder)?;
        settings.files.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes))?;
        Ok(settings.variables)
    }

    /// Writes all of these files or, if one is in the way, none. Without a new proof, the earlier one is removed.
    pub fn deploy(&self, files: &[(&'static str, Vec<u8>)]) -> Result<()> {
        let outputs: Vec<Output> = files.iter().map(|(name, _)| self.claim(name)).collect::<Result<_>>()?;
        let stale = [PROOF, PROOF_ON_PROGRAM].into_iter().filter(|proof| files.iter().all(|(name, _)| name != proof));
        let stale: Vec<Output> = stale.map(|proof| self.claim(proof)).collect::<Result<_>>()?;
        // The old checksums stay, in case this is cut short.
        let mut checksums = self.checksums();
        checksums.extend(files.iter().map(|(name, bytes)| checksum_line(name, bytes)));
        let any = Replaces { what: "a list of checksums", test: Box::new(|_| true) };
        Output::claim(&self.path.join(CHECKSUMS), any, None)?
            .write(|out| writeln!(out, "{}", joined(checksums, "\n")))?;
        for (output, (_, bytes)) in outputs.iter().zip(files) {
            output.write(|out| out.write_all(bytes))?;
        }
        for proof in stale.iter().filter(|proof| proof.path.exists()) {
            fs::remove_file(&proof.path)?;
        }
        Ok(())
    }
}

/// The text of `env.sh`. `comments` say what the settings are for.
pub fn script(settings: &Settings, comments: &[String]) -> Result<String> {
    let mut lines = vec!["# Written by collscope tune. Source it before you start the job.".to_owned()];
    let comments = comments.iter().map(String::as_str).chain(settings.cautions.iter().copied());
    lines.extend(comments.map(|line| format!("# {}", printable(line))));
    for (name, value) in &settings.variables {
        let export = format!("export {name}={}", shlex::try_quote(value)?);
        lines.push(if name.starts_with("NCCL_") { unless_the_site_sets_it(name, value, &export) } else { export });
    }
    Ok(joined(lines, "\n") + "\n")
}

/// The environment would hide what `nccl.conf` says. A file of the same name is from another folder of `tune`'s.
fn unless_the_site_sets_it(name: &str, path: &str, export: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or_default();
    format!(
        r#"if grep -qs '^{name}=.' "${{NCCL_CONF_FILE:-$HOME/.nccl.conf}}" /etc/nccl.conf || {{ [ -n "${{{name}:-}}" ] && [ "${{{name}##*/}}" != {file} ]; }}; then
echo 'collscope: {name} is already set, here or in nccl.conf. It is left as it is, so {file} is not used.' >&2
else
{export}
fi"#
    )
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}
