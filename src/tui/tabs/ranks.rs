//! One case, rank by rank and sample by sample.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Span;

use super::{is_roomy, phases};
use crate::analysis::{Analysis, Metric, RankMetric, RankRanking};
use crate::model::{CaseInLaunch, Profile};
use crate::text::{counted, printable};
use crate::tui::charts;
use crate::tui::state::Dashboard;
use crate::tui::theme::MUTED;
use crate::tui::widgets::grid::{self, cell, numbers, text, words};
use crate::tui::widgets::{boxed, explain, heat, lines};
use crate::units::Rank;

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let selection = dashboard.selection(analysis);
    let Some((selection, (_, case))) = selection.as_ref().and_then(|selection| Some((selection, selection.case()?)))
    else {
        return explain("This series has no case at the selected size.", boxed("Ranks", "", area, buffer), buffer);
    };
    let source = &analysis.sources[selection.series.source];
    let ranked = source
        .per_rank(case)
        .and_then(|found| Some((found, RankRanking::of(found, RankMetric::for_case(found.times, dashboard.mode))?)));
    let Some((found, ranking)) = ranked else {
        let reason = match case.rank_times().next() {
            Some(_) => "This launch has no per-rank times for this case. L shows another launch.",
            None if case.settled => "This source records no per-rank times.",
            None => "This case has not been measured yet.",
        };
        return explain(reason, boxed(&case.key.label(), "", area, buffer), buffer);
    };
    let map_height = if found.members.len() <= usize::from(area.width / 19) { 6 } else { area.height * 2 / 5 };
    let [map, bottom] = Layout::vertical([Constraint::Length(map_height), Constraint::Fill(1)]).areas(area);
    let [list, side] =
        Layout::horizontal([Constraint::Percentage(if is_roomy(area) { 52 } else { 62 }), Constraint::Fill(1)])
            .areas(bottom);
    let [histogram, series] = Layout::vertical([Constraint::Fill(2), Constraint::Fill(3)]).areas(side);
    let list = draw_groups(found, list, buffer);
    draw_map(dashboard, found, &ranking, map, buffer);
    draw_list(dashboard, &source.profile, found, &ranking, list, buffer);
    let color = charts::styles(selection.panel)[selection.series_index].0;
    let samples = case.samples.map(|samples| format!("{samples} samples")).unwrap_or_default();
    charts::histogram(case, color, boxed("Histogram", &samples, histogram, buffer), buffer);
    let rounds = case.rounds.kept().iter().map(|round| (round.at_ns, round.median_ns));
    charts::over_time(case, Metric::Latency, rounds, color, boxed("Time by round", "", series, buffer), buffer);
}

fn draw_map(dashboard: &Dashboard, found: CaseInLaunch, ranking: &RankRanking, area: Rect, buffer: &mut Buffer) {
    let clock = found.launch.clock_error_ns.map(|error| format!("clocks ±{error}")).unwrap_or_default();
    let inside = boxed(&format!("{} · {}", ranking.metric, found.case.key.label()), &clock, area, buffer);
    let [map, legend] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(inside);
    let by_host = found.in_host_order();
    let levels: Vec<f64> = by_host.iter().map(|&rank| ranking.level(rank)).collect();
    let name = |index: usize| format!("{}: {}", found.members[by_host[index]], ranking.values[by_host[index]]);
    let per_tile = heat::tiles(dashboard.theme, &levels, name, map, buffer);
    let mut line = heat::legend(dashboard.theme, &format!("median {}", ranking.median), &ranking.top.to_string());
    let binning = if per_tile > 1 { format!("worst of each {per_tile} ranks, ") } else { String::new() };
    line.push_span(Span::styled(format!(" · {binning}in host order"), MUTED));
    lines([line], legend, buffer);
}

/// Each group's own time, where several ran at once. Returns what is left of the area.
fn draw_groups(found: CaseInLaunch, area: Rect, buffer: &mut Buffer) -> Rect {
    let groups = found.group_times();
    let Some(&(_, fastest)) = groups.last() else { return area };
    let height = (groups.len() + 3).min(usize::from(area.height) / 2) as u16;
    let [own, rest] = Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area);
    let inside = boxed("Groups, slowest first", &counted(groups.len(), "group"), own, buffer);
    let columns =
        [numbers("time", 7), numbers("over best", 9), words("members", usize::from(inside.width).saturating_sub(21))];
    let row = |index: usize| {
        let (members, time) = groups[index];
        vec![
            text(time),
            text(format!("{:.2}x", time.ratio_to(fastest))),
            text(printable(&found.launch.job.locate(members))),
        ]
    };
    grid::draw(&columns, groups.len(), None, row, inside, buffer);
    rest
}

fn draw_list(
    dashboard: &mut Dashboard,
    profile: &Profile,
    found: CaseInLaunch,
    ranking: &RankRanking,
    area: Rect,
    buffer: &mut Buffer,
) {
    let CaseInLaunch { launch, times, members, .. } = found;
    let host = |rank: Rank| launch.job.host_name(members[rank]).unwrap_or("-");
    let mut ranks = ranking.worst_first();
    if !dashboard.filter.value().is_empty() {
        ranks.retain(|&rank| dashboard.filter.value() == members[rank].to_string() || dashboard.matches(host(rank)));
    }
    let split = times
        .wait_ns
        .zip(times.transfer_ns)
        .map(|(wait, transfer)| format!("wait {wait} + transfer {transfer}"))
        .unwrap_or_default();
    let inside = boxed(
        "Worst first",
        if dashboard.filter.value().is_empty() { &split } else { dashboard.filter.value() },
        area,
        buffer,
    );
    if dashboard.mode == 0 && phases::stack(found).is_some() {
        return phases::draw(profile, found, &ranks, dashboard.row(ranks.len()), inside, buffer);
    }
    let host_width =
        launch.job.hosts.iter().map(|host| host.name.len()).max().unwrap_or(0).min(usize::from(inside.width) / 5);
    let columns = [
        numbers("rank", 5),
        words("host", host_width),
        numbers("late", 7),
        numbers("last", 4),
        numbers("time", 7),
        numbers("max", 7),
        numbers("cpu", 4),
    ];
    let cpu = &launch.telemetry.busy_cpu_percent;
    let row = |index: usize| {
        let rank = ranks[index];
        let (last, cpu) =
            (format!("{}%", times.last_percent[rank]), cpu.get(members[rank]).map(|percent| format!("{percent}%")));
        vec![
            text(members[rank]),
            text(printable(host(rank))),
            text(times.late_ns[rank]),
            text(last),
            text(times.median_ns[rank]),
            text(times.max_ns[rank]),
            cell(cpu),
        ]
    };
    dashboard.targets.list =
        Some(grid::draw(&columns, ranks.len(), Some(dashboard.row(ranks.len())), row, inside, buffer));
}
