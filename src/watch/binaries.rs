//! What a program's files say: the names of call sites, and why its calls cannot be seen.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::Path;

use addr2line::Loader;
use object::{Object, ObjectSymbol, ReadCache};

use super::state::Module;
use crate::text::printable;

const LONGEST_FUNCTION: usize = 120;

/// Names return addresses, from the reader's copy of each file. Ranks are spared reading debug information.
#[derive(Default)]
pub struct Symbols(HashMap<Module, Option<Binary>>);

struct Binary {
    loader: Loader,
    /// The addresses of symbols without a size, which would seem to hold all the code after them.
    labels: HashSet<u64>,
}

impl Binary {
    fn open(module: &Module) -> Option<Self> {
        let file = File::open(&module.path)
            .ok()
            .filter(|file| file.metadata().is_ok_and(|found| found.len() == module.bytes))?;
        let cache = ReadCache::new(file);
        let object = object::File::parse(&cache).ok()?;
        let labels = object.symbols().chain(object.dynamic_symbols()).filter(|symbol| symbol.size() == 0);
        Some(Self { labels: labels.map(|symbol| symbol.address()).collect(), loader: Loader::new(&module.path).ok()? })
    }

    /// The innermost function, where others were inlined, and its file and line.
    fn debug_information(&self, address: u64) -> Option<(Option<String>, Option<String>)> {
        let frame = self.loader.find_frames(address).ok()?.next().ok()??;
        let line =
            frame.location.and_then(|place| Some(format!("{}:{}", place.file?.rsplit('/').next()?, place.line?)));
        Some((frame.function.and_then(|function| Some(function.demangle().ok()?.into())), line))
    }

    /// A stripped file lacks most names, and the nearest one before the address would be another function's.
    fn function(&self, address: u64) -> Option<String> {
        let symbol = self.loader.find_symbol_info(address).filter(|symbol| !self.labels.contains(&symbol.address()))?;
        Some(addr2line::demangle_auto(symbol.name().into(), None).into())
    }
}

impl Symbols {
    /// `solve (cg.c:41)`, or as much of that as the file has: `solve (libcg.so+0x1a2b)` or `cg+0x1a2b`.
    pub fn name(&mut self, module: &Module, return_address: u64) -> String {
        let binary = self.0.entry(module.clone()).or_insert_with(|| Binary::open(module)).as_ref();
        let call = return_address.saturating_sub(1);
        let (function, line) = binary.and_then(|binary| binary.debug_information(call)).unwrap_or_default();
        let file = Path::new(&module.path).file_name().unwrap_or_default().display();
        let place = line.unwrap_or_else(|| format!("{file}+{call:#x}"));
        printable(&match function.or_else(|| binary?.function(call)) {
            Some(function) => format!(
                "{} ({place})",
                without_parameters(&function).chars().take(LONGEST_FUNCTION).collect::<String>()
            ),
            None => place,
        })
    }
}

/// `Grid::solve(double const*, int) const` as `Grid::solve`.
fn without_parameters(function: &str) -> &str {
    let mut depth = 0;
    let opening = function.trim_end_matches(" const").strip_suffix(')').and_then(|text| {
        text.rfind(|symbol| {
            depth += i32::from(symbol == ')') - i32::from(symbol == '(');
            depth < 0
        })
    });
    &function[..opening.unwrap_or(function.len())]
}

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

#[cfg(test)]
mod tests {
    #[test]
    fn parameters_are_left_out_of_a_name() {
        assert_eq!(super::without_parameters("Grid::operator()(void (*)(int), int) const"), "Grid::operator()");
        assert_eq!(super::without_parameters("(anonymous namespace)::step"), "(anonymous namespace)::step");
    }
}
