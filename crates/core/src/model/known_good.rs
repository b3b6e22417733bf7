//! The link speeds of a profile that the user trusts, to compare another run's hosts with.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BackendName, Direction};
use crate::units::{Bytes, Nanos};

/// What a run keeps of its `--baseline`, so that its verdicts can be given again without that file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KnownGood {
    /// The file's name.
    pub name: String,
    /// Whether its links are across hosts, rather than within one.
    pub across_hosts: bool,
    pub ends: Vec<KnownPort>,
}

/// The times of one message, out of or into one host on one rail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KnownPort {
    pub backend: BackendName,
    pub bytes: Bytes,
    pub host: String,
    pub rail: usize,
    pub direction: Direction,
    #[serde(rename = "quickest_ns")]
    pub fastest_ns: Nanos,
    pub typical_ns: Nanos,
    /// Whether its links stayed within an NVLink domain.
    #[serde(default)]
    pub is_nvlink: bool,
}
