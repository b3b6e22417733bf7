//! The options that only `run` has.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};

use super::FailOn;
use super::measure::{
    CASES, DEFAULT_LINKS_BUDGET, DEFAULT_SEED, DEFAULT_SKEW, EFFORT, GPUS, MeasureArgs, TRAINING, VARIANTS, VERDICTS,
    duration,
};
use crate::collective::Skew;
use crate::model::{Expectation, Length, Plan, Timing};

const EXAMPLES: &str = "\
Examples:
  collscope run --launcher 'srun -N4 -n32'
  collscope run links --expect 'link.bandwidth>=20GB/s'
  collscope run all-reduce --backend nccl,mpi-cuda -e 8G
  collscope run all-reduce --scan UCX_RNDV_THRESH=8k,64k";

/// The options of `run`.
#[derive(Args)]
#[command(args_override_self = true, help_template = super::EXAMPLES_FIRST, after_help = EXAMPLES)]
pub struct RunArgs {
    #[command(flatten)]
    pub measure: MeasureArgs,
    /// Separate input buffers that each rank gives the ring's all-gather
    #[arg(long, value_name = "K", default_value = "1", value_parser = value_parser!(u32).range(1..=1024), help_heading = CASES)]
    buffers: u32,
    /// 1 verifies every case on every rank; 0 does not
    #[arg(short, long, value_name = "0|1", default_value = "1", help_heading = CASES)]
    check: u32,
    /// Run each collective, non-blocking, beside a dot kernel, and report how much of it was hidden
    #[arg(long, help_heading = TRAINING)]
    overlap: bool,
    /// In all-to-all-v, the busiest rank receives this many times as much as the least busy one
    #[arg(long, value_name = "RATIO", default_value_t = DEFAULT_SKEW, help_heading = TRAINING)]
    skew: u32,
    /// Decides which ranks are the busy ones in all-to-all-v
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SEED, help_heading = TRAINING)]
    seed: u32,
    /// Keep sweeping until stopped
    #[arg(long, conflicts_with_all = ["duration", "launches"], help_heading = EFFORT)]
    forever: bool,
    /// Time after which links leaves the remaining pairs unmeasured
    #[arg(long, value_name = "TIME", default_value = DEFAULT_LINKS_BUDGET, value_parser = duration, help_heading = EFFORT)]
    links_budget: Duration,
    /// A setting to compare, as NAME=[VAR=VALUE ...] [LAUNCHER ...]. Give it once for each; the first is the base
    #[arg(long, value_name = "NAME=SETTINGS", conflicts_with = "forever", help_heading = VARIANTS)]
    pub variant: Vec<String>,
    /// Compare the default with each of these values of a variable
    #[arg(long, value_name = "VAR=A,B", conflicts_with = "forever", help_heading = VARIANTS)]
    pub scan: Vec<String>,
    /// Take no GPU readings during the run
    #[arg(long, help_heading = GPUS)]
    pub no_telemetry: bool,
    /// Exit with 1 if there is a finding of this severity or worse
    #[arg(long, value_name = "SEVERITY", help_heading = VERDICTS)]
    pub fail_on: Option<FailOn>,
    /// Exit with 1 unless this holds, such as 'link.bandwidth>=20GB/s' or 'all-reduce.latency@8<=30us'
    #[arg(long, value_name = "RULE", help_heading = VERDICTS)]
    pub expect: Vec<Expectation>,
    /// Draw the run over this profile or log, compare the hosts with it, and compare the two at the end
    #[arg(long, value_name = "FILE", help_heading = VERDICTS)]
    pub baseline: Option<PathBuf>,
    /// Save the profile here; .json.gz compresses [default: a new time-stamped file]
    #[arg(short = 'J', long, alias = "output_file", value_name = "FILE")]
    pub output: Option<PathBuf>,
}

impl RunArgs {
    pub fn plan(&self) -> Result<Plan, String> {
        let mut plan = self.measure.plan("all-reduce,all-gather,dot,links")?;
        if let Some(rule) = self.expect.iter().find(|rule| !plan.workloads.contains(&rule.workload)) {
            return Err(format!(
                "--expect '{rule}' is about {}, which this run does not measure: add that workload",
                rule.workload
            ));
        }
        if self.overlap {
            if plan.workloads.iter().all(|workload| workload.collective().is_none()) {
                return Err("--overlap needs a collective to run beside the kernel: add one, such as all-reduce".into());
            }
            if self.measure.timing.is_none() {
                plan.timings.retain(|&timing| timing != Timing::Isolated);
            }
            if !plan.timings.contains(&Timing::Overlapped) {
                plan.timings.push(Timing::Overlapped);
            }
        }
        Ok(Plan {
            skew: Skew::new(self.skew, self.seed)?,
            input_buffers: self.buffers,
            links_budget_ns: self.links_budget.into(),
            verify: self.check > 0,
            length: if self.forever { Length::Forever } else { plan.length },
            ..plan
        })
    }
}
