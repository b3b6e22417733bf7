//! The flat record of one case that the CSV and JSON reports share. Its fields are a contract: only add to them.

use serde::Serialize;
use serde_json::{Value, json};

use crate::analysis::{Analysis, JobTime};
use crate::model::{CallRow, Case, CaseKey, Check, Groups, Link, LinkMatrix, Timing, Workload};
use crate::units::{Bandwidth, Nanos, Rank};

/// One case, or one link.
#[derive(Serialize)]
struct Row {
    run: u32,
    #[serde(flatten)]
    key: CaseKey,
    samples: Option<u64>,
    time_us: Option<f64>,
    time_low_us: Option<f64>,
    time_high_us: Option<f64>,
    min_us: Option<f64>,
    p99_us: Option<f64>,
    algbw_gb_s: Option<f64>,
    busbw_gb_s: Option<f64>,
    check: Check,
    from_rank: Option<Rank>,
    to_rank: Option<Rank>,
    latency_us: Option<f64>,
    /// For a link, which is measured anew in each launch. Counts from 1.
    launch: Option<usize>,
    file: Option<String>,
    started: Option<String>,
    label: Option<String>,
    algorithm: Option<String>,
    hidden_percent: Option<f64>,
    collective_slowdown: Option<f64>,
    compute_slowdown: Option<f64>,
    /// These four are a watched job's. The times are the mean rank's, over all the row's calls.
    site: Option<String>,
    total_us: Option<f64>,
    function: Option<String>,
    waiting_us: Option<f64>,
    /// Slowest first, and only in JSON.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    group_times: Vec<GroupTime>,
}

#[derive(Serialize)]
struct GroupTime {
    ranks: Vec<Rank>,
    time_us: f64,
}

fn six_digits(rate: Bandwidth) -> f64 {
    format!("{:.5e}", rate.0).parse().unwrap_or(rate.0)
}

impl Row {
    /// `None` for a call that is neither a collective nor point-to-point.
    fn of_call(call: &CallRow, time: &JobTime, earlier_runs: u32) -> Option<Value> {
        let workload = call.workload.as_deref().or(call.is_point_to_point().then_some("point-to-point"))?;
        let bare = || Case {
            samples: Some(call.calls_per_rank()),
            time_ns: call.time_ns,
            ..Case::new(
                CaseKey {
                    timing: Timing::InJob,
                    groups: call.groups,
                    dtype: call.dtype,
                    op: call.op,
                    ..CaseKey::new(Workload::Links, call.backend.clone(), 1)
                },
                1,
            )
        };
        let mut row = json!(Self {
            site: call.site.clone(),
            total_us: Some(time.of_callers(call, call.total_ns).micros()),
            function: Some(call.function.clone()),
            waiting_us: call.waiting_ns.map(|waiting| time.of_callers(call, waiting).micros()),
            ..Self::of(&call.case().unwrap_or_else(bare), earlier_runs)
        });
        // A job has collectives that no benchmark has, and calls whose size or communicator is not known.
        (row["workload"], row["bytes"], row["ranks"]) = (json!(workload), json!(call.bytes), json!(call.ranks));
        Some(row)
    }

    fn of_link(matrix: &LinkMatrix, link: &Link, ranks: usize, earlier_runs: u32) -> Self {
        let rate = Some(six_digits(matrix.bandwidth(link.time())));
        let key = CaseKey {
            memory: matrix.memory,
            groups: Some(Groups::World),
            bytes: matrix.bytes,
            ..CaseKey::new(Workload::Links, matrix.backend.clone(), ranks)
        };
        Self {
            samples: Some(link.samples.into()),
            time_us: Some(link.time().micros()),
            algbw_gb_s: rate,
            busbw_gb_s: rate,
            check: matrix.check,
            from_rank: Some(link.from),
            to_rank: Some(link.to),
            latency_us: Some(link.latency_ns.micros()),
            ..Self::of(&Case::new(key, matrix.run), earlier_runs)
        }
    }

    fn of(case: &Case, earlier_runs: u32) -> Self {
        let overlap = case.overlap();
        Self {
            run: earlier_runs.saturating_add(case.run),
            key: case.key.clone(),
            samples: case.samples,
            time_us: case.time_ns.map(Nanos::micros),
            time_low_us: case.interval_ns.map(|(low, _)| low.micros()),
            time_high_us: case.interval_ns.map(|(_, high)| high.micros()),
            min_us: case.min_ns.map(Nanos::micros),
            p99_us: case.p99_ns.map(Nanos::micros),
            algbw_gb_s: case.algbw().map(six_digits),
            busbw_gb_s: case.busbw().map(six_digits),
            check: case.check,

            from_rank: None,
            to_rank: None,
            latency_us: None,
            launch: None,
            file: None,
            started: None,
            label: None,
            algorithm: case.algorithm.clone(),
            hidden_percent: overlap.map(|overlap| overlap.hidden_percent),
            collective_slowdown: overlap.map(|overlap| overlap.collective_slowdown),
            compute_slowdown: overlap.map(|overlap| overlap.compute_slowdown),
            site: None,
            total_us: None,
            function: None,
            waiting_us: None,
            group_times: Vec::new(),
        }
    }
}

/// What each rank of a watched job has sent to each other. Only the CSV has these, since JSON has them as `watch.traffic`.
pub fn traffic(analysis: &Analysis) -> impl Iterator<Item = Value> {
    analysis.sources.iter().flat_map(|source| {
        source.watched().into_iter().flat_map(|watched| &watched.traffic).map(|pair| {
            json!({
                "workload": "traffic", "from_rank": pair.from_rank, "to_rank": pair.to_rank, "samples": pair.messages,
                "bytes": pair.bytes, "file": source.name, "started": source.profile.started, "label": source.profile.label,
            })
        })
    })
}

/// Every case that has a time or failed its check, and every link. Runs count on from one file to the next.
pub fn rows(analysis: &Analysis) -> Vec<Value> {
    let mut rows = Vec::new();
    let mut earlier_runs: u32 = 0;
    for source in &analysis.sources {
        let (cases, first) = (&source.profile.cases, rows.len());
        let watched = source.profile.watched();
        rows.extend(watched.iter().flat_map(|watched| {
            let time = JobTime::of(watched);
            watched.calls.iter().filter_map(move |call| Row::of_call(call, &time, earlier_runs))
        }));
        rows.extend(cases.iter().filter(|case| case.has_result() && watched.is_none()).map(|case| {
            let file = case.launch.and_then(|launch| source.profile.launch(launch).file.clone());
            let groups =
                source.profile.in_launch(case, case.per_rank.launch).into_iter().flat_map(|found| found.group_times());
            let group_times =
                groups.map(|(ranks, time)| GroupTime { ranks: ranks.to_vec(), time_us: time.micros() }).collect();
            json!(Row { file, group_times, ..Row::of(case, earlier_runs) })
        }));
        for (number, launch) in (1..).zip(&source.profile.launches) {
            for matrix in launch.planned_links() {
                let mut links: Vec<&Link> = matrix.links.iter().collect();
                links.sort_by_key(|link| (link.from, link.to));
                let row = |link| {
                    let row = Row::of_link(matrix, link, launch.ranks(), earlier_runs);
                    Row {
                        launch: Some(number),
                        file: launch.file.clone(),
                        key: CaseKey { variant: launch.variant.clone(), ..row.key },
                        ..row
                    }
                };
                rows.extend(links.into_iter().map(|link| json!(row(link))));
            }
        }
        for row in &mut rows[first..] {
            if row["file"].is_null() {
                row["file"] = json!(source.name);
            }
            (row["started"], row["label"]) = (json!(source.profile.started), json!(source.profile.label));
        }
        earlier_runs = earlier_runs.saturating_add(source.profile.latest_run());
    }
    rows
}
