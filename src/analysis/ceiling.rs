//! "Is this number good?": the slowest link that a collective must cross.

use std::collections::HashMap;

use crate::model::{Gpu, Host, Memory, NicKind, NvLink, Profile};
use crate::text::counted;
use crate::units::{Bandwidth, Bytes, MIB};

/// A shorter message does not fill a link.
const SHORTEST_MESSAGE: Bytes = Bytes(MIB);
/// GB/s in each direction of one lane, by PCIe generation, after line coding.
const PCIE_LANE: [f64; 6] = [0.25, 0.5, 0.985, 1.969, 3.938, 7.563];

pub struct Ceiling {
    pub rate: Bandwidth,
    /// Where it comes from, and what it assumes.
    pub basis: String,
}

impl Ceiling {
    pub fn of(profile: &Profile, memory: Memory) -> Option<Self> {
        let job = &profile.job;
        // One pair uses one port, and would understate a collective that uses several.
        let is_multi_rail = job.hosts.len() > 1 && job.hosts.iter().all(|host| ports(host).len() > 1);
        // So does one pair of a mesh, which uses only the NVLinks between those two.
        let is_mesh = job.hosts.len() == 1
            && memory == Memory::Gpu
            && job.ranks.len() > 2
            && job.gpus.iter().any(|gpu| gpu.nvlinks_up() > gpu.switch_links());
        let rated = || if job.hosts.len() > 1 { rated_network(profile) } else { rated_gpus(profile, memory) };
        if job.ranks.len() < 2 {
            None
        } else if is_multi_rail || is_mesh {
            rated().or_else(|| measured(profile, memory))
        } else {
            measured(profile, memory).or_else(rated)
        }
    }
}

fn measured(profile: &Profile, memory: Memory) -> Option<Ceiling> {
    let matrix = profile
        .links
        .iter()
        .rfind(|matrix| matrix.settled && matrix.memory == memory && matrix.bytes >= SHORTEST_MESSAGE)?;
    let next: HashMap<_, _> = matrix.endpoints.iter().zip(matrix.endpoints.iter().cycle().skip(1)).collect();
    let slowest =
        matrix.links.iter().filter(|link| next.get(&link.from) == Some(&&link.to)).max_by_key(|link| link.time())?;
    let basis = format!(
        "the slowest measured hop of a ring, rank {} to {}, with one {} message at a time",
        slowest.from, slowest.to, matrix.bytes
    );
    Some(Ceiling { rate: matrix.bandwidth(slowest.time()), basis })
}

/// The rates of the ports that a job would use: the RDMA ones, or else the fastest.
fn ports(host: &Host) -> Vec<Bandwidth> {
    let up = |rdma: bool| {
        host.nics
            .iter()
            .filter(move |nic| nic.is_up && (nic.kind != NicKind::Ethernet) == rdma)
            .filter_map(crate::model::Nic::rate)
    };
    let rdma: Vec<Bandwidth> = up(true).collect();
    if rdma.is_empty() { up(false).max_by(|a, b| a.0.total_cmp(&b.0)).into_iter().collect() } else { rdma }
}

fn lowest(ceilings: impl Iterator<Item = Option<Ceiling>>) -> Option<Ceiling> {
    ceilings.collect::<Option<Vec<_>>>()?.into_iter().min_by(|a, b| a.rate.0.total_cmp(&b.rate.0))
}

fn rated_network(profile: &Profile) -> Option<Ceiling> {
    lowest(profile.job.hosts.iter().map(|host| {
        let ports = Some(ports(host)).filter(|ports| !ports.is_empty())?;
        let basis = format!(
            "the rated speed of {} on {}, if all carry the job's traffic",
            counted(ports.len(), "port"),
            host.name
        );
        Some(Ceiling { rate: Bandwidth(ports.iter().map(|rate| rate.0).sum()), basis })
    }))
}

fn rated_gpus(profile: &Profile, memory: Memory) -> Option<Ceiling> {
    let job = &profile.job;
    let gpus: Vec<&Gpu> = job
        .ranks
        .iter()
        .map(|rank| Some(&job.gpus[rank.gpu.filter(|_| memory == Memory::Gpu)?]))
        .collect::<Option<_>>()?;
    let is_joined = |(a, b): (&&Gpu, &&Gpu)| matches!(a.route_to(b), crate::model::Route::NvLink(_));
    let all_joined = gpus.iter().zip(gpus.iter().cycle().skip(1)).all(is_joined);
    lowest(gpus.iter().map(|gpu| {
        let (rate, link) = if all_joined {
            let reaches_the_job = |link: &&NvLink| matches!(link, NvLink::Direct(peer) if gpus.iter().any(|other| other.pci.address == *peer));
let links = gpu.switch_links() + gpu.nvlinks.iter().filter(reaches_the_job).count();
(f64::from(gpu.nvlink_megabytes_per_second?) * links as f64 / 1000.0, counted(links, "NVLink"))
        } else {
            let lane = PCIE_LANE.get((gpu.pci.max_generation? as usize).checked_sub(1)?)?;
            (lane * f64::from(gpu.pci.max_width?), "the PCIe link".into())
        };
        Some(Ceiling {
            rate: Bandwidth(rate),
            basis: format!("the rated speed of {link} of GPU {}, before protocol overhead", gpu.index),
        })
    }))
}
