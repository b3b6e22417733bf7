//! What makes a comparison unfair or uncertain.

use super::comparison::{Comparison, NEGLIGIBLE};
use super::evidence::{Evidence, took_turns};
use super::pairing::Sweep;
use crate::model::{Dimension, Role, Statistic};

/// Something to keep in mind when reading a comparison.
pub struct Caution {
    pub text: String,
    /// Whether the two sides did different work, so that neither can be said to win.
    pub is_unfair: bool,
}

impl Comparison {
    pub fn cautions(&self) -> Vec<Caution> {
        let (base, candidate) = (self.base.example(), self.candidate.example());
        let mut cautions = Vec::new();
        for dimension in Dimension::with_role(Role::Condition).chain([Dimension::Memory]) {
            if let (Some(one), Some(other)) = (base.key.value(dimension), candidate.key.value(dimension))
                && one != other
            {
                let text =
                    format!("Unfair: the {} is {one} in the base and {other} in the candidate.", dimension.noun());
                cautions.push(Caution { text, is_unfair: true });
            }
        }
        let mut doubt = |text: &str| cautions.push(Caution { text: text.into(), is_unfair: false });
        if (base.statistic == Statistic::MedianOfSlowestRank) != (candidate.statistic == Statistic::MedianOfSlowestRank)
        {
            doubt(
                "A log's time is a mean over ranks; collscope's is the median of the slowest rank's, and so tends to \
                 be longer.",
            );
        }
        for sweep in [&self.base, &self.candidate] {
            if let Some(rerun) = sweep.unfinished_rerun {
                doubt(&format!(
                    "Sweep {rerun} of {} had not finished, so sweep {} is compared.",
                    sweep.label,
                    sweep.example().run
                ));
            }
        }
        let is_moved = |sweep: &Sweep| sweep.cases.iter().any(|(&size, repeats)| repeats[0].key.bytes != size);
        if is_moved(&self.base) || is_moved(&self.candidate) {
            doubt(
                "One side rounds each rank's block down to 16 bytes, so some sizes differ by up to 15 bytes a rank. NCCL is slower on blocks that are not rounded.",
            );
        }
        let rests_on = |evidence| self.results.iter().any(|result| result.evidence == evidence);
        if self.results.iter().any(|result| result.machine.change.size() > NEGLIGIBLE) {
            doubt(
                "The machine itself differed: measured without the library, a handoff between two cores or a memory copy \
                 took another time. The intervals allow for that. To cancel it, compare with --variant in one run.",
            );
        }
        if self.results.iter().any(|result| result.machine.has_left_out_launches) {
            doubt(
                "The machine's own speed changed between launches, so only launches that met it in the same state are compared.",
            );
        }
        if rests_on(Evidence::Rounds) && took_turns(&self.base, &self.candidate) {
            doubt("The two took turns in one launch. Another launch may give other ratios; --launches 5 covers that.");
        } else if rests_on(Evidence::Rounds) {
            doubt(
                "A side has one launch, so how much launches differ is not known, and the intervals are too narrow. \
                 Record with --launches 5.",
            );
        }
        if rests_on(Evidence::None) {
            doubt(
                "Some times come without samples, so it is not known whether a difference is noise. Their verdict is \
                 inconclusive.",
            );
        }
        cautions
    }
}
