//! A running job as the source of what is on screen.

use std::sync::Arc;

use super::screen::{self, Feed};
use crate::analysis::Source;
use crate::launch::Session;
use crate::model::{Command, Profile};
use crate::output::Output;
use crate::tui::Control;

/// A run, and the baseline that is drawn under it.
pub struct LiveRun<'a> {
    pub session: &'a mut Session,
    pub output: &'a Output,
    pub baseline: Option<Source>,
}

impl Feed for LiveRun<'_> {
    fn changed(&mut self) -> Option<Vec<Source>> {
        let profile = self.session.changed()?;
        let run = Source { live: profile.ending.is_none(), ..Source::saved("this run".into(), Arc::new(profile)) };
        Some(std::iter::once(run).chain(self.baseline.clone()).collect())
    }

    fn is_over(&self) -> bool {
        self.session.is_over()
    }

    fn has_failed(&self) -> bool {
        self.is_over() && self.session.read(|profile| profile.ending.is_none() || profile.is_empty())
    }

    fn notice(&mut self) -> Option<String> {
        self.session.take_notice()
    }

    fn control(&self) -> Control {
        if self.session.read(|profile| profile.ending.is_none()) { Control::Steering } else { Control::Viewing }
    }

    fn steer(&mut self, command: Command) {
        self.session.steer(command);
    }

    fn save(&mut self, _: &Profile) -> String {
        screen::saved(self.output, self.output.save(&self.session.read(Profile::clone)))
    }
}
