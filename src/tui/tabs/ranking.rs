//! The Compare tab's view of more than two variants or files: their order, and the best at each size.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};

use crate::analysis::{Analysis, Ranking, rankings};
use crate::tui::state::Selection;
use crate::tui::widgets::{boxed, grid};
use crate::views::comparison;

/// The ranking that the selected series is in.
pub fn of(analysis: &Analysis, selection: &Selection) -> Option<Ranking> {
    let curve = Ranking::curve_of(&selection.series.first().key);
    (selection.panel.series.len() > 2).then(|| rankings(analysis))?.into_iter().find(|ranking| ranking.curve == curve)
}

pub fn draw(ranking: &Ranking, selection: &Selection, area: Rect, buffer: &mut Buffer) {
    let height = (ranking.places.len() as u16 + 3).min(area.height / 2);
    let [top, bottom] = Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area);
    grid::show(
        &comparison::places(ranking),
        None,
        boxed(&format!("Ranking: {}", ranking.title), "", top, buffer),
        buffer,
    );
    let selected = ranking.best_by_size.iter().position(|best| best.bytes == selection.size);
    grid::show(&comparison::best_by_size(ranking), selected, boxed("Best at each size", "", bottom, buffer), buffer);
}
