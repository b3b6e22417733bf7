//! Two series of the selected workload against each other.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};

use super::is_roomy;
use crate::analysis::{Duel, Outcome, Study, Sweep, Verdict, differences, scaling};
use crate::model::Severity;
use crate::text::joined;
use crate::tui::state::{Dashboard, Selection};
use crate::tui::theme::{self, MUTED, PLAIN, SERIES, STRONG};
use crate::tui::widgets::axis::Axis;
use crate::tui::widgets::grid::{self, cell, numbers, text, words};
use crate::tui::widgets::plot::{Plot, Point, Trace};
use crate::tui::widgets::{boxed, explain};
use crate::units::three_digits;

/// The selected series against its `turn`th rival, the most alike first. The older of the two is the base.
pub fn duel(study: &Study, selection: &Selection, turn: usize) -> Option<Duel> {
    let (own, all) = (selection.series, &selection.panel.series);
    let mut rivals: Vec<usize> = (0..all.len()).filter(|&index| index != selection.series_index).collect();
    rivals.sort_by_key(|&index| {
        (all[index].first().backend != own.first().backend, all[index].first().memory != own.first().memory)
    });
    let rival = *rivals.get(turn % rivals.len().max(1))?;
    let age =
        |index: usize| (!study.sources[all[index].source].is_baseline, all[index].first().backend == "nccl", index);
    let (base, candidate) =
        if age(rival) < age(selection.series_index) { (&all[rival], own) } else { (own, &all[rival]) };
    let (base, candidate) = (Sweep::of(base), Sweep::of(candidate));
    let tests = base.sizes_shared_with(&candidate).count();
    (tests > 0).then(|| Duel::new(base, candidate, tests))
}

pub fn draw(dashboard: &Dashboard, study: &Study, area: Rect, buffer: &mut Buffer) {
    let selection = dashboard.selection(study);
    let duel = selection.as_ref().and_then(|selection| duel(study, selection, dashboard.rival));
    if dashboard.mode % 2 == 1 || duel.is_none() {
        return draw_context(study, duel.as_ref(), area, buffer);
    }
    let Some((duel, selection)) = duel.zip(selection) else { return };
    let warning = theme::severity(Severity::Warning).0;
    let mut said = vec![Line::styled(duel.sentence(), STRONG)];
    said.extend(
        duel.cautions()
            .into_iter()
            .map(|caution| Line::styled(caution.clone(), if caution.starts_with("Unfair") { warning } else { MUTED })),
    );
    let rows: usize =
        said.iter().map(|line| line.width().div_ceil(usize::from(area.width).saturating_sub(10).max(1))).sum();
    let [top, bottom] =
        Layout::vertical([Constraint::Length((rows as u16 + 2).min(area.height / 3 + 1)), Constraint::Fill(1)])
            .areas(area);
    Paragraph::new(said).wrap(Wrap { trim: true }).render(boxed(&duel.title(), "", top, buffer), buffer);
    let [chart, table] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(if is_roomy(area) { 73 } else { 41 })])
            .areas(bottom);
    draw_ratios(
        &duel,
        &selection,
        boxed(&format!("time of {} over {}", duel.candidate.label, duel.base.label), "", chart, buffer),
        buffer,
    );

    let (has_times, outcomes) = (is_roomy(area), &duel.outcomes);
    let mut columns = vec![numbers("size", 8), numbers("ratio", 6), words("verdict", if has_times { 17 } else { 12 })];
    columns.extend(if has_times {
        vec![numbers("interval", 12), numbers("base", 7), numbers("candidate", 7)]
    } else {
        vec![numbers("base", 7)]
    });
    let row = |index: usize| {
        let outcome = &outcomes[index];
        let style = match outcome.verdict {
            Verdict::Faster => Style::new().fg(SERIES[0].0),
            Verdict::Slower => warning,
            Verdict::Same => PLAIN,
            Verdict::Inconclusive => MUTED,
        };
        let start = [text(outcome.bytes), text(outcome.ratio_text()), Line::styled(outcome.verdict_text(), style)];
        start
            .into_iter()
            .chain(has_times.then(|| cell(outcome.interval_text())))
            .chain([text(outcome.base), text(outcome.candidate)])
            .collect()
    };
    let selected = outcomes.iter().position(|outcome| outcome.bytes == selection.size);
    grid::draw(
        &columns,
        outcomes.len(),
        selected,
        row,
        boxed(&format!("{} by size", duel.candidate.label), "", table, buffer),
        buffer,
    );
}

fn draw_ratios(duel: &Duel, selection: &Selection, area: Rect, buffer: &mut Buffer) {
    let point = |outcome: &Outcome| Point {
        x: outcome.bytes.0 as f64,
        y: outcome.ratio.log2(),
        spread: outcome.interval.map(|(low, high)| (low.log2(), high.log2())),
    };
    let points: Vec<Point> = duel.outcomes.iter().map(point).collect();
    let reach = points.iter().map(|point| point.y.abs()).fold(1.0, f64::max).ceil();
    let (first, last) = (duel.outcomes[0].bytes, duel.outcomes[duel.outcomes.len() - 1].bytes);
    let level = [first, last].map(|size| Point { x: size.0 as f64, y: 0.0, spread: None });
    let traces = vec![
        Trace { points: level.into(), color: MUTED.fg.unwrap_or(Color::Reset), marker: None },
        Trace { points, color: SERIES[0].0, marker: Some('●') },
    ];
    let y = Axis::linear(
        -reach,
        reach,
        if reach > 2.0 && area.height > 12 { 2 * reach as usize } else { 2 }.min(8),
        |power| format!("{} ×", three_digits(power.exp2())),
    );
    Plot {
        x: Axis::sizes(first, last, area.width.saturating_sub(8)),
        y,
        traces,
        cursor: Some(selection.size.0 as f64),
    }
    .draw(area, buffer);
}

fn draw_context(study: &Study, duel: Option<&Duel>, area: Rect, buffer: &mut Buffer) {
    let mut lines = Vec::new();
    if let Some(duel) = duel {
        for sweep in [&duel.base, &duel.candidate] {
            let figures = [
                sweep.series.peak().map(|(rate, size)| format!("peak {rate} at {size}")),
                sweep.series.half_peak().map(|size| format!("half of it at {size}")),
                sweep.series.latency().map(|(time, _)| format!("latency {time}")),
            ];
            lines.push(Line::from(vec![
                Span::styled(format!("{}: ", sweep.label), STRONG),
                Span::raw(joined(figures.into_iter().flatten(), ", ")),
            ]));
        }
        lines.extend(
            duel.crossovers()
                .iter()
                .map(|(low, high)| Line::raw(format!("The lead changes between {low} and {high}."))),
        );
        let [base, candidate] = [&duel.base, &duel.candidate].map(|sweep| &study.sources[sweep.series.source].profile);
        let changes = differences(base, candidate);
        lines.extend([
            Line::default(),
            Line::styled(
                if changes.is_empty() { "Nothing recorded differs between the two runs" } else { "What differed" },
                STRONG,
            ),
        ]);
        lines.extend(changes.into_iter().map(|change| {
            Line::from(vec![
                Span::styled(format!("{}: ", change.what), MUTED),
                Span::raw(format!("{} → {}", change.base, change.candidate)),
            ])
        }));
        lines.push(Line::default());
    }
    let scales = scaling(study);
    lines.extend((!scales.is_empty()).then(|| Line::styled("Scaling", STRONG)));
    lines.extend(scales.iter().map(|scale| {
        let peak = scale
            .peak_gb_s
            .zip(scale.peak_ratio)
            .map(|(rate, ratio)| format!("  peak {rate:>9} ({ratio:.2}×)"))
            .unwrap_or_default();
        let latency = scale.latency_ns.map(|time| format!("  latency {time}")).unwrap_or_default();
        Line::raw(format!("{} on {} {:>6} ranks{peak}{latency}", scale.workload, scale.backend, scale.ranks))
    }));
    let inside = boxed("Compare", "", area, buffer);
    if lines.is_empty() {
        return explain(
            "This workload has nothing to compare with. Run two backends, run again with r, pass --baseline, or view two files.",
            inside,
            buffer,
        );
    }
    Paragraph::new(lines).wrap(Wrap { trim: false }).render(inside, buffer);
}
