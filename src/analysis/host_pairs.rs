//! Logs of pairs of hosts, as one link matrix. Sites test a new cluster so, and each log alone says nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::Source;
use crate::model::{
    Backend, Case, CaseKey, Check, Host, Job, Launch, Link, LinkMatrix, Origin, Placement, RankInfo, Software,
};
use crate::stats::median_of;
use crate::units::{Bandwidth, Bytes, Nanos};

const MIN_PAIRS: usize = 2;

/// One experiment of many two-host runs.
pub struct HostPairs {
    /// One rank stands for each host, and each link has the pair's busbw, both ways.
    pub launch: Launch,
    /// What the pairs are compared at.
    pub key: CaseKey,
    /// By the two hosts' indices, lower first.
    pub rates: BTreeMap<(usize, usize), Bandwidth>,
}

fn hosts_of<'a>(source: &'a Source, case: &Case) -> Option<[&'a str; 2]> {
    let [one, other] = &source.profile.launch(case.launch?).job.hosts[..] else { return None };
    Some([&one.name, &other.name])
}

impl HostPairs {
    /// At the case that most pairs have, and of those the largest. `None` unless at least two different pairs have one.
    pub fn of(sources: &[Source]) -> Option<Self> {
        let mut by_case: HashMap<&CaseKey, BTreeMap<[&str; 2], Vec<f64>>> = HashMap::new();
        let logs = || sources.iter().filter(|source| source.profile.origin == Origin::Import && !source.is_baseline);
        for source in logs() {
            for case in source.profile.cases.iter().filter(|case| case.check != Check::Failed) {
                if let Some((mut hosts, rate)) = hosts_of(source, case).zip(case.busbw()) {
                    hosts.sort_unstable();
                    by_case.entry(&case.key).or_default().entry(hosts).or_default().push(rate.0);
                }
            }
        }
        // Runs that died early have only the small sizes, and must not pull the comparison down to those.
        let most = by_case.values().map(BTreeMap::len).max().filter(|&most| most >= MIN_PAIRS)?;
        let common = by_case.into_iter().filter(|(_, pairs)| 2 * pairs.len() > most);
        let (key, pairs) = common
            .max_by_key(|&(key, ref pairs)| (key.bytes, pairs.len(), key.placement != Some(Placement::InPlace), key))?;
        // Two files are a comparison, of whatever hosts.
        if pairs.len() == MIN_PAIRS && sources.len() <= MIN_PAIRS {
            return None;
        }
        let names: BTreeSet<&str> = logs().flat_map(|source| source.profile.host_names()).collect();
        let index: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
        let rate = |([a, b], rates): ([&str; 2], Vec<f64>)| {
            ((index[a], index[b]), Bandwidth(median_of(rates).unwrap_or_default()))
        };
        let rates = pairs.into_iter().map(rate).collect();
        Some(Self { launch: as_launch(&names, key, &rates), key: key.clone(), rates })
    }

    /// Each host's best rate, with the number of its peers.
    pub fn by_host(&self) -> BTreeMap<usize, (Bandwidth, usize)> {
        let mut best: BTreeMap<usize, (Bandwidth, usize)> = BTreeMap::new();
        for (host, rate) in self.rates.iter().flat_map(|(&(a, b), rate)| [(a, rate), (b, rate)]) {
            let (known, peers) = best.entry(host).or_default();
            (known.0, *peers) = (known.0.max(rate.0), *peers + 1);
        }
        best
    }
}

fn as_launch(names: &BTreeSet<&str>, key: &CaseKey, rates: &BTreeMap<(usize, usize), Bandwidth>) -> Launch {
    let job = Job {
        hosts: names.iter().map(|&name| Host { name: name.into(), ..Host::default() }).collect(),
        ranks: (0..names.len()).map(|host| RankInfo { host, ..RankInfo::default() }).collect(),
        software: vec![Software::default()],
        ..Job::default()
    };
    let bytes = key.bytes.max(Bytes(1));
    let both_ways = |(&(a, b), rate): (&(usize, usize), &Bandwidth)| {
        let time_ns = Nanos((bytes.0 as f64 / rate.0) as u64);
        [(a, b), (b, a)].map(|(from, to)| Link {
            from,
            to,
            latency_ns: Nanos(0),
            time_ns,
            min_ns: None,
            samples: 1,
            alone: None,
            waited_percent: None,
        })
    };
    let matrix = LinkMatrix {
        backend: key.backend.clone(),
        settled: true,
        links: rates.iter().flat_map(both_ways).collect(),
        ..LinkMatrix::new(1, Backend::Mpi, bytes, (0..names.len()).collect())
    };
    Launch { job: job.into(), links: vec![Arc::new(matrix)], ..Launch::default() }
}
