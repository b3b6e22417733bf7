//! Questions for the dynamic loader.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;

/// An executable or library in this process.
pub struct Module {
    /// Empty for the executable.
    pub path: CString,
    /// What the loader added to the addresses in the file.
    pub bias: usize,
    /// From its first segment to its last.
    pub range: Range<usize>,
    /// The address of its dynamic section.
    pub dynamic: Option<usize>,
    /// What the loader protects once it has relocated it.
    pub read_only: Range<usize>,
}

impl Module {
    pub fn holds(&self, address: usize) -> bool {
        self.range.contains(&address)
    }

    /// With any links followed, so that another process finds the same file.
    pub fn real_path(&self) -> Vec<u8> {
        let (path, mut real) =
            (if self.path.is_empty() { c"/proc/self/exe" } else { &self.path }, [0; libc::PATH_MAX as usize]);
        // SAFETY: the buffer has the length that the function needs, and ends in a zero if it succeeds.
        unsafe {
            let is_found = !libc::realpath(path.as_ptr(), real.as_mut_ptr()).is_null();
            if is_found { CStr::from_ptr(real.as_ptr()) } else { path }.to_bytes().into()
        }
    }

    pub fn file_name(&self) -> &[u8] {
        self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// Such as `libmpi.so.40`, or a binding such as `libmpi_mpifh.so`, `libmpifort.so` or `libmpichfort.so`.
    pub fn is_part_of_mpi(&self) -> bool {
        let starts = ["libmpi.", "libmpi_", "libmpi-", "libmpifort", "libmpich", "libmpicxx"];
        self.is_named(&starts)
    }

    pub fn is_named(&self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.file_name().starts_with(start.as_bytes()))
    }
}

/// In the order in which they were loaded.
pub fn modules() -> Vec<Module> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, modules: *mut c_void) -> c_int {
        // SAFETY: the loader describes one module, and hands back the list below.
        unsafe {
            let (info, modules) = (&*info, &mut *modules.cast::<Vec<Module>>());
            let (bias, headers) =
                (info.dlpi_addr as usize, std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()));
            let of_type = |kind| {
                headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
                    let start = bias.wrapping_add(header.p_vaddr as usize);
                    start..start + header.p_memsz as usize
                })
            };
            modules.push(Module {
                path: CStr::from_ptr(info.dlpi_name).into(),
                bias,
                range: of_type(libc::PT_LOAD).reduce(|first, later| first.start..later.end).unwrap_or_default(),
                dynamic: of_type(libc::PT_DYNAMIC).next().map(|range| range.start),
                read_only: of_type(libc::PT_GNU_RELRO).next().unwrap_or_default(),
            });
        }
        0
    }
    let mut modules: Vec<Module> = Vec::new();
    // SAFETY: `add` takes the list for what it is.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut modules).cast()) };
    modules
}

fn symbol(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is the loader's. A failure's message is cleared, so that the program does not find it.
    unsafe {
        let address = libc::dlsym(handle, name.as_ptr()) as usize;
        libc::dlerror();
        Some(address).filter(|&address| address != 0)
    }
}

/// The definition that the program would have used without this library.
pub fn next_symbol(name: &CStr) -> Option<usize> {
    // Python loads MPI privately, where `RTLD_NEXT` does not look.
    let in_module = |module: &Module| {
        // SAFETY: this loads nothing. The handle stays open, so that the address stays good.
        let handle = unsafe { libc::dlopen(module.path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        let found = (!handle.is_null()).then(|| symbol(handle, name)).flatten();
        if found.is_none() && !handle.is_null() {
            // SAFETY: this undoes the `dlopen` above.
            unsafe { libc::dlclose(handle) };
        }
        found
    };
    let is_earlier = |module: &&Module| !module.holds(modules as *const () as usize);
    symbol(libc::RTLD_NEXT, name).or_else(|| modules().iter().skip_while(is_earlier).skip(1).find_map(in_module))
}

/// A variable's address. An executable may hold its own copy of a library's, and that is then the real one.
pub fn variable(name: &CStr) -> Option<usize> {
    symbol(libc::RTLD_DEFAULT, name).or_else(|| next_symbol(name))
}

/// # Safety
/// `Function` must be the type of the function of that name.
pub unsafe fn function<Function>(name: &CStr) -> Option<Function> {
    // SAFETY: the caller's promise.
    variable(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

/// A function of a library that may not be loaded yet. The library then stays.
pub fn load(library: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: the callers name only the system's own libraries. A failure's message is cleared.
    let handle = unsafe { (libc::dlopen(library.as_ptr(), libc::RTLD_LAZY), libc::dlerror()).0 };
    (!handle.is_null()).then(|| symbol(handle, name)).flatten()
}
