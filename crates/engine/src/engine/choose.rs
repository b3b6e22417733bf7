//! Which backends a workload runs on, given what was asked for and what every rank can do.

use std::collections::BTreeMap;

use crate::model::{Backend, Job, Memory, Plan, Vendor, Workload};
use crate::text::joined;
use crate::units::Rank;

pub const LOOPBACK_REMARK: &str =
    "ranks share one GPU and talk over loopback: this checks correctness, and its times say nothing about speed";

/// Why the job cannot use a backend.
pub struct Unavailable {
    reasons: BTreeMap<Backend, String>,
    /// Whether MPI's claim to take GPU memory comes from a check, and not only from how it was built.
    trusts_mpi_cuda: bool,
    vendor: Vendor,
}

impl Unavailable {
    /// `per_rank` lists the backends that each rank cannot run, and why.
    pub fn new(job: &Job, per_rank: Vec<Vec<(Backend, String)>>, trusts_mpi_cuda: bool) -> Self {
        let mut lacking: BTreeMap<Backend, BTreeMap<String, Vec<Rank>>> = BTreeMap::new();
        for (rank, unavailable) in per_rank.into_iter().enumerate() {
            for (backend, reason) in unavailable {
                lacking.entry(backend).or_default().entry(reason).or_default().push(rank);
            }
        }
        let explain = |reasons: BTreeMap<String, Vec<Rank>>| {
            joined(reasons.iter().take(3).map(|(reason, ranks)| format!("for {}, {reason}", job.locate(ranks))), "; ")
        };
        let mut unavailable: BTreeMap<Backend, String> =
            lacking.into_iter().map(|(backend, reasons)| (backend, explain(reasons))).collect();
        let (of_vendor, library) = (job.vendor().backend(), job.vendor().library());
        if let Some(ranks) = job.gpu_sharers().into_iter().find(|ranks| !pose_as_separate_hosts(job, ranks)) {
            let reason = format!(
                "{} share one GPU, and {library} needs one for each rank. Start fewer ranks, or use host-transfer",
                job.locate(&ranks)
            );
            unavailable.entry(of_vendor).or_insert(reason);
        }
        if let Some(ranks) = slices_of_one_gpu(job) {
            let reason = format!(
                "{} have MIG slices of one GPU, which this NCCL takes for a duplicate GPU. Give each rank a whole GPU, or use host-transfer",
                job.locate(&ranks)
            );
            unavailable.entry(Backend::Nccl).or_insert(reason);
        }
        Self { reasons: unavailable, trusts_mpi_cuda, vendor: job.vendor() }
    }

    pub fn add(&mut self, backend: Backend, reason: String) {
        self.reasons.insert(backend, reason);
    }

    pub fn reason(&self, backend: Backend) -> Option<&str> {
        self.reasons.get(&backend).map(String::as_str)
    }

    /// `--backend all` names both makers' libraries, and means the one that suits the GPUs.
    pub fn named(&self, plan: &Plan) -> Vec<Backend> {
        let is_rival = |backend: &Backend| {
            backend.is_nccl() && *backend != self.vendor.backend() && plan.backends.contains(&self.vendor.backend())
        };
        let mut named: Vec<Backend> = Vec::new();
        for backend in plan.backends.iter().filter(|backend| !is_rival(backend)).map(|backend| backend.on(self.vendor))
        {
            named.extend((!named.contains(&backend)).then_some(backend));
        }
        named
    }

    fn first_usable(&self, choices: &[Backend]) -> Option<Backend> {
        let is_trusted = |backend: &Backend| *backend != Backend::MpiCuda || self.trusts_mpi_cuda;
        choices
            .iter()
            .filter(|backend| is_trusted(backend))
            .map(|backend| backend.on(self.vendor))
            .find(|&backend| self.reason(backend).is_none())
    }

    /// The named backends that suit the workload or, where none was named for it, the usual ones that can run.
    pub fn backends_for(&self, workload: Workload, plan: &Plan) -> Vec<Backend> {
        use Backend::{Cpu, Gpu, GpuHostSum, HostTransfer, Mpi, MpiCuda, Ring};
        let suits = |backend: &Backend| match workload {
            Workload::Collective(_) => !backend.computes_dot(),
            Workload::Dot => backend.computes_dot(),
            Workload::Links => backend.measures_links(),
        };
        let named: Vec<Backend> = self.named(plan).into_iter().filter(suits).collect();
        if !named.is_empty() {
            return named;
        }
        // Only host-transfer can reduce 16-bit floats.
        let gpu_mpi = if plan.dtypes.iter().any(|dtype| dtype.width() == 2) {
            &[HostTransfer][..]
        } else {
            &[MpiCuda, HostTransfer]
        };
        let usual: &[&[Backend]] = match workload {
            Workload::Collective(_) => &[&[Mpi], &[Ring], &[self.vendor.backend()], gpu_mpi],
            Workload::Dot => &[&[Cpu], &[Gpu], &[GpuHostSum]],
            Workload::Links => &[&[Mpi], &[self.vendor.backend(), MpiCuda, HostTransfer]],
        };
        let is_wanted =
            |memory: Memory| plan.backends.is_empty() || plan.backends.iter().any(|named| named.memory() == memory);
        usual
            .iter()
            .filter_map(|choices| self.first_usable(choices))
            .filter(|backend| is_wanted(backend.memory()))
            .collect()
    }
}

/// NCCL tells GPUs apart by PCI address up to 2.30.4, and by UUID from 2.30.7.
fn slices_of_one_gpu(job: &Job) -> Option<Vec<Rank>> {
    let version: Vec<u32> =
        job.software[0].nccl.as_ref()?.split('.').filter_map(|number| number.parse().ok()).collect();
    let mut users: BTreeMap<usize, Vec<Rank>> = BTreeMap::new();
    for (rank, info) in job.ranks.iter().enumerate() {
        users.entry(info.gpu?).or_default().push(rank);
    }
    users.into_values().find(|ranks| version < vec![2, 30, 7] && ranks.len() > 1 && !pose_as_separate_hosts(job, ranks))
}

/// NCCL accepts ranks on one GPU if each claims a host of its own.
fn pose_as_separate_hosts(job: &Job, ranks: &[Rank]) -> bool {
    let claimed = ranks.iter().filter_map(|&rank| job.software[job.ranks[rank].software].variables.get("NCCL_HOSTID"));
    claimed.collect::<std::collections::BTreeSet<_>>().len() == ranks.len()
}
