//! A made-up job, the same on every run: hosts of eight GPUs, 240 cases, a link matrix, telemetry and one late rank.
//! Its batches and looks are as close together as rank 0 ever spaces them, which makes the stream its densest.

use crate::collective::{Collective, DataType, Op};
use crate::model::{
    Activity, Backend, Batch, CaseKey, Check, Communicator, Delays, Event, Gpu, GpuReading, Groups, Host, Job, Link,
    LinkMatrix, LinkUpdate, NumaNode, NvLink, Pci, Phase, Placement, Plan, PlannedCase, PlannedSweep, RankInfo,
    RankSummary, RankTimes, Software, Split, Usage, Workload, spacing,
};
use crate::units::{Bytes, GIB, MIB, Nanos, Rank};

const PER_HOST: usize = 8;
const ROUNDS: usize = 6;
const LATE_BY: u64 = 2_000_000;

pub fn slow_rank(ranks: usize) -> Rank {
    ranks * 5 / 7
}

struct Noise(u64);

impl Noise {
    /// The value, up to 6% higher.
    fn around(&mut self, value: u64) -> Nanos {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        Nanos(value + value * (self.0 >> 58) / 1024)
    }
}

fn job(ranks: usize) -> Job {
    let nodes = || (0..2).map(|id| NumaNode { id, cores: (64 * id..64 * id + 64).collect() }).collect();
    let host = |index| Host {
        name: format!("generated{index:04}"),
        cpu_model: Some("Generated CPU".into()),
        numa_nodes: nodes(),
        ..Host::default()
    };
    let rank = |rank: Rank| {
        let (host, local) = (rank / PER_HOST, rank % PER_HOST);
        RankInfo {
            host,
            cores: (16 * local..16 * local + 16).collect(),
            numa_nodes: vec![local / 4],
            gpu: Some(rank),
            gpu_uuid: Some(format!("{rank:032x}")),
            ..RankInfo::default()
        }
    };
    let gpu = |rank: Rank| {
        let (index, address) = (rank % PER_HOST, format!("0000:{:02x}:00.0", rank % PER_HOST));
        let pci = Pci { path: vec![address.clone(); 5], address, numa_node: Some(index / 4), ..Pci::default() };
        Gpu {
            host: rank / PER_HOST,
            index,
            name: "Generated GPU".into(),
            pci,
            nvlinks: vec![NvLink::Switch; 18],
            ..Gpu::default()
        }
    };
    Job {
        hosts: (0..ranks / PER_HOST).map(host).collect(),
        ranks: (0..ranks).map(rank).collect(),
        gpus: (0..ranks).map(gpu).collect(),
        software: vec![Software::default()],
        scheduler_job_id: None,
    }
}

/// Each case runs on this split.
fn keys(split: Split) -> Vec<CaseKey> {
    use Collective::{AllGather, AllReduce, AllToAll, Broadcast, ReduceScatter};
    let sweeps = [AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast]
        .into_iter()
        .flat_map(|collective| (0..24).map(move |step| (collective, 128 << step)));
    let both = |(collective, bytes): (Collective, u64)| {
        let (workload, op) = (Workload::Collective(collective), collective.rules().reduces.then_some(Op::Sum));
        let (dtype, placement) = (Some(DataType::F32), Some(Placement::OutOfPlace));
        let rival = if collective == AllReduce { Backend::Ring } else { Backend::MpiCuda };
        [rival, Backend::Nccl].map(|backend| CaseKey {
            groups: Some(split.groups),
            dtype,
            op,
            placement,
            bytes: Bytes(bytes),
            ..CaseKey::new(workload, backend, split.ranks)
        })
    };
    sweeps.flat_map(both).collect()
}

fn batch(key: &CaseKey, ranks: usize, at: Nanos, noise: &mut Noise) -> Batch {
    let transfer = 30_000 + key.bytes.0 / 50;
    let summary = |rank: Rank| {
        let late = noise.around(if rank == slow_rank(ranks) { LATE_BY } else { 4000 });
        let own = noise.around((transfer + LATE_BY).saturating_sub(late.0).max(transfer));
        let phases: &[Phase] = match key.backend.known() {
            Some(Backend::Nccl) => &[Phase::Device],
            Some(Backend::Ring) => &[Phase::Hop, Phase::Round, Phase::SlowestRound],
            _ => &[],
        };
        let phases = phases.iter().map(|&phase| (phase, noise.around(transfer))).collect();
        RankSummary {
            median: own,
            max: noise.around(2 * own.0),
            late,
            last_percent: if rank == slow_rank(ranks) { 100 } else { 0 },
            phases,
            group: (key.is_in_groups() && rank.is_multiple_of(key.ranks)).then_some(own),
            last_late: late,
            last_took: own,
        }
    };
    let per_rank = RankTimes::of(&(0..ranks).map(summary).collect::<Vec<_>>(), at);
    let span = spacing::batch(ranks).max(Nanos(transfer + LATE_BY));
    let samples = (0..span.0 / (transfer + LATE_BY)).map(|_| noise.around(transfer + LATE_BY)).collect();
    Batch {
        pass: None,
        at,
        span,
        samples,
        per_rank: RankTimes { wait_ns: Some(Nanos(LATE_BY)), transfer_ns: Some(Nanos(transfer)), ..per_rank },
    }
}

fn usage(ranks: usize, at: Nanos, noise: &mut Noise) -> Usage {
    let mut reading = |_| {
        let mut near = |value| Some(noise.around(value).0 as u32);
        let (utilisation_percent, power_milliwatts, temperature_celsius, sm_clock_mhz) =
            (near(90), near(400_000), near(60), near(1900));
        let (traffic, memory_used_bytes) =
            (Some((noise.around(20 * GIB).0, noise.around(20 * GIB).0)), Some(Bytes(3 * GIB)));
        let (pcie_bytes_per_second, nvlink_bytes_per_second, clock_event_reasons) = (traffic, traffic, Some(0));
        let (memory_clock_mhz, pcie_generation, pcie_width) = (Some(2619), Some(5), Some(16));
        Some(GpuReading {
            utilisation_percent,
            memory_used_bytes,
            power_milliwatts,
            temperature_celsius,
            sm_clock_mhz,
            memory_clock_mhz,
            clock_event_reasons,
            pcie_generation,
            pcie_width,
            pcie_bytes_per_second,
            nvlink_bytes_per_second,
        })
    };
    Usage {
        at,
        cpu_percent: vec![100; ranks],
        gpus: (0..ranks).map(&mut reading).collect(),
        delays: vec![Delays::default(); ranks],
        ..Usage::default()
    }
}

fn empty_matrix(ranks: usize) -> LinkMatrix {
    let endpoints: Vec<Rank> = (0..ranks).step_by(if ranks > LinkMatrix::MAX_RANKS { PER_HOST } else { 1 }).collect();
    LinkMatrix::new(1, Backend::Nccl, Bytes(64 * MIB), endpoints)
}

fn links(ranks: usize, noise: &mut Noise, send: &mut impl FnMut(Event)) {
    let LinkMatrix { run, backend, endpoints, .. } = empty_matrix(ranks);
    send(Event::LinksBegan { run, backend });
    for step in (1..endpoints.len()).take(LinkMatrix::MAX_LINKS / endpoints.len()) {
        let pairs = endpoints.iter().zip(endpoints.iter().cycle().skip(step));
        let links = pairs.map(|(&from, &to)| Link {
            from,
            to,
            latency_ns: noise.around(9000),
            time_ns: noise.around(1_400_000),
            min_ns: None,
            samples: 9,
            alone: None,
            waited_percent: Some(0),
        });
        send(Event::Links(LinkUpdate::Measured { links: links.collect(), check: Check::Passed }));
    }
    send(Event::Links(LinkUpdate::Settled));
}

pub fn run(ranks: usize, by_host: bool, mut send: impl FnMut(Event)) {
    let split = if by_host { Split { groups: Groups::Size(PER_HOST), ranks: PER_HOST } } else { Split::world(ranks) };
    let (keys, mut noise, mut now, mut next_look) = (keys(split), Noise(7), Nanos(0), Nanos(0));
    send(Event::Joined { job: job(ranks), communicators: vec![Communicator::world(ranks)] });
    if by_host {
        send(Event::Split(split.communicators(&job(ranks))));
    }
    send(Event::Planned(Box::new(PlannedSweep {
        plan: Plan::example(),
        links: vec![empty_matrix(ranks)],
        first: 0,
        run: 1,
        cases: keys.iter().map(|key| PlannedCase { key: key.clone(), remark: None }).collect(),
        skipped: Vec::new(),
    })));
    send(Event::Activity(Activity::Sweeping));
    links(ranks, &mut noise, &mut send);
    for (round, (case, key)) in (1..=ROUNDS).flat_map(|round| keys.iter().enumerate().map(move |entry| (round, entry)))
    {
        send(Event::Began(case));
        let batch = batch(key, ranks, now, &mut noise);
        now.0 += batch.span.0;
        send(Event::Measured { case, batch: Box::new(batch) });
        if round == ROUNDS {
            send(Event::Verified { case, mismatches: Vec::new() });
            send(Event::Settled(case));
        }
        if now >= next_look {
            send(Event::Usage(usage(ranks, now, &mut noise)));
            next_look = Nanos(now.0 + spacing::telemetry(ranks).0);
        }
    }
}
