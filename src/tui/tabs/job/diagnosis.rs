//! A job's first screen: the diagnosis in full, and below it as much evidence as fits.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Shown;
use crate::analysis::{Analysis, CallTotals, LostTime};
use crate::text::{percent, printable};
use crate::tui::charts;
use crate::tui::state::{Dashboard, Subject};
use crate::tui::theme::{self, ACCENT, MUTED, SERIES, STRONG};
use crate::tui::widgets::{bar, boxed, lines};
use crate::units::Nanos;
use crate::views::charts::shares;
use crate::views::{self, job, job_tables};

/// With their frames: the box of losses, and a table that is worth drawing.
const LOSSES_HEIGHT: u16 = 6;
const MIN_TABLE_HEIGHT: u16 = 5;

/// The first line begins with the mark, and the others are indented under it.
fn hanging(mark: &Span<'static>, text: &str, style: Style, width: u16) -> Vec<Line<'static>> {
    let text = printable(text);
    let pieces = textwrap::wrap(&text, usize::from(width).saturating_sub(mark.width()).max(1));
    let line = |(index, piece): (usize, std::borrow::Cow<str>)| {
        let start = if index == 0 { mark.clone() } else { Span::raw(" ".repeat(mark.width())) };
        Line::from(vec![start, Span::styled(piece.into_owned(), style)])
    };
    pieces.into_iter().enumerate().map(line).collect()
}

fn text(analysis: &Analysis, headline: Option<&str>, width: u16) -> Vec<Line<'static>> {
    let mut all: Vec<Line> = headline.iter().flat_map(|words| hanging(&Span::raw(""), words, STRONG, width)).collect();
    if analysis.findings.iter().all(|finding| finding.severity == crate::model::Severity::Info) {
        let (verdict, tone) = views::verdict(analysis);
        all.extend(hanging(&Span::raw(""), &verdict, theme::style(tone), width));
    }
    for finding in &analysis.findings {
        let (style, mark) = theme::severity(finding.severity);
        let message = format!("[{}] {}", finding.kind, finding.message);
        all.extend(hanging(&Span::styled(format!("{mark} "), style), &message, Style::new(), width));
        all.extend(hanging(
            &Span::styled("  → ", ACCENT),
            &finding.advice,
            ACCENT.remove_modifier(ratatui::style::Modifier::BOLD),
            width,
        ));
    }
    all
}

/// Where the text is longer than the screen, the arrows scroll it.
fn draw_text(dashboard: &mut Dashboard, text: Vec<Line>, area: Rect, buffer: &mut Buffer) {
    let hidden = (text.len() + 2).saturating_sub(area.height.into());
    let skipped = if hidden > 0 { dashboard.row(hidden + 1) } else { 0 };
    lines(
        text.into_iter().skip(skipped),
        boxed("Diagnosis", if hidden > 0 { "↑↓ for the rest" } else { "" }, area, buffer),
        buffer,
    );
}

pub fn draw_findings_alone(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    draw_text(dashboard, text(analysis, None, area.width - 4), area, buffer);
}

pub(super) fn draw(dashboard: &mut Dashboard, shown: &Shown, area: Rect, buffer: &mut Buffer) {
    let text = text(shown.analysis, Some(&job::headline(shown.watched)), area.width - 4);
    let left = area.height.saturating_sub(text.len() as u16 + 2);
    let middle = match left.checked_sub(LOSSES_HEIGHT + MIN_TABLE_HEIGHT) {
        Some(spare) => (LOSSES_HEIGHT + spare / 2).min(12),
        None if left >= LOSSES_HEIGHT => left,
        None => 0,
    };
    let bottom = Some(left - middle).filter(|&height| height >= MIN_TABLE_HEIGHT).unwrap_or(0);
    let [top, middle, bottom] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(middle), Constraint::Length(bottom)]).areas(area);
    draw_text(dashboard, text, top, buffer);
    let has_chart = middle.height >= 8 && middle.width >= 100;
    let [chart, side] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(if has_chart { 56 } else { middle.width })])
            .areas(middle);
    if has_chart {
        charts::lines_of(&shares(shown.analysis, shown.watched, None), chart, buffer);
    }
    draw_losses(shown, side, buffer);
    if !bottom.is_empty() {
        let (sites, inside) = (CallTotals::by_site(shown.watched), boxed(job_tables::SITES, "", bottom, buffer));
        let selected = dashboard.list(job_tables::totals(&shown.time, &sites), inside, buffer);
        dashboard.targets.selected = selected.map(|site| Subject::Site(site.place.clone()));
    }
}

fn draw_losses(Shown { watched, time, job, .. }: &Shown, area: Rect, buffer: &mut Buffer) {
    let lost = LostTime::of(watched);
    let inside = boxed("Where the run time goes", if lost.is_some() { "efficiency" } else { "" }, area, buffer);
    let line = |name: &str, share: f64, hue: usize, [time, aside]: [String; 2]| {
        let style = Style::new().fg(SERIES[hue].0);
        let label = [Span::styled(format!("{name:<15}"), style), Span::raw(format!("{time:>8} "))];
        let bar = bar(share, usize::from(inside.width).saturating_sub(30), style);
        label.into_iter().chain(bar).chain([Span::styled(format!("{aside:>6}"), MUTED)]).collect::<Line>()
    };
    let mut all: Vec<Line> = match &lost {
        Some(lost) => {
            let parts = job_tables::losses(lost).rows.into_iter().zip([2, 1, 3, 0]);
            let part = |((name, time, efficiency), hue): (job_tables::Loss, usize)| {
                line(
                    name.trim_end_matches(" of the mean rank"),
                    time / lost.run_time,
                    hue,
                    [Nanos(time as u64).to_string(), percent(efficiency)],
                )
            };
            parts.map(part).collect()
        }
        None => [
            ("collectives", time.collectives, 0),
            ("  only waiting", time.share_of(time.waiting), 0),
            ("point-to-point", time.point_to_point, 1),
            (job_tables::outside(watched), time.outside_calls(), 2),
        ]
        .map(|(name, share, hue)| line(name, share, hue, [percent(share), String::new()]))
        .into(),
    };
    let sentence = hanging(&Span::raw(""), &job::sentence(watched, time, job), MUTED, inside.width);
    if all.len() + sentence.len() <= inside.height.into() {
        all.extend(sentence);
    }
    lines(all, inside, buffer);
}
