//! The list of functions and constants, from which both the layer's table and the calls through it are made.
#![allow(
    unsafe_code,
    non_snake_case,
    clippy::missing_safety_doc,
    clippy::too_many_arguments,
    reason = "they are MPI's"
)]

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// A communicator, type, reduction or request. One that is an `int` is the lower half of the word, and the rest is zeros.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

/// A reduction of the program's own.
pub type UserFunction = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_int, *mut c_void);
/// One of NCCL's profiler plugins: a name and five functions.
pub type ProfilerSlot = [AtomicUsize; 6];

/// The most requests that `MPI_Waitall` and `MPI_Testall` take here.
const MAX_REQUESTS: usize = 2;

type In = *const c_void;
type Out = *mut c_void;
type Counts = *const c_int;

static TABLE: AtomicPtr<Table> = AtomicPtr::new(std::ptr::null_mut());

/// Calls go through this table from now on.
///
/// # Safety
/// It must come from a layer that was built with this executable, for the family whose MPI the process has loaded.
pub unsafe fn connect(table: *mut Table) {
    TABLE.store(table, Relaxed);
}

/// Only for a process that has called `connect`.
#[inline]
pub fn table() -> &'static Table {
    // SAFETY: the layer never frees its table.
    unsafe { TABLE.load(Relaxed).as_ref() }.expect("this process has loaded an MPI")
}

macro_rules! interface {
    (
        constants { $($constant:ident = $source:ident,)* }
        $($function:ident($($argument:ident: $kind:ty),*);)*
    ) => {
        /// What the layer gives the executable.
        #[repr(C)]
        pub struct Table {
            $(pub $constant: Handle,)*
            pub handles_are_ints: bool,
            /// The address of one of the library's own functions.
            pub own_function: usize,
            /// NCCL takes plugins only from a shared library, so the layer exports these for the engine to fill.
            pub nccl_profilers: [&'static ProfilerSlot; 2],
            $($function: unsafe extern "C" fn($($kind),*) -> c_int,)*
            MPI_Waitall: unsafe extern "C" fn(&mut [Handle; MAX_REQUESTS], c_int) -> c_int,
            MPI_Testall: unsafe extern "C" fn(&mut [Handle; MAX_REQUESTS], c_int, &mut c_int) -> c_int,
        }

        $(
            #[inline]
            pub unsafe fn $function($($argument: $kind),*) -> c_int {
                // SAFETY: the caller keeps MPI's rules.
                unsafe { (table().$function)($($argument),*) }
            }
        )*

        #[cfg(feature = "layer")]
        #[unsafe(no_mangle)]
        extern "C" fn collscope_mpi_table() -> *mut Table {
            $(
                unsafe extern "C" fn $function($($argument: $kind),*) -> c_int {
                    // SAFETY: each argument is the family's own, or a handle that was widened from it.
                    unsafe { mpi::ffi::$function($(layer::narrow($argument)),*) }
                }
            )*
            Box::into_raw(Box::new(Table {
                // SAFETY: these statics are constants.
                $($constant: layer::widen(unsafe { mpi::ffi::$source }),)*
                handles_are_ints: size_of::<mpi::ffi::MPI_Comm>() == size_of::<c_int>(),
                own_function: mpi::ffi::PMPI_Get_library_version as *const () as usize,
                nccl_profilers: [&layer::ncclProfiler_v2, &layer::ncclProfiler_v3],
                $($function,)*
                MPI_Waitall: layer::wait_all,
                MPI_Testall: layer::test_all,
            }))
        }
    };
}

interface! {
    constants {
        comm_world = RSMPI_COMM_WORLD, comm_null = RSMPI_COMM_NULL, errors_return = RSMPI_ERRORS_RETURN,
        request_null = RSMPI_REQUEST_NULL, status_ignore = RSMPI_STATUS_IGNORE, datatype_null = RSMPI_DATATYPE_NULL,
        int8 = RSMPI_INT8_T, uint8 = RSMPI_UINT8_T, uint16 = RSMPI_UINT16_T, int32 = RSMPI_INT32_T, uint32 = RSMPI_UINT32_T,
        int64 = RSMPI_INT64_T, uint64 = RSMPI_UINT64_T, float = RSMPI_FLOAT, double = RSMPI_DOUBLE,
        sum = RSMPI_SUM, prod = RSMPI_PROD, min = RSMPI_MIN, max = RSMPI_MAX,
        undefined = RSMPI_UNDEFINED, thread_single = RSMPI_THREAD_SINGLE,
    }

    MPI_Init(count: *mut c_int, arguments: Out);
    MPI_Finalize();
    PMPI_Get_library_version(text: *mut c_char, length: *mut c_int);
    PMPI_Error_string(code: c_int, text: *mut c_char, length: *mut c_int);

    // The measured calls.
    MPI_Barrier(comm: Handle);
    MPI_Ibarrier(comm: Handle, request: *mut Handle);
    MPI_Bcast(both: Out, count: c_int, dtype: Handle, root: c_int, comm: Handle);
    MPI_Ibcast(both: Out, count: c_int, dtype: Handle, root: c_int, comm: Handle, request: *mut Handle);
    MPI_Allreduce(from: In, to: Out, count: c_int, dtype: Handle, op: Handle, comm: Handle);
    MPI_Iallreduce(from: In, to: Out, count: c_int, dtype: Handle, op: Handle, comm: Handle, request: *mut Handle);
    MPI_Reduce_scatter_block(from: In, to: Out, count: c_int, dtype: Handle, op: Handle, comm: Handle);
    MPI_Ireduce_scatter_block(from: In, to: Out, count: c_int, dtype: Handle, op: Handle, comm: Handle, request: *mut Handle);
    MPI_Reduce(from: In, to: Out, count: c_int, dtype: Handle, op: Handle, root: c_int, comm: Handle);
    MPI_Ireduce(from: In, to: Out, count: c_int, dtype: Handle, op: Handle, root: c_int, comm: Handle, request: *mut Handle);
    MPI_Allgather(from: In, sent: c_int, sent_type: Handle, to: Out, count: c_int, dtype: Handle, comm: Handle);
    MPI_Iallgather(from: In, sent: c_int, sent_type: Handle, to: Out, count: c_int, dtype: Handle, comm: Handle,
        request: *mut Handle);
    MPI_Alltoall(from: In, sent: c_int, sent_type: Handle, to: Out, count: c_int, dtype: Handle, comm: Handle);
    MPI_Ialltoall(from: In, sent: c_int, sent_type: Handle, to: Out, count: c_int, dtype: Handle, comm: Handle,
        request: *mut Handle);
    MPI_Gather(from: In, sent: c_int, sent_type: Handle, to: Out, count: c_int, dtype: Handle, root: c_int, comm: Handle);
    MPI_Igather(from: In, sent: c_int, sent_type: Handle, to: Out, count: c_int, dtype: Handle, root: c_int, comm: Handle,
        request: *mut Handle);
    MPI_Scatter(from: In, sent: c_int, sent_type: Handle, to: Out, count: c_int, dtype: Handle, root: c_int, comm: Handle);
    MPI_Iscatter(from: In, sent: c_int, sent_type: Handle, to: Out, count: c_int, dtype: Handle, root: c_int, comm: Handle,
        request: *mut Handle);
    MPI_Alltoallv(from: In, sent: Counts, sent_starts: Counts, sent_type: Handle,
        to: Out, counts: Counts, starts: Counts, dtype: Handle, comm: Handle);
    MPI_Ialltoallv(from: In, sent: Counts, sent_starts: Counts, sent_type: Handle,
        to: Out, counts: Counts, starts: Counts, dtype: Handle, comm: Handle, request: *mut Handle);
    MPI_Send(from: In, count: c_int, dtype: Handle, peer: c_int, tag: c_int, comm: Handle);
    MPI_Isend(from: In, count: c_int, dtype: Handle, peer: c_int, tag: c_int, comm: Handle, request: *mut Handle);
    MPI_Recv(to: Out, count: c_int, dtype: Handle, peer: c_int, tag: c_int, comm: Handle, status: Handle);
    MPI_Irecv(to: Out, count: c_int, dtype: Handle, peer: c_int, tag: c_int, comm: Handle, request: *mut Handle);
    MPI_Sendrecv(from: In, sent: c_int, sent_type: Handle, receiver: c_int, sent_tag: c_int,
        to: Out, count: c_int, dtype: Handle, sender: c_int, tag: c_int, comm: Handle, status: Handle);
    MPI_Sendrecv_replace(both: Out, count: c_int, dtype: Handle, receiver: c_int, sent_tag: c_int,
        sender: c_int, tag: c_int, comm: Handle, status: Handle);
    MPI_Wait(request: *mut Handle, status: Handle);

    // Control traffic, which a profiler of MPI does not see.
    PMPI_Barrier(comm: Handle);
    PMPI_Ibarrier(comm: Handle, request: *mut Handle);
    PMPI_Bcast(both: Out, count: c_int, dtype: Handle, root: c_int, comm: Handle);
    PMPI_Ibcast(both: Out, count: c_int, dtype: Handle, root: c_int, comm: Handle, request: *mut Handle);
    PMPI_Allreduce(from: In, to: Out, count: c_int, dtype: Handle, op: Handle, comm: Handle);
    PMPI_Gather(from: In, sent: c_int, sent_type: Handle, to: Out, count: c_int, dtype: Handle, root: c_int, comm: Handle);
    PMPI_Gatherv(from: In, sent: c_int, sent_type: Handle, to: Out, counts: Counts, starts: Counts, dtype: Handle,
        root: c_int, comm: Handle);
    PMPI_Scatter(from: In, sent: c_int, sent_type: Handle, to: Out, count: c_int, dtype: Handle, root: c_int, comm: Handle);
    PMPI_Send(from: In, count: c_int, dtype: Handle, peer: c_int, tag: c_int, comm: Handle);
    PMPI_Recv(to: Out, count: c_int, dtype: Handle, peer: c_int, tag: c_int, comm: Handle, status: Handle);
    PMPI_Test(request: *mut Handle, is_done: *mut c_int, status: Handle);
    PMPI_Wait(request: *mut Handle, status: Handle);
    PMPI_Cancel(request: *mut Handle);

    PMPI_Comm_rank(comm: Handle, rank: *mut c_int);
    PMPI_Comm_size(comm: Handle, size: *mut c_int);
    PMPI_Comm_dup(comm: Handle, copy: *mut Handle);
    PMPI_Comm_split(comm: Handle, colour: c_int, key: c_int, part: *mut Handle);
    PMPI_Comm_set_errhandler(comm: Handle, handler: Handle);
    PMPI_Op_create(function: UserFunction, is_commutative: c_int, op: *mut Handle);
    PMPI_Type_contiguous(count: c_int, inner: Handle, new: *mut Handle);
    PMPI_Type_vector(count: c_int, length: c_int, stride: c_int, inner: Handle, new: *mut Handle);
    PMPI_Type_create_resized(inner: Handle, start: isize, extent: isize, new: *mut Handle);
    PMPI_Type_commit(dtype: *mut Handle);

    // The tool interface.
    PMPI_T_init_thread(wanted: Handle, level: *mut c_int);
    PMPI_T_cvar_get_index(name: *const c_char, index: *mut c_int);
    PMPI_T_cvar_get_info(index: c_int, name: *mut c_char, name_length: *mut c_int, verbosity: *mut c_int, dtype: *mut Handle,
        list: *mut Handle, text: *mut c_char, text_length: *mut c_int, binding: *mut c_int, scope: *mut c_int);
    PMPI_T_cvar_handle_alloc(index: c_int, object: Out, variable: *mut Handle, count: *mut c_int);
    PMPI_T_cvar_read(variable: Handle, to: Out);
    PMPI_T_cvar_write(variable: Handle, from: In);
    PMPI_T_enum_get_info(list: Handle, items: *mut c_int, name: *mut c_char, length: *mut c_int);
    PMPI_T_enum_get_item(list: Handle, item: c_int, value: *mut c_int, name: *mut c_char, length: *mut c_int);
}

#[inline]
pub unsafe fn MPI_Waitall(requests: &mut [Handle; MAX_REQUESTS]) -> c_int {
    // SAFETY: the caller's requests are live or null.
    unsafe { (table().MPI_Waitall)(requests, MAX_REQUESTS as c_int) }
}

pub unsafe fn MPI_Testall(requests: &mut [Handle], is_done: &mut c_int) -> c_int {
    let mut padded = [table().request_null; MAX_REQUESTS];
    padded[..requests.len()].copy_from_slice(requests);
    // SAFETY: the caller's requests are live or null.
    let code = unsafe { (table().MPI_Testall)(&mut padded, requests.len() as c_int, is_done) };
    requests.copy_from_slice(&padded[..requests.len()]);
    code
}

#[cfg(feature = "layer")]
mod layer {
    #![allow(non_upper_case_globals, reason = "NCCL looks them up by these names")]

    use mpi::ffi;

    use super::{AtomicUsize, Handle, MAX_REQUESTS, ProfilerSlot, c_int};

    #[unsafe(no_mangle)]
    pub static ncclProfiler_v2: ProfilerSlot = [const { AtomicUsize::new(0) }; _];
    #[unsafe(no_mangle)]
    pub static ncclProfiler_v3: ProfilerSlot = [const { AtomicUsize::new(0) }; _];

    /// All supported processors are little-endian, so a narrower handle is the start of its word.
    pub unsafe fn narrow<Wide: Copy, Own>(value: Wide) -> Own {
        const { assert!(size_of::<Own>() <= size_of::<Wide>() && cfg!(target_endian = "little")) };
        // SAFETY: the caller's promise that the bytes are an `Own`.
        unsafe { std::mem::transmute_copy(&value) }
    }

    pub fn widen<Own: Copy>(value: Own) -> Handle {
        const { assert!(size_of::<Own>() <= size_of::<Handle>()) };
        let mut handle = Handle(0);
        // SAFETY: it fits, and is an integer or a pointer.
        unsafe { (&raw mut handle).cast::<Own>().write(value) };
        handle
    }

    /// An array of narrower handles has another layout, so it is copied.
    unsafe fn with_own(
        requests: &mut [Handle; MAX_REQUESTS],
        call: impl FnOnce(*mut ffi::MPI_Request) -> c_int,
    ) -> c_int {
        // SAFETY: each is a request.
        let mut own: [ffi::MPI_Request; MAX_REQUESTS] = requests.map(|request| unsafe { narrow(request) });
        let code = call(own.as_mut_ptr());
        *requests = own.map(widen);
        code
    }

    pub unsafe extern "C" fn wait_all(requests: &mut [Handle; MAX_REQUESTS], count: c_int) -> c_int {
        // SAFETY: the caller keeps MPI's rules.
        unsafe { with_own(requests, |own| ffi::MPI_Waitall(count, own, ffi::RSMPI_STATUSES_IGNORE)) }
    }

    pub unsafe extern "C" fn test_all(
        requests: &mut [Handle; MAX_REQUESTS],
        count: c_int,
        is_done: &mut c_int,
    ) -> c_int {
        // SAFETY: the caller keeps MPI's rules.
        unsafe { with_own(requests, |own| ffi::MPI_Testall(count, own, is_done, ffi::RSMPI_STATUSES_IGNORE)) }
    }
}
