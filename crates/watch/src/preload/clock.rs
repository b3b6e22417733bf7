//! The monotonic clock, in nanoseconds.
//!
//! Reading it twice is most of what watching adds to a call. So between readings, which are about a millisecond apart,
//! a thread counts the processor's ticks instead.

use std::cell::Cell;
use std::sync::LazyLock;

/// Ticks for which a reading serves.
const WINDOW: u64 = 1 << 21;
/// A reading that took more ticks was interrupted, and matches no one tick.
const LONGEST_READING: u64 = 1 << 10;
/// Nanoseconds over which the rate is measured.
const BASELINE: u64 = 10_000_000;

/// The kernel keeps time by the ticks only if they are steady, and the same on all cores.
static CAN_COUNT: LazyLock<bool> = LazyLock::new(|| {
    let mut name = [0_u8; 4];
    // SAFETY: the buffer has that length, and the descriptor is this function's own.
    unsafe {
        let path = c"/sys/devices/system/clocksource/clocksource0/current_clocksource";
        let file = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        libc::read(file, name.as_mut_ptr().cast(), name.len());
        libc::close(file);
    }
    cfg!(target_arch = "x86_64") && name == *b"tsc\n"
});

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    nanos: u64,
}

/// One thread's clock. It can step back by a fraction of a microsecond when it is read anew.
pub struct Clock {
    latest: Cell<Reading>,
    baseline: Cell<Option<Reading>>,
    /// Nanoseconds in 2^32 ticks, or 0 until that is known.
    rate: Cell<u64>,
}

#[inline(always)]
pub fn now() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

pub fn wall_clock() -> u64 {
    read(libc::CLOCK_REALTIME)
}

/// The CPU time that this thread has used. Reading it is a system call.
pub fn cpu_time() -> u64 {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

#[inline]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the clock exists, and `time` is writable.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[inline]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

impl Clock {
    pub const fn new() -> Self {
        Self { latest: Cell::new(Reading { ticks: 0, nanos: 0 }), baseline: Cell::new(None), rate: Cell::new(0) }
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        let (latest, rate) = (self.latest.get(), self.rate.get());
        match (rate != 0).then(|| ticks().wrapping_sub(latest.ticks)) {
            Some(passed @ ..WINDOW) => latest.nanos + ((passed * rate) >> 32),
            _ => self.read(),
        }
    }

    #[cold]
    fn read(&self) -> u64 {
        if !*CAN_COUNT {
            return now();
        }
        let (before, nanos, after) = (ticks(), now(), ticks());
        if after.wrapping_sub(before) <= LONGEST_READING {
            let reading = Reading { ticks: before.midpoint(after), nanos };
            self.latest.set(reading);
            match self.baseline.get() {
                Some(earlier) if nanos - earlier.nanos < BASELINE => return nanos,
                Some(earlier) => {
                    let ticks = reading.ticks.wrapping_sub(earlier.ticks).max(1);
                    self.rate.set(((u128::from(nanos - earlier.nanos) << 32) / u128::from(ticks)) as u64);
                }
                None => {}
            }
            self.baseline.set(Some(reading));
        }
        nanos
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_within_a_microsecond_of_the_systems_clock() {
        let (clock, began) = (Clock::new(), now());
        while now() - began < 5 * BASELINE || (*CAN_COUNT && clock.rate.get() == 0) {
            let (before, ours, after) = (now(), clock.now(), now());
            assert!((before - 1000..after + 1000).contains(&ours), "{ours} is not between {before} and {after}");
        }
    }
}
