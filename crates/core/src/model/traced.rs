//! What a job that was read from its ranks' traces has beyond a watched one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::{Nanos, Rank};

/// In such a job a rank's waiting and transfer are only those that compute did not hide.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traced {
    /// Whether ranks pass work on with sends and receives, so that they may rightly have different amounts of it.
    pub is_pipeline: bool,
    pub steps: Vec<TracedStep>,
}

/// One step of the training loop. Its times are the mean rank's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TracedStep {
    /// Null for a trace that marks no steps.
    pub number: Option<u64>,
    pub time_ns: Nanos,
    pub communication_ns: Nanos,
    /// The part of that which compute did not hide, and the waiting in that part. Null where the calls were not matched.
    pub exposed_ns: Nanos,
    pub waiting_ns: Option<Nanos>,
    pub late: Option<LateRank>,
}

/// The rank that others waited for most in a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LateRank {
    pub rank: Rank,
    pub by_ns: Nanos,
    /// Where it spent more time than its peers.
    pub work: Option<(Work, String)>,
}

/// What a traced rank does outside communication.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Work {
    DataLoader,
    Kernel,
    /// The GPU has nothing to do, and waits for the CPU.
    IdleGpu,
    /// The job has no GPU.
    Cpu,
}

impl Work {
    /// Such as `the data loader, at __getitem__ (data.py:15)`.
    pub fn at(self, site: &str) -> String {
        match self {
            Self::DataLoader if site == "DataLoader" => "the data loader".into(),
            Self::DataLoader => format!("the data loader, at {site}"),
            Self::Kernel => format!("the kernel {site}"),
            Self::IdleGpu => format!("{site}, on the CPU, while the GPU is idle"),
            Self::Cpu => site.into(),
        }
    }
}
