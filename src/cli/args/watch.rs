//! The options of `watch`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};

use super::DisplayArgs;
use super::measure::duration;

const EXAMPLES: &str = "\
Examples:
  collscope watch --np 8 -- lmp -in in.lj
  collscope watch --launcher 'srun -N4 -n32' -- ./solver input.cfg
  collscope watch -- torchrun --nproc-per-node 8 train.py
  collscope watch --np 8 --variant old= --variant new=UCX_RNDV_THRESH=64k -- ./solver

It exits with the program's own code.";

/// The options of `watch`.
#[derive(Args)]
#[command(args_override_self = true, help_template = super::EXAMPLES_FIRST, after_help = EXAMPLES)]
pub struct WatchArgs {
    /// Start this many ranks, with mpirun or srun [default: start the program as it is]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub np: Option<u32>,
    /// Start the ranks with this command, such as 'srun -N2 -n16'
    #[arg(long, value_name = "CMD", conflicts_with = "np")]
    pub launcher: Option<String>,
    /// Repeat the job N times into one profile, for an interval on its run time [default: 1; 5 of each variant]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=50))]
    pub launches: Option<u32>,
    /// A setting to compare, as NAME=[VAR=VALUE ...] [LAUNCHER ...]. Give it once for each; the first is the base
    #[arg(long, value_name = "NAME=SETTINGS")]
    pub variant: Vec<String>,
    /// How far the launches have come
    #[arg(long, hide = true)]
    pub resume: Option<String>,
    /// Report a hang after this many seconds in one call; 0 for never. The job is left running
    #[arg(short = 'T', long, value_name = "SECONDS", default_value = "60", value_parser = duration)]
    pub timeout: Duration,
    /// Draw the job's bandwidth over this benchmark's profile or log
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// A note to keep in the profile and in every row of its reports
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub label: Option<String>,
    /// Save the profile here; .json.gz compresses [default: a new time-stamped file]
    #[arg(short = 'J', long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub display: DisplayArgs,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,
}
