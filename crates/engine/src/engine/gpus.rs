//! A rank's GPU side: what it has, and the backends that this allows.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::gpu_report::GpuReport;
use crate::backend::{
    Comm, DeviceMemory, Finish, GpuDot, GpuKernel, HostTransfer, Kernel, Nccl, Offer, Runner, Storage,
};
use crate::error::Error;
use crate::gpu::{self, Device, Monitor, NcclLog, Sampler, nccl, nccl_plugins};
use crate::model::{Backend, Gpu, GpuReading, Memory, Transport, Vendor};
use crate::probe::{Launched, System};
use crate::units::{Bytes, Rank};
use crate::wire::RankConfig;

/// One rank's GPU, its collective library and its monitor, where it has them.
pub struct Gpus {
    /// `None` until the rank knows its number on its host.
    device: Option<Result<Rc<Device>, Error>>,
    nccl: Result<nccl::Library, Error>,
    monitor: Option<Monitor>,
    sampler: Option<Sampler>,
    log: Option<NcclLog>,
    has_looked_for_tuner: bool,
    /// Until it has been told.
    tuner: Option<Transport>,
    force_mpi_cuda: bool,
    telemetry: bool,
}

impl Gpus {
    /// Call this before any thread starts, and before `MPI_Init`: without a CUDA context by then, Open MPI 5
    /// silently drops its CUDA IPC transport.
    pub fn before_mpi(config: &RankConfig) -> Self {
        let backends = config.plan.as_ref().map(|plan| &plan.backends);
        let may_need = |wanted: fn(&Backend) -> bool| {
            backends.is_some_and(|named| config.stay || named.is_empty() || named.iter().any(wanted))
        };
        let needs_nccl = may_need(|&backend| backend.is_nccl());
        let log = needs_nccl.then(NcclLog::capture).flatten();
        needs_nccl.then(nccl_plugins::offer_profiler);
        let unwanted = Error::Unavailable("the job was started without GPU backends".into());
        let present = if may_need(|backend| backend.memory() == Memory::Gpu) {
            gpu::count_devices(backends.and_then(|named| Vendor::implied_by(named))).map(drop)
        } else {
            Err(unwanted.clone())
        };
        let find_nccl = |()| {
            if needs_nccl {
                nccl::Library::find(gpu::vendor().unwrap_or_default(), config.nccl_library.as_deref())
            } else {
                Err(unwanted)
            }
        };
        Self {
            nccl: present.clone().and_then(find_nccl),
            monitor: present.is_ok().then(|| Monitor::open(gpu::vendor()).ok()).flatten(),
            device: match present {
                Ok(()) => Launched::local_rank().map(|local_rank| Device::open(local_rank).map(Rc::new)),
                Err(error) => Some(Err(error)),
            },
            sampler: None,
            log,
            has_looked_for_tuner: false,
            tuner: None,
            force_mpi_cuda: config.force_mpi_cuda,
            telemetry: config.telemetry,
        }
    }

    /// Takes a GPU now, if the launcher did not say which.
    pub fn report(&mut self, local_rank: usize, system: &System) -> GpuReport {
        let opened = self.device.get_or_insert_with(|| Device::open(local_rank).map(Rc::new)).as_ref();
        // No driver and no device are the marks of a host without GPUs. Anything else is a fault.
        let error = opened.err().filter(|error| !matches!(error, Error::Unavailable(_))).map(ToString::to_string);
        let device = opened.ok();
        let mut visible: Vec<Gpu> = self.monitor.iter().flat_map(|monitor| monitor.gpus(system)).collect();
        if let Some(device) = device {
            // A host's first rank reports for all; under a scheduler each rank may see only its own.
            visible.retain(|gpu| local_rank == 0 || gpu.pci.address == device.identity.pci_address);
            if visible.iter().all(|gpu| gpu.pci.address != device.identity.pci_address) {
                let memory_bytes = device.memory().ok().map(|(_, total)| total);
                visible.push(Gpu {
                    name: device.identity.name.clone(),
                    vendor: device.vendor,
                    memory_bytes,
                    pci: system.pci(&device.identity.pci_address),
                    ..Gpu::default()
                });
            }
            // NVML describes the whole GPU, of which a MIG instance has only a slice.
            for gpu in visible
                .iter_mut()
                .filter(|gpu| gpu.pci.address == device.identity.pci_address && device.identity.name.contains("MIG"))
            {
                (gpu.name, gpu.memory_bytes) =
                    (device.identity.name.clone(), device.memory().ok().map(|(_, total)| total));
            }
        }
        GpuReport {
            visible,
            error,
            own: device.map(|device| (device.identity.pci_address.clone(), device.identity.uuid.clone())),
            collectives: gpu::vendor().zip(self.nccl.as_ref().ok().map(|library| library.version.clone())),
            driver: self.monitor.as_ref().and_then(Monitor::driver_version),
        }
    }

    fn device(&self) -> Result<Rc<Device>, Error> {
        self.device.clone().expect("the GPU is taken when the job is discovered")
    }

    fn gpu_aware_mpi(&self, comm: &Comm, backend: Backend) -> Offer {
        let vendor = self.device()?.vendor;
        if comm.claims_gpu_support(vendor) != Some(true) && !self.force_mpi_cuda {
            let (library, platform) = (comm.library(), vendor.platform());
            return Err(Error::Unavailable(format!(
                "{library} does not say that it is {platform}-aware; use host-transfer, or --force-mpi-cuda to try anyway"
            )));
        }
        Ok(comm.runner(backend))
    }

    fn collectives(&self, comm: &Comm, backend: Backend) -> Result<Nccl, Error> {
        let device = self.device()?;
        let (vendor, own) = (device.vendor, device.vendor.backend());
        if backend != own {
            return Err(Error::Unavailable(format!("the GPUs are {vendor}'s: use --backend {own}")));
        }
        Nccl::new(comm, self.nccl.clone()?, device)
    }

    pub fn backends(&self, comm: &Comm) -> Vec<(Backend, Offer)> {
        fn offer(runner: Result<impl Runner + 'static, Error>) -> Offer {
            Ok(Box::new(runner?))
        }
        let dot = self.device().and_then(|device| GpuDot::new(comm, device));
        let finishing = |finish| offer(dot.as_ref().map(|dot| dot.finishing(finish)).map_err(Error::clone));
        vec![
            (Backend::Nccl, offer(self.collectives(comm, Backend::Nccl))),
            (Backend::Rccl, offer(self.collectives(comm, Backend::Rccl))),
            (Backend::MpiCuda, self.gpu_aware_mpi(comm, Backend::MpiCuda)),
            (Backend::MpiCudaNonblocking, self.gpu_aware_mpi(comm, Backend::MpiCudaNonblocking)),
            (Backend::MpiRocm, self.gpu_aware_mpi(comm, Backend::MpiRocm)),
            (Backend::MpiRocmNonblocking, self.gpu_aware_mpi(comm, Backend::MpiRocmNonblocking)),
            (Backend::HostTransfer, offer(self.device().and_then(|device| HostTransfer::new(comm, device)))),
            (Backend::Gpu, finishing(Finish::OnDevice)),
            (Backend::GpuHostSum, finishing(Finish::OnHost)),
        ]
    }

    pub fn storage(&self) -> Option<Box<dyn Storage>> {
        Some(Box::new(DeviceMemory::new(self.device().ok()?)))
    }

    pub fn kernel(&self) -> Result<Box<dyn Kernel>, Error> {
        Ok(Box::new(GpuKernel::new(self.device()?)?))
    }

    pub fn free_memory(&self) -> Option<Bytes> {
        self.device().ok()?.memory().ok().map(|(free, _)| free)
    }

    /// `gpus` are (index in the job, PCI address).
    pub fn start_sampling(&mut self, gpus: Vec<(usize, String)>) {
        self.sampler = self.monitor.as_ref().filter(|_| self.telemetry).map(|monitor| monitor.sample(gpus));
    }

    pub fn readings(&self) -> BTreeMap<usize, GpuReading> {
        self.sampler.as_ref().map(Sampler::take).unwrap_or_default()
    }

    /// NCCL's next calls are on the communicator of these ranks.
    pub fn follow(&mut self, members: &[Rank]) {
        if let Some(log) = &mut self.log {
            log.follow(members);
        }
    }

    /// Starts or stops NCCL's naming of its algorithms, where it can. Stopping returns the last that it named.
    pub fn name_algorithms(&mut self, is_wanted: bool) -> Option<String> {
        // By its first collective, NCCL has loaded its plugins.
        if !std::mem::replace(&mut self.has_looked_for_tuner, true) {
            self.tuner = nccl_plugins::loaded_tuner().map(|file| Transport::of_tuner(System::host_name(), &file));
        }
        nccl_plugins::name_algorithms(is_wanted)
    }

    pub fn transports(&mut self, has_failed: bool) -> Vec<Transport> {
        let logged = self.log.as_mut().map(|log| log.read(has_failed)).unwrap_or_default();
        logged.into_iter().chain(self.tuner.take()).collect()
    }
}
