//! The things to tune: one collective of one library, on communicators of one size.

use std::collections::{BTreeMap, BTreeSet};

use super::rule::{Choice, Rule};
use crate::collective::Collective;
use crate::model::{Backend, JobCall, Launch, Memory, Plan, Profile, Skipped, Split, Workload};
use crate::text::counted;
use crate::units::{Bytes, GIB, MIB, Rank};

/// Of a job's or a list's sizes. Any others are only proved.
const MAX_SEARCHED: usize = 16;

/// A rule cannot tell types, reductions or two groupings of one size apart, so they are one curve.
pub struct Curve {
    pub collective: Collective,
    pub backend: Backend,
    pub ranks: usize,
    /// The hosts that one of its communicators spans.
    pub hosts: usize,
    /// Each call that its rules would govern, without a size. The search uses the first, and the proof all.
    pub kinds: Vec<JobCall>,
    /// All that were asked for, and those that the search begins with. Both ascend.
    pub sizes: Vec<Bytes>,
    pub searched: Vec<Bytes>,
}

pub fn why_untunable(workload: Workload, backend: Backend) -> Option<&'static str> {
    use Collective::{AllToAllV, Gather, Scatter, SendRecv};
    Some(match workload.collective() {
        _ if backend == Backend::MpiNonblocking => "the rules do not govern non-blocking calls",
        None | Some(SendRecv) => "it has no algorithm to choose",
        Some(Gather | Scatter | AllToAllV) => {
            "its ranks can see different sizes, and a rule by size would then hang a correct program"
        }
        Some(_) => return None,
    })
}

/// The calls of a plain plan, on the backends and splits that the survey has found.
fn calls_of(plan: &Plan, survey: &Profile) -> Vec<JobCall> {
    let places: BTreeSet<(Backend, Split)> =
        survey.cases.iter().filter_map(|case| Some((case.key.backend.known()?, case.key.split()))).collect();
    let mut calls = Vec::new();
    for (backend, Split { groups, ranks }) in places
        .into_iter()
        .filter(|(backend, _)| !plan.backends.is_empty() || *backend == Backend::Mpi || backend.is_nccl())
    {
        let (backend, ranks, last) =
            (Some(backend), Some(ranks), Bytes(if backend.memory() == Memory::Gpu { GIB } else { 64 * MIB }));
        let of_job = plan.like.iter().filter(|call| {
            call.groups == groups && call.backend.zip(backend).is_none_or(|(own, found)| own.is_like(found))
        });
        calls.extend(of_job.map(|call| JobCall { backend, ranks, ..*call }));
        for &workload in plan.workloads.iter().filter(|_| plan.like.is_empty()) {
            let (has_data, reduces) = (
                workload != Workload::Collective(Collective::Barrier),
                workload.collective().is_some_and(|one| one.rules().reduces),
            );
            for (dtype, op) in plan
                .dtypes
                .iter()
                .flat_map(|&dtype| plan.ops.iter().map(move |&op| (has_data.then_some(dtype), reduces.then_some(op))))
            {
                calls.extend(plan.sizes.each(last).map(|bytes| JobCall {
                    workload,
                    groups,
                    ranks,
                    backend,
                    dtype,
                    op,
                    bytes,
                }));
            }
        }
    }
    calls
}

impl Curve {
    pub fn all_of(plan: &Plan, survey: &Profile, skipped: &mut Vec<Skipped>) -> Vec<Self> {
        let mut alike: BTreeMap<(Backend, Workload, usize), Vec<JobCall>> = BTreeMap::new();
        for call in calls_of(plan, survey) {
            alike
                .entry((call.backend.expect("set above"), call.workload, call.ranks.expect("set above")))
                .or_default()
                .push(call);
        }
        let mut curves = Vec::new();
        for ((backend, workload, ranks), calls) in alike {
            let reason = why_untunable(workload, backend).or((ranks < 2).then_some("one rank has nothing to tune"));
            let curve = workload
                .collective()
                .filter(|_| reason.is_none())
                .map(|collective| Self::new(collective, backend, ranks, &calls, plan, survey.latest()));
            if let Some(curve) = curve.filter(|curve| !curve.sizes.is_empty()) {
                curves.push(curve);
            } else {
                let reason = reason.unwrap_or("no size holds a whole element for each rank, and is below 2 GiB").into();
                skipped.push(Skipped { what: format!("{workload} on {backend}"), reason });
            }
        }
        curves
    }

    fn new(
        collective: Collective,
        backend: Backend,
        ranks: usize,
        calls: &[JobCall],
        plan: &Plan,
        launch: &Launch,
    ) -> Self {
        // The kind with the largest calls leads, as most of the time is theirs.
        let (mut calls, mut kinds) = (calls.to_vec(), Vec::new());
        calls.sort_by_key(|call| std::cmp::Reverse(call.bytes));
        for kind in calls.iter().map(|call| JobCall { bytes: Bytes(0), ..*call }) {
            kinds.extend((!kinds.contains(&kind)).then_some(kind));
        }
        let example = launch.groups(Split { groups: kinds[0].groups, ranks }).next();
        let count = |members: &[Rank]| {
            if backend.is_nccl() { launch.job.nccl_nodes(members) } else { launch.job.host_names(members).len() }
        };
        let hosts = example.map_or(1, |group| count(&group.members));
        let mut curve = Self { collective, backend, ranks, hosts, kinds, sizes: Vec::new(), searched: Vec::new() };
        curve.sizes = Vec::from_iter(calls.iter().filter_map(|call| curve.fit(call.bytes)).collect::<BTreeSet<_>>());
        let is_sweep = plan.sizes.list_bytes.is_empty() && plan.sizes.factor == 2 && curve.sizes.len() > 3;
        let step = curve.sizes.len().div_ceil(MAX_SEARCHED).max(if is_sweep { 2 } else { 1 });
        let searched: BTreeSet<Bytes> =
            curve.sizes.iter().rev().step_by(step).chain(curve.sizes.first()).copied().collect();
        Self { searched: Vec::from_iter(searched), ..curve }
    }

    /// The nearest size below that every kind can run, if there is one.
    pub fn fit(&self, bytes: Bytes) -> Option<Bytes> {
        let Some(width) = self.kinds.iter().filter_map(|kind| kind.dtype).map(|dtype| dtype.width() as u64).max()
        else {
            return Some(Bytes(0));
        };
        let blocks = self.collective.blocks(self.ranks);
        // NCCL is slow on blocks that are not aligned.
        let unit = blocks
            * if self.backend.memory() == Memory::Gpu && blocks > 1 && bytes.0 >= 16 * blocks { 16 } else { width };
        Some(Bytes(bytes.0 / unit * unit)).filter(|&size| size.0 > 0 && size <= Rule::ENDLESS)
    }

    /// The sizes that cut the way from one to the other into so many equal factors.
    pub fn between(&self, low: Bytes, high: Bytes, parts: u32) -> impl Iterator<Item = Bytes> {
        let at = move |part| {
            Bytes(
                (low.0 as f64 * (high.0 as f64 / low.0 as f64).powf(f64::from(part) / f64::from(parts))).round() as u64
            )
        };
        (1..parts).filter_map(move |part| self.fit(at(part))).filter(move |&size| low < size && size < high)
    }

    pub fn rule(&self, choice: Choice, first: Bytes, last: Bytes) -> Rule {
        Rule { collective: self.collective, ranks: self.ranks, hosts: self.hosts, first, last, choice }
    }

    pub fn name(&self) -> String {
        format!("{} on {}, {}", self.collective, self.backend, counted(self.ranks, "rank"))
    }
}
