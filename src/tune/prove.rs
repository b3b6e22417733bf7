//! Runs the written files against the default in fresh launches, and keeps only what holds up.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};

use super::curve::Curve;
use super::libraries::{Settings, Tunable};
use super::rule::Rule;
use super::safety::Safety;
use super::search::Forgone;
use super::trials::{Candidate, DEFAULT, DefaultFails, Trials};
use crate::analysis::{Analysis, ComparisonSet, Sides, SizeResult, Source, Verdict};
use crate::model::{CaseKey, Groups, Job, JobCall, Library, Profile, Skipped, Workload};
use crate::units::Bytes;

/// No size that a rule covers may take more than this many times the default's time.
const TOLERATED: f64 = 1.05;

/// Outside the rules both sides run the same code, and two jobs can differ by some percent even so.
const CLEAR_LOSS: f64 = 1.25;

/// Those that this job has the ranks for.
fn other_rank_counts(ruled: usize, job_ranks: usize) -> BTreeSet<usize> {
    [2, ruled - 1, job_ranks].into_iter().filter(|&ranks| ranks >= 2 && ranks != ruled).collect()
}

/// One curve, and what has been decided for it.
pub struct Tuned<'a> {
    pub library: &'a dyn Tunable,
    pub curve: Curve,
    pub rules: Vec<Rule>,
    pub forgone: Option<Forgone>,
    /// The proof's results, of all the curve's kinds of call.
    pub results: BTreeMap<Bytes, Vec<(CaseKey, SizeResult)>>,
}

impl Tuned<'_> {
    fn rules_cover(&self, key: &CaseKey, size: Bytes) -> bool {
        self.has_collective_of(key) && key.ranks == self.curve.ranks && self.rules.iter().any(|rule| rule.covers(size))
    }

    fn has_collective_of(&self, key: &CaseKey) -> bool {
        key.backend == self.curve.backend && key.workload == Workload::Collective(self.curve.collective)
    }

    /// What the rules should leave alone: a small size, those just beyond each rule, and other rank counts.
    fn calls_outside(&self, job_ranks: usize) -> Vec<JobCall> {
        let (curve, kind) = (&self.curve, self.curve.kinds[0]);
        let ends = self.rules.iter().map(|rule| (rule.first, rule.last));
        let beyond = ends.clone().flat_map(|(first, last)| [first.0 / 2, last.0 + last.0 / 4]);
        let sizes = beyond.chain([8 * curve.collective.blocks(curve.ranks)]).filter_map(|size| curve.fit(Bytes(size)));
        let is_outside = |size: &Bytes| self.rules.iter().all(|rule| !rule.covers(*size));
        let mut calls: Vec<JobCall> = sizes.filter(is_outside).map(|bytes| JobCall { bytes, ..kind }).collect();
        for ranks in other_rank_counts(curve.ranks, job_ranks) {
            // Libraries go by one rank's block.
            let blocks = |ranks| curve.collective.blocks(ranks);
            let scaled = |size: Bytes| Some(Bytes(curve.fit(size)?.0 / blocks(curve.ranks) * blocks(ranks)));
            let sizes = ends.clone().flat_map(|(first, last)| [first, last]).filter_map(scaled);
            calls.extend(sizes.map(|bytes| JobCall { groups: Groups::Scale, ranks: Some(ranks), bytes, ..kind }));
        }
        calls
    }

    /// Why the rules must go, if this result from outside them is worse with them.
    fn harm(&self, key: &CaseKey, result: &SizeResult) -> Option<String> {
        if self.rules.is_empty() || !self.has_collective_of(key) {
            return None;
        }
        // Where the library applies a rule all the same, it must be shown harmless. Elsewhere only a clear loss counts.
        let is_harmed = if key.ranks != self.curve.ranks && !self.library.has_rules_by_ranks() {
            result.ratio > TOLERATED
        } else {
            result.verdict == Verdict::Slower && result.ratio > CLEAR_LOSS
        };
        let (size, ranks, ratio) = (result.bytes, key.ranks, result.ratio);
        is_harmed.then(|| format!("outside the rules, {size} on {ranks} ranks took {ratio:.2} times as long"))
    }

    /// Each rule's ends, the sizes that were asked for, and one between any two that were searched.
    fn sizes_to_prove(&self) -> BTreeSet<Bytes> {
        let curve = &self.curve;
        let between = curve.searched.windows(2).flat_map(|pair| curve.between(pair[0], pair[1], 2));
        let ends = self.rules.iter().flat_map(|rule| [rule.first, rule.last]).filter_map(|size| curve.fit(size));
        let is_covered = |size: &Bytes| self.rules.iter().any(|rule| rule.covers(*size));
        let mut sizes: BTreeSet<Bytes> = curve.sizes.iter().copied().filter(is_covered).collect();
        for size in ends.chain(between).filter(is_covered) {
            let has_neighbour = sizes.range(Bytes(size.0 - size.0 / 16)..=Bytes(size.0 + size.0 / 16)).next().is_some();
            sizes.extend((!has_neighbour).then_some(size));
        }
        sizes
    }

    /// What is left of a rule: it is cut at each size that is slower, and each piece ends at sizes that clearly gain.
    fn held_up(&self, rule: &Rule) -> Vec<Rule> {
        let tested: Vec<(Bytes, &Vec<(CaseKey, SizeResult)>)> =
            self.results.iter().filter(|(size, _)| rule.covers(**size)).map(|(size, all)| (*size, all)).collect();
        let is_slower =
            |(_, all): &(Bytes, &Vec<(CaseKey, SizeResult)>)| all.iter().any(|(_, result)| result.ratio > TOLERATED);
        let gains = |(_, all): &&(Bytes, &Vec<(CaseKey, SizeResult)>)| {
            all.iter().any(|(_, result)| result.verdict == Verdict::Faster)
        };
        let piece = |piece: &[(Bytes, &Vec<(CaseKey, SizeResult)>)]| {
            let (first, last) = (piece.iter().find(gains)?.0, piece.iter().rfind(gains)?.0);
            let first = if first == tested[0].0 { rule.first } else { first };
            Some(Rule {
                first,
                last: if last == tested[tested.len() - 1].0 { rule.last } else { last },
                ..rule.clone()
            })
        };
        tested.split(is_slower).filter_map(piece).collect()
    }
}

/// All libraries' files and variables. `purpose` is given a library's name.
pub fn settings(all: &[Tuned], folder: &Path, purpose: &dyn Fn(&str) -> String) -> Settings {
    let mut settings = Settings::default();
    for curves in all.chunk_by(|a, b| a.library.name() == b.library.name()) {
        let rules: Vec<Rule> = curves.iter().flat_map(|tuned| &tuned.rules).cloned().collect();
        if !rules.is_empty() {
            let mut own = curves[0].library.settings(&rules, folder, &purpose(curves[0].library.name()));
            curves[0].library.guard(&rules, folder, &mut own);
            settings.files.extend(own.files);
            settings.variables.extend(own.variables);
            settings.cautions.extend(own.cautions);
        }
    }
    settings
}

pub fn remove_rules(tuned: &mut Tuned, reason: &str, removed: &mut Vec<Skipped>) {
    for rule in std::mem::take(&mut tuned.rules) {
        removed.push(removal(tuned, &rule, reason));
    }
}

fn removal(tuned: &Tuned, rule: &Rule, reason: &str) -> Skipped {
    Skipped {
        what: format!("{}, {} for {}", tuned.curve.name(), rule.choice, rule.sizes_text()),
        reason: reason.into(),
    }
}

/// Removes the rules of the curves that `is_suspect` picks, or all if none of those has any.
fn remove_suspects(all: &mut [Tuned], is_suspect: impl Fn(&Tuned) -> bool, reason: &str, removed: &mut Vec<Skipped>) {
    let has_suspect = all.iter().any(|tuned| is_suspect(tuned) && !tuned.rules.is_empty());
    for tuned in all.iter_mut().filter(|tuned| !has_suspect || is_suspect(tuned)) {
        remove_rules(tuned, reason, removed);
    }
}

/// Returns the proof's profile, unless there was nothing to prove.
pub fn prove(
    trials: &Trials,
    safety: &Safety,
    job: &Job,
    all: &mut [Tuned],
    removed: &mut Vec<Skipped>,
) -> Result<Option<Profile>> {
    let job_ranks = job.ranks.len();
    let mut has_repeated = false;
    while all.iter().any(|tuned| !tuned.rules.is_empty()) {
        let variables = trials.request.folder.try_out(|folder| settings(all, folder, &|_| "To be proved.".into()))?;
        let of_mpi = all.iter().filter(|tuned| tuned.curve.backend.library() == Library::Mpi);
        let rules: Vec<Rule> = of_mpi.flat_map(|tuned| tuned.rules.clone()).collect();
        let rank_counts: BTreeSet<usize> =
            rules.iter().flat_map(|rule| other_rank_counts(rule.ranks, job_ranks)).collect();
        trials.runner.notify("making unusual calls with the rules".into());
        if let Some(breakage) = safety.of_rules(&rules, &Vec::from_iter(rank_counts), &variables)? {
            let is_suspect = |tuned: &Tuned| {
                tuned.curve.backend.library() == Library::Mpi
                    && breakage.call.is_none_or(|call| call.collective == tuned.curve.collective)
            };
            remove_suspects(all, is_suspect, &breakage.reason, removed);
            continue;
        }
        let mut calls = BTreeSet::new();
        for tuned in all.iter().filter(|tuned| !tuned.rules.is_empty()) {
            for bytes in tuned.sizes_to_prove() {
                calls.extend(tuned.curve.kinds.iter().map(|&kind| JobCall { bytes, ..kind }));
            }
            calls.extend(tuned.calls_outside(job_ranks));
        }
        let plan = trials.plan_of(calls);
        let candidate = |(name, variables): (&str, _)| Candidate { name: name.into(), variables, plan: plan.clone() };
        let (profile, finishes) = trials.compare(
            "proving the rules in fresh launches",
            [(DEFAULT, Vec::new()), ("tuned", variables)].map(candidate).into(),
        )?;
        if let Some(reason) = &finishes[0].failure {
            bail!(DefaultFails(finishes[0].profile.ending, reason.clone()));
        }
        if let Some(reason) = &finishes[1].failure {
            let case = finishes[1].failed_case();
            remove_suspects(all, |tuned| case.is_some_and(|case| tuned.has_collective_of(&case.key)), reason, removed);
            continue;
        }
        let results = results_of(&profile)?;
        // Of the many results outside the rules, one may look worse by chance. A real loss shows again.
        let is_harmed = |(key, result): &(CaseKey, SizeResult)| {
            !all.iter().any(|tuned| tuned.rules_cover(key, result.bytes))
                && all.iter().any(|tuned| tuned.harm(key, result).is_some())
        };
        if !has_repeated && results.iter().any(is_harmed) {
            has_repeated = true;
            continue;
        }
        judge(results, all, removed);
        return Ok(Some(profile));
    }
    Ok(None)
}

fn results_of(proof: &Profile) -> Result<Vec<(CaseKey, SizeResult)>> {
    let analysis = Analysis::of(vec![Source::saved(String::new(), proof.clone().into())]);
    let mut results = Vec::new();
    for comparison in ComparisonSet::of(&analysis, &Sides::Usual).map_err(anyhow::Error::msg)?.comparisons {
        let key = comparison.base.example().key.clone();
        results.extend(comparison.results.into_iter().map(|result| (key.clone(), result)));
    }
    Ok(results)
}

/// Keeps what the proof's results bear out.
fn judge(results: Vec<(CaseKey, SizeResult)>, all: &mut [Tuned], removed: &mut Vec<Skipped>) {
    for (key, result) in results {
        if let Some(tuned) = all.iter_mut().find(|tuned| tuned.rules_cover(&key, result.bytes)) {
            tuned.results.entry(result.bytes).or_default().push((key, result));
            continue;
        }
        for tuned in &mut *all {
            if let Some(reason) = tuned.harm(&key, &result) {
                remove_rules(tuned, &reason, removed);
            }
        }
    }
    for tuned in all {
        for rule in std::mem::take(&mut tuned.rules) {
            let left = tuned.held_up(&rule);
            if left.is_empty() {
                removed.push(removal(tuned, &rule, "its gain did not hold up in fresh launches"));
            }
            tuned.rules.extend(left);
        }
    }
}
