//! What the library takes from the process's environment, and what it takes out of it.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use crate::segment::VARIABLE;

/// These hand their environment to a job that runs later and elsewhere, and is no part of this one.
const SUBMITTERS: [&[u8]; 7] = [b"sbatch", b"salloc", b"qsub", b"bsub", b"flux", b"at", b"batch"];
/// How the library's file is named, and what collscope puts into `ASAN_OPTIONS`.
const OWN_ENTRIES: [&str; 2] = ["/libcollscope-watch-", "verify_asan_link_order=0"];

unsafe extern "C" {
    static program_invocation_short_name: *const c_char;
}

/// Where this process reports to.
pub struct Destination {
    pub socket: String,
    pub writer: u32,
    pub starter: u32,
    /// Whether this rank keeps the job's profile.
    pub has_profile_writer: bool,
}

/// `None` outside a watched job. It is read as the process starts, because a program may clear its environment.
pub fn destination() -> Option<&'static Destination> {
    static DESTINATION: OnceLock<Option<Destination>> = OnceLock::new();
    let read = || {
        let value = std::env::var(VARIABLE).ok()?;
        let mut parts = value.split(':');
        Some(Destination {
            socket: parts.next()?.into(),
            writer: parts.next()?.parse().ok()?,
            starter: parts.next()?.parse().ok()?,
            has_profile_writer: parts.next().is_some(),
        })
    };
    DESTINATION.get_or_init(read).as_ref()
}

/// # Safety
/// The process must have one thread.
pub unsafe fn keep_out_of_submitted_jobs() {
    // SAFETY: glibc sets the name before any library starts, and the rest is the caller's promise.
    unsafe {
        if !SUBMITTERS.contains(&CStr::from_ptr(program_invocation_short_name).to_bytes()) {
            return;
        }
        std::env::remove_var(VARIABLE);
        for name in ["LD_PRELOAD", "NCCL_PROFILER_PLUGIN", "ASAN_OPTIONS"] {
            let Ok(list) = std::env::var(name) else { continue };
            let rest: Vec<&str> =
                list.split(':').filter(|entry| !OWN_ENTRIES.iter().any(|own| entry.contains(own))).collect();
            if rest.is_empty() { std::env::remove_var(name) } else { std::env::set_var(name, rest.join(":")) }
        }
    }
}
