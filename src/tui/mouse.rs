//! What a click and the wheel do.

use crossterm::event::{Event, KeyCode, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::keys::Action;
use super::state::{Dashboard, Overlay};
use super::update::Request;
use crate::analysis::Analysis;

impl Dashboard {
    pub fn handle(&mut self, input: &Event, analysis: &Analysis) -> Option<Request> {
        let Event::Mouse(MouseEvent { kind, column, row, .. }) = *input else {
            return self.press(input.as_key_event()?, analysis);
        };
        let position = Position::new(column, row);
        let step = match kind {
            MouseEventKind::Down(MouseButton::Left) if self.overlay.is_none() => return self.click(position, analysis),
            MouseEventKind::ScrollUp => 1,
            MouseEventKind::ScrollDown => -1,
            _ => return None,
        };
        if self.overlay.is_none() && self.point_at_timeline(position).is_some() {
            return self.act(Action::Zoom(step), analysis);
        }
        match self.overlay {
            None | Some(Overlay::Help(_)) => {
                self.press(if step > 0 { KeyCode::Up } else { KeyCode::Down }.into(), analysis)
            }
            // A question must not be answered by the wheel.
            Some(_) => None,
        }
    }

    /// Moves the cursor there, and returns the row.
    fn point_at_timeline(&mut self, position: Position) -> Option<usize> {
        let (area, lines_a_row) = self.targets.timeline.filter(|(area, _)| area.contains(position))?;
        self.cursor = (f64::from(position.x - area.x) + 0.5) / f64::from(area.width);
        Some((f64::from(position.y - area.y) / lines_a_row) as usize)
    }

    /// A click on the selected row opens it.
    fn click(&mut self, position: Position, analysis: &Analysis) -> Option<Request> {
        if let Some(&(_, tab)) = self.targets.tabs.iter().find(|(area, _)| area.contains(position)) {
            self.open(tab);
            return None;
        }
        if let Some(row) = self.point_at_timeline(position) {
            *self.path.last_mut()? = row;
            return None;
        }
        let list = self.targets.list.as_ref().filter(|list| list.area.contains(position))?;
        if let Some(column) =
            list.titles.iter().position(|title| title.contains(position)).filter(|_| self.targets.is_sortable)
        {
            self.sort = Some((column, self.sort == Some((column, false))));
            return None;
        }
        let row = list.rows.clone().nth(usize::from(position.y - list.area.y).checked_sub(1)?)?;
        let was_selected = std::mem::replace(self.path.last_mut()?, row) == row;
        if was_selected && self.targets.selected.is_some() { self.act(Action::Enter, analysis) } else { None }
    }
}
