//! A program may ask whether it has an MPI by a weak reference, such as one to `MPI_Init`. The loader answers that with
//! this library's function. Where there is no MPI, the reference is set back to null.

use std::ffi::{CStr, c_char};

use super::loader::{Module, modules};

const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const STB_WEAK: u8 = 2;

/// # Safety
/// No other thread may be using the modules' references.
pub unsafe fn clear() {
    let all = modules();
    let Some(own) = all.iter().find(|module| module.holds(clear as *const () as usize)) else { return };
    for module in all.iter().filter(|module| module.bias != own.bias) {
        // SAFETY: the caller's promise.
        unsafe { clear_in(module, own) };
    }
}

unsafe fn clear_in(module: &Module, own: &Module) -> Option<()> {
    // SAFETY: the tables are those that the loader has just used, and each relocation names a word of the module.
    unsafe {
        let first = module.dynamic? as *const [usize; 2];
        let entry = |tag| {
            (0..usize::MAX)
                .map(|index| *first.add(index))
                .take_while(|entry| entry[0] != 0)
                .find(|entry| entry[0] == tag)
        };
        // The loader has added the bias to these, unless the section is read-only.
        let address = |tag| entry(tag).map(|[_, value]| if module.holds(value) { value } else { value + module.bias });
        let (symbols, names) = (address(DT_SYMTAB)? as *const libc::Elf64_Sym, address(DT_STRTAB)? as *const c_char);
        let relocations = std::slice::from_raw_parts(address(DT_RELA)? as *const [usize; 3], entry(DT_RELASZ)?[1] / 24);
        for &[offset, info, _] in relocations.iter().filter(|relocation| relocation[1] >> 32 != 0) {
            let (symbol, place) = (&*symbols.add(info >> 32), module.bias + offset);
            let is_weak = symbol.st_info >> 4 == STB_WEAK && symbol.st_shndx == 0;
            if is_weak
                && is_of_mpi(CStr::from_ptr(names.add(symbol.st_name as usize)))
                && own.holds((place as *const usize).read_unaligned())
            {
                write_null(module, place);
            }
        }
    }
    Some(())
}

fn is_of_mpi(name: &CStr) -> bool {
    name.to_bytes().starts_with(b"MPI") || name.to_bytes().starts_with(b"PMPI")
}

unsafe fn write_null(module: &Module, place: usize) {
    // SAFETY: the word is in a writable segment, of which the loader has protected the whole pages in `read_only`.
    unsafe {
        let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page = place / size * size;
        let is_protected = module.read_only.start / size * size <= page && page + size <= module.read_only.end;
        if is_protected && libc::mprotect(page as *mut _, size, libc::PROT_READ | libc::PROT_WRITE) != 0 {
            return;
        }
        (place as *mut usize).write_unaligned(0);
        if is_protected {
            libc::mprotect(page as *mut _, size, libc::PROT_READ);
        }
    }
}
