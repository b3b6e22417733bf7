//! The program's MPI: its handles and constants, and the local questions that can be put to it.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_int};
use std::sync::OnceLock;

use crate::calls::TYPES;
use crate::events::mix;
use crate::preload::loader::{next_symbol, variable};

/// A call's arguments. Above an `int`, a word holds anything.
pub type Words = [usize; 12];

type Query = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> c_int;

/// An MPI of one of the three known binary interfaces.
pub struct Library {
    pub description: String,
    /// MPICH's handles are `int`s, and the others' are pointers.
    pub has_short_handles: bool,
    pub conventions: Conventions,
    pub world: usize,
    null_communicator: usize,
    null_type: usize,
    pub in_place: usize,
    /// The predefined ones. The first are those of `REDUCTIONS`, in that order.
    reductions: Vec<usize>,
    type_size: Query,
    type_name: Query,
    comm_size: Query,
    comm_rank: Query,
    comm_test_inter: Query,
    comm_remote_size: Query,
    comm_group: Query,
    group_translate_ranks: Query,
    group_free: Query,
    query_thread: Query,
    initialized: Query,
    comm_get_parent: Query,
}

/// The constants and the status of point-to-point calls.
#[derive(Clone, Copy)]
pub struct Conventions {
    pub any_source: c_int,
    pub null_request: usize,
    /// For one status and for an array alike.
    pub ignored_status: usize,
    pub status_bytes: usize,
    /// Where a status has its source. The tag follows.
    source_offset: usize,
}

/// Room for the status of any MPI.
pub type Status = [u64; 4];

impl Conventions {
    const STANDARD: Self =
        Self { any_source: -1, null_request: 0x180, ignored_status: 0, status_bytes: 32, source_offset: 0 };
    const MPICH: Self =
        Self { any_source: -2, null_request: 0x2c00_0000, ignored_status: 1, status_bytes: 20, source_offset: 8 };

    /// The source and the tag. `None` where the program has asked for no status.
    ///
    /// # Safety
    /// The address must be a call's argument for more than `index` statuses, which it has filled in.
    pub unsafe fn read_status(self, statuses: usize, index: usize) -> Option<[c_int; 2]> {
        let address = statuses + index * self.status_bytes + self.source_offset;
        // SAFETY: the caller's promise.
        (statuses != self.ignored_status).then(|| unsafe { *(address as *const [c_int; 2]) })
    }
}

/// A datatype's size, and its number among `TYPES`.
#[derive(Clone, Copy, Default)]
pub struct Datatype {
    pub bytes: u64,
    pub number: u8,
    /// A pair such as `MPI_2INT`, and `MPI_PACKED`, do not count: another type can have their signature.
    pub is_predefined: bool,
}

/// The datatypes that one thread used last, by handle. A derived one can be freed and its handle reused, so its size
/// is asked for each time.
pub struct TypeCache([Cell<(usize, Datatype)>; 16]);

impl TypeCache {
    pub const fn new() -> Self {
        Self([const { Cell::new((0, Datatype { bytes: 0, number: 0, is_predefined: false })) }; 16])
    }
}

fn query(name: &CStr) -> Option<Query> {
    // SAFETY: each of the functions that are asked for takes at most five integers and pointers.
    next_symbol(name).map(|address| unsafe { std::mem::transmute::<usize, Query>(address) })
}

fn address<T>(place: &mut T) -> usize {
    std::ptr::from_mut(place) as usize
}

/// The first line of the library's own description.
pub fn description() -> Option<String> {
    let (mut text, mut length) = (vec![0_u8; 1 << 14], 0);
    // SAFETY: no MPI's description is longer than 8,192 bytes.
    unsafe { query(c"PMPI_Get_library_version")?(text.as_mut_ptr() as usize, address(&mut length), 0, 0, 0) };
    let text = CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy();
    Some(text.split(['\n', ',']).next()?.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn has_standard_abi() -> bool {
    let (mut major, mut minor): (c_int, c_int) = (0, 0);
    // SAFETY: it writes two integers, which are -1 in a library of another interface.
    query(c"PMPI_Abi_get_version").map(|ask| unsafe { ask(address(&mut major), address(&mut minor), 0, 0, 0) });
    major > 0
}

impl Library {
    /// `None` for an MPI whose interface is not known. Ask only once the program has loaded it.
    pub fn get() -> Option<&'static Self> {
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        LIBRARY.get_or_init(Self::find).as_ref()
    }

    fn find() -> Option<Self> {
        let description = description()?;
        let is_mpich =
            ["MPICH", "Intel(R) MPI", "MVAPICH", "ParaStation"].iter().any(|name| description.contains(name));
        let (has_short_handles, [world, null_communicator, null_type, in_place], reductions) = if has_standard_abi() {
            (false, [0x101, 0x100, 0x200, 1], [0x21, 0x24, 0x22, 0x23].into_iter().chain(0x25..0x40).collect())
        } else if is_mpich {
            (
                true,
                [0x4400_0000, 0x0400_0000, 0x0c00_0000, usize::MAX],
                [3, 4, 2, 1].into_iter().chain(5..=12).map(|number| 0x5800_0000 + number).collect(),
            )
        } else {
            let handles = [c"ompi_mpi_comm_world", c"ompi_mpi_comm_null", c"ompi_mpi_datatype_null"].map(variable);
            let names = ["sum", "prod", "min", "max", "land", "band", "lor", "bor", "lxor", "bxor", "minloc", "maxloc"];
            let reduction = |name| CString::new(format!("ompi_mpi_op_{name}")).ok().and_then(|name| variable(&name));
            (false, [handles[0]?, handles[1]?, handles[2]?, 1], names.map(|name| reduction(name).unwrap_or(0)).into())
        };
        let conventions = match variable(c"ompi_request_null") {
            _ if has_short_handles => Conventions::MPICH,
            Some(null_request) if world != 0x101 => {
                Conventions { null_request, status_bytes: 24, ..Conventions::STANDARD }
            }
            _ => Conventions::STANDARD,
        };
        Some(Self {
            description,
            has_short_handles,
            conventions,
            world,
            null_communicator,
            null_type,
            in_place,
            reductions,
            type_size: query(c"PMPI_Type_size_x")?,
            type_name: query(c"PMPI_Type_get_name")?,
            comm_size: query(c"PMPI_Comm_size")?,
            comm_rank: query(c"PMPI_Comm_rank")?,
            comm_test_inter: query(c"PMPI_Comm_test_inter")?,
            comm_remote_size: query(c"PMPI_Comm_remote_size")?,
            comm_group: query(c"PMPI_Comm_group")?,
            group_translate_ranks: query(c"PMPI_Group_translate_ranks")?,
            group_free: query(c"PMPI_Group_free")?,
            query_thread: query(c"PMPI_Query_thread")?,
            initialized: query(c"PMPI_Initialized")?,
            comm_get_parent: query(c"PMPI_Comm_get_parent")?,
        })
    }

    #[inline]
    pub fn handle(&self, word: usize) -> usize {
        if self.has_short_handles { word as u32 as usize } else { word }
    }

    /// # Safety
    /// `array` must point to more than `index` handles.
    #[inline]
    pub unsafe fn handle_at(&self, array: usize, index: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            if self.has_short_handles {
                *(array as *const u32).add(index) as usize
            } else {
                *(array as *const usize).add(index)
            }
        }
    }

    /// A question about a null handle would end a job that only expects an error code from its own call.
    #[inline]
    pub fn is_communicator(&self, handle: usize) -> bool {
        handle != self.null_communicator && handle != 0
    }

    /// Its number among the predefined ones, from 1. One of the program's own has 0.
    #[inline]
    pub fn reduction(&self, word: usize) -> u8 {
        self.reductions.iter().position(|&known| known == self.handle(word)).map_or(0, |index| index as u8 + 1)
    }

    fn ask(query: Query, handle: usize) -> usize {
        let mut answer: c_int = 0;
        // SAFETY: each of these takes a handle that the program is using, and writes an integer.
        unsafe { query(handle, address(&mut answer), 0, 0, 0) };
        answer as usize
    }

    pub fn size(&self, communicator: usize) -> usize {
        Self::ask(self.comm_size, communicator)
    }

    pub fn rank(&self, communicator: usize) -> usize {
        Self::ask(self.comm_rank, communicator)
    }

    /// `None` unless it is an intercommunicator.
    pub fn remote_size(&self, communicator: usize) -> Option<usize> {
        (Self::ask(self.comm_test_inter, communicator) != 0).then(|| Self::ask(self.comm_remote_size, communicator))
    }

    /// Whether `MPI_Init` has been called. A program that uses sessions has no `MPI_COMM_WORLD`.
    pub fn has_world(&self) -> bool {
        let mut answer: c_int = 0;
        // SAFETY: it writes an integer, and may be called at any time.
        unsafe { (self.initialized)(address(&mut answer), 0, 0, 0, 0) };
        answer != 0
    }

    /// Whether `MPI_Comm_spawn` started this process. Its ranks are then another job's.
    pub fn is_spawned(&self) -> bool {
        let mut parent = 0_usize;
        // SAFETY: it writes a handle.
        unsafe { (self.comm_get_parent)(address(&mut parent), 0, 0, 0, 0) };
        self.is_communicator(parent)
    }

    pub fn allows_concurrent_calls(&self) -> bool {
        const SERIALIZED: c_int = 2;
        let mut level: c_int = 0;
        // SAFETY: it writes an integer. The standard interface has other numbers, and then this errs on the safe side.
        unsafe { (self.query_thread)(address(&mut level), 0, 0, 0, 0) };
        level > SERIALIZED
    }

    /// Each member's rank in the job. A process of another job has a negative one.
    pub fn members(&self, communicator: usize) -> Vec<c_int> {
        let own: Vec<c_int> = (0..self.size(communicator) as c_int).collect();
        let (mut members, mut group, mut world) = (own.clone(), 0_usize, 0_usize);
        if communicator != self.world {
            // SAFETY: both arrays have the communicator's size, and the groups are this function's own.
            unsafe {
                (self.comm_group)(communicator, address(&mut group), 0, 0, 0);
                (self.comm_group)(self.world, address(&mut world), 0, 0, 0);
                (self.group_translate_ranks)(
                    group,
                    own.len(),
                    own.as_ptr() as usize,
                    world,
                    members.as_mut_ptr() as usize,
                );
                (self.group_free)(address(&mut group), 0, 0, 0, 0);
                (self.group_free)(address(&mut world), 0, 0, 0, 0);
            }
        }
        members
    }

    /// Ask only about a type that the call itself will look at.
    #[inline]
    pub fn datatype(&self, word: usize, cache: &TypeCache) -> Datatype {
        let handle = self.handle(word);
        let place = &cache.0[mix(handle as u64, 0) as usize % cache.0.len()];
        match place.get() {
            (known, datatype) if known == handle && datatype.number != 0 => datatype,
            _ if handle == self.null_type || handle == 0 => Datatype::default(),
            (known, datatype) if known == handle => Datatype { bytes: self.type_size(handle), ..datatype },
            _ => {
                place.set((handle, self.look_up(handle)));
                place.get().1
            }
        }
    }

    fn type_size(&self, handle: usize) -> u64 {
        let mut bytes: i64 = 0;
        // SAFETY: the program is using the type, and this writes an `MPI_Count`.
        unsafe { (self.type_size)(handle, address(&mut bytes), 0, 0, 0) };
        bytes.max(0) as u64
    }

    fn look_up(&self, handle: usize) -> Datatype {
        let (bytes, mut name, mut length) = (self.type_size(handle), [0_u8; 512], 0);
        // SAFETY: no MPI's names are longer than 128 bytes.
        unsafe { (self.type_name)(handle, address(&mut name), address(&mut length), 0, 0) };
        let name = CStr::from_bytes_until_nul(&name).ok().and_then(|name| name.to_str().ok()?.strip_prefix("MPI_"));
        let index = name.and_then(|name| TYPES.iter().position(|known| known.1.contains(&name) && known.3 == bytes));
        // A program may give its own type such a name, so the rest of the name must be one of MPI's too.
        let starts = [
            "C_", "CXX_", "COMPLEX", "DOUBLE", "FLOAT", "INT", "LOGICAL", "LONG", "REAL", "SHORT", "UINT", "UNSIGNED",
            "WCHAR", "AINT", "OFFSET", "COUNT",
        ];
        let is_predefined = name.is_some_and(|name| {
            name != "PACKED" && (index.is_some() || starts.iter().any(|start| name.starts_with(start)))
        });
        Datatype { bytes, number: index.map_or(0, |index| index as u8 + 1), is_predefined }
    }
}
