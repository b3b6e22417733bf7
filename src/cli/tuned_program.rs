//! Runs the user's own program for `tune`, under `collscope watch`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};

use super::series::Input;
use super::{inputs, say};
use crate::import::Hints;
use crate::model::Profile;
use crate::signals::Signals;
use crate::text::{joined, printable};
use crate::tune::{self, Stopped};

/// Of what a program that has failed printed.
const LAST_LINES: usize = 15;
const PAUSE: Duration = Duration::from_millis(50);
/// How long the program has to obey SIGTERM.
const PATIENCE: Duration = Duration::from_secs(15);

/// A program, and how to start it.
pub struct Program {
    pub words: Vec<OsString>,
    pub launcher: Vec<String>,
    pub input: Input,
    /// Of each side in the proof.
    pub launches: u32,
    /// Zero for never.
    pub hang_timeout: Duration,
    /// All hosts see it.
    pub scratch: PathBuf,
    pub signals: Signals,
    /// Whether the user has left the dashboard.
    pub has_left: Arc<AtomicBool>,
    /// Whether its first run looked hung for a while.
    pub pauses_by_itself: AtomicBool,
}

impl Program {
    /// Its output would be the same many times over, so that is shown only if it fails.
    /// A failure under the rules is a result, and any other is an error.
    pub fn watch(&self, options: &[String]) -> Result<Profile> {
        let name = if options.is_empty() { "first" } else { "proof" };
        let [profile, log] = ["json", "log"].map(|extension| self.scratch.join(name).with_extension(extension));
        let (mut command, output) = (Command::new(std::env::current_exe()?), File::create(&log)?);
        command.args(["watch", "--plain", "--output"]).arg(&profile).args(options);
        command.arg(format!("--timeout={}", self.hang_timeout.as_secs_f64()));
        if !self.launcher.is_empty() {
            command.arg("--launcher").arg(shlex::try_join(self.launcher.iter().map(String::as_str))?);
        }
        command
            .arg("--")
            .args(&self.words)
            .stdin(self.input.for_a_launch()?)
            .stdout(output.try_clone()?)
            .stderr(output);
        // In a group of its own, it gets Ctrl-C only from here, and so only once.
        let mut child = command.process_group(0).spawn().context("cannot start collscope watch")?;
        let status = self.wait(&mut child, &log, !options.is_empty())?;
        let watched = inputs::load(&profile, &Hints::default());
        let is_tuned = |profile: &Profile| profile.latest().variant.as_deref() == Some("tuned");
        if !status.success() && !watched.as_ref().is_ok_and(is_tuned) {
            let text = String::from_utf8_lossy(&std::fs::read(log)?).into_owned();
            let own: Vec<&str> = text.lines().take_while(|line| !line.starts_with("Verdict: ")).collect();
            let last = own[own.len().saturating_sub(LAST_LINES)..].iter().map(|line| printable(line));
            bail!("the program fails without any rules ({status}). It printed:\n{}", joined(last, "\n"));
        }
        watched
    }

    /// A hang in the first run is only told, since it may be a slow phase. In the proof, a new one ends the launch.
    fn wait(&self, child: &mut Child, log: &Path, is_proof: bool) -> Result<ExitStatus> {
        let mut lines = BufReader::new(File::open(log)?).split(b'\n');
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            if self.signals.received().is_some() || self.has_left.load(Ordering::Relaxed) {
                end(child)?;
                bail!(Stopped);
            }
            let new = lines.by_ref().map_while(Result::ok).map(|line| String::from_utf8_lossy(&line).into_owned());
            match new.filter(|line| line.starts_with("collscope: ") && line.contains("[hang]")).last() {
                Some(line) if !is_proof => {
                    self.pauses_by_itself.store(true, Ordering::Relaxed);
                    say(&printable(&line));
                }
                Some(_) if !self.pauses_by_itself.load(Ordering::Relaxed) => return end(child),
                _ => std::thread::sleep(PAUSE),
            }
        }
    }
}

/// Its whole group, because a script does not pass the signal on.
fn end(child: &mut Child) -> Result<ExitStatus> {
    let (group, deadline) = (Pid::from_child(child), Instant::now() + PATIENCE);
    kill_process_group(group, Signal::TERM)?;
    while child.try_wait()?.is_none() {
        if Instant::now() > deadline {
            kill_process_group(group, Signal::KILL)?;
        }
        std::thread::sleep(PAUSE);
    }
    Ok(child.wait()?)
}

impl tune::Program for Program {
    fn compare(&self, variables: &[(String, String)]) -> Result<Profile> {
        let settings: Vec<String> = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let tuned = shlex::try_join(settings.iter().map(String::as_str))?;
        self.watch(&[
            format!("--launches={}", self.launches),
            "--variant=default=".into(),
            format!("--variant=tuned={tuned}"),
        ])
    }
}
