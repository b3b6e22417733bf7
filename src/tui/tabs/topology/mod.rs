//! Where the job runs: a picture to drill into, the measured links, the device matrix and the ring.

mod brief;
mod cards;
mod cluster;
mod host;
mod links;
mod matrix;
mod parts;
mod ring;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

pub use brief::draw as draw_config;
pub use links::draw_map as draw_link_map;

use super::gpus;
use crate::analysis::Analysis;
use crate::tui::state::Dashboard;
use crate::tui::theme::{ACCENT, MUTED};
use crate::tui::widgets::{boxed, explain, lines};

const VIEWS: [&str; 4] = ["picture", "links", "device matrix", "ring"];
const MIN_MAP_HEIGHT: u16 = 8;

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    if analysis.host_groups.is_empty() {
        let reason = if analysis.sources[0].live {
            "Waiting for the ranks to say where they run."
        } else {
            "This source does not say where its ranks ran."
        };
        return explain(reason, boxed("Topology", "", area, buffer), buffer);
    }
    let view = dashboard.mode % VIEWS.len();
    let [strip, body] = Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
    let name = |(index, name): (usize, &&str)| {
        if index == view {
            Span::styled(format!(" ›{name} "), ACCENT)
        } else {
            Span::styled(format!("  {name} "), MUTED)
        }
    };
    lines([VIEWS.iter().enumerate().map(name).collect::<Line>()], strip, buffer);
    if view > 0 {
        dashboard.path.truncate(1);
    }
    match view {
        0 => draw_picture(dashboard, analysis, body, buffer),
        1 => links::draw(dashboard, analysis, body, buffer),
        2 => matrix::draw(dashboard, analysis, body, buffer),
        _ => ring::draw(dashboard, analysis, body, buffer),
    }
}

fn draw_picture(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let selected = dashboard.row_at(0, analysis.host_groups.len());
    let group = &analysis.host_groups[selected];
    let gpus = analysis.launch().job.gpus_of(group.hosts[0].0);
    dashboard.path.truncate(if gpus.is_empty() { 2 } else { 3 });
    match dashboard.path.len() {
        1 => {
            let rest = cluster::draw(analysis, selected, area, buffer);
            if !analysis.link_maps.is_empty() && rest.height >= MIN_MAP_HEIGHT {
                links::draw_map(dashboard, analysis, rest, buffer);
            }
        }
        2 => host::draw(dashboard, analysis, group, area, buffer),
        _ => {
            let gpu = gpus.start + dashboard.row_at(1, gpus.len());
            gpus::draw_detail(dashboard, analysis, gpu, area, buffer);
        }
    }
}
