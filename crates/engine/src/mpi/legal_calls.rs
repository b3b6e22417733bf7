//! Makes and verifies legal but unusual calls, so that `tune` writes no rule that breaks a correct program.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use collscope_mpi::ffi::{self, Handle, table};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::collectives::in_place;
use super::communicator::rank_and_size;
use super::library::{LinkedMpi, start};
use super::status::checked;
use crate::backend::Mpi;
use crate::collective::Collective;
use crate::engine::Diagnostics;
use crate::error::Error;
use crate::wire::{CallForm, Diagnostic, Failure, LegalCall, RankConfig, Shape};

/// What a buffer holds where MPI must not write.
const GAP: u32 = 0xdead_beef;
/// An interval that is the product of two that did not meet.
const OUT_OF_ORDER: u32 = 1 << 31;
const HALF: u32 = 0x7fff;

/// For `add`: the integers in one element of the call at hand, and the distance between them.
static ELEMENT: [AtomicUsize; 2] = [const { AtomicUsize::new(1) }; 2];

/// How one buffer holds a block of integers.
struct Typed {
    count: c_int,
    handle: Handle,
    stride: usize,
}

impl Typed {
    fn new(shape: Option<Shape>, integers: usize) -> Self {
        let (integer, count) = (table().uint32, integers as c_int);
        let Some(shape) = shape else { return Self { count, handle: integer, stride: 1 } };
        // The job is short, so no type is freed.
        let (mut inner, mut handle) = (Handle::default(), Handle::default());
        // SAFETY: each type is made from a live one.
        let (count, stride) = unsafe {
            let (count, stride) = match shape {
                Shape::Triples | Shape::Whole => {
                    let length = if shape == Shape::Whole { count } else { 3 };
                    ffi::PMPI_Type_contiguous(length, integer, &raw mut handle);
                    (if shape == Shape::Whole { 1 } else { count / 3 }, 1)
                }
                Shape::Vector => {
                    ffi::PMPI_Type_vector(count, 1, 2, integer, &raw mut inner);
                    ffi::PMPI_Type_create_resized(inner, 0, 8 * integers as isize, &raw mut handle);
                    (1, 2)
                }
                Shape::Resized => {
                    ffi::PMPI_Type_contiguous(1, integer, &raw mut inner);
                    ffi::PMPI_Type_create_resized(inner, 0, 8, &raw mut handle);
                    (count, 2)
                }
            };
            ffi::PMPI_Type_commit(&raw mut handle);
            (count, stride)
        };
        Self { count, handle, stride }
    }

    fn buffer(&self, integers: usize, value: impl Fn(usize) -> u32) -> Vec<u32> {
        let mut buffer = vec![GAP; (integers * self.stride).max(1)];
        for index in 0..integers {
            buffer[index * self.stride] = value(index);
        }
        buffer
    }
}

fn value(rank: usize, index: usize) -> u32 {
    (rank as u32).wrapping_mul(7919).wrapping_add((index as u32).wrapping_mul(31))
}

/// From `first` to just before `end`, in 15 bits each.
fn interval(first: usize, end: usize) -> u32 {
    (first as u32 & HALF) << 15 | end as u32 & HALF
}

/// Joins two intervals, if the left one ends where the right one begins. That is associative and not commutative.
unsafe extern "C" fn join(left: *mut c_void, right: *mut c_void, count: *mut c_int, _: *mut c_void) {
    // SAFETY: MPI passes two arrays of `count` integers.
    unsafe {
        for index in 0..*count as usize {
            let (left, right) = (*left.cast::<u32>().add(index), &mut *right.cast::<u32>().add(index));
            let meet = (left | *right) & OUT_OF_ORDER == 0 && left & HALF == *right >> 15;
            *right = if meet { left & !HALF | *right & HALF } else { OUT_OF_ORDER };
        }
    }
}

/// MPI's own sum takes no derived type.
unsafe extern "C" fn add(from: *mut c_void, into: *mut c_void, count: *mut c_int, _: *mut c_void) {
    let [integers, stride] = ELEMENT.each_ref().map(|number| number.load(Relaxed));
    // SAFETY: MPI passes two arrays of `count` elements, which `ELEMENT` describes.
    unsafe {
        for place in (0..*count as usize * integers).map(|index| index * stride) {
            let sum = &mut *into.cast::<u32>().add(place);
            *sum = sum.wrapping_add(*from.cast::<u32>().add(place));
        }
    }
}

/// A handle that the bindings lack, because it is a macro: a number in MPICH's family, and a symbol's address in Open MPI.
fn predefined(in_mpich: usize, in_open_mpi: &CStr) -> Handle {
    if table().handles_are_ints {
        return Handle(in_mpich);
    }
    // SAFETY: this only looks a name up.
    Handle(unsafe { libc::dlsym(libc::RTLD_DEFAULT, in_open_mpi.as_ptr()) } as usize)
}

/// One rank's part in one call.
struct Member {
    call: LegalCall,
    comm: Handle,
    rank: usize,
    ranks: usize,
}

impl Member {
    fn run(&self) -> Result<(), String> {
        let (result, expected) = match self.call.collective {
            Collective::Broadcast => self.broadcast(),
            Collective::AllGather | Collective::AllToAll => self.exchange(),
            _ => self.reduce(),
        }
        .map_err(|error| error.to_string())?;
        match result.iter().zip(&expected).filter(|(got, wanted)| got != wanted).count() {
            0 => Ok(()),
            wrong => Err(format!("it gives {wrong} wrong values")),
        }
    }

    fn root(&self) -> usize {
        if self.call.form == CallForm::LastRankIsRoot { self.ranks - 1 } else { 0 }
    }

    fn typed(&self, is_sending: bool) -> Typed {
        let applies = match self.call.form {
            CallForm::Sends(_) => is_sending,
            CallForm::Receives(_) => !is_sending,
            CallForm::OnOddRanks(_) => self.rank % 2 == 1,
            _ => true,
        };
        Typed::new(self.call.form.shape().filter(|_| applies), self.call.count)
    }

    /// Each of these returns what the rank got, and what it should have.
    fn broadcast(&self) -> Result<(Vec<u32>, Vec<u32>), Error> {
        let (root, count) = (self.root(), self.call.count);
        let typed = self.typed(self.rank == root);
        let mut buffer = typed.buffer(count, |index| value(self.rank, index));
        // SAFETY: the buffer holds the count of that type.
        checked(unsafe {
            ffi::MPI_Bcast(buffer.as_mut_ptr().cast(), typed.count, typed.handle, root as c_int, self.comm)
        })?;
        Ok((buffer, typed.buffer(count, |index| value(root, index))))
    }

    fn exchange(&self) -> Result<(Vec<u32>, Vec<u32>), Error> {
        let LegalCall { collective, count, form, .. } = self.call;
        let (is_gather, all) = (collective == Collective::AllGather, count * self.ranks);
        let (mut sent, received) = (self.typed(true), self.typed(false));
        let own = |index: usize| value(self.rank, if is_gather { index % count } else { index });
        let input = sent.buffer(if is_gather { count } else { all }, own);
        let mut output = received.buffer(all, |index| if form.is_in_place() { own(index) } else { GAP });
        // SAFETY: the buffers hold those counts of those types for each rank, and the junk is in arguments that MPI ignores.
        checked(unsafe {
            match form {
                CallForm::InPlace => (sent.count, sent.handle) = (0, table().datatype_null),
                CallForm::InPlaceWithJunkType => (sent.count, sent.handle) = (0, Handle::default()),
                CallForm::InPlaceWithJunkCount if self.rank == 0 => sent.count = 0,
                _ => {}
            }
            let input = if form.is_in_place() { in_place().cast_const() } else { input.as_ptr().cast() };
            let function = if is_gather { ffi::MPI_Allgather } else { ffi::MPI_Alltoall };
            function(
                input,
                sent.count,
                sent.handle,
                output.as_mut_ptr().cast(),
                received.count,
                received.handle,
                self.comm,
            )
        })?;
        let first = if is_gather { 0 } else { self.rank * count };
        Ok((output, received.buffer(all, |index| value(index / count, first + index % count))))
    }

    fn reduce(&self) -> Result<(Vec<u32>, Vec<u32>), Error> {
        let LegalCall { collective, form, .. } = self.call;
        let mut typed = self.typed(true);
        let mut count = self.call.count;
        let mut op = table().sum;
        let is_ordered = matches!(form, CallForm::NotCommutative | CallForm::NotCommutativeInPlace);
        if form == CallForm::MaxLoc {
            // A pair has 12 bytes, and takes four integers of the buffer.
            (typed.count, count) = ((count / 3) as c_int, count / 3 * 4);
            (typed.handle, op) =
                (predefined(0x8c00_0001, c"ompi_mpi_double_int"), predefined(0x5800_000c, c"ompi_mpi_op_maxloc"));
        } else if is_ordered || form.shape().is_some() {
            ELEMENT[0].store(count / (typed.count as usize).max(1), Relaxed);
            ELEMENT[1].store(typed.stride, Relaxed);
            // SAFETY: both have the signature of a user operation.
            unsafe { ffi::PMPI_Op_create(if is_ordered { join } else { add }, (!is_ordered).into(), &raw mut op) };
        }
        let (is_scatter, has_result) =
            (collective == Collective::ReduceScatter, collective != Collective::Reduce || self.rank == self.root());
        let (all, first) = if is_scatter { (count * self.ranks, count * self.rank) } else { (count, 0) };
        let input = typed.buffer(all, |index| self.operand(self.rank, index));
        let is_in_place = form.is_in_place() && has_result;
        let mut output = if is_in_place { input.clone() } else { typed.buffer(count, |_| GAP) };
        let (from, into) =
            (if is_in_place { in_place().cast_const() } else { input.as_ptr().cast() }, output.as_mut_ptr().cast());
        // SAFETY: the buffers hold that count of that type, the input for each rank if it is scattered.
        checked(unsafe {
            match collective {
                Collective::Reduce => {
                    ffi::MPI_Reduce(from, into, typed.count, typed.handle, op, self.root() as c_int, self.comm)
                }
                Collective::AllReduce => ffi::MPI_Allreduce(from, into, typed.count, typed.handle, op, self.comm),
                _ => ffi::MPI_Reduce_scatter_block(from, into, typed.count, typed.handle, op, self.comm),
            }
        })?;
        output.truncate(if has_result { count * typed.stride } else { 0 });
        if form == CallForm::MaxLoc {
            // A library may copy a structure's padding.
            output.iter_mut().skip(3).step_by(4).for_each(|padding| *padding = GAP);
        }
        Ok((output, typed.buffer(count, |index| self.reduced(first + index))))
    }

    fn operand(&self, rank: usize, index: usize) -> u32 {
        match self.call.form {
            CallForm::NotCommutative | CallForm::NotCommutativeInPlace => interval(index + rank, index + rank + 1),
            CallForm::MaxLoc => {
                let double = f64::from(u8::from(index / 4 % self.ranks == rank)).to_bits();
                [double as u32, (double >> 32) as u32, rank as u32, GAP][index % 4]
            }
            _ => value(rank, index),
        }
    }

    fn reduced(&self, index: usize) -> u32 {
        match self.call.form {
            CallForm::NotCommutative | CallForm::NotCommutativeInPlace => interval(index, index + self.ranks),
            CallForm::MaxLoc => self.operand(index / 4 % self.ranks, index),
            _ => value(self.ranks * (self.ranks - 1) / 2, index * self.ranks),
        }
    }
}

/// Communicators of this size: of neighbouring ranks and, where that differs, of distant ones. Every rank calls this.
fn communicators(size: usize) -> Vec<Handle> {
    let (rank, ranks) = rank_and_size(table().comm_world);
    let groups = ranks / size;
    let split = |&colour: &usize| {
        let colour = if rank < groups * size { colour as c_int } else { table().undefined.0 as c_int };
        let mut part = Handle::default();
        // SAFETY: the communicator is live.
        unsafe { ffi::PMPI_Comm_split(table().comm_world, colour, 0, &raw mut part) };
        Some(part).filter(|&part| part != table().comm_null)
    };
    [rank / size, rank % groups][..groups.min(2)].iter().filter_map(split).collect()
}

/// The whole life of a rank in a job that has legal calls to make. After a fault it waits to be ended.
pub fn check_legal_calls(config: &RankConfig) {
    // Some of these jobs are expected to crash, and must leave no core files.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    start();
    let (rank, _) = rank_and_size(table().comm_world);
    let diagnostics = Diagnostics::new(rank, config);
    let reach = |index| {
        // SAFETY: the communicator is live.
        let barrier = || unsafe { ffi::PMPI_Barrier(table().comm_world) };
        barrier();
        if rank == 0 {
            diagnostics.send(&Diagnostic::Reached(index));
        }
        barrier();
    };
    let mut by_size = HashMap::new();
    for (index, &call) in config.legal_calls.iter().enumerate() {
        reach(index);
        for &comm in &*by_size.entry(call.ranks).or_insert_with(|| communicators(call.ranks)) {
            // SAFETY: the communicator is live and the handler is predefined.
            unsafe { ffi::PMPI_Comm_set_errhandler(comm, table().errors_return) };
            if let Err(message) = (Member { call, comm, rank: rank_and_size(comm).0, ranks: call.ranks }).run() {
                diagnostics
                    .send(&Diagnostic::Failed { rank: diagnostics.rank, failure: Failure { message, library: None } });
                loop {
                    std::thread::park();
                }
            }
        }
    }
    reach(config.legal_calls.len());
    LinkedMpi.finalize();
}
