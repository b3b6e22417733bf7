mod compare;
mod curves;
mod findings;
mod gpus;
mod hosts;
mod job;
mod log;
mod overview;
mod phases;
mod ranking;
mod ranks;
mod topology;
mod trend;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::state::{Dashboard, Tab};
use crate::analysis::Analysis;

/// Drawing also brings the dashboard's row selection within what there is.
pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    match dashboard.tab {
        Tab::Overview => overview::draw(dashboard, analysis, area, buffer),
        Tab::Curves => curves::draw(dashboard, analysis, area, buffer),
        Tab::Ranks => ranks::draw(dashboard, analysis, area, buffer),
        Tab::Topology => topology::draw(dashboard, analysis, area, buffer),
        Tab::Gpus => gpus::draw(dashboard, analysis, area, buffer),
        Tab::Findings => findings::draw(dashboard, analysis, area, buffer),
        Tab::Compare => compare::draw(dashboard, analysis, area, buffer),
        Tab::Log => log::draw(dashboard, analysis, area, buffer),
        Tab::Hosts => hosts::draw(dashboard, analysis, area, buffer),
        Tab::Diagnosis | Tab::Calls | Tab::JobRanks | Tab::Timeline | Tab::Traffic | Tab::Steps => {
            job::draw(dashboard, analysis, area, buffer)
        }
        Tab::Stacks => job::stacks::draw(dashboard, analysis, area, buffer),
        Tab::JobCompare => job::compare::draw(dashboard, analysis, area, buffer),
        Tab::Trend => trend::draw(dashboard, analysis, area, buffer),
    }
}

/// Whether a chart and its detail fit side by side.
fn is_roomy(area: Rect) -> bool {
    area.width >= 120 && area.height >= 28
}
