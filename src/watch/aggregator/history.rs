//! Where a process's time went, over time.

use crate::stats::Thinned;
use crate::units::Nanos;

/// Over all ranks, and the bounds for one.
const READINGS_IN_ALL: usize = 1 << 20;
const READINGS: (usize, usize) = (256, 1024);
/// A profile has about this many steps over all ranks, and each rank's are within the bounds below.
const STEPS_IN_ALL: usize = 1 << 16;
const STEPS: (usize, usize) = (16, 480);
const SHORTEST_STEP: Nanos = Nanos::from_millis(50);

/// The time since the process began, and how much of it was in collectives and in point-to-point calls.
type Reading = [f64; 3];

/// One process's totals at each of its reports.
#[derive(Default)]
pub struct History {
    /// Since the job's start.
    pub began: Nanos,
    readings: Thinned<Reading>,
    latest: Reading,
}

impl History {
    pub fn add(&mut self, reading: [Nanos; 3], ranks: usize) {
        let reading = reading.map(|time| time.0 as f64);
        if reading[0] > self.latest[0] {
            self.latest = reading;
            self.readings.push(reading, (READINGS_IN_ALL / ranks.max(1)).clamp(READINGS.0, READINGS.1));
        }
    }

    /// Its totals at this time of the reader's, between the readings around it.
    fn at(&self, time: f64) -> Reading {
        let (age, kept) = ((time - self.began.0 as f64).clamp(0.0, self.latest[0]), self.readings.kept());
        let index = kept.partition_point(|reading| reading[0] < age);
        let (before, after) =
            (index.checked_sub(1).map_or([0.0; 3], |index| kept[index]), kept.get(index).unwrap_or(&self.latest));
        let share = (age - before[0]) / (after[0] - before[0]).max(1.0);
        std::array::from_fn(|part| before[part] + share * (after[part] - before[part]))
    }
}

/// It doubles as the run goes on, so that the steps already drawn stay where they are.
pub fn step(elapsed: Nanos, ranks: usize) -> Nanos {
    let steps = (STEPS_IN_ALL / ranks.max(1)).clamp(STEPS.0, STEPS.1);
    Nanos(SHORTEST_STEP.0 * elapsed.0.div_ceil(SHORTEST_STEP.0 * steps as u64).next_power_of_two())
}

/// The first step in which one of a rank's processes ran, and from there on each step's share of the two kinds of call.
pub fn percentages<'a>(histories: &(impl Iterator<Item = &'a History> + Clone), step: Nanos) -> (usize, [Vec<u8>; 2]) {
    let spans = histories.clone().map(|history| (history.began.0, history.began.0 + history.latest[0] as u64));
    let (from, until) = spans.fold((u64::MAX, 0), |(from, until), span| (from.min(span.0), until.max(span.1)));
    let totals = |index: u64| {
        let readings = histories.clone().map(|history| history.at((index * step.0) as f64));
        readings.fold([0.0; 3], |sum: Reading, reading| std::array::from_fn(|part| sum[part] + reading[part]))
    };
    let edges: Vec<Reading> = (from / step.0..=until.div_ceil(step.0)).map(totals).collect();
    let percent = |edges: &[Reading]| {
        let [span, collectives, point_to_point] =
            std::array::from_fn(|part| (edges[1][part] - edges[0][part]).max(0.0));
        let whole = span.max(collectives + point_to_point).max(1.0);
        ((100.0 * collectives / whole).round() as u8, (100.0 * point_to_point / whole).round() as u8)
    };
    ((from / step.0) as usize, edges.windows(2).map(percent).unzip::<_, _, Vec<u8>, Vec<u8>>().into())
}
