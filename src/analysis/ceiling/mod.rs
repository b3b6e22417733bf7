//! "Is this number good?": the slowest link that a collective must cross.

mod groups;

use std::collections::{BTreeMap, HashMap};

use crate::collective::Collective;
use crate::model::{Gpu, Host, Job, Launch, Link, LinkMatrix, Memory, NicKind, NvLink, Route};
use crate::text::counted;
use crate::units::{Bandwidth, Bytes, MIB};

/// A shorter message does not fill a link.
const SHORTEST_MESSAGE: Bytes = Bytes(MIB);
/// GB/s in each direction of one lane, by PCIe generation, after line coding.
const PCIE_LANE: [f64; 6] = [0.25, 0.5, 0.985, 1.969, 3.938, 7.563];

/// The bus bandwidth that the hardware allows.
#[derive(Clone)]
pub struct Ceiling {
    pub rate: Bandwidth,
    /// What one rank can send to one peer. A ring uses all of a host's ports or a GPU's links, and one pair does not.
    one_pair: Bandwidth,
    /// All the ports of a host or an NVLink domain. A ring can be slower than this, where NVLink limits it.
    way_out: Bandwidth,
    /// Where it comes from, and what it assumes.
    basis: String,
}

impl Ceiling {
    fn of_one_link(rate: Bandwidth, basis: String) -> Self {
        Self { rate, one_pair: rate, way_out: rate, basis }
    }

    /// The ceiling of a ring, narrowed for a collective whose traffic goes another way. An NVLink domain counts as one host.
    pub fn for_collective(&self, collective: Collective, ranks: usize, hosts: usize) -> Self {
        let (ranks, on_host) = (ranks as f64, ranks as f64 / hosts.max(1) as f64);
        // busbw counts the blocks for all other ranks, and only those for other hosts cross the network.
        let over_network = |rate: f64| Bandwidth(rate * (ranks - 1.0) / (ranks - on_host));
        let (rate, why) = match collective {
            Collective::SendRecv => (self.one_pair, "send-recv has one peer, and so one path"),
            Collective::AllToAll if hosts > 1 => {
                let rate = over_network(self.way_out.0 / on_host).0;
                let is_limited_by_nvlink = self.rate.0 < self.way_out.0.min(rate);
                (
                    if is_limited_by_nvlink { self.rate } else { Bandwidth(rate) },
                    "in all-to-all, the ranks share the ports",
                )
            }
            Collective::Gather | Collective::Scatter if hosts > 1 => {
                (over_network(self.one_pair.0), "the root has one port, and its neighbours need none")
            }
            _ => return self.clone(),
        };
        let basis = if rate == self.rate {
            self.basis.clone()
        } else {
            format!("derived from {}, {}: {why}", self.rate, self.basis)
        };
        Self { rate, basis, ..*self }
    }

    /// The basis and, where the peak is clearly above the ceiling, how that can be.
    pub fn explanation(&self, peak: Option<Bandwidth>) -> String {
        if peak.is_some_and(|peak| peak.0 > 1.1 * self.rate.0) {
            return format!("{}; caches, bursts and switches that reduce can beat it", self.basis);
        }
        self.basis.clone()
    }

    /// Goes by the links of the sweep nearest to `run`.
    pub fn of(launch: &Launch, memory: Memory, run: u32) -> Option<Self> {
        let job = &launch.job;
        // One pair uses one port, and would understate a collective that uses several.
        let (needs_network, has_domains) =
            (job.needs_network(memory), job.nvlink_domains().is_some() && memory == Memory::Gpu);
        let is_multi_rail = needs_network && (has_domains || job.hosts.iter().all(|host| ports(host).len() > 1));
        // So does one pair of GPUs, whose send gets only some of the NVLinks, or of NCCL's channels over them.
        let has_nvlink = !needs_network && used_gpus(job, memory).is_some_and(|gpus| are_joined(&gpus));
        let rated = || if needs_network { rated_network(job, memory) } else { rated_gpus(&used_gpus(job, memory)?) };
        if job.ranks.len() < 2 {
            None
        } else if is_multi_rail || has_nvlink {
            rated().or_else(|| measured(launch, memory, run, slowest_hop))
        } else {
            measured(launch, memory, run, slowest_hop).or_else(rated)
        }
    }
}

/// Of several backends' links the fastest count, as they come closest to the hardware.
fn measured(
    launch: &Launch,
    memory: Memory,
    run: u32,
    of_matrix: impl Fn(&LinkMatrix) -> Option<Ceiling>,
) -> Option<Ceiling> {
    let usable = launch.planned_links().filter(|matrix| {
        // host-transfer's links say nothing of what joins the GPUs.
        let is_direct = matrix.backend.known().is_none_or(|backend| backend.message_memory() == memory);
        is_direct && matrix.settled && matrix.memory == memory && matrix.bytes >= SHORTEST_MESSAGE
    });
    let nearest = usable.clone().map(|matrix| matrix.run).min_by_key(|other| other.abs_diff(run))?;
    let ceilings = usable.filter(|matrix| matrix.run == nearest).filter_map(|matrix| of_matrix(matrix));
    ceilings.max_by(|a, b| a.rate.0.total_cmp(&b.rate.0))
}

fn slowest_hop(matrix: &LinkMatrix) -> Option<Ceiling> {
    let next: HashMap<_, _> = matrix.endpoints.iter().zip(matrix.endpoints.iter().cycle().skip(1)).collect();
    let is_hop = |link: &&Link| next.get(&link.from) == Some(&&link.to);
    // A matrix that ran out of budget has few of the ring's hops, but a link of every endpoint.
    let has_ring = matrix.links.iter().filter(is_hop).count() == matrix.endpoints.len();
    let slowest = matrix.links.iter().filter(|link| !has_ring || is_hop(link)).max_by_key(|link| link.time())?;
    let basis = format!(
        "the slowest measured {}, rank {} to {}, with one {} message at a time",
        if has_ring { "hop of a ring" } else { "link" },
        slowest.from,
        slowest.to,
        matrix.bytes
    );
    Some(Ceiling::of_one_link(matrix.bandwidth(slowest.time()), basis))
}

/// The rates of the ports that a job would use. Of Ethernet ones it uses one.
fn ports(host: &Host) -> Vec<Bandwidth> {
    let used =
        host.fabric_ports().into_iter().enumerate().filter(|(index, nic)| *index == 0 || nic.kind != NicKind::Ethernet);
    used.filter_map(|(_, nic)| nic.rate()).collect()
}

fn lowest(ceilings: impl Iterator<Item = Option<Ceiling>>) -> Option<Ceiling> {
    ceilings.collect::<Option<Vec<_>>>()?.into_iter().min_by(|a, b| a.rate.0.total_cmp(&b.rate.0))
}

/// The hosts of an NVLink domain pool their ports.
fn rated_network(job: &Job, memory: Memory) -> Option<Ceiling> {
    let (islands, by_host) = (job.islands(memory), job.ranks_by_host());
    let mut hosts: BTreeMap<Option<usize>, Vec<usize>> = BTreeMap::new();
    by_host
        .iter()
        .enumerate()
        .for_each(|(host, ranks)| hosts.entry(ranks.first().map(|&rank| islands[rank])).or_default().push(host));
    let used_ports = |&host: &usize| {
        let mut ports = ports(&job.hosts[host]);
        // A GPU sends through the ports nearest to it, so those of idle GPUs stay idle.
        if let (Memory::Gpu, gpus @ 1..) = (memory, job.gpus_of(host).len()) {
            ports.truncate((ports.len() * by_host[host].len()).div_ceil(gpus).max(1));
        }
        ports
    };
    let network = lowest(hosts.values().map(|hosts| {
        let ports = Some(hosts.iter().flat_map(used_ports).collect::<Vec<_>>()).filter(|ports| !ports.is_empty())?;
        let place =
            format!("{}{}", if hosts.len() > 1 { "the NVLink domain of " } else { "" }, job.hosts[hosts[0]].name);
        let basis =
            format!("the rated speed of {} on {place}, if all carry the job's traffic", counted(ports.len(), "port"));
        let (rate, ranks) =
            (Bandwidth(ports.iter().map(|rate| rate.0).sum()), hosts.iter().map(|&host| by_host[host].len()).sum());
        Some(Ceiling { rate, one_pair: Bandwidth(rate.0 / ports.len().min(ranks).max(1) as f64), way_out: rate, basis })
    }))?;
    // A rack has more ports than one GPU's NVLinks can feed.
    let rack = hosts.values().find(|hosts| hosts.len() > 1).zip(used_gpus(job, memory));
    let nvlink = rack.and_then(|(hosts, gpus)| {
        rated_gpus(&hosts.iter().filter_map(|&host| Some(gpus[*by_host[host].first()?])).collect::<Vec<_>>())
    });
    Some(match nvlink.filter(|nvlink| nvlink.rate.0 < network.rate.0) {
        Some(Ceiling { rate, basis, .. }) => Ceiling { rate, basis, ..network },
        None => network,
    })
}

fn used_gpus(job: &Job, memory: Memory) -> Option<Vec<&Gpu>> {
    job.ranks.iter().map(|rank| Some(&job.gpus[rank.gpu.filter(|_| memory == Memory::Gpu)?])).collect()
}

/// Whether NVLinks lead from the first GPU to all the others, as they do in a mesh that joins only some pairs.
fn are_joined(gpus: &[&Gpu]) -> bool {
    let (mut reached, mut others) = (Vec::from_iter(gpus.first().copied()), gpus.get(1..).unwrap_or_default().to_vec());
    while let Some(gpu) = reached.pop() {
        reached.extend(others.extract_if(.., |other| matches!(gpu.route_to(other), Route::NvLink(_))));
    }
    others.is_empty()
}

fn rated_gpus(gpus: &[&Gpu]) -> Option<Ceiling> {
    let all_joined = are_joined(gpus);
    let is_used = |address: &str| gpus.iter().any(|gpu| gpu.pci.address == address);
    let reaches_the_job = |link: &&NvLink| matches!(link, NvLink::Direct(peer) if is_used(peer));
    lowest(gpus.iter().map(|gpu| {
        let (rate, one_pair, link) = if all_joined {
            let (links, speed) = (
                gpu.switch_links() + gpu.nvlinks.iter().filter(reaches_the_job).count(),
                f64::from(gpu.nvlink_megabytes_per_second?) / 1000.0,
            );
            let to_peer = |peer: &&Gpu| if let Route::NvLink(links) = gpu.route_to(peer) { Some(links) } else { None };
            (
                speed * links as f64,
                speed * gpus.iter().filter_map(to_peer).max().unwrap_or(links) as f64,
                counted(links, gpu.vendor.link()),
            )
        } else {
            let lane = PCIE_LANE.get((gpu.pci.max_generation? as usize).checked_sub(1)?).filter(|_| !gpu.has_c2c)?;
            let rate = lane * f64::from(gpu.pci.max_width?);
            (rate, rate, "the PCIe link".into())
        };
        Some(Ceiling {
            rate: Bandwidth(rate),
            one_pair: Bandwidth(one_pair),
            way_out: Bandwidth(rate),
            basis: format!("the rated speed of {link} of GPU {}, before protocol overhead", gpu.index),
        })
    }))
}

#[cfg(test)]
mod tests;
