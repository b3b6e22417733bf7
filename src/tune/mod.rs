//! `collscope tune`: search for faster algorithms, choose rules, prove them, and write what turns them on.

mod choose;
mod curve;
mod deploy;
mod effect;
mod folder;
mod libraries;
mod program;
mod prove;
mod pruner;
mod rule;
mod safety;
mod search;
mod summary;
mod trials;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

pub use deploy::deploy_nothing;
pub use folder::Folder;
pub use program::worth_tuning;
pub use trials::{DefaultFails, Program, Request, Stopped};

use crate::collective::{Collective, DataType, Op};
use crate::launch::VariantRunner;
use crate::model::{Plan, Profile, Sizes, Skipped, Workload};
use crate::text::joined;
use crate::units::Bytes;
use curve::Curve;
use deploy::{Notes, deploy};
use libraries::Tunable;
use prove::Tuned;
use safety::Safety;
use search::{Found, Search};
use trials::{Candidate, DEFAULT, Trials};

/// Returns the summary, which is also in the folder.
pub fn tune(runner: &VariantRunner, request: &Request) -> Result<Vec<u8>> {
    let (trials, mut notes) = (Trials { runner, request }, Notes::default());
    let (survey, safety) = (survey(&trials)?, Safety::new(&trials));
    let mut by_library: BTreeMap<bool, Vec<Curve>> = BTreeMap::new();
    for curve in Curve::all_of(&request.plan, &survey, &mut notes.untuned) {
        by_library.entry(curve.backend.is_nccl()).or_default().push(curve);
    }
    let mut libraries = Vec::new();
    for curves in by_library.into_values() {
        match libraries::open(curves[0].backend.library(), survey.latest()) {
            Ok(library) => libraries.push((library, curves)),
            Err(error) => {
                notes.untuned.push(Skipped { what: curves[0].backend.to_string(), reason: format!("{error:#}") })
            }
        }
    }
    let (mut all, (libraries, curves)): (Vec<Tuned>, (Vec<_>, Vec<_>)) = (Vec::new(), libraries.into_iter().unzip());
    for (library, curves) in libraries.iter().zip(curves) {
        all.extend(search(&trials, &safety, library.as_ref(), curves, &mut notes)?);
    }
    if all.is_empty() {
        bail!(
            "there is nothing to tune:{}",
            joined(notes.untuned.iter().map(|note| format!("\n  {}: {}", note.what, note.reason)), "")
        );
    }
    let proof = prove::prove(&trials, &safety, &survey.latest().job, &mut all, &mut notes.removed)?;
    if let Some(program) = &request.program {
        notes.on_program = program::prove_on(program.as_ref(), &trials, &mut all, &mut notes.removed)?;
    }
    deploy(request, &survey, proof.as_ref(), &all, &notes)
        .with_context(|| format!("cannot write to {}", request.folder.path.display()))
}

/// One small call on every backend and group. It shows the ranks' libraries, and that the job runs at all.
fn survey(trials: &Trials) -> Result<Profile> {
    let plan = Plan {
        workloads: vec![Workload::Collective(Collective::AllReduce)],
        sizes: Sizes::doubling(Bytes(64), Some(Bytes(64))),
        dtypes: vec![DataType::F32],
        ops: vec![Op::Sum],
        like: Vec::new(),
        calls: Some(1),
        ..trials.request.plan.clone()
    };
    let finish = trials
        .trial("starting the job", vec![Candidate { name: DEFAULT.into(), variables: Vec::new(), plan }], None)?
        .remove(0);
    match finish.failure {
        Some(reason) => bail!(DefaultFails(finish.profile.ending, reason)),
        None => Ok(finish.profile),
    }
}

fn search<'a>(
    trials: &Trials,
    safety: &Safety,
    library: &'a dyn Tunable,
    curves: Vec<Curve>,
    notes: &mut Notes,
) -> Result<Vec<Tuned<'a>>> {
    let mut all: Vec<Tuned> = Vec::new();
    let has_twin = |curve: &Curve| curves.iter().filter(|other| other.collective == curve.collective).count() > 1;
    let facts: Vec<(bool, bool)> =
        effect::are_pre_empted(trials, library, &curves)?.into_iter().zip(curves.iter().map(has_twin)).collect();
    for (curve, (is_pre_empted, has_twin)) in curves.into_iter().zip(facts) {
        let mut search = Search { trials, library, curve: &curve, excluded: Vec::new(), safety };
        let choices = if has_twin && !library.has_rules_by_ranks() {
            Err("the library cannot tell communicators of different sizes apart: tune for one size".into())
        } else if is_pre_empted {
            Err(format!("the rules are pre-empted by {}", library.rival()))
        } else {
            library.choices(&curve)
        };
        let Found { rules, forgone } = match choices {
            Ok(choices) => search.run(choices)?,
            Err(reason) => {
                notes.untuned.push(Skipped { what: curve.name(), reason });
                continue;
            }
        };
        notes.excluded.extend(search.excluded);
        all.push(Tuned { library, curve, rules, forgone, results: BTreeMap::new() });
    }
    Ok(all)
}
