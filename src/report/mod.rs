//! Profiles as documents, one file per format.

mod csv;
mod drain;
mod html;
mod json;
mod junit;
mod line_chart;
mod markdown;
mod nccl_tests;
mod openmetrics;
mod pictures;
mod row;
mod svg;
mod text;
mod trace;

use std::io::{self, Write};
use std::path::Path;

pub use text::write as write_text;

use crate::analysis::{Analysis, ComparisonSet, SlowdownGate};
use crate::views::{self, Detail, comparison};

/// What `report` can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Markdown,
    Csv,
    Json,
    /// One self-contained page
    Html,
    Svg,
    /// A Chrome trace, for Perfetto
    Trace,
    /// The table of nccl-tests
    NcclTests,
    /// Each host's verdict, with its reasons
    Hosts,
    /// The hosts with a fault of their own, for scontrol and --exclude
    Drain,
    /// Gauges for node_exporter's textfile collector
    Openmetrics,
    /// A test case for each host and expectation
    Junit,
}

/// What `compare` can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ComparisonFormat {
    Text,
    Markdown,
    Json,
}

impl Format {
    /// The format that a file's name promises, for the extensions that have one.
    pub fn of_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "md" | "markdown" => Some(Self::Markdown),
            "csv" => Some(Self::Csv),
            "json" => Some(Self::Json),
            "html" | "htm" => Some(Self::Html),
            "svg" => Some(Self::Svg),

            _ => None,
        }
    }

    /// Whether a file that begins like this is an earlier report.
    pub fn may_replace(self, head: &[u8]) -> bool {
        const OPENINGS: [&str; 11] = [
            r"(### )?Verdict: (Nothing w|WRONG RESULTS|The (job|run) |Some of the runs|\d+ (error|warning|of \d+ runs))",
            r"(- \*\*)?files?(\*\*:)? .*\n(- \*\*)?(tool|job)(\*\*:)? ",
            r"run,workload,backend,memory,",
            r#"\{\n  "cases": \[(\],\n  "findings"|\n    \{\n      "run")"#,
            r"(?s)<!doctype html>.*<title>collscope: ",
            r#"<svg width="1120" height="\d+" viewBox="0 0 1120 "#,
            r#"\{"displayTimeUnit":"ns","traceEvents":\[\n\{"ph":"M","name":"process_name","pid":1,"tid":1,"#,
            r"# collscope ",
            r"host +verdict +sends ",
            r"# (HELP collscope_|EOF\n$)",
            r#"<\?xml .*\n<testsuites name="collscope">"#,
        ];
        // A list of hosts has nothing to tell it by, so only another such list replaces it.
        let drain_list = (self == Self::Drain).then_some(r"[\w.,-]+\n$");
        let pattern = format!("^(?:{})", crate::text::joined(OPENINGS.into_iter().chain(drain_list), ")|^(?:"));
        regex::bytes::Regex::new(&pattern).expect("it is valid").is_match(head)
    }

    /// Whether it has a place for the findings' text.
    pub fn has_findings(self) -> bool {
        matches!(self, Self::Text | Self::Markdown | Self::Json | Self::Html)
    }
}

pub fn write(format: Format, analysis: &Analysis, detail: Detail, out: &mut dyn Write) -> io::Result<()> {
    match format {
        Format::Text => text::write(&views::report::document(analysis, detail), out),
        Format::Markdown => markdown::write(&views::report::document(analysis, detail), out),
        Format::Csv => csv::write(analysis, out),
        Format::Json => json::write(analysis, out),
        Format::Html => html::write(analysis, detail, out),
        Format::Svg => svg::write(analysis, out),
        Format::Trace => trace::write(analysis, out),
        Format::NcclTests => nccl_tests::write(analysis, out),
        Format::Hosts => text::write(&Vec::from_iter(views::hosts::table(&analysis.verdicts).block()), out),
        Format::Drain => drain::write(analysis, out),
        Format::Openmetrics => openmetrics::write(analysis, out),
        Format::Junit => junit::write(analysis, out),
    }
}

pub fn write_comparison(
    format: ComparisonFormat,
    compared: &ComparisonSet,
    gate: Option<SlowdownGate>,
    out: &mut dyn Write,
) -> io::Result<()> {
    match format {
        ComparisonFormat::Text => text::write(&comparison::document(compared, gate), out),
        ComparisonFormat::Markdown => markdown::write(&comparison::document(compared, gate), out),
        ComparisonFormat::Json => json::write_comparison(compared, gate, out),
    }
}
