//! Two jobs' run times, and where their difference went.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::widgets::{Paragraph, Widget, Wrap};

use crate::analysis::{Analysis, ComparisonSet, Sides};
use crate::tui::state::Dashboard;
use crate::tui::widgets::{as_lines, boxed, explain};
use crate::views::comparison::document;

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let inside = boxed("Compare", "", area, buffer);
    match ComparisonSet::of(analysis, &Sides::Usual) {
        Ok(compared) => {
            let mut lines = as_lines(&document(&compared, None));
            let shown = lines.split_off(dashboard.row(lines.len()));
            Paragraph::new(shown).wrap(Wrap { trim: false }).render(inside, buffer);
        }
        Err(reason) => explain(&reason, inside, buffer),
    }
}
