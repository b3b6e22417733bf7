//! Where each rank is in its code.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::analysis::Analysis;
use crate::model::ThreadState;
use crate::text::printable;
use crate::tui::state::Dashboard;
use crate::tui::theme::{ACCENT, MUTED, PLAIN, STRONG};
use crate::tui::widgets::{boxed, explain, lines};
use crate::views::stacks::sentence;

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let (launch, inside) = (analysis.launch(), boxed("Stacks", "the odd ranks first", area, buffer));
    if launch.stacks.is_empty() {
        return explain(
            "There are stacks while a job runs, and after one that did not run to its end.",
            inside,
            buffer,
        );
    }
    let (first, mut text) = (dashboard.row(launch.stacks.len()), Vec::new());
    for group in launch.stacks[first..].iter().take(inside.height.into()) {
        let style = if group.stack.state == ThreadState::Waiting { STRONG } else { ACCENT };
        let words = printable(&sentence(group, &launch.job));
        text.extend(
            textwrap::wrap(&words, usize::from(inside.width).max(1))
                .into_iter()
                .map(|piece| Line::styled(piece.into_owned(), style)),
        );
        for frame in &group.stack.frames {
            let style = if group.stack.site.as_ref() == Some(frame) { PLAIN } else { MUTED };
            text.push(Line::styled(format!("    {}", printable(frame)), style));
        }
        text.push(Line::default());
    }
    lines(text, inside, buffer);
}
