//! Follows non-blocking and persistent collectives from their start to the call that finds them finished.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::events::mix;
use crate::segment::Call;
use crate::writer::{Writer, lock};

const MAX_REQUESTS: usize = 1 << 16;

/// The requests of collectives.
pub struct Requests {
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

impl Requests {
    pub fn new(writer: &'static Writer) -> Self {
        Self { writer, by_handle: Mutex::default(), running: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn is_any_running(&self) -> bool {
        self.running.load(Relaxed) > 0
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

    /// Counts a persistent collective that is being started, and returns it.
    pub fn start(&self, handle: usize, now: u64) -> Option<Call> {
        let mut all = lock(&self.by_handle);
        let request = all.get_mut(&handle)?.iter_mut().find(|request| request.started.is_none())?;
        request.started = Some(now);
        self.running.fetch_add(1, Relaxed);
        self.writer.count(&request.call);
        Some(request.call)
    }

    pub fn first_running(&self, mut handles: impl Iterator<Item = usize>) -> Option<Call> {
        let all = lock(&self.by_handle);
        handles.find_map(|handle| Some(all.get(&handle)?.iter().find(|request| request.started.is_some())?.call))
    }

    /// Returns the collectives among these requests, which have finished.
    pub fn finish(&self, handles: impl Iterator<Item = usize>, now: u64) -> Vec<Call> {
        let mut all = lock(&self.by_handle);
        let retire = |handle: usize| {
            let alike = all.get_mut(&handle)?;
            let index = alike.iter().position(|request| request.started.is_some())?;
            let (call, started) = (alike[index].call, alike[index].started.take()?);
            if !alike[index].is_persistent {
                alike.remove(index);
            }
            if alike.is_empty() {
                all.remove(&handle);
            }
            self.running.fetch_sub(1, Relaxed);
            self.writer.add(&self.writer.segment.rows[usize::from(call.row)].in_flight, now.saturating_sub(started));
            self.writer.add_time(&call, 0, 1);
            Some(call)
        };
        handles.filter_map(retire).collect()
    }
}
