//! The command line. It is a contract: add to it, never take away.

mod foreign;
mod run;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser};

pub use run::RunArgs;

use crate::model::{Finding, Severity};
use crate::report::Format;

const EXIT_CODES: &str = "\
Exit codes:
  0      done, or quit with q
  1      --fail-on met a finding, or compare --fail-over a regression
  2      bad arguments or input, a backend that cannot run, or a mismatched launcher
  3      a wrong result
  4      the job died or hung
  128+n  ended by signal n";

/// Profile a cluster's collectives on a live terminal dashboard
#[derive(Parser)]
#[command(name = "collscope", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Subcommand,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Measure collectives, watch them live and save a profile
    Run(Box<RunArgs>),
    /// Open profiles in the dashboard
    View(ViewArgs),
    /// Write profiles as a table or a document
    Report(ReportArgs),
    /// Say what was found on this host, what is missing and how to fix it
    Doctor,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
    /// Print the JSON schema of a profile
    Schema,
    /// What the launcher starts: the parent of one rank
    #[command(hide = true)]
    Keeper { brief: String },
    /// For doctor
    #[cfg(feature = "cuda")]
    #[command(hide = true)]
    AskMpiAboutCuda,
    /// One MPI rank
    #[command(hide = true)]
    Rank { brief: String },
}

#[derive(Args)]
pub struct Inputs {
    /// Profiles; - is stdin
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum FailOn {
    Error,
    Warning,
}

impl FailOn {
    pub fn is_met(self, findings: &[Finding]) -> bool {
        let least = match self {
            Self::Error => Severity::Error,
            Self::Warning => Severity::Warning,
        };
        findings.iter().any(|finding| finding.severity >= least)
    }
}

#[derive(Args)]
pub struct Looks {
    /// Print progress lines and a table instead of the dashboard
    #[arg(long)]
    pub plain: bool,
    /// Draw with ASCII characters only
    #[arg(long)]
    pub ascii: bool,
}

#[derive(Args)]
pub struct ViewArgs {
    #[command(flatten)]
    pub inputs: Inputs,
    /// Keep reading the first file as a run adds to it
    #[arg(long, short)]
    pub follow: bool,
    #[command(flatten)]
    pub looks: Looks,
}

#[derive(Args)]
pub struct ReportArgs {
    #[command(flatten)]
    pub inputs: Inputs,
    /// What to write
    #[arg(long, default_value = "text", ignore_case = true)]
    pub format: Format,
    /// Write to this file instead of stdout
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Exit with 1 if there is a finding of this severity or worse
    #[arg(long, value_name = "SEVERITY")]
    pub fail_on: Option<FailOn>,
}

/// One page, with a section for each subcommand.
pub fn write_manual(out: &mut dyn Write) -> io::Result<()> {
    let command = Cli::command().disable_help_subcommand(true);
    let page = clap_mangen::Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let name = subcommand.get_name();
        let mut section = Vec::new();
        let page = clap_mangen::Man::new(subcommand.clone().bin_name(format!("collscope {name}")));
        page.render_description_section(&mut section)?;
        page.render_synopsis_section(&mut section)?;
        page.render_options_section(&mut section)?;
        writeln!(
            out,
            ".SH COLLSCOPE {}\n{}",
            name.to_uppercase(),
            String::from_utf8_lossy(&section).replace(".SH", ".SS")
        )?;
    }
    writeln!(out, ".SH EXIT STATUS\n.nf\n{}\n.fi", EXIT_CODES.trim_start_matches("Exit codes:\n"))
}
