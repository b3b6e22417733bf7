//! One watched process, as its reports describe it.

use std::collections::HashMap;

use collscope_watch::calls::{Form, Operation, RowKey};
use collscope_watch::segment::{Call, note};
use collscope_watch::writer::mix;

use super::catalog::{CallKind, Catalog};
use super::history::History;
use crate::model::MAX_RANKS;
use crate::units::{Nanos, Rank};
use crate::watch::state::{Report, SeenCall, Sent, Status, Totals};

/// A call, with its row as an index into the catalog's kinds.
#[derive(Clone, Copy)]
pub struct KnownCall {
    pub kind: usize,
    pub seen: SeenCall,
}

/// What is known of one process.
#[derive(Default)]
pub struct Process {
    /// An index into the job's starters.
    pub starter: usize,
    pub rank: Rank,
    pub ranks: usize,
    /// How many processes had this rank before it.
    turn: u64,
    pub library: Option<String>,
    pub status: Status,
    pub latest: Option<KnownCall>,
    /// When its last report came, and when the next is overdue.
    heard: Nanos,
    pub deadline: Nanos,
    /// When its host last wrote, by the wall clock.
    pub written: Nanos,
    pub history: History,
    /// By row: the kind, and the totals.
    pub rows: Vec<(usize, Totals)>,
    /// By communicator: the number of the latest collective that it has entered.
    pub positions: HashMap<u64, u64>,
    /// With the catalog's number of each one's group.
    pub peers: Vec<(usize, Sent)>,
    /// The catalog's numbers for its own.
    sites: Vec<Option<usize>>,
    groups: Vec<usize>,
    sample_count: u64,
}

/// A process's rank and the job's size. One that is alone, or knows no size, goes by what its launcher said.
pub fn place(status: &Status, launched: Option<(Rank, usize)>) -> (Rank, usize) {
    let by_launcher = launched.filter(|&(rank, ranks)| status.ranks <= 1 && (rank > 0 || ranks > 1));
    let (rank, ranks) = by_launcher.unwrap_or((status.rank, status.ranks));
    (rank.min(MAX_RANKS - 1), ranks.max(rank + 1).min(MAX_RANKS))
}

impl Process {
    pub fn new(starter: usize, rank: Rank, ranks: usize, turn: u64) -> Self {
        Self { starter, rank, ranks, turn, ..Self::default() }
    }

    /// Whether it has run for so long that every host would have written since its start.
    pub fn has_outlasted_a_write(&self) -> bool {
        self.status.age + self.heard > self.deadline
    }

    /// Returns the report's new samples.
    pub fn take(&mut self, report: Report, catalog: &mut Catalog, now: Nanos) -> Vec<(KnownCall, Option<Nanos>)> {
        let mut add_site =
            |&(module, address): &(u16, u64)| Some(catalog.add_site(report.modules.get(usize::from(module))?, address));
        self.sites.extend(report.sites.iter().skip(self.sites.len()).map(&mut add_site));
        let abort_site = report.abort_site.as_ref().and_then(add_site);
        self.groups
            .extend(report.groups.iter().skip(self.groups.len()).map(|group| catalog.add_group(group, self.rank)));
        for key in report.rows.iter().skip(self.rows.len()).map_while(|&(key, _)| RowKey::unpack(key)) {
            let [group, site] = [key.group, key.site].map(|number| usize::from(number).wrapping_sub(1));
            let kind =
                CallKind { key, group: self.groups.get(group).copied(), site: self.sites.get(site).copied().flatten() };
            self.rows.push((catalog.add_kind(kind), Totals::default()));
        }
        self.rows.iter_mut().zip(report.rows).for_each(|((_, known), (_, totals))| *known = totals);
        let in_group = |&sent: &Sent| Some((*self.groups.get(usize::from(sent.group).checked_sub(1)?)?, sent));
        self.peers = report.peers.iter().filter_map(in_group).collect();
        (self.latest, self.heard) = (report.status.latest.and_then(|call| self.known(call)), now);
        if report.status.age != self.status.age {
            self.history.add(&report.status, now);
        }
        (self.status, self.library) = (report.status, report.library);
        if self.status.has_note(note::IS_ABORTING) {
            let kind = CallKind { key: RowKey::bare(Operation::Abort, Form::Blocking), group: None, site: abort_site };
            self.latest = Some(KnownCall { kind: catalog.add_kind(kind), seen: Call::default().into() });
            self.status.waited = Some(Nanos(0));
        }
        let positions: Vec<KnownCall> = report.positions.into_iter().filter_map(|call| self.known(call)).collect();
        let before = std::mem::replace(
            &mut self.positions,
            positions.iter().map(|call| (call.seen.communicator, call.seen.number)).collect(),
        );
        let moved = positions.into_iter().filter(|call| before.get(&call.seen.communicator) != Some(&call.seen.number));
        let fresh = report.sample_count.saturating_sub(std::mem::replace(&mut self.sample_count, report.sample_count));
        let samples = report.samples.iter().skip(report.samples.len().saturating_sub(fresh as usize));
        moved
            .map(|call| (call, None))
            .chain(samples.filter_map(|&(call, took)| Some((self.known(call)?, took))))
            .collect()
    }

    fn known(&self, mut seen: SeenCall) -> Option<KnownCall> {
        if seen.communicator != 0 {
            // A later program's communicators have the same ids as an earlier one's.
            seen.communicator = mix(seen.communicator, self.turn) | 1;
        }
        Some(KnownCall { kind: self.rows.get(usize::from(seen.row))?.0, seen })
    }
}
