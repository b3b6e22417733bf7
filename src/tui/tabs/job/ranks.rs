//! A job's ranks, and one of them.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::{Shown, stacked};
use crate::text::printable;
use crate::tui::charts;
use crate::tui::state::{Dashboard, Subject};
use crate::tui::theme::MUTED;
use crate::tui::widgets::{boxed, explain, grid, lines};
use crate::units::Rank;
use crate::views::charts::shares;
use crate::views::job_tables;

pub(super) fn draw(
    dashboard: &mut Dashboard,
    Shown { analysis, watched, job, .. }: &Shown,
    area: Rect,
    buffer: &mut Buffer,
) {
    let [chart, bottom] =
        Layout::vertical([Constraint::Length((area.height * 2 / 5).max(8)), Constraint::Fill(1)]).areas(area);
    let mut ranks = watched.busiest_first();
    ranks.retain(|&(number, _)| {
        dashboard.matches(job.host_name(number).unwrap_or("-")) || dashboard.filter.value() == number.to_string()
    });
    let inside = boxed(job_tables::RANKS, dashboard.filter.value(), bottom, buffer);
    let [table, detail] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(inside);
    let selected = dashboard.list(job_tables::ranks(&analysis.sources[0], watched, ranks), table, buffer);
    dashboard.targets.selected = selected.map(|(number, _)| Subject::Rank(number));
    charts::lines_of(&shares(analysis, watched, selected.map(|(number, _)| number)), chart, buffer);
    lines(
        selected.map(|(number, rank)| Line::styled(printable(&format!("rank {number}: {}", rank.doing)), MUTED)),
        detail,
        buffer,
    );
}

pub(super) fn draw_rank(
    dashboard: &mut Dashboard,
    Shown { watched, job, .. }: &Shown,
    number: Rank,
    area: Rect,
    buffer: &mut Buffer,
) {
    let Some(rank) = watched.ranks.get(number).and_then(Option::as_ref) else {
        return explain("Nothing was heard of this rank.", boxed(&job.locate(&[number]), "", area, buffer), buffer);
    };
    let mut calls = job_tables::rank_by_site(watched, number);
    calls.rows.retain(|(place, _)| dashboard.matches(&place.to_string()));
    let [by_call, by_function] = stacked([calls.rows.len(), rank.hot.len().max(2)], area);
    let title = job_tables::of_whole_run(&format!("{}, by call", job.locate(&[number])), watched);
    let inside = boxed(&title, &rank.doing, by_call, buffer);
    dashboard.targets.selected = dashboard.list(calls, inside, buffer).map(|(place, _)| Subject::Site(place.clone()));
    let inside = boxed("By function, outside its calls", "", by_function, buffer);
    if rank.hot.is_empty() {
        return explain(
            watched.no_samples_because.as_deref().unwrap_or("There are no samples of its stack."),
            inside,
            buffer,
        );
    }
    grid::show(&job_tables::hot(rank), None, inside, buffer);
}
