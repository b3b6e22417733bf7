//! A table that builds only its visible rows, and drops columns from the right when it is narrow.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use unicode_width::UnicodeWidthStr;

use super::{clipped, page};
use crate::tui::theme::{self, MUTED, SELECTED};
use crate::views::{Cell, Table, Tone};

/// A table column's title, width and alignment.
pub struct Column {
    title: String,
    width: u16,
    is_number: bool,
}

/// Where a table has been drawn. Its first line is the header.
pub struct Drawn {
    pub area: Rect,
    pub rows: std::ops::Range<usize>,
    /// The header's cells, as far as they fit.
    pub titles: Vec<Rect>,
}

pub fn words(title: &str, width: usize) -> Column {
    Column { title: title.into(), width: width.max(title.width()) as u16, is_number: false }
}

pub fn numbers(title: &str, width: u16) -> Column {
    Column { title: title.into(), width: width.max(title.width() as u16), is_number: true }
}

/// The width that is left for one more column.
pub fn room_left(columns: &[Column], area: Rect) -> usize {
    usize::from(area.width).saturating_sub(columns.iter().map(|column| usize::from(column.width) + 2).sum())
}

pub fn cell(value: Option<impl ToString>) -> Line<'static> {
    value.map_or(Line::styled("-", MUTED), |value| Line::raw(value.to_string()))
}

pub fn text(value: impl ToString) -> Line<'static> {
    cell(Some(value))
}

pub fn draw(
    columns: &[Column],
    rows: usize,
    selected: Option<usize>,
    row: impl Fn(usize) -> Vec<Line<'static>>,
    area: Rect,
    buffer: &mut Buffer,
) -> Drawn {
    let needed: u16 = columns.iter().map(|column| column.width + 2).sum();
    let gap = if needed <= area.width + 2 { 2 } else { 1 };
    let header = columns.iter().map(|column| Line::from(Span::styled(column.title.clone(), MUTED))).collect();
    let visible = page(selected.unwrap_or(0), rows, usize::from(area.height).saturating_sub(1));
    let mut drawn = Drawn { area, rows: visible.clone(), titles: Vec::new() };
    let body = visible.map(|index| (row(index), Some(index) == selected));
    for ((cells, is_selected), place) in std::iter::once((header, false)).chain(body).zip(area.rows()) {
        let mut x = place.x;
        for (cell, column) in Vec::into_iter(cells).zip(columns) {
            if x + column.width > place.right() {
                break;
            }
            let cell = clipped(if column.is_number { cell.right_aligned() } else { cell }, column.width);
            cell.render(Rect { x, width: column.width, ..place }, buffer);
            drawn.titles.extend((place.y == area.y).then_some(Rect { x, width: column.width, ..place }));
            x += column.width + gap;
        }
        if is_selected {
            buffer.set_style(place, SELECTED.fg(ratatui::style::Color::Reset));
        }
    }
    drawn
}

/// Columns are as wide as their visible cells. Words get at most a third of the width, and the last column what is left.
/// The main column gets what the others leave, and at least half.
pub fn show<Row>(table: &Table<Row>, selected: Option<usize>, area: Rect, buffer: &mut Buffer) -> Drawn {
    let shown = page(selected.unwrap_or(0), table.rows.len(), usize::from(area.height).saturating_sub(1));
    let selected = selected.map(|row| row.saturating_sub(shown.start));
    let cells: Vec<Vec<Cell>> = table.rows[shown.clone()]
        .iter()
        .map(|row| table.columns.iter().map(|column| (column.cell)(row)).collect())
        .collect();
    let is_series = |cell: &Cell| matches!(cell.tone, Tone::Series(_));
    let line = |cell: &Cell, row: usize| match cell.tone {
        Tone::Series(hue) => theme::series_name(cell.text(), theme::SERIES[hue], Some(row) == selected),
        tone => Line::styled(cell.text().to_owned(), theme::style(tone)),
    };
    let widest = |(index, column): (usize, &crate::views::Column<Row>)| {
        let widths = cells.iter().map(|row| line(&row[index], 0).width().max(row[index].usual_width));
        widths.max().unwrap_or(0).max(column.title.width())
    };
    let (widths, whole): (Vec<usize>, _) =
        (table.columns.iter().enumerate().map(widest).collect(), usize::from(area.width));
    let mut columns = Vec::new();
    for (index, (column, &widest)) in table.columns.iter().zip(&widths).enumerate() {
        let others = widths.iter().map(|width| width + 2).sum::<usize>() - widest - 2;
        let room = match column.is_main {
            _ if index + 1 == widths.len() => room_left(&columns, area),
            true => whole.saturating_sub(others).max(whole / 2).min(room_left(&columns, area)),
            false => whole / 3,
        };
        let indent = if cells.iter().any(|row| is_series(&row[index])) { "   " } else { "" };
        let title = format!("{indent}{}", column.title);
        columns.push(if column.is_number { numbers(&title, widest as u16) } else { words(&title, widest.min(room)) });
    }
    // A series has its own pointer, and reversing its row would hide its colour.
    let reversed = selected.filter(|_| !cells.iter().flatten().any(is_series));
    let row = |row: usize| cells[row].iter().map(|cell| line(cell, row)).collect();
    Drawn { rows: shown, ..draw(&columns, cells.len(), reversed, row, area, buffer) }
}
