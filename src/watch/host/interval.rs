//! Collects what one process does between two writes, within the job's budget.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use collscope_watch::events::Event;
use collscope_watch::segment::{EVENTS, Segment};

use crate::units::Nanos;
use crate::watch::state::{Interval, StackSample, State};

/// What is sampled stays in the file for this many periods, so that a reader that is late still gets it.
pub const PERIODS_KEPT: usize = 3;
/// Of all ranks together, and of one. Each takes about 25 bytes.
const EVENTS_A_SECOND: (f64, f64) = (60_000.0, 5_000.0);
/// With this stride no instant is left.
const MAX_STRIDE: u64 = 1 << 20;

/// The circumstances of one reading.
#[derive(Clone, Copy)]
pub struct Look {
    /// On the segment's clock.
    pub now: Nanos,
    pub state: State,
    pub ranks: usize,
    pub period: Duration,
}

/// The interval that is going on.
#[derive(Default)]
pub struct OpenInterval {
    pub stacks: Vec<StackSample>,
    pub readings: Vec<[Nanos; 3]>,
    events: Vec<[u64; 4]>,
    /// The stride is 2 to this power.
    thinning: u32,
    has_lost_events: bool,
    correction: i64,
    events_read: u64,
    closed: u64,
}

/// Drops those that every reader has had the time to get.
pub fn forget_old(intervals: &mut VecDeque<Interval>, age: Nanos, period: Duration) {
    intervals.retain(|interval| interval.until + (period * PERIODS_KEPT as u32).into() > age);
}

impl OpenInterval {
    pub fn take_events(&mut self, segment: &Segment, look: Look) {
        let (first, written) = (self.events_read, segment.events_written.load(Acquire));
        let read = |number: u64| segment.events[number as usize % EVENTS].each_ref().map(|word| word.load(Relaxed));
        self.events.extend((first.max(written.saturating_sub(EVENTS as u64))..written).map(read));
        self.has_lost_events |= segment.events_written.load(Acquire) >= first + EVENTS as u64;
        self.events_read = written;
        let rate = (EVENTS_A_SECOND.0 / look.ranks.max(1) as f64).min(EVENTS_A_SECOND.1);
        loop {
            let stride = 1 << self.thinning;
            self.events.retain(|&event| Event::unpack(event).instants.has_one_in(stride));
            if self.events.len() as f64 <= rate * look.period.as_secs_f64() || stride == MAX_STRIDE {
                break;
            }
            self.thinning += 1;
        }
    }

    pub fn close(&mut self, intervals: &mut VecDeque<Interval>, segment: &Segment, look: Look, age: Nanos) {
        self.take_events(segment, look);
        let correction = segment.clock_correction.load(Relaxed) as i64;
        let next = Self { correction, events_read: self.events_read, closed: self.closed + 1, ..Self::default() };
        let Self { stacks, readings, events, thinning, has_lost_events, correction: before, .. } =
            std::mem::replace(self, next);
        let stride = if has_lost_events { 0 } else { 1 << thinning };
        forget_old(intervals, age, look.period);
        intervals.push_back(Interval {
            number: self.closed,
            until: age,
            corrections: [before, correction],
            events,
            stride,
            stacks,
            readings,
        });
    }
}
