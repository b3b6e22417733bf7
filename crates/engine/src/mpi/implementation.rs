//! Which MPI library this is, and what follows from that.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use collscope_mpi::ffi;

use crate::model::Vendor;
use crate::text::printable;

/// The libraries that need special treatment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Implementation {
    OpenMpi { version: [u32; 3] },
    CrayMpich,
    Intel,
    Other,
}

/// MPI allows this call before it starts.
pub fn library_description() -> String {
    // `MPI_MAX_LIBRARY_VERSION_STRING` is 8,192 in the MPICH family, and less in Open MPI.
    let (mut text, mut length) = (vec![0_u8; 1 << 16], 0);
    // SAFETY: the buffer is longer than MPI requires.
    unsafe { ffi::PMPI_Get_library_version(text.as_mut_ptr().cast(), &raw mut length) };
    String::from_utf8_lossy(&text[..length as usize]).into()
}

pub fn library_name() -> String {
    let description = library_description();
    let first = description.split([',', '\n', '\0']).next().unwrap_or_default();
    printable(first).replace("Version:", "").split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn library_path() -> Option<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`, and on success it names a file that stays loaded.
    let name = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(ffi::table().own_function as *const _, &raw mut found) != 0;
        is_known.then(|| CStr::from_ptr(found.dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}

impl Implementation {
    /// A library's own description is the only thing that tells its maker and version.
    pub fn of(name: &str) -> Self {
        if let Some(version) = name.strip_prefix("Open MPI v") {
            let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
            return Self::OpenMpi { version: std::array::from_fn(|_| numbers.next().unwrap_or(0)) };
        }
        if name.starts_with("Intel(R) MPI") {
            return Self::Intel;
        }
        if name.contains("CRAY MPICH") { Self::CrayMpich } else { Self::Other }
    }

    /// Ask after `MPI_Init`.
    pub fn claims_gpu_support(self, vendor: Vendor) -> Option<bool> {
        if self == Self::CrayMpich {
            return Some(std::env::var("MPICH_GPU_SUPPORT_ENABLED").is_ok_and(|value| value == "1"));
        }
        let program = libloading::os::unix::Library::this();
        let name = match self {
            Self::OpenMpi { .. } => vendor.either(c"MPIX_Query_cuda_support", c"MPIX_Query_rocm_support"),
            _ => vendor.either(c"MPIX_Query_cuda_support", c"MPIX_Query_hip_support"),
        };
        // SAFETY: each is declared as `int f(void)`.
        unsafe { program.get::<unsafe extern "C" fn() -> c_int>(name).ok().map(|query| query() != 0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_known_by_their_own_descriptions() {
        assert_eq!(Implementation::of("Open MPI v4.1.7rc1"), Implementation::OpenMpi { version: [4, 1, 7] });
        assert_eq!(Implementation::of("MPI VERSION : CRAY MPICH version 8.1.28.15"), Implementation::CrayMpich);
        assert_eq!(Implementation::of("MPICH 4.0.2"), Implementation::Other);
    }
}
