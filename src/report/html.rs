//! One page with everything in it: no script, and nothing loaded from elsewhere.

use std::io::{self, Write};

use super::document::{Block, Table, section};
use super::pictures::{self, escaped};
use super::{hosts, over_time, profile, svg, watched};
use crate::analysis::{Analysis, scaling_curves, trends};
use crate::text::{abridged, joined};

const STYLE: &str = include_str!("page.css");
/// Beyond this many workloads, the rest have only their tables.
const MAX_PICTURED: usize = 40;

fn table(table: &Table) -> String {
    let row = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
        let class = |column| if column < table.word_columns { "" } else { r#" class="number""# };
        format!(
            "<tr>{}</tr>",
            joined(
                cells.enumerate().map(|(column, cell)| format!("<{tag}{}>{}</{tag}>", class(column), escaped(cell))),
                ""
            )
        )
    };
    let body = table.rows.iter().map(|cells| row("td", &mut cells.iter().map(String::as_str)));
    format!("<table>{}{}</table>", row("th", &mut table.header.iter().copied()), joined(body, "\n"))
}

fn render(blocks: &[Block]) -> String {
    let render = |block: &Block| match block {
        Block::Heading(text) => format!("<h2>{}</h2>", escaped(text)),
        Block::Paragraph(text) => format!("<p>{}</p>", escaped(text)),
        Block::Facts(facts) => format!(
            "<dl>{}</dl>",
            joined(facts.iter().map(|(name, value)| format!("<dt>{name}</dt><dd>{}</dd>", escaped(value))), "")
        ),
        Block::List(items) => {
            format!("<ul>{}</ul>", joined(items.iter().map(|item| format!("<li>{}</li>", escaped(item))), ""))
        }
        Block::Table(contents) => table(contents),
        Block::Finding(finding) => format!(
            r#"<div class="finding {0}"><b>{0}: {1}</b> {2}<br><span class="advice">Try: {3}</span></div>"#,
            finding.severity,
            finding.kind,
            escaped(&finding.message),
            escaped(&finding.advice)
        ),
    };
    joined(blocks.iter().map(render), "\n")
}

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let names: Vec<&str> = analysis.sources.iter().map(|source| source.name.as_str()).collect();
    let (title, job) = (escaped(&abridged(&names)), &analysis.launch().job);
    writeln!(
        out,
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>collscope: {title}</title><style>{STYLE}</style></head><body><h1>collscope: {title}</h1>"#
    )?;
    writeln!(out, "{}", render(&profile::opening(analysis)))?;
    let curves = scaling_curves(analysis);
    if !curves.is_empty() {
        let sentences = section(
            "Bandwidth against ranks",
            curves.iter().map(|curve| Block::Paragraph(format!("{}.", curve.sentence()))),
        );
        let pictures =
            curves.iter().take(MAX_PICTURED).map(over_time::scaling_picture).collect::<io::Result<String>>()?;
        writeln!(out, r#"{}<div class="tiles">{pictures}</div>"#, render(&sentences))?;
    }
    writeln!(out, "{}", render(&profile::findings(analysis)))?;
    writeln!(
        out,
        "{}{}",
        over_time::shares_picture(analysis)?.unwrap_or_default(),
        render(&watched::blocks(analysis, watched::MANY))
    )?;
    writeln!(out, "{}", render(&section(&hosts::heading(analysis), hosts::table(analysis))))?;
    let (trends, timeline) = (trends(analysis), over_time::timeline_pictures(analysis)?);
    if !trends.is_empty() {
        let pictures =
            trends.iter().take(MAX_PICTURED).map(over_time::trend_picture).collect::<io::Result<String>>()?;
        writeln!(out, r#"{}<div class="tiles">{pictures}</div>"#, render(&over_time::trend_blocks(&trends)))?;
    }
    if !timeline.is_empty() {
        writeln!(out, r#"<h2>Timeline</h2><div class="tiles">{}</div>"#, timeline.concat())?;
    }
    writeln!(out, "{}", render(&profile::verdict(analysis)))?;
    writeln!(out, "{}", render(&section("Headline figures", profile::figures(analysis))))?;
    if !analysis.host_groups.is_empty() {
        let maps = joined(analysis.link_maps.iter().map(|map| pictures::links(job, map)), "");
        writeln!(out, r#"<h2>Topology</h2>{}<div class="tiles">{maps}</div>"#, pictures::hosts(analysis))?;
        for map in &analysis.link_maps {
            writeln!(
                out,
                "{}",
                render(&section(&format!("The worst pairs on {}", map.matrix.backend), profile::worst_pairs(job, map)))
            )?;
        }
    }
    for (index, panel) in analysis.panels.iter().enumerate().filter(|(_, panel)| svg::is_drawable(panel)) {
        writeln!(out, "<h2>{}</h2>", escaped(&panel.name))?;
        if index < MAX_PICTURED {
            let map = |series: &crate::analysis::Series| {
                pictures::ranks(&analysis.sources[series.source], &panel.name, series)
            };
            writeln!(
                out,
                r#"{}<div class="tiles">{}</div>"#,
                svg::picture(&[panel])?,
                joined(panel.series.iter().filter_map(map), "")
            )?;
        }
        writeln!(out, "<details><summary>Every size</summary>{}</details>", render(&profile::cases(analysis, panel)))?;
    }
    writeln!(out, "{}</body></html>", render(&profile::skipped(analysis)))
}
