//! The two makers of GPUs, and what each calls the same things.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

/// Who made a GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
}

impl Vendor {
    pub fn library(self) -> &'static str {
        self.either("NCCL", "RCCL")
    }

    /// As in "CUDA-aware MPI".
    pub fn platform(self) -> &'static str {
        self.either("CUDA", "ROCm")
    }

    /// One link between two of its GPUs.
    pub fn link(self) -> &'static str {
        self.either("NVLink", "xGMI link")
    }

    /// So many of them, in a table's cell: `NV4`, `XG4`.
    pub fn links(self, count: usize) -> String {
        format!("{}{count}", self.either("NV", "XG"))
    }

    pub fn either<T>(self, nvidia: T, amd: T) -> T {
        if self == Self::Amd { amd } else { nvidia }
    }
}
