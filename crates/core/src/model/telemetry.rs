//! Readings taken beside the timings. Any of them may be missing.

use std::collections::BTreeSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CaseId, Delays};
use crate::stats::Thinned;
use crate::units::{Bytes, Nanos, Rank};

/// History is thinned to about this many readings over all GPUs, within the bounds below.
const READINGS_KEPT: usize = 16_384;
const LOSSY_PAIRS_KEPT: usize = 4096;
const SAMPLES_KEPT: (usize, usize) = (4, 240);
/// From this utilisation up a GPU counts as under load, where its PCIe link should be at full speed.
const LOADED_PERCENT: u32 = 20;

pub const THROTTLED_BY_POWER: u64 = 0x04;
pub const THROTTLED_BY_HEAT: u64 = 0x20;
/// NVML's clock-event reasons that mean lost speed. Idling and clocks set on purpose are left out.
const THROTTLES: [(u64, &str); 5] = [
    (THROTTLED_BY_POWER, "power cap"),
    (0x08, "hardware slowdown"),
    (THROTTLED_BY_HEAT, "heat"),
    (0x40, "hardware heat limit"),
    (0x80, "power brake"),
];

/// One reading of every rank, GPU and port.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub at: Nanos,
    pub cpu_percent: Vec<u16>,
    /// Indexed like the job's GPUs.
    pub gpus: Vec<Option<GpuReading>>,
    pub nics: Vec<Vec<NicTraffic>>,
    pub delays: Vec<Delays>,
    pub retransmissions: Vec<Retransmissions>,
}

/// The job's TCP connections from one host to another, where they had to send segments again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retransmissions {
    /// A rank on each of the two hosts.
    pub from: Rank,
    pub to: Rank,
    pub segments: u64,
    /// Less those that the receiver reported as duplicates, since they were only late.
    pub resent: u64,
}

impl Retransmissions {
    pub fn share(&self) -> f64 {
        self.resent as f64 / self.segments.max(1) as f64
    }
}

/// One GPU at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuReading {
    /// The share of time in which any kernel ran. A kernel that waits for a peer counts.
    pub utilisation_percent: Option<u32>,
    pub memory_used_bytes: Option<Bytes>,
    pub power_milliwatts: Option<u32>,
    pub temperature_celsius: Option<u32>,
    pub sm_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    /// NVML's bit mask: every reason seen since the last reading.
    pub clock_event_reasons: Option<u64>,
    pub pcie_generation: Option<u32>,
    pub pcie_width: Option<u32>,
    /// Sent, received.
    pub pcie_bytes_per_second: Option<(u64, u64)>,
    pub nvlink_bytes_per_second: Option<(u64, u64)>,
}

/// What a port's counters have gained since the run began, from any program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NicTraffic {
    pub sent_bytes: Option<Bytes>,
    pub received_bytes: Option<Bytes>,
    pub errors: Option<u64>,
    pub received_packets: Option<u64>,
    /// Gaps in the sequence at an RDMA port, or packets that an Ethernet port had no room for.
    pub lost_packets: Option<u64>,
}

/// All GPUs at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TelemetrySample {
    pub at_ns: Nanos,
    /// The case that was running; null while the ranks rested or measured links.
    pub case: Option<CaseId>,
    pub gpus: Vec<Option<GpuReading>>,
}

/// One GPU over all the readings at which the ranks were measuring, thinned or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuSummary {
    /// How many readings there were, and how many of them showed throttling.
    pub looks: u64,
    pub throttled_looks: u64,
    pub clock_event_reasons: u64,
    /// A case during which it was throttled, and its lowest clock while it was.
    pub throttled_case: Option<CaseId>,
    pub throttled_clock_mhz: Option<u32>,
    /// The best that the link reached under load.
    pub pcie_generation: Option<u32>,
    pub pcie_width: Option<u32>,
}

/// What was read from CPUs, GPUs and ports during one launch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Telemetry {
    /// Each rank's latest CPU use, in percent of one core.
    pub cpu_percent: Vec<u16>,
    /// The same, from the last reading at which the ranks were measuring.
    pub busy_cpu_percent: Vec<u16>,
    pub latest: Option<Arc<TelemetrySample>>,
    pub history: Thinned<Arc<TelemetrySample>>,
    pub gpus: Vec<GpuSummary>,
    /// Indexed by host, then like that host's ports.
    pub nics: Vec<Vec<NicTraffic>>,
    /// Indexed by rank.
    #[serde(default)]
    pub delays: Vec<Delays>,
    /// Each pair of hosts at its worst, so that a long healthy spell does not dilute a bad one.
    #[serde(default)]
    pub retransmissions: Vec<Retransmissions>,
}

pub fn throttle_names(reasons: u64) -> Vec<&'static str> {
    THROTTLES.iter().filter(|(bit, _)| reasons & bit != 0).map(|(_, name)| *name).collect()
}

impl GpuSummary {
    fn add(&mut self, reading: &GpuReading, case: Option<CaseId>) {
        self.looks += 1;
        if let Some(reasons) = reading.clock_event_reasons.filter(|&reasons| !throttle_names(reasons).is_empty()) {
            self.throttled_looks += 1;
            self.clock_event_reasons |= reasons;
            self.throttled_case = self.throttled_case.or(case);
            self.throttled_clock_mhz = self.throttled_clock_mhz.into_iter().chain(reading.sm_clock_mhz).min();
        }
        if reading.utilisation_percent >= Some(LOADED_PERCENT) {
            self.pcie_generation = self.pcie_generation.max(reading.pcie_generation);
            self.pcie_width = self.pcie_width.max(reading.pcie_width);
        }
    }
}

impl Telemetry {
    /// `busy` is whether the ranks were measuring, rather than resting, since the last reading.
    pub fn record(&mut self, usage: Usage, busy: bool, case: Option<CaseId>) {
        if busy {
            self.busy_cpu_percent.clone_from(&usage.cpu_percent);
            self.gpus.resize(usage.gpus.len(), GpuSummary::default());
            for (summary, reading) in self.gpus.iter_mut().zip(&usage.gpus) {
                if let Some(reading) = &reading {
                    summary.add(reading, case);
                }
            }
        }
        (self.cpu_percent, self.nics, self.delays) = (usage.cpu_percent, usage.nics, usage.delays);
        self.retransmissions.extend(usage.retransmissions);
        self.retransmissions.sort_by(|a, b| b.share().total_cmp(&a.share()));
        let mut seen = BTreeSet::new();
        self.retransmissions.retain(|pair| seen.len() < LOSSY_PAIRS_KEPT && seen.insert((pair.from, pair.to)));
        if usage.gpus.iter().any(Option::is_some) {
            let capacity = (READINGS_KEPT / usage.gpus.len()).clamp(SAMPLES_KEPT.0, SAMPLES_KEPT.1);
            let sample = Arc::new(TelemetrySample { at_ns: usage.at, case: case.filter(|_| busy), gpus: usage.gpus });
            // A long rest must not thin the measuring out of the history.
            if busy {
                self.history.push(sample.clone(), capacity);
            }
            self.latest = Some(sample);
        }
    }

    /// Whether the typical rank had to share its core, with the job's other ranks or with other programs.
    pub fn is_crowded(&self) -> bool {
        2 * self.delays.iter().filter(|rank| rank.waited_percent > Delays::CROWDED_PERCENT).count() > self.delays.len()
    }

    /// For when this many cases are put before those that it refers to.
    pub(super) fn renumber_cases(&mut self, before: usize) {
        let samples =
            self.history.kept_mut().iter_mut().chain(&mut self.latest).map(|sample| &mut Arc::make_mut(sample).case);
        for case in samples.chain(self.gpus.iter_mut().map(|gpu| &mut gpu.throttled_case)).flatten() {
            *case += before;
        }
    }

    /// One GPU's kept readings, oldest first.
    pub fn readings(&self, gpu: usize) -> impl DoubleEndedIterator<Item = (&TelemetrySample, &GpuReading)> {
        self.history.kept().iter().filter_map(move |sample| Some((sample.as_ref(), sample.gpus.get(gpu)?.as_ref()?)))
    }

    pub fn latest_reading(&self, gpu: usize) -> Option<&GpuReading> {
        self.latest.as_ref()?.gpus.get(gpu)?.as_ref()
    }
}
