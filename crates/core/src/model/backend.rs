//! The ways to run a workload. Each has a library, a kind of memory and a way of completing a call.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::{Memory, Vendor};
use crate::text::parse_name;

/// A backend that collscope can run.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    IntoStaticStr,
    VariantArray,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Mpi,
    MpiNonblocking,
    Ring,
    Nccl,
    Rccl,
    /// MPI on the memory of NVIDIA's GPUs.
    MpiCuda,
    MpiCudaNonblocking,
    /// The same on AMD's.
    MpiRocm,
    MpiRocmNonblocking,
    HostTransfer,
    /// `dot` on the rank's cores.
    Cpu,
    /// `dot` on the GPU, with the sum finished there.
    Gpu,
    /// `dot` on the GPU, with its blocks' sums added on the host.
    GpuHostSum,
}

/// Whose code does the work that is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Library {
    Mpi,
    /// NCCL, or its AMD port RCCL.
    Nccl,
    Collscope,
}

/// How the caller learns that a call's result is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// The call returns.
    Blocking,
    /// An `MPI_I...` call is followed by `MPI_Wait`.
    Nonblocking,
    /// The GPU stream that the call was queued on has drained.
    Stream,
}

/// The backend of a case: one of collscope's, or any other name that a log or `--backend` gives.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
#[schemars(with = "String")]
pub enum BackendName {
    Known(Backend),
    Other(String),
}

impl Backend {
    pub fn library(self) -> Library {
        match self {
            Self::Mpi
            | Self::MpiNonblocking
            | Self::MpiCuda
            | Self::MpiCudaNonblocking
            | Self::MpiRocm
            | Self::MpiRocmNonblocking
            | Self::HostTransfer => Library::Mpi,
            Self::Nccl | Self::Rccl => Library::Nccl,
            Self::Ring | Self::Cpu | Self::Gpu | Self::GpuHostSum => Library::Collscope,
        }
    }

    /// NCCL, or its AMD port.
    pub fn is_nccl(self) -> bool {
        self.library() == Library::Nccl
    }

    /// MPI on GPU memory may be asked for by either maker's name, and its results have that of the GPUs.
    pub fn on(self, vendor: Vendor) -> Self {
        match self {
            Self::MpiCuda | Self::MpiRocm => vendor.either(Self::MpiCuda, Self::MpiRocm),
            Self::MpiCudaNonblocking | Self::MpiRocmNonblocking => {
                vendor.either(Self::MpiCudaNonblocking, Self::MpiRocmNonblocking)
            }
            other => other,
        }
    }

    /// Whether the two differ at most in the maker's name for GPU memory.
    pub fn is_like(self, other: Self) -> bool {
        self.on(Vendor::Nvidia) == other.on(Vendor::Nvidia)
    }

    /// Whether MPI is given device pointers.
    pub fn is_gpu_aware_mpi(self) -> bool {
        self.library() == Library::Mpi && self.message_memory() == Memory::Gpu
    }

    pub fn memory(self) -> Memory {
        match self {
            Self::Mpi | Self::MpiNonblocking | Self::Ring | Self::Cpu => Memory::Host,
            _ => Memory::Gpu,
        }
    }

    pub fn completion(self) -> Completion {
        match self {
            Self::Mpi | Self::MpiCuda | Self::MpiRocm | Self::Ring | Self::Cpu => Completion::Blocking,
            Self::MpiNonblocking | Self::MpiCudaNonblocking | Self::MpiRocmNonblocking => Completion::Nonblocking,
            Self::Nccl | Self::Rccl | Self::HostTransfer | Self::Gpu | Self::GpuHostSum => Completion::Stream,
        }
    }

    /// The memory that its messages leave from. `host-transfer` copies them off the GPU first.
    pub fn message_memory(self) -> Memory {
        if self == Self::HostTransfer { Memory::Host } else { self.memory() }
    }

    pub fn measures_links(self) -> bool {
        matches!(self, Self::Mpi | Self::Nccl | Self::Rccl | Self::MpiCuda | Self::MpiRocm | Self::HostTransfer)
    }

    pub fn computes_dot(self) -> bool {
        matches!(self, Self::Cpu | Self::Gpu | Self::GpuHostSum)
    }
}

impl FromStr for Backend {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let on_amd = [("mpi-hip", Self::MpiRocm), ("mpi-hip-nonblocking", Self::MpiRocmNonblocking)];
        parse_name("backend", text, Self::VARIANTS, &on_amd)
    }
}

impl BackendName {
    /// Whether a user could mean it by this name.
    pub fn answers_to(&self, name: &str) -> bool {
        self.as_str().eq_ignore_ascii_case(name)
            || self.known().zip(name.parse().ok()).is_some_and(|(own, named)| own.is_like(named))
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Known(backend) => backend.into(),
            Self::Other(name) => name,
        }
    }

    pub fn known(&self) -> Option<Backend> {
        match self {
            Self::Known(backend) => Some(*backend),
            Self::Other(_) => None,
        }
    }

    /// `None` where the name does not tell.
    pub fn library(&self) -> Option<Library> {
        self.known().map(Backend::library)
    }

    pub fn is_nccl(&self) -> bool {
        self.known().is_some_and(Backend::is_nccl)
    }
}

impl PartialEq<Backend> for BackendName {
    fn eq(&self, other: &Backend) -> bool {
        self.known() == Some(*other)
    }
}

impl From<Backend> for BackendName {
    fn from(backend: Backend) -> Self {
        Self::Known(backend)
    }
}

impl From<String> for BackendName {
    fn from(name: String) -> Self {
        let known = Backend::VARIANTS.iter().find(|&backend| <&str>::from(backend) == name);
        known.map_or(Self::Other(name), |&backend| Self::Known(backend))
    }
}

impl From<BackendName> for String {
    fn from(name: BackendName) -> Self {
        name.as_str().into()
    }
}

impl fmt::Display for BackendName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Vendor {
    /// The maker whose library is named, where the other's is not.
    pub fn implied_by(backends: &[Backend]) -> Option<Self> {
        match [Backend::Nccl, Backend::Rccl].map(|backend| backends.contains(&backend)) {
            [true, false] => Some(Self::Nvidia),
            [false, true] => Some(Self::Amd),
            _ => None,
        }
    }

    /// The backend that runs its collective library.
    pub fn backend(self) -> Backend {
        self.either(Backend::Nccl, Backend::Rccl)
    }
}
