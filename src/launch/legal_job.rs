//! A job that makes legal but unusual calls, followed until it has made them all or one has gone wrong.

use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::collector::Collector;
use super::launcher::Launcher;
use super::process::{Input, Process};
use super::tracker::PATIENCE;
use crate::model::Command;
use crate::wire::{Diagnostic, Heard, Message, RankConfig};

const TICK: Duration = Duration::from_millis(10);
/// Rank 0's word on which call it is can come after another rank's word that it failed.
const LATE_NEWS: Duration = Duration::from_millis(50);
/// A call hangs if it takes this long, and a second more for each so many bytes.
const HANG: Duration = Duration::from_secs(3);
const BYTES_A_SECOND: u64 = 2 << 20;

/// How such a job went wrong.
pub struct Fault {
    /// An index into its calls. `None` before the first.
    pub call: Option<usize>,
    /// Such as `it hangs`.
    pub what: String,
}

impl Collector<'_> {
    /// `None` once the user or a signal has ended the run.
    pub fn check_legal_calls(&self, launcher: &Launcher, mut config: RankConfig) -> Option<Result<(), Fault>> {
        config.job = self.next_job();
        let mut process = match Process::start(launcher, &config, &self.sender) {
            Ok(process) => process,
            Err(error) => {
                return Some(Err(Fault { call: None, what: format!("the launcher does not start: {error}") }));
            }
        };
        let (mut call, mut fault, mut open_pipes) = (None, None, 2);
        // Summed in small steps, so that being suspended does not count.
        let (mut waited, mut last_look) = (Duration::ZERO, Instant::now());
        while open_pipes > 0 && !self.is_stopped() {
            match self.queue.recv_timeout(TICK) {
                Ok(Input::Heard { job, heard: Heard::Message(_, Message::Diagnostic(news)) }) if job == config.job => {
                    match news {
                        Diagnostic::Reached(index) => (call, waited) = (Some(index), Duration::ZERO),
                        _ if fault.is_some() => {}
                        Diagnostic::Failed { failure, .. } => (fault, waited) = (Some(failure.message), Duration::ZERO),
                        Diagnostic::Died { death, .. } => {
                            (fault, waited) = (Some(format!("a rank {death}")), Duration::ZERO)
                        }
                        _ => {}
                    }
                }
                Ok(Input::PipeClosed { job }) if job == config.job => open_pipes -= 1,
                Ok(Input::Steer(Command::Quit)) => self.has_quit.set(true),
                Err(RecvTimeoutError::Timeout) if waited > PATIENCE && process.status().is_some() => break,
                Ok(_) | Err(_) => {}
            }
            waited += std::mem::replace(&mut last_look, Instant::now()).elapsed().min(10 * TICK);
            let bytes = call.map(|index: usize| config.legal_calls.get(index).map_or(0, |call| call.bytes().0));
            if fault.is_none() && bytes.is_some_and(|bytes| waited > HANG + Duration::from_secs(bytes / BYTES_A_SECOND))
            {
                fault = Some("it hangs".into());
            }
            if fault.is_some() && waited > LATE_NEWS {
                break;
            }
        }
        end(&mut process);
        let outcome = if call == Some(config.legal_calls.len()) {
            Ok(())
        } else {
            Err(Fault { call, what: fault.unwrap_or("the job ends early".into()) })
        };
        (!self.is_stopped()).then_some(outcome)
    }
}

fn end(process: &mut Process) {
    for signal in [Signal::TERM, Signal::KILL] {
        process.signal(signal);
        let deadline = Instant::now() + PATIENCE;
        while process.status().is_none() && Instant::now() < deadline {
            std::thread::sleep(TICK);
        }
    }
}
