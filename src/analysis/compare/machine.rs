//! What the machine itself may have done to one size of two runs, going by their control measurements.

use crate::model::{Case, ControlReading, Memory};
use crate::units::Nanos;

/// Control readings within this factor of each other are the same.
const SAME: f64 = 1.1;
/// Two launches are alike if the machine can have moved a call's time by no more than this factor between them.
const ALIKE: f64 = 1.25;
/// Generous counts for one step of a collective: the handoffs of an empty message, the bytes that move during one more
/// handoff, and how often the data is copied.
const HANDOFFS: f64 = 4.0;
const BYTES_PER_HANDOFF: f64 = 256.0;
const COPIES: f64 = 4.0;

/// One launch of one case.
#[derive(Clone, Copy)]
pub struct Sample {
    /// The logarithm of its time.
    pub time: f64,
    pub control: Option<ControlReading>,
}

/// The least and the greatest factor by which the machine may have changed a call's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MachineChange {
    least: f64,
    greatest: f64,
}

impl MachineChange {
    pub const NONE: Self = Self { least: 1.0, greatest: 1.0 };

    /// A control bears on a call only as far as the call does what the control does: a slower copy cannot explain a
    /// slower 8-byte message, nor a slower handoff a millisecond on the network.
    pub fn between(before: &[Sample], after: &[Sample], case: &Case) -> Self {
        let steps = (case.key.ranks as f64).log2().max(1.0);
        let bytes = case.key.bytes.0 as f64;
        let time = before.iter().chain(after).map(|sample| sample.time).fold(f64::INFINITY, f64::min).exp();
        let effect = |reading: fn(&ControlReading) -> Option<Nanos>, uses: f64| {
            let (old, new) = (typical(before, reading)?, typical(after, reading)?);
            let limit = 1.0 + (new - old).abs() * uses * steps / time;
            ((new / old).ln().abs() > SAME.ln()).then(|| (new / old).clamp(1.0 / limit, limit))
        };
        let effects = [
            effect(|reading| reading.handoff_ns, HANDOFFS + bytes / BYTES_PER_HANDOFF),
            effect(|reading| Some(reading.copy_ns), COPIES * bytes / ControlReading::COPY_BYTES.0 as f64),
        ];
        let effects = effects.into_iter().flatten().filter(|_| case.key.memory == Memory::Host);
        Self { least: effects.clone().fold(1.0, f64::min), greatest: effects.fold(1.0, f64::max) }
    }

    pub fn size(self) -> f64 {
        self.greatest.max(1.0 / self.least)
    }

    /// Any part of a ratio, up to the whole of this change, may be the machine's doing.
    pub fn widen(self, (low, high): (f64, f64)) -> (f64, f64) {
        (low / self.greatest, high / self.least)
    }
}

/// The geometric mean.
fn typical(samples: &[Sample], reading: fn(&ControlReading) -> Option<Nanos>) -> Option<f64> {
    let logarithms: Vec<f64> =
        samples.iter().filter_map(|sample| Some((reading(&sample.control?)?.0.max(1) as f64).ln())).collect();
    (!logarithms.is_empty()).then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}

/// The launches of each side that met the machine in one state, if enough did. A machine can have several, such as a
/// virtual one whose cores share a cache in some launches only.
pub fn in_common_state(before: &[Sample], after: &[Sample], case: &Case) -> Option<[Vec<Sample>; 2]> {
    const MIN_LAUNCHES: usize = 4;
    let around = |centre: &Sample| {
        let is_alike = |sample: &&Sample| MachineChange::between(&[*centre], &[**sample], case).size() <= ALIKE;
        [before, after].map(|side| side.iter().filter(is_alike).copied().collect::<Vec<_>>())
    };
    let merit = |[one, other]: &[Vec<Sample>; 2]| one.len() * other.len();
    let best = before.iter().chain(after).map(around).max_by_key(merit)?;
    (merit(&best) > 0 && best[0].len() + best[1].len() >= MIN_LAUNCHES).then_some(best)
}
