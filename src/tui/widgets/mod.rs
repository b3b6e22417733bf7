//! Pieces that several tabs draw.

pub mod axis;

pub mod grid;
pub mod heat;
pub mod line_editor;
pub mod plot;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Paragraph, Widget, Wrap};

use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

use super::theme::{ACCENT, FRAME, MUTED, STRONG};
use crate::text::printable;
use crate::views;

fn block(title: &str, width: u16) -> Block<'static> {
    let title = clipped(
        Line::styled(
            if title.is_empty() { String::new() } else { format!(" {} ", printable(title)) },
            STRONG.fg(ratatui::style::Color::Reset),
        ),
        width.saturating_sub(2),
    );
    Block::bordered().border_type(BorderType::Rounded).border_style(FRAME).padding(Padding::horizontal(1)).title(title)
}

/// Draws a titled box, with an aside at the top right if it fits, and returns its inside.
pub fn boxed(title: &str, aside: &str, area: Rect, buffer: &mut Buffer) -> Rect {
    boxed_in(FRAME, title, aside, area, buffer)
}

pub fn boxed_in(border: Style, title: &str, aside: &str, area: Rect, buffer: &mut Buffer) -> Rect {
    let mut block = block(title, area.width).border_style(border);
    if !aside.is_empty() && title.width() + aside.width() + 7 <= area.width.into() {
        block = block.title(Line::styled(format!(" {} ", printable(aside)), MUTED).right_aligned());
    }
    let inside = block.inner(area);
    block.render(area, buffer);
    inside
}

pub fn popup(title: &str, keys: &str, (width, height): (u16, u16), screen: Rect, buffer: &mut Buffer) -> Rect {
    let area = screen.centered(Constraint::Max(width), Constraint::Max(height));
    let block = block(title, area.width)
        .border_style(ACCENT)
        .title_bottom(Line::styled(format!(" {keys} "), MUTED).right_aligned());
    let inside = block.inner(area);
    Clear.render(area, buffer);
    block.render(area, buffer);
    inside
}

/// An empty panel says why it is empty.
pub fn explain(reason: &str, area: Rect, buffer: &mut Buffer) {
    let top = area.height.saturating_sub(2) / 2;
    let area = Rect { y: area.y + top, height: area.height - top, ..area };
    Paragraph::new(printable(reason)).style(MUTED).centered().wrap(Wrap { trim: true }).render(area, buffer);
}

/// Ends a line that is too long with an ellipsis.
pub fn clipped(line: Line<'_>, width: u16) -> Line<'_> {
    if line.width() <= width.into() {
        return line;
    }
    let mut room = usize::from(width).saturating_sub(1);
    let mut spans = Vec::new();
    for span in &line.spans {
        let (kept, cells) = span.content.unicode_truncate(room);
        room = if kept.len() < span.content.len() { 0 } else { room - cells };
        spans.push(Span::styled(kept.to_owned(), span.style));
    }
    spans.push(Span::styled("…", MUTED));
    Line { spans, ..line }
}

pub fn bar(fraction: f64, width: usize, style: Style) -> [Span<'static>; 2] {
    let filled = (fraction.clamp(0.0, 1.0) * width as f64).round() as usize;
    [Span::styled("■".repeat(filled), style), Span::styled("·".repeat(width - filled), FRAME)]
}

pub fn lines<'a>(lines: impl IntoIterator<Item = Line<'a>>, area: Rect, buffer: &mut Buffer) {
    for (line, row) in lines.into_iter().zip(area.rows()) {
        clipped(line, area.width).render(row, buffer);
    }
}

/// The rows to show so that the selected one is among them. It turns whole pages, so rows do not creep.
pub fn page(selected: usize, rows: usize, height: usize) -> std::ops::Range<usize> {
    let start = (selected / height.max(1) * height).min(rows.saturating_sub(height));
    start..rows.min(start + height)
}

/// Parts of a report, as the text format writes them.
pub fn as_lines(blocks: &[views::Block]) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for block in blocks {
        let (mut text, is_heading) = (Vec::new(), matches!(block, views::Block::Heading(_)));
        crate::report::write_text(std::slice::from_ref(block), &mut text).expect("memory takes any text");
        lines.extend((is_heading && !lines.is_empty()).then(Line::default));
        let style = if is_heading { STRONG } else { Style::new() };
        lines.extend(String::from_utf8_lossy(&text).lines().map(|line| Line::styled(line.to_owned(), style)));
    }
    lines
}
