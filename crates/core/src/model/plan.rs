//! What the user asked to have measured.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Backend, Groups, Placement, Registration, Timing, Workload};
use crate::collective::{DataType, Op, Skew};
use crate::text::{joined, printable};
use crate::units::{Bytes, Nanos, Rank};

const MAX_SIZES: usize = 4096;
const MAX_GRAPH_LAUNCHES: u32 = 100_000;

/// What one sweep is to measure. Each combination of its lists and sizes is a case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub workloads: Vec<Workload>,
    /// Empty leaves the choice to what the job can run.
    pub backends: Vec<Backend>,
    pub sizes: Sizes,
    pub dtypes: Vec<DataType>,
    pub ops: Vec<Op>,
    pub roots: Roots,
    pub placements: Vec<Placement>,
    pub timings: Vec<Timing>,
    /// The collectives run on each of these, and at each rank count of `scale`. With neither they run on all ranks.
    #[serde(default)]
    pub groups: Vec<Groups>,
    #[serde(default)]
    pub scale: RankCounts,
    /// For NCCL: 0 for plain calls, and otherwise the launches of a CUDA graph in each pipelined sample. Empty is 0.
    #[serde(default)]
    pub graph_launches: Vec<u32>,
    /// For NCCL: null for buffers that are not registered. Empty is null.
    #[serde(default)]
    pub registrations: Vec<Option<Registration>>,
    /// For `all-to-all-v`.
    #[serde(default)]
    pub skew: Skew,
    /// For `--like`: where not empty, only these of the combinations are measured.
    #[serde(default)]
    pub like: Vec<JobCall>,
    /// For `tune`: where not empty, MPI's collectives run once with each of these.
    #[serde(default)]
    pub forced: Vec<Forced>,
    /// The separate inputs that each rank gives the ring's all-gather.
    pub input_buffers: u32,
    pub links_budget_ns: Nanos,
    /// Timed calls per case; null lets the count adapt.
    pub calls: Option<u64>,
    pub warmup_calls: Option<u64>,
    pub verify: bool,
    pub length: Length,
}

/// An algorithm that one communicator of the job is made to use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Forced {
    /// Its cases have this as their variant.
    pub name: String,
    /// MPI's control variables while the communicator is made.
    pub parameters: Vec<(String, i32)>,
    pub sizes: Vec<Bytes>,
}

/// A collective that a watched job makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct JobCall {
    pub workload: Workload,
    pub groups: Groups,
    /// Null for whatever size the groups have in this job.
    pub ranks: Option<usize>,
    /// Null where the user has named the backends, and for what does not apply.
    pub backend: Option<Backend>,
    pub dtype: Option<DataType>,
    pub op: Option<Op>,
    pub bytes: Bytes,
}

/// The message sizes of a sweep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sizes {
    pub first_bytes: Bytes,
    /// Null is 64 MiB in host memory, 1 GiB in GPU memory, and 2^28 pairs for `dot`.
    pub last_bytes: Option<Bytes>,
    pub factor: u64,
    /// Where given, sizes grow by this step instead of by the factor.
    pub step_bytes: Option<Bytes>,
    /// Where not empty, these are the sizes, in ascending order.
    #[serde(default)]
    pub list_bytes: Vec<Bytes>,
}

/// Which ranks take a turn as the root of a rooted collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Roots {
    One(Rank),
    All,
}

/// The rank counts of `--scale`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RankCounts {
    /// In ascending order.
    Listed(Vec<usize>),
    All,
}

/// How long a sweep goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Length {
    /// Until every case has settled.
    Once,
    DurationNs(Nanos),
    Forever,
}

/// Words separated by commas or spaces, without repeats.
fn each_once<T: PartialEq>(text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let mut list = Vec::new();
    for word in text.split([',', ' ']).filter(|word| !word.is_empty()) {
        list.extend(Some(parse(word)?).filter(|item| !list.contains(item)));
    }
    Ok(list)
}

impl Plan {
    /// Sets its lists to what these calls need, and lets no other combination through. There must be some.
    pub fn narrow_to(&mut self, calls: BTreeSet<JobCall>) {
        fn each<T: Ord>(calls: &BTreeSet<JobCall>, part: impl Fn(&JobCall) -> Option<T>) -> Vec<T> {
            Vec::from_iter(calls.iter().filter_map(part).collect::<BTreeSet<T>>())
        }
        self.workloads
            .retain(|&workload| workload.collective().is_none() || calls.iter().any(|call| call.workload == workload));
        self.groups = each(&calls, |call| Some(call.groups).filter(|&groups| groups != Groups::Scale));
        self.scale = RankCounts::Listed(each(&calls, |call| call.ranks.filter(|_| call.groups == Groups::Scale)));
        self.backends =
            Some(each(&calls, |call| call.backend)).filter(|named| !named.is_empty()).unwrap_or(self.backends.clone());
        self.dtypes =
            Some(each(&calls, |call| call.dtype)).filter(|named| !named.is_empty()).unwrap_or(vec![DataType::F32]);
        self.ops = Some(each(&calls, |call| call.op)).filter(|named| !named.is_empty()).unwrap_or(vec![Op::Sum]);
        let list_bytes = each(&calls, |call| Some(call.bytes));
        let range = Sizes::doubling(list_bytes[0], list_bytes.last().copied());
        (self.sizes, self.like) = (Sizes { list_bytes, ..range }, Vec::from_iter(calls));
    }

    /// From text such as `size:2,rail`.
    pub fn parse_groups(text: &str) -> Result<Vec<Groups>, String> {
        each_once(text, str::parse)
    }

    /// From text such as `0,20`.
    pub fn parse_graph_launches(text: &str) -> Result<Vec<u32>, String> {
        let count = |word: &str| {
            let launches = word.parse().ok().filter(|&launches| launches <= MAX_GRAPH_LAUNCHES);
            launches.ok_or_else(|| {
                format!("'{}' is no count of graph launches from 0 to {MAX_GRAPH_LAUNCHES}", printable(word))
            })
        };
        let list = each_once(text, count)?;
        if list.iter().filter(|&&launches| launches > 0).count() > 1 {
            return Err("give one count of graph launches, with or without 0 for plain calls".into());
        }
        Ok(list)
    }

    /// From text such as `0,2`.
    pub fn parse_registrations(text: &str) -> Result<Vec<Option<Registration>>, String> {
        each_once(text, Registration::numbered)
    }
}

impl Default for RankCounts {
    fn default() -> Self {
        Self::Listed(Vec::new())
    }
}

impl FromStr for RankCounts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        let count = |word: &str| {
            let ranks = word.parse().ok().filter(|&ranks: &usize| ranks > 0);
            ranks.ok_or_else(|| format!("'{}' is no rank count: write counts such as 2,4,8, or all", printable(word)))
        };
        let mut counts = each_once(text, count)?;
        counts.sort_unstable();
        Ok(Self::Listed(counts))
    }
}

impl fmt::Display for RankCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Listed(counts) => f.pad(&joined(counts, ",")),
            Self::All => f.pad("all"),
        }
    }
}

impl Sizes {
    pub fn doubling(first_bytes: Bytes, last_bytes: Option<Bytes>) -> Self {
        Self { first_bytes, last_bytes, factor: 2, step_bytes: None, list_bytes: Vec::new() }
    }

    /// From sizes separated by commas, such as `24,3000,1M`.
    pub fn listed(text: &str) -> Result<Self, String> {
        let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
        let list_bytes = Vec::from_iter(words.map(str::parse).collect::<Result<BTreeSet<Bytes>, _>>()?);
        let first = *list_bytes.first().ok_or("name some sizes, such as 24,3000,1M")?;
        let range = Self::doubling(first, list_bytes.last().copied());
        Ok(Self { list_bytes, ..range })
    }

    pub fn check(&self) -> Result<(), String> {
        if let Some(last) = self.last_bytes.filter(|&last| last < self.first_bytes) {
            return Err(format!("the first size (-b), {}, is above the last (-e), {last}", self.first_bytes));
        }
        match self.step_bytes {
            Some(Bytes(0)) => Err("the step (-i) must be at least 1 byte".into()),
            Some(_) if self.last_bytes.is_none() => Err("even steps (-i) need a last size (-e)".into()),
            None if self.factor < 2 => Err("the factor (-f) must be at least 2; for even steps use -i".into()),
            _ if self.each(Bytes(0)).nth(MAX_SIZES).is_some() => {
                Err(format!("that is more than {MAX_SIZES} sizes: raise the step (-i) or narrow the range"))
            }
            _ => Ok(()),
        }
    }

    /// `usual_last` ends a sweep for which no last size was named.
    pub fn each(&self, usual_last: Bytes) -> impl Iterator<Item = Bytes> {
        let last = self.last_bytes.unwrap_or(usual_last.max(self.first_bytes));
        let next = move |size: &u64| match self.step_bytes {
            _ if !self.list_bytes.is_empty() => {
                self.list_bytes.get(self.list_bytes.partition_point(|listed| listed.0 <= *size)).map(|next| next.0)
            }
            Some(step) => size.checked_add(step.0),
            None => size.checked_mul(self.factor).map(|size| size.max(1)),
        };
        std::iter::successors(Some(self.first_bytes.0), next).map(Bytes).take_while(move |&size| size <= last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(first: u64, last: u64, factor: u64, step: Option<u64>) -> Sizes {
        Sizes { factor, step_bytes: step.map(Bytes), ..Sizes::doubling(Bytes(first), Some(Bytes(last))) }
    }

    #[test]
    fn sweeps_end() {
        let list = |sizes: Sizes| sizes.each(Bytes(0)).map(|size| size.0).collect::<Vec<_>>();
        assert_eq!(list(Sizes::listed("1K, 24,3000,24").unwrap()), [24, 1024, 3000]);
        assert_eq!(list(sizes(0, 20, 4, None)), [0, 1, 4, 16]);
        assert_eq!(list(sizes(8, 30, 2, Some(10))), [8, 18, 28]);
        assert_eq!(list(sizes(1 << 62, u64::MAX, 2, None)), [1 << 62, 1 << 63]);
    }

    #[test]
    fn sweeps_that_cannot_end_are_refused() {
        for bad in
            [sizes(16, 8, 2, None), sizes(8, 64, 1, None), sizes(8, 64, 2, Some(0)), sizes(1, u64::MAX, 2, Some(1))]
        {
            assert!(bad.check().is_err(), "{bad:?}");
        }
    }
}
