//! Ranks in the wrong place.

use std::collections::BTreeSet;

use crate::model::{Finding, Job, Kind, Severity};
use crate::text::counted;
use crate::units::Rank;

/// One finding for a fault that may be on many hosts: the first host's evidence, and a count of the others.
pub fn per_host(
    job: &Job,
    kind: Kind,
    advice: &str,
    evidence: impl Fn(usize, &[Rank]) -> Option<(Vec<Rank>, String)>,
) -> Option<Finding> {
    let by_host = job.ranks_by_host();
    let affected: Vec<(Vec<Rank>, String)> =
        by_host.iter().enumerate().filter_map(|(host, ranks)| evidence(host, ranks)).collect();
    let mut message = affected.first()?.1.clone();
    if affected.len() > 1 {
        message = format!("{message} Likewise on {}.", counted(affected.len() - 1, "other host"));
    }
    let mut ranks: Vec<Rank> = affected.into_iter().flat_map(|(ranks, _)| ranks).collect();
    ranks.sort_unstable();
    Some(Finding::new(kind, Severity::Warning, message, advice).on(job, &ranks))
}

pub fn oversubscribed(job: &Job) -> Option<Finding> {
    let advice = "Ranks that take turns on a core measure the scheduler, not the library. Start fewer ranks or ask for more cores.";
    per_host(job, Kind::Oversubscribed, advice, |host, ranks| {
        let host = &job.hosts[host];
        let cores = ranks.iter().flat_map(|&rank| &job.ranks[rank].cores).collect::<BTreeSet<_>>().len();
        let quota = host.cpu_quota_cores.filter(|&quota| quota < ranks.len() as f64);
        let limit = match quota {
            _ if cores > 0 && cores < ranks.len() => counted(cores, "core"),
            Some(quota) => format!("a cgroup quota of {quota:.1} cores"),
            None => return None,
        };
        Some((ranks.to_vec(), format!("{} runs {} on {limit}.", host.name, counted(ranks.len(), "rank"))))
    })
}
