//! What the shape of a curve gives away.

use super::merged;
use crate::analysis::Series;
use crate::model::{Case, Finding, Kind, Origin, Severity};
use crate::text::{abridged, counted, joined};
use crate::units::{Nanos, three_digits};

/// A dip takes this many times as long as either neighbour allows, even across all three intervals.
const DIP: f64 = 1.5;
/// Healthy libraries dip by two or three times where they switch protocol, so only a deeper dip is a warning.
const DEEP_DIP: f64 = 4.0;
const NOISY_SPREAD: f64 = 0.25;
/// The gain from the next-to-last size to the last.
const STILL_RISING: f64 = 1.15;

/// Fastest and slowest plausible. A log has no interval; a case too short to have one proves nothing.
fn bounds(case: &Case, origin: Origin) -> Option<(Nanos, Nanos)> {
    let logged = case.time_ns.filter(|_| origin == Origin::Import).map(|time| (time, time));
    case.interval_ns.or(logged).filter(|_| case.settled)
}

fn collectives<'a>(series: &'a [&Series]) -> impl Iterator<Item = (Origin, Vec<&'a Case>)> {
    let sweeps = series
        .iter()
        .filter(|series| series.first().key.workload.collective().is_some() && series.first().key.ranks > 1);
    sweeps.map(|series| (series.origin, series.measured().filter(|case| case.key.bytes.0 > 0).collect()))
}

/// What the library chose around a dip, where it says and the choices differ.
fn switch(cases: &[&Case]) -> Option<String> {
    let choices: Vec<&String> = cases.iter().map(|case| case.algorithm.as_ref()).collect::<Option<_>>()?;
    let each = choices.iter().zip(cases).map(|(choice, case)| format!("{choice} at {}", case.key.bytes));
    choices.iter().any(|&choice| choice != choices[0]).then(|| format!(" NCCL chose {}.", joined(each, ", ")))
}

pub fn dips(series: &[&Series]) -> Option<Finding> {
    let dip = |three: &[&Case], origin: Origin| {
        let &[smaller, case, larger] = three else { return None };
        // Each neighbour predicts its own bandwidth.
        let scaled =
            |other: &Case| Some(bounds(other, origin)?.1.0 as f64 * case.key.bytes.0 as f64 / other.key.bytes.0 as f64);
        let depth = bounds(case, origin)?.0.0 as f64 / scaled(smaller)?.max(scaled(larger)?).max(1.0);
        let rates = [smaller.busbw()?, case.busbw()?, larger.busbw()?];
        let message = format!(
            "{} reaches {} busbw, below both {} ({}) and {} ({}).{}",
            case.key.label(),
            rates[1],
            smaller.key.bytes,
            rates[0],
            larger.key.bytes,
            rates[2],
            switch(three).unwrap_or_default()
        );
        let advice = "Move the library's eager limit or force an algorithm, and compare: a dip is usually a switch of protocol or algorithm at a bad point.";
        (depth > DIP).then(|| {
            (
                depth,
                Finding::new(
                    Kind::Dip,
                    if depth > DEEP_DIP { Severity::Warning } else { Severity::Info },
                    message,
                    advice,
                ),
            )
        })
    };
    let mut found: Vec<(f64, Finding)> = collectives(series)
        .flat_map(|(origin, cases)| cases.windows(3).filter_map(|three| dip(three, origin)).collect::<Vec<_>>())
        .collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    merged(found.into_iter().map(|(_, finding)| finding), "size")
}

pub fn noisy(series: &[&Series]) -> Option<Finding> {
    let settled = series.iter().flat_map(|series| series.measured()).filter(|case| case.settled);
    let wide: Vec<(f64, &Case)> =
        settled.filter_map(|case| Some((case.spread().filter(|&spread| spread > NOISY_SPREAD)?, case))).collect();
    let (spread, worst) = wide.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let message = format!(
        "{} stayed wider than ±{:.0}%; the widest is {}, at ±{}%.",
        counted(wide.len(), "interval"),
        100.0 * NOISY_SPREAD,
        worst.key.label(),
        three_digits(100.0 * spread)
    );
    let advice = "Look for other load on these cores and links. Run for longer (--duration, --launches), or hold the size and watch it over time.";
    Some(Finding::new(Kind::Noisy, Severity::Info, message, advice))
}

pub fn launches_disagree(series: &[&Series]) -> Option<Finding> {
    let disagreeing =
        series.iter().flat_map(|series| series.measured()).filter(|case| case.settled && case.launches_disagree());
    let describe = |case: &Case| {
        let times = case.launch_logarithms().into_values().map(|logarithm| Nanos(logarithm.exp().round() as u64));
        let times: Vec<Nanos> = times.collect();
        let message =
            format!("The launches of {} differ too much to give an interval: {}.", case.key.label(), abridged(&times));
        let advice =
            "Record more launches. If they still differ, compare their hosts and findings (L on the dashboard).";
        Finding::new(Kind::Noisy, Severity::Info, message, advice)
    };
    merged(disagreeing.map(describe), "case")
}

pub fn still_rising(series: &[&Series]) -> Option<Finding> {
    let rising = collectives(series).filter_map(|(origin, cases)| {
        let &[.., before, last] = cases.as_slice() else { return None };
        let (low, high) = (last.algbw_at(bounds(last, origin)?.1)?, before.algbw_at(bounds(before, origin)?.0)?);
        let is_peak = cases.iter().all(|case| case.algbw() <= last.algbw());
        let message = format!(
            "{} still gains at its last size, from {} busbw at {} to {} at {}.",
            last.key.curve_label(),
            before.busbw()?,
            before.key.bytes,
            last.busbw()?,
            last.key.bytes
        );
        let advice = "Run to a larger size (-e, in collscope and nccl-tests): the peak shown is not the plateau.";
        (is_peak && low.0 > STILL_RISING * high.0)
            .then(|| Finding::new(Kind::StillRising, Severity::Info, message, advice))
    });
    merged(rising, "curve")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::examples::{source, steady};
    use crate::analysis::panels::panels;
    use crate::model::CaseKey;

    fn kinds(times: [u64; 4]) -> Vec<Kind> {
        let cases = [1000, 2000, 4000, 8000]
            .into_iter()
            .zip(times)
            .map(|(bytes, nanos)| steady(CaseKey::example(bytes), nanos));
        let found = panels(&[source("a", cases)]);
        let series = [&found[0].series[0]];
        [dips(&series), noisy(&series), still_rising(&series)]
            .into_iter()
            .flatten()
            .map(|finding| finding.kind)
            .collect()
    }

    #[test]
    fn a_dip_is_below_both_neighbours_and_a_cliff_is_not_one() {
        assert_eq!(kinds([1000, 4000, 4000, 8000]), [Kind::Dip]);
        assert_eq!(kinds([1000, 2000, 16_000, 32_000]), []);
        assert_eq!(kinds([1000, 1100, 1300, 1700]), [Kind::StillRising]);
    }

    #[test]
    fn rates_are_quoted_as_the_chart_draws_them() {
        let gather = |(bytes, nanos)| {
            steady(CaseKey { workload: "all-gather".parse().unwrap(), ..CaseKey::example(bytes) }, nanos)
        };
        let found = panels(&[source("a", [(1000, 1000), (2000, 4000), (4000, 4000)].map(gather))]);
        let message = dips(&[&found[0].series[0]]).unwrap().message;
        assert!(message.contains("250 MB/s busbw, below both 1000 B (500 MB/s)"), "{message}");
    }

    #[test]
    fn a_dip_names_the_algorithms_around_it() {
        let case = |(bytes, nanos, algorithm): (u64, u64, &str)| Case {
            algorithm: Some(algorithm.into()),
            ..steady(CaseKey::example(bytes), nanos)
        };
        let found =
            panels(&[source("a", [(250, 1000, "TREE LL"), (500, 4000, "RING LL"), (1000, 4000, "RING LL")].map(case))]);
        let message = dips(&[&found[0].series[0]]).unwrap().message;
        assert!(message.ends_with("NCCL chose TREE LL at 250 B, RING LL at 500 B, RING LL at 1000 B."), "{message}");
    }

    #[test]
    fn a_wide_interval_is_noisy() {
        let case = Case { interval_ns: Some((Nanos(500), Nanos(1500))), ..steady(CaseKey::example(8), 1000) };
        assert!(noisy(&[&panels(&[source("a", [case])])[0].series[0]]).unwrap().message.contains("±50.0%"));
    }
}
