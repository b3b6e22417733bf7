//! This process's segment, and whether the library is still at work.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::clock::{now, wall_clock};
use super::environment::destination;
use super::loader::variable;
use super::socket::Socket;
use crate::segment::{Segment, note, request};
use crate::writer::Writer;

static WRITER: OnceLock<Option<Writer>> = OnceLock::new();
/// Set after a panic, and in the child of a fork, which would write into its parent's totals.
static IS_OFF: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_off() -> bool {
    IS_OFF.load(Relaxed)
}

/// Runs the library's own work. A panic in it ends the watching, and never the job.
#[inline(always)]
pub fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    if is_off() {
        return None;
    }
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| give_up()).ok()
}

pub fn turn_off() {
    IS_OFF.store(true, Relaxed);
}

#[cold]
fn give_up() {
    turn_off();
    if let Some(writer) = existing_writer() {
        writer.note(note::HAS_PANICKED);
    }
}

pub fn existing_writer() -> Option<&'static Writer> {
    WRITER.get()?.as_ref().filter(|_| !IS_FORKED.load(Relaxed))
}

pub fn has_segment() -> bool {
    existing_writer().is_some()
}

pub fn owes_finalize() -> bool {
    existing_writer().is_some_and(|Writer { segment, .. }| {
        segment.notes.load(Relaxed) & note::OWES_FINALIZE != 0 && segment.finished.load(Relaxed) == 0
    })
}

/// Asks the host's writer to look now. A signal handler may call this.
pub fn tell_news() {
    destination()
        .and_then(|to| Socket::connect(to.socket.as_bytes()))
        .map(|socket| socket.send(&[request::NEWS], None));
}

/// `None` where the host has no writer. The program then runs unwatched. `describe` fills in a new segment before the
/// writer can see it.
pub fn writer(describe: impl FnOnce(&Segment)) -> Option<&'static Writer> {
    extern "C" fn in_child() {
        turn_off();
        IS_FORKED.store(true, Relaxed);
    }
    let create = || {
        let destination = destination()?;
        let (file, segment) = new_segment()?;
        describe(segment);
        segment.starter.store(destination.starter.into(), Relaxed);
        // SAFETY: it only asks.
        segment.thread.store(unsafe { libc::syscall(libc::SYS_gettid) } as u64, Relaxed);
        // The tightest of a few readings, since the thread may be interrupted between the two clocks.
        let readings = (0..4).map(|_| (now(), wall_clock(), now()));
        let (started, by_wall, _) = readings.min_by_key(|(before, _, after)| after - before)?;
        segment.started.store(started, Relaxed);
        segment.started_by_wall.store(by_wall, Relaxed);
        hold_while_alive(segment);
        // SAFETY: the handler only sets flags.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        let socket = Socket::connect(destination.socket.as_bytes())?;
        socket.send(&[request::SEGMENT], Some(file.as_raw_fd())).then(|| Writer::new(segment))
    };
    WRITER.get_or_init(create).as_ref()
}

/// In a file in memory. One in `/dev/shm` would kill the process with SIGBUS when that is full.
fn new_segment() -> Option<(OwnedFd, &'static Segment)> {
    let bytes = size_of::<Segment>();
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the descriptor and the mapping are new, the mapping is never undone, and zeros are a valid segment.
    unsafe {
        // The limit holds for files in memory too, and going past it would kill the process.
        if libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) != 0 || limit.rlim_cur < bytes as u64 {
            return None;
        }
        let descriptor = libc::syscall(libc::SYS_memfd_create, c"collscope-segment".as_ptr(), libc::MFD_CLOEXEC) as i32;
        let file = OwnedFd::from_raw_fd((descriptor >= 0).then_some(descriptor)?);
        if libc::ftruncate(descriptor, bytes as i64) != 0 {
            return None;
        }
        let address = libc::mmap(
            std::ptr::null_mut(),
            bytes,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED,
            descriptor,
            0,
        );
        (address != libc::MAP_FAILED).then(|| (file, &*address.cast()))
    }
}

fn hold_while_alive(segment: &Segment) {
    // An older glibc has these functions only in a process with libpthread.
    if variable(c"pthread_mutexattr_setrobust").is_none() {
        return;
    }
    let mutex = segment.alive.as_ptr().cast_mut().cast();
    // SAFETY: the field is large enough for a mutex, and nobody else has it yet.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_mutexattr_init(&raw mut attributes);
        libc::pthread_mutexattr_setpshared(&raw mut attributes, libc::PTHREAD_PROCESS_SHARED);
        libc::pthread_mutexattr_setrobust(&raw mut attributes, libc::PTHREAD_MUTEX_ROBUST);
        libc::pthread_mutex_init(mutex, &raw const attributes);
        libc::pthread_mutex_lock(mutex);
    }
}
