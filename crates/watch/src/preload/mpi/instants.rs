//! Keeps track of the job's shared instants, and writes what this rank did at them.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::events::{Event, Grid, Instants, Ticket, What};
use crate::segment::{EVENTS, Lane, Segment};
use crate::writer::lock;

/// One process's. Of threads that are in calls at the same time, the first to pass an instant describes it.
pub struct Timeline {
    segment: &'static Segment,
    grid: Grid,
    /// When the next instant comes, on this host's monotonic clock.
    next: AtomicU64,
    /// The latest instant that has passed.
    latest: AtomicU64,
    state: Mutex<State>,
}

struct State {
    /// From the monotonic clock to the job's.
    offset: u64,
    /// The first instant since the start, or since the clock was set.
    first: u64,
}

impl Timeline {
    /// A process that does not know the job's size has no instants.
    pub fn new(segment: &'static Segment) -> Self {
        let ranks = segment.ranks.load(Relaxed) as usize;
        let (grid, started) = (Grid::of(ranks), segment.started_by_wall.load(Relaxed));
        Self {
            segment,
            grid,
            next: AtomicU64::new(if ranks == 0 { u64::MAX } else { 0 }),
            latest: AtomicU64::new(grid.latest(started)),
            state: Mutex::new(State {
                offset: started.wrapping_sub(segment.started.load(Relaxed)),
                first: grid.latest(started) + 1,
            }),
        }
    }

    /// The instants up to now that nobody has described yet.
    #[inline]
    pub fn pass(&self, now: u64) -> Option<Instants> {
        if now < self.next.load(Relaxed) { None } else { self.claim(now) }
    }

    #[cold]
    fn claim(&self, now: u64) -> Option<Instants> {
        let (segment, mut state) = (self.segment, lock(&self.state));
        let offset = (segment.started_by_wall.load(Relaxed).wrapping_sub(segment.started.load(Relaxed)))
            .wrapping_sub(segment.clock_correction.load(Relaxed));
        let has_jumped = (offset.wrapping_sub(state.offset) as i64).unsigned_abs() > self.grid.period;
        let (mut first, last) = (self.latest.load(Relaxed) + 1, self.grid.latest(now.wrapping_add(offset)));
        if has_jumped {
            (first, state.first) = (last + 1, last + 1);
        }
        state.offset = offset;
        self.latest.store(last.max(first - 1), Relaxed);
        self.next.store(self.grid.time_of((last + 1).max(first)).wrapping_sub(offset), Relaxed);
        (first <= last && segment.paused_since.load(Relaxed) == 0).then_some(Instants { first, last })
    }

    /// `what` is given the time as events hold it.
    #[cold]
    pub fn write(&self, instants: Instants, time: u64, what: impl FnOnce(u64) -> What) {
        let state = lock(&self.state);
        let what = what(time.wrapping_add(state.offset).saturating_sub(instants.last * self.grid.period));
        let written = self.segment.events_written.load(Relaxed);
        let words = self.segment.events[written as usize % EVENTS].iter();
        words.zip(Event { instants, what }.pack()).for_each(|(word, value)| word.store(value, Relaxed));
        self.segment.events_written.store(written + 1, Release);
    }

    /// Call this for each use of a channel, after `pass`.
    #[inline]
    pub fn begin(&self, lane: &Lane, ticket: Ticket, now: u64) {
        let (last, before) = (self.latest.load(Relaxed), lane.instant.load(Relaxed));
        if before != last as u32 {
            lane.instant.store(last as u32, Relaxed);
            self.write_first_use(last, before, ticket, now);
        }
    }

    #[cold]
    fn write_first_use(&self, last: u64, before: u32, ticket: Ticket, now: u64) {
        let passed = if ticket.number == 1 { u64::MAX } else { (last as u32).wrapping_sub(before).into() };
        let first = (last + 1).saturating_sub(passed).max(lock(&self.state).first);
        if first <= last {
            self.write(Instants { first, last }, now, |at| What::Began { ticket, at });
        }
    }
}
