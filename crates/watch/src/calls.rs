//! The functions that are watched, and what tells one row of totals from another.

macro_rules! operations {
    ($($variant:ident = $name:literal,)*) => {
        /// What a call does, named as MPI's blocking form is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Operation {
            $($variant,)*
        }

        const OPERATIONS: &[(Operation, &str)] = &[$((Operation::$variant, $name),)*];
    };
}

// `Operation::class` goes by this order.
operations! {
    Barrier = "Barrier", Bcast = "Bcast", Reduce = "Reduce", Allreduce = "Allreduce", Scan = "Scan", Exscan = "Exscan",
    ReduceScatter = "Reduce_scatter", ReduceScatterBlock = "Reduce_scatter_block",
    Gather = "Gather", Gatherv = "Gatherv", Scatter = "Scatter", Scatterv = "Scatterv",
    Allgather = "Allgather", Allgatherv = "Allgatherv", Alltoall = "Alltoall", Alltoallv = "Alltoallv", Alltoallw = "Alltoallw",
    NeighborAllgather = "Neighbor_allgather", NeighborAllgatherv = "Neighbor_allgatherv",
    NeighborAlltoall = "Neighbor_alltoall", NeighborAlltoallv = "Neighbor_alltoallv", NeighborAlltoallw = "Neighbor_alltoallw",
    CommDup = "Comm_dup", CommDupWithInfo = "Comm_dup_with_info", CommIdup = "Comm_idup", CommSplit = "Comm_split",
    CommSplitType = "Comm_split_type", CommCreate = "Comm_create", CommCreateGroup = "Comm_create_group",
    CartCreate = "Cart_create", CartSub = "Cart_sub", GraphCreate = "Graph_create", DistGraphCreate = "Dist_graph_create",
    DistGraphCreateAdjacent = "Dist_graph_create_adjacent", IntercommMerge = "Intercomm_merge",
    WinCreate = "Win_create", WinAllocate = "Win_allocate", WinAllocateShared = "Win_allocate_shared",
    WinCreateDynamic = "Win_create_dynamic", FileOpen = "File_open",
    WinFence = "Win_fence", WinFree = "Win_free", FileClose = "File_close", FileSetView = "File_set_view",
    FileSetSize = "File_set_size", FileSync = "File_sync", FileReadAll = "File_read_all", FileWriteAll = "File_write_all",
    FileReadOrdered = "File_read_ordered", FileWriteOrdered = "File_write_ordered",
    GlooWait = "", FileReadAtAll = "File_read_at_all", FileWriteAtAll = "File_write_at_all",
    Send = "Send", Bsend = "Bsend", Ssend = "Ssend", Rsend = "Rsend", Recv = "Recv",
    Sendrecv = "Sendrecv", SendrecvReplace = "Sendrecv_replace", Probe = "Probe", Mprobe = "Mprobe", Mrecv = "Mrecv",
    WinWait = "Win_wait", WinFlush = "Win_flush", WinFlushAll = "Win_flush_all", WinUnlock = "Win_unlock",
    Start = "Start", Startall = "Startall", Wait = "Wait", Waitall = "Waitall", Waitany = "Waitany", Waitsome = "Waitsome",
    Test = "Test", Testall = "Testall", Testany = "Testany", Testsome = "Testsome", Iprobe = "Iprobe", Improbe = "Improbe",
    RequestFree = "Request_free", Cancel = "Cancel", CommFree = "Comm_free", Pcontrol = "Pcontrol", Init = "Init",
    Finalize = "Finalize", Spawn = "Comm_spawn", Abort = "Abort",
}

/// Where an operation's time is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Collective,
    /// The other calls that all members make: those that make a communicator, and those on a window or a file.
    Joint,
    PointToPoint,
    /// It is only noted, as the last thing that a rank did.
    Untimed,
}

/// How a call is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
    Nccl,
}

/// The size that a row's calls have, counted as nccl-tests does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Size {
    Unknown,
    Exact(u64),
    /// Above half of this, and up to it.
    UpTo(u64),
    /// No row of calls. It counts the exact sizes that the otherwise equal rows have.
    Counter,
}

/// An element type: collscope's name, MPI's names less `MPI_`, NCCL's name, and its width.
pub struct ElementType(pub &'static str, pub &'static [&'static str], pub &'static str, pub u64);

/// A key's `dtype` counts these from 1. MPI's Fortran types can have other widths, so the width must match too.
pub const TYPES: [ElementType; 12] = [
    ElementType("i8", &["CHAR", "SIGNED_CHAR", "INT8_T", "CHARACTER", "INTEGER1"], "ncclInt8", 1),
    ElementType("u8", &["BYTE", "UNSIGNED_CHAR", "UINT8_T", "PACKED"], "ncclUint8", 1),
    ElementType("i32", &["INT", "INT32_T", "INTEGER", "INTEGER4"], "ncclInt32", 4),
    ElementType("u32", &["UNSIGNED", "UINT32_T"], "ncclUint32", 4),
    ElementType("i64", &["LONG", "LONG_LONG", "LONG_LONG_INT", "INT64_T", "INTEGER", "INTEGER8"], "ncclInt64", 8),
    ElementType("u64", &["UNSIGNED_LONG", "UNSIGNED_LONG_LONG", "UINT64_T"], "ncclUint64", 8),
    ElementType("f16", &[], "ncclFloat16", 2),
    ElementType("bf16", &[], "ncclBfloat16", 2),
    ElementType("f32", &["FLOAT", "REAL", "REAL4"], "ncclFloat32", 4),
    ElementType("f64", &["DOUBLE", "DOUBLE_PRECISION", "REAL", "REAL8"], "ncclFloat64", 8),
    ElementType("f8e4m3", &[], "ncclFloat8e4m3", 1),
    ElementType("f8e5m2", &[], "ncclFloat8e5m2", 1),
];

/// A key's `op` counts these from 1.
pub const REDUCTIONS: [&str; 4] = ["sum", "prod", "min", "max"];

/// What the calls of one row have in common. The numbers count from 1, and 0 is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowKey {
    pub operation: Operation,
    pub form: Form,
    pub dtype: u8,
    pub op: u8,
    /// Whether its types and reduction are predefined, and it sends the type that it receives.
    pub is_predefined: Option<bool>,
    /// One of the segment's groups.
    pub group: u16,
    /// One of the segment's call sites.
    pub site: u16,
    pub size: Size,
    /// Whether the program had turned profiling off with `MPI_Pcontrol`.
    pub is_paused: bool,
}

impl Operation {
    #[inline]
    pub fn class(self) -> Class {
        match self {
            _ if self <= Self::NeighborAlltoallw => Class::Collective,
            _ if self <= Self::FileWriteAtAll => Class::Joint,
            _ if self <= Self::Improbe => Class::PointToPoint,
            _ => Class::Untimed,
        }
    }

    /// Whether it only asks, and returns at once.
    #[inline]
    pub fn is_poll(self) -> bool {
        (Self::Test..=Self::Improbe).contains(&self)
    }

    /// Whether it is given requests, and ends those that have finished.
    #[inline]
    pub fn takes_requests(self) -> bool {
        (Self::Wait..=Self::Testsome).contains(&self)
    }

    #[inline]
    pub fn sends(self) -> bool {
        (Self::Send..=Self::Rsend).contains(&self) || matches!(self, Self::Sendrecv | Self::SendrecvReplace)
    }

    /// Whether its data comes from the root.
    pub fn starts_at_the_root(self) -> bool {
        matches!(self, Self::Bcast | Self::Scatter | Self::Scatterv)
    }

    /// Whether ranks may rightly give it different sizes.
    pub fn is_uneven(self) -> bool {
        matches!(self, Self::Gatherv | Self::Scatterv | Self::Alltoallv | Self::Alltoallw)
    }

    /// Whether no rank can leave it before the last has entered, provided that it has data.
    pub fn waits_for_all(self) -> bool {
        use Operation::{Allgather, Allgatherv, Allreduce, Alltoall, Barrier, ReduceScatter, ReduceScatterBlock};
        matches!(self, Barrier | Allreduce | Allgather | Allgatherv | Alltoall | ReduceScatter | ReduceScatterBlock)
    }

    /// Whether NCCL's count is that of one rank's block, and the total size has one for each rank.
    pub fn has_a_block_for_each_rank(self) -> bool {
        matches!(self, Self::Allgather | Self::ReduceScatterBlock | Self::Alltoall | Self::Gather | Self::Scatter)
    }

    /// The function that a program calls, such as `MPI_Iallreduce`.
    pub fn function(self, form: Form) -> String {
        let name = OPERATIONS[self as usize].1;
        match (form, self) {
            (_, Self::GlooWait) => "Work::wait".into(),
            (Form::Blocking, _) => format!("MPI_{name}"),
            (Form::Nonblocking, _) => format!("MPI_I{}", name.to_lowercase()),
            (Form::Persistent, _) => format!("MPI_{name}_init"),
            (Form::Nccl, Self::Bcast) => "ncclBroadcast".into(),
            (Form::Nccl, Self::Allreduce) => "ncclAllReduce".into(),
            (Form::Nccl, Self::Allgather) => "ncclAllGather".into(),
            (Form::Nccl, Self::ReduceScatterBlock) => "ncclReduceScatter".into(),
            (Form::Nccl, Self::Alltoall) => "ncclAlltoAll".into(),
            (Form::Nccl, _) => format!("nccl{name}"),
        }
    }
}

impl Size {
    /// How many sizes a call site keeps exact. Later ones are binned. A halo's size can change in every step.
    pub fn max_exact(key: RowKey) -> u64 {
        if key.operation.class() == Class::PointToPoint && key.form != Form::Nccl { 4 } else { 32 }
    }

    pub fn bin_of(bytes: u64) -> Self {
        if bytes == 0 { Self::Exact(0) } else { Self::UpTo(bytes.checked_next_power_of_two().unwrap_or(u64::MAX)) }
    }
}

impl RowKey {
    /// A key that says nothing but the function.
    pub fn bare(operation: Operation, form: Form) -> Self {
        let size = Size::Unknown;
        Self { operation, form, dtype: 0, op: 0, is_predefined: None, group: 0, site: 0, size, is_paused: false }
    }

    /// The first word is never 0.
    #[inline]
    pub fn pack(self) -> [u64; 2] {
        let (kind, bytes) = match self.size {
            Size::Unknown => (0, 0),
            Size::Exact(bytes) => (1, bytes),
            Size::UpTo(bytes) => (2, bytes),
            Size::Counter => (3, 0),
        };
        let predefined = self.is_predefined.map_or(0, |is_predefined| 1 + u8::from(is_predefined));
        let low = u32::from_le_bytes([
            self.operation as u8 + 1,
            self.form as u8 | predefined << 2 | kind << 4 | u8::from(self.is_paused) << 6,
            self.dtype,
            self.op,
        ]);
        [u64::from(low) | u64::from(self.group) << 32 | u64::from(self.site) << 48, bytes]
    }

    pub fn unpack([word, bytes]: [u64; 2]) -> Option<Self> {
        let [operation, form_and_kind, dtype, op, ..] = word.to_le_bytes();
        let forms = [Form::Blocking, Form::Nonblocking, Form::Persistent, Form::Nccl];
        let sizes = [Size::Unknown, Size::Exact(bytes), Size::UpTo(bytes), Size::Counter];
        Some(Self {
            operation: OPERATIONS.get(usize::from(operation.checked_sub(1)?))?.0,
            form: *forms.get(usize::from(form_and_kind & 3))?,
            dtype,
            op,
            is_predefined: (form_and_kind >> 2 & 3).checked_sub(1).map(|bit| bit == 1),
            group: (word >> 32) as u16,
            site: (word >> 48) as u16,
            size: *sizes.get(usize::from(form_and_kind >> 4 & 3))?,
            is_paused: form_and_kind >> 6 != 0,
        })
    }
}
