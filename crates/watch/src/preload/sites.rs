//! Finds where in the program a call was made.
//!
//! A Fortran call comes through MPI's own binding library, and unwinding past that takes microseconds. So each return
//! address in such a library is unwound once, to learn where its frame keeps the next one. Later calls just read it.

use std::ffi::{CString, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::loader::{self, Module};
use crate::writer::{Writer, lock, mix};

const TABLE: usize = 8192;
const MAX_BINDING_FRAMES: usize = 6;
/// A frame that is larger than this may have a size that varies.
const LARGEST_FRAME: usize = 8192;
/// Arm may sign a return address in the bits above these.
const ADDRESS_BITS: usize = (1 << 48) - 1;

/// A function at the moment of a call.
#[derive(Clone, Copy)]
pub struct Frame {
    pub return_address: usize,
    pub stack_pointer: usize,
}

/// What is known about one return address.
#[derive(Clone, Copy)]
enum Place {
    Site(u16),
    /// In a binding library, in a frame of this size that has its own return address at this offset.
    Binding {
        size: u16,
        offset: u16,
    },
}

/// The return addresses that have been seen.
pub struct Sites {
    /// By the hash of the address: the address, and its packed `Place`.
    table: Vec<(AtomicUsize, AtomicU32)>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    addresses: usize,
    sites: usize,
    modules: Vec<CString>,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

impl Sites {
    pub fn new() -> Self {
        Self { table: (0..TABLE).map(|_| Default::default()).collect(), known: Mutex::default() }
    }

    /// The site's number, or 0 if there is no room for it. The frame must be one of this thread's.
    #[inline]
    pub fn of(&self, writer: &Writer, mut frame: Frame) -> u16 {
        for _ in 0..MAX_BINDING_FRAMES {
            match self.find(frame.return_address).unwrap_or_else(|_| self.learn(writer, frame)) {
                Place::Site(number) => return number,
                Place::Binding { size, offset } => {
                    frame.return_address = word_at(frame.stack_pointer + usize::from(offset));
                    frame.stack_pointer += usize::from(size);
                }
            }
        }
        0
    }

    /// The error is the free place in the table.
    #[inline]
    fn find(&self, address: usize) -> Result<Place, usize> {
        let mut index = mix(address as u64, 0) as usize % TABLE;
        loop {
            match self.table[index].0.load(Acquire) {
                0 => return Err(index),
                known if known == address => break,
                _ => index = (index + 1) % TABLE,
            }
        }
        let packed = self.table[index].1.load(Relaxed);
        Ok(match ((packed >> 16) as u16, packed as u16) {
            (0, number) => Place::Site(number),
            (size, offset) => Place::Binding { size, offset },
        })
    }

    #[cold]
    fn learn(&self, writer: &Writer, frame: Frame) -> Place {
        let address = frame.return_address;
        if lock(&self.known).addresses >= writer.segment.sites.len() || address == 0 {
            writer.note_dropped_detail();
            return Place::Site(0);
        }
        let module = loader::modules().into_iter().find(|module| module.holds(address));
        let binding = module.as_ref().filter(|module| module.is_part_of_mpi()).and_then(|_| measure(frame));
        let mut known = lock(&self.known);
        self.find(address).unwrap_or_else(|index| {
            let site = || Place::Site(module.and_then(|module| known.add_site(writer, &module, address)).unwrap_or(0));
            let place = binding.unwrap_or_else(site);
            let packed = match place {
                Place::Site(number) => number.into(),
                Place::Binding { size, offset } => u32::from(size) << 16 | u32::from(offset),
            };
            self.table[index].1.store(packed, Relaxed);
            self.table[index].0.store(address, Release);
            known.addresses += 1;
            place
        })
    }
}

impl Known {
    fn add_site(&mut self, writer: &Writer, module: &Module, address: usize) -> Option<u16> {
        let index = self.modules.iter().position(|known| *known == module.path).unwrap_or(self.modules.len());
        if index == self.modules.len() {
            let (path, mut real) = (
                if module.path.is_empty() { c"/proc/self/exe" } else { &module.path },
                [0_u8; libc::PATH_MAX as usize],
            );
            // SAFETY: the buffer has the length that the function needs.
            let is_found = unsafe { !libc::realpath(path.as_ptr(), real.as_mut_ptr().cast()).is_null() };
            writer.segment.modules.get(index)?.write(if is_found { &real } else { path.to_bytes() });
            for (word, value) in
                writer.segment.module_places[index].iter().zip([module.range.start, module.range.end, module.bias])
            {
                word.store(value as u64, Relaxed);
            }
            self.modules.push(module.path.clone());
        }
        writer.segment.sites.get(self.sites)?.store((index << 48 | (address - module.bias)) as u64, Release);
        self.sites += 1;
        Some(self.sites as u16)
    }
}

fn word_at(address: usize) -> usize {
    // SAFETY: the address is in a frame of this thread's stack, above the present one.
    unsafe { (address as *const usize).read_volatile() & ADDRESS_BITS }
}

/// Asks the unwinder how large the frame is, and looks in it for the return address of the next.
fn measure(frame: Frame) -> Option<Place> {
    const MAX_FRAMES: usize = 32;
    unsafe extern "C" fn add(context: *mut c_void, frames: *mut c_void) -> c_int {
        // SAFETY: the unwinder describes one frame, and hands back the list below.
        unsafe {
            let frames = &mut *frames.cast::<Vec<Frame>>();
            frames.push(Frame {
                return_address: _Unwind_GetIP(context) & ADDRESS_BITS,
                stack_pointer: _Unwind_GetCFA(context),
            });
            c_int::from(frames.len() == MAX_FRAMES)
        }
    }
    let mut frames: Vec<Frame> = Vec::new();
    // SAFETY: `add` takes the list for what it is.
    unsafe { _Unwind_Backtrace(add, (&raw mut frames).cast()) };
    let is_it =
        |found: &Frame| (found.return_address, found.stack_pointer) == (frame.return_address, frame.stack_pointer);
    let caller = frames.get(frames.iter().position(is_it)? + 1)?;
    let size = caller.stack_pointer.checked_sub(frame.stack_pointer).filter(|&size| size <= LARGEST_FRAME)?;
    let mut offsets = (0..size).step_by(size_of::<usize>());
    let offset = offsets.rfind(|offset| word_at(frame.stack_pointer + offset) == caller.return_address)?;
    Some(Place::Binding { size: size as u16, offset: offset as u16 })
}
