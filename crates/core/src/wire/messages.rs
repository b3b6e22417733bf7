//! What ranks and the front end say to each other, apart from events and commands.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use signal_hook::low_level::signal_name;

use super::LegalCall;
use crate::model::{Event, Library, Plan, Vendor};
use crate::units::Rank;

/// What the rank program is started for.
#[derive(Debug, Serialize, Deserialize)]
pub enum RankRequest {
    Run(Box<RankConfig>),
    /// To print the `MpiDescription` of one library. MPI answers about GPUs only once it has started.
    DescribeMpi {
        library: PathBuf,
        ask_about_gpus: Option<Vendor>,
        parameters: Vec<String>,
    },
}

/// What an MPI library says about itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct MpiDescription {
    pub name: String,
    /// The file that was really loaded.
    pub path: Option<PathBuf>,
    /// `None` where it was not asked, or has no way to say.
    pub claims_gpu_support: Option<bool>,
    /// Those of the request's `parameters` that it has, by name.
    pub parameters: BTreeMap<String, Parameter>,
}

/// One of an MPI's control variables.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Parameter {
    /// Where it is a whole number.
    pub value: Option<i32>,
    /// Where it is one of a list: each number with its name.
    pub choices: Vec<(i32, String)>,
}

/// What a rank needs to know before MPI starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "independent options")]
pub struct RankConfig {
    /// Tells this launch's frames from any others on the same stream.
    pub job: u32,
    /// `None` asks the job to leave at once.
    pub plan: Option<Plan>,
    /// Where not empty, the job makes these calls in place of a plan, and verifies them.
    pub legal_calls: Vec<LegalCall>,
    pub hang_timeout: Duration,
    /// Whether the job waits for more commands after its sweep.
    pub stay: bool,
    /// Whether the job sleeps until it is given a turn, so that other variants can run meanwhile.
    pub takes_turns: bool,
    /// A variant's variables. The supervisor sets them, because not every launcher passes them on.
    pub environment: Vec<(String, String)>,
    /// Whether the user started the launcher, so that only rank 0's output reaches collscope.
    pub direct: bool,
    /// A folder of settings that every host must see. Ranks that missed them would choose other algorithms, and hang.
    pub shared_folder: Option<PathBuf>,
    /// In a direct job, the folder in which the other ranks leave their diagnostics.
    pub diagnostics_folder: Option<PathBuf>,
    /// The user's `--mpi`: an MPI's prefix, or its library.
    pub mpi: Option<PathBuf>,
    /// The launcher's own file, where it belongs to an MPI.
    pub launcher: Option<PathBuf>,
    pub nccl_library: Option<PathBuf>,
    /// Hand device pointers to an MPI that does not say that it can take them.
    pub force_mpi_cuda: bool,
    pub telemetry: bool,
}

/// What a job says. Events come on rank 0's stdout and diagnostics on any rank's stderr, but a launcher may merge the two.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Event(Event),
    Diagnostic(Diagnostic),
}

/// A word from one rank that needs no MPI, for when MPI is the trouble.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Diagnostic {
    /// Rank 0 is making progress.
    Alive,
    /// The job has come to this one of its legal calls, or to their end.
    Reached(usize),
    /// The scheduler is about to stop the whole job, as `scontrol suspend` does.
    Suspended,
    Resumed,
    /// `position` counts the points that every rank passes; `waiting` is whether it is burning CPU, as MPI's waits do.
    Stalled {
        rank: Rank,
        position: u64,
        waiting: bool,
    },
    /// The rank's process ended.
    Died {
        rank: Rank,
        death: Death,
    },
    /// A library call returned an error.
    Failed {
        rank: Rank,
        failure: Failure,
    },
}

/// How a process ended, other than well.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Death {
    Signal(i32),
    Status(i32),
}

/// An error on a rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    /// The communication library that returned it, if one did.
    pub library: Option<Library>,
}

impl From<ExitStatus> for Death {
    fn from(status: ExitStatus) -> Self {
        status.signal().map_or(Self::Status(status.code().unwrap_or(-1)), Self::Signal)
    }
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Signal(number) => {
                write!(f, "was killed by signal {number} ({})", signal_name(number).unwrap_or("unknown"))
            }
            Self::Status(code) => write!(f, "exited with status {code}"),
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alive => write!(f, "rank 0 is making progress"),
            Self::Reached(index) => write!(f, "the job has reached call {index}"),
            Self::Suspended => write!(f, "the job is suspended"),
            Self::Resumed => write!(f, "the job has resumed"),
            Self::Stalled { rank, position, waiting } => {
                let state = if *waiting { "waiting" } else { "using no CPU" };
                write!(f, "rank {rank} has stalled at point {position}, {state}")
            }
            Self::Died { rank, death } => write!(f, "rank {rank} {death}"),
            Self::Failed { rank, failure } => write!(f, "rank {rank} failed: {}", failure.message),
        }
    }
}
