//! Why a program's calls cannot be seen, where its file shows that.

use std::fs::File;
use std::path::Path;

use object::{Object, ObjectSymbol, ReadCache};

/// Why a library that is preloaded cannot see this executable's MPI calls, if its file shows that.
pub fn why_unseen(executable: &Path) -> Option<&'static str> {
    let cache = ReadCache::new(File::open(executable).ok()?);
    let object = object::File::parse(&cache).ok()?;
    let mut symbols = object.symbols().chain(object.dynamic_symbols());
    if symbols.any(|symbol| symbol.is_definition() && matches!(symbol.name(), Ok("MPI_Init" | "PMPI_Init"))) {
        return Some("has MPI linked into it. Link it with MPI's shared library");
    }
    object.section_by_name(".interp").is_none().then_some("is linked statically. Link it with MPI's shared library")
}
