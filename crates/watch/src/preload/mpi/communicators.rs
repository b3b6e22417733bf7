//! Gives each communicator an id that is the same on all its members, without a word between them.
//!
//! Handles differ between ranks, and are reused. So the id is a hash of the members, the parent's id, and the number
//! of the call on the parent that made it.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::library::Library;
use crate::calls::Operation;
use crate::segment::Call;
use crate::writer::{Sequence, Writer, lock, mix};

const MAX_MEMBERSHIPS_COUNTED: usize = 4096;

/// One communicator of this process.
#[derive(Clone, Copy)]
pub struct Communicator {
    pub sequence: &'static Sequence,
    pub group: u16,
    pub rank: usize,
    pub ranks: usize,
    pub is_inter: bool,
    members_hash: u64,
    /// Whether its making was seen. If not, its freeing may not be either.
    is_tracked: bool,
}

/// The communicators that one thread used last, with their handles and the generation that they are from.
pub struct CommunicatorCache([Cell<Option<(usize, u64, Communicator)>>; 8]);

impl CommunicatorCache {
    pub const fn new() -> Self {
        Self([const { Cell::new(None) }; 8])
    }
}

/// All living communicators.
pub struct Communicators {
    library: &'static Library,
    writer: &'static Writer,
    /// Without it, nobody's members are known.
    has_world: bool,
    table: Mutex<Table>,
    /// Grows whenever a handle changes its meaning.
    generation: AtomicU64,
}

#[derive(Default)]
struct Table {
    by_handle: HashMap<usize, Communicator>,
    /// Those of freed communicators, so that a program that makes millions takes no more memory than one that makes few.
    spare_sequences: Vec<&'static Sequence>,
    /// How many have been made with each hash of members and tag, where no parent's order says it.
    made: HashMap<u64, u64>,
}

/// The argument that gets the new communicator.
pub fn result_index(operation: Operation) -> usize {
    use Operation as O;
    match operation {
        O::CommDup | O::CommIdup => 1,
        O::CommSplit | O::CommCreateGroup => 3,
        O::CommSplitType => 4,
        O::CartCreate | O::GraphCreate => 5,
        O::DistGraphCreate => 8,
        O::DistGraphCreateAdjacent => 9,
        _ => 2,
    }
}

impl Communicators {
    pub fn new(library: &'static Library, writer: &'static Writer) -> Self {
        let has_world = library.has_world();
        let all = Self { library, writer, has_world, table: Mutex::default(), generation: AtomicU64::new(0) };
        if has_world {
            all.add(library.world, all.inspect(library.world), Some(1));
        }
        all
    }

    #[inline]
    pub fn get(&self, handle: usize, cache: &CommunicatorCache) -> Option<Communicator> {
        let (place, generation) =
            (&cache.0[mix(handle as u64, 0) as usize % cache.0.len()], self.generation.load(Acquire));
        match place.get() {
            Some((known, since, communicator)) if (known, since) == (handle, generation) => Some(communicator),
            _ => self
                .look_up(handle)
                .inspect(|found| place.set(found.is_tracked.then_some((handle, generation, *found)))),
        }
    }

    fn look_up(&self, handle: usize) -> Option<Communicator> {
        let library = self.library;
        let is_still_it = |known: &Communicator| {
            known.is_tracked
                || (known.rank, known.ranks, known.is_inter)
                    == (library.rank(handle), library.size(handle), library.remote_size(handle).is_some())
        };
        let known = lock(&self.table).by_handle.get(&handle).copied();
        library
            .is_communicator(handle)
            .then(|| known.filter(is_still_it).unwrap_or_else(|| self.add(handle, self.inspect(handle), None)))
    }

    fn inspect(&self, handle: usize) -> Communicator {
        static UNMATCHED: std::sync::LazyLock<Sequence> = std::sync::LazyLock::new(Sequence::default);
        let members = if self.has_world { self.library.members(handle) } else { vec![-1; self.library.size(handle)] };
        let is_inter = self.library.remote_size(handle).is_some();
        let members_hash = members.iter().fold(0, |hash, &member| mix(hash, member as u64));
        let is_in_job = !is_inter && members.iter().all(|&member| member >= 0);
        let group = if is_in_job { self.writer.group(members_hash, members.len(), &members) } else { 0 };
        let (rank, ranks) = (self.library.rank(handle), members.len());
        Communicator { sequence: &UNMATCHED, group, rank, ranks, is_inter, members_hash, is_tracked: false }
    }

    /// `origin` is what tells it from others with the same members, if that is known.
    fn add(&self, handle: usize, facts: Communicator, origin: Option<u64>) -> Communicator {
        self.forget(handle);
        let mut table = lock(&self.table);
        let position = table.by_handle.len();
        let sequence = table.spare_sequences.pop().unwrap_or_else(|| Box::leak(Box::new(Sequence::new(position))));
        let id = origin
            .filter(|_| self.has_world && !facts.is_inter && facts.ranks > 1)
            .map(|origin| mix(origin, facts.members_hash) | 1);
        sequence.restart(id.unwrap_or(0));
        let communicator = Communicator { sequence, is_tracked: origin.is_some(), ..facts };
        table.by_handle.insert(handle, communicator);
        communicator
    }

    pub fn forget(&self, handle: usize) {
        let mut table = lock(&self.table);
        if let Some(old) = table.by_handle.remove(&handle) {
            table.spare_sequences.push(old.sequence);
            self.generation.fetch_add(1, Release);
        }
    }

    /// `call` made this handle from `parent`.
    pub fn note_new(&self, handle: usize, operation: Operation, parent: Communicator, call: &Call, tag: u64) {
        if !self.library.is_communicator(handle) {
            return;
        }
        let by_parent = (call.communicator != 0).then(|| mix(call.communicator, call.number));
        if operation == Operation::CommIdup {
            // It must not be asked about yet, and its place in the order of making is not known.
            self.add(handle, parent, by_parent);
            return;
        }
        let is_copy = matches!(operation, Operation::CommDup | Operation::CommDupWithInfo);
        let facts = if is_copy { parent } else { self.inspect(handle) };
        let by_count = || {
            let (made, kind) = (&mut lock(&self.table).made, mix(facts.members_hash, tag));
            let has_room = made.len() < MAX_MEMBERSHIPS_COUNTED || made.contains_key(&kind);
            has_room.then(|| mix(kind, *made.entry(kind).and_modify(|count| *count += 1).or_default()))
        };
        self.add(handle, facts, by_parent.or_else(by_count));
    }
}
