//! One communicator, as a pair of MPI's: one for the measured calls and one for control traffic.
//!
//! Control traffic goes through the `PMPI_` entry points, so a profiler that intercepts MPI sees only the measured
//! calls. MPI's default handler ends the job on an error there, so those return codes carry nothing.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::time::{Duration, Instant};

use collscope_mpi::ffi::{self, Handle, table};

use super::collectives::MpiCollectives;
use super::implementation::{Implementation, library_name};
use super::parameters::replace_parameter;
use super::status::checked;
use crate::backend::{Collectives, Comm, Hop, MpiComm, Runner, TransportClaim};
use crate::error::Error;
use crate::model::{Backend, Vendor};
use crate::units::Rank;
use crate::world::World;

const RING_TAG: c_int = 1;
/// Shorter naps would disturb the job that is running, and longer ones would slow each change of turn.
const NAP: Duration = Duration::from_millis(2);

/// Freeing a communicator is collective, which would hang a rank that leaves alone. So these last until MPI ends.
pub struct Communicator {
    rank: Rank,
    size: usize,
    control: Handle,
    data: Handle,
    implementation: Implementation,
    transport: TransportClaim,
}

/// A message that is under way. It must not outlive its buffer, so an early return cancels it.
struct Request(Handle);

fn count(length: usize) -> c_int {
    c_int::try_from(length).expect("messages are below 2 GiB")
}

/// The communicator must be live.
pub fn rank_and_size(comm: Handle) -> (Rank, usize) {
    let (mut rank, mut size) = (0, 0);
    // SAFETY: each call writes one int.
    unsafe {
        ffi::PMPI_Comm_rank(comm, &raw mut rank);
        ffi::PMPI_Comm_size(comm, &raw mut size);
    }
    (rank as Rank, size as usize)
}

impl Communicator {
    /// Every rank calls this, once MPI has started.
    pub fn of_world(implementation: Implementation, transport: TransportClaim) -> Self {
        let (mut control, mut data) = (Handle::default(), Handle::default());
        // SAFETY: the communicators are live and the handler is predefined.
        unsafe {
            ffi::PMPI_Comm_dup(table().comm_world, &raw mut control);
            ffi::PMPI_Comm_dup(table().comm_world, &raw mut data);
            ffi::PMPI_Comm_set_errhandler(data, table().errors_return);
        }
        let (rank, size) = rank_and_size(control);
        Self { rank, size, control, data, implementation, transport }
    }

    fn collectives(&self, backend: Backend) -> MpiCollectives {
        MpiCollectives::new(self.data, self, backend, self.implementation)
    }

    fn broadcast_in_place(&self, bytes: &mut [u8]) {
        // SAFETY: the count is the slice's length.
        unsafe { ffi::PMPI_Bcast(bytes.as_mut_ptr().cast(), count(bytes.len()), table().uint8, 0, self.control) };
    }

    fn broadcast_length(&self, length: usize) -> usize {
        let mut bytes = length.to_le_bytes();
        self.broadcast_in_place(&mut bytes);
        usize::from_le_bytes(bytes)
    }
}

fn nap_until_done(mut request: Request, nap: impl Fn() -> Duration) {
    let mut is_done = 0;
    while is_done == 0 {
        std::thread::sleep(nap());
        // One test may only fetch the message, and the next one match it.
        for _ in 0..2 {
            // SAFETY: the request is live or null.
            unsafe { ffi::PMPI_Test(&raw mut request.0, &raw mut is_done, table().status_ignore) };
        }
    }
}

impl World for Communicator {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn barrier(&self) {
        // On the communicator of the measured calls, as in OSU: it leaves that one's state in cache. An error here comes
        // again in the call that follows.
        // SAFETY: the communicator is live.
        unsafe { ffi::MPI_Barrier(self.data) };
    }

    fn broadcast_bytes(&self, bytes: &mut Vec<u8>) {
        bytes.resize(self.broadcast_length(bytes.len()), 0);
        self.broadcast_in_place(bytes);
    }

    fn gather_bytes(&self, own: &[u8]) -> Vec<Vec<u8>> {
        let own_length = count(own.len());
        let mut lengths: Vec<c_int> = vec![0; if self.rank == 0 { self.size } else { 0 }];
        // SAFETY: rank 0, the only receiver, has room for one length per rank.
        unsafe {
            let int = table().int32;
            ffi::PMPI_Gather(
                (&raw const own_length).cast(),
                1,
                int,
                lengths.as_mut_ptr().cast(),
                1,
                int,
                0,
                self.control,
            );
        }
        let mut total = 0;
        let mut starts = Vec::with_capacity(lengths.len());
        for &length in &lengths {
            starts.push(count(total));
            total += length as usize;
        }
        let mut all = vec![0u8; total];
        // SAFETY: `starts` and `lengths` tile `all`.
        unsafe {
            let byte = table().uint8;
            let (send, receive) = (own.as_ptr().cast(), all.as_mut_ptr().cast());
            ffi::PMPI_Gatherv(
                send,
                own_length,
                byte,
                receive,
                lengths.as_ptr(),
                starts.as_ptr(),
                byte,
                0,
                self.control,
            );
        }
        starts.iter().zip(&lengths).map(|(&start, &length)| all[start as usize..][..length as usize].to_vec()).collect()
    }

    fn scatter_bytes(&self, parts: &[Vec<u8>]) -> Vec<u8> {
        assert!(self.rank > 0 || parts.len() == self.size, "rank 0 has a part for each rank");
        let length = self.broadcast_length(parts.iter().map(Vec::len).max().unwrap_or(0));
        let mut all = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            all.extend(part);
            all.resize((index + 1) * length, 0);
        }
        let mut own = vec![0u8; length];
        // SAFETY: rank 0 holds `length` bytes for each rank, and each rank has room for its own.
        unsafe {
            let (byte, length) = (table().uint8, count(length));
            ffi::PMPI_Scatter(
                all.as_ptr().cast(),
                length,
                byte,
                own.as_mut_ptr().cast(),
                length,
                byte,
                0,
                self.control,
            );
        }
        own
    }

    fn all_reduce_max(&self, values: &[i64]) -> Vec<i64> {
        let mut largest = vec![0; values.len()];
        // SAFETY: both buffers hold `values.len()` elements.
        unsafe {
            let (send, receive) = (values.as_ptr().cast(), largest.as_mut_ptr().cast());
            ffi::PMPI_Allreduce(send, receive, count(values.len()), table().int64, table().max, self.control);
        }
        largest
    }

    fn sleep_until_rank_0_calls(&self) {
        let (mut byte, mut request) = (0u8, Request::none());
        // SAFETY: the byte outlives the request, which is over when `nap_until_done` returns.
        unsafe { ffi::PMPI_Ibcast((&raw mut byte).cast(), 1, table().uint8, 0, self.control, &raw mut request.0) };
        nap_until_done(request, || if self.rank > 0 { NAP } else { Duration::ZERO });
    }

    fn barrier_asleep(&self) {
        let mut request = Request::none();
        // SAFETY: a barrier has no buffer.
        unsafe { ffi::PMPI_Ibarrier(self.control, &raw mut request.0) };
        // Each waking takes a core for a moment, so a long wait has longer naps.
        let began = Instant::now();
        nap_until_done(request, || (began.elapsed() / 4).clamp(NAP / 2, 4 * NAP));
    }

    fn send_pair(&self, peer: Rank, pair: [i64; 2]) {
        // SAFETY: the buffer holds two elements.
        unsafe { ffi::PMPI_Send(pair.as_ptr().cast(), 2, table().int64, count(peer), 0, self.control) };
    }

    fn receive_pair(&self, peer: Rank) -> [i64; 2] {
        let mut pair = [0; 2];
        // SAFETY: the buffer holds two elements.
        unsafe {
            let buffer = pair.as_mut_ptr().cast();
            ffi::PMPI_Recv(buffer, 2, table().int64, count(peer), 0, self.control, table().status_ignore);
        }
        pair
    }
}

impl MpiComm for Communicator {
    fn part(&self, members: &[Rank]) -> Comm {
        let rank = members.iter().position(|&member| member == self.rank).expect("a rank names its own part");
        let [control, data] = [self.control, self.data].map(|whole| {
            let mut part = whole;
            // SAFETY: the communicator is live. Its parts inherit its error handler.
            let code = unsafe { ffi::PMPI_Comm_split(whole, count(members[0]), count(rank), &raw mut part) };
            checked(code).expect("MPI has room for another communicator");
            part
        });
        Rc::new(Self {
            rank,
            size: members.len(),
            control,
            data,
            implementation: self.implementation,
            transport: self.transport.clone(),
        })
    }

    fn copy_with(&self, parameters: &[(String, i32)]) -> Result<Comm, Error> {
        let mut data = self.data;
        let before: Vec<i32> =
            parameters.iter().map(|(name, value)| replace_parameter(name, *value)).collect::<Result<_, _>>()?;
        // SAFETY: the communicator is live. Its copy inherits its error handler.
        checked(unsafe { ffi::PMPI_Comm_dup(self.data, &raw mut data) })?;
        parameters.iter().zip(before).try_for_each(|((name, _), value)| replace_parameter(name, value).map(drop))?;
        Ok(Rc::new(Self { data, transport: self.transport.clone(), ..*self }))
    }

    fn runner(&self, backend: Backend) -> Box<dyn Runner> {
        Box::new(self.collectives(backend))
    }

    fn host_collectives(&self) -> Box<dyn Collectives> {
        Box::new(self.collectives(Backend::Mpi))
    }

    fn exchange(&self, Hop { send, to, receive, from, meanwhile, on_arrival }: Hop) -> Result<(), Error> {
        let (mut incoming, mut outgoing) = (Request::none(), Request::none());
        // SAFETY: both slices stay borrowed until the requests are dropped, which ends them.
        unsafe {
            let byte = table().uint8;
            if !receive.is_empty() {
                let (buffer, length) = (receive.as_mut_ptr().cast(), count(receive.len()));
                checked(ffi::MPI_Irecv(buffer, length, byte, count(from), RING_TAG, self.data, &raw mut incoming.0))?;
            }
            if !send.is_empty() {
                let (buffer, length) = (send.as_ptr().cast(), count(send.len()));
                checked(ffi::MPI_Isend(buffer, length, byte, count(to), RING_TAG, self.data, &raw mut outgoing.0))?;
            }
        }
        meanwhile();
        incoming.wait()?;
        on_arrival();
        outgoing.wait()
    }

    fn sum_to_root(&self, own: f64) -> Result<f64, Error> {
        let mut total = 0f64;
        let (send, receive) = ((&raw const own).cast(), (&raw mut total).cast());
        // SAFETY: each pointer is to one double.
        checked(unsafe { ffi::MPI_Reduce(send, receive, 1, table().double, table().sum, 0, self.data) })?;
        Ok(total)
    }

    fn library(&self) -> String {
        library_name()
    }

    fn checks_its_cuda_claim(&self) -> bool {
        !matches!(self.implementation, Implementation::OpenMpi { version: [..5, _, _] })
    }

    fn transport(&self) -> TransportClaim {
        self.transport.clone()
    }

    fn claims_gpu_support(&self, vendor: Vendor) -> Option<bool> {
        self.implementation.claims_gpu_support(vendor)
    }
}

impl Request {
    fn none() -> Self {
        Self(table().request_null)
    }

    fn wait(self) -> Result<(), Error> {
        let mut request = ManuallyDrop::new(self);
        // SAFETY: the request is null or live, and this ends it.
        checked(unsafe { ffi::MPI_Wait(&raw mut request.0, table().status_ignore) })
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // SAFETY: a request that is not null is live.
        unsafe {
            if self.0 != table().request_null {
                ffi::PMPI_Cancel(&raw mut self.0);
                ffi::PMPI_Wait(&raw mut self.0, table().status_ignore);
            }
        }
    }
}
