use std::io::{self, Write};

use super::text::without_pictures;
use crate::text::{joined, printable};
use crate::views::{Block, Grid};

/// Nothing in a host's name or a log's words may become markup, a link, or on GitHub a mention.
fn inert(text: &str) -> String {
    let mut inert = String::new();
    for symbol in printable(text).replace("://", ":\u{2060}//").replace("www.", "www\u{2060}.").chars() {
        match symbol {
            '<' => inert.push_str("&lt;"),
            '>' => inert.push_str("&gt;"),
            '&' => inert.push_str("&amp;"),
            '@' | '#' => inert.extend(['\\', symbol, '\u{2060}']),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => inert.extend(['\\', symbol]),
            _ => inert.push(symbol),
        }
    }
    inert
}

fn table(table: &Grid) -> String {
    let line = |cells: &mut dyn Iterator<Item = String>| format!("| {} |", joined(cells, " | "));
    let mut alignment = table.is_number.iter().map(|&is_number| if is_number { "---:" } else { "---" }.to_owned());
    let head = [line(&mut table.header.iter().map(|name| inert(name))), line(&mut alignment)];
    joined(head.into_iter().chain(table.rows.iter().map(|row| line(&mut row.iter().map(|cell| inert(cell))))), "\n")
}

pub fn write(blocks: &[Block], out: &mut dyn Write) -> io::Result<()> {
    let render = |block: &Block| match block {
        Block::Heading(text) => format!("### {}", inert(text)),
        Block::Paragraph(text) => inert(text),
        Block::Facts(facts) => {
            joined(facts.iter().map(|(name, value)| format!("- **{name}**: {}", inert(value))), "\n")
        }
        Block::List(items) => joined(items.iter().map(|item| format!("- {}", inert(item))), "\n"),
        Block::Table(contents) => table(contents),
        Block::Finding(finding) => format!(
            "- **{} ({})**: {}\n  Try: {}",
            finding.kind,
            finding.severity,
            inert(&finding.message),
            inert(&finding.advice)
        ),
        Block::Pictures(_) => String::new(),
    };
    writeln!(out, "{}", joined(without_pictures(blocks).map(render), "\n\n"))
}
