//! The Python frames of the calling thread.
//!
//! mpi4py and PyTorch let go of the GIL around a call, and taking it back could stall the job. But a thread's frames stand
//! still while it is in a call, so they are read where they lie. The offsets are those of each release's headers.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use super::loader::{function, variable};

/// Where one release keeps things. Before 3.11 a frame has an instruction's index, and from then on its address.
struct Offsets {
    /// From the thread's state to its innermost frame.
    frame: &'static [usize],
    previous: usize,
    code: usize,
    instruction: usize,
    /// Within a code object.
    instructions: Option<usize>,
    file: usize,
    name: usize,
}

/// The process's CPython.
pub struct Interpreter {
    minor: u32,
    offsets: Offsets,
    code_type: usize,
    frame_type: usize,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> usize,
    line_of: unsafe extern "C" fn(usize, c_int) -> c_int,
    length_of: unsafe extern "C" fn(usize) -> isize,
    character_of: unsafe extern "C" fn(usize, isize) -> u32,
}

/// One frame. It is good until the call returns.
#[derive(Clone, Copy)]
pub struct Frame {
    pub code: usize,
    /// In bytes.
    pub instruction: c_int,
}

fn offsets(minor: u32) -> Option<Offsets> {
    let old = |instruction, file| Offsets {
        frame: &[24],
        previous: 24,
        code: 32,
        instruction,
        instructions: None,
        file,
        name: file + 8,
    };
    let new = |frame, previous, code, instructions| Offsets {
        frame,
        previous,
        code,
        instruction: 56,
        instructions: Some(instructions),
        file: 112,
        name: 128,
    };
    Some(match minor {
        6 => old(120, 96),
        7 => old(104, 96),
        8 | 9 => old(104, 104),
        10 => old(96, 104),
        11 => new(&[56, 8], 48, 32, 184),
        12 => new(&[56, 0], 8, 0, 192),
        13 => new(&[72], 8, 0, 200),
        14 | 15 => new(&[72], 8, 0, 208),
        _ => return None,
    })
}

/// # Safety
/// The address must be that of a word.
unsafe fn word(address: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { *(address as *const usize) }
}

impl Interpreter {
    /// `None` without Python, and for a release that is not known.
    pub fn get() -> Option<&'static Self> {
        static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();
        // SAFETY: these are the functions' types in every release.
        let find = || unsafe {
            let version = CStr::from_ptr(function::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")?());
            let minor = version.to_str().ok()?.strip_prefix("3.")?.split('.').next()?.parse().ok()?;
            Some(Self {
                minor,
                offsets: offsets(minor)?,
                code_type: variable(c"PyCode_Type")?,
                frame_type: variable(c"PyFrame_Type")?,
                is_initialized: function(c"Py_IsInitialized")?,
                thread_state: function(c"PyGILState_GetThisThreadState")?,
                line_of: function(c"PyCode_Addr2Line")?,
                length_of: function(c"PyUnicode_GetLength")?,
                character_of: function(c"PyUnicode_ReadChar")?,
            })
        };
        INTERPRETER.get_or_init(find).as_ref()
    }

    /// An address in the interpreter's code.
    pub fn address(&self) -> usize {
        self.line_of as usize
    }

    /// Innermost first. A build whose objects have another header, such as a free-threaded one, has none.
    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        const TYPE: usize = 8;
        let offsets = &self.offsets;
        // SAFETY: the thread's state and frames stay as they are during the call, and each object's type is checked first.
        unsafe {
            let follow = |address: usize, offset: usize| Some(word(address + offset)).filter(|&next| next != 0);
            let state = ((self.is_initialized)() != 0).then(|| (self.thread_state)()).filter(|&state| state != 0);
            let first = state.and_then(|state| offsets.frame.iter().try_fold(state, |at, &offset| follow(at, offset)));
            let first = first.filter(|frame| offsets.instructions.is_some() || word(frame + TYPE) == self.frame_type);
            std::iter::successors(first, move |&frame| follow(frame, offsets.previous)).filter_map(move |frame| {
                // The low bits are tags. The frames that mark a call from C have no code.
                let code = follow(frame, offsets.code)? & !3;
                if code == 0 || word(code + TYPE) != self.code_type {
                    return None;
                }
                let place = word(frame + offsets.instruction);
                let instruction = match offsets.instructions {
                    Some(start) => place.wrapping_sub(code + start) as c_int,
                    None => (place as c_int).wrapping_mul(if self.minor == 10 { 2 } else { 1 }),
                };
                Some(Frame { code, instruction })
            })
        }
    }

    /// The function's name, a line feed and its file; and the line.
    pub fn describe(&self, Frame { code, instruction }: Frame) -> (String, u64) {
        // SAFETY: the frame keeps its code and both strings alive. These functions only read, so they need no GIL.
        unsafe {
            let text = |offset| {
                let string = word(code + offset);
                (0..(self.length_of)(string))
                    .filter_map(move |index| char::from_u32((self.character_of)(string, index)))
            };
            let name = text(self.offsets.name).chain(['\n']).chain(text(self.offsets.file)).collect();
            (name, (self.line_of)(code, instruction).max(0) as u64)
        }
    }
}
