//! What the user has selected. It is shared by all tabs, so a selection follows across them.

use std::time::{Duration, Instant};

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use strum::Display;
use tui_input::Input;

use super::Theme;
use super::form::Form;
use super::widgets::grid::{self, Drawn};
use crate::analysis::{Analysis, Metric, Panel, Series, Source, has_enough_runs};
use crate::model::{CallPlace, Case, CaseId, Origin, Window};
use crate::units::{Bytes, Rank};
use crate::views::Table;

const NOTICE_TIME: Duration = Duration::from_secs(8);

/// One page of the dashboard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum Tab {
    Overview,
    Curves,
    Ranks,
    Topology,
    #[strum(serialize = "GPUs")]
    Gpus,
    Findings,
    Compare,
    Log,
    Hosts,
    Trend,
    // The rest are a job's own.
    #[strum(serialize = "Overview")]
    Diagnosis,
    Calls,
    #[strum(serialize = "Ranks")]
    JobRanks,
    Timeline,
    Traffic,
    Stacks,
    Steps,
    #[strum(serialize = "Compare")]
    JobCompare,
}

impl Tab {
    /// In the order of their digits, of which the tenth is 0. A benchmark's tabs keep their digits as they fill during a run.
    pub(super) fn all(analysis: &Analysis) -> Vec<Self> {
        use Tab::{
            Calls, Compare, Curves, Diagnosis, Findings, Gpus, Hosts, JobCompare, JobRanks, Log, Overview, Ranks,
            Stacks, Steps, Timeline, Topology, Traffic, Trend,
        };
        if analysis.is_of_a_job() {
            // A job beside its baseline is compared call by call, as a benchmark is.
            let has_two_jobs = analysis.subject().variants.len() > 1
                || analysis.sources.len() > 1 && analysis.sources.iter().all(|source| source.watched().is_some());
            let compare = if has_two_jobs { JobCompare } else { Compare };
            let all = [
                Diagnosis, Calls, JobRanks, Timeline, Traffic, Stacks, Steps, Findings, compare, Log, Trend, Gpus,
                Curves, Topology,
            ];
            return all.into_iter().filter(|tab| tab.has_content(analysis)).collect();
        }
        vec![Overview, Curves, Ranks, Topology, Gpus, Findings, Compare, Log, Hosts, Trend]
    }

    /// A benchmark's tab that has nothing to show is dimmed. Its digit still opens it, and it then says why it is empty.
    pub(super) fn has_content(self, analysis: &Analysis) -> bool {
        let traced = || analysis.subject().watched()?.traced.as_ref();
        match self {
            Self::Gpus => !analysis.launch().job.gpus.is_empty(),
            Self::Log => {
                analysis.sources[0].live || !analysis.subject().log.is_empty() || !analysis.subject().skipped.is_empty()
            }
            Self::Compare => {
                analysis.sources.len() > 1
                    || analysis.subject().variants.len() > 1
                    || !analysis.is_of_a_job() && analysis.panels.iter().any(|panel| panel.series.len() > 1)
            }
            Self::Stacks => analysis.subject().origin == Origin::Watch && traced().is_none(),
            Self::Steps => traced().is_some_and(|traced| !traced.steps.is_empty()),
            Self::Hosts => !analysis.verdicts.is_empty(),
            Self::Trend => has_enough_runs(analysis),
            _ => true,
        }
    }
}

/// What Enter opens in a job's tabs.
#[derive(Clone)]
pub enum Subject {
    Site(CallPlace),
    Rank(Rank),
}

/// Where the last frame has put the things that can be clicked.
#[derive(Default)]
pub struct Targets {
    pub tabs: Vec<(Rect, Tab)>,
    /// The list whose rows can be selected, and whether its columns sort.
    pub list: Option<Drawn>,
    pub is_sortable: bool,
    /// The timeline's picture, and the lines that each of its rows has.
    pub timeline: Option<(Rect, f64)>,
    pub selected: Option<Subject>,
}

/// Something that takes the keys until it is closed.
pub enum Overlay {
    /// With the lines scrolled past.
    Help(usize),
    Form(Box<Form>),
    /// The filter is being typed.
    Filter,
    /// Asks what is to become of a watched job.
    Quit,
}

/// How much the user can do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    /// Drawn by rank 0 under a launcher that passes no keys.
    NoKeys,
    Viewing,
    /// A live job takes commands.
    Steering,
    /// A user's own job is running.
    Watching,
}

/// Everything on screen that is not in the profile.
pub struct Dashboard {
    pub theme: Theme,
    pub control: Control,
    pub(super) tab: Tab,
    pub(super) overlay: Option<Overlay>,
    pub(super) panel: usize,
    /// `None` until the user chooses: it then rests on NCCL, if that is there.
    pub(super) series: Option<usize>,
    /// `None` until the user moves the cursor: it then rests on the peak.
    pub(super) size: Option<Bytes>,
    pub(super) metric: Metric,
    pub(super) log_scale: bool,
    /// The tab's other view: the table on Curves, own times on Ranks.
    pub(super) mode: usize,
    /// The selected row at each level that the user has entered; never empty.
    pub(super) path: Vec<usize>,
    pub(super) filter: Input,
    /// Which GPU reading is plotted, and how many readings before the latest its cursor is.
    pub(super) gauge: usize,
    pub(super) samples_back: usize,
    /// Which link matrix is drawn; at 0 a live run shows the one being measured.
    pub(super) matrix: usize,
    /// Which of the other series the selected one is compared with.
    pub(super) rival: usize,
    /// The latest sweep seen, so that a new one can take the selection.
    pub(super) run: u32,
    /// What has been opened in a job's tab, one for each level of `path` after the first.
    pub(super) opened: Vec<Subject>,
    /// The column that the list is sorted by, and whether that is reversed.
    pub(super) sort: Option<(usize, bool)>,
    /// The part of a job's run that all tabs show, and the timeline's cursor as a share of that.
    pub(super) window: Option<Window>,
    pub(super) cursor: f64,
    pub(super) targets: Targets,
    notice: Option<(String, Instant)>,
}

/// The selected chart, line and size.
pub struct Selection<'a> {
    pub panel: &'a Panel,
    pub series: &'a Series,
    pub series_index: usize,
    pub size: Bytes,
}

impl<'a> Selection<'a> {
    pub fn case(&self) -> Option<(CaseId, &'a Case)> {
        self.series.at(self.size).map(|(id, case)| (*id, case.as_ref()))
    }
}

impl Dashboard {
    pub fn new(theme: Theme, control: Control) -> Self {
        Self {
            theme,
            control,
            tab: Tab::Overview,
            overlay: None,
            panel: 0,
            series: None,
            size: None,
            metric: Metric::default(),
            log_scale: false,
            mode: 0,
            path: vec![0],
            filter: Input::default(),
            run: 1,
            gauge: 0,
            samples_back: 0,
            matrix: 0,
            rival: 0,
            opened: Vec::new(),
            sort: None,
            window: None,
            cursor: 0.5,
            targets: Targets::default(),
            notice: None,
        }
    }

    /// Of the time window, if one is chosen.
    pub fn analyse(&mut self, whole: &[Source]) -> Analysis {
        let (mut sources, run) = (whole.to_vec(), whole[0].watched().map(crate::model::Watched::extent));
        self.window.take_if(|window| run.is_none_or(|run| window.overlap(run) == run.length()));
        match self.window.map(|window| sources[0].profile.during(window)) {
            Some(Ok(part)) => sources[0].profile = part.into(),
            Some(Err(reason)) => {
                self.window = None;
                self.notify(format!("The whole run is shown: {reason}."));
            }
            None => {}
        }
        Analysis::of(sources)
    }

    /// Draws the tab's list, sorted as the user has asked. Returns the selected row.
    pub(super) fn list<Row>(&mut self, mut table: Table<Row>, area: Rect, buffer: &mut Buffer) -> Option<Row> {
        if let Some((index, is_reversed)) = self.sort.filter(|&(index, _)| index < table.columns.len()) {
            table.sort(index, is_reversed);
            let column = &mut table.columns[index];
            column.title.push(if column.is_number == is_reversed { '▲' } else { '▼' });
        }
        let selected = self.row(table.rows.len());
        (self.targets.list, self.targets.is_sortable) = (Some(grid::show(&table, Some(selected), area, buffer)), true);
        table.rows.into_iter().nth(selected)
    }

    pub fn notify(&mut self, notice: String) {
        self.notice = Some((notice, Instant::now()));
    }

    pub(super) fn notice(&self) -> Option<&str> {
        self.notice.as_ref().map(|(text, _)| text.as_str())
    }

    /// Returns whether a notice has just gone.
    pub fn expire_notice(&mut self) -> bool {
        self.notice.take_if(|(_, since)| since.elapsed() > NOTICE_TIME).is_some()
    }

    pub(super) fn dismiss_notice(&mut self) {
        self.notice = None;
    }

    pub(super) fn selection<'a>(&self, analysis: &'a Analysis) -> Option<Selection<'a>> {
        let panel = analysis.panels.get(self.panel).or(analysis.panels.first())?;
        let nccl = || panel.series.iter().position(|series| series.first().key.backend.is_nccl());
        let series_index = self.series.or_else(nccl).unwrap_or(0).min(panel.series.len() - 1);
        let series = &panel.series[series_index];
        let resting =
            || series.peak().filter(|_| !analysis.sources[0].live).map_or(series.largest().key.bytes, |(_, size)| size);
        let wanted = self.size.unwrap_or_else(resting);
        let size = *panel.sizes.iter().min_by_key(|size| size.0.abs_diff(wanted.0))?;
        Some(Selection { panel, series, series_index, size })
    }

    /// The selected row at the deepest level, brought within `rows`.
    pub(super) fn row(&mut self, rows: usize) -> usize {
        self.row_at(self.path.len() - 1, rows)
    }

    pub(super) fn row_at(&mut self, level: usize, rows: usize) -> usize {
        self.path[level] = self.path[level].min(rows.saturating_sub(1));
        self.path[level]
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        self.filter.value().is_empty() || text.to_lowercase().contains(&self.filter.value().to_lowercase())
    }
}
