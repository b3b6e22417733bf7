//! The heat maps and the hosts of the HTML report.

use html_escape::encode_safe;
use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

use crate::analysis::{Analysis, HostGroup, LinkMap, RankMetric, RankRanking, Series, Source};
use crate::model::{Job, Severity};
use crate::palette::magnitude;
use crate::text::{abridged, counted, joined, numbered, printable};
use crate::units::three_digits;
use crate::views::job_pictures::{ACTIVITIES, RankTimeline, TrafficMatrix};

/// A larger map is binned to this many cells a side, each showing its worst.
const MAX_CELLS: usize = 64;
const MAX_WITH_VALUES: usize = 32;
/// Of the maps' labels, in pixels and letters.
const LETTER_WIDTH: usize = 7;
const LINE_HEIGHT: usize = 13;
const LONGEST_NAME: usize = 24;

pub fn escaped(text: &str) -> String {
    encode_safe(&printable(text)).into_owned()
}

fn hex([red, green, blue]: [u8; 3]) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn color(level: f64) -> String {
    hex(magnitude(level))
}

struct Tile {
    column: usize,
    row: usize,
    level: f64,
    tip: String,
    /// Shown in the tile, where there is room.
    value: String,
}

/// Columns and rows are given by their names.
fn heat_map(
    caption: &str,
    scale: (&str, &str),
    (columns, rows): (&[String], &[String]),
    cells: impl Iterator<Item = Tile>,
) -> String {
    let (count, cells) = (columns.len().max(rows.len()).max(1), cells.collect::<Vec<_>>());
    let has_values = count <= MAX_WITH_VALUES && cells.iter().any(|tile| !tile.value.is_empty());
    let side = (440 / count).clamp(if has_values { 32 } else { 6 }, 40);
    let margin = |names: &[String]| {
        8 + LETTER_WIDTH * names.iter().map(|name| name.width()).max().unwrap_or(0).min(LONGEST_NAME)
    };
    let (left, top, stride) = (margin(rows), margin(columns), LINE_HEIGHT.div_ceil(side));
    let cell = |Tile { column, row, level, tip, value }| {
        let (x, y, size) = (left + column * side, top + row * side, side - 1);
        let (fill, tip) = (color(level), escaped(&tip));
        let tile = format!(
            r#"<rect x="{x}" y="{y}" width="{size}" height="{size}" fill="{fill}"><title>{tip}</title></rect>"#
        );
        let (x, y, ink) = (x + size / 2, y + size / 2, if level < 0.6 { "#fff" } else { "#000" });
        if has_values {
            format!(r#"{tile}<text class="value" x="{x}" y="{y}" style="fill:{ink}">{value}</text>"#)
        } else {
            tile
        }
    };
    let shown = |name: &str| escaped(name.unicode_truncate(LONGEST_NAME).0);
    let row_names = rows.iter().enumerate().step_by(stride).map(|(row, name)| {
        let (x, y) = (left - 4, top + row * side + side / 2);
        format!(r#"<text x="{x}" y="{y}" text-anchor="end">{}</text>"#, shown(name))
    });
    let column_names = columns.iter().enumerate().step_by(stride).map(|(column, name)| {
        let (x, y) = (left + column * side + side / 2, top - 4);
        format!(r#"<text transform="translate({x} {y}) rotate(-90)">{}</text>"#, shown(name))
    });
    let ramp = joined((0..=4).map(|step| color(f64::from(step) / 4.0)), ",");
    format!(
        r#"<figure><figcaption>{}</figcaption><svg role="img" width="{}" height="{}">{}</svg><p class="legend">{} <span style="background:linear-gradient(90deg,{ramp})"></span> {}</p></figure>"#,
        escaped(caption),
        left + columns.len() * side,
        top + rows.len() * side,
        joined(cells.into_iter().map(cell).chain(row_names).chain(column_names), ""),
        scale.0,
        scale.1
    )
}

pub fn links(job: &Job, map: &LinkMap) -> String {
    let (count, mut seen) = (map.matrix.endpoints.len().max(1), std::collections::HashSet::new());
    let side = count.min(MAX_CELLS);
    let (unit, worth) =
        if map.cells.iter().any(|cell| cell.speed.rate.0 >= 10.0) { ("GB/s", 1.0) } else { ("MB/s", 1e-3) };
    // The slowest pairs come first, so each bin keeps its worst.
    let binned = map
        .cells
        .iter()
        .map(|cell| (cell.column * side / count, cell.row * side / count, cell))
        .filter(|&(column, row, _)| seen.insert((column, row)));
    let cells = binned.map(|(column, row, cell)| {
        let tip = format!(
            "{} to {}: {}, {}",
            job.locate(&[cell.link.from]),
            job.locate(&[cell.link.to]),
            cell.speed.rate,
            cell.link.latency_text()
        );
        Tile { column, row, level: cell.level(), tip, value: three_digits(cell.speed.rate.0 / worth) }
    });
    let first_of_bin = |bin: usize| map.matrix.endpoints.get((bin * count).div_ceil(side));
    let names: Vec<String> = (0..side).filter_map(first_of_bin).map(|&rank| job.rank_label(rank)).collect();
    heat_map(
        &format!("Links on {}, in {unit}: rows send to columns", map.matrix.backend),
        ("like its peers", "4 times slower"),
        (&names, &names),
        cells,
    )
}

pub fn traffic(matrix: &TrafficMatrix) -> String {
    let (names, side) = (&matrix.labels, matrix.labels.len());
    let tile = |index: usize| {
        let (row, column) = (index / side, index % side);
        let tip = format!("{} to {}: {}", names[row], names[column], matrix.words(matrix.totals[index]));
        Some(Tile { column, row, level: matrix.level(row, column)?, tip, value: String::new() })
    };
    let scale = [matrix.lowest(), matrix.range.1].map(|total| matrix.words(total));
    heat_map("Traffic: rows send to columns", (&scale[0], &scale[1]), (names, names), (0..side * side).filter_map(tile))
}

/// Each row is a stack of its three shares, drawn as one shape for each.
pub fn timeline(timeline: &RankTimeline) -> String {
    const WIDTH: f64 = 920.0;
    const TICKS: usize = 5;
    let (left, height) = (LETTER_WIDTH * LONGEST_NAME, (400 / timeline.rows.len()).clamp(7, 48));
    let mut shapes = Vec::new();
    for (index, row) in timeline.rows.iter().enumerate() {
        let (bottom, step) = ((index + 1) * height - 1, WIDTH / row.shares.len() as f64);
        for (activity, (name, color)) in ACTIVITIES.into_iter().enumerate().rev() {
            let edge = row.shares.iter().map(|shares| {
                let top =
                    bottom as f64 - shares.map_or(0.0, |shares| shares[..=activity].iter().sum()) * (height - 1) as f64;
                format!("V{top:.1}h{step:.2}")
            });
            let (edge, fill, tip) = (joined(edge, ""), hex(color), escaped(&row.label));
            shapes.push(format!(
                r#"<path d="M{left} {bottom}{edge}V{bottom}z" fill="{fill}"><title>{tip}: {name}</title></path>"#
            ));
        }
        if index.is_multiple_of(LINE_HEIGHT.div_ceil(height)) {
            let (x, y, label) =
                (left - 4, bottom - height / 2, escaped(row.label.unicode_truncate(LONGEST_NAME - 1).0));
            shapes.push(format!(r#"<text x="{x}" y="{y}" text-anchor="end">{label}</text>"#));
        }
    }
    let below = timeline.rows.len() * height + LINE_HEIGHT;
    shapes.extend((0..=TICKS).map(|tick| {
        let (x, time) = (left as f64 + WIDTH * tick as f64 / TICKS as f64, timeline.window.part(tick, TICKS).from_ns);
        format!(r#"<text x="{x}" y="{below}" text-anchor="middle">{time}</text>"#)
    }));
    let key = |(index, name): (usize, &str)| {
        format!(r#"<span style="width:1em;background:{}"></span> {name}"#, hex(ACTIVITIES[index].1))
    };
    let binned = if timeline.ranks_a_row > 1 {
        format!(": the busiest of every {}", timeline.ranks_a_row)
    } else {
        String::new()
    };
    format!(
        r#"<figure><figcaption>Ranks against time{binned}</figcaption><svg role="img" width="{}" height="{}">{}</svg><p class="legend">{}</p></figure>"#,
        left as f64 + WIDTH + 40.0,
        below + LINE_HEIGHT,
        shapes.concat(),
        joined(timeline.legend().into_iter().map(key), " ")
    )
}

/// Sizes across and ranks down.
pub fn ranks(source: &Source, name: &str, series: &Series) -> Option<String> {
    let ranked = |case| {
        let found = source.per_rank(case)?;
        Some((found, RankRanking::of(found, RankMetric::for_case(found.times, 0))?))
    };
    let cases: Vec<_> = series.measured().take(MAX_CELLS).filter_map(ranked).collect();
    let (first, RankRanking { metric, .. }) = cases.first().filter(|(first, _)| first.members.len() > 1)?;
    let (job, order) = (&first.launch.job, first.in_host_order());
    let bins = order.chunks(order.len().div_ceil(MAX_CELLS / 2));
    let cells = cases.iter().enumerate().flat_map(|(column, (found, ranking))| {
        bins.clone().enumerate().filter_map(move |(row, bin)| {
            let worst = bin.iter().copied().max_by_key(|&index| ranking.values[index])?;
            let tip = format!(
                "{} at {}: {}",
                job.locate(&[found.members[worst]]),
                found.case.key.bytes,
                ranking.values[worst]
            );
            Some(Tile { column, row, level: ranking.level(worst), tip, value: String::new() })
        })
    });
    let sizes: Vec<String> = cases.iter().map(|(found, _)| found.case.key.bytes.to_string()).collect();
    let names: Vec<String> = bins.clone().map(|bin| job.rank_label(first.members[bin[0]])).collect();
    Some(heat_map(
        &format!("{metric}, {name} on {}", series.label),
        ("like the median rank", "far behind"),
        (&sizes, &names),
        cells,
    ))
}

pub fn hosts(analysis: &Analysis) -> String {
    let job = &analysis.launch().job;
    let card = |group: &HostGroup| {
        let ((index, ranks), names) =
            (&group.hosts[0], group.hosts.iter().map(|(host, _)| &job.hosts[*host].name).collect::<Vec<_>>());
        let host = &job.hosts[*index];
        let mut lines = vec![if names.len() > 1 {
            format!("{} each", counted(ranks.len(), "rank"))
        } else {
            numbered("rank", ranks)
        }];
        lines.extend(
            host.cpu_model.iter().map(|model| format!("{model}, {}", counted(host.numa_nodes.len(), "NUMA node"))),
        );
        lines.extend(job.gpus[job.gpus_of(*index)].iter().map(|gpu| {
            let links = [
                gpu.pci.link().map(|link| format!("PCIe {link}")),
                (gpu.nvlinks_up() > 0).then(|| counted(gpu.nvlinks_up(), gpu.vendor.link())),
            ];
            joined(std::iter::once(format!("GPU {}: {}", gpu.index, gpu.name)).chain(links.into_iter().flatten()), ", ")
        }));
        lines.extend(host.nics.iter().map(|nic| format!("{}: {} {}", nic.name, nic.kind, nic.state())));
        for map in &analysis.link_maps {
            let both = map.sending.get(index).zip(map.receiving.get(index));
            lines.extend(both.map(|(sending, receiving)| {
                format!("{}: sends {}, receives {}", map.matrix.backend, sending.rate, receiving.rate)
            }));
        }
        let class = group.trouble.unwrap_or(Severity::Info);
        format!(
            r#"<div class="host {class}"><b>{}</b><br>{}</div>"#,
            escaped(&abridged(&names)),
            joined(lines.iter().map(|line| escaped(line)), "<br>")
        )
    };
    format!(r#"<div class="tiles">{}</div>"#, joined(analysis.host_groups.iter().take(MAX_CELLS).map(card), ""))
}
