//! The MPI library's own collectives, blocking and non-blocking.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use collscope_mpi::ffi::{self, Handle, table};
use strum::VariantArray;

use super::implementation::Implementation;
use super::status::checked;
use crate::backend::{Call, Collectives, Endpoint, Side, Support, Transfer, Unsupported, combine};
use crate::collective::{Collective, DataType, Op};
use crate::error::Error;
use crate::model::{Backend, Completion, Memory, Placement, Task};
use crate::world::World;

const OPS: [Op; 4] = [Op::Sum, Op::Prod, Op::Min, Op::Max];

/// `MPI_IN_PLACE` is a macro, which the bindings lack. MPICH and its relatives, whose handles are
/// ints, define it as -1; Open MPI and the standard ABI, whose handles are pointers, as 1.
pub fn in_place() -> *mut c_void {
    std::ptr::without_provenance_mut(if table().handles_are_ints { usize::MAX } else { 1 })
}

/// The library's collectives on one communicator.
pub struct MpiCollectives {
    comm: Handle,
    implementation: Implementation,
    completion: Completion,
    endpoint: Endpoint,
    /// By type and reduction. They are looked up beforehand, so that a timed call only indexes them.
    handles: [[(Handle, Handle); Op::VARIANTS.len()]; DataType::VARIANTS.len()],
    /// For the `all-to-all-v` at hand: the counts and starts of the blocks to send, and then of those to receive.
    uneven: [Vec<c_int>; 4],
    /// The requests of the call that is posted.
    posted: Vec<Handle>,
}

unsafe extern "C" fn reduce_halves<const INDEX: usize>(
    from: *mut c_void,
    into: *mut c_void,
    count: *mut c_int,
    _: *mut c_void,
) {
    let dtype = if INDEX < OPS.len() { DataType::F16 } else { DataType::Bf16 };
    // SAFETY: MPI passes two separate arrays of `count` 16-bit elements, and a count of 0 is left out.
    unsafe {
        let bytes = 2 * *count as usize;
        if bytes > 0 {
            let (into, from) =
                (std::slice::from_raw_parts_mut(into.cast(), bytes), std::slice::from_raw_parts(from.cast(), bytes));
            combine(dtype, OPS[INDEX % OPS.len()], into, from);
        }
    }
}

/// MPI has no 16-bit floats, so `half_ops` reduce them: f16's in the order of `OPS`, then bf16's.
fn handles(dtype: DataType, op: Op, half_ops: &[Handle; 8]) -> (Handle, Handle) {
    let op = OPS.iter().position(|&known| known == op).unwrap_or(0);
    let builtin = [table().sum, table().prod, table().min, table().max][op];
    match dtype {
        DataType::I8 => (table().int8, builtin),
        // No case with 8-bit floats is planned here.
        DataType::U8 | DataType::F8e4m3 | DataType::F8e5m2 => (table().uint8, builtin),
        DataType::I32 => (table().int32, builtin),
        DataType::U32 => (table().uint32, builtin),
        DataType::I64 => (table().int64, builtin),
        DataType::U64 => (table().uint64, builtin),
        DataType::F16 => (table().uint16, half_ops[op]),
        DataType::Bf16 => (table().uint16, half_ops[OPS.len() + op]),
        DataType::F32 => (table().float, builtin),
        DataType::F64 => (table().double, builtin),
    }
}

impl MpiCollectives {
    pub fn new(comm: Handle, world: &dyn World, backend: Backend, implementation: Implementation) -> Self {
        let endpoint = Endpoint { memory: backend.memory(), rank: world.rank(), ranks: world.size() };
        let functions = [
            reduce_halves::<0>,
            reduce_halves::<1>,
            reduce_halves::<2>,
            reduce_halves::<3>,
            reduce_halves::<4>,
            reduce_halves::<5>,
            reduce_halves::<6>,
            reduce_halves::<7>,
        ];
        // SAFETY: MPI is running, and each function has the signature of a user operation.
        let half_ops = functions.map(|function| unsafe {
            let mut op = table().sum;
            ffi::PMPI_Op_create(function, 1, &raw mut op);
            op
        });
        let handles = std::array::from_fn(|dtype| {
            std::array::from_fn(|op| handles(DataType::VARIANTS[dtype], Op::VARIANTS[op], &half_ops))
        });
        Self {
            comm,
            implementation,
            completion: backend.completion(),
            endpoint,
            handles,
            uneven: Default::default(),
            posted: Vec::with_capacity(2),
        }
    }

    /// # Safety
    /// As for `Collectives::start`.
    #[inline(never)]
    unsafe fn send_recv<const WAITS: bool>(&mut self, call: &Call, count: c_int, dtype: Handle) -> Result<(), Error> {
        let (rank, ranks) = (call.arguments().rank_layout.rank as c_int, call.arguments().rank_layout.ranks as c_int);
        let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
        let (input, output, comm) = (call.input().cast::<c_void>(), call.output().cast::<c_void>(), self.comm);
        // SAFETY: a `Call` points at `count` elements of input and output, and both requests end here or in `wait_for_posted`.
        unsafe {
            let ignore = table().status_ignore;
            if call.arguments().in_place {
                checked(ffi::MPI_Sendrecv_replace(output, count, dtype, next, 0, previous, 0, comm, ignore))
            } else if self.completion == Completion::Blocking {
                checked(ffi::MPI_Sendrecv(
                    input, count, dtype, next, 0, output, count, dtype, previous, 0, comm, ignore,
                ))
            } else {
                let mut requests = [table().request_null; 2];
                checked(ffi::MPI_Irecv(output, count, dtype, previous, 0, comm, &raw mut requests[0]))?;
                checked(ffi::MPI_Isend(input, count, dtype, next, 0, comm, &raw mut requests[1]))?;
                if !WAITS {
                    self.posted.extend(requests);
                    return Ok(());
                }
                checked(ffi::MPI_Waitall(&mut requests))
            }
        }
    }
}

impl Collectives for MpiCollectives {
    fn scatters_to_start(&self) -> bool {
        true
    }

    fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    fn support(&self, task: &Task) -> Support {
        let (collective, ranks) = (task.key.workload.collective(), task.key.ranks);
        if task.key.op == Some(Op::Avg) {
            return Err(Unsupported::Combination("MPI has no avg reduction"));
        }
        let replaces = collective == Some(Collective::SendRecv) && task.key.placement == Some(Placement::InPlace);
        if replaces && self.completion == Completion::Nonblocking {
            return Err(Unsupported::Combination("MPI 3 has no non-blocking send-recv in place"));
        }
        let is_ours = task.key.op.is_some() && task.key.dtype.is_some_and(|dtype| dtype.width() == 2);
        if self.endpoint.memory == Memory::Gpu {
            if is_ours {
                return Err(Unsupported::Combination(
                    "MPI has no 16-bit floats, and a user operation cannot read GPU memory: use host-transfer",
                ));
            }
            if task.key.op.is_some() && self.completion == Completion::Nonblocking {
                return Err(Unsupported::Combination("non-blocking reductions on GPU memory crash in Open MPI"));
            }
            let scatters_in_place =
                collective == Some(Collective::ReduceScatter) && task.key.placement == Some(Placement::InPlace);
            if scatters_in_place
                && matches!(self.implementation, Implementation::OpenMpi { version } if version < [5, 0, 11])
            {
                return Err(Unsupported::Combination(
                    "in place on GPU memory, this can overrun a buffer in Open MPI releases before 5.0.11",
                ));
            }
        }
        let elements = collective.zip(task.key.dtype).map_or(0, |(collective, dtype)| {
            // Libraries build a reduce-scatter on a reduce of the whole vector, with an int count.
            match collective {
                Collective::ReduceScatter => collective.count(task.key.bytes, dtype, ranks) * ranks as u64,
                // Where its blocks start is an int too.
                Collective::AllToAllV => task.buffer_bytes().0 / dtype.width() as u64,
                _ => collective.count(task.key.bytes, dtype, ranks),
            }
        });
        if c_int::try_from(elements).is_err() {
            return Err(Unsupported::Size("MPI counts are limited to 2,147,483,647 elements"));
        }
        Ok(is_ours
            .then_some("MPI has no 16-bit floats: the reduction is collscope's own user operation, not the library's"))
    }

    unsafe fn transfer(&mut self, transfer: &Transfer) -> Result<(), Error> {
        let (buffer, count, peer) = (
            transfer.address().cast::<c_void>(),
            c_int::try_from(transfer.bytes()).expect("links send far less than 2 GiB"),
            transfer.peer() as c_int,
        );
        // SAFETY: a `Transfer` points at that many bytes.
        checked(unsafe {
            match transfer.side() {
                Side::Send => ffi::MPI_Send(buffer, count, table().uint8, peer, 0, self.comm),
                Side::Receive => ffi::MPI_Recv(buffer, count, table().uint8, peer, 0, self.comm, table().status_ignore),
            }
        })
    }

    fn prepare(&mut self, call: &Call) {
        let (sent, received) = (call.send_blocks(), call.arguments().rank_layout.count);
        self.uneven = [
            sent.iter().map(|block| block.len() as c_int).collect(),
            sent.iter().map(|block| block.start as c_int).collect(),
            vec![received as c_int; sent.len()],
            (0..sent.len()).map(|rank| (rank * received) as c_int).collect(),
        ];
    }

    #[inline]
    unsafe fn start(&mut self, call: &Call) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.call::<true>(call) }
    }

    unsafe fn post(&mut self, call: &Call) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.call::<false>(call) }
    }

    fn is_posted_over(&mut self) -> Result<bool, Error> {
        let mut is_over = 0;
        // SAFETY: each request is live, or null once it has ended.
        checked(unsafe { ffi::MPI_Testall(&mut self.posted, &mut is_over) })?;
        Ok(is_over != 0)
    }

    fn wait_for_posted(&mut self) -> Result<(), Error> {
        // SAFETY: each request is live or null, and this ends it.
        self.posted
            .drain(..)
            .try_for_each(|mut request| checked(unsafe { ffi::MPI_Wait(&raw mut request, table().status_ignore) }))
    }
}

impl MpiCollectives {
    /// Unless it `WAITS`, a non-blocking call's requests are left in `posted`.
    ///
    /// # Safety
    /// As for `Collectives::start`, after `prepare`.
    #[inline]
    unsafe fn call<const WAITS: bool>(&mut self, call: &Call) -> Result<(), Error> {
        let (dtype, op) = self.handles[call.arguments().dtype as usize][call.arguments().op as usize];
        let (count, root) = (call.arguments().rank_layout.count as c_int, call.arguments().rank_layout.root as c_int);
        let (input, output) = (call.input().cast::<c_void>(), call.output().cast::<c_void>());
        let in_place_here = call.arguments().in_place
            && (call.arguments().rank_layout.is_root() || !call.arguments().collective.rules().rooted);
        let [send, scattered] = if in_place_here { [in_place(); 2] } else { [input, output] };

        macro_rules! either {
            ($blocking:ident, $nonblocking:ident $(, $argument:expr)*) => {
                // SAFETY: a `Call` points at the input and output that its collective's rules give, and
                // the request ends before this returns, or in `wait_for_posted`.
                unsafe {
                    if self.completion == Completion::Blocking {
                        checked(ffi::$blocking($($argument,)* self.comm))
                    } else {
                        let mut request = table().request_null;
                        checked(ffi::$nonblocking($($argument,)* self.comm, &raw mut request))?;
                        if WAITS {
                            checked(ffi::MPI_Wait(&raw mut request, table().status_ignore))
                        } else {
                            self.posted.push(request);
                            Ok(())
                        }
                    }
                }
            };
        }
        let message = if call.arguments().rank_layout.is_root() { input } else { output };
        match call.arguments().collective {
            Collective::AllReduce => either!(MPI_Allreduce, MPI_Iallreduce, send, output, count, dtype, op),
            Collective::AllGather => either!(MPI_Allgather, MPI_Iallgather, send, count, dtype, output, count, dtype),
            Collective::ReduceScatter => {
                either!(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, send, output, count, dtype, op)
            }
            Collective::AllToAll => either!(MPI_Alltoall, MPI_Ialltoall, send, count, dtype, output, count, dtype),
            Collective::AllToAllV => {
                let [sent, sent_from, received, received_at] = self.uneven.each_ref().map(Vec::as_ptr);
                either!(
                    MPI_Alltoallv,
                    MPI_Ialltoallv,
                    input,
                    sent,
                    sent_from,
                    dtype,
                    output,
                    received,
                    received_at,
                    dtype
                )
            }
            Collective::Broadcast => either!(MPI_Bcast, MPI_Ibcast, message, count, dtype, root),
            Collective::Reduce => either!(MPI_Reduce, MPI_Ireduce, send, output, count, dtype, op, root),
            Collective::Gather => either!(MPI_Gather, MPI_Igather, send, count, dtype, output, count, dtype, root),
            Collective::Scatter => {
                either!(MPI_Scatter, MPI_Iscatter, input, count, dtype, scattered, count, dtype, root)
            }
            // SAFETY: the caller's promise.
            Collective::SendRecv => unsafe { self.send_recv::<WAITS>(call, count, dtype) },
            Collective::Barrier => either!(MPI_Barrier, MPI_Ibarrier),
        }
    }
}
