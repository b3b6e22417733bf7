use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use super::row::{Row, rows};
use crate::analysis::{Change, Comparison, Duel, Outcome, Scale, Study, Sweep};
use crate::model::{Finding, Skipped};
use crate::units::Nanos;

#[derive(Serialize)]
struct Report<'a> {
    cases: Vec<Row>,
    findings: &'a [Finding],
    skipped: Vec<&'a Skipped>,
}

pub fn write(study: &Study, out: &mut dyn Write) -> io::Result<()> {
    let skipped = study.sources.iter().flat_map(|source| &source.profile.skipped).collect();
    serde_json::to_writer_pretty(&mut *out, &Report { cases: rows(study), findings: &study.findings, skipped })?;
    writeln!(out)
}

#[derive(Serialize)]
struct Compared<'a> {
    cases: Vec<Value>,
    workloads: Vec<Value>,
    cautions: &'a [String],
    differences: &'a [Change],
    scaling: &'a [Scale],
    /// Null without `--fail-over`.
    gate_failed: Option<bool>,
}

fn side(sweep: &Sweep) -> Value {
    let (case, (peak, peak_bytes), (latency, latency_bytes)) =
        (sweep.example(), sweep.series.peak().unzip(), sweep.series.latency().unzip());
    json!({
        "label": sweep.label, "backend": case.backend, "memory": case.memory, "dtype": case.dtype, "op": case.op, "root": case.root,
        "placement": case.placement, "timing": case.timing, "ranks": case.ranks,
        "peak_gb_s": peak, "peak_bytes": peak_bytes, "half_peak_bytes": sweep.series.half_peak(),
        "latency_us": latency.map(Nanos::micros), "latency_bytes": latency_bytes,
    })
}

pub fn write_comparison(comparison: &Comparison, gate: Option<f64>, out: &mut dyn Write) -> io::Result<()> {
    let case = |pair: usize, duel: &Duel, outcome: &Outcome| {
        let (low, high) = outcome.interval.unzip();
        json!({
            "workload": duel.base.example().workload, "bytes": outcome.bytes, "ratio": outcome.ratio, "ratio_low": low, "ratio_high": high,
            "verdict": outcome.verdict, "against_neighbours": outcome.against_neighbours, "pair": pair,
            "base_backend": duel.base.example().backend, "candidate_backend": duel.candidate.example().backend,
            "base_time_us": outcome.base.micros(), "candidate_time_us": outcome.candidate.micros(),
        })
    };
    let workload = |duel: &Duel| {
        json!({
            "workload": duel.base.example().workload, "sentence": duel.sentence(), "crossovers_bytes": duel.crossovers(),
            "base": side(&duel.base), "candidate": side(&duel.candidate),
        })
    };
    let compared = Compared {
        cases: comparison
            .duels
            .iter()
            .enumerate()
            .flat_map(|(pair, duel)| duel.outcomes.iter().map(move |outcome| case(pair, duel, outcome)))
            .collect(),
        workloads: comparison.duels.iter().map(workload).collect(),
        cautions: &comparison.cautions,
        differences: &comparison.differences,
        scaling: &comparison.scaling,
        gate_failed: gate.map(|percent| comparison.fails(percent)),
    };
    serde_json::to_writer_pretty(&mut *out, &compared)?;
    writeln!(out)
}
