//! Ceilings of made-up clusters.

use super::*;
use crate::model::{Backend, Nic, Pci, RankInfo};

/// Hosts of four GPUs with four 400 Gb/s InfiniBand ports and a RoCE one.
fn cluster(hosts: usize, ranks_each: usize, nvlinks: usize) -> Launch {
    let nic = |kind| Nic { name: String::new(), kind, is_up: true, rate_megabits: Some(400_000), pci: None };
    let nics = [vec![nic(NicKind::InfiniBand); 4], vec![nic(NicKind::Roce)]].concat();
    let gpu = |number: usize| Gpu {
        host: number / 4,
        pci: Pci { address: number.to_string(), ..Pci::default() },
        nvlinks: vec![NvLink::Switch; nvlinks],
        nvlink_megabytes_per_second: Some(25_000),
        ..Gpu::default()
    };
    let rank = |rank: usize| {
        let host = rank / ranks_each;
        RankInfo { host, gpu: Some(4 * host + rank % ranks_each), ..RankInfo::default() }
    };
    let job = Job {
        hosts: vec![Host { nics, ..Host::default() }; hosts],
        gpus: (0..4 * hosts).map(gpu).collect(),
        ranks: (0..hosts * ranks_each).map(rank).collect(),
        ..Job::default()
    };
    Launch { job: job.into(), ..Launch::default() }
}

fn with_links(mut launch: Launch, backend: Backend, gigabytes_per_second: u64) -> Launch {
    let matrix = LinkMatrix {
        settled: true,
        links: vec![Link::example(0, 1, 1_000_000_000 / gigabytes_per_second)],
        memory: Memory::Gpu,
        ..LinkMatrix::new(1, backend, Bytes(1_000_000_000), vec![0, 1])
    };
    launch.links.push(matrix.into());
    launch
}

fn rate(launch: &Launch) -> Bandwidth {
    Ceiling::of(launch, Memory::Gpu, 1).unwrap().rate
}

#[test]
fn a_sweep_keeps_its_own_ceiling_after_a_rerun() {
    let mut launch = with_links(with_links(cluster(1, 2, 0), Backend::Nccl, 20), Backend::Nccl, 10);
    std::sync::Arc::make_mut(&mut launch.links[1]).run = 2;
    let rates = [1, 2, 3].map(|run| Ceiling::of(&launch, Memory::Gpu, run).unwrap().rate);
    assert_eq!(rates, [20.0, 10.0, 10.0].map(Bandwidth));
}

#[test]
fn only_the_ports_that_the_job_can_use_count() {
    assert_eq!(rate(&cluster(2, 4, 18)), Bandwidth(200.0));
    assert_eq!(rate(&cluster(2, 1, 18)), Bandwidth(50.0));
    let mut host = cluster(1, 1, 0).job.hosts[0].clone();
    host.nics
        .iter_mut()
        .for_each(|nic| nic.kind = if nic.kind == NicKind::Roce { NicKind::InfiniBand } else { NicKind::Roce });
    assert_eq!(ports(&host).len(), 4);
}

#[test]
fn a_mesh_is_joined_and_two_bridged_pairs_are_not() {
    let joined = |peers: [&str; 4]| {
        let gpu = |(number, peers): (usize, &&str)| Gpu {
            pci: Pci { address: number.to_string(), ..Pci::default() },
            nvlinks: peers.chars().map(|peer| NvLink::Direct(peer.into())).collect(),
            ..Gpu::default()
        };
        are_joined(&peers.iter().enumerate().map(gpu).collect::<Vec<_>>().iter().collect::<Vec<_>>())
    };
    assert!(joined(["2", "23", "01", "1"]) && !joined(["1", "0", "3", "2"]));
}

#[test]
fn one_send_does_not_cap_nvlink_and_a_staged_one_caps_nothing() {
    assert_eq!(rate(&with_links(cluster(1, 2, 18), Backend::Nccl, 100)), Bandwidth(450.0));
    let over_pcie = with_links(cluster(1, 2, 0), Backend::MpiCuda, 10);
    let over_pcie = with_links(over_pcie, Backend::Nccl, 20);
    assert_eq!(rate(&with_links(over_pcie, Backend::HostTransfer, 25)), Bandwidth(20.0));
}

#[test]
fn each_traffic_pattern_has_its_own_ceiling() {
    let launch = cluster(2, 4, 18);
    let ring = Ceiling::of(&launch, Memory::Gpu, 1).unwrap();
    let rates = [Collective::AllReduce, Collective::AllToAll, Collective::SendRecv, Collective::Gather]
        .map(|collective| ring.for_collective(collective, launch.job.ranks.len(), launch.job.hosts.len()).rate.0);
    assert_eq!(rates.map(Bandwidth), [200.0, 87.5, 50.0, 87.5].map(Bandwidth));
}

#[test]
fn an_nvlink_domain_is_one_large_host() {
    let racks = |racks: usize, trays: usize| {
        let mut launch = cluster(racks * trays, 4, 18);
        for gpu in &mut std::sync::Arc::make_mut(&mut launch.job).gpus {
            gpu.nvlink_domain = Some((gpu.host / trays).to_string());
        }
        launch
    };
    // 18 NVLinks of 25 GB/s, unless a rack's ports of 50 GB/s give less.
    assert_eq!(
        [racks(1, 18), racks(2, 18), racks(2, 2)].map(|launch| rate(&launch)),
        [450.0, 450.0, 400.0].map(Bandwidth)
    );
    assert_eq!(Ceiling::of(&racks(2, 18), Memory::Host, 1).unwrap().rate, Bandwidth(200.0));
    let all_to_all = Ceiling::of(&racks(2, 18), Memory::Gpu, 1).unwrap().for_collective(Collective::AllToAll, 144, 2);
    assert_eq!(all_to_all.rate, Bandwidth(50.0 * 143.0 / 72.0));
}
