//! Sends, receives and probes.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::call::Intercepted;
use super::communicators::Communicator;
use super::library::{Datatype, Status, Words};
use super::memo::Description;
use super::messages::{self, Message, Route};
use super::sizes::Arguments;
use super::watch::Watch;
use crate::calls::{Form, Operation, RowKey, Size};
use crate::events::{Channel, Need, Ticket};
use crate::preload::process::guarded;
use crate::segment::Call;

/// Every MPI sends less than this without waiting for the receiver.
const ALWAYS_EAGER: u64 = 4096;

/// Where a function has its arguments. A peer's tag follows it.
#[derive(Clone, Copy)]
pub struct Places {
    destination: Option<usize>,
    source: Option<usize>,
    communicator: usize,
    /// Or the request, in a form that has one.
    pub status: usize,
}

#[inline]
pub fn places(operation: Operation) -> Places {
    use Operation as O;
    let (destination, source, communicator, status) = match operation {
        O::Recv => (None, Some(3), 5, 6),
        O::Sendrecv => (Some(3), Some(8), 10, 11),
        O::SendrecvReplace => (Some(3), Some(5), 7, 8),
        O::Probe => (None, Some(0), 2, 3),
        O::Mprobe | O::Iprobe => (None, Some(0), 2, 4),
        O::Improbe => (None, Some(0), 2, 5),
        _ => (Some(3), None, 5, 6),
    };
    Places { destination, source, communicator, status }
}

impl Intercepted<'_> {
    #[inline]
    fn need(&self, communicator: &Communicator, is_send: bool, index: usize, call: &Call) -> Need {
        let (place, tag) = (self.words[index] as c_int, self.words[index + 1] as c_int);
        let channel = messages::channel(communicator, is_send, place, tag);
        let is_from_any = place == self.watch.library.conventions.any_source;
        Need {
            ticket: Ticket { channel: channel.map_or(0, Channel::pack), number: 0 },
            row: call.row,
            detail: tag,
            needs_receiver: is_send && (call.bytes >= ALWAYS_EAGER || self.export.operation == Operation::Ssend),
            is_wildcard: !is_send && (is_from_any || (tag < 0 && channel.is_some())),
        }
    }

    /// A receive's size is that of its buffer. An exchange has the size of its send.
    fn describe_exchange(&self, key: RowKey) -> Option<Description> {
        let Self { watch: Watch { library, writer, communicators, messages, .. }, thread, export, words, .. } = *self;
        let places = places(export.operation);
        let handle = library.handle(words[places.communicator]);
        let communicator = communicators.get(handle, &thread.communicator)?;
        let (mut key, mut is_lasting) = (RowKey { group: communicator.group, ..key }, communicator.is_tracked);
        if export.operation < Operation::Probe {
            let count = Arguments { library, words, has_big_counts: export.has_big_counts }.count(1);
            let datatype = if count > 0 { library.datatype(words[2], &thread.types) } else { Datatype::default() };
            (key.size, key.dtype) = (Size::Exact(count.saturating_mul(datatype.bytes)), datatype.number);
            // An exchange has more arguments than a question holds.
            is_lasting &= export.operation <= Operation::Recv && (count == 0 || datatype.number != 0);
        }
        let call = writer.call(key, communicator.rank_in_job(words[places.destination.or(places.source)?] as c_int));
        let route = |index: Option<usize>, is_send| {
            index.map(|index| messages.route(self.need(&communicator, is_send, index, &call)))
        };
        let (send, receive) =
            (route(places.destination, true).unwrap_or_default(), route(places.source, false).unwrap_or_default());
        Some(Description { communicator: handle, send, receive, is_lasting, ..Description::of(key, call) })
    }

    #[inline(always)]
    pub fn described_exchange(&self) -> Option<&Description> {
        let words = self.words;
        let is_probe = self.export.operation >= Operation::Probe;
        let arguments = if is_probe {
            [words[0], words[1], words[2], 0, 0]
        } else {
            [words[1], words[2], words[3], words[4], words[5]]
        };
        self.described(arguments, |key| self.describe_exchange(key))
    }

    /// The arguments, with room for a status where the program ignores it.
    #[inline]
    pub fn with_status(&self, index: usize, room: *mut Status) -> Words {
        let mut words = *self.words;
        if words[index] == self.watch.library.conventions.ignored_status {
            words[index] = room as usize;
        }
        words
    }

    /// What a wildcard turned out to be.
    ///
    /// # Safety
    /// A call must have filled in the status of this index.
    pub unsafe fn matched(
        &self,
        wildcard: Need,
        communicator: Option<Communicator>,
        statuses: usize,
        index: usize,
    ) -> Route {
        // SAFETY: the caller's promise.
        let status = unsafe { self.watch.library.conventions.read_status(statuses, index) };
        let (mut need, found) =
            (Need { ticket: Ticket::default(), is_wildcard: false, ..wildcard }, communicator.zip(status));
        if let Some((communicator, [source, tag])) = found {
            (need.ticket.channel, need.detail) =
                (messages::channel(&communicator, false, source, tag).map_or(0, Channel::pack), tag);
        }
        self.watch.messages.route(need)
    }

    /// Numbers what a receive or a probe has found, if that was not known before the call.
    ///
    /// # Safety
    /// The call must have succeeded with these arguments, which have a status if it is a wildcard.
    pub unsafe fn found(&self, exchange: &Description, words: &Words, now: u64) -> Need {
        let (Watch { communicators, messages, timeline, .. }, operation) = (self.watch, self.export.operation);
        let mut route = exchange.receive;
        if route.need.is_wildcard {
            let communicator = communicators.get(exchange.communicator, &self.thread.communicator);
            // SAFETY: the caller's promise.
            route = unsafe { self.matched(route.need, communicator, words[places(operation).status], 0) };
        }
        if matches!(operation, Operation::Probe | Operation::Iprobe) {
            route.next()
        } else {
            messages.begin(&route, timeline, now)
        }
    }

    #[inline(never)]
    pub fn exchange(&self) -> Option<c_int> {
        let Self { watch: Watch { library, writer, messages, timeline, .. }, export, .. } = *self;
        let exchange = guarded(|| self.described_exchange())??;
        if export.form == Form::Persistent {
            return Some(self.make_persistent(exchange));
        }
        let (call, is_blocking, last) =
            (&exchange.call, export.form == Form::Blocking, places(export.operation).status);
        let entry = guarded(|| self.enter(call))?;
        // None of these steps can panic, and passing their results through a guard would copy them.
        writer.count(call);
        let send = messages.begin(&exchange.send, timeline, entry.began);
        let is_probe = export.operation == Operation::Probe;
        let mut receive =
            if is_probe { exchange.receive.next() } else { messages.begin(&exchange.receive, timeline, entry.began) };
        if let Some(cell) = entry.cell.filter(|_| is_blocking) {
            cell.messages[0].set(send);
            cell.messages[1].set(receive);
        }
        let (mut status, with_status) = (MaybeUninit::uninit(), &mut MaybeUninit::uninit());
        let words = if is_blocking && receive.is_wildcard {
            with_status.write(self.with_status(last, status.as_mut_ptr()))
        } else {
            self.words
        };
        let (code, ended) = self.make(entry, words);
        guarded(|| {
            writer.add_time(call, ended - entry.began, 1);
            let instants = timeline.pass(ended);
            if code != 0 {
                // A blocking receive that fails has mostly met a message that was too long, and has taken it.
                messages.withdraw(if is_blocking || export.operation.sends() { send } else { receive });
            } else if !is_blocking {
                // SAFETY: the call has written its request there.
                let request = unsafe { library.handle_at(words[last], 0) };
                messages.remember(
                    request,
                    if export.operation.sends() { send } else { receive },
                    exchange.communicator,
                );
            } else if receive.is_wildcard {
                // SAFETY: it has succeeded with a status.
                receive = unsafe { self.found(exchange, words, ended) };
            }
            if code == 0 {
                messages.count(&exchange.send, call.bytes);
            }
            if let Some(instants) = instants {
                self.describe(
                    instants,
                    call.row,
                    (entry.began, ended),
                    [send, receive].into_iter().filter(|_| is_blocking),
                );
            }
        });
        Some(code)
    }

    #[cold]
    fn make_persistent(&self, exchange: &Description) -> c_int {
        let code = self.forward(self.words);
        guarded(|| {
            let route = if self.export.operation.sends() { exchange.send } else { exchange.receive };
            let message = Message { route, communicator: exchange.communicator };
            // SAFETY: a call that succeeds has written its request there.
            let request = (code == 0).then(|| unsafe { self.watch.library.handle_at(self.words[6], 0) });
            request.inspect(|&request| self.watch.messages.add_persistent(request, message, exchange.call));
        });
        code
    }
}
