//! The flat record of one case that the CSV and JSON reports share. Its fields are a contract: only add to them.

use serde::Serialize;

use crate::analysis::Study;
use crate::collective::{DataType, Op};
use crate::model::{Case, Check, Memory, Placement, Timing, Workload};
use crate::units::{Bandwidth, Nanos, Rank};

#[derive(Serialize)]
pub struct Row {
    run: u32,
    workload: Workload,
    pub backend: String,
    memory: Memory,
    dtype: Option<DataType>,
    op: Option<Op>,
    placement: Option<Placement>,
    timing: Timing,
    ranks: usize,
    bytes: u64,
    samples: Option<u64>,
    time_us: Option<f64>,
    time_low_us: Option<f64>,
    time_high_us: Option<f64>,
    min_us: Option<f64>,
    p99_us: Option<f64>,
    algbw_gb_s: Option<f64>,
    busbw_gb_s: Option<f64>,
    check: Check,
    root: Option<Rank>,
}

pub const COLUMNS: [&str; 20] = [
    "run",
    "workload",
    "backend",
    "memory",
    "dtype",
    "op",
    "placement",
    "timing",
    "ranks",
    "bytes",
    "samples",
    "time_us",
    "time_low_us",
    "time_high_us",
    "min_us",
    "p99_us",
    "algbw_gb_s",
    "busbw_gb_s",
    "check",
    "root",
];

impl Row {
    fn of(case: &Case, earlier_runs: u32) -> Self {
        let six_digits = |rate: Bandwidth| format!("{:.5e}", rate.0).parse().unwrap_or(rate.0);
        Self {
            run: earlier_runs.saturating_add(case.run),
            workload: case.workload,
            backend: case.backend.clone(),
            memory: case.memory,
            dtype: case.dtype,
            op: case.op,
            placement: case.placement,
            timing: case.timing,
            ranks: case.ranks,
            bytes: case.bytes.0,
            samples: case.samples,
            time_us: case.time_ns.map(Nanos::micros),
            time_low_us: case.interval_ns.map(|(low, _)| low.micros()),
            time_high_us: case.interval_ns.map(|(_, high)| high.micros()),
            min_us: case.min_ns.map(Nanos::micros),
            p99_us: case.p99_ns.map(Nanos::micros),
            algbw_gb_s: case.algbw().map(six_digits),
            busbw_gb_s: case.busbw().map(six_digits),
            check: case.check,
            root: case.root,
        }
    }
}

/// Every case that has a time or failed its check. Runs count on from one file to the next.
pub fn rows(study: &Study) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut earlier_runs: u32 = 0;
    for source in &study.sources {
        let cases = &source.profile.cases;
        rows.extend(cases.iter().filter(|case| case.has_result()).map(|case| Row::of(case, earlier_runs)));
        earlier_runs = earlier_runs.saturating_add(cases.iter().map(|case| case.run).max().unwrap_or(1));
    }
    rows
}
