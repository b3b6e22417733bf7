//! What NCCL's plugin interfaces tell: the algorithm that it chose for a call, and the tuner that it has loaded.
//!
//! The rank's MPI layer doubles as NCCL's profiler plugin. It asks for events only during one untimed call, and otherwise for none.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr};
use std::sync::{Mutex, PoisonError};

use collscope_mpi::ffi::{ProfilerSlot, table};
use libloading::os::unix::{Library, RTLD_LAZY};

use crate::probe::nccl_setting;
use crate::text::{joined, printable};

const PROFILER: &str = "NCCL_PROFILER_PLUGIN";
const GROUP: u8 = 1;
const COLLECTIVE: u8 = 2;

/// NCCL's own word, which a plugin may change at any time. Null until it has loaded the plugin.
static WANTED_EVENTS: AtomicPtr<AtomicI32> = AtomicPtr::new(std::ptr::null_mut());
static ALGORITHM: Mutex<Option<String>> = Mutex::new(None);

/// A collective's event. The words from its parent to its numbers of channels and warps are not read.
#[repr(C)]
struct Event<const UNREAD: usize> {
    kind: u8,
    unread: [u64; UNREAD],
    algorithm: *const c_char,
    protocol: *const c_char,
}

fn fill<const UNREAD: usize>(plugin: &ProfilerSlot) {
    let (init, start_event, succeed) = (init as *const (), start_event::<UNREAD> as *const (), succeed as *const ());
    for (word, address) in
        plugin.iter().zip([c"collscope".as_ptr().cast(), init, start_event, succeed, succeed, succeed])
    {
        word.store(address as usize, SeqCst);
    }
}

extern "C" fn succeed() -> c_int {
    0
}

unsafe extern "C" fn init(context: *mut usize, wanted_events: *mut AtomicI32) -> c_int {
    // SAFETY: NCCL gives it for writing.
    unsafe { *context = 1 };
    WANTED_EVENTS.store(wanted_events, SeqCst);
    0
}

unsafe extern "C" fn start_event<const UNREAD: usize>(
    _: usize,
    handle: *mut usize,
    event: *const Event<UNREAD>,
) -> c_int {
    // SAFETY: NCCL gives a place for the handle, and a collective's names are its constants or null.
    unsafe {
        // Up to 2.27, NCCL reports no call of a group whose handle is null.
        *handle = ((*event).kind == GROUP).into();
        if (*event).kind == COLLECTIVE && !(*event).algorithm.is_null() {
            let names = [(*event).algorithm, (*event).protocol].into_iter().filter(|name| !name.is_null());
            let words = joined(names.map(|name| CStr::from_ptr(name).to_string_lossy()), " ");
            *ALGORITHM.lock().unwrap_or_else(PoisonError::into_inner) = Some(printable(words.trim()));
        }
    }
    0
}

/// Leaves a profiler of the user's alone. Call this before any thread starts.
pub fn offer_profiler() {
    // Version 2 is for 2.24 and 2.25. Every later release takes version 3.
    let [version_2, version_3] = table().nccl_profilers;
    fill::<13>(version_2);
    fill::<12>(version_3);
    // SAFETY: zeros are a valid answer, the loader's name for a library stays, and the process has one thread.
    unsafe {
        let mut own: libc::Dl_info = std::mem::zeroed();
        if nccl_setting(PROFILER).is_none() && libc::dladdr(version_3.as_ptr().cast(), &raw mut own) != 0 {
            std::env::set_var(PROFILER, OsStr::from_bytes(CStr::from_ptr(own.dli_fname).to_bytes()));
        }
    }
}

/// Starts or stops the events that name each call's algorithm. Returns the last that was named.
pub fn name_algorithms(is_wanted: bool) -> Option<String> {
    // SAFETY: the word is a static of NCCL's, which is never unloaded.
    let wanted_events = unsafe { WANTED_EVENTS.load(SeqCst).as_ref()? };
    wanted_events.store(if is_wanted { (GROUP | COLLECTIVE).into() } else { 0 }, SeqCst);
    ALGORITHM.lock().unwrap_or_else(PoisonError::into_inner).take()
}

/// The name of its file. A network plugin that has a tuner counts, because NCCL then uses that.
pub fn loaded_tuner() -> Option<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let code = maps.lines().filter(|line| line.contains(" r-xp "));
    let paths: BTreeSet<&str> = code.filter_map(|line| Some(&line[line.find('/')?..])).collect();
    // SAFETY: this loads nothing, and calls nothing.
    let is_tuner = |path: &&str| unsafe {
        let has_it =
            |library: &Library, version| library.get::<*const c_void>(format!("ncclTunerPlugin_v{version}")).is_ok();
        Library::open(Some(*path), RTLD_LAZY | libc::RTLD_NOLOAD)
            .is_ok_and(|library| (2..10).any(|version| has_it(&library, version)))
    };
    Some(paths.into_iter().find(is_tuner)?.rsplit('/').next()?.into())
}
