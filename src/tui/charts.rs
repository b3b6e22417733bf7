//! The charts of cases: curves over size, one case over time, and its histogram.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::state::{Dashboard, Selection};
use super::theme::{MUTED, SERIES, series_name};
use super::widgets::axis::Axis;
use super::widgets::plot::{Plot, Point, Trace};
use super::widgets::{boxed, explain, lines, page};
use crate::analysis::{Analysis, Metric, Panel, Unit};
use crate::model::Case;
use crate::units::Nanos;
use crate::views::charts::{self, Across, LineChart};

/// Each series' colour and marker.
pub fn styles(panel: &Panel) -> Vec<(Color, char)> {
    panel.hues().into_iter().map(|hue| SERIES[hue]).collect()
}

fn value_axis(metric: Metric, log_scale: bool, traces: &[Trace], height: u16) -> Axis {
    let values = || traces.iter().flat_map(|trace| &trace.points).map(|point| point.y);
    let (low, high) = (values().fold(f64::INFINITY, f64::min), values().fold(0.0, f64::max));
    if log_scale {
        Axis::decades(low, high, |value| metric.format(value))
    } else {
        Axis::linear(0.0, high * 1.02, usize::from(height / 3).clamp(2, 8), |value| metric.format(value))
    }
}

/// The selected panel's curves, under a legend that gives each series' value at the cursor.
pub fn curves(dashboard: &Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let Some(selection) = dashboard.selection(analysis) else {
        let reason = if analysis.sources[0].live {
            "Waiting for the first results. The Log tab shows what the job says."
        } else {
            "Nothing was measured."
        };
        return explain(reason, boxed("Curves", "", area, buffer), buffer);
    };
    let (panel, styles) = (selection.panel, styles(selection.panel));
    let metric = panel.metric(dashboard.metric);
    let position = format!("{}/{}", dashboard.panel % analysis.panels.len() + 1, analysis.panels.len());
    let inside = boxed(&format!("{metric} · {}", panel.title), &position, area, buffer);
    let shown = page(selection.series_index, panel.series.len(), SERIES.len());
    let trace = |index: usize| {
        let point = |case: &Case| {
            // Whiskers everywhere would bury the curves, so only those at the cursor are drawn.
            let spread = metric.interval(case).filter(|_| case.key.bytes == selection.size);
            Some(Point { x: case.key.bytes.0 as f64, y: metric.of(case)?, spread })
        };
        Trace {
            points: panel.series[index].measured().filter_map(point).collect(),
            color: styles[index].0,
            marker: Some(styles[index].1),
        }
    };
    let order = shown.clone().filter(|&index| index != selection.series_index).chain([selection.series_index]);
    let traces: Vec<Trace> = order.map(trace).collect();
    if traces.iter().all(|trace| trace.points.is_empty()) {
        return explain("No size of this workload has a time yet.", inside, buffer);
    }
    let legend = legend(&selection, metric, shown, &styles, inside.width);
    let [top, chart] =
        Layout::vertical([Constraint::Length((legend.len() as u16).min(inside.height / 3)), Constraint::Fill(1)])
            .areas(inside);
    lines(legend, top, buffer);
    let y = value_axis(metric, dashboard.log_scale || metric == Metric::Latency, &traces, chart.height);
    let x = Axis::sizes(panel.sizes[0], panel.sizes[panel.sizes.len() - 1], chart.width.saturating_sub(10));
    Plot { x, y, traces, cursor: Some(selection.size.0 as f64) }.draw(chart, buffer);
}

fn legend(
    selection: &Selection,
    metric: Metric,
    shown: std::ops::Range<usize>,
    styles: &[(Color, char)],
    width: u16,
) -> Vec<Line<'static>> {
    let mut rows = vec![Line::from(Span::styled(format!("at {:<8}", selection.size), MUTED))];
    for index in shown {
        let series = &selection.panel.series[index];
        let mut entry = series_name(&series.label, styles[index], index == selection.series_index);
        let value = series.at(selection.size).and_then(|(_, case)| metric.of(case));
        entry.push_span(Span::styled(
            format!(" {:>9} ", value.map_or("-".into(), |value| metric.format(value))),
            Style::new().fg(styles[index].0),
        ));
        match rows.last_mut() {
            Some(row) if row.width() + entry.width() <= width.into() => row.extend(entry.spans),
            _ => rows.push(entry),
        }
    }
    rows
}

/// `rounds` are (time on the timeline, median).
pub fn over_time(
    case: &Case,
    metric: Metric,
    rounds: impl Iterator<Item = (Nanos, Nanos)>,
    color: Color,
    area: Rect,
    buffer: &mut Buffer,
) {
    let point =
        |(at, time): (Nanos, Nanos)| Some(Point { x: at.0 as f64 / 1e9, y: metric.at(case, time)?, spread: None });
    let points: Vec<Point> = rounds.filter_map(point).collect();
    let (Some(first), Some(last)) = (points.first(), points.last()) else {
        return explain("No rounds are recorded for this case.", area, buffer);
    };
    let x = Axis::seconds(first.x, last.x, area.width);
    let traces = vec![Trace { points, color, marker: None }];
    Plot { x, y: value_axis(metric, false, &traces, area.height), traces, cursor: None }.draw(area, buffer);
}

/// In a box of its own, under its legend.
pub fn lines_of(chart: &LineChart, area: Rect, buffer: &mut Buffer) {
    let styled = || chart.lines.iter().zip(SERIES);
    let has_legend = chart.lines.iter().any(|line| line.name.is_some());
    let area = boxed(&chart.title, "", area, buffer);
    let [key, area] = Layout::vertical([Constraint::Length(has_legend.into()), Constraint::Fill(1)]).areas(area);
    let entry = |(line, (color, marker)): (&charts::Line, (Color, char))| {
        Some(Span::styled(format!("{marker} {}  ", line.name.as_ref()?), Style::new().fg(color)))
    };
    lines([styled().filter_map(entry).collect()], key, buffer);
    // The many rounds of a timeline would be buried under markers.
    let is_dense = matches!(chart.across, Across::Seconds(..));
    let traces: Vec<Trace> = styled()
        .rev()
        .map(|(line, (color, marker))| {
            Trace::through(&line.points, color, (line.name.is_some() || !is_dense).then_some(marker))
        })
        .collect();
    let x = match &chart.across {
        &Across::Seconds(first, last) => Axis::seconds(first, last, area.width),
        Across::Names(names) => Axis::named(names.clone()),
    };
    let (unit, cursor) = (chart.unit, chart.marks.last().map(|&(x, _)| x));
    let y = match unit {
        Unit::Percent => {
            let highest = traces.iter().flat_map(|trace| &trace.points).map(|point| point.y).fold(1.0, f64::max);
            Axis::linear(0.0, highest.min(100.0), usize::from(area.height / 2).clamp(2, 5), |value| unit.show(value))
        }
        Unit::Time => value_axis(Metric::Latency, false, &traces, area.height),
        Unit::Rate => value_axis(Metric::Algbw, false, &traces, area.height),
    };
    Plot { x, y, traces, cursor }.draw(area, buffer);
}

/// The held case round by round, if there is one. Returns what is left of the area.
pub fn held(dashboard: &Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) -> Rect {
    let profile = analysis.subject();
    let Some(case) = profile.held_case.and_then(|id| profile.cases.get(id)).filter(|_| analysis.sources[0].live) else {
        return area;
    };
    let share = if area.height >= 22 { 50 } else { 100 };
    let [rest, own] = Layout::vertical([Constraint::Fill(1), Constraint::Percentage(share)]).areas(area);
    let metric = dashboard.metric.or_available(case);
    let latest =
        profile.held_rounds.back().and_then(|round| metric.at(case, round.median_ns)).map(|value| metric.format(value));
    let inside = boxed(&format!("{metric} over time · {}", case.key.label()), &latest.unwrap_or_default(), own, buffer);
    over_time(
        case,
        metric,
        profile.held_rounds.iter().map(|round| (round.at_ns, round.median_ns)),
        SERIES[0].0,
        inside,
        buffer,
    );
    rest
}

/// Samples from the fastest to p99; the last column also takes everything slower.
pub fn histogram(case: &Case, color: Color, area: Rect, buffer: &mut Buffer) {
    let (Some((low, _)), Some(high), true) =
        (case.histogram.bins().next(), case.p99_ns, area.height > 1 && area.width > 0)
    else {
        return explain("No samples are recorded for this case.", area, buffer);
    };
    // Columns finer than the recorded digits would show gaps that are not in the data.
    let distinct = case.histogram.bins().filter(|(time, _)| *time <= high).count();
    let bar_width = (usize::from(area.width) / distinct.max(1)).clamp(1, 3);
    let mut counts = vec![0f64; (usize::from(area.width) / bar_width).max(1)];
    let last = counts.len() - 1;
    for (time, count) in case.histogram.bins() {
        let share = time.0.saturating_sub(low.0) as f64 / high.0.saturating_sub(low.0).max(1) as f64;
        counts[((share * last as f64).round() as usize).min(last)] += count as f64;
    }
    let (tallest, rows) = (counts.iter().copied().fold(1.0, f64::max), area.height - 1);
    for (column, count) in counts.iter().flat_map(|count| std::iter::repeat_n(count, bar_width)).enumerate() {
        let eighths = (count / tallest * f64::from(rows) * 8.0).ceil() as u32;
        for row in (0..rows).take_while(|&row| eighths > u32::from(row) * 8) {
            let block = char::from_u32('▀' as u32 + (eighths - u32::from(row) * 8).min(8)).unwrap_or(' ');
            buffer[(area.x + column as u16, area.y + rows - 1 - row)].set_char(block).set_fg(color);
        }
    }
    let scale = Rect { y: area.bottom() - 1, height: 1, ..area };
    lines([Line::styled(low.to_string(), MUTED)], scale, buffer);
    lines([Line::from(Span::styled(format!("p99 {high}"), MUTED)).right_aligned()], scale, buffer);
}
