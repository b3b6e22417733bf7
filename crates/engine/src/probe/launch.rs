//! What a launcher tells each process that it starts.

use crate::units::Rank;

struct Convention {
    launcher: &'static str,
    rank: &'static str,
    size: &'static str,
}

/// `mpirun` inside a Slurm job passes Slurm's variables on, so Slurm comes last.
const CONVENTIONS: [Convention; 6] = [
    Convention { launcher: "Open MPI's mpirun", rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE" },
    Convention { launcher: "MVAPICH's launcher", rank: "MV2_COMM_WORLD_RANK", size: "MV2_COMM_WORLD_SIZE" },
    Convention { launcher: "a PMI launcher (MPICH, Intel MPI or srun --mpi=pmi2)", rank: "PMI_RANK", size: "PMI_SIZE" },
    Convention { launcher: "HPE's PALS", rank: "PALS_RANKID", size: "PALS_NRANKS" },
    Convention { launcher: "Flux", rank: "FLUX_TASK_RANK", size: "FLUX_JOB_SIZE" },
    Convention { launcher: "Slurm's srun", rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS" },
];

/// This process's place in a job, as its launcher's variables give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launched {
    pub launcher: &'static str,
    pub rank: Rank,
    /// Not every launcher says.
    pub size: Option<usize>,
}

impl Launched {
    /// `None` where no launcher started this process.
    pub fn detect() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok()?.parse().ok())
    }

    /// The rank's number among those on its host, where the launcher says.
    pub fn local_rank() -> Option<usize> {
        [
            "OMPI_COMM_WORLD_LOCAL_RANK",
            "MV2_COMM_WORLD_LOCAL_RANK",
            "MPI_LOCALRANKID",
            "PALS_LOCAL_RANKID",
            "FLUX_TASK_LOCAL_ID",
            "SLURM_LOCALID",
        ]
        .into_iter()
        .find_map(|name| std::env::var(name).ok()?.parse().ok())
    }

    /// `number` gives the value of a variable.
    pub fn from_variables(number: impl Fn(&str) -> Option<usize>) -> Option<Self> {
        let complete = CONVENTIONS.iter().find_map(|known| {
            Some(Self { launcher: known.launcher, rank: number(known.rank)?, size: Some(number(known.size)?) })
        });
        // A batch script has SLURM_PROCID without being a task, so that one alone proves nothing.
        complete.or_else(|| {
            let rank = ["PMIX_RANK", "PALS_RANKID", "PMI_RANK"].into_iter().find_map(&number)?;
            Some(Self { launcher: "a PMI launcher", rank, size: None })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(variables: &[(&str, usize)]) -> Option<(Rank, Option<usize>)> {
        let number = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
        Launched::from_variables(number).map(|launched| (launched.rank, launched.size))
    }

    #[test]
    fn mpirun_inside_slurm_wins_and_a_batch_script_is_no_task() {
        let nested = [
            ("SLURM_PROCID", 1),
            ("SLURM_STEP_NUM_TASKS", 2),
            ("OMPI_COMM_WORLD_RANK", 5),
            ("OMPI_COMM_WORLD_SIZE", 8),
        ];
        assert_eq!(detect(&nested), Some((5, Some(8))));
        assert_eq!(detect(&nested[..2]), Some((1, Some(2))));
        assert_eq!(detect(&nested[..1]), None);
    }
}
