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
/// Separate runs of healthy hosts differ by several percent, and nothing can be measured again.
pub const SLOW_HOST: f64 = 1.15;
const SLOW_PAIR: f64 = 1.25;

/// Each pair's rates, by the two hosts' names.
type Runs<'a> = BTreeMap<[&'a str; 2], Vec<f64>>;

/// One test, such as an all-to-all on 16 ranks, of many two-host runs.
pub struct HostPairs {
    /// One rank stands for each host, and each link has the pair's busbw, both ways.
    pub launch: Launch,
    /// What the pairs are compared at.
    pub key: CaseKey,
    /// By the two hosts' indices, lower first.
    pub rates: BTreeMap<(usize, usize), Bandwidth>,
    /// By host: the rate of its best pair.
    pub best: BTreeMap<usize, Bandwidth>,
    /// What the better hosts' best pairs reach.
    pub full_rate: Bandwidth,
}

fn hosts_of<'a>(source: &'a Source, case: &Case) -> Option<[&'a str; 2]> {
    let [one, other] = &source.profile.launch(case.launch?).job.hosts[..] else { return None };
    Some([&one.name, &other.name])
}

impl HostPairs {
    /// Each test, at the largest size that most of its pairs have. The test with the largest size among those that most
    /// pairs ran comes first. A test needs at least two different pairs.
    pub fn all(sources: &[Source]) -> Vec<Self> {
        let mut tests: HashMap<CaseKey, HashMap<&CaseKey, Runs>> = HashMap::new();
        let logs = || sources.iter().filter(|source| source.profile.origin == Origin::Import && !source.is_baseline);
        for source in logs() {
            for case in source.profile.cases.iter().filter(|case| case.check != Check::Failed) {
                if let Some((mut hosts, rate)) = hosts_of(source, case).zip(case.busbw()) {
                    hosts.sort_unstable();
                    let test = CaseKey { placement: None, ..case.key.without_size() };
                    tests.entry(test).or_default().entry(&case.key).or_default().entry(hosts).or_default().push(rate.0);
                }
            }
        }
        // Runs that died early have only the small sizes, and must not pull the comparison down to those.
        let merit = |(key, runs): &(&CaseKey, Runs), most: usize| {
            (
                2 * runs.len() > most,
                key.bytes,
                runs.len(),
                key.placement != Some(Placement::InPlace),
                CaseKey::clone(key),
            )
        };
        let mut chosen = Vec::new();
        for sizes in tests.into_values() {
            let most = sizes.values().map(BTreeMap::len).max().unwrap_or(0);
            chosen.extend(
                sizes.into_iter().max_by_key(|size| merit(size, most)).filter(|(_, runs)| runs.len() >= MIN_PAIRS),
            );
        }
        // Two files are a comparison, of whatever hosts.
        chosen.retain(|(_, runs)| runs.len() > MIN_PAIRS || sources.len() > MIN_PAIRS);
        let most = chosen.iter().map(|(_, runs)| runs.len()).max().unwrap_or(0);
        chosen.sort_by_cached_key(|test| std::cmp::Reverse(merit(test, most)));
        let names: BTreeSet<&str> = logs().flat_map(|source| source.profile.host_names()).collect();
        chosen.into_iter().map(|(key, runs)| Self::of(&names, key, runs)).collect()
    }

    fn of(names: &BTreeSet<&str>, key: &CaseKey, runs: Runs) -> Self {
        let index: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
        let rate = |([a, b], rates): ([&str; 2], Vec<f64>)| {
            ((index[a], index[b]), Bandwidth(median_of(rates).unwrap_or_default()))
        };
        let rates: BTreeMap<_, _> = runs.into_iter().map(rate).collect();
        let mut best: BTreeMap<usize, Bandwidth> = BTreeMap::new();
        for (host, rate) in rates.iter().flat_map(|(&(a, b), rate)| [(a, rate), (b, rate)]) {
            let known = best.entry(host).or_default();
            known.0 = known.0.max(rate.0);
        }
        let mut fastest_first: Vec<f64> = best.values().map(|rate| rate.0).collect();
        fastest_first.sort_by(|a, b| b.total_cmp(a));
        let full_rate = Bandwidth(fastest_first[(fastest_first.len() - 1) / 4]);
        Self { launch: as_launch(names, key, &rates), key: key.clone(), rates, best, full_rate }
    }

    pub fn is_slow(&self, (a, b): (usize, usize)) -> bool {
        let is_low = |host| self.best[&host].0 * SLOW_HOST < self.full_rate.0;
        self.rates.get(&(a, b)).is_some_and(|rate| rate.0 * SLOW_PAIR < self.full_rate.0 || is_low(a) || is_low(b))
    }
}

/// With how many hosts one host was tested, and with how many of them it is fast in every test.
#[derive(Clone, Copy, Default)]
pub struct Partners {
    pub all: usize,
    pub fast: usize,
}

impl Partners {
    /// By host.
    pub fn of(tests: &[HostPairs]) -> BTreeMap<usize, Self> {
        let mut is_fast: BTreeMap<(usize, usize), bool> = BTreeMap::new();
        for (test, &pair) in tests.iter().flat_map(|test| test.rates.keys().map(move |pair| (test, pair))) {
            *is_fast.entry(pair).or_insert(true) &= !test.is_slow(pair);
        }
        let mut by_host: BTreeMap<usize, Self> = BTreeMap::new();
        for (host, is_fast) in is_fast.into_iter().flat_map(|((a, b), is_fast)| [(a, is_fast), (b, is_fast)]) {
            let partners = by_host.entry(host).or_default();
            partners.all += 1;
            partners.fast += usize::from(is_fast);
        }
        by_host
    }

    /// Whether the host is sound, so that its slow pairs are the fault of the path or of the partner.
    pub fn clear_the_host(self) -> bool {
        self.fast >= 2 && 2 * self.fast > self.all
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
