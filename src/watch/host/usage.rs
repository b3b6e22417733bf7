//! Tells a process that works from one that only wakes now and then, to look for a file or a message.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use procfs_core::process::Stat;

use crate::launch::stat;
use crate::stacks::descendants;
use crate::watch::state::{State, Status};

/// With less of one core than this, a process is not computing.
const BUSY_SHARE: f64 = 0.05;
/// Reading from a slow disk takes no CPU. A process is at it if more than this share of the looks find it so.
const DISK_SHARE: f64 = 0.25;
/// A rank that stops working is seen to be idle after this time at the latest.
const LONGEST_WINDOW: Duration = Duration::from_secs(10);

/// What one look at a process and its descendants has found.
struct Reading {
    /// Since the look before, like `cpu`.
    elapsed: Duration,
    cpu: Duration,
    is_runnable: bool,
    is_on_disk: bool,
}

/// The recent CPU use of a process and of its descendants.
pub struct Usage {
    at: Instant,
    /// In scheduler ticks, at the last look.
    own: u64,
    of_children: u64,
    /// The newest first.
    readings: VecDeque<Reading>,
}

impl Usage {
    pub fn new() -> Self {
        Self { at: Instant::now(), own: 0, of_children: 0, readings: VecDeque::new() }
    }

    /// Its end is left to the `Lifeline`.
    pub fn state(&mut self, status: &Status) -> State {
        let Some(stat) = stat(status.pid) else { return State::Busy };
        let reading = self.read(&stat);
        let state = self.judge(reading, Duration::from_nanos(status.quiet.0));
        if matches!(stat.state, 'T' | 't') { State::Stopped } else { state }
    }

    fn read(&mut self, own: &Stat) -> Reading {
        let elapsed = std::mem::replace(&mut self.at, Instant::now()).elapsed();
        let mut cpu = growth(&mut self.own, own.utime + own.stime);
        // Finding the children takes time, which a rank that computes should not lose.
        let mut children: Vec<Stat> = Vec::new();
        if cpu < elapsed.mul_f64(BUSY_SHARE) {
            children.extend(descendants(own.pid as u32).into_iter().filter_map(stat));
            // The time of a child that has ended goes to its parent's count of those.
            let of_ended = |stat: &Stat| (stat.cutime + stat.cstime) as u64;
            let of_children: u64 = children.iter().map(|child| child.utime + child.stime + of_ended(child)).sum();
            cpu += growth(&mut self.of_children, of_ended(own) + of_children);
        }
        let has = |state| children.iter().chain([own]).any(|stat| stat.state == state);
        Reading { elapsed, cpu: cpu.min(elapsed), is_runnable: has('R'), is_on_disk: has('D') }
    }

    /// One look may catch a sleeper awake, or a worker asleep. So it goes by the latter half of the time without a call.
    fn judge(&mut self, reading: Reading, quiet: Duration) -> State {
        self.readings.push_front(reading);
        let window = (quiet / 2).min(LONGEST_WINDOW);
        let (mut within, mut elapsed, mut cpu) = (0, Duration::ZERO, Duration::ZERO);
        for reading in &self.readings {
            (within, elapsed, cpu) = (within + 1, elapsed + reading.elapsed, cpu + reading.cpu);
            if elapsed >= window {
                break;
            }
        }
        // With the look at which the window begins.
        self.readings.truncate(within + 1);
        let on_disk = self.readings.iter().filter(|reading| reading.is_on_disk).count();
        let is_reading = on_disk > 1 && on_disk as f64 > DISK_SHARE * self.readings.len() as f64;
        // A sleeper is often runnable too, because looking at it takes its core.
        let lacks_a_core = self.readings.iter().all(|reading| reading.is_runnable || reading.is_on_disk);
        if cpu >= elapsed.mul_f64(BUSY_SHARE) || is_reading || lacks_a_core { State::Busy } else { State::Idle }
    }
}

fn growth(known: &mut u64, ticks: u64) -> Duration {
    let used = ticks.saturating_sub(std::mem::replace(known, ticks));
    Duration::from_secs_f64(used as f64 / rustix::param::clock_ticks_per_second() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_millis(500);

    /// Whether it is busy at each look of a minute without a call. A look finds milliseconds of CPU, and the kernel's state.
    fn busy_at(look: impl Fn(u32) -> (u64, char)) -> Vec<bool> {
        let mut usage = Usage::new();
        let is_busy = |index| {
            let (millis, state) = look(index);
            let (cpu, is_runnable, is_on_disk) = (Duration::from_millis(millis), state == 'R', state == 'D');
            usage.judge(Reading { elapsed: PERIOD, cpu, is_runnable, is_on_disk }, PERIOD * index) == State::Busy
        };
        (0..120).map(is_busy).collect()
    }

    #[test]
    fn a_sleeper_that_is_caught_awake_stays_idle() {
        assert!(!busy_at(|look| (10, if look % 2 == 1 { 'R' } else { 'S' })).contains(&true));
        assert!(!busy_at(|look| (0, if look % 9 == 1 { 'D' } else { 'S' })).contains(&true));
        assert!(!busy_at(|look| if look == 60 { (100, 'R') } else { (0, 'S') }).contains(&true));
    }

    #[test]
    fn work_in_bursts_and_waiting_for_a_core_or_a_disk_stay_busy() {
        assert!(!busy_at(|look| (if look % 4 == 0 { 500 } else { 0 }, 'S'))[20..].contains(&false));
        assert!(!busy_at(|look| (0, if look % 2 == 0 { 'D' } else { 'S' }))[20..].contains(&false));
        assert!(!busy_at(|_| (0, 'R')).contains(&false));
    }

    #[test]
    fn the_end_of_the_work_shows_within_the_window_and_its_start_at_once() {
        let stops = busy_at(|look| if look < 60 { (500, 'R') } else { (0, 'S') });
        assert!(!stops[..60].contains(&false) && !stops[80..].contains(&true));
        let starts = busy_at(|look| if look < 60 { (0, 'S') } else { (500, 'R') });
        assert!(!starts[..60].contains(&true) && !starts[61..].contains(&false));
    }
}
