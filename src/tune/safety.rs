//! Keeps out the algorithms that break correct programs, by making legal but unusual calls with them.
//!
//! A list of bad algorithms would miss the next release's.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;

use super::curve::Curve;
use super::libraries::Tunable;
use super::rule::{Choice, Rule};
use super::trials::Trials;
use crate::collective::Collective::{self, AllGather, AllReduce, AllToAll, Broadcast, Reduce, ReduceScatter};
use crate::model::Library;
use crate::units::{Bytes, MIB};
use crate::wire::{CallForm, LegalCall};

/// A candidate is tried up to this size, which is several of the largest segments.
const LARGEST_FOR_CANDIDATES: Bytes = Bytes(2 * MIB);
/// The final rules are tried up to this size. A rank needs six times as much memory.
const LARGEST_FOR_RULES: Bytes = Bytes(64 * MIB);
/// Odd, and enough for algorithms that deal a block out to the ranks.
const USUAL_COUNT: usize = 3003;

/// A correct program that some settings break.
#[derive(Clone)]
pub struct Breakage {
    /// `None` where the job did not even start.
    pub call: Option<LegalCall>,
    pub reason: String,
}

/// The checks of one tuning.
pub struct Safety<'a> {
    trials: &'a Trials<'a>,
    /// Whether the library gets a call right without any rule. One that it does not is no rule's fault.
    by_default: RefCell<BTreeMap<(Collective, CallForm), bool>>,
}

impl Breakage {
    /// Whether `--assume-predefined` would excuse it. The calls that it does not excuse are made first.
    pub fn needs_derived_types(&self) -> bool {
        self.call.is_some_and(|call| !call.form.is_predefined())
    }
}

fn count_of(collective: Collective, ranks: usize, bytes: Bytes) -> usize {
    (bytes.0 / 4 / collective.blocks(ranks)) as usize
}

impl<'a> Safety<'a> {
    pub fn new(trials: &'a Trials<'a>) -> Self {
        Self { trials, by_default: RefCell::default() }
    }

    /// Tries a choice as a rule for all sizes.
    pub fn of_choice(&self, library: &dyn Tunable, curve: &Curve, choice: &Choice) -> Result<Option<Breakage>> {
        if curve.backend.library() != Library::Mpi {
            return Ok(None);
        }
        let largest = curve.sizes[curve.sizes.len() - 1].min(LARGEST_FOR_CANDIDATES);
        let large = count_of(curve.collective, curve.ranks, largest).div_ceil(12) * 12;
        let counts = [large, USUAL_COUNT.max(3 * curve.ranks), 3, 1, 0];
        let rule = curve.rule(choice.clone(), Bytes(0), Rule::ENDLESS);
        let mut variables =
            self.trials.request.folder.try_out(|folder| library.settings(&[rule], folder, "A candidate."))?;
        variables.extend(library.search_variables());
        self.check(&counts.map(|count| (curve.collective, curve.ranks, count)), &variables)
    }

    /// Tries the final settings at each rule's ends, at these other rank counts too, and on the collectives without a rule.
    pub fn of_rules(
        &self,
        rules: &[Rule],
        rank_counts: &[usize],
        variables: &[(String, String)],
    ) -> Result<Option<Breakage>> {
        let mut places = Vec::new();
        for rule in rules {
            for &ranks in rank_counts.iter().chain([&rule.ranks]) {
                let count = |bytes: Bytes| count_of(rule.collective, rule.ranks, bytes.min(LARGEST_FOR_RULES));
                let mut counts = vec![count(rule.first), count(rule.first).next_multiple_of(3), 0];
                counts.extend((ranks == rule.ranks).then(|| count(rule.last) / 3 * 3));
                places.extend(counts.into_iter().map(|count| (rule.collective, ranks, count)));
            }
            places.extend(
                [AllGather, AllReduce, AllToAll, Broadcast, Reduce, ReduceScatter].map(|other| (other, rule.ranks, 3)),
            );
        }
        places.sort_unstable();
        places.dedup();
        self.check(&places, variables)
    }

    /// Each place is a collective, a count of ranks and a count of integers.
    fn check(&self, places: &[(Collective, usize, usize)], variables: &[(String, String)]) -> Result<Option<Breakage>> {
        let mut calls = Vec::new();
        for &(collective, ranks, count) in places {
            calls.extend(CallForm::all_of(collective).into_iter().map(|form| LegalCall {
                collective,
                ranks,
                count,
                form,
            }));
        }
        calls.retain(|call| {
            call.is_possible() && (call.form.is_predefined() || !self.trials.request.assumes_predefined)
        });
        calls.sort_by_key(|call| !call.form.is_predefined());
        loop {
            calls.retain(|call| self.by_default.borrow().get(&(call.collective, call.form)) != Some(&false));
            if calls.is_empty() {
                return Ok(None);
            }
            let Err(fault) = self.trials.check(calls.clone(), variables.to_vec())? else { return Ok(None) };
            let Some(call) = fault.call.map(|index| calls[index]) else {
                return Ok(Some(Breakage {
                    call: None,
                    reason: format!("a job does not start with it: {}", fault.what),
                }));
            };
            if self.works_by_default(call)? {
                return Ok(Some(Breakage { call: Some(call), reason: format!("in a legal {call}, {}", fault.what) }));
            }
        }
    }

    fn works_by_default(&self, call: LegalCall) -> Result<bool> {
        if let Some(&works) = self.by_default.borrow().get(&(call.collective, call.form)) {
            return Ok(works);
        }
        // A job that did not start shows nothing, and must not excuse a rule.
        let works = self.trials.check(vec![call], Vec::new())?.map_or_else(|fault| fault.call.is_none(), |()| true);
        self.by_default.borrow_mut().insert((call.collective, call.form), works);
        Ok(works)
    }
}
