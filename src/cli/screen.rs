//! The loops that show a changing profile: the dashboard, or plain progress lines.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::buffer::Buffer;

use super::args::DisplayArgs;
use super::say;
use crate::analysis::{Analysis, Source, Status};
use crate::model::{Command, Profile};
use crate::output::Output;
use crate::signals::Signals;
use crate::stats::Throttle;
use crate::tui::{self, Control, Dashboard, Request, Screen, Theme};

const FRAME: Duration = Duration::from_millis(100);
const PROGRESS_PERIOD: Duration = Duration::from_secs(2);

/// Where the profiles on screen come from.
pub trait Feed {
    /// The sources, if they have changed since the last call. The first call always has them.
    fn changed(&mut self) -> Option<Vec<Source>>;

    /// Whether nothing more will change.
    fn is_over(&self) -> bool;

    /// Whether there is nothing to stay on screen for.
    fn has_failed(&self) -> bool {
        false
    }

    fn notice(&mut self) -> Option<String> {
        None
    }

    fn control(&self) -> Control {
        Control::Viewing
    }

    fn steer(&mut self, _command: Command) {}
    fn end_job(&mut self) {}

    /// Returns what to tell the user.
    fn save(&mut self, profile: &Profile) -> String {
        save_fresh("json", |output| output.save(profile))
    }
}

fn save_fresh(extension: &str, save: impl FnOnce(&Output) -> io::Result<()>) -> String {
    match Output::fresh(Path::new(""), extension) {
        Ok(output) => saved(&output, save(&output)),
        Err(error) => format!("Cannot save to the working directory: {error}"),
    }
}

pub fn saved(Output { path, .. }: &Output, outcome: io::Result<()>) -> String {
    match outcome {
        Ok(()) => format!("Saved {}", path.display()),
        Err(error) => format!("Cannot save {}: {error}", path.display()),
    }
}

pub fn wants_dashboard(display: &DisplayArgs) -> bool {
    !display.plain && tui::stdout_size().is_some() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Returns when the user quits, a signal arrives, or, without keys, the feed is over.
pub fn dashboard(feed: &mut dyn Feed, display: &DisplayArgs, with_keys: bool, signals: &Signals) -> Result<()> {
    let Some(mut whole) = feed.changed() else { return Ok(()) };
    let mut analysis = Analysis::of(whole.clone());
    let mut screen = Screen::open(with_keys)?;
    let mut dashboard = Dashboard::new(Theme::from_environment(display.ascii), Control::NoKeys);
    let (mut is_stale, mut next_analysis) = (true, Instant::now());
    let throttle = Throttle::new(10);
    while signals.received().is_none() && !feed.has_failed() {
        let is_over = feed.is_over();
        if let Some(mut sources) = (is_over || Instant::now() >= next_analysis).then(|| feed.changed()).flatten() {
            let began = Instant::now();
            sources[0].chosen_launch = whole[0].chosen_launch;
            whole = sources;
            analysis = dashboard.analyse(&whole);
            // A very large job is analysed less often, so that keys stay quick.
            next_analysis = began + FRAME.max(throttle.after(began.elapsed()));
            dashboard.follow_new_sweep(&analysis);
            is_stale = true;
        }
        dashboard.control = if with_keys { feed.control() } else { Control::NoKeys };
        if let Some(notice) = feed.notice() {
            dashboard.notify(notice);
            is_stale = true;
        }
        if is_stale || dashboard.expire_notice() || screen.is_stale() {
            screen.draw(|buffer| dashboard.draw(&analysis, buffer))?;
        }
        if is_over && !with_keys {
            break;
        }
        let input = screen.next_input(FRAME);
        is_stale = input.is_some();
        match input.and_then(|input| dashboard.handle(&input, &analysis)) {
            Some(Request::Steer(command)) => feed.steer(command),
            Some(Request::ShowLaunch(launch)) => {
                whole[0].chosen_launch = launch;
                analysis = dashboard.analyse(&whole);
            }
            Some(Request::Analyse) => analysis = dashboard.analyse(&whole),
            Some(Request::Save) => dashboard.notify(feed.save(&whole[0].profile)),
            Some(Request::Screenshot) => screenshot(&mut dashboard, &analysis),
            Some(Request::Interrupt) => signals.interrupt(),
            Some(Request::Suspend) => screen.suspend()?,
            Some(Request::Quit) => break,
            Some(Request::EndJob) => {
                feed.end_job();
                break;
            }
            None => {}
        }
    }
    Ok(())
}

fn screenshot(dashboard: &mut Dashboard, analysis: &Analysis) {
    let mut picture = Buffer::empty(tui::stdout_size().unwrap_or_default());
    dashboard.draw(analysis, &mut picture);
    dashboard.notify(save_fresh("svg", |output| output.write(|out| out.write_all(tui::to_svg(&picture).as_bytes()))));
}

/// Prints what the job prints, and a line of progress now and then, on stderr. Returns when the feed is over.
pub fn progress(feed: &mut dyn Feed, signals: &Signals) {
    let (mut lines_said, mut next_line) = (0, Instant::now());
    loop {
        let is_over = feed.is_over();
        if let Some(notice) = feed.notice() {
            say(&format!("collscope: {notice}"));
        }
        if let Some(sources) = feed.changed() {
            let profile = &sources[0].profile;
            let fresh = profile.log_lines.saturating_sub(std::mem::replace(&mut lines_said, profile.log_lines));
            profile.log.iter().skip(profile.log.len().saturating_sub(fresh as usize)).for_each(|line| say(line));
            if profile.ending.is_none() && !profile.is_empty() && Instant::now() >= next_line {
                let status = Status::of(&sources[0]);
                let done =
                    status.fraction.map_or(String::new(), |fraction| format!("{:.0}%, ", (100.0 * fraction).floor()));
                let seconds = profile.elapsed_ns.0 as f64 / 1e9;
                say(&format!(
                    "[{seconds:5.1} s] {}: {done}{} of {} cases settled, {}",
                    status.extent, status.settled, status.cases, status.verification
                ));
                next_line = Instant::now() + PROGRESS_PERIOD.max(Duration::from_secs_f64(seconds / 20.0));
            }
        }
        if is_over || signals.received().is_some() {
            return;
        }
        std::thread::sleep(FRAME / 4);
    }
}
