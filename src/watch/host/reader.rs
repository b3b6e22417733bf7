//! Brings one process's report up to date with its segment.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use collscope_watch::calls::{Class, RowKey};
use collscope_watch::segment::{Call, CallCell, LEVELS, Peer, Progress, RING, Row, Segment};

use crate::units::Nanos;
use crate::watch::state::{GroupMembers, Module, Report, SeenCall, Sent, State, Status, Totals};

/// All ranks together take about this many samples in a second. Each takes 25 bytes.
const SAMPLES_A_SECOND: f64 = 18_000.0;
/// A sample stays in the file for this many periods, so that a reader that is late still gets it.
const PERIODS_KEPT: usize = 3;
/// A program that has not tested a request for this long has gone on to other work.
const POLLING_GAP: u64 = 100_000_000;
/// A process's last report has this many of its last collectives, in case one of them is why it ended.
const LAST_CALLS: usize = 16;

/// Of ranks, over the whole job. Up to 256 ranks, that is all pairs.
const MAX_PAIRS: usize = 1 << 16;

/// What has been read of one segment.
#[derive(Default)]
pub struct Reader {
    samples: [u64; LEVELS],
    open: Vec<OpenCall>,
}

/// The circumstances of one reading.
#[derive(Clone, Copy)]
pub struct Look {
    /// On the segment's clock.
    pub now: Nanos,
    pub state: State,
    pub ranks: usize,
    pub period: Duration,
}

/// A call that a thread is in.
#[derive(Clone, Copy)]
struct OpenCall {
    call: Call,
    /// `None` for one that is being polled.
    entered: Option<u64>,
    /// Summed in bounded steps, so that the time for which a job is suspended does not count.
    waited: Nanos,
}

fn load(word: &AtomicU64) -> u64 {
    word.load(Relaxed)
}

fn key_of(row: &Row) -> Option<RowKey> {
    RowKey::unpack(row.key.each_ref().map(|word| word.load(Acquire)))
}

fn class_of(segment: &Segment, call: &Call) -> Option<Class> {
    Some(key_of(segment.rows.get(usize::from(call.row))?)?.operation.class())
}

impl Reader {
    pub fn update(&mut self, report: &mut Report, segment: &Segment, Look { now, state, ranks, period }: Look) {
        let (before, started, finished) = (&report.status, load(&segment.started), load(&segment.finished));
        let age = Nanos(now.0.saturating_sub(started));
        let step = Nanos(age.0.saturating_sub(before.age.0)).min((2 * period).into());
        let room = ((SAMPLES_A_SECOND * period.as_secs_f64() / ranks.max(1) as f64) as usize).clamp(1, RING);
        let (latest, waited) = self.latest_call(segment, now, step);
        let mut status = Status {
            pid: before.pid,
            rank: load(&segment.rank) as usize,
            ranks: load(&segment.ranks) as usize,
            age,
            span: finished.checked_sub(started).map_or(age, Nanos),
            polls: load(&segment.polls),
            dropped: load(&segment.dropped),
            notes: load(&segment.notes),
            connections: segment.connections.iter().map(load).take_while(|&connection| connection != 0).collect(),
            nccl_version: load(&segment.nccl_version) as u32,
            gpu_address: String::from_utf8_lossy(&segment.gpu.read()).to_lowercase(),
            unreplayed: load(&segment.unreplayed),
            has_finalized: finished != 0,
            state,
            end: before.end,
            latest: latest.map(SeenCall::from),
            waited,
            ..Status::default()
        };
        // Each table is read after those that name its entries, so that no name is missing.
        report.positions = segment.positions.iter().filter_map(CallCell::read).map(|(call, _)| call.into()).collect();
        self.add_samples(report, segment, room, status.is_final());
        self.read_rows(report, &mut status, segment, now);
        read_peers(report, segment, ranks);
        read_sites(report, segment);
        read_groups(report, segment);
        let library = segment.library.read();
        report.library = (!library.is_empty()).then(|| String::from_utf8_lossy(&library).into());
        status.quiet = if status.calls == report.status.calls { report.status.quiet + step } else { Nanos(0) };
        report.status = status;
    }

    /// The call that matters most: a collective that a thread is in, or else any that it is in, or else the last.
    fn latest_call(&mut self, segment: &Segment, now: Nanos, step: Nanos) -> (Option<Call>, Option<Nanos>) {
        let (before, mut last) = (std::mem::take(&mut self.open), None);
        for (call, progress) in segment.current.iter().filter_map(CallCell::read) {
            let entered = match progress {
                Progress::Entered(time) => Some(time),
                Progress::Polled(time) if now.0.saturating_sub(time) < POLLING_GAP => None,
                Progress::Polled(time) | Progress::Left(time) => {
                    last = last.filter(|&(latest, _)| latest > time).or(Some((time, call)));
                    continue;
                }
                Progress::Took(_) => continue,
            };
            let known = before.iter().find(|open| (open.call, open.entered) == (call, entered));
            let so_far = Nanos(now.0.saturating_sub(entered.unwrap_or(now.0))).min(step);
            self.open.push(OpenCall { call, entered, waited: known.map_or(so_far, |open| open.waited + step) });
        }
        let weight = |open: &&OpenCall| (class_of(segment, &open.call) != Some(Class::PointToPoint), open.waited);
        let open = self.open.iter().max_by_key(weight);
        (open.map(|open| open.call).or(last.map(|(_, call)| call)), open.map(|open| open.waited))
    }

    /// Takes whole levels from the top for as long as they fit.
    fn add_samples(&mut self, report: &mut Report, segment: &Segment, room: usize, is_final: bool) {
        let (mut left, before) = (Some(room), report.samples.len());
        for (level, (ring, read)) in segment.samples.iter().zip(&mut self.samples).enumerate().rev() {
            let written = ring.written.load(Acquire);
            let fresh = (written - std::mem::replace(read, written).min(written)) as usize;
            left = left.and_then(|left| left.checked_sub(fresh));
            let wanted = match left {
                Some(_) => fresh,
                None if is_final => fresh.min((LAST_CALLS >> (level + 1)).max(1)),
                None => 0,
            };
            let cells =
                (written - wanted as u64..written).filter_map(|number| ring.cells[number as usize % RING].read());
            report.samples.extend(cells.map(|(call, progress)| match progress {
                Progress::Took(took) => (call.into(), took.map(Nanos)),
                _ => (call.into(), None),
            }));
        }
        report.sample_count += (report.samples.len() - before) as u64;
        let kept = PERIODS_KEPT * room + if is_final { 2 * LAST_CALLS } else { 0 };
        report.samples.drain(..report.samples.len().saturating_sub(kept));
    }

    fn read_rows(&self, report: &mut Report, status: &mut Status, segment: &Segment, now: Nanos) {
        report.rows.clear();
        for (number, (row, key)) in (0..).zip(segment.rows.iter().map_while(|row| Some((row, key_of(row)?)))) {
            let open = self.open.iter().filter(|open| open.call.row == number);
            let open = open.filter_map(|open| now.0.checked_sub(open.entered?)).sum();
            let [calls, bytes, timed, time, in_flight] =
                [&row.calls, &row.bytes, &row.timed, &row.time, &row.in_flight].map(load);
            report.rows.push((key.pack(), Totals { calls, bytes, timed, time, in_flight, open }));
            status.calls += calls;
            match key.operation.class() {
                Class::Collective | Class::Setup => status.collectives += Nanos(time + open),
                Class::PointToPoint => status.point_to_point += Nanos(time + open),
                Class::Untimed => {}
            }
        }
    }
}

fn read_peers(report: &mut Report, segment: &Segment, ranks: usize) {
    let peers = segment.peers.iter().map(|peer| (peer.key.load(Acquire), peer)).take_while(|&(key, _)| key != 0);
    let sent = |(key, peer): (u64, &Peer)| Sent {
        group: (key >> 32) as u16,
        place: key as u32 as usize,
        messages: load(&peer.messages),
        bytes: load(&peer.bytes),
    };
    report.peers = peers.map(sent).collect();
    report.peers.sort_by_key(|sent| std::cmp::Reverse(sent.bytes));
    report.peers.truncate((MAX_PAIRS / ranks.max(1)).max(8));
}

fn read_sites(report: &mut Report, segment: &Segment) {
    let words = segment.sites[report.sites.len()..].iter().map(|word| word.load(Acquire)).take_while(|&word| word != 0);
    report.sites.extend(words.map(|word| ((word >> 48) as u16, word & ((1 << 48) - 1))));
    let named = report.sites.iter().map(|&(module, _)| usize::from(module) + 1).max().unwrap_or(0);
    for path in segment.modules.iter().take(named).skip(report.modules.len()) {
        let path = OsString::from_vec(path.read());
        report.modules.push(Module { bytes: std::fs::metadata(&path).map_or(0, |found| found.len()), path });
    }
    let address = load(&segment.abort_address);
    report.abort_site = (0..).zip(&segment.module_places).find_map(|(module, place)| {
        let [start, end, bias] = place.each_ref().map(load);
        (start..end).contains(&address).then(|| (module, address - bias))
    });
}

fn read_groups(report: &mut Report, segment: &Segment) {
    for group in segment.groups[report.groups.len()..].iter().take_while(|group| group.key.load(Acquire) != 0) {
        let runs = segment.runs.iter().skip(load(&group.first_run) as usize).take(load(&group.runs) as usize);
        report.groups.push(GroupMembers {
            key: load(&group.key),
            size: load(&group.size) as usize,
            place: load(&group.place) as usize,
            runs: runs.map(|run| run.each_ref().map(|word| load(word) as i64)).collect(),
        });
    }
}
