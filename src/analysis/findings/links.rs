//! Links that are slower than their class, though both their ends are healthy, and that stay so when measured alone.

use std::collections::{BTreeMap, BTreeSet};

use super::{first_few, slow_hosts};
use crate::analysis::slow_ports::{Reference, judge};
use crate::model::{
    Alone, ClassOfLinks, Finding, Job, Kind, Launch, Link, LinkClass, LinkMatrix, PortDirection, Ports, Route, Severity,
};
use crate::stats::median;
use crate::text::{abridged, counted};
use crate::units::Nanos;

/// A host is to blame when this share of its links in one direction are slow.
const WHOLE_ROW: f64 = 0.75;
/// A pair whose ranks had to wait for cores must be this much slower again, since the waiting is in its time.
const WITHOUT_CORES: f64 = 2.5;

/// A link that loses packets stalls and then bursts, so the `lossy` hosts' links set no standard for the others.
pub fn slow_links(launch: &Launch, lossy: &BTreeSet<String>) -> Vec<Finding> {
    let job = &launch.job;
    let is_lossy = |rank| job.host_name(rank).is_some_and(|host| lossy.contains(host));
    launch.latest_links().into_iter().flat_map(|matrix| in_matrix(job, &matrix.without(is_lossy))).collect()
}

/// Slow hosts, then slow groups of hosts, then the slow pairs that are left.
pub fn in_matrix(job: &Job, matrix: &LinkMatrix) -> Vec<Finding> {
    if matrix.bytes < LinkMatrix::SHORTEST_JUDGED {
        return Vec::new();
    }
    let ends = Ports::of(job, matrix);
    let judged = judge(job, &ends, Reference::Peers);
    let explained: BTreeSet<PortDirection> =
        judged.iter().filter(|(_, found)| found.looks_slow).map(|(&end, _)| end).collect();
    let mut findings = slow_hosts::slower_than_peers(job, &ends, &judged);
    // Ranks on one GPU have no link between them, and only take turns on it.
    for class in matrix.classes(job).into_iter().filter(|class| class.class != LinkClass::BetweenGpus(Route::Same)) {
        let Some(mut slow) = SlowPairs::of(job, &ends, &class, &explained) else { continue };
        if class.class == LinkClass::AcrossHosts {
            findings.extend(slow.take_groups());
        }
        if matches!(class.class, LinkClass::AcrossHosts | LinkClass::WithinNvLinkDomain) {
            findings.extend(first_few(slow.take_rows(), "host"));
        }
        findings.extend(first_few(slow.pairs(), "link"));
    }
    findings
}

/// The links of one class that look slow. Each rule takes out those that it explains.
struct SlowPairs<'a> {
    job: &'a Job,
    matrix: &'a LinkMatrix,
    class: &'a ClassOfLinks<'a>,
    norm: Nanos,
    confirmed: Vec<&'a Link>,
    /// Those that were not measured again. They count towards a pattern only if few of the others were cleared.
    unconfirmed: Vec<&'a Link>,
    /// The pairs of hosts that have a healthy link.
    quick: BTreeSet<(usize, usize)>,
}

impl<'a> SlowPairs<'a> {
    fn of(
        job: &'a Job,
        ends: &Ports<'a>,
        class: &'a ClassOfLinks<'a>,
        explained: &BTreeSet<PortDirection>,
    ) -> Option<Self> {
        let matrix = ends.matrix;
        let reference = |link: &&Link| if let Some(Alone::ReferenceNs(time)) = link.alone { Some(time) } else { None };
        let norm = median(class.links.iter().filter_map(reference))?;
        let is_confirmed = |link: &&Link| {
            let mut tries = matrix.solo.iter().filter(|again| (again.from, again.to) == (link.from, link.to));
            let factor = if matrix.solo.is_empty() || tries.any(Link::is_calm) { 1.0 } else { WITHOUT_CORES };
            link.time().ratio_to(norm) > factor * class.class.slow_factor()
        };
        let (mut unconfirmed, rechecked): (Vec<&Link>, Vec<&Link>) =
            class.suspects().filter(|link| !ends.touches(link, explained)).partition(|link| link.alone.is_none());
        let confirmed: Vec<&Link> = rechecked.iter().copied().filter(is_confirmed).collect();
        if (confirmed.len() as f64) < WHOLE_ROW * rechecked.len() as f64 {
            unconfirmed.clear();
        }
        let mut slow = Self { job, matrix, class, norm, confirmed, unconfirmed, quick: BTreeSet::new() };
        if class.class == LinkClass::AcrossHosts {
            let measured = class.links.iter().copied().chain(matrix.measured_alone());
            let quick = measured.filter(|link| link.time().ratio_to(norm) <= class.class.slow_factor());
            slow.quick = quick.map(|link| slow.hosts(link)).collect();
        }
        (!slow.confirmed.is_empty()).then_some(slow)
    }

    fn hosts(&self, link: &Link) -> (usize, usize) {
        (self.job.ranks[link.from].host, self.job.ranks[link.to].host)
    }

    fn all(&self) -> impl Iterator<Item = &'a Link> {
        self.confirmed.iter().chain(&self.unconfirmed).copied()
    }

    /// Takes out these links, and describes the confirmed ones among them. `None` where there is none.
    fn take(&mut self, is_wanted: impl Fn(usize, usize) -> bool) -> Option<String> {
        let job = self.job;
        let is_taken = |link: &mut &Link| is_wanted(job.ranks[link.from].host, job.ranks[link.to].host);
        self.unconfirmed.retain_mut(|link| !is_taken(link));
        let time = median(self.confirmed.extract_if(.., is_taken).map(Link::time))?;
        Some(self.evidence(time))
    }

    fn evidence(&self, time: Nanos) -> String {
        let (rate, peers) = (self.matrix.bandwidth(time), self.matrix.bandwidth(self.norm));
        format!(
            "{rate}, against {peers} on other links {} ({}, both measured again alone)",
            self.class.class, self.matrix.backend
        )
    }

    /// For each host, the first host of its group. Hosts are in one group if healthy links join them.
    fn groups(&self) -> Vec<usize> {
        let slow: BTreeSet<(usize, usize)> = self.all().map(|link| self.hosts(link)).collect();
        let mut neighbours = vec![Vec::new(); self.job.hosts.len()];
        for &(a, b) in self.quick.iter().filter(|&&(a, b)| !slow.contains(&(a, b)) && !slow.contains(&(b, a))) {
            neighbours[a].push(b);
            neighbours[b].push(a);
        }
        let mut group_of = vec![usize::MAX; neighbours.len()];
        for first in 0..neighbours.len() {
            let mut reached = vec![first];
            while let Some(host) = reached.pop() {
                if group_of[host] == usize::MAX {
                    group_of[host] = first;
                    reached.extend(&neighbours[host]);
                }
            }
        }
        group_of
    }

    /// Hosts that are fast among themselves and slow towards the rest.
    fn take_groups(&mut self) -> Option<Finding> {
        let group_of = self.groups();
        let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        group_of.iter().enumerate().for_each(|(host, &group)| groups.entry(group).or_default().push(host));
        groups.retain(|_, hosts| hosts.len() > 1);
        let (&largest, _) = groups.iter().rev().max_by_key(|(_, hosts)| hosts.len()).filter(|_| groups.len() > 1)?;
        let in_group = |host: usize| groups.contains_key(&group_of[host]);
        let evidence = self.take(|from, to| group_of[from] != group_of[to] && in_group(from) && in_group(to))?;
        groups.remove(&largest);
        let names =
            |hosts: &Vec<usize>| abridged(&hosts.iter().map(|&host| &self.job.hosts[host].name).collect::<Vec<_>>());
        let listed: Vec<String> = groups.values().map(names).collect();
        let who = if let [only] = &listed[..] {
            only.clone()
        } else {
            format!(
                "{} ({})",
                counted(listed.len(), "group"),
                abridged(&listed.iter().map(|names| format!("[{names}]")).collect::<Vec<_>>())
            )
        };
        let message = format!("{who} are fast among themselves, and slow only to or from the other hosts: {evidence}.");
        let advice = "That points at what joins them to the rest, and not at the hosts: check their switch's uplinks for rate, errors and dead ports.";
        let by_host = self.job.ranks_by_host();
        let mut ranks: Vec<usize> = groups.values().flatten().flat_map(|&host| by_host[host].iter().copied()).collect();
        ranks.sort_unstable();
        Some(Finding {
            is_between_hosts: true,
            ..Finding::new(Kind::SlowLink, Severity::Warning, message, advice).on(self.job, &ranks)
        })
    }

    /// Hosts that have a fast link, but few.
    fn take_rows(&mut self) -> Vec<Finding> {
        let mut rows: BTreeMap<(usize, bool), (usize, Vec<usize>)> = BTreeMap::new();
        let ends = |(from, to): (usize, usize)| [((from, true), to), ((to, false), from)];
        self.class
            .links
            .iter()
            .flat_map(|link| ends(self.hosts(link)))
            .for_each(|(row, _)| rows.entry(row).or_default().0 += 1);
        self.all()
            .flat_map(|link| ends(self.hosts(link)))
            .for_each(|(row, peer)| rows.entry(row).or_default().1.push(peer));
        rows.retain(|_, (all, peers)| {
            peers.len() as f64 >= WHOLE_ROW * *all as f64 && peers.iter().any(|&peer| peer != peers[0])
        });
        let (job, by_host) = (self.job, self.job.ranks_by_host());
        let describe = |((host, sends), (all, peers)): ((usize, bool), (usize, Vec<usize>))| {
            let evidence = self.take(|from, to| host == if sends { from } else { to })?;
            let verb = if sends { "sends" } else { "receives" };
            let message = format!(
                "{} {verb} slowly on {} of {}: {evidence}.",
                job.hosts[host].name,
                peers.len(),
                counted(all, "link")
            );
            Some(Finding::new(Kind::SlowHost, Severity::Warning, message, slow_hosts::ADVICE).on(job, &by_host[host]))
        };
        rows.into_iter().filter_map(describe).collect()
    }

    fn pairs(&self) -> Vec<Finding> {
        let describe = |link: &&Link| {
            let message = format!(
                "From {} to {}: {}.",
                self.job.locate(&[link.from]),
                self.job.locate(&[link.to]),
                self.evidence(link.time())
            );
            let advice = "Check what only this pair crosses: its ports, cables and switches, or on one host its PCIe or \
                          NVLink path. The other direction may be healthy.";
            let finding =
                Finding::new(Kind::SlowLink, Severity::Warning, message, advice).on(self.job, &[link.from, link.to]);
            Finding { is_between_hosts: finding.hosts.len() > 1, ..finding }
        };
        self.confirmed.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Backend;

    /// `alone` gives a pair that took four times as long its time when measured again.
    fn diagnose(hosts: usize, alone: impl Fn(usize, usize) -> Option<u64>) -> Vec<(Kind, String)> {
        let job = Job::example(&["n0", "n1", "n2", "n3", "n4", "n5"][..hosts]);
        let pairs = (0..hosts).flat_map(|from| (0..hosts).map(move |to| (from, to))).filter(|(from, to)| from != to);
        let link = |(from, to)| match alone(from, to) {
            Some(time) => Link { alone: Some(Alone::SuspectNs(Nanos(time))), ..Link::example(from, to, 4000) },
            None => Link { alone: Some(Alone::ReferenceNs(Nanos(990))), ..Link::example(from, to, 1000) },
        };
        let empty = LinkMatrix::new(1, Backend::Mpi, LinkMatrix::SHORTEST_JUDGED, (0..hosts).collect());
        let matrix = LinkMatrix { settled: true, links: pairs.map(link).collect(), ..empty };
        in_matrix(&job, &matrix).into_iter().map(|finding| (finding.kind, finding.hosts.join(" "))).collect()
    }

    #[test]
    fn a_row_blames_its_host_a_pair_its_link_and_a_cleared_suspect_nothing() {
        assert_eq!(diagnose(4, |from, _| (from == 2).then_some(4000)), [(Kind::SlowHost, "n2".into())]);
        assert_eq!(diagnose(4, |_, to| (to == 1).then_some(4000)), [(Kind::SlowHost, "n1".into())]);
        assert_eq!(diagnose(6, |from, to| (from == 2 && to > 0).then_some(4000)), [(Kind::SlowHost, "n2".into())]);
        assert_eq!(diagnose(4, |from, to| ((from, to) == (2, 0)).then_some(4000)), [(Kind::SlowLink, "n0 n2".into())]);
        assert_eq!(diagnose(4, |from, to| ((from, to) == (2, 0)).then_some(1000)), []);
    }

    #[test]
    fn the_bursts_of_a_lossy_host_make_no_other_host_slow() {
        let pairs = (0..4).flat_map(|from| (0..4).map(move |to| (from, to))).filter(|(from, to)| from != to);
        let links = pairs.map(|(from, to)| Link::example(from, to, if from == 2 { 200 } else { 1000 })).collect();
        let empty = LinkMatrix::new(1, Backend::Mpi, LinkMatrix::SHORTEST_JUDGED, (0..4).collect());
        let links = vec![LinkMatrix { settled: true, links, ..empty }.into()];
        let launch = Launch { job: Job::example(&["n0", "n1", "n2", "n3"]).into(), links, ..Launch::default() };
        assert_eq!(slow_links(&launch, &BTreeSet::new()).len(), 3);
        assert_eq!(slow_links(&launch, &["n2".into()].into()), []);
    }

    #[test]
    fn a_slow_switch_is_told_once() {
        assert_eq!(diagnose(6, |from, to| (from >= 4 && to < 4).then_some(4000)), [(Kind::SlowLink, "n4 n5".into())]);
        assert_eq!(diagnose(6, |from, to| (from / 3 != to / 3).then_some(4000)), [(Kind::SlowLink, "n3 n4 n5".into())]);
        assert_eq!(
            diagnose(6, |from, to| (from / 2 != to / 2).then_some(4000)),
            [(Kind::SlowLink, "n2 n3 n4 n5".into())]
        );
    }
}
