//! The `srun` with which a run uses the allocation that it finds itself in.

/// Any of these shows that the allocation has GPUs. A login node's shell has only those that the user asked with.
const SIGNS_OF_GPUS: [&str; 7] = [
    "SLURM_GPUS",
    "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_ON_NODE",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
    "SLURM_NTASKS_PER_GPU",
];

/// The allocation's `--gpus-per-task`.
struct GpusPerTask {
    /// Such as `h100:`, or empty.
    kind: String,
    count: u32,
}

impl GpusPerTask {
    /// Slurm up to 23.02 sets `SLURM_GPUS_PER_TASK=h100:8`. 23.11 sets `SLURM_TRES_PER_TASK=cpu:4,gres/gpu:h100:8`, and
    /// later ones write `=8`.
    fn of(variable: &impl Fn(&str) -> Option<String>) -> Option<Self> {
        let from_tres = || {
            let entries = variable("SLURM_TRES_PER_TASK")?;
            Some(entries.split(',').find_map(|entry| entry.strip_prefix("gres/gpu"))?.replace('=', ":"))
        };
        let request = variable("SLURM_GPUS_PER_TASK").or_else(from_tres)?;
        let request = request.trim_start_matches(':');
        let (kind, count) = request.split_at(request.rfind(':').map_or(0, |colon| colon + 1));
        Some(Self { kind: kind.into(), count: count.parse().ok()? })
    }
}

/// The sum of a list such as `72(x2),36`.
fn sum_of_counts(list: &str) -> Option<u32> {
    let entry = |entry: &str| {
        let (count, times) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        count.parse::<u32>().ok()?.checked_mul(times.parse().ok()?)
    };
    list.split(',').map(entry).sum()
}

/// srun takes the allocation's own task count, unless that would leave GPUs without a rank.
pub fn default_srun(ranks: Option<u32>, wants_gpus: bool, variable: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let is_set = |name| variable(name).is_some();
    // A count of GPUs may follow their type, as in `h100:8`.
    let count = |name| variable(name)?.rsplit(':').next()?.parse::<u32>().ok();
    let nodes = count("SLURM_JOB_NUM_NODES").unwrap_or(1).max(1);
    // One task a node is what an interactive shell or a batch script gets without asking.
    let tasks = count("SLURM_NTASKS").unwrap_or(nodes);
    let per_task = GpusPerTask::of(&variable);
    let per_node = count("SLURM_GPUS_PER_NODE").or_else(|| count("SLURM_GPUS_ON_NODE"));
    let gpus = count("SLURM_GPUS")
        .or_else(|| per_node?.checked_mul(nodes))
        .or_else(|| per_task.as_ref()?.count.checked_mul(tasks));
    let one_per_gpu = gpus.filter(|&gpus| wants_gpus && tasks <= nodes && gpus > tasks);

    let mut words = vec!["srun".to_owned()];
    let has_gpus = per_task.is_some() || SIGNS_OF_GPUS.into_iter().any(is_set);
    // Without a count of tasks, the allocation has room for one on each of its CPUs.
    let by_cpus = variable("SLURM_JOB_CPUS_PER_NODE").filter(|_| !has_gpus).and_then(|list| sum_of_counts(&list));
    let room = count("SLURM_NTASKS").or(by_cpus.map(|cpus| cpus / count("SLURM_CPUS_PER_TASK").unwrap_or(1).max(1)));
    if let Some(ranks) = ranks.filter(|&ranks| Some(ranks) <= room) {
        // Slurm knows the allocation's layout, which need not be even.
        words.push(format!("--ntasks={ranks}"));
    } else if let Some(ranks) = ranks.or(one_per_gpu) {
        words.extend([format!("--ntasks={ranks}"), "--overcommit".into()]);
        // The allocation's own tasks per node would contradict that count. srun refuses the flag beside tasks per GPU.
        let is_uneven = ranks % nodes != 0 && !is_set("SLURM_NTASKS_PER_NODE");
        if !is_uneven && !is_set("SLURM_NTASKS_PER_GPU") && !is_set("SLURM_NTASKS_PER_TRES") {
            words.push(format!("--ntasks-per-node={}", ranks.div_ceil(nodes)));
        }
        // srun would inherit the allocation's request, and multiply it by the larger count.
        if let Some(GpusPerTask { kind, .. }) = per_task.as_ref().filter(|_| ranks > tasks) {
            words.push(format!("--gpus-per-task={kind}1"));
        }
    }
    if wants_gpus && has_gpus {
        // Ranks take their GPUs NUMA node by NUMA node, and Slurm would deal the tasks to the sockets in turn.
        words.extend((!is_set("SLURM_DISTRIBUTION")).then(|| "--distribution=block:block".into()));
        // Several options hide the other GPUs from each task, and NCCL then fails to reach them.
        words.push("--gpu-bind=none".into());
    }
    if is_set("SLURM_STEP_ID") {
        // Typed into a shell that is itself a step, srun would wait for that step's cores, and inherit its mask.
        words.push("--overlap".into());
        words.extend(is_set("SLURM_CPU_BIND").then(|| "--cpu-bind=none".into()));
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(ranks: Option<u32>, wants_gpus: bool, settings: &str) -> String {
        let variable = |name: &str| {
            let prefix = format!("{}=", name.trim_start_matches("SLURM_"));
            settings.split(' ').find_map(|setting| setting.strip_prefix(&prefix).map(String::from))
        };
        default_srun(ranks, wants_gpus, variable)[1..].join(" ")
    }

    #[test]
    fn every_gpu_gets_a_rank_unless_the_allocation_chose_its_tasks() {
        let sixteen = "--ntasks=16 --overcommit --ntasks-per-node=8 --distribution=block:block --gpu-bind=none";
        for allocation in ["GPUS_ON_NODE=8", "GPUS_ON_NODE=8 NTASKS=2", "GPUS_PER_NODE=h100:8", "GPUS=16"] {
            assert_eq!(flags(None, true, &format!("JOB_NUM_NODES=2 {allocation}")), sixteen);
            assert_eq!(flags(None, false, &format!("JOB_NUM_NODES=2 {allocation}")), "");
        }
        assert_eq!(flags(None, true, "GPUS_ON_NODE=8 NTASKS=4"), "--distribution=block:block --gpu-bind=none");
        assert_eq!(flags(Some(3), true, "JOB_NUM_NODES=2"), "--ntasks=3 --overcommit");
    }

    #[test]
    fn ranks_that_fit_keep_the_allocations_layout() {
        for allocation in ["NTASKS=4", "NTASKS=6", "JOB_CPUS_PER_NODE=3,1", "JOB_CPUS_PER_NODE=4(x2) CPUS_PER_TASK=2"] {
            assert_eq!(flags(Some(4), true, &format!("JOB_NUM_NODES=2 {allocation}")), "--ntasks=4", "{allocation}");
        }
        assert!(flags(Some(6), true, "JOB_NUM_NODES=2 JOB_CPUS_PER_NODE=3,1").contains("--overcommit"));
    }

    #[test]
    fn a_larger_task_count_never_asks_for_more_gpus_than_there_are() {
        for (request, flag) in [
            ("GPUS_PER_TASK=8", "1"),
            ("TRES_PER_TASK=gres/gpu:h100:8", "h100:1"),
            ("TRES_PER_TASK=gres/gpu:h100=8", "h100:1"),
        ] {
            let start = format!("--ntasks=16 --overcommit --ntasks-per-node=8 --gpus-per-task={flag} ");
            assert!(flags(None, true, &format!("JOB_NUM_NODES=2 NTASKS=2 {request}")).starts_with(&start), "{request}");
        }
        assert!(!flags(Some(4), true, "NTASKS_PER_GPU=1").contains("--ntasks-per-node"));
    }

    #[test]
    fn bindings_that_would_break_the_job_are_undone() {
        for request in
            ["GPUS_PER_TASK=1", "TRES_PER_TASK=gres/gpu:1", "TRES_PER_TASK=cpu=4,gres/gpu=1", "NTASKS_PER_GPU=1"]
        {
            assert!(flags(None, true, &format!("NTASKS=8 {request}")).ends_with("--gpu-bind=none"), "{request}");
        }
        assert_eq!(flags(None, true, "NTASKS=8 TRES_PER_TASK=cpu:4"), "");
        assert_eq!(flags(None, true, "STEP_ID=0 CPU_BIND=quiet,mask_cpu:0x3"), "--overlap --cpu-bind=none");
    }
}
