//! Ranks against time.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::Shown;
use crate::text::{joined, percent, printable};
use crate::tui::state::{Dashboard, Subject};
use crate::tui::theme::{ACCENT, MUTED, SELECTED, rgb};
use crate::tui::widgets::{boxed, explain, heat, lines};
use crate::views::job_pictures::{self, ACTIVITIES, RankTimeline};

/// Without colours, each activity has its own shade.
const SHADES: [char; 3] = ['█', '░', '▒'];
/// A row of fewer pixels has its shares mixed into one colour, and a higher one has them stacked.
const MIN_STACKED: usize = 4;
const MAX_ROW_PIXELS: usize = 16;

/// The activity at this height of a stack, from 0 at the bottom to 1.
fn stacked(shares: [f64; 3], height: f64) -> usize {
    usize::from(height >= shares[0]) + usize::from(height >= shares[0] + shares[1])
}

fn mixed(shares: [f64; 3]) -> Color {
    rgb(std::array::from_fn(|part| {
        ACTIVITIES.iter().zip(shares).map(|((_, color), share)| f64::from(color[part]) * share).sum::<f64>() as u8
    }))
}

pub(super) fn draw(dashboard: &mut Dashboard, Shown { watched, job, .. }: &Shown, area: Rect, buffer: &mut Buffer) {
    let inside = boxed("Ranks against time", "", area, buffer);
    let heights = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1), Constraint::Length(1)];
    let [key, body, scale, reading] = Layout::vertical(heights).areas(inside);
    let longest =
        job.hosts.iter().map(|host| host.name.width()).max().unwrap_or(0) + job.ranks.len().to_string().len() + 2;
    let [labels, picture] =
        Layout::horizontal([Constraint::Length(longest.min(20) as u16), Constraint::Fill(1)]).areas(body);
    let (columns, pixels) = heat::resolution(dashboard.theme, picture);
    let Some(timeline) = job_pictures::timeline(watched, job, columns, pixels) else {
        return explain("The job has only just begun.", inside, buffer);
    };
    let (selected, pixels_a_line) = (dashboard.row(timeline.rows.len()), pixels / usize::from(picture.height.max(1)));
    let row_pixels = (pixels / timeline.rows.len()).min(MAX_ROW_PIXELS);
    let row_pixels = if row_pixels > 1 { row_pixels - row_pixels % pixels_a_line } else { row_pixels };
    let picture = Rect { height: (row_pixels * timeline.rows.len()).div_ceil(pixels_a_line) as u16, ..picture };
    let pixel = |x: usize, y: usize| {
        let (shares, depth) = ((*timeline.rows.get(y / row_pixels)?.shares.get(x)?)?, y % row_pixels);
        if row_pixels < MIN_STACKED {
            let most = (0..3).max_by(|&a, &b| shares[a].total_cmp(&shares[b]))?;
            return Some((mixed(shares), SHADES[most]));
        }
        // The top pixel stays empty, to part the rows.
        let activity = stacked(shares, 1.0 - (depth.checked_sub(1)? as f64 + 0.5) / (row_pixels - 1) as f64);
        Some((rgb(ACTIVITIES[activity].1), SHADES[activity]))
    };
    heat::paint_colors(dashboard.theme, pixel, picture, buffer);
    let line_of = |row: usize| labels.y + ((row * row_pixels + row_pixels / 2) / pixels_a_line) as u16;
    for index in (0..timeline.rows.len()).rev().chain([selected]) {
        let label = format!(
            "{:<width$}",
            printable(&timeline.rows[index].label),
            width = usize::from(labels.width.saturating_sub(1))
        );
        let place = Rect { y: line_of(index), height: 1, width: labels.width.saturating_sub(1), ..labels };
        lines([Line::styled(label, if index == selected { ACCENT.patch(SELECTED) } else { MUTED })], place, buffer);
    }
    let column = ((dashboard.cursor * columns as f64) as usize).min(columns - 1);
    let scale = Rect { x: picture.x, width: picture.width, y: picture.bottom().min(scale.y), ..scale };
    draw_scale(&timeline, column, scale, buffer);
    lines([legend(&timeline, dashboard.theme.has_pixels())], key, buffer);
    let (row, at) = (&timeline.rows[selected], timeline.window.part(column, columns).from_ns);
    let shares = row.shares[column].map(|shares| {
        joined(timeline.legend().iter().map(|&(index, name)| format!("{name} {}", percent(shares[index]))), ", ")
    });
    let words = format!("{} at {at}: {}", job.locate(&[row.rank]), shares.unwrap_or("not running".into()));
    lines([Line::raw(printable(&words))], Rect { y: scale.y + 1, ..reading }, buffer);
    dashboard.targets.timeline = Some((picture, row_pixels as f64 / pixels_a_line as f64));
    dashboard.targets.selected = Some(Subject::Rank(row.rank));
}

fn legend(timeline: &RankTimeline, has_colors: bool) -> Line<'static> {
    let entry = |(index, name): (usize, &str)| {
        Span::styled(
            format!("{} {name}  ", if has_colors { '█' } else { SHADES[index] }),
            Style::new().fg(rgb(ACTIVITIES[index].1)),
        )
    };
    let binned = (timeline.ranks_a_row > 1)
        .then(|| Span::styled(format!("each row is the busiest of {} ranks", timeline.ranks_a_row), MUTED));
    timeline.legend().into_iter().map(entry).chain(binned).collect()
}

fn draw_scale(timeline: &RankTimeline, cursor: usize, area: Rect, buffer: &mut Buffer) {
    const COLUMNS_A_TICK: usize = 14;
    let columns = usize::from(area.width);
    for column in (0..columns.saturating_sub(9)).step_by(COLUMNS_A_TICK) {
        buffer.set_string(
            area.x + column as u16,
            area.y,
            format!("│{}", timeline.window.part(column, columns).from_ns),
            MUTED,
        );
    }
    buffer.set_string(area.x + cursor as u16, area.y, "▲", ACCENT);
}
