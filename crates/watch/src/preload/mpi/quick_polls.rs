//! The short way through the library, for a poll in a run that is only counted.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use super::call::Intercepted;
use super::forward::Export;
use super::intercept::intercept;
use super::library::{Status, Words};
use super::waits::{Handles, has_found, requests_of, statuses_of};
use super::watch::{InCall, Thread, WATCH};
use crate::calls::Operation;
use crate::preload::process::guarded;
use crate::preload::sites::Frame;
use crate::segment::ThreadCell;

type Poll = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize) -> c_int;

fn all_words(arguments: [usize; 5]) -> Words {
    std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0))
}

/// # Safety
/// These must be the arguments of the export, whose operation this is, and the last two must describe its caller.
#[inline(always)]
pub unsafe fn poll(
    export: &Export,
    operation: Operation,
    mut arguments: [usize; 5],
    return_address: impl FnOnce() -> usize,
    stack_pointer: usize,
) -> c_int {
    // What the function does not take need not be kept through the call.
    arguments[statuses_of(operation).0 + 1..].fill(0);
    let thread = Thread::this();
    let (left, real, (status_index, has_many)) = (thread.polling.left.get(), export.address(), statuses_of(operation));
    let (array, length) = if operation.takes_requests() { requests_of(operation, &arguments) } else { (0, 0) };
    let quick = thread.polling.quick.get().filter(|quick| {
        left > 0
            && real != 0
            && thread.outermost.get() == 0
            && length <= quick.cell.requests.len()
            && !(has_many && quick.has_wildcards)
    });
    let Some(quick) = quick else {
        // SAFETY: the caller's promise.
        return unsafe { timed(export, arguments, return_address(), stack_pointer) };
    };
    thread.polling.left.set(left - 1);
    for (index, word) in quick.cell.requests[..length].iter().enumerate() {
        // SAFETY: the call reads these requests.
        let handle = unsafe {
            if quick.has_short_handles {
                (*(array as *const u32).add(index)).into()
            } else {
                *(array as *const u64).add(index)
            }
        };
        word.store(handle, Relaxed);
    }
    quick.cell.request_count.store(length as u64, Relaxed);
    let mut status = MaybeUninit::<Status>::uninit();
    if !has_many && arguments[status_index] == quick.ignored_status {
        arguments[status_index] = status.as_mut_ptr() as usize;
    }
    thread.outermost.set(stack_pointer);
    let _in_call = InCall(thread);
    // SAFETY: the address is that of the real function, which takes at most five arguments.
    unsafe {
        let code = std::mem::transmute::<usize, Poll>(real)(
            arguments[0],
            arguments[1],
            arguments[2],
            arguments[3],
            arguments[4],
        );
        if code != 0 || has_found(operation, &arguments) {
            found(
                export,
                thread,
                quick.cell,
                all_words(arguments),
                Frame { return_address: return_address(), stack_pointer },
                code,
            );
        }
        code
    }
}

/// # Safety
/// As for `poll`.
#[cold]
#[inline(never)]
unsafe fn timed(export: &Export, arguments: [usize; 5], return_address: usize, stack_pointer: usize) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { intercept(export, &all_words(arguments), return_address, stack_pointer) }
}

/// # Safety
/// These must be the arguments and the code of a quick poll.
#[cold]
#[inline(never)]
unsafe fn found(export: &Export, thread: &Thread, cell: &'static ThreadCell, words: Words, caller: Frame, code: c_int) {
    if let Some(Some(watch)) = WATCH.get() {
        let poll = Intercepted { watch, thread, export, words: &words, caller };
        // SAFETY: the caller's promise.
        guarded(|| unsafe { poll.after_quick_poll(&Handles::in_cell(cell), code) });
    }
}
