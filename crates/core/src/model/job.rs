//! Where the ranks run, and on what software.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Gpu, Memory, Nic, NicKind, Vendor};
use crate::text::{abridged, counted, joined, numbered};
use crate::units::{Bytes, Rank};

/// The hosts, ranks, GPUs and software of one launch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub hosts: Vec<Host>,
    /// Indexed by rank.
    pub ranks: Vec<RankInfo>,
    /// Every GPU that any rank can see, in order of host and PCI address.
    pub gpus: Vec<Gpu>,
    /// Each distinct set of versions and settings; a healthy job has one.
    pub software: Vec<Software>,
    /// The scheduler's name for the job, where one started it.
    pub scheduler_job_id: Option<String>,
}

/// One machine, as its first rank saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub name: String,
    /// Slurm's name for the node, which need not be its host name.
    pub scheduler_name: Option<String>,
    pub cpu_model: Option<String>,
    pub sockets: Option<usize>,
    pub numa_nodes: Vec<NumaNode>,
    pub memory_bytes: Option<Bytes>,
    /// The cores' worth of time that the first rank's cgroup may use.
    pub cpu_quota_cores: Option<f64>,
    /// The size of `/dev/shm`.
    pub shared_memory_bytes: Option<Bytes>,
    /// The first rank's memlock limit; null where there is none.
    pub locked_memory_limit_bytes: Option<Bytes>,
    pub nics: Vec<Nic>,
    /// How MPI carried a message between two of its ranks, and one from another host.
    pub mpi_within_host: Option<MpiTransport>,
    pub mpi_across_hosts: Option<MpiTransport>,
}

/// The way that a test message came.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MpiTransport {
    /// Such as `shared memory`, `UCX` or `TCP (libfabric tcp)`.
    pub via: String,
    /// Whether the rank's TCP sockets counted its bytes.
    pub is_tcp: bool,
}

/// The logical CPUs that share one memory controller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NumaNode {
    pub id: usize,
    pub cores: Vec<usize>,
}

/// Where one rank runs.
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
    /// An index into `gpus`.
    pub gpu: Option<usize>,
    /// Tells apart the MIG instances of one GPU.
    pub gpu_uuid: Option<String>,
    /// Why CUDA or HIP did not start, where that is not for want of a driver or a device.
    pub gpu_error: Option<String>,
    /// Whether its watchdog's reports can reach the profile, so that silence from it means something.
    pub watched: bool,
}

/// The library versions and settings that a rank runs with.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Software {
    pub mpi: Option<String>,
    /// The file that MPI was loaded from.
    pub mpi_path: Option<String>,
    pub nccl: Option<String>,
    #[serde(default)]
    pub rccl: Option<String>,
    pub gpu_driver: Option<String>,
    /// Tuning variables only, never the whole environment.
    pub variables: BTreeMap<String, String>,
}

impl Software {
    /// The version of NCCL, or of RCCL.
    pub fn collectives_version(&self) -> Option<&str> {
        self.nccl.as_deref().or(self.rccl.as_deref())
    }

    pub fn versions(&self) -> String {
        let named = |name: &str, version: &Option<String>| version.as_ref().map(|version| format!("{name} {version}"));
        joined(
            [self.mpi.clone(), named("NCCL", &self.nccl), named("RCCL", &self.rccl), named("driver", &self.gpu_driver)]
                .into_iter()
                .flatten(),
            ", ",
        )
    }
}

impl Host {
    /// The ports that a job could use side by side: the largest set of like RDMA ports, or else of like Ethernet ones.
    pub fn fabric_ports(&self) -> Vec<&Nic> {
        let up = || self.nics.iter().filter(|nic| nic.is_up);
        let alike = |nic: &Nic| -> Vec<&Nic> {
            up().filter(|other| (other.kind, other.rate_megabits) == (nic.kind, nic.rate_megabits)).collect()
        };
        let merit = |nic: &&Nic| {
            // Ethernet ports seldom add up, so the fastest counts however many slower ones there are.
            let count = if nic.kind == NicKind::Ethernet { 1 } else { alike(nic).len() as u64 };
            nic.rate_megabits.map(|megabits| (nic.kind != NicKind::Ethernet, megabits.saturating_mul(count)))
        };
        up().max_by_key(merit).map(alike).unwrap_or_default()
    }
}

impl Host {
    /// In place of the name of a host that nothing tells.
    pub const UNKNOWN: &str = "unknown";
}

impl Job {
    /// Who made its GPUs.
    pub fn vendor(&self) -> Vendor {
        self.gpus.first().map(|gpu| gpu.vendor).unwrap_or_default()
    }

    /// Indexed by rank. NCCL keeps NVLink within hosts if any rank's GPU has no domain, or if it is told to.
    pub fn nvlink_domains(&self) -> Option<Vec<&str>> {
        let domain = |(rank, info): (Rank, &RankInfo)| {
            let is_off =
                ["NCCL_MNNVL_ENABLE", "NCCL_CUMEM_ENABLE"].iter().any(|name| self.variable_of(rank, name) == Some("0"));
            self.gpus.get(info.gpu?)?.nvlink_domain.as_deref().filter(|_| !is_off)
        };
        self.ranks.iter().enumerate().map(domain).collect()
    }

    /// Indexed by rank: a number for what a message from this memory can reach without the network. That is its host or, for
    /// GPU memory, its NVLink domain.
    pub fn islands(&self, memory: Memory) -> Vec<usize> {
        let Some(domains) = self.nvlink_domains().filter(|_| memory == Memory::Gpu) else {
            return self.ranks.iter().map(|info| info.host).collect();
        };
        let mut numbers = BTreeMap::new();
        let number = |domain| {
            let next = numbers.len();
            *numbers.entry(domain).or_insert(next)
        };
        domains.into_iter().map(number).collect()
    }

    /// Whether its ranks are on more than one of those islands.
    pub fn needs_network(&self, memory: Memory) -> bool {
        let domains = self.nvlink_domains().filter(|domains| memory == Memory::Gpu && !domains.is_empty());
        self.hosts.len() > 1 && domains.is_none_or(|domains| domains.iter().any(|domain| *domain != domains[0]))
    }

    fn variable_of(&self, rank: Rank, name: &str) -> Option<&str> {
        self.software.get(self.ranks[rank].software)?.variables.get(name).map(String::as_str)
    }

    /// How many nodes NCCL counts for a communicator of these ranks.
    pub fn nccl_nodes(&self, ranks: &[Rank]) -> usize {
        let domains = self.nvlink_domains();
        let node = |&rank: &Rank| {
            domains.as_ref().map(|all| all[rank]).or(self.variable_of(rank, "NCCL_HOSTID")).or(self.host_name(rank))
        };
        ranks.iter().map(node).collect::<BTreeSet<_>>().len()
    }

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
            [only] if only == Host::UNKNOWN => numbered("rank", ranks),
            hosts => format!("{} on {}", numbered("rank", ranks), abridged(hosts)),
        }
    }

    /// `rank 2 on n3: computing; ranks 0-1 on n1: in MPI_Barrier`. Ranks of which the same is said come together, the fewest first.
    pub fn ranks_by_words(&self, said: impl Iterator<Item = (Rank, String)>) -> String {
        const MAX_CLAUSES: usize = 6;
        let mut alike: BTreeMap<String, Vec<Rank>> = BTreeMap::new();
        said.for_each(|(rank, words)| alike.entry(words).or_default().push(rank));
        let mut clauses = Vec::from_iter(alike);
        clauses.iter_mut().for_each(|(_, ranks)| ranks.sort_unstable());
        clauses.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
        let untold: usize = clauses.iter().skip(MAX_CLAUSES).map(|(_, ranks)| ranks.len()).sum();
        let told = clauses.iter().take(MAX_CLAUSES).map(|(words, ranks)| format!("{}: {words}", self.locate(ranks)));
        joined(told.chain((untold > 0).then(|| format!("and {}", counted(untold, "other rank")))), "; ")
    }

    pub fn is_consistent(&self) -> bool {
        let is_known = |rank: &RankInfo| {
            rank.host < self.hosts.len()
                && rank.software < self.software.len()
                && rank.gpu.is_none_or(|gpu| gpu < self.gpus.len())
        };
        self.ranks.iter().all(is_known)
            && self.gpus.iter().all(|gpu| gpu.host < self.hosts.len())
            && self.gpus.is_sorted_by_key(|gpu| gpu.host)
    }

    /// `shared memory within a host, UCX across hosts`, or nothing where that is not known.
    pub fn mpi_transports(&self) -> String {
        let class = |words: &str, of: fn(&Host) -> Option<&MpiTransport>| {
            let names: BTreeSet<&str> =
                self.hosts.iter().filter_map(of).map(|transport| transport.via.as_str()).collect();
            (!names.is_empty()).then(|| format!("{} {words}", joined(names, " or ")))
        };
        let classes = [
            class("within a host", |host| host.mpi_within_host.as_ref()),
            class("across hosts", |host| host.mpi_across_hosts.as_ref()),
        ];
        joined(classes.into_iter().flatten(), ", ")
    }

    /// `3 node7`, for a table's cell or an axis.
    pub fn rank_label(&self, rank: Rank) -> String {
        format!("{rank} {}", self.host_name(rank).unwrap_or_default())
    }

    /// The indices of one host's GPUs.
    pub fn gpus_of(&self, host: usize) -> std::ops::Range<usize> {
        self.gpus.partition_point(|gpu| gpu.host < host)..self.gpus.partition_point(|gpu| gpu.host <= host)
    }

    /// `GPU 3 of node7`.
    pub fn gpu_name(&self, gpu: usize) -> String {
        format!("GPU {} of {}", self.gpus[gpu].index, self.hosts[self.gpus[gpu].host].name)
    }

    pub fn ranks_in_host_order(&self) -> Vec<Rank> {
        in_host_order(&self.ranks.iter().map(|rank| rank.host).collect::<Vec<_>>())
    }

    /// Each set of ranks that have the same cores of one host.
    pub fn ranks_by_mask(&self) -> Vec<Vec<Rank>> {
        let mut users: BTreeMap<(usize, &[usize]), Vec<Rank>> = BTreeMap::new();
        for (rank, info) in self.ranks.iter().enumerate() {
            users.entry((info.host, &info.cores)).or_default().push(rank);
        }
        users.into_values().collect()
    }

    /// Each set of ranks that share one GPU.
    pub fn gpu_sharers(&self) -> Vec<Vec<Rank>> {
        let mut users: BTreeMap<&str, Vec<Rank>> = BTreeMap::new();
        for (rank, info) in self.ranks.iter().enumerate() {
            if let Some(uuid) = &info.gpu_uuid {
                users.entry(uuid).or_default().push(rank);
            }
        }
        let mut sharers: Vec<Vec<Rank>> = users.into_values().filter(|ranks| ranks.len() > 1).collect();
        sharers.sort();
        sharers
    }
}

/// The ranks with each host's together, so that a ring through them leaves each host once.
pub fn in_host_order(host_of: &[usize]) -> Vec<Rank> {
    let mut ranks: Vec<Rank> = (0..host_of.len()).collect();
    ranks.sort_by_key(|&rank| host_of[rank]);
    ranks
}
