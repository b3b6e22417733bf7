//! What tuning decides, apart from how any library is told.

use std::fmt;

use crate::collective::Collective;
use crate::units::Bytes;

/// One way to run a collective.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Choice {
    /// For people, such as `pipeline`.
    pub name: String,
    /// As the library's file or variable spells it.
    pub code: String,
    pub segment: Option<Bytes>,
}

/// Use this choice for a collective on communicators of this size, from the first total size to the last.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub collective: Collective,
    pub ranks: usize,
    /// How many hosts those ranks were on when it was measured. For NCCL, an NVLink domain is one.
    pub hosts: usize,
    pub first: Bytes,
    pub last: Bytes,
    pub choice: Choice,
}

impl Choice {
    pub fn new(name: impl Into<String>, code: impl Into<String>) -> Self {
        Self { name: name.into(), code: code.into(), segment: None }
    }

    /// Itself with each segment size that is worth trying below the largest message.
    pub fn in_segments(&self, largest: Bytes) -> impl Iterator<Item = Self> {
        let sizes = [32 << 10, 512 << 10].into_iter().filter(move |&size| size < largest.0);
        sizes.map(|size| Self { segment: Some(Bytes(size)), ..self.clone() })
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.segment.map_or(self.name.clone(), |size| format!("{} by {size}", self.name)))
    }
}

impl Rule {
    /// MPICH and Intel MPI read a size as an `int`.
    pub const ENDLESS: Bytes = Bytes(i32::MAX as u64 - 1);

    pub fn covers(&self, bytes: Bytes) -> bool {
        (self.first..=self.last).contains(&bytes)
    }

    /// Its first and last size in one rank's block, which is what some libraries go by.
    pub fn block_sizes(&self) -> (u64, u64) {
        let blocks = self.collective.blocks(self.ranks);
        (self.first.0.div_ceil(blocks), self.last.0 / blocks)
    }

    pub fn sizes_text(&self) -> String {
        if self.collective == Collective::Barrier {
            "all sizes".into()
        } else if self.first == self.last {
            self.first.to_string()
        } else {
            format!("{} to {}", self.first, self.last)
        }
    }
}

/// The rules of each collective and communicator size together, each lot in order of size.
pub fn by_communicator(rules: &[Rule]) -> std::collections::BTreeMap<Collective, Vec<Vec<Rule>>> {
    let mut sorted = rules.to_vec();
    sorted.sort_by_key(|rule| (rule.collective, rule.ranks, rule.first));
    let lots = |rules: &[Rule]| {
        (rules[0].collective, rules.chunk_by(|a, b| a.ranks == b.ranks).map(<[Rule]>::to_vec).collect())
    };
    sorted.chunk_by(|a, b| a.collective == b.collective).map(lots).collect()
}
