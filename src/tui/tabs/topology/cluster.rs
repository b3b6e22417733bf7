//! Every kind of host as a box on the network. Identical hosts share one.

use std::collections::BTreeSet;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use super::cards::{Card, CardGrid};
use super::host::devices_by_node;
use super::parts::{gpu_fabric, group_style, group_title, link_map, rank_meter, speed_span, speed_style};
use crate::analysis::{Analysis, HostGroup, Speed};
use crate::model::{Job, Memory, NicKind, Severity};
use crate::text::{counted, joined, numbered, printable, ranges};
use crate::tui::theme::{self, ACCENT, FRAME, GOOD, MUTED, PLAIN};
use crate::tui::widgets::lines;

/// Up to this many ranks of a NUMA node get a line each.
const LISTED_RANKS: usize = 4;

/// Returns what is left of the area.
pub fn draw(analysis: &Analysis, selected: usize, area: Rect, buffer: &mut Buffer) -> Rect {
    let body = Rect { height: area.height.saturating_sub(1), ..area };
    let bus = (analysis.launch().job.hosts.len() > 1).then_some("network");
    let grid = CardGrid { bus, count: analysis.host_groups.len(), selected, least_width: 40 };
    let height = grid.draw(|index| card(analysis, &analysis.host_groups[index], index == selected), body, buffer);
    let [_, legend, rest] =
        Layout::vertical([Constraint::Length(height), Constraint::Length(1), Constraint::Fill(1)]).areas(area);
    let (slow, very_slow) = (theme::severity(Severity::Warning).0, theme::severity(Severity::Error).0);
    let key = [
        ("━ like its peers ", GOOD),
        ("━ under 2/3 of them! ", slow),
        ("━ under 1/3! ", very_slow),
        ("━ not measured", FRAME),
    ];
    lines(
        [std::iter::once(Span::styled(" links: ", MUTED))
            .chain(key.map(|(text, style)| Span::styled(text, style)))
            .collect()],
        legend,
        buffer,
    );
    rest
}

/// The slowest of the group's hosts, sending and receiving.
pub fn network_speeds<'a>(analysis: &'a Analysis, group: &HostGroup) -> [Option<&'a Speed>; 2] {
    let Some(map) = link_map(analysis, Memory::Host).or(link_map(analysis, Memory::Gpu)) else { return [None; 2] };
    [&map.sending, &map.receiving].map(|by_host| {
        group.hosts.iter().filter_map(|(host, _)| by_host.get(host)).max_by(|a, b| a.slowness.total_cmp(&b.slowness))
    })
}

/// Such as `NVLink domain 2: 72 GPUs, 18 hosts`, where NVLink joins this host to others.
fn nvlink_domain(job: &Job, host: usize) -> Option<String> {
    let own = job.gpus[job.gpus_of(host)].first()?.nvlink_domain.as_ref()?;
    let members = || job.gpus.iter().filter(|gpu| gpu.nvlink_domain.as_ref() == Some(own));
    let earlier = job.gpus.iter().filter_map(|gpu| gpu.nvlink_domain.as_ref()).take_while(|&domain| domain != own);
    let hosts: BTreeSet<usize> = members().map(|gpu| gpu.host).collect();
    let number = earlier.collect::<BTreeSet<_>>().len() + 1;
    Some(format!("NVLink domain {number}: {}, {}", counted(members().count(), "GPU"), counted(hosts.len(), "host")))
}

fn card(analysis: &Analysis, group: &HostGroup, is_selected: bool) -> Card {
    let (launch, (index, ranks)) = (analysis.launch(), &group.hosts[0]);
    let (job, host) = (&launch.job, &launch.job.hosts[*index]);
    let sockets = host.sockets.map(|sockets| format!("{sockets}× ")).unwrap_or_default();
    let mut lines =
        vec![Line::styled(printable(&format!("{sockets}{}", host.cpu_model.as_deref().unwrap_or("CPU"))), MUTED)];
    lines.extend(nvlink_domain(job, *index).map(|words| Line::styled(words, ACCENT)));
    for node in devices_by_node(job, *index, ranks) {
        lines.push(Line::from(vec![Span::raw(node.title.clone()), Span::styled(format!("  {}", node.cores), MUTED)]));
        let mut branches: Vec<Vec<Span>> = Vec::new();
        if node.ranks.len() > LISTED_RANKS || !node.gpus.is_empty() {
            branches
                .extend((!node.ranks.is_empty()).then(|| vec![Span::styled(numbered("rank", &node.ranks), ACCENT)]));
        } else {
            branches.extend(node.ranks.iter().map(|&rank| rank_meter(analysis, rank, 8)));
        }
        let likeness = |&gpu: &usize| {
            (
                job.gpus[gpu].nvlinks_up(),
                speed_style(link_map(analysis, Memory::Gpu).and_then(|map| map.gpus.get(&gpu))),
            )
        };
        for alike in node.gpus.chunk_by(|a, b| likeness(a) == likeness(b)) {
            let numbers: Vec<usize> = alike.iter().map(|&gpu| job.gpus[gpu].index).collect();
            branches.push(
                [
                    vec![Span::raw(format!("GPU {}", ranges(&numbers)))],
                    gpu_fabric(analysis, alike[0], &job.gpus[alike[0]]),
                ]
                .concat(),
            );
        }
        for alike in node
            .nics
            .chunk_by(|&a, &b| (host.nics[a].kind, host.nics[a].state()) == (host.nics[b].kind, host.nics[b].state()))
        {
            let nic = &host.nics[alike[0]];
            let name = if alike.len() > 1 { format!("{}×", alike.len()) } else { printable(&nic.name) };
            branches.push(vec![Span::styled(
                format!("{name} {} {}", nic.kind, nic.state()),
                if nic.is_up { PLAIN } else { MUTED },
            )]);
        }
        let last = branches.len().saturating_sub(1);
        let twig = |(order, spans)| {
            Line::from([vec![Span::styled(if order == last { "└ " } else { "├ " }, FRAME)], spans].concat())
        };
        lines.extend(branches.into_iter().enumerate().map(twig));
    }

    let mut kinds: BTreeSet<String> = host
        .nics
        .iter()
        .filter(|nic| nic.is_up && nic.kind != NicKind::Ethernet)
        .map(|nic| nic.kind.to_string())
        .collect();
    kinds.extend(host.nics.iter().find(|nic| nic.is_up && kinds.is_empty()).map(|nic| nic.kind.to_string()));
    let [sending, receiving] = network_speeds(analysis, group);
    let worse = [sending, receiving].into_iter().flatten().max_by(|a, b| a.slowness.total_cmp(&b.slowness));
    let label = Line::from(vec![
        Span::styled(joined(kinds, "+"), MUTED),
        speed_span(" ↑", sending),
        speed_span(" ↓", receiving),
    ]);
    Card {
        title: format!("{}{}", if is_selected { "› " } else { "" }, group_title(launch, group)),
        aside: format!("{}{}", counted(ranks.len(), "rank"), if group.hosts.len() > 1 { " each" } else { "" }),
        border: if is_selected && group.trouble.is_none() { ACCENT } else { group_style(group) },
        stem: (speed_style(worse), label),
        lines,
        focus: 0,
    }
}
