//! Intel MPI: its `I_MPI_ADJUST_` variables.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Settings, Tunable};
use crate::collective::Collective::{self, AllGather, AllReduce, AllToAll, Barrier, Broadcast, Reduce};
use crate::text::joined;
use crate::tune::curve::Curve;
use crate::tune::rule::{Choice, Rule, by_communicator};

/// The library has no list of its presets, but the `impi_info` beside it does.
pub struct Intel {
    name: String,
    impi_info: PathBuf,
}

/// Intel does not document which size it goes by in `MPI_Reduce_scatter_block`.
fn variable(collective: Collective) -> Option<String> {
    let names = [
        (AllGather, "ALLGATHER"),
        (AllReduce, "ALLREDUCE"),
        (AllToAll, "ALLTOALL"),
        (Barrier, "BARRIER"),
        (Broadcast, "BCAST"),
        (Reduce, "REDUCE"),
    ];
    names.iter().find(|known| known.0 == collective).map(|(_, name)| format!("I_MPI_ADJUST_{name}"))
}

impl Intel {
    pub fn open(name: &str, library: &Path) -> Result<Self> {
        let found = library.ancestors().take(4).map(|folder| folder.join("bin/impi_info")).find(|path| path.exists());
        Ok(Self { name: name.into(), impi_info: found.context("Intel MPI's impi_info is not beside its library")? })
    }
}

impl Tunable for Intel {
    fn name(&self) -> &str {
        &self.name
    }

    fn chooses_by(&self, variable: &str) -> bool {
        variable.starts_with("I_MPI_ADJUST_") || variable == "I_MPI_TUNING_MODE"
    }

    fn choices(&self, curve: &Curve) -> Result<Vec<Choice>, String> {
        let variable = variable(curve.collective).ok_or("Intel does not say which size its rules go by")?;
        let answer = Command::new(&self.impi_info)
            .args(["-v", &variable])
            .output()
            .map_err(|error| format!("impi_info does not run: {error}"))?;
        let text = String::from_utf8_lossy(&answer.stdout);
        let last =
            text.split_once("range: 0-").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<u32>().ok());
        Ok((1..=last.ok_or("impi_info lists no presets for it")?)
            .map(|number| Choice::new(format!("preset {number}"), number.to_string()))
            .collect())
    }

    fn settings(&self, rules: &[Rule], _: &Path, _: &str) -> Settings {
        let mut settings = Settings::default();
        for (collective, lots) in by_communicator(rules) {
            // The last clause holds for all that the others leave, so every gap is given to the default, 0.
            let (mut clauses, mut next) = (Vec::new(), 0);
            for rule in lots.iter().flatten() {
                let (first, last) = rule.block_sizes();
                clauses.extend((first > next).then(|| format!("0:{next}-{}", first - 1)));
                clauses.push(format!("{}:{first}-{last}", rule.choice.code));
                next = last + 1;
            }
            settings.set(&variable(collective).expect("it had choices"), joined(clauses, ";") + ";0");
        }
        settings.cautions.push(
            "Intel MPI does not say which preset it ran. The measured gain is the evidence that a rule took effect.",
        );
        settings
    }

    /// Its `@` for rank counts makes the clause hold for every size and rank count.
    fn has_rules_by_ranks(&self) -> bool {
        false
    }
}
