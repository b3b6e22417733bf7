//! Counts and times one communicator's calls.

use std::collections::{HashSet, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::super::clock::now;
use super::super::process::{existing_writer, guarded};
use super::super::sites::{SITES, ThreadStack};
use super::kernel::Kernel;
use super::process;
use crate::calls::{Class, Form, Operation, RowKey, Size, TYPES};
use crate::segment::{Call, Progress, ThreadCell, note};
use crate::writer::{Sequence, Writer, lock};

const MAX_COMMUNICATORS: usize = 1024;
/// For each communicator. A call that still waits for its kernel behind this many newer ones goes without its time.
const MAX_QUEUED: usize = 8192;

/// One rank's view of a communicator.
#[derive(Clone, Copy)]
pub struct Identity {
    pub hash: u64,
    pub place: usize,
    /// 0 before 2.27, which does not say.
    pub ranks: u64,
}

/// A call in NCCL's terms.
#[derive(Clone, Copy)]
pub struct Described {
    pub operation: Option<Operation>,
    /// An index into `TYPES`.
    pub dtype: Option<usize>,
    pub count: u64,
    /// The root, or the peer.
    pub other: u32,
}

/// What NCCL reports. The numbers are the handles that earlier events got, or 0.
#[derive(Clone, Copy)]
pub enum Event {
    Announced {
        call: Described,
        is_captured: bool,
    },
    Kernel,
    Launched {
        call: Described,
        announcement: usize,
        kernel: usize,
        channels: u8,
    },
    /// Launched by a release that will say no more of it.
    Untimed(Identity, Described),
    ChannelStarted {
        call: usize,
        gpu_time: u64,
    },
}

/// What NCCL is given for an event, in one word. It points to nothing, so one that comes back too late does no harm.
#[derive(Clone, Copy, Default)]
struct Handle {
    /// An index into the communicators, from 1.
    context: usize,
    /// For a call, its part of the kernel. For an announcement, its key's `site` and, in the low 4 bits, its `dtype`.
    detail: usize,
    /// The kernel's number. For an announcement, 0 if the call has been counted, or else the number of the capture.
    serial: usize,
}

impl Handle {
    fn pack(self) -> usize {
        self.serial << 27 | self.detail.min(0xffff) << 11 | self.context
    }

    fn unpack(word: usize) -> Self {
        Self { context: word & 0x7ff, detail: word >> 11 & 0xffff, serial: word >> 27 }
    }
}

enum Slot {
    Free,
    /// Before 2.27, only its first call tells which it is.
    Reserved,
    Open(Box<Communicator>),
}

thread_local!(static STACK: ThreadStack = const { ThreadStack::new() });

static SLOTS: [Mutex<Slot>; MAX_COMMUNICATORS] = [const { Mutex::new(Slot::Free) }; _];

struct Communicator {
    writer: &'static Writer,
    sequence: Sequence,
    current: Option<&'static ThreadCell>,
    group: u16,
    ranks: u64,
    /// Of the GPU's clock. `None` where that cannot be found out.
    kilohertz: Option<u64>,
    /// The first has the number `kernels_gone`.
    kernels: VecDeque<Kernel>,
    kernels_gone: usize,
    queued_parts: usize,
    latest_running: usize,
    running_channels: usize,
    /// The calls that have been announced and counted, and not yet launched.
    unlaunched: usize,
    captures: usize,
    /// Those of the captured calls that no launch has reported.
    unreplayed: HashSet<usize>,
}

/// Returns the context, or 0 where there is no room.
pub fn open(identity: Option<Identity>) -> usize {
    let claim = || {
        let (index, mut slot) = SLOTS.iter().map(lock).enumerate().find(|(_, slot)| matches!(**slot, Slot::Free))?;
        *slot = match identity {
            Some(identity) => Slot::Open(Communicator::new(index, identity)?.into()),
            None => Slot::Reserved,
        };
        process::find_gpu();
        Some(index + 1)
    };
    guarded(claim).flatten().unwrap_or(0)
}

pub fn close(context: usize) {
    guarded(|| {
        let Slot::Open(mut communicator) =
            std::mem::replace(&mut *lock(SLOTS.get(context.checked_sub(1)?)?), Slot::Free)
        else {
            return None;
        };
        let writer = communicator.writer;
        communicator.kernels.iter_mut().for_each(|kernel| kernel.share_out(writer));
        communicator.current.map(|cell| writer.release_current_cell(cell))
    });
}

/// Returns the event's handle.
pub fn start(context: usize, event: Event) -> usize {
    // A proxy thread may serve several communicators, and gives the context of only one.
    let context = if let Event::ChannelStarted { call, .. } = event { Handle::unpack(call).context } else { context };
    let take = || {
        let Some(slot) = SLOTS.get(context.wrapping_sub(1)) else {
            if matches!(event, Event::Launched { .. } | Event::Untimed(..)) {
                existing_writer()?.note(note::NCCL_LOST_CALLS);
            }
            return None;
        };
        // Before 2.28 a call is first heard of as it is launched, which for a plain call is still in the program's thread.
        let is_first_word =
            matches!(event, Event::Announced { .. } | Event::Launched { announcement: 0, .. } | Event::Untimed(..));
        let site = existing_writer()
            .filter(|_| is_first_word)
            .map(|writer| STACK.with(|stack| SITES.of_callback(writer, stack)));
        let mut slot = lock(slot);
        if let (Slot::Reserved, Event::Untimed(identity, _)) = (&*slot, event) {
            *slot = Slot::Open(Communicator::new(context - 1, identity)?.into());
        }
        let Slot::Open(communicator) = &mut *slot else { return None };
        communicator.take(event, site.unwrap_or(0))
    };
    // Up to 2.27, NCCL reports no call of a kernel whose handle is null.
    let fallback = if matches!(event, Event::Kernel) { usize::MAX } else { 0 };
    guarded(take).flatten().map_or(fallback, |handle| Handle { context, ..handle }.pack())
}

pub fn stop_channel(handle: usize, gpu_time: u64) {
    let handle = Handle::unpack(handle);
    guarded(|| match &mut *lock(SLOTS.get(handle.context.checked_sub(1)?)?) {
        Slot::Open(communicator) => communicator.stop_channel(handle.serial, gpu_time),
        _ => None,
    });
}

impl Communicator {
    fn new(index: usize, Identity { hash, place, ranks }: Identity) -> Option<Self> {
        let writer = process::writer(place)?;
        match ranks {
            0 => writer.note(note::NCCL_GIVES_NO_TIMES),
            1 => writer.note(note::NCCL_ONE_RANK),
            _ => {}
        }
        // MPI's communicators take their positions from the other end.
        let sequence = Sequence::new(MAX_COMMUNICATORS - 1 - index);
        sequence.restart(hash | 1);
        Some(Self {
            writer,
            sequence,
            current: writer.claim_current_cell(),
            group: writer.group_without_members(hash, ranks as usize, place),
            ranks,
            kilohertz: if ranks == 0 { None } else { process::gpu_clock_kilohertz() },
            kernels: VecDeque::new(),
            kernels_gone: 1,
            queued_parts: 0,
            latest_running: 0,
            running_channels: 0,
            unlaunched: 0,
            captures: 0,
            unreplayed: HashSet::new(),
        })
    }

    fn take(&mut self, event: Event, site: u16) -> Option<Handle> {
        match event {
            Event::Announced { call, is_captured } => self.announce(call, is_captured, site),
            Event::Kernel => Some(Handle { serial: self.add_kernel(), ..Handle::default() }),
            Event::Launched { call, announcement, kernel, channels } => {
                let (key, call) = self.launch(call, announcement, site)?;
                let serial = Some(Handle::unpack(kernel).serial).filter(|&serial| self.kernel(serial).is_some());
                let serial = serial.unwrap_or_else(|| self.add_kernel());
                let kernel = self.kernel(serial)?;
                let (before, detail) = (kernel.parts(), kernel.add(key, call, channels));
                self.queued_parts += usize::from(detail == before);
                Some(Handle { detail, serial, ..Handle::default() })
            }
            Event::Untimed(_, call) => {
                let (key, call) = self.launch(call, 0, site)?;
                self.writer.sample(&call, key, None, 0);
                self.current?.call.write(&call, Progress::Left(now()));
                None
            }
            Event::ChannelStarted { call, gpu_time } => {
                self.start_channel(Handle::unpack(call), gpu_time);
                Some(Handle::unpack(call))
            }
        }
    }

    /// Before 2.27 the size is one rank's block, and the reader multiplies it.
    fn key(&self, call: Described, site: u16) -> Option<RowKey> {
        let Some(operation) = call.operation else {
            self.writer.note(note::NCCL_LOST_CALLS);
            return None;
        };
        let blocks = if operation.has_a_block_for_each_rank() { self.ranks.max(1) } else { 1 };
        Some(RowKey {
            dtype: call.dtype.map_or(0, |index| index as u8 + 1),
            group: self.group,
            site,
            size: call
                .dtype
                .map_or(Size::Unknown, |index| Size::Exact(call.count.saturating_mul(TYPES[index].3 * blocks))),
            ..RowKey::bare(operation, Form::Nccl)
        })
    }

    /// A call that goes into a graph does not run now. It is counted at each launch.
    fn announce(&mut self, call: Described, is_captured: bool, site: u16) -> Option<Handle> {
        let key = self.key(call, site)?;
        if is_captured {
            self.captures += 1;
            if self.unreplayed.len() < MAX_QUEUED && self.unreplayed.insert(self.captures) {
                self.writer.segment.unreplayed.fetch_add(1, Relaxed);
            }
        } else {
            self.writer.count(&self.writer.call(key, None));
            self.unlaunched += 1;
            if self.unlaunched > 8 * MAX_QUEUED {
                self.writer.note(note::NCCL_MISSES_TIMES);
            }
        }
        let detail = usize::from(site) << 4 | usize::from(key.dtype);
        Some(Handle { detail, serial: if is_captured { self.captures } else { 0 }, context: 0 })
    }

    fn launch(&mut self, described: Described, announcement: usize, site: u16) -> Option<(RowKey, Call)> {
        let announced = (announcement != 0).then(|| Handle::unpack(announcement));
        let mut key = self.key(described, announced.map_or(site, |announced| (announced.detail >> 4) as u16))?;
        // NCCL has turned these into bytes by now, so only their announcement has the type.
        if matches!(key.operation, Operation::Allgather | Operation::Bcast) {
            key.dtype = announced.map_or(0, |announced| announced.detail as u8 & 15);
        }
        let is_collective = key.operation.class() == Class::Collective;
        let other = (!key.operation.waits_for_all()).then_some(described.other);
        let call = self.writer.call(key, other);
        let call = if is_collective { self.writer.join(call, key, &self.sequence) } else { call };
        match announced.map(|announced| announced.serial) {
            Some(0) => self.unlaunched = self.unlaunched.saturating_sub(1),
            capture => {
                self.writer.count(&call);
                if capture.is_some_and(|capture| self.unreplayed.remove(&capture)) {
                    self.writer.segment.unreplayed.fetch_sub(1, Relaxed);
                }
            }
        }
        if key.operation == Operation::Send
            && let Some(index) = self.writer.peer_index(self.group, described.other)
        {
            self.writer.count_message(&self.writer.segment.peers[index], call.bytes);
        }
        Some((key, call))
    }

    fn kernel(&mut self, serial: usize) -> Option<&mut Kernel> {
        self.kernels.get_mut(serial.checked_sub(self.kernels_gone)?)
    }

    fn add_kernel(&mut self) -> usize {
        while self.kernels.front().is_some_and(Kernel::is_over)
            || self.queued_parts.max(self.kernels.len()) >= MAX_QUEUED
        {
            let Some(mut oldest) = self.kernels.pop_front() else { break };
            oldest.share_out(self.writer);
            if !oldest.has_run() && oldest.parts() > 0 {
                self.writer.note(note::NCCL_MISSES_TIMES);
            }
            (self.kernels_gone, self.queued_parts) = (self.kernels_gone + 1, self.queued_parts - oldest.parts());
        }
        self.kernels.push_back(Kernel::default());
        self.kernels_gone + self.kernels.len() - 1
    }

    fn nanoseconds(&self, ticks: u64) -> Option<u64> {
        Some((u128::from(ticks) * 1_000_000 / u128::from(self.kilohertz?)) as u64)
    }

    fn start_channel(&mut self, Handle { detail, serial, .. }: Handle, gpu_time: u64) -> Option<()> {
        self.running_channels += 1;
        let (writer, time) = (self.writer, self.nanoseconds(gpu_time));
        let previous = std::mem::replace(&mut self.latest_running, serial);
        if let Some(kernel) = self.kernel(previous).filter(|_| previous < serial) {
            kernel.share_out(writer);
        }
        let call = self.kernel(serial)?.start_channel(detail, time?)?;
        self.current?.call.write(&call, Progress::Entered(now()));
        Some(())
    }

    fn stop_channel(&mut self, serial: usize, gpu_time: u64) -> Option<()> {
        self.running_channels = self.running_channels.saturating_sub(1);
        if let Some(cell) = self.current.filter(|_| self.running_channels == 0) {
            cell.call.advance(Progress::Left(now()));
        }
        let (writer, time) = (self.writer, self.nanoseconds(gpu_time)?);
        self.kernel(serial)?.stop_channel(writer, time);
        Some(())
    }
}
