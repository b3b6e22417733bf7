//! The tabs of a watched job.

mod calls;
pub mod compare;
mod diagnosis;
mod ranks;
pub mod stacks;
mod timeline;
mod traffic;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};

use crate::analysis::{Analysis, JobTime};
use crate::model::{Job, Watched};
use crate::tui::state::{Dashboard, Subject, Tab};
use crate::tui::widgets::{boxed, explain};
use crate::views::job_tables;

/// The launch that is shown.
struct Shown<'a> {
    analysis: &'a Analysis,
    watched: &'a Watched,
    job: &'a Job,
    time: JobTime,
}

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let Some(watched) = analysis.sources[0].watched().filter(|watched| watched.heard().next().is_some()) else {
        if dashboard.tab == Tab::Diagnosis && !analysis.findings.is_empty() {
            return diagnosis::draw_findings_alone(dashboard, analysis, area, buffer);
        }
        let reason = if analysis.sources[0].live { "Waiting for the job's first call." } else { "No call was seen." };
        return explain(reason, boxed(&dashboard.tab.to_string(), "", area, buffer), buffer);
    };
    let shown = &Shown { analysis, watched, job: &analysis.launch().job, time: JobTime::of(watched) };
    match (dashboard.opened.last().cloned(), dashboard.tab) {
        (Some(Subject::Site(place)), _) => calls::draw_site(dashboard, shown, &place, area, buffer),
        (Some(Subject::Rank(rank)), _) => ranks::draw_rank(dashboard, shown, rank, area, buffer),
        (None, Tab::Calls) => calls::draw(dashboard, shown, area, buffer),
        (None, Tab::JobRanks) => ranks::draw(dashboard, shown, area, buffer),
        (None, Tab::Timeline) => timeline::draw(dashboard, shown, area, buffer),
        (None, Tab::Traffic) => traffic::draw(dashboard, shown, area, buffer),
        (None, Tab::Steps) => {
            let selected = dashboard.list(
                job_tables::steps(watched, shown.job),
                boxed(job_tables::STEPS, "", area, buffer),
                buffer,
            );
            dashboard.targets.selected = selected.and_then(|step| Some(Subject::Rank(step.late.as_ref()?.rank)));
        }
        (None, _) => diagnosis::draw(dashboard, shown, area, buffer),
    }
}

/// Boxes for tables of so many rows, one above the other. Where they do not fit, the longest give way.
fn stacked<const N: usize>(rows: [usize; N], area: Rect) -> [Rect; N] {
    let fits = |limit: &usize| rows.iter().map(|&rows| rows.clamp(1, *limit) + 3).sum::<usize>() <= area.height.into();
    let limit = (1..=usize::from(area.height)).rev().find(fits).unwrap_or(1);
    let mut heights = rows.map(|rows| Constraint::Length(rows.clamp(1, limit) as u16 + 3));
    heights[0] = Constraint::Fill(1);
    Layout::vertical(heights).areas(area)
}
