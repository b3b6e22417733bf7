//! The exported symbols. Each is two instructions that say which function it is, and jump to code that all share.
//!
//! Open MPI's Fortran bindings call `PMPI_X`, and C calls `MPI_X`, so both are here.

use std::arch::naked_asm;

use super::forward::Export;
use super::intercept::intercept;
use super::quick_polls;
use crate::calls::{Form, Operation};

/// Lays out the first 12 arguments as an array, and calls `intercept`. A function with fewer has its caller's stack
/// read in their place, which is harmless.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn gather_arguments() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 104; .cfi_adjust_cfa_offset 104",
        "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
        ".irp offset, 0, 8, 16, 24, 32, 40",
        "mov rax, [rsp + 112 + \\offset]; mov [rsp + 48 + \\offset], rax",
        ".endr",
        "mov rdi, r11; mov rsi, rsp; mov rdx, [rsp + 104]; lea rcx, [rsp + 112]",
        "call {intercept}",
        "add rsp, 104; .cfi_adjust_cfa_offset -104",
        "ret",
        ".cfi_endproc",
        intercept = sym intercept,
    )
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn gather_arguments() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-112]!; .cfi_def_cfa_offset 112; .cfi_offset x29, -112; .cfi_offset x30, -104",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
        "ldp x10, x11, [sp, #112]; stp x10, x11, [sp, #80]; ldp x10, x11, [sp, #128]; stp x10, x11, [sp, #96]",
        "mov x0, x9; add x1, sp, #16; mov x2, x30; add x3, sp, #112",
        "bl {intercept}",
        "ldp x29, x30, [sp], #112; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
        "ret",
        ".cfi_endproc",
        intercept = sym intercept,
    )
}

macro_rules! export_symbol {
    ($symbol:expr, $operation:ident, $form:ident) => {
        const _: () = {
            static EXPORT: Export = Export::new($symbol, Operation::$operation, Form::$form);

            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn entry() {
                #[cfg(target_arch = "x86_64")]
        naked_asm!("lea r11, [rip + {0}]; jmp {1}", sym EXPORT, sym gather_arguments);
                #[cfg(target_arch = "aarch64")]
        naked_asm!("adrp x9, {0}; add x9, x9, :lo12:{0}; b {1}", sym EXPORT, sym gather_arguments);
            }
        };
    };
}

/// A poll has at most five arguments, so the next register can say where its caller's frame is.
macro_rules! export_poll {
    ($symbol:expr, $operation:ident) => {
        const _: () = {
            static EXPORT: Export = Export::new($symbol, Operation::$operation, Form::Blocking);

            unsafe extern "C-unwind" fn body(
                first: usize,
                second: usize,
                third: usize,
                fourth: usize,
                fifth: usize,
                stack_pointer: usize,
                #[cfg(target_arch = "aarch64")] link: usize,
            ) -> std::ffi::c_int {
                // SAFETY: the call has pushed its return address there.
                #[cfg(target_arch = "x86_64")]
                let return_address = || unsafe { *(stack_pointer as *const usize).sub(1) };
                #[cfg(target_arch = "aarch64")]
                let return_address = || link;
                let arguments = [first, second, third, fourth, fifth];
                // SAFETY: these are the export's arguments and its caller.
                unsafe { quick_polls::poll(&EXPORT, Operation::$operation, arguments, return_address, stack_pointer) }
            }

            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn entry() {
                #[cfg(target_arch = "x86_64")]
        naked_asm!("lea r9, [rsp + 8]; jmp {0}", sym body);
                #[cfg(target_arch = "aarch64")]
        naked_asm!("mov x5, sp; mov x6, x30; b {0}", sym body);
            }
        };
    };
}

macro_rules! export_polls {
    ($($operation:ident $name:literal),*) => {$(
        export_poll!(concat!("MPI_", $name), $operation);
        export_poll!(concat!("PMPI_", $name), $operation);
    )*};
}

macro_rules! export {
    ($form:ident: $($operation:ident $name:expr),*) => {$(
        export_symbol!(concat!("MPI_", $name), $operation, $form);
        export_symbol!(concat!("PMPI_", $name), $operation, $form);
    )*};
}

/// With the big-count form of MPI 4.
macro_rules! export_with_big_counts {
    ($form:ident: $($operation:ident $name:expr),*) => {$(
        export!($form: $operation $name, $operation concat!($name, "_c"));
    )*};
}

/// Blocking, non-blocking and persistent. Open MPI 4 has the last under `MPIX_`.
macro_rules! export_collectives {
    ($export:ident: $($operation:ident $blocking:literal $nonblocking:literal),*) => {$(
        $export!(Blocking: $operation $blocking);
        $export!(Nonblocking: $operation $nonblocking);
        $export!(Persistent: $operation concat!($blocking, "_init"));
        export_symbol!(concat!("MPIX_", $blocking, "_init"), $operation, Persistent);
        export_symbol!(concat!("PMPIX_", $blocking, "_init"), $operation, Persistent);
    )*};
}

export_collectives!(export_with_big_counts:
    Bcast "Bcast" "Ibcast", Reduce "Reduce" "Ireduce", Allreduce "Allreduce" "Iallreduce",
    Scan "Scan" "Iscan", Exscan "Exscan" "Iexscan", ReduceScatter "Reduce_scatter" "Ireduce_scatter",
    ReduceScatterBlock "Reduce_scatter_block" "Ireduce_scatter_block",
    Gather "Gather" "Igather", Gatherv "Gatherv" "Igatherv", Scatter "Scatter" "Iscatter",
    Scatterv "Scatterv" "Iscatterv", Allgather "Allgather" "Iallgather", Allgatherv "Allgatherv" "Iallgatherv",
    Alltoall "Alltoall" "Ialltoall", Alltoallv "Alltoallv" "Ialltoallv", Alltoallw "Alltoallw" "Ialltoallw",
    NeighborAllgather "Neighbor_allgather" "Ineighbor_allgather",
    NeighborAlltoall "Neighbor_alltoall" "Ineighbor_alltoall"
);
// `forward` could not stand in for these neighbourhood collectives' big-count forms, so those are not watched.
export_collectives!(export:
    Barrier "Barrier" "Ibarrier",
    NeighborAllgatherv "Neighbor_allgatherv" "Ineighbor_allgatherv",
    NeighborAlltoallv "Neighbor_alltoallv" "Ineighbor_alltoallv",
    NeighborAlltoallw "Neighbor_alltoallw" "Ineighbor_alltoallw"
);
export_with_big_counts!(Blocking:
    Send "Send", Bsend "Bsend", Ssend "Ssend", Rsend "Rsend", Recv "Recv", Mrecv "Mrecv",
    Sendrecv "Sendrecv", SendrecvReplace "Sendrecv_replace",
    WinCreate "Win_create", WinAllocate "Win_allocate", WinAllocateShared "Win_allocate_shared",
    FileReadAll "File_read_all", FileWriteAll "File_write_all", FileReadOrdered "File_read_ordered",
    FileWriteOrdered "File_write_ordered", FileReadAtAll "File_read_at_all", FileWriteAtAll "File_write_at_all"
);
export_with_big_counts!(Persistent:
    Send "Send_init", Bsend "Bsend_init", Ssend "Ssend_init", Rsend "Rsend_init", Recv "Recv_init"
);
export_polls!(Test "Test", Testall "Testall", Testany "Testany", Testsome "Testsome", Iprobe "Iprobe");
export_with_big_counts!(Nonblocking: Send "Isend", Bsend "Ibsend", Ssend "Issend", Rsend "Irsend", Recv "Irecv");
export!(Blocking:
    CommDup "Comm_dup", CommDupWithInfo "Comm_dup_with_info", CommIdup "Comm_idup", CommSplit "Comm_split",
    CommSplitType "Comm_split_type", CommCreate "Comm_create", CommCreateGroup "Comm_create_group",
    CartCreate "Cart_create", CartSub "Cart_sub", GraphCreate "Graph_create", DistGraphCreate "Dist_graph_create",
    DistGraphCreateAdjacent "Dist_graph_create_adjacent", IntercommMerge "Intercomm_merge",
    Probe "Probe", Mprobe "Mprobe", Improbe "Improbe",
    WinCreateDynamic "Win_create_dynamic", WinFree "Win_free", FileOpen "File_open", FileClose "File_close",
    FileSetView "File_set_view", FileSetSize "File_set_size", FileSync "File_sync",
    WinFence "Win_fence", WinWait "Win_wait", WinFlush "Win_flush", WinFlushAll "Win_flush_all", WinUnlock "Win_unlock",
    Start "Start", Startall "Startall", Wait "Wait", Waitall "Waitall", Waitany "Waitany", Waitsome "Waitsome",
    RequestFree "Request_free", Cancel "Cancel", Pcontrol "Pcontrol",
    CommFree "Comm_free", CommFree "Comm_disconnect", Init "Init", Init "Init_thread", Finalize "Finalize", Abort "Abort",
    Spawn "Comm_spawn", Spawn "Comm_spawn_multiple"
);
