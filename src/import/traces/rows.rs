//! Sums the traced calls into a job's rows, sites, curves and traffic.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::matching::Groups as JobGroups;
use super::placed::Placed;
use super::ranks::place_of;
use super::{Call, Operation};
use crate::collective::DataType;
use crate::model::{CallPlace, CallRow, Case, Course, Groups, SiteDetail, SiteRank, Traffic};
use crate::text::numbered;
use crate::units::{Bytes, Nanos, Rank};

/// A site with more sizes than this has them binned by powers of two.
const MAX_EXACT_SIZES: usize = 32;
const MAX_ROWS: usize = 4000;

/// A rule of `--groups`, a size, and the words for them.
type Communicator = (Option<Groups>, Option<usize>, Option<String>);

/// What the calls of one row have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Label<'a> {
    function: &'a str,
    communicator: &'a Communicator,
    dtype: Option<DataType>,
    site: Option<&'a str>,
    /// With whether it is the top of a bin.
    size: Option<(u64, bool)>,
}

/// Over all ranks. Times are nanoseconds.
struct Sums<'a> {
    example: (&'a Placed<'a>, &'a Call),
    callers: BTreeSet<Rank>,
    calls: u64,
    bytes: f64,
    time: f64,
    /// The calls that were matched, and their transfer.
    matched: u64,
    transfer: f64,
    waiting: f64,
    courses: [Course; 2],
}

fn communicator(placed: &Placed, call: &Call, groups: &JobGroups, job_ranks: usize) -> Communicator {
    let Some(group) = groups.of_call(placed.trace, call) else { return (None, None, None) };
    let members: BTreeSet<Rank> = group.members.values().copied().collect();
    let rule = group.size.map(|size| Groups::with_group(&members, size, job_ranks));
    let words = match rule {
        Some(Groups::Listed) if Some(members.len()) == group.size => Some(numbered("rank", &Vec::from_iter(members))),
        rule => rule.map(|rule| rule.to_string()),
    };
    let description =
        group.description.as_ref().filter(|&name| !["", "undefined", "default_pg"].contains(&name.as_str()));
    (rule, group.size, description.zip(words.as_ref()).map(|(name, words)| format!("{words} ({name})")).or(words))
}

/// The rows and the sites have the most time first.
pub fn all(placed: &[Placed], groups: &JobGroups, job_ranks: usize) -> (Vec<CallRow>, Vec<SiteDetail>, Vec<Case>) {
    let mut communicators: HashMap<Option<&str>, Communicator> = HashMap::new();
    for placed in placed {
        for call in &placed.trace.calls {
            communicators
                .entry(group_name(placed, call))
                .or_insert_with(|| communicator(placed, call, groups, job_ranks));
        }
    }
    let plainer = communicators.iter().map(|(&name, &(rule, size, _))| (name, (rule, size, None))).collect();
    let cases = summed(placed, &plainer, false).iter().filter_map(CallRow::case).collect();
    (summed(placed, &communicators, true), sites(placed, groups), cases)
}

fn group_name<'a>(placed: &Placed<'a>, call: &Call) -> Option<&'a str> {
    call.group.map(|group| placed.trace.groups[group].name.as_str())
}

fn summed<'a>(
    placed: &'a [Placed<'a>],
    communicators: &'a HashMap<Option<&'a str>, Communicator>,
    by_site: bool,
) -> Vec<CallRow> {
    let (mut sizes, mut rows): (BTreeMap<Label, BTreeSet<u64>>, BTreeMap<Label, Sums>) = Default::default();
    for placed in placed {
        for (call, found, _) in placed.calls() {
            let (communicator, site) =
                (&communicators[&group_name(placed, call)], call.site.as_deref().filter(|_| by_site));
            let mut label = Label { function: &call.function, communicator, dtype: call.dtype, site, size: None };
            let known = sizes.entry(label.clone()).or_default();
            label.size = call.bytes.map(|bytes| {
                known.extend((known.len() < MAX_EXACT_SIZES).then_some(bytes));
                if known.contains(&bytes) {
                    (bytes, false)
                } else {
                    (bytes.checked_next_power_of_two().unwrap_or(bytes), true)
                }
            });
            let (callers, courses, time) = (BTreeSet::new(), Default::default(), (call.span.1 - call.span.0) as f64);
            let blank = Sums {
                example: (placed, call),
                callers,
                calls: 0,
                bytes: 0.0,
                time: 0.0,
                matched: 0,
                transfer: 0.0,
                waiting: 0.0,
                courses,
            };
            let sums = rows.entry(label).or_insert(blank);
            sums.callers.insert(placed.rank);
            (sums.calls, sums.bytes, sums.time) =
                (sums.calls + 1, sums.bytes + call.bytes.unwrap_or(0) as f64, sums.time + time);
            if let Some(waiting) = found.map(|found| found.waiting as f64) {
                (sums.matched, sums.transfer, sums.waiting) =
                    (sums.matched + 1, sums.transfer + time - waiting, sums.waiting + waiting);
            }
            let [from, to] = [call.span.0, call.span.1].map(|time| placed.on_jobs_clock(time));
            sums.courses
                .iter_mut()
                .zip([time as u64, 1])
                .filter(|_| by_site)
                .for_each(|(course, amount)| course.add(from, to, amount));
        }
    }
    let heard = placed.iter().map(|placed| placed.rank).collect::<BTreeSet<_>>().len() as f64;
    let mut rows: Vec<CallRow> = rows.into_iter().map(|(label, sums)| row(&label, sums, heard)).collect();
    rows.sort_by_key(|row| Reverse(row.total_ns));
    rows.truncate(MAX_ROWS);
    rows
}

fn row(label: &Label, sums: Sums, heard: f64) -> CallRow {
    let (time, (placed, call)) = (|nanos: f64| Nanos(nanos.round() as u64), sums.example);
    let (groups, ranks, communicator) = label.communicator.clone();
    let [time_course, calls_course] = sums.courses.map(|course| course.rounded(8));
    CallRow {
        function: label.function.into(),
        workload: if let Operation::Collective(collective) = call.operation {
            Some(collective.to_string())
        } else {
            None
        },
        backend: if label.function.starts_with("gloo") && placed.trace.backend.ends_with("ccl") {
            "gloo".into()
        } else {
            placed.trace.backend.clone()
        }
        .into(),
        groups,
        communicator,
        ranks,
        dtype: label.dtype,
        op: None,
        predefined: None,
        bytes: label
            .size
            .map(|(bytes, is_bin)| Bytes(if is_bin { (sums.bytes / sums.calls as f64) as u64 } else { bytes })),
        bin_bytes: label.size.filter(|&(_, is_bin)| is_bin).map(|(top, _)| Bytes(top)),
        site: label.site.map(String::from),
        callers: sums.callers.len(),
        calls: sums.calls,
        total_ns: time(sums.time / heard),
        waiting_ns: (sums.matched > 0).then(|| time(sums.waiting / heard)),
        time_ns: Some(time(sums.time / sums.calls as f64)),
        transfer_ns: (sums.matched > 0).then(|| time(sums.transfer / sums.matched as f64)),
        time_course,
        calls_course,
    }
}

fn sites(placed: &[Placed], groups: &JobGroups) -> Vec<SiteDetail> {
    let mut all: BTreeMap<_, (CallPlace, BTreeMap<Rank, SiteRank>)> = BTreeMap::new();
    for Placed { rank, trace, .. } in placed {
        for call in &trace.calls {
            let (_, by_rank) =
                all.entry((&call.function, &call.site)).or_insert_with(|| (place_of(call), BTreeMap::new()));
            let own = by_rank.entry(*rank).or_insert(SiteRank { rank: *rank, ..SiteRank::default() });
            (own.calls, own.total_ns) = (own.calls + 1, own.total_ns + Nanos((call.span.1 - call.span.0) as u64));
            if let Some(peer) = groups.peer(trace, call) {
                own.peers = Some(own.peers.map_or((peer, peer), |(low, high)| (low.min(peer), high.max(peer))));
            }
        }
    }
    SiteDetail::largest(all.into_values().map(|(place, by_rank)| (place, by_rank.into_values().collect(), Vec::new())))
}

/// Most bytes first.
pub fn traffic(placed: &[Placed], groups: &JobGroups, job_ranks: usize) -> Vec<Traffic> {
    let mut pairs: BTreeMap<(Rank, Rank), Traffic> = BTreeMap::new();
    for &Placed { rank: from_rank, trace, .. } in placed {
        for call in trace.calls.iter().filter(|call| call.operation == Operation::Send) {
            let Some(to_rank) = groups.peer(trace, call).filter(|&peer| peer < job_ranks) else { continue };
            let pair = pairs.entry((from_rank, to_rank)).or_insert(Traffic {
                from_rank,
                to_rank,
                messages: 0,
                bytes: Bytes(0),
            });
            (pair.messages, pair.bytes) =
                (pair.messages + 1, Bytes(pair.bytes.0.saturating_add(call.bytes.unwrap_or(0))));
        }
    }
    let mut traffic: Vec<Traffic> = pairs.into_values().collect();
    traffic.sort_by_key(|pair| Reverse(pair.bytes));
    traffic
}
