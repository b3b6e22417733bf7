//! The signal masks, descriptors and process handles that `std` has no safe words for.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::OnceLock;

use collscope_watch::segment::Segment;
use memmap2::MmapRaw;
use rustix::process::{Resource, Rlimit, setrlimit};

/// What the process was started with. Rust's runtime changes some of it before `main`, and the job must not inherit that.
struct Inherited {
    mask: libc::sigset_t,
    ignored: [(c_int, bool); 2],
    is_closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITED: extern "C" fn() = {
    extern "C" fn note() {
        let ignored = [libc::SIGPIPE, libc::SIGCHLD].map(|signal| (signal, is_ignored(signal)));
        // SAFETY: it only asks.
        let is_closed = [0, 1, 2].map(|descriptor| unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0);
        let _ = INHERITED.set(Inherited { mask: change_mask(libc::SIG_BLOCK, &set_of([])), ignored, is_closed });
    }
    note
};

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid action, and without a new one the call only asks.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: zeros are the empty set.
    unsafe {
        let mut set = std::mem::zeroed();
        for signal in signals {
            libc::sigaddset(&raw mut set, signal);
        }
        set
    }
}

/// Returns the thread's earlier mask.
fn change_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = set_of([]);
    // SAFETY: both are sets.
    unsafe { libc::pthread_sigmask(how, set, &raw mut before) };
    before
}

fn set_ignored(signal: c_int, is_ignored: bool) {
    // SAFETY: neither action runs any code.
    unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

pub fn all_signals() -> impl Iterator<Item = c_int> + Clone {
    1..=libc::SIGRTMAX()
}

/// In this thread, and in those that it starts.
pub fn block(signals: impl IntoIterator<Item = c_int>) {
    change_mask(libc::SIG_BLOCK, &set_of(signals));
}

pub fn unblock(signal: c_int) {
    change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
}

/// With SIGCHLD ignored, the kernel would throw a child's status away.
pub fn keep_childrens_statuses() {
    set_ignored(libc::SIGCHLD, false);
}

/// A blocked signal that has arrived.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub signal: c_int,
    /// As a terminal's are.
    pub is_from_kernel: bool,
    /// What `sigqueue` sent with it.
    value: Option<usize>,
}

/// Takes one of these blocked signals, and waits this long for one.
pub fn take_signal(signals: impl IntoIterator<Item = c_int>, seconds: i64) -> Option<Arrival> {
    let (set, patience) = (set_of(signals), libc::timespec { tv_sec: seconds, tv_nsec: 0 });
    // SAFETY: zeros are valid information, and a queued signal has a value.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let signal = libc::sigtimedwait(&raw const set, &raw mut info, &raw const patience);
        let value = (info.si_code == libc::SI_QUEUE).then(|| info.si_value().sival_ptr as usize);
        (signal > 0).then_some(Arrival { signal, is_from_kernel: info.si_code == libc::SI_KERNEL, value })
    }
}

/// A descriptor that is readable while a blocked signal waits.
pub fn pending_signals() -> io::Result<OwnedFd> {
    let set = set_of(all_signals());
    // SAFETY: the descriptor is new.
    unsafe {
        let descriptor = libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC);
        if descriptor < 0 { Err(io::Error::last_os_error()) } else { Ok(OwnedFd::from_raw_fd(descriptor)) }
    }
}

impl Arrival {
    pub fn send_to(self, pid: u32) {
        // SAFETY: they only send a signal.
        unsafe {
            match self.value {
                Some(value) => libc::sigqueue(pid as i32, self.signal, libc::sigval { sival_ptr: value as *mut _ }),
                None => libc::kill(pid as i32, self.signal),
            };
        }
    }
}

/// Lets a signal stop or end this process, as it has the job.
pub fn suffer(signal: c_int) {
    set_ignored(signal, false);
    // SAFETY: it only sends a signal.
    unsafe { libc::raise(signal) };
    unblock(signal);
    block([signal]);
}

pub fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // A core of this process could replace the program's.
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        suffer(signal);
    }
    std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

/// The command gets the blocked and ignored signals and the closed streams that collscope was started with.
pub fn as_inherited(command: &mut Command) -> &mut Command {
    let restore = || {
        if let Some(Inherited { mask, ignored, is_closed }) = INHERITED.get() {
            ignored.iter().for_each(|&(signal, is_ignored)| set_ignored(signal, is_ignored));
            for (descriptor, _) in (0..).zip(is_closed).filter(|(_, is_closed)| **is_closed) {
                // SAFETY: it is the `/dev/null` that the runtime has put there.
                unsafe { libc::close(descriptor) };
            }
            change_mask(libc::SIG_SETMASK, mask);
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(restore) }
}

/// A process of collscope's own beside the job. No signal that can be blocked reaches it, and `pkill collscope` spares it.
/// Of the descriptors above stderr it gets only `kept`, since a launcher may wait for a rank's to be closed.
pub fn side_process(subcommand: &str, kept: Vec<RawFd>) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("watch").arg(subcommand).env_remove("LD_PRELOAD");
    let names = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let prepare = move || {
        block(all_signals());
        for descriptor in open.iter().filter(|&&descriptor| descriptor > 2) {
            // SAFETY: it only sets a flag.
            unsafe {
                libc::fcntl(*descriptor, libc::F_SETFD, if kept.contains(descriptor) { 0 } else { libc::FD_CLOEXEC })
            };
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(prepare) };
    command
}

/// Starts it in a session of its own, as nobody's child, and free to use other cores than this rank's.
pub fn detach(command: &mut Command) -> io::Result<()> {
    let leave = || {
        // SAFETY: these are system calls, and the process has one thread.
        unsafe {
            libc::setsid();
            libc::sched_setaffinity(0, size_of::<[u64; 16]>(), [u64::MAX; 16].as_ptr().cast());
            match libc::fork() {
                0 => Ok(()),
                -1 => Err(io::Error::last_os_error()),
                _ => libc::_exit(0),
            }
        }
    };
    // SAFETY: as above.
    let _ = unsafe { command.pre_exec(leave) }.spawn()?.wait();
    Ok(())
}

/// One of the descriptors that `side_process` has kept for this process. Take each once.
pub fn kept_descriptor(descriptor: RawFd) -> OwnedFd {
    // SAFETY: nothing else in this process knows of it.
    unsafe { OwnedFd::from_raw_fd(descriptor) }
}

/// The wait status of a process that its parent has reaped. Linux keeps it from 6.15 on.
pub fn status_of(pidfd: &OwnedFd) -> Option<i32> {
    const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u32 = 8;
    let mut info = [0_u32; 16];
    info[0] = PIDFD_INFO_EXIT;
    // SAFETY: the request's number names the buffer's 64 bytes.
    let code = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO.into(), info.as_mut_ptr()) };
    (code == 0 && info[0] & PIDFD_INFO_EXIT != 0).then_some(info[15] as i32)
}

/// Another process's segment.
pub struct SharedSegment(MmapRaw);

impl SharedSegment {
    pub fn map(file: OwnedFd) -> Option<Self> {
        MmapRaw::map_raw(&std::fs::File::from(file))
            .ok()
            .filter(|mapping| mapping.len() == size_of::<Segment>())
            .map(Self)
    }

    pub fn get(&self) -> &Segment {
        // SAFETY: the mapping has a segment's size, and a segment is all atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// Returns as the thread that made the segment ends, which is before its parent can reap the process.
    pub fn await_owners_end(&self) {
        let mutex = self.get().alive.as_ptr().cast_mut().cast();
        // SAFETY: it is a robust mutex or, where the process has none, zeros, which are a free one.
        unsafe {
            libc::pthread_mutex_lock(mutex);
            libc::pthread_mutex_unlock(mutex);
        }
    }
}
