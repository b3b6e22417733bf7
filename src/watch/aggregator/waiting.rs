//! Splits the ranks' time in calls into waiting and transfer, and charges the waiting to the rank and the code that caused it.

use std::collections::HashMap;

use collscope_watch::events::{Event, Grid};

use super::catalog::Catalog;
use super::clocks::TOLERANCE;
use super::process::Process;
use super::trails::{Cause, Doing, Follower, Reason, Trail};
use crate::model::{CallPlace, Course, Delay, Lateness, Window};
use crate::units::{Nanos, Rank};
use crate::watch::state::Interval;

/// Of one wait, at most about this many instants are followed.
const INSTANTS_FOLLOWED: u64 = 128;
/// Beyond this many causes, the smaller half keep only their rank.
const MAX_CAUSES: usize = 40_000;
const DELAYS_SAVED: usize = 1000;
/// A rank's split over time has about this many bins over all ranks, and at least so many for one.
const BINS: (usize, usize) = (1 << 17, 32);
const SHORTEST_BIN: u64 = 50_000_000;

/// Nanoseconds, by what a rank was found doing.
#[derive(Clone, Copy, Default, derive_more::Add, derive_more::AddAssign, derive_more::Mul)]
pub struct Split {
    pub waiting: f64,
    pub transfer: f64,
    /// Between polls.
    pub working: f64,
    pub unknown: f64,
    pub outside: f64,
}

/// One rank's split, in all and over time.
#[derive(Default)]
pub struct RankSplit {
    pub whole: Split,
    bins: Vec<Split>,
    /// How often the bins have doubled in length.
    doublings: u32,
}

/// A call that has ended, and whose instants have yet to be followed.
struct Wait {
    rank: Rank,
    last: u64,
    until: u64,
    /// From the job's clock to the time since the job's start.
    offset: u64,
}

/// All that the instants have shown.
#[derive(Default)]
pub struct Waiting {
    pub ranks: HashMap<Rank, RankSplit>,
    /// By the catalog's kinds.
    kinds: HashMap<usize, Split>,
    causes: HashMap<Cause, Course>,
    trails: HashMap<Rank, Trail>,
    pending: Vec<Wait>,
    /// Up to each instant, only one in so many is known of all ranks, or none if that is `u64::MAX`. The strides fall.
    strides: Vec<(u64, u64)>,
    job_ranks: usize,
}

impl Split {
    pub fn resolved(self) -> f64 {
        self.waiting + self.transfer + self.working
    }

    /// Whether enough is known to go by.
    pub fn is_telling(self) -> bool {
        self.resolved() > self.unknown
    }

    fn of(reason: Reason, time: f64) -> Self {
        let mut split = Self::default();
        *match reason {
            Reason::Waiting(_) => &mut split.waiting,
            Reason::Transfer => &mut split.transfer,
            Reason::Working => &mut split.working,
            Reason::Unknown => &mut split.unknown,
        } = time;
        split
    }
}

impl RankSplit {
    fn bin(&self, index: usize) -> Window {
        let length = SHORTEST_BIN << self.doublings;
        Window { from_ns: Nanos(index as u64 * length), to_ns: Nanos((index as u64 + 1) * length) }
    }

    fn indices(&self, window: Window) -> std::ops::Range<usize> {
        let length = SHORTEST_BIN << self.doublings;
        (window.from_ns.0 / length) as usize..window.to_ns.0.div_ceil(length) as usize
    }

    fn add(&mut self, window: Window, split: Split, job_ranks: usize) {
        self.whole += split;
        while self.indices(window).end > (BINS.0 / job_ranks.max(1)).clamp(BINS.1, 1024) {
            self.bins =
                self.bins.chunks(2).map(|pair| pair.iter().fold(Split::default(), |sum, &bin| sum + bin)).collect();
            self.doublings += 1;
        }
        self.bins.resize(self.bins.len().max(self.indices(window).end), Split::default());
        for index in self.indices(window) {
            let share = self.bin(index).overlap(window).ratio_to(window.length());
            self.bins[index] += split * share;
        }
    }

    pub fn during(&self, window: Window) -> Split {
        let part =
            |index| Some(*self.bins.get(index)? * self.bin(index).overlap(window).ratio_to(self.bin(index).length()));
        self.indices(window).filter_map(part).fold(Split::default(), |sum, part| sum + part)
    }
}

/// The time that these instants stand for, since the job's start.
fn window_of(first: u64, count: u64, grid: Grid, offset: u64) -> Window {
    let from = ((first * grid.period).wrapping_add(offset) as i64).max(0) as u64;
    Window { from_ns: Nanos(from), to_ns: Nanos(from + count * grid.period) }
}

impl Waiting {
    fn grid(&self) -> Grid {
        Grid::of(self.job_ranks)
    }

    /// `correction` is what the process's clock needs.
    pub fn hear(&mut self, process: &Process, interval: &Interval, follows_a_gap: bool, correction: i64) {
        if process.library.is_none() || process.status.ranks == 0 {
            return;
        }
        self.job_ranks = process.status.ranks;
        let (grid, started) = (self.grid(), process.status.started.0.wrapping_add_signed(-correction));
        let is_on_time = interval.corrections.iter().all(|used| used.abs_diff(correction) <= TOLERANCE);
        let stride = if interval.stride == 0 || follows_a_gap || !is_on_time { u64::MAX } else { interval.stride };
        if stride > 1 {
            let last = grid.latest(started + interval.until.0);
            if self.stride_from(last) < stride {
                self.strides.retain(|&(up_to, known)| up_to > last || known > stride);
                self.strides.push((last, stride));
            }
        }
        let trail = self.trails.entry(process.rank).or_default();
        let offset = process.time_at(Nanos(0)).0.wrapping_sub(started + process.status.paused.0);
        for &event in interval.events.iter().filter(|_| is_on_time) {
            let Some(stretch) = trail.add(Event::unpack(event), process, grid) else { continue };
            let instants = stretch.instants;
            if matches!(stretch.doing, Doing::Inside { .. }) {
                self.pending.push(Wait { rank: process.rank, last: instants.last, until: stretch.until, offset });
            } else if stride != u64::MAX {
                let count = instants.last / stride - instants.first.saturating_sub(1) / stride;
                let split = Split { outside: (count * stride * grid.period) as f64, ..Split::default() };
                let window = window_of(instants.first, instants.last - instants.first + 1, grid, offset);
                self.ranks.entry(process.rank).or_default().add(window, split, self.job_ranks);
            }
        }
    }

    fn stride_from(&self, instant: u64) -> u64 {
        self.strides.iter().filter(|&&(up_to, _)| up_to >= instant).map(|&(_, stride)| stride).max().unwrap_or(1)
    }

    /// Follows the waits that had ended by `heard_until`, the time on the job's clock up to which all ranks have reported.
    /// Older instants than `kept` are then thinned, the more the older they are, since only a long wait can still need them.
    pub fn resolve(&mut self, heard_until: u64, kept: Nanos, catalog: &Catalog) {
        let grid = self.grid();
        let (ready, pending): (Vec<Wait>, _) =
            std::mem::take(&mut self.pending).into_iter().partition(|wait| wait.until + TOLERANCE <= heard_until);
        self.pending = pending;
        let Some(newest) = ready.iter().map(|wait| wait.last).max() else { return };
        let newest = self.pending.iter().map(|wait| wait.last).fold(newest, u64::min);
        let by_age = |instant: u64| (newest.saturating_sub(instant) * grid.period / kept.0 + 1).next_power_of_two();
        let mut follower = Follower::new(&self.trails, catalog);
        for Wait { rank, last, offset, .. } in ready {
            let Some(stretch) = self.trails[&rank].stretches.get(&last) else { continue };
            let (Doing::Inside { kind, .. }, instants) = (&stretch.doing, stretch.instants) else { continue };
            let count = instants.last - instants.first + 1;
            let stride = self.stride_from(instants.first).max(by_age(instants.first));
            if stride == u64::MAX {
                continue;
            }
            let stride = stride.max((count / INSTANTS_FOLLOWED).next_power_of_two());
            for instant in instants.every(stride) {
                let reason = follower.reason(rank, instant);
                let window = window_of(instant.saturating_sub(stride / 2), stride, grid, offset);
                let split = Split::of(reason, window.length().0 as f64);
                self.ranks.entry(rank).or_default().add(window, split, self.job_ranks);
                *self.kinds.entry(*kind).or_default() += split;
                if let Reason::Waiting(cause) = reason {
                    self.causes.entry(cause).or_default().add(window.from_ns, window.to_ns, window.length().0);
                }
            }
        }
        self.trails.values_mut().for_each(|trail| trail.retain(|instants| instants.has_one_in(by_age(instants.last))));
        self.bound_causes();
    }

    fn bound_causes(&mut self) {
        if self.causes.len() > MAX_CAUSES.max(8 * self.job_ranks) {
            let mut all: Vec<(Cause, Course)> = self.causes.drain().collect();
            all.sort_by_key(|(_, course)| course.total());
            let smaller = all.len() / 2;
            for (index, (cause, course)) in all.into_iter().enumerate() {
                let cause =
                    if index < smaller { Cause { after: None, before: None, waits_in: None, ..cause } } else { cause };
                self.causes.entry(cause).or_default().merge(&course);
            }
        }
    }

    /// `None` where too few instants have been in such calls.
    pub fn of_kind(&self, kind: usize) -> Option<Split> {
        const MIN_INSTANTS: f64 = 8.0;
        self.kinds
            .get(&kind)
            .copied()
            .filter(|split| split.is_telling() && split.resolved() >= MIN_INSTANTS * self.grid().period as f64)
    }

    /// Of all ranks together.
    pub fn whole(&self) -> Split {
        self.ranks.values().fold(Split::default(), |sum, rank| sum + rank.whole)
    }

    /// A rank's own, pulled towards the job's by the weight of a few instants, since it may have had hardly any.
    pub fn steadied(&self, own: Split, whole: Split) -> Split {
        own + Split { outside: 0.0, ..whole } * (3.0 * self.grid().period as f64 / whole.resolved().max(1.0))
    }

    /// Most time first.
    pub fn delays(&self, catalog: &Catalog) -> Vec<Delay> {
        let mut largest = Vec::from_iter(&self.causes);
        largest.sort_by_key(|(_, course)| std::cmp::Reverse(course.total()));
        // Calls at one site can be of several kinds.
        let mut by_place: HashMap<(Rank, [Option<CallPlace>; 3], Lateness), Course> = HashMap::new();
        for (cause, course) in largest.into_iter().take(4 * DELAYS_SAVED) {
            let places = [cause.after, cause.before, cause.waits_in].map(|kind| Some(catalog.call_place(kind?)));
            by_place.entry((cause.rank, places, cause.lateness)).or_default().merge(course);
        }
        let mut by_place = Vec::from_iter(by_place);
        by_place.sort_by(|a, b| (b.1.total(), &a.0).cmp(&(a.1.total(), &b.0)));
        let delay = |((rank, [after, before, waits_in], lateness), time): ((_, [_; 3], _), Course)| Delay {
            rank,
            after,
            before,
            waits_in,
            lateness,
            time: time.rounded(6),
        };
        by_place.into_iter().take(DELAYS_SAVED).map(delay).collect()
    }
}
