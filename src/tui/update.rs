//! What a key does.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::form::Form;
use super::keys::Action;
use super::state::{Control, Dashboard, Overlay, Tab};
use super::widgets::line_editor;
use crate::analysis::{Analysis, Metric};
use crate::model::{Activity, Command, Window};
use crate::units::Nanos;

/// What the dashboard cannot do by itself.
#[derive(Debug, PartialEq)]
pub enum Request {
    Steer(Command),
    /// Analyse again with this launch chosen; `None` is the latest.
    ShowLaunch(Option<usize>),
    /// The time window has changed.
    Analyse,
    Save,
    Screenshot,
    /// A watched job goes on after this.
    Quit,
    EndJob,
    /// Ctrl-C, which raw mode turns from a signal into a key.
    Interrupt,
    /// Ctrl-Z, likewise.
    Suspend,
}

fn wrapped(index: usize, step: isize, count: usize) -> usize {
    (index as isize + step).rem_euclid(count.max(1) as isize) as usize
}

impl Dashboard {
    pub fn press(&mut self, key: KeyEvent, analysis: &Analysis) -> Option<Request> {
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('c'), true) if self.control == Control::Watching => return self.act(Action::Quit, analysis),
            (KeyCode::Char('c'), true) => return Some(Request::Interrupt),
            (KeyCode::Char('z'), true) => return Some(Request::Suspend),
            _ => {}
        }
        self.dismiss_notice();
        self.keep_to_its_tabs(analysis);
        if let Some(overlay) = self.overlay.take() {
            return self.press_in(overlay, key);
        }
        if let Some(digit) = key.code.as_char().and_then(|symbol| symbol.to_digit(10)) {
            self.open(*Tab::all(analysis).get((digit as usize + 9) % 10)?);
            return None;
        }
        self.act(self.action_for(key.code)?, analysis)
    }

    /// Moves the selection to a sweep that has just been planned.
    pub fn follow_new_sweep(&mut self, analysis: &Analysis) {
        let latest = analysis.subject().latest_run();
        if self.control != Control::Steering || std::mem::replace(&mut self.run, latest) == latest {
            return;
        }
        let mut panels = analysis.panels.iter().enumerate();
        let is_new = |series: &crate::analysis::Series| series.source == 0 && series.first().run == latest;
        if let Some(found) =
            panels.find_map(|(index, panel)| Some((index, Some(panel.series.iter().position(is_new)?))))
        {
            (self.panel, self.series) = found;
        }
    }

    /// A job and a benchmark begin with different tabs, and a job's can go.
    pub(super) fn keep_to_its_tabs(&mut self, analysis: &Analysis) {
        let tabs = Tab::all(analysis);
        if !tabs.contains(&self.tab) {
            self.open(tabs[0]);
        }
    }

    pub(super) fn open(&mut self, tab: Tab) {
        (self.tab, self.mode, self.sort) = (tab, 0, None);
        (self.path, self.opened) = (vec![0], Vec::new());
        self.filter.reset();
    }

    fn press_in(&mut self, overlay: Overlay, key: KeyEvent) -> Option<Request> {
        self.overlay = match (overlay, key.code) {
            (Overlay::Help(_), KeyCode::Char('S')) => {
                self.overlay = Some(Overlay::Help(0));
                return Some(Request::Screenshot);
            }
            (Overlay::Help(scroll), KeyCode::Down | KeyCode::Char('j')) => Some(Overlay::Help(scroll + 1)),
            (Overlay::Help(scroll), KeyCode::Up | KeyCode::Char('k')) => Some(Overlay::Help(scroll.saturating_sub(1))),
            (Overlay::Help(scroll), KeyCode::PageDown | KeyCode::Char(' ')) => Some(Overlay::Help(scroll + 10)),
            (Overlay::Quit, KeyCode::Char('y')) => return Some(Request::EndJob),
            (Overlay::Quit, KeyCode::Char('l')) => return Some(Request::Quit),
            (Overlay::Help(_) | Overlay::Quit, _)
            | (Overlay::Form(_), KeyCode::Esc)
            | (Overlay::Filter, KeyCode::Enter) => None,
            (Overlay::Filter, KeyCode::Esc) => {
                self.filter.reset();
                None
            }
            (Overlay::Filter, _) => {
                line_editor::press(&mut self.filter, key);
                Some(Overlay::Filter)
            }
            (Overlay::Form(mut form), _) => match form.press(key) {
                Some(plan) => return Some(Request::Steer(Command::Run(Box::new(plan)))),
                None => Some(Overlay::Form(form)),
            },
        };
        None
    }

    fn move_window(&mut self, action: Action, analysis: &Analysis) -> Option<Request> {
        /// Less than this has too few samples to show anything.
        const MIN_STEPS: u64 = 4;
        let watched = analysis.sources[0].watched()?;
        let (shown, chosen) =
            (watched.extent(), self.window.unwrap_or(Window { from_ns: Nanos(0), to_ns: Nanos(u64::MAX) }));
        let at = |share: f64| Nanos((shown.from_ns.0 as f64 + share * shown.length().0 as f64).max(0.0) as u64);
        let around = |factor: f64| Window {
            from_ns: at(self.cursor * (1.0 - factor)),
            to_ns: at(self.cursor + (1.0 - self.cursor) * factor),
        };
        let window = match action {
            // Past the edge, the window moves along.
            Action::Cursor(step) => {
                let moved = self.cursor + f64::from(step) / 40.0;
                self.cursor = moved.clamp(0.0, 1.0);
                let shift = Some(f64::from(step) / 4.0).filter(|_| !(-1e-6..1.0 + 1e-6).contains(&moved))?;
                self.window.map(|_| Window { from_ns: at(shift), to_ns: at(shift + 1.0) })?
            }
            Action::Zoom(1) => around(0.5),
            Action::Zoom(_) => Window { from_ns: at(-0.5), to_ns: at(1.5) },
            Action::Cut { is_end: true } => Window { to_ns: at(self.cursor), ..chosen },
            _ => Window { from_ns: at(self.cursor), ..chosen },
        };
        self.window = Some(Some(window).filter(|window| {
            window.overlap(shown).0 >= (MIN_STEPS * watched.step_ns.0).min(shown.length().0 / 4 * 3)
        })?);
        Some(Request::Analyse)
    }

    pub(super) fn act(&mut self, action: Action, analysis: &Analysis) -> Option<Request> {
        let (profile, selection) = (analysis.subject(), self.selection(analysis));
        let steer = |command| Some(Request::Steer(command));
        match action {
            Action::Tab(step) => {
                let tabs = Tab::all(analysis);
                let place = tabs.iter().position(|&tab| tab == self.tab)?;
                let after = |steps: isize| tabs[wrapped(place, steps * step, tabs.len())];
                self.open((1..=tabs.len() as isize).map(after).find(|tab| tab.has_content(analysis))?);
            }
            Action::Size(step) => {
                let selection = selection?;
                let index = selection.panel.sizes.binary_search(&selection.size).ok()?;
                self.size = Some(*selection.panel.sizes.get(index.checked_add_signed(step)?)?);
            }
            Action::Series(step) => {
                let selection = selection?;
                self.size = Some(selection.size);
                self.series = Some(wrapped(selection.series_index, step, selection.panel.series.len()));
            }
            Action::Panel(step) => self.panel = wrapped(self.panel, step, analysis.panels.len()),
            Action::Row(step) => {
                let step = if self.tab == Tab::Log { -step } else { step };
                *self.path.last_mut()? = self.path.last()?.saturating_add_signed(step);
            }
            Action::Metric => {
                self.metric = match selection?.panel.metric(self.metric) {
                    Metric::Busbw => Metric::Algbw,
                    Metric::Algbw => Metric::Latency,
                    Metric::Latency => Metric::Busbw,
                };
            }
            Action::Stacks => self.open(Some(Tab::Stacks).filter(|tab| tab.has_content(analysis))?),
            Action::LogScale => self.log_scale ^= true,
            Action::Mode => (self.mode, self.sort) = (self.mode + 1, None),
            Action::Gauge => self.gauge += 1,
            Action::Moment(step) => self.samples_back = self.samples_back.saturating_add_signed(step),
            Action::Rival => self.rival += 1,
            Action::Matrix => self.matrix += 1,
            Action::Launch => {
                let earlier = (0..analysis.sources[0].launch_index()).rfind(|&index| profile.launch(index).has_job());
                return Some(Request::ShowLaunch(earlier));
            }
            Action::Enter => {
                if self.tab != Tab::Topology {
                    self.opened.push(self.targets.selected.take()?);
                    self.filter.reset();
                }
                self.path.push(0);
                self.sort = None;
            }
            Action::Sort => {
                let (next, columns) =
                    (self.sort.map_or(0, |(column, _)| column + 1), self.targets.list.as_ref()?.titles.len());
                self.sort = (next < columns).then_some((next, false));
            }
            Action::Reverse => self.sort.as_mut()?.1 ^= true,
            Action::Cursor(_) | Action::Zoom(_) | Action::Cut { .. } => return self.move_window(action, analysis),
            Action::Back if !self.filter.value().is_empty() => self.filter.reset(),
            Action::Back if self.path.len() > 1 => _ = (self.path.pop(), self.opened.pop(), self.sort.take()),
            Action::Back if self.window.take().is_some() => return Some(Request::Analyse),
            Action::Back => return profile.held_case.and(steer(Command::Release)),
            Action::Filter => self.overlay = Some(Overlay::Filter),
            Action::Pause if profile.activity == Activity::Idle => {
                self.notify("The sweep is over: r runs it again, e changes it.".into());
            }
            Action::Pause => {
                return steer(if profile.activity == Activity::Paused { Command::Resume } else { Command::Pause });
            }
            Action::Hold => {
                let selection = selection.filter(|selection| selection.series.source == 0)?;
                let (case, _) = selection.case()?;
                self.size = Some(selection.size);
                return steer(if profile.held_case == Some(case) { Command::Release } else { Command::Hold(case) });
            }
            Action::Edit => self.overlay = Some(Overlay::Form(Box::new(Form::new(profile.plan.clone()?)))),
            Action::RunAgain => return steer(Command::Run(Box::new(profile.plan.clone()?))),
            Action::Save => return Some(Request::Save),
            Action::Screenshot => return Some(Request::Screenshot),
            Action::Help => self.overlay = Some(Overlay::Help(0)),
            Action::Quit if self.control == Control::Watching => self.overlay = Some(Overlay::Quit),
            Action::Quit => return Some(Request::Quit),
        }
        None
    }
}
