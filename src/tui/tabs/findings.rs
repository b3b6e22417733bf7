//! Everything that looks wrong, with the evidence and what to try.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};

use crate::analysis::Analysis;
use crate::model::Finding;
use crate::text::{abridged, numbered, printable};
use crate::tui::state::Dashboard;
use crate::tui::theme::{self, ACCENT, MUTED};
use crate::tui::widgets::grid::{self, text, words};
use crate::tui::widgets::{boxed, explain};

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let is_wanted = |finding: &&Finding| dashboard.matches(&format!("{} {}", finding.kind, finding.message));
    let findings: Vec<&Finding> = analysis.findings.iter().filter(is_wanted).collect();
    if findings.is_empty() {
        let reason = if analysis.findings.is_empty() {
            crate::views::verdict(analysis).0
        } else {
            "No finding matches the filter.".into()
        };
        return explain(&reason, boxed("Findings", dashboard.filter.value(), area, buffer), buffer);
    }
    let list_height = (findings.len() + 3).min(usize::from(area.height) / 2) as u16;
    let [list, detail] = Layout::vertical([Constraint::Length(list_height), Constraint::Fill(1)]).areas(area);
    let inside = boxed("Findings", dashboard.filter.value(), list, buffer);
    let selected = dashboard.row(findings.len());
    let columns =
        [words("severity", 9), words("kind", 15), words("evidence", usize::from(inside.width).saturating_sub(28))];
    let row = |index: usize| {
        let finding = findings[index];
        let (style, mark) = theme::severity(finding.severity);
        vec![Line::styled(format!("{mark} {}", finding.severity), style), text(finding.kind), text(&finding.message)]
    };
    dashboard.targets.list = Some(grid::draw(&columns, findings.len(), Some(selected), row, inside, buffer));

    let finding = findings[selected];
    let mut lines = vec![Line::raw(finding.message.clone()), Line::default()];
    lines.push(Line::from(vec![Span::styled("Try: ", ACCENT), Span::raw(printable(&finding.advice))]));
    if !finding.ranks.is_empty() {
        lines.extend([
            Line::default(),
            Line::styled(
                printable(&format!("{}  {}", numbered("rank", &finding.ranks), abridged(&finding.hosts))),
                MUTED,
            ),
        ]);
    }
    Paragraph::new(lines)
        .wrap(Wrap { trim: true })
        .render(boxed(&finding.kind.to_string(), "", detail, buffer), buffer);
}
