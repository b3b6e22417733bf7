//! Turns a plan into the list of tasks that this job can run, and says why the rest cannot.

use std::collections::BTreeMap;

use crate::backend::Unsupported;
use crate::collective::Collective;
use crate::model::{Backend, Case, Memory, Plan, Roots, Skipped, Task, Workload};
use crate::units::{Bytes, Rank};

const MOST_CASES: usize = 100_000;

/// The largest size that fits in one kind of memory, and where room is tightest.
pub struct Room {
    pub largest: Bytes,
    pub tightest: String,
}

pub struct Limits<'a> {
    pub ranks: usize,
    pub room: BTreeMap<Memory, Room>,
    pub support: &'a dyn Fn(&Task) -> Result<Option<&'static str>, Unsupported>,
}

#[derive(Default)]
pub struct Expansion {
    /// Each with its backend's remark. Backends alternate, so that drift hits them alike.
    pub tasks: Vec<(Task, Option<&'static str>)>,
    pub skipped: Vec<Skipped>,
}

pub fn expand(plan: &Plan, backends: &[Backend], limits: &Limits) -> Result<Expansion, String> {
    plan.sizes.check()?;
    let roots: Vec<Rank> = match plan.roots {
        Roots::All => (0..limits.ranks).collect(),
        Roots::One(root) if root < limits.ranks => vec![root],
        Roots::One(root) => {
            return Err(format!("the root (-r) is {root}, but the job's ranks are 0 to {}", limits.ranks - 1));
        }
    };
    let mut expansion = Expansion::default();
    for &workload in &plan.workloads {
        for variant in variants(plan, workload, &roots) {
            let first = expansion.tasks.len();
            let mut too_large = Vec::new();
            for &backend in backends {
                too_large.extend(expansion.add_sweep(plan, Task { backend, ..variant }, limits));
            }
            let tasks = &mut expansion.tasks[first..];
            tasks.sort_by_key(|(task, _)| task.bytes);
            // A size that the user named and that nothing can run is a mistake, not a gap.
            let largest = tasks.last().map(|(task, _)| task.bytes);
            let beyond_all = too_large.into_iter().find(|(task, _)| Some(task.bytes) > largest);
            if let Some((task, reason)) = beyond_all.filter(|_| plan.sizes.last_bytes.is_some()) {
                return Err(format!("{workload} cannot run at {}: {reason}. Lower -e.", task.bytes));
            }
            if expansion.tasks.len() > MOST_CASES {
                return Err(format!("that is more than {MOST_CASES} cases: ask for fewer sizes, types or roots"));
            }
        }
    }
    match expansion.skipped.first() {
        Some(skipped) if expansion.tasks.is_empty() => {
            Err(format!("nothing can run. {}: {}", skipped.what, skipped.reason))
        }
        _ => Ok(expansion),
    }
}

/// Every combination of the choices that apply to the workload; backend and size are still to be set.
fn variants(plan: &Plan, workload: Workload, roots: &[Rank]) -> Vec<Task> {
    fn choices<T: Copy>(applies: bool, values: &[T]) -> Vec<Option<T>> {
        if applies { values.iter().copied().map(Some).collect() } else { vec![None] }
    }
    let rules = workload.collective().map(Collective::rules);
    let has_data = workload != Workload::Collective(Collective::Barrier);
    let mut tasks = Vec::new();
    for dtype in choices(has_data, &plan.dtypes) {
        for op in choices(rules.is_some_and(|rules| rules.reduces), &plan.ops) {
            for root in choices(rules.is_some_and(|rules| rules.rooted), roots) {
                for placement in choices(has_data, &plan.placements) {
                    let task = |&timing| Task {
                        workload,
                        backend: Backend::Mpi,
                        dtype,
                        op,
                        root,
                        placement,
                        timing,
                        bytes: Bytes(0),
                    };
                    tasks.extend(plan.timings.iter().map(task));
                }
            }
        }
    }
    tasks
}

/// The bytes really moved at each size asked for, less those that become empty or repeat.
fn sizes(plan: &Plan, task: &Task, ranks: usize) -> Vec<Bytes> {
    let (Some(collective), Some(dtype)) = (task.workload.collective(), task.dtype) else { return vec![Bytes(0)] };
    let unit = collective.blocks(ranks) * dtype.width() as u64;
    let whole = plan.sizes.each(task.backend.memory()).map(|size| Bytes(size.0 / unit * unit));
    let mut sizes: Vec<Bytes> = whole.filter(|size| size.0 > 0).collect();
    sizes.dedup();
    sizes
}

impl Expansion {
    /// Returns the first size that overflows a count or host memory, with the reason.
    fn add_sweep(&mut self, plan: &Plan, sweep: Task, limits: &Limits) -> Option<(Task, String)> {
        let what = Case::new(&sweep, 1, limits.ranks).sweep_label();
        let sizes = sizes(plan, &sweep, limits.ranks);
        if sizes.is_empty() {
            self.skipped
                .push(Skipped { what, reason: "no size holds a whole element for each rank that needs one".into() });
            return None;
        }
        let room = &limits.room[&sweep.backend.memory()];
        for bytes in sizes {
            let task = Task { bytes, ..sweep };
            let (reason, is_mistake) = match (limits.support)(&task) {
                Ok(remark) if bytes <= room.largest => {
                    self.tasks.push((task, remark));
                    continue;
                }
                Ok(_) => {
                    let memory = task.backend.memory();
                    let reason = format!(
                        "the free {memory} memory of {} holds buffers for sizes up to {}",
                        room.tightest, room.largest
                    );
                    (reason, memory == Memory::Host)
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

    fn expanded(plan: &Plan, room: u64) -> Result<Expansion, String> {
        let room = [(Memory::Host, Room { largest: Bytes(room), tightest: "n1".into() })].into();
        expand(plan, &[Backend::Mpi, Backend::MpiNonblocking], &Limits { ranks: 3, room, support: &|_| Ok(None) })
    }

    #[test]
    fn sizes_round_down_and_backends_alternate() {
        let plan = Plan { workloads: vec!["all-gather".parse().unwrap()], ..Plan::example() };
        let tasks = expanded(&plan, 1000).unwrap().tasks;
        assert_eq!(tasks.iter().map(|(task, _)| task.bytes.0).collect::<Vec<_>>(), [12, 12, 24, 24, 60, 60]);
        assert_ne!(tasks[0].0.backend, tasks[1].0.backend);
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
