//! Measures the host itself, without MPI, so that a comparison can tell a slower machine from slower software.
//!
//! Within a host, collectives spend their time on handing cache lines from core to core and on copying. Both change
//! with clock speed, with other load, and on a virtual machine with where its cores happen to lie.
#![allow(unsafe_code)]

use std::fs::File;
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::model::ControlReading;
use crate::stats::median;
use crate::units::{Nanos, Rank};
use crate::world::World;

const COPY_BYTES: usize = ControlReading::COPY_BYTES.0 as usize;
const TRIPS_PER_SAMPLE: u64 = 16;
const SAMPLES: usize = 7;
/// Two ranks that share a core hand over only once a time slice.
const LONGEST_HANDOFFS: Duration = Duration::from_millis(1);
/// Rank 0 leaves this for its partner when it has had enough.
const STOP: u64 = u64::MAX;

/// One rank's part in the control measurement. Only rank 0 and the next rank on its host have one.
pub struct Control {
    /// The page that the two share.
    page: Option<MmapRaw>,
    buffers: [Vec<u8>; 2],
}

fn spin_until(mut is_ready: impl FnMut() -> bool) {
    for spins in (1u64..).take_while(|_| !is_ready()) {
        if spins.is_multiple_of(4096) {
            std::thread::yield_now();
        }
    }
}

impl Control {
    /// Every rank calls this.
    pub fn set_up(world: &dyn World, host_of: &[usize]) -> Self {
        let partner: Option<Rank> = (1..world.size()).find(|&rank| host_of[rank] == host_of[0]);
        let create = || {
            let file = File::from(memfd_create("collscope-control", MemfdFlags::CLOEXEC).ok()?);
            file.set_len(4096).ok().map(|()| file)
        };
        let own = (world.rank() == 0 && partner.is_some()).then(create).flatten();
        let path = own.as_ref().map(|file| format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
        let path: Option<String> = world.broadcast(Some(&path));
        // A rank in another container may find some other process's file under that name.
        let is_ours = |path: &&String| {
            std::fs::read_link(path).is_ok_and(|name| name.to_string_lossy().contains("collscope-control"))
        };
        let takes_part = world.rank() == 0 || Some(world.rank()) == partner;
        let map = |path| MmapRaw::map_raw(&File::options().read(true).write(true).open(path).ok()?).ok();
        let page = path.as_ref().filter(|_| takes_part).filter(is_ours).and_then(map);
        let has_failed = world.all_reduce_max(&[i64::from(takes_part && page.is_none())])[0] > 0;
        let length = if world.rank() == 0 { COPY_BYTES } else { 0 };
        Self { page: page.filter(|_| !has_failed), buffers: [vec![1; length], vec![2; length]] }
    }

    fn counter(&self) -> Option<&AtomicU64> {
        // SAFETY: the page is aligned, lives as long as `self`, and both ranks use it only as this atomic.
        self.page.as_ref().map(|page| unsafe { AtomicU64::from_ptr(page.as_mut_ptr().cast()) })
    }

    /// Every rank calls this. Only rank 0's reading means anything.
    pub fn read(&mut self, world: &dyn World) -> ControlReading {
        let handoff_ns = self.counter().and_then(|counter| {
            if world.rank() == 0 {
                return lead(counter);
            }
            answer(counter);
            None
        });
        let [from, to] = &mut self.buffers;
        let copy = |_| {
            let began = Instant::now();
            black_box(&mut *to).copy_from_slice(from);
            began.elapsed().into()
        };
        ControlReading { handoff_ns, copy_ns: median((0..SAMPLES).map(copy)).unwrap_or_default() }
    }
}

/// Rank 0 writes odd numbers, and its partner the even ones.
fn lead(counter: &AtomicU64) -> Option<Nanos> {
    let mut next = 1;
    let mut trip = || {
        counter.store(next, Ordering::Release);
        spin_until(|| counter.load(Ordering::Acquire) != next);
        next += 2;
    };
    // The first also waits for the partner to come.
    trip();
    let (began, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < SAMPLES && began.elapsed() < LONGEST_HANDOFFS {
        let start = Instant::now();
        (0..TRIPS_PER_SAMPLE).for_each(|_| trip());
        samples.push(Nanos(start.elapsed().as_nanos() as u64 / TRIPS_PER_SAMPLE));
    }
    counter.store(STOP, Ordering::Release);
    spin_until(|| counter.load(Ordering::Acquire) != STOP);
    median(samples)
}

fn answer(counter: &AtomicU64) {
    loop {
        spin_until(|| counter.load(Ordering::Acquire) % 2 == 1);
        // One more than `STOP` is 0, from which the next reading starts.
        if counter.fetch_add(1, Ordering::AcqRel) == STOP {
            return;
        }
    }
}
