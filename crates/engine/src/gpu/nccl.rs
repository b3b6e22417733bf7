//! NCCL's functions, resolved by hand from whichever file holds them. Only what NCCL 2.18 has is required.
//! RCCL, AMD's port, has the same functions.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};

use cudarc::nccl::sys::{ncclComm_t, ncclUniqueId};
pub use cudarc::nccl::sys::{ncclDataType_t as Type, ncclRedOp_t as Reduction};

use super::interface::Handle as StreamHandle;
use super::loading::{self, functions};
use super::{Stream, driver, search};
use crate::error::Error;
use crate::model::Vendor;

/// `ncclResult_t`, as an int: a later NCCL may return values that the enum lacks.
pub type Status = c_int;
/// Of a registered buffer or a window.
pub type Handle = *mut std::ffi::c_void;
/// Ends a registration.
pub type Release = unsafe extern "C" fn(ncclComm_t, Handle) -> Status;
const OLDEST_VERSION: c_int = 21800;

functions! {
    Functions:
    get_version = "ncclGetVersion"(*mut c_int) -> Status;
    get_unique_id = "ncclGetUniqueId"(*mut ncclUniqueId) -> Status;
    init_rank = "ncclCommInitRank"(*mut ncclComm_t, c_int, ncclUniqueId, c_int) -> Status;
    destroy = "ncclCommDestroy"(ncclComm_t) -> Status;
    async_error = "ncclCommGetAsyncError"(ncclComm_t, *mut Status) -> Status;
    error_string = "ncclGetErrorString"(Status) -> *const c_char;
    last_error = "ncclGetLastError"(ncclComm_t) -> *const c_char;
    group_start = "ncclGroupStart"() -> Status;
    group_end = "ncclGroupEnd"() -> Status;
    all_reduce = "ncclAllReduce"(*const u8, *mut u8, usize, Type, Reduction, ncclComm_t, StreamHandle) -> Status;
    all_gather = "ncclAllGather"(*const u8, *mut u8, usize, Type, ncclComm_t, StreamHandle) -> Status;
    reduce_scatter = "ncclReduceScatter"(*const u8, *mut u8, usize, Type, Reduction, ncclComm_t, StreamHandle) -> Status;
    broadcast = "ncclBroadcast"(*const u8, *mut u8, usize, Type, c_int, ncclComm_t, StreamHandle) -> Status;
    reduce = "ncclReduce"(*const u8, *mut u8, usize, Type, Reduction, c_int, ncclComm_t, StreamHandle) -> Status;
    send = "ncclSend"(*const u8, usize, Type, c_int, ncclComm_t, StreamHandle) -> Status;
    receive = "ncclRecv"(*mut u8, usize, Type, c_int, ncclComm_t, StreamHandle) -> Status;
}

functions! {
    Registering:
    allocate = "ncclMemAlloc"(*mut *mut u8, usize) -> Status;
    free = "ncclMemFree"(*mut u8) -> Status;
    register = "ncclCommRegister"(ncclComm_t, *mut u8, usize, *mut Handle) -> Status;
    deregister = "ncclCommDeregister"(ncclComm_t, Handle) -> Status;
}

functions! {
    Windows:
    open = "ncclCommWindowRegister"(ncclComm_t, *mut u8, usize, *mut Handle, c_int) -> Status;
    close = "ncclCommWindowDeregister"(ncclComm_t, Handle) -> Status;
}

/// What only later releases have.
#[derive(Clone, Copy)]
pub struct Optional {
    pub registering: Option<Registering>,
    pub windows: Option<Windows>,
    pub has_fp8: bool,
}

impl Optional {
    fn resolve(library: &'static libloading::Library, version: c_int) -> Self {
        Self {
            registering: Registering::resolve(library).ok().filter(|_| version >= 21900),
            windows: Windows::resolve(library).ok().filter(|_| version >= 22700),
            has_fp8: version >= 22400,
        }
    }
}

/// A loaded NCCL or RCCL.
#[derive(Clone)]
pub struct Library {
    pub path: PathBuf,
    pub version: String,
    pub functions: Functions,
    pub optional: Optional,
}

/// One rank's handle on an NCCL communicator.
pub struct Communicator {
    pub functions: Functions,
    pub handle: ncclComm_t,
}

impl Library {
    pub fn find(vendor: Vendor, named: Option<&Path>) -> Result<Self, Error> {
        let name = vendor.library();
        let found = match (named, vendor) {
            (Some(path), _) => {
                Some(Self::load(path).map_err(|reason| format!("{} is no usable {name}: {reason}", path.display())))
            }
            (None, Vendor::Nvidia) => loading::first_usable(name, search::nccl(), Self::load),
            (None, Vendor::Amd) => loading::first_usable(name, search::rccl(), Self::load),
        };
        let missing = vendor.either(
   "NCCL (libnccl.so.2) was not found on the library path, under NCCL_HOME or in python3's packages; name it with --nccl-lib",
   "RCCL (librccl.so.1) was not found on the library path, under ROCM_PATH or in /opt/rocm; name it with --rccl-lib");
        found.unwrap_or(Err(missing.into())).map_err(Error::Unavailable)
    }

    fn load(path: &Path) -> Result<Self, String> {
        let (library, mut code) = (loading::load(path)?, 0);
        let functions = Functions::resolve(library)?;
        // SAFETY: `code` is where NCCL puts its version.
        unsafe { (functions.get_version)(&raw mut code) };
        let optional = Optional::resolve(library, code);
        let version = crate::model::nccl_version(code as u32);
        if code < OLDEST_VERSION {
            return Err(format!("it is version {version}, and collscope needs 2.18 or later"));
        }
        Ok(Self { path: path.into(), version, functions, optional })
    }

    pub fn unique_id(&self) -> Result<Vec<u8>, Error> {
        let mut id = ncclUniqueId { internal: [0; 128] };
        // SAFETY: `id` is the struct that NCCL fills.
        self.functions.check(unsafe { (self.functions.get_unique_id)(&raw mut id) })?;
        Ok(bytemuck::cast_slice(&id.internal).to_vec())
    }

    /// Every rank calls this, with rank 0's id and its own GPU current.
    pub fn connect(&self, id: &[u8], rank: usize, ranks: usize) -> Result<Communicator, Error> {
        let (id, mut handle) = (ncclUniqueId { internal: bytemuck::pod_read_unaligned(id) }, std::ptr::null_mut());
        // SAFETY: `handle` is where NCCL puts the communicator.
        let status = unsafe { (self.functions.init_rank)(&raw mut handle, ranks as c_int, id, rank as c_int) };
        self.functions.check(status)?;
        Ok(Communicator { functions: self.functions, handle })
    }
}

impl Functions {
    pub fn check(&self, status: Status) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: both return strings that NCCL owns, and the second ignores its communicator.
        let [kind, detail] = unsafe {
            [(self.error_string)(status), (self.last_error)(std::ptr::null_mut())]
                .map(|text| CStr::from_ptr(text).to_string_lossy())
        };
        Err(Error::Nccl(driver::vendor().unwrap_or_default(), format!("{kind}: {}", detail.trim())))
    }
}

impl Communicator {
    pub fn queue_on(stream: &Stream) -> StreamHandle {
        stream.0
    }

    /// Waits for the stream by polling: after a network error it would never finish. The watchdog keeps the deadline.
    pub fn wait(&self, stream: &Stream) -> Result<(), Error> {
        for polls in 1u64.. {
            if stream.is_done()? {
                break;
            }
            if polls.is_multiple_of(256) {
                self.check_async()?;
            }
            // NCCL's proxy thread may share this core, and hands it back whenever it is idle.
            std::thread::yield_now();
        }
        Ok(())
    }

    pub fn check_async(&self) -> Result<(), Error> {
        let mut status = 0;
        // SAFETY: the communicator lives as long as `self`.
        self.functions.check(unsafe { (self.functions.async_error)(self.handle, &raw mut status) })?;
        self.functions.check(status)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use, and every call on it has been waited for.
        unsafe { (self.functions.destroy)(self.handle) };
    }
}
