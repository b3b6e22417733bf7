//! Names addresses, from the reader's copy of each file. Ranks are spared reading debug information.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use object::{Object, ObjectSymbol, ReadCache};

use super::code::Code;
use crate::frames::{Frame, is_library_file};
use crate::text::joined;

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// The files that have been opened.
#[derive(Default)]
pub struct Symbols(HashMap<Code, Option<Binary>>);

struct Binary {
    loader: Loader,
    /// The addresses of symbols without a size, which would seem to hold all the code after them.
    labels: HashSet<u64>,
}

/// The file that has a stripped one's debug information, found as gdb does: by the build id, or by the debug link.
fn debug_file<'a>(path: &Path, object: &impl Object<'a>) -> Option<PathBuf> {
    let by_id = object.build_id().ok().flatten().and_then(<[u8]>::split_first).map(|(first, rest)| {
        let rest = joined(rest.iter().map(|byte| format!("{byte:02x}")), "");
        PathBuf::from(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug"))
    });
    by_id.filter(|file| file.is_file()).or_else(|| {
        let ((name, checksum), folder) = (object.gnu_debuglink().ok()??, path.parent()?);
        let folders =
            [folder.into(), folder.join(".debug"), Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?)];
        let mut files = folders.into_iter().map(|folder| folder.join(OsStr::from_bytes(name)));
        files.find(|file| file != path && std::fs::read(file).is_ok_and(|bytes| crc32fast::hash(&bytes) == checksum))
    })
}

impl Binary {
    fn open(path: &Path, bytes: u64) -> Option<Self> {
        let file = File::open(path).ok().filter(|file| file.metadata().is_ok_and(|found| found.len() == bytes))?;
        let cache = ReadCache::new(file);
        let object = object::File::parse(&cache).ok()?;
        // A library is only ever named by the function that the program called, which it exports.
        let is_wanted = !object.has_debug_symbols() && !is_library_file(&path.to_string_lossy());
        let separate = is_wanted.then(|| debug_file(path, &object)).flatten();
        separate.and_then(|file| Self::load(&file)).or_else(|| Self::load(path))
    }

    fn load(path: &Path) -> Option<Self> {
        let cache = ReadCache::new(File::open(path).ok()?);
        let object = object::File::parse(&cache).ok()?;
        let labels = object.symbols().chain(object.dynamic_symbols()).filter(|symbol| symbol.size() == 0);
        // dwz moves what several files share into one more.
        let shared = object
            .gnu_debugaltlink()
            .ok()
            .flatten()
            .map(|(name, _)| path.with_file_name("").join(OsStr::from_bytes(name)));
        Some(Self {
            labels: labels.map(|symbol| symbol.address()).collect(),
            loader: Loader::new_with_sup(path, shared.filter(|file| file.is_file())).ok()?,
        })
    }

    /// One for each function that was inlined there, and one for the function that they are in.
    fn frames(&self, module: &str, address: u64) -> Vec<Frame> {
        let (mut frames, mut found) = (Vec::new(), self.loader.find_frames(address).ok());
        while let Some(frame) = found.as_mut().and_then(|found| found.next().ok()?) {
            let function = frame.function.and_then(|function| Some(function.demangle().ok()?.into_owned()));
            let line = frame.location.and_then(|place| place.file.zip(place.line));
            frames.push(Frame::native(module, address, function.or_else(|| self.function(address)).as_deref(), line));
        }
        if frames.is_empty() {
            frames.push(Frame::native(module, address, self.function(address).as_deref(), None));
        }
        frames
    }

    /// A stripped file lacks most names, and the nearest one before the address would be another function's.
    fn function(&self, address: u64) -> Option<String> {
        let symbol = self.loader.find_symbol_info(address).filter(|symbol| !self.labels.contains(&symbol.address()))?;
        Some(addr2line::demangle_auto(symbol.name().into(), None).into())
    }
}

impl Symbols {
    /// Innermost first, and never empty.
    pub fn frames(&mut self, code: &Code, address: u64) -> Vec<Frame> {
        match code {
            Code::Python { function, file } => vec![Frame::python(function, file, address)],
            Code::File { path, bytes } => {
                let module = path.to_string_lossy();
                match self.0.entry(code.clone()).or_insert_with(|| Binary::open(path.as_ref(), *bytes)) {
                    Some(binary) => binary.frames(&module, address),
                    None => vec![Frame::native(&module, address, None, None)],
                }
            }
        }
    }
}
