//! Readings taken beside the timings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::Nanos;

/// One look at every rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub at: Nanos,
    pub cpu_percent: Vec<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Telemetry {
    /// Each rank's latest CPU use, in percent of one core.
    pub cpu_percent: Vec<u16>,
    /// The same, from the last look at which the ranks were measuring.
    pub busy_cpu_percent: Vec<u16>,
}

impl Telemetry {
    /// `busy` is whether the ranks were measuring, rather than resting, since the last look.
    pub fn record(&mut self, usage: Usage, busy: bool) {
        if busy {
            self.busy_cpu_percent.clone_from(&usage.cpu_percent);
        }
        self.cpu_percent = usage.cpu_percent;
    }
}
