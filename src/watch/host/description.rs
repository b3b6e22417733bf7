//! What a writer finds out about its host, and the readings of its GPUs.

use crate::model::{Gpu, GpuReading, Host};
use crate::probe::System;

/// A host and the GPUs that its writer sees.
#[derive(Default)]
pub struct Description {
    pub host: Host,
    pub gpus: Vec<Gpu>,
    pub gpu_driver: Option<String>,
    #[cfg(feature = "cuda")]
    sampler: Option<crate::gpu::Sampler>,
}

impl Description {
    pub fn of_this_host() -> Self {
        let system = System::local();
        #[cfg(feature = "cuda")]
        if let Ok(monitor) = crate::gpu::Monitor::open(None) {
            let gpus = monitor.gpus(&system);
            let sampler = Some(monitor.sample(gpus.iter().map(|gpu| gpu.pci.address.clone()).enumerate().collect()));
            return Self { host: system.host(), gpus, gpu_driver: monitor.driver_version(), sampler };
        }
        Self { host: system.host(), ..Self::default() }
    }

    /// Those since the last call.
    #[cfg_attr(not(feature = "cuda"), expect(clippy::unused_self, reason = "only GPUs have readings"))]
    pub fn readings(&self) -> Vec<(usize, GpuReading)> {
        #[cfg(feature = "cuda")]
        if let Some(sampler) = &self.sampler {
            return sampler.take().into_iter().collect();
        }
        Vec::new()
    }
}
