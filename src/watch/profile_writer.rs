//! Reads a running job's folder, saves its checkpoints and tells its troubles, and at the end saves the profile.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::aggregator::Exit;
use super::folder::{self, ClocksFile, JobFile};
use super::picture::Picture;
use super::state::{SHORTEST_PERIOD, wall_clock};
use crate::model::{Ending, Finding, Kind, Profile, Severity};
use crate::output::{Output, Replaces};
use crate::stats::Throttle;
use crate::text::printable;
use crate::units::{Nanos, Rank};

/// How long the hosts' last writes may hold up the end.
const LAST_WRITES: Duration = Duration::from_secs(2);
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(1);

/// Where a job's files are.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProfileWriterConfig {
    pub folder: PathBuf,
    pub output: PathBuf,
    pub job: JobFile,
}

/// What the profile writer is told of the job.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Tidings {
    /// The user or a signal has asked for its end, at this time of the wall clock.
    Asked(Ending, Nanos),
    /// The launcher has ended, with this wait status if that is known.
    Ended(Option<i32>),
    /// Under the user's own launcher: rank 0 has ended, and the others may go on.
    FirstRankEnded,
}

/// Saves the last profile, and returns where.
pub type Save = fn(&Profile, &Output) -> Option<PathBuf>;

/// A job's last profile.
pub struct Outcome {
    pub profile: Profile,
    pub saved_at: Option<PathBuf>,
}

struct ProfileWriter {
    folder: PathBuf,
    lock: Option<File>,
    picture: Picture,
    /// An error where the job has put a file of its own at the profile's path.
    output: io::Result<Output>,
    next_checkpoint: Instant,
    is_failing: bool,
    /// The findings that have been told.
    told: Vec<(Kind, Vec<Rank>)>,
}

/// Returns once the job has ended. `show` gets each profile on the way, with the lines that are news.
pub fn keep(
    config: &ProfileWriterConfig,
    tidings: &Receiver<Tidings>,
    save: Save,
    mut show: impl FnMut(&Profile, Vec<String>),
) -> io::Result<Outcome> {
    let mut profile_writer = ProfileWriter {
        folder: config.folder.clone(),
        lock: folder::lock(&config.folder),
        picture: Picture::of(config.job.clone(), vec![config.folder.clone()])?,
        output: Output::claim(&config.output, Replaces::a_profile(), None),
        next_checkpoint: Instant::now() + CHECKPOINT_PERIOD,
        is_failing: false,
        told: Vec::new(),
    };
    let status = profile_writer.follow(tidings, &mut show);
    let ProfileWriter { mut picture, output, lock, .. } = profile_writer;
    let status = status.or_else(|| picture.aggregator.status_of_ranks());
    picture.update(wall_clock(), Some(Exit { status }));
    let output = output.or_else(|error| {
        tell(&format!("cannot save the profile to {}: {error}", config.output.display()));
        Output::fresh_anywhere(&config.output.with_file_name(""))
    });
    let saved_at = output.ok().and_then(|output| save(&picture.profile, &output));
    drop(lock);
    let profile = match &saved_at {
        Some(path) => picture.put_away(&config.folder, path),
        None => picture.profile,
    };
    Ok(Outcome { profile, saved_at })
}

pub fn tell(line: &str) {
    let _ = io::stderr().write_all(format!("collscope: {}\n", printable(line)).as_bytes());
}

impl ProfileWriter {
    /// Returns the launcher's status, if that is known.
    fn follow(
        &mut self,
        tidings: &Receiver<Tidings>,
        show: &mut impl FnMut(&Profile, Vec<String>),
    ) -> Option<ExitStatus> {
        let (mut next, throttle, mut is_closing) = (Instant::now() + SHORTEST_PERIOD * 6 / 5, Throttle::new(3), false);
        loop {
            match tidings.recv_timeout(next.saturating_duration_since(Instant::now())) {
                Ok(Tidings::Asked(ending, at)) => self.picture.aggregator.note_asked(ending, at),
                Ok(Tidings::Ended(status)) => {
                    self.await_last_writes();
                    return status.map(ExitStatus::from_raw);
                }
                Ok(Tidings::FirstRankEnded) => {
                    self.await_last_writes();
                    is_closing = true;
                }
                Err(_) => {
                    let began = Instant::now();
                    if let Some(lock) = &self.lock {
                        folder::show_life(lock);
                    }
                    self.picture.read();
                    if let Some(corrections) = self.picture.aggregator.new_corrections() {
                        // Without them, the hosts' instants are left out.
                        let _ = ClocksFile::write(&self.folder, &corrections);
                    }
                    self.picture.update(wall_clock(), None);
                    let mut news = self.news();
                    news.extend(self.checkpoint(!news.is_empty()));
                    show(&self.picture.profile, news);
                    next = began + self.picture.period().max(throttle.after(began.elapsed()));
                }
            }
            if is_closing && self.picture.aggregator.is_over(self.picture.since_start(wall_clock())) {
                return None;
            }
        }
    }

    fn await_last_writes(&mut self) {
        let deadline = Instant::now() + LAST_WRITES;
        self.picture.read();
        while !self.picture.aggregator.is_complete() && Instant::now() < deadline {
            std::thread::sleep(self.picture.closing_period());
            self.picture.read();
        }
    }

    /// Returns a line for the user if saving has begun to fail.
    fn checkpoint(&mut self, is_urgent: bool) -> Option<String> {
        let (output, profile) = (self.output.as_ref().ok()?, &self.picture.profile);
        if !(is_urgent || Instant::now() >= self.next_checkpoint) || !output.takes(profile) {
            return None;
        }
        self.next_checkpoint = Instant::now() + CHECKPOINT_PERIOD * 9 / 10;
        let error = output.save(profile).err();
        let was_failing = std::mem::replace(&mut self.is_failing, error.is_some());
        error
            .filter(|_| !was_failing)
            .map(|error| format!("checkpoints are failing ({error}); the job goes on, and saving is tried again"))
    }

    /// The troubles that have begun since the last call. Their figures change as they last, and are not told again.
    /// A death is left to the summary, which knows whether it was the first.
    fn news(&mut self) -> Vec<String> {
        let identity = |finding: &Finding| (finding.kind, finding.ranks.clone());
        let is_trouble = |finding: &&Finding| finding.severity > Severity::Info && finding.kind != Kind::RankDied;
        let troubles = || self.picture.profile.findings.iter().filter(is_trouble);
        let told = std::mem::replace(&mut self.told, troubles().map(identity).collect());
        let fresh = troubles().filter(|finding| !told.contains(&identity(finding)));
        fresh.map(|finding| format!("{} [{}] {}", finding.severity, finding.kind, finding.message)).collect()
    }
}
