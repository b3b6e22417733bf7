//! The link matrix as a heat map that fills in live, beside its slowest pairs.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};

use crate::analysis::{Analysis, LinkMap};
use crate::tui::state::Dashboard;
use crate::tui::theme::MUTED;
use crate::tui::widgets::{boxed, explain, grid, heat, lines};
use crate::units::three_digits;

fn chosen<'a>(dashboard: &Dashboard, analysis: &'a Analysis) -> Option<&'a LinkMap> {
    let live = analysis
        .subject()
        .current_links
        .filter(|_| analysis.sources[0].live && analysis.sources[0].chosen_launch.is_none() && dashboard.matrix == 0);
    let live = live
        .and_then(|index| analysis.launch().links.get(index))
        .and_then(|matrix| analysis.link_maps.iter().find(|map| std::sync::Arc::ptr_eq(&map.matrix, matrix)));
    live.or_else(|| analysis.link_maps.get(dashboard.matrix % analysis.link_maps.len().max(1)))
}

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let Some(map) = chosen(dashboard, analysis) else { return draw_map(dashboard, analysis, area, buffer) };
    let is_wide = area.width >= 120;
    let [heat_map, list] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(if is_wide { 71 } else { 38 })]).areas(area);
    draw_map(dashboard, analysis, heat_map, buffer);
    let (table, selected) = (crate::views::links::pairs(&analysis.launch().job, map), dashboard.row(map.cells.len()));
    dashboard.targets.list =
        Some(grid::show(&table, Some(selected), boxed("Slowest for their class", "", list, buffer), buffer));
}

pub fn draw_map(dashboard: &Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let Some(map) = chosen(dashboard, analysis) else {
        return explain(
            "This run measures no links. Add the workload links.",
            boxed("Links", "", area, buffer),
            buffer,
        );
    };
    let (matrix, theme) = (&map.matrix, dashboard.theme);
    let inside = boxed(
        &format!("GB/s · links on {} · {}", matrix.backend, matrix.bytes),
        &format!("{}/{}", map.cells.len(), matrix.pairs(&analysis.launch().job)),
        area,
        buffer,
    );
    let [body, legend] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(inside);
    let mut key = heat::legend(theme, "as peers", "4× slower");
    key.extend((legend.width >= 58).then(|| Span::styled(" · rows send to columns", MUTED)));
    lines([key], legend, buffer);

    let count = matrix.endpoints.len().max(1);
    let (tile_width, tile_height) = (
        (usize::from(body.width).saturating_sub(4) / count).min(11) as u16,
        (usize::from(body.height).saturating_sub(1) / count).min(3) as u16,
    );
    if tile_width < 6 || tile_height == 0 {
        return draw_pixels(dashboard, map, body, buffer);
    }
    let tile = |row: usize, column: usize| {
        Rect::new(
            body.x + 4 + column as u16 * tile_width,
            body.y + 1 + row as u16 * tile_height,
            tile_width,
            tile_height,
        )
    };
    buffer.set_string(body.x, body.y, "from", MUTED);
    for (index, rank) in matrix.endpoints.iter().enumerate() {
        lines([Line::styled(format!("to {rank}"), MUTED).centered()], Rect { y: body.y, ..tile(0, index) }, buffer);
        buffer.set_string(body.x, tile(index, 0).y + (tile_height - 1) / 2, format!("{rank:>3}"), MUTED);
    }
    for cell in &map.cells {
        let tile = Rect { width: tile_width - 1, ..tile(cell.row, cell.column) };
        heat::paint(theme, |_, _| Some(cell.level()), tile, buffer);
        let rate = cell.speed.rate.0;
        heat::label(
            theme,
            &if rate < 1.0 { format!("{rate:.3}") } else { three_digits(rate) },
            cell.level(),
            tile,
            buffer,
        );
    }
}

/// Where pairs outnumber pixels, each pixel shows the slowest of its pairs.
fn draw_pixels(dashboard: &Dashboard, map: &LinkMap, area: Rect, buffer: &mut Buffer) {
    let (count, (width, height)) = (map.matrix.endpoints.len().max(1), heat::resolution(dashboard.theme, area));
    let fit = |pixels: usize| if pixels >= count { pixels / count * count } else { pixels };
    let (width, height) = (fit(width.min(2 * height)), fit(height));
    let (columns, rows) = (width.min(count), height.min(count));
    if rows * columns == 0 {
        return;
    }
    let mut bins = vec![None; rows * columns];
    for cell in &map.cells {
        bins[cell.row * rows / count * columns + cell.column * columns / count].get_or_insert(cell.level());
    }
    let level_at = |x: usize, y: usize| {
        (x < width && y < height).then(|| bins[y * rows / height * columns + x * columns / width])?
    };
    heat::paint(dashboard.theme, level_at, area, buffer);
}
