//! Runs some settings against each other, as variants that take turns.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};

use super::folder::Folder;
use crate::analysis::is_clear;
use crate::launch::{Fault, Launcher, Pruner, VariantJob, VariantRun, VariantRunner, VariantSpec};
use crate::model::{Case, Check, Ending, JobCall, Length, Plan, Profile, Roots, Severity};
use crate::wire::{LegalCall, RankConfig};

pub const DEFAULT: &str = "default";
/// A trial takes its few rounds however long they last. This only sets how long a quick one goes on.
const TRIAL_LENGTH: Duration = Duration::from_secs(10);

/// The user's own program.
pub trait Program: Send {
    /// Launches it with these variables and without, in turns, as the variants `tuned` and `default`.
    fn compare(&self, variables: &[(String, String)]) -> Result<Profile>;
}

/// What the user asked for.
pub struct Request {
    pub plan: Plan,
    pub launcher: Launcher,
    pub config: RankConfig,
    pub folder: Folder,
    /// Of the proof.
    pub launches: Option<u32>,
    pub budget: Duration,
    /// That of `--like`, or the program's.
    pub job: Option<Profile>,
    pub program: Option<Box<dyn Program>>,
    /// The promise of `--assume-predefined`.
    pub assumes_predefined: bool,
}

/// The user or a signal has ended the tuning.
#[derive(Debug, thiserror::Error)]
#[error("tuning was stopped, and no rules were written")]
pub struct Stopped;

/// The job fails without any rule: how it ended, and why.
#[derive(Debug, thiserror::Error)]
#[error("the job fails before any tuning: {1}")]
pub struct DefaultFails(pub Option<Ending>, pub String);

/// One setting, and what it is to measure.
pub struct Candidate {
    pub name: String,
    pub variables: Vec<(String, String)>,
    pub plan: Plan,
}

/// How one candidate did.
pub struct TrialResult {
    pub profile: Profile,
    /// Why it gave wrong results, died, hung or could not start.
    pub failure: Option<String>,
}

impl TrialResult {
    /// The one that was wrong, or that the job was in when it ended.
    pub fn failed_case(&self) -> Option<&Case> {
        self.profile
            .cases
            .iter()
            .map(AsRef::as_ref)
            .find(|case: &&Case| case.check == Check::Failed)
            .or(self.profile.current())
    }
}

/// Where all trials run.
pub struct Trials<'a> {
    pub runner: &'a VariantRunner<'a>,
    pub request: &'a Request,
}

impl Trials<'_> {
    /// For these calls, in every placement, timing mode and root that the user named.
    pub fn plan_of(&self, calls: BTreeSet<JobCall>) -> Plan {
        let mut plan = self.request.plan.clone();
        plan.workloads = Vec::from_iter(calls.iter().map(|call| call.workload).collect::<BTreeSet<_>>());
        plan.narrow_to(calls);
        plan
    }

    /// The same in only the first of those, so that each size is one case.
    pub fn plain_plan_of(&self, calls: BTreeSet<JobCall>) -> Plan {
        let mut plan = self.plan_of(calls);
        plan.placements.truncate(1);
        plan.timings.truncate(1);
        plan.graph_launches.truncate(1);
        plan.registrations.truncate(1);
        Plan { roots: if plan.roots == Roots::All { Roots::One(0) } else { plan.roots }, length: Length::Once, ..plan }
    }

    /// One launch of each.
    pub fn trial(&self, title: &str, candidates: Vec<Candidate>, pruner: Option<Pruner>) -> Result<Vec<TrialResult>> {
        Ok(self.run(title, candidates, Some(1), TRIAL_LENGTH, pruner)?.1)
    }

    /// One job that makes these calls with these variables.
    pub fn check(&self, legal_calls: Vec<LegalCall>, environment: Vec<(String, String)>) -> Result<Result<(), Fault>> {
        let launcher = self.request.launcher.clone().overlapping();
        let config =
            RankConfig { legal_calls, environment, launcher: launcher.mpirun(), ..self.request.config.clone() };
        self.runner.check(&launcher, config).context(Stopped)
    }

    /// Fresh launches until the verdicts are clear. Also returns all results as one profile.
    pub fn compare(&self, title: &str, candidates: Vec<Candidate>) -> Result<(Profile, Vec<TrialResult>)> {
        self.run(title, candidates, self.request.launches, self.request.budget, None)
    }

    fn run(
        &self,
        title: &str,
        candidates: Vec<Candidate>,
        launches: Option<u32>,
        budget: Duration,
        pruner: Option<Pruner>,
    ) -> Result<(Profile, Vec<TrialResult>)> {
        let plan = candidates[0].plan.clone();
        let variant = |Candidate { name, variables, plan }| {
            let config = RankConfig {
                plan: Some(plan),
                shared_folder: Some(self.request.folder.scratch.clone()),
                ..self.request.config.clone()
            };
            VariantJob::new(
                VariantSpec { name, environment: variables, launcher: Vec::new() },
                self.request.launcher.clone().overlapping(),
                &config,
            )
        };
        let variant_run = VariantRun {
            variants: candidates.into_iter().map(variant).collect(),
            plan,
            launches,
            budget,
            is_clear,
            pruner,
        };
        let all = self.runner.run(title, &variant_run).context(Stopped)?;
        let finish = |variant: &VariantJob| {
            let profile = variant.shared.read(Profile::clone);
            let cause = profile
                .findings
                .iter()
                .find(|finding| finding.severity == Severity::Error)
                .map(|finding| finding.message.clone());
            let failure =
                variant.is_out().then(|| variant.refusal.take().or(cause).unwrap_or("its job ended early".into()));
            TrialResult { profile, failure }
        };
        Ok((all, variant_run.variants.iter().map(finish).collect()))
    }
}
