//! Hosts whose links are slower than they were in the `--baseline` profile.

use std::collections::BTreeSet;

use super::{first_few, slow_hosts};
use crate::analysis::known_good;
use crate::model::{Finding, Kind, KnownGood, Launch, Severity};

/// The two runs are from different days, so the margin is wider than between peers.
const SLOWER_PERCENT: f64 = 25.0;

/// `named` are the hosts that have already been shown to be slow.
pub fn slower_than_known_good(launch: &Launch, known: &KnownGood, named: &BTreeSet<String>) -> Vec<Finding> {
    // Within one host, links vary too much from day to day to fail it.
    let mut changes = if known.across_hosts { known_good::changes(known, launch) } else { Vec::new() };
    changes.sort_by(|a, b| b.ratio.total_cmp(&a.ratio));
    let mut named = named.clone();
    let slower =
        changes.iter().filter(|change| change.is_slower_by(SLOWER_PERCENT) && named.insert(change.host.clone()));
    let describe = |change: &known_good::PortChange| {
        let message = format!(
            "{} {} at {} at best ({}), against {} in {}.",
            change.host, change.direction, change.candidate_gb_s, change.backend, change.base_gb_s, known.name
        );
        Finding::new(Kind::SlowHost, Severity::Warning, message, slow_hosts::ADVICE).on(&launch.job, &change.ranks)
    };
    first_few(slower.map(describe).collect(), "host")
}
