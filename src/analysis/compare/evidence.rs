//! The ratio of two sweeps at each size, and how sure it is.
//!
//! Launches differ more than the rounds of one launch, so where both sides have several, each launch is one sample.
//! Where the two sides took turns, that sample is the median ratio of their paired rounds, from which the machine's
//! drift has cancelled.

use std::collections::BTreeMap;

use super::Sweep;
use super::machine::{MachineChange, Sample, in_common_state};
use crate::model::{Case, Origin, Round};
use crate::stats::{Difference, MIN_FOR_INTERVAL, median_of};
use crate::units::{Bytes, Nanos};

/// Of any false verdict, over all sizes compared.
const RISK: f64 = 0.05;

/// What a size's interval rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    Launches,
    Rounds,
    None,
}

/// Both sides at one size, before any verdict.
pub struct Estimate {
    pub bytes: Bytes,
    pub base: Nanos,
    pub candidate: Nanos,
    pub ratio: f64,
    pub interval: Option<(f64, f64)>,
    /// The greatest ratio that the evidence leaves open. `None` where it is not known how much launches differ.
    pub worst: Option<f64>,
    pub evidence: Evidence,
    pub machine: Machine,
}

/// How the machine's own changes were dealt with.
#[derive(Clone, Copy)]
pub struct Machine {
    /// Whether some launches were left out, because they met the machine in another state.
    pub has_left_out_launches: bool,
    /// Between those that were compared. The interval includes it.
    pub change: MachineChange,
}

/// Whether both are of one run, and so took turns.
pub fn took_turns(base: &Sweep, candidate: &Sweep) -> bool {
    let (one, other) = (&base.series, &candidate.series);
    one.source == other.source && one.origin == Origin::Run && one.first().run == other.first().run
}

fn launches(sweep: &Sweep, size: Bytes) -> Vec<Sample> {
    let repeats = sweep.cases[&size].iter();
    match sweep.series.origin {
        Origin::Run => repeats
            .flat_map(|case| case.launch_logarithms())
            .map(|(launch, time)| Sample { time, control: sweep.series.controls.get(launch).copied().flatten() })
            .collect(),
        // Each repeat in a log is a launch of its own.
        Origin::Import | Origin::Watch => repeats
            .filter_map(|case| Some(Sample { time: (case.time_ns?.0.max(1) as f64).ln(), control: None }))
            .collect(),
    }
}

/// The logarithms of the times of the launches to compare, for each side.
fn comparable_launches(base: &Sweep, candidate: &Sweep, size: Bytes) -> ([Vec<f64>; 2], Machine) {
    let mut sides = [base, candidate].map(|sweep| launches(sweep, size));
    let mut machine = Machine { has_left_out_launches: false, change: MachineChange::NONE };
    if base.series.source != candidate.series.source {
        let case = &base.cases[&size][0];
        if let Some(alike) = in_common_state(&sides[0], &sides[1], case) {
            machine.has_left_out_launches = alike[0].len() + alike[1].len() < sides[0].len() + sides[1].len();
            sides = alike;
        }
        machine.change = MachineChange::between(&sides[0], &sides[1], case);
    }
    (sides.map(|side| side.iter().map(|sample| sample.time).collect()), machine)
}

/// For each pair of launches, the logarithms of the ratios of the rounds that ran together. A launch that has barely
/// begun is left out.
fn paired_rounds(base: &Case, candidate: &Case) -> Vec<Vec<f64>> {
    let ratios = |(base, candidate): (&[Round], &[Round])| -> Vec<f64> {
        let by_pass: BTreeMap<u32, Nanos> =
            base.iter().filter_map(|round| Some((round.pass?, round.median_ns))).collect();
        let ratio = |round: &Round| Some(round.median_ns.max(Nanos(1)).ratio_to(*by_pass.get(&round.pass?)?).ln());
        candidate.iter().filter_map(ratio).collect()
    };
    let [base, candidate] = [base, candidate].map(|case| case.rounds.kept().chunk_by(|a, b| a.launch == b.launch));
    let mut launches: Vec<Vec<f64>> = base.zip(candidate).map(ratios).filter(|ratios| !ratios.is_empty()).collect();
    let usual = launches.first().map_or(0, Vec::len).min(MIN_FOR_INTERVAL);
    launches.pop_if(|last| 2 * last.len() < usual);
    launches
}

fn difference(
    base: &Sweep,
    candidate: &Sweep,
    size: Bytes,
    [before, after]: [&[f64]; 2],
    machine: Machine,
) -> Option<(Difference, Evidence)> {
    if !took_turns(base, candidate) {
        let between = if machine.has_left_out_launches { Difference::between_few } else { Difference::between };
        return Some((between(before, after)?, Evidence::Launches));
    }
    let of_launches: Vec<f64> = match &paired_rounds(base.cases[&size].last()?, candidate.cases[&size].last()?)[..] {
        // No two rounds are known to have run together.
        [] => before.iter().zip(after).map(|(before, after)| after - before).collect(),
        [rounds] => {
            return Some((
                Difference::of_trimmed_pairs(rounds).filter(|_| rounds.len() >= MIN_FOR_INTERVAL)?,
                Evidence::Rounds,
            ));
        }
        launches => launches.iter().filter_map(|rounds| median_of(rounds.iter().copied())).collect(),
    };
    Some((Difference::of_trimmed_pairs(&of_launches)?, Evidence::Launches))
}

/// The variance that the scatter of paired rounds alone gives a size's ratio. Large sizes scatter far more than the
/// typical one, and a few launches can hide that by agreeing.
fn variance_from_rounds(base: &Sweep, candidate: &Sweep, size: Bytes) -> Option<f64> {
    let cases = base.cases[&size].last().zip(candidate.cases[&size].last()).filter(|_| took_turns(base, candidate))?;
    let launches = paired_rounds(cases.0, cases.1);
    let variances: Vec<f64> =
        launches.iter().filter_map(|rounds| Some(Difference::of_trimmed_pairs(rounds)?.variance)).collect();
    (!variances.is_empty()).then(|| variances.iter().sum::<f64>() / (variances.len() * launches.len()) as f64)
}

/// `tests` counts the sizes of the whole comparison.
pub fn estimates(base: &Sweep, candidate: &Sweep, tests: usize) -> Vec<Estimate> {
    let mut found = Vec::new();
    for bytes in base.sizes_shared_with(candidate) {
        let ([before, after], machine) = comparable_launches(base, candidate, bytes);
        let time = |logarithms: &[f64]| {
            Nanos((logarithms.iter().sum::<f64>() / logarithms.len().max(1) as f64).exp().round() as u64)
        };
        let plain = Estimate {
            bytes,
            base: time(&before),
            candidate: time(&after),
            ratio: time(&after).ratio_to(time(&before)),
            interval: None,
            worst: None,
            evidence: Evidence::None,
            machine,
        };
        found.push((plain, difference(base, candidate, bytes, [&before, &after], machine)));
    }
    let usual_variance =
        median_of(found.iter().filter_map(|(_, found)| Some(found.as_ref()?.0.variance))).unwrap_or_default();

    let estimate = |(plain, difference): (Estimate, Option<(Difference, Evidence)>)| {
        let (bytes, change) = (plain.bytes, plain.machine.change);
        if let Some((difference, evidence)) = difference {
            let expected = variance_from_rounds(base, candidate, bytes).unwrap_or_default().max(usual_variance);
            let interval = |risk: f64| {
                let (low, high) = difference.moderated(expected).interval(risk);
                change.widen((low.exp(), high.exp()))
            };
            return Estimate {
                ratio: difference.mean.exp(),
                interval: Some(interval(RISK / tests.max(1) as f64)),
                // A gate passes only if every size does, so one-sided tests need no correction for their number.
                worst: Some(interval(2.0 * RISK).1),
                evidence,
                ..plain
            };
        }
        let own_interval = |sweep: &Sweep| sweep.cases[&bytes].last()?.interval_ns;
        let Some(((base_low, base_high), (low, high))) = own_interval(base).zip(own_interval(candidate)) else {
            return plain;
        };
        Estimate {
            interval: Some(change.widen((low.ratio_to(base_high), high.ratio_to(base_low)))),
            evidence: Evidence::Rounds,
            ..plain
        }
    };
    found.into_iter().map(estimate).collect()
}
