//! Checks that a library obeys its rules. Open MPI ignores them in silence when another component takes the call.

use anyhow::Result;

use super::curve::Curve;
use super::libraries::Tunable;
use super::trials::{Candidate, Trials};
use crate::model::{JobCall, Plan};
use crate::units::Bytes;

/// For each rank. None of collscope's own messages has this size.
const ODD_BLOCK: u64 = 71 * 16;
const AT_ONCE: usize = 8;

/// For each curve, whether a job survives a rule that names no algorithm.
pub fn are_pre_empted(trials: &Trials, library: &dyn Tunable, curves: &[Curve]) -> Result<Vec<bool>> {
    let mut answers = Vec::new();
    for curves in curves.chunks(AT_ONCE) {
        let mut candidates = Vec::new();
        for (curve, canary) in curves.iter().filter_map(|curve| Some((curve, library.canary(curve)?))) {
            let bytes = curve.fit(Bytes(ODD_BLOCK * curve.ranks as u64)).unwrap_or_default();
            let mut variables = trials
                .request
                .folder
                .try_out(|folder| library.settings(&[curve.rule(canary, bytes, bytes)], folder, "A check."))?;
            variables.extend(library.search_variables());
            let plan = Plan { calls: Some(1), ..trials.plain_plan_of([JobCall { bytes, ..curve.kinds[0] }].into()) };
            candidates.push(Candidate { name: format!("{} with a broken rule", curve.name()), variables, plan });
        }
        if candidates.is_empty() {
            answers.extend(curves.iter().map(|_| false));
        } else {
            let title = format!("checking that {} obeys its rules: these jobs are meant to fail", library.name());
            answers.extend(trials.trial(&title, candidates, None)?.iter().map(|finish| finish.failure.is_none()));
        }
    }
    Ok(answers)
}
