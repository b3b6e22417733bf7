//! Counts the samples in which this rank alone kept the others waiting, and whether it was waiting for a core itself.

use std::cell::RefCell;
use std::time::Instant;

use super::arrivals::Arrival;
use crate::backend::BatchSpec;
use crate::model::Delays;
use crate::probe::CoreWait;
use crate::units::Nanos;
use crate::world::World;

/// One rank's running counts.
pub struct DelayMeter {
    pub delays: Delays,
    /// Ranks of one host are often late together, so across hosts it is hosts that are compared with each other.
    party: i64,
    core_wait: CoreWait,
    /// Whether the last batch had to share its core.
    is_crowded: bool,
    began: Instant,
    /// Readings of `core_wait` at the two ends of the latest batch and, if crowded, before each of its calls.
    readings: RefCell<Vec<Nanos>>,
    measured: Nanos,
    waited: Nanos,
}

impl DelayMeter {
    pub fn new(world: &dyn World, host_of: &[usize]) -> Self {
        let is_one_host = host_of.iter().all(|&host| host == host_of[0]);
        Self {
            delays: Delays::default(),
            party: if is_one_host { world.rank() } else { host_of[world.rank()] } as i64,
            core_wait: CoreWait::open(),
            is_crowded: false,
            began: Instant::now(),
            readings: RefCell::default(),
            measured: Nanos(0),
            waited: Nanos(0),
        }
    }

    fn read(&self) {
        self.readings.borrow_mut().push(self.core_wait.total().unwrap_or_default());
    }

    pub fn begin_batch(&mut self) {
        self.readings.get_mut().clear();
        self.began = Instant::now();
        self.read();
    }

    /// A reading would disturb the fastest calls, so it is taken only where sharing a core has spoilt their times already.
    #[inline]
    pub fn before_barrier(&self) {
        if self.is_crowded {
            self.read();
        }
    }

    pub fn end_batch(&mut self) {
        self.read();
        let (length, waited) = (Nanos::from(self.began.elapsed()), self.waited_in(None));
        self.is_crowded = 100 * waited.0 > u64::from(Delays::CROWDED_PERCENT) * length.0;
        self.measured += length;
        self.waited += waited;
        self.delays.waited_percent = (100.0 * self.waited.ratio_to(self.measured)).min(100.0) as u8;
    }

    /// In one call of the latest batch, with its barrier. Where that was not read, in the whole batch.
    fn waited_in(&self, call: Option<usize>) -> Nanos {
        let readings = self.readings.borrow();
        let span = call.and_then(|call| readings.get(call + 1..call + 3)).unwrap_or(&readings);
        Nanos(span[span.len() - 1].0.saturating_sub(span[0].0))
    }

    /// Every rank calls this, after a batch that counts.
    pub fn record(&mut self, world: &dyn World, arrivals: &[Arrival], spec: BatchSpec) {
        self.delays.samples += arrivals.len() as u64;
        self.delays.total_ns += arrivals.iter().map(|arrival| Nanos(arrival.slowest.0 * spec.window)).sum();
        // All ranks agree on these, and a healthy batch has none.
        let spread: Vec<(usize, &Arrival)> =
            arrivals.iter().enumerate().filter(|(_, arrival)| arrival.spread > Delays::LATE).collect();
        if spread.is_empty() {
            return;
        }
        let own: Vec<i64> = spread.iter().map(|(_, arrival)| if arrival.was_last { self.party } else { -1 }).collect();
        let last_parties = world.all_reduce_max(&own);
        let unless_last = |((_, arrival), &last): (&(usize, &Arrival), &i64)| {
            if last == self.party { 0 } else { arrival.after_first.0 as i64 }
        };
        let others = world.all_reduce_max(&spread.iter().zip(&last_parties).map(unless_last).collect::<Vec<_>>());
        for ((sample, arrival), others) in spread.into_iter().zip(others) {
            let gap = Nanos(arrival.after_first.0.saturating_sub(others as u64));
            if arrival.was_last && gap > Delays::LATE {
                let waited = self.waited_in(Some(spec.warmup_calls as usize + sample));
                self.delays.late += 1;
                self.delays.late_with_a_core += u64::from(2 * waited.0 < gap.0);
                self.delays.cost_ns += gap;
            }
        }
    }
}
