//! The words in which the loader leaves the addresses of other modules' symbols.

use std::ffi::{CStr, c_char};

use super::loader::{Module, modules};

const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
/// `DT_RELA` with `DT_RELASZ`, and `DT_JMPREL` with `DT_PLTRELSZ`.
const RELOCATION_TABLES: [[usize; 2]; 2] = [[7, 8], [23, 2]];
const STB_WEAK: u8 = 2;

/// One module's reference to a symbol that it does not define.
pub struct Reference<'a> {
    pub name: &'a CStr,
    is_weak: bool,
    module: &'a Module,
    place: usize,
}

/// The module must stay loaded meanwhile.
pub fn of(module: &Module) -> impl Iterator<Item = Reference<'_>> {
    // SAFETY: the tables are those that the loader has used, and each relocation names a word of the module.
    unsafe {
        let entry = move |tag| {
            let first = module.dynamic? as *const [usize; 2];
            let mut entries = (0..usize::MAX).map(|index| *first.add(index)).take_while(|entry| entry[0] != 0);
            Some(entries.find(|entry| entry[0] == tag)?[1])
        };
        // The loader has added the bias to these, unless the section is read-only.
        let address = move |tag| entry(tag).map(|value| if module.holds(value) { value } else { value + module.bias });
        let tables = address(DT_SYMTAB).zip(address(DT_STRTAB));
        let relocations = RELOCATION_TABLES.into_iter().filter_map(move |[table, size]| {
            Some(std::slice::from_raw_parts(address(table)? as *const [usize; 3], entry(size)? / 24))
        });
        relocations.flatten().filter(|relocation| relocation[1] >> 32 != 0).filter_map(move |&[offset, info, _]| {
            let (symbols, names) = tables?;
            let symbol = &*(symbols as *const libc::Elf64_Sym).add(info >> 32);
            (symbol.st_shndx == 0).then(|| Reference {
                name: CStr::from_ptr((names as *const c_char).add(symbol.st_name as usize)),
                is_weak: symbol.st_info >> 4 == STB_WEAK,
                module,
                place: module.bias + offset,
            })
        })
    }
}

impl Reference<'_> {
    /// # Safety
    /// The module must be able to work with the new address.
    pub unsafe fn set(&self, address: usize) {
        // SAFETY: the word is in a writable segment, of which the loader has protected the whole pages in `read_only`.
        unsafe {
            let (size, read_only) = (libc::sysconf(libc::_SC_PAGESIZE) as usize, &self.module.read_only);
            let page = self.place / size * size;
            let is_protected = read_only.start / size * size <= page && page + size <= read_only.end;
            if is_protected && libc::mprotect(page as *mut _, size, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return;
            }
            (self.place as *mut usize).write_unaligned(address);
            if is_protected {
                libc::mprotect(page as *mut _, size, libc::PROT_READ);
            }
        }
    }
}

/// A program may ask whether it has an MPI by a weak reference, such as one to `MPI_Init`. The loader answers that with
/// this library's function. Where there is no MPI, this sets such references back to null.
///
/// # Safety
/// No other thread may be using the modules' references.
pub unsafe fn clear_weak_ones_to_mpi() {
    let all = modules();
    let Some(own) = all.iter().find(|module| module.holds(of as *const () as usize)) else { return };
    let is_of_mpi = |name: &CStr| name.to_bytes().starts_with(b"MPI") || name.to_bytes().starts_with(b"PMPI");
    for reference in all.iter().filter(|module| module.bias != own.bias).flat_map(of) {
        // SAFETY: the place is a word of the module, and the rest is the caller's promise.
        unsafe {
            if reference.is_weak
                && is_of_mpi(reference.name)
                && own.holds((reference.place as *const usize).read_unaligned())
            {
                reference.set(0);
            }
        }
    }
}
