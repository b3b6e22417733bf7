//! A job's calls, and one site of them.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::{Shown, stacked};
use crate::analysis::CallTotals;
use crate::model::{CallPlace, CallRow};
use crate::text::{joined, printable};
use crate::tui::state::{Dashboard, Subject};
use crate::tui::theme::MUTED;
use crate::tui::widgets::{boxed, explain, grid, lines};
use crate::views::job_tables;

pub(super) fn draw(
    dashboard: &mut Dashboard,
    Shown { analysis, watched, time, .. }: &Shown,
    area: Rect,
    buffer: &mut Buffer,
) {
    let mode = dashboard.mode % 3;
    let inside = boxed(
        [job_tables::SITES, job_tables::FUNCTIONS, job_tables::CALLS][mode],
        dashboard.filter.value(),
        area,
        buffer,
    );
    let [table, below] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(inside);
    let (place, words) = if mode == 2 {
        let rows: Vec<&CallRow> =
            watched.calls.iter().filter(|row| dashboard.matches(&row.place().to_string())).collect();
        dashboard
            .list(job_tables::calls(analysis, time, rows), table, buffer)
            .map(|row| (row.place(), describe(row)))
            .unzip()
    } else {
        let mut all = if mode == 0 { CallTotals::by_site(watched) } else { CallTotals::by_function(watched) };
        all.retain(|totals| dashboard.matches(&totals.place.to_string()));
        let selected = dashboard.list(job_tables::totals(time, &all), table, buffer);
        // A function opens its largest site.
        selected.map(|totals| (totals.rows[0].place(), with_callers(totals))).unzip()
    };
    dashboard.targets.selected = place.map(Subject::Site);
    lines(words.map(|words| Line::styled(printable(&words), MUTED)), below, buffer);
}

fn with_callers(totals: &CallTotals) -> String {
    let callers = totals.detail.and_then(|detail| detail.paths.first()).into_iter().flat_map(|path| &path.callers);
    joined(totals.place.site.iter().chain(callers), " ← ")
}

/// What a narrow table has no room for.
fn describe(row: &CallRow) -> String {
    let facts = [
        row.communicator.as_ref().map(|ranks| format!("on {ranks}")),
        row.dtype.map(|dtype| dtype.to_string()),
        row.op.map(|op| op.to_string()),
        row.transfer_ns.map(|time| format!("{time} a call without the waiting")),
    ];
    joined(facts.into_iter().flatten(), " · ")
}

pub(super) fn draw_site(dashboard: &mut Dashboard, shown: &Shown, place: &CallPlace, area: Rect, buffer: &mut Buffer) {
    let Shown { analysis, watched, job, time } = shown;
    let rows = watched.calls.iter().filter(|row| row.function == place.function && row.site == place.site);
    let mut sizes = job_tables::calls(analysis, time, rows);
    sizes.columns.retain(|column| !["call", "site"].contains(&column.title.as_str()));
    let detail = watched.sites.iter().find(|site| site.place == *place);
    let counts = detail.map_or([0; 2], |site| [site.callers, site.paths.len()]);
    let [by_rank, by_caller, by_size] = stacked([counts[0], counts[1], sizes.rows.len()], area);
    let by_rank = boxed(&job_tables::of_whole_run(&format!("{place}, by rank"), watched), "", by_rank, buffer);
    let by_caller = boxed(&job_tables::of_whole_run("By caller", watched), "", by_caller, buffer);
    grid::show(&sizes, None, boxed("By size", "", by_size, buffer), buffer);
    let Some(site) = detail else {
        return explain("The profile does not have this site's time for each rank.", by_rank, buffer);
    };
    let mut ranks = job_tables::site_by_rank(site, job);
    ranks.rows.retain(|rank| dashboard.matches(&job.rank_label(rank.rank)));
    dashboard.targets.selected = dashboard.list(ranks, by_rank, buffer).map(|rank| Subject::Rank(rank.rank));
    grid::show(&job_tables::site_by_caller(site), None, by_caller, buffer);
}
