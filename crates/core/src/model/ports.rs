//! A link matrix seen from the links' ports: how fast each host sends and receives on each rail.
//!
//! Noise and a slow peer only ever add time, so a port is judged by its fastest link. If even that is slow, the port is.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Confirmation, Direction, Job, Link, LinkClass, LinkMatrix, Memory};
use crate::units::{Nanos, Rank};

/// One direction of one of a host's ports: a row or a column of the matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PortDirection {
    /// An index into the job's hosts.
    pub host: usize,
    /// The endpoint's place on its host. Ranks that all go through one port are one rail.
    pub rail: usize,
    pub direction: Direction,
}

/// One measurement of a link, as one of its ports sees it.
#[derive(Clone, Copy)]
pub struct Reading {
    pub peer: PortDirection,
    pub link: Link,
    /// Whether other pairs may have used these hosts' ports at the same time.
    pub is_shared: bool,
}

/// All that was measured of one port.
#[derive(Default)]
pub struct PortReadings {
    /// Fastest first, and never empty.
    pub readings: Vec<Reading>,
    pub confirmations: Vec<Confirmation>,
}

/// The ports of a matrix's links across hosts. In a job of one host, each rank is a rail and all links count.
/// Where there are several NVLink domains, only the links between them count, since the others say nothing of a port.
pub struct Ports<'a> {
    pub matrix: &'a LinkMatrix,
    pub all: BTreeMap<PortDirection, PortReadings>,
    /// Each endpoint's host and rail.
    places: BTreeMap<Rank, (usize, usize)>,
    /// By host. Only links between two that differ count.
    islands: BTreeMap<usize, usize>,
    is_within_domains: bool,
}

impl Reading {
    /// Whether nothing but the link set its time.
    pub fn is_clean(&self) -> bool {
        !self.is_shared && self.link.is_calm()
    }
}

impl PortReadings {
    pub fn fastest(&self) -> Nanos {
        self.readings[0].link.time_ns
    }

    pub fn typical(&self) -> Nanos {
        self.readings[self.readings.len() / 2].link.time_ns
    }

    pub fn has_clean_reading(&self) -> bool {
        self.readings.iter().any(Reading::is_clean)
    }

    pub fn peers(&self) -> BTreeSet<PortDirection> {
        self.readings.iter().map(|reading| reading.peer).collect()
    }
}

impl<'a> Ports<'a> {
    pub fn of(job: &Job, matrix: &'a LinkMatrix) -> Self {
        Self::new(job, matrix, false)
    }

    /// The links between hosts that `of` leaves out.
    pub fn within_domains(job: &Job, matrix: &'a LinkMatrix) -> Self {
        Self::new(job, matrix, true)
    }

    fn new(job: &Job, matrix: &'a LinkMatrix, is_within_domains: bool) -> Self {
        let is_one_host = job.hosts.len() == 1;
        let has_rails =
            |host: usize| is_one_host || matrix.memory == Memory::Gpu || job.hosts[host].fabric_ports().len() > 1;
        let (rails, mut places) = (matrix.rails(job), BTreeMap::new());
        for (rail, ranks) in rails.iter().enumerate() {
            let place = |&rank: &Rank| {
                job.ranks.get(rank).map(|info| (rank, (info.host, if has_rails(info.host) { rail } else { 0 })))
            };
            places.extend(ranks.iter().filter_map(place));
        }
        let of_ranks = job.islands(matrix.message_memory());
        let has_several = of_ranks.iter().any(|&island| island > 0);
        let islands =
            places.iter().map(|(&rank, &(host, _))| (host, if has_several { of_ranks[rank] } else { host })).collect();
        let mut ports = Self { matrix, all: BTreeMap::new(), places, islands, is_within_domains };
        let is_shared = !matrix.by_rail && !is_one_host && rails.len() > 1;
        for link in &matrix.links {
            ports.add(*link, is_shared, is_one_host);
        }
        matrix.measured_alone().for_each(|link| ports.add(*link, false, is_one_host));
        for confirmation in &matrix.confirmations {
            let port = ports.port(&confirmation.suspect, confirmation.direction);
            if let Some(found) = port.and_then(|port| ports.all.get_mut(&port)) {
                found.confirmations.push(*confirmation);
            }
        }
        ports.all.values_mut().for_each(|found| found.readings.sort_by_key(|reading| reading.link.time_ns));
        ports
    }

    fn add(&mut self, link: Link, is_shared: bool, is_one_host: bool) {
        let Some((from, to)) = self.port(&link, Direction::Sends).zip(self.port(&link, Direction::Receives)) else {
            return;
        };
        if (is_one_host && !self.is_within_domains) || self.are_apart(from, to) {
            for (port, peer) in [(from, to), (to, from)] {
                self.all.entry(port).or_default().readings.push(Reading { peer, link, is_shared });
            }
        }
    }

    /// Whether a link between the two would count.
    pub fn are_apart(&self, one: PortDirection, other: PortDirection) -> bool {
        one.host != other.host
            && self.is_within_domains == (self.islands.get(&one.host) == self.islands.get(&other.host))
    }

    pub fn port(&self, link: &Link, direction: Direction) -> Option<PortDirection> {
        self.port_of(link.rank_that(direction), direction)
    }

    pub fn port_of(&self, rank: Rank, direction: Direction) -> Option<PortDirection> {
        self.places.get(&rank).map(|&(host, rail)| PortDirection { host, rail, direction })
    }

    /// Whether the link goes from one host to another through one of these.
    pub fn touches(&self, link: &Link, ports: &BTreeSet<PortDirection>) -> bool {
        let [from, to] = Direction::BOTH.map(|direction| self.port(link, direction));
        from.zip(to)
            .is_some_and(|(from, to)| self.are_apart(from, to) && (ports.contains(&from) || ports.contains(&to)))
    }

    /// The ranks that were measured at this port.
    pub fn ranks(&self, port: PortDirection) -> Vec<Rank> {
        let ranks = self.all[&port].readings.iter().map(|reading| reading.link.rank_that(port.direction));
        Vec::from_iter(ranks.collect::<BTreeSet<_>>())
    }

    /// Whether the host has more than one rail.
    pub fn has_rails(&self, host: usize) -> bool {
        let second = PortDirection { host, rail: 1, direction: Direction::Sends };
        self.all.range(second..).next().is_some_and(|(port, _)| port.host == host)
    }

    /// Takes out the ports that are slow only because all their peers are. If five of six hosts send slowly, the sixth
    /// seems to receive slowly. Where all are slow, all stay.
    pub fn without_victims(&self, slow: &BTreeSet<PortDirection>) -> BTreeSet<PortDirection> {
        let has_better_peer = |port: &PortDirection| {
            let is_far_faster = |peer: &PortDirection| {
                self.all[port].fastest().ratio_to(self.all[peer].fastest()) > LinkClass::AcrossHosts.slow_factor()
            };
            self.all[port].readings.iter().any(|reading| !slow.contains(&reading.peer) || is_far_faster(&reading.peer))
        };
        let proven: BTreeSet<PortDirection> = slow.iter().copied().filter(has_better_peer).collect();
        let is_victim =
            |port: &PortDirection| self.all[port].readings.iter().all(|reading| proven.contains(&reading.peer));
        slow.iter().copied().filter(|port| proven.contains(port) || !is_victim(port)).collect()
    }
}
