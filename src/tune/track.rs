//! Runs some settings against each other, as variants that take turns.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};

use super::folder::Folder;
use crate::analysis::is_clear;
use crate::launch::{Arena, Contender, Contest, Fault, Launcher, Referee, VariantSpec};
use crate::model::{Case, Check, Ending, JobCall, Length, Plan, Profile, Roots, Severity};
use crate::wire::{LegalCall, RankConfig};

pub const DEFAULT: &str = "default";
/// A heat takes its few rounds however long they last. This only sets how long a quick one goes on.
const HEAT: Duration = Duration::from_secs(10);

/// What the user asked for.
pub struct Request {
    pub plan: Plan,
    pub launcher: Launcher,
    pub config: RankConfig,
    pub folder: Folder,
    /// Of the proof.
    pub launches: Option<u32>,
    pub budget: Duration,
    /// For `--like`.
    pub job: Option<Profile>,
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
pub struct Entrant {
    pub name: String,
    pub variables: Vec<(String, String)>,
    pub plan: Plan,
}

/// How one entrant did.
pub struct Finish {
    pub profile: Profile,
    /// Why it gave wrong results, died, hung or could not start.
    pub failure: Option<String>,
}

impl Finish {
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

/// Where all heats run.
pub struct Track<'a> {
    pub arena: &'a Arena<'a>,
    pub request: &'a Request,
}

impl Track<'_> {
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
    pub fn heat(&self, title: &str, entrants: Vec<Entrant>, referee: Option<Referee>) -> Result<Vec<Finish>> {
        Ok(self.run(title, entrants, Some(1), HEAT, referee)?.1)
    }

    /// One job that makes these calls with these variables.
    pub fn check(&self, legal_calls: Vec<LegalCall>, environment: Vec<(String, String)>) -> Result<Result<(), Fault>> {
        let launcher = self.request.launcher.clone().overlapping();
        let config =
            RankConfig { legal_calls, environment, launcher: launcher.mpirun(), ..self.request.config.clone() };
        self.arena.check(&launcher, config).context(Stopped)
    }

    /// Fresh launches until the verdicts are clear. Also returns all results as one profile.
    pub fn match_of(&self, title: &str, entrants: Vec<Entrant>) -> Result<(Profile, Vec<Finish>)> {
        self.run(title, entrants, self.request.launches, self.request.budget, None)
    }

    fn run(
        &self,
        title: &str,
        entrants: Vec<Entrant>,
        launches: Option<u32>,
        budget: Duration,
        referee: Option<Referee>,
    ) -> Result<(Profile, Vec<Finish>)> {
        let plan = entrants[0].plan.clone();
        let contender = |Entrant { name, variables, plan }| {
            let config = RankConfig {
                plan: Some(plan),
                shared_folder: Some(self.request.folder.scratch.clone()),
                ..self.request.config.clone()
            };
            Contender::new(
                VariantSpec { name, environment: variables, launcher: Vec::new() },
                self.request.launcher.clone().overlapping(),
                &config,
            )
        };
        let contest = Contest {
            contenders: entrants.into_iter().map(contender).collect(),
            plan,
            launches,
            budget,
            is_clear,
            referee,
        };
        let all = self.arena.hold(title, &contest).context(Stopped)?;
        let finish = |contender: &Contender| {
            let profile = contender.shared.read(Profile::clone);
            let cause = profile
                .findings
                .iter()
                .find(|finding| finding.severity == Severity::Error)
                .map(|finding| finding.message.clone());
            let failure =
                contender.is_out().then(|| contender.refusal.take().or(cause).unwrap_or("its job ended early".into()));
            Finish { profile, failure }
        };
        Ok((all, contest.contenders.iter().map(finish).collect()))
    }
}
