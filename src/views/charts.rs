//! Line charts other than curves over size: a trend through several runs, the timeline of one, and scaling.

use crate::analysis::{Analysis, ScalingCurve, Timeline, Trend, Unit, shares_over_time};
use crate::model::Watched;
use crate::text::{counted, printable};
use crate::units::Rank;

/// Of hosts on a timeline: the slowest few.
const MAX_HOSTS: usize = 4;

/// What a chart's horizontal axis is.
pub enum Across {
    /// Into a run, from the first to the second.
    Seconds(f64, f64),
    /// One for each whole number from 0.
    Names(Vec<String>),
}

/// One line of a chart. A line that is alone may have no name.
pub struct Line {
    pub name: Option<String>,
    pub points: Vec<(f64, f64)>,
}

/// Lines on a value axis that starts at 0.
pub struct LineChart {
    pub title: String,
    pub unit: Unit,
    pub across: Across,
    pub lines: Vec<Line>,
    /// The points at which something changed.
    pub marks: Vec<(f64, f64)>,
}

fn by_name(title: String, unit: Unit, values: impl Iterator<Item = (String, f64)>) -> LineChart {
    let (names, points) = values.enumerate().map(|(place, (name, value))| (name, (place as f64, value))).unzip();
    LineChart { title, unit, across: Across::Names(names), lines: vec![Line { name: None, points }], marks: Vec::new() }
}

fn over_the_run(analysis: &Analysis, title: String, unit: Unit, lines: Vec<Line>) -> LineChart {
    let across = Across::Seconds(0.0, analysis.subject().elapsed_ns.0 as f64 / 1e9);
    LineChart { title, unit, across, lines, marks: Vec::new() }
}

pub fn trend(trend: &Trend) -> LineChart {
    let values = trend.points.iter().map(|point| (printable(point.day()), point.value));
    let marks = trend.steps.iter().map(|step| (step.point as f64, trend.points[step.point].value)).collect();
    LineChart { marks, ..by_name(trend.figure.clone(), trend.unit, values) }
}

/// Bandwidth and then latency, with the ranks across.
pub fn scaling(curve: &ScalingCurve) -> Vec<LineChart> {
    let chart = |(unit, values): (Unit, Vec<(usize, f64)>)| {
        let figure = if unit == Unit::Rate { "peak busbw" } else { "latency of the smallest size" };
        let values = values.into_iter().map(|(ranks, value)| (counted(ranks, "rank"), value));
        by_name(format!("{}: {figure}", curve.name), unit, values)
    };
    curve.lines().map(chart).collect()
}

/// Of a long run: its largest collective, and its slowest hosts' links.
pub fn timeline(analysis: &Analysis) -> Vec<LineChart> {
    let Some(timeline) = Timeline::of(analysis.subject(), analysis.sources[0].launch_index()) else {
        return Vec::new();
    };
    let mut charts = Vec::new();
    if let Some(case) = timeline.case {
        let line = Line { name: None, points: timeline.times() };
        charts.push(over_the_run(analysis, case.key.label(), Unit::Time, vec![line]));
    }
    let line =
        |(host, points): (usize, _)| Line { name: Some(printable(&analysis.launch().job.hosts[host].name)), points };
    let hosts: Vec<Line> = timeline.slowest_hosts(MAX_HOSTS).into_iter().map(line).collect();
    if !hosts.is_empty() {
        charts.push(over_the_run(analysis, "Links of the slowest hosts".into(), Unit::Rate, hosts));
    }
    charts
}

/// Of a watched job: the mean rank's, or one rank's own.
pub fn shares(analysis: &Analysis, watched: &Watched, rank: Option<Rank>) -> LineChart {
    let launch = analysis.launch();
    let title = rank.map_or("Share of time".into(), |rank| format!("Share of time: {}", launch.job.locate(&[rank])));
    let lines = shares_over_time(watched, launch, rank).into_iter();
    let lines = lines.map(|(name, points)| Line { name: Some(name.into()), points }).collect();
    let run = watched.extent();
    let across = Across::Seconds(run.from_ns.0 as f64 / 1e9, run.to_ns.0 as f64 / 1e9);
    LineChart { title, unit: Unit::Percent, across, lines, marks: Vec::new() }
}
