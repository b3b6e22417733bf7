//! The calls that all members of a communicator make.

use std::ffi::c_int;

use super::call::{Entry, Intercepted};
use super::memo::Description;
use super::sizes::{self, Arguments, Payload};
use super::watch::Watch;
use crate::calls::{Form, Operation, RowKey};
use crate::events::{Channel, Need, Ticket};
use crate::preload::connections;
use crate::preload::process::guarded;
use crate::segment::Call;
use crate::writer::{Sequence, Writer};

/// By this collective, MPI has connected the ranks. `MPI_Finalize` looks again.
const CONNECTIONS_AT: u64 = 64;

/// Takes a collective out of its communicator's order, if it ends in an error or an exception.
struct WithdrawnOnFailure<'a>(&'a Writer, u64, &'a Sequence);

impl Drop for WithdrawnOnFailure<'_> {
    fn drop(&mut self) {
        self.0.withdraw(self.1, self.2);
    }
}

/// Which argument has a joint call's communicator, window or file, and which gets the handle that it makes.
fn handle_indices(operation: Operation) -> (usize, Option<usize>) {
    use Operation as O;
    match operation {
        O::CommDup | O::CommIdup => (0, Some(1)),
        O::CommDupWithInfo | O::CommCreate | O::CartSub | O::IntercommMerge => (0, Some(2)),
        O::CommSplit | O::CommCreateGroup => (0, Some(3)),
        O::CommSplitType | O::FileOpen => (0, Some(4)),
        O::CartCreate | O::GraphCreate => (0, Some(5)),
        O::DistGraphCreate => (0, Some(8)),
        O::DistGraphCreateAdjacent => (0, Some(9)),
        O::WinCreate => (4, Some(5)),
        O::WinAllocate | O::WinAllocateShared => (3, Some(5)),
        O::WinCreateDynamic => (1, Some(2)),
        O::WinFence => (1, None),
        _ => (0, None),
    }
}

/// `source` is the rank of the job that its data comes from.
#[inline(always)]
fn need_of(call: &Call, source: Option<u32>) -> Need {
    let channel = if call.communicator == 0 { 0 } else { Channel::of_communicator(call.communicator).pack() };
    let (ticket, detail) = (Ticket { channel, number: call.number as u32 }, source.map_or(-1, |rank| rank as i32));
    Need { ticket, row: call.row, detail, ..Need::default() }
}

impl Intercepted<'_> {
    #[inline(always)]
    fn join(&self, call: &Call, sequence: &Sequence) -> Entry {
        let entry = self.enter(call);
        if call.communicator != 0 {
            self.watch.timeline.begin(&sequence.lane, need_of(call, None).ticket, entry.began);
        }
        entry
    }

    fn describe_collective(&self, key: RowKey) -> Option<Description> {
        let Self { watch: Watch { library, writer, communicators, .. }, thread, export, words, .. } = *self;
        let handle = library.handle(words[sizes::communicator_index(export.operation)]);
        let communicator = communicators.get(handle, &thread.communicator)?;
        let arguments = Arguments { library, words, has_big_counts: export.has_big_counts };
        let Payload { size, dtype, op, is_predefined, root } = if communicator.is_inter {
            Payload::UNKNOWN
        } else {
            // SAFETY: these are the collective's arguments, on that communicator.
            unsafe { arguments.payload(export.operation, communicator.rank, communicator.ranks, &thread.types) }
        };
        let key = RowKey { size, dtype, op, is_predefined, group: communicator.group, ..key };
        let source = root.filter(|_| export.operation.starts_at_the_root());
        // The others have more arguments than a question holds, or arrays among them.
        let is_plain = export.operation == Operation::Barrier || (export.operation <= Operation::Exscan && dtype != 0);
        Some(Description {
            communicator: handle,
            sequence: Some(communicator.sequence),
            source: source.and_then(|root| communicator.rank_in_job(root as i32)),
            is_lasting: is_plain && communicator.is_tracked,
            ..Description::of(key, writer.call(key, root))
        })
    }

    #[inline(never)]
    pub fn collective(&self) -> Option<c_int> {
        let Self { watch: Watch { library, writer, requests, messages, .. }, export, words, .. } = *self;
        let arguments = match export.operation {
            Operation::Barrier => [words[0], 0, 0, 0, 0],
            Operation::Bcast => [words[1], words[2], words[3], words[4], 0],
            Operation::Reduce => [words[2], words[3], words[4], words[5], words[6]],
            _ => [words[2], words[3], words[4], words[5], 0],
        };
        let description = guarded(|| self.described(arguments, |key| self.describe_collective(key)))??;
        let (key, source, sequence) = (description.key, description.source, description.sequence?);
        // None of these steps can panic, and passing their results through a guard would copy them.
        let call = writer.join(description.call, key, sequence);
        let refusal = WithdrawnOnFailure(writer, call.number, sequence);
        let (is_blocking, is_persistent) = (export.form == Form::Blocking, export.form == Form::Persistent);
        if !is_persistent {
            writer.count(&call);
        }
        if call.number == CONNECTIONS_AT && description.communicator == library.world {
            guarded(|| connections::record(writer.segment));
        }
        let entry = guarded(|| self.join(&call, sequence))?;
        let (code, ended) = self.make(entry, words);
        guarded(|| {
            let took = ended - entry.began;
            writer.add_time(&call, took, is_blocking.into());
            self.leave(call.row, entry.began, ended, || is_blocking.then(|| need_of(&call, source)));
            if code != 0 {
                return;
            }
            std::mem::forget(refusal);
            writer.sample(&call, key, is_blocking.then_some(took), ended);
            if !is_blocking {
                // SAFETY: the call has written its request there.
                let request =
                    unsafe { library.handle_at(words[sizes::request_index(export.operation, export.form)], 0) };
                // Persistent calls may be started in any order, so a start has no place in the communicator's sequence.
                let (call, started) =
                    if is_persistent { (Call { communicator: 0, ..call }, None) } else { (call, Some(entry.began)) };
                requests.add(request, call, started);
                messages.remember(request, need_of(&call, source), 0);
            }
        });
        Some(code)
    }

    #[inline(never)]
    pub fn joint(&self) -> Option<c_int> {
        let Self { watch: Watch { library, writer, communicators, .. }, thread, export, words, .. } = *self;
        let (operation, (given, made)) = (export.operation, handle_indices(export.operation));
        // Only the new communicator's members call this one.
        let is_of_some = operation == Operation::CommCreateGroup;
        let find = || match operation {
            _ if made.is_some() => communicators.get(library.handle(words[given]), &thread.communicator),
            Operation::WinFree | Operation::FileClose => {
                // SAFETY: these two are given the handle's address.
                let handle = (words[0] != 0).then(|| unsafe { library.handle_at(words[0], 0) })?;
                communicators.known(handle)
            }
            _ => communicators.known(library.handle(words[given])),
        };
        let Some(parent) = guarded(find)? else { return self.timed() };
        let (key, call, entry) = guarded(|| {
            let describe = |key| {
                let key = RowKey { group: parent.group, ..key };
                Some(Description::of(key, writer.call(key, None)))
            };
            let &Description { key, call, .. } = self.described([parent.group.into(), 1, 0, 0, 0], describe)?;
            let call = if is_of_some { call } else { writer.join(call, key, parent.sequence) };
            writer.count(&call);
            if matches!(operation, Operation::WinFree | Operation::FileClose) {
                // SAFETY: as above.
                communicators.forget(unsafe { library.handle_at(words[0], 0) });
            }
            Some((key, call, self.join(&call, parent.sequence)))
        })??;
        let (code, ended) = self.make(entry, words);
        guarded(|| {
            writer.add_time(&call, ended - entry.began, 1);
            self.leave(call.row, entry.began, ended, || [need_of(&call, None)]);
            writer.sample(&call, key, None, ended);
            if let Some(index) = made.filter(|_| code == 0) {
                // SAFETY: the call has written its result there.
                let new = unsafe { library.handle_at(words[index], 0) };
                let tag = if is_of_some { (words[2] as u32).into() } else { 0 };
                communicators.note_new(new, operation, parent, &call, tag);
            }
        });
        Some(code)
    }
}
