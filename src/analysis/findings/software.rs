//! Versions, settings and limits inside the ranks.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use super::merged;
use crate::model::{Case, Finding, Host, Job, Kind, Launch, NicKind, Severity, Software};
use crate::units::{Bytes, GIB, MIB, Rank};

/// Names of interfaces and identities rightly differ from host to host.
const MAY_DIFFER: [&str; 9] =
    ["IFNAME", "IFACE", "_HCA", "NET_DEVICES", "HOSTID", "_IF_INCLUDE", "_IF_EXCLUDE", "_FILE", "GID_INDEX"];
/// NCCL's shared-memory transport maps tens of megabytes for each rank.
const SHARED_MEMORY_PER_RANK: u64 = 64 * MIB;
const MIN_LOCKED_MEMORY: Bytes = Bytes(GIB);

/// The ranks that differ from most in one respect. Unknown versions differ from nothing.
fn odd_ones_out(job: &Job, what: &str, value: impl Fn(&Software) -> Option<&str>) -> Option<Finding> {
    let values: Vec<Option<&str>> = job.software.iter().map(value).collect();
    if values.iter().flatten().collect::<BTreeSet<_>>().len() < 2 {
        return None;
    }
    let mut holders: BTreeMap<&str, Vec<Rank>> = BTreeMap::new();
    for (rank, info) in job.ranks.iter().enumerate() {
        values[info.software].into_iter().for_each(|value| holders.entry(value).or_default().push(rank));
    }
    let usual = *holders.iter().max_by_key(|(_, ranks)| (ranks.len(), std::cmp::Reverse(ranks[0])))?.0;
    let odd = holders.iter().filter(|(value, _)| **value != usual).map(|(value, ranks)| {
        let message = format!("{what} is {value} for {}, and {usual} for most.", job.locate(ranks));
        let advice = "Ranks that disagree can choose different algorithms, run slowly or hang. Load the same modules everywhere, and pass variables to every rank.";
        Finding::new(Kind::MixedVersions, Severity::Warning, message, advice).on(job, ranks)
    });
    merged(odd, "value")
}

pub fn mixed_versions(launch: &Launch) -> Vec<Finding> {
    let job = &launch.job;
    let versions = [
        odd_ones_out(job, "MPI", |software| software.mpi.as_deref()),
        odd_ones_out(job, job.vendor().library(), Software::collectives_version),
        odd_ones_out(job, "The GPU driver", |software| software.gpu_driver.as_deref()),
    ];
    let names: BTreeSet<&String> = job.software.iter().flat_map(|software| software.variables.keys()).collect();
    let compared = names.into_iter().filter(|name| !MAY_DIFFER.iter().any(|part| name.to_uppercase().contains(part)));
    let variables = compared.filter_map(|name| {
        odd_ones_out(job, name, |software| Some(software.variables.get(name).map_or("unset", String::as_str)))
    });
    versions.into_iter().chain([merged(variables, "variable")]).flatten().collect()
}

pub fn low_limits(launch: &Launch, cases: &[Arc<Case>]) -> Vec<Finding> {
    let job = &launch.job;
    let uses_nccl = cases.iter().any(|case| case.key.backend.is_nccl());
    let check = |advice: &str, evidence: &dyn Fn(&Host, usize) -> Option<String>| {
        let low = job.hosts.iter().zip(job.ranks_by_host()).filter_map(|(host, ranks)| {
            Some(Finding::new(Kind::LowLimits, Severity::Warning, evidence(host, ranks.len())?, advice).on(job, &ranks))
        });
        merged(low, "host")
    };
    let shared =
        check("Enlarge it: docker run --shm-size=1g, or a memory-backed emptyDir in Kubernetes.", &|host, ranks| {
            let size = host
                .shared_memory_bytes
                .filter(|size| uses_nccl && ranks > 1 && size.0 < SHARED_MEMORY_PER_RANK * ranks as u64)?;
            Some(format!("/dev/shm on {} holds {size}, for {ranks} {} ranks.", host.name, job.vendor().library()))
        });
    let locked = check(
        "RDMA must pin its buffers. Set memlock to unlimited in limits.conf, and for the scheduler's daemon or the container.",
        &|host, _| {
            let uses_rdma =
                job.hosts.len() > 1 && host.nics.iter().any(|nic| nic.is_up && nic.kind != NicKind::Ethernet);
            let limit = host.locked_memory_limit_bytes.filter(|&limit| uses_rdma && limit < MIN_LOCKED_MEMORY)?;
            Some(format!("Ranks on {} may lock only {limit} of memory.", host.name))
        },
    );
    [shared, locked].into_iter().flatten().collect()
}

/// Open MPI reads a forced algorithm only under dynamic rules, and otherwise ignores it in silence.
pub fn ignored_algorithms(launch: &Launch) -> Vec<Finding> {
    const SWITCH: &str = "OMPI_MCA_coll_tuned_use_dynamic_rules";
    let Some(variables) = launch.job.software.first().map(|software| &software.variables) else { return Vec::new() };
    let is_on = variables.get(SWITCH).is_some_and(|value| !["0", "false", "no", "disabled"].contains(&value.as_str()));
    let needs_it = |name: &&String| {
        name.starts_with("OMPI_MCA_coll_tuned_") && (name.ends_with("_algorithm") || name.ends_with("_rules_filename"))
    };
    // A variant exists to try its setting. Elsewhere the variable may be a leftover.
    let severity = if launch.variant.is_some() { Severity::Warning } else { Severity::Info };
    let describe = |name| {
        let message = format!("{name} has no effect without {SWITCH}=1, which is not in the environment.");
        Finding::new(Kind::NoEffect, severity, message, "Set that too, unless an MCA parameter file does.")
    };
    variables.keys().filter(|_| !is_on).filter(needs_it).map(describe).collect()
}
