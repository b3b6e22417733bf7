//! Heat maps. Levels run from 0 to 1, and a higher one is never hidden by a lower.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use crate::tui::Theme;
use crate::tui::theme::{MUTED, magnitude, shade};

/// The pixels that an area has: two to a cell with coloured half blocks, otherwise one.
pub fn resolution(theme: Theme, area: Rect) -> (usize, usize) {
    (area.width.into(), usize::from(area.height) * if theme.has_pixels() { 2 } else { 1 })
}

pub fn paint(theme: Theme, level_at: impl Fn(usize, usize) -> Option<f64>, area: Rect, buffer: &mut Buffer) {
    paint_colors(theme, |x, y| level_at(x, y).map(|level| (magnitude(level), shade(level))), area, buffer);
}

/// Each pixel has a colour, and a shade for a terminal without those.
pub fn paint_colors(
    theme: Theme,
    pixel: impl Fn(usize, usize) -> Option<(Color, char)>,
    area: Rect,
    buffer: &mut Buffer,
) {
    for position in area.positions() {
        let (x, y) = (usize::from(position.x - area.x), usize::from(position.y - area.y));
        let cell = &mut buffer[position];
        if !theme.has_pixels() {
            if let Some((color, shade)) = pixel(x, y) {
                cell.set_char(shade).set_fg(color);
            }
            continue;
        }
        match (pixel(x, 2 * y).unzip().0, pixel(x, 2 * y + 1).unzip().0) {
            (Some(top), bottom) => _ = cell.set_char('▀').set_fg(top).set_bg(bottom.unwrap_or(Color::Reset)),
            (None, Some(bottom)) => _ = cell.set_char('▄').set_fg(bottom),
            (None, None) => {}
        }
    }
}

/// Writes on a tile of the given level, in whichever of black and white reads on it.
pub fn label(theme: Theme, text: &str, level: f64, tile: Rect, buffer: &mut Buffer) {
    let ink = if level > 0.5 { Color::Rgb(0, 0, 0) } else { Color::Rgb(255, 255, 255) };
    let style = if theme.has_pixels() { Style::new().fg(ink).bg(magnitude(level)) } else { Style::reset() };
    let width = text.width() as u16;
    if width <= tile.width && !tile.is_empty() {
        buffer.set_string(tile.x + (tile.width - width) / 2, tile.y + (tile.height - 1) / 2, text, style);
    }
}

/// A tile for each item, row after row: labelled where there is room, and binned where there is too little.
/// Returns how many items share a tile.
pub fn tiles(theme: Theme, levels: &[f64], name: impl Fn(usize) -> String, area: Rect, buffer: &mut Buffer) -> usize {
    let fits = |&(width, height): &(u16, u16)| {
        usize::from((area.width + 1) / (width + 1)) * usize::from((area.height + 1) / (height + 1)) >= levels.len()
    };
    if let Some((width, height)) = [(17, 3), (15, 1), (5, 1)].into_iter().find(fits) {
        let across = usize::from((area.width + 1) / (width + 1));
        for (index, &level) in levels.iter().enumerate() {
            let tile = Rect::new(
                area.x + (index % across) as u16 * (width + 1),
                area.y + (index / across) as u16 * (height + 1),
                width,
                height,
            );
            paint(theme, |_, _| Some(level), tile, buffer);
            let name = name(index);
            let short = name.split(':').next().unwrap_or_default();
            label(theme, if name.width() <= width.into() { &name } else { short }, level, tile, buffer);
        }
        return 1;
    }
    let (width, height) = resolution(theme, area);
    let side = (1..=4).rev().find(|side| (width / side) * (height / side) >= levels.len()).unwrap_or(1);
    let per_tile = levels.len().div_ceil((width * height).max(1));
    let worst: Vec<f64> = levels.chunks(per_tile.max(1)).map(|bin| bin.iter().copied().fold(0.0, f64::max)).collect();
    let across = width / side;
    paint(theme, |x, y| worst.get(y / side * across + x / side).copied().filter(|_| x / side < across), area, buffer);
    per_tile
}

pub fn legend(theme: Theme, low: &str, high: &str) -> Line<'static> {
    let swatch = |step: u32| {
        let level = f64::from(step) / 11.0;
        Span::styled(if theme.has_pixels() { '█' } else { shade(level) }.to_string(), Style::new().fg(magnitude(level)))
    };
    let mut spans = vec![Span::styled(format!("{low} "), MUTED)];
    spans.extend((0..12).map(swatch));
    spans.push(Span::styled(format!(" {high}"), MUTED));
    Line::from(spans)
}
