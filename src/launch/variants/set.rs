//! One launch of each of some variants, alive at the same time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::schedule::{self, balanced_order};
use super::stage::Stage;
use super::variant_job::VariantJob;
use crate::launch::running::Running;
use crate::model::{CaseId, Plan, Profile, Turn, Workload};

/// Once one job has joined, another that takes this much longer is probably waiting for the first to end.
pub const JOINING_TOGETHER: Duration = Duration::from_secs(30);
/// Launches differ more than paired rounds do, so many short launches tell more than a few long ones.
const USUAL_ROUNDS: usize = 4;
const MIN_ROUNDS: usize = 3;
/// A long run is spread over about this many launches.
const LAUNCHES_IN_A_LONG_RUN: u32 = 35;

/// Given each variant's results so far, it names the variants and cases that need no more turns.
pub type Pruner = fn(&[Profile]) -> Vec<(usize, CaseId)>;

/// The jobs, in the order of their variants.
pub struct Set<'a> {
    stage: &'a Stage<'a>,
    members: Vec<&'a VariantJob>,
    running: Vec<Running<'a>>,
}

fn has_come_to_rest(running: &Running) -> bool {
    running.tracker.is_asleep() || running.is_over()
}

impl<'a> Set<'a> {
    /// Starts the jobs and has each allocate its buffers. Links are measured in the first launch only.
    pub fn start(stage: &'a Stage, members: &[&'a VariantJob], launch: usize, patience: Option<Duration>) -> Self {
        let start = |variant: &&'a VariantJob| {
            let mut config = variant.config.clone();
            if let Some(plan) = config.plan.as_mut().filter(|plan| launch > 0 && plan.workloads.len() > 1) {
                plan.workloads.retain(|&workload| workload != Workload::Links);
            }
            stage.collector.start(&variant.launcher, config, &variant.shared, false)
        };
        let members: Vec<&VariantJob> = members.iter().copied().filter(|_| !stage.is_stopped()).collect();
        let mut set = Self { stage, running: members.iter().map(start).collect(), members };
        let mut first_joined = None;
        stage.wait(&mut set.running, |running| {
            if running.iter().any(|one| one.tracker.is_asleep()) {
                first_joined.get_or_insert_with(Instant::now);
            }
            let is_overdue = first_joined.zip(patience).is_some_and(|(joined, patience)| joined.elapsed() > patience);
            is_overdue || running.iter().all(has_come_to_rest)
        });
        for index in 0..set.members.len() {
            // Those before it have taken their shares already.
            set.give(index, Turn::Allocate { sharers: (set.members.len() - index) as u32 });
        }
        set
    }

    pub fn are_all_up(&self) -> bool {
        self.running.iter().all(|one| one.tracker.is_asleep())
    }

    /// The variants that are not up, or lack their GPUs, each with the reason.
    pub fn troubled(&self) -> Vec<(&'a VariantJob, String)> {
        let trouble = |(&variant, running): (&&'a VariantJob, &Running)| {
            let of_profile = variant.shared.read(|profile| {
                let finding = profile.findings.first().map(|finding| finding.message.clone());
                finding.or_else(|| profile.latest().job.ranks.iter().find_map(|rank| rank.gpu_error.clone()))
            });
            let is_late = (!running.tracker.is_asleep()).then(|| "its job did not start while theirs ran".into());
            Some((variant, running.tracker.refusal.clone().or(of_profile).or(is_late)?))
        };
        self.members.iter().zip(&self.running).filter_map(trouble).collect()
    }

    /// Returns when the job sleeps again. One that has failed is waited for until it is gone, as its ranks may spin.
    fn give(&mut self, index: usize, turn: Turn) {
        self.stage.sit_out_pause(&mut self.running);
        if self.running[index].tracker.is_asleep() && !self.stage.is_stopped() {
            self.running[index].tracker.give(turn);
            self.stage.wait(&mut self.running, |running| has_come_to_rest(&running[index]));
        }
    }

    /// An empty one for a job that has failed.
    fn profiles(&self) -> Vec<Profile> {
        let own = |(variant, running): (&&VariantJob, &Running)| {
            if running.tracker.is_asleep() { variant.shared.read(Profile::clone) } else { Profile::default() }
        };
        self.members.iter().zip(&self.running).map(own).collect()
    }

    /// Gives out the turns of one launch, and ends it.
    pub fn measure(mut self, plan: &Plan, launch: usize, pruner: Option<Pruner>) {
        let began = Instant::now();
        for round in 0.. {
            let stretches = schedule::round(&self.profiles());
            let is_enough = match began.elapsed() {
                _ if plan.calls.is_some() => false,
                spent if spent > self.stage.length / 4 => round >= MIN_ROUNDS,
                spent => round >= USUAL_ROUNDS && spent > self.stage.length / LAUNCHES_IN_A_LONG_RUN,
            };
            if stretches.is_empty() || is_enough || self.stage.is_stopped() {
                break;
            }
            let stretches = if plan.calls.is_some() { stretches } else { schedule::repeated(stretches) };
            for (number, mut stretch) in stretches.into_iter().enumerate() {
                for index in balanced_order(self.members.len(), launch + round + number) {
                    let mut cases = std::mem::take(&mut stretch[index]);
                    self.members[index].shared.read(|profile| cases.retain(|&case| !profile.cases[case].settled));
                    if !cases.is_empty() {
                        self.give(index, Turn::Cases(cases));
                    }
                }
                for (index, case) in pruner.into_iter().flat_map(|pruner| pruner(&self.profiles())) {
                    self.members[index].shared.change(|profile| Arc::make_mut(&mut profile.cases[case]).settled = true);
                }
            }
        }
        for index in 0..self.members.len() {
            if self.members[index].shared.read(|profile| !profile.latest().links.is_empty()) {
                self.give(index, Turn::Links);
            }
        }
        self.end();
    }

    pub fn end(mut self) {
        self.running.iter_mut().for_each(|one| one.tracker.dismiss());
        self.stage.wait(&mut self.running, |running| running.iter().all(Running::is_over));
        for (variant, running) in self.members.iter().zip(&mut self.running) {
            variant.refusal.replace(running.tracker.refusal.take());
        }
    }
}
