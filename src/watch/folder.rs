//! The folder beside the profile, with one file that describes the job, one for each host's state, and one for their clocks.
//!
//! Each side keeps its files open, so that one write or one reading is one call to the file system.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::hash::Hash;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use memmap2::MmapMut;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::private_folder::hash;
use super::state::{HostState, wall_clock};
use super::turn;
use crate::probe::System;
use crate::units::Nanos;
use crate::wire;

pub const PREFIX: &str = ".collscope-watch-";
const JOB_FILE: &str = "job";
const CLOCKS_FILE: &str = "clocks";
const HOST_EXTENSION: &str = "collscope-host";
/// The pauses between a writer's looks for a folder that rank 0 has yet to make.
const PAUSES_MS: [u64; 8] = [10, 30, 100, 200, 400, 800, 1500, 3000];

/// What only the process that started the job knows.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobFile {
    /// The name of the profile beside the folder.
    pub profile_name: OsString,
    /// A profile's JSON, without results.
    pub blank_profile: Vec<u8>,
    /// By the wall clock.
    pub started: Nanos,
    pub hang_timeout: Duration,
}

fn named_after(job: impl Hash, output: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(output)?.with_file_name(format!("{PREFIX}{:x}", hash((job, output.file_name())))))
}

/// For a job that collscope launches.
pub fn new_beside(output: &Path) -> io::Result<PathBuf> {
    named_after((System::host_name(), std::process::id(), wall_clock().0), output)
}

/// Under the user's own launcher, all ranks come to the same name without a word between them, and another job to another.
pub fn agreed_beside(output: &Path) -> io::Result<PathBuf> {
    let variable = |name| std::env::var(name).ok();
    let job = ["PMIX_NAMESPACE", "I_MPI_HYDRA_UUID", "PALS_APID", "FLUX_JOB_ID"]
        .into_iter()
        .find_map(variable)
        .or_else(hydra_control_port)
        .or_else(|| Some(format!("{}.{}", variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?)));
    let turn = turn::take(named_after(&job, output)?);
    named_after((job, turn), output)
}

/// MPICH's launcher gives a job no name, but tells each of its proxies where to call it.
fn hydra_control_port() -> Option<String> {
    crate::launch::lineage().find_map(|pid| {
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        command.split('\0').skip_while(|&word| word != "--control-port").nth(1).map(String::from)
    })
}

/// Where a host writes that cannot see the folder.
pub fn local_twin(folder: &Path) -> PathBuf {
    std::env::temp_dir().join(folder.file_name().unwrap_or_default().to_string_lossy().trim_start_matches('.'))
}

fn host_files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == HOST_EXTENSION))
}

pub fn has_host_files(folder: &Path) -> bool {
    host_files(folder).next().is_some()
}

impl JobFile {
    pub fn create(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        File::create(folder.join(CLOCKS_FILE))?;
        fs::write(folder.join(JOB_FILE), wire::to_word(self))
    }

    pub fn read(folder: &Path) -> Option<Self> {
        wire::from_word(fs::read(folder.join(JOB_FILE)).ok()?)
    }
}

/// The right to save the job's profile, for as long as the file is open. `None` while another process has it, or once the
/// folder has gone. A file system without locks gives it to all.
pub fn lock(folder: &Path) -> Option<File> {
    let file = File::options().write(true).open(folder.join(JOB_FILE)).ok()?;
    (!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file)
}

/// Some file systems' locks hold only within a host, so the profile writer also touches the file.
pub fn show_life(lock: &File) {
    let _ = lock.set_modified(SystemTime::now());
}

pub fn last_sign_of_life(folder: &Path) -> Option<SystemTime> {
    File::open(folder.join(JOB_FILE)).ok()?.metadata().ok()?.modified().ok()
}

/// NFS keeps a file that a writer on this host still has open under another name, so this may take a few tries.
pub fn remove(folder: &Path) {
    for pause in &PAUSES_MS[..5] {
        if fs::remove_dir_all(folder).is_ok() || !folder.exists() {
            return;
        }
        std::thread::sleep(Duration::from_millis(*pause));
    }
}

/// The writer's side of one host's file.
pub struct HostFile(File);

impl HostFile {
    fn create(folder: &Path, host: &str) -> io::Result<(Self, PathBuf)> {
        let path = folder.join(format!("{host}-{}.{HOST_EXTENSION}", std::process::id()));
        // A network file system would otherwise keep what is written on this host.
        let file = File::options().write(true).create(true).truncate(true).custom_flags(libc::O_DSYNC).open(&path)?;
        Ok((Self(file), path))
    }

    pub fn in_local(folder: &Path, host: &str) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        Ok(Self::create(folder, host)?.0)
    }

    /// The job's file shows that the folder is the shared one, and not this host's own at the same path.
    pub fn in_shared(folder: &Path, host: &str, may_come: bool) -> io::Result<Self> {
        if !may_come {
            return Ok(Self::create(folder, host)?.0);
        }
        // Making the folder and a file, unlike looking for them, gets past NFS's cache of what does not exist.
        for pause in PAUSES_MS {
            let _ = fs::create_dir(folder);
            let (file, path) = Self::create(folder, host)?;
            if folder.join(JOB_FILE).exists() {
                return Ok(file);
            }
            drop(file);
            fs::remove_file(path)?;
            std::thread::sleep(Duration::from_millis(pause));
        }
        let _ = fs::remove_dir(folder);
        Err(io::Error::other("rank 0 has another folder there"))
    }

    /// Returns the length. A reader that meets half of a write finds its checksum wrong, and keeps what it had.
    pub fn write(&self, state: &HostState) -> io::Result<usize> {
        let line = wire::to_word(state) + "\n";
        self.0.write_all_at(line.as_bytes(), 0).map(|()| line.len())
    }
}

/// The readers' side of all hosts' files.
pub struct HostFiles {
    folders: Vec<PathBuf>,
    open: BTreeMap<PathBuf, Opened>,
    /// On whole pages, as direct reading needs.
    buffer: MmapMut,
}

struct Opened {
    number: usize,
    /// Closed once the host's ranks have ended.
    file: Option<File>,
    written: Nanos,
}

impl HostFiles {
    pub fn of(folders: Vec<PathBuf>) -> io::Result<Self> {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        let _ = rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: limit.maximum, ..limit },
        );
        Ok(Self { folders, open: BTreeMap::new(), buffer: MmapMut::map_anon(1 << 20)? })
    }

    /// How many files a reading reads.
    pub fn unfinished(&self) -> usize {
        self.open.values().filter(|opened| opened.file.is_some()).count()
    }

    /// Gives each state that has changed to `take`, with a number for its file.
    pub fn read(&mut self, mut take: impl FnMut(usize, HostState)) {
        for path in self.folders.iter().flat_map(|folder| host_files(folder)) {
            if !self.open.contains_key(&path)
                && let Ok(file) = open_uncached(&path)
            {
                self.open.insert(path, Opened { number: self.open.len(), file: Some(file), written: Nanos(0) });
            }
        }
        for opened in self.open.values_mut() {
            let state = opened.file.as_ref().and_then(|file| read_word::<HostState>(file, &mut self.buffer));
            if let Some(state) = state.filter(|state| state.written != opened.written) {
                opened.written = state.written;
                opened.file.take_if(|_| state.is_last);
                take(opened.number, state);
            }
        }
    }
}

/// A host's side of the file in which the profile writer says by how much each host's clock is ahead.
pub struct ClocksFile(File, MmapMut);

impl ClocksFile {
    pub fn write(folder: &Path, corrections: &BTreeMap<String, i64>) -> io::Result<()> {
        let file = File::options().write(true).open(folder.join(CLOCKS_FILE))?;
        file.write_all_at((wire::to_word(corrections) + "\n").as_bytes(), 0)
    }

    pub fn open(folder: &Path) -> Option<Self> {
        Some(Self(open_uncached(&folder.join(CLOCKS_FILE)).ok()?, MmapMut::map_anon(1 << 16).ok()?))
    }

    pub fn correction_of(&mut self, host: &str) -> Option<i64> {
        read_word::<BTreeMap<String, i64>>(&self.0, &mut self.1)?.get(host).copied()
    }
}

/// Reading directly gets past a network file system's cache.
fn open_uncached(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECT).open(path).or_else(|_| File::open(path))
}

fn read_word<T: DeserializeOwned>(file: &File, buffer: &mut MmapMut) -> Option<T> {
    loop {
        let length = file.read_at(buffer, 0).ok()?;
        if length < buffer.len() {
            return wire::from_word(buffer[..length].split(|&byte| byte == b'\n').next()?);
        }
        *buffer = MmapMut::map_anon(4 * length).ok()?;
    }
}
