//! The matrix of messages between ranks, and its busiest pairs.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use super::Shown;
use crate::text::printable;
use crate::tui::state::{Dashboard, Subject};
use crate::tui::theme::MUTED;
use crate::tui::widgets::{boxed, explain, heat, lines};
use crate::views::{job_pictures, job_tables};

const LABEL_WIDTH: u16 = 10;
const LIST_WIDTH: u16 = 62;

pub(super) fn draw(dashboard: &mut Dashboard, Shown { watched, job, .. }: &Shown, area: Rect, buffer: &mut Buffer) {
    let (theme, counts_messages) = (dashboard.theme, dashboard.mode % 2 == 1);
    if watched.traffic.is_empty() {
        return explain("The job has made no point-to-point send.", boxed("Traffic", "", area, buffer), buffer);
    }
    let [left, right] = if area.width >= 110 {
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(LIST_WIDTH)]).areas(area)
    } else {
        Layout::vertical([Constraint::Fill(1), Constraint::Length((area.height / 3).max(5))]).areas(area)
    };
    let inside = boxed(&job_tables::of_whole_run(job_tables::MESSAGES, watched), "", right, buffer);
    dashboard.targets.selected = dashboard
        .list(job_tables::traffic(&watched.traffic, job), inside, buffer)
        .map(|pair| Subject::Rank(pair.from_rank));
    let inside = boxed(
        if counts_messages { "Messages: rows send to columns" } else { "Bytes: rows send to columns" },
        "",
        left,
        buffer,
    );
    let [key, top, body] =
        Layout::vertical([Constraint::Length(1), Constraint::Length(1), Constraint::Fill(1)]).areas(inside);
    let [labels, picture] = Layout::horizontal([Constraint::Length(LABEL_WIDTH), Constraint::Fill(1)]).areas(body);
    let (width, height) = heat::resolution(theme, picture);
    let Some(matrix) = job_pictures::traffic(watched, job, width.min(height), counts_messages) else { return };
    let (side, pixels_a_line) = (matrix.labels.len(), height / usize::from(picture.height.max(1)));
    let (across, down) = ((width / side).clamp(1, 12), (height / side).clamp(1, 6));
    let down = if down > 1 { down - down % pixels_a_line.max(1) } else { down };
    heat::paint(
        theme,
        |x, y| {
            matrix.level(Some(y / down).filter(|&row| row < side)?, Some(x / across).filter(|&column| column < side)?)
        },
        picture,
        buffer,
    );
    lines([heat::legend(theme, &matrix.words(matrix.lowest()), &matrix.words(matrix.range.1))], key, buffer);
    let line_of = |row: usize| picture.y + (row * down / pixels_a_line.max(1)) as u16;
    let mut free_from = 0;
    for (index, label) in matrix.labels.iter().enumerate() {
        let (y, number) = (
            line_of(index) + (down / pixels_a_line.max(1)).saturating_sub(1) as u16 / 2,
            label.split(' ').next().unwrap_or_default(),
        );
        if index == 0 || line_of(index) != line_of(index - 1) {
            lines(
                [Line::styled(printable(label), MUTED)],
                Rect { y, height: 1, width: LABEL_WIDTH - 1, ..labels }.intersection(labels),
                buffer,
            );
        }
        let x = index * across + across.saturating_sub(number.width()) / 2;
        if x >= free_from && x + number.width() <= width {
            buffer.set_string(picture.x + x as u16, top.y, number, MUTED);
            free_from = x + number.width() + 1;
        }
        for (column, level) in
            (0..side).filter(|_| across >= 10).filter_map(|column| Some((column, matrix.level(index, column)?)))
        {
            let tile = Rect { x: picture.x + (column * across) as u16, y, width: across as u16, height: 1 }
                .intersection(picture);
            heat::label(theme, &matrix.words(matrix.totals[index * side + column]), level, tile, buffer);
        }
    }
}
