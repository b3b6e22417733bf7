//! A row for each case, for spreadsheets and scripts.

use std::io::{self, Write};

use serde_json::Value;
use strum::VariantArray;

use super::row::{rows, traffic};
use crate::analysis::Analysis;
use crate::model::Dimension;
use crate::text::printable;

/// Scripts count columns, so this order never changes. A dimension that is not listed here comes after these.
#[rustfmt::skip]
const FIXED_COLUMNS: [&str; 40] = [
    "run", "workload", "backend", "memory", "dtype", "op", "placement", "timing", "ranks", "bytes", "samples",
    "time_us", "time_low_us", "time_high_us", "min_us", "p99_us", "algbw_gb_s", "busbw_gb_s", "check", "root",
    "from_rank", "to_rank", "latency_us", "groups", "variant", "launch", "file", "started", "label",
    "skew", "graph", "registration", "algorithm", "hidden_percent", "collective_slowdown", "compute_slowdown",
    "site", "total_us", "function", "waiting_us",
];

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let dimensions = Dimension::VARIANTS.iter().map(<&str>::from);
    let columns: Vec<&str> =
        FIXED_COLUMNS.into_iter().chain(dimensions.filter(|name| !FIXED_COLUMNS.contains(name))).collect();
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(&columns)?;
    for row in rows(analysis).into_iter().chain(traffic(analysis)) {
        csv.write_record(columns.iter().map(|column| cell(&row[column])))?;
    }
    out.write_all(&csv.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => {
            let text = printable(text);
            // Spreadsheets run a cell that starts like a formula.
            if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
        }
        number => number.to_string(),
    }
}
