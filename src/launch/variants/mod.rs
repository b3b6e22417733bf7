//! A run of several variants. Each is a job of its own. All stay alive and take short turns, and the whole set is
//! launched again until the verdicts are clear or the time is spent.

mod no_effect;
mod schedule;
mod set;
mod spec;
mod stage;
mod variant_job;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use schedule::balanced_order;
pub use set::Pruner;
pub use spec::VariantSpec;
pub use variant_job::VariantJob;

use super::collector::Collector;
use crate::model::{Activity, Ending, Length, Plan, Profile};
use crate::text::joined;
use set::Set;
use stage::Stage;

/// More sleeping jobs than this would disturb the one that runs.
const MAX_ALIVE: usize = 8;
/// Fewer launches say too little about how launches differ.
const MIN_LAUNCHES: usize = 3;
/// A comparison that looks clear sooner may do so by luck.
const LAUNCHES_BEFORE_STOPPING_EARLY: usize = 5;
const MAX_LAUNCHES: usize = 40;

/// A run of variants, and when it is to stop.
pub struct VariantRun {
    pub variants: Vec<VariantJob>,
    pub plan: Plan,
    /// The user's `--launches`.
    pub launches: Option<u32>,
    pub budget: Duration,
    /// Whether more launches would change no verdict.
    pub is_clear: fn(Profile) -> bool,
    pub pruner: Option<Pruner>,
}

impl VariantRun {
    /// The error names the variants that could not run.
    pub fn run(&self, collector: &Collector) -> Result<(), String> {
        let (length, may_stop_early) = match self.plan.length {
            Length::DurationNs(length) => (Duration::from_nanos(length.0), false),
            _ => (self.budget, true),
        };
        let stage = Stage::new(collector, &self.variants, length);
        collector.shared.change(|profile| {
            profile.variants = self.variants.iter().map(|variant| variant.spec.record()).collect();
            // The progress bar goes by this length.
            profile.plan = Some(Plan { length: Length::DurationNs(length.into()), ..self.plan.clone() });
        });
        let (mut alternated_because, mut trial) = (self.known_obstacle(), None);
        if alternated_because.is_none() {
            (alternated_because, trial) = self.try_together(&stage);
        }
        collector.shared.change(|profile| profile.alternated_because.clone_from(&alternated_because));

        for launch in 0..self.launches.map_or(MAX_LAUNCHES, |launches| launches as usize) {
            let (began, alive) = (Instant::now(), self.alive());
            if (alive.is_empty() && trial.is_none()) || stage.is_stopped() {
                break;
            }
            if alternated_because.is_some() {
                for place in balanced_order(alive.len(), launch) {
                    Set::start(&stage, &[alive[place]], launch, None).measure(&self.plan, launch, self.pruner);
                }
            } else {
                trial.take().unwrap_or_else(|| Set::start(&stage, &alive, launch, None)).measure(
                    &self.plan,
                    launch,
                    self.pruner,
                );
            }
            if launch == 0 {
                self.check_settings();
            }
            stage.publish();
            let is_clear = || {
                may_stop_early
                    && launch + 1 >= LAUNCHES_BEFORE_STOPPING_EARLY
                    && (self.is_clear)(collector.shared.read(Profile::clone))
            };
            let is_spent = launch + 1 >= MIN_LAUNCHES && stage.elapsed() + began.elapsed() > length;
            let has_cases = collector.shared.read(|profile| !profile.cases.is_empty());
            if self.launches.is_none() && (!has_cases || is_spent || is_clear()) {
                break;
            }
        }
        if let Some(trial) = trial {
            trial.end();
        }
        self.conclude(&stage)
    }

    fn alive(&self) -> Vec<&VariantJob> {
        self.variants.iter().filter(|variant| !variant.is_out()).collect()
    }

    fn known_obstacle(&self) -> Option<String> {
        if self.variants.len() > MAX_ALIVE {
            return Some(format!("there are more than {MAX_ALIVE} of them"));
        }
        let would_queue = self.variants.iter().any(|variant| variant.launcher.is_srun())
            && std::env::var_os("SLURM_JOB_ID").is_none();
        (would_queue && self.variants.len() > 1)
            .then(|| "each srun outside an allocation gets nodes of its own: run inside salloc or sbatch".into())
    }

    /// Starts all variants side by side. If that works, returns them. If one fails there but starts alone, returns why
    /// they must alternate. One that fails alone too is out.
    fn try_together<'a>(&'a self, stage: &'a Stage) -> (Option<String>, Option<Set<'a>>) {
        let set = Set::start(stage, &self.alive(), 0, Some(set::JOINING_TOGETHER));
        let troubled = set.troubled();
        if troubled.is_empty() || self.variants.len() == 1 || stage.is_stopped() {
            return (None, Some(set));
        }
        set.end();
        self.variants.iter().for_each(VariantJob::start_over);
        let mut obstacle = None;
        for (variant, trouble) in troubled {
            let alone = Set::start(stage, &[variant], 0, None);
            let (works, is_up) = (alone.troubled().is_empty(), alone.are_all_up());
            alone.end();
            if works {
                obstacle = Some(format!(
                    "{} cannot run beside the others: {}",
                    variant.spec.name,
                    trouble.trim_end_matches('.')
                ));
            }
            if is_up && !stage.is_stopped() {
                variant.start_over();
            }
        }
        (obstacle, None)
    }

    fn check_settings(&self) {
        for variant in &self.variants {
            let findings = no_effect::check(&variant.spec, &variant.shared.read(Profile::clone));
            variant.shared.change(|profile| profile.findings.extend(findings));
        }
    }

    fn conclude(&self, stage: &Stage) -> Result<(), String> {
        for variant in self.alive().into_iter().filter(|_| !stage.is_stopped()) {
            variant
                .shared
                .change(|profile| profile.cases.iter_mut().for_each(|case| Arc::make_mut(case).settled = true));
        }
        stage.publish();
        let refusals =
            self.variants.iter().filter_map(|variant| Some((&variant.spec.name, variant.refusal.borrow().clone()?)));
        let refusals: Vec<(&String, String)> = refusals.collect();
        let has_nothing = refusals.len() == self.variants.len() && stage.collector.shared.read(Profile::is_empty);
        stage.collector.shared.change(|profile| {
            if has_nothing {
                profile.findings.clear();
            }
            (profile.plan, profile.activity) = (Some(self.plan.clone()), Activity::Idle);
            let own = variant_job::ending(&self.variants);
            profile.ending = Some(stage.stopped_by().filter(|_| own == Ending::Completed).unwrap_or(own));
        });
        match &refusals[..] {
            [] => Ok(()),
            [(_, first), ..] if has_nothing && refusals.iter().all(|(_, reason)| reason == first) => Err(first.clone()),
            _ => Err(joined(refusals.iter().map(|(name, reason)| format!("variant {name}: {reason}")), "\n")),
        }
    }
}
