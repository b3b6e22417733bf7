//! What only a set of logs shows: a host that is slow with every peer, or that most failed runs share.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{first_few, slow_hosts};
use crate::analysis::host_pairs::Partners;
use crate::analysis::slow_ports::{Reference, judge};
use crate::analysis::{HostPairs, Source};
use crate::model::{Direction, Ending, Finding, Kind, Origin, Ports, Severity};
use crate::text::{abridged, counted};

/// The slow hosts, and one finding for all the slow pairs that they do not explain.
pub fn slow_pairs(tests: &[HostPairs]) -> Vec<Finding> {
    let mut slow: BTreeMap<usize, Finding> = BTreeMap::new();
    for test in tests {
        let (job, reference) = (&test.launch.job, Reference::OtherLogs(test.full_rate));
        let ports = Ports::of(job, &test.launch.links[0]);
        let judged = judge(job, &ports, reference);
        for (&port, &found) in
            judged.iter().filter(|(port, found)| port.direction == Direction::Sends && found.is_slow())
        {
            let peers = ports.all[&port].peers();
            if peers.len() > 1 && peers.iter().any(|peer| !judged[peer].looks_slow) {
                let finding = slow_hosts::finding(job, &ports, reference, (port, found), "");
                let message =
                    format!("{} The test is {} on {} ranks.", finding.message, test.key.label(), test.key.ranks);
                // These logs have ranks of their own, and those of the matrix only stand for hosts.
                slow.entry(port.host).or_insert(Finding { message, ranks: Vec::new(), ..finding });
            }
        }
    }
    let paths = slow_paths(tests, &slow.keys().copied().collect());
    first_few(slow.into_values().collect(), "host").into_iter().chain(paths).collect()
}

fn slow_paths(tests: &[HostPairs], slow_hosts: &BTreeSet<usize>) -> Option<Finding> {
    let in_test = |test: &HostPairs| -> Vec<(usize, usize)> {
        let is_unexplained = |&(a, b): &(usize, usize)| !slow_hosts.contains(&a) && !slow_hosts.contains(&b);
        test.rates.keys().copied().filter(|&pair| test.is_slow(pair)).filter(is_unexplained).collect()
    };
    let test = tests.iter().rev().max_by_key(|test| in_test(test).len())?;
    let (job, pairs) = (&test.launch.job, in_test(test));
    let names: Vec<String> =
        pairs.iter().map(|&(a, b)| format!("{} with {}", job.hosts[a].name, job.hosts[b].name)).collect();
    let fastest = pairs.iter().map(|pair| test.rates[pair]).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let mut message = format!(
        "{} of {} {} slow: {}. {} {fastest} busbw, against {} between other hosts ({}, {} ranks).",
        pairs.len(),
        counted(test.rates.len(), "pair"),
        if pairs.len() == 1 { "is" } else { "are" },
        abridged(&names),
        if pairs.len() == 1 { "It gives" } else { "They give at most" },
        test.full_rate,
        test.key.label(),
        test.key.ranks,
    );
    let everywhere: BTreeSet<(usize, usize)> = tests.iter().flat_map(in_test).collect();
    if everywhere.len() > pairs.len() {
        message = format!(
            "{message} Other tests add {}: see report --all.",
            counted(everywhere.len() - pairs.len(), "slow pair")
        );
    }
    let hosts = Vec::from_iter(everywhere.iter().flat_map(|&(a, b)| [a, b]).collect::<BTreeSet<_>>());
    let partners = Partners::of(tests);
    let advice = if hosts.iter().all(|host| partners[host].clear_the_host()) {
        "Each of these hosts is fast with most of its peers. Run these pairs again, one at a time. If they stay \
         slow, check the paths between them: the routing, and the links between switches."
    } else {
        "Run each of these hosts with two other hosts. If both of a pair are fast then, check the path between them."
    };
    let finding = Finding::new(Kind::SlowLink, Severity::Warning, message, advice);
    let evidence = |&host: &usize| {
        let (name, Partners { all, fast }) = (&job.hosts[host].name, partners[&host]);
        (
            name.clone(),
            format!(
                "It is slow with {} of its {}, and the logs do not show whose fault that is.",
                all - fast,
                counted(all, "peer")
            ),
        )
    };
    let evidence_by_host = hosts.iter().map(evidence).collect();
    Some(Finding { hosts: job.host_names(&hosts), is_between_hosts: true, evidence_by_host, ..finding })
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
    // Hosts that only ever failed together cannot be told apart, and the only host is in every run anyway.
    let (&[host], 2..) = (&leaders[..], known.len()) else { return Vec::new() };
    let message = format!(
        "{host} is in {most} of the {}, and in {} that worked.",
        counted(failed.len(), "failed run"),
        passed.get(host).copied().unwrap_or(0)
    );
    let advice =
        "Its peers probably only lost it. Read its own lines in those logs, and its dmesg, and run again without it.";
    vec![Finding { hosts: vec![host.into()], ..Finding::new(Kind::RankDied, Severity::Error, message, advice) }]
}
