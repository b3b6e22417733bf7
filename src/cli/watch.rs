//! `collscope watch`: start a user's job, show it, and end as it ended.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::args::WatchArgs;
use super::recording::{self, blank_profile};
use super::screen::{self, Feed};
use super::series::Series;
use super::{Exit, files, inputs, say};
use crate::analysis::{Analysis, Source};
use crate::launch::{self, Launcher};
use crate::model::{Origin, Profile};
use crate::output::Output;
use crate::signals::Signals;
use crate::text::{ascii_twin, printable};
use crate::tui::Control;
use crate::watch::folder::{self, JobFile};
use crate::watch::front::{self, Job, command, companion};
use crate::watch::host::WriterConfig;
use crate::watch::profile_writer::{Outcome, ProfileWriterConfig};
use crate::watch::starter::{self, StarterConfig};
use crate::watch::state::wall_clock;
use crate::{report, store, wire};

/// A watched job as the source of what is on screen.
struct WatchedJob {
    job: Job,
    latest: Source,
    baseline: Option<Source>,
    has_been_shown: bool,
    /// Whether another launch follows, so that the dashboard closes by itself.
    is_followed: bool,
}

impl WatchedJob {
    fn sources(&self) -> Vec<Source> {
        std::iter::once(self.latest.clone()).chain(self.baseline.clone()).collect()
    }
}

impl Feed for WatchedJob {
    fn changed(&mut self) -> Option<Vec<Source>> {
        let is_first = !std::mem::replace(&mut self.has_been_shown, true);
        match self.job.changed() {
            Some(profile) => (self.latest.live, self.latest.profile) = (profile.ending.is_none(), profile.into()),
            None if is_first => {}
            None => return None,
        }
        Some(self.sources())
    }

    fn is_over(&self) -> bool {
        self.job.is_over()
    }

    fn has_failed(&self) -> bool {
        let has_nothing = !self.latest.live && self.latest.profile.is_empty();
        has_nothing || self.job.needs_terminal() || self.is_followed && self.is_over()
    }

    fn notice(&mut self) -> Option<String> {
        self.job.take_notice()
    }

    fn control(&self) -> Control {
        if self.is_over() { Control::Viewing } else { Control::Watching }
    }

    fn end_job(&mut self) {
        self.job.end();
    }
}

pub fn watch(arguments: &WatchArgs) -> Result<Exit> {
    crate::watch::require_library()?;
    refuse_a_launcher_as_program(arguments)?;
    // A one-task step, such as a script under srun, may launch a job of its own.
    let Some(launched) = launch::started_as_rank().filter(|launched| launched.size != Some(1)) else {
        return launch_and_show(arguments);
    };
    if arguments.np.is_some() || arguments.launcher.is_some() {
        bail!(
            "{} has already started the ranks: drop --np and --launcher, or start collscope by itself",
            launched.launcher
        );
    }
    if arguments.launches > Some(1) || !arguments.variant.is_empty() {
        bail!(
            "--launches and --variant start the job several times: start collscope by itself, and name the launcher with --launcher"
        );
    }
    let folder = folder::agreed_beside(&arguments.output.clone().unwrap_or_else(|| default_folder().join("profile")))?;
    // The other ranks are starting, so a rank 0 that refused would only break the job.
    if launched.rank == 0
        && let Err(error) = start_profile_writer(arguments, &folder)
    {
        say(&format!("collscope: {error:#}. The job runs, and no profile is saved."));
    }
    let config = StarterConfig {
        program: arguments.program.clone(),
        environment: Vec::new(),
        writer: WriterConfig { folder, awaits_folder: true },
    };
    starter::become_program(&config, launched.rank == 0)
}

fn start_profile_writer(arguments: &WatchArgs, folder: &Path) -> Result<()> {
    let socket =
        companion::claim_socket(folder).context("another watch of this job has that profile: give each its own -J")?;
    let output = claim_output(arguments)?;
    companion::start_beside_first_rank(prepare(arguments, folder.into(), &output)?, socket, arguments.display.ascii)?;
    // A fresh name stays claimed for the profile writer.
    std::mem::forget(output);
    Ok(())
}

/// Where a profile without a name goes. A job may well run in a folder that it cannot write to.
fn default_folder() -> PathBuf {
    if rustix::fs::access(".", rustix::fs::Access::WRITE_OK).is_ok() { PathBuf::new() } else { std::env::temp_dir() }
}

fn claim_output(arguments: &WatchArgs) -> Result<Output> {
    match &arguments.output {
        Some(path) => files::claim_profile(path, arguments.baseline.as_deref()),
        None => Output::fresh_anywhere(&default_folder()).context("cannot save the profile: name a file with -J"),
    }
}

/// Makes the job's folder.
fn prepare(arguments: &WatchArgs, folder: PathBuf, output: &Output) -> Result<ProfileWriterConfig> {
    let blank = Profile { label: arguments.label.clone(), ..blank_profile(Origin::Watch, arguments.program.len()) };
    let job = JobFile {
        profile_name: output.path.file_name().unwrap_or_default().into(),
        blank_profile: store::to_json(&blank),
        started: wall_clock(),
        hang_timeout: if arguments.timeout.is_zero() { Duration::MAX } else { arguments.timeout },
    };
    job.create(&folder)
        .inspect_err(|_| folder::remove(&folder))
        .with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(ProfileWriterConfig { folder, output: output.path.clone(), job })
}

fn launch_and_show(arguments: &WatchArgs) -> Result<Exit> {
    let series = Series::of(arguments, || claim_output(arguments))?;
    let input = series.as_ref().map(Series::input_of_launch).transpose()?;
    let output = series.as_ref().map_or_else(|| claim_output(arguments), Series::output_of_launch)?;
    let baseline = arguments.baseline.as_deref().map(inputs::load_baseline).transpose()?;
    let variant = series.as_ref().and_then(Series::variant).cloned().unwrap_or_default();
    let launcher = if variant.launcher.is_empty() {
        Launcher::for_program(arguments.launcher.as_deref(), arguments.np, &arguments.program)?
    } else {
        variant.launcher
    };
    let has_dashboard = screen::wants_dashboard(&arguments.display) && std::fs::File::open("/dev/tty").is_ok();
    let beside = folder::new_beside(&output.path)?;
    // A disk that is full must not keep the job from starting.
    let config = prepare(arguments, beside.clone(), &output)
        .or_else(|_| prepare(arguments, folder::local_twin(&beside), &output))?;
    let (folder, signals) = (config.folder.clone(), Signals::default());
    let writer = WriterConfig { folder: folder.clone(), awaits_folder: false };
    let mut command = command::of_job(&launcher, &arguments.program, &variant.environment, &writer)
        .inspect_err(|_| folder::remove(&folder))?;
    if let Some(input) = input {
        command.stdin(input);
    }
    let blank = store::parse(&config.job.blank_profile)?;
    let job = Job::start(command, config, has_dashboard, signals.clone(), recording::keep).map_err(|error| {
        folder::remove(&folder);
        let program = launcher.first().map_or("collscope", String::as_str);
        anyhow!("cannot start the launcher '{program}': {error}. Check its name, and that its module is loaded.")
    })?;
    let latest = Source { live: true, ..Source::saved(output.path.display().to_string(), blank.into()) };
    let is_followed = series.as_ref().is_some_and(|series| !series.is_last());
    let mut watched = WatchedJob { job, latest, baseline, has_been_shown: false, is_followed };
    if has_dashboard
        && let Err(error) = Job::with_dashboard(|| screen::dashboard(&mut watched, &arguments.display, true, &signals))
    {
        say(&format!("collscope: the dashboard failed, and the job goes on: {error:#}"));
    }
    let (status, mut saved_at) = watched.job.finish();
    watched.changed();
    let is_unseen = series.is_some() && status.success() && watched.latest.profile.is_empty();
    if let Some(series) = series {
        let (all, path) = series.add(&watched.latest.profile, saved_at.as_deref(), arguments)?;
        if let Some(signal) = signals.received().filter(|_| all.ending.is_none()) {
            return Ok(Exit::Signal(signal));
        } else if all.ending.is_none() {
            return Err(series.go_on(path.context("the launches cannot be saved, so no more are started")?));
        }
        saved_at = path;
        watched.latest =
            Source::saved(saved_at.as_ref().map(|path| path.display().to_string()).unwrap_or_default(), all.into());
    }
    let _ = summarise(&Analysis::of(watched.sources()), saved_at.as_deref(), arguments.display.ascii);
    drop(output);
    if is_unseen {
        bail!("no call was seen in that launch, so it has no run time to compare");
    }
    front::end_like(status)
}

const OTHER_VERSION: &str = "it was started by another version of collscope";

pub fn be_profile_writer(config: &str) -> Result<()> {
    let print = |Outcome { profile, saved_at }, is_ascii| {
        let name = saved_at.as_ref().map(|path| path.display().to_string()).unwrap_or_default();
        let _ = summarise(&Analysis::of(vec![Source::saved(name, profile.into())]), saved_at.as_deref(), is_ascii);
    };
    Ok(companion::serve(&wire::from_word(config).context(OTHER_VERSION)?, recording::keep, print)?)
}

pub fn be_writer(config: &str) -> Result<()> {
    Ok(crate::watch::host::serve(&wire::from_word(config).context(OTHER_VERSION)?)?)
}

pub fn be_starter(config: &[String]) -> Result<()> {
    starter::become_program(&StarterConfig::from_arguments(config)?, false)
}

/// No other host would then have a writer.
fn refuse_a_launcher_as_program(arguments: &WatchArgs) -> Result<()> {
    let name = Path::new(&arguments.program[0]).file_name().unwrap_or_default().to_string_lossy();
    if ["mpirun", "mpiexec", "srun", "aprun", "jsrun"].contains(&name.split('.').next().unwrap_or_default()) {
        bail!(
            "{name} starts the ranks, so it goes before the dashes: collscope watch --launcher '{name} ...' -- PROGRAM"
        );
    }
    Ok(())
}

/// On stderr, because stdout is the program's.
fn summarise(analysis: &Analysis, saved_at: Option<&Path>, is_ascii: bool) -> io::Result<()> {
    let mut text = b"\n".to_vec();
    report::write(report::Format::Text, analysis, crate::views::Detail::Summary, &mut text)?;
    if let Some(path) = saved_at {
        writeln!(text, "\nProfile saved to {}", printable(&path.display().to_string()))?;
    }
    let text = String::from_utf8_lossy(&text);
    io::stderr().write_all(if is_ascii { text.chars().map(ascii_twin).collect() } else { text }.as_bytes())
}
