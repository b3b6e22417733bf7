//! The one way in which collscope writes a file that a user may care about.
//!
//! It replaces only an earlier file of the same kind, never one of the command's inputs, and never in part.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use atomic_write_file::AtomicWriteFile;
use parking_lot::Mutex;

use crate::model::Profile;
use crate::store::{self, ReadError};

/// What an output may replace.
pub struct Replaces {
    /// Completes "it is not ...", such as `a collscope profile`.
    pub what: &'static str,
    pub test: Box<dyn Fn(&Path) -> bool + Send + Sync>,
}

/// A file that is about to be written.
pub struct Output {
    pub path: PathBuf,
    replaces: Replaces,
    state: Mutex<State>,
    /// Whether collscope chose the name. The file is then removed again if it stays empty.
    is_fresh: bool,
}

#[derive(Default)]
struct State {
    /// The file that was last found replaceable. Another program may put its own in that place at any time.
    approved: Option<Version>,
    has_written: bool,
}

/// A file's inode, length and time of change.
type Version = (u64, u64, i64, i64);

fn version(file: &Metadata) -> Version {
    (file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

/// Whether both paths lead to one file, through whatever links. `-` is stdin.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| {
        let found = fs::metadata(if path == Path::new("-") { Path::new("/dev/stdin") } else { path }).ok()?;
        Some((found.dev(), found.ino()))
    };
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

fn is_profile(path: &Path) -> bool {
    let read = || {
        let mut text = store::text_of(BufReader::new(File::open(path)?))?;
        if !text.fill_buf()?.trim_ascii_start().starts_with(b"{") {
            return Err(ReadError::Foreign);
        }
        store::parse(&store::read_whole(text, 0)?)
    };
    matches!(read(), Ok(_) | Err(ReadError::Newer(_)))
}

impl Replaces {
    pub fn a_profile() -> Self {
        Self { what: "a collscope profile", test: Box::new(is_profile) }
    }
}

impl Output {
    /// Proves that the file can be written, and leaves what is there untouched.
    pub fn claim<'a>(path: &Path, replaces: Replaces, inputs: impl IntoIterator<Item = &'a Path>) -> io::Result<Self> {
        if path.exists() && inputs.into_iter().any(|input| is_same_file(path, input)) {
            return Err(io::Error::other("it is also an input: name another file"));
        }
        let output = Self { path: path.into(), replaces, state: Mutex::default(), is_fresh: false };
        let mut trial = AtomicWriteFile::open(output.target(&mut output.state.lock())?)?;
        trial.write_all(&[b' '; 4096])?;
        trial.sync_all()?;
        trial.discard()?;
        Ok(output)
    }

    /// A new time-stamped file. The jobs of an array start in the same second, so the name is claimed by creating it.
    pub fn fresh(folder: &Path, extension: &str) -> io::Result<Self> {
        let stamp = jiff::ZonedDateTime::now().strftime("collscope-%Y%m%d-%H%M%S").to_string();
        let mut path = folder.join(format!("{stamp}.{extension}"));
        for copy in 2.. {
            match File::create_new(&path) {
                Ok(_) => break,
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    path = folder.join(format!("{stamp}-{copy}.{extension}"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Self { path, replaces: Replaces::a_profile(), state: Mutex::default(), is_fresh: true })
    }

    /// A new profile in this folder or, failing that, in the temporary one.
    pub fn fresh_anywhere(folder: &Path) -> io::Result<Self> {
        Self::fresh(folder, "json").or_else(|_| Self::fresh(&std::env::temp_dir(), "json"))
    }

    /// Readers see the old contents or the new, never a part.
    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let mut state = self.state.lock();
        let mut out = BufWriter::with_capacity(1 << 16, AtomicWriteFile::open(self.target(&mut state)?)?);
        write(&mut out)?;
        let file = out.into_inner()?;
        let written = version(&file.as_file().metadata()?);
        file.commit()?;
        *state = State { approved: Some(written), has_written: true };
        Ok(())
    }

    /// A profile without results must not take the place of an earlier one.
    pub fn takes(&self, profile: &Profile) -> bool {
        profile.has_results() || self.state.lock().has_written || !self.path.metadata().is_ok_and(|old| old.len() > 0)
    }

    pub fn save(&self, profile: &Profile) -> io::Result<()> {
        if !self.takes(profile) {
            return Err(io::Error::other("there is no result to put in place of the profile that is there"));
        }
        let is_gzip = self.path.extension().is_some_and(|extension| extension == "gz");
        // A watched program may print anything, its tokens too.
        let without_output = Profile { log: Arc::default(), log_lines: 0, ..profile.clone() };
        let profile = if profile.origin == crate::model::Origin::Watch { &without_output } else { profile };
        self.write(|out| store::write(profile, is_gzip, out))
    }

    /// Where the new file goes. It is renamed into place, which must not replace a link, a device or a pipe.
    fn target(&self, state: &mut State) -> io::Result<PathBuf> {
        let path = &self.path;
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => Err(io::Error::other("it is a folder; name a file")),
            Ok(found) if !found.is_file() => Err(io::Error::other("it is not a regular file")),
            Ok(found) if found.len() == 0 || state.approved == Some(version(&found)) || (self.replaces.test)(path) => {
                state.approved = Some(version(&found));
                fs::canonicalize(path)
            }
            Ok(_) => Err(io::Error::other(format!(
                "it exists and is not {}: remove it, or name another file",
                self.replaces.what
            ))),
            Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                Err(io::Error::other("name a file, not a folder"))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(path.clone()),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.is_fresh && self.path.metadata().is_ok_and(|found| found.len() == 0) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
