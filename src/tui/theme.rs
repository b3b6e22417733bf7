//! Colours by role, chosen to read on dark and light backgrounds alike, and their fallbacks.

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};

use crate::model::Severity;
use crate::palette;
use crate::text::ascii_twin;
use crate::views::Tone;

pub const fn rgb([red, green, blue]: [u8; 3]) -> Color {
    Color::Rgb(red, green, blue)
}

const fn hue(index: usize, marker: char) -> (Color, char) {
    (rgb(palette::SERIES[index]), marker)
}

pub const SERIES: [(Color, char); 7] =
    [hue(0, '●'), hue(1, '■'), hue(2, '▲'), hue(3, '◆'), hue(4, '▼'), hue(5, '★'), hue(6, '×')];
const BLUE: Color = SERIES[0].0;
const ORANGE: Color = SERIES[1].0;
const GREEN: Color = SERIES[2].0;
const VERMILION: Color = SERIES[4].0;

pub const PLAIN: Style = Style::new().fg(Color::Reset);
pub const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);
pub const MUTED: Style = Style::new().fg(Color::Rgb(0x84, 0x88, 0x90));
pub const FRAME: Style = Style::new().fg(Color::Rgb(0x6c, 0x72, 0x7c));
pub const ACCENT: Style = Style::new().fg(BLUE).add_modifier(Modifier::BOLD);
pub const GOOD: Style = Style::new().fg(GREEN);
pub const SELECTED: Style = Style::new().add_modifier(Modifier::REVERSED);

/// Each severity has its own mark, so that colour is never the only sign.
pub fn severity(severity: Severity) -> (Style, &'static str) {
    match severity {
        Severity::Info => (Style::new().fg(BLUE), "i"),
        Severity::Warning => (STRONG.fg(ORANGE), "!"),
        Severity::Error => (STRONG.fg(VERMILION), "✗"),
    }
}

pub fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Strong => STRONG,
        Tone::Muted => MUTED,
        Tone::Good => GOOD,
        Tone::Trouble(level) => severity(level).0,
        Tone::Series(hue) => Style::new().fg(SERIES[hue].0),
    }
}

pub fn series_name(label: &str, (color, marker): (Color, char), is_selected: bool) -> Line<'static> {
    let pointer = if is_selected { "›" } else { " " };
    Line::from(vec![
        Span::styled(format!("{pointer}{marker} "), Style::new().fg(color)),
        Span::styled(label.to_owned(), if is_selected { STRONG } else { PLAIN }),
    ])
}

/// Viridis, from 0 to 1.
pub fn magnitude(level: f64) -> Color {
    rgb(palette::magnitude(level))
}

/// The monochrome twin of `magnitude`.
pub fn shade(level: f64) -> char {
    ['░', '▒', '▓', '█'][((level.clamp(0.0, 1.0) * 4.0) as usize).min(3)]
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    Monochrome,
    Indexed,
    Full,
}

/// The colours and characters that the terminal can show.
#[derive(Clone, Copy)]
pub struct Theme {
    depth: Depth,
    ascii: bool,
}

impl Theme {
    #[cfg(test)]
    pub const FULL_COLOR: Self = Self { depth: Depth::Full, ascii: false };

    pub fn from_environment(ascii: bool) -> Self {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let depth = match variable("COLORTERM").as_str() {
            _ if !variable("NO_COLOR").is_empty() => Depth::Monochrome,
            "truecolor" | "24bit" => Depth::Full,
            _ => Depth::Indexed,
        };
        Self { depth, ascii }
    }

    /// Whether heat maps can use coloured half blocks, rather than one shade to a cell.
    pub fn has_pixels(self) -> bool {
        self.depth != Depth::Monochrome && !self.ascii
    }

    /// Everything is drawn in full colour and Unicode, then brought down to what the terminal has.
    pub fn adapt(self, buffer: &mut Buffer) {
        let adapt = |color| match (self.depth, color) {
            (Depth::Monochrome, _) => Color::Reset,
            (Depth::Indexed, Color::Rgb(red, green, blue)) => {
                Color::Indexed(anstyle_lossy::rgb_to_xterm(anstyle::RgbColor(red, green, blue)).0)
            }
            _ => color,
        };
        let mut known = std::collections::HashMap::new();
        for cell in &mut buffer.content {
            for color in [&mut cell.fg, &mut cell.bg] {
                if *color != Color::Reset {
                    *color = *known.entry(*color).or_insert_with(|| adapt(*color));
                }
            }
            if self.ascii && !cell.symbol().is_ascii() {
                let twin = cell.symbol().chars().next().map_or(' ', ascii_twin);
                cell.set_char(twin);
            }
        }
    }
}
