use std::io::{self, Write};

use comfy_table::CellAlignment;

use crate::text::printable;
use crate::views::{Block, Grid};

const WIDTH: usize = 100;

pub fn write(blocks: &[Block], out: &mut dyn Write) -> io::Result<()> {
    let blocks: Vec<&Block> = without_pictures(blocks).collect();
    for (index, block) in blocks.iter().enumerate() {
        let follows_its_kind = matches!(
            (&blocks[..index], block),
            ([], _)
                | (
                    [.., Block::Heading(_)],
                    Block::Paragraph(_) | Block::Facts(_) | Block::List(_) | Block::Table(_) | Block::Finding(_)
                )
                | ([.., Block::Paragraph(_)], Block::Paragraph(_) | Block::List(_))
                | ([.., Block::Finding(_)], Block::Finding(_))
        );
        if !follows_its_kind {
            writeln!(out)?;
        }
        match block {
            // Each stays on one line, where grep finds it whole.
            Block::Heading(text) | Block::Paragraph(text) => writeln!(out, "{}", printable(text))?,
            Block::Facts(facts) => {
                facts.iter().try_for_each(|(name, value)| writeln!(out, "{name:<9}{}", printable(value)))?
            }
            Block::List(items) => items.iter().try_for_each(|item| writeln!(out, "  {}", printable(item)))?,
            Block::Table(table) => writeln!(out, "{}", render(table))?,
            Block::Finding(finding) => {
                writeln!(out, "{} [{}] {}", finding.severity, finding.kind, printable(&finding.message))?;
                let indented = textwrap::Options::new(WIDTH).initial_indent("    ").subsequent_indent("    ");
                writeln!(out, "{}", textwrap::fill(&printable(&finding.advice), indented))?;
            }
            Block::Pictures(_) => {}
        }
    }
    Ok(())
}

/// A heading that has only pictures under it goes too.
pub fn without_pictures(blocks: &[Block]) -> impl Iterator<Item = &Block> {
    let is_shown = |&index: &usize| {
        !matches!(&blocks[index..], [Block::Pictures(_), ..] | [Block::Heading(_), Block::Pictures(_), ..])
    };
    (0..blocks.len()).filter(is_shown).map(|index| &blocks[index])
}

fn render(table: &Grid) -> String {
    let mut grid = comfy_table::Table::new();
    let rows = table.rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>());
    grid.load_style(comfy_table::presets::NOTHING).set_header(&table.header).add_rows(rows);
    for (index, column) in grid.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if table.is_number[index] {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    grid.trim_fmt()
}
