//! The JSON of nccl-tests' `-J`. Numbers and booleans may be strings, and `env` is the whole environment.

use serde::Deserialize;
use serde_json::Value;

use super::devices::Device;
use super::rows::{Half, Row};
use super::run::Run;
use crate::import::table::ProfileBuilder;
use crate::import::{ImportError, Outcome, lines};
use crate::model::{Placement, Timing, harmless_setting, harmless_words, is_tuning_variable, nccl_version};
use crate::text::printable;

#[derive(Deserialize)]
struct Document {
    args: Vec<String>,
    #[serde(default)]
    env: Vec<String>,
    nccl_version: Option<u32>,
    config: Config,
    results: Vec<Measured>,
    out_of_bounds: Option<Value>,
}

#[derive(Deserialize)]
struct Config {
    nthreads: Option<usize>,
    ngpus: Option<usize>,
    #[serde(default)]
    blocking_collectives: Value,
    #[serde(default)]
    graph: Value,
    #[serde(default)]
    devices: Vec<Value>,
}

#[derive(Deserialize)]
struct Measured {
    size: u64,
    count: u64,
    #[serde(rename = "type")]
    dtype: String,
    #[serde(default)]
    redop: String,
    #[serde(default)]
    root: Value,
    #[serde(default)]
    out_of_place: Value,
    #[serde(default)]
    in_place: Value,
    out_of_place_per_iter: Option<PerIteration>,
    in_place_per_iter: Option<PerIteration>,
}

#[derive(Deserialize)]
struct PerIteration {
    #[serde(default)]
    min_us: Value,
    #[serde(default)]
    p99_us: Value,
}

fn number(value: &Value) -> Option<f64> {
    lines::quantity(value.as_str().map_or(value.to_string(), String::from).trim())
}

fn half(bytes: u64, cells: &Value, per_iteration: Option<&PerIteration>) -> Option<Half> {
    let time = number(&cells["time"]);
    Half {
        micros: time.or(number(&cells["cpu_time"]))?,
        algbw: number(&cells["alg_bw"])?,
        busbw: number(&cells["bus_bw"])?,
        is_right: (!cells["nwrong"].is_null()).then(|| number(&cells["nwrong"]) == Some(0.0)),
        min_micros: per_iteration.and_then(|times| number(&times.min_us)),
        p99_micros: per_iteration.and_then(|times| number(&times.p99_us)),
        ..Half::default()
    }
    .timed(bytes, time.is_none())
}

pub fn read(json: &[u8], builder: &mut ProfileBuilder) -> Outcome {
    let Document { args, env, nccl_version: version, config, results, out_of_bounds } = serde_json::from_slice(json)?;
    let settings =
        env.iter().filter_map(|setting| setting.split_once('=')).filter(|(name, _)| is_tuning_variable(name));
    builder
        .software
        .variables
        .extend(settings.map(|(name, value)| (printable(name), harmless_setting(&printable(value)))));
    builder.software.nccl = version.map(nccl_version).or(builder.software.nccl.take());
    builder.profile.command = harmless_words(&args);

    let mut run = Run::default();
    run.see_arguments(&args.join(" "));
    run.uses_graphs = number(&config.graph) > Some(0.0);
    (run.program, run.banners, run.footers, run.has_op_column) =
        (args.into_iter().next(), 1, usize::from(out_of_bounds.is_some()), true);
    run.is_right = out_of_bounds.and_then(|verdict| number(&verdict["count"])).map(|count| count == 0.0);
    run.timing =
        (config.blocking_collectives == true || config.blocking_collectives == "true").then_some(Timing::Isolated);
    let group_of = |device: &Value| number(&device["group"]).unwrap_or(0.0) as usize;
    for device in &config.devices {
        let text = |field: &str| device[field].as_str().unwrap_or("unknown");
        run.devices.push(Device::new(
            number(&device["rank"]).unwrap_or(0.0) as usize % crate::model::MAX_RANKS,
            group_of(device),
            text("hostname"),
            text("device_hex"),
            text("device_info"),
        ));
    }
    // There is one device to a process, however many GPUs it drives.
    let processes =
        config.devices.iter().filter(|device| Some(group_of(device)) == config.devices.first().map(group_of)).count();
    let ranks = [config.nthreads, config.ngpus].into_iter().flatten().try_fold(processes, usize::checked_mul);
    run.ranks = Some(ranks.filter(|&ranks| ranks <= crate::model::MAX_RANKS).ok_or(ImportError::TooManyRanks)?)
        .filter(|&ranks| ranks > 0);

    for result in results {
        let both = [
            (Placement::OutOfPlace, half(result.size, &result.out_of_place, result.out_of_place_per_iter.as_ref())),
            (Placement::InPlace, half(result.size, &result.in_place, result.in_place_per_iter.as_ref())),
        ];
        let halves: Vec<_> = both.into_iter().filter_map(|(placement, half)| Some((placement, half?))).collect();
        let (op, root) = (
            if result.redop == "none" { String::new() } else { result.redop },
            number(&result.root).map(|root| root as usize),
        );
        if halves.is_empty() {
            builder.unusable_rows += 1;
        } else {
            run.rows.push(Row {
                bytes: result.size,
                count: result.count,
                dtype: printable(&result.dtype),
                op,
                root,
                halves,
                is_whole: true,
            });
        }
    }
    run.add_to(builder)
}
