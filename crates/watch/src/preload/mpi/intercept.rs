//! Where every MPI call enters the library, and the calls that are not timed.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use super::call::Intercepted;
use super::forward::Export;
use super::library::Words;
use super::watch::{InCall, Thread, WATCH, Watch};
use crate::calls::{Class, Operation};
use crate::preload::connections;
use crate::preload::process::{self, guarded};
use crate::preload::sites::Frame;
use crate::segment::note;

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
    let thread = Thread::this();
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
            Class::Joint => self.joint(),
            Class::Untimed => self.untimed(),
            Class::PointToPoint if operation <= O::Mprobe => self.exchange(),
            Class::PointToPoint if operation.is_poll() => self.poll(),
            Class::PointToPoint if operation.takes_requests() => self.wait(),
            Class::PointToPoint if matches!(operation, O::Start | O::Startall) => self.start_requests(),
            Class::PointToPoint => self.timed(),
        };
        code.unwrap_or_else(|| self.forward(self.words))
    }

    #[inline(never)]
    fn untimed(&self) -> Option<c_int> {
        let Watch { library, writer, requests, messages, .. } = self.watch;
        // SAFETY: the two calls that use this are given a request's address.
        let request = || unsafe { library.handle_at(self.words[0], 0) };
        match self.export.operation {
            Operation::RequestFree if self.words[0] != 0 => guarded(|| {
                requests.free(request());
                messages.free(request());
            }),
            Operation::Cancel if self.words[0] != 0 => guarded(|| messages.cancel(request())),
            Operation::Pcontrol => guarded(|| self.control(self.words[0] as c_int)),
            Operation::Spawn => guarded(|| writer.note(note::HAS_SPAWNED)),
            Operation::Finalize => return self.finalize(),
            _ => None,
        };
        None
    }

    /// The standard gives level 0 for off and 1 for on. Other profilers give the rest meanings of their own.
    fn control(&self, level: c_int) {
        let (segment, now) = (self.watch.writer.segment, self.thread.clock.now());
        self.give_up_polling(now);
        self.end_gap(now, self.thread.row.get());
        match (level, segment.paused_since.load(Relaxed)) {
            (0, 0) => segment.paused_since.store(now, Relaxed),
            (1, since @ 1..) => {
                segment.paused_since.store(0, Relaxed);
                segment.paused.fetch_add(now.saturating_sub(since), Relaxed);
            }
            _ => {}
        }
    }

    fn finalize(&self) -> Option<c_int> {
        let segment = self.watch.writer.segment;
        let entry = guarded(|| {
            let entry = self.enter(&self.uncounted_call());
            segment.finished.store(entry.began, Relaxed);
            connections::record(segment);
            crate::preload::nccl::note_if_too_old();
            entry
        })?;
        // It runs the callbacks of `MPI_COMM_SELF`, whose calls are the program's own.
        self.thread.outermost.set(0);
        Some(self.make(entry, self.words).0)
    }
}
