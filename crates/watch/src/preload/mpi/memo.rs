//! What a thread's recent calls were found to be. A loop makes the same calls again and again, and looking up a call's
//! communicator, type and row takes longer than all else that the library does.

use std::cell::Cell;

use super::messages::Route;
use crate::calls::{Form, Operation, RowKey};
use crate::events::mix;
use crate::segment::Call;
use crate::writer::Sequence;

const ENTRIES: usize = 128;

/// All that a description follows from.
#[derive(Clone, Copy, Default)]
pub struct Question {
    /// The export's address, the site and whether profiling is off.
    pub call: usize,
    /// Of the communicators.
    pub generation: u64,
    pub arguments: [usize; 5],
}

/// What is known of a call before it is made.
#[derive(Clone, Copy)]
pub struct Description {
    pub key: RowKey,
    /// It has no place in its communicator's order yet.
    pub call: Call,
    pub communicator: usize,
    /// These two are a collective's. The source is the rank of the job that its data comes from.
    pub sequence: Option<&'static Sequence>,
    pub source: Option<u32>,
    pub send: Route,
    pub receive: Route,
    /// Whether the same question will always have this answer. A derived type's handle, for one, may be used again.
    pub is_lasting: bool,
}

/// One thread's.
pub struct Memo(Cell<Option<&'static [Entry; ENTRIES]>>);

type Entry = (Cell<Question>, Cell<Description>);

impl Description {
    pub fn of(key: RowKey, call: Call) -> Self {
        let (send, receive) = Default::default();
        Self { key, call, communicator: 0, sequence: None, source: None, send, receive, is_lasting: true }
    }
}

impl Memo {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// The description is good until the next call.
    #[inline(always)]
    pub fn recall(&self, question: Question, describe: impl FnOnce() -> Option<Description>) -> Option<&Description> {
        let [first, _, third, fourth, _] = question.arguments;
        let hash = mix((question.call ^ first << 40) as u64, (third ^ fourth << 20) as u64);
        let (asked, answer) = &self.0.get().unwrap_or_else(|| self.allocate())[hash as usize % ENTRIES];
        let known = asked.get();
        let differences =
            known.arguments.iter().zip(question.arguments).fold(0, |all, (one, other)| all | (one ^ other));
        if known.call != question.call || known.generation != question.generation || differences != 0 {
            Self::learn(asked, answer, question, describe)?;
        }
        // SAFETY: only this thread's next call changes it.
        Some(unsafe { &*answer.as_ptr() })
    }

    #[cold]
    #[inline(never)]
    fn learn(
        asked: &Cell<Question>,
        answer: &Cell<Description>,
        question: Question,
        describe: impl FnOnce() -> Option<Description>,
    ) -> Option<()> {
        let description = describe()?;
        asked.set(if description.is_lasting { question } else { Question::default() });
        answer.set(description);
        Some(())
    }

    #[cold]
    fn allocate(&self) -> &'static [(Cell<Question>, Cell<Description>); ENTRIES] {
        let blank = Description::of(RowKey::bare(Operation::Init, Form::Blocking), Call::default());
        let entries = &*Box::leak(Box::new(std::array::from_fn(|_| (Cell::default(), Cell::new(blank)))));
        self.0.set(Some(entries));
        entries
    }

    /// As the thread ends.
    pub fn free(&self) {
        if let Some(entries) = self.0.take() {
            // SAFETY: `allocate` has made it, and the thread is in no call.
            drop(unsafe { Box::from_raw(std::ptr::from_ref(entries).cast_mut()) });
        }
    }
}
