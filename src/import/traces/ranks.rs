//! Each traced rank's totals, history and hot places, and the waiting that it caused.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::intervals::Intervals;
use super::placed::Placed;
use super::{Call, Operation, Place};
use crate::model::{CallPlace, Course, Delay, HotFunction, Lateness, WatchedRank};
use crate::units::{Nanos, Rank};

/// A profile has about this many entries of history over all ranks, and each rank's are within the bounds.
const STEPS: (usize, usize, usize) = (1 << 16, 16, 480);
const MAX_HOT: usize = 24;
const MAX_DELAYS: usize = 4096;
/// With less of the time in calls matched, waiting cannot be told from transfer.
const MIN_MATCHED: f64 = 0.5;

fn time(nanos: i64) -> Nanos {
    Nanos(nanos.max(0) as u64)
}

pub fn place_of(call: &Call) -> CallPlace {
    CallPlace { function: call.function.to_string(), site: call.site.as_deref().map(String::from) }
}

/// Returns the length of one entry of their histories too. With `only_peers`, a rank is compared only within its groups.
pub fn all(placed: &[Placed], job_ranks: usize, end: Nanos, only_peers: bool) -> (Nanos, Vec<Option<WatchedRank>>) {
    let mut by_rank: BTreeMap<Rank, Vec<&Placed>> = BTreeMap::new();
    placed.iter().for_each(|placed| by_rank.entry(placed.rank).or_default().push(placed));
    let step = Nanos(end.0.div_ceil((STEPS.0 / by_rank.len().max(1)).clamp(STEPS.1, STEPS.2) as u64).max(1));
    let calls = || placed.iter().flat_map(Placed::calls);
    let matched: i64 = calls().filter(|(_, found, _)| found.is_some()).map(|(.., exposed)| exposed.all).sum();
    let is_waiting_known = by_rank.len() > 1
        && matched as f64 >= MIN_MATCHED * calls().map(|(.., exposed)| exposed.all).sum::<i64>() as f64;
    let mut of_all: HashMap<&Place, i64> = HashMap::new();
    for (place, time) in placed.iter().flat_map(|placed| &placed.trace.steps).flat_map(|step| &step.work) {
        *of_all.entry(place).or_default() += time;
    }
    let (mut ranks, waited_for) = (vec![None; job_ranks], waited_for(placed.iter()));
    for (&rank, windows) in &by_rank {
        let mut own = totals(windows, step, end, is_waiting_known && windows[0].trace.has_work);
        own.hot = hot(windows, &of_all, by_rank.len());
        own.waited_for_ns = waited_for.get(&rank).filter(|_| only_peers || !is_waiting_known).map(|&nanos| time(nanos));
        ranks[rank] = Some(own);
    }
    (step, ranks)
}

/// By rank: how long the other members of its groups waited for it, less what it waited there itself.
pub fn waited_for<'a>(placed: impl Iterator<Item = &'a Placed<'a>>) -> BTreeMap<Rank, i64> {
    balance(placed.flat_map(|placed| placed.calls().map(|(_, found, exposed)| (placed.rank, found, exposed.waiting))))
}

/// The same for any calls, each with its rank and the waiting in it.
pub fn balance(calls: impl Iterator<Item = (Rank, Option<super::matching::Match>, i64)>) -> BTreeMap<Rank, i64> {
    let mut balance: BTreeMap<Rank, f64> = BTreeMap::new();
    for (rank, found, waiting) in calls {
        if let Some(found) = found.filter(|found| found.is_among_peers) {
            *balance.entry(found.last).or_default() += waiting as f64 / (found.members - 1) as f64;
            *balance.entry(rank).or_default() -= waiting as f64;
        }
    }
    balance.into_iter().map(|(rank, nanos)| (rank, nanos.round() as i64)).collect()
}

fn totals(windows: &[&Placed], step: Nanos, end: Nanos, is_waiting_known: bool) -> WatchedRank {
    let mut rank = WatchedRank {
        start_ns: windows[0].on_jobs_clock(windows[0].span.0),
        doing: "finished".into(),
        ..WatchedRank::default()
    };
    let mut history = vec![[0; 4]; end.0.div_ceil(step.0) as usize];
    let (mut exposed, mut counted, mut waiting) = (0, 0, 0);
    for placed in windows {
        let of_calls = |is_wanted: fn(Operation) -> bool| {
            Intervals::union(placed.trace.calls.iter().filter(|call| is_wanted(call.operation)).map(|call| call.span))
        };
        let collectives = of_calls(|operation| !operation.is_of_messages());
        let messages = of_calls(Operation::is_of_messages).without(&collectives);
        let (whole, sets) = ((i64::MIN, i64::MAX), [&collectives, &messages, &placed.waiting, &placed.trace.exposed]);
        rank.span_ns += time(placed.span.1 - placed.span.0);
        rank.collectives_ns += time(collectives.time_in(whole));
        rank.point_to_point_ns += time(messages.time_in(whole));
        exposed += placed.trace.exposed.time_in(whole);
        (counted, waiting) =
            (counted + placed.trace.exposed.time_in(placed.span), waiting + placed.waiting.time_in(placed.span));
        for (index, entry) in (0..).zip(&mut history) {
            let [from, to] = [index, index + 1].map(|index| placed.on_own_clock(Nanos(index * step.0)));
            entry.iter_mut().zip(sets).for_each(|(sum, set)| *sum += set.time_in((from.max(placed.span.0), to)));
        }
        for (call, found, _) in placed.calls() {
            rank.calls += 1;
            let found = found.filter(|_| !call.operation.is_of_messages());
            rank.matched_calls += u64::from(found.is_some());
            rank.last_arrivals += u64::from(found.is_some_and(|found| found.last == placed.rank));
        }
    }
    let percentages = |part: fn(&[i64; 4]) -> i64| {
        history.iter().map(|entry| (100.0 * part(entry) as f64 / step.0 as f64).round() as u8).collect()
    };
    (rank.collectives_percent, rank.point_to_point_percent) =
        (percentages(|entry| entry[0]), percentages(|entry| entry[1]));
    rank.exposed_ns = windows[0].trace.has_work.then(|| time(exposed));
    if is_waiting_known {
        (rank.waiting_ns, rank.transfer_ns) = (Some(time(waiting)), Some(time(counted - waiting)));
        (rank.waiting_percent, rank.transfer_percent) =
            (percentages(|entry| entry[2]), percentages(|entry| entry[3] - entry[2]));
    }
    rank
}

/// The places with the most time beyond the peers', and those with the most time.
fn hot(windows: &[&Placed], of_all: &HashMap<&Place, i64>, ranks: usize) -> Vec<HotFunction> {
    let steps = || windows.iter().flat_map(|placed| placed.trace.steps.iter().map(move |step| (placed, step)));
    let mut own: BTreeMap<&Place, i64> = BTreeMap::new();
    steps().flat_map(|(_, step)| &step.work).for_each(|(place, time)| *own.entry(place).or_default() += time);
    let of_peers = |place: &Place, own: i64| (of_all[place] - own) / (ranks as i64 - 1).max(1);
    let mut places = Vec::from_iter(own);
    places.sort_by_key(|&(place, own)| Reverse(own - of_peers(place, own)));
    let kept_for_excess = places.len().min(MAX_HOT / 2);
    places[kept_for_excess..].sort_by_key(|&(_, own)| Reverse(own));
    places.truncate(MAX_HOT);
    places.sort_by_key(|&(_, own)| Reverse(own));
    let describe = |(place, own): (&Place, i64)| {
        let mut course = Course::default();
        for (placed, step) in steps() {
            course.add(
                placed.on_jobs_clock(step.span.0),
                placed.on_jobs_clock(step.span.1),
                time(step.work.get(place).copied().unwrap_or(0)).0,
            );
        }
        HotFunction {
            site: place.site.to_string(),
            caller: None,
            callee: place.callee.as_deref().map(String::from),
            work: Some(place.work),
            time: course.rounded(8),
            peers_ns: time(of_peers(place, own)),
        }
    };
    places.into_iter().map(describe).collect()
}

/// Most time first.
pub fn delays(placed: &[Placed]) -> Vec<Delay> {
    let mut all: BTreeMap<_, (&Call, Course)> = BTreeMap::new();
    for placed in placed {
        for (call, found, exposed) in placed.calls().filter(|(.., exposed)| exposed.waiting > 0) {
            let Some(found) = found else { continue };
            let (_, course) = all.entry((found.last, &call.function, &call.site)).or_insert((call, Course::default()));
            course.add(
                placed.on_jobs_clock(call.span.0),
                placed.on_jobs_clock(call.span.0 + found.waiting),
                exposed.waiting as u64,
            );
        }
    }
    let delay = |((rank, ..), (call, course)): ((Rank, _, _), (&Call, Course))| {
        let lateness = match call.operation {
            Operation::Send => Lateness::Receive,
            Operation::Receive => Lateness::Send,
            _ => Lateness::Collective,
        };
        Delay { rank, after: None, before: None, waits_in: Some(place_of(call)), lateness, time: course.rounded(8) }
    };
    let mut delays: Vec<Delay> = all.into_iter().map(delay).collect();
    delays.sort_by_key(|delay| Reverse(delay.time.total()));
    delays.truncate(MAX_DELAYS);
    delays
}
