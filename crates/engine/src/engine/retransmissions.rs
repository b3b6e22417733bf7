//! Finds the pairs of hosts between which the job's TCP connections lose segments.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::model::Retransmissions;
use crate::probe::tcp_connections;
use crate::units::Rank;
use crate::world::World;

/// Healthy TCP loses a few segments as it probes for its rate.
const LOSSY_SHARE: f64 = 0.01;
const MIN_RESENT: u64 = 10;
/// Bounds what rank 0 gathers when the whole fabric is lossy.
const MAX_PEERS: usize = 32;

/// Every rank calls this. Only rank 0 gets the pairs. `host_of` gives each rank's host.
pub fn gather(world: &dyn World, host_of: &[usize]) -> Vec<Retransmissions> {
    let (mut addresses, mut lossy) = (BTreeSet::<IpAddr>::new(), Vec::new());
    for connection in tcp_connections().into_iter().filter(|connection| connection.local != connection.peer) {
        addresses.insert(connection.local);
        let is_lossy =
            connection.resent >= MIN_RESENT && connection.resent as f64 >= LOSSY_SHARE * connection.segments as f64;
        if is_lossy && connection.segments > 0 && lossy.len() < MAX_PEERS {
            lossy.push((connection.peer, connection.segments, connection.resent));
        }
    }
    let reports = world.gather(&(addresses, lossy));

    // One rank stands for each host.
    let (mut speakers, mut owners) = (BTreeMap::<usize, Rank>::new(), BTreeMap::<IpAddr, Rank>::new());
    for (rank, (addresses, _)) in reports.iter().enumerate() {
        let speaker = *speakers.entry(host_of[rank]).or_insert(rank);
        owners.extend(addresses.iter().map(|&address| (address, speaker)));
    }
    let mut pairs: BTreeMap<(Rank, Rank), Retransmissions> = BTreeMap::new();
    for (rank, (_, lossy)) in reports.iter().enumerate() {
        let from = speakers[&host_of[rank]];
        for (peer, segments, resent) in lossy {
            let Some(&to) = owners.get(peer).filter(|&&to| to != from) else { continue };
            let pair = pairs.entry((from, to)).or_insert(Retransmissions { from, to, segments: 0, resent: 0 });
            (pair.segments, pair.resent) = (pair.segments + segments, pair.resent + resent);
        }
    }
    pairs.into_values().collect()
}
