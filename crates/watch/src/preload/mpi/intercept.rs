//! What happens around each MPI call.
//!
//! The library's own work is done before and after the real call, each part guarded against panics. The real call is
//! outside those guards, so that an exception from the program's error handler passes through.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use super::communicators::{self, Communicator};
use super::forward::Export;
use super::library::Words;
use super::requests::Awaited;
use super::sizes::{self, Arguments, Payload};
use super::watch::{THREAD, Thread, WATCH, Watch};
use crate::calls::{Class, Form, Operation, RowKey};
use crate::preload::clock::now;
use crate::preload::connections;
use crate::preload::process::{self, guarded};
use crate::preload::sites::Frame;
use crate::segment::{Call, CallCell, Progress, note};
use crate::writer::{Sequence, Writer};

/// By this collective, MPI has connected the ranks. `MPI_Finalize` looks again.
const CONNECTIONS_AT: u64 = 64;

/// One call that the program is making. Its methods rely on `words` being the arguments of `export`.
struct Intercepted<'a> {
    watch: &'a Watch,
    thread: &'a Thread,
    export: &'a Export,
    words: &'a Words,
    caller: Frame,
}

/// Marks the thread as in a call until it is dropped, by a return or by an exception.
struct InCall<'a>(&'a Thread);

impl Drop for InCall<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.outermost.set(0);
    }
}

/// Shows that the thread has left a call, if an exception passes.
struct LeftOnUnwind<'a>(Option<&'a CallCell>, &'a Call);

impl Drop for LeftOnUnwind<'_> {
    fn drop(&mut self) {
        self.0.inspect(|cell| cell.write(self.1, Progress::Left(now())));
    }
}

/// Takes a collective out of its communicator's order, if it ends in an error or an exception.
struct WithdrawnOnFailure<'a>(&'a Writer, &'a Call, &'a Sequence);

impl Drop for WithdrawnOnFailure<'_> {
    fn drop(&mut self) {
        self.0.withdraw(self.1, self.2);
    }
}

/// # Safety
/// The words must be the arguments of the export, and the last two must describe its caller.
pub unsafe extern "C-unwind" fn intercept(
    export: &Export,
    words: &Words,
    return_address: usize,
    stack_pointer: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    let forward = || unsafe { export.forward(words) };
    let started = WATCH.get().map(Option::as_ref);
    if process::is_off() {
        return forward();
    }
    if export.operation == Operation::Abort {
        started.flatten().inspect(|watch| announce_abort(watch, export, return_address));
        return forward();
    }
    THREAD.with(|thread| {
        if let Some(watch) = started.flatten().filter(|_| export.operation == Operation::CommFree && words[0] != 0) {
            // SAFETY: the argument points to a handle. A callback can free one within another call.
            guarded(|| watch.communicators.forget(unsafe { watch.library.handle_at(words[0], 0) }));
        }
        if stack_pointer < thread.outermost.get() {
            return forward();
        }
        thread.outermost.set(stack_pointer);
        let _in_call = InCall(thread);
        if export.operation == Operation::Init {
            let code = forward();
            guarded(|| (code == 0).then(|| Watch::start(true)));
            return code;
        }
        match started.unwrap_or_else(|| guarded(|| Watch::start(false)).flatten()) {
            Some(watch) => {
                Intercepted { watch, thread, export, words, caller: Frame { return_address, stack_pointer } }.run()
            }
            None => forward(),
        }
    })
}

/// A signal handler may call `MPI_Abort`, so this must not allocate, lock or sleep.
fn announce_abort(watch: &Watch, export: &Export, return_address: usize) {
    if let Some(real) = watch.aborts[usize::from(export.name.starts_with('P'))] {
        export.use_address(real);
    }
    let _ = watch.writer.segment.abort_address.compare_exchange(0, return_address as u64, Relaxed, Relaxed);
    watch.writer.note(note::IS_ABORTING);
    process::tell_news();
}

impl Intercepted<'_> {
    #[inline]
    fn run(&self) -> c_int {
        use Operation as O;
        let operation = self.export.operation;
        let code = match operation.class() {
            Class::Collective => self.collective(),
            Class::Setup => self.make_communicator(),
            _ if matches!(operation, O::Start | O::Startall) => self.start_requests(),
            _ if (O::Wait..=O::Testsome).contains(&operation) => self.wait_or_test(),
            Class::PointToPoint => self.point_to_point(),
            Class::Untimed => self.untimed(),
        };
        // `None` means that the call has not been made yet.
        code.unwrap_or_else(|| self.forward())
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

    /// Makes the call, and shows `call` as the one that this thread is in. Returns the code, and when it began and ended.
    #[inline]
    fn shown_as(&self, call: &Call) -> (c_int, u64, u64) {
        let (current, began) =
            guarded(|| (self.thread.current(self.watch.writer), self.thread.clock.now())).unwrap_or_default();
        current.inspect(|cell| cell.write(call, Progress::Entered(began)));
        let on_unwind = LeftOnUnwind(current, call);
        let code = self.forward();
        std::mem::forget(on_unwind);
        let ended = self.thread.clock.now().max(began);
        current.inspect(|cell| cell.write(call, Progress::Left(ended)));
        let finished = &self.watch.writer.segment.finished;
        if finished.load(Relaxed) != 0 && self.export.operation != Operation::Finalize {
            finished.store(ended, Relaxed);
        }
        (code, began, ended)
    }

    /// Makes and counts a call that is over when it returns. Returns the code and the time.
    #[inline]
    fn timed(&self, call: &Call) -> (c_int, u64) {
        guarded(|| self.watch.writer.count(call));
        let (code, began, ended) = self.shown_as(call);
        guarded(|| self.watch.writer.add_time(call, ended - began, 1));
        (code, ended - began)
    }

    #[inline]
    fn point_to_point(&self) -> Option<c_int> {
        Some(self.timed(&guarded(|| self.uncounted_call())?).0)
    }

    /// It fills in its arguments, because returning them through the guard copies them, which takes 20 ns.
    #[inline]
    fn describe_collective(&self, key: &mut RowKey, call: &mut Call) -> Option<&'static Sequence> {
        let Self { watch: Watch { library, writer, communicators, .. }, thread, export, words, .. } = *self;
        let handle = library.handle(words[sizes::communicator_index(export.operation)]);
        let communicator = communicators.get(handle, &thread.communicators)?;
        let arguments = Arguments { library, words, has_big_counts: export.has_big_counts };
        let Payload { size, dtype, op, is_predefined, root } = if communicator.is_inter {
            Payload::UNKNOWN
        } else {
            // SAFETY: these are the collective's arguments, on that communicator.
            unsafe { arguments.payload(export.operation, communicator.rank, communicator.ranks, &thread.types) }
        };
        *key = RowKey { size, dtype, op, is_predefined, group: communicator.group, ..self.key() };
        *call = writer.call(*key, root, Some(communicator.sequence));
        if call.number == CONNECTIONS_AT && handle == library.world {
            connections::record(writer.segment);
        }
        Some(communicator.sequence)
    }

    #[inline]
    fn collective(&self) -> Option<c_int> {
        let Self { watch: Watch { library, writer, requests, .. }, export, words, .. } = *self;
        let (mut key, mut call) = (RowKey::bare(export.operation, export.form), Call::default());
        let sequence = guarded(|| self.describe_collective(&mut key, &mut call))??;
        let refusal = WithdrawnOnFailure(writer, &call, sequence);
        if export.form == Form::Blocking {
            let (code, took) = self.timed(&call);
            if code == 0 {
                std::mem::forget(refusal);
                guarded(|| writer.sample(&call, key, Some(took)));
            }
            return Some(code);
        }
        let is_persistent = export.form == Form::Persistent;
        if !is_persistent {
            guarded(|| writer.count(&call));
        }
        let (code, began, ended) = self.shown_as(&call);
        guarded(|| {
            writer.add_time(&call, ended - began, 0);
            if code == 0 {
                std::mem::forget(refusal);
                writer.sample(&call, key, None);
                // SAFETY: the call has written its request there.
                let request =
                    unsafe { library.handle_at(words[sizes::request_index(export.operation, export.form)], 0) };
                // Persistent calls may be started in any order, so a start has no place in the communicator's sequence.
                let (call, started) =
                    if is_persistent { (Call { communicator: 0, ..call }, None) } else { (call, Some(began)) };
                requests.add(request, call, started);
            }
        });
        Some(code)
    }

    fn make_communicator(&self) -> Option<c_int> {
        let Self { watch: Watch { library, writer, communicators, .. }, thread, export, words, .. } = *self;
        // Only the new communicator's members call this one.
        let is_of_some = export.operation == Operation::CommCreateGroup;
        let (parent, key, call): (Communicator, _, _) = guarded(|| {
            let parent = communicators.get(library.handle(words[0]), &thread.communicators)?;
            let key = RowKey { group: parent.group, ..self.key() };
            Some((parent, key, writer.call(key, None, Some(parent.sequence).filter(|_| !is_of_some))))
        })??;
        let (code, _) = self.timed(&call);
        guarded(|| {
            writer.sample(&call, key, None);
            if code == 0 {
                // SAFETY: the call has written its result there.
                let new = unsafe { library.handle_at(words[communicators::result_index(export.operation)], 0) };
                let tag = if is_of_some { (words[2] as u32).into() } else { 0 };
                communicators.note_new(new, export.operation, parent, &call, tag);
            }
        });
        Some(code)
    }

    fn start_requests(&self) -> Option<c_int> {
        // SAFETY: these are that call's arguments.
        let started = guarded(|| unsafe {
            self.watch.requests.start(self.export.operation, self.words, self.thread.clock.now())
        })?;
        let Some(first) = started.first() else { return self.point_to_point() };
        let (code, began, ended) = self.shown_as(first);
        guarded(|| self.share_time(&started, ended - began));
        Some(code)
    }

    fn share_time(&self, calls: &[Call], time: u64) {
        for call in calls {
            self.watch.writer.add_time(call, time / calls.len() as u64, 0);
        }
    }

    #[inline]
    fn wait_or_test(&self) -> Option<c_int> {
        let operation = self.export.operation;
        // SAFETY: these are that call's arguments.
        let Some(awaited) = guarded(|| unsafe { self.watch.requests.awaited(operation, self.words) })? else {
            return if operation >= Operation::Test { self.untimed() } else { self.point_to_point() };
        };
        let (code, began, ended) = self.shown_as(&awaited.first);
        guarded(|| self.charge(&awaited, code, ended - began, ended));
        Some(code)
    }

    /// The time goes to the collectives that the call finished. A test's goes to the first that it asked about.
    fn charge(&self, awaited: &Awaited, code: c_int, time: u64, ended: u64) {
        let (Watch { writer, requests, .. }, operation) = (self.watch, self.export.operation);
        // SAFETY: these are that call's arguments and its code.
        let finished = unsafe { requests.finish(awaited, operation, self.words, code, ended) };
        if !finished.is_empty() {
            self.share_time(&finished, time);
        } else if operation >= Operation::Test {
            self.share_time(&[awaited.first], time);
            self.thread.current(writer).inspect(|cell| cell.write(&awaited.first, Progress::Polled(ended)));
        } else {
            let call = self.uncounted_call();
            writer.count(&call);
            writer.add_time(&call, time, 1);
        }
    }

    /// Programs poll millions of times a second, and timing that would slow them.
    #[inline]
    fn untimed(&self) -> Option<c_int> {
        let Watch { library, writer, requests, .. } = self.watch;
        match self.export.operation {
            Operation::RequestFree if self.words[0] != 0 => {
                // SAFETY: the argument points to a request.
                guarded(|| requests.free(unsafe { library.handle_at(self.words[0], 0) }));
            }
            Operation::Finalize => return self.finalize(),
            Operation::Spawn => writer.note(note::HAS_SPAWNED),
            Operation::RequestFree | Operation::CommFree => {}
            _ => _ = writer.add(&writer.segment.polls, 1),
        }
        None
    }

    fn finalize(&self) -> Option<c_int> {
        let segment = self.watch.writer.segment;
        let call = guarded(|| {
            segment.finished.store(now(), Relaxed);
            connections::record(segment);
            crate::preload::nccl::note_if_too_old();
            self.uncounted_call()
        })?;
        // It runs the callbacks of `MPI_COMM_SELF`, whose calls are the program's own.
        self.thread.outermost.set(0);
        Some(self.shown_as(&call).0)
    }
}
