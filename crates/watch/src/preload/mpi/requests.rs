//! Follows non-blocking and persistent collectives from their start to the call that finds them finished.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::library::{Library, Words};
use crate::calls::Operation;
use crate::segment::Call;
use crate::writer::{Writer, lock, mix};

const MAX_REQUESTS: usize = 1 << 16;

/// The requests of collectives.
pub struct Requests {
    library: &'static Library,
    writer: &'static Writer,
    /// Several can have one handle, where MPI finished them on the spot.
    by_handle: Mutex<HashMap<usize, VecDeque<Request>, BuildHasherDefault<HandleHasher>>>,
    running: AtomicUsize,
}

struct Request {
    call: Call,
    is_persistent: bool,
    /// `None` while a persistent one rests.
    started: Option<u64>,
}

#[derive(Default)]
struct HandleHasher(u64);

impl Hasher for HandleHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a handle is one word");
    }

    fn write_usize(&mut self, handle: usize) {
        self.0 = mix(handle as u64, 0);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// The requests of a wait or a test that has a running collective among them.
pub struct Awaited {
    /// A copy, since the call sets the handles of finished requests to null.
    handles: Vec<usize>,
    pub first: Call,
}

/// The address and length of a call's requests.
fn requests_of(operation: Operation, words: &Words) -> (usize, usize) {
    let has_one = matches!(operation, Operation::Wait | Operation::Test | Operation::Start);
    let (array, length) = if has_one { (words[0], 1) } else { (words[1], (words[0] as c_int).max(0) as usize) };
    (array, if array == 0 { 0 } else { length })
}

/// The places of the requests that a call has finished, among so many.
///
/// # Safety
/// The call must have succeeded with these arguments.
unsafe fn finished_places(operation: Operation, words: &Words, length: usize) -> Vec<usize> {
    // SAFETY: each of these is an integer that the call has written.
    let answer = |argument: usize, place: usize| unsafe { *(words[argument] as *const c_int).add(place) };
    match operation {
        Operation::Test if answer(1, 0) == 0 => Vec::new(),
        Operation::Testall if answer(2, 0) == 0 => Vec::new(),
        Operation::Waitany | Operation::Testany => Vec::from_iter(usize::try_from(answer(2, 0))),
        Operation::Waitsome | Operation::Testsome => {
            (0..answer(2, 0)).map(|place| answer(3, place as usize) as usize).collect()
        }
        _ => (0..length).collect(),
    }
}

impl Requests {
    pub fn new(library: &'static Library, writer: &'static Writer) -> Self {
        Self { library, writer, by_handle: Mutex::default(), running: AtomicUsize::new(0) }
    }

    /// A persistent one has not `started` yet.
    pub fn add(&self, handle: usize, call: Call, started: Option<u64>) {
        let mut all = lock(&self.by_handle);
        if all.len().max(self.running.load(Relaxed)) >= MAX_REQUESTS {
            return self.writer.note_dropped_detail();
        }
        all.entry(handle).or_default().push_back(Request { call, is_persistent: started.is_none(), started });
        self.running.fetch_add(started.is_some().into(), Relaxed);
    }

    pub fn free(&self, handle: usize) {
        let freed = lock(&self.by_handle).remove(&handle).unwrap_or_default();
        self.running.fetch_sub(freed.iter().filter(|request| request.started.is_some()).count(), Relaxed);
    }

    /// Counts the collectives among the requests of `MPI_Start` or `MPI_Startall`, and returns them.
    ///
    /// # Safety
    /// These must be that call's arguments.
    pub unsafe fn start(&self, operation: Operation, words: &Words, now: u64) -> Vec<Call> {
        let ((array, length), mut all) = (requests_of(operation, words), lock(&self.by_handle));
        let start = |index| {
            // SAFETY: the caller's promise.
            let handle = unsafe { self.library.handle_at(array, index) };
            let request = all.get_mut(&handle)?.iter_mut().find(|request| request.started.is_none())?;
            request.started = Some(now);
            self.running.fetch_add(1, Relaxed);
            self.writer.count(&request.call);
            Some(request.call)
        };
        (0..length).filter_map(start).collect()
    }

    /// Ask before the call.
    ///
    /// # Safety
    /// These must be the arguments of a wait or a test.
    #[inline]
    pub unsafe fn awaited(&self, operation: Operation, words: &Words) -> Option<Awaited> {
        if self.running.load(Relaxed) == 0 {
            return None;
        }
        let ((array, length), all) = (requests_of(operation, words), lock(&self.by_handle));
        // SAFETY: the caller's promise.
        let handles = (0..length).map(|index| unsafe { self.library.handle_at(array, index) });
        let first =
            handles.clone().find_map(|handle| all.get(&handle)?.iter().find(|request| request.started.is_some()))?;
        Some(Awaited { first: first.call, handles: handles.collect() })
    }

    /// Returns the collectives that the call has finished. A call that failed finishes all.
    ///
    /// # Safety
    /// These must be the arguments that `awaited` was given, and the code that the call returned.
    pub unsafe fn finish(
        &self,
        awaited: &Awaited,
        operation: Operation,
        words: &Words,
        code: c_int,
        now: u64,
    ) -> Vec<Call> {
        let length = awaited.handles.len();
        // SAFETY: the caller's promise.
        let finished = (code == 0).then(|| unsafe { finished_places(operation, words, length) });
        let places = finished.unwrap_or_else(|| (0..length).collect());
        let mut all = lock(&self.by_handle);
        let retire = |place: usize| {
            let handle = awaited.handles.get(place)?;
            let alike = all.get_mut(handle)?;
            let index = alike.iter().position(|request| request.started.is_some())?;
            let (call, started) = (alike[index].call, alike[index].started.take()?);
            if !alike[index].is_persistent {
                alike.remove(index);
            }
            if alike.is_empty() {
                all.remove(handle);
            }
            self.running.fetch_sub(1, Relaxed);
            self.writer.add(&self.writer.segment.rows[usize::from(call.row)].in_flight, now.saturating_sub(started));
            self.writer.add_time(&call, 0, 1);
            Some(call)
        };
        places.into_iter().filter_map(retire).collect()
    }
}
