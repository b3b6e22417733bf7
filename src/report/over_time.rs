//! Line charts other than curves over size: a trend through several runs, the timeline of one, and scaling.

use std::io;

use plotters::prelude::*;

use super::document::{Block, Table, section};
use crate::analysis::{Analysis, ScalingCurve, Timeline, Trend, Unit, shares_over_time};
use crate::palette::SERIES;
use crate::text::{counted, printable};

const CHART: (u32, u32) = (540, 240);
/// Of hosts on a timeline: the slowest few.
const MAX_LINES: usize = 6;

pub fn trend_blocks(trends: &[Trend]) -> Vec<Block> {
    let changes = trends.iter().flat_map(|trend| {
        trend.steps.iter().map(move |step| format!("{} {}. {}.", trend.figure, trend.describe(step), step.what_else()))
    });
    let row = |trend: &Trend| {
        let [first, last] = [0, trend.points.len() - 1].map(|point| trend.unit.show(trend.points[point].value));
        vec![trend.figure.clone(), trend.points.len().to_string(), first, last, trend.steps.len().to_string()]
    };
    let table = Table::block(&["figure", "runs", "first", "latest", "changes"], 1, trends.iter().map(row));
    section("Trend", [Block::List(changes.collect())].into_iter().chain(table))
}

/// A line's name in the legend, if it needs one, and its points.
type Line = (Option<String>, Vec<(f64, f64)>);

struct Chart<'a> {
    title: &'a str,
    unit: Unit,
    lines: Vec<Line>,
    marks: Vec<(f64, f64)>,
    x_label: &'a dyn Fn(f64) -> String,
}

pub fn trend_picture(trend: &Trend) -> io::Result<String> {
    let at = |point: usize| (point as f64, trend.points[point].value);
    let day = |x: f64| {
        let point = trend.points.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6);
        point.map(|point| printable(point.day())).unwrap_or_default()
    };
    let (lines, marks) = (
        vec![(None, (0..trend.points.len()).map(at).collect())],
        trend.steps.iter().map(|step| at(step.point)).collect(),
    );
    Chart { title: &trend.figure, unit: trend.unit, lines, marks, x_label: &day }.draw()
}

pub fn scaling_picture(curve: &ScalingCurve) -> io::Result<String> {
    let picture = |(unit, values): (Unit, Vec<(usize, f64)>)| {
        let ranks = |x: f64| {
            let point = values.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6);
            point.map(|&(ranks, _)| counted(ranks, "rank")).unwrap_or_default()
        };
        let points = values.iter().enumerate().map(|(place, &(_, value))| (place as f64, value)).collect();
        let title = format!("{}: {}", curve.name, if unit == Unit::Rate { "peak busbw" } else { "latency" });
        Chart { title: &title, unit, lines: vec![(None, points)], marks: Vec::new(), x_label: &ranks }.draw()
    };
    curve.lines().map(picture).collect()
}

pub fn timeline_pictures(analysis: &Analysis) -> io::Result<Vec<String>> {
    let Some(timeline) = Timeline::of(analysis.subject(), analysis.sources[0].launch_index()) else {
        return Ok(Vec::new());
    };
    let x_label = &|seconds: f64| format!("{seconds} s");
    let times = timeline.case.map(|case| (case.key.label(), Unit::Time, vec![(None, timeline.times())]));
    let host = |(host, points): (usize, _)| (Some(printable(&analysis.launch().job.hosts[host].name)), points);
    let hosts: Vec<_> = timeline.slowest_hosts(MAX_LINES).into_iter().map(host).collect();
    let links = (!hosts.is_empty()).then(|| ("links of the slowest hosts".into(), Unit::Rate, hosts));
    times
        .into_iter()
        .chain(links)
        .map(|(title, unit, lines)| Chart { title: &title, unit, lines, marks: Vec::new(), x_label }.draw())
        .collect()
}

/// Of a watched job.
pub fn shares_picture(analysis: &Analysis) -> io::Result<Option<String>> {
    let shares =
        analysis.subject().watched().into_iter().flat_map(|watched| shares_over_time(watched, analysis.launch(), None));
    let lines: Vec<Line> = shares.map(|(name, points)| (Some(name.into()), points)).collect();
    let x_label = &|seconds: f64| format!("{seconds} s");
    let chart =
        Chart { title: "the mean rank's share of time", unit: Unit::Percent, lines, marks: Vec::new(), x_label };
    (!chart.lines.is_empty()).then(|| chart.draw()).transpose()
}

impl Chart<'_> {
    fn draw(&self) -> io::Result<String> {
        let mut svg = String::new();
        let points = || self.lines.iter().flat_map(|(_, points)| points);
        let (last, highest) =
            points().fold((1e-3, 1e-9), |(last, highest): (f64, f64), &(x, y)| (last.max(x), highest.max(y)));
        let mut draw = || {
            let page = SVGBackend::with_string(&mut svg, CHART).into_drawing_area();
            let mut chart = ChartBuilder::on(&page)
                .caption(printable(self.title), ("sans-serif", 17))
                .margin(8)
                .margin_right(28)
                .x_label_area_size(24)
                .y_label_area_size(76)
                .build_cartesian_2d(0.0..last, 0.0..1.1 * highest)?;
            chart
                .configure_mesh()
                .max_light_lines(0)
                .bold_line_style(BLACK.mix(0.08))
                .label_style(("sans-serif", 14))
                .x_labels(7)
                .y_labels(5)
                .x_label_formatter(&|&x| (self.x_label)(x))
                .y_label_formatter(&|&y| self.unit.show(y))
                .draw()?;
            for ((name, points), [red, green, blue]) in self.lines.iter().zip(SERIES) {
                let color = RGBColor(red, green, blue);
                let line = chart.draw_series(
                    LineSeries::new(points.iter().copied(), color.filled().stroke_width(2)).point_size(2),
                )?;
                if let Some(name) = name {
                    line.label(name)
                        .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], color.stroke_width(3)));
                }
            }
            chart.draw_series(self.marks.iter().map(|&at| Circle::new(at, 7, BLACK.stroke_width(2))))?;
            if self.lines.iter().any(|(name, _)| name.is_some()) {
                chart
                    .configure_series_labels()
                    .position(SeriesLabelPosition::LowerLeft)
                    .background_style(WHITE.mix(0.8))
                    .draw()?;
            }
            page.present()
        };
        draw().map_err(|error| io::Error::other(error.to_string()))?;
        Ok(svg)
    }
}
