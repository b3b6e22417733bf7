//! A rank's backends and their buffers.

use std::collections::BTreeMap;

use super::introduce::Neighbourhood;
use crate::backend::{Collectives, Completion, Fault, HostMemory, Mpi, Unsupported, Workspace};
use crate::group::Group;
use crate::model::{Backend, Memory, Task};
use crate::probe::System;
use crate::units::Bytes;

/// A rank holds a send and a receive buffer, and the library may take as much again as either for scratch.
const COPIES: u64 = 3;

pub struct Toolbox {
    ranks: usize,
    ranks_on_host: usize,
    backends: BTreeMap<Backend, Box<dyn Collectives>>,
    workspaces: BTreeMap<Memory, Workspace>,
}

impl Toolbox {
    pub fn new(group: &Group, neighbourhood: &Neighbourhood) -> Self {
        let mpi = |completion| Box::new(Mpi::new(group, completion)) as Box<dyn Collectives>;
        Self {
            ranks: group.size,
            ranks_on_host: neighbourhood.ranks_beside(group.rank).len(),
            backends: [
                (Backend::Mpi, mpi(Completion::Blocking)),
                (Backend::MpiNonblocking, mpi(Completion::Nonblocking)),
            ]
            .into(),
            workspaces: [(Memory::Host, Workspace::new(Box::<HostMemory>::default(), group.rank, group.size))].into(),
        }
    }

    pub fn support(&self, task: &Task) -> Result<Option<&'static str>, Unsupported> {
        self.backends[&task.backend].support(task, self.ranks)
    }

    /// The largest size that this rank has room for.
    pub fn room(&self, memory: Memory) -> Bytes {
        let free = System::local().available_memory().map_or(u64::MAX, |free| free.0 / self.ranks_on_host as u64);
        Bytes(free / COPIES).max(self.workspaces[&memory].capacity())
    }

    pub fn reserve(&mut self, memory: Memory, size: Bytes) -> Result<(), Fault> {
        self.workspaces.get_mut(&memory).expect("only usable memory is reserved").reserve(size)
    }

    pub fn tools(&mut self, backend: Backend) -> (&mut dyn Collectives, &mut Workspace) {
        let tools = self.backends.get_mut(&backend).zip(self.workspaces.get_mut(&backend.memory()));
        let (backend, workspace) = tools.expect("only usable backends are planned");
        (backend.as_mut(), workspace)
    }
}
