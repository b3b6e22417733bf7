//! `collscope view`: profiles and logs on the dashboard.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use super::args::ViewArgs;
use super::input_set::{self, Input};
use super::piped::Piped;
use super::screen::{self, Feed};
use super::{Exit, files, hosts_files, inputs};
use crate::analysis::{Analysis, Source};
use crate::import::{Hints, ImportError};
use crate::model::{Origin, Profile};
use crate::report::{self, Format};
use crate::signals::Signals;
use crate::views::Detail;

/// A checkpoint that has not changed for this long is of a run that was killed.
const SILENCE: Duration = Duration::from_secs(20);
/// After this long without one, the viewer looks whether a watched job's profile writer has gone.
const WRITER_OVERDUE: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Files {
    sources: Vec<Source>,
    hints: Hints,
    /// The first source's file, where it is followed.
    followed: Option<PathBuf>,
    /// When that was last changed, and its length, as of the last read.
    version: Option<(SystemTime, u64)>,
    /// Whether the user asked for that, so that it is followed however long it rests.
    is_awaited: bool,
    last_look: Option<Instant>,
    recovery: Option<std::thread::JoinHandle<Vec<String>>>,
    /// With the index of its source.
    piped: Option<(usize, Piped)>,
    is_fresh: bool,
    notice: Option<String>,
    failure: Option<anyhow::Error>,
}

fn version_of(path: &Path) -> Option<(SystemTime, u64)> {
    // Opening it, unlike asking about it, gets past NFS's cache.
    let found = std::fs::File::open(path).ok()?.metadata().ok()?;
    Some((found.modified().ok()?, found.len()))
}

/// For a profile without an ending. A watched job has its folder for as long as it runs.
fn is_running(path: &Path, profile: &Profile) -> bool {
    if profile.origin == Origin::Watch && cfg!(feature = "mpi") {
        return hosts_files::job_of(path).is_some();
    }
    version_of(path).is_some_and(|(changed, _)| changed.elapsed().unwrap_or_default() < SILENCE)
}

impl Files {
    fn open(arguments: &ViewArgs, is_watched: bool) -> Result<Self> {
        let all = input_set::expand(&arguments.inputs.files)?;
        let mut opened =
            Self { hints: arguments.inputs.hints(), is_awaited: arguments.follow, is_fresh: true, ..Self::default() };
        if !arguments.follow && !all.iter().any(|input| files::is_stdin(&input.path)) {
            // Until its first checkpoint, a job's path has nothing, or an earlier job's profile.
            let saved = || inputs::load(&all[0].path, &opened.hints).ok();
            let blank =
                hosts_files::job_of(&all[0].path).filter(|job| saved().is_none_or(|saved| saved.started < job.started));
            let others = &all[blank.is_some().into()..];
            opened.sources.extend(blank.map(|blank| Source::saved(all[0].name.clone(), blank.into())));
            if !others.is_empty() {
                opened.sources.extend(input_set::load(others, &opened.hints, true)?);
            }
            let first = &mut opened.sources[0];
            if first.name == all[0].name && first.profile.origin != Origin::Import && first.profile.ending.is_none() {
                first.live = is_running(&all[0].path, &first.profile);
                opened.version = version_of(&all[0].path).filter(|_| others.len() < all.len());
                opened.followed = Some(all[0].path.clone());
            }
            return Ok(opened);
        }
        for (index, Input { path, name, .. }) in all.iter().enumerate() {
            let (is_piped, is_followed) =
                (files::is_stdin(path) && is_watched, index == 0 && arguments.follow && !files::is_stdin(path));
            let is_awaited = is_piped || (is_followed && !path.exists());
            let profile = if is_awaited { Arc::default() } else { Arc::new(inputs::load(path, &opened.hints)?) };
            if is_piped {
                opened.piped = Some((index, Piped::start(opened.hints.clone())));
            } else if is_followed {
                opened.followed = Some(path.clone());
                opened.notice = is_awaited.then(|| format!("Waiting for {} to appear.", path.display()));
            }
            opened.sources.push(Source { live: is_piped || is_followed, ..Source::saved(name.clone(), profile) });
        }
        Ok(opened)
    }

    fn replace(&mut self, index: usize, profile: Profile) {
        self.sources[index].live = profile.ending.is_none();
        (self.sources[index].profile, self.is_fresh) = (Arc::new(profile), true);
    }

    fn reload(&mut self) -> Option<()> {
        let path = self.followed.clone()?;
        let (version, last_look) = (version_of(&path), *self.last_look.get_or_insert_with(Instant::now));
        if std::mem::replace(&mut self.version, version) != version && version.is_some() {
            match inputs::load(&path, &self.hints) {
                Ok(profile) => self.replace(0, profile),
                Err(error) => self.notice = Some(format!("{error:#}")),
            }
            self.sources[0].live &= self.is_awaited || is_running(&path, &self.sources[0].profile);
            self.last_look = None;
        } else if self.sources[0].live && last_look.elapsed() > WRITER_OVERDUE {
            self.last_look = None;
            if !self.is_awaited && !is_running(&path, &self.sources[0].profile) && version_of(&path) == version {
                (self.sources[0].live, self.is_fresh) = (false, true);
            }
            if let Some(done) = self.recovery.take_if(|recovery| recovery.is_finished()) {
                self.notice = done.join().unwrap_or_default().pop().or(self.notice.take());
            }
            self.recovery.get_or_insert_with(|| std::thread::spawn(|| hosts_files::recover(&[path])));
        }
        Some(())
    }

    fn read_pipe(&mut self) -> Option<()> {
        let (index, piped) = self.piped.as_mut().map(|(index, piped)| (*index, piped))?;
        match (piped.take_whole(), piped.take_news()) {
            (Some(Ok(profile)), _) | (None, Some(Ok(profile))) => self.replace(index, profile),
            (Some(Err(error)), _) => self.failure = Some(error),
            // More rows may yet settle it.
            (None, Some(Err(ImportError::Ambiguous(reason)))) => self.notice = Some(format!("So far {reason}")),
            (None, _) => {}
        }
        Some(())
    }
}

impl Feed for Files {
    fn changed(&mut self) -> Option<Vec<Source>> {
        self.reload();
        self.read_pipe();
        std::mem::take(&mut self.is_fresh).then(|| self.sources.clone())
    }

    fn is_over(&self) -> bool {
        self.sources.iter().all(|source| !source.live)
    }

    fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    fn notice(&mut self) -> Option<String> {
        self.notice.take()
    }
}

pub fn view(arguments: &ViewArgs) -> Result<Exit> {
    let has_dashboard = screen::wants_dashboard(&arguments.display);
    let mut feed = Files::open(arguments, has_dashboard)?;
    let signals = Signals::catch()?;
    if has_dashboard {
        screen::dashboard(&mut feed, &arguments.display, true, &signals)?;
        feed.failure.map_or(Ok(()), Err)?;
    } else {
        if !feed.is_over() {
            screen::progress(&mut feed, &signals);
        }
        files::print_text(arguments.display.ascii, |out| {
            report::write(Format::Text, &Analysis::of(feed.sources), Detail::Usual, out)
        })?;
    }
    Ok(signals.received().map_or(Exit::Done, Exit::Signal))
}
