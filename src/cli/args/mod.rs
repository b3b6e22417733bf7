//! The command line. It is a contract: add to it, never take away.

mod foreign;
mod measure;
mod run;
mod watch;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser};

pub use measure::MeasureArgs;
pub use run::RunArgs;
pub use watch::WatchArgs;

use crate::collective::Collective;
use crate::import::Hints;
use crate::model::{Expectation, MAX_RANKS, Severity};
use crate::report::{ComparisonFormat, Format};

const TUNE_EXAMPLES: &str = "\
Examples:
  collscope tune all-reduce broadcast --launcher 'srun -N4 -n32' --output-dir tuned
  collscope tune --np 8 --output-dir tuned -- ./solver
  collscope tune --like job.json --output-dir tuned
  source tuned/env.sh";
const STACKS_EXAMPLES: &str = "\
Examples:
  collscope stacks
  collscope stacks --launcher 'srun --jobid 4711 --ntasks-per-node 1'";
const EXAMPLES: &str = "\
Examples:
  collscope run                                # this host, on the dashboard
  collscope run --launcher 'srun -N4 -n32'     # a cluster, with a verdict for each host
  collscope watch --np 8 -- ./solver           # your own program
  collscope stacks                             # where is my running job stuck?
  collscope report slurm-4711.out              # why did that job fail?";
const LAYOUT: &str = "{about}\n\n{usage-heading} {usage}\n\n{before-help}{all-args}{after-help}";
/// A subcommand's examples come before its options, which fill more than a screen.
const EXAMPLES_FIRST: &str = "{about}\n\n{usage-heading} {usage}{after-help}\n\n{all-args}";
const HINTS: &str = "Hints for logs";
pub const EXIT_CODES: &str = "\
Exit codes:
  0      done, or quit with q
  1      a host failed, --expect was missed, --fail-on met a finding, or compare --fail-over did not pass
  2      bad arguments or input, a backend that cannot run, or a mismatched launcher
  3      a wrong result
  4      the job died, hung or lost results
  128+n  ended by signal n";

/// Profile a cluster's collectives on a live terminal dashboard
#[derive(Parser)]
#[command(name = "collscope", version, help_template = LAYOUT, before_help = EXAMPLES, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Subcommand,
}

/// What collscope is asked to do.
#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Measure collectives, watch them live and save a profile
    Run(Box<RunArgs>),
    /// Show the collectives of your own, unmodified MPI or NCCL program
    Watch(Box<WatchArgs>),
    /// Show where the ranks of a running job are in their code, without disturbing it
    Stacks(StacksArgs),
    /// Find faster algorithms, prove the gain, and write the files that turn them on
    Tune(Box<TuneArgs>),
    /// Open profiles, logs and PyTorch's traces in the dashboard; several are drawn over each other
    View(ViewArgs),
    /// Write profiles, logs and PyTorch's traces as a table or a document
    Report(ReportArgs),
    /// Compare the variants or two backends of one file, or the first file with the last
    Compare(CompareArgs),
    /// Join logs of nccl-tests, OSU and other benchmarks, and profiles, into one profile
    Import(ImportArgs),
    /// Say what was found on this host, what is missing and how to fix it
    Doctor {
        /// Check the MPI under this prefix, as `run --mpi` would use it
        #[arg(long, value_name = "PREFIX")]
        mpi: Option<PathBuf>,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
    /// Print the JSON schema of a profile
    Schema,
    /// What the launcher starts: the parent of one rank
    #[command(hide = true)]
    Supervisor { config: String },

    /// Ends a launcher's process group if the front end is killed
    #[command(hide = true)]
    Guard { leader: i32 },
    /// One MPI rank
    #[command(hide = true)]
    Rank { config: String },
    /// Saves a watched job's profile
    #[command(hide = true)]
    ProfileWriter { config: String },
    /// Tells which signals were sent to all of a watched job
    #[command(hide = true)]
    Witness,
    /// Writes one host's part of a watched job
    #[command(hide = true)]
    Writer { config: String },
    /// Tells `stacks --launcher` of one host's ranks
    #[command(hide = true)]
    StacksOfHost,
    /// Becomes one rank of a watched job
    #[command(hide = true)]
    Starter { config: Vec<String> },
}

// A changed argument moves to the end, where the program has to be. So that one is changed last.
/// The options of `tune`.
#[derive(Args)]
#[command(args_override_self = true, help_template = EXAMPLES_FIRST, after_help = TUNE_EXAMPLES)]
#[command(mut_arg("workloads", |workloads| workloads.help("all-reduce, all-gather, reduce-scatter, all-to-all, broadcast, reduce, barrier or all [default: all-reduce]")))]
#[command(mut_arg("backend", |backend| backend.help("nccl or rccl, and one of mpi, mpi-cuda and host-transfer [default: mpi, and the GPUs' library]")))]
#[command(mut_arg("launches", |launches| launches.help("Launches of each side in the proof [default: until the verdicts are clear; 5 of a program]")))]
#[command(mut_arg("program", |program| program.last(true)))]
pub struct TuneArgs {
    /// Write the rules and env.sh here. All hosts must see this folder
    #[arg(long, value_name = "DIR")]
    pub output_dir: PathBuf,
    /// Promise that your programs give collectives only predefined types and reductions, the same on all ranks. That
    /// admits algorithms which give other programs wrong results
    #[arg(long)]
    pub assume_predefined: bool,
    #[command(flatten)]
    pub measure: MeasureArgs,
    /// Tune for this program's own calls, and keep the rules only if it gets faster with them
    #[arg(value_name = "PROGRAM", conflicts_with_all = ["like", "sizes", "min_bytes", "max_bytes", "groups", "scale"])]
    pub program: Vec<OsString>,
}

/// The options of `stacks`.
#[derive(Args)]
#[command(help_template = EXAMPLES_FIRST, after_help = STACKS_EXAMPLES)]
pub struct StacksArgs {
    /// Ranks, or a launcher or script above them [default: all of your ranks on this host]
    #[arg(value_name = "PID")]
    pub pids: Vec<u32>,
    /// A command that starts one task on each of the job's hosts
    #[arg(long, value_name = "CMD", conflicts_with = "pids")]
    pub launcher: Option<String>,
    /// What to write
    #[arg(long, default_value = "text", ignore_case = true)]
    pub format: StacksFormat,
}

/// How stacks are written.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum StacksFormat {
    Text,
    Json,
}

/// The files to read, and what a log may leave unsaid.
#[derive(Args)]
pub struct Inputs {
    /// The files or folders to read; - is stdin
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The collective, for a log that does not say
    #[arg(long, value_name = "NAME", help_heading = HINTS)]
    collective: Option<Collective>,
    /// The number of ranks, for every log that does not say; where they differ, import each first
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS as i64), help_heading = HINTS)]
    ranks: Option<u32>,
    /// The name to give a log's backend
    #[arg(long, value_name = "NAME", value_parser = one_name, help_heading = HINTS)]
    backend: Option<String>,
}

impl Inputs {
    pub fn hints(&self) -> Hints {
        Hints {
            collective: self.collective,
            ranks: self.ranks.map(|ranks| ranks as usize),
            backend: self.backend.clone(),
        }
    }
}

/// The options of `compare`.
#[derive(Args)]
pub struct CompareArgs {
    /// The base's backend and the candidate's
    #[arg(long, value_name = "A,B", value_parser = two_names)]
    pub backends: Option<(String, String)>,
    /// The base variant and the candidate [default: the first against each of the others]
    #[arg(long, value_name = "A,B", value_parser = two_names, conflicts_with = "backends")]
    pub variants: Option<(String, String)>,
    /// Exit with 1 if the candidate is more than this much slower at any size or, for watched jobs, in run time
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    pub fail_over: Option<f64>,
    /// Also exit with 1 if such a slowdown cannot be ruled out: too much noise, too few launches, or missing cases
    #[arg(long, value_name = "true|false", requires = "fail_over", action = ArgAction::Set, num_args = 0..=1)]
    #[arg(require_equals = true, default_value = "true", default_missing_value = "true", hide_possible_values = true)]
    pub fail_inconclusive: bool,
    /// What to write
    #[arg(long, default_value = "text", ignore_case = true)]
    pub format: ComparisonFormat,
    #[command(flatten)]
    pub inputs: Inputs,
}

fn one_name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(',') {
        return Err("give one name for the logs' backend; compare picks two with --backends");
    }
    Ok(text.into())
}

fn two_names(text: &str) -> Result<(String, String), &'static str> {
    match text.split(',').map(str::trim).collect::<Vec<_>>()[..] {
        [base, candidate] if !base.is_empty() && !candidate.is_empty() => Ok((base.into(), candidate.into())),
        _ => Err("give two names, such as mpi-cuda,nccl"),
    }
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number.filter(|percent: &f64| percent.is_finite() && *percent >= 0.0).ok_or("write a percentage, such as 10")
}

/// The options of `import`.
#[derive(Args)]
pub struct ImportArgs {
    /// The profile to write; .json.gz compresses
    #[arg(long, short, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub inputs: Inputs,
}

/// The least severity that fails a gate.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum FailOn {
    Error,
    Warning,
}

impl From<FailOn> for Severity {
    fn from(least: FailOn) -> Self {
        match least {
            FailOn::Error => Self::Error,
            FailOn::Warning => Self::Warning,
        }
    }
}

/// How a run or a file is shown.
#[derive(Args)]
pub struct DisplayArgs {
    /// Print progress lines and a table instead of the dashboard
    #[arg(long)]
    pub plain: bool,
    /// Draw with ASCII characters only
    #[arg(long)]
    pub ascii: bool,
}

/// The options of `view`.
#[derive(Args)]
pub struct ViewArgs {
    #[command(flatten)]
    pub inputs: Inputs,
    /// Wait for the first file, and keep reading it. A running job's profile is followed without this
    #[arg(long, short)]
    pub follow: bool,
    #[command(flatten)]
    pub display: DisplayArgs,
}

/// The options of `report`.
#[derive(Args)]
pub struct ReportArgs {
    #[command(flatten)]
    pub inputs: Inputs,
    /// What to write [default: by the output's extension, or text]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    /// Write to this file instead of stdout
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Give every row, where many files or a long table would get a summary
    #[arg(long)]
    pub all: bool,
    /// Of a watched job, leave out what came before this time since its start, such as 30s
    #[arg(long, value_name = "TIME", value_parser = measure::duration)]
    pub from: Option<Duration>,
    /// And what came after this one
    #[arg(long, value_name = "TIME", value_parser = measure::duration)]
    pub to: Option<Duration>,
    /// Exit with 1 if a host fails, a rule of --expect is missed, the run was cut short, or there is a finding of this severity or worse
    #[arg(long, value_name = "SEVERITY")]
    pub fail_on: Option<FailOn>,
    /// Exit with 1 unless this holds, such as 'link.bandwidth>=20GB/s'. These replace the rules that the run was given
    #[arg(long, value_name = "RULE")]
    pub expect: Vec<Expectation>,
    /// Compare each host's links with those in this known-good profile, or a watched job with this benchmark
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
}
