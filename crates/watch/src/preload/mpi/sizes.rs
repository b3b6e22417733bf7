//! Reads a collective's size, type, reduction and root from its arguments.
//!
//! MPI ignores some arguments in place, or away from the root, and programs pass anything for them. Those are not read.

use std::ffi::c_int;

use super::library::{Library, TypeCache, Words};
use crate::calls::{Class, Form, Operation, REDUCTIONS, Size};

/// The arguments of one call.
pub struct Arguments<'a> {
    pub library: &'a Library,
    pub words: &'a Words,
    pub has_big_counts: bool,
}

/// What a collective moves.
pub struct Payload {
    pub size: Size,
    pub dtype: u8,
    pub op: u8,
    pub is_predefined: Option<bool>,
    pub root: Option<u32>,
}

impl Payload {
    pub const UNKNOWN: Self = Self { size: Size::Unknown, dtype: 0, op: 0, is_predefined: None, root: None };
}

/// A collective's communicator is the last argument of its blocking form. A rooted one has its root just before.
pub fn communicator_index(operation: Operation) -> usize {
    use Operation as O;
    match operation {
        O::Bcast => 4,
        O::Allreduce | O::Scan | O::Exscan | O::ReduceScatter | O::ReduceScatterBlock => 5,
        O::Reduce | O::Allgather | O::Alltoall | O::NeighborAllgather | O::NeighborAlltoall => 6,
        O::Gather | O::Scatter | O::Allgatherv | O::NeighborAllgatherv => 7,
        O::Gatherv | O::Scatterv | O::Alltoallv | O::Alltoallw | O::NeighborAlltoallv | O::NeighborAlltoallw => 8,
        _ => 0,
    }
}

/// A persistent call has an info between the communicator and the request.
pub fn request_index(operation: Operation, form: Form) -> usize {
    communicator_index(operation) + if form == Form::Persistent { 2 } else { 1 }
}

impl Arguments<'_> {
    #[inline]
    pub fn count(&self, index: usize) -> u64 {
        let word = self.words[index];
        (if self.has_big_counts { word as i64 } else { (word as c_int).into() }).max(0) as u64
    }

    /// # Safety
    /// The argument must be null, or an array of this many counts.
    unsafe fn counts(&self, index: usize, length: usize) -> impl Iterator<Item = u64> {
        let (array, is_big) = (self.words[index], self.has_big_counts);
        // SAFETY: the caller's promise.
        let read = move |place| unsafe {
            if is_big { *(array as *const i64).add(place) } else { (*(array as *const c_int).add(place)).into() }
        };
        (0..if array == 0 { 0 } else { length }).map(move |place| read(place).max(0) as u64)
    }

    /// The size is the total, as in a benchmark. For an uneven all-to-all it is what this rank sends.
    ///
    /// # Safety
    /// These must be the arguments of this collective, on an intracommunicator in which this is `rank` of `ranks`.
    #[inline]
    pub unsafe fn payload(&self, operation: Operation, rank: usize, ranks: usize, types: &TypeCache) -> Payload {
        use Operation as O;
        let (library, words) = (self.library, self.words);
        let is_rooted = matches!(operation, O::Bcast | O::Reduce | O::Gather | O::Gatherv | O::Scatter | O::Scatterv);
        let root = is_rooted.then(|| words[communicator_index(operation) - 1] as u32);
        let (is_root, is_in_place) = (root == Some(rank as u32), words[0] == library.in_place);
        let blocks = |index| self.count(index).saturating_mul(ranks as u64);
        // SAFETY: the call reads each of the arrays that this is used on.
        let sum = |index| unsafe { self.counts(index, ranks) }.fold(0, u64::saturating_add);
        let (count, type_index) = match operation {
            O::Bcast => (self.count(1), 2),
            O::Reduce | O::Allreduce | O::Scan | O::Exscan => (self.count(2), 3),
            O::ReduceScatterBlock => (blocks(2), 3),
            O::ReduceScatter => (sum(2), 3),
            O::Gather if !is_root => (blocks(1), 2),
            O::Scatter if is_root => (blocks(1), 2),
            O::Gather | O::Scatter | O::Allgather | O::Alltoall => (blocks(4), 5),
            O::Gatherv if is_root => (sum(4), 6),
            O::Scatterv if is_root => (sum(1), 3),
            O::Allgatherv => (sum(4), 6),
            O::Alltoallv if is_in_place => (sum(5), 7),
            O::Alltoallv => (sum(1), 3),
            O::Alltoallw => {
                let first = if is_in_place { 5 } else { 1 };
                // SAFETY: the call reads these counts, and the type of each block that is not empty.
                let bytes = unsafe {
                    let width = |place| library.datatype(library.handle_at(words[first + 2], place), types).bytes;
                    let blocks = self.counts(first, ranks).enumerate().filter(|&(_, count)| count > 0);
                    blocks.map(|(place, count)| count.saturating_mul(width(place))).fold(0, u64::saturating_add)
                };
                return Payload { size: Size::Exact(bytes), ..Payload::UNKNOWN };
            }
            _ => return Payload { root, ..Payload::UNKNOWN },
        };
        let datatype =
            if count > 0 { library.datatype(words[type_index], types) } else { super::library::Datatype::default() };
        let reduces = (O::Reduce..=O::ReduceScatterBlock).contains(&operation);
        let op = if reduces { library.reduction(words[4]) } else { 0 };
        let has_two_types = matches!(operation, O::Allgather | O::Alltoall)
            && !is_in_place
            && library.handle(words[2]) != library.handle(words[5]);
        // A predefined reduction takes only predefined types.
        let is_predefined = count == 0 || if reduces { op != 0 } else { datatype.is_predefined && !has_two_types };
        Payload {
            size: Size::Exact(count.saturating_mul(datatype.bytes)),
            dtype: datatype.number,
            op: if usize::from(op) <= REDUCTIONS.len() { op } else { 0 },
            is_predefined: Some(is_predefined),
            root,
        }
    }

    /// The arguments that the big-count form makes wider: the counts, the arrays, and the length that the call reads of those.
    pub fn count_arguments(&self, operation: Operation) -> (&'static [usize], &'static [usize], usize) {
        use Operation as O;
        /// `MPI_ROOT` in Open MPI and the standard interface. Only MPICH's has another, and it has big counts.
        const ROOT_OF_INTERCOMMUNICATOR: c_int = -4;
        let is_in_place = self.words[0] == self.library.in_place;
        let (counts, arrays): (&[usize], &[usize]) = match operation {
            O::Sendrecv => (&[1, 6], &[]),
            O::WinCreate | O::WinAllocate | O::WinAllocateShared => (&[], &[]),
            O::FileReadAll | O::FileWriteAll | O::FileReadOrdered | O::FileWriteOrdered => (&[2], &[]),
            O::FileReadAtAll | O::FileWriteAtAll => (&[3], &[]),
            _ if operation.class() != Class::Collective || operation == O::Bcast => (&[1], &[]),
            O::Reduce | O::Allreduce | O::Scan | O::Exscan | O::ReduceScatterBlock => (&[2], &[]),
            O::ReduceScatter => (&[], &[2]),
            O::Gatherv | O::Allgatherv => (&[1], &[4, 5]),
            O::Scatterv => (&[5], &[1, 2]),
            O::Alltoallv | O::Alltoallw if is_in_place => (&[], &[5, 6]),
            O::Alltoallv | O::Alltoallw => (&[], &[1, 2, 5, 6]),
            _ => (&[1, 4], &[]),
        };
        let (library, index) = (self.library, communicator_index(operation));
        let communicator = library.handle(self.words[index]);
        if arrays.is_empty()
            || arrays.iter().any(|&array| self.words[array] == 0)
            || !library.is_communicator(communicator)
        {
            return (counts, arrays, 0);
        }
        let remote = library.remote_size(communicator).filter(|_| operation != O::ReduceScatter);
        let own_root = if remote.is_some() { ROOT_OF_INTERCOMMUNICATOR } else { library.rank(communicator) as c_int };
        let is_read = !matches!(operation, O::Gatherv | O::Scatterv) || self.words[index - 1] as c_int == own_root;
        (counts, arrays, if is_read { remote.unwrap_or_else(|| library.size(communicator)) } else { 0 })
    }
}
