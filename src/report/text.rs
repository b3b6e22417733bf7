use std::io::{self, Write};

use comfy_table::CellAlignment;

use super::tables::{self, Table};
use crate::analysis::Study;
use crate::text::printable;

const WIDTH: usize = 100;

pub fn write(study: &Study, out: &mut dyn Write) -> io::Result<()> {
    for source in &study.sources {
        for (name, value) in tables::facts(source) {
            writeln!(out, "{name:<9}{value}")?;
        }
        writeln!(out)?;
    }
    // Wrong results come ahead of any bandwidth.
    if study.sources.iter().any(|source| source.profile.has_wrong_results()) {
        writeln!(out, "WRONG RESULTS: see the findings at the end before trusting any time.\n")?;
    }
    for panel in &study.panels {
        let table = tables::cases(panel);
        if !table.rows.is_empty() {
            writeln!(out, "{}\n{}", panel.title, render(&table))?;
            for remark in panel.remarks() {
                writeln!(out, "Note: {remark}")?;
            }
            writeln!(out)?;
        }
    }
    summary(study, out)
}

/// The headline figures, what was skipped, and the findings.
pub fn summary(study: &Study, out: &mut dyn Write) -> io::Result<()> {
    for table in [tables::headlines(study), tables::links(study)].iter().filter(|table| !table.rows.is_empty()) {
        writeln!(out, "{}\n", render(table))?;
    }
    for ceiling in tables::ceilings(study) {
        writeln!(out, "{ceiling}\n")?;
    }
    let skipped = tables::skipped(study);
    if !skipped.is_empty() {
        writeln!(out, "Skipped\n  {}\n", skipped.join("\n  "))?;
    }
    for finding in &study.findings {
        // The message stays on one line, where grep finds it whole.
        writeln!(out, "{} [{}] {}", finding.severity, finding.kind, finding.message)?;
        let indented = textwrap::Options::new(WIDTH).initial_indent("    ").subsequent_indent("    ");
        writeln!(out, "{}", textwrap::fill(&printable(&finding.advice), indented))?;
    }
    if study.findings.is_empty() {
        writeln!(out, "No findings.")?;
    }
    Ok(())
}

pub fn render(table: &Table) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_style(comfy_table::presets::NOTHING).set_header(&table.header).add_rows(&table.rows);
    for (index, column) in grid.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= table.word_columns {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    grid.trim_fmt()
}
