//! Gauges in base units, for node_exporter's textfile collector. It refuses time stamps and repeated series.

use std::collections::BTreeMap;
use std::io::{self, Write};

use strum::VariantArray;

use crate::analysis::{Analysis, HostStatus, JobTime, Series};
use crate::model::{CaseKey, Dimension, Ending, Severity};
use crate::text::{joined, printable};

type Labels = Vec<(&'static str, String)>;

/// A metric's name, less `collscope_`, and its help.
type Family = (&'static str, &'static str);

const RUN: Family = ("run_completed", "1 if the run measured all that it was asked to.");
const STARTED: Family = ("run_start_time_seconds", "When the run began, in Unix time.");
const VERDICT: Family = ("host_verdict", "1 for the verdict that the host got, and 0 for the others.");
const LINK: Family = ("host_link_bytes_per_second", "The fastest link of the host's slowest rail.");
const EXPECTATION: Family = ("expectation_met", "1 if the rule of --expect was met.");
const FINDINGS: Family = ("findings", "The number of findings of each severity.");
const TIME: Family = ("case_duration_seconds", "The time of one call.");
const BUSBW: Family = ("case_busbw_bytes_per_second", "The bus bandwidth of one call.");

const SHARE: Family =
    ("job_time_ratio", "The share of a watched job's time that its mean rank spent in each kind of call.");

/// By family, and then by labels. Of a case that was measured twice, the later stands.
#[derive(Default)]
struct Metrics(BTreeMap<Family, BTreeMap<String, f64>>);

impl Metrics {
    fn set(&mut self, family: Family, labels: &[&Labels], value: f64) {
        let label = |(name, value): &(&str, String)| {
            format!("{name}=\"{}\"", printable(value).replace('\\', "\\\\").replace('"', "\\\""))
        };
        let labels = joined(labels.iter().copied().flatten().map(label), ",");
        self.0
            .entry(family)
            .or_default()
            .insert(if labels.is_empty() { labels } else { format!("{{{labels}}}") }, value);
    }
}

fn dimensions(key: &CaseKey) -> Labels {
    let value =
        |dimension| if dimension == Dimension::Bytes { Some(key.bytes.0.to_string()) } else { key.value(dimension) };
    Dimension::VARIANTS.iter().filter_map(|&dimension| Some((dimension.into(), value(dimension)?))).collect()
}

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let mut metrics = Metrics::default();
    // A file name that changes every night would start new series, so it is there only where it tells runs apart.
    let of_source = |index: usize| -> Labels {
        let source = &analysis.sources[index];
        let file = (analysis.sources.len() > 1).then(|| ("file", source.name.clone()));
        file.into_iter().chain(source.profile.label.clone().map(|label| ("label", label))).collect()
    };
    for (index, source) in analysis.sources.iter().enumerate() {
        let (run, profile) = (of_source(index), &source.profile);
        metrics.set(RUN, &[&run], f64::from(profile.ending == Some(Ending::Completed)));
        if let Some(started) = profile.started.as_ref().and_then(|text| text.parse::<jiff::Timestamp>().ok()) {
            metrics.set(STARTED, &[&run], started.as_second() as f64);
        }
        for time in profile.watched().into_iter().map(JobTime::of) {
            for (part, share) in [
                ("collectives", time.collectives),
                ("point-to-point", time.point_to_point),
                ("elsewhere", time.outside_calls() + time.finalize),
            ] {
                metrics.set(SHARE, &[&run, &vec![("in", part.into())]], share);
            }
        }
        for case in analysis
            .panels
            .iter()
            .flat_map(|panel| &panel.series)
            .filter(|series| series.source == index)
            .flat_map(Series::measured)
        {
            let key = dimensions(&case.key);
            if let Some(time) = case.time_ns {
                metrics.set(TIME, &[&run, &key], time.0 as f64 / 1e9);
            }
            if let Some(rate) = case.busbw() {
                metrics.set(BUSBW, &[&run, &key], (rate.0 * 1e9).round());
            }
        }
    }
    let run = if analysis.sources.len() == 1 { of_source(0) } else { Labels::new() };
    for host in &analysis.verdicts {
        let name = vec![("host", host.name.clone())];
        for verdict in [HostStatus::Pass, HostStatus::Fail, HostStatus::Untested] {
            metrics.set(
                VERDICT,
                &[&run, &name, &vec![("verdict", verdict.to_string())]],
                f64::from(host.verdict == verdict),
            );
        }
        for (direction, rate) in [("sends", host.sends_gb_s), ("receives", host.receives_gb_s)] {
            if let Some(rate) = rate {
                metrics.set(LINK, &[&run, &name, &vec![("direction", direction.into())]], (rate.0 * 1e9).round());
            }
        }
    }
    for outcome in &analysis.expectations {
        let rule = vec![("rule", outcome.expectation.to_string())];
        metrics.set(EXPECTATION, &[&of_source(outcome.source), &rule], f64::from(outcome.misses.is_empty()));
    }
    for severity in [Severity::Info, Severity::Warning, Severity::Error] {
        let count = analysis.findings.iter().filter(|finding| finding.severity == severity).count();
        metrics.set(FINDINGS, &[&run, &vec![("severity", severity.to_string())]], count as f64);
    }
    for ((name, help), series) in metrics.0 {
        writeln!(out, "# HELP collscope_{name} {help}\n# TYPE collscope_{name} gauge")?;
        series.into_iter().try_for_each(|(labels, value)| writeln!(out, "collscope_{name}{labels} {value}"))?;
    }
    writeln!(out, "# EOF")
}
