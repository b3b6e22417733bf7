//! One call that the program is making, and the steps that all kinds of call share.
//!
//! The library's own work is done before and after the real call, each part guarded against panics. The real call is
//! outside those guards, so that an exception from the program's error handler passes through.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use super::forward::Export;
use super::library::Words;
use super::memo::{Description, Question};
use super::streak::Streak;
use super::watch::{Thread, Watch};
use crate::calls::RowKey;
use crate::events::{Instants, Need, What};
use crate::preload::clock::now;
use crate::preload::process::guarded;
use crate::preload::sites::Frame;
use crate::segment::{Call, Progress, ThreadCell};

/// Its methods rely on `words` being the arguments of `export`. Where one returns `None`, the call has not been made yet.
pub struct Intercepted<'a> {
    pub watch: &'a Watch,
    pub thread: &'a Thread,
    pub export: &'a Export,
    pub words: &'a Words,
    pub caller: Frame,
}

/// A call that the thread is shown to be in.
#[derive(Clone, Copy)]
pub struct Entry {
    pub cell: Option<&'static ThreadCell>,
    pub began: u64,
}

/// Shows that the thread has left a call, if an exception passes.
struct LeftOnUnwind(Option<&'static ThreadCell>);

impl Drop for LeftOnUnwind {
    fn drop(&mut self) {
        self.0.inspect(|cell| cell.call.advance(Progress::Left(now())));
    }
}

impl Intercepted<'_> {
    #[inline(always)]
    pub fn forward(&self, words: &Words) -> c_int {
        // SAFETY: these are the export's arguments, at most with room for a status that the program ignores.
        unsafe { self.export.forward(words) }
    }

    /// `describe` is given a key with the site. It is only asked if the call, or one of these arguments, is new.
    #[inline(always)]
    pub fn described(
        &self,
        arguments: [usize; 5],
        describe: impl FnOnce(RowKey) -> Option<Description>,
    ) -> Option<&Description> {
        let Self { watch: Watch { writer, sites, communicators, .. }, thread, export, .. } = *self;
        let (site, is_paused) =
            (sites.of(writer, self.caller, &thread.stack), writer.segment.paused_since.load(Relaxed) != 0);
        let call = std::ptr::from_ref(export) as usize | usize::from(site) << 48 | usize::from(is_paused);
        thread.memo.recall(Question { call, generation: communicators.generation(), arguments }, || {
            let description = describe(RowKey { site, is_paused, ..RowKey::bare(export.operation, export.form) })?;
            // Each call that has lost detail is counted as such.
            Some(Description { is_lasting: description.is_lasting && writer.has_room(), ..description })
        })
    }

    #[inline(always)]
    pub fn uncounted_call(&self) -> Call {
        let describe = |key| Some(Description::of(key, self.watch.writer.call(key, None)));
        self.described([0; 5], describe).map(|description| description.call).unwrap_or_default()
    }

    /// Shows `call` as the one that this thread is in.
    #[inline(always)]
    pub fn enter(&self, call: &Call) -> Entry {
        let began = self.thread.clock.now();
        if self.thread.polling.is_running() {
            self.give_up_polling(began);
        }
        self.end_gap(began, call.row);
        let cell = self.thread.current(self.watch.writer);
        cell.inspect(|cell| cell.call.write(call, Progress::Entered(began)));
        Entry { cell, began }
    }

    /// The thread has been outside MPI until now, and begins a call of this row.
    #[inline(always)]
    pub fn end_gap(&self, now: u64, before: u16) {
        let after = self.thread.row.replace(before);
        if let Some(instants) = self.watch.timeline.pass(now) {
            self.watch.timeline.write(instants, now, |until| What::Outside { after, before, until });
        }
    }

    /// Makes the call. Returns its code, and when it ended.
    #[inline(always)]
    pub fn make(&self, entry: Entry, words: &Words) -> (c_int, u64) {
        let on_unwind = LeftOnUnwind(entry.cell);
        let code = self.forward(words);
        std::mem::forget(on_unwind);
        let ended = self.thread.clock.now().max(entry.began);
        entry.cell.inspect(|cell| cell.call.advance(Progress::Left(ended)));
        // A call from within `MPI_Finalize` is still the program's.
        let finished = &self.watch.writer.segment.finished;
        if finished.load(Relaxed) != 0 && self.thread.outermost.get() != 0 {
            finished.store(ended, Relaxed);
        }
        (code, ended)
    }

    /// Describes the instants that have passed in a call. Mostly there are none, and `needs` is not called.
    #[inline(always)]
    pub fn leave<Needs: IntoIterator<Item = Need>>(
        &self,
        row: u16,
        began: u64,
        ended: u64,
        needs: impl FnOnce() -> Needs,
    ) {
        if let Some(instants) = self.watch.timeline.pass(ended) {
            self.describe(instants, row, (began, ended), needs());
        }
    }

    #[cold]
    pub fn describe(
        &self,
        instants: Instants,
        row: u16,
        (began, ended): (u64, u64),
        needs: impl IntoIterator<Item = Need>,
    ) {
        let timeline = &self.watch.timeline;
        timeline.write(instants, ended, |until| What::Inside { row, took: ended.saturating_sub(began), until });
        for need in needs.into_iter().filter(|need| need.ticket.channel != 0 && !need.is_wildcard) {
            timeline.write(instants, ended, |_| What::Needed(need));
        }
    }

    /// Makes and counts a call of which nothing more is known.
    #[inline(never)]
    pub fn timed(&self) -> Option<c_int> {
        let (call, entry) = guarded(|| {
            let call = self.uncounted_call();
            self.watch.writer.count(&call);
            (call, self.enter(&call))
        })?;
        let (code, ended) = self.make(entry, self.words);
        guarded(|| {
            self.watch.writer.add_time(&call, ended - entry.began, 1);
            self.leave(call.row, entry.began, ended, || None);
        });
        Some(code)
    }

    /// Counts the untimed polls since the last timed one. Returns their streak, unless the thread has worked meanwhile.
    pub fn end_run(&self, now: u64, ends_in_a_poll: bool) -> Option<Streak> {
        let (writer, (run, polls, was_only_polling)) =
            (self.watch.writer, self.thread.polling.end_run(now, ends_in_a_poll)?);
        writer.add(&writer.segment.rows[usize::from(run.poll.row)].calls, polls);
        writer.add_time(&run.poll, 0, polls);
        if !was_only_polling {
            self.end_streak(run.streak, run.began, None);
            return None;
        }
        Some(self.lengthen(run.streak, run.began, now))
    }

    /// Adds the time between these two to the streak.
    pub fn lengthen(&self, mut streak: Streak, from: u64, until: u64) -> Streak {
        self.watch.writer.add_time(&streak.call, until.saturating_sub(from), 0);
        if let Some(passed) = self.watch.timeline.pass(until) {
            streak.instants =
                Some(Instants { first: streak.instants.unwrap_or(passed).first.min(passed.first), ..passed });
        }
        streak
    }

    pub fn end_streak(&self, streak: Streak, ended: u64, needs: impl IntoIterator<Item = Need>) {
        self.thread.current(self.watch.writer).inspect(|cell| cell.call.advance(Progress::Left(ended)));
        if let Some(instants) = streak.instants {
            self.describe(instants, streak.call.row, (streak.began, ended), needs);
        }
    }

    #[cold]
    pub fn give_up_polling(&self, now: u64) {
        if let Some(streak) = self.end_run(now, false) {
            self.end_streak(streak, now, None);
        }
    }
}
