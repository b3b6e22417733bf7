//! `collscope view`: saved profiles on the dashboard.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;

use super::args::ViewArgs;
use super::screen::{self, Feed};
use super::signals::Signals;
use super::{Exit, files};
use crate::analysis::{Source, Study};
use crate::report::{self, Format};

struct Files {
    sources: Vec<Source>,
    followed: Option<PathBuf>,
    /// When the followed file was last changed, and its length, as of the last read.
    version: Option<(SystemTime, u64)>,
    is_fresh: bool,
    notice: Option<String>,
}

impl Files {
    fn open(arguments: &ViewArgs) -> Result<Self> {
        let paths = &arguments.inputs.files;
        let followed = Some(paths[0].clone()).filter(|path| arguments.follow && !files::is_stdin(path));
        let mut opened = Self { sources: Vec::new(), followed, version: None, is_fresh: true, notice: None };
        for path in paths {
            let live = opened.sources.is_empty() && opened.followed.is_some();
            let is_awaited = live && !path.exists();
            let profile = if is_awaited { Arc::default() } else { Arc::new(files::load(path)?) };
            if is_awaited {
                opened.notice = Some(format!("Waiting for {} to appear.", path.display()));
            }
            opened.sources.push(Source { name: files::short_name(path, paths), profile, live });
        }
        Ok(opened)
    }

    fn reload(&mut self) -> Option<()> {
        let path = self.followed.as_ref()?;
        let found = path.metadata().ok()?;
        let version = Some((found.modified().ok()?, found.len()));
        if std::mem::replace(&mut self.version, version) != version {
            match files::load(path) {
                Ok(profile) => (self.sources[0].profile, self.is_fresh) = (Arc::new(profile), true),
                Err(error) => self.notice = Some(format!("{error:#}")),
            }
        }
        Some(())
    }
}

impl Feed for Files {
    fn changed(&mut self) -> Option<Vec<Source>> {
        self.reload();
        std::mem::take(&mut self.is_fresh).then(|| self.sources.clone())
    }

    fn is_over(&self) -> bool {
        self.followed.is_none() || self.sources[0].profile.ending.is_some()
    }

    fn notice(&mut self) -> Option<String> {
        self.notice.take()
    }
}

pub fn view(arguments: &ViewArgs) -> Result<Exit> {
    let mut feed = Files::open(arguments)?;
    let signals = Signals::catch()?;
    if screen::wants_dashboard(&arguments.looks) {
        screen::dashboard(&mut feed, &arguments.looks, true, &signals)?;
    } else {
        if !feed.is_over() {
            screen::progress(&mut feed, &signals);
        }
        files::print_text(arguments.looks.ascii, |out| report::write(Format::Text, &Study::of(feed.sources), out))?;
    }
    Ok(signals.received().map_or(Exit::Done, Exit::Signal))
}
