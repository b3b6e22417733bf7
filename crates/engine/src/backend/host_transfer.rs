//! GPU buffers through any MPI: out to pinned memory, the collective there, and back.
//!
//! Every collective treats each position within a block on its own. So a call is cut into chunks that
//! take the same slice of every block, and each chunk is a whole collective with a smaller count. While
//! MPI works on one chunk, the next is copied out on the rank's stream and the last in on a second one.
//! A chunk writes only positions that it has already read, so this is safe in place too.
#![allow(unsafe_code)]

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Comm;
use super::{Arguments, Call, Collectives, Endpoint, Phases, Side, Support, Transfer};
use crate::collective::RankLayout;
use crate::error::Error;
use crate::gpu::{Device, Event, PinnedBuffer, Stream};
use crate::model::{Memory, Phase, Task};
use crate::units::{Bytes, Nanos};

const MAX_CHUNKS: usize = 16;
/// A copy must be about this long for its set-up time not to matter.
const SHORTEST_COPY: usize = 2 << 20;

struct ChunkEvents {
    copied_out: Event,
    copying_in: Event,
    copied_in: Event,
}

/// The `host-transfer` backend.
pub struct HostTransfer {
    mpi: Box<dyn Collectives>,
    device: Rc<Device>,
    inbound: Stream,
    /// For sending and for receiving.
    staging: Vec<PinnedBuffer>,
    began: Event,
    events: Vec<ChunkEvents>,
    /// Of the latest call.
    chunks: usize,
    mpi_time: Duration,
}

impl HostTransfer {
    pub fn new(comm: &Comm, device: Rc<Device>) -> Result<Self, Error> {
        let events =
            |_| Ok(ChunkEvents { copied_out: Event::new()?, copying_in: Event::new()?, copied_in: Event::new()? });
        Ok(Self {
            mpi: comm.host_collectives(),
            device,
            inbound: Stream::new()?,
            staging: Vec::new(),
            began: Event::new()?,
            events: (0..MAX_CHUNKS).map(events).collect::<Result<_, Error>>()?,
            chunks: 0,
            mpi_time: Duration::ZERO,
        })
    }

    /// Uneven blocks have no common slices, so the call goes through as one chunk.
    ///
    /// # Safety
    /// As for `Collectives::start`.
    unsafe fn start_uneven(&mut self, call: &Call) -> Result<(), Error> {
        let (Arguments { rank_layout, dtype, .. }, events) = (call.arguments(), &self.events[0]);
        let sent = call.send_blocks().last().map_or(0, |block| block.end) * dtype.width();
        let received = rank_layout.all_blocks().len() * dtype.width();
        let [input, output] = [self.staging[0].at(&(0..sent)), self.staging[1].at(&(0..received))];
        self.chunks = 1;
        // SAFETY: both staging buffers hold the call's data, and each step is waited for before the next.
        unsafe {
            self.device.stream.record(&self.began)?;
            self.device.stream.copy(input, call.input(), sent)?;
            self.device.stream.record(&events.copied_out)?;
            events.copied_out.synchronize()?;
            let began = Instant::now();
            self.mpi.start(&Call::new(call.arguments(), input, output).with_send_blocks(call.send_blocks()))?;
            self.mpi_time = began.elapsed();
            self.inbound.record(&events.copying_in)?;
            self.inbound.copy(call.output(), output, received)?;
            self.inbound.record(&events.copied_in)?;
        }
        self.inbound.synchronize()
    }
}

impl Collectives for HostTransfer {
    fn endpoint(&self) -> Endpoint {
        Endpoint { memory: Memory::Gpu, ..self.mpi.endpoint() }
    }

    fn support(&self, task: &Task) -> Support {
        self.mpi.support(task)
    }

    fn reserve(&mut self, size: Bytes) -> Result<(), Error> {
        let bytes = size.0 as usize;
        if self.staging.first().is_none_or(|buffer| buffer.size() < bytes) {
            self.staging.clear();
            self.staging = vec![PinnedBuffer::new(bytes)?, PinnedBuffer::new(bytes)?];
        }
        Ok(())
    }

    fn prepare(&mut self, call: &Call) {
        self.mpi.prepare(call);
    }

    unsafe fn start(&mut self, call: &Call) -> Result<(), Error> {
        if !call.send_blocks().is_empty() {
            // SAFETY: the caller's promise.
            return unsafe { self.start_uneven(call) };
        }
        let (rank_layout, width, outbound) =
            (call.arguments().rank_layout, call.arguments().dtype.width(), &self.device.stream);
        let (rules, one_element) = (call.arguments().collective.rules(), RankLayout { count: 1, ..rank_layout });
        let blocks = [(rules.input)(one_element).len(), (rules.output)(one_element).len()];
        let block_bytes = rank_layout.count * width;
        self.chunks = (block_bytes / SHORTEST_COPY).clamp(1, MAX_CHUNKS);
        // A chunk's bytes within each block, and where its slices lie, packed, in a staging buffer.
        let chunk_count = self.chunks;
        let slice = |chunk: usize| {
            chunk * rank_layout.count / chunk_count * width..(chunk + 1) * rank_layout.count / chunk_count * width
        };
        let staged = |side: Side, chunk: usize| {
            let (slice, blocks) = (slice(chunk), blocks[side as usize]);
            self.staging[side as usize].at(&(slice.start * blocks..slice.end * blocks))
        };

        outbound.record(&self.began)?;
        for (chunk, events) in self.events[..self.chunks].iter().enumerate() {
            let (slice, host) = (slice(chunk), staged(Side::Send, chunk));
            for block in 0..blocks[0] {
                // SAFETY: the slice lies within the call's input, and MPI reads the copy only after its event.
                unsafe {
                    outbound.copy(
                        host.wrapping_add(block * slice.len()),
                        call.input().wrapping_add(block * block_bytes + slice.start),
                        slice.len(),
                    )
                }?;
            }
            outbound.record(&events.copied_out)?;
        }
        self.mpi_time = Duration::ZERO;
        for (chunk, events) in self.events[..self.chunks].iter().enumerate() {
            let (slice, input, output) = (slice(chunk), staged(Side::Send, chunk), staged(Side::Receive, chunk));
            events.copied_out.synchronize()?;
            let began = Instant::now();
            let rank_layout = RankLayout { count: slice.len() / width, ..rank_layout };
            // SAFETY: the staged slices hold this chunk of every block, in host memory, and the call blocks.
            unsafe {
                self.mpi.start(&Call::new(
                    Arguments { rank_layout, in_place: false, ..call.arguments() },
                    input,
                    output,
                ))
            }?;
            self.mpi_time += began.elapsed();
            self.inbound.record(&events.copying_in)?;
            for block in 0..blocks[1] {
                // SAFETY: the slice lies within the call's output, and the stream is waited for below.
                unsafe {
                    self.inbound.copy(
                        call.output().wrapping_add(block * block_bytes + slice.start),
                        output.wrapping_add(block * slice.len()),
                        slice.len(),
                    )
                }?;
            }
            self.inbound.record(&events.copied_in)?;
        }
        // The next call would reuse the staging buffers, so even pipelined calls wait here.
        self.inbound.synchronize()
    }

    fn take_phases(&mut self, phases: &mut Phases) -> Result<(), Error> {
        let events = &self.events[..self.chunks];
        let copy_out = events[self.chunks - 1].copied_out.elapsed_since(&self.began)?;
        let copy_in = events
            .iter()
            .map(|chunk| Ok(chunk.copied_in.elapsed_since(&chunk.copying_in)?.0))
            .sum::<Result<u64, Error>>()?;
        phases.extend([
            (Phase::CopyOut, copy_out),
            (Phase::Mpi, self.mpi_time.into()),
            (Phase::CopyIn, Nanos(copy_in)),
        ]);
        Ok(())
    }

    unsafe fn transfer(&mut self, transfer: &Transfer) -> Result<(), Error> {
        let (stream, host) = (&self.device.stream, self.staging[transfer.side() as usize].at(&(0..transfer.bytes())));
        let copy = |to, from| {
            // SAFETY: both sides hold the message, and the stream is waited for at once.
            unsafe { stream.copy(to, from, transfer.bytes()) }?;
            stream.synchronize()
        };
        if transfer.side() == Side::Send {
            copy(host, transfer.address())?;
        }
        // SAFETY: the staging buffer holds the message, in host memory, and the call blocks.
        unsafe { self.mpi.transfer(&Transfer::new(transfer.side(), transfer.peer(), host, transfer.bytes())) }?;
        if transfer.side() == Side::Receive { copy(transfer.address(), host) } else { Ok(()) }
    }
}
