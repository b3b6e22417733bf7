//! What takes the place of `gpus.rs` in a build without the `cuda` feature.
#![expect(clippy::unused_self, reason = "the methods mirror those of gpus.rs")]

use std::collections::BTreeMap;

use strum::VariantArray;

use super::gpu_report::GpuReport;
use crate::backend::{Comm, Kernel, Offer, Storage};
use crate::error::Error;
use crate::model::{Backend, GpuReading, Memory, Transport};
use crate::probe::System;
use crate::units::{Bytes, Rank};
use crate::wire::RankConfig;

/// A rank that has no GPU.
pub struct Gpus;

impl Gpus {
    pub fn before_mpi(_config: &RankConfig) -> Self {
        Self
    }

    pub fn report(&mut self, _local_rank: usize, _system: &System) -> GpuReport {
        GpuReport::default()
    }

    pub fn backends(&self, _comm: &Comm) -> Vec<(Backend, Offer)> {
        let on_gpus = Backend::VARIANTS.iter().filter(|backend| backend.memory() == Memory::Gpu);
        on_gpus
            .map(|&backend| {
                (backend, Err(Error::Unavailable("this collscope was built without the cuda feature".into())))
            })
            .collect()
    }

    pub fn storage(&self) -> Option<Box<dyn Storage>> {
        None
    }

    pub fn kernel(&self) -> Result<Box<dyn Kernel>, Error> {
        Err(Error::Unavailable("this collscope was built without the cuda feature".into()))
    }

    pub fn follow(&mut self, _members: &[Rank]) {}

    pub fn name_algorithms(&mut self, _is_wanted: bool) -> Option<String> {
        None
    }

    pub fn free_memory(&self) -> Option<Bytes> {
        None
    }

    pub fn start_sampling(&mut self, _gpus: Vec<(usize, String)>) {}

    pub fn readings(&self) -> BTreeMap<usize, GpuReading> {
        BTreeMap::new()
    }

    pub fn transports(&mut self, _has_failed: bool) -> Vec<Transport> {
        Vec::new()
    }
}
