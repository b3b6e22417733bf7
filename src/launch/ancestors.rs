//! Whether a launcher started this process. Its variables alone do not prove it: a batch job that is submitted from
//! inside a step inherits them.

use std::io::IsTerminal;
use std::path::PathBuf;

use procfs_core::FromRead;
use procfs_core::process::Stat;

use crate::probe::Launched;

const MPI_LAUNCHERS: [&str; 8] =
    ["orted", "orterun", "prted", "prterun", "prte", "mpirun", "hydra_pmi_proxy", "pmi_proxy"];
/// As the kernel names them, in at most 15 letters.
const OTHER_LAUNCHERS: [&str; 7] = ["mpiexec", "mpispawn", "palsd", "flux-shell", "jsm", "apshepherd", "slurmstepd"];
/// These run the batch scripts of PBS, LSF and Grid Engine.
const BATCH_DAEMONS: [&str; 3] = ["pbs_mom", "sbatchd", "sge_shepherd"];
/// What a step leaves in the environment. Among the next job's ranks these would hide each one's own.
const STEP_VARIABLES: [&str; 16] = [
    "PMI_RANK",
    "PMI_SIZE",
    "PMI_FD",
    "PMI_PORT",
    "PMI_JOBID",
    "PMIX_RANK",
    "PMIX_NAMESPACE",
    "PMIX_SERVER_",
    "OMPI_COMM_WORLD_",
    "MV2_COMM_WORLD_",
    "MPI_LOCAL",
    "PALS_RANKID",
    "FLUX_TASK_RANK",
    "SLURM_STEP",
    "SLURM_CPU_BIND",
    "SLURM_SRUN_COMM_",
];

pub fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// This process, its parent and so on.
pub fn lineage() -> impl Iterator<Item = i32> {
    let parent = |pid: &i32| Some(stat(*pid as u32)?.ppid).filter(|&pid| pid > 0);
    std::iter::successors(Some(std::process::id() as i32), parent)
}

fn read(pid: i32, file: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
}

/// The MPI launcher among this process's ancestors. Wrappers such as `taskset` or a shell may lie between.
pub fn launcher_above() -> Option<PathBuf> {
    let mut programs = lineage().filter_map(|pid| std::fs::read_link(format!("/proc/{pid}/exe")).ok());
    programs.find(|program| MPI_LAUNCHERS.iter().any(|name| program.ends_with(name)))
}

fn is_launcher(name: &str) -> bool {
    MPI_LAUNCHERS.iter().chain(&OTHER_LAUNCHERS).any(|launcher| name.starts_with(launcher))
}

/// The process that the launcher started for this rank: this one, or a script above it. Where no launcher is in sight, as
/// in a container, the parent is the best guess.
pub fn process_of_rank() -> u32 {
    let line: Vec<i32> = lineage().collect();
    let started = line.windows(2).find(|pair| is_launcher(&read(pair[1], "comm"))).map(|pair| pair[0]);
    started.or(line.get(1).copied()).unwrap_or(line[0]) as u32
}

/// Whether the nearest launcher above is the one that runs a batch script, which starts no ranks.
fn is_in_batch_script() -> bool {
    for pid in lineage() {
        let name = read(pid, "comm");
        if BATCH_DAEMONS.contains(&name.trim_end()) {
            return true;
        }
        if is_launcher(&name) {
            // Slurm's calls itself `slurmstepd: [4711.batch]`.
            return read(pid, "cmdline").contains(".batch]");
        }
    }
    false
}

pub fn started_as_rank() -> Option<Launched> {
    let launched = Launched::detect().filter(|_| !is_in_batch_script())?;
    // `srun --pty bash` leaves a task's variables in a shell, and a command typed there is no task.
    let is_slurms_child = lineage().nth(1).is_some_and(|parent| read(parent, "comm").starts_with("slurmstepd"));
    let was_typed =
        std::io::stdin().is_terminal() && rustix::process::getpgrp() == rustix::process::getpid() && !is_slurms_child;
    let is_in_shell = was_typed
        && launched.rank == 0
        && std::env::var_os("SLURM_STEP_ID").is_some()
        && std::env::var_os("OMPI_COMM_WORLD_RANK").is_none();
    (!is_in_shell).then_some(launched)
}

/// The variables that a batch script has inherited from the step that submitted it. A new job must not get them.
pub fn stale_variables() -> Vec<String> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let mut stale: Vec<String> =
        names.filter(|name| STEP_VARIABLES.iter().any(|start| name.starts_with(start))).collect();
    if !stale.is_empty() && !is_in_batch_script() {
        stale.clear();
    }
    stale
}
