//! Follows a process that is not this one's child: what it is doing, and how it ends.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use procfs_core::process::Stat;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::launch::stat;
use crate::stacks::descendants;
use crate::watch::raw::{self, SharedSegment};
use crate::watch::state::{End, State, wall_clock};

/// With less of one core than this, a process is not computing.
const BUSY_SHARE: f64 = 0.05;
/// Among a task's flags.
const PF_EXITING: u32 = 4;

/// The CPU time of a process and of its descendants at the last look, in scheduler ticks.
pub struct Usage {
    at: Instant,
    own: u64,
    of_children: u64,
}

impl Usage {
    pub fn new() -> Self {
        Self { at: Instant::now(), own: 0, of_children: 0 }
    }

    /// Its end is left to the `Lifeline`.
    pub fn state(&mut self, pid: u32) -> State {
        let Some(stat) = stat(pid) else { return State::Busy };
        let elapsed = std::mem::replace(&mut self.at, Instant::now()).elapsed();
        let is_own_work = has_grown(&mut self.own, stat.utime + stat.stime, elapsed);
        match stat.state {
            'T' | 't' => State::Stopped,
            'R' | 'D' => State::Busy,
            _ if is_own_work || self.has_busy_child(&stat, elapsed) => State::Busy,
            _ => State::Idle,
        }
    }

    /// The time of a child that has ended goes to its parent's count of those.
    fn has_busy_child(&mut self, own: &Stat, elapsed: Duration) -> bool {
        let children: Vec<Stat> = descendants(own.pid as u32).into_iter().filter_map(stat).collect();
        let of_ended = |stat: &Stat| (stat.cutime + stat.cstime) as u64;
        let ticks =
            of_ended(own) + children.iter().map(|child| child.utime + child.stime + of_ended(child)).sum::<u64>();
        has_grown(&mut self.of_children, ticks, elapsed)
            || children.iter().any(|child| matches!(child.state, 'R' | 'D'))
    }
}

fn has_grown(known: &mut u64, ticks: u64, elapsed: Duration) -> bool {
    let used = ticks.saturating_sub(std::mem::replace(known, ticks));
    used as f64 / rustix::param::clock_ticks_per_second() as f64 >= BUSY_SHARE * elapsed.as_secs_f64()
}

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
