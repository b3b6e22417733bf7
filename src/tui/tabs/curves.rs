//! One workload over size: the chart, exact values at the cursor, and the table.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::is_roomy;
use crate::analysis::Analysis;
use crate::tui::charts;
use crate::tui::state::{Dashboard, Selection};
use crate::tui::theme::MUTED;
use crate::tui::widgets::{boxed, grid, lines};
use crate::views::benchmark;

pub fn draw(dashboard: &Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let Some(selection) = dashboard.selection(analysis) else {
        return charts::curves(dashboard, analysis, area, buffer);
    };
    if dashboard.mode % 2 == 1 {
        return draw_table(&selection, area, buffer);
    }
    let remarks = selection.panel.remarks();
    let cursor_height = (selection.panel.series.len() + remarks.len() + 3).min(usize::from(area.height) / 3 + 1) as u16;
    let [top, cursor] = Layout::vertical([Constraint::Fill(1), Constraint::Length(cursor_height)]).areas(area);
    let [chart, table] = Layout::horizontal([
        Constraint::Fill(1),
        Constraint::Length(if is_roomy(area) { 37 + area.width / 160 * 14 } else { 0 }),
    ])
    .areas(top);
    charts::curves(dashboard, analysis, charts::held(dashboard, analysis, chart, buffer), buffer);
    draw_table(&selection, table, buffer);

    let inside = boxed(&format!("At {}", selection.size), "", cursor, buffer);
    let notes_height = (remarks.len() as u16).min(inside.height.saturating_sub(2));
    let [values, notes] = Layout::vertical([Constraint::Fill(1), Constraint::Length(notes_height)]).areas(inside);
    grid::show(&benchmark::at_size(selection.panel, selection.size), Some(selection.series_index), values, buffer);
    lines(remarks.into_iter().map(|remark| Line::styled(remark, MUTED)), notes, buffer);
}

fn draw_table(selection: &Selection, area: Rect, buffer: &mut Buffer) {
    let series = selection.series;
    let inside = boxed(&format!("{} on {}", selection.panel.name, series.label), "", area, buffer);
    let selected = series.cases.iter().position(|(_, case)| case.key.bytes == selection.size);
    if let Some(curve) = benchmark::curves(selection.panel).nth(selection.series_index) {
        grid::show(&benchmark::of_curve(curve), selected, inside, buffer);
    }
}
