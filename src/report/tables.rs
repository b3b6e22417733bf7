//! The tables and facts that reports for people share, as plain cells.

use std::collections::BTreeSet;

use crate::analysis::{LinkMap, Panel, Source, Status, Study};
use crate::model::Case;
use crate::text::{abridged, joined, printable};

pub struct Table {
    pub header: Vec<&'static str>,
    /// This many leading columns hold words; the rest hold numbers.
    pub word_columns: usize,
    pub rows: Vec<Vec<String>>,
}

pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn cases(panel: &Panel) -> Table {
    let row = |label: &str, case: &Case| {
        vec![
            label.to_owned(),
            case.bytes.to_string(),
            cell(case.time_ns),
            cell(case.interval_ns.map(|(low, high)| format!("{low} - {high}"))),
            cell(case.min_ns),
            cell(case.p99_ns),
            cell(case.algbw()),
            cell(case.busbw()),
            cell(case.samples),
            case.check.to_string(),
        ]
    };
    let rows = panel.series.iter().flat_map(|series| {
        series.cases.iter().filter(|(_, case)| case.has_result()).map(|(_, case)| row(&series.label, case))
    });
    let header = vec!["backend", "size", "time", "95% interval", "min", "p99", "algbw", "busbw", "samples", "check"];
    Table { header, word_columns: 1, rows: rows.collect() }
}

pub fn headlines(study: &Study) -> Table {
    let mut rows = Vec::new();
    for panel in &study.panels {
        for series in panel.series.iter().filter(|series| series.latency().is_some()) {
            rows.push(vec![
                panel.name.clone(),
                series.label.clone(),
                cell(series.peak().map(|(rate, _)| format!("{rate} {}", series.rate_metric()))),
                cell(series.peak().map(|(_, size)| size)),
                cell(study.ceiling(series).map(|ceiling| ceiling.rate)),
                cell(series.half_peak()),
                cell(series.latency().map(|(time, _)| time)),
                cell(series.latency().map(|(_, size)| size)),
            ]);
        }
    }
    Table {
        header: vec!["workload", "backend", "peak", "at", "ceiling", "half peak", "latency", "at"],
        word_columns: 2,
        rows,
    }
}

/// What the ceilings in the headline figures rest on.
pub fn ceilings(study: &Study) -> BTreeSet<String> {
    let ceilings = study.panels.iter().flat_map(|panel| &panel.series).filter_map(|series| study.ceiling(series));
    ceilings.map(|ceiling| printable(&format!("The ceiling of {} is {}.", ceiling.rate, ceiling.basis))).collect()
}

pub fn links(study: &Study) -> Table {
    let job = &study.subject().job;
    let mut rows = Vec::new();
    for LinkMap { matrix, classes, .. } in &study.link_maps {
        rows.extend(classes.iter().map(|class| {
            let slowest = format!("{} to {}", job.locate(&[class.slowest.from]), job.locate(&[class.slowest.to]));
            let figures = [
                class.links.to_string(),
                class.latency.to_string(),
                class.median.to_string(),
                matrix.bandwidth(class.slowest.time()).to_string(),
            ];
            [printable(&matrix.backend), class.class.to_string()]
                .into_iter()
                .chain(figures)
                .chain([printable(&slowest)])
                .collect()
        }));
    }
    Table {
        header: vec!["links on", "class", "pairs", "latency", "median", "slowest", "which is"],
        word_columns: 2,
        rows,
    }
}

/// What was run, where and on what.
pub fn facts(source: &Source) -> Vec<(&'static str, String)> {
    let (profile, status) = (&source.profile, Status::of(source));
    let hosts: Vec<&str> = profile.job.hosts.iter().map(|host| host.name.as_str()).collect();
    let software = profile.job.software.first().cloned().unwrap_or_default();
    let facts = [
        ("file", source.name.clone()),
        ("tool", profile.tool.clone()),
        ("command", shlex::try_join(profile.command.iter().map(String::as_str)).unwrap_or_default()),
        ("started", profile.started.clone().unwrap_or_default()),
        ("job", format!("{}; {}; {}", status.extent, status.state, status.verification)),
        ("hosts", abridged(&hosts)),
        ("GPUs", joined(profile.job.gpus.iter().map(|gpu| &gpu.name).collect::<BTreeSet<_>>(), ", ")),
        ("software", software.versions()),
        ("NCCL via", joined(profile.transports.iter().map(|transport| &transport.via).collect::<BTreeSet<_>>(), ", ")),
        ("tuning", joined(software.variables.iter().map(|(name, value)| format!("{name}={value}")), " ")),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name, printable(&value))).collect()
}

pub fn skipped(study: &Study) -> Vec<String> {
    let all = study.sources.iter().flat_map(|source| &source.profile.skipped);
    all.map(|skipped| printable(&format!("{}: {}", skipped.what, skipped.reason))).collect()
}
