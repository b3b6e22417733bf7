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
use crate::events::mix;
use crate::segment::Call;
use crate::writer::{Sequence, Writer, even_runs, lock};

const MAX_MEMBERSHIPS_COUNTED: usize = 4096;

/// A communicator's members, as ranks of the job.
#[derive(Clone, Copy)]
enum Members {
    Unknown,
    Strided { first: i32, step: i32 },
    Listed(&'static [i32]),
}

/// One communicator of this process, or a window or a file, which has a communicator of its own.
#[derive(Clone, Copy)]
pub struct Communicator {
    pub sequence: &'static Sequence,
    pub group: u16,
    pub rank: usize,
    pub ranks: usize,
    pub is_inter: bool,
    members: Members,
    members_hash: u64,
    /// Whether its making was seen. If not, its freeing may not be either.
    pub is_tracked: bool,
}

impl Communicator {
    /// `None` for a number that is no member's, and for a process of another job.
    #[inline]
    pub fn rank_in_job(&self, place: i32) -> Option<u32> {
        match self.members {
            _ if place as u32 as usize >= self.ranks => None,
            Members::Unknown => None,
            Members::Strided { first, step } => Some((first + step * place) as u32),
            Members::Listed(members) => Some(*members.get(place as usize)? as u32),
        }
    }
}

/// The communicator that one thread used last, with its handle and the generation that it is from.
pub type LatestCommunicator = Cell<Option<(usize, u64, Communicator)>>;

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
    /// By group, so that each list is kept once.
    members: HashMap<u16, Members>,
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
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// It asks MPI nothing, so the handle may be a window's, a file's or a freed one.
    pub fn known(&self, handle: usize) -> Option<Communicator> {
        lock(&self.table).by_handle.get(&handle).copied()
    }

    pub fn get(&self, handle: usize, latest: &LatestCommunicator) -> Option<Communicator> {
        let generation = self.generation();
        match latest.get() {
            Some((known, since, communicator)) if (known, since) == (handle, generation) => Some(communicator),
            _ => self
                .look_up(handle)
                .inspect(|found| latest.set(found.is_tracked.then_some((handle, generation, *found)))),
        }
    }

    fn look_up(&self, handle: usize) -> Option<Communicator> {
        let library = self.library;
        let is_still_it = |known: &Communicator| {
            known.is_tracked
                || (known.rank, known.ranks, known.is_inter)
                    == (library.rank(handle), library.size(handle), library.remote_size(handle).is_some())
        };
        let known = self.known(handle);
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
        let describe = || match even_runs(&members)[..] {
            _ if group == 0 => Members::Unknown,
            [[first, step, _]] => Members::Strided { first: first as i32, step: step as i32 },
            _ => Members::Listed(members.leak()),
        };
        let members = *lock(&self.table).members.entry(group).or_insert_with(describe);
        Communicator { sequence: &UNMATCHED, group, rank, ranks, is_inter, members, members_hash, is_tracked: false }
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
        if operation == Operation::CommIdup || operation >= Operation::WinCreate {
            // It must not be asked about, and its place in the order of making is not known.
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
