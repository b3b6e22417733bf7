//! The ranks that take part in a call.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::printable;
use crate::units::Rank;

/// The rule by which a job's ranks are split into communicators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub enum Groups {
    /// One communicator of all ranks.
    World,
    /// `size:N`: each has so many neighbouring ranks.
    Size(usize),
    /// `stride:N`: each has the ranks that are equal modulo this.
    Stride(usize),
    /// One for each host.
    Host,
    /// Each has the ranks with the same local rank, one from every host.
    Rail,
    /// `mask:0x6`: each has the ranks that agree in these bits, as `NCCL_TESTS_SPLIT_MASK` asks.
    Mask(usize),
    /// One communicator of the first few ranks, taken host by host. The others wait.
    Scale,
    /// Some other split, which a log lists rank by rank.
    Listed,
}

impl Groups {
    /// Whether several communicators run at once.
    pub fn are_several(self) -> bool {
        !matches!(self, Self::World | Self::Scale)
    }

    /// The rule that puts each rank into the group given for it.
    pub fn fitting(group_of: &[usize]) -> Self {
        let count = group_of.iter().collect::<BTreeSet<_>>().len().max(1);
        let size = (group_of.len() / count).max(1);
        let follows = |first_of_group: &dyn Fn(Rank) -> Rank| {
            (0..group_of.len()).all(|rank| group_of[rank] == group_of[first_of_group(rank)])
        };
        match count {
            1 => Self::World,
            _ if follows(&|rank| rank / size * size) => Self::Size(size),
            _ if follows(&|rank| rank % count) => Self::Stride(count),
            _ => Self::Listed,
        }
    }
}

impl Groups {
    /// The rule that has a group of this size among its groups. Not all of the members need be known.
    pub fn with_group(members: &BTreeSet<Rank>, size: usize, job_ranks: usize) -> Self {
        let first = members.first().copied().unwrap_or(0);
        let has_step = |step: usize| members.iter().copied().eq((0..size).map(|place| first + step * place));
        match job_ranks.checked_div(size).filter(|_| job_ranks.is_multiple_of(size)) {
            Some(1) => Self::World,
            _ if size == 1 => Self::Size(1),
            Some(_) if first.is_multiple_of(size) && has_step(1) => Self::Size(size),
            Some(count) if has_step(count) => Self::Stride(count),
            _ => Self::Listed,
        }
    }
}

impl fmt::Display for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::World => f.pad("world"),
            Self::Size(size) => f.pad(&format!("size:{size}")),
            Self::Stride(stride) => f.pad(&format!("stride:{stride}")),
            Self::Host => f.pad("host"),
            Self::Rail => f.pad("rail"),
            Self::Mask(bits) => f.pad(&format!("mask:{bits:#x}")),
            Self::Scale => f.pad("scale"),
            Self::Listed => f.pad("listed"),
        }
    }
}

/// The rules that a user can name.
impl FromStr for Groups {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let count = |number: &str| number.parse().ok().filter(|&count| count > 0);
        let groups = match lower.split_once(':').unwrap_or((&lower, "")) {
            ("world", "") => Some(Self::World),
            ("host", "") => Some(Self::Host),
            ("rail", "") => Some(Self::Rail),
            ("size", number) => count(number).map(Self::Size),
            ("stride", number) => count(number).map(Self::Stride),
            ("mask", bits) => {
                bits.strip_prefix("0x").and_then(|bits| usize::from_str_radix(bits, 16).ok()).map(Self::Mask)
            }
            _ => None,
        };
        groups.ok_or_else(|| {
            format!(
                "unknown groups '{}': write world, size:N, stride:N, host or rail, with N from 1 up",
                printable(text)
            )
        })
    }
}

impl From<Groups> for String {
    fn from(groups: Groups) -> Self {
        groups.to_string()
    }
}

impl TryFrom<String> for Groups {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.as_str() {
            "scale" => Ok(Self::Scale),
            "listed" => Ok(Self::Listed),
            spec => spec.parse(),
        }
    }
}

/// A set of ranks that make calls together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Communicator {
    /// How it was formed.
    pub groups: Groups,
    /// Each member's rank in the job, in the order of their ranks in the communicator.
    pub members: Vec<Rank>,
}

impl Communicator {
    pub fn world(ranks: usize) -> Self {
        Self { groups: Groups::World, members: (0..ranks).collect() }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The rank in this communicator of one of the job's ranks.
    pub fn rank_of(&self, job_rank: Rank) -> Option<Rank> {
        self.members.iter().position(|&member| member == job_rank)
    }
}
