//! The timed loop. It records into space set aside beforehand.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::model::Phase;
use crate::units::Nanos;

const MAX_PHASES: usize = 4;

/// Time per call in each phase.
pub type Phases = Vec<(Phase, Nanos)>;

/// The calls of one batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchSpec {
    pub warmup_calls: u64,
    pub samples: u64,
    /// Calls in one sample: 1 when isolated.
    pub window: u64,
    /// Whether the phases are worth an extra sample, where they need one.
    pub wants_phases: bool,
}

/// Counts the points that every rank passes, so that a watchdog can tell which rank is behind.
#[derive(Clone, Default)]
pub struct Progress(Arc<AtomicU64>);

/// When one rank began and ended one sample.
#[derive(Clone, Copy)]
pub struct Span {
    pub began: Instant,
    pub ended: Instant,
}

/// One rank's view of a batch.
pub struct Timings {
    /// The calls in each sample.
    pub(super) window: u64,
    pub spans: Vec<Span>,
    /// Every sample's phases, one after another.
    pub phases: Phases,
}

/// Times one batch. Every rank uses the same spec.
pub struct Timer<'a> {
    pub spec: BatchSpec,
    /// Runs before each sample, off the clock.
    pub barrier: &'a dyn Fn(),
    pub progress: &'a Progress,
}

/// A call that is ready to be made any number of times.
pub(super) trait Timed {
    /// Whether timing the phases would slow the call, so that they need a sample of their own.
    fn times_phases_apart(&self) -> bool {
        false
    }

    /// Runs just before the clock starts.
    fn arm(&mut self, _with_phases: bool) -> Result<(), Error> {
        Ok(())
    }

    fn start(&mut self) -> Result<(), Error>;

    /// Returns once the results of all started calls are usable.
    fn finish(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Runs after the clock stops.
    fn take_phases(&mut self, _phases: &mut Phases) -> Result<(), Error> {
        Ok(())
    }
}

impl BatchSpec {
    pub const ONE_CALL: Self = Self { warmup_calls: 0, samples: 1, window: 1, wants_phases: false };
}

impl Progress {
    /// Only the main thread calls this, so it needs no locked instruction.
    #[inline]
    pub fn advance(&self) {
        self.0.store(self.position() + 1, Relaxed);
    }

    #[inline]
    pub fn position(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// For a rank that leaves out points which the others pass.
    pub fn jump_to(&self, position: u64) {
        self.0.store(position, Relaxed);
    }
}

impl Timings {
    /// Each sample's time per call.
    pub fn times(&self) -> impl Iterator<Item = Nanos> {
        self.spans.iter().map(|span| self.per_call((span.ended - span.began).as_nanos() as i64))
    }

    pub fn per_call(&self, nanos: i64) -> Nanos {
        Nanos((nanos.max(0) as u64 + self.window / 2) / self.window)
    }
}

impl Timer<'_> {
    /// Unless this returns an error, every call that it started has finished.
    ///
    /// It is generic so that no virtual call comes between the two readings of the clock.
    pub(super) fn time(&self, call: &mut impl Timed) -> Result<Timings, Error> {
        let BatchSpec { warmup_calls, samples, window, wants_phases } = self.spec;
        let phases_apart = call.times_phases_apart();
        let mut spans = Vec::with_capacity(samples as usize);
        let mut phases = Vec::with_capacity(MAX_PHASES * samples as usize);
        for _ in 0..warmup_calls {
            self.sample(call, 1, false, &mut phases)?;
            phases.clear();
        }
        for _ in 0..samples {
            spans.push(self.sample(call, window, !phases_apart, &mut phases)?);
        }
        if phases_apart && wants_phases {
            self.sample(call, window, true, &mut phases)?;
        }
        self.progress.advance();
        Ok(Timings { window, spans, phases })
    }

    fn sample(
        &self,
        call: &mut impl Timed,
        window: u64,
        with_phases: bool,
        phases: &mut Phases,
    ) -> Result<Span, Error> {
        self.progress.advance();
        (self.barrier)();
        self.progress.advance();
        call.arm(with_phases)?;
        let began = Instant::now();
        call.start()?;
        for _ in 1..window {
            self.progress.advance();
            call.start()?;
        }
        call.finish()?;
        let ended = Instant::now();
        call.take_phases(phases)?;
        Ok(Span { began, ended })
    }
}
