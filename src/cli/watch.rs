//! `collscope watch`: start a user's job under a recorder, show it, and end as it ended.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::args::WatchArgs;
use super::recording::{blank_profile, claim_output};
use super::screen::{self, Feed};
use super::{Exit, inputs, say};
use crate::analysis::{Analysis, Source};
use crate::launch::{self, Launcher};
use crate::model::{Origin, Profile};
use crate::signals::Signals;
use crate::text::{ascii_twin, printable};
use crate::tui::Control;
use crate::watch::messages::WatcherConfig;
use crate::watch::{Order, Outcome, RecorderConfig, Recording, folder_beside, watcher};
use crate::{report, store};

/// A watched job as the source of what is on screen.
struct WatchedJob {
    recording: Recording,
    latest: Source,
    baseline: Option<Source>,
    has_been_shown: bool,
}

impl WatchedJob {
    fn sources(&self) -> Vec<Source> {
        std::iter::once(self.latest.clone()).chain(self.baseline.clone()).collect()
    }
}

impl Feed for WatchedJob {
    fn changed(&mut self) -> Option<Vec<Source>> {
        let is_first = !std::mem::replace(&mut self.has_been_shown, true);
        match self.recording.changed() {
            Some(profile) => (self.latest.live, self.latest.profile) = (profile.ending.is_none(), profile.into()),
            None if is_first => {}
            None => return None,
        }
        Some(self.sources())
    }

    fn is_over(&self) -> bool {
        self.recording.outcome().is_some()
    }

    fn has_failed(&self) -> bool {
        let has_nothing = !self.latest.live && self.latest.profile.is_empty();
        has_nothing
            || self.recording.needs_terminal()
            || matches!(self.recording.outcome(), Some(Outcome::NotStarted(_)))
    }

    fn notice(&mut self) -> Option<String> {
        self.recording.take_notice()
    }

    fn control(&self) -> Control {
        if self.is_over() { Control::Viewing } else { Control::Watching }
    }

    fn end_job(&mut self) {
        self.recording.orders()(Order::EndJob);
    }
}

pub fn watch(arguments: &WatchArgs) -> Result<Exit> {
    watcher::require_library()?;
    refuse_a_launcher_as_program(arguments)?;
    let wants_launch = arguments.np.is_some() || arguments.launcher.is_some();
    // A one-task step, such as a script under srun, may launch a job of its own.
    let launched = launch::started_as_rank().filter(|launched| launched.size != Some(1));
    if let Some(launched) = launched.filter(|_| wants_launch) {
        bail!(
            "{} has already started the ranks: drop --np and --launcher, or start collscope by itself",
            launched.launcher
        );
    }
    let inbox = launched.map(|_| folder_beside(arguments.output.as_deref())).transpose()?;
    let mut watcher =
        WatcherConfig { job: 0, program: arguments.program.clone(), folder: None, forwards_signals: false };
    if launched.is_some_and(|launched| launched.rank > 0) {
        match watcher::watch(&WatcherConfig { folder: inbox, ..watcher })? {}
    }

    let claim = claim_output(arguments.output.as_deref(), arguments.baseline.as_deref())?;
    let output = &claim.path;
    let baseline = arguments.baseline.as_deref().map(inputs::load_baseline).transpose()?;
    let launcher = Launcher::for_program(arguments.launcher.as_deref(), arguments.np, &arguments.program)?;
    // Under the user's own launcher the job's output cannot be held back, and would run over a dashboard.
    let has_dashboard =
        launched.is_none() && screen::wants_dashboard(&arguments.display) && std::fs::File::open("/dev/tty").is_ok();
    let shares_terminal = launched.is_none() && !has_dashboard && io::stdin().is_terminal();
    if launched.is_none() {
        watcher.job = RandomState::new().hash_one(std::process::id()) as u32;
        watcher.forwards_signals = shares_terminal && launcher.is_empty();
    }
    let blank = Profile { label: arguments.label.clone(), ..blank_profile(Origin::Watch, arguments.program.len()) };
    let config = RecorderConfig {
        launcher,
        watcher,
        inbox,
        output: output.clone(),
        blank_profile: store::to_json(&blank),
        hang_timeout: if arguments.timeout.is_zero() { Duration::MAX } else { arguments.timeout },
        has_dashboard,
        shares_process_group: launched.is_some() || shares_terminal,
    };
    let recording = Recording::start(&config, has_dashboard && io::stdin().is_terminal())?;

    // Only now, so that the job has inherited the signals that are ignored.
    let signals = Signals::catch()?;
    let forwarded: &[i32] = match (launched, shares_terminal) {
        (Some(_), _) => &[],
        (None, true) => &[SIGTERM, SIGUSR1, SIGUSR2],
        (None, false) => &[SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2],
    };
    let (mut caught, order) =
        (signal_hook::iterator::Signals::new([SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?, recording.orders());
    std::thread::spawn(move || {
        caught.forever().filter(|number| forwarded.contains(number)).for_each(|number| order(Order::Signal(number)))
    });

    let latest = Source { live: true, ..Source::saved(output.display().to_string(), blank.into()) };
    let mut job = WatchedJob { recording, latest, baseline, has_been_shown: false };
    if has_dashboard && let Err(error) = screen::dashboard(&mut job, &arguments.display, true, &signals) {
        say(&format!("collscope: the dashboard failed, and the job goes on: {error:#}"));
    }
    match job.recording.finish()? {
        Outcome::NotStarted(reason) => bail!(reason),
        Outcome::Ended { exit_code, saved_at } => {
            job.changed();
            let _ = summarise(&Analysis::of(job.sources()), saved_at.as_deref(), arguments.display.ascii);
            Ok(Exit::Program(exit_code))
        }
    }
}

/// One watcher would then stand for all ranks, and none would be on the other hosts.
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
    report::summary(analysis, &mut text)?;
    if let Some(path) = saved_at {
        writeln!(text, "\nProfile saved to {}", printable(&path.display().to_string()))?;
    }
    let text = String::from_utf8_lossy(&text);
    io::stderr().write_all(if is_ascii { text.chars().map(ascii_twin).collect() } else { text }.as_bytes())
}
