//! Each host's link speeds, as its verdict and its timeline show them.

use std::collections::BTreeMap;

use crate::model::{Direction, Ports};
use crate::units::Bandwidth;

/// By host and direction: the fastest link of its slowest rail.
pub fn of(ports: &Ports) -> BTreeMap<usize, BTreeMap<Direction, Bandwidth>> {
    let mut rates: BTreeMap<usize, BTreeMap<Direction, Bandwidth>> = BTreeMap::new();
    for (port, found) in &ports.all {
        let rate = ports.matrix.bandwidth(found.fastest());
        let known = rates.entry(port.host).or_default().entry(port.direction).or_insert(rate);
        known.0 = known.0.min(rate.0);
    }
    rates
}
