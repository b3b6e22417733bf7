//! What only a set of logs shows: a host that is slow with every peer, or that most failed runs share.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{first_few, slow_hosts};
use crate::analysis::{HostPairs, Source};
use crate::model::{Ending, Finding, Kind, Origin, Severity};
use crate::text::counted;
use crate::units::Bandwidth;

/// Separate runs of healthy hosts differ by several percent, and nothing can be measured again.
const SLOW_HOST: f64 = 1.15;
const SLOW_PAIR: f64 = 1.25;

pub fn slow_pairs(pairs: &HostPairs) -> Vec<Finding> {
    let (job, best) = (&pairs.launch.job, pairs.by_host());
    let mut rates: Vec<f64> = best.values().map(|(rate, _)| rate.0).collect();
    rates.sort_by(|a, b| b.total_cmp(a));
    let norm = Bandwidth(rates[(rates.len() - 1) / 4]);
    let evidence =
        |rate: Bandwidth| format!("{rate} busbw, against {norm} between other hosts ({})", pairs.key.label());
    let is_low = |host: usize| best[&host].0.0 * SLOW_HOST < norm.0;
    let mut has_healthy_peer = BTreeSet::new();
    for (host, peer) in pairs.rates.keys().flat_map(|&(a, b)| [(a, b), (b, a)]) {
        has_healthy_peer.extend((!is_low(peer)).then_some(host));
    }
    let slow: BTreeSet<usize> =
        has_healthy_peer.into_iter().filter(|&host| is_low(host) && best[&host].1 > 1).collect();
    let named = |finding: Finding, hosts: &[usize]| Finding {
        hosts: job.host_names(hosts),
        is_between_hosts: hosts.len() > 1,
        ..finding
    };
    let hosts = slow.iter().map(|&host| {
        let (rate, peers) = best[&host];
        let message = format!(
            "{} is slow with all of its {}: at best {}.",
            job.hosts[host].name,
            counted(peers, "peer"),
            evidence(rate)
        );
        named(Finding::new(Kind::SlowHost, Severity::Warning, message, slow_hosts::ADVICE), &[host])
    });
    let is_unexplained = |&(&(a, b), rate): &(&(usize, usize), &Bandwidth)| {
        (rate.0 * SLOW_PAIR < norm.0 || is_low(a) || is_low(b)) && !slow.contains(&a) && !slow.contains(&b)
    };
    let links = pairs.rates.iter().filter(is_unexplained).map(|(&(a, b), &rate)| {
        let message = format!("{} with {} gives {}.", job.hosts[a].name, job.hosts[b].name, evidence(rate));
        named(
            Finding::new(
                Kind::SlowLink,
                Severity::Warning,
                message,
                "Run each of the two with two other hosts. If both are fast then, check the path between them.",
            ),
            &[a, b],
        )
    });
    [first_few(hosts.collect(), "host"), first_few(links.collect(), "pair")].concat()
}

/// The known hosts that a name such as `n01_n07.log` holds. A run that failed early has no other list of them.
fn hosts_in_name<'a>(name: &str, known: &HashSet<&'a str>) -> BTreeSet<&'a str> {
    let is_gap = |index: usize| name.as_bytes().get(index).is_none_or(|byte| !byte.is_ascii_alphanumeric());
    let starts = (0..name.len()).filter(|&start| start == 0 || is_gap(start - 1));
    let spans =
        starts.flat_map(|start| (start + 1..=name.len()).filter(move |&end| is_gap(end)).map(move |end| start..end));
    spans.filter_map(|span| known.get(name.get(span)?).copied()).collect()
}

pub fn shared_failures(sources: &[Source]) -> Vec<Finding> {
    let logs = || sources.iter().filter(|source| source.profile.origin == Origin::Import && !source.is_baseline);
    let known: HashSet<&str> = logs().flat_map(|source| source.profile.host_names()).collect();
    let (mut failed, mut passed) = (Vec::new(), BTreeMap::<&str, usize>::new());
    for source in logs() {
        let with_results: HashSet<usize> = source.profile.cases.iter().map(|case| case.launch.unwrap_or(0)).collect();
        for (index, launch) in source.profile.launches.iter().enumerate() {
            let mut hosts: BTreeSet<&str> = launch.job.hosts.iter().map(|host| host.name.as_str()).collect();
            if hosts.is_empty() {
                hosts = hosts_in_name(launch.file.as_ref().unwrap_or(&source.name), &known);
            }
            if launch.ending.is_some_and(Ending::is_failure)
                || (!with_results.contains(&index) && launch.links.is_empty())
            {
                failed.extend((!hosts.is_empty()).then_some(hosts));
            } else {
                hosts.into_iter().for_each(|host| *passed.entry(host).or_default() += 1);
            }
        }
    }
    let mut failures: BTreeMap<&str, usize> = BTreeMap::new();
    failed.iter().flatten().for_each(|host| *failures.entry(host).or_default() += 1);
    let is_shared = |(host, count): &(&&str, &usize)| {
        **count > 1 && 2 * **count > failed.len() && **count >= passed.get(**host).copied().unwrap_or(0)
    };
    let shared: Vec<(&&str, &usize)> = failures.iter().filter(is_shared).collect();
    let most = shared.iter().map(|(_, count)| **count).max().unwrap_or(0);
    let leaders: Vec<&str> = shared.iter().filter(|(_, count)| **count == most).map(|(host, _)| **host).collect();
    // Hosts that only ever failed together cannot be told apart.
    let &[host] = &leaders[..] else { return Vec::new() };
    let message = format!(
        "{host} is in {most} of the {}, and in {} that worked.",
        counted(failed.len(), "failed run"),
        passed.get(host).copied().unwrap_or(0)
    );
    let advice =
        "Its peers probably only lost it. Read its own lines in those logs, and its dmesg, and run again without it.";
    vec![Finding { hosts: vec![host.into()], ..Finding::new(Kind::RankDied, Severity::Error, message, advice) }]
}
