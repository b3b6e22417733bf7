//! Finds the ranks among this host's processes, by what their launchers have put in their environments.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;

use crate::probe::Launched;
use crate::units::Rank;

/// Their values tell one job from another, on all its hosts. Hydra has none.
const JOB_VARIABLES: [&str; 5] =
    ["SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "TORCHELASTIC_RUN_ID", "MASTER_PORT"];
const COMMUNICATION_LIBRARIES: [&str; 4] = ["/libmpi", "/libnccl.", "/librccl.", "/libtorch_cpu."];

/// A process that a launcher has started, or a child of one.
#[derive(Clone, Default)]
pub struct Found {
    pub pid: u32,
    pub rank: Rank,
    pub size: Option<usize>,
    pub slurm_job: Option<String>,
    /// The same for all ranks of one job.
    pub job: String,
    launcher: &'static str,
    torchrun_id: Option<String>,
}

fn read(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
}

/// A process's children, their children and so on. It needs no scan of all processes.
pub fn descendants(pid: u32) -> Vec<u32> {
    let (mut found, mut next) = (vec![pid], 0);
    while let Some(&parent) = found.get(next) {
        for task in std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
            let children = std::fs::read_to_string(task.path().join("children")).unwrap_or_default();
            found.extend(children.split_whitespace().filter_map(|word| word.parse::<u32>().ok()));
        }
        next += 1;
    }
    found.split_off(1)
}

impl Found {
    pub fn unlaunched(pid: u32, rank: Rank) -> Self {
        Self { pid, rank, ..Self::default() }
    }

    /// torchrun runs inside the other launchers' tasks, so its variables win.
    pub fn of(pid: u32) -> Option<Self> {
        let environment = read(pid, "environ");
        let variables: HashMap<&str, &str> =
            environment.split('\0').filter_map(|entry| entry.split_once('=')).collect();
        let number = |name: &str| variables.get(name)?.parse().ok();
        let by_torch = number("RANK").zip(number("WORLD_SIZE"));
        let by_torch = by_torch.map(|(rank, size)| Launched { launcher: "torchrun", rank, size: Some(size) });
        let Launched { launcher, rank, size } = by_torch.or_else(|| Launched::from_variables(number))?;
        let job = format!("{launcher} {size:?} {:?}", JOB_VARIABLES.map(|name| variables.get(name)));
        let [slurm_job, torchrun_id] =
            ["SLURM_JOB_ID", "TORCHELASTIC_RUN_ID"].map(|name| variables.get(name).map(|&id| id.into()));
        Some(Self { pid, rank, size, slurm_job, job, launcher, torchrun_id })
    }

    /// A training script often sets `RANK` or `MASTER_PORT` itself. Only its children's environments then show them.
    fn is_part_of(&self, ancestor: &Self) -> bool {
        (self.rank, &self.torchrun_id) == (ancestor.rank, &ancestor.torchrun_id)
            && self.size.zip(ancestor.size).is_none_or(|(own, its)| own == its)
            && [ancestor.launcher, "torchrun"].contains(&self.launcher)
    }
}

/// With `roots`, only those processes and their descendants count, whoever owns them. Otherwise all of this user's do.
pub fn find(roots: &[u32]) -> Vec<Found> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let parent_of = |pid: u32| read(pid, "stat").rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok();
    let parents: HashMap<u32, u32> = pids.filter_map(|pid| Some((pid, parent_of(pid)?))).collect();
    let lineage = |pid: u32| std::iter::successors(Some(pid), |pid| parents.get(pid).copied()).take(parents.len());
    let own: Vec<u32> = lineage(std::process::id()).collect();
    let is_wanted = |&&pid: &&u32| match roots {
        _ if own.contains(&pid) || is_this_command(pid) => false,
        [] => std::fs::metadata(format!("/proc/{pid}"))
            .is_ok_and(|entry| entry.uid() == rustix::process::geteuid().as_raw()),
        _ => lineage(pid).any(|pid| roots.contains(&pid)),
    };
    let mut found: BTreeMap<u32, Found> =
        parents.keys().filter(is_wanted).filter_map(|&pid| Some((pid, Found::of(pid)?))).collect();
    // A task that has started a job of its own, as torchrun under srun does, is a launcher. Its helpers are no ranks either.
    let launching = found.values().flat_map(|inner| {
        lineage(inner.pid)
            .filter_map(|pid| found.get(&pid))
            .filter(|outer| outer.job != inner.job && !inner.is_part_of(outer))
            .map(|outer| outer.job.clone())
    });
    let launching: Vec<String> = launching.collect();
    found.retain(|_, process| !launching.contains(&process.job));
    // A rank's script and its children have the same variables.
    let mut families: BTreeMap<u32, Vec<(usize, &Found)>> = BTreeMap::new();
    for process in found.values() {
        let is_kin = |pid: &u32| found.get(pid).is_some_and(|other| process.is_part_of(other));
        if let Some((depth, head)) = lineage(process.pid).take_while(is_kin).enumerate().last() {
            families.entry(head).or_default().push((depth, process));
        }
    }
    families.into_values().filter_map(|family| the_program(&family).cloned()).collect()
}

/// A launcher may start `collscope stacks` as several tasks on one host.
fn is_this_command(pid: u32) -> bool {
    read(pid, "cmdline").split('\0').nth(1) == Some(super::HOST_SUBCOMMAND)
}

/// The first that has loaded a communication library, since its children are its helpers. Failing that, the innermost.
fn the_program<'a>(family: &[(usize, &'a Found)]) -> Option<&'a Found> {
    let communicates = |(_, process): &&(usize, &Found)| {
        let maps = read(process.pid, "maps");
        COMMUNICATION_LIBRARIES.iter().any(|name| maps.contains(name))
    };
    let depth = |(depth, _): &&(usize, &Found)| *depth;
    let first = (family.len() > 1).then(|| family.iter().filter(communicates).min_by_key(depth)).flatten();
    Some(first.or_else(|| family.iter().max_by_key(depth))?.1)
}
