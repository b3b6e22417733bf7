//! The timed loop. It only times, into space set aside beforehand.

use std::time::Instant;

use super::step::Shape;
use super::watchdog::Watchdog;
use crate::backend::{Call, Collectives, Fault};
use crate::group::Group;
use crate::model::Phase;
use crate::units::Nanos;

/// One rank's view of a batch.
pub struct Timings {
    pub window: u64,
    /// When each sample began and ended.
    pub spans: Vec<(Instant, Instant)>,
    /// Every sample's phases, one after another.
    pub phases: Vec<(Phase, Nanos)>,
}

impl Timings {
    /// Each sample's time per call.
    pub fn times(&self) -> impl Iterator<Item = Nanos> {
        self.spans.iter().map(|&(began, ended)| self.per_call((ended - began).into()))
    }

    pub fn per_call(&self, sample: Nanos) -> Nanos {
        Nanos((sample.0 + self.window / 2) / self.window)
    }
}

/// Every rank calls this with the same shape.
pub fn time_batch(
    group: &Group,
    watchdog: &Watchdog,
    backend: &mut dyn Collectives,
    call: &Call,
    shape: Shape,
) -> Result<Timings, Fault> {
    let samples = shape.samples as usize;
    let mut timings = Timings { window: shape.window, spans: Vec::with_capacity(samples), phases: Vec::new() };
    let mut sample = |window: u64, timings: &mut Timings| {
        watchdog.advance();
        backend.arm(call)?;
        group.line_up();
        watchdog.advance();
        let began = Instant::now();
        backend.start(call)?;
        for _ in 1..window {
            watchdog.advance();
            backend.start(call)?;
        }
        backend.finish()?;
        timings.spans.push((began, Instant::now()));
        backend.take_phases(&mut timings.phases)
    };
    for _ in 0..shape.warmup_calls {
        sample(1, &mut timings)?;
        timings.spans.clear();
        timings.phases.clear();
    }
    for _ in 0..samples {
        sample(shape.window, &mut timings)?;
    }
    watchdog.advance();
    Ok(timings)
}
