//! The hosts, ranks and GPUs that the starters describe.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use collscope_watch::segment::note;

use super::process::Process;
use crate::model::{Gpu, GpuReading, Host, Job, MpiTransport, RankInfo, Telemetry, Usage, nccl_version};
use crate::text::printable;
use crate::units::Nanos;
use crate::watch::state::{Hello, Starter};

/// The GPUs' readings.
#[derive(Default)]
pub struct Gpus {
    /// By host name and PCI address: those that have come since the last sample.
    fresh: HashMap<(String, String), GpuReading>,
    telemetry: Arc<Telemetry>,
}

impl Gpus {
    pub fn hear(&mut self, first: Option<&Starter>, readings: Vec<(usize, GpuReading)>) {
        let Some(Starter { hello, .. }) = first else { return };
        let place = |index: usize| Some((printable(&hello.host_name), hello.gpus.get(index)?.pci.address.clone()));
        self.fresh.extend(readings.into_iter().filter_map(|(index, reading)| Some((place(index)?, reading))));
    }

    pub fn telemetry(&mut self, job: &Job, now: Nanos) -> Arc<Telemetry> {
        // A host that is heard late moves the others' indices.
        if self.telemetry.gpus.len() != job.gpus.len() {
            self.telemetry = Arc::default();
        }
        if !self.fresh.is_empty() && !job.gpus.is_empty() {
            let take = |gpu: &Gpu| self.fresh.remove(&(job.hosts[gpu.host].name.clone(), gpu.pci.address.clone()));
            let usage = Usage { at: now, gpus: job.gpus.iter().map(take).collect(), ..Usage::default() };
            Arc::make_mut(&mut self.telemetry).record(usage, true, None);
        }
        self.telemetry.clone()
    }
}

/// A job in which no process has made a call has no ranks.
pub fn assemble(starters: &[Starter], processes: &[Process]) -> Job {
    let ranks = processes.iter().map(|process| process.ranks).max().unwrap_or(0);
    let hellos = || starters.iter().map(|starter| &starter.hello);
    let mut places: Vec<(Option<&Hello>, Option<u32>)> = vec![(None, None); ranks];
    for (hello, (rank, _)) in
        hellos().filter_map(|hello| Some((hello, hello.launched.filter(|&(_, size)| size == ranks)?)))
    {
        if let Some(place) = places.get_mut(rank) {
            place.0 = Some(hello);
        }
    }
    for process in processes {
        places[process.rank] = (Some(&starters[process.starter].hello), Some(process.status.pid));
    }
    let mut software = hellos().find_map(|hello| hello.software.clone()).unwrap_or_default();
    software.mpi = processes.iter().find_map(|process| process.library.as_deref()).map(printable);
    if let Some(status) = processes.iter().map(|process| &process.status).find(|status| status.nccl_version > 0) {
        let library = if status.has_note(note::USES_RCCL) { &mut software.rccl } else { &mut software.nccl };
        *library = Some(nccl_version(status.nccl_version));
    }
    let scheduler_job_id = hellos().find_map(|hello| hello.scheduler_job_id.clone());
    let (mut job, mut indices) = (Job { software: vec![software], scheduler_job_id, ..Job::default() }, HashMap::new());
    let described: HashMap<&str, &Host> =
        hellos().filter_map(|hello| Some((hello.host_name.as_str(), hello.host.as_ref()?))).collect();
    for (hello, pid) in places {
        let name = hello.map_or(Host::UNKNOWN, |hello| &hello.host_name);
        let host = *indices.entry(name).or_insert_with(|| {
            job.hosts.push(Host { name: printable(name), ..described.get(name).copied().cloned().unwrap_or_default() });
            job.hosts.len() - 1
        });
        let cores = hello.map(|hello| hello.cores.clone()).unwrap_or_default();
        job.ranks.push(RankInfo { host, pid, cores, watched: pid.is_some(), ..RankInfo::default() });
    }
    for host in hosts_with_tcp_within(&job, processes) {
        job.hosts[host].mpi_within_host = Some(MpiTransport { via: "TCP".into(), is_tcp: true });
    }
    let mut gpus = BTreeMap::new();
    for (hello, &host) in hellos().filter_map(|hello| Some((hello, indices.get(hello.host_name.as_str())?))) {
        gpus.extend(hello.gpus.iter().map(|gpu| ((host, &gpu.pci.address), gpu)));
    }
    for ((host, _), gpu) in gpus {
        job.gpus.push(Gpu { host, index: job.gpus_of(host).len(), ..gpu.clone() });
    }
    for process in processes {
        let mut gpus = job.gpus_of(job.ranks[process.rank].host);
        job.ranks[process.rank].gpu = gpus.find(|&gpu| job.gpus[gpu].pci.address == process.status.gpu_address);
    }
    job
}

/// Those on which two ranks have the two ends of one connection, and it has carried more than a greeting.
fn hosts_with_tcp_within(job: &Job, processes: &[Process]) -> Vec<usize> {
    const MIN_SEGMENTS: u32 = 10;
    let mut ends = HashMap::new();
    let mut hosts = Vec::new();
    for process in processes {
        let host = job.ranks[process.rank].host;
        for &connection in process.status.connections.iter().filter(|&&connection| connection as u32 >= MIN_SEGMENTS) {
            let (own, peer) = ((connection >> 48) as u16, (connection >> 32) as u16);
            ends.insert((host, own, peer), process.rank);
            hosts.extend(ends.get(&(host, peer, own)).filter(|&&other| other != process.rank).map(|_| host));
        }
    }
    hosts
}
