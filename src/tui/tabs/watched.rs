//! The Overview and Ranks tabs of a watched job.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};

use crate::analysis::{Analysis, JobTime};
use crate::model::{CallRow, Watched};
use crate::text::{counted, joined, percent, printable};
use crate::tui::charts;
use crate::tui::state::Dashboard;
use crate::tui::theme::{MUTED, SERIES};
use crate::tui::widgets::{bar, boxed, grid, lines};
use crate::units::Rank;
use crate::views::charts::shares;
use crate::views::job;

fn chart_and_list(area: Rect) -> [Rect; 2] {
    Layout::vertical([Constraint::Length((area.height * 2 / 5).max(8)), Constraint::Fill(1)]).areas(area)
}

pub fn draw_calls(dashboard: &mut Dashboard, analysis: &Analysis, watched: &Watched, area: Rect, buffer: &mut Buffer) {
    let ([top, bottom], time) = (chart_and_list(area), JobTime::of(watched));
    let [chart, side] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length((area.width / 3).clamp(33, 48))]).areas(top);
    charts::lines_of(&shares(analysis, watched, None), chart, buffer);
    draw_shares(analysis, watched, &time, side, buffer);

    let name = |row: &CallRow| format!("{} {}", row.function, row.site.as_deref().unwrap_or_default());
    let rows: Vec<&CallRow> = watched.calls.iter().filter(|row| dashboard.matches(&name(row))).collect();
    let aside =
        if dashboard.filter.value().is_empty() { counted(rows.len(), "row") } else { dashboard.filter.value().into() };
    let inside = boxed(&format!("{}, of the mean rank", job::CALLS), &aside, bottom, buffer);
    let [table, detail] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(inside);
    let selected = dashboard.row(rows.len());
    grid::show(&job::calls(analysis, &time, rows.iter().copied()), Some(selected), table, buffer);
    lines(rows.get(selected).map(|row| Line::styled(printable(&describe(row)), MUTED)), detail, buffer);
}

/// What a narrow table has no room for.
fn describe(row: &CallRow) -> String {
    let facts = [
        row.site.as_ref().map(|site| format!("at {site}")),
        row.communicator.as_ref().map(|ranks| format!("on {ranks}")),
        row.dtype.map(|dtype| dtype.to_string()),
        row.op.map(|op| op.to_string()),
        row.transfer_ns.map(|time| format!("{time} a call without the waiting")),
    ];
    joined(facts.into_iter().flatten(), " · ")
}

fn draw_shares(analysis: &Analysis, watched: &Watched, time: &JobTime, area: Rect, buffer: &mut Buffer) {
    let inside = boxed("The mean rank", &time.span.to_string(), area, buffer);
    let share = |name: String, share: f64, style: Style| {
        let label = [Span::styled(format!("{name:<16}"), style), Span::raw(format!("{:>6} ", percent(share)))];
        label.into_iter().chain(bar(share, usize::from(inside.width).saturating_sub(23), style)).collect::<Line>()
    };
    let [collectives, point_to_point] = [0, 1].map(|index| Style::new().fg(SERIES[index].0));
    let mut all = vec![
        share(format!("{} collectives", SERIES[0].1), time.collectives, collectives),
        share("    only waiting".into(), time.share_of(time.waiting), collectives),
        share(format!("{} point-to-point", SERIES[1].1), time.point_to_point, point_to_point),
        share(format!("  {}", job::outside(watched)), time.outside_calls(), MUTED),
    ];
    let last = job::last_to_arrive(time, &analysis.launch().job);
    all.extend(last.map(|words| Line::raw(printable(&words))));
    Paragraph::new(all).wrap(Wrap { trim: false }).render(inside, buffer);
}

pub fn draw_ranks(dashboard: &mut Dashboard, analysis: &Analysis, watched: &Watched, area: Rect, buffer: &mut Buffer) {
    let [chart, bottom] = chart_and_list(area);
    let host = |rank: Rank| analysis.launch().job.host_name(rank).unwrap_or("-");
    let mut ranks = watched.busiest_first();
    ranks.retain(|&(number, _)| dashboard.matches(host(number)) || dashboard.filter.value() == number.to_string());
    let selected = dashboard.row(ranks.len());
    charts::lines_of(&shares(analysis, watched, ranks.get(selected).map(|&(number, _)| number)), chart, buffer);

    let inside = boxed(job::RANKS, dashboard.filter.value(), bottom, buffer);
    let [table, detail] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(inside);
    let doing = ranks.get(selected).map(|(number, rank)| printable(&format!("rank {number}: {}", rank.doing)));
    grid::show(&job::ranks(&analysis.sources[0], watched, ranks), Some(selected), table, buffer);
    lines(doing.map(|words| Line::styled(words, MUTED)), detail, buffer);
}
