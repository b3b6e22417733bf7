//! Follows a process that is not this one's child: when and how it ends.

use std::os::fd::OwnedFd;
use std::time::Duration;

use procfs_core::process::Stat;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::launch::stat;
use crate::watch::raw::{self, SharedSegment};
use crate::watch::state::{End, wall_clock};

/// Among a task's flags.
const PF_EXITING: u32 = 4;

/// A handle on a living process.
pub struct Lifeline {
    pid: u32,
    /// Linux has these from 5.3 on.
    pidfd: Option<OwnedFd>,
}

impl Lifeline {
    pub fn of(pid: u32) -> Self {
        Self { pid, pidfd: Pid::from_raw(pid as i32).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()) }
    }

    pub fn await_end(self, segment: Option<&SharedSegment>) -> End {
        segment.inspect(|segment| segment.await_owners_end());
        let (mut has_gone, mut at) = (false, wall_clock());
        loop {
            // A main thread that has left may have left others at work, and then has no status.
            let is_ending =
                |stat: &Stat| stat.flags & PF_EXITING != 0 && (stat.num_threads == 1 || stat.exit_code > Some(0));
            let status = match stat(self.pid) {
                Some(stat) if has_gone || (is_ending(&stat) && (stat.state == 'Z' || stat.exit_code > Some(0))) => {
                    stat.exit_code
                }
                None => self.pidfd.as_ref().and_then(raw::status_of),
                Some(stat) => {
                    has_gone = self.wait();
                    at = if is_ending(&stat) { at } else { wall_clock() };
                    continue;
                }
            };
            return End { at, status, signal_to_all: None };
        }
    }

    /// Returns whether the process is known to have ended.
    fn wait(&self) -> bool {
        let Some(pidfd) = &self.pidfd else {
            std::thread::sleep(Duration::from_millis(50));
            return false;
        };
        poll(&mut [PollFd::new(pidfd, PollFlags::IN)], None).is_ok()
    }
}
