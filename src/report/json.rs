use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use super::row::rows;
use crate::analysis::{
    Analysis, Change, Comparison, ComparisonSet, Efficiency, Exit, GpuUse, HostVerdict, JobComparison, JobScale,
    LostTime, PortChange, Ranking, Scale, SiteChange, SizeResult, Slowdown, SlowdownGate, Sweep, Trend, rankings,
    scaling, trends,
};
use crate::model::{Dimension, Finding, Role, Skipped, StackGroup, Watched};
use crate::units::Nanos;

#[derive(Serialize)]
struct Report<'a> {
    cases: Vec<Value>,
    findings: &'a [Finding],
    skipped: Vec<&'a Skipped>,
    rankings: Vec<Ranking>,
    hosts: &'a [HostVerdict],
    scaling: Vec<Scale>,
    trends: Vec<Trend>,
    stacks: &'a [StackGroup],
    /// The first source's, if that is a watched job.
    watch: Option<WatchedJob<'a>>,
}

#[derive(Serialize)]
struct WatchedJob<'a> {
    run_time_ns: Option<Nanos>,
    /// Null where time outside calls is no measure of work.
    efficiency: Option<Efficiency>,
    only_predefined: Option<bool>,
    gpus: Vec<GpuUse>,
    #[serde(flatten)]
    watched: &'a Watched,
}

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let skipped = analysis.sources.iter().flat_map(|source| &source.profile.skipped).collect();
    serde_json::to_writer_pretty(
        &mut *out,
        &Report {
            cases: rows(analysis),
            findings: &analysis.findings,
            skipped,
            rankings: rankings(analysis),
            hosts: &analysis.verdicts,
            scaling: scaling(analysis),
            trends: trends(analysis),
            stacks: &analysis.launch().stacks,
            watch: analysis.sources[0].watched().map(|watched| WatchedJob {
                run_time_ns: watched.run_time(),
                efficiency: LostTime::of(watched).map(|lost| lost.efficiency()),
                only_predefined: watched.only_predefined(),
                gpus: watched.heard().filter_map(|(rank, _)| GpuUse::of(&analysis.sources[0], rank)).collect(),
                watched,
            }),
        },
    )?;
    writeln!(out)
}

#[derive(Serialize)]
struct Compared<'a> {
    /// Null unless both sides are watched jobs.
    job: Option<&'a JobComparison>,
    /// With more than two variants, the base against each. `job` is the first.
    jobs: &'a [JobComparison],
    job_scaling: &'a [JobScale],
    unscaled_sites: &'a [SiteChange],
    cases: Vec<Value>,
    workloads: Vec<Value>,
    links: &'a [PortChange],
    cautions: &'a [String],
    differences: &'a [Change],
    scaling: &'a [Scale],
    rankings: &'a [Ranking],
    /// Null without `--fail-over`.
    gate_failed: Option<bool>,
    /// Whether nothing is shown to be slower, and yet something may be.
    gate_inconclusive: Option<bool>,
}

/// The key that the sweep's cases share, and its headline figures.
fn side(sweep: &Sweep) -> Value {
    let ((peak, peak_bytes), (latency, latency_bytes)) = (sweep.series.peak().unzip(), sweep.series.latency().unzip());
    let mut side = json!({
        "label": sweep.label, "peak_gb_s": peak, "peak_bytes": peak_bytes, "burst_gb_s": sweep.series.burst().map(|(rate, _)| rate),
        "half_peak_bytes": sweep.series.half_peak(),
        "latency_us": latency.map(Nanos::micros), "latency_bytes": latency_bytes,
    });
    let key = json!(sweep.example().key);
    for field in Dimension::with_role(Role::Contender).chain(Dimension::with_role(Role::Condition)).map(<&str>::from) {
        side[field] = key[field].clone();
    }
    side
}

pub fn write_comparison(compared: &ComparisonSet, gate: Option<SlowdownGate>, out: &mut dyn Write) -> io::Result<()> {
    let case = |pair: usize, comparison: &Comparison, result: &SizeResult| {
        let (low, high) = result.interval.unzip();
        json!({
            "workload": comparison.base.example().key.workload, "bytes": result.bytes, "ratio": result.ratio, "ratio_low": low, "ratio_high": high,
            "verdict": result.verdict,
            "base_variant": comparison.base.example().key.variant,
            "candidate_variant": comparison.candidate.example().key.variant, "pair": pair,
            "base_backend": comparison.base.example().key.backend, "candidate_backend": comparison.candidate.example().key.backend,
            "base_time_us": result.base.micros(), "candidate_time_us": result.candidate.micros(),
        })
    };
    let workload = |comparison: &Comparison| {
        json!({
            "workload": comparison.base.example().key.workload, "sentence": comparison.sentence(), "crossovers_bytes": comparison.crossovers(),
            "base": side(&comparison.base), "candidate": side(&comparison.candidate),
        })
    };
    let compared = Compared {
        job: compared.job_pairs().first(),
        jobs: compared.job_pairs(),
        job_scaling: compared.jobs.as_ref().map_or(&[], |jobs| &jobs.scaling),
        unscaled_sites: compared.jobs.as_ref().map_or(&[], |jobs| &jobs.unscaled_sites),
        cases: compared
            .comparisons
            .iter()
            .enumerate()
            .flat_map(|(pair, comparison)| comparison.results.iter().map(move |result| case(pair, comparison, result)))
            .collect(),
        workloads: compared.comparisons.iter().map(workload).collect(),
        links: &compared.links,
        cautions: &compared.cautions,
        differences: &compared.differences,
        scaling: &compared.scaling,
        rankings: &compared.rankings,
        gate_failed: gate.map(|gate| gate.exit(compared) == Exit::GateFailed),
        gate_inconclusive: gate.map(|gate| gate.judge(compared) == Slowdown::Inconclusive),
    };
    serde_json::to_writer_pretty(&mut *out, &compared)?;
    writeln!(out)
}
