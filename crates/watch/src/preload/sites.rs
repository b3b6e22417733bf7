//! Finds where in the program a call was made, and who had called that code.
//!
//! Unwinding takes microseconds. So each call path is unwound once, to learn where on the stack its return addresses lie.
//! A later call only compares those words. The stack pointer alone would not do, since many callers share one depth.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{LazyLock, Mutex};

use super::loader::{self, Module};
use super::python::Interpreter;
use crate::events::mix;
use crate::writer::{Writer, lock};

/// How many of the program's own frames a path has, how many frames in all, and how many of Python's.
const DEPTH: usize = 8;
const MAX_FRAMES: usize = 48;
const PYTHON_DEPTH: usize = 24;
const MAX_LAYOUTS: usize = 8192;
/// Frames that are aligned, or hold arrays of varying length, give one path several layouts. Past these, it is cut there.
const MAX_LAYOUTS_OF_A_PATH: usize = 8;
const SETS: usize = 1024;
const WAYS: usize = 8;
/// Arm may sign a return address in the bits above these.
const ADDRESS_BITS: usize = (1 << 48) - 1;
/// In a key: the call was made on a stack whose end is not known, such as a fibre's.
const ON_ANOTHER_STACK: usize = 1 << 63;

pub static SITES: LazyLock<Sites> = LazyLock::new(Sites::new);

/// A function at the moment of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    pub return_address: usize,
    pub stack_pointer: usize,
}

/// Where a thread's own stack begins and ends, once that is known.
pub struct ThreadStack(Cell<(usize, usize)>);

/// How one call path lies on the stack.
struct Layout {
    /// The first return address.
    key: usize,
    /// Each further one, with its distance from the stack pointer.
    slots: Box<[(usize, usize)]>,
    /// The distance of the last, if that could be past the end of a stack.
    reach: usize,
    /// What `frames` has for it.
    path: Box<[u64]>,
    /// Python's frames go on from here, and `site` is only for when there are none.
    is_called_by_python: bool,
    site: u16,
}

/// The call paths that have been seen.
pub struct Sites {
    /// By the hash of a return address and a stack pointer: the layouts that they have had, the latest first.
    recent: Vec<[AtomicPtr<Layout>; WAYS]>,
    /// By the hash of a layout and Python's frames: the rest of that hash, and the site in the low 16 bits.
    in_python: Vec<AtomicU64>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    layouts: HashMap<usize, Vec<&'static Layout>>,
    layout_count: usize,
    sites: HashMap<Vec<u64>, u16>,
    frames: usize,
    modules: HashMap<Vec<u8>, usize>,
}

/// Whose code a frame is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// This library's, MPI's or NCCL's.
    Library,
    /// PyTorch has many frames between a Python line and NCCL, so they do not count towards the depth.
    Framework,
    Python,
    Program,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

impl ThreadStack {
    pub const fn new() -> Self {
        Self(Cell::new((0, 0)))
    }

    /// How many bytes it has above this address. `None` for an address on another stack.
    #[inline]
    fn room_above(&self, address: usize) -> Option<usize> {
        let (start, end) = if self.0.get().1 == 0 { self.find() } else { self.0.get() };
        (start..end).contains(&address).then(|| end - address)
    }

    #[cold]
    fn find(&self) -> (usize, usize) {
        let (mut start, mut length) = (std::ptr::null_mut(), 0);
        // SAFETY: the attributes are filled in before they are read. An older glibc has the functions only with libpthread.
        unsafe {
            let mut attributes = std::mem::zeroed();
            if loader::variable(c"pthread_getattr_np").is_some()
                && libc::pthread_getattr_np(libc::pthread_self(), &raw mut attributes) == 0
            {
                libc::pthread_attr_getstack(&raw const attributes, &raw mut start, &raw mut length);
                libc::pthread_attr_destroy(&raw mut attributes);
            }
        }
        self.0.set((start as usize, (start as usize + length).max(1)));
        self.0.get()
    }
}

impl Layout {
    #[inline(always)]
    fn fits(&self, key: usize, stack_pointer: usize, room: usize) -> bool {
        self.key == key
            && self.reach <= room
            && self.slots.iter().all(|&(offset, address)| word_at(stack_pointer + offset) == address)
    }
}

impl Sites {
    fn new() -> Self {
        Self {
            recent: (0..SETS).map(|_| Default::default()).collect(),
            in_python: (0..4 * SETS).map(|_| AtomicU64::new(0)).collect(),
            known: Mutex::default(),
        }
    }

    /// The site's number, or 0 if there is no room for it. The frame must be one of this thread's.
    #[inline(always)]
    pub fn of(&self, writer: &Writer, frame: Frame, stack: &ThreadStack) -> u16 {
        let room = stack.room_above(frame.stack_pointer);
        let key = frame.return_address | if room.is_some() { 0 } else { ON_ANOTHER_STACK };
        let (ways, room) =
            (&self.recent[mix(key as u64, frame.stack_pointer as u64) as usize % SETS], room.unwrap_or(0));
        // SAFETY: layouts are never freed.
        let mut recent = ways.iter().map_while(|way| unsafe { way.load(Acquire).as_ref() });
        let found = recent.find(|layout| layout.fits(key, frame.stack_pointer, room));
        match found.or_else(|| self.look_up(writer, key, frame, room, ways)) {
            Some(layout) if layout.is_called_by_python => self.with_python(writer, layout),
            Some(layout) => layout.site,
            None => 0,
        }
    }

    /// The site of the call that led to the present function, which another library has called.
    #[inline(never)]
    pub fn of_callback(&self, writer: &Writer, stack: &ThreadStack) -> u16 {
        #[unsafe(naked)]
        extern "C" fn here() -> Here {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("mov rax, [rsp]; lea rdx, [rsp + 8]; ret");
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("mov x0, x30; mov x1, sp; ret");
        }
        #[repr(C)]
        struct Here(usize, usize);
        let Here(_, stack_pointer) = here();
        // No call returns to 1, so `learn` goes by the stack pointer alone.
        std::hint::black_box(self.of(writer, Frame { return_address: 1, stack_pointer }, stack))
    }

    #[cold]
    fn look_up(
        &self,
        writer: &Writer,
        key: usize,
        frame: Frame,
        room: usize,
        ways: &[AtomicPtr<Layout>; WAYS],
    ) -> Option<&'static Layout> {
        let (found, is_full) = {
            let known = lock(&self.known);
            let mut layouts = known.layouts.get(&key).into_iter().flatten().copied();
            (layouts.find(|layout| layout.fits(key, frame.stack_pointer, room)), known.layout_count >= MAX_LAYOUTS)
        };
        if found.is_none() && is_full {
            writer.note_dropped_detail();
            return None;
        }
        let layout = found.unwrap_or_else(|| self.learn(writer, key, frame));
        ways.iter().fold(std::ptr::from_ref(layout).cast_mut(), |newer, way| way.swap(newer, Release));
        Some(layout)
    }

    fn learn(&self, writer: &Writer, key: usize, frame: Frame) -> &'static Layout {
        let (modules, python) = (loader::modules(), Interpreter::get().map(Interpreter::address));
        let module_of = |frame: &Frame| modules.iter().find(|module| module.holds(frame.return_address));
        let owner_of = |frame: &Frame| module_of(frame).map_or(Owner::Program, |module| owner(module, python));
        let mut frames = unwind(frame);
        let is_of_program = |frame: &Frame| owner_of(frame) == Owner::Program;
        let depth = if key & ON_ANOTHER_STACK == 0 { DEPTH } else { 1 };
        let python_at = frames.iter().position(|frame| owner_of(frame) == Owner::Python);
        let deepest = (0..frames.len()).filter(|&index| is_of_program(&frames[index])).nth(depth - 1);
        frames.truncate(python_at.into_iter().chain(deepest).min().map_or(MAX_FRAMES, |index| index + 1));
        let slot = |pair: &[Frame]| {
            let mut places = (pair[0].stack_pointer..pair[1].stack_pointer).step_by(size_of::<usize>());
            let place = places.rfind(|&place| word_at(place) == pair[1].return_address)?;
            Some((place - frame.stack_pointer, pair[1].return_address))
        };
        let mut slots: Vec<(usize, usize)> = frames.windows(2).map_while(slot).collect();

        let mut known = lock(&self.known);
        let is_same_path =
            |layout: &&&Layout| layout.slots.iter().map(|slot| slot.1).eq(slots.iter().map(|slot| slot.1));
        let twins: Vec<&&Layout> = known.layouts.get(&key).into_iter().flatten().filter(is_same_path).collect();
        if twins.len() >= MAX_LAYOUTS_OF_A_PATH {
            let shared =
                |twin: &&&Layout| twin.slots.iter().zip(&slots).take_while(|(one, other)| one == other).count();
            slots.truncate(twins.iter().map(shared).min().unwrap_or(0));
        }
        frames.truncate(slots.len() + 1);
        let named = frames.iter().filter(|frame| matches!(owner_of(frame), Owner::Program | Owner::Framework));
        let word = |frame: &Frame| known.word_for(writer, module_of(frame)?, frame.return_address);
        let path: Vec<u64> = named.filter_map(word).collect();
        // The libraries' own frames have fixed sizes, so what lies right above them is always there.
        let is_safe = frames.iter().rev().skip(1).all(|frame| owner_of(frame) == Owner::Library);
        let layout = Box::leak(Box::new(Layout {
            key,
            reach: slots.last().filter(|_| !is_safe).map_or(0, |&(offset, _)| offset + size_of::<usize>()),
            slots: slots.into(),
            is_called_by_python: frames.last().is_some_and(|frame| owner_of(frame) == Owner::Python),
            site: known.site(writer, &path),
            path: path.into(),
        }));
        known.layouts.entry(key).or_default().push(layout);
        known.layout_count += 1;
        layout
    }

    fn with_python(&self, writer: &Writer, layout: &Layout) -> u16 {
        let Some(python) = Interpreter::get() else { return layout.site };
        let frames = || python.frames().take(PYTHON_DEPTH);
        let hash = frames().fold(std::ptr::from_ref(layout) as u64, |hash, frame| {
            mix(hash ^ frame.code as u64, frame.instruction as u64)
        });
        let place = &self.in_python[hash as usize % self.in_python.len()];
        let entry = place.load(Relaxed);
        if entry >> 16 == hash >> 16 {
            return entry as u16;
        }
        let mut known = lock(&self.known);
        let mut path = layout.path.to_vec();
        for (function, line) in frames().map(|frame| python.describe(frame)) {
            path.extend(known.module(writer, function.into_bytes()).map(|index| (index as u64) << 48 | line));
        }
        let site = known.site(writer, &path);
        place.store(hash >> 16 << 16 | u64::from(site), Relaxed);
        site
    }
}

fn owner(module: &Module, python: Option<usize>) -> Owner {
    if python.is_some_and(|address| module.holds(address)) {
        Owner::Python
    } else if module.is_part_of_mpi()
        || module.is_named(&["libnccl.", "librccl.", "MPI."])
        || module.holds(owner as *const () as usize)
    {
        Owner::Library
    } else if module.is_named(&["libtorch", "libc10"]) {
        Owner::Framework
    } else {
        Owner::Program
    }
}

impl Known {
    fn module(&mut self, writer: &Writer, name: Vec<u8>) -> Option<usize> {
        if let Some(&index) = self.modules.get(&name) {
            return Some(index);
        }
        let index = self.modules.len();
        writer.segment.modules.get(index)?.write(&name);
        self.modules.insert(name, index);
        Some(index)
    }

    fn word_for(&mut self, writer: &Writer, module: &Module, address: usize) -> Option<u64> {
        let places = &writer.segment.module_places[..self.modules.len()];
        let known = places.iter().position(|place| place[0].load(Relaxed) == module.range.start as u64);
        let index = known.or_else(|| {
            let index = self.module(writer, module.real_path())?;
            let bounds = [module.range.start, module.range.end, module.bias];
            writer.segment.module_places[index]
                .iter()
                .zip(bounds)
                .for_each(|(word, at)| word.store(at as u64, Relaxed));
            Some(index)
        })?;
        Some((index << 48 | (address - module.bias)) as u64)
    }

    fn site(&mut self, writer: &Writer, path: &[u64]) -> u16 {
        if let Some(&site) = self.sites.get(path).or(path.is_empty().then_some(&0)) {
            return site;
        }
        let room = writer.segment.frames.get(self.frames..self.frames + path.len());
        let Some((entry, room)) = writer.segment.sites.get(self.sites.len()).zip(room) else {
            writer.note_dropped_detail();
            return 0;
        };
        room.iter().zip(path).for_each(|(word, &frame)| word.store(frame, Relaxed));
        entry.store((self.frames << 8 | path.len()) as u64, Release);
        self.frames += path.len();
        let site = self.sites.len() as u16 + 1;
        self.sites.insert(path.into(), site);
        site
    }
}

#[inline]
fn word_at(address: usize) -> usize {
    // SAFETY: the address is in a frame of this thread's stack, above the present one.
    let word = unsafe { (address as *const usize).read_volatile() };
    if cfg!(target_arch = "aarch64") { word & ADDRESS_BITS } else { word }
}

/// This frame and its callers. Without an unwinder, it is alone.
fn unwind(first: Frame) -> Vec<Frame> {
    unsafe extern "C" fn add(context: *mut c_void, frames: *mut c_void) -> c_int {
        // SAFETY: the unwinder describes one frame, and hands back the list below.
        unsafe {
            let frames = &mut *frames.cast::<Vec<Frame>>();
            let frame =
                Frame { return_address: _Unwind_GetIP(context) & ADDRESS_BITS, stack_pointer: _Unwind_GetCFA(context) };
            if frame.stack_pointer == frames[0].stack_pointer {
                frames[0] = frame;
            } else if frame.stack_pointer > frames[0].stack_pointer && frame.return_address != 0 {
                frames.push(frame);
            }
            c_int::from(frames.len() == MAX_FRAMES)
        }
    }
    let mut frames = vec![first];
    // SAFETY: `add` takes the list for what it is.
    unsafe { _Unwind_Backtrace(add, (&raw mut frames).cast()) };
    frames
}
