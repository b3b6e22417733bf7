//! Every GPU of every host, and one GPU's history with the case that was running.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::analysis::Analysis;
use crate::model::{GpuReading, Launch, Origin, Severity, throttle_names};
use crate::text::{counted, joined, printable};
use crate::tui::state::Dashboard;
use crate::tui::theme::{self, MUTED, SERIES};
use crate::tui::widgets::axis::Axis;
use crate::tui::widgets::grid::{self, numbers, text, words};
use crate::tui::widgets::plot::{Plot, Point, Trace};
use crate::tui::widgets::{boxed, explain, lines};
use crate::units::{Bandwidth, Bytes};

pub const UTILISATION: Style = Style::new().fg(SERIES[2].0);
const SPARK_WIDTH: usize = 12;

struct Gauge {
    name: &'static str,
    width: u16,
    read: fn(&GpuReading) -> Option<f64>,
    format: fn(f64) -> String,
}

fn both_ways(traffic: Option<(u64, u64)>) -> Option<f64> {
    traffic.map(|(sent, received)| (sent as f64 + received as f64) / 1e9)
}

const GAUGES: [Gauge; 7] = [
    Gauge {
        name: "use",
        width: 4,
        read: |reading| reading.utilisation_percent.map(f64::from),
        format: |percent| format!("{percent:.0}%"),
    },
    Gauge {
        name: "memory",
        width: 8,
        read: |reading| reading.memory_used_bytes.map(|bytes| bytes.0 as f64),
        format: |bytes| Bytes(bytes as u64).to_string(),
    },
    Gauge {
        name: "power",
        width: 5,
        read: |reading| reading.power_milliwatts.map(|power| f64::from(power) / 1e3),
        format: |watts| format!("{watts:.0} W"),
    },
    Gauge {
        name: "temp",
        width: 5,
        read: |reading| reading.temperature_celsius.map(f64::from),
        format: |celsius| format!("{celsius:.0} C"),
    },
    Gauge {
        name: "clock",
        width: 8,
        read: |reading| reading.sm_clock_mhz.map(f64::from),
        format: |clock| format!("{clock:.0} MHz"),
    },
    Gauge {
        name: "PCIe",
        width: 9,
        read: |reading| both_ways(reading.pcie_bytes_per_second),
        format: |rate| Bandwidth(rate).to_string(),
    },
    Gauge {
        name: "NVLink",
        width: 9,
        read: |reading| both_ways(reading.nvlink_bytes_per_second),
        format: |rate| Bandwidth(rate).to_string(),
    },
];

impl Gauge {
    fn show(&self, reading: Option<&GpuReading>) -> Span<'static> {
        reading.and_then(self.read).map_or(Span::styled("n/a", MUTED), |value| Span::raw((self.format)(value)))
    }
}

/// A live run shows the present; a saved one the last reading taken while measuring.
pub fn shown_reading(analysis: &Analysis, gpu: usize) -> Option<&GpuReading> {
    let telemetry = &analysis.launch().telemetry;
    let latest = telemetry.latest_reading(gpu).filter(|_| analysis.sources[0].live);
    latest.or_else(|| telemetry.readings(gpu).next_back().map(|(_, reading)| reading))
}

fn throttle(reading: Option<&GpuReading>) -> Span<'static> {
    match reading.and_then(|reading| reading.clock_event_reasons).map(throttle_names) {
        None => Span::styled("n/a", MUTED),
        Some(names) if names.is_empty() => Span::styled("no", MUTED),
        Some(names) => Span::styled(joined(names, ", "), theme::severity(Severity::Warning).0),
    }
}

fn sparkline(launch: &Launch, gpu: usize) -> Line<'static> {
    let history: Vec<Option<u32>> =
        launch.telemetry.readings(gpu).map(|(_, reading)| reading.utilisation_percent).collect();
    let block = |bin: &[Option<u32>]| {
        bin.iter()
            .flatten()
            .max()
            .and_then(|percent| char::from_u32('▁' as u32 + percent.min(&100) * 7 / 100))
            .unwrap_or(' ')
    };
    Line::styled(history.chunks(history.len().div_ceil(SPARK_WIDTH).max(1)).map(block).collect::<String>(), UTILISATION)
}

pub fn draw(dashboard: &mut Dashboard, analysis: &Analysis, area: Rect, buffer: &mut Buffer) {
    let (profile, job) = (analysis.subject(), &analysis.launch().job);
    if job.gpus.is_empty() {
        return explain(
            "The ranks saw no GPU, or the run used no GPU backend. `collscope doctor` says what this host has.",
            boxed("GPUs", "", area, buffer),
            buffer,
        );
    }
    let gpus: Vec<usize> =
        (0..job.gpus.len()).filter(|&gpu| dashboard.matches(&job.hosts[job.gpus[gpu].host].name)).collect();
    let list_height = (gpus.len() + 3).min(usize::from(area.height) * 11 / 20) as u16;
    let [list, detail] = Layout::vertical([Constraint::Length(list_height), Constraint::Fill(1)]).areas(area);
    let inside = boxed(
        &counted(gpus.len(), "GPU"),
        &profile.doing().filter(|_| analysis.sources[0].live).unwrap_or(dashboard.filter.to_string()),
        list,
        buffer,
    );
    let host_width = job.hosts.iter().map(|host| host.name.len()).max().unwrap_or(0).min(usize::from(inside.width) / 8);
    let mut columns =
        vec![words("host", host_width), numbers("GPU", 3), words("history", SPARK_WIDTH), words("throttled", 9)];
    columns.extend(GAUGES.iter().map(|gauge| numbers(gauge.name, gauge.width)));
    let row = |index: usize| {
        let (gpu, reading) = (&job.gpus[gpus[index]], shown_reading(analysis, gpus[index]));
        let start = [
            text(printable(&job.hosts[gpu.host].name)),
            text(gpu.index),
            sparkline(analysis.launch(), gpus[index]),
            throttle(reading).into(),
        ];
        start.into_iter().chain(GAUGES.iter().map(|gauge| gauge.show(reading).into())).collect()
    };
    let selected = dashboard.row(gpus.len());
    dashboard.targets.list = Some(grid::draw(&columns, gpus.len(), Some(selected), row, inside, buffer));
    if let Some(&gpu) = gpus.get(selected) {
        draw_detail(dashboard, analysis, gpu, detail, buffer);
    }
}

pub fn draw_detail(dashboard: &mut Dashboard, analysis: &Analysis, index: usize, area: Rect, buffer: &mut Buffer) {
    let (profile, launch) = (analysis.subject(), analysis.launch());
    let (gpu, gauge) = (&launch.job.gpus[index], &GAUGES[dashboard.gauge % GAUGES.len()]);
    let facts = [
        Some(gpu.pci.address.clone()),
        gpu.pci.link().map(|link| format!("PCIe {link}")),
        (!gpu.nvlinks.is_empty()).then(|| format!("{}/{} {}s", gpu.nvlinks_up(), gpu.nvlinks.len(), gpu.vendor.link())),
        gpu.memory_bytes.filter(|_| area.width >= 110).map(|bytes| bytes.to_string()),
        gpu.power_limit_milliwatts.filter(|_| area.width >= 110).map(|limit| format!("limit {} W", limit / 1000)),
    ];
    let inside = boxed(
        &format!("{} · {} · {}", gauge.name, launch.job.gpu_name(index), gpu.name),
        &joined(facts.into_iter().flatten(), " · "),
        area,
        buffer,
    );
    let history: Vec<_> = launch.telemetry.readings(index).collect();
    dashboard.samples_back = dashboard.samples_back.min(history.len().saturating_sub(1));
    let Some(&(sample, reading)) = history.iter().nth_back(dashboard.samples_back) else {
        let reason = if profile.origin == Origin::Run {
            "There are no readings for this GPU: the driver gives none, telemetry is off, or the run was too short."
        } else {
            "A log has no GPU readings."
        };
        return explain(reason, inside, buffer);
    };
    let [readout, chart] = Layout::vertical([Constraint::Length(2), Constraint::Fill(1)]).areas(inside);
    let seconds = |at: crate::units::Nanos| at.0 as f64 / 1e9;
    let case = sample
        .case
        .and_then(|case| profile.cases.get(case))
        .map_or("no single case".into(), |case| printable(&case.key.label()));
    let moment = Line::from(vec![
        Span::styled(format!("at {:.1} s, during ", seconds(sample.at_ns)), MUTED),
        Span::raw(case),
        Span::styled("  throttled ", MUTED),
        throttle(Some(reading)),
    ]);
    let values = GAUGES.iter().cycle().skip(dashboard.gauge).take(GAUGES.len());
    lines(
        [
            moment,
            values
                .flat_map(|gauge| {
                    [Span::styled(format!("{} ", gauge.name), MUTED), gauge.show(Some(reading)), Span::raw("  ")]
                })
                .collect(),
        ],
        readout,
        buffer,
    );

    let point = |(sample, reading): &(&crate::model::TelemetrySample, &GpuReading)| {
        Some(Point { x: seconds(sample.at_ns), y: (gauge.read)(reading)?, spread: None })
    };
    let points: Vec<Point> = history.iter().filter_map(point).collect();
    let Some(last) = points.last() else { return explain("This GPU does not give that reading.", chart, buffer) };
    let x = Axis::seconds(0.0, last.x, chart.width);
    // The first gauge is a percentage, and its axis always runs to 100.
    let y = Axis::linear(
        0.0,
        points
            .iter()
            .map(|point| point.y)
            .fold(if dashboard.gauge.is_multiple_of(GAUGES.len()) { 100.0 } else { 1.0 }, f64::max),
        usize::from(chart.height / 3).max(2),
        gauge.format,
    );
    Plot {
        x,
        y,
        traces: vec![Trace { points, color: SERIES[2].0, marker: None }],
        cursor: Some(seconds(sample.at_ns)),
    }
    .draw(chart, buffer);
}
