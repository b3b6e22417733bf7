//! Tuning for one job: which of its calls are worth a search, and whether the program itself gets faster.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::curve::why_untunable;
use super::prove::{self, Tuned};
use super::trials::{Program, Trials};
use crate::analysis::{Analysis, JobComparisons, Sides, Source, Verdict};
use crate::model::{Backend, Case, Ending, Profile, Skipped};
use crate::text::percent;
use crate::units::Nanos;

/// Shares of the run time: of all sizes of one collective together, and of one size among those.
const WORTH_A_SEARCH: f64 = 0.01;
const WORTH_A_SIZE: f64 = 0.001;

/// The program's launches, and what they show.
pub struct Proof {
    pub profile: Profile,
    pub sentence: String,
}

/// The job with only the collectives that could save enough. The error says why there are none.
/// No algorithm shortens the waiting for a late rank, so a call can save at most its transfer.
pub fn worth_tuning(job: &Profile) -> Result<Profile, String> {
    let run_time = job.watched().and_then(crate::model::Watched::run_time).unwrap_or_default();
    let calls = job.watched().map_or(&[][..], |watched| &watched.calls);
    if job.cases.is_empty() && (calls.is_empty() || calls.iter().any(|row| row.workload.is_some())) {
        // Its collectives or their sizes were not seen, which is no proof that there is nothing to gain.
        return Ok(job.clone());
    }
    let share = |case: &Case| {
        let backend = case.key.backend.known().unwrap_or(Backend::Mpi);
        if why_untunable(case.key.workload, backend).is_some() || case.key.ranks < 2 {
            return 0.0;
        }
        // Older releases of NCCL let calls be counted, and not timed.
        let time = case.transfer_ns.or(case.time_ns).zip(case.samples);
        time.map_or(1.0, |(time, calls)| calls as f64 * time.ratio_to(run_time))
    };
    let curve = |case: &Case| (case.key.workload, case.key.ranks, case.key.backend.clone());
    let mut curves: HashMap<_, (f64, f64)> = HashMap::new();
    for case in &job.cases {
        let (sum, most) = curves.entry(curve(case)).or_default();
        (*sum, *most) = (*sum + share(case), most.max(share(case)));
    }
    let is_worth_it = |case: &&Arc<Case>| {
        let (sum, most) = curves[&curve(case)];
        sum >= WORTH_A_SEARCH && share(case) >= WORTH_A_SIZE.min(most / 10.0)
    };
    let cases: Vec<Arc<Case>> = job.cases.iter().filter(is_worth_it).cloned().collect();
    if cases.is_empty() {
        let most = curves.values().map(|&(sum, _)| sum).fold(0.0, f64::max);
        return Err(format!(
            "No call could save {} of the run, so nothing was searched. Apart from waiting, no collective that can be tuned takes more than {} of its {run_time} ({}).",
            percent(WORTH_A_SEARCH),
            Nanos((most * run_time.0 as f64) as u64),
            percent(most)
        ));
    }
    Ok(Profile { cases, ..job.clone() })
}

/// Removes all rules unless the program is shown to be faster with them.
pub fn prove_on(
    program: &dyn Program,
    trials: &Trials,
    all: &mut [Tuned],
    removed: &mut Vec<Skipped>,
) -> Result<Option<Proof>> {
    if all.iter().all(|tuned| tuned.rules.is_empty()) {
        return Ok(None);
    }
    let variables =
        trials.request.folder.try_out(|folder| prove::settings(all, folder, &|_| "To be proved.".into()))?;
    trials.runner.notify("running the program with the rules and without, in turns".into());
    let profile = program.compare(&variables)?;
    let analysis = Analysis::of(vec![Source::saved(String::new(), profile.clone().into())]);
    let compared = JobComparisons::of(&analysis, &Sides::Usual)
        .ok()
        .flatten()
        .filter(|_| profile.ending == Some(Ending::Completed));
    let (sentence, is_faster) = match compared.and_then(|mut compared| compared.pairs.pop()) {
        Some(job) => (
            format!("The program itself: {}", job.sentence),
            job.verdict == Verdict::Faster || job.ratio_high.is_some_and(|high| high < 1.0),
        ),
        None => ("With the rules, the program failed or hung. program.json has that launch.".into(), false),
    };
    for tuned in all.iter_mut().filter(|_| !is_faster) {
        prove::remove_rules(tuned, "the program was not shown to be faster with it", removed);
    }
    Ok(Some(Proof { profile, sentence }))
}
