//! Drops the clear losers of a trial, size by size. Most of a search's time would go to slow algorithms at large sizes.

use std::collections::BTreeMap;

use crate::model::{Case, CaseId, Profile};
use crate::units::{Bytes, Nanos};

/// Calls this long vary little, and their time is mostly the bytes'.
const LONG: f64 = 1e6;
/// How many times the leader's time is clearly more, after 1, 2, and 3 or more rounds.
const MARGINS_IF_LONG: [f64; 3] = [1.5, 1.25, 1.15];
const MARGINS_IF_SHORT: [f64; 3] = [4.0, 2.0, 1.5];

/// Noise only adds time, so each is judged by its fastest round.
fn best(case: &Case) -> Option<f64> {
    case.rounds.kept().iter().map(|round| round.median_ns).min().map(|Nanos(time)| time as f64)
}

/// A job's cases are one candidate's or, where they have variants, several candidates'.
pub fn losers(jobs: &[Profile]) -> Vec<(usize, CaseId)> {
    let mut places: BTreeMap<(usize, Option<&String>), Vec<CaseId>> = BTreeMap::new();
    for (job, profile) in jobs.iter().enumerate() {
        profile
            .cases
            .iter()
            .enumerate()
            .for_each(|(id, case)| places.entry((job, case.key.variant.as_ref())).or_default().push(id));
    }
    let places: Vec<(usize, Vec<CaseId>)> = places.into_iter().map(|((job, _), ids)| (job, ids)).collect();
    let candidates: Vec<Vec<&Case>> =
        places.iter().map(|(job, ids)| ids.iter().map(|&id| jobs[*job].cases[id].as_ref()).collect()).collect();
    losing_cases(&candidates)
        .into_iter()
        .map(|(candidate, index)| (places[candidate].0, places[candidate].1[index]))
        .collect()
}

/// Each candidate has one case for each of its sizes, in ascending order.
fn losing_cases(candidates: &[Vec<&Case>]) -> Vec<(usize, usize)> {
    let mut by_size: BTreeMap<Bytes, Vec<(usize, CaseId, f64)>> = BTreeMap::new();
    for (candidate, cases) in candidates.iter().enumerate() {
        for (id, case) in cases.iter().enumerate() {
            by_size.entry(case.key.bytes).or_default().extend(best(case).map(|time| (candidate, id, time)));
        }
    }
    // What the last step up in size added. An algorithm with many hops and little traffic loses now, and wins later.
    let growth = |candidate: usize, id: CaseId, time: f64| {
        let (smaller, case) = (candidates[candidate].get(id.checked_sub(1)?)?, &candidates[candidate][id]);
        Some((time - best(smaller)?) / (case.key.bytes.0 - smaller.key.bytes.0) as f64)
    };
    let mut dropped = Vec::new();
    for field in by_size.values() {
        let Some(&(leader, its_id, lead)) = field.iter().min_by(|a, b| a.2.total_cmp(&b.2)) else { continue };
        let rounds = |candidate: usize, id: CaseId| candidates[candidate][id].rounds.kept().len();
        let margins = if lead >= LONG { MARGINS_IF_LONG } else { MARGINS_IF_SHORT };
        let losing: Vec<_> = field
            .iter()
            .filter(|&&(candidate, id, time)| time > lead * margins[rounds(candidate, id).min(3) - 1])
            .collect();
        for &&(candidate, id, time) in &losing {
            let growths = growth(candidate, id, time).zip(growth(leader, its_id, lead));
            let goes_on = candidates[leader].last().map(|case| case.key.bytes)
                >= candidates[candidate].last().map(|case| case.key.bytes);
            let falls_behind = lead >= LONG
                && goes_on
                && time > MARGINS_IF_LONG[0] * lead
                && growths.is_some_and(|(own, leaders)| own > MARGINS_IF_LONG[0] * leaders);
            dropped.extend(
                (id..if falls_behind { candidates[candidate].len() } else { id + 1 }).map(|id| (candidate, id)),
            );
        }
        dropped.extend((losing.len() + 1 == field.len() && rounds(leader, its_id) > 1).then_some((leader, its_id)));
    }
    dropped.retain(|&(candidate, id)| !candidates[candidate][id].settled);
    dropped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Batch, CaseKey};

    /// At 1, 4 and 16 MB, with one round of so many milliseconds at the first two.
    fn candidate(millis: [u64; 2]) -> Profile {
        let mut cases = [1, 4, 16].map(|size| Case::new(CaseKey::example(size * 1_000_000), 1));
        cases
            .iter_mut()
            .zip(millis)
            .for_each(|(case, time)| case.record(Batch::example(vec![Nanos::from_millis(time)]), 0));
        Profile { cases: cases.map(Into::into).into(), ..Profile::default() }
    }

    #[test]
    fn only_one_that_falls_further_behind_is_spared_the_larger_sizes() {
        let dropped = losers(&[candidate([10, 40]), candidate([11, 44]), candidate([30, 120]), candidate([100, 110])]);
        assert_eq!(dropped, [(2, 0), (3, 0), (2, 1), (2, 2), (3, 1)]);
    }
}
