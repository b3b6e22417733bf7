//! More than two variants or files on the same curve: their order, and the best one at each size.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::comparison::{Comparison, SizeResult, Verdict};
use super::pairing::{Sweep, sweeps_of_each};
use crate::analysis::Analysis;
use crate::model::CaseKey;
use crate::text::{joined, printable};
use crate::units::{Bytes, Nanos};

/// All that have one curve, over the sizes that they share.
#[derive(Serialize)]
pub struct Ranking {
    pub title: String,
    #[serde(skip)]
    pub curve: CaseKey,
    /// The fastest first.
    pub places: Vec<Place>,
    pub best_by_size: Vec<Best>,
}

/// One variant or file in a ranking.
#[derive(Serialize)]
pub struct Place {
    pub label: String,
    /// Its time over the first place's, as the geometric mean over sizes.
    pub time_ratio: f64,
    /// The sizes at which it is faster than every other, beyond the noise.
    pub clear_wins: usize,
}

/// The fastest at one size.
#[derive(Serialize)]
pub struct Best {
    pub bytes: Bytes,
    pub label: String,
    pub time_ns: Nanos,
    /// The time of the first variant or file over this one's.
    pub gain_over_base: f64,
    /// Those that are not shown to be slower.
    pub tied_with: Vec<String>,
}

impl Ranking {
    /// The curve that a case belongs to, whatever its variant.
    pub fn curve_of(key: &CaseKey) -> CaseKey {
        CaseKey { variant: None, ..key.without_size() }
    }

    fn of(curve: CaseKey, mut all: Vec<Sweep>) -> Option<Self> {
        let sizes: Vec<Bytes> = all[0]
            .cases
            .keys()
            .copied()
            .filter(|size| all.iter().all(|sweep| sweep.cases.contains_key(size)))
            .collect();
        if all.len() < 3 || sizes.is_empty() {
            return None;
        }
        all.iter_mut().for_each(|sweep| sweep.cases.retain(|size, _| sizes.contains(size)));
        let tests = sizes.len() * (all.len() - 1);
        let against_all = |one: usize| -> Vec<Vec<SizeResult>> {
            all.iter().map(|other| Comparison::new(all[one].clone(), other.clone(), tests).results).collect()
        };
        let from_base = against_all(0);
        let (mut from_winners, mut clear_wins, mut best_by_size) = (HashMap::new(), vec![0; all.len()], Vec::new());
        for (index, &bytes) in sizes.iter().enumerate() {
            let ratio = |one: usize| from_base[one][index].ratio;
            let winner = (0..all.len()).min_by(|&a, &b| ratio(a).total_cmp(&ratio(b)))?;
            let results = from_winners.entry(winner).or_insert_with(|| against_all(winner));
            let tied =
                (0..all.len()).filter(|&other| other != winner && results[other][index].verdict != Verdict::Slower);
            let tied_with: Vec<String> = tied.map(|other| all[other].label.clone()).collect();
            clear_wins[winner] += usize::from(tied_with.is_empty());
            let (label, time_ns) = (all[winner].label.clone(), from_base[winner][index].candidate);
            best_by_size.push(Best { bytes, label, time_ns, gain_over_base: 1.0 / ratio(winner), tied_with });
        }
        let mean = |results: &Vec<SizeResult>| {
            (results.iter().map(|result| result.ratio.ln()).sum::<f64>() / sizes.len() as f64).exp()
        };
        let means: Vec<f64> = from_base.iter().map(mean).collect();
        let least = means.iter().copied().fold(f64::INFINITY, f64::min);
        let place = |one: usize| Place {
            label: all[one].label.clone(),
            time_ratio: means[one] / least,
            clear_wins: clear_wins[one],
        };
        let mut places: Vec<Place> = (0..all.len()).map(place).collect();
        places.sort_by(|a, b| a.time_ratio.total_cmp(&b.time_ratio));
        Some(Self { title: printable(&curve.curve_label()), curve, places, best_by_size })
    }
}

pub fn rankings(analysis: &Analysis) -> Vec<Ranking> {
    // Hosts are ranked by their verdicts, and not pair by pair.
    if !analysis.pairs.is_empty() {
        return Vec::new();
    }
    let mut by_curve: BTreeMap<CaseKey, Vec<Sweep>> = BTreeMap::new();
    for (index, (source, sweeps)) in analysis.sources.iter().zip(sweeps_of_each(analysis)).enumerate() {
        for sweep in sweeps {
            let key = &sweep.example().key;
            let file = (analysis.sources.len() > 1).then_some(&source.name);
            let (curve, label) =
                (Ranking::curve_of(key), printable(&joined(file.into_iter().chain(&key.variant), " ")));
            // A log can hold one curve twice, as Allgather and Allgatherv.
            let all = by_curve.entry(curve).or_default();
            if all.iter().rev().take_while(|known| known.series.source == index).all(|known| known.label != label) {
                all.push(Sweep { label, ..sweep });
            }
        }
    }
    by_curve.into_iter().filter_map(|(curve, all)| Ranking::of(curve, all)).collect()
}
