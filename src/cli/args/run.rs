//! The options of `run`, and the plan that they describe.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use strum::VariantArray;

use super::foreign::Foreign;
use super::{DisplayArgs, FailOn};
use crate::collective::{DataType, Op, Skew};
use crate::model::{
    Backend, Expectation, Length, Placement, Plan, RankCounts, Roots, Sizes, Timing, Workload, parse_list,
};
use crate::units::{Bytes, MIB};

const LAUNCHING: &str = "Launching";
const VARIANTS: &str = "Comparing settings";
const CASES: &str = "What to measure";
const TRAINING: &str = "As training jobs do";
const GPUS: &str = "GPUs";
const EFFORT: &str = "How long";
const VERDICTS: &str = "Verdicts";
const EXAMPLES: &str = "\
Examples:
  collscope run --launcher 'srun -N4 -n32'
  collscope run links --expect 'link.bandwidth>=20GB/s'
  collscope run all-reduce --backend nccl,mpi-cuda -e 8G
  collscope run all-reduce --scan UCX_RNDV_THRESH=8k,64k";

/// The options of `run`.
#[derive(Args)]
#[command(args_override_self = true, allow_negative_numbers = true, help_template = super::EXAMPLES_FIRST, after_help = EXAMPLES)]
#[expect(clippy::struct_excessive_bools, reason = "independent flags")]
pub struct RunArgs {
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
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=50), conflicts_with = "forever", help_heading = LAUNCHING)]
    pub launches: Option<u32>,
    /// Seconds without progress before a hang is declared; 0 for never
    #[arg(short = 'T', long, value_name = "SECONDS", default_value = "60", value_parser = duration, help_heading = LAUNCHING)]
    timeout: Duration,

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
    /// Measure the collectives, sizes, types and groups of the job in this profile of `collscope watch`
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
    timing: Option<String>,
    /// Separate input buffers that each rank gives the ring's all-gather
    #[arg(long, value_name = "K", default_value = "1", value_parser = value_parser!(u32).range(1..=1024), help_heading = CASES)]
    buffers: u32,
    /// 1 verifies every case on every rank; 0 does not
    #[arg(short, long, value_name = "0|1", default_value = "1", help_heading = CASES)]
    check: u32,

    /// Run each collective on several groups at once: size:N (neighbouring ranks), stride:N (ranks equal modulo N),
    /// host, rail or world. Each spec is a curve
    #[arg(long, value_name = "SPEC,...", help_heading = TRAINING)]
    groups: Vec<String>,
    /// Measure at these rank counts, such as 2,4,8, or all. Whole hosts are filled first
    #[arg(long, value_name = "N,...", help_heading = TRAINING)]
    scale: Option<RankCounts>,
    /// Run each collective, non-blocking, beside a dot kernel, and report how much of it was hidden
    #[arg(long, help_heading = TRAINING)]
    overlap: bool,
    /// In all-to-all-v, the busiest rank receives this many times as much as the least busy one
    #[arg(long, value_name = "RATIO", default_value = "4", help_heading = TRAINING)]
    skew: u32,
    /// Decides which ranks are the busy ones in all-to-all-v
    #[arg(long, value_name = "N", default_value = "1", help_heading = TRAINING)]
    seed: u32,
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
    /// Keep sweeping until stopped
    #[arg(long, conflicts_with = "duration", help_heading = EFFORT)]
    forever: bool,

    /// Time after which links leaves the remaining pairs unmeasured
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = duration, help_heading = EFFORT)]
    links_budget: Duration,

    /// A setting to compare, as NAME=[VAR=VALUE ...] [LAUNCHER ...]. Give it once for each; the first is the base
    #[arg(long, value_name = "NAME=SETTINGS", conflicts_with = "forever", help_heading = VARIANTS)]
    pub variant: Vec<String>,
    /// Compare the default with each of these values of a variable
    #[arg(long, value_name = "VAR=A,B", conflicts_with = "forever", help_heading = VARIANTS)]
    pub scan: Vec<String>,
    /// Stop launching variants again after this long, even if some verdicts are still open
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = duration, help_heading = VARIANTS)]
    pub variants_budget: Duration,
    /// The NCCL or RCCL library to load [default: the library path, then NCCL_HOME and python3's packages, or ROCM_PATH]
    #[arg(long, visible_alias = "rccl-lib", value_name = "FILE", env = "COLLSCOPE_NCCL_LIB", help_heading = GPUS)]
    pub nccl_lib: Option<PathBuf>,
    /// Hand GPU memory to an MPI that does not say that it is CUDA-aware or ROCm-aware
    #[arg(long, help_heading = GPUS)]
    pub force_mpi_cuda: bool,
    /// Take no GPU readings during the run
    #[arg(long, help_heading = GPUS)]
    pub no_telemetry: bool,

    /// Exit with 1 if there is a finding of this severity or worse
    #[arg(long, value_name = "SEVERITY", help_heading = VERDICTS)]
    pub fail_on: Option<FailOn>,
    /// Exit with 1 unless this holds, such as 'link.bandwidth>=20GB/s' or 'all-reduce.latency@8<=30us'
    #[arg(long, value_name = "RULE", help_heading = VERDICTS)]
    pub expect: Vec<Expectation>,
    /// A note to keep in the profile and in every row of its reports
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = VERDICTS)]
    pub label: Option<String>,
    /// Draw the run over this profile or log, hold the hosts against it, and compare the two at the end
    #[arg(long, value_name = "FILE", help_heading = VERDICTS)]
    pub baseline: Option<PathBuf>,
    /// Save the profile here; .json.gz compresses [default: a new time-stamped file]
    #[arg(short = 'J', long, alias = "output_file", value_name = "FILE")]
    pub output: Option<PathBuf>,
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

impl RunArgs {
    pub fn hang_timeout(&self) -> Duration {
        if self.timeout.is_zero() { Duration::MAX } else { self.timeout }
    }

    fn timings(&self, has_graphs: bool) -> Result<Vec<Timing>, String> {
        let mut timings = match &self.timing {
            Some(named) => parse_list(named, &Timing::PLAIN)?,
            None if has_graphs => vec![Timing::Pipelined],
            None if self.overlap => Vec::new(),
            None => vec![Timing::Isolated],
        };
        timings.extend((self.overlap && !timings.contains(&Timing::Overlapped)).then_some(Timing::Overlapped));
        Ok(timings)
    }

    /// `usual` are the workloads if none is named.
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
        if let Some(rule) = self.expect.iter().find(|rule| !workloads.contains(&rule.workload)) {
            return Err(format!(
                "--expect '{rule}' is about {}, which this run does not measure: add that workload",
                rule.workload
            ));
        }
        if self.overlap && workloads.iter().all(|workload| workload.collective().is_none()) {
            return Err("--overlap needs a collective to run beside the kernel: add one, such as all-reduce".into());
        }
        let graph_launches = Plan::parse_graph_launches(&self.cudagraph).map_err(|error| format!("-G: {error}"))?;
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
            timings: self.timings(graph_launches.iter().any(|&launches| launches > 0))?,
            groups: Plan::parse_groups(&self.groups.join(","))?,
            scale: self.scale.clone().unwrap_or_default(),
            graph_launches,
            registrations: Plan::parse_registrations(&self.local_register).map_err(|error| format!("-R: {error}"))?,
            skew: Skew::new(self.skew, self.seed)?,
            like: Vec::new(),
            forced: Vec::new(),
            input_buffers: self.buffers,
            links_budget_ns: self.links_budget.into(),
            calls: self.iters,
            warmup_calls: self.warmup,
            verify: self.check > 0,
            length: match self.duration {
                Some(duration) => Length::DurationNs(duration.into()),
                None if self.forever => Length::Forever,
                None => Length::Once,
            },
        })
    }
}
