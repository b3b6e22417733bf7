//! Compares one rank's samples with the other ranks': who was slowest, and who came last.

use bytemuck::{Pod, Zeroable, cast_slice};

use super::clock::Clock;
use crate::backend::Timings;
use crate::units::Nanos;
use crate::world::World;

/// How one rank entered one sample, against the others.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub after_first: Nanos,
    pub was_last: bool,
    /// The rest is the same on all ranks, and per call. This is the slowest rank's time, which is the sample's.
    pub slowest: Nanos,
    /// From the first arrival to the last: per call, and for the whole sample.
    pub wait: Nanos,
    pub spread: Nanos,
    /// From the last arrival to the last departure.
    pub transfer: Nanos,
}

/// One sample in nanoseconds on the shared clock, laid out so that one reduction takes the maximum of each field.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Moments {
    took: i64,
    entered: i64,
    /// Its maximum over the ranks is the earliest entry, negated.
    minus_entered: i64,
    left: i64,
}

/// Every rank calls this.
pub fn arrivals(timings: &Timings, world: &dyn World, clock: &Clock) -> Vec<Arrival> {
    let mut own = Vec::new();
    for (time, span) in timings.times().zip(&timings.spans) {
        let entered = clock.shared(span.began);
        own.push(Moments { took: time.0 as i64, entered, minus_entered: -entered, left: clock.shared(span.ended) });
    }
    let maxima = world.all_reduce_max(cast_slice(&own));
    let arrival = |(own, latest): (&Moments, &Moments)| {
        let first_entered = -latest.minus_entered;
        Arrival {
            after_first: Nanos((own.entered - first_entered) as u64),
            was_last: own.entered == latest.entered && own.entered > first_entered,
            slowest: Nanos(latest.took as u64),
            wait: timings.per_call(latest.entered - first_entered),
            spread: Nanos((latest.entered - first_entered) as u64),
            transfer: timings.per_call(latest.left - latest.entered),
        }
    };
    own.iter().zip(cast_slice(&maxima)).map(arrival).collect()
}
