//! The places in a watched program: where it calls, where it computes, and where it makes others wait.

use std::cmp::Reverse;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Course;
use crate::units::{Nanos, Rank};

/// A function of MPI or NCCL at one site.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct CallPlace {
    pub function: String,
    pub site: Option<String>,
}

/// How the time of one function at one site is spread over ranks and callers, in the whole run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SiteDetail {
    #[serde(flatten)]
    pub place: CallPlace,
    /// How many ranks made such calls, and those with the least and the most time in them.
    pub callers: usize,
    pub least: SiteRank,
    pub most: SiteRank,
    /// In a large job, only the sites with the most time have these.
    pub by_rank: Vec<SiteRank>,
    /// Those with the most time.
    pub paths: Vec<CallPath>,
}

/// One rank's calls at one site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SiteRank {
    pub rank: Rank,
    pub calls: u64,
    pub total_ns: Nanos,
    /// The lowest and the highest rank that it sent to or received from.
    pub peers: Option<(Rank, Rank)>,
}

/// One way to a call site. The totals are over all ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallPath {
    /// The site's callers, innermost first.
    pub callers: Vec<String>,
    /// The wrappers between the site and MPI, innermost first.
    pub wrappers: Vec<String>,
    pub calls: u64,
    pub total_ns: Nanos,
}

/// Waiting that one rank caused by the work between two of its calls. A rank that only passed the delay on has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delay {
    pub rank: Rank,
    pub after: Option<CallPlace>,
    pub before: Option<CallPlace>,
    /// Where the first rank in the chain waited for it.
    pub waits_in: Option<CallPlace>,
    pub lateness: Lateness,
    /// Nanoseconds, summed over all ranks that waited.
    pub time: Course,
}

/// What a rank was late with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Lateness {
    /// A send, or a collective whose data comes from it.
    Send,
    Receive,
    Collective,
    /// The others had ended.
    End,
}

/// A function in which one rank spent time outside its calls, from samples of its stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HotFunction {
    /// The line at which it has most time beyond its peers', and that line's caller.
    pub site: String,
    pub caller: Option<String>,
    /// The library function that it was in there, such as `read`.
    pub callee: Option<String>,
    /// What kind of place it is, in a trace.
    #[serde(default)]
    pub work: Option<super::Work>,
    /// Nanoseconds, in all lines of the function.
    pub time: Course,
    /// The mean of the other ranks.
    pub peers_ns: Nanos,
}

impl fmt::Display for CallPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.site {
            Some(site) => write!(f, "{} at {site}", self.function),
            None => f.write_str(&self.function),
        }
    }
}

impl HotFunction {
    pub fn total(&self) -> Nanos {
        Nanos(self.time.total())
    }

    /// How much more time the rank has in it than its peers.
    pub fn excess(&self) -> Nanos {
        Nanos(self.time.total().saturating_sub(self.peers_ns.0))
    }
}

impl SiteDetail {
    /// Those with the most time, first, and with as much detail as a profile has room for.
    pub fn largest(sites: impl Iterator<Item = (CallPlace, Vec<SiteRank>, Vec<CallPath>)>) -> Vec<Self> {
        const MAX_SITES: usize = 500;
        const MAX_PATHS: usize = 8;
        const MAX_FIGURES_BY_RANK: usize = 1 << 15;
        let detail = |(place, by_rank, mut paths): (CallPlace, Vec<SiteRank>, Vec<CallPath>)| {
            paths.sort_by_key(|path| Reverse(path.total_ns));
            paths.truncate(MAX_PATHS);
            let least = *by_rank.iter().min_by_key(|rank| rank.total_ns)?;
            let most = *by_rank.iter().max_by_key(|rank| rank.total_ns)?;
            Some(Self { place, callers: by_rank.len(), least, most, by_rank, paths })
        };
        let mut all: Vec<Self> = sites.filter_map(detail).collect();
        all.sort_by_cached_key(|site| {
            (Reverse(site.by_rank.iter().map(|rank| rank.total_ns).sum::<Nanos>()), site.place.clone())
        });
        all.truncate(MAX_SITES);
        let mut figures = 0;
        for site in &mut all {
            figures += site.callers;
            if figures > MAX_FIGURES_BY_RANK {
                site.by_rank = Vec::new();
            }
        }
        all
    }
}
