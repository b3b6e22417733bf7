//! The library's state in a process in which MPI has started, and in each of its threads.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::communicators::{Communicators, LatestCommunicator};
use super::instants::Timeline;
use super::library::{self, Library, TypeCache};
use super::memo::Memo;
use super::messages::Messages;
use super::requests::Requests;
use super::streak::Polling;
use crate::events::NO_ROW;
use crate::preload::clock::Clock;
use crate::preload::loader::{self, Module, next_symbol};
use crate::preload::process;
use crate::preload::sites::{SITES, Sites, ThreadStack};
use crate::segment::{Segment, ThreadCell, note};
use crate::writer::Writer;

/// A process in which MPI has started.
pub struct Watch {
    pub library: &'static Library,
    pub writer: &'static Writer,
    pub communicators: Communicators,
    pub requests: Requests,
    pub messages: Messages,
    pub timeline: Timeline,
    pub sites: &'static Sites,
    /// The real `MPI_Abort` and `PMPI_Abort`.
    pub aborts: [Option<usize>; 2],
}

/// `None` inside for a process that cannot be watched.
pub static WATCH: OnceLock<Option<Watch>> = OnceLock::new();

/// It has no destructor, so that using it costs no check.
pub struct Thread {
    /// The stack pointer of the call that it is in, or 0. MPI's functions call each other, and only the outermost is the
    /// program's. A call from no deeper in the stack shows that `longjmp` has left that one.
    pub outermost: Cell<usize>,
    current: Cell<Option<&'static ThreadCell>>,
    pub communicator: LatestCommunicator,
    pub memo: Memo,
    pub types: TypeCache,
    pub clock: Clock,
    pub stack: ThreadStack,
    pub polling: Polling,
    /// Of its latest call.
    pub row: Cell<u16>,
}

/// Marks the thread as in a call until it is dropped, by a return or by an exception.
pub struct InCall<'a>(pub &'a Thread);

impl Drop for InCall<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.outermost.set(0);
    }
}

/// Gives the thread's cell back when it ends.
struct CellOwner;

thread_local! {
    static THREAD: Thread = const {
        Thread {
            outermost: Cell::new(0),
            current: Cell::new(None),
            communicator: Cell::new(None),
            memo: Memo::new(),
            types: TypeCache::new(),
            clock: Clock::new(),
            stack: ThreadStack::new(),
            polling: Polling::new(),
            row: Cell::new(NO_ROW),
        }
    };
    static CELL_OWNER: CellOwner = const { CellOwner };
}

impl Drop for CellOwner {
    fn drop(&mut self) {
        let _ = FIRST_THREAD[0].compare_exchange(thread_pointer(), 0, Relaxed, Relaxed);
        THREAD.with(|thread| {
            thread.polling.left.set(0);
            // `exit` can be called from within a call, by an error handler.
            if thread.outermost.get() == 0 {
                thread.memo.free();
            }
        });
        if let Some((cell, writer)) = THREAD.with(|thread| thread.current.take()).zip(process::existing_writer()) {
            writer.release_current_cell(cell);
        }
    }
}

/// The thread pointer and the state of the first thread to make a call, which in most programs makes all. Asking the loader
/// for a library's thread-local variable takes longer than the rest of a poll.
static FIRST_THREAD: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

#[inline(always)]
fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads the register, or the word that the ABI keeps there.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags));
    }
    pointer
}

impl Thread {
    #[inline(always)]
    pub fn this<'a>() -> &'a Self {
        #[cold]
        #[inline(never)]
        fn of_another_thread() -> *const Thread {
            THREAD.with(std::ptr::from_ref)
        }
        let is_first = FIRST_THREAD[0].load(Relaxed) == thread_pointer();
        // SAFETY: the state has no destructor, so it lasts as long as the thread, which it cannot leave.
        unsafe { &*if is_first { FIRST_THREAD[1].load(Relaxed) as *const Self } else { of_another_thread() } }
    }

    /// Where it shows its call. `None` while too many threads are alive; their calls are still counted.
    #[inline]
    pub fn current(&self, writer: &Writer) -> Option<&'static ThreadCell> {
        self.current.get().or_else(|| self.claim_cell(writer))
    }

    #[cold]
    fn claim_cell(&self, writer: &Writer) -> Option<&'static ThreadCell> {
        static HAS_A_THREAD: AtomicBool = AtomicBool::new(false);
        // The main thread's owner is gone before the exit handlers, which may still make calls.
        let is_new = CELL_OWNER.try_with(|_| ()).is_ok();
        if is_new && !HAS_A_THREAD.swap(true, Relaxed) {
            FIRST_THREAD[1].store(std::ptr::from_ref(self) as usize, Relaxed);
            FIRST_THREAD[0].store(thread_pointer(), Relaxed);
        } else if is_new && writer.is_threaded() {
            writer.note(note::HAS_THREADS);
        }
        self.current.set(writer.claim_current_cell());
        self.current.get()
    }
}

pub fn is_loaded() -> bool {
    loader::modules().iter().any(Module::is_part_of_mpi) || next_symbol(c"PMPI_Init").is_some()
}

/// A segment that says only why this process's calls go unseen.
fn note_unseen(bit: u64) {
    let description = library::description().unwrap_or_default();
    if let Some(writer) = process::writer(|segment| segment.library.write(description.as_bytes())) {
        writer.note(bit);
    }
}

/// Call this at the end. A program that takes MPI's functions from a `dlopen` handle passes the library by.
pub fn note_if_bypassed() {
    if WATCH.get().is_none()
        && loader::modules().iter().any(Module::is_part_of_mpi)
        && Library::get().is_some_and(Library::has_world)
    {
        note_unseen(note::BYPASSED);
    }
}

impl Watch {
    /// After `MPI_Init` or, if that was not seen, before the first call that is.
    #[cold]
    pub fn start(has_seen_init: bool) -> Option<&'static Self> {
        WATCH.get_or_init(|| Self::new(has_seen_init)).as_ref()
    }

    fn new(has_seen_init: bool) -> Option<Self> {
        let Some(library) = Library::get() else {
            if is_loaded() {
                note_unseen(note::UNKNOWN_INTERFACE);
            }
            return None;
        };
        let has_world = library.has_world();
        if has_seen_init && library.is_spawned() {
            return None;
        }
        let describe = |segment: &Segment| {
            segment.library.write(library.description.as_bytes());
            if has_world {
                segment.rank.store(library.rank(library.world) as u64, Relaxed);
                segment.ranks.store(library.size(library.world) as u64, Relaxed);
            }
        };
        let writer = process::writer(describe)?;
        describe(writer.segment);
        crate::preload::nccl::note_if_too_old();
        if has_world {
            writer.note(if has_seen_init { note::OWES_FINALIZE } else { note::BYPASSED });
        }
        if !has_world || library.allows_concurrent_calls() {
            writer.expect_threads();
        }
        Some(Self {
            library,
            writer,
            communicators: Communicators::new(library, writer),
            requests: Requests::new(writer),
            messages: Messages::new(writer),
            timeline: Timeline::new(writer.segment),
            sites: &SITES,
            aborts: [c"MPI_Abort", c"PMPI_Abort"].map(next_symbol),
        })
    }
}
