//! Adds calls to a segment, in bounded memory. What does not fit loses detail, and never its count or time.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::calls::{Form, RowKey, Size};
use crate::events::mix;
use crate::segment::{CELLS, Call, LEVELS, Lane, Peer, Progress, RING, ROWS, Segment, ThreadCell};

/// The last rows are kept for keys that say nothing but the function.
const DETAILED_ROWS: usize = ROWS - 512;
const INDEX: usize = 2 * ROWS;

/// One process's side of its segment. Any thread may use it.
pub struct Writer {
    pub segment: &'static Segment,
    /// Row numbers from 1, by the hash of their keys.
    index: Vec<AtomicU16>,
    rows: AtomicUsize,
    /// The cells of `current` that threads have given back.
    free_cells: Mutex<Vec<&'static ThreadCell>>,
    groups: Mutex<Groups>,
    /// Indices into the segment's, by key.
    peers: Mutex<HashMap<u64, usize>>,
    is_threaded: AtomicBool,
}

#[derive(Default)]
struct Groups {
    /// By key and place. One process may be several of an NCCL communicator's ranks.
    numbers: HashMap<(u64, usize), u16>,
    runs: usize,
}

/// The order of one communicator's collectives. MPI and NCCL make the program keep one, so it needs no lock.
#[derive(Default)]
pub struct Sequence {
    id: AtomicU64,
    calls: AtomicU64,
    checksum: AtomicU32,
    /// The checksum before the latest call.
    previous: AtomicU32,
    position: usize,
    /// Only its instant is used.
    pub lane: Lane,
}

/// No lock is held across a call into MPI or NCCL, so none is held for long.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Sequence {
    /// `position` tells it from the process's other living communicators.
    pub fn new(position: usize) -> Self {
        Self { position, ..Self::default() }
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    /// An id of 0 leaves its calls unmatched.
    pub fn restart(&self, id: u64) {
        self.id.store(id, Relaxed);
        self.calls.store(0, Relaxed);
        self.checksum.store(0, Relaxed);
    }
}

impl Writer {
    pub fn new(segment: &'static Segment) -> Self {
        Self {
            segment,
            index: (0..INDEX).map(|_| AtomicU16::new(0)).collect(),
            rows: AtomicUsize::new(0),
            free_cells: Mutex::default(),
            groups: Mutex::default(),
            peers: Mutex::default(),
            is_threaded: AtomicBool::new(false),
        }
    }

    /// From now on, threads may be in calls at the same time.
    pub fn expect_threads(&self) {
        self.is_threaded.store(true, Relaxed);
    }

    #[inline]
    pub fn is_threaded(&self) -> bool {
        self.is_threaded.load(Relaxed)
    }

    /// Returns the value before. A locked addition costs several times as much as a plain one.
    #[inline(always)]
    pub fn add(&self, counter: &AtomicU64, amount: u64) -> u64 {
        if self.is_threaded() {
            return counter.fetch_add(amount, Relaxed);
        }
        let before = counter.load(Relaxed);
        counter.store(before.wrapping_add(amount), Relaxed);
        before
    }

    /// Returns the count after.
    #[inline]
    pub fn advance(&self, lane: &Lane, step: i32) -> u32 {
        if self.is_threaded() {
            return lane.count.fetch_add(step as u32, Relaxed).wrapping_add_signed(step);
        }
        let after = lane.count.load(Relaxed).wrapping_add_signed(step);
        lane.count.store(after, Relaxed);
        after
    }

    pub fn has_room(&self) -> bool {
        self.rows.load(Relaxed) < DETAILED_ROWS
    }

    pub fn note_dropped_detail(&self) {
        self.add(&self.segment.dropped, 1);
    }

    /// A place for one thread's current call. `None` while too many threads have one.
    pub fn claim_current_cell(&self) -> Option<&'static ThreadCell> {
        let fresh = || {
            let grow = |used: u64| (used < CELLS as u64).then_some(used + 1);
            Some(&self.segment.current[self.segment.cells_used.fetch_update(Relaxed, Relaxed, grow).ok()? as usize])
        };
        lock(&self.free_cells).pop().or_else(fresh)
    }

    pub fn release_current_cell(&self, cell: &'static ThreadCell) {
        // Its thread may have been cancelled inside a call.
        if let Some((_, Progress::Entered(time))) = cell.call.read() {
            cell.call.advance(Progress::Left(time));
        }
        lock(&self.free_cells).push(cell);
    }

    pub fn note(&self, bit: u64) {
        self.segment.notes.fetch_or(bit, Release);
    }

    /// The number of the group with this key, or 0 if there is no room.
    pub fn group(&self, key: u64, size: usize, members: &[i32]) -> u16 {
        self.add_group(key, size, members, 0)
    }

    /// The same where the process knows only its own place.
    pub fn group_without_members(&self, key: u64, size: usize, place: usize) -> u16 {
        self.add_group(key, size, &[], place)
    }

    fn add_group(&self, key: u64, size: usize, members: &[i32], place: usize) -> u16 {
        let mut groups = lock(&self.groups);
        if let Some(&number) = groups.numbers.get(&(key, place)) {
            return number;
        }
        let (runs, first_run) = (even_runs(members), groups.runs);
        let room = self.segment.runs.get(first_run..first_run + runs.len());
        let Some((group, room)) = self.segment.groups.get(groups.numbers.len()).zip(room) else { return 0 };
        for (word, &value) in room.as_flattened().iter().zip(runs.as_flattened()) {
            word.store(value as u64, Relaxed);
        }
        group.size.store(size as u64, Relaxed);
        group.first_run.store(first_run as u64, Relaxed);
        group.runs.store(runs.len() as u64, Relaxed);
        group.place.store(place as u64, Relaxed);
        group.key.store(key | 1, Release);
        groups.runs += runs.len();
        let number = groups.numbers.len() as u16 + 1;
        groups.numbers.insert((key, place), number);
        number
    }

    /// Describes a call. It is not counted yet.
    #[inline]
    pub fn call(&self, key: RowKey, root: Option<u32>) -> Call {
        let bytes = if let Size::Exact(bytes) = key.size { bytes } else { 0 };
        let row = self.find(key.pack()).unwrap_or_else(|_| self.new_row(key));
        Call { row, root, bytes, ..Call::default() }
    }

    /// Gives a collective its place among its communicator's.
    #[inline(always)]
    pub fn join(&self, mut call: Call, key: RowKey, sequence: &Sequence) -> Call {
        if sequence.id() != 0 {
            let what = key.operation as u64 | (key.form as u64) << 8 | u64::from(call.root.unwrap_or(0)) << 16;
            let agreed_bytes = if key.operation.is_uneven() { 0 } else { call.bytes };
            let before = u64::from(sequence.checksum.load(Relaxed));
            call.checksum = mix(what ^ before << 32, agreed_bytes) as u32;
            (call.communicator, call.number) = (sequence.id(), sequence.calls.load(Relaxed) + 1);
            sequence.calls.store(call.number, Relaxed);
            sequence.previous.store(before as u32, Relaxed);
            sequence.checksum.store(call.checksum, Relaxed);
            let positions = &self.segment.positions;
            positions[sequence.position % positions.len()].write(&call, Progress::Joined);
        }
        call
    }

    /// For a call that MPI has refused, which the other ranks know nothing of.
    #[cold]
    pub fn withdraw(&self, number: u64, sequence: &Sequence) {
        if number != 0 && sequence.calls.load(Relaxed) == number {
            sequence.calls.store(number - 1, Relaxed);
            sequence.checksum.store(sequence.previous.load(Relaxed), Relaxed);
            self.segment.positions[sequence.position % self.segment.positions.len()].clear();
        }
    }

    #[inline(always)]
    pub fn count(&self, call: &Call) {
        let row = &self.segment.rows[usize::from(call.row) % ROWS];
        self.add(&row.calls, 1);
        self.add(&row.bytes, call.bytes);
    }

    /// The index of a peer, by its place in the group. `None` where there is no room.
    pub fn peer_index(&self, group: u16, place: u32) -> Option<usize> {
        let (key, mut peers) = (u64::from(group) << 32 | u64::from(place), lock(&self.peers));
        let index = peers.get(&key).copied().unwrap_or(peers.len());
        let Some(peer) = self.segment.peers.get(index).filter(|_| group != 0) else {
            self.note_dropped_detail();
            return None;
        };
        if index == peers.len() {
            peers.insert(key, index);
            peer.key.store(key, Release);
        }
        Some(index)
    }

    #[inline]
    pub fn count_message(&self, peer: &Peer, bytes: u64) {
        self.add(&peer.messages, 1);
        self.add(&peer.bytes, bytes);
    }

    /// Widens the row's range of peers.
    #[inline]
    pub fn note_peer(&self, row: u16, peer: u32) {
        let [lowest, highest] = &self.segment.rows[usize::from(row)].peers;
        if peer < lowest.load(Relaxed).wrapping_sub(1) {
            lowest.store(peer + 1, Relaxed);
        }
        if peer >= highest.load(Relaxed) {
            highest.store(peer + 1, Relaxed);
        }
    }

    /// Each call is among the `finished` once.
    #[inline(always)]
    pub fn add_time(&self, call: &Call, time: u64, finished: u64) {
        let row = &self.segment.rows[usize::from(call.row) % ROWS];
        self.add(&row.time, time);
        self.add(&row.timed, finished);
    }

    /// Every rank puts a call on the same level, so each can send its highest ones, and they match without a word
    /// between ranks. A hash chooses the level, because every n-th call could always be the same one of a loop.
    /// Large calls are few and take most of the time, so they go higher.
    #[inline(always)]
    pub fn sample(&self, call: &Call, key: RowKey, took: Option<u64>, left: u64) {
        if call.communicator == 0 {
            return;
        }
        let weight = if key.operation.is_uneven() { 0 } else { (1 + (call.bytes >> 13)).ilog2() };
        let level = mix(call.communicator, call.number).trailing_zeros() + weight;
        let ring = &self.segment.samples[(level as usize).min(LEVELS - 1)];
        let is_telling = key.operation.waits_for_all() && key.size != Size::Exact(0);
        let took = took.filter(|_| is_telling && matches!(key.form, Form::Blocking | Form::Nccl));
        let progress = took.map_or(Progress::Joined, |time| Progress::Took { time, left });
        ring.cells[self.add(&ring.written, 1) as usize % RING].write(call, progress);
    }

    /// The row with this key or, as the error, the free place in the index where it would be.
    #[inline]
    fn find(&self, key: [u64; 2]) -> Result<u16, usize> {
        let mut place = mix(key[0], key[1]) as usize % INDEX;
        loop {
            let row = self.index[place].load(Acquire).checked_sub(1).ok_or(place)?;
            let known = &self.segment.rows[usize::from(row)].key;
            if known[0].load(Relaxed) == key[0] && known[1].load(Relaxed) == key[1] {
                return Ok(row);
            }
            place = (place + 1) % INDEX;
        }
    }

    #[cold]
    fn new_row(&self, key: RowKey) -> u16 {
        let detailed = || {
            let Size::Exact(bytes) = key.size else { return self.find_or_add(key, DETAILED_ROWS) };
            let counter = self.find_or_add(RowKey { size: Size::Counter, ..key }, DETAILED_ROWS)?;
            let has_room = self.add(&self.segment.rows[usize::from(counter)].timed, 1) < Size::max_exact(key);
            self.find_or_add(if has_room { key } else { RowKey { size: Size::bin_of(bytes), ..key } }, DETAILED_ROWS)
        };
        detailed().unwrap_or_else(|| {
            self.note_dropped_detail();
            let bare = RowKey { is_paused: key.is_paused, ..RowKey::bare(key.operation, key.form) };
            self.find_or_add(bare, ROWS).unwrap_or(ROWS as u16 - 1)
        })
    }

    /// Two threads that add one key at once may each get a row. The reader sums them.
    fn find_or_add(&self, key: RowKey, limit: usize) -> Option<u16> {
        let key = key.pack();
        let place = match self.find(key) {
            Ok(row) => return Some(row),
            Err(place) => place,
        };
        let row = self.rows.fetch_update(Relaxed, Relaxed, |rows| (rows < limit).then_some(rows + 1)).ok()?;
        self.segment.rows[row].key[1].store(key[1], Relaxed);
        self.segment.rows[row].key[0].store(key[0], Release);
        let _ = self.index[place].compare_exchange(0, row as u16 + 1, AcqRel, Relaxed);
        Some(row as u16)
    }
}

/// `0, 2, 4, 5` as `[0, 2, 3]` and `[5, 0, 1]`: the first, the step and the count.
pub fn even_runs(members: &[i32]) -> Vec<[i64; 3]> {
    let mut runs: Vec<[i64; 3]> = Vec::new();
    for member in members.iter().map(|&member| i64::from(member)) {
        match runs.last_mut() {
            Some([first, step, count]) if *count == 1 => (*step, *count) = (member - *first, 2),
            Some([first, step, count]) if member == *first + *step * *count => *count += 1,
            _ => runs.push([member, 0, 1]),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calls::Operation;

    fn record(writer: &Writer, site: u16, bytes: u64) {
        let key = RowKey { site, size: Size::Exact(bytes), ..RowKey::bare(Operation::Allreduce, Form::Blocking) };
        let call = writer.call(key, None);
        writer.count(&call);
        writer.add_time(&call, 7, 1);
    }

    fn used_rows(segment: &Segment) -> Vec<(RowKey, [u64; 3])> {
        let rows = segment.rows.iter().filter(|row| row.calls.load(Relaxed) > 0);
        rows.map(|row| {
            let key = RowKey::unpack(row.key.each_ref().map(|word| word.load(Relaxed))).unwrap();
            (key, [&row.calls, &row.bytes, &row.time].map(|total| total.load(Relaxed)))
        })
        .collect()
    }

    #[test]
    fn the_first_sizes_of_a_site_are_exact_and_the_rest_are_binned() {
        let writer = Writer::new(Segment::private());
        (1..=100).chain([5]).for_each(|bytes| record(&writer, 1, bytes));
        let rows: Vec<(Size, u64)> =
            used_rows(writer.segment).iter().map(|(key, totals)| (key.size, totals[0])).collect();
        assert_eq!(rows[4], (Size::Exact(5), 2));
        assert_eq!(rows[31..], [(Size::Exact(32), 1), (Size::UpTo(64), 32), (Size::UpTo(128), 36)]);
    }

    #[test]
    fn totals_stay_exact_when_threads_overfill_the_table() {
        let writer = Writer::new(Segment::private());
        writer.expect_threads();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..40_000).for_each(|call| record(&writer, call % 2000, u64::from(call))));
            }
        });
        let total = |index: usize| used_rows(writer.segment).iter().map(|(_, totals)| totals[index]).sum::<u64>();
        assert_eq!([0, 1, 2].map(total), [160_000, 4 * 39_999 * 20_000, 7 * 160_000]);
        assert!(writer.segment.dropped.load(Relaxed) > 80_000);
    }

    #[test]
    fn members_are_kept_as_runs() {
        assert_eq!(even_runs(&[0, 2, 4, 5]), [[0, 2, 3], [5, 0, 1]]);
        assert_eq!(even_runs(&[3, 2, 1, 0]), [[3, -1, 4]]);
    }
}
