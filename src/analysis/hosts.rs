//! Folds identical hosts together, so that the odd one stands out.

use std::collections::HashMap;

use crate::model::{Finding, Job, Severity};
use crate::units::Rank;

/// Hosts with the same hardware, binding and findings.
pub struct HostGroup {
    /// Each host's index in the job, with its ranks.
    pub hosts: Vec<(usize, Vec<Rank>)>,
    /// The worst finding that names these hosts.
    pub trouble: Option<Severity>,
}

/// Troubled groups come first, then the rest in the job's order.
pub fn fold(job: &Job, findings: &[Finding]) -> Vec<HostGroup> {
    let mut named: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, finding) in findings.iter().enumerate().filter(|(_, finding)| finding.severity > Severity::Info) {
        for host in &finding.hosts {
            named.entry(host).or_default().push(index);
        }
    }
    let mut positions = HashMap::new();
    let mut groups: Vec<HostGroup> = Vec::new();
    for (index, (host, ranks)) in job.hosts.iter().zip(job.ranks_by_host()).enumerate() {
        let troubles = named.get(host.name.as_str());
        let binding: Vec<_> = ranks.iter().map(|&rank| &job.ranks[rank].cores).collect();
        let gpus: Vec<_> = job.gpus[job.gpus_of(index)]
            .iter()
            .map(|gpu| (&gpu.name, gpu.nvlinks_up(), gpu.pci.max_width, &gpu.nvlink_domain))
            .collect();
        let nics: Vec<_> = host.nics.iter().map(|nic| (nic.kind, nic.is_up, nic.rate_megabits)).collect();
        let likeness = (&host.cpu_model, host.sockets, host.numa_nodes.len(), binding, gpus, nics, troubles);
        let position = *positions.entry(likeness).or_insert(groups.len());
        if position == groups.len() {
            let trouble = troubles.into_iter().flatten().map(|&finding| findings[finding].severity).max();
            groups.push(HostGroup { hosts: Vec::new(), trouble });
        }
        groups[position].hosts.push((index, ranks));
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.trouble));
    groups
}
