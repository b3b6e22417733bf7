//! One running launch: its pipes, and the means to end it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::SyncSender;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::ancestors::stale_variables;
use super::guard::Guard;
use super::launcher::Launcher;
use crate::model;
use crate::wire::{self, Channel, Decoder, Encoder, Heard, Message, RankConfig, Sender};

/// Longer lines of the job's own output are read in pieces.
const LONGEST_LINE: u64 = 1 << 16;

/// Something for the collector to act on.
pub enum Input {
    Heard { job: u32, heard: Heard<Message> },
    PipeClosed { job: u32 },
    Steer(model::Command),
}

/// The launcher or, where the user started that, rank 0's supervisor.
pub struct Process {
    child: Child,
    encoder: Encoder,
    /// There is one where the child leads a process group of its own.
    guard: Option<Guard>,
}

impl Process {
    pub fn start(launcher: &Launcher, config: &RankConfig, inputs: &SyncSender<Input>) -> io::Result<Self> {
        let own_path = std::env::current_exe()?;
        let mut command = Command::new(launcher.words.first().map_or(own_path.as_os_str(), AsRef::as_ref));
        let leads_group = !launcher.words.is_empty();
        if leads_group {
            // Its own process group keeps the terminal's Ctrl-C from it, so that the job ends in good order.
            command.args(&launcher.words[1..]).arg(&own_path).process_group(0);
        }
        for name in stale_variables() {
            command.env_remove(name);
        }
        // A launcher reads some settings itself, such as those for binding.
        command.args(["supervisor", &wire::to_word(config)]).envs(config.environment.iter().cloned());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let guard = leads_group.then(|| Guard::of_group(child.id())).transpose()?;
        if let Some(stdout) = child.stdout.take() {
            listen(stdout, config.job, inputs.clone());
        }
        if let Some(stderr) = child.stderr.take() {
            listen(stderr, config.job, inputs.clone());
        }

        let encoder = Encoder::new(Sender { job: config.job, rank: 0, channel: Channel::Commands });
        let mut process = Self { child, encoder, guard };
        process.tell(&model::Command::Attach);
        Ok(process)
    }

    pub fn tell(&mut self, command: &model::Command) {
        // A job that no longer listens is found out when it ends or stays silent.
        let _ = self.child.stdin.as_mut().map(|stdin| stdin.write_all(self.encoder.encode(command).as_bytes()));
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once the child is reaped, its id may be someone else's.
        if self.status().is_none() {
            let pid = Pid::from_child(&self.child);
            let _ = if self.guard.is_some() { kill_process_group(pid, signal) } else { kill_process(pid, signal) };
        }
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }
}

fn listen(pipe: impl Read + Send + 'static, job: u32, inputs: SyncSender<Input>) {
    std::thread::spawn(move || {
        let (mut reader, mut decoder, mut line) = (BufReader::new(pipe), Decoder::default(), Vec::new());
        while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            for heard in decoder.feed(&String::from_utf8_lossy(&line)) {
                inputs.send(Input::Heard { job, heard }).ok()?;
            }
            line.clear();
        }
        inputs.send(Input::PipeClosed { job }).ok()
    });
}
