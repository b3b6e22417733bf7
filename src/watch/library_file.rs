//! The preloaded library as a file. It has a real path that containers see too, and that stays valid after the job.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use rustix::fs::{StatVfsMountFlags, statvfs};

use super::private_folder;

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/watch.so"));

pub fn require_library() -> anyhow::Result<()> {
    anyhow::ensure!(!LIBRARY.is_empty(), "watch runs only on x86-64 and aarch64");
    Ok(())
}

/// In the user's cache folder or, failing that, on this host.
pub fn install() -> io::Result<PathBuf> {
    let mut failure = None;
    for folder in private_folder::cache().into_iter().chain(private_folder::local()) {
        match install_in(&folder) {
            Ok(path) => return Ok(path),
            Err(error) => _ = failure.get_or_insert(io::Error::other(format!("{}: {error}", folder.display()))),
        }
    }
    Err(failure.expect("there are folders"))
}

fn install_in(folder: &Path) -> io::Result<PathBuf> {
    if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD cannot hold a space, a colon or a dollar sign"));
    }
    private_folder::make(folder)?;
    if statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    let path = folder.join(format!("libcollscope-watch-{:08x}.so", crc32fast::hash(LIBRARY)));
    if !path.metadata().is_ok_and(|found| found.len() == LIBRARY.len() as u64) {
        // Where many ranks race, a link lets the first win. Replacing a file that another host has mapped would crash it.
        let draft = path.with_extension(format!("{:x}", super::state::wall_clock().0));
        let mut file = AtomicWriteFile::open(&draft)?;
        file.write_all(LIBRARY)?;
        file.commit()?;
        let is_placed = fs::hard_link(&draft, &path).is_ok()
            || path.metadata().is_ok_and(|found| found.len() == LIBRARY.len() as u64);
        if is_placed { fs::remove_file(&draft) } else { fs::rename(&draft, &path) }?;
    }
    Ok(path)
}
