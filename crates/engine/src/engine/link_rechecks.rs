//! What rank 0 measures again, one pair at a time, before anything is called slow.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::model::{Alone, Direction, Job, Link, LinkMatrix, Memory, PortDirection, PortStatus, Ports};
use crate::units::{Nanos, Rank};

/// For each class of link.
const MAX_SUSPECTS: usize = 24;
const REFERENCES: usize = 3;
/// A pair is slow only if it is so this many times in a row.
const TRIES: usize = 3;

/// The sender and the receiver.
pub type Pair = (Rank, Rank);

/// A ring through each rail, where its ports have shared their port or their cores in every measurement so far.
pub fn unsurveyed(matrix: &LinkMatrix, job: &Job) -> VecDeque<Pair> {
    let (ports, mut planned) = (Ports::of(job, matrix), BTreeSet::new());
    let mut pairs = VecDeque::new();
    let memory = matrix.message_memory();
    let has_domains = memory == Memory::Gpu && job.nvlink_domains().is_some() && job.needs_network(memory);
    for rail in matrix.rails(job).iter().filter(|rail| rail.len() > 1) {
        let counts = |from: Rank, to: Rank| {
            let both = ports.port_of(from, Direction::Sends).zip(ports.port_of(to, Direction::Receives));
            job.hosts.len() == 1 || both.is_some_and(|(from, to)| ports.are_apart(from, to))
        };
        // A ring would stay within an NVLink domain. There each rank meets two outside its own, and its neighbours meet others.
        for turn in 0..if has_domains { 2 } else { 1 } {
            let partner = |(place, &from): (usize, &Rank)| {
                let others = rail[place + 1..].iter().chain(&rail[..place]).filter(|&&to| counts(from, to));
                Some((from, *others.cycle().nth(if has_domains { place + turn } else { 0 })?))
            };
            let onwards: Vec<Pair> = rail.iter().enumerate().filter_map(partner).collect();
            for (from, to) in onwards.iter().copied().chain(onwards.iter().map(|&(from, to)| (to, from))) {
                let both = [(from, Direction::Sends), (to, Direction::Receives)]
                    .map(|(rank, direction)| ports.port_of(rank, direction));
                let lacks = |port: &PortDirection| {
                    !ports.all.get(port).is_some_and(|found| found.has_clean_reading() && found.peers().len() > turn)
                };
                if both.into_iter().flatten().filter(lacks).filter(|&port| planned.insert((port, turn))).count() > 0 {
                    pairs.push_back((from, to));
                }
            }
        }
    }
    pairs
}

/// Two links to the same peer: a healthy port's, and then the suspect's.
#[derive(Clone, Copy)]
pub struct Trial {
    pub direction: Direction,
    pub reference: Pair,
    pub suspect: Pair,
}

/// One trial for each port that is still open, slowest first.
pub fn trials(matrix: &LinkMatrix, job: &Job) -> VecDeque<Trial> {
    let ports = Ports::of(job, matrix);
    let suspects = if job.hosts.len() > 1 { ports.suspects() } else { BTreeMap::new() };
    let is_suspect =
        |port: &PortDirection| suspects.get(port).is_some_and(|suspect| suspect.status != PortStatus::Cleared);
    let mut healthy: Vec<PortDirection> = ports.all.keys().copied().filter(|port| !is_suspect(port)).collect();
    healthy.sort_by_cached_key(|port| ports.all[port].fastest());
    let mut open: Vec<PortDirection> =
        suspects.iter().filter(|(_, suspect)| suspect.status == PortStatus::Open).map(|(&port, _)| port).collect();
    open.sort_by_cached_key(|port| std::cmp::Reverse(ports.all[port].fastest()));
    let rank = |port: PortDirection| ports.all[&port].readings[0].link.rank_that(port.direction);

    let trial = |port: PortDirection| {
        let (found, direction) = (&ports.all[&port], port.direction);
        let turn = found.confirmations.len();
        let mut peers: Vec<PortDirection> =
            found.readings.iter().map(|reading| reading.peer).filter(|peer| !is_suspect(peer)).collect();
        // Hosts behind one bad switch are fast among themselves, and neighbours by number usually share a switch.
        let beside = |host: usize| PortDirection { host, direction: direction.opposite(), ..port };
        let neighbours = [port.host + 1, port.host.wrapping_sub(1)].map(beside).into_iter();
        peers.splice(
            0..0,
            neighbours
                .filter(|peer| {
                    ports.all.contains_key(peer) && ports.are_apart(port, *peer) && !found.peers().contains(peer)
                })
                .take(1),
        );
        // With two hosts, the only other port of its rail is on the peer's host, and another rail must serve.
        let with_reference = |&peer: &PortDirection| {
            let mut others =
                healthy.iter().filter(|other| other.direction == direction && ports.are_apart(**other, peer));
            Some((peer, *others.clone().find(|other| other.rail == port.rail).or_else(|| others.next())?))
        };
        let is_new = peers.first().is_some_and(|peer| !found.peers().contains(peer));
        let start = if is_new { 0 } else { turn % peers.len().max(1) };
        let (peer, reference) = peers[start..].iter().chain(&peers[..start]).find_map(with_reference)?;
        let pair = |own: PortDirection| {
            if direction == Direction::Sends { (rank(own), rank(peer)) } else { (rank(peer), rank(own)) }
        };
        Some(Trial { direction, reference: pair(reference), suspect: pair(port) })
    };
    open.into_iter().filter_map(trial).collect()
}

/// A pair that looks slow although both its ports are healthy, or a typical pair to compare those with.
#[derive(Clone, Copy)]
pub struct Recheck {
    pub pair: Pair,
    /// A suspect that takes no longer than this is cleared. `None` for a reference.
    limit: Option<Nanos>,
    tries: usize,
    fastest: Nanos,
}

impl Recheck {
    /// Returns what the pair's entry should now say, and whether to try again.
    pub fn record(&mut self, link: &Link) -> (Alone, bool) {
        (self.tries, self.fastest) = (self.tries + 1, self.fastest.min(link.time_ns));
        match self.limit {
            Some(limit) => (Alone::SuspectNs(self.fastest), self.fastest > limit && self.tries < TRIES),
            None => (Alone::ReferenceNs(link.time_ns), false),
        }
    }
}

/// Where there are too many suspects, those of hosts not yet looked at come first, so that one bad host does not hide another.
pub fn rechecks(matrix: &LinkMatrix, job: &Job) -> VecDeque<Recheck> {
    let ports = Ports::of(job, matrix);
    let explained = if job.hosts.len() > 1 { ports.uncleared() } else { BTreeSet::new() };
    let mut rechecks = VecDeque::new();
    for class in matrix.classes(job) {
        let slow: Vec<&Link> = class.suspects().filter(|link| !ports.touches(link, &explained)).collect();
        let mut blame: BTreeMap<usize, usize> = BTreeMap::new();
        let hosts = |link: &Link| [link.from, link.to].map(|rank| job.ranks[rank].host);
        slow.iter().flat_map(|link| hosts(link)).for_each(|host| *blame.entry(host).or_default() += 1);
        let mut turns: BTreeMap<(usize, bool), usize> = BTreeMap::new();
        let mut turn = |link: &Link| {
            let [from, to] = hosts(link);
            let turn = turns.entry(if blame[&from] >= blame[&to] { (from, true) } else { (to, false) }).or_default();
            *turn += 1;
            *turn
        };
        let mut suspects: Vec<(usize, &Link)> = slow.iter().map(|&link| (turn(link), link)).collect();
        suspects.sort_by_key(|&(turn, _)| turn);
        let healthy = &class.links[..class.links.len() - class.suspects().count()];
        let references = healthy
            .iter()
            .skip((healthy.len().saturating_sub(REFERENCES)) / 2)
            .take(REFERENCES.min(3 * suspects.len()));
        let recheck =
            |link: &Link, limit| Recheck { pair: (link.from, link.to), limit, tries: 0, fastest: Nanos(u64::MAX) };
        rechecks.extend(references.map(|link| recheck(link, None)));
        // The first pass may have been slowed as a whole, so only a time near its very best clears a pair at once.
        let limit = Nanos((class.links[0].time_ns.0 as f64 * class.class.slow_factor().sqrt()) as u64);
        rechecks.extend(suspects.iter().take(MAX_SUSPECTS).map(|(_, link)| recheck(link, Some(limit))));
    }
    rechecks
}
