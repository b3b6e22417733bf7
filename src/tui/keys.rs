//! The one table behind key dispatch, the footer and the help.

use crossterm::event::KeyCode::{self, BackTab, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up};

use super::state::Tab::{
    self, Calls, Compare, Curves, Diagnosis, Findings, Gpus, Hosts, JobCompare, JobRanks, Log, Overview, Ranks, Stacks,
    Steps, Timeline, Topology, Traffic, Trend,
};
use super::state::{Control, Dashboard};

/// What a key does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Tab(isize),
    Size(isize),
    Series(isize),
    Panel(isize),
    Row(isize),
    Metric,
    Gauge,
    Moment(isize),
    Matrix,
    Launch,
    Rival,
    LogScale,
    Mode,
    Stacks,
    Enter,
    Sort,
    Reverse,
    Cursor(i8),
    Zoom(i8),
    /// Ends the time window at the cursor, or begins it there.
    Cut {
        is_end: bool,
    },
    Back,
    Filter,
    Pause,
    Hold,
    Edit,
    RunAgain,
    Save,
    Screenshot,
    Help,
    Quit,
}

/// One row of the key table.
#[derive(Clone, Copy)]
pub struct Binding {
    pub keys: &'static [(KeyCode, Action)],
    pub label: &'static str,
    /// Its word in the footer; empty for keys that only the help lists.
    pub hint: &'static str,
    pub help: &'static str,
    /// Empty means every tab.
    pub tabs: &'static [Tab],
    pub needs_job: bool,
}

const fn key(
    label: &'static str,
    hint: &'static str,
    help: &'static str,
    tabs: &'static [Tab],
    keys: &'static [(KeyCode, Action)],
) -> Binding {
    Binding { keys, label, hint, help, tabs, needs_job: false }
}

const fn steering(binding: Binding) -> Binding {
    Binding { needs_job: true, ..binding }
}

const CHARTS: &[Tab] = &[Overview, Curves];
const CASES: &[Tab] = &[Overview, Curves, Ranks, Compare];
const LISTS: &[Tab] = &[
    Ranks, Topology, Gpus, Findings, Log, Hosts, Trend, Diagnosis, Calls, JobRanks, Timeline, Traffic, Stacks, Steps,
    JobCompare,
];
const JOB_LISTS: &[Tab] = &[Diagnosis, Calls, JobRanks, Timeline, Traffic, Steps];
const FAR: isize = isize::MAX / 2;

/// In the footer's order. The first binding that applies takes the key.
#[rustfmt::skip]
pub const BINDINGS: &[Binding] = &[
    steering(key("p", "pause", "pause or resume", &[], &[(Char('p'), Action::Pause), (Char(' '), Action::Pause)])),
    steering(key("Enter", "hold", "hold this size and watch it over time; again to release", CASES, &[(Enter, Action::Hold)])),
    steering(key("e", "edit run", "change workloads, backends, sizes or type, and run again", &[], &[(Char('e'), Action::Edit)])),
    key("L", "launch", "show another launch's hosts, ranks and links", &[], &[(Char('L'), Action::Launch)]),
    key("←→", "size", "move the size cursor (or h, l)", CASES, &[(Left, Action::Size(-1)), (Char('h'), Action::Size(-1)), (Right, Action::Size(1)), (Char('l'), Action::Size(1))]),
    key("w", "workload", "next workload (W: previous)", CASES, &[(Char('w'), Action::Panel(1)), (Char('W'), Action::Panel(-1))]),
    key("↑↓", "backend", "select a series (or k, j)", &[Overview, Curves, Compare], &[(Up, Action::Series(-1)), (Char('k'), Action::Series(-1)), (Down, Action::Series(1)), (Char('j'), Action::Series(1))]),
    key("↑↓", "move", "move in a list (or k, j, PgUp, PgDn, g, G)", LISTS, &[
        (Up, Action::Row(-1)), (Char('k'), Action::Row(-1)), (Down, Action::Row(1)), (Char('j'), Action::Row(1)),
        (PageUp, Action::Row(-10)), (PageDown, Action::Row(10)),
        (Home, Action::Row(-FAR)), (Char('g'), Action::Row(-FAR)), (End, Action::Row(FAR)), (Char('G'), Action::Row(FAR)),
    ]),
    key("Enter", "open", "look inside the selection", &[Topology], &[(Enter, Action::Enter)]),
    key("Enter", "open", "open a call by rank and by caller, or a rank by call and by function", JOB_LISTS, &[(Enter, Action::Enter)]),
    key("←→", "time", "move the cursor (or h, l)", &[Timeline], &[(Left, Action::Cursor(-1)), (Char('h'), Action::Cursor(-1)), (Right, Action::Cursor(1)), (Char('l'), Action::Cursor(1))]),
    key("+-", "zoom", "zoom in at the cursor, or out (or the wheel)", &[Timeline], &[(Char('+'), Action::Zoom(1)), (Char('='), Action::Zoom(1)), (Char('-'), Action::Zoom(-1))]),
    key("[]", "window", "leave out what comes before the cursor, or after it, in all tabs", &[Timeline], &[(Char('['), Action::Cut { is_end: false }), (Char(']'), Action::Cut { is_end: true })]),
    key("m", "next view", "by site, by function or by size", &[Calls], &[(Char('m'), Action::Mode)]),
    key("m", "metric", "bytes or messages", &[Traffic], &[(Char('m'), Action::Mode)]),
    key("t", "stacks", "show where all ranks are in their code", JOB_LISTS, &[(Char('t'), Action::Stacks)]),
    key("o", "sort", "sort by the next column (O: reverse; or click its title)", &[Calls, JobRanks, Traffic, Steps], &[(Char('o'), Action::Sort), (Char('O'), Action::Reverse)]),
    key("m", "metric", "busbw, algbw or latency", CHARTS, &[(Char('m'), Action::Metric)]),
    key("m", "metric", "rank by lateness, own time or kernel time", &[Ranks], &[(Char('m'), Action::Mode)]),
    key("m", "next view", "picture, links, device matrix or ring", &[Topology], &[(Char('m'), Action::Mode)]),
    key("m", "reading", "plot the next reading", &[Gpus], &[(Char('m'), Action::Gauge)]),
    key("←→", "time", "move through the history", &[Gpus], &[(Left, Action::Moment(1)), (Char('h'), Action::Moment(1)), (Right, Action::Moment(-1)), (Char('l'), Action::Moment(-1))]),
    key("b", "backend", "next link matrix", &[Topology], &[(Char('b'), Action::Matrix)]),
    key("b", "rival", "compare with the next series", &[Compare], &[(Char('b'), Action::Rival)]),
    key("m", "next view", "the ranking, the ratios, or what differed", &[Compare], &[(Char('m'), Action::Mode)]),
    key("t", "table", "the table alone, or the chart", &[Curves], &[(Char('t'), Action::Mode)]),
    key("b", "backend", "next series", &[Ranks], &[(Char('b'), Action::Series(1))]),
    key("y", "log axis", "bandwidth on a log axis", CHARTS, &[(Char('y'), Action::LogScale)]),
    key("/", "filter", "filter the list", &[Ranks, Gpus, Findings, Log, Hosts, Calls, JobRanks], &[(Char('/'), Action::Filter)]),
    steering(key("r", "rerun", "run the same plan again, as a new series", &[], &[(Char('r'), Action::RunAgain)])),
    key("s", "save", "save the profile now", &[], &[(Char('s'), Action::Save)]),
    key("S", "screenshot", "save this screen as SVG", &[], &[(Char('S'), Action::Screenshot)]),
    key("Esc", "", "back out, or clear the filter, the time window or a held size", &[], &[(Esc, Action::Back)]),
    key("Tab", "", "next tab (Shift-Tab: previous; or its digit, or a click)", &[], &[(KeyCode::Tab, Action::Tab(1)), (BackTab, Action::Tab(-1))]),
    key("?", "", "this help", &[], &[(Char('?'), Action::Help)]),
    key("q", "", "quit; a run's profile is saved", &[], &[(Char('q'), Action::Quit)]),
];

impl Dashboard {
    pub(super) fn bindings(&self) -> impl Iterator<Item = &'static Binding> + use<> {
        // What has been opened is a list, whichever tab it was opened from.
        let tab = if self.opened.is_empty() { self.tab } else { JobRanks };
        let is_steering = self.control == Control::Steering;
        BINDINGS.iter().filter(move |binding| {
            (binding.tabs.is_empty() || binding.tabs.contains(&tab)) && (is_steering || !binding.needs_job)
        })
    }

    pub(super) fn action_for(&self, code: KeyCode) -> Option<Action> {
        self.bindings().flat_map(|binding| binding.keys).find(|(key, _)| *key == code).map(|&(_, action)| action)
    }
}
