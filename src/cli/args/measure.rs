//! The options that `run` and `tune` share, and the plan that they describe.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use strum::VariantArray;

use super::DisplayArgs;
use super::foreign::Foreign;
use crate::collective::{DataType, Op, Skew};
use crate::model::{Backend, Length, Placement, Plan, RankCounts, Roots, Sizes, Timing, Workload, parse_list};
use crate::units::{Bytes, MIB};

const LAUNCHING: &str = "Launching";
pub const VARIANTS: &str = "Comparing settings";
pub const CASES: &str = "What to measure";
pub const TRAINING: &str = "As training jobs do";
pub const GPUS: &str = "GPUs";
pub const EFFORT: &str = "How long";
pub const VERDICTS: &str = "Verdicts";
pub const DEFAULT_SKEW: u32 = 4;
pub const DEFAULT_SEED: u32 = 1;
pub const DEFAULT_LINKS_BUDGET: &str = "15s";

/// What to measure, and how to launch it.
#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct MeasureArgs {
    /// all-reduce, all-gather, reduce-scatter, all-to-all, broadcast, reduce, gather, scatter, send-recv or barrier;
    /// all means these ten; also all-to-all-v, dot and links [default: all-reduce all-gather dot links]
    #[arg(value_name = "WORKLOAD")]
    pub workloads: Vec<String>,

    /// Ranks to launch [default: one per GPU, or one per core up to 8; in a Slurm allocation, all of it]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub np: Option<u32>,
    /// Launch with this command, such as 'srun -N2 -n16'; collscope appends its own path and arguments
    #[arg(long, value_name = "CMD", conflicts_with = "np")]
    pub launcher: Option<String>,
    /// Use the MPI under this prefix, or this library [default: the one that belongs to the launcher]
    #[arg(long, value_name = "PREFIX", help_heading = LAUNCHING)]
    pub mpi: Option<PathBuf>,
    /// Repeat the whole launch N times into one profile [default: 1; with variants, until the verdicts are clear]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=50), help_heading = LAUNCHING)]
    pub launches: Option<u32>,
    /// Seconds without progress before a hang is declared; 0 for never
    #[arg(short = 'T', long, value_name = "SECONDS", default_value = "60", value_parser = duration, help_heading = LAUNCHING)]
    pub timeout: Duration,

    /// mpi, mpi-nonblocking or ring on host memory; nccl, rccl, mpi-cuda, mpi-rocm, their -nonblocking forms or host-transfer on
    /// GPU memory; cpu, gpu or gpu-host-sum for dot [default: mpi, ring, nccl or rccl, and the best GPU MPI path, where they can run]
    #[arg(long, alias = "backends", value_name = "A,B")]
    backend: Vec<String>,
    /// First size; 8M is 8 MiB
    #[arg(short = 'b', long, alias = "minbytes", value_name = "SIZE")]
    min_bytes: Option<Bytes>,
    /// Last size [default: 64M; 1G on GPUs; 2^28 pairs for dot]
    #[arg(short = 'e', long, alias = "maxbytes", value_name = "SIZE")]
    max_bytes: Option<Bytes>,
    /// Multiply each size by this [default: 2]
    #[arg(short, long, alias = "stepfactor", value_name = "N", help_heading = CASES)]
    factor: Option<u64>,
    /// Add this to each size instead
    #[arg(short = 'i', long, alias = "stepbytes", value_name = "SIZE", help_heading = CASES)]
    step: Option<Bytes>,
    /// Measure just these sizes, such as 24,3000,1M
    #[arg(long, value_name = "A,B", value_parser = Sizes::listed, conflicts_with_all = ["min_bytes", "max_bytes", "factor", "step"], help_heading = CASES)]
    sizes: Option<Sizes>,
    /// Measure the collectives, sizes, types and groups of the job in this profile of `collscope watch`, or in this folder of traces
    #[arg(long, value_name = "PROFILE", conflicts_with_all = ["sizes", "min_bytes", "max_bytes", "factor", "step", "dtype", "op", "groups", "scale"], help_heading = CASES)]
    pub like: Option<PathBuf>,
    /// i8, u8, i32, u32, i64, u64, f16, bf16, f32, f64, f8e4m3, f8e5m2 or all
    #[arg(short, long, alias = "datatype", value_name = "TYPE", default_value = "f32", help_heading = CASES)]
    dtype: String,
    /// sum, prod, min, max, avg or all
    #[arg(short, long, default_value = "sum", help_heading = CASES)]
    op: String,
    /// The root's rank, or all
    #[arg(short, long, value_name = "RANK", default_value = "0", value_parser = roots, help_heading = CASES)]
    root: Roots,
    /// Use one buffer for input and output
    #[arg(long, help_heading = CASES)]
    in_place: bool,
    /// isolated (a barrier, then one call), pipelined (calls back to back, as nccl-tests) or all for both
    /// [default: isolated; pipelined with -G]
    #[arg(long, value_name = "MODE", help_heading = CASES)]
    pub(super) timing: Option<String>,

    /// Run each collective on several groups at once: size:N (neighbouring ranks), stride:N (ranks equal modulo N),
    /// host, rail or world. Each spec is a curve
    #[arg(long, value_name = "SPEC,...", help_heading = TRAINING)]
    groups: Vec<String>,
    /// Measure at these rank counts, such as 2,4,8, or all. Whole hosts are filled first
    #[arg(long, value_name = "N,...", help_heading = TRAINING)]
    scale: Option<RankCounts>,
    /// Capture NCCL's calls in a CUDA graph, and launch it N times in each sample; 0,N also measures plain calls
    #[arg(short = 'G', long, value_name = "N", default_value = "0", help_heading = TRAINING)]
    cudagraph: String,
    /// Register NCCL's buffers: 0 for not, 1 locally, 2 as symmetric windows, or several of these
    #[arg(short = 'R', long, alias = "local_register", value_name = "0|1|2", default_value = "0", help_heading = TRAINING)]
    local_register: String,

    /// Timed calls per case [default: until the interval is tight]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 40), help_heading = EFFORT)]
    iters: Option<u64>,
    /// Warm-up calls per case
    #[arg(short, long, aliases = ["warmup_iters", "warmup-iters"], value_name = "N", value_parser = value_parser!(u64).range(..=1 << 40), help_heading = EFFORT)]
    warmup: Option<u64>,
    /// Keep sweeping for this long, such as 10m
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = EFFORT)]
    duration: Option<Duration>,

    /// Stop launching variants again after this long, even if some verdicts are still open
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = duration, help_heading = VARIANTS)]
    pub variants_budget: Duration,
    /// The NCCL or RCCL library to load [default: the library path, then NCCL_HOME and python3's packages, or ROCM_PATH]
    #[arg(long, visible_alias = "rccl-lib", value_name = "FILE", env = "COLLSCOPE_NCCL_LIB", help_heading = GPUS)]
    pub nccl_lib: Option<PathBuf>,
    /// Hand GPU memory to an MPI that does not say that it is CUDA-aware or ROCm-aware
    #[arg(long, help_heading = GPUS)]
    pub force_mpi_cuda: bool,

    /// A note to keep in the profile and in every row of its reports
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = VERDICTS)]
    pub label: Option<String>,
    #[command(flatten)]
    pub display: DisplayArgs,
    #[command(flatten)]
    _foreign: Foreign,
}

/// Plain numbers are seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or_else(|| "write seconds, or a time such as 90s or 10m".into())
}

fn roots(text: &str) -> Result<Roots, String> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(Roots::All);
    }
    text.parse().map(Roots::One).map_err(|_| "write a rank, or all".into())
}

impl MeasureArgs {
    pub fn hang_timeout(&self) -> Duration {
        if self.timeout.is_zero() { Duration::MAX } else { self.timeout }
    }

    /// `usual` are the workloads if none is named. The options that only `run` has are left at their defaults.
    pub fn plan(&self, usual: &str) -> Result<Plan, String> {
        // As in nccl-tests, a factor above 1 wins over a step, and a factor of 1 means steps of 1 MiB.
        let step_bytes = match self.factor {
            Some(1) => self.step.or(Some(Bytes(MIB))),
            Some(_) => None,
            None => self.step,
        };
        let first_bytes = self.min_bytes.unwrap_or(Bytes(8).min(self.max_bytes.unwrap_or(Bytes(8))));
        let range =
            Sizes { factor: self.factor.unwrap_or(2), step_bytes, ..Sizes::doubling(first_bytes, self.max_bytes) };
        let sizes = self.sizes.clone().unwrap_or(range);
        sizes.check()?;
        let named = match (&self.workloads[..], &self.like) {
            ([], None) => usual.into(),
            ([], Some(_)) => "all,all-to-all-v".into(),
            (named, _) => named.join(","),
        };
        let workloads = parse_list(&named, &Workload::collectives())?;
        let graph_launches = Plan::parse_graph_launches(&self.cudagraph).map_err(|error| format!("-G: {error}"))?;
        let timings = match &self.timing {
            Some(named) => parse_list(named, &Timing::PLAIN)?,
            None if graph_launches.iter().any(|&launches| launches > 0) => vec![Timing::Pipelined],
            None => vec![Timing::Isolated],
        };
        Ok(Plan {
            workloads,
            backends: if self.backend.is_empty() {
                Vec::new()
            } else {
                parse_list(&self.backend.join(","), Backend::VARIANTS)?
            },
            sizes,
            dtypes: parse_list(&self.dtype, DataType::VARIANTS)?,
            ops: parse_list(&self.op, Op::VARIANTS).map_err(|error| {
                format!("{error}. As in nccl-tests, -o is the reduction; --output names the profile")
            })?,
            roots: self.root,
            placements: vec![if self.in_place { Placement::InPlace } else { Placement::OutOfPlace }],
            timings,
            groups: Plan::parse_groups(&self.groups.join(","))?,
            scale: self.scale.clone().unwrap_or_default(),
            graph_launches,
            registrations: Plan::parse_registrations(&self.local_register).map_err(|error| format!("-R: {error}"))?,
            skew: Skew::new(DEFAULT_SKEW, DEFAULT_SEED)?,
            like: Vec::new(),
            forced: Vec::new(),
            input_buffers: 1,
            links_budget_ns: duration(DEFAULT_LINKS_BUDGET)?.into(),
            calls: self.iters,
            warmup_calls: self.warmup,
            verify: true,
            length: self.duration.map_or(Length::Once, |duration| Length::DurationNs(duration.into())),
        })
    }
}
