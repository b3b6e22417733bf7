//! The frame around every tab: header, tab bar, top finding and keys.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};

use super::keys::Action;
use super::state::{Control, Dashboard, Overlay, Tab, Targets};
use super::theme::{self, ACCENT, FRAME, GOOD, MUTED, PLAIN, SELECTED, STRONG};
use super::widgets::{bar, clipped, line_editor, lines, popup};
use super::{help, tabs};
use crate::analysis::{Analysis, HostStatus};
use crate::model::{Activity, Severity};
use crate::text::printable;

const SMALLEST: (u16, u16) = (60, 15);

impl Dashboard {
    pub fn draw(&mut self, analysis: &Analysis, buffer: &mut Buffer) {
        let screen = buffer.area;
        self.keep_to_its_tabs(analysis);
        self.targets = Targets::default();
        if screen.width < SMALLEST.0 || screen.height < SMALLEST.1 {
            self.draw_headline_only(analysis, buffer);
        } else {
            let notice: Vec<String> = self
                .notice()
                .map(printable)
                .iter()
                .flat_map(|text| textwrap::wrap(text, usize::from(screen.width) - 2))
                .map(String::from)
                .collect();
            let heights = [1, 1, 0, notice.len().clamp(1, 4) as u16, 1]
                .map(|rows| if rows == 0 { Constraint::Fill(1) } else { Constraint::Length(rows) });
            let [header, tab_bar, body, message, footer] = Layout::vertical(heights).areas(screen);
            self.draw_header(analysis, header, buffer);
            self.draw_tab_bar(analysis, tab_bar, buffer);
            tabs::draw(self, analysis, body, buffer);
            if !notice.is_empty() {
                Paragraph::new(notice.iter().map(|line| Line::styled(format!(" {line}"), ACCENT)).collect::<Vec<_>>())
                    .render(message, buffer);
            } else if self.tab != Tab::Diagnosis {
                top_finding(analysis, message.width).render(message, buffer);
            }
            self.footer(analysis, footer.width).render(footer, buffer);
            let (tab, opened, bindings) = (self.tab, self.opened.last().cloned(), self.bindings());
            match &mut self.overlay {
                Some(Overlay::Help(scroll)) => {
                    *scroll = help::draw(tab, opened.as_ref(), bindings, *scroll, screen, buffer)
                }
                Some(Overlay::Form(form)) => form.draw(screen, buffer),
                Some(Overlay::Quit) => ask_about_the_job(screen, buffer),
                Some(Overlay::Filter) | None => {}
            }
        }
        self.theme.adapt(buffer);
    }

    fn draw_headline_only(&self, analysis: &Analysis, buffer: &mut Buffer) {
        let mut lines = vec![Line::styled(format!("collscope: {}", analysis.status.state), STRONG)];
        if let Some(selection) = self.selection(analysis)
            && let Some((peak, size)) = selection.series.peak()
        {
            lines.push(Line::raw(format!("{} on {}: {peak} at {size}", selection.panel.name, selection.series.label)));
        }
        lines.push(Line::styled(format!("The dashboard needs {}x{}.", SMALLEST.0, SMALLEST.1), MUTED));
        Paragraph::new(lines).wrap(Wrap { trim: true }).render(buffer.area, buffer);
    }

    fn draw_header(&self, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
        let (status, profile) = (&analysis.status, analysis.subject());
        let bad = theme::severity(Severity::Error).0;
        let is_wide = area.width >= 110;
        let mut left = vec![
            Span::styled(" collscope ", ACCENT),
            Span::styled(format!("● {}", status.state), if status.is_bad { bad } else { GOOD }),
        ];
        let timing = self
            .selection(analysis)
            .filter(|_| profile.watched().is_none())
            .map(|selection| selection.series.first().key.timing.to_string());
        let source = &analysis.sources[0];
        let launch = (profile.launches.len() > 1).then(|| {
            let variant =
                source.launch().variant.as_ref().map(|name| format!(" ({})", printable(name))).unwrap_or_default();
            format!("launch {} of {}{variant}", source.launch_index() + 1, profile.launches.len())
        });
        let library = source
            .launch()
            .job
            .software
            .first()
            .map(|software| printable(&software.versions()))
            .filter(|text| is_wide && !text.is_empty());
        if status.cases > 0 || profile.watched().is_some() && !profile.is_empty() {
            let window = source
                .watched()
                .and_then(|watched| watched.window)
                .map(|window| format!("{} to {} only", window.from_ns, window.to_ns));
            for fact in [window, Some(status.extent.clone()), launch, timing, library].into_iter().flatten() {
                left.extend([Span::styled(" · ", FRAME), Span::raw(fact)]);
            }
        }
        let mut right = Vec::new();
        if status.cases > 0 || profile.watched().is_some() {
            match status.fraction {
                _ if status.settled == status.cases => {}
                Some(fraction) => {
                    right.extend(bar(fraction, if is_wide { 16 } else { 5 }, ACCENT));
                    right.push(Span::raw(format!(" {:>2.0}% ", (100.0 * fraction).floor())));
                }
                None => right.push(Span::raw(format!(
                    "{} ",
                    humantime::format_duration(std::time::Duration::from_secs(profile.elapsed_ns.0 / 1_000_000_000))
                ))),
            }
            right.push(Span::styled(
                format!("{} ", status.verification),
                if profile.has_wrong_results() { bad } else { MUTED },
            ));
        }
        let right = Line::from(right).right_aligned();
        clipped(Line::from(left), area.width.saturating_sub(right.width() as u16 + 1)).render(area, buffer);
        right.render(area, buffer);
    }

    fn draw_tab_bar(&mut self, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
        let troubles = analysis.findings.iter().filter(|finding| finding.severity > Severity::Info).count();
        let failing = analysis.verdicts.iter().filter(|host| host.verdict == HostStatus::Fail).count();
        let mut tabs: Vec<(Tab, bool)> =
            Tab::all(analysis).into_iter().map(|tab| (tab, tab == self.tab || tab.has_content(analysis))).collect();
        while tabs.pop_if(|(_, has_content)| !*has_content).is_some() {}
        let labels = |padding: &str, letters: usize| -> Vec<Line> {
            let label = |(index, &(tab, has_content)): (usize, &(Tab, bool))| {
                let is_open = tab == self.tab;
                let name: String = tab.to_string().chars().take(if is_open { usize::MAX } else { letters }).collect();
                let count = match tab {
                    Tab::Findings => troubles,
                    Tab::Hosts => failing,
                    _ => 0,
                };
                let badge = if count > 0 { format!("({count})") } else { String::new() };
                let digit = if index < 10 { format!("{} ", (index + 1) % 10) } else { String::new() };
                let styles = if is_open {
                    [ACCENT.patch(SELECTED); 2]
                } else {
                    [MUTED, if has_content { PLAIN } else { FRAME }]
                };
                Line::from(vec![
                    Span::styled(format!("{padding}{digit}"), styles[0]),
                    Span::styled(format!("{name}{badge}{padding}"), styles[1]),
                ])
            };
            tabs.iter().enumerate().map(label).collect()
        };
        let fits =
            |labels: &Vec<Line>| labels.iter().map(|label| label.width() + 1).sum::<usize>() <= area.width.into();
        let choices =
            [(" ", usize::MAX), ("", usize::MAX), ("", 5), ("", 3)].map(|(padding, letters)| labels(padding, letters));
        let labels = choices.into_iter().find(fits).unwrap_or_else(|| labels("", 2));
        let mut x = area.x + u16::from(!labels[0].to_string().starts_with(' '));
        for (label, (tab, _)) in labels.into_iter().zip(tabs) {
            let place = Rect { x, width: label.width() as u16, ..area }.intersection(area);
            x = x.saturating_add(label.width() as u16 + 1);
            label.render(place, buffer);
            self.targets.tabs.push((place, tab));
        }
    }

    fn footer(&self, analysis: &Analysis, width: u16) -> Line<'static> {
        let hint =
            |key: &str, word: &str| [Span::styled(format!(" {key}"), ACCENT), Span::styled(format!(" {word} "), MUTED)];
        if self.control == Control::NoKeys {
            return clipped(
                Line::styled(" This launcher passes no keys. To steer a run: collscope run --launcher '...'", MUTED),
                width - 1,
            );
        }
        if matches!(self.overlay, Some(Overlay::Filter)) {
            let typed = line_editor::with_cursor(&self.filter, usize::from(width) - 28);
            return [Span::raw(" /")]
                .into_iter()
                .chain(typed)
                .chain([Span::raw(" ")])
                .chain(hint("Enter", "keep"))
                .chain(hint("Esc", "clear"))
                .collect();
        }
        let always = Line::from([hint("?", "help"), hint("q", "quit")].concat());
        let mut line = Line::default();
        if self.path.len() > 1 || !self.filter.value().is_empty() {
            line.extend(hint("Esc", if self.filter.value().is_empty() { "back" } else { "clear filter" }));
        }
        if self.window.is_some() && line.spans.is_empty() {
            line.extend(hint("Esc", "whole run"));
        }
        for binding in self.bindings().filter(|binding| !binding.hint.is_empty()) {
            if binding.keys[0].1 == Action::Launch && analysis.subject().launches.len() < 2 {
                continue;
            }
            let word = match (binding.keys[0].1, analysis.subject().activity) {
                (Action::Pause, Activity::Paused) => "resume",
                (Action::Hold, Activity::Holding) => "release",
                _ => binding.hint,
            };
            let spans = hint(binding.label, word);
            if line.width() + always.width() + spans.iter().map(Span::width).sum::<usize>() > width.into() {
                break;
            }
            line.extend(spans);
        }
        line.extend(always.spans);
        line
    }
}

fn ask_about_the_job(screen: Rect, buffer: &mut Buffer) {
    let choices =
        [("y", "end the job, and quit"), ("l", "leave the dashboard, and let the job finish"), ("Esc", "stay")];
    let line = |(key, meaning): (&str, &'static str)| {
        Line::from(vec![Span::styled(format!("{key:<5}"), ACCENT), Span::raw(meaning)])
    };
    lines(choices.map(line), popup("End the job?", "the profile is saved either way", (54, 5), screen, buffer), buffer);
}

fn top_finding(analysis: &Analysis, width: u16) -> Line<'static> {
    let Some(finding) = analysis.findings.first() else {
        let has_results = analysis.subject().cases.iter().any(|case| case.has_result()) || analysis.status.settled > 0;
        if !has_results {
            return Line::default();
        }
        let (verdict, tone) = crate::views::verdict(analysis);
        let why =
            analysis.verdicts.first().filter(|_| analysis.verdicts.len() > 1 && analysis.status.pending.is_none());
        let why = why.map(|worst| worst.reasons.join(" ")).unwrap_or_default();
        return clipped(Line::styled(format!(" {verdict} {why}"), theme::style(tone)), width);
    };
    let (style, mark) = theme::severity(finding.severity);
    clipped(
        Line::from(vec![Span::styled(format!(" {mark} {} ", finding.kind), style), Span::raw(finding.message.clone())]),
        width,
    )
}
