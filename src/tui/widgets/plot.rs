//! A line plot in braille. ratatui's own chart is linear and misplaces more than three labels.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Style};
use ratatui::widgets::Widget;
use ratatui::widgets::canvas::{Canvas, Context, Line};

use super::axis::Axis;
use crate::tui::theme::{ACCENT, FRAME, MUTED, STRONG};

/// A value, with the ends of its whisker.
pub struct Point {
    pub x: f64,
    pub y: f64,
    pub spread: Option<(f64, f64)>,
}

/// One line of a plot.
pub struct Trace {
    pub points: Vec<Point>,
    pub color: Color,
    pub marker: Option<char>,
}

/// Lines on two axes.
pub struct Plot {
    pub x: Axis,
    pub y: Axis,
    /// A cell has one colour, so the trace that matters most goes last.
    pub traces: Vec<Trace>,
    pub cursor: Option<f64>,
}

impl Trace {
    pub fn through(points: &[(f64, f64)], color: Color, marker: Option<char>) -> Self {
        Self { points: points.iter().map(|&(x, y)| Point { x, y, spread: None }).collect(), color, marker }
    }
}

impl Plot {
    pub fn draw(&self, area: Rect, buffer: &mut Buffer) {
        let margin = self.y.ticks.iter().map(|(_, label)| label.chars().count()).max().unwrap_or(0) as u16 + 1;
        if area.width < margin + 6 || area.height < 3 {
            return;
        }
        let inside = Rect { x: area.x + margin, width: area.width - margin, height: area.height - 2, ..area };
        self.draw_axes(area, inside, buffer);
        Canvas::default()
            .x_bounds([0.0, 1.0])
            .y_bounds([0.0, 1.0])
            .paint(|context| self.draw_lines(context))
            .render(inside, buffer);
        for (order, trace) in self.traces.iter().enumerate() {
            let Some(marker) = trace.marker else { continue };
            // A marker hides the line's finer position, so only some points get one, and traces take turns.
            let stride = (trace.points.len() * 12 / usize::from(inside.width)).max(1);
            for (index, point) in trace.points.iter().enumerate() {
                if (index + order).is_multiple_of(stride) || Some(point.x) == self.cursor {
                    buffer[self.cell(inside, point.x, point.y)]
                        .set_char(marker)
                        .set_style(Style::new().fg(trace.color));
                }
            }
        }
    }

    fn draw_lines(&self, context: &mut Context) {
        for Trace { points, color, .. } in &self.traces {
            let mut join = |(x1, y1): (f64, f64), (x2, y2): (f64, f64)| {
                context.draw(&Line::new(
                    self.x.share(x1),
                    self.y.share(y1),
                    self.x.share(x2),
                    self.y.share(y2),
                    *color,
                ));
            };
            for (index, point) in points.iter().enumerate() {
                let before = &points[index.saturating_sub(1)];
                join((before.x, before.y), (point.x, point.y));
                if let Some((low, high)) = point.spread {
                    join((point.x, low), (point.x, high));
                }
            }
        }
    }

    /// The cell that holds a point's braille dot.
    fn cell(&self, inside: Rect, x: f64, y: f64) -> Position {
        let scaled = |share: f64, cells: u16, dots: u16| (share * f64::from(cells * dots - 1)).round() as u16 / dots;
        Position::new(
            inside.x + scaled(self.x.share(x), inside.width, 2),
            inside.y + scaled(1.0 - self.y.share(y), inside.height, 4),
        )
    }

    fn draw_axes(&self, area: Rect, inside: Rect, buffer: &mut Buffer) {
        let (left, floor) = (inside.x - 1, inside.bottom());
        for y in inside.top()..floor {
            buffer.set_string(left, y, "│", FRAME);
        }
        buffer.set_string(left, floor, format!("└{}", "─".repeat(inside.width.into())), FRAME);
        let mut last_row = None;
        for (value, label) in &self.y.ticks {
            let y = self.cell(inside, 0.0, *value).y;
            if last_row.replace(y) != Some(y) {
                buffer.set_string(left - label.chars().count() as u16, y, label, MUTED);
                buffer.set_string(left, y, "┤", FRAME);
            }
        }
        let column = |value: f64| self.cell(inside, value, 0.0).x;
        let mut free_from = area.x;
        for (value, label) in &self.x.ticks {
            let width = label.chars().count() as u16;
            let start = column(*value).saturating_sub(width / 2).min(area.right().saturating_sub(width));
            if start >= free_from {
                buffer.set_string(column(*value), floor, "┬", FRAME);
                buffer.set_string(start, floor + 1, label, MUTED);
                free_from = start + width + 1;
            }
        }
        if let Some(x) = self.cursor.map(column) {
            for y in inside.top()..floor {
                buffer.set_string(x, y, "┊", FRAME);
            }
            buffer.set_string(x, floor, "▲", ACCENT.patch(STRONG));
        }
    }
}
