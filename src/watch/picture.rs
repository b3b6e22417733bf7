//! A job's profile, as its folder has it now.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::aggregator::{Aggregator, Exit};
use super::folder::{self, HostFiles, JobFile};
use super::state::{self, TIME_FOR_A_FILE, wall_clock};
use crate::model::Profile;
use crate::stacks::Symbols;
use crate::store;
use crate::units::Nanos;

/// A file from this long before the job's start is another job's, which had the same name.
const LEFT_OVER: Nanos = Nanos::from_millis(600_000);

/// One reader of a job's folder.
pub struct Picture {
    pub profile: Profile,
    pub aggregator: Aggregator,
    job: JobFile,
    files: HostFiles,
    symbols: Symbols,
    /// The latest write of any host, by the wall clock, and the longest of their periods.
    pub written: Nanos,
    pub longest_period: Duration,
}

impl Picture {
    pub fn of(job: JobFile, folders: Vec<PathBuf>) -> io::Result<Self> {
        Ok(Self {
            profile: store::parse(&job.blank_profile).map_err(io::Error::other)?,
            aggregator: Aggregator::new(job.started),
            files: HostFiles::of(folders)?,
            symbols: Symbols::default(),
            written: job.started,
            longest_period: state::SHORTEST_PERIOD,
            job,
        })
    }

    /// The time to leave between readings.
    pub fn period(&self) -> Duration {
        state::period(self.files.unfinished())
    }

    /// The same once the job has ended, when the last files are awaited.
    pub fn closing_period(&self) -> Duration {
        TIME_FOR_A_FILE * (1 + self.files.unfinished() as u32)
    }

    pub fn since_start(&self, time: Nanos) -> Nanos {
        Nanos(time.0.saturating_sub(self.job.started.0))
    }

    /// Reads the files of a job that is running, or has only just ended.
    pub fn read(&mut self) {
        let now = self.since_start(wall_clock());
        self.read_as_of(|_| now);
    }

    /// Reads the files of a job that may have ended long ago.
    pub fn read_late(&mut self) {
        let started = self.job.started;
        self.read_as_of(|written| Nanos(written.0.saturating_sub(started.0)));
    }

    fn read_as_of(&mut self, time: impl Fn(Nanos) -> Nanos) {
        self.files.read(|file, state| {
            if state.written + LEFT_OVER >= self.job.started {
                self.written = self.written.max(state.written);
                self.longest_period = self.longest_period.max(Duration::from_nanos(state.period.0));
                self.aggregator.hear(file, time(state.written), state);
            }
        });
    }

    /// Brings the profile up to this time of the wall clock. `exit` is given once the job has ended.
    pub fn update(&mut self, time: Nanos, exit: Option<Exit>) {
        self.aggregator.name_frames(|code, address| self.symbols.frames(code, address));
        let now = self.since_start(time);
        self.aggregator.update(&mut self.profile, now, self.job.hang_timeout.into(), exit);
    }

    /// Call this once the profile is saved. If hosts wrote elsewhere, the folder stays in plain sight, to be joined with theirs.
    pub fn put_away(self, folder: &Path, saved_at: &Path) -> Profile {
        drop(self.files);
        if self.aggregator.lacks_hosts() && self.profile.has_results() {
            let name = |copy: u32| {
                format!("{}.hosts{}", saved_at.display(), if copy > 1 { format!("-{copy}") } else { String::new() })
            };
            let free = (1..u32::MAX).map(name).find(|name| !Path::new(name).exists());
            let _ = std::fs::rename(folder, free.unwrap_or_default());
        } else {
            folder::remove(folder);
        }
        self.profile
    }
}
