//! Measures a curve's choices. Where each needs a job of its own they go a few at a time, and the best so far stay in each
//! trial, so that rivals always take turns.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::choose::{Times, WORTHWHILE, Way, best_path, ranges};
use super::curve::Curve;
use super::libraries::Tunable;
use super::pruner;
use super::rule::{Choice, Rule};
use super::safety::{Breakage, Safety};
use super::trials::{Candidate, DEFAULT, DefaultFails, TrialResult, Trials};
use crate::model::{Case, Check, Forced, JobCall, Plan, Profile, Skipped};
use crate::units::Bytes;

/// As many jobs as can be alive together.
const MAX_PER_TRIAL: usize = 8;
/// The gap between two searched sizes with different winners is cut into this many parts.
const PARTS: u32 = 4;

type Field = BTreeMap<Way, BTreeSet<Bytes>>;

/// The search for one curve.
pub struct Search<'a> {
    pub trials: &'a Trials<'a>,
    pub library: &'a dyn Tunable,
    pub curve: &'a Curve,
    /// The choices that failed, or were not obeyed.
    pub excluded: Vec<Skipped>,
    pub safety: &'a Safety<'a>,
}

/// What a search has found.
#[derive(Default)]
pub struct Found {
    pub rules: Vec<Rule>,
    pub forgone: Option<Forgone>,
}

/// The largest further gain that `--assume-predefined` would bring, going by the search.
pub struct Forgone {
    pub choice: Choice,
    pub size: Bytes,
    pub gain: f64,
}

impl Search<'_> {
    /// Checking takes a launch for each choice, so the losers are checked only if a winner proves unsafe.
    pub fn run(&mut self, mut choices: Vec<Choice>) -> Result<Found> {
        let first_times = self.measure_all(choices.clone())?;
        let winners = ranges(&best_path(&first_times));
        let mut checked = BTreeMap::new();
        for (choice, ..) in &winners {
            self.check(choice, &mut checked)?;
        }
        let mut times = first_times.clone();
        if checked.values().any(Option::is_some) {
            for choice in &choices {
                self.check(choice, &mut checked)?;
            }
            choices.retain(|choice| !self.is_excluded(choice));
            times = self.measure_all(choices)?;
        }
        let path = best_path(&times);
        let safe_time = |size: &Bytes| {
            let chosen = path.iter().find(|(own, _)| own == size).map(|(_, way)| times[size][way]);
            chosen.or_else(|| first_times[size].get(&None).copied())
        };
        let forgone = best_path(&first_times).into_iter().filter_map(|(size, way)| {
            let gain = safe_time(&size)?.ratio_to(first_times[&size][&way]);
            let choice = way.filter(|choice| checked[choice].as_ref().is_some_and(Breakage::needs_derived_types))?;
            (gain >= WORTHWHILE).then_some(Forgone { choice, size, gain })
        });
        Ok(Found {
            forgone: forgone.max_by(|a, b| a.gain.total_cmp(&b.gain)),
            rules: ranges(&path)
                .into_iter()
                .map(|(choice, first, last)| self.curve.rule(choice, first, last))
                .collect(),
        })
    }

    fn check(&mut self, choice: &Choice, checked: &mut BTreeMap<Choice, Option<Breakage>>) -> Result<()> {
        if checked.contains_key(choice) || self.is_excluded(choice) {
            return Ok(());
        }
        self.trials.runner.notify(format!("{}: making unusual calls", self.describe(choice)));
        let breakage = self.safety.of_choice(self.library, self.curve, choice)?;
        if let Some(found) = &breakage {
            self.excluded.push(Skipped { what: self.describe(choice), reason: found.reason.clone() });
        }
        checked.insert(choice.clone(), breakage);
        Ok(())
    }

    fn is_excluded(&self, choice: &Choice) -> bool {
        self.excluded.iter().any(|out| out.what == self.describe(choice))
    }

    fn measure_all(&mut self, mut waiting: Vec<Choice>) -> Result<Times> {
        let (all_sizes, count): (BTreeSet<Bytes>, _) = (self.curve.searched.iter().copied().collect(), waiting.len());
        let (mut field, mut times) = (Field::from([(None, all_sizes.clone())]), Times::new());
        // Those in segments go first. They tend to win at large sizes, and the others then drop out early.
        waiting.sort_by_key(|choice| choice.segment.is_none());
        while !waiting.is_empty() {
            let is_one_job = self.library.parameters(self.curve, &waiting[0]).is_some();
            let room = if is_one_job {
                waiting.len()
            } else {
                MAX_PER_TRIAL.saturating_sub(field.len()).clamp(1, waiting.len())
            };
            field.extend(waiting.drain(..room).map(|choice| (Some(choice), all_sizes.clone())));
            let title = format!("measuring {} of {count} algorithms", count - waiting.len());
            // A size that nobody has finished keeps the results that it had.
            times.extend(self.measure(&title, &field)?);
            field = leaders(&best_path(&times));
        }
        let mut field = Field::new();
        for pair in best_path(&times).windows(2).filter(|pair| pair[0].1 != pair[1].1) {
            for (_, way) in pair {
                field.entry(way.clone()).or_default().extend(self.curve.between(pair[0].0, pair[1].0, PARTS));
            }
        }
        field.retain(|_, sizes| !sizes.is_empty());
        if !field.is_empty() {
            times.extend(self.measure("finding where to switch", &field)?);
        }
        for field in times.values_mut() {
            field.retain(|way, _| way.as_ref().is_none_or(|choice| !self.is_excluded(choice)));
        }
        Ok(times)
    }

    fn describe(&self, choice: &Choice) -> String {
        format!("{}, {choice}", self.curve.name())
    }

    fn candidate(&self, way: &Way, sizes: &BTreeSet<Bytes>) -> Result<Candidate> {
        let plan =
            self.trials.plain_plan_of(sizes.iter().map(|&bytes| JobCall { bytes, ..self.curve.kinds[0] }).collect());
        let Some(choice) = way else { return Ok(Candidate { name: DEFAULT.into(), variables: Vec::new(), plan }) };
        let rule = self.curve.rule(choice.clone(), Bytes(0), Rule::ENDLESS);
        let variables =
            self.trials.request.folder.try_out(|folder| self.library.settings(&[rule], folder, "A candidate."))?;
        Ok(Candidate { name: choice.to_string(), variables, plan })
    }

    /// Each way has a communicator in one job. `None` where the library cannot do that.
    fn one_job(&self, field: &Field) -> Option<Candidate> {
        let force = |(way, sizes): (&Way, &BTreeSet<Bytes>)| {
            let parameters =
                way.as_ref().map_or(Some(Vec::new()), |choice| self.library.parameters(self.curve, choice))?;
            Some(Forced { name: name_of(way), parameters, sizes: sizes.iter().copied().collect() })
        };
        let mut forced: Vec<Forced> = field.iter().map(force).collect::<Option<_>>()?;
        forced.sort_by_key(|one| std::cmp::Reverse(one.parameters.len()));
        let plain = self.candidate(&None, &field.values().flatten().copied().collect()).ok()?;
        Some(Candidate { variables: self.library.search_variables(), plan: Plan { forced, ..plain.plan }, ..plain })
    }

    /// A way that fails takes a shared job with it, and the others then start again.
    fn finishes(&self, title: &str, field: &Field) -> Result<Vec<(Way, TrialResult)>> {
        let Some(job) = self.one_job(field) else {
            let candidates = field.iter().map(|(way, sizes)| self.candidate(way, sizes)).collect::<Result<_>>()?;
            return Ok(field
                .keys()
                .cloned()
                .zip(self.trials.trial(title, candidates, Some(pruner::losers))?)
                .collect());
        };
        let finish = self.trials.trial(title, vec![job], Some(pruner::losers))?.remove(0);
        let is_of = |way: &Way, case: &Case| case.key.variant == Some(name_of(way));
        if finish.failure.is_some() {
            let culprit =
                finish.failed_case().and_then(|case| field.keys().find(|way| is_of(way, case))).cloned().flatten();
            let mut others = field.clone();
            others.remove(&culprit);
            let mut finishes =
                if culprit.is_some() && !others.is_empty() { self.finishes(title, &others)? } else { Vec::new() };
            finishes.push((culprit, finish));
            return Ok(finishes);
        }
        let own = |way: &Way| Profile {
            cases: finish.profile.cases.iter().filter(|case| is_of(way, case)).cloned().collect(),
            ..Profile::default()
        };
        Ok(field.keys().map(|way| (way.clone(), TrialResult { profile: own(way), failure: None })).collect())
    }

    fn measure(&mut self, title: &str, field: &Field) -> Result<Times> {
        let mut times = Times::new();
        for (way, finish) in self.finishes(&format!("{}: {title}", self.curve.name()), field)? {
            let verified =
                finish.profile.cases.iter().filter(|case| case.check == Check::Passed && case.time_ns.is_some());
            let ignored =
                way.as_ref().and_then(|choice| verified.clone().find(|case| !self.library.took_effect(choice, case)));
            let ignored = ignored.map(|case| {
                format!(
                    "it took no effect: at {} the library ran {}",
                    case.key.bytes,
                    case.algorithm.as_deref().unwrap_or_default()
                )
            });
            match (&way, finish.failure.or(ignored)) {
                (None, Some(reason)) => bail!(DefaultFails(finish.profile.ending, reason)),
                (Some(choice), Some(reason)) => self.excluded.push(Skipped { what: self.describe(choice), reason }),
                (_, None) => verified.for_each(|case| {
                    times.entry(case.key.bytes).or_default().extend(case.time_ns.map(|time| (way.clone(), time)))
                }),
            }
        }
        Ok(times)
    }
}

fn name_of(way: &Way) -> String {
    way.as_ref().map_or(DEFAULT.into(), Choice::to_string)
}

/// Each winner stays in the search at its own sizes, and at the next on either side.
fn leaders(path: &[(Bytes, Way)]) -> Field {
    let mut field = Field::new();
    for (index, (_, way)) in path.iter().enumerate() {
        let around = &path[index.saturating_sub(1)..path.len().min(index + 2)];
        field.entry(way.clone()).or_default().extend(around.iter().map(|&(size, _)| size));
    }
    field
}
