//! MPI or NCCL taking a slower way than the hardware offers.

use std::collections::{BTreeSet, HashMap};

use super::merged;
use crate::model::{
    BackendName, Finding, Host, Kind, Launch, MpiTransport, NicKind, Profile, Route, Severity, Transport,
};
use crate::text::{abridged, counted};

fn hosts_where(launch: &Launch, test: impl Fn(&Transport) -> bool) -> Vec<String> {
    let hosts: BTreeSet<&str> =
        launch.used_transports().filter(|transport| test(transport)).map(|transport| transport.host.as_str()).collect();
    // NCCL cuts a host's name at the first dot.
    let mut full_names: HashMap<&str, &str> = HashMap::new();
    for host in &launch.job.hosts {
        let short = host.name.split('.').next().unwrap_or_default();
        // One that two hosts share stays short, rather than naming the wrong one.
        full_names.entry(short).and_modify(|name| *name = short).or_insert(&host.name);
    }
    let full = |name: &str| full_names.get(name).copied().unwrap_or(name).to_owned();
    hosts.into_iter().map(full).collect::<BTreeSet<_>>().into_iter().collect()
}

/// On one host NCCL loads a network too, and never uses it.
fn crosses_hosts(launch: &Launch) -> bool {
    launch.job.hosts.len() > 1 || hosts_where(launch, |_| true).len() > 1
}

pub fn socket_fallback(launch: &Launch) -> Vec<Finding> {
    let (hosts, library) = (hosts_where(launch, Transport::is_socket), launch.job.vendor().library());
    if hosts.is_empty() || !crosses_hosts(launch) {
        return Vec::new();
    }
    if launch.transports.iter().any(|transport| transport.via == Transport::LIBFABRIC_TCP) {
        let message = format!(
            "{library} crosses hosts over TCP on {}, because libfabric chose its tcp provider.",
            abridged(&hosts)
        );
        let advice = "Check that fi_info lists the fabric's own provider (efa, cxi or verbs) inside the job, and set FI_PROVIDER to it. A container needs the device and that provider's libraries.";
        return vec![Finding { hosts, ..Finding::new(Kind::SocketFallback, Severity::Warning, message, advice) }];
    }
    let message = format!("{library} crosses hosts over TCP sockets on {}.", abridged(&hosts));
    let advice = "If these hosts have RDMA, check ibv_devinfo inside the job, NCCL_IB_DISABLE, NCCL_IB_HCA and \
                  NCCL_NET, and that any network plugin loads.";
    vec![Finding { hosts, ..Finding::new(Kind::SocketFallback, Severity::Warning, message, advice) }]
}

pub fn mpi_over_tcp(launch: &Launch, profile: &Profile) -> Vec<Finding> {
    // Beside NCCL, MPI only starts the job and gathers its times.
    let mut backends = profile
        .cases
        .iter()
        .map(|case| &case.key.backend)
        .chain(launch.links.iter().map(|matrix| &matrix.backend))
        .peekable();
    if backends.peek().is_some() && backends.all(BackendName::is_nccl) {
        return Vec::new();
    }
    let over_tcp = |way: Option<&MpiTransport>| way.filter(|way| way.is_tcp).map(|way| way.via.clone());
    let warn = |host: &Host, message, advice| Finding {
        hosts: vec![host.name.clone()],
        ..Finding::new(Kind::SocketFallback, Severity::Warning, message, advice)
    };
    let within = launch.job.hosts.iter().filter_map(|host| {
  let message = format!("MPI uses {} between the ranks of {}, instead of shared memory.", over_tcp(host.mpi_within_host.as_ref())?, host.name);
  let advice = "Check for a setting that leaves shared memory out (OMPI_MCA_btl, UCX_TLS, I_MPI_FABRICS, MPIR_CVAR_NOLOCAL), and that /dev/shm is writable and common to the ranks.";
  Some(warn(host, message, advice))
 });
    let across = launch.job.hosts.iter().filter_map(|host| {
  let port = host.nics.iter().find(|nic| nic.is_up && nic.kind != NicKind::Ethernet)?;
  let message = format!("MPI reaches {} over {}, although its {} port {} is up.", host.name, over_tcp(host.mpi_across_hosts.as_ref())?, port.kind, port.name);
  let advice = "Check that this MPI was built with UCX or libfabric, that ibv_devinfo or fi_info sees the port inside the job, and UCX_TLS, UCX_NET_DEVICES and FI_PROVIDER.";
  Some(warn(host, message, advice))
 });
    [merged(within, "host"), merged(across, "host")].into_iter().flatten().collect()
}

pub fn no_gdr(launch: &Launch) -> Vec<Finding> {
    // Over TCP there is no RDMA to make direct.
    if launch.transports.iter().any(|transport| transport.via == Transport::LIBFABRIC_TCP) {
        return Vec::new();
    }
    let is_rdma = |transport: &Transport| transport.via.starts_with("NET/") && !transport.is_socket();
    let with = hosts_where(launch, |transport| is_rdma(transport) && transport.via.contains("/GDRDMA"));
    let mut hosts = hosts_where(launch, is_rdma);
    hosts.retain(|host| with.binary_search(host).is_err());
    if hosts.is_empty() {
        return Vec::new();
    }
    // Everywhere, it may be deliberate. On some hosts only, it is a fault.
    let (severity, contrast) = if with.is_empty() {
        (Severity::Info, String::new())
    } else {
        (Severity::Warning, format!(", unlike {}", counted(with.len(), "other host")))
    };
    let (vendor, library) = (launch.job.vendor(), launch.job.vendor().library());
    let message = format!(
        "{library}'s network channels go through host memory, without GPUDirect RDMA, on {}{contrast}.",
        abridged(&hosts)
    );
    let advice = format!(
        "Check that {} is loaded or DMA-BUF works there, and that NCCL_NET_GDR_LEVEL allows the distance between GPU and NIC.",
        vendor.either("nvidia-peermem", "the NIC's peer-memory driver")
    );
    vec![Finding { hosts, ..Finding::new(Kind::NoGdr, severity, message, &advice) }]
}

pub fn p2p_unused(launch: &Launch) -> Vec<Finding> {
    let job = &launch.job;
    let detours = launch.transports.iter().filter_map(|transport| {
        let (from, to) = transport.ranks?;
        let gpu = |rank: usize| Some(&job.gpus[job.ranks.get(rank)?.gpu?]);
        let Route::NvLink(links) = gpu(from)?.route_to(gpu(to)?) else { return None };
        let message = format!(
            "{} goes through host memory from rank {from} to {}, although {} join their GPUs.",
            job.vendor().library(),
            job.locate(&[to]),
            counted(links, job.vendor().link())
        );
        let advice = "Check NCCL_P2P_DISABLE and NCCL_P2P_LEVEL, and that each rank can see the other's GPU: a \
                      scheduler that hides GPUs also hides the way to them.";
        Some(Finding::new(Kind::P2pUnused, Severity::Warning, message, advice).on(job, &[from, to]))
    });
    merged(detours, "pair").into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Job;

    #[test]
    fn nccls_short_host_names_become_the_jobs_own() {
        let hosts = ["n1.lab", "n2.lab"].map(|name| Host { name: name.into(), ..Host::default() }).into();
        let mut launch = Launch { job: Job { hosts, ..Job::default() }.into(), ..Launch::default() };
        for (host, via) in [("n1", "NET/IB/GDRDMA"), ("n1", "NET/IB"), ("n2", "NET/IB")] {
            launch.add_transport(Transport { host: host.into(), via: via.into(), ranks: None });
        }
        assert_eq!(no_gdr(&launch)[0].hosts, ["n2.lab"]);
    }
}
