//! Brings one process's report up to date with its segment.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use collscope_watch::calls::{Class, Form, RowKey};
use collscope_watch::segment::{Call, CallCell, LEVELS, Peer, Progress, RING, Row, Segment, ThreadCell};

use super::interval::{Look, OpenInterval, PERIODS_KEPT};
use super::pending;
use crate::stacks::{Blocked, Code, Stack};
use crate::units::Nanos;
use crate::watch::state::{
    GroupMembers, Location, PendingMessages, Report, SeenCall, Sent, StackSample, State, Status, Times, Totals,
};

/// All ranks together take about this many samples in a second. Each takes 25 bytes.
const SAMPLES_A_SECOND: f64 = 18_000.0;
/// A program that has not tested a request for this long has gone on to other work.
const POLLING_GAP: u64 = 250_000_000;
/// A loop that sleeps for longer between its polls is taken to have ended.
const SLOWEST_POLLING: Nanos = Nanos::from_millis(3000);
/// A process's last report has this many of its last collectives, in case one of them is why it ended.
const LAST_CALLS: usize = 16;

/// Of ranks, over the whole job. Up to 256 ranks, that is all pairs.
const MAX_PAIRS: usize = 1 << 16;

/// A larger job's course is only read at each write.
const MAX_RANKS_READ_OFTEN: usize = 256;

/// What has been read of one segment.
#[derive(Default)]
pub struct Reader {
    samples: [u64; LEVELS],
    open: Vec<OpenCall>,
    interval: OpenInterval,
    pub code: CodeNumbers,
    /// The report's numbers for the segment's modules.
    modules: Vec<u16>,
    /// At how many writes since its last call it had polled, and for how long it has not.
    polling: (u32, Nanos),
}

/// A report's numbers for its code.
#[derive(Default)]
pub struct CodeNumbers(HashMap<Code, u16>);

impl CodeNumbers {
    pub fn locations(&mut self, report: &mut Report, stack: &[(std::sync::Arc<Code>, u64)]) -> Vec<Location> {
        stack.iter().filter_map(|(code, address)| Some((self.number_of(report, code)?, *address))).collect()
    }

    fn number_of(&mut self, report: &mut Report, code: &Code) -> Option<u16> {
        self.0.get(code).copied().or_else(|| {
            let number = u16::try_from(report.code.len()).ok()?;
            report.code.push(code.clone());
            self.0.insert(code.clone(), number);
            Some(number)
        })
    }
}

/// A call that a thread is in.
#[derive(Clone, Copy)]
struct OpenCall {
    call: Call,
    /// The index of its thread's cell. The first is the main thread's.
    cell: usize,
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

fn cells(segment: &Segment) -> impl Iterator<Item = &ThreadCell> {
    segment.current.iter().take(load(&segment.cells_used) as usize)
}

fn rows(segment: &Segment) -> impl Iterator<Item = (&Row, RowKey)> {
    segment.rows.iter().map_while(|row| Some((row, key_of(row)?)))
}

/// Whether a thread is in one of MPI's calls or in a loop of polls, or profiling is off.
pub fn is_outside_the_programs_work(segment: &Segment) -> bool {
    let is_in_mpi = |cell: &ThreadCell| match cell.call.read() {
        Some((call, Progress::Entered(_) | Progress::Polled(_))) => {
            segment.rows.get(usize::from(call.row)).and_then(key_of).is_some_and(|key| key.form != Form::Nccl)
        }
        _ => false,
    };
    load(&segment.paused_since) != 0 || load(&segment.finished) != 0 || cells(segment).take(1).any(is_in_mpi)
}

/// A process's span, and the time that `MPI_Pcontrol` has left out of it.
fn span_and_pause(segment: &Segment, now: Nanos) -> (Nanos, Nanos) {
    let end = Some(load(&segment.finished)).filter(|&finished| finished != 0).unwrap_or(now.0);
    let open_pause =
        Some(load(&segment.paused_since)).filter(|&since| since != 0).map(|since| end.saturating_sub(since));
    let paused = load(&segment.paused) + open_pause.unwrap_or(0);
    (Nanos(end.saturating_sub(load(&segment.started) + paused)), Nanos(paused))
}

impl Reader {
    /// Between writes: takes what the segment has only little room for, and these samples of the stack.
    pub fn glance(&mut self, report: &mut Report, segment: &Segment, look: Look, stacks: Vec<(Stack, Nanos)>) {
        let (span, _) = span_and_pause(segment, look.now);
        self.interval.take_events(segment, look);
        for (stack, time) in stacks {
            let stack = self.code.locations(report, &stack);
            self.interval.stacks.push(StackSample { stack, time, at: span });
        }
        if look.ranks <= MAX_RANKS_READ_OFTEN {
            let open = cells(segment).filter_map(|cell| match cell.call.read()? {
                (call, Progress::Entered(time)) => {
                    Some((key_of(segment.rows.get(usize::from(call.row))?)?, look.now.0.saturating_sub(time)))
                }
                _ => None,
            });
            let mut status = Status::default();
            rows(segment)
                .map(|(row, key)| (key, load(&row.time)))
                .chain(open)
                .for_each(|(key, time)| add_time(&mut status, key, time));
            self.interval.readings.push([span, status.collectives, status.point_to_point]);
        }
    }

    pub fn update(&mut self, report: &mut Report, segment: &Segment, look: Look) {
        let Look { now, state, ranks, period } = look;
        let (span, paused) = span_and_pause(segment, now);
        let (before, started, finished) = (&report.status, load(&segment.started), load(&segment.finished));
        let age = Nanos(now.0.saturating_sub(started));
        let step = Nanos(age.0.saturating_sub(before.age.0)).min((2 * period).into());
        let room = ((SAMPLES_A_SECOND * period.as_secs_f64() / ranks.max(1) as f64) as usize).clamp(1, RING);
        let main_thread = report.whereabouts.blocked;
        let (latest, open) = self.latest_call(segment, now, step, main_thread);
        // A listener spins, whatever the program's own thread does.
        let is_listening = open.is_none() && !self.open.is_empty();
        let state = if state == State::Busy && is_listening && main_thread.is_some() { State::Idle } else { state };
        let mut status = Status {
            pid: before.pid,
            rank: load(&segment.rank) as usize,
            ranks: load(&segment.ranks) as usize,
            age,
            started: Nanos(load(&segment.started_by_wall)),
            span,
            paused,
            queued: before.queued,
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
            waited: open.map(|open| open.waited),
            ..Status::default()
        };
        // Each table is read after those that name its entries, so that no name is missing.
        report.positions = segment.positions.iter().filter_map(CallCell::read).map(|(call, _)| call.into()).collect();
        self.add_samples(report, segment, room, status.is_final());
        self.interval.close(&mut report.intervals, segment, look, age);
        self.read_rows(report, &mut status, segment, now);
        read_peers(report, segment, ranks);
        self.read_sites(report, segment);
        read_groups(report, segment);
        let library = segment.library.read();
        report.library = (!library.is_empty()).then(|| String::from_utf8_lossy(&library).into());
        status.quiet = if status.calls == report.status.calls { report.status.quiet + step } else { Nanos(0) };
        let is_polling = latest
            .and_then(|call| key_of(segment.rows.get(usize::from(call.row))?))
            .is_some_and(|key| key.operation.is_poll());
        let (rounds, gap) = self.polling;
        self.polling = match (status.quiet.0, status.polls == report.status.polls) {
            (0, _) => (0, Nanos(0)),
            (_, true) => (rounds, gap + step),
            (_, false) => (rounds + 1, Nanos(0)),
        };
        if is_polling && state == State::Idle && self.polling.0 >= 2 && self.polling.1 < SLOWEST_POLLING.max(step) {
            status.waited = status.waited.max(Some(status.quiet));
        }
        let is_still = status.quiet.0 > 0 && !status.is_final();
        let cell = status.waited.and_then(|_| segment.current.get(open.map_or(0, |open| open.cell)));
        report.pending =
            if is_still { pending::read(segment, cell.zip(latest), ranks) } else { PendingMessages::default() };
        report.status = status;
    }

    /// The call that matters most: a collective that a thread is in, or else any that it is in, or else the last.
    /// Another thread may rightly listen for a message for good, unless the main thread waits for that thread.
    fn latest_call(
        &mut self,
        segment: &Segment,
        now: Nanos,
        step: Nanos,
        main_thread: Option<Blocked>,
    ) -> (Option<Call>, Option<OpenCall>) {
        let (before, mut last) = (std::mem::take(&mut self.open), None);
        for (cell, (call, progress)) in
            cells(segment).enumerate().filter_map(|(index, cell)| Some((index, cell.call.read()?)))
        {
            let entered = match progress {
                Progress::Entered(time) => Some(time),
                Progress::Polled(time) if now.0.saturating_sub(time) < POLLING_GAP => None,
                Progress::Polled(time) | Progress::Left(time) => {
                    last = last.filter(|&(latest, _)| latest > time).or(Some((time, call)));
                    continue;
                }
                Progress::Took { .. } | Progress::Joined => continue,
            };
            let known = before.iter().find(|open| (open.call, open.entered) == (call, entered));
            let so_far = Nanos(now.0.saturating_sub(entered.unwrap_or(now.0))).min(step);
            self.open.push(OpenCall { call, cell, entered, waited: known.map_or(so_far, |open| open.waited + step) });
        }
        let key = |open: &OpenCall| segment.rows.get(usize::from(open.call.row)).and_then(key_of);
        let is_message = |open: &OpenCall| key(open).is_some_and(|key| key.operation.class() == Class::PointToPoint);
        let listens =
            |open: &OpenCall| open.cell > 0 && is_message(open) && key(open).is_some_and(|key| key.form != Form::Nccl);
        let counted = self.open.iter().filter(|open| !listens(open) || main_thread == Some(Blocked::OnLock));
        let open = counted.max_by_key(|open| (!is_message(open), !listens(open), open.waited)).copied();
        (open.map(|open| open.call).or(last.map(|(_, call)| call)), open)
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
                Progress::Took { time, left } => (
                    call.into(),
                    Some(Times { took: Nanos(time), left: left.checked_sub(load(&segment.started).max(1)).map(Nanos) }),
                ),
                _ => (call.into(), None),
            }));
        }
        report.sample_count += (report.samples.len() - before) as u64;
        let kept = PERIODS_KEPT * room + if is_final { 2 * LAST_CALLS } else { 0 };
        report.samples.drain(..report.samples.len().saturating_sub(kept));
    }

    fn read_rows(&self, report: &mut Report, status: &mut Status, segment: &Segment, now: Nanos) {
        report.rows.clear();
        for (number, (row, key)) in (0..).zip(rows(segment)) {
            let open = self.open.iter().filter(|open| open.call.row == number);
            let open = open.filter_map(|open| now.0.checked_sub(open.entered?)).sum();
            let [calls, bytes, timed, time, in_flight] =
                [&row.calls, &row.bytes, &row.timed, &row.time, &row.in_flight].map(load);
            let peers = row.peers.each_ref().map(|peer| peer.load(Relaxed));
            report.rows.push((key.pack(), Totals { calls, bytes, timed, time, in_flight, open, peers }));
            *(if key.operation.is_poll() { &mut status.polls } else { &mut status.calls }) += calls;
            add_time(status, key, time + open);
        }
    }

    /// The report's number for one of the segment's modules.
    fn module(&mut self, report: &mut Report, segment: &Segment, index: usize) -> Option<u16> {
        while self.modules.len() <= index {
            let name = segment.modules.get(self.modules.len())?.read();
            let text = String::from_utf8_lossy(&name);
            let code = match text.split_once('\n').filter(|_| load(&segment.module_places[self.modules.len()][1]) == 0)
            {
                Some((function, file)) => Code::Python { function: function.into(), file: file.into() },
                None => Code::file(OsString::from_vec(name)),
            };
            let number = self.code.number_of(report, &code)?;
            self.modules.push(number);
        }
        Some(self.modules[index])
    }

    fn location(&mut self, report: &mut Report, segment: &Segment, module: usize, address: u64) -> Option<Location> {
        let number = self.module(report, segment, module)?;
        // A return address is that of the instruction after the call.
        let is_native = matches!(report.code[usize::from(number)], Code::File { .. });
        Some((number, address.saturating_sub(is_native.into())))
    }

    fn read_sites(&mut self, report: &mut Report, segment: &Segment) {
        for entry in
            segment.sites[report.sites.len()..].iter().map(|word| word.load(Acquire)).take_while(|&word| word != 0)
        {
            let frames = segment.frames.iter().skip(entry as usize >> 8).take(entry as usize & 0xff).map(load);
            let path = frames
                .filter_map(|word| self.location(report, segment, word as usize >> 48, word << 16 >> 16))
                .collect();
            report.sites.push(path);
        }
        let address = load(&segment.abort_address);
        let places = segment.module_places.iter().take(self.modules.len()).map(|place| place.each_ref().map(load));
        let found = places.enumerate().find(|(_, [start, end, _])| (start..end).contains(&&address));
        report.abort_site =
            found.and_then(|(module, [.., bias])| self.location(report, segment, module, address - bias));
    }
}

fn add_time(status: &mut Status, key: RowKey, time: u64) {
    match key.operation.class() {
        _ if key.is_paused => {}
        Class::Collective | Class::Joint => status.collectives += Nanos(time),
        Class::PointToPoint => {
            status.point_to_point += Nanos(time);
            status.polling += Nanos(if key.operation.is_poll() { time } else { 0 });
        }
        Class::Untimed => {}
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
    report.peers = peers.map(sent).filter(|sent| sent.messages > 0).collect();
    report.peers.sort_by_key(|sent| std::cmp::Reverse(sent.bytes));
    report.peers.truncate((MAX_PAIRS / ranks.max(1)).max(8));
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
