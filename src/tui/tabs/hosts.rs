//! Each host's verdict with its reasons, and for a long run its timeline.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget, Wrap};
use unicode_width::UnicodeWidthStr;

use crate::analysis::{Analysis, HostStatus, HostVerdict, Timeline, Unit};
use crate::model::Severity;
use crate::text::joined;
use crate::tui::charts;
use crate::tui::state::Dashboard;
use crate::tui::theme::{self, GOOD, SERIES};
use crate::tui::widgets::axis::Axis;
use crate::tui::widgets::grid::{self, cell, numbers, text, words};
use crate::tui::widgets::plot::Trace;
use crate::tui::widgets::{boxed, explain};

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let hosts: Vec<&HostVerdict> =
        analysis.verdicts.iter().filter(|host| dashboard.matches(&format!("{} {}", host.name, host.verdict))).collect();
    let title = format!("Hosts: {}", analysis.host_counts());
    if hosts.is_empty() {
        let reason = if analysis.verdicts.is_empty() { "No host is known." } else { "No host matches the filter." };
        return explain(reason, boxed("Hosts", dashboard.filter.value(), area, buffer), buffer);
    }
    let timeline = Timeline::of(analysis.subject(), analysis.sources[0].launch_index());
    let selected = dashboard.row(hosts.len());
    let reasons = joined(&hosts[selected].reasons, " ");
    let reason_rows = (reasons.width() as u16 / area.width.saturating_sub(10).max(1) + 3).min(area.height / 3);
    let list_rows = (hosts.len() + 3).min(usize::from(if timeline.is_some() {
        area.height / 3 + 1
    } else {
        area.height - reason_rows
    })) as u16;
    let detail_rows = if timeline.is_some() { Constraint::Length(reason_rows) } else { Constraint::Fill(1) };
    let over_time = if timeline.is_some() { Constraint::Fill(1) } else { Constraint::Length(0) };
    let [list, detail, below] = Layout::vertical([Constraint::Length(list_rows), detail_rows, over_time]).areas(area);

    let inside = boxed(&title, dashboard.filter.value(), list, buffer);
    let widest = hosts.iter().map(|host| host.name.width()).max().unwrap_or(0).clamp(4, 24);
    let columns = [
        words("host", widest),
        words("verdict", 10),
        numbers("sends", 9),
        numbers("receives", 9),
        words("why", usize::from(inside.width).saturating_sub(widest + 36)),
    ];
    let row = |index: usize| {
        let host = hosts[index];
        let (style, mark) = match host.verdict {
            HostStatus::Fail => theme::severity(Severity::Error),
            HostStatus::Untested => (theme::severity(Severity::Warning).0, "?"),
            HostStatus::Pass => (GOOD, "✓"),
        };
        vec![
            text(&host.name),
            Line::styled(format!("{mark} {}", host.verdict), style),
            cell(host.sends_gb_s),
            cell(host.receives_gb_s),
            cell(host.reasons.first()),
        ]
    };
    grid::draw(&columns, hosts.len(), Some(selected), row, inside, buffer);
    Paragraph::new(reasons).wrap(Wrap { trim: true }).render(boxed(&hosts[selected].name, "", detail, buffer), buffer);
    if let Some(timeline) = &timeline {
        draw_timeline(timeline, analysis, below, buffer);
    }
}

fn draw_timeline(timeline: &Timeline, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let hosts = timeline.slowest_hosts(4);
    let shares = [u16::from(timeline.case.is_some()), u16::from(!hosts.is_empty())].map(Constraint::Fill);
    let [left, right] = Layout::horizontal(shares).areas(area);
    let seconds = |area: Rect| Axis::seconds(0.0, analysis.subject().elapsed_ns.0 as f64 / 1e9, area.width);
    if let Some(case) = timeline.case {
        let inside = boxed(&case.key.label(), "", left, buffer);
        charts::from_zero(
            vec![Trace::through(&timeline.times(), SERIES[0].0, None)],
            Unit::Time,
            seconds(inside),
            None,
            inside,
            buffer,
        );
    }
    if !hosts.is_empty() {
        let legend = hosts
            .iter()
            .zip(SERIES)
            .map(|((host, _), (_, marker))| format!("{marker} {}", analysis.launch().job.hosts[*host].name));
        let inside = boxed(&format!("links: {}", joined(legend, " ")), "", right, buffer);
        let traces = hosts
            .iter()
            .zip(SERIES)
            .rev()
            .map(|((_, points), (color, marker))| Trace::through(points, color, Some(marker)));
        charts::from_zero(traces.collect(), Unit::Rate, seconds(inside), None, inside, buffer);
    }
}
