//! Latency and bandwidth between pairs of ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Backend, BackendName, Check, Job, Memory, Route};
use crate::units::{Bandwidth, Bytes, KIB, Nanos, Rank};

const CALM_PERCENT: u8 = 30;

/// The links between all pairs of endpoints, on one backend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkMatrix {
    pub run: u32,
    pub backend: BackendName,
    pub memory: Memory,
    /// The size of the message behind each bandwidth.
    pub bytes: Bytes,
    /// The ranks that take part, in host order: all of them, or in a large job one for each port of each host.
    pub endpoints: Vec<Rank>,
    pub check: Check,
    /// Whether measuring has finished. Pairs may be missing even so, where the time budget ran out.
    pub settled: bool,
    pub links: Vec<Link>,
    /// When measuring began, on the run's timeline. Null where that is not known, as in logs.
    pub at_ns: Option<Nanos>,
    /// Whether only the endpoints of one rail met at a time, so that no two pairs shared a host.
    #[serde(default)]
    pub by_rail: bool,
    /// Whether a long run added it to watch for changes. It then has only some pairs, and is no part of the plan.
    #[serde(default)]
    pub is_spot_check: bool,
    /// Measurements with all other ranks asleep: of endpoints that had no undisturbed one, and of pairs that looked slow.
    #[serde(default)]
    pub solo: Vec<Link>,
    #[serde(default)]
    pub confirmations: Vec<Confirmation>,
}

/// A link of a port that looked slow, and a healthy port's link to the same peer just before it. Each ran alone.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Confirmation {
    /// Which end of the two links is in question.
    pub direction: Direction,
    pub suspect: Link,
    pub reference: Link,
}

/// One of a port's two ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize, JsonSchema)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Sends,
    Receives,
}

/// The speed from one rank to another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Link {
    pub from: Rank,
    pub to: Rank,
    /// Half the round trip of 8 bytes.
    pub latency_ns: Nanos,
    /// One message, measured while other pairs were too.
    pub time_ns: Nanos,
    /// The fastest of those messages.
    pub min_ns: Option<Nanos>,
    pub samples: u32,
    pub alone: Option<Alone>,
    /// The share of the time for which the two ranks, added together, were ready to run and had no core.
    pub waited_percent: Option<u8>,
}

/// A second measurement with all other ranks idle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Alone {
    /// Of a link that looked slow.
    SuspectNs(Nanos),
    /// Of a typical link of the same class, to compare the suspects with.
    ReferenceNs(Nanos),
}

/// Links that should be about equally fast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkClass {
    AcrossHosts,
    /// Between GPUs of two hosts that NVLink joins.
    WithinNvLinkDomain,
    AcrossNumaNodes,
    WithinNumaNode,
    BetweenGpus(Route),
    /// It was not recorded where the two ranks ran.
    Unknown,
}

impl LinkClass {
    pub fn of(job: &Job, memory: Memory, link: &Link) -> Self {
        let Some((from, to)) = job.ranks.get(link.from).zip(job.ranks.get(link.to)) else { return Self::Unknown };
        match from.gpu.zip(to.gpu) {
            _ if from.host != to.host => Self::AcrossHosts,
            Some((from, to)) if memory == Memory::Gpu => Self::BetweenGpus(job.gpus[from].route_to(&job.gpus[to])),
            _ if from.numa_nodes != to.numa_nodes => Self::AcrossNumaNodes,
            _ => Self::WithinNumaNode,
        }
    }

    /// A link is slow when it takes this many times its class's norm. Healthy pairs of cores differ
    /// by more than healthy ports do, depending on the caches that they share.
    pub fn slow_factor(self) -> f64 {
        if matches!(self, Self::AcrossNumaNodes | Self::WithinNumaNode) { 3.5 } else { 1.8 }
    }
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Sends, Self::Receives];

    pub fn opposite(self) -> Self {
        if self == Self::Sends { Self::Receives } else { Self::Sends }
    }
}

impl fmt::Display for LinkClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.pad("hosts not recorded"),
            Self::AcrossHosts => f.pad("across hosts"),
            Self::WithinNvLinkDomain => f.pad("within an NVLink domain"),
            Self::AcrossNumaNodes => f.pad("across NUMA nodes"),
            Self::WithinNumaNode => f.pad("within a NUMA node"),
            Self::BetweenGpus(route) => f.pad(&format!("between GPUs ({route})")),
        }
    }
}

impl Link {
    /// Whether its ranks had their cores, so that its time is the link's own.
    pub fn is_calm(&self) -> bool {
        self.waited_percent.is_none_or(|percent| percent <= CALM_PERCENT)
    }

    pub(super) fn floor(&self) -> Nanos {
        self.min_ns.unwrap_or(self.time_ns)
    }

    /// Logs of host pairs give none.
    pub fn latency_text(&self) -> String {
        if self.latency_ns.0 == 0 { "-".into() } else { self.latency_ns.to_string() }
    }

    pub fn rank_that(&self, direction: Direction) -> Rank {
        if direction == Direction::Sends { self.from } else { self.to }
    }

    fn fits(&self, ranks: usize) -> bool {
        self.from.max(self.to) < ranks
    }

    /// A suspect's second measurement replaces its first.
    pub fn time(&self) -> Nanos {
        match self.alone {
            Some(Alone::SuspectNs(time)) => time,
            _ => self.time_ns,
        }
    }
}

/// The links of one class, fastest first by their first measurement.
pub struct ClassOfLinks<'a> {
    pub class: LinkClass,
    pub links: Vec<&'a Link>,
    norm: usize,
}

impl<'a> ClassOfLinks<'a> {
    /// A healthy link of the class.
    pub fn norm(&self) -> &'a Link {
        self.links[self.norm]
    }

    /// Slowest first.
    pub fn suspects(&self) -> impl Iterator<Item = &'a Link> {
        let (norm, factor) = (self.norm().time_ns, self.class.slow_factor());
        self.links.iter().rev().copied().take_while(move |link| link.time_ns.ratio_to(norm) > factor)
    }
}

/// The link a quarter of the way down, so that the norm holds where most links touch one bad host. Where most cross a
/// bad switch, it is the typical host's fastest link instead.
fn norm_across_hosts(job: &Job, fastest_first: &[&Link]) -> usize {
    let mut seen = BTreeSet::new();
    let firsts: Vec<usize> =
        (0..fastest_first.len()).filter(|&index| seen.insert(job.ranks[fastest_first[index].from].host)).collect();
    let (quartile, typical) = ((fastest_first.len() - 1) / 4, firsts[(firsts.len() - 1) / 2]);
    let gap = fastest_first[quartile].time_ns.ratio_to(fastest_first[typical].time_ns);
    if gap > LinkClass::AcrossHosts.slow_factor() { typical } else { quartile }
}

impl LinkMatrix {
    /// A larger job goes rail by rail.
    pub const MAX_RANKS: usize = 128;
    /// A shorter message times latency, which varies too much between healthy pairs.
    pub const SHORTEST_JUDGED: Bytes = Bytes(64 * KIB);
    /// Bounds the profile's size. It is every pair of 256 hosts.
    pub const MAX_LINKS: usize = 65_536;

    pub fn new(run: u32, backend: Backend, bytes: Bytes, endpoints: Vec<Rank>) -> Self {
        Self {
            run,
            backend: backend.into(),
            memory: backend.memory(),
            bytes,
            endpoints,
            check: Check::Unchecked,
            settled: false,
            links: Vec::new(),
            at_ns: None,
            by_rail: false,
            is_spot_check: false,
            solo: Vec::new(),
            confirmations: Vec::new(),
        }
    }

    pub fn message_memory(&self) -> Memory {
        self.backend.known().map_or(self.memory, Backend::message_memory)
    }

    pub fn bandwidth(&self, time: Nanos) -> Bandwidth {
        Bandwidth::of(self.bytes, time).unwrap_or_default()
    }

    /// How many ordered pairs a whole matrix has.
    pub fn pairs(&self, job: &Job) -> usize {
        let sizes =
            if self.by_rail { self.rails(job).iter().map(Vec::len).collect() } else { vec![self.endpoints.len()] };
        sizes.into_iter().map(|size| size * size.saturating_sub(1)).sum()
    }

    /// The endpoints that are first on their hosts, then those that are second, and so on.
    pub fn rails(&self, job: &Job) -> Vec<Vec<Rank>> {
        let host = |rank: &Rank| job.ranks.get(*rank).map(|info| info.host);
        let mut rails: Vec<Vec<Rank>> = Vec::new();
        for on_host in self.endpoints.chunk_by(|a, b| host(a) == host(b)) {
            rails.resize(rails.len().max(on_host.len()), Vec::new());
            rails.iter_mut().zip(on_host).for_each(|(rail, &rank)| rail.push(rank));
        }
        rails
    }

    /// Every measurement that ran alone.
    pub fn measured_alone(&self) -> impl Iterator<Item = &Link> {
        self.solo.iter().chain(self.confirmations.iter().flat_map(|pair| [&pair.suspect, &pair.reference]))
    }

    /// What was measured among the other ranks.
    pub fn without(&self, is_left_out: impl Fn(Rank) -> bool) -> Self {
        let is_kept = |link: &Link| !is_left_out(link.from) && !is_left_out(link.to);
        let mut matrix = self.clone();
        matrix.links.retain(is_kept);
        matrix.solo.retain(is_kept);
        matrix.confirmations.retain(|pair| is_kept(&pair.suspect) && is_kept(&pair.reference));
        matrix
    }

    pub fn classes(&self, job: &Job) -> Vec<ClassOfLinks<'_>> {
        let mut classes: BTreeMap<LinkClass, Vec<&Link>> = BTreeMap::new();
        let islands = job.islands(self.message_memory());
        for link in &self.links {
            let class = match LinkClass::of(job, self.memory, link) {
                LinkClass::AcrossHosts if islands[link.from] == islands[link.to] => LinkClass::WithinNvLinkDomain,
                class => class,
            };
            classes.entry(class).or_default().push(link);
        }
        let sorted = |(class, mut links): (LinkClass, Vec<_>)| {
            links.sort_unstable_by_key(|link: &&Link| link.time_ns);
            let norm =
                if class == LinkClass::AcrossHosts { norm_across_hosts(job, &links) } else { (links.len() - 1) / 4 };
            ClassOfLinks { class, links, norm }
        };
        classes.into_iter().map(sorted).collect()
    }

    pub fn apply(&mut self, update: LinkUpdate) {
        match update {
            LinkUpdate::Measured { links, check } => {
                self.links.extend(links);
                self.check = check;
            }
            LinkUpdate::Began(at) => self.at_ns = Some(at),
            LinkUpdate::Solo { link, alone } => {
                self.solo.push(link);
                let twins = self.links.iter_mut().filter(|first| (first.from, first.to) == (link.from, link.to));
                twins.for_each(|first| first.alone = alone.or(first.alone));
            }
            LinkUpdate::Confirmed(confirmation) => self.confirmations.push(confirmation),
            LinkUpdate::Settled => self.settled = true,
        }
    }

    pub fn fits(&self, ranks: usize) -> bool {
        self.endpoints.iter().all(|&rank| rank < ranks)
            && self.links.iter().chain(self.measured_alone()).all(|link| link.fits(ranks))
    }
}

/// One step in the measuring of a link matrix.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LinkUpdate {
    Measured {
        links: Vec<Link>,
        check: Check,
    },
    /// `alone` is what the pair's entry in the matrix is to say from now on.
    Solo {
        link: Link,
        alone: Option<Alone>,
    },
    Confirmed(Confirmation),
    Began(Nanos),
    Settled,
}

impl LinkUpdate {
    pub(super) fn fits(&self, ranks: usize) -> bool {
        match self {
            Self::Measured { links, .. } => links.iter().all(|link| link.fits(ranks)),
            Self::Solo { link, .. } => link.fits(ranks),
            Self::Confirmed(pair) => pair.suspect.fits(ranks) && pair.reference.fits(ranks),
            Self::Began(_) | Self::Settled => true,
        }
    }
}
