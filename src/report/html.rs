//! One page with everything in it: no script, and nothing loaded from elsewhere.

use std::io::{self, Write};

use super::pictures::{self, escaped};
use super::{line_chart, svg};
use crate::analysis::Analysis;
use crate::text::{abridged, joined};
use crate::views::{Block, Detail, Grid, Picture, benchmark, hosts, links, report, section};

const STYLE: &str = include_str!("page.css");
/// Beyond this many workloads, the rest have only their tables.
const MAX_PICTURED: usize = 40;
const WORST_PAIRS: usize = 10;

fn table(table: &Grid) -> String {
    let row = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
        let class = |column: usize| if table.is_number[column] { r#" class="number""# } else { "" };
        format!(
            "<tr>{}</tr>",
            joined(
                cells.enumerate().map(|(column, cell)| format!("<{tag}{}>{}</{tag}>", class(column), escaped(cell))),
                ""
            )
        )
    };
    let body = table.rows.iter().map(|cells| row("td", &mut cells.iter().map(String::as_str)));
    format!("<table>{}{}</table>", row("th", &mut table.header.iter().map(String::as_str)), joined(body, "\n"))
}

fn render(blocks: &[Block]) -> io::Result<String> {
    let render = |block: &Block| {
        Ok(match block {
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
            Block::Pictures(all) => {
                let draw = |picture: &Picture| match picture {
                    Picture::Lines(chart) => line_chart::draw(chart),
                    Picture::Timeline(timeline) => Ok(pictures::timeline(timeline)),
                    Picture::Traffic(matrix) => Ok(pictures::traffic(matrix)),
                };
                format!(r#"<div class="tiles">{}</div>"#, all.iter().map(draw).collect::<io::Result<String>>()?)
            }
        })
    };
    Ok(blocks.iter().map(render).collect::<io::Result<Vec<_>>>()?.join("\n"))
}

pub fn write(analysis: &Analysis, detail: Detail, out: &mut dyn Write) -> io::Result<()> {
    let names: Vec<&str> = analysis.sources.iter().map(|source| source.name.as_str()).collect();
    let (title, job) = (escaped(&abridged(&names)), &analysis.launch().job);
    writeln!(
        out,
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>collscope: {title}</title><style>{STYLE}</style></head><body><h1>collscope: {title}</h1>"#
    )?;
    writeln!(out, "{}", render(&report::opening(analysis, detail))?)?;
    if analysis.verdicts.len() > 1 {
        writeln!(out, "{}", render(&section("Every host", hosts::table(&analysis.verdicts).block()))?)?;
    }
    if !analysis.host_groups.is_empty() {
        let maps = joined(analysis.link_maps.iter().map(|map| pictures::links(job, map)), "");
        writeln!(out, r#"<h2>Topology</h2>{}<div class="tiles">{maps}</div>"#, pictures::hosts(analysis))?;
        for map in &analysis.link_maps {
            let worst = (!map.cells.is_empty()).then(|| Block::Table(links::pairs(job, map).grid(WORST_PAIRS)));
            writeln!(out, "{}", render(&section(&format!("The worst pairs on {}", map.matrix.backend), worst))?)?;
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
                svg::picture(&[panel], None)?,
                joined(panel.series.iter().filter_map(map), "")
            )?;
        }
        writeln!(
            out,
            "<details><summary>Every size</summary>{}</details>",
            render(&benchmark::cases(analysis, panel))?
        )?;
    }
    writeln!(out, "{}</body></html>", render(&report::closing(analysis))?)
}
