//! What happens around each MPI call.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::communicators::{self, CommunicatorCache, Communicators};
use super::forward::Export;
use super::library::{self, Library, TypeCache, Words};
use super::requests::Requests;
use super::sizes::{self, Arguments, Payload};
use crate::calls::{Class, Form, Operation, RowKey};
use crate::preload::clock::{Clock, now};
use crate::preload::process;
use crate::preload::sites::{Frame, Sites};
use crate::segment::{Call, CallCell, Progress, Segment};
use crate::writer::Writer;

/// Some launchers kill every process at once on `MPI_Abort`. This lets the watcher say who called it.
const BEFORE_ABORT: Duration = Duration::from_millis(300);

/// A process in which MPI has started.
struct Watch {
    library: &'static Library,
    writer: &'static Writer,
    communicators: Communicators,
    requests: Requests,
    sites: Sites,
}

static WATCH: OnceLock<Watch> = OnceLock::new();

struct Thread {
    /// MPI's functions call each other, and only the outermost is the program's.
    is_in_call: Cell<bool>,
    current: Cell<Option<&'static CallCell>>,
    communicators: CommunicatorCache,
    types: TypeCache,
    clock: Clock,
}

thread_local! {
    static THREAD: Thread = const {
        Thread { is_in_call: Cell::new(false), current: Cell::new(None), communicators: CommunicatorCache::new(), types: TypeCache::new(), clock: Clock::new() }
    };
}

/// One call that the program is making. Its methods rely on `words` being the arguments of `export`.
struct Intercepted<'a> {
    watch: &'a Watch,
    thread: &'a Thread,
    export: &'a Export,
    words: &'a Words,
    caller: Frame,
}

/// # Safety
/// The words must be the arguments of the export, and the last two must describe its caller.
pub unsafe extern "C-unwind" fn intercept(
    export: &Export,
    words: &Words,
    return_address: usize,
    stack_pointer: usize,
) -> c_int {
    THREAD.with(|thread| {
        let watch = WATCH.get();
        if let Some(watch) = watch.filter(|_| export.operation == Operation::CommFree && words[0] != 0) {
            // SAFETY: the argument points to a handle. A callback can free one within another call.
            watch.communicators.forget(unsafe { watch.library.handle_at(words[0], 0) });
        }
        let was_in_call = thread.is_in_call.replace(true);
        let code = match watch.filter(|watch| !was_in_call && watch.writer.segment.finished.load(Relaxed) == 0) {
            Some(watch) => {
                Intercepted { watch, thread, export, words, caller: Frame { return_address, stack_pointer } }.run()
            }
            // SAFETY: the caller's promise.
            None => unsafe { export.forward(words) },
        };
        if export.operation == Operation::Init && code == 0 && !was_in_call {
            Watch::start();
        }
        thread.is_in_call.set(was_in_call);
        code
    })
}

impl Watch {
    #[cold]
    fn start() {
        let Some(library) = Library::get() else {
            // The watcher can then say which MPI it was that could not be watched.
            library::description().and_then(|text| process::writer(|segment| segment.library.write(text.as_bytes())));
            return;
        };
        let describe = |segment: &Segment| {
            segment.library.write(library.description.as_bytes());
            segment.rank.store(library.rank(library.world) as u64, Relaxed);
            segment.ranks.store(library.size(library.world) as u64, Relaxed);
        };
        let Some(writer) = process::writer(describe) else { return };
        describe(writer.segment);
        if library.allows_concurrent_calls() {
            writer.expect_threads();
        }
        let (communicators, requests) = (Communicators::new(library, writer), Requests::new(library, writer));
        let _ = WATCH.set(Self { library, writer, communicators, requests, sites: Sites::new() });
    }
}

impl Intercepted<'_> {
    #[inline]
    fn run(&self) -> c_int {
        use Operation as O;
        let operation = self.export.operation;
        match operation.class() {
            Class::Collective => self.collective(),
            Class::Setup => self.make_communicator(),
            _ if matches!(operation, O::Start | O::Startall) => self.start_requests(),
            _ if (O::Wait..=O::Testsome).contains(&operation) => self.wait_or_test(),
            Class::PointToPoint => self.timed(&self.uncounted_call()).0,
            Class::Untimed => self.untimed(),
        }
    }

    #[inline]
    fn forward(&self) -> c_int {
        // SAFETY: these are the export's arguments.
        unsafe { self.export.forward(self.words) }
    }

    #[inline]
    fn key(&self) -> RowKey {
        let site = self.watch.sites.of(self.watch.writer, self.caller);
        RowKey { site, ..RowKey::bare(self.export.operation, self.export.form) }
    }

    #[inline]
    fn uncounted_call(&self) -> Call {
        self.watch.writer.call(self.key(), None, None)
    }

    #[inline]
    fn current(&self) -> &CallCell {
        let cell = self.thread.current.get().unwrap_or_else(|| self.watch.writer.claim_current_cell());
        self.thread.current.set(Some(cell));
        cell
    }

    /// Makes the call, and shows `call` as the one that this thread is in. Returns the code, and when it began and ended.
    #[inline]
    fn shown_as(&self, call: &Call) -> (c_int, u64, u64) {
        let (current, began) = (self.current(), self.thread.clock.now());
        current.write(call, Progress::Entered(began));
        let code = self.forward();
        let ended = self.thread.clock.now().max(began);
        current.write(call, Progress::Left(ended));
        (code, began, ended)
    }

    /// Makes and counts a call that is over when it returns. Returns the code and the time.
    #[inline]
    fn timed(&self, call: &Call) -> (c_int, u64) {
        self.watch.writer.count(call);
        let (code, began, ended) = self.shown_as(call);
        self.watch.writer.add_time(call, ended - began, true);
        (code, ended - began)
    }

    #[inline]
    fn collective(&self) -> c_int {
        let Self { watch: Watch { library, writer, communicators, requests, .. }, thread, export, words, .. } = *self;
        let handle = library.handle(words[sizes::communicator_index(export.operation)]);
        let Some(communicator) = communicators.get(handle, &thread.communicators) else { return self.forward() };
        let arguments = Arguments { library, words, has_big_counts: export.has_big_counts };
        let Payload { size, dtype, op, is_predefined, root } = if communicator.is_inter {
            Payload::UNKNOWN
        } else {
            // SAFETY: these are the collective's arguments, on that communicator.
            unsafe { arguments.payload(export.operation, communicator.rank, communicator.ranks, &thread.types) }
        };
        let key = RowKey { size, dtype, op, is_predefined, group: communicator.group, ..self.key() };
        let call = writer.call(key, root, Some(communicator.sequence));
        if export.form == Form::Blocking {
            let (code, took) = self.timed(&call);
            writer.sample(&call, key, Some(took));
            return code;
        }
        let is_persistent = export.form == Form::Persistent;
        if !is_persistent {
            writer.count(&call);
        }
        let (code, began, ended) = self.shown_as(&call);
        writer.add_time(&call, ended - began, false);
        writer.sample(&call, key, None);
        if code == 0 {
            // SAFETY: the call has written its request there.
            let request = unsafe { library.handle_at(words[sizes::request_index(export.operation, export.form)], 0) };
            // Persistent calls may be started in any order, so a start has no place in the communicator's sequence.
            let (call, started) =
                if is_persistent { (Call { communicator: 0, ..call }, None) } else { (call, Some(began)) };
            requests.add(request, call, started);
        }
        code
    }

    fn make_communicator(&self) -> c_int {
        let Self { watch: Watch { library, writer, communicators, .. }, thread, export, words, .. } = *self;
        let Some(parent) = communicators.get(library.handle(words[0]), &thread.communicators) else {
            return self.forward();
        };
        // Only the new communicator's members call this one.
        let is_of_some = export.operation == Operation::CommCreateGroup;
        let key = RowKey { group: parent.group, ..self.key() };
        let call = writer.call(key, None, Some(parent.sequence).filter(|_| !is_of_some));
        let (code, _) = self.timed(&call);
        writer.sample(&call, key, None);
        if code == 0 {
            // SAFETY: the call has written its result there.
            let new = unsafe { library.handle_at(words[communicators::result_index(export.operation)], 0) };
            communicators.note_new(
                new,
                export.operation,
                parent,
                &call,
                if is_of_some { (words[2] as u32).into() } else { 0 },
            );
        }
        code
    }

    fn start_requests(&self) -> c_int {
        // SAFETY: these are that call's arguments.
        let started = unsafe { self.watch.requests.start(self.export.operation, self.words, self.thread.clock.now()) };
        let Some(first) = started.first() else { return self.timed(&self.uncounted_call()).0 };
        let (code, began, ended) = self.shown_as(first);
        self.share_time(&started, ended - began);
        code
    }

    fn share_time(&self, calls: &[Call], time: u64) {
        calls.iter().for_each(|call| self.watch.writer.add_time(call, time / calls.len() as u64, false));
    }

    /// The time goes to the collectives that the call finished. A test's goes to those that it asked about.
    #[inline]
    fn wait_or_test(&self) -> c_int {
        let (Watch { writer, requests, .. }, operation) = (self.watch, self.export.operation);
        let is_test = operation >= Operation::Test;
        // SAFETY: these are that call's arguments.
        let mut awaited = unsafe { requests.awaited(operation, self.words) };
        let Some(first) = awaited.first().map(|one| one.call) else {
            return if is_test { self.untimed() } else { self.timed(&self.uncounted_call()).0 };
        };
        let (code, began, ended) = self.shown_as(&first);
        // SAFETY: as above.
        let finished = unsafe { requests.finish(&mut awaited, operation, self.words, code, ended) };
        if !finished.is_empty() {
            self.share_time(&finished, ended - began);
        } else if is_test {
            self.share_time(&[first], ended - began);
            self.current().write(&first, Progress::Polled(ended));
        } else {
            let call = self.uncounted_call();
            writer.count(&call);
            writer.add_time(&call, ended - began, true);
        }
        code
    }

    /// Programs poll millions of times a second, and timing that would slow them.
    #[inline]
    fn untimed(&self) -> c_int {
        let Watch { library, writer, requests, .. } = self.watch;
        match self.export.operation {
            Operation::RequestFree if self.words[0] != 0 => {
                // SAFETY: the argument points to a request.
                requests.free(unsafe { library.handle_at(self.words[0], 0) });
            }
            Operation::Finalize => {
                writer.segment.finished.store(now(), Relaxed);
                return self.shown_as(&self.uncounted_call()).0;
            }
            Operation::Abort => {
                self.current().write(&self.uncounted_call(), Progress::Entered(now()));
                std::thread::sleep(BEFORE_ABORT);
            }
            Operation::RequestFree | Operation::CommFree | Operation::Init => {}
            _ => _ = writer.add(&writer.segment.polls, 1),
        }
        self.forward()
    }
}
