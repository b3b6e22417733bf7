//! Each host's verdict with its reasons, and for a long run its timeline.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::widgets::{Paragraph, Widget, Wrap};
use unicode_width::UnicodeWidthStr;

use crate::analysis::{Analysis, HostVerdict};
use crate::text::joined;
use crate::tui::charts;
use crate::tui::state::Dashboard;
use crate::tui::widgets::{boxed, explain, grid};
use crate::views;

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let hosts: Vec<&HostVerdict> =
        analysis.verdicts.iter().filter(|host| dashboard.matches(&format!("{} {}", host.name, host.verdict))).collect();
    if hosts.is_empty() {
        let reason = if analysis.verdicts.is_empty() { "No host is known." } else { "No host matches the filter." };
        return explain(reason, boxed("Hosts", dashboard.filter.value(), area, buffer), buffer);
    }
    let timeline = views::charts::timeline(analysis);
    let has_timeline = !timeline.is_empty();
    let selected = dashboard.row(hosts.len());
    let reasons = joined(&hosts[selected].reasons, " ");
    let reason_rows = (reasons.width() as u16 / area.width.saturating_sub(10).max(1) + 3).min(area.height / 3);
    let list_rows =
        (hosts.len() + 3).min(usize::from(if has_timeline { area.height / 3 + 1 } else { area.height - reason_rows }))
            as u16;
    let detail_rows = if has_timeline { Constraint::Length(reason_rows) } else { Constraint::Fill(1) };
    let over_time = if has_timeline { Constraint::Fill(1) } else { Constraint::Length(0) };
    let [list, detail, below] = Layout::vertical([Constraint::Length(list_rows), detail_rows, over_time]).areas(area);

    let inside = boxed(&views::hosts::heading(analysis), dashboard.filter.value(), list, buffer);
    dashboard.targets.list =
        Some(grid::show(&views::hosts::table(hosts.iter().copied()), Some(selected), inside, buffer));
    Paragraph::new(reasons).wrap(Wrap { trim: true }).render(boxed(&hosts[selected].name, "", detail, buffer), buffer);
    let areas = Layout::horizontal(vec![Constraint::Fill(1); timeline.len()]).split(below);
    for (chart, &area) in timeline.iter().zip(&*areas) {
        charts::lines_of(chart, area, buffer);
    }
}
