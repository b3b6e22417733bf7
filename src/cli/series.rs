//! `watch --launches` and `--variant`: whole launches one after another, joined into one profile.
//!
//! A front end takes over its process's signals for one job. So after each launch it replaces itself with a new one.

use std::io::{IsTerminal, stdin};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use rustix::fs::SeekFrom;
use serde::{Deserialize, Serialize};

use super::args::WatchArgs;
use super::recording::{self, blank_profile};
use super::{files, inputs, say, variants};
use crate::import::Hints;
use crate::launch::{VariantSpec, balanced_order};
use crate::model::{Ending, Origin, Profile};
use crate::output::Output;
use crate::text::{counted, printable};
use crate::wire;

/// Of each variant. Fewer give a wide interval.
pub const USUAL_LAUNCHES: u32 = 5;
const RESUME: &str = "--resume=";

/// What one front end hands to the next.
#[derive(Serialize, Deserialize)]
struct Progress {
    output: PathBuf,
    done: usize,
    input: Input,
}

/// The launches of one command.
pub struct Series {
    variants: Vec<VariantSpec>,
    launches: usize,
    progress: Progress,
    output: Output,
}

/// Where stdin begins, if it is a file. Every launch then reads it from there.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Input(Option<u64>);

impl Input {
    pub fn of_this_process() -> Result<Self> {
        let input = Self(rustix::fs::tell(stdin()).ok());
        input.for_a_launch().map(|_| input)
    }

    /// No launch reads a pipe, whose writer may only be slow: the first would leave nothing for the others.
    pub fn for_a_launch(self) -> Result<Stdio> {
        if let Some(start) = self.0 {
            rustix::fs::seek(stdin(), SeekFrom::Start(start)).context("cannot read the input again")?;
            return Ok(Stdio::inherit());
        }
        if !stdin().is_terminal() && rustix::io::ioctl_fionread(stdin()).is_ok_and(|bytes| bytes > 0) {
            bail!("only the first launch would get the input from this pipe: put it in a file, and redirect that");
        }
        Ok(Stdio::null())
    }
}

/// A launch's own profile, where all hosts see it. It stays if collscope is killed.
fn running_beside(output: &Path) -> PathBuf {
    let mut path = output.as_os_str().to_owned();
    path.push(".running");
    path.into()
}

impl Series {
    /// `None` for a single launch. `claim` gives the file that the user has asked for.
    pub fn of(arguments: &WatchArgs, claim: impl FnOnce() -> Result<Output>) -> Result<Option<Self>> {
        let variants = variants::specs(&arguments.variant, &[])?;
        let each = arguments.launches.unwrap_or(if variants.is_empty() { 1 } else { USUAL_LAUNCHES });
        let launches = each as usize * variants.len().max(1);
        if launches == 1 && variants.is_empty() {
            return Ok(None);
        }
        let (progress, output) = if let Some(word) = &arguments.resume {
            let progress: Progress = wire::from_word(word).context("collscope was replaced between two launches")?;
            // The last front end's helpers have ended, and are now this process's children.
            while rustix::process::wait(rustix::process::WaitOptions::NOHANG).is_ok_and(|child| child.is_some()) {}
            let output = files::claim_profile(&progress.output, None)?;
            (progress, output)
        } else {
            let (input, output) = (Input::of_this_process()?, claim()?);
            say(&format!(
                "collscope: the program runs {}. The launch that is running is in {}.",
                counted(launches, "time"),
                printable(&running_beside(&output.path).to_string_lossy())
            ));
            (Progress { output: output.path.clone(), done: 0, input }, output)
        };
        Ok(Some(Self { variants, launches, progress, output }))
    }

    pub fn variant(&self) -> Option<&VariantSpec> {
        let (count, done) = (Some(self.variants.len()).filter(|&count| count > 0)?, self.progress.done);
        Some(&self.variants[balanced_order(count, done / count)[done % count]])
    }

    pub fn is_last(&self) -> bool {
        self.progress.done + 1 == self.launches
    }

    pub fn input_of_launch(&self) -> Result<Stdio> {
        self.progress.input.for_a_launch()
    }

    pub fn output_of_launch(&self) -> Result<Output> {
        files::claim_profile(&running_beside(&self.output.path), None)
    }

    /// Adds a launch that has ended, and saves all so far. Returns those, and where they are.
    pub fn add(
        &self,
        launch: &Profile,
        its_file: Option<&Path>,
        arguments: &WatchArgs,
    ) -> Result<(Profile, Option<PathBuf>)> {
        let mut all = if self.progress.done == 0 {
            let variants = self.variants.iter().map(VariantSpec::record).collect();
            Profile {
                label: arguments.label.clone(),
                variants,
                started: launch.started.clone(),
                ..blank_profile(Origin::Watch, arguments.program.len())
            }
        } else {
            inputs::load(&self.output.path, &Hints::default())?
        };
        let name = self.variant().map(|variant| variant.name.as_str());
        all.add_watched_launch(name, launch);
        all.ending = match launch.ending {
            Some(Ending::Completed) if !launch.is_empty() => self.is_last().then_some(Ending::Completed),
            // One that was not seen has no run time.
            Some(Ending::Completed) | None => Some(Ending::Incomplete),
            failure => failure,
        };
        let saved_at = recording::keep(&all, &self.output);
        if let Some(path) = its_file.filter(|_| saved_at.is_some()) {
            let _ = std::fs::remove_file(path);
        }
        let time = launch
            .watched()
            .and_then(crate::model::Watched::run_time)
            .map_or("no call was seen".into(), |time| time.to_string());
        let name = name.map(|name| format!(", {}", printable(name))).unwrap_or_default();
        say(&format!("collscope: launch {} of {}{name}: {time}", self.progress.done + 1, self.launches));
        Ok((all, saved_at))
    }

    /// With the launches so far in `saved_at`, which need not be the file that was asked for. Returns only if that fails.
    pub fn go_on(self, saved_at: PathBuf) -> anyhow::Error {
        let progress = Progress { output: saved_at, done: self.progress.done + 1, ..self.progress };
        let skipped = if self.progress.done == 0 { 2 } else { 3 };
        let mut command = Command::new(std::env::current_exe().unwrap_or_else(|_| "/proc/self/exe".into()));
        command
            .arg("watch")
            .arg(format!("{RESUME}{}", wire::to_word(&progress)))
            .args(std::env::args_os().skip(skipped));
        anyhow::Error::from(crate::watch::front::replace_with(command)).context("cannot start the next launch")
    }
}
