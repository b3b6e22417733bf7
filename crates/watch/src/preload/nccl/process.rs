//! What the plugin finds out about its process: the rank, the library, the GPU and that GPU's clock.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};

use super::super::loader::{function, modules};
use super::super::process::{self, existing_writer, guarded};
use super::super::references;
use crate::segment::note;
use crate::writer::Writer;

const FIRST_WITH_A_PROFILER: c_int = 22300;

/// The PCI address of the first communicator's GPU, which is current only in the thread that makes the communicator.
static GPU: OnceLock<[u8; 32]> = OnceLock::new();

fn ask(name: &CStr) -> Option<c_int> {
    let mut answer = 0;
    // SAFETY: the callers name functions that write one int.
    (unsafe { function::<unsafe extern "C" fn(*mut c_int) -> c_int>(name)?(&raw mut answer) } == 0).then_some(answer)
}

fn has(library: &[u8]) -> bool {
    modules().iter().any(|module| module.file_name().starts_with(library))
}

fn is_on_amd() -> bool {
    static IS_ON_AMD: OnceLock<bool> = OnceLock::new();
    *IS_ON_AMD.get_or_init(|| has(b"librccl") || (has(b"libamdhip64") && !has(b"libcuda.")))
}

fn current_gpu() -> Option<c_int> {
    ask(if is_on_amd() { c"hipGetDevice" } else { c"cuCtxGetDevice" })
}

/// torchrun and DeepSpeed say a process's rank in these variables. Its place in a communicator is the best guess without them.
pub fn writer(place: usize) -> Option<&'static Writer> {
    static DESCRIBE: Once = Once::new();
    let writer = process::writer(|segment| {
        let number = |name| std::env::var(name).ok()?.parse::<u64>().ok();
        let (rank, ranks) = number("RANK").zip(number("WORLD_SIZE")).unwrap_or((place as u64, 0));
        segment.rank.store(rank, Relaxed);
        segment.ranks.store(ranks, Relaxed);
    })?;
    DESCRIBE.call_once(|| {
        writer.expect_threads();
        writer.note(if is_on_amd() { note::USES_RCCL } else { 0 });
        writer.segment.nccl_version.store(ask(c"ncclGetVersion").unwrap_or(0) as u64, Relaxed);
        GPU.get().inspect(|address| writer.segment.gpu.write(*address));
    });
    Some(writer)
}

pub fn find_gpu() {
    let address = GPU.get_or_init(|| {
        let (mut address, name) = ([0; 32], if is_on_amd() { c"hipDeviceGetPCIBusId" } else { c"cuDeviceGetPCIBusId" });
        // SAFETY: both have this type, and are told the buffer's length.
        unsafe {
            let write = function::<unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int>(name);
            write.zip(current_gpu()).map(|(write, gpu)| write(address.as_mut_ptr().cast(), 31, gpu));
        }
        address
    });
    existing_writer().inspect(|writer| writer.segment.gpu.write(address));
}

/// NVIDIA's kernels read nanoseconds. RCCL's read `wall_clock64()`, whose rate varies by GPU.
pub fn gpu_clock_kilohertz() -> Option<u64> {
    const WALL_CLOCK_RATE: c_int = 10_017;
    if !is_on_amd() {
        return Some(1_000_000);
    }
    let mut rate = 0;
    // SAFETY: the function has this type.
    let status = unsafe {
        let get = function::<unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int>(c"hipDeviceGetAttribute")?;
        get(&raw mut rate, WALL_CLOCK_RATE, current_gpu()?)
    };
    (status == 0 && rate > 0).then_some(rate as u64)
}

/// For a process whose MPI calls are seen, and whose profile would otherwise look whole.
pub fn note_if_too_old() {
    let Some(writer) = existing_writer().filter(|_| has(b"libnccl.") || has(b"librccl.")) else { return };
    if let Some(version) = ask(c"ncclGetVersion").filter(|&version| version < FIRST_WITH_A_PROFILER) {
        writer.segment.nccl_version.store(version as u64, Relaxed);
        writer.note(note::NCCL_HAS_NO_PROFILER | if is_on_amd() { note::USES_RCCL } else { 0 });
    }
}

/// 2.27 says nothing at all of a collective on symmetric windows, and 2.28 nothing of one that copy engines run there. Only the
/// call that registers a window shows that there are any.
pub fn look_out_for_windows() {
    type Register = unsafe extern "C-unwind" fn(usize, usize, usize, usize, c_int) -> c_int;
    const NAME: &CStr = c"ncclCommWindowRegister";
    const SYMMETRIC: c_int = 1;
    static REAL: OnceLock<Register> = OnceLock::new();
    unsafe extern "C-unwind" fn register(
        comm: usize,
        buffer: usize,
        bytes: usize,
        window: usize,
        flags: c_int,
    ) -> c_int {
        existing_writer().filter(|_| flags & SYMMETRIC != 0).inspect(|writer| writer.note(note::NCCL_HIDES_WINDOWS));
        // SAFETY: the arguments are the program's own.
        unsafe { REAL.wait()(comm, buffer, bytes, window, flags) }
    }
    guarded(|| {
        let writer =
            existing_writer().filter(|writer| !is_on_amd() && writer.segment.nccl_version.load(Relaxed) < 22900)?;
        // SAFETY: the function has this type.
        let real = unsafe { function::<Register>(NAME) };
        if real.is_some_and(|real| REAL.set(real).is_err()) {
            return None;
        }
        let mut is_linked = false;
        for module in modules() {
            for reference in references::of(&module) {
                is_linked |= reference.name.to_bytes().starts_with(b"ncclCommInit");
                if reference.name == NAME && real.is_some() {
                    // SAFETY: the new function does what the old one did.
                    unsafe { reference.set(register as *const () as usize) };
                }
            }
        }
        // Python can look any function up by its name.
        (!is_linked || has(b"_ctypes")).then(|| writer.note(note::NCCL_MAY_HIDE_WINDOWS))
    });
}
