//! The `ring` backend's ring, with its slowest hop marked.

use std::cmp::Reverse;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use crate::analysis::Analysis;
use crate::model::{CaseInLaunch, Phase, Severity};
use crate::text::printable;
use crate::tui::state::Dashboard;
use crate::tui::theme::{self, ACCENT, FRAME, MUTED, PLAIN};
use crate::tui::widgets::grid::{self, cell, numbers, text, words};
use crate::tui::widgets::{boxed, boxed_in, explain, lines};
use crate::units::Nanos;

const STOP_WIDTH: u16 = 24;

/// The ring's case nearest to the selected one.
fn chosen<'a>(dashboard: &Dashboard, analysis: &'a Analysis) -> Option<CaseInLaunch<'a>> {
    let wanted = dashboard
        .selection(analysis)
        .map(|selection| (selection.panel.workload, dashboard.size.unwrap_or(selection.series.largest().key.bytes)))?;
    let source = &analysis.sources[0];
    let measured = source.profile.cases.iter().filter_map(|case| source.per_rank(case));
    // Several groups make several rings.
    measured.filter(|found| found.times.phase(Phase::Hop).is_some() && found.times.group_ns.is_empty()).min_by_key(
        |CaseInLaunch { case, .. }| {
            (case.key.workload != wanted.0, case.key.bytes.0.abs_diff(wanted.1.0), Reverse(case.run))
        },
    )
}

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let Some((found, hops)) =
        chosen(dashboard, analysis).and_then(|found| Some((found, found.times.phase(Phase::Hop)?)))
    else {
        return explain(
            "No hop has been timed. Run all-reduce or all-gather on the ring backend, with two ranks or more.",
            boxed("Ring", "", area, buffer),
            buffer,
        );
    };
    let (job, order) = (&found.launch.job, found.in_host_order());
    // A hop is known by the position of the rank that it reaches.
    let mut slowest_first: Vec<usize> = (0..order.len()).collect();
    slowest_first.sort_unstable_by_key(|&position| (Reverse(hops[order[position]]), position));
    let [picture, list] = Layout::vertical([Constraint::Length(9), Constraint::Fill(1)]).areas(area);
    draw_loop(found, &order, hops, &slowest_first, boxed(&found.case.key.label(), "", picture, buffer), buffer);

    let end = |index: usize| text(printable(&job.rank_label(found.members[index])));
    let columns =
        [words("from", 16), words("to", 16), numbers("hop", 7), numbers("mean round", 7), numbers("slowest round", 7)];
    let row = |index: usize| {
        let (from, to) = (order[(slowest_first[index] + order.len() - 1) % order.len()], order[slowest_first[index]]);
        let phase = |phase| cell(found.times.phase(phase).map(|times| times[to]));
        vec![end(from), end(to), text(hops[to]), phase(Phase::Round), phase(Phase::SlowestRound)]
    };
    let inside = boxed("Hops, slowest first", "a hop is a call's first transfer", list, buffer);
    dashboard.targets.list =
        Some(grid::draw(&columns, order.len(), Some(dashboard.row(order.len())), row, inside, buffer));
}

/// Clockwise round a box. Where not all ranks fit, the slowest hops are drawn and the ranks between them share a stop.
fn draw_loop(
    found: CaseInLaunch,
    order: &[usize],
    hops: &[Nanos],
    slowest_first: &[usize],
    area: Rect,
    buffer: &mut Buffer,
) {
    let per_side = usize::from(area.width.saturating_sub(4) / STOP_WIDTH).min(order.len().div_ceil(2));
    if per_side == 0 || area.height < 7 {
        return;
    }
    let mut starts: Vec<usize> = slowest_first.iter().copied().take(2 * per_side).collect();
    starts.sort_unstable();
    let track = Rect::new(area.x, area.y + 1, per_side as u16 * STOP_WIDTH + 4, 5);
    boxed_in(FRAME, "", "", track, buffer);
    for (stop, &start) in starts.iter().enumerate() {
        let (first, last) = (order[start], order[(starts[(stop + 1) % starts.len()] + order.len() - 1) % order.len()]);
        let is_top = stop < per_side;
        let (column, y) = if is_top { (stop, track.top()) } else { (2 * per_side - 1 - stop, track.bottom() - 1) };
        let slot = Rect::new(track.x + 2 + column as u16 * STOP_WIDTH, y, STOP_WIDTH, 1);
        let is_slowest = start == slowest_first[0];
        let style = if is_slowest { theme::severity(Severity::Warning).0 } else { PLAIN };
        let hop =
            Span::styled(if is_top { format!(" {} → ", hops[first]) } else { format!(" ← {} ", hops[first]) }, style);
        let (job, first, last) = (&found.launch.job, found.members[first], found.members[last]);
        let ranks =
            Span::styled(if first == last { format!("[rank {first}]") } else { format!("[{first}…{last}]") }, ACCENT);
        let hosts = if job.ranks[first].host == job.ranks[last].host {
            printable(job.host_name(first).unwrap_or_default())
        } else {
            "several hosts".into()
        };
        let align = |line: Line<'static>| if is_top { line } else { line.right_aligned() };
        let other = |line: Line<'static>| if is_top { line.right_aligned() } else { line };
        lines([align(Line::from(if is_top { vec![hop, ranks] } else { vec![ranks, hop] }))], slot, buffer);
        let (outside, within) = if is_top { (y - 1, y + 1) } else { (y + 1, y - 1) };
        lines(
            [other(Line::from(Span::styled(format!("    {hosts}    "), MUTED)))],
            Rect { y: outside, ..slot },
            buffer,
        );
        lines(
            is_slowest.then(|| {
                align(Line::from(Span::styled(if is_top { " ▲ slowest hop " } else { " slowest hop ▼ " }, style)))
            }),
            Rect { y: within, ..slot },
            buffer,
        );
    }
}
