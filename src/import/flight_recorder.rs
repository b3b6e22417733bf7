//! PyTorch's flight-recorder dumps. Each has one rank's latest calls, and together they show where each rank stands.

use std::collections::{BTreeMap, BTreeSet};

pub use super::flight_dump::Dump;
use super::flight_dump::Entry;
use crate::hangs::{self, Activity, Awaited, Communicator, RankState, Standstill, Wait};
use crate::model::{self, Ending, Finding, Job, Kind, MAX_RANKS, Origin, Profile, Severity};
use crate::text::{numbered, printable};
use crate::units::Rank;

const MAX_FINDINGS: usize = 8;

type Dumps = BTreeMap<Rank, Dump>;
/// A process group's name and description.
type GroupName = (String, String);

/// One process group, as all the dumps show it.
#[derive(Default)]
struct Group<'a> {
    id: u64,
    /// In the order of their places in the group, where a dump lists them.
    listed: Vec<Rank>,
    /// Each rank's collectives, by number.
    calls: BTreeMap<Rank, BTreeMap<u64, &'a Entry>>,
    /// The latest collective that each member has joined, where that is known, and the earliest of those.
    joined: BTreeMap<Rank, Option<u64>>,
    joined_by_all: u64,
    lacks_a_dump: bool,
}

/// The dumps of one job.
pub fn profile(dumps: &Dumps) -> Profile {
    let groups = groups(dumps);
    let mut findings: Vec<Finding> = groups.iter().filter_map(|(name, group)| mismatch(name, group)).collect();
    if findings.is_empty() {
        let standstill = standstill(dumps, &groups);
        findings.extend(standstill.root_causes().iter().map(|cause| standstill.finding(cause, &Job::default())));
        for finding in &mut findings {
            finding.advice += " A dump of a job that was still running can look like this too.";
        }
    }
    findings.truncate(MAX_FINDINGS);
    let ending = if findings.is_empty() { Ending::Completed } else { Ending::Hang };
    if findings.is_empty() {
        let message = format!(
            "The dumps of {} agree, and show no call that a rank waits in.",
            numbered("rank", &dumps.keys().copied().collect::<Vec<_>>())
        );
        findings.push(Finding::new(
            Kind::Incomplete,
            Severity::Info,
            message,
            "Name all ranks' dumps together, or their folder.",
        ));
    }
    findings.iter_mut().for_each(|finding| finding.message = printable(&finding.message));
    Profile {
        findings,
        ending: Some(ending),
        activity: model::Activity::Idle,
        ..Profile::new(Origin::Import, "PyTorch flight recorder".into())
    }
}

fn describe((name, description): &GroupName) -> String {
    if ["", "undefined"].contains(&description.as_str()) {
        format!("process group {name}")
    } else {
        format!("process group {name}, {description}")
    }
}

fn ranks_in(list: &str) -> Vec<Rank> {
    serde_json::from_str::<Vec<Rank>>(list).unwrap_or_default().into_iter().filter(|&rank| rank < MAX_RANKS).collect()
}

fn groups(dumps: &Dumps) -> BTreeMap<&GroupName, Group<'_>> {
    let mut groups: BTreeMap<&GroupName, Group> = BTreeMap::new();
    for (&rank, dump) in dumps {
        for entry in &dump.entries {
            let calls = groups.entry(&entry.process_group).or_default().calls.entry(rank).or_default();
            if !entry.is_p2p {
                calls.insert(entry.collective_seq_id, entry);
            }
        }
    }
    let lists: BTreeSet<&str> =
        dumps.values().flat_map(|dump| dump.pg_config.values()).map(|config| config.ranks.as_str()).collect();
    let last_rank = lists.into_iter().flat_map(ranks_in).chain(dumps.keys().copied()).max().unwrap_or(0);
    for (id, (name, group)) in (0..).zip(&mut groups) {
        group.id = id;
        // Gloo does not say which group its list is of, and NCCL may not list the default group's members.
        group.listed = if name.1 == "default_pg" {
            (0..=last_rank).collect()
        } else {
            let config = dumps.values().find_map(|dump| dump.pg_config.get(&name.0));
            config.map(|config| ranks_in(&config.ranks)).unwrap_or_default()
        };
        let members = group.listed.iter().chain(group.calls.keys());
        group.joined = members.map(|&rank| (rank, joined(rank, dumps, name, group))).collect();
        group.joined_by_all = group.joined.values().flatten().copied().min().unwrap_or(0);
        group.lacks_a_dump = group.joined.keys().any(|rank| !dumps.contains_key(rank));
    }
    groups
}

fn joined(rank: Rank, dumps: &Dumps, name: &GroupName, group: &Group) -> Option<u64> {
    let dump = dumps.get(&rank)?;
    let recorded = group.calls.get(&rank).and_then(|calls| calls.keys().next_back());
    // A dump may hold only the unfinished calls, or only the latest ones.
    let is_whole = dump.entries.first().is_some_and(|entry| entry.record_id == 0);
    recorded.or(dump.enqueued.get(&name.0)).copied().or(is_whole.then_some(0))
}

/// The first collective on which the ranks disagree.
fn mismatch(name: &GroupName, group: &Group) -> Option<Finding> {
    let mut versions: BTreeMap<u64, BTreeMap<&str, (&Entry, Vec<Rank>)>> = BTreeMap::new();
    for (&rank, calls) in &group.calls {
        for (&number, &entry) in calls {
            versions.entry(number).or_default().entry(&entry.signature).or_insert((entry, Vec::new())).1.push(rank);
        }
    }
    let (number, sides) = versions.into_iter().find(|(_, sides)| sides.len() > 1)?;
    let mut sides: Vec<_> = sides.into_values().collect();
    sides.sort_by_key(|(_, ranks)| ranks.len());
    let mut sites: Vec<String> = sides.iter().flat_map(|(entry, _)| entry.sites()).collect();
    sites.dedup();
    let sides: Vec<_> = sides.into_iter().map(|(entry, ranks)| (entry.describe(), ranks)).collect();
    Some(Finding {
        sites,
        ..hangs::mismatch(&Job::default(), &format!("collective {number} of {}", describe(name)), &sides)
    })
}

fn standstill(dumps: &Dumps, groups: &BTreeMap<&GroupName, Group>) -> Standstill {
    let mut standstill = Standstill::default();
    for (name, group) in groups {
        let communicator =
            Communicator { name: Some(describe(name)), joined: group.joined.clone(), has_unknown_members: false };
        standstill.communicators.insert(group.id, communicator);
        for &rank in group.joined.keys().filter(|rank| !dumps.contains_key(rank)) {
            let doing = "left no dump, so it may have died".into();
            standstill.ranks.insert(rank, RankState { activity: Activity::Stuck, doing, sites: Vec::new() });
        }
    }
    for (&rank, dump) in dumps {
        let state = match (first_wait(dump, dumps, groups), dump.entries.last()) {
            (Some((wait, entry)), _) => RankState {
                doing: format!("in {}", wait.call),
                activity: Activity::Waiting(wait),
                sites: entry.sites(),
            },
            (None, last) => RankState {
                activity: Activity::Stuck,
                doing: last.map_or("in no call".into(), |last| format!("in no call, after {}", last.describe())),
                sites: last.map(Entry::sites).unwrap_or_default(),
            },
        };
        standstill.ranks.insert(rank, state);
    }
    standstill
}

/// The sends and receives that have not finished. Those of a batch are never marked, but the batch's last entry is.
fn open_messages(dump: &Dump) -> impl Iterator<Item = &Entry> {
    let mut has_later_finished = BTreeSet::new();
    dump.entries.iter().rev().filter(move |entry| {
        if entry.retired {
            has_later_finished.insert(&entry.process_group);
        }
        entry.is_p2p && !has_later_finished.contains(&entry.process_group)
    })
}

/// A rank's later calls are queued behind the first one that cannot finish.
fn first_wait<'a>(dump: &'a Dump, dumps: &Dumps, groups: &BTreeMap<&GroupName, Group>) -> Option<(Wait, &'a Entry)> {
    let last = dump.entries.last()?.record_id;
    let collective = dump.entries.iter().filter(|entry| !entry.is_p2p).find_map(|entry| {
        let (group, number) = (&groups[&*entry.process_group], entry.collective_seq_id);
        // Gloo marks a call that timed out as finished.
        let may_have_timed_out = number > group.joined_by_all || (group.lacks_a_dump && entry.record_id == last);
        (!entry.retired || may_have_timed_out)
            .then_some((entry, Awaited::Collective { communicator: group.id, number }))
    });
    let messages = open_messages(dump).filter_map(|entry| {
        let (own, place) = entry.places()?;
        let peer = *groups[&*entry.process_group].listed.get(place)?;
        let is_its_match = |other: &Entry| {
            other.process_group == entry.process_group
                && other.places() == Some((place, own))
                && other.is_send() != entry.is_send()
        };
        let is_matched = dumps.get(&peer).is_some_and(|dump| open_messages(dump).any(is_its_match));
        Some((is_matched, entry, Awaited::Peer(peer)))
    });
    // A message whose other half is posted is to blame only if nothing else is.
    let waits = messages.chain(collective.map(|(entry, awaited)| (false, entry, awaited)));
    let (_, entry, awaited) = waits.min_by_key(|(is_matched, entry, _)| (*is_matched, entry.record_id))?;
    Some((Wait { awaited, call: entry.describe(), lasted: None }, entry))
}
