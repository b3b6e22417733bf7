//! Hosts, their NUMA nodes and their ranks.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::analysis::{HostGroup, Study};
use crate::model::Profile;
use crate::text::{abridged, counted, printable, ranges};
use crate::tui::state::Dashboard;
use crate::tui::theme::{ACCENT, FRAME, GOOD, MUTED, STRONG};
use crate::tui::widgets::{bar, boxed, explain, lines, page};
use crate::units::Rank;

fn rank_line(profile: &Profile, rank: Rank, width: u16) -> Line<'static> {
    let cpu = profile.telemetry.busy_cpu_percent.get(rank).copied();
    let mut spans = vec![Span::styled(" ", FRAME), Span::styled(format!("rank {rank:<2} "), ACCENT)];
    spans.extend(bar(f64::from(cpu.unwrap_or(0)) / 100.0, if width > 30 { 10 } else { 5 }, GOOD));
    spans.push(Span::raw(cpu.map_or("    -".into(), |cpu| format!("{cpu:>4}%"))));
    spans.extend(
        (width > 30).then(|| Span::styled(format!(" cores {}", ranges(&profile.job.ranks[rank].cores)), MUTED)),
    );
    Line::from(spans)
}

fn group_lines(profile: &Profile, group: &HostGroup, width: u16) -> Vec<Line<'static>> {
    let names: Vec<&str> = group.hosts.iter().map(|(host, _)| profile.job.hosts[*host].name.as_str()).collect();
    let (host, ranks) = (&profile.job.hosts[group.hosts[0].0], &group.hosts[0].1);
    let mut lines = vec![Line::styled(printable(&abridged(&names)), STRONG)];
    lines.extend(host.cpu_model.as_deref().map(|model| Line::styled(printable(model), MUTED)));
    for nodes in ranks.chunk_by(|&a, &b| profile.job.ranks[a].numa_nodes == profile.job.ranks[b].numa_nodes) {
        lines.push(Line::raw(format!("NUMA {}", ranges(&profile.job.ranks[nodes[0]].numa_nodes))));
        lines.extend(nodes.iter().map(|&rank| rank_line(profile, rank, width)));
    }
    lines
}

fn all_lines(study: &Study, width: u16) -> Vec<Line<'static>> {
    study.host_groups.iter().flat_map(|group| group_lines(study.subject(), group, width)).collect()
}

pub fn draw_brief(study: &Study, area: Rect, buffer: &mut Buffer) {
    let inside = boxed("Topology", "CPU use", area, buffer);
    lines(all_lines(study, inside.width), inside, buffer);
}

pub fn draw(dashboard: &mut Dashboard, study: &Study, area: Rect, buffer: &mut Buffer) {
    let inside = boxed("Topology", &counted(study.subject().job.hosts.len(), "host"), area, buffer);
    let all = all_lines(study, inside.width);
    if all.is_empty() {
        return explain("No hosts are known.", inside, buffer);
    }
    let shown = page(dashboard.row(all.len()), all.len(), inside.height.into());
    lines(all[shown].iter().cloned(), inside, buffer);
}
