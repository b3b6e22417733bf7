//! The calls that start requests, wait for them and test them, and the probes that return at once.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use super::call::Intercepted;
use super::library::{Status, Words};
use super::memo::Description;
use super::point_to_point::places;
use super::streak::{Quick, Streak};
use super::watch::Watch;
use crate::calls::Operation;
use crate::events::Need;
use crate::preload::process::guarded;
use crate::segment::{Call, Pending, Progress, ThreadCell};

/// A copy of a call's requests, since it sets the handles of those that finish to null.
pub struct Handles {
    cell: Option<&'static ThreadCell>,
    /// Those that the cell has no room for.
    others: Vec<usize>,
    length: usize,
}

/// Room for the statuses that a program ignores.
struct Statuses {
    one: MaybeUninit<Status>,
    many: Vec<Status>,
}

/// The address and length of a call's requests.
#[inline]
pub fn requests_of(operation: Operation, words: &[usize]) -> (usize, usize) {
    let has_one = matches!(operation, Operation::Wait | Operation::Test | Operation::Start);
    let (array, length) = if has_one { (words[0], 1) } else { (words[1], (words[0] as c_int).max(0) as usize) };
    (array, if array == 0 { 0 } else { length })
}

/// The argument that takes a call's statuses, and whether it has one for each request.
#[inline]
pub fn statuses_of(operation: Operation) -> (usize, bool) {
    use Operation as O;
    match operation {
        O::Wait => (1, false),
        O::Test => (2, false),
        O::Waitany => (3, false),
        O::Testany => (4, false),
        O::Waitall => (2, true),
        O::Testall => (3, true),
        O::Waitsome | O::Testsome => (4, true),
        _ => (places(operation).status, false),
    }
}

/// Whether a poll has found something.
///
/// # Safety
/// The poll must have succeeded with these arguments.
#[inline]
pub unsafe fn has_found(operation: Operation, words: &[usize]) -> bool {
    // SAFETY: each of these is an integer that the call has written.
    let answer = |argument: usize| unsafe { *(words[argument] as *const c_int) };
    match operation {
        Operation::Test => answer(1) != 0,
        Operation::Testany => answer(3) != 0 && answer(2) >= 0,
        Operation::Testall | Operation::Testsome => answer(2) > 0,
        _ => answer(3) != 0,
    }
}

impl Handles {
    /// Those that a quick poll has copied.
    pub fn in_cell(cell: &'static ThreadCell) -> Self {
        Self { cell: Some(cell), others: Vec::new(), length: cell.request_count.load(Relaxed) as usize }
    }

    #[inline]
    fn get(&self, place: usize) -> Option<usize> {
        let kept = self.cell.map_or(&[][..], |cell| &cell.requests[..self.length.min(cell.requests.len())]);
        kept.get(place).map(|word| word.load(Relaxed) as usize).or_else(|| self.others.get(place - kept.len()).copied())
    }

    fn all(&self) -> impl Iterator<Item = usize> {
        (0..self.length).filter_map(|place| self.get(place))
    }

    /// The requests that the call has finished, each with the index of its status. A call that failed finishes all.
    ///
    /// # Safety
    /// These must be the call's arguments and its code, and a poll must have found something.
    unsafe fn finished(
        &self,
        operation: Operation,
        words: &Words,
        code: c_int,
    ) -> impl Iterator<Item = (usize, usize)> {
        // SAFETY: each of these is an integer that the call has written.
        let answer = |argument: usize, index: usize| unsafe { *(words[argument] as *const c_int).add(index) };
        let (count, list) = match operation {
            _ if code != 0 => (self.length, None),
            Operation::Waitany | Operation::Testany => (1, Some(2)),
            Operation::Waitsome | Operation::Testsome => (answer(2, 0).max(0) as usize, Some(3)),
            _ => (self.length, None),
        };
        let place = move |index| list.map_or(Some(index), |list| usize::try_from(answer(list, index)).ok());
        (0..count).filter_map(move |index| Some((self.get(place(index)?)?, index)))
    }
}

impl Statuses {
    #[inline]
    fn new() -> Self {
        Self { one: MaybeUninit::uninit(), many: Vec::new() }
    }
}

impl Intercepted<'_> {
    /// Counts each of the persistent requests at the call that made it.
    #[inline(never)]
    pub fn start_requests(&self) -> Option<c_int> {
        let Watch { library, writer, requests, messages, timeline, .. } = self.watch;
        let (array, length) = requests_of(self.export.operation, self.words);
        // SAFETY: the call reads these requests.
        let handles = (0..length).map(|index| unsafe { library.handle_at(array, index) });
        let (collectives, own, entry) = guarded(|| {
            let now = self.thread.clock.now();
            let collectives: Vec<Call> = handles.clone().filter_map(|handle| requests.start(handle, now)).collect();
            let own = collectives.is_empty().then(|| self.uncounted_call()).inspect(|call| writer.count(call));
            let entry = self.enter(own.as_ref().unwrap_or_else(|| &collectives[0]));
            for (handle, (message, call)) in handles.filter_map(|handle| Some((handle, messages.persistent(handle)?))) {
                writer.count(&call);
                writer.add_time(&call, 0, 1);
                messages.count(&message.route, call.bytes);
                messages.remember(handle, messages.begin(&message.route, timeline, entry.began), message.communicator);
            }
            (collectives, own, entry)
        })?;
        let (code, ended) = self.make(entry, self.words);
        guarded(|| {
            own.inspect(|call| writer.add_time(call, ended - entry.began, 1));
            self.share_time(&collectives, ended - entry.began);
            self.leave(self.thread.row.get(), entry.began, ended, || None);
        });
        Some(code)
    }

    fn share_time(&self, calls: &[Call], time: u64) {
        for call in calls {
            self.watch.writer.add_time(call, time / calls.len() as u64, 0);
        }
    }

    #[inline(always)]
    fn copy_handles(&self) -> Handles {
        let (library, cell) = (self.watch.library, self.thread.current(self.watch.writer));
        let (array, length) = requests_of(self.export.operation, self.words);
        // SAFETY: the call reads these requests.
        let mut handles = (0..length).map(|index| unsafe { library.handle_at(array, index) });
        if let Some(cell) = cell {
            cell.requests.iter().zip(&mut handles).for_each(|(word, handle)| word.store(handle as u64, Relaxed));
            cell.request_count.store(length as u64, Relaxed);
        }
        Handles { cell, others: if handles.len() == 0 { Vec::new() } else { handles.collect() }, length }
    }

    /// The arguments with room for statuses, where a wildcard may need one.
    #[inline(always)]
    fn with_statuses(&self, room: &mut Statuses, length: usize) -> Option<Words> {
        let (index, has_many) = statuses_of(self.export.operation);
        let is_ignored = self.words[index] == self.watch.library.conventions.ignored_status;
        if !is_ignored || (self.export.operation.takes_requests() && !self.watch.messages.has_wildcards()) {
            return None;
        }
        if has_many && length > 1 {
            room.many = vec![Status::default(); length];
            return Some(self.with_status(index, room.many.as_mut_ptr()));
        }
        Some(self.with_status(index, room.one.as_mut_ptr()))
    }

    /// The running collective among the requests, if there is one.
    #[inline]
    fn collective_among(&self, handles: &Handles) -> Option<Call> {
        self.watch.requests.is_any_running().then(|| self.watch.requests.first_running(handles.all())).flatten()
    }

    /// Numbers the wildcards that the call has finished, and returns the collectives.
    ///
    /// # Safety
    /// As for `Handles::finished`.
    #[inline(always)]
    unsafe fn finish(&self, handles: &Handles, words: &Words, code: c_int, now: u64) -> Vec<Call> {
        let (Watch { writer, communicators, requests, messages, timeline, .. }, operation) =
            (self.watch, self.export.operation);
        // SAFETY: the caller's promise.
        let finished = || unsafe { handles.finished(operation, words, code) };
        if messages.has_wildcards() && code == 0 {
            for (handle, index) in finished() {
                let Some(request) = writer.segment.request(handle as u64).filter(|request| request.need().is_wildcard)
                else {
                    continue;
                };
                let communicator = communicators.known(request.communicator.load(Relaxed) as usize);
                // SAFETY: the call has filled in the status of each request that it finished.
                let route =
                    unsafe { self.matched(request.need(), communicator, words[statuses_of(operation).0], index) };
                messages.settle(request, messages.begin(&route, timeline, now));
            }
        }
        if requests.is_any_running() { requests.finish(finished().map(|(handle, _)| handle), now) } else { Vec::new() }
    }

    /// # Safety
    /// As for `Handles::finished`.
    unsafe fn needs(&self, handles: &Handles, words: &Words, code: c_int) -> impl Iterator<Item = Need> {
        // SAFETY: the caller's promise.
        let finished = unsafe { handles.finished(self.export.operation, words, code) };
        finished.filter_map(|(handle, _)| self.watch.writer.segment.request(handle as u64)).map(Pending::need)
    }

    /// The time goes to the collectives that the call finished, if there are any.
    #[inline(never)]
    pub fn wait(&self) -> Option<c_int> {
        let (writer, mut room) = (self.watch.writer, Statuses::new());
        let (handles, mut call) = (self.copy_handles(), Call::default());
        let collective = guarded(|| {
            let collective = self.collective_among(&handles);
            call = collective.unwrap_or_else(|| self.uncounted_call());
            collective.is_some()
        })?;
        if !collective {
            writer.count(&call);
        }
        let entry = guarded(|| self.enter(&call))?;
        let with_statuses = self.with_statuses(&mut room, handles.length);
        let words = with_statuses.as_ref().unwrap_or(self.words);
        let (code, ended) = self.make(entry, words);
        // SAFETY: these are the call's arguments and its code.
        guarded(|| unsafe {
            let instants = self.watch.timeline.pass(ended);
            let finished = self.finish(&handles, words, code, ended);
            if finished.is_empty() {
                let own = if collective { self.uncounted_call() } else { call };
                if collective {
                    writer.count(&own);
                }
                writer.add_time(&own, ended - entry.began, 1);
            }
            self.share_time(&finished, ended - entry.began);
            if let Some(instants) = instants {
                self.describe(instants, call.row, (entry.began, ended), self.needs(&handles, words, code));
            }
        });
        Some(code)
    }

    /// A poll that is timed. The time of a streak goes to the collective that it asks about, if there is one.
    #[inline(never)]
    pub fn poll(&self) -> Option<c_int> {
        let (Watch { library, writer, messages, .. }, operation) = (self.watch, self.export.operation);
        let mut room = Statuses::new();
        let (call, probe, handles) = guarded(|| {
            if operation.takes_requests() {
                return Some((self.uncounted_call(), None, self.copy_handles()));
            }
            let (probe, cell) = (self.described_exchange()?, self.thread.current(writer));
            cell.inspect(|cell| cell.messages[1].set(probe.receive.next()));
            Some((probe.call, Some(probe), Handles { cell, others: Vec::new(), length: 0 }))
        })??;
        let (streak, is_new, began) = guarded(|| {
            writer.count(&call);
            let began = self.thread.clock.now();
            let running = self.end_run(began, true);
            let streak = running.unwrap_or_else(|| {
                let call = self.collective_among(&handles).unwrap_or(call);
                self.end_gap(began, call.row);
                Streak { call, began, instants: None }
            });
            (streak, running.is_none(), began)
        })?;
        let with_statuses = self.with_statuses(&mut room, handles.length);
        let words = with_statuses.as_ref().unwrap_or(self.words);
        let code = self.forward(words);
        // SAFETY: these are the call's arguments and its code.
        guarded(|| unsafe {
            let ended = self.thread.clock.now().max(began);
            let streak = self.lengthen(streak, began, ended);
            writer.add_time(&call, 0, 1);
            let progress = if is_new { Progress::Left(ended) } else { Progress::Polled(ended) };
            handles.cell.inspect(|cell| cell.call.write(&streak.call, progress));
            if self.is_success(&handles, words, code) {
                return self.succeed(Some(streak), &handles, probe, words, code, ended);
            }
            let quick = handles.cell.map(|cell| Quick {
                cell,
                has_short_handles: library.has_short_handles,
                has_wildcards: messages.has_wildcards(),
                ignored_status: library.conventions.ignored_status,
            });
            self.thread.polling.begin_run(streak, call, ended - began, ended, quick);
        });
        Some(code)
    }

    /// A loop may go on testing a request that has long finished, beside the one that it waits for.
    ///
    /// # Safety
    /// These must be a poll's arguments and its code.
    unsafe fn is_success(&self, handles: &Handles, words: &Words, code: c_int) -> bool {
        let operation = self.export.operation;
        let is_null =
            operation == Operation::Test && handles.get(0) == Some(self.watch.library.conventions.null_request);
        // SAFETY: the caller's promise.
        code != 0 || (!is_null && unsafe { has_found(operation, words) })
    }

    /// For a quick poll that has found something, or failed.
    ///
    /// # Safety
    /// This must be that poll, with its code.
    pub unsafe fn after_quick_poll(&self, handles: &Handles, code: c_int) {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.is_success(handles, self.words, code) {
                return;
            }
            let probe = if self.export.operation.takes_requests() { None } else { self.described_exchange() };
            let now = self.thread.clock.now();
            let streak = self.end_run(now, true);
            if streak.is_none() {
                self.end_gap(now, self.thread.row.get());
            }
            self.succeed(streak, handles, probe, self.words, code, now);
        }
    }

    /// # Safety
    /// These must be the arguments and the code of a poll that has found something, or failed.
    unsafe fn succeed(
        &self,
        streak: Option<Streak>,
        handles: &Handles,
        probe: Option<&Description>,
        words: &Words,
        code: c_int,
        now: u64,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.export.operation.takes_requests() {
                self.finish(handles, words, code, now);
                streak.inspect(|&streak| self.end_streak(streak, now, self.needs(handles, words, code)));
            } else {
                let need = probe.filter(|_| code == 0).map(|probe| self.found(probe, words, now));
                streak.inspect(|&streak| self.end_streak(streak, now, need));
            }
        }
    }
}
