//! Curves as SVG: bandwidth and latency side by side, a row to a workload.

use std::io::{self, Write};

use plotters::coord::Shift;
use plotters::prelude::*;

use super::pictures::escaped;
use crate::analysis::{Analysis, Metric, Panel, Series};
use crate::model::Case;
use crate::palette::SERIES;
use crate::text::{joined, printable};
use crate::units::Bytes;

const CHART: (u32, u32) = (560, 360);
/// More than this many workloads make a picture that nothing opens.
const MAX_PANELS: usize = 60;

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let panels: Vec<&Panel> = analysis.panels.iter().filter(|panel| is_drawable(panel)).collect();
    if panels.is_empty() && !analysis.findings.is_empty() && analysis.link_maps.is_empty() {
        return out.write_all(findings_picture(analysis).as_bytes());
    }
    if panels.is_empty() || panels.len() > MAX_PANELS {
        return Err(io::Error::other(format!(
            "an SVG takes 1 to {MAX_PANELS} charts, and this has {}: use --format html",
            panels.len()
        )));
    }
    out.write_all(picture(&panels, Some(&verdict(analysis)))?.as_bytes())
}

fn verdict(analysis: &Analysis) -> String {
    printable(&format!("Verdict: {}", crate::views::verdict(analysis).0))
}

/// A run that failed before its first result has only these to show.
fn findings_picture(analysis: &Analysis) -> String {
    let texts =
        analysis.findings.iter().map(|finding| format!("{} [{}] {}", finding.severity, finding.kind, finding.message));
    let lines: Vec<String> = std::iter::once(verdict(analysis))
        .chain(texts)
        .flat_map(|text| textwrap::wrap(&text, 130).iter().map(|line| escaped(line)).collect::<Vec<_>>())
        .collect();
    let body = lines.iter().zip(1..).map(|(line, row)| format!(r#"<text x="10" y="{}">{line}</text>"#, 20 * row));
    let (width, height) = (2 * CHART.0, 20 * lines.len() + 20);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="monospace" font-size="14">{}</svg>"#,
        joined(body, "")
    )
}

pub fn is_drawable(panel: &Panel) -> bool {
    panel.series.iter().any(|series| series.measured().next().is_some())
}

pub fn picture(panels: &[&Panel], caption: Option<&str>) -> io::Result<String> {
    let mut svg = String::new();
    let mut draw = || {
        let page = SVGBackend::with_string(&mut svg, (2 * CHART.0, CHART.1 * panels.len() as u32)).into_drawing_area();
        page.fill(&WHITE)?;
        let body = caption.map_or(Ok(page.clone()), |caption| page.titled(caption, ("sans-serif", 20)))?;
        for (panel, row) in panels.iter().zip(body.split_evenly((panels.len(), 1))) {
            let halves = row.titled(&printable(&panel.title), ("sans-serif", 20))?.split_evenly((1, 2));
            let mut metrics = vec![panel.metric(Metric::Busbw), Metric::Latency];
            metrics.dedup();
            metrics.into_iter().zip(&halves).try_for_each(|(metric, half)| chart(panel, metric, half))?;
        }
        page.present()
    };
    draw().map_err(|error| io::Error::other(error.to_string()))?;
    Ok(svg)
}

/// Both logarithmic axes are drawn as linear ones of exponents, so that their ticks fall on powers.
fn chart(
    panel: &Panel,
    metric: Metric,
    area: &DrawingArea<SVGBackend, Shift>,
) -> Result<(), DrawingAreaErrorKind<io::Error>> {
    let is_log = metric == Metric::Latency;
    let height = |value: f64| if is_log { value.max(1.0).log10() } else { value };
    let across = |size: Bytes| (size.0.max(1) as f64).log2();
    let values = || panel.series.iter().flat_map(Series::measured).filter_map(|case| metric.of(case)).map(height);
    let (low, high) = (values().fold(f64::MAX, f64::min), values().fold(1e-9, f64::max));
    let heights = if is_log { low.floor().min(high)..high.floor() + 1.0 } else { 0.0..high * 1.1 };
    let sizes = across(panel.sizes[0]) - 0.5..across(panel.sizes[panel.sizes.len() - 1]) + 0.5;
    let decades = (heights.end - heights.start) as usize + 1;
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(36)
        .y_label_area_size(84)
        .build_cartesian_2d(sizes, heights.clone())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style(("sans-serif", 15))
        .x_labels(8)
        .y_labels(if is_log { decades } else { 6 })
        .x_label_formatter(&|&power| {
            if power >= 0.0 { Bytes(power.exp2().round() as u64).to_string() } else { String::new() }
        })
        .y_label_formatter(&|&value| metric.format(if is_log { 10f64.powf(value) } else { value }))
        .x_desc("size")
        .y_desc(metric.to_string())
        .draw()?;
    for (index, (series, hue)) in panel.series.iter().zip(panel.hues()).enumerate() {
        let [red, green, blue] = SERIES[hue];
        let color = RGBColor(red, green, blue);
        let point = |case: &Case| Some((across(case.key.bytes), height(metric.of(case)?)));
        let whisker = |case: &Case| {
            let (low, high) = metric.interval(case)?;
            Some(PathElement::new(
                [low, high].map(|value| (across(case.key.bytes), height(value).clamp(heights.start, heights.end))),
                color.mix(0.5),
            ))
        };
        chart.draw_series(series.measured().filter_map(whisker))?;
        let line = chart.draw_series(
            LineSeries::new(series.measured().filter_map(point), color.filled().stroke_width(2)).point_size(3),
        )?;
        if index < 2 * SERIES.len() {
            line.label(&series.label)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], color.stroke_width(3)));
        }
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 15))
        .background_style(WHITE.mix(0.8))
        .draw()
}
