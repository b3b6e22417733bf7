//! Runs the user's own program for `tune`, under `collscope watch`.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use super::inputs;
use super::series::Input;
use crate::import::Hints;
use crate::model::Profile;
use crate::signals::Signals;
use crate::tune::{self, Stopped};

/// Of what a program that has failed printed.
const LAST_LINES: usize = 15;

/// A program, and how to start it.
pub struct Program {
    pub words: Vec<OsString>,
    pub launcher: Vec<String>,
    pub input: Input,
    /// Of each side in the proof.
    pub launches: u32,
    /// All hosts see it.
    pub scratch: PathBuf,
    pub signals: Signals,
    /// Whether the user has left the dashboard.
    pub has_left: Arc<AtomicBool>,
}

impl Program {
    /// Its output would be the same many times over, so that is shown only if it fails.
    pub fn watch(&self, options: &[String]) -> Result<Profile> {
        let (profile, log) = (self.scratch.join("program.json"), self.scratch.join("program.log"));
        let (mut command, output) = (Command::new(std::env::current_exe()?), File::create(&log)?);
        command.args(["watch", "--plain", "--output"]).arg(&profile).args(options);
        if !self.launcher.is_empty() {
            command.arg("--launcher").arg(shlex::try_join(self.launcher.iter().map(String::as_str))?);
        }
        // In a group of its own, it gets Ctrl-C only from here, and so only once.
        command
            .arg("--")
            .args(&self.words)
            .stdin(if self.input.rewind()? { Stdio::inherit() } else { Stdio::null() })
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0);
        let mut child = command.spawn().context("cannot start collscope watch")?;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if self.signals.received().is_some() || self.has_left.load(Ordering::Relaxed) {
                kill_process(Pid::from_child(&child), Signal::TERM)?;
                child.wait()?;
                bail!(Stopped);
            }
            std::thread::sleep(Duration::from_millis(50));
        };
        let watched = inputs::load(&profile, &Hints::default());
        if !status.success() && (options.is_empty() || watched.is_err()) {
            let text = String::from_utf8_lossy(&std::fs::read(log)?).into_owned();
            let own: Vec<&str> = text.lines().take_while(|line| !line.starts_with("Verdict: ")).collect();
            bail!(
                "the program fails before any tuning ({status}). It printed:\n{}",
                own[own.len().saturating_sub(LAST_LINES)..].join("\n")
            );
        }
        watched
    }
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
