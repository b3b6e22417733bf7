//! The work that runs beside an overlapped collective: a dot product, as long as the collective.

use std::time::Instant;

use super::timer::Timed;
use super::{Timer, Timings};
use crate::error::Error;
use crate::stats::median;
use crate::units::Nanos;

const MIN_PAIRS: u64 = 64;
/// Enough to get from the fewest pairs to any length, as each try may grow the work a hundredfold.
const MAX_TRIES: usize = 8;
/// The kernel aims a little over the collective's time, so that there is room to hide all of it.
const AIM: f64 = 1.05;
const CLOSE_ENOUGH: f64 = 0.05;
/// A kernel can hide no more than its own length, so one below this share of the collective's time is timed again.
const TOO_SHORT: f64 = 0.9;
const MAX_RETIMINGS: usize = 3;

/// The dot kernel on one processor, with vectors of its own. It goes over them again where they are too short.
pub trait Kernel {
    /// A CPU does the work at once, and a GPU only queues it.
    fn start(&mut self, pairs: u64) -> Result<(), Error>;

    fn is_done(&mut self) -> Result<bool, Error> {
        Ok(true)
    }
}

/// A kernel, and how much it is to do.
pub struct Compute<'a> {
    pub kernel: &'a mut dyn Kernel,
    pub pairs: u64,
}

impl Compute<'_> {
    pub const FIRST_GUESS: u64 = MIN_PAIRS;

    /// Changes the work until it takes about this long.
    pub fn size_for(&mut self, collective: Nanos) -> Result<(), Error> {
        for _ in 0..MAX_TRIES {
            // The faster of two, so that neither a cold cache nor an interruption decides.
            let took = self.run_once()?.min(self.run_once()?);
            if (growth(took, collective) - 1.0).abs() <= CLOSE_ENOUGH {
                break;
            }
            self.resize(took, collective);
        }
        Ok(())
    }

    /// Lengthens a kernel that was sized while the processor was slow. The timer has barriers, so all ranks
    /// time it again if `on_any_rank` says that one must.
    pub fn time_alone(
        &mut self,
        timer: &Timer,
        collective: Nanos,
        on_any_rank: impl Fn(bool) -> bool,
    ) -> Result<Timings, Error> {
        let mut timings = timer.time(self)?;
        for _ in 0..MAX_RETIMINGS {
            let took = median(timings.times()).unwrap_or_default();
            let is_short = (took.0 as f64) < TOO_SHORT * collective.0 as f64;
            if !on_any_rank(is_short) {
                break;
            }
            if is_short {
                self.resize(took, collective);
            }
            timings = timer.time(self)?;
        }
        Ok(timings)
    }

    fn resize(&mut self, took: Nanos, collective: Nanos) {
        self.pairs = ((self.pairs as f64 * growth(took, collective).min(100.0)) as u64).max(MIN_PAIRS);
    }

    fn run_once(&mut self) -> Result<Nanos, Error> {
        let began = Instant::now();
        self.start()?;
        self.finish()?;
        Ok(began.elapsed().into())
    }
}

fn growth(kernel: Nanos, collective: Nanos) -> f64 {
    AIM * collective.0 as f64 / kernel.0.max(1) as f64
}

impl Timed for Compute<'_> {
    fn start(&mut self) -> Result<(), Error> {
        self.kernel.start(self.pairs)
    }

    fn finish(&mut self) -> Result<(), Error> {
        while !self.kernel.is_done()? {
            std::thread::yield_now();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{BatchSpec, Progress};

    /// Takes a nanosecond for each pair.
    struct Spinner;

    impl Kernel for Spinner {
        fn start(&mut self, pairs: u64) -> Result<(), Error> {
            let began = Instant::now();
            while began.elapsed().as_nanos() < pairs.into() {}
            Ok(())
        }
    }

    #[test]
    fn a_kernel_that_was_sized_too_short_is_lengthened() {
        let spec = BatchSpec { samples: 21, ..BatchSpec::ONE_CALL };
        let timer = Timer { spec, barrier: &|| {}, progress: &Progress::default() };
        let mut compute = Compute { kernel: &mut Spinner, pairs: 28_000 };
        let timings = compute.time_alone(&timer, Nanos(100_000), |is_short| is_short).unwrap();
        assert!(median(timings.times()).unwrap() >= Nanos(90_000));
    }
}
