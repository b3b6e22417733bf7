//! Comparisons of made-up sweeps.

use super::Sides;
use std::sync::Arc;

use super::Sweep;
use super::comparison::*;
use crate::analysis::examples::{source, steady};
use crate::analysis::panels::panels;
use crate::analysis::{Analysis, ComparisonSet};
use crate::model::Case;
use crate::model::{Batch, CaseKey, ControlReading, Variant};
use crate::units::Nanos;

/// `time` takes the side, the launch and the size's index.
pub fn comparison(launches: usize, time: impl Fn(usize, usize, usize) -> f64) -> Comparison {
    let side = |side: usize| {
        let case = |size: usize| {
            let mut case = Case::new(CaseKey::example(1024 << size), 1);
            for (launch, round) in (0..launches).flat_map(|launch| (0..6).map(move |round| (launch, round))) {
                let jitter = 1.0 + 0.004 * ((launch * 7 + size * 3 + side + round) % 5) as f64;
                let samples = vec![Nanos((1e4 * time(side, launch, size) * jitter) as u64)];
                case.record(Batch::example(samples), launch);
            }
            case
        };
        source(["old", "new"][side], (0..8).map(case))
    };
    let [base, candidate] = [0, 1].map(|index| Sweep {
        label: ["old", "new"][index].into(),
        ..Sweep::of(&panels(&[side(0), side(1)])[0].series[index])
    });
    Comparison::new(base, candidate, 8)
}

fn verdicts(comparison: &Comparison) -> String {
    comparison.results.iter().map(|result| result.verdict.to_string().replace("slower", "L").remove(0)).collect()
}

#[test]
fn quiet_launches_give_plain_verdicts() {
    assert_eq!(verdicts(&comparison(5, |side, _, size| if side == 1 && size == 3 { 1.5 } else { 1.0 })), "sssLssss");
    assert_eq!(verdicts(&comparison(5, |side, _, _| [1.0, 0.8][side])), "ffffffff");
}

#[test]
fn launches_that_swing_decide_nothing() {
    let mood = |side: usize, launch: usize| [1.0, 2.0, 1.1, 1.9, 1.2, 2.1][launch + side];
    let swinging = comparison(5, |side, launch, _| mood(side, launch));
    assert_eq!(verdicts(&swinging), "iiiiiiii");
    assert!(swinging.results.iter().all(|result| result.may_hide(10.0) && !result.is_slower_by(10.0)));
}

#[test]
fn a_gate_below_five_percent_sees_what_it_asks_for() {
    let result = &comparison(5, |side, _, _| [1.0, 1.04][side]).results[0];
    assert!(result.is_slower_by(2.0) && !result.is_slower_by(5.0));
}

/// Variants that took turns for five launches on a machine whose speed swings threefold. `time` takes the variant and the size.
fn variants(count: usize, time: impl Fn(usize, u64) -> f64) -> ComparisonSet {
    let case = |(variant, bytes): (usize, u64)| {
        let mut case = Case::new(CaseKey { variant: Some(format!("v{variant}")), ..CaseKey::example(bytes) }, 1);
        for (launch, pass) in (0..5).flat_map(|launch| (0..6).map(move |pass| (launch, pass))) {
            let machine = 1.0 + ((launch * launch + pass) % 5) as f64 / 2.0;
            let samples =
                vec![Nanos((1e4 * machine * time(variant, bytes)) as u64 + 10 * ((launch + variant) % 3) as u64)];
            case.record(Batch { pass: Some(pass as u32), ..Batch::example(samples) }, 5 * variant + launch);
        }
        case
    };
    let mut run = source("run", (0..count).flat_map(|variant| [8, 16].map(|bytes| (variant, bytes))).map(case));
    Arc::make_mut(&mut run.profile).variants =
        (0..count).map(|index| Variant { name: format!("v{index}"), settings: String::new() }).collect();
    ComparisonSet::of(&Analysis::of(vec![run]), &Sides::Usual).unwrap()
}

#[test]
fn paired_turns_cancel_the_machines_drift() {
    let compared = variants(2, |variant, bytes| if (variant, bytes) == (1, 16) { 1.1 } else { 1.0 });
    assert_eq!(compared.comparisons[0].sentence(), "v0 is 1.10x faster than v1 at 16 B");
}

#[test]
fn a_size_whose_rounds_scatter_is_not_decided_by_a_few_launches_that_agree() {
    let case = |(variant, bytes): (usize, u64)| {
        let mut case = Case::new(CaseKey { variant: Some(format!("v{variant}")), ..CaseKey::example(bytes) }, 1);
        for (launch, pass) in (0..3).flat_map(|launch| (0..5).map(move |pass| (launch, pass))) {
            let time = if (variant, bytes) == (1, 32) { [600, 800, 1100, 1300, 1700][pass] } else { 1000 };
            case.record(Batch { pass: Some(pass as u32), ..Batch::example(vec![Nanos(time)]) }, 3 * variant + launch);
        }
        case
    };
    let found =
        panels(&[source("run", (0..2).flat_map(|variant| [8, 16, 32].map(|bytes| (variant, bytes))).map(case))]);
    assert_eq!(verdicts(&Comparison::new(Sweep::of(&found[0].series[0]), Sweep::of(&found[0].series[1]), 3)), "ssi");
}

#[test]
fn three_variants_are_ranked_with_the_best_at_each_size() {
    let ranking = variants(3, |variant, bytes| [[1.0, 1.0], [0.5, 1.0], [0.8, 1.5]][variant][usize::from(bytes == 16)])
        .rankings
        .remove(0);
    let places: Vec<_> = ranking.places.iter().map(|place| (place.label.as_str(), place.clear_wins)).collect();
    assert_eq!(places, [("v1", 1), ("v0", 0), ("v2", 0)]);
    assert_eq!(ranking.best_by_size.iter().map(|best| best.tied_with.len()).collect::<Vec<_>>(), [0, 1]);
    assert!((ranking.best_by_size[0].gain_over_base - 2.0).abs() < 0.01);
}

/// A call takes 10 us times `time`. `control` gives a launch's handoff and copy in nanoseconds, by side and launch.
fn on_machine(time: impl Fn(usize, usize) -> f64, control: impl Fn(usize, usize) -> [u64; 2]) -> Comparison {
    let Comparison { mut base, mut candidate, .. } = comparison(5, |side, launch, _| time(side, launch));
    for (side, sweep) in [&mut base, &mut candidate].into_iter().enumerate() {
        let reading =
            |[handoff, copy]: [u64; 2]| ControlReading { handoff_ns: Some(Nanos(handoff)), copy_ns: Nanos(copy) };
        sweep.series.controls = (0..5).map(|launch| Some(reading(control(side, launch)))).collect();
    }
    Comparison::new(base, candidate, 8)
}

#[test]
fn a_slower_machine_is_not_blamed_on_the_software() {
    let judged =
        |slowdown: f64| on_machine(|side, _| [1.0, slowdown][side], |side, _| [[2000, 5000], [4000, 5000]][side]);
    assert_eq!([verdicts(&judged(1.8)), verdicts(&judged(3.0))], ["iiiiiiii", "LLLLLLLL"]);
    assert!(judged(1.8).cautions()[0].text.starts_with("The machine itself differed"));
}

#[test]
fn a_slower_copy_excuses_only_the_sizes_that_copy_much() {
    let judged = on_machine(|side, _| [1.0, 1.3][side], |side, _| [[100, 10_000], [100, 20_000]][side]);
    assert_eq!(verdicts(&judged), "LLLLLiii");
}

#[test]
fn launches_that_met_the_machine_in_one_state_are_compared() {
    let is_far = |side: usize, launch: usize| launch < [1, 3][side];
    let judged = |slowdown: f64| {
        on_machine(
            |side, launch| [1.0, slowdown][side] * if is_far(side, launch) { 2.0 } else { 1.0 },
            |side, launch| [if is_far(side, launch) { 5000 } else { 1000 }, 5000],
        )
    };
    assert_eq!([verdicts(&judged(1.0)), verdicts(&judged(1.3))], ["ssssssss", "LLLLLLLL"]);
}

#[test]
fn a_size_that_stays_while_its_neighbours_improve_is_not_slower() {
    assert!(!verdicts(&comparison(5, |side, _, size| if side == 1 && size != 3 { 0.5 } else { 1.0 })).contains('L'));
}

#[test]
fn a_whole_sweep_is_compared_instead_of_a_partial_rerun() {
    let (whole, partial) =
        (steady(CaseKey::example(8), 1000), Case { run: 2, settled: false, ..steady(CaseKey::example(8), 9000) });
    let analysis = Analysis::of(vec![source("old", [whole.clone()]), source("new", [whole, partial])]);
    let compared = ComparisonSet::of(&analysis, &Sides::Usual).unwrap();
    assert_eq!(compared.comparisons[0].results[0].candidate, Nanos(1000));
    assert!(compared.cautions.contains(&"Sweep 2 of new had not finished, so sweep 1 is compared.".into()));
}

#[test]
fn sizes_with_and_without_rounded_blocks_are_compared() {
    let gather =
        |bytes| steady(CaseKey { workload: "all-gather".parse().unwrap(), ranks: 3, ..CaseKey::example(bytes) }, 1000);
    let analysis = Analysis::of(vec![source("old", [24, 1020].map(gather)), source("new", [24, 1008].map(gather))]);
    let compared = ComparisonSet::of(&analysis, &Sides::Usual).unwrap();
    assert_eq!(
        (compared.comparisons[0].results.len(), compared.gaps.iter().any(|gap| gap.contains("lacks"))),
        (2, false)
    );
    assert!(compared.cautions[0].contains("down to 16 bytes"));
}

#[test]
fn a_small_ratio_keeps_two_digits() {
    assert_eq!([166.0, 0.25, 0.00602].map(ratio_text), ["166.00", "0.25", "0.0060"]);
}

#[test]
fn one_launch_says_what_is_not_known() {
    let once = comparison(1, |_, _, _| 1.0);
    assert!(once.cautions()[0].text.contains("how much launches differ is not known"));
    assert!(once.results.iter().all(|result| result.may_hide(10.0)));
}
