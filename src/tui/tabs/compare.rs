//! Two series of the selected workload against each other.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget, Wrap};

use super::{is_roomy, ranking};
use crate::analysis::{Analysis, Comparison, SizeResult, Sweep, differences, scaling};
use crate::model::Severity;
use crate::tui::state::{Dashboard, Selection};
use crate::tui::theme::{self, MUTED, SERIES, STRONG};
use crate::tui::widgets::axis::Axis;
use crate::tui::widgets::plot::{Plot, Point, Trace};
use crate::tui::widgets::{as_lines, boxed, explain, grid};
use crate::units::three_digits;
use crate::views::{self, Block};

/// The selected series against its `turn`th rival, the most alike first. The older of the two is the base.
pub fn comparison(analysis: &Analysis, selection: &Selection, turn: usize) -> Option<Comparison> {
    let (own, all) = (selection.series, &selection.panel.series);
    let mut rivals: Vec<usize> = (0..all.len()).filter(|&index| index != selection.series_index).collect();
    // NCCL is compared with the best of the rest first.
    if own.first().key.backend.is_nccl() {
        let peak = |index: usize| all[index].peak().map_or(0.0, |(rate, _)| rate.0);
        rivals.sort_by(|&a, &b| peak(b).total_cmp(&peak(a)));
    }
    rivals.sort_by_key(|&index| {
        (
            all[index].first().key.split() != own.first().key.split() && all[index].source == own.source,
            all[index].first().key.backend != own.first().key.backend,
            all[index].first().key.memory != own.first().key.memory,
            all[index].first().key.variant != own.first().key.variant,
        )
    });
    let rival = *rivals.get(turn % rivals.len().max(1))?;
    let age = |index: usize| {
        (!analysis.sources[all[index].source].is_baseline, all[index].first().key.backend.is_nccl(), index)
    };
    let (base, candidate) =
        if age(rival) < age(selection.series_index) { (&all[rival], own) } else { (own, &all[rival]) };
    let (base, candidate) = (Sweep::of(base), Sweep::of(candidate));
    let tests = base.sizes_shared_with(&candidate).count();
    (tests > 0).then(|| Comparison::new(base, candidate, tests))
}

pub fn draw(dashboard: &Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let selection = dashboard.selection(analysis);
    let comparison = selection.as_ref().and_then(|selection| comparison(analysis, selection, dashboard.rival));
    let ranking = selection.as_ref().and_then(|selection| ranking::of(analysis, selection));
    // With more than two on the chart, their ranking comes first.
    let views = 2 + usize::from(ranking.is_some());
    if let Some((ranking, selection)) = ranking.zip(selection.as_ref()).filter(|_| dashboard.mode.is_multiple_of(views))
    {
        return ranking::draw(&ranking, selection, area, buffer);
    }
    if dashboard.mode % views == views - 1 || comparison.is_none() {
        return draw_context(analysis, comparison.as_ref(), area, buffer);
    }
    let Some((comparison, selection)) = comparison.zip(selection) else { return };
    let warning = theme::severity(Severity::Warning).0;
    let mut said = vec![Line::styled(comparison.sentence(), STRONG)];
    said.extend(
        comparison
            .cautions()
            .into_iter()
            .map(|caution| Line::styled(caution.text, if caution.is_unfair { warning } else { MUTED })),
    );
    let rows: usize =
        said.iter().map(|line| line.width().div_ceil(usize::from(area.width).saturating_sub(10).max(1))).sum();
    let [top, bottom] =
        Layout::vertical([Constraint::Length((rows as u16 + 2).min(area.height / 3 + 1)), Constraint::Fill(1)])
            .areas(area);
    Paragraph::new(said).wrap(Wrap { trim: true }).render(boxed(&comparison.title(), "", top, buffer), buffer);
    let [chart, table] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(if is_roomy(area) { 68 } else { 41 })])
            .areas(bottom);
    draw_ratios(
        &comparison,
        &selection,
        boxed(&format!("time of {} over {}", comparison.candidate.label, comparison.base.label), "", chart, buffer),
        buffer,
    );

    let selected = comparison.results.iter().position(|result| result.bytes == selection.size);
    let inside = boxed(&format!("{} by size", comparison.candidate.label), "", table, buffer);
    grid::show(&views::comparison::by_size(&comparison), selected, inside, buffer);
}

fn draw_ratios(comparison: &Comparison, selection: &Selection, area: Rect, buffer: &mut Buffer) {
    let point = |result: &SizeResult| Point {
        x: result.bytes.0 as f64,
        y: result.ratio.log2(),
        spread: result.interval.filter(|_| result.bytes == selection.size).map(|(low, high)| (low.log2(), high.log2())),
    };
    let points: Vec<Point> = comparison.results.iter().map(point).collect();
    let reach = points.iter().map(|point| point.y.abs()).fold(1.0, f64::max).ceil();
    let (first, last) = (comparison.results[0].bytes, comparison.results[comparison.results.len() - 1].bytes);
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

fn draw_context(analysis: &Analysis, comparison: Option<&Comparison>, area: Rect, buffer: &mut Buffer) {
    let mut blocks = Vec::new();
    if let Some(comparison) = comparison {
        blocks.extend(views::comparison::sides(comparison));
        let [base, candidate] = [&comparison.base, &comparison.candidate].map(|sweep| {
            analysis.sources[sweep.series.source].profile.launches_of(sweep.example().key.variant.as_deref())
        });
        let changes = differences(&base, &candidate);
        blocks
            .extend(changes.is_empty().then(|| Block::Heading("Nothing recorded differs between the two runs".into())));
        blocks.extend(views::comparison::differences(&changes));
    }
    blocks.extend(views::comparison::scaling(&scaling(analysis)));
    let lines = as_lines(&blocks);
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
