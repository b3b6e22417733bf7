//! A long launch over time: when its times shifted, and what its links measured meanwhile.

use std::collections::BTreeMap;

use crate::model::{Case, Direction, Launch, Length, Ports, Profile, Round};
use crate::stats::{median, median_of};
use crate::units::{Bandwidth, Nanos};

/// On each side of a shift.
const MIN_ROUNDS: usize = 2;

/// The moment from which one case's time was different.
#[derive(Clone, Copy)]
pub struct Shift {
    /// The last round of the old level, and the first of the new.
    pub between: (Nanos, Nanos),
    pub before: Nanos,
    pub after: Nanos,
    /// The rounds on its shorter side.
    pub rounds: usize,
    /// Whether nine in ten rounds on each side are beyond nine in ten on the other.
    pub is_sharp: bool,
}

/// What the timeline of one launch draws.
pub struct Timeline<'a> {
    /// The largest collective, which a slow link shows in most.
    pub case: Option<&'a Case>,
    rounds: Vec<Round>,
    /// By host: at each measuring of the links, the rate of its slowest rail and direction.
    link_rates: BTreeMap<usize, Vec<(Nanos, Bandwidth)>>,
}

impl<'a> Timeline<'a> {
    /// `None` for a single sweep, whose rounds are too few and too close together.
    pub fn of(profile: &'a Profile, index: usize) -> Option<Self> {
        profile.plan.as_ref().filter(|plan| plan.length != Length::Once && profile.variants.is_empty())?;
        let rounds_of = |case: &Case| -> Vec<Round> {
            case.rounds.kept().iter().copied().filter(|round| round.launch == index).collect()
        };
        let collectives =
            profile.cases.iter().filter(|case| case.key.workload.collective().is_some() && case.time_ns.is_some());
        let case = collectives.rev().max_by_key(|case| (case.run, case.key.bytes)).map(AsRef::as_ref);
        Some(Self {
            case,
            rounds: case.map(rounds_of).unwrap_or_default(),
            link_rates: link_rates(profile.launch(index)),
        })
    }

    /// Seconds into the run, and nanoseconds a call.
    pub fn times(&self) -> Vec<(f64, f64)> {
        self.rounds.iter().map(|round| (round.at_ns.0 as f64 / 1e9, round.median_ns.0 as f64)).collect()
    }

    /// The hosts whose links fell lowest, each with its seconds into the run and its GB/s.
    pub fn slowest_hosts(&self, most: usize) -> Vec<(usize, Vec<(f64, f64)>)> {
        let points =
            |rates: &[(Nanos, Bandwidth)]| rates.iter().map(|(at, rate)| (at.0 as f64 / 1e9, rate.0)).collect();
        let mut hosts: Vec<(usize, Vec<(f64, f64)>)> =
            self.link_rates.iter().map(|(&host, rates)| (host, points(rates))).collect();
        let lowest = |points: &[(f64, f64)]| points.iter().map(|&(_, rate)| rate).fold(f64::MAX, f64::min);
        hosts.sort_by(|a, b| lowest(&a.1).total_cmp(&lowest(&b.1)));
        hosts.truncate(most);
        hosts
    }

    /// The split of the rounds in this span that leaves the least spread on its two sides.
    pub fn shift(&self, span: std::ops::Range<Nanos>) -> Option<Shift> {
        let logarithm = |round: &Round| (round.median_ns.0.max(1) as f64).ln();
        let spread = |side: &[Round]| {
            let middle = median_of(side.iter().map(logarithm)).unwrap_or_default();
            side.iter().map(|round| (logarithm(round) - middle).abs()).sum::<f64>()
        };
        let rounds: Vec<Round> = self.rounds.iter().copied().filter(|round| span.contains(&round.at_ns)).collect();
        let splits = (MIN_ROUNDS..=rounds.len().checked_sub(MIN_ROUNDS)?)
            .map(|at| (spread(&rounds[..at]) + spread(&rounds[at..]), at));
        let (early, late) = rounds.split_at(splits.min_by(|a, b| a.0.total_cmp(&b.0))?.1);
        let deciles = |side: &[Round]| {
            let mut times: Vec<Nanos> = side.iter().map(|round| round.median_ns).collect();
            times.sort_unstable();
            (times[times.len() / 10], times[times.len() - 1 - times.len() / 10])
        };
        let ((early_low, early_high), (late_low, late_high)) = (deciles(early), deciles(late));
        Some(Shift {
            between: (early[early.len() - 1].at_ns, late[0].at_ns + late[0].span_ns),
            before: median(early.iter().map(|round| round.median_ns))?,
            after: median(late.iter().map(|round| round.median_ns))?,
            rounds: early.len().min(late.len()),
            is_sharp: late_low > early_high || late_high < early_low,
        })
    }
}

fn link_rates(launch: &Launch) -> BTreeMap<usize, Vec<(Nanos, Bandwidth)>> {
    let mut rates: BTreeMap<usize, Vec<(Nanos, Bandwidth)>> = BTreeMap::new();
    let Some(latest) = launch.links.last().filter(|matrix| matrix.is_spot_check) else { return rates };
    for matrix in launch.links.iter().filter(|matrix| matrix.settled && matrix.backend == latest.backend) {
        for (host, ways) in super::host_rates::of(&Ports::of(&launch.job, matrix)) {
            let slowest =
                Direction::BOTH.iter().filter_map(|way| ways.get(way).copied()).min_by(|a, b| a.0.total_cmp(&b.0));
            rates.entry(host).or_default().extend(matrix.at_ns.zip(slowest));
        }
    }
    rates
}
