//! How each rank's GPU fared in a watched job.

use serde::Serialize;

use super::Source;
use crate::model::{GpuReading, throttle_names};
use crate::units::Rank;

/// The latest reading while the job runs, and afterwards the mean of those that were kept.
#[derive(Serialize)]
pub struct GpuUse {
    pub rank: Rank,
    /// Its number on the rank's host.
    pub gpu: usize,
    pub utilisation_percent: Option<u32>,
    pub sm_clock_mhz: Option<u32>,
    /// Of all its readings.
    pub throttled_share: f64,
    pub throttled_by: Vec<&'static str>,
}

impl GpuUse {
    /// `None` for a rank whose GPU is not known.
    pub fn of(source: &Source, rank: Rank) -> Option<Self> {
        let launch = source.launch();
        let gpu = launch.job.ranks.get(rank)?.gpu?;
        let mean = |part: fn(&GpuReading) -> Option<u32>| {
            let newest_first = launch.telemetry.readings(gpu).rev().map(|(_, reading)| reading);
            let values: Vec<u32> = match launch.telemetry.latest_reading(gpu) {
                latest if source.live => latest.into_iter().chain(newest_first).filter_map(part).take(1).collect(),
                _ => newest_first.filter_map(part).collect(),
            };
            let sum = values.iter().map(|&value| f64::from(value)).sum::<f64>();
            (!values.is_empty()).then(|| (sum / values.len() as f64).round() as u32)
        };
        let seen = launch.telemetry.gpus.get(gpu).copied().unwrap_or_default();
        Some(Self {
            rank,
            gpu: launch.job.gpus[gpu].index,
            utilisation_percent: mean(|reading| reading.utilisation_percent),
            sm_clock_mhz: mean(|reading| reading.sm_clock_mhz),
            throttled_share: seen.throttled_looks as f64 / seen.looks.max(1) as f64,
            throttled_by: throttle_names(seen.clock_event_reasons),
        })
    }
}
