//! Each rank's totals and history.

use collscope_watch::segment::note;

use super::hot::HotFunctions;
use super::matching::Matcher;
use super::process::Process;
use super::snapshot::JobSnapshot;
use super::waiting::{RankSplit, Split, Waiting};
use super::{history, peers};
use crate::model::{CallPlace, Course, Delay, Lateness, WatchedRank, Window};
use crate::units::{Nanos, Rank};

const LONG_CALL: Nanos = Nanos::from_millis(1000);
const MUCH_OF_THE_RUN: f64 = 0.1;

/// Indexed by rank.
pub fn all(
    snapshot: &JobSnapshot,
    matcher: &Matcher,
    waits: &Waiting,
    hot: &HotFunctions,
    step: Nanos,
) -> Vec<Option<WatchedRank>> {
    let (waited_for, whole, no_instants) = (peers::waited_for(snapshot), waits.whole(), RankSplit::default());
    let mut by_rank: Vec<Vec<&Process>> = vec![Vec::new(); snapshot.ranks.len()];
    snapshot.processes.iter().for_each(|process| by_rank[process.rank].push(process));
    let describe = |(rank, processes): (Rank, Vec<&Process>)| {
        let (matched_calls, last_arrivals) = matcher.arrivals(rank);
        let mut all = WatchedRank {
            matched_calls,
            last_arrivals,
            waited_for_ns: waited_for[rank],
            doing: snapshot.doing(processes.last()?),
            start_ns: processes[0].time_at(Nanos(0)),
            finalize_ns: snapshot.idle[rank],
            hot: hot.of(rank, snapshot.ranks.len()),
            ..WatchedRank::default()
        };
        for status in processes.iter().map(|process| &process.status) {
            all.span_ns += status.span;
            all.collectives_ns += status.collectives;
            all.point_to_point_ns += status.point_to_point;
            all.polling_ns += status.polling;
            all.queued_ns += status.queued;
            all.samples = all.samples.max(status.has_note(note::ON_GLOO).then_some(status.glances));
            (all.calls, all.polls) = (all.calls + status.calls, all.polls + status.polls);
        }
        (all.first_step, [all.collectives_percent, all.point_to_point_percent]) =
            history::percentages(&processes.iter().map(|process| &process.history), step);
        // NCCL's kernels run beside the program, and have no part in the instants.
        let has_instants = processes
            .iter()
            .all(|process| process.library.is_some() && process.status.ranks > 0 && process.status.nccl_version == 0);
        // Only calls that have ended are divided, and they say nothing about a long one that has not.
        let open = processes.last()?.status.waited.unwrap_or_default();
        let is_held_up = open >= LONG_CALL && open.ratio_to(all.span_ns) >= MUCH_OF_THE_RUN;
        if has_instants && !is_held_up && (whole.is_telling() || whole.unknown == 0.0) {
            let has_threads = processes.iter().any(|process| process.status.has_note(note::HAS_THREADS));
            let own = waits.ranks.get(&rank).unwrap_or(&no_instants);
            split(&mut all, own, waits.steadied(own.whole, whole), has_threads, step);
        }
        Some(all)
    };
    by_rank.into_iter().enumerate().map(describe).collect()
}

/// The time in calls is exact, and the instants only divide it. Where threads are in calls at the same time, it says
/// nothing, and the instants give that too.
fn split(rank: &mut WatchedRank, own: &RankSplit, whole: Split, has_threads: bool, step: Nanos) -> Option<()> {
    let divide = |split: Split, in_calls: f64| {
        let in_calls = if has_threads {
            1.0 - split.outside / (split.outside + split.resolved() + split.unknown)
        } else {
            in_calls
        };
        (split.resolved() > 0.0).then(|| [split.waiting, split.transfer].map(|part| in_calls * part / split.resolved()))
    };
    let in_calls: f64 = rank.shares().iter().sum();
    // A job with next to no time in calls may have had no instant in one.
    let shares = divide(whole, in_calls).or((in_calls < 0.01).then_some([0.0, in_calls]))?;
    [rank.waiting_ns, rank.transfer_ns] = shares.map(|share| Some(Nanos((share * rank.span_ns.0 as f64) as u64)));
    let steps = rank.collectives_percent.iter().zip(&rank.point_to_point_percent).zip(rank.first_step as u64..);
    let percentages = steps.map(|((&collectives, &point_to_point), index)| {
        let during = own.during(Window { from_ns: Nanos(index * step.0), to_ns: Nanos((index + 1) * step.0) });
        let in_calls = (f64::from(collectives) + f64::from(point_to_point)) / 100.0;
        let shares = divide(during, in_calls).or_else(|| divide(whole, in_calls)).unwrap_or([0.0, in_calls]);
        shares.map(|share| (100.0 * share).round() as u8).into()
    });
    (rank.waiting_percent, rank.transfer_percent) = percentages.unzip::<_, _, Vec<u8>, Vec<u8>>();
    Some(())
}

/// The ranks that have ended wait for the one that ends last. Of several, that is the one that has computed most.
pub fn last_to_end(snapshot: &JobSnapshot, ranks: &[Option<WatchedRank>]) -> Option<Delay> {
    let heard = || ranks.iter().enumerate().filter_map(|(number, rank)| Some((number, rank.as_ref()?)));
    let longest = heard().map(|(_, rank)| rank.finalize_ns).max().filter(|idle| idle.0 > 0)?;
    let last = heard().filter(|(_, rank)| rank.finalize_ns.0 <= longest.0 / 10);
    let (number, late) = last.max_by(|a, b| a.1.outside_calls().total_cmp(&b.1.outside_calls()))?;
    let (mut time, end) = (Course::default(), late.extent().to_ns);
    time.add(Nanos(end.0.saturating_sub(longest.0)), end, snapshot.idle.iter().map(|idle| idle.0).sum());
    let waits_in = Some(CallPlace { function: "MPI_Finalize".into(), site: None });
    Some(Delay { rank: number, after: None, before: None, waits_in, lateness: Lateness::End, time })
}
