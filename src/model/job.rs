//! Where the ranks run, and on what software.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{abridged, joined, numbered};
use crate::units::{Bytes, Rank};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub hosts: Vec<Host>,
    /// Indexed by rank.
    pub ranks: Vec<RankInfo>,
    /// Each distinct set of versions and settings; a healthy job has one.
    pub software: Vec<Software>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub name: String,
    pub cpu_model: Option<String>,
    pub sockets: Option<usize>,
    pub numa_nodes: Vec<NumaNode>,
    pub memory_bytes: Option<Bytes>,
    /// The cores' worth of time that the first rank's cgroup may use.
    pub cpu_quota_cores: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NumaNode {
    pub id: usize,
    pub cores: Vec<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RankInfo {
    /// An index into `hosts`.
    pub host: usize,
    /// An index into `software`.
    pub software: usize,
    pub pid: Option<u32>,
    /// The logical CPUs in its affinity mask.
    pub cores: Vec<usize>,
    pub numa_nodes: Vec<usize>,
    /// Whether its watchdog's reports can reach the profile, so that silence from it means something.
    pub watched: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Software {
    pub mpi: Option<String>,
    /// Tuning variables only, never the whole environment.
    pub variables: BTreeMap<String, String>,
}

impl Software {
    pub fn versions(&self) -> String {
        joined(&self.mpi, ", ")
    }
}

impl Job {
    /// Each host's ranks, indexed by host.
    pub fn ranks_by_host(&self) -> Vec<Vec<Rank>> {
        let mut ranks = vec![Vec::new(); self.hosts.len()];
        for (rank, info) in self.ranks.iter().enumerate() {
            ranks[info.host].push(rank);
        }
        ranks
    }

    pub fn host_name(&self, rank: Rank) -> Option<&str> {
        Some(&self.hosts[self.ranks.get(rank)?.host].name)
    }

    pub fn host_names(&self, ranks: &[Rank]) -> Vec<String> {
        let names: BTreeSet<&str> = ranks.iter().filter_map(|&rank| self.host_name(rank)).collect();
        names.into_iter().map(String::from).collect()
    }

    /// `ranks 2-3 on node7`.
    pub fn locate(&self, ranks: &[Rank]) -> String {
        match self.host_names(ranks).as_slice() {
            [] => numbered("rank", ranks),
            hosts => format!("{} on {}", numbered("rank", ranks), abridged(hosts)),
        }
    }

    pub fn is_consistent(&self) -> bool {
        self.ranks.iter().all(|rank| rank.host < self.hosts.len() && rank.software < self.software.len())
    }
}
