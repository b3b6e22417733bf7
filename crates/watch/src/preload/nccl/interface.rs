//! The eight versions of NCCL's profiler interface, as one kind of event. NCCL takes the newest that it knows.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::communicator::{self, Described, Event, Identity};
use crate::calls::{Operation, TYPES};

const GROUP: u64 = 1;
const COLLECTIVE: u64 = 1 << 1;
const POINT_TO_POINT: u64 = 1 << 2;
const KERNEL_CHANNEL: u64 = 1 << 6;
const COLLECTIVE_API: u64 = 1 << 9;
const POINT_TO_POINT_API: u64 = 1 << 10;
const KERNEL_CHANNEL_STOP: c_int = 22;
/// Any other answer would turn the plugin off, or be logged for each call.
const SUCCESS: c_int = 0;

/// In the order of version 1's numbers. The sixth is never reported.
const FUNCTIONS: [(&str, Operation); 8] = [
    ("Broadcast", Operation::Bcast),
    ("Reduce", Operation::Reduce),
    ("AllGather", Operation::Allgather),
    ("ReduceScatter", Operation::ReduceScatterBlock),
    ("AllReduce", Operation::Allreduce),
    ("SendRecv", Operation::Sendrecv),
    ("Send", Operation::Send),
    ("Recv", Operation::Recv),
];
/// Only from 2.28, and only where copy engines run them. Elsewhere NCCL reports their sends and receives.
const LATER_FUNCTIONS: [(&str, Operation); 3] =
    [("AlltoAll", Operation::Alltoall), ("Gather", Operation::Gather), ("Scatter", Operation::Scatter)];
/// In the order of version 1's numbers.
const NUMBERED_TYPES: [&str; 10] = ["i8", "u8", "i32", "u32", "i64", "u64", "f16", "f32", "f64", "bf16"];

/// Up to version 4 the kind is one byte, and padding follows.
#[repr(C)]
struct Header {
    kind: u64,
    parent: usize,
    rank: c_int,
}

/// Up to version 3, this stands before a call's details.
#[repr(C)]
struct OfCommunicator<Details> {
    name: *const c_char,
    hash: u64,
    details: Details,
}

#[repr(C)]
struct Collective<Name> {
    sequence: u64,
    function: Name,
    buffers: [usize; 2],
    count: u64,
    root: c_int,
    dtype: Name,
}

/// From version 4. `group` is there from version 5.
#[repr(C)]
struct LaunchedCollective {
    call: Collective<*const c_char>,
    channels: u8,
    algorithm_and_protocol: [*const c_char; 2],
    group: usize,
}

/// `channels` is there from version 4, and `group` from version 5.
#[repr(C)]
struct PointToPoint<Name> {
    function: Name,
    buffer: usize,
    dtype: Name,
    count: u64,
    peer: c_int,
    channels: u8,
    group: usize,
}

/// A collective has its root between the two.
#[repr(C)]
struct Announcement<Root> {
    function: *const c_char,
    count: u64,
    dtype: *const c_char,
    root: Root,
    stream: usize,
    is_captured: bool,
}

#[repr(C)]
struct Channel {
    number: u8,
    gpu_time: u64,
}

/// How a version names a function or a type.
trait Name: Copy {
    unsafe fn function(self) -> Option<Operation>;
    /// An index into `TYPES`.
    unsafe fn dtype(self) -> Option<usize>;
}

impl Name for u8 {
    unsafe fn function(self) -> Option<Operation> {
        Some(FUNCTIONS.get(usize::from(self))?.1)
    }

    unsafe fn dtype(self) -> Option<usize> {
        TYPES.iter().position(|known| Some(&known.0) == NUMBERED_TYPES.get(usize::from(self)))
    }
}

impl Name for *const c_char {
    unsafe fn function(self) -> Option<Operation> {
        // SAFETY: the caller gives one of NCCL's constants, or null.
        let name = unsafe { CStr::from_ptr(self.as_ref()?) }.to_bytes();
        Some(FUNCTIONS.iter().chain(&LATER_FUNCTIONS).find(|known| known.0.as_bytes() == name)?.1)
    }

    unsafe fn dtype(self) -> Option<usize> {
        // SAFETY: as above.
        let name = unsafe { CStr::from_ptr(self.as_ref()?) }.to_bytes();
        // Most releases have no name for unsigned bytes.
        let name = if name == b"Unknown" { b"ncclUint8" } else { name };
        TYPES.iter().position(|known| known.2.as_bytes() == name)
    }
}

unsafe fn describe<N: Name>(function: N, dtype: N, count: u64, other: c_int) -> Described {
    // SAFETY: the caller's names are NCCL's.
    unsafe { Described { operation: function.function(), dtype: dtype.dtype(), count, other: other as u32 } }
}

/// Versions 1 to 3, which tell the communicator in each event.
unsafe fn early_event<N: Name>(kind: u64, rank: c_int, details: *const c_void) -> Option<Event> {
    // SAFETY: the kind says which details there are.
    unsafe {
        let call = match kind {
            COLLECTIVE => {
                let call = &(*details.cast::<OfCommunicator<Collective<N>>>()).details;
                describe(call.function, call.dtype, call.count, call.root)
            }
            POINT_TO_POINT => {
                let call = &raw const (*details.cast::<OfCommunicator<PointToPoint<N>>>()).details;
                describe((*call).function, (*call).dtype, (*call).count, (*call).peer)
            }
            _ => return None,
        };
        let hash = (*details.cast::<OfCommunicator<()>>()).hash;
        Some(Event::Untimed(Identity { hash, place: rank as usize, ranks: 0 }, call))
    }
}

unsafe fn read_event<const VERSION: u8>(header: *const Header) -> Option<Event> {
    // SAFETY: the kind says which details there are, and only the fields of this version are read.
    unsafe {
        let Header { kind, parent, rank } = *header;
        let kind = if VERSION <= 4 { kind & 0xff } else { kind };
        // Version 8 has put two time stamps before the details.
        let details = header.add(1).byte_add(if VERSION >= 8 { 16 } else { 0 }).cast::<c_void>();
        let announcement = if VERSION >= 5 { parent } else { 0 };
        Some(match kind {
            GROUP => Event::Kernel,
            _ if VERSION == 1 => early_event::<u8>(kind, rank, details)?,
            _ if VERSION <= 3 => early_event::<*const c_char>(kind, rank, details)?,
            COLLECTIVE => {
                let event = details.cast::<LaunchedCollective>();
                let (call, kernel) = (&(*event).call, if VERSION >= 5 { (*event).group } else { parent });
                let call = describe(call.function, call.dtype, call.count, call.root);
                Event::Launched { call, announcement, kernel, channels: (*event).channels }
            }
            POINT_TO_POINT => {
                let event = details.cast::<PointToPoint<*const c_char>>();
                let call = describe((*event).function, (*event).dtype, (*event).count, (*event).peer);
                let kernel = if VERSION >= 5 { (*event).group } else { parent };
                Event::Launched { call, announcement, kernel, channels: (*event).channels }
            }
            COLLECTIVE_API => {
                let event = &*details.cast::<Announcement<c_int>>();
                let call = describe(event.function, event.dtype, event.count, event.root);
                Event::Announced { call, is_captured: event.is_captured }
            }
            POINT_TO_POINT_API => {
                let event = &*details.cast::<Announcement<()>>();
                let call = describe(event.function, event.dtype, event.count, 0);
                Event::Announced { call, is_captured: event.is_captured }
            }
            KERNEL_CHANNEL => Event::ChannelStarted { call: parent, gpu_time: (*details.cast::<Channel>()).gpu_time },
            _ => return None,
        })
    }
}

unsafe extern "C" fn start_event<const VERSION: u8>(context: usize, handle: *mut usize, event: *const Header) -> c_int {
    // SAFETY: NCCL gives an event of this version, and a place for its handle.
    unsafe { *handle = read_event::<VERSION>(event).map_or(0, |event| communicator::start(context, event)) };
    SUCCESS
}

/// For a call, this only means that it has been queued.
extern "C" fn stop_event(_handle: usize) -> c_int {
    SUCCESS
}

unsafe extern "C" fn record_state<const VERSION: u8>(handle: usize, state: c_int, arguments: *const u64) -> c_int {
    if VERSION >= 4 && state == KERNEL_CHANNEL_STOP {
        // SAFETY: this state comes with the GPU's time, which in version 8 follows two time stamps.
        communicator::stop_channel(handle, unsafe { *arguments.add(if VERSION >= 8 { 2 } else { 0 }) });
    }
    SUCCESS
}

extern "C" fn finalize(context: usize) -> c_int {
    communicator::close(context);
    SUCCESS
}

/// Version 3 has channels too, but only with the time at which its proxy thread looked.
unsafe extern "C" fn init_1(context: *mut usize, wanted: *mut c_int) -> c_int {
    // SAFETY: NCCL gives both for writing.
    unsafe { (*context, *wanted) = (communicator::open(None), (GROUP | COLLECTIVE | POINT_TO_POINT) as c_int) };
    SUCCESS
}

type Text = *const c_char;

unsafe extern "C" fn init_4(
    context: *mut usize,
    wanted: *mut c_int,
    name: Text,
    hash: u64,
    hosts: c_int,
    ranks: c_int,
    rank: c_int,
) -> c_int {
    // SAFETY: the arguments are the same, in another order.
    unsafe {
        init_5(context, hash, wanted, name, hosts, ranks, rank);
        *wanted &= 0xff;
    }
    SUCCESS
}

/// Later versions add arguments at the end.
unsafe extern "C" fn init_5(
    context: *mut usize,
    hash: u64,
    wanted: *mut c_int,
    _: Text,
    _: c_int,
    ranks: c_int,
    rank: c_int,
) -> c_int {
    let calls = GROUP | COLLECTIVE | POINT_TO_POINT | COLLECTIVE_API | POINT_TO_POINT_API;
    let opened = communicator::open(Some(Identity { hash, place: rank as usize, ranks: ranks as u64 }));
    super::process::look_out_for_windows();
    // Channels cost the GPU some time, so a process that nobody reads does without.
    let events = if super::super::process::has_segment() { calls | KERNEL_CHANNEL } else { 0 };
    // SAFETY: NCCL gives both for writing.
    unsafe { (*context, *wanted) = (opened, events as c_int) };
    SUCCESS
}

#[repr(C)]
struct Plugin {
    name: Text,
    init: *const (),
    start_event: unsafe extern "C" fn(usize, *mut usize, *const Header) -> c_int,
    stop_event: extern "C" fn(usize) -> c_int,
    record_state: unsafe extern "C" fn(usize, c_int, *const u64) -> c_int,
    finalize: extern "C" fn(usize) -> c_int,
}

// SAFETY: its pointers are to constants and functions.
unsafe impl Sync for Plugin {}

macro_rules! export {
    ($($version:literal with $init:ident,)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("ncclProfiler_v", $version))]
            static PLUGIN: Plugin = Plugin {
                name: c"collscope".as_ptr(),
                init: $init as *const (),
                start_event: start_event::<$version>,
                stop_event,
                record_state: record_state::<$version>,
                finalize,
            };
        };
    )*};
}

export! {
    1 with init_1, // 2.23
    2 with init_1, // 2.24
    3 with init_1, // 2.26
    4 with init_4, // 2.27
    5 with init_5, // 2.28
    6 with init_5, // 2.29
    7 with init_5, // 2.31
    8 with init_5, // 2.32
}
