//! How fast, which backend wins, and where the job runs.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use super::{compare, findings, is_roomy, topology};
use crate::analysis::{Analysis, ScalingCurve, scaling_curves};
use crate::text::{counted, printable};
use crate::tui::charts;
use crate::tui::state::Dashboard;
use crate::tui::theme::MUTED;
use crate::tui::widgets::{boxed, explain, grid, lines};
use crate::views::{self, benchmark};

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    // A log of a run that failed before its first result.
    if analysis.panels.is_empty() && analysis.link_maps.is_empty() && !analysis.findings.is_empty() {
        return findings::draw(dashboard, analysis, area, buffer);
    }
    let rows: usize = analysis.panels.iter().map(|panel| panel.series.len()).sum();
    let figures_height = (rows.max(1) as u16).saturating_add(3).min((area.height / 3).max(4));
    let [top, figures] = Layout::vertical([Constraint::Fill(1), Constraint::Length(figures_height)]).areas(area);
    let has_hosts = !analysis.host_groups.is_empty() || analysis.sources[0].live;
    let side_width = match (has_hosts, is_roomy(area)) {
        (false, _) => 0,
        (true, true) => 40,
        (true, false) => 25,
    };
    let [chart, side] = Layout::horizontal([Constraint::Fill(1), Constraint::Length(side_width)]).areas(top);
    let has_links = !analysis.link_maps.is_empty();
    let scaling = scaling_curves(analysis);
    if (analysis.panels.is_empty() && has_links) || !analysis.pairs.is_empty() {
        topology::draw_link_map(dashboard, analysis, chart, buffer);
    } else if !scaling.is_empty() {
        let selected = dashboard.selection(analysis).map(|selection| selection.series.first().key.clone());
        let name = selected.map(|key| format!("{} on {}", key.workload, key.contender())).unwrap_or_default();
        draw_scaling(
            scaling.iter().find(|curve| curve.name == name).unwrap_or(&scaling[dashboard.panel % scaling.len()]),
            chart,
            buffer,
        );
    } else {
        charts::curves(dashboard, analysis, charts::held(dashboard, analysis, chart, buffer), buffer);
    }
    let links_height = if has_links && is_roomy(area) && !analysis.panels.is_empty() && analysis.pairs.is_empty() {
        side.height / 2
    } else {
        0
    };
    let [hosts, links] = Layout::vertical([Constraint::Fill(1), Constraint::Length(links_height)]).areas(side);
    topology::draw_config(analysis, hosts, buffer);
    topology::draw_link_map(dashboard, analysis, links, buffer);
    draw_figures(dashboard, analysis, figures, buffer);
}

/// Bandwidth above latency, with the ranks across.
fn draw_scaling(curve: &ScalingCurve, area: Rect, buffer: &mut Buffer) {
    let mut both = views::charts::scaling(curve);
    if let Some(first) = both.first_mut() {
        first.title = curve.sentence();
    }
    let areas = Layout::vertical(vec![Constraint::Fill(1); both.len()]).split(area);
    for (chart, &area) in both.iter().zip(&*areas) {
        charts::lines_of(chart, area, buffer);
    }
}

fn draw_figures(dashboard: &Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let (status, profile) = (&analysis.status, analysis.subject());
    let mut progress = format!("{} of {} settled", status.settled, counted(status.cases, "case"));
    if !profile.skipped.is_empty() {
        progress = format!("{progress} · {} skipped: see Log", profile.skipped.len());
    }
    let selection = dashboard.selection(analysis);
    let winner = selection
        .as_ref()
        .filter(|_| analysis.pairs.is_empty())
        .and_then(|selection| compare::comparison(analysis, selection, 0))
        .map(|comparison| comparison.sentence());
    let inside = boxed(winner.as_deref().unwrap_or("Headline figures"), &progress, area, buffer);
    let Some(selection) = selection else {
        return explain("Figures appear with the first round.", inside, buffer);
    };
    if let Some(ceiling) = analysis.ceiling(selection.series) {
        let border = Rect { y: area.bottom() - 1, height: 1, ..inside };
        lines(
            [Line::from(Span::styled(
                format!(
                    " ceiling: {} ",
                    printable(&ceiling.explanation(selection.series.peak().map(|(rate, _)| rate)))
                ),
                MUTED,
            ))],
            border,
            buffer,
        );
    }
    let table = benchmark::headlines(analysis, analysis.panels.iter().flat_map(benchmark::curves));
    let selected = table.rows.iter().position(|curve| std::ptr::eq(curve.series, selection.series));
    grid::show(&table, selected, inside, buffer);
}
