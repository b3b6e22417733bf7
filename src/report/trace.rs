//! A Chrome trace, which Perfetto opens. It holds only moments that were recorded: every kept round,
//! each rank's own span in the last sample of each case, and the GPUs' readings.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use crate::analysis::Analysis;
use crate::model::{Case, GpuReading, Launch, Origin, Profile, Round};
use crate::units::{Nanos, Rank};

type Counter = (&'static str, fn(&GpuReading) -> Option<f64>);

const COUNTERS: [Counter; 7] = [
    ("use (%)", |reading| reading.utilisation_percent.map(f64::from)),
    ("memory (bytes)", |reading| reading.memory_used_bytes.map(|bytes| bytes.0 as f64)),
    ("power (W)", |reading| reading.power_milliwatts.map(|power| f64::from(power) / 1e3)),
    ("temperature (C)", |reading| reading.temperature_celsius.map(f64::from)),
    ("clock (MHz)", |reading| reading.sm_clock_mhz.map(f64::from)),
    ("PCIe sent (B/s)", |reading| reading.pcie_bytes_per_second.map(|(sent, _)| sent as f64)),
    ("NVLink sent (B/s)", |reading| reading.nvlink_bytes_per_second.map(|(sent, _)| sent as f64)),
];

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let profile = analysis.subject();
    if analysis.sources.len() > 1
        || profile.origin == Origin::Import
        || (profile.watched().is_none() && profile.cases.iter().all(|case| case.time_ns.is_none()))
    {
        return Err(io::Error::other("a trace takes one profile with timed cases; a log has no timeline"));
    }
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    let tracks = Tracks::of(profile);
    let slices = profile.cases.iter().flat_map(|case| slices(profile, case, &tracks));
    let counters = profile.launches.iter().flat_map(|launch| counters(launch, &tracks));
    for (index, event) in tracks.names().chain(slices).chain(counters).chain(shares(profile, &tracks)).enumerate() {
        write!(out, "{}\n{event}", if index > 0 { "," } else { "" })?;
    }
    writeln!(out, "]}}")
}

/// Where a slice is drawn.
#[derive(Clone, Copy)]
struct Track {
    process: usize,
    thread: usize,
}

/// The job as a whole. Each host is a process after it, with a thread for each rank that ran there.
const ROUNDS: Track = Track { process: 1, thread: 1 };

/// The numbers of hosts and ranks. A rank that another launch put on another host has a track on each.
struct Tracks<'a> {
    hosts: BTreeMap<&'a str, usize>,
    ranks: BTreeMap<(&'a str, Rank), Track>,
}

impl<'a> Tracks<'a> {
    fn of(profile: &'a Profile) -> Self {
        let hosts: BTreeMap<&str, usize> = profile.host_names().into_iter().zip(ROUNDS.process + 1..).collect();
        let mut ranks = BTreeMap::new();
        for job in profile.launches.iter().map(|launch| &launch.job) {
            for (rank, info) in job.ranks.iter().enumerate() {
                let (host, thread) =
                    (job.hosts[info.host].name.as_str(), ROUNDS.process + 1 + hosts.len() + ranks.len());
                ranks.entry((host, rank)).or_insert(Track { process: hosts[host], thread });
            }
        }
        Self { hosts, ranks }
    }

    fn names(&self) -> impl Iterator<Item = Value> {
        let name = |kind: &str, track: Track, name: &str| json!({"ph": "M", "name": kind, "pid": track.process, "tid": track.thread, "args": {"name": name}});
        let job = [name("process_name", ROUNDS, "job"), name("thread_name", ROUNDS, "rounds")];
        let hosts = self
            .hosts
            .iter()
            .map(move |(host, &process)| name("process_name", Track { process, thread: process }, host));
        let ranks =
            self.ranks.iter().map(move |((_, rank), &track)| name("thread_name", track, &format!("rank {rank}")));
        job.into_iter().chain(hosts).chain(ranks)
    }
}

fn slice(case: &Case, track: Track, start: Nanos, length: Nanos, details: &Value) -> Value {
    json!({
        "ph": "X", "name": case.key.label(), "cat": case.key.workload, "pid": track.process, "tid": track.thread,
        "ts": start.micros(), "dur": length.micros(), "args": details,
    })
}

fn slices(profile: &Profile, case: &Case, tracks: &Tracks) -> Vec<Value> {
    let round = |round: &Round| {
        slice(case, ROUNDS, round.at_ns, round.span_ns, &json!({"median_us": round.median_ns.micros()}))
    };
    let mut slices: Vec<Value> = case.rounds.kept().iter().map(round).collect();
    if let Some((found, sample)) = profile.in_launch(case, case.per_rank.launch).zip(case.per_rank.last_sample.as_ref())
    {
        for (&rank, (late, &took)) in found.members.iter().zip(sample.late_ns.iter().zip(&sample.took_ns)) {
            let Some(host) = found.launch.job.host_name(rank) else { continue };
            let start = Nanos(sample.at_ns.0.saturating_add(late.0));
            slices.push(slice(case, tracks.ranks[&(host, rank)], start, took, &json!({"late_us": late.micros()})));
        }
    }
    slices
}

/// Each rank of a watched job, over time.
fn shares(profile: &Profile, tracks: &Tracks) -> Vec<Value> {
    let Some(watched) = profile.watched() else { return Vec::new() };
    let mut counters = Vec::new();
    for (number, rank) in watched.heard() {
        let process = profile.latest().job.host_name(number).map_or(ROUNDS.process, |host| tracks.hosts[host]);
        for (step, (collectives, point_to_point)) in
            rank.collectives_percent.iter().zip(&rank.point_to_point_percent).enumerate()
        {
            counters.push(json!({
                "ph": "C", "name": format!("rank {number} (% of time)"), "pid": process,
                "ts": (rank.first_step as f64 + step as f64) * watched.step_ns.micros(),
                "args": {"collectives": collectives, "point-to-point": point_to_point},
            }));
        }
    }
    counters
}

fn counters(launch: &Launch, tracks: &Tracks) -> Vec<Value> {
    let mut counters = Vec::new();
    for (index, gpu) in launch.job.gpus.iter().enumerate() {
        let process = tracks.hosts[launch.job.hosts[gpu.host].name.as_str()];
        for (sample, reading) in launch.telemetry.readings(index) {
            counters.extend(COUNTERS.iter().filter_map(|(name, read)| {
                Some(json!({
                    "ph": "C", "name": format!("GPU {} {name}", gpu.index), "pid": process,
                    "ts": sample.at_ns.micros(), "args": {"value": read(reading)?},
                }))
            }));
        }
    }
    counters
}
