//! Where a line of a job's output comes from, going by what each library and launcher puts in it.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::MAX_RANKS;
use crate::units::Rank;

fn any_of(patterns: &[&str]) -> Vec<Regex> {
    patterns.iter().map(|pattern| Regex::new(&format!("(?-u){pattern}")).expect("valid")).collect()
}

/// NCCL; nccl-tests; Open MPI and UCX; mpirun; srun; slurmstepd.
static HOST: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    any_of(&[
        r"([\w.-]+):\d+:\d+ \[\d+\] ",
        r"([\w.-]+)(?: pid \d+)?: Test ",
        r"\[([A-Za-z][\w.-]*):\d+ *(?::\d+)*\]",
        r"(?:PID \d+ on node|Node failure on|\) is on host:) ([\w.-]+)",
        r"error: ([\w.-]+): tasks? \d",
    ])
});
/// PyTorch's own prefix comes first, because the `Rank` after it counts within one group.
static RANK: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    any_of(&[
        r"\[rank(\d+)\]",
        r"\[Rank (\d+)\]",
        r"(?:process rank|invoked on rank|: task|- process) (\d+)",
        r"^\s*(\d+): ",
    ])
});
static PORT: LazyLock<Vec<Regex>> = LazyLock::new(|| any_of(&[r" hca (\w+)", r"\b((?:mlx\d|bnxt_re|irdma)_?\d+)\b"]));
static GPU: LazyLock<Vec<Regex>> = LazyLock::new(|| any_of(&[r":\d+:\d+ \[(\d+)\] "]));
static PEER: LazyLock<Vec<Regex>> = LazyLock::new(|| any_of(&[r"(?:peer|[Cc]onnect to) ([\w.:%-]+)<\d+>"]));

/// Each part is `None` where the line does not say.
#[derive(Clone, Default)]
pub struct Place {
    pub host: Option<String>,
    pub rank: Option<Rank>,
    /// A port, or else a GPU.
    pub device: Option<String>,
    /// The address or name of the other side.
    pub peer: Option<String>,
}

impl Place {
    pub fn of(line: &str) -> Self {
        let first = |patterns: &[Regex]| -> Option<String> {
            patterns.iter().find_map(|pattern| Some(pattern.captures(line)?[1].chars().take(100).collect()))
        };
        Self {
            host: first(&HOST),
            rank: Self::rank_of(line),
            device: first(&PORT).or_else(|| first(&GPU).map(|number| format!("GPU {number}"))),
            peer: first(&PEER),
        }
    }

    pub fn rank_of(line: &str) -> Option<Rank> {
        RANK.iter().find_map(|pattern| pattern.captures(line))?[1].parse().ok().filter(|&rank| rank < MAX_RANKS)
    }

    /// `fir (rank 1, mlx5_2)`, or as much of that as is known.
    pub fn describe(&self) -> Option<String> {
        let details: Vec<String> =
            self.rank.map(|rank| format!("rank {rank}")).into_iter().chain(self.device.clone()).collect();
        match (&self.host, details.join(", ")) {
            (host, details) if details.is_empty() => host.clone(),
            (Some(host), details) => Some(format!("{host} ({details})")),
            (None, details) => Some(details),
        }
    }
}
