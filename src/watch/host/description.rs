//! What a writer finds out about its host, and the readings of its GPUs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::model::{Gpu, GpuReading, Host};
use crate::probe::System;

/// A host and the GPUs that its writer sees.
#[derive(Default)]
pub struct Description {
    pub host: Host,
    pub gpus: Vec<Gpu>,
    pub gpu_driver: Option<String>,
    pub has_hidden_gpus: bool,
    #[cfg(feature = "cuda")]
    sampler: Option<crate::gpu::Sampler>,
}

/// NVIDIA's devices that this process's cgroup denies it, as under `srun --gpus-per-task`. AMD's readings need no device.
pub fn hidden_gpus() -> BTreeSet<PathBuf> {
    let is_gpu =
        |path: &PathBuf| path.to_str().and_then(|path| path.strip_prefix("/dev/nvidia")?.parse::<u32>().ok()).is_some();
    let devices = std::fs::read_dir("/dev").into_iter().flatten().flatten().map(|entry| entry.path());
    devices.filter(is_gpu).filter(|path| rustix::fs::access(path, rustix::fs::Access::READ_OK).is_err()).collect()
}

impl Description {
    pub fn of_this_host() -> Self {
        let (system, has_hidden_gpus) = (System::local(), !hidden_gpus().is_empty());
        #[cfg(feature = "cuda")]
        if let Ok(monitor) = crate::gpu::Monitor::open(None) {
            let gpus = monitor.gpus(&system);
            let sampler = Some(monitor.sample(gpus.iter().map(|gpu| gpu.pci.address.clone()).enumerate().collect()));
            return Self { host: system.host(), gpus, gpu_driver: monitor.driver_version(), has_hidden_gpus, sampler };
        }
        Self { host: system.host(), has_hidden_gpus, ..Self::default() }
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
