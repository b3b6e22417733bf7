//! MPI's return codes.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};

use collscope_mpi::ffi;

use crate::error::Error;

/// `MPI_MAX_ERROR_STRING` is 256 in Open MPI, and at most 1,024 in the MPICH family.
const LONGEST_ERROR: usize = 4096;

/// Turns an MPI return code into a result.
#[inline]
pub fn checked(code: c_int) -> Result<(), Error> {
    if code == 0 { Ok(()) } else { Err(error(code)) }
}

#[cold]
fn error(code: c_int) -> Error {
    let mut text = vec![0 as c_char; LONGEST_ERROR + 1];
    let mut length = 0;
    // SAFETY: the buffer has the length that MPI requires, and a final zero that it leaves alone.
    let text = unsafe {
        ffi::PMPI_Error_string(code, text.as_mut_ptr(), &raw mut length);
        CStr::from_ptr(text.as_ptr())
    };
    Error::Mpi(text.to_string_lossy().into())
}
