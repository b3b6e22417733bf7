//! Reaches `libgcc_s` only once something unwinds.
//!
//! If the library depended on it, a program could not start in a container without one. And where there is one, it would be
//! loaded ahead of the newer one that a conda environment brings. A copy inside the library would not understand the frames of
//! an exception that the program's own unwinder carries through it.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::loader;

/// `_URC_END_OF_STACK`. A backtrace then has no frames.
const NO_UNWINDER: usize = 5;

fn find(name: &CStr) -> usize {
    loader::variable(name).or_else(|| loader::load(c"libgcc_s.so.1", name)).unwrap_or(0)
}

/// Each takes at most three integers or pointers. The symbols are hidden, so the program never gets them.
macro_rules! forward {
    ($($name:ident)*) => {$(
        std::arch::global_asm!(concat!(".hidden ", stringify!($name)));

        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(first: usize, second: usize, third: usize) -> usize {
            type Function = unsafe extern "C-unwind" fn(usize, usize, usize) -> usize;
            static ADDRESS: AtomicUsize = AtomicUsize::new(0);
            // SAFETY: the name ends in its only zero. The address is 0, or that of the function of this name.
            unsafe {
                if ADDRESS.load(Relaxed) == 0 {
                    let name = CStr::from_bytes_with_nul_unchecked(concat!(stringify!($name), "\0").as_bytes());
                    ADDRESS.store(find(name), Relaxed);
                }
                let function = std::mem::transmute::<usize, Option<Function>>(ADDRESS.load(Relaxed));
                function.map_or(NO_UNWINDER, |function| function(first, second, third))
            }
        }
    )*};
}

forward! {
    _Unwind_Backtrace _Unwind_DeleteException _Unwind_GetCFA _Unwind_GetDataRelBase _Unwind_GetIP _Unwind_GetIPInfo
    _Unwind_GetLanguageSpecificData _Unwind_GetRegionStart _Unwind_GetTextRelBase _Unwind_RaiseException _Unwind_Resume
    _Unwind_SetGR _Unwind_SetIP
}
