//! The ranks tell rank 0 where they run, and learn who shares their host.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::group::{self, Group};
use crate::model::{Host, Job, RankInfo, Software};
use crate::probe::{self, System};
use crate::units::Rank;

/// What every rank knows of the job's layout.
#[derive(Serialize, Deserialize)]
pub struct Neighbourhood {
    /// Each rank's host, numbered in order of first appearance.
    pub host_of: Vec<usize>,
}

impl Neighbourhood {
    pub fn ranks_beside(&self, rank: Rank) -> Vec<Rank> {
        (0..self.host_of.len()).filter(|&other| self.host_of[other] == self.host_of[rank]).collect()
    }
}

/// Every rank calls this. Only rank 0 gets the job.
pub fn introduce(group: &Group, watched: bool) -> (Option<Job>, Neighbourhood) {
    let system = System::local();
    let mut numbers = HashMap::new();
    let number = |name: String| {
        let next = numbers.len();
        *numbers.entry(name).or_insert(next)
    };
    let numbered = Neighbourhood { host_of: group.gather(&System::host_name()).into_iter().map(number).collect() };
    let neighbourhood = group.share((group.rank == 0).then_some(&numbered));

    let cores = probe::allowed_cores();
    let numa_nodes = system.numa_nodes().into_iter().filter(|node| node.cores.iter().any(|core| cores.contains(core)));
    let info = RankInfo {
        host: neighbourhood.host_of[group.rank],
        software: 0,
        pid: Some(std::process::id()),
        numa_nodes: numa_nodes.map(|node| node.id).collect(),
        cores,
        watched,
    };
    let host: Option<Host> = (neighbourhood.ranks_beside(group.rank)[0] == group.rank).then(|| system.host());
    let software = Software { mpi: Some(group::library()), variables: probe::tuning_variables() };

    let mut job = Job::default();
    for (mut info, host, software) in group.gather(&(info, host, software)) {
        info.software = job.software.iter().position(|known| *known == software).unwrap_or(job.software.len());
        if info.software == job.software.len() {
            job.software.push(software);
        }
        job.hosts.extend(host);
        job.ranks.push(info);
    }
    ((group.rank == 0).then_some(job), neighbourhood)
}
