//! One watched process, as its reports describe it.

use std::collections::HashMap;

use collscope_watch::calls::{Form, Operation, RowKey};
use collscope_watch::events::mix;
use collscope_watch::segment::{Call, JOB, note};

use super::catalog::{CallKind, Catalog};
use super::history::History;
use crate::model::MAX_RANKS;
use crate::units::{Nanos, Rank};
use crate::watch::state::{
    Interval, Location, PendingMessages, Report, SeenCall, Sent, Status, Times, Totals, Whereabouts,
};

/// A call, with its row as an index into the catalog's kinds.
#[derive(Clone, Copy)]
pub struct KnownCall {
    pub kind: usize,
    pub seen: SeenCall,
}

/// What a report has that the earlier ones had not.
pub struct News {
    pub samples: Vec<(KnownCall, Option<Times>)>,
    pub intervals: Vec<Interval>,
    /// Whether an interval before these has been missed.
    pub has_gap: bool,
}

/// What is known of one process.
#[derive(Default)]
pub struct Process {
    /// An index into the job's starters.
    pub starter: usize,
    /// An index into the hosts that have clocks.
    pub host: usize,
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
    /// With the catalog's number of each one's group. MPI's have none, and their places are ranks of the job.
    pub peers: Vec<(Option<usize>, Sent)>,
    pub obstacle: Option<String>,
    /// With the catalog's numbers for its locations.
    pub whereabouts: Whereabouts<usize>,
    pub pending: PendingMessages,
    /// The catalog's numbers for its own.
    code: Vec<usize>,
    sites: Vec<usize>,
    groups: Vec<usize>,
    sample_count: u64,
    interval_count: u64,
}

/// A process's rank and the job's size. One that is alone, or knows no size, goes by what its launcher said.
pub fn place(status: &Status, launched: Option<(Rank, usize)>) -> (Rank, usize) {
    let by_launcher = launched.filter(|&(rank, ranks)| status.ranks <= 1 && (rank > 0 || ranks > 1));
    let (rank, ranks) = by_launcher.unwrap_or((status.rank, status.ranks));
    (rank.min(MAX_RANKS - 1), ranks.max(rank + 1).min(MAX_RANKS))
}

impl Process {
    pub fn new(starter: usize, host: usize, (rank, ranks): (Rank, usize), turn: u64, began: Nanos) -> Self {
        let mut process = Self { starter, host, rank, ranks, turn, ..Self::default() };
        process.history.began = began;
        process
    }

    /// For a process on Gloo that has gone on to NCCL or MPI. It keeps its turn, which its communicators' ids depend on.
    pub fn begin_again(&mut self, place: (Rank, usize), began: Nanos) {
        *self = Self::new(self.starter, self.host, place, self.turn, began);
    }

    /// The time since the job's start at which it had this span.
    pub fn time_at(&self, span: Nanos) -> Nanos {
        self.history.began + span
    }

    pub fn kind_of(&self, row: u16) -> Option<usize> {
        Some(self.rows.get(usize::from(row))?.0)
    }

    /// The catalog's numbers for these.
    pub fn locations(&self, stack: &[Location], catalog: &mut Catalog) -> Vec<usize> {
        let add = |&(code, address): &Location| {
            Some(catalog.places.add_location(*self.code.get(usize::from(code))?, address))
        };
        stack.iter().filter_map(add).collect()
    }

    /// Whether it has run for so long that every host would have written since its start.
    pub fn has_outlasted_a_write(&self) -> bool {
        self.status.age + self.heard > self.deadline
    }

    pub fn take(&mut self, report: Report, catalog: &mut Catalog, now: Nanos) -> News {
        self.code.extend(report.code.into_iter().skip(self.code.len()).map(|code| catalog.places.add_code(code)));
        let mut add_path = |process: &Self, path: &[Location]| {
            let locations = process.locations(path, catalog);
            catalog.places.add_path(locations)
        };
        for path in report.sites.iter().skip(self.sites.len()) {
            self.sites.push(add_path(self, path));
        }
        let abort_site = report.abort_site.map(|location| add_path(self, &[location]));
        let Whereabouts { stack, gil_holder, blocked, still } = report.whereabouts;
        let [stack, gil_holder] = [stack, gil_holder].map(|stack| self.locations(&stack, catalog));
        (self.whereabouts, self.pending) = (Whereabouts { stack, gil_holder, blocked, still }, report.pending);
        self.groups
            .extend(report.groups.iter().skip(self.groups.len()).map(|group| catalog.add_group(group, self.rank)));
        for key in report.rows.iter().skip(self.rows.len()).map_while(|&(key, _)| RowKey::unpack(key)) {
            let [group, site] = [key.group, key.site].map(|number| usize::from(number).wrapping_sub(1));
            let kind = CallKind { key, group: self.groups.get(group).copied(), site: self.sites.get(site).copied() };
            self.rows.push((catalog.add_kind(kind), Totals::default()));
        }
        let (from, until) = (self.time_at(self.status.span), self.time_at(report.status.span));
        for ((kind, known), (_, totals)) in self.rows.iter_mut().zip(report.rows) {
            let time = (totals.time + totals.open).saturating_sub(known.time + known.open);
            catalog.grow(*kind, from, until, [time, totals.calls.saturating_sub(known.calls)]);
            *known = totals;
        }
        let in_group = |&sent: &Sent| match sent.group {
            JOB => Some((None, sent)),
            group => Some((Some(*self.groups.get(usize::from(group).checked_sub(1)?)?), sent)),
        };
        self.peers = report.peers.iter().filter_map(in_group).collect();
        (self.latest, self.heard) = (report.status.latest.and_then(|call| self.known(call)), now);
        let intervals: Vec<Interval> =
            report.intervals.into_iter().filter(|interval| interval.number > self.interval_count).collect();
        let has_gap = intervals.first().is_some_and(|first| first.number > self.interval_count + 1);
        self.interval_count = intervals.last().map_or(self.interval_count, |last| last.number);
        let Status { span, collectives, point_to_point, .. } = report.status;
        for &reading in
            intervals.iter().flat_map(|interval| &interval.readings).chain([&[span, collectives, point_to_point]])
        {
            self.history.add(reading, self.ranks);
        }
        (self.status, self.library, self.obstacle) = (report.status, report.library, report.obstacle);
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
        let samples = samples.filter_map(|&(call, times)| Some((self.known(call)?, times)));
        News { samples: moved.map(|call| (call, None)).chain(samples).collect(), intervals, has_gap }
    }

    fn known(&self, mut seen: SeenCall) -> Option<KnownCall> {
        if seen.communicator != 0 {
            // A later program's communicators have the same ids as an earlier one's.
            seen.communicator = mix(seen.communicator, self.turn) | 1;
        }
        Some(KnownCall { kind: self.kind_of(seen.row)?, seen })
    }
}
