//! The library's state in a process in which MPI has started, and in each of its threads.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::communicators::{CommunicatorCache, Communicators};
use super::library::{self, Library, TypeCache};
use super::requests::Requests;
use crate::preload::clock::Clock;
use crate::preload::loader::{self, Module, next_symbol};
use crate::preload::process;
use crate::preload::sites::Sites;
use crate::segment::{CallCell, Segment, note};
use crate::writer::Writer;

/// A process in which MPI has started.
pub struct Watch {
    pub library: &'static Library,
    pub writer: &'static Writer,
    pub communicators: Communicators,
    pub requests: Requests,
    pub sites: Sites,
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
    current: Cell<Option<&'static CallCell>>,
    pub communicators: CommunicatorCache,
    pub types: TypeCache,
    pub clock: Clock,
}

/// Gives the thread's cell back when it ends.
struct CellOwner;

thread_local! {
    pub static THREAD: Thread = const {
        Thread { outermost: Cell::new(0), current: Cell::new(None), communicators: CommunicatorCache::new(), types: TypeCache::new(), clock: Clock::new() }
    };
    static CELL_OWNER: CellOwner = const { CellOwner };
}

impl Drop for CellOwner {
    fn drop(&mut self) {
        if let Some((cell, writer)) = THREAD.with(|thread| thread.current.take()).zip(process::existing_writer()) {
            writer.release_current_cell(cell);
        }
    }
}

impl Thread {
    /// Where it shows its call. `None` while too many threads are alive; their calls are still counted.
    #[inline]
    pub fn current(&self, writer: &Writer) -> Option<&'static CallCell> {
        self.current.get().or_else(|| {
            // The main thread's owner is gone before the exit handlers, which may still make calls.
            let _ = CELL_OWNER.try_with(|_| ());
            self.current.set(writer.claim_current_cell());
            self.current.get()
        })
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
            requests: Requests::new(library, writer),
            sites: Sites::new(),
            aborts: [c"MPI_Abort", c"PMPI_Abort"].map(next_symbol),
        })
    }
}
