//! Who goes when. Variants measure the same few cases one after another, so that all meet the machine in one state.

use std::collections::HashMap;

use crate::model::{CaseId, CaseKey, Profile};
use crate::units::Nanos;

/// Long enough that changing turns costs little, and far shorter than the spells in which a machine's speed changes.
const TURN: Nanos = Nanos::from_millis(8);
const CASES_PER_REPEAT: usize = 2;
const MAX_REPEATS: usize = 4;
const UNKNOWN_BATCH: Nanos = Nanos::from_millis(2);

/// One stretch of a round: for each variant, its own ids of the same cases.
pub type Stretch = Vec<Vec<CaseId>>;

/// The stretches of one round over the cases that have not settled.
pub fn round(profiles: &[Profile]) -> Vec<Stretch> {
    // Variants may differ in what they can run, so cases are matched by key.
    let mut positions: HashMap<&CaseKey, usize> = HashMap::new();
    let mut slots: Vec<(Nanos, Vec<Option<CaseId>>)> = Vec::new();
    for (variant, profile) in profiles.iter().enumerate() {
        for (id, case) in profile.cases.iter().enumerate().filter(|(_, case)| !case.settled) {
            let position = *positions.entry(&case.key).or_insert(slots.len());
            if position == slots.len() {
                slots.push((Nanos(0), vec![None; profiles.len()]));
            }
            let (longest, ids) = &mut slots[position];
            *longest = case.rounds.kept().last().map_or(UNKNOWN_BATCH, |round| round.span_ns).max(*longest);
            ids[variant] = Some(id);
        }
    }
    let (mut stretches, mut filled) = (Vec::<Stretch>::new(), TURN);
    for (batch, ids) in slots {
        if filled + batch > TURN {
            stretches.push(vec![Vec::new(); profiles.len()]);
            filled = Nanos(0);
        }
        filled += batch;
        let stretch = stretches.last_mut().expect("the first case starts one");
        stretch.iter_mut().zip(ids).for_each(|(cases, id)| cases.extend(id));
    }
    stretches
}

/// A stretch of many quick cases costs no more than one of a single slow case, and tells more. So it is taken more often.
pub fn repeated(stretches: Vec<Stretch>) -> Vec<Stretch> {
    let times =
        |stretch: &Stretch| stretch.iter().map(Vec::len).max().unwrap_or(0).div_ceil(CASES_PER_REPEAT).min(MAX_REPEATS);
    stretches
        .into_iter()
        .flat_map(|stretch| {
            let times = times(&stretch);
            std::iter::repeat_n(stretch, times)
        })
        .collect()
}

/// The order for the `turn`th time. Over `2 * count` times each variant takes each place equally often, and comes
/// before each other one as often as after it.
pub fn balanced_order(count: usize, turn: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).map(|place| (place + turn / 2) % count).collect();
    if turn % 2 == 1 {
        order.reverse();
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Case;

    #[test]
    fn nobody_is_favoured() {
        for count in 1..6 {
            let orders: Vec<Vec<usize>> = (0..2 * count).map(|turn| balanced_order(count, turn)).collect();
            for (variant, place) in (0..count).flat_map(|variant| (0..count).map(move |place| (variant, place))) {
                assert_eq!(orders.iter().filter(|order| order[place] == variant).count(), 2);
            }
        }
    }

    #[test]
    fn the_same_cases_share_a_stretch_whatever_their_ids() {
        let profile = |sizes: &[u64]| {
            let cases = sizes.iter().map(|&bytes| Case::new(CaseKey::example(bytes), 1).into()).collect();
            Profile { cases, ..Profile::default() }
        };
        let stretches = round(&[profile(&[1, 2, 3, 4, 5]), profile(&[2, 5])]);
        assert_eq!(stretches, [[vec![0, 1, 2, 3], vec![0]], [vec![4], vec![1]]]);
    }
}
