//! The preloaded library as a file. It has a real path that containers see too, and that stays valid after the job.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/watch.so"));

pub fn require_library() -> anyhow::Result<()> {
    anyhow::ensure!(!LIBRARY.is_empty(), "watch runs only on x86-64 and aarch64");
    Ok(())
}

/// In the user's cache folder or, failing that, on this host.
pub fn install() -> io::Result<PathBuf> {
    let given = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache =
        given("XDG_CACHE_HOME").or_else(|| Some(given("HOME")?.join(".cache"))).map(|cache| cache.join("collscope"));
    let local = ["/tmp", "/var/tmp", "/dev/shm"].map(|root| format!("{root}/collscope-{}", geteuid().as_raw()).into());
    let mut failure = None;
    for folder in cache.into_iter().chain(local) {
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
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = fs::symlink_metadata(folder)?;
    if found.uid() != geteuid().as_raw() || (found.is_dir() && found.mode() & 0o022 != 0) {
        return Err(io::Error::other("others can write to it"));
    }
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
