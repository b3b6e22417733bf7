//! A rank's backends and their buffers.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::discover::LocalLayout;
use super::gpus::Gpus;
use super::group::Group;
use crate::backend::{Comm, CpuDot, CpuKernel, HostMemory, Kernel, Offer, Ring, Runner, Storage, Support, Workspace};
use crate::error::Error;
use crate::model::{Backend, Communicator, Memory, Registration, Split, Task, Timing, in_host_order};
use crate::probe::System;
use crate::units::{Bytes, GIB};

/// Every backend that one rank could run, and the buffers that they share.
pub struct Backends {
    world: Comm,
    host_of: Vec<usize>,
    ranks_on_host: usize,
    ranks_on_gpu: usize,
    /// Only of the splits in which this rank has a part.
    groups: BTreeMap<Split, Group>,
    latest_split: Split,
    /// Before the runners, so that they are deregistered while their communicators live.
    registered: BTreeMap<(Split, Registration), Workspace>,
    runners: BTreeMap<(Split, Backend), Offer>,
    /// Those of tasks with forced algorithms, by their variant.
    forced: BTreeMap<(Split, Option<String>), Box<dyn Runner>>,
    workspaces: BTreeMap<Memory, Workspace>,
    kernels: BTreeMap<Memory, Box<dyn Kernel>>,
    reserved: BTreeMap<Backend, Bytes>,
    pub gpus: Gpus,
}

/// What one task runs with.
pub struct Equipment<'a> {
    pub runner: &'a mut dyn Runner,
    pub workspace: &'a mut Workspace,
    /// For an overlapped task.
    pub kernel: Option<&'a mut Box<dyn Kernel>>,
}

impl Backends {
    pub fn new(comm: &Comm, layout: &LocalLayout, gpus: Gpus) -> Self {
        let storages =
            [(Memory::Host, Some(Box::<HostMemory>::default() as Box<dyn Storage>)), (Memory::Gpu, gpus.storage())];
        let workspace =
            |(memory, storage): (Memory, Option<_>)| Some((memory, Workspace::new(storage?, comm.rank(), comm.size())));
        let whole = Split::world(comm.size());
        let mut backends = Self {
            world: comm.clone(),
            host_of: layout.host_of.clone(),
            ranks_on_host: layout.ranks_on_host,
            ranks_on_gpu: layout.resources.ranks_on_gpu,
            groups: BTreeMap::new(),
            latest_split: whole,
            registered: BTreeMap::new(),
            runners: [((whole, Backend::Cpu), Ok(Box::new(CpuDot::new(comm, layout.own_cores())) as Box<dyn Runner>))]
                .into(),
            workspaces: storages.into_iter().filter_map(workspace).collect(),
            kernels: BTreeMap::new(),
            forced: BTreeMap::new(),
            reserved: BTreeMap::new(),
            gpus,
        };
        backends.add_group(whole, Group::whole(comm));
        backends
    }

    /// Every rank calls this, once for each split.
    pub fn split(&mut self, split: Split, communicators: &[Communicator]) {
        if let Some(group) = Group::join(&self.world, communicators) {
            self.add_group(split, group);
        }
    }

    fn add_group(&mut self, split: Split, group: Group) {
        let (comm, host_of) = (&group.own, group.members.iter().map(|&rank| self.host_of[rank]).collect::<Vec<_>>());
        let on_host: [(Backend, Offer); 3] = [
            (Backend::Mpi, Ok(comm.runner(Backend::Mpi))),
            (Backend::MpiNonblocking, Ok(comm.runner(Backend::MpiNonblocking))),
            (Backend::Ring, Ok(Box::new(Ring::new(comm, in_host_order(&host_of))))),
        ];
        let offers = on_host.into_iter().chain(self.gpus.backends(comm));
        self.runners.extend(offers.map(|(backend, offer)| ((split, backend), offer)));
        self.groups.insert(split, group);
    }

    /// `None` where this rank sits the task out.
    pub fn group(&self, task: &Task) -> Option<&Group> {
        self.groups.get(&task.key.split())
    }

    /// The backends that this rank cannot run, and why.
    pub fn unavailable(&self) -> Vec<(Backend, String)> {
        self.runners
            .iter()
            .filter_map(|(&(_, backend), offer)| Some((backend, offer.as_ref().err()?.to_string())))
            .collect()
    }

    /// It is asked before the job is split, and the answer is the same for any communicator.
    pub fn support(&self, task: &Task) -> Support {
        let offer = &self.runners[&(Split::world(self.world.size()), task.backend)];
        offer.as_ref().expect("only usable backends are planned").support(task)
    }

    /// The largest buffer that this rank has room for, and the memory that limits it.
    pub fn capacity(&self, backend: Backend) -> (Bytes, Memory) {
        // A backend holds two buffers, MPI may take a third for scratch, and several backends share the host.
        let host_copies = match backend {
            Backend::Nccl
            | Backend::Rccl
            | Backend::MpiCuda
            | Backend::MpiCudaNonblocking
            | Backend::MpiRocm
            | Backend::MpiRocmNonblocking => None,
            Backend::Mpi | Backend::MpiNonblocking | Backend::Ring => Some(4),
            Backend::HostTransfer | Backend::Cpu | Backend::Gpu | Backend::GpuHostSum => Some(8),
        };
        let on_host = host_copies.zip(System::local().available_memory());
        let on_host = on_host.map(|(copies, free)| (Bytes(free.0 / self.ranks_on_host as u64 / copies), Memory::Host));
        // Some is left for NCCL's own buffers. Ours are freed before larger ones are taken.
        let on_gpu = self.gpus.free_memory().filter(|_| backend.memory() == Memory::Gpu).map(|free| {
            let usable = (free.0 - (free.0 / 8).min(4 * GIB)) / self.ranks_on_gpu as u64;
            (Bytes(usable / 2 + self.workspaces[&Memory::Gpu].capacity().0), Memory::Gpu)
        });
        let (capacity, limit) = on_host.into_iter().chain(on_gpu).min().unwrap_or((Bytes(u64::MAX), Memory::Host));
        (capacity.max(self.reserved.get(&backend).copied().unwrap_or_default()), limit)
    }

    /// Gets ready for this task, and for every smaller one.
    pub fn reserve(&mut self, task: &Task) -> Result<(), Error> {
        let (split, size, memory) = (task.key.split(), task.buffer_bytes(), task.backend.memory());
        self.turn_to(split);
        if !task.forced.is_empty()
            && let Entry::Vacant(entry) = self.forced.entry((split, task.key.variant.clone()))
        {
            entry.insert(self.groups[&split].own.copy_with(&task.forced)?.runner(task.backend));
        }
        let runner = self.runners.get_mut(&(split, task.backend)).expect("the rank is a member");
        let runner = runner.as_mut().map_err(|error| error.clone())?;
        if let Some(registration) = task.key.registration
            && let Entry::Vacant(entry) = self.registered.entry((split, registration))
        {
            entry.insert(Workspace::new(runner.registered_storage(registration)?, 0, 1));
        }
        let Equipment { runner, workspace, .. } = self.equipment(task);
        runner.reserve(workspace, size)?;
        if task.key.timing == Timing::Overlapped
            && let Entry::Vacant(entry) = self.kernels.entry(memory)
        {
            entry.insert(if memory == Memory::Host { Box::<CpuKernel>::default() } else { self.gpus.kernel()? });
        }
        self.reserved.entry(task.backend).and_modify(|reserved| *reserved = size.max(*reserved)).or_insert(size);
        Ok(())
    }

    pub fn equipment(&mut self, task: &Task) -> Equipment<'_> {
        let (split, memory) = (task.key.split(), task.backend.memory());
        self.turn_to(split);
        let usual = self.runners.get_mut(&(split, task.backend)).and_then(|offer| offer.as_mut().ok());
        let runner =
            if task.forced.is_empty() { usual } else { self.forced.get_mut(&(split, task.key.variant.clone())) };
        let workspace = match task.key.registration {
            Some(registration) => self.registered.get_mut(&(split, registration)),
            None => self.workspaces.get_mut(&memory),
        };
        let (runner, workspace) = runner.zip(workspace).expect("only usable backends are planned");
        let comm = &self.groups[&split].own;
        workspace.serve(comm.rank(), comm.size());
        Equipment { runner: runner.as_mut(), workspace, kernel: self.kernels.get_mut(&memory) }
    }

    fn turn_to(&mut self, split: Split) {
        if std::mem::replace(&mut self.latest_split, split) != split {
            self.gpus.follow(&self.groups[&split].members);
        }
    }
}
