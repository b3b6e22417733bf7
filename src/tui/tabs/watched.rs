//! The Overview and Ranks tabs of a watched job.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};
use unicode_width::UnicodeWidthStr;

use crate::analysis::{Analysis, GpuUse, JobTime, Unit, benchmark_time, shares_over_time};
use crate::model::{CallRow, Watched};
use crate::text::{counted, joined, percent, printable};
use crate::tui::charts;
use crate::tui::state::Dashboard;
use crate::tui::theme::{MUTED, SERIES, STRONG};
use crate::tui::widgets::axis::Axis;
use crate::tui::widgets::grid::{self, cell, numbers, text, words};
use crate::tui::widgets::plot::Trace;
use crate::tui::widgets::{bar, boxed, lines};
use crate::units::Rank;

fn chart_and_list(area: Rect) -> [Rect; 2] {
    Layout::vertical([Constraint::Length((area.height * 2 / 5).max(8)), Constraint::Fill(1)]).areas(area)
}

pub fn draw_calls(dashboard: &mut Dashboard, analysis: &Analysis, watched: &Watched, area: Rect, buffer: &mut Buffer) {
    let ([top, bottom], time) = (chart_and_list(area), JobTime::of(watched));
    let [chart, side] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length((area.width / 3).clamp(33, 48))]).areas(top);
    draw_history(analysis, watched, None, chart, buffer);
    draw_shares(analysis, &time, side, buffer);

    let name = |row: &CallRow| format!("{} {}", row.function, row.site.as_deref().unwrap_or_default());
    let rows: Vec<&CallRow> = watched.calls.iter().filter(|row| dashboard.matches(&name(row))).collect();
    let aside =
        if dashboard.filter.value().is_empty() { counted(rows.len(), "row") } else { dashboard.filter.value().into() };
    let inside = boxed("Calls by total time, of the mean rank", &aside, bottom, buffer);
    let [table, detail] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(inside);
    let widest = |part: fn(&CallRow) -> usize| rows.iter().map(|row| part(row)).max().unwrap_or(0);
    let has_benchmark = analysis.sources.iter().any(|source| source.profile.watched().is_none());
    let mut columns = vec![
        words("call", widest(|row| row.function.width()).min(24)),
        numbers("size", widest(|row| row.size_text().map_or(0, |size| size.len())) as u16),
        numbers("calls", widest(|row| row.calls_per_rank().to_string().len()) as u16),
        numbers("total", 7),
        numbers("share", 5),
        numbers("waiting", 7),
        numbers("a call", 7),
    ];
    columns.extend(has_benchmark.then(|| numbers("benchmark", 7)));
    columns.extend([numbers("busbw", 9), words("ranks", 9)]);
    columns.push(words("site", grid::room_left(&columns, table)));
    let row = |index: usize| {
        let row = rows[index];
        let mut cells = vec![
            text(printable(&row.function)),
            cell(row.size_text()),
            text(row.calls_per_rank()),
            text(time.of_callers(row, row.total_ns)).style(STRONG),
            text(percent(time.share_of(time.of_callers(row, row.total_ns)))),
            cell(row.waiting_ns.map(|waiting| time.of_callers(row, waiting))),
            cell(time.of_one_call(row)),
        ];
        cells.extend(has_benchmark.then(|| cell(benchmark_time(analysis, row))));
        cells.push(cell(row.case().and_then(|case| case.busbw())));
        cells.extend([&row.communicator, &row.site].map(|words| cell(words.as_deref().map(printable))));
        cells
    };
    let selected = dashboard.row(rows.len());
    grid::draw(&columns, rows.len(), Some(selected), row, table, buffer);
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

fn draw_history(analysis: &Analysis, watched: &Watched, rank: Option<Rank>, area: Rect, buffer: &mut Buffer) {
    let shares = shares_over_time(watched, analysis.launch(), rank);
    let title =
        rank.map_or("Share of time".into(), |rank| format!("Share of time: {}", analysis.launch().job.locate(&[rank])));
    let legend = joined(shares.iter().zip(SERIES).map(|((name, _), (_, marker))| format!("{marker} {name}")), "  ");
    let inside = boxed(&title, &legend, area, buffer);
    let traces = shares
        .iter()
        .zip(SERIES)
        .rev()
        .map(|((_, points), (color, marker))| Trace::through(points, color, Some(marker)));
    let seconds = Axis::seconds(0.0, analysis.subject().elapsed_ns.0 as f64 / 1e9, inside.width);
    charts::from_zero(traces.collect(), Unit::Percent, seconds, None, inside, buffer);
}

fn draw_shares(analysis: &Analysis, time: &JobTime, area: Rect, buffer: &mut Buffer) {
    let inside = boxed("The mean rank", &time.span.to_string(), area, buffer);
    let share = |name: String, share: f64, style: Style| {
        let label = [Span::styled(format!("{name:<16}"), style), Span::raw(format!("{:>6} ", percent(share)))];
        label.into_iter().chain(bar(share, usize::from(inside.width).saturating_sub(23), style)).collect::<Line>()
    };
    let [collectives, point_to_point] = [0, 1].map(|index| Style::new().fg(SERIES[index].0));
    let mut all = vec![
        share(format!("{} collectives", SERIES[0].1), time.collectives, collectives),
        share("    just waiting".into(), time.share_of(time.waiting), collectives),
        share(format!("{} point-to-point", SERIES[1].1), time.point_to_point, point_to_point),
        share("  elsewhere".into(), time.outside_calls(), MUTED),
    ];
    let last = time
        .last
        .map(|(rank, share)| format!("Arrives last in {}: {}", percent(share), analysis.launch().job.locate(&[rank])));
    all.extend(last.map(|words| Line::raw(printable(&words))));
    Paragraph::new(all).wrap(Wrap { trim: false }).render(inside, buffer);
}

pub fn draw_ranks(dashboard: &mut Dashboard, analysis: &Analysis, watched: &Watched, area: Rect, buffer: &mut Buffer) {
    let ([chart, bottom], job) = (chart_and_list(area), &analysis.launch().job);
    let host = |rank: Rank| job.host_name(rank).unwrap_or("-");
    let mut ranks = watched.busiest_first();
    ranks.retain(|&(number, _)| dashboard.matches(host(number)) || dashboard.filter.value() == number.to_string());
    let selected = dashboard.row(ranks.len());
    draw_history(analysis, watched, ranks.get(selected).map(|&(number, _)| number), chart, buffer);

    let inside = boxed("Ranks, the busiest first", dashboard.filter.value(), bottom, buffer);
    let [table, detail] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(inside);
    let host_width =
        job.hosts.iter().map(|host| host.name.width()).max().unwrap_or(0).min(usize::from(inside.width) / 5);
    let mut columns = vec![numbers("rank", 5), words("host", host_width)];
    columns.extend(["elsewhere", "collectives", "point-to-point", "arrives last"].map(|title| numbers(title, 0)));
    let gpu_of = |rank| GpuUse::of(&analysis.sources[0], rank).map(|gpu| gpu.cells()).unwrap_or_default();
    let gpu_columns = if job.ranks.iter().any(|rank| rank.gpu.is_some()) { GpuUse::HEADER.len() } else { 0 };
    columns.extend(
        GpuUse::HEADER.into_iter().zip([3, 4, 8, 16]).take(gpu_columns).map(|(title, width)| numbers(title, width)),
    );
    columns.push(words("doing", grid::room_left(&columns, table)));
    let row = |index: usize| {
        let (number, rank) = ranks[index];
        let [collectives, point_to_point] = rank.shares().map(|share| text(percent(share)));
        let of_calls = [
            text(number),
            text(printable(host(number))),
            text(percent(rank.outside_calls())).style(STRONG),
            collectives,
            point_to_point,
            cell(rank.last_share().map(percent)),
        ];
        let of_gpu = gpu_of(number).into_iter().take(gpu_columns).map(cell);
        of_calls.into_iter().chain(of_gpu).chain([text(printable(&rank.doing))]).collect()
    };
    grid::draw(&columns, ranks.len(), Some(selected), row, table, buffer);
    let doing = ranks.get(selected).map(|(number, rank)| printable(&format!("rank {number}: {}", rank.doing)));
    lines(doing.map(|words| Line::styled(words, MUTED)), detail, buffer);
}
