//! A line plot in braille. ratatui's own chart is linear and misplaces more than three labels.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

use super::axis::Axis;
use crate::tui::theme::{ACCENT, FRAME, MUTED, STRONG};

pub struct Point {
    pub x: f64,
    pub y: f64,
    pub spread: Option<(f64, f64)>,
}

pub struct Trace {
    pub points: Vec<Point>,
    pub color: Color,
    pub marker: Option<char>,
}

pub struct Plot {
    pub x: Axis,
    pub y: Axis,
    /// A cell has one colour, so the trace that matters most goes last.
    pub traces: Vec<Trace>,
    pub cursor: Option<f64>,
}

/// A position in braille dots, from the top left.
type Dot = (i32, i32);

struct Canvas<'a> {
    area: Rect,
    buffer: &'a mut Buffer,
}

impl Canvas<'_> {
    fn cell(&mut self, (x, y): Dot) -> &mut ratatui::buffer::Cell {
        &mut self.buffer[(self.area.x + x as u16 / 2, self.area.y + y as u16 / 4)]
    }

    fn dot(&mut self, dot: Dot, color: Color) {
        const BITS: [[u32; 4]; 2] = [[0x01, 0x02, 0x04, 0x40], [0x08, 0x10, 0x20, 0x80]];
        let cell = self.cell(dot);
        let raised = cell.symbol().chars().next().map(u32::from).filter(|code| (0x2800..=0x28ff).contains(code));
        let code = raised.unwrap_or(0x2800) | BITS[dot.0 as usize % 2][dot.1 as usize % 4];
        cell.set_char(char::from_u32(code).unwrap_or(' ')).set_fg(color);
    }

    fn line(&mut self, from: Dot, to: Dot, color: Color) {
        let steps = (to.0 - from.0).abs().max((to.1 - from.1).abs()).max(1);
        let along = |start: i32, end: i32, step: i32| {
            start + (f64::from((end - start) * step) / f64::from(steps)).round() as i32
        };
        for step in 0..=steps {
            self.dot((along(from.0, to.0, step), along(from.1, to.1, step)), color);
        }
    }
}

impl Plot {
    pub fn draw(&self, area: Rect, buffer: &mut Buffer) {
        let margin = self.y.ticks.iter().map(|(_, label)| label.chars().count()).max().unwrap_or(0) as u16 + 1;
        if area.width < margin + 6 || area.height < 3 {
            return;
        }
        let inside = Rect { x: area.x + margin, width: area.width - margin, height: area.height - 2, ..area };
        let mut canvas = Canvas { area: inside, buffer };
        self.draw_axes(area, &mut canvas);
        for trace in &self.traces {
            let dots: Vec<Dot> = trace.points.iter().map(|point| self.place(inside, point.x, point.y)).collect();
            for (index, (point, &dot)) in trace.points.iter().zip(&dots).enumerate() {
                canvas.line(dots[index.saturating_sub(1)], dot, trace.color);
                if let Some((low, high)) = point.spread {
                    canvas.line(self.place(inside, point.x, low), self.place(inside, point.x, high), trace.color);
                }
            }
        }
        for (order, trace) in self.traces.iter().enumerate() {
            let Some(marker) = trace.marker else { continue };
            // A marker hides the line's finer position, so only some points get one, and traces take turns.
            let stride = (trace.points.len() * 12 / usize::from(inside.width)).max(1);
            for (index, point) in trace.points.iter().enumerate() {
                if (index + order).is_multiple_of(stride) || Some(point.x) == self.cursor {
                    canvas
                        .cell(self.place(inside, point.x, point.y))
                        .set_char(marker)
                        .set_style(Style::new().fg(trace.color));
                }
            }
        }
    }

    fn place(&self, inside: Rect, x: f64, y: f64) -> Dot {
        let scaled = |share: f64, dots: u16| (share * f64::from(dots - 1)).round() as i32;
        (scaled(self.x.share(x), inside.width * 2), scaled(1.0 - self.y.share(y), inside.height * 4))
    }

    fn draw_axes(&self, area: Rect, canvas: &mut Canvas) {
        let (inside, buffer) = (canvas.area, &mut *canvas.buffer);
        let (left, floor) = (inside.x - 1, inside.bottom());
        for y in inside.top()..floor {
            buffer.set_string(left, y, "│", FRAME);
        }
        buffer.set_string(left, floor, format!("└{}", "─".repeat(inside.width.into())), FRAME);
        let mut last_row = None;
        for (value, label) in &self.y.ticks {
            let y = inside.y + self.place(inside, 0.0, *value).1 as u16 / 4;
            if last_row.replace(y) != Some(y) {
                buffer.set_string(left - label.chars().count() as u16, y, label, MUTED);
                buffer.set_string(left, y, "┤", FRAME);
            }
        }
        let column = |value: f64| inside.x + self.place(inside, value, 0.0).0 as u16 / 2;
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
