//! Several runs of one plan: each headline figure over time, and the run where it changed.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget, Wrap};

use crate::analysis::{Analysis, trends};
use crate::tui::charts;
use crate::tui::state::Dashboard;
use crate::tui::widgets::{boxed, explain, grid};
use crate::views;

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let trends = trends(analysis);
    if trends.is_empty() {
        return explain(
            "A trend needs three or more profiles of the same plan: collscope view night-*.json",
            boxed("Trend", "", area, buffer),
            buffer,
        );
    }
    let selected = dashboard.row(trends.len());
    let trend = &trends[selected];
    let changes: Vec<Line> = views::trend::changes(trend).into_iter().map(Line::raw).collect();
    let change_rows = if changes.is_empty() { 0 } else { (2 + 2 * changes.len().min(8) as u16).min(area.height / 4) };
    let list_rows = (trends.len() + 3).min(usize::from(area.height) / 3) as u16;
    let [list, chart, detail] =
        Layout::vertical([Constraint::Length(list_rows), Constraint::Fill(1), Constraint::Length(change_rows)])
            .areas(area);

    dashboard.targets.list =
        Some(grid::show(&views::trend::table(&trends), Some(selected), boxed("Trend", "", list, buffer), buffer));
    charts::lines_of(&views::charts::trend(trend), chart, buffer);
    Paragraph::new(changes)
        .wrap(Wrap { trim: true })
        .render(boxed("Changes, latest first", "", detail, buffer), buffer);
}
