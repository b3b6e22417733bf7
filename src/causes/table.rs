//! The known causes of failure. To add one, add a row: the first row that matches a line wins.

use crate::model::Kind::{
    self, Hang, Incomplete, LibraryError, LowLimits, MismatchedCollectives, MixedVersions, RankDied, SharedGpu,
};

/// What a line tells about a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Something went wrong at this rank.
    Cause,
    /// A library's complaint that need not have stopped anything.
    Warning,
    /// This rank lost a peer, or waited for one. The fault is probably elsewhere.
    Victim,
    /// The job ended badly, and this does not say why.
    Symptom,
}

/// One kind of line.
#[derive(Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Cause {
    /// A regular expression.
    pub pattern: &'static str,
    pub role: Role,
    pub kind: Kind,
    /// Whether it shows that the job failed. A library may recover from the others.
    pub is_fatal: bool,
    /// Whether a launcher or a benchmark prints it. In a live run, collscope's own supervisors know more.
    pub is_of_launcher: bool,
    /// Whether it is the job's own doing, and so nothing against the host that printed it.
    pub is_of_job: bool,
    /// Whether the host's hardware or system services are at fault, so that draining it helps.
    pub is_of_host: bool,
    /// Whether another cause on the same host says more, even if that comes later.
    pub is_vague: bool,
    pub what: &'static str,
    pub advice: &'static str,
}

const fn cause(kind: Kind, pattern: &'static str, what: &'static str, advice: &'static str) -> Cause {
    Cause {
        pattern,
        role: Role::Cause,
        kind,
        is_fatal: false,
        is_of_launcher: false,
        is_of_job: false,
        is_of_host: false,
        is_vague: false,
        what,
        advice,
    }
}

const fn victim(pattern: &'static str, what: &'static str, advice: &'static str) -> Cause {
    Cause { role: Role::Victim, ..cause(RankDied, pattern, what, advice) }
}

const fn warning(pattern: &'static str, what: &'static str, advice: &'static str) -> Cause {
    Cause { role: Role::Warning, ..cause(LibraryError, pattern, what, advice) }
}

const fn fatal(cause: Cause) -> Cause {
    Cause { is_fatal: true, ..cause }
}

const fn of_job(cause: Cause) -> Cause {
    Cause { is_of_job: true, ..cause }
}

const fn of_host(cause: Cause) -> Cause {
    Cause { is_of_host: true, ..cause }
}

const fn death(pattern: &'static str, what: &'static str, advice: &'static str) -> Cause {
    Cause { is_of_launcher: true, ..fatal(cause(RankDied, pattern, what, advice)) }
}

const fn vague(cause: Cause) -> Cause {
    Cause { is_vague: true, ..cause }
}

const fn symptom(pattern: &'static str, what: &'static str, advice: &'static str) -> Cause {
    Cause { role: Role::Symptom, ..death(pattern, what, advice) }
}

/// For the last line of a Python traceback that no row matches.
pub const EXCEPTION: Cause = of_job(cause(
    RankDied,
    "",
    "an exception was raised",
    "This is the program's own error, and no fault of the cluster. Read its traceback, above that line.",
));

const LOOK_AT_THE_PEER: &str = "The peer failed first, or could not be reached. Look at its own output and its dmesg.";

/// The numbers of InfiniBand's statuses are those of `enum ibv_wc_status`.
#[rustfmt::skip]
pub const CAUSES: &[Cause] = &[
    of_job(cause(LibraryError, r"attaching to shared memory segment.*No such file",
        "a peer's shared memory segment is missing",
        "Let all ranks of a host see one /dev/shm (docker --ipc=host), and check that systemd's RemoveIPC does not clear it. If the size is 0, try NCCL_CUMEM_HOST_ENABLE=0.")),
    of_job(cause(LibraryError, r"(?:Cuda|CUDA) failure.*(?:named symbol not found|no kernel image is available)",
        "the library or the program was built for another GPU",
        "Use a build that has code for this GPU's compute capability: see NVCC_GENCODE in NCCL's and nccl-tests' makefiles.")),
    of_job(cause(LibraryError, r"MNNVL .*is available but not working",
        "NVLink between hosts has no IMEX channel",
        "Give the job an IMEX channel (/dev/nvidia-caps-imex-channels), and check that nvidia-imex runs. To go on without it, set NCCL_MNNVL_ENABLE=0.")),
    fatal(of_job(cause(LibraryError, r"Invalid number of GPUs: [0-9]+ requested",
        "more GPUs were asked for than the host has",
        "The ranks on a host, times nccl-tests' -t and -g, must not exceed its GPUs."))),
    fatal(of_job(cause(LibraryError, r"MPI processes are unable to reach each other|Process [12] \(.*\) is on host: ",
        "no transport of MPI joins two ranks",
        "Allow a transport that crosses hosts, as with --mca btl self,vader,tcp or --mca pml ucx, and check that its interface is up."))),
    fatal(of_job(cause(MismatchedCollectives, r"Detected mismatch between collectives on ranks",
        "ranks made different collective calls",
        "Find where the ranks' code parts: a branch on the rank or on the data, or tensors whose shapes differ."))),
    fatal(of_job(cause(MismatchedCollectives, r"op\.preamble\.length <= op\.nbytes",
        "Gloo got a message of another size than it expected",
        "The ranks gave one collective tensors of different sizes, or made different calls. TORCH_DISTRIBUTED_DEBUG=DETAIL names them."))),
    of_job(cause(LibraryError, r"CCL WARN.*(?:hip|cuda)Ipc(?:Get|Open)MemHandle",
        "a GPU's memory could not be shared through an IPC handle",
        "Let a host's ranks share one IPC and PID namespace (docker --ipc=host). On ROCm, try HSA_ENABLE_IPC_MODE_LEGACY=0, or 1 with an older driver. NCCL_P2P_DISABLE=1 goes on without it, slowly.")),
    of_job(cause(LibraryError, r"UCX +ERROR.*dest_addr=(?:172\.17\.|127\.|169\.254\.|192\.168\.122\.)",
        "UCX dialled an address that is local to each host",
        "UCX chose an interface such as docker0. Set UCX_NET_DEVICES to one that joins the hosts.")),
    of_job(cause(LibraryError, r"Gloo connectFullMesh failed|gloo/transport.*[Cc]onnect \[127\.|Unable to find (?:interface|address) for:",
        "Gloo could not connect its ranks",
        "Set GLOO_SOCKET_IFNAME to an interface that joins the hosts. By default Gloo takes the address of the host's name, which may be a loopback one.")),
    of_job(cause(LibraryError, r"server socket has failed to (?:listen|bind).*(?:ddress already in use|EADDRINUSE)",
        "PyTorch's rendezvous port is taken",
        "Choose another MASTER_PORT, or end the earlier job that still holds it.")),
    cause(LowLimits, r"posix_fallocate failed|(?:rror while (?:creating|attaching to) shared memory segment|failed to extend /dev/shm)",
        "/dev/shm is full or too small",
        "Give the container more shared memory (docker --shm-size=1g, or --ipc=host), and clear what old jobs left in /dev/shm."),
    cause(LowLimits, r"(?:ibv_reg_(?:dmabuf_)?mr|ibv_create_(?:cq|qp))\S* failed.*(?:Cannot allocate memory|errno 12)|RLIMIT_MEMLOCK is|max locked memory limit",
        "memory could not be locked for RDMA",
        "Set the locked memory limit to unlimited where the ranks start: ulimit -l, docker --ulimit memlock=-1, or slurmd's LimitMEMLOCK."),
    cause(LibraryError, r"(?:ibv_reg_(?:dmabuf_)?mr|fi_mr_reg)\S* failed|Unable to register memory",
        "memory could not be registered with the NIC",
        "Check ulimit -l, and that nvidia-peermem is loaded and matches the driver. NCCL_NET_GDR_LEVEL=LOC shows whether GPUDirect RDMA is the cause."),
    cause(SharedGpu, r"Duplicate GPU detected|Multiple Ranks are using the same GPU",
        "two ranks have the same GPU",
        "Start at most one rank for each GPU, and have each choose its own by local rank. Check CUDA_VISIBLE_DEVICES."),
    of_host(cause(LibraryError, r"nvls\.cc:[0-9]+ .*CCL WARN|Failed to bind NVLink SHARP",
        "NVLink SHARP (NVLS) could not be set up",
        "Check that the fabric manager runs and matches the driver; restart it after a GPU reset. To go on without NVLS, try NCCL_NVLS_ENABLE=0.")),
    of_host(cause(LibraryError, r"system not yet initialized|cudaErrorSystemNotReady",
        "the NVSwitch fabric is not up",
        "Start the fabric manager (nvidia-fabricmanager) on that host. Its version must equal the driver's.")),
    of_job(cause(RankDied, r"CUDA driver is a stub library",
        "the stub libcuda was loaded in place of the driver's",
        "Take the toolkit's stubs folder out of LD_LIBRARY_PATH. It is only for linking.")),
    cause(RankDied, r"driver version is insufficient|[Dd]river/library version mismatch|unsupported display driver|forward compatibility was attempted",
        "the GPU driver does not match the CUDA libraries",
        "Use a driver that is new enough for this CUDA. After a driver update, reload its kernel modules or reboot."),
    of_job(cause(RankDied, r"(?:Cuda|CUDA|HIP) (?:failure|error).*out of memory|(?:CUDA|HIP) out of memory|Failed to CUDA [cm]alloc",
        "a GPU ran out of memory",
        "Use smaller sizes or batches, and look for other processes on that GPU. NCCL needs some memory of its own for each communicator.")),
    of_host(cause(RankDied, r"uncorrectable (?:ECC|NVLink) error|fallen off the bus|GPU is lost",
        "a GPU had a hardware error",
        "Drain that host, and look for Xid errors in its dmesg.")),
    of_job(cause(LibraryError, r"peer access is not supported|(?:Cuda|CUDA) failure.*invalid device ordinal",
        "a rank cannot reach a GPU that it needs",
        "Let each rank see all of its host's GPUs (srun --gpus-per-node, or --gpu-bind=none), and start no more ranks than there are GPUs.")),
    of_job(cause(LibraryError, r"[Mm]essage truncated ?(?::|,)|collective mismatch error|MPI_ERR_TRUNCATE",
        "ranks disagree on a message's size",
        "The ranks differ in version, settings or size. Check that all hosts load the same library with the same variables, and that all ranks pass the same counts.")),
    cause(MixedVersions, r"Mismatched NCCL version|NCCL version mismatch", "ranks run different versions of NCCL", "Load the same NCCL on every host."),
    cause(LibraryError, r"no socket interface found|NET/Socket : [Nn]o (?:usable listening )?interface found|No IP interface found",
        "no usable network interface was found",
        "Set NCCL_SOCKET_IFNAME to an interface that is up on every host."),
    of_host(cause(LibraryError, r"ibv_modify_qp failed|Attempted to connect incompatible devices",
        "an RDMA connection could not be set up",
        "Check that both ports are up and on one fabric. Choose them with NCCL_IB_HCA, and for RoCE check NCCL_IB_GID_INDEX.")),
    of_job(cause(LibraryError, r"CCL WARN.*[Cc]onnect.*(?:<|to )(?:172\.17\.|127\.|169\.254\.|192\.168\.122\.|fe80:)",
        "a rank tried to connect through a local-only interface",
        "NCCL chose the wrong interface, such as docker0. Set NCCL_SOCKET_IFNAME to one that joins the hosts.")),
    cause(LibraryError, r"CCL WARN.*(?:No route to host|Network is unreachable|[Cc]onnect.*(?:Connection timed out|Software caused connection abort))",
        "a peer's address is unreachable",
        "Set NCCL_SOCKET_IFNAME to an interface that joins the hosts, and check routes and firewalls between them."),
    victim(r"Got completion.*(?:status=(?:\w+\()?|error )12\b|[Tt]ransport retry count(?:er)? exceeded|RETRY EXCEEDED ERROR",
        "an RDMA port lost its peer: its retries ran out",
        "If the peer did not die first, the path failed. Check both ports with ibstat and ib_write_bw, and the switches' error counters. On a large fabric, raise NCCL_IB_TIMEOUT."),
    of_host(cause(RankDied, r"Got completion.*(?:status=(?:\w+\()?|error )4\b",
        "the NIC was refused access to local memory",
        "With GPUDirect RDMA this usually means that PCIe ACS or the IOMMU is on. Turn ACS off, and check nvidia-peermem.")),
    cause(RankDied, r"Got completion.*(?:status=(?:\w+\()?|error )(?:1|9)\b",
        "an RDMA request had the wrong length",
        "Check that all ranks pass the same counts and run the same NCCL, and that the ports' MTUs agree."),
    victim(r"Got completion.*(?:status=(?:\w+\()?|error )(?:10|11|13)\b", "the peer's NIC refused an RDMA request", LOOK_AT_THE_PEER),
    victim(r"Got completion.*(?:status=(?:\w+\()?|error )5\b|Got CQE with error", "an RDMA request was flushed after an earlier error", LOOK_AT_THE_PEER),
    of_host(cause(RankDied, r"Got completion (?:from peer|with error)|async fatal event", "an RDMA port reported an error", "Look the status up in ibv_poll_cq's manual, and check that port with ibstat and dmesg.")),
    of_host(warning(r"async event ?: port error", "an RDMA port went down", "Check its cable and switch port: a link that flaps stalls every job on it.")),
    victim(r"CCL WARN.*Connection refused",
        "a peer refused the connection",
        "Either that peer had already died, or it is a firewall or the wrong interface: check NCCL_SOCKET_IFNAME."),
    victim(r"CCL WARN.*(?:Connection closed by|Connection reset by peer|Broken pipe|Socket recv failed while polling|\[Service thread\]|\[Proxy Service)|UCX +ERROR.*(?:Connection reset|Endpoint timeout)",
        "a rank lost its connection to a peer", LOOK_AT_THE_PEER),
    victim(r"gloo/transport.*(?:Connection (?:closed|reset) by peer|Read error|Socket (?:unexpectedly )?closed|Broken pipe)|DistNetworkError: (?:Connection reset|Broken pipe|[Ff]ailed to recv)",
        "a rank lost its connection to a peer", LOOK_AT_THE_PEER),
    fatal(Cause { kind: Hang, ..victim(r"DistStoreError: (?:Timed out|wait timeout|Socket Timeout)|client socket has timed out|RendezvousTimeoutError", "not all ranks came to PyTorch's rendezvous",
        "Check that every host has started its ranks, with the same MASTER_ADDR, MASTER_PORT and world size, and can reach that port.") }),
    fatal(Cause { kind: Hang, ..victim(r"Watchdog caught collective operation timeout", "PyTorch's watchdog gave up",
        "The ranks that time out are the ones that waited. Look for one that never made the call: it died, is stuck in other work, or took another branch. TORCH_NCCL_TRACE_BUFFER_SIZE=2000 records who was where.") }),
    fatal(Cause { kind: Hang, ..victim(r"failed to pass monitoredBarrier", "a rank never came to a barrier", "The line names the rank that did not come. Read its own output.") }),
    fatal(Cause { kind: Hang, ..victim(r"Timed out waiting [0-9]+ms for (?:recv|send) operation", "a call of Gloo timed out",
        "Look for a rank that made fewer calls than the others. collscope watch, or collscope stacks while it hangs, shows where each rank is.") }),
    fatal(Cause { kind: Hang, ..victim(r"Received a dump signal due to a collective timeout", "a collective timed out",
        "Look for a rank that made fewer calls than the others. TORCH_NCCL_TRACE_BUFFER_SIZE=2000 records who was where, and collscope report reads those dumps.") }),
    fatal(Cause { kind: Hang, ..victim(r"Test timeout \([0-9]+s\)|watchdog got stuck for", "a collective timed out", "Run again with NCCL_DEBUG=INFO, and on half the hosts at a time, to find the one that the others wait for.") }),
    fatal(victim(r"Test NCCL failure.*remote process exited|ncclRemoteError|NCCL error.*remote process exited", "a peer exited, or the network failed", LOOK_AT_THE_PEER)),
    Cause { kind: Incomplete, ..death(r"DUE TO TIME LIMIT|job killed: walltime|TERM_RUNLIMIT|time limit for job execution has been reached|APPLICATION TIMED OUT",
        "the job ran into its time limit", "Ask for more time. If the output stops long before the limit, the job hung: look at its last lines.") },
    Cause { kind: Incomplete, ..death(r"CANCELLED AT .*DUE TO (?:PREEMPTION|JOB REQUEUE)", "the scheduler took the nodes back", "Run it again.") },
    of_host(death(r"DUE TO NODE FAILURE|Node failure on|lost communication with a remote daemon", "a host failed or dropped off the network", "Look at that host's console and dmesg.")),
    of_job(death(r"oom[-_]kill(?: event|er|:)|Out [Oo]f Memory|TERM_MEMLIMIT|std::bad_alloc|Could Not Allocate Memory|Memory allocation failed", "a host ran out of memory", "Use smaller sizes or fewer ranks on each host, or ask the scheduler for more memory.")),
    of_job(death(r"Segmentation fault|Bus error|Illegal instruction|Floating point exception|[Ss]ignal:? (?:11|7|4|8)\b|(?:\(|ignal )SIG(?:SEGV|BUS)|exitcode ?: -(?:11|7|4|8)\b",
        "a rank crashed", "A crash inside MPI on GPU buffers means that it was built without GPU support. A bus error is often a full /dev/shm. Otherwise read the backtrace.")),
    of_job(fatal(cause(RankDied, r"illegal memory access|unspecified launch failure|device-side assert|Memory access fault by GPU", "a GPU kernel faulted", "Run with CUDA_LAUNCH_BLOCKING=1 to find the kernel. If it is always the same GPU, look for Xid errors in dmesg."))),
    vague(of_job(cause(LibraryError, r"CCL WARN.*(?:Cuda|CUDA|HIP) failure.*operation not permitted", "the GPU's runtime refused a call",
        "On hosts that NVLink joins, the job may lack an IMEX channel: try NCCL_MNNVL_ENABLE=0. In a container, check its devices."))),
    vague(cause(LibraryError, r"CCL WARN.*(?:Cuda|CUDA|HIP) failure", "a call into the GPU's runtime failed",
        "Check that the driver suits this CUDA or ROCm, and that each rank can reach its host's other GPUs. NCCL_P2P_DISABLE=1 or NCCL_CUMEM_ENABLE=0 narrows it down.")),
    warning(r"UC[XC] +ERROR", "UCX reported an error", "collscope does not know this error. Search UCX's documentation and issues for it; UCX_LOG_LEVEL=info shows what led up to it."),
    warning(r"CCL WARN", "a library warned", "collscope does not know this warning. Search the library's documentation and issues for it; its debug output (NCCL_DEBUG=INFO) shows what led up to it."),
    symptom(r"[Ss]ignal:? 9\b|task [0-9,-]+: Killed|exitcode ?: -9\b", "a rank was killed", "SIGKILL usually means the out-of-memory killer or the scheduler: check dmesg there."),
    symptom(r"Test (?:NCCL|CUDA|HIP) failure|pid [0-9]+: Test failure|DistBackendError|NCCL error in:|nccl(?:System|Internal|UnhandledCuda)Error|ncclInvalidUsage", "a library call failed",
        "The log does not say why. Run again with NCCL_DEBUG=WARN and each rank's stderr kept, and look at dmesg on the hosts."),
    symptom(r"MPI_ABORT was invoked|called MPI_Abort|Abort\([0-9]+\) on node|An error occurred in MPI_|Fatal error in P?MPI|MPICH ERROR|Application error code [0-9]+ occurred|Assertion .*' failed|Signal: Aborted|[Ss]ignal:? 6\b", "a rank aborted",
        "The log does not say why. Read what that rank printed before, and keep each rank's stderr: mpirun --tag-output, or srun --label."),
    symptom(r"exited on signal|Process received signal|BAD TERMINATION OF ONE|exited with non-zero status|task(?:s)? [0-9,-]+: (?:Exited with exit code|Aborted|Terminated)|ChildFailedError|\*\*\* (?:JOB|STEP) .* CANCELLED AT|died from signal", "the launcher reported a failure",
        "The log does not say why. Run again with each rank's stderr kept, and look at dmesg on the hosts."),
];
