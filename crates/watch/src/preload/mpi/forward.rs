//! Passes a call on to the real MPI.
//!
//! A program that finds a big-count function here takes it that its MPI has one, as mpi4py does. Where the MPI has
//! none, the call goes to the ordinary function instead.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::library::{Library, Words};
use super::sizes::{self, Arguments};
use crate::calls::{Class, Form, Operation};
use crate::preload::loader::next_symbol;
use crate::writer::lock;

/// Every MPI has this number for `MPI_ERR_COUNT`.
const ERROR_COUNT: c_int = 2;
/// `MPI_ERR_OTHER` in Open MPI, and `MPI_ERR_INTERN` in MPICH.
const ERROR_MISSING: c_int = 16;

type Function = unsafe extern "C-unwind" fn(
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
    usize,
) -> c_int;

/// One exported function.
pub struct Export {
    pub name: &'static str,
    pub operation: Operation,
    pub form: Form,
    pub has_big_counts: bool,
    /// 0 until the first call.
    real: AtomicUsize,
    real_has_small_counts: AtomicBool,
}

impl Export {
    pub const fn new(name: &'static str, operation: Operation, form: Form) -> Self {
        let has_big_counts = matches!(name.as_bytes(), [.., b'_', b'c']);
        Self {
            name,
            operation,
            form,
            has_big_counts,
            real: AtomicUsize::new(0),
            real_has_small_counts: AtomicBool::new(false),
        }
    }

    /// For a function that a signal handler may call, which must not ask the loader.
    pub fn use_address(&self, real: usize) {
        self.real.store(real, Release);
    }

    /// The real function, or 0 until it has been called.
    #[inline]
    pub fn address(&self) -> usize {
        self.real.load(Acquire)
    }

    #[cold]
    fn resolve(&self) -> Option<usize> {
        let small = self.name.strip_suffix("_c").unwrap_or(self.name);
        let find = |name: &str| next_symbol(&CString::new(name).ok()?);
        let real = find(self.name).or_else(|| {
            self.real_has_small_counts.store(self.has_big_counts, Relaxed);
            [small, &small.replacen("MPI_", "MPIX_", 1), &small.replacen("MPIX_", "MPI_", 1)].into_iter().find_map(find)
        })?;
        self.real.store(real, Release);
        Some(real)
    }

    /// # Safety
    /// The words must be arguments of this function.
    #[inline(always)]
    pub unsafe fn forward(&self, words: &Words) -> c_int {
        let real = Some(self.address()).filter(|&real| real != 0).or_else(|| self.resolve());
        // SAFETY: the caller's promise.
        unsafe {
            match real {
                None => ERROR_MISSING,
                Some(real) if self.real_has_small_counts.load(Relaxed) => self.with_small_counts(real, *words),
                Some(real) => call(real, words),
            }
        }
    }

    #[cold]
    unsafe fn with_small_counts(&self, real: usize, mut words: Words) -> c_int {
        /// By request. MPI reads the arrays until that is done, which it is once its handle is given out again.
        static ARRAYS: Mutex<BTreeMap<usize, Vec<Vec<c_int>>>> = Mutex::new(BTreeMap::new());
        let Some(library) = Library::get() else { return ERROR_MISSING };
        // SAFETY: `count_arguments` names the arguments that the call reads, and the arrays' length.
        unsafe {
            let arguments = Arguments { library, words: &words, has_big_counts: true };
            let (counts, arrays, length) = arguments.count_arguments(self.operation);
            if counts.iter().any(|&index| c_int::try_from(words[index] as i64).is_err()) {
                return ERROR_COUNT;
            }
            let mut copies = Vec::new();
            for &index in arrays.iter().filter(|_| length > 0) {
                let big = std::slice::from_raw_parts(words[index] as *const i64, length);
                let Ok(small) = big.iter().map(|&count| c_int::try_from(count)).collect::<Result<Vec<_>, _>>() else {
                    return ERROR_COUNT;
                };
                words[index] = small.as_ptr() as usize;
                copies.push(small);
            }
            let code = call(real, &words);
            if code == 0
                && self.form != Form::Blocking
                && self.operation.class() == Class::Collective
                && !copies.is_empty()
            {
                lock(&ARRAYS)
                    .insert(library.handle_at(words[sizes::request_index(self.operation, self.form)], 0), copies);
            }
            code
        }
    }
}

/// The caller cleans up its own arguments, so a function can be given more than it takes.
#[inline]
#[expect(clippy::many_single_char_names, reason = "they are only positions")]
unsafe fn call(address: usize, words: &Words) -> c_int {
    let [a, b, c, d, e, f, g, h, i, j, k, l] = *words;
    // SAFETY: the address is that of an MPI function, and these are its arguments.
    unsafe { std::mem::transmute::<usize, Function>(address)(a, b, c, d, e, f, g, h, i, j, k, l) }
}
