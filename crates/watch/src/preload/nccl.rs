//! NCCL's profiler plugin, version 4, which NCCL loads from 2.27 on.
//!
//! NCCL reports a call when it is queued. Its proxy thread reports each channel's start and stop later, with the GPU's
//! own clock. Some channels are never reported, so nothing here waits for the last one.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::clock::now;
use super::process;
use crate::calls::{Form, Operation, RowKey, Size, TYPES};
use crate::segment::{Call, CallCell, Progress, Segment};
use crate::writer::{Sequence, Writer, lock};

const COLLECTIVE: u8 = 2;
const POINT_TO_POINT: u8 = 4;
const KERNEL_CHANNEL: u8 = 64;
const KERNEL_CHANNEL_STOP: c_int = 22;
/// Any other answer would turn the plugin off, or be logged for each call.
const SUCCESS: c_int = 0;

const MOST_COMMUNICATORS: usize = 1024;
/// For each communicator. A call that is still queued behind this many newer ones is counted without its time.
const MOST_QUEUED: usize = 4096;

#[repr(C)]
struct Event {
    kind: u8,
    parent: usize,
    rank: c_int,
    details: Details,
}

#[repr(C)]
union Details {
    collective: CollectiveEvent,
    point_to_point: PointToPointEvent,
    channel: ChannelEvent,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct CollectiveEvent {
    sequence: u64,
    function: *const c_char,
    buffers: [usize; 2],
    count: u64,
    root: c_int,
    dtype: *const c_char,
    channels: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct PointToPointEvent {
    function: *const c_char,
    buffer: usize,
    dtype: *const c_char,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ChannelEvent {
    channel: u8,
    gpu_time: u64,
}

#[repr(C)]
struct Plugin {
    name: &'static u8,
    init: unsafe extern "C" fn(*mut usize, *mut c_int, *const c_char, u64, c_int, c_int, c_int, *const c_void) -> c_int,
    start_event: unsafe extern "C" fn(usize, *mut usize, *const Event) -> c_int,
    stop_event: extern "C" fn(usize) -> c_int,
    record_event_state: unsafe extern "C" fn(usize, c_int, *const u64) -> c_int,
    finalize: extern "C" fn(usize) -> c_int,
}

#[unsafe(export_name = "ncclProfiler_v4")]
static PLUGIN: Plugin =
    Plugin { name: &b"collscope\0"[0], init, start_event, stop_event, record_event_state, finalize };

/// A context is an index into these, from 1. An event's handle is its context and its call's serial number, so one
/// that comes too late finds nothing.
static COMMUNICATORS: [Mutex<Option<Box<Communicator>>>; MOST_COMMUNICATORS] = [const { Mutex::new(None) }; _];
const CONTEXT_BITS: usize = 16;

struct Communicator {
    writer: &'static Writer,
    sequence: Sequence,
    current: Option<&'static CallCell>,
    group: u16,
    ranks: u64,
    queued: Vec<Queued>,
    serial: usize,
    running_channels: usize,
    /// The GPU time up to which sends and receives have been counted. Those of one group run side by side.
    counted_until: u64,
}

struct Queued {
    serial: usize,
    key: RowKey,
    call: Call,
    /// Those that have yet to stop.
    channels: u8,
    /// In GPU time.
    first_start: u64,
    last_stop: Option<u64>,
}

fn with_communicator<T>(handle: usize, action: impl FnOnce(&mut Communicator) -> Option<T>) -> Option<T> {
    process::guarded(|| action(lock(COMMUNICATORS.get((handle % (1 << CONTEXT_BITS)).checked_sub(1)?)?).as_mut()?))?
}

/// torchrun and DeepSpeed say a process's rank in these variables. The communicator's is the best guess without them.
fn describe(segment: &Segment, rank: u64) {
    let number = |name| std::env::var(name).ok()?.parse::<u64>().ok();
    let (rank, ranks) = number("RANK").zip(number("WORLD_SIZE")).unwrap_or((rank, 0));
    segment.rank.store(rank, Relaxed);
    segment.ranks.store(ranks, Relaxed);
}

unsafe extern "C" fn init(
    context: *mut usize,
    wanted_events: *mut c_int,
    _name: *const c_char,
    hash: u64,
    _hosts: c_int,
    ranks: c_int,
    rank: c_int,
    _logger: *const c_void,
) -> c_int {
    let claim = |writer: &'static Writer| {
        writer.expect_threads();
        let (index, mut place) = COMMUNICATORS.iter().map(lock).enumerate().find(|(_, place)| place.is_none())?;
        // MPI's communicators take their positions from the other end.
        let sequence = Sequence::new(MOST_COMMUNICATORS - 1 - index);
        sequence.restart(hash | 1);
        *place = Some(Box::new(Communicator {
            writer,
            sequence,
            current: writer.claim_current_cell(),
            group: writer.group(hash, ranks as usize, &[]),
            ranks: ranks as u64,
            queued: Vec::new(),
            serial: 0,
            running_channels: 0,
            counted_until: 0,
        }));
        Some(index + 1)
    };
    let writer = process::guarded(|| process::writer(|segment| describe(segment, rank as u64))).flatten();
    // SAFETY: NCCL gives both for writing.
    unsafe {
        *context = writer.and_then(|writer| process::guarded(|| claim(writer))?).unwrap_or(0);
        *wanted_events = writer.map_or(0, |_| (COLLECTIVE | POINT_TO_POINT | KERNEL_CHANNEL).into());
    }
    SUCCESS
}

extern "C" fn finalize(context: usize) -> c_int {
    process::guarded(|| {
        let communicator = lock(COMMUNICATORS.get(context.wrapping_sub(1))?).take()?;
        communicator.current.map(|cell| communicator.writer.release_current_cell(cell))
    });
    SUCCESS
}

unsafe extern "C" fn start_event(context: usize, handle: *mut usize, event: *const Event) -> c_int {
    // SAFETY: the event's kind says which details it has, and its strings are NCCL's constants.
    unsafe {
        let text = |text: *const c_char| if text.is_null() { &[][..] } else { CStr::from_ptr(text).to_bytes() };
        let Event { kind, parent, details, .. } = &*event;
        let serial = match *kind {
            COLLECTIVE => with_communicator(context, |communicator| {
                let event = &details.collective;
                communicator.queue_collective(text(event.function), text(event.dtype), event)
            }),
            POINT_TO_POINT => with_communicator(context, |communicator| {
                let operation =
                    if text(details.point_to_point.function) == b"Recv" { Operation::Recv } else { Operation::Send };
                let key = RowKey { group: communicator.group, ..RowKey::bare(operation, Form::Nccl) };
                Some(communicator.queue(key, communicator.writer.call(key, None, None), 0))
            }),
            KERNEL_CHANNEL => with_communicator(*parent, |communicator| {
                Some(communicator.start_channel(parent >> CONTEXT_BITS, details.channel.gpu_time))
            }),
            _ => None,
        };
        if context == 0 && matches!(*kind, COLLECTIVE | POINT_TO_POINT) {
            process::existing_writer().inspect(|writer| writer.note_dropped_detail());
        }
        *handle = serial.map_or(0, |serial| serial << CONTEXT_BITS | context);
    }
    SUCCESS
}

/// For a call, this only means that it has been queued.
extern "C" fn stop_event(_handle: usize) -> c_int {
    SUCCESS
}

unsafe extern "C" fn record_event_state(handle: usize, state: c_int, gpu_time: *const u64) -> c_int {
    if state == KERNEL_CHANNEL_STOP {
        // SAFETY: this state comes with the GPU's time.
        let gpu_time = unsafe { *gpu_time };
        with_communicator(handle, |communicator| communicator.stop_channel(handle >> CONTEXT_BITS, gpu_time));
    }
    SUCCESS
}

impl Communicator {
    fn queue_collective(&mut self, function: &[u8], dtype: &[u8], event: &CollectiveEvent) -> Option<usize> {
        let (operation, blocks, is_rooted) = match function {
            b"AllReduce" => (Operation::Allreduce, 1, false),
            b"AllGather" => (Operation::Allgather, self.ranks, false),
            b"ReduceScatter" => (Operation::ReduceScatterBlock, self.ranks, false),
            b"Broadcast" => (Operation::Bcast, 1, true),
            b"Reduce" => (Operation::Reduce, 1, true),
            _ => {
                self.writer.note_dropped_detail();
                return None;
            }
        };
        let index = TYPES.iter().position(|known| known.2.as_bytes() == dtype);
        let key = RowKey {
            dtype: index.map_or(0, |index| index as u8 + 1),
            group: self.group,
            size: index.map_or(Size::Unknown, |index| Size::Exact(event.count.saturating_mul(TYPES[index].3 * blocks))),
            ..RowKey::bare(operation, Form::Nccl)
        };
        let call = self.writer.call(key, is_rooted.then_some(event.root as u32), Some(&self.sequence));
        Some(self.queue(key, call, event.channels))
    }

    fn queue(&mut self, key: RowKey, call: Call, channels: u8) -> usize {
        self.writer.count(&call);
        let serial = self.serial;
        self.serial += 1;
        let queued = Queued { serial, key, call, channels, first_start: u64::MAX, last_stop: None };
        match self.queued.get_mut(serial % MOST_QUEUED) {
            Some(oldest) => {
                if std::mem::replace(oldest, queued).last_stop.is_none() {
                    self.writer.note_dropped_detail();
                }
            }
            None => self.queued.push(queued),
        }
        serial
    }

    fn start_channel(&mut self, serial: usize, gpu_time: u64) -> usize {
        self.running_channels += 1;
        if let Some(queued) = self.queued.get_mut(serial % MOST_QUEUED).filter(|queued| queued.serial == serial) {
            queued.first_start = queued.first_start.min(gpu_time);
            self.current.inspect(|cell| cell.write(&queued.call, Progress::Entered(now())));
        }
        serial
    }

    /// A call's time runs from its first channel's start to its last one's stop.
    fn stop_channel(&mut self, serial: usize, gpu_time: u64) -> Option<()> {
        self.running_channels = self.running_channels.saturating_sub(1);
        if let Some(cell) = self.current.filter(|_| self.running_channels == 0)
            && let Some((call, _)) = cell.read()
        {
            cell.write(&call, Progress::Left(now()));
        }
        let queued = self.queued.get_mut(serial % MOST_QUEUED).filter(|queued| queued.serial == serial)?;
        let mut counted_until = queued.last_stop.unwrap_or(queued.first_start);
        if queued.call.communicator == 0 {
            counted_until = counted_until.max(self.counted_until);
            self.counted_until = self.counted_until.max(gpu_time);
        }
        self.writer.add_time(&queued.call, gpu_time.saturating_sub(counted_until), queued.last_stop.is_none());
        let last_stop = *queued.last_stop.insert(gpu_time.max(queued.last_stop.unwrap_or(0)));
        queued.channels = queued.channels.checked_sub(1)?;
        if queued.channels == 0 {
            self.writer.sample(&queued.call, queued.key, last_stop.checked_sub(queued.first_start));
        }
        Some(())
    }
}
