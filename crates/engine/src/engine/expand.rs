//! Turns a plan into the list of tasks that this job can run, and says why the rest cannot.

use std::collections::BTreeMap;

use super::extras;
use super::pairs::PING;
use crate::backend::{Support, Unsupported};
use crate::collective::Collective;
use crate::model::{
    Backend, CaseKey, Finding, Groups, JobCall, Memory, Plan, Roots, Skipped, Split, Task, Timing, Workload,
};
use crate::units::{Bytes, GIB, MIB, Rank};

const USUAL_DOT_PAIRS: u64 = 1 << 28;
const MAX_CASES: usize = 100_000;

/// The largest buffer that a backend has room for, and which memory is tightest where.
pub struct Capacity {
    pub largest: Bytes,
    pub memory: Memory,
    pub tightest: String,
}

/// What the job can run.
pub struct Limits<'a> {
    pub ranks: usize,
    /// What the collectives run on.
    pub splits: Vec<Split>,
    /// Whether other jobs share the memory, so that a named size might fit if this one ran alone.
    pub is_shared: bool,
    pub capacity: BTreeMap<Backend, Capacity>,
    pub support: &'a dyn Fn(&Task) -> Support,
}

/// What a plan comes to within those limits.
#[derive(Default)]
pub struct Expansion {
    /// Each with its backend's remark. Backends alternate, so that drift hits them alike.
    pub tasks: Vec<(Task, Option<&'static str>)>,
    pub links: Vec<Task>,
    pub skipped: Vec<Skipped>,
    pub findings: Vec<Finding>,
}

pub fn expand(plan: &Plan, choices: &[(Workload, Vec<Backend>)], limits: &Limits) -> Result<Expansion, String> {
    plan.sizes.check()?;
    let mut expansion = Expansion { skipped: extras::unused(plan, choices), ..Expansion::default() };
    for &(workload, ref backends) in choices {
        if workload == Workload::Links {
            backends.iter().for_each(|&backend| expansion.add_links(plan, backend, limits));
            continue;
        }
        let input_buffers =
            if workload == Workload::Collective(Collective::AllGather) { plan.input_buffers } else { 1 };
        // All backends get the same sizes, so that they can be compared.
        let aligns = backends.iter().any(|backend| backend.memory() == Memory::Gpu);
        let whole = [Split::world(limits.ranks)];
        let splits = if workload == Workload::Dot { &whole } else { &limits.splits[..] };
        let keys: Result<Vec<_>, _> = splits.iter().map(|&split| combinations(plan, workload, split)).collect();
        for key in keys?.into_iter().flatten() {
            let first = expansion.tasks.len();
            let mut too_large = Vec::new();
            for sweep in extras::curves(plan, &key, backends, input_buffers) {
                if plan.like.is_empty() || workload == Workload::Dot || !sizes_in_job(plan, &sweep).is_empty() {
                    too_large.extend(expansion.add_sweep(&sweep, sizes(plan, &sweep, aligns), limits));
                }
            }
            let tasks = &mut expansion.tasks[first..];
            tasks.sort_by_key(|(task, _)| task.key.bytes);
            // A size that the user named and that nothing can run is a mistake, not a gap.
            let largest = tasks.last().map(|(task, _)| task.key.bytes);
            let beyond_all = too_large.into_iter().find(|(task, _)| Some(task.key.bytes) > largest);
            if let Some((task, reason)) = beyond_all.filter(|_| plan.sizes.last_bytes.is_some()) {
                return Err(format!("{workload} cannot run at {}: {reason}. Lower -e.", task.key.bytes));
            }
            if expansion.tasks.len() > MAX_CASES {
                return Err(format!("that is more than {MAX_CASES} cases: ask for fewer sizes, types or roots"));
            }
        }
    }
    match expansion.skipped.iter().find(|skipped| !extras::unused(plan, choices).contains(skipped)) {
        Some(skipped) if expansion.tasks.is_empty() && expansion.links.is_empty() => {
            Err(format!("nothing can run. {}: {}", skipped.what, skipped.reason))
        }
        _ => Ok(expansion),
    }
}

/// Every combination of the choices that apply to the workload; backend and size are still to be set.
fn combinations(plan: &Plan, workload: Workload, split: Split) -> Result<Vec<CaseKey>, String> {
    fn choices<T: Copy>(applies: bool, values: &[T]) -> Vec<Option<T>> {
        if applies { values.iter().copied().map(Some).collect() } else { vec![None] }
    }
    let rules = workload.collective().map(Collective::rules);
    let has_data = workload != Workload::Collective(Collective::Barrier);
    let roots: Vec<Rank> = match plan.roots {
        Roots::All => (0..split.ranks).collect(),
        Roots::One(root) if root < split.ranks => vec![root],
        Roots::One(root) => {
            let whose = if split.groups == Groups::World { "the job's" } else { "one group's" };
            return Err(format!("the root (-r) is {root}, but {whose} ranks are 0 to {}", split.ranks - 1));
        }
    };
    // dot has nothing to overlap with.
    let mut timings: Vec<Timing> =
        plan.timings.iter().copied().filter(|&timing| rules.is_some() || timing != Timing::Overlapped).collect();
    timings.extend(timings.is_empty().then_some(Timing::Isolated));
    let skew = (workload == Workload::Collective(Collective::AllToAllV)).then_some(plan.skew);
    let base = CaseKey { groups: Some(split.groups), skew, ..CaseKey::new(workload, Backend::Mpi, split.ranks) };
    let mut keys = Vec::new();
    for dtype in choices(has_data, &plan.dtypes) {
        for op in choices(rules.is_some_and(|rules| rules.reduces), &plan.ops) {
            for root in choices(rules.is_some_and(|rules| rules.rooted), &roots) {
                for placement in choices(has_data && rules.is_some(), &plan.placements) {
                    let key = |&timing| CaseKey { dtype, op, root, placement, timing, ..base.clone() };
                    keys.extend(timings.iter().map(key));
                }
            }
        }
    }
    Ok(keys)
}

fn on_world(workload: Workload, ranks: usize) -> CaseKey {
    CaseKey { groups: Some(Groups::World), ..CaseKey::new(workload, Backend::Mpi, ranks) }
}

/// For `--like`: the sizes at which the job made the calls of this curve.
fn sizes_in_job(plan: &Plan, Task { key, backend, .. }: &Task) -> Vec<Bytes> {
    let is_alike = |call: &&JobCall| {
        (call.workload, Some(call.groups), call.dtype, call.op) == (key.workload, key.groups, key.dtype, key.op)
            && call.ranks.is_none_or(|ranks| ranks == key.ranks)
            && call.backend.is_none_or(|own| {
                own.is_like(*backend) || extras::nonblocking(own).is_like(*backend) && key.timing == Timing::Overlapped
            })
    };
    let forced = plan.forced.iter().find(|forced| key.variant.as_ref() == Some(&forced.name));
    plan.like
        .iter()
        .filter(is_alike)
        .map(|call| call.bytes)
        .filter(|size| forced.is_none_or(|forced| forced.sizes.contains(size)))
        .collect()
}

/// The bytes really moved at each size asked for, less those that become empty or repeat.
fn sizes(plan: &Plan, task: &Task, aligns: bool) -> Vec<Bytes> {
    let Some(width) = task.key.dtype.map(|dtype| dtype.width() as u64) else { return vec![Bytes(0)] };
    let (unit, usual_last) = match task.key.workload.collective() {
        Some(collective) => {
            let unit = collective.blocks(task.key.ranks) * u64::from(task.input_buffers) * width;
            (unit, if task.backend.memory() == Memory::Gpu { GIB } else { 64 * MIB })
        }
        None => (2 * width, 2 * width * USUAL_DOT_PAIRS),
    };
    let in_job = sizes_in_job(plan, task);
    let aligns = aligns && in_job.is_empty();
    let asked = plan.sizes.each(Bytes(usual_last)).filter(|size| in_job.is_empty() || in_job.contains(size));
    let filled = asked.filter(|size| size.0 == 0 || size.0 >= unit);
    let aligned = filled.map(|size| if aligns { task.at_size(size).key.aligned_bytes() } else { size });
    let mut sizes: Vec<Bytes> = aligned.map(|size| Bytes(size.0 / unit * unit)).collect();
    sizes.dedup();
    sizes
}

impl Expansion {
    fn add_links(&mut self, plan: &Plan, backend: Backend, limits: &Limits) {
        if limits.ranks < 2 {
            return self
                .skipped
                .push(Skipped { what: format!("links on {backend}"), reason: "one rank has no links".into() });
        }
        // Long enough that latency is a few percent of the time on the fastest links of each kind.
        let usual = Bytes(if backend.memory() == Memory::Gpu { 64 * MIB } else { 4 * MIB });
        let bytes = usual.min(plan.sizes.last_bytes.unwrap_or(usual)).min(limits.capacity[&backend].largest).max(PING);
        self.links.push(Task::new(CaseKey { bytes, ..on_world(Workload::Links, limits.ranks) }, backend, 1));
    }

    /// Returns the first size that overflows a count or host memory, with the reason.
    fn add_sweep(&mut self, sweep: &Task, sizes: Vec<Bytes>, limits: &Limits) -> Option<(Task, String)> {
        let what = sweep.key.curve_label();

        if sizes.is_empty() {
            self.skipped
                .push(Skipped { what, reason: "no size holds a whole element for each rank that needs one".into() });
            return None;
        }
        let capacity = &limits.capacity[&sweep.backend];
        for bytes in sizes {
            let task = sweep.at_size(bytes);
            let (reason, is_mistake) = match extras::check(&task).and_then(|()| (limits.support)(&task)) {
                Ok(remark) if task.buffer_bytes() <= capacity.largest => {
                    let remark = remark.or(extras::remark(&task.key));
                    self.tasks.push((task, remark));
                    continue;
                }
                Ok(_) => {
                    let memory = capacity.memory;
                    let reason = format!(
                        "the free {memory} memory of {} holds buffers of up to {}",
                        capacity.tightest, capacity.largest
                    );
                    (reason, limits.is_shared || task.backend.memory() == Memory::Host)
                }
                Err(Unsupported::Size(reason)) => (reason.into(), true),
                Err(Unsupported::Combination(reason)) => {
                    self.skipped.push(Skipped { what, reason: reason.into() });
                    return None;
                }
            };
            self.skipped.push(Skipped { what: format!("{what} from {bytes} up"), reason: reason.clone() });
            return is_mistake.then_some((task, reason));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(plan: &Plan, capacity: u64) -> Result<Expansion, String> {
        let backends = [Backend::Mpi, Backend::MpiNonblocking];
        let capacity = backends
            .map(|backend| {
                (backend, Capacity { largest: Bytes(capacity), memory: Memory::Host, tightest: "n1".into() })
            })
            .into();
        expand(
            plan,
            &[(plan.workloads[0], backends.into())],
            &Limits { ranks: 3, splits: vec![Split::world(3)], is_shared: false, capacity, support: &|_| Ok(None) },
        )
    }

    #[test]
    fn sizes_round_down_and_backends_alternate() {
        let plan = Plan { workloads: vec!["all-gather".parse().unwrap()], ..Plan::example() };
        let tasks = expanded(&plan, 1000).unwrap().tasks;
        assert_eq!(tasks.iter().map(|(task, _)| task.key.bytes.0).collect::<Vec<_>>(), [12, 12, 24, 24, 60, 60]);
        assert_ne!(tasks[0].0.backend, tasks[1].0.backend);
    }

    #[test]
    fn beside_a_gpu_backend_blocks_round_down_to_16_bytes() {
        let mut plan = Plan::example();
        plan.sizes.last_bytes = Some(Bytes(1024));
        let sizes_of = |workload: &str| {
            let task = Task::new(
                CaseKey { workload: workload.parse().unwrap(), ranks: 3, ..CaseKey::example(0) },
                Backend::Mpi,
                1,
            );
            sizes(&plan, &task, true).iter().map(|size| size.0).collect::<Vec<_>>()
        };
        assert_eq!(sizes_of("all-gather"), [12, 24, 48, 96, 240, 480, 1008]);
        assert_eq!(sizes_of("all-reduce"), [8, 16, 32, 64, 128, 256, 512, 1024]);
    }

    #[test]
    fn a_named_size_beyond_memory_is_refused_and_a_default_one_is_cut() {
        let mut plan = Plan::example();
        assert!(expanded(&plan, 32).err().unwrap().contains("cannot run at 64 B: the free host memory of n1"));
        plan.sizes.last_bytes = None;
        let cut = expanded(&plan, 32).unwrap();
        assert_eq!((cut.tasks.len(), cut.skipped[0].what.as_str()), (6, "all-reduce f32 sum on mpi from 64 B up"));
    }
}
