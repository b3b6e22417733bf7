//! The start and the end of each process that the library is in, most of which never call MPI.

use std::ffi::{c_int, c_void};

use super::environment::{self, destination};
use super::loader::variable;
use super::socket::Socket;
use super::{mpi, process, references};
use crate::segment::{PROFILE_WRITER_SUFFIX, request};

/// Slurm kills the host's writer as soon as the last task has gone, so that task waits this long for the last write.
const WRITER_PATIENCE_MS: c_int = 3000;
const PROFILE_WRITER_PATIENCE_MS: c_int = 10_000;

unsafe extern "C" {
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn fcloseall() -> c_int;
}

#[used]
#[cfg_attr(not(test), unsafe(link_section = ".init_array"))]
static START: extern "C" fn() = start;

extern "C" fn start() {
    std::panic::set_hook(Box::new(|_| {}));
    process::guarded(|| {
        // musl has no `on_exit`. Its programs run unwatched.
        if variable(c"on_exit").is_none() {
            return process::turn_off();
        }
        let Some(destination) = destination() else { return };
        // SAFETY: the program has not begun. Its first exit handler is the last to run, after all destructors.
        unsafe {
            environment::keep_out_of_submitted_jobs();
            // Under Yama the writer may then read this process's stack. An MPI that later allows more is not hindered.
            libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(destination.writer));
            if !mpi::is_loaded() {
                references::clear_weak_ones_to_mpi();
            }
            on_exit(end, std::ptr::null_mut());
        }
    });
}

extern "C" fn end(status: c_int, _: *mut c_void) {
    process::guarded(mpi::note_if_bypassed);
    let Some(destination) = destination() else { return };
    let is_root = destination.starter == std::process::id();
    if !is_root && !process::has_segment() {
        return;
    }
    // The launcher may kill this process while it waits, so its output goes first.
    // SAFETY: `exit` does the same next.
    unsafe { fcloseall() };
    let writer = Socket::connect(destination.socket.as_bytes());
    if let Some(writer) = writer.filter(|writer| writer.send(&[request::EXIT, status as u8], None)) {
        writer.await_close(WRITER_PATIENCE_MS);
    }
    // After a failure the other ranks may be waiting for the launcher to end them.
    if is_root && destination.has_profile_writer && status == 0 && !process::owes_finalize() {
        Socket::connect(format!("{}{PROFILE_WRITER_SUFFIX}", destination.socket).as_bytes())
            .inspect(|profile_writer| profile_writer.await_close(PROFILE_WRITER_PATIENCE_MS));
    }
}
