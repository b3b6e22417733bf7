//! PyTorch's flight-recorder dumps. Each has one rank's latest collectives, and together they show who never joined.

use std::collections::{BTreeMap, BTreeSet};

pub use super::flight_dump::Dump;
use super::flight_dump::Entry;
use crate::model::{Activity, Ending, Finding, Kind, Origin, Profile, Severity};
use crate::text::{counted, joined, numbered, printable};
use crate::units::Rank;

const MAX_FINDINGS: usize = 8;

/// Each rank's collectives on one process group, by number.
type Group<'a> = BTreeMap<Rank, BTreeMap<u64, &'a Entry>>;

/// The dumps of one job.
pub fn profile(dumps: &BTreeMap<Rank, Dump>) -> Profile {
    let mut groups: BTreeMap<&(String, String), Group> = BTreeMap::new();
    for (&rank, dump) in dumps {
        for entry in dump.entries.iter().filter(|entry| !entry.is_p2p) {
            groups
                .entry(&entry.process_group)
                .or_default()
                .entry(rank)
                .or_default()
                .insert(entry.collective_seq_id, entry);
        }
    }
    let faults = groups.iter().filter_map(|(name, group)| mismatch(name, group).or_else(|| stall(name, group, dumps)));
    let mut findings: Vec<Finding> = faults.collect();
    // A rank that waits in another group is a victim.
    let is_waiting = |rank: &Rank| dumps.get(rank).is_some_and(|dump| dump.entries.iter().any(|entry| !entry.retired));
    let is_cause = |finding: &Finding| finding.kind != Kind::Hang || finding.ranks.iter().any(|rank| !is_waiting(rank));
    if findings.iter().any(is_cause) {
        findings.retain(is_cause);
    }
    findings.truncate(MAX_FINDINGS);
    let ending = if findings.is_empty() { Ending::Completed } else { Ending::Hang };
    if findings.is_empty() {
        let message = format!(
            "The dumps of {} agree, and show no collective that a rank has not joined.",
            numbered("rank", &dumps.keys().copied().collect::<Vec<_>>())
        );
        let advice = "Name all ranks' dumps together, or their folder. Sends and receives are not matched.";
        findings.push(Finding::new(Kind::Incomplete, Severity::Info, message, advice));
    }
    findings.iter_mut().for_each(|finding| finding.message = printable(&finding.message));
    Profile {
        findings,
        ending: Some(ending),
        activity: Activity::Idle,
        ..Profile::new(Origin::Import, "PyTorch flight recorder".into())
    }
}

fn group_name((name, description): &(String, String)) -> String {
    if ["", "undefined"].contains(&description.as_str()) {
        format!("process group {name}")
    } else {
        format!("process group {name} ({description})")
    }
}

/// The first collective on which the ranks disagree.
fn mismatch(name: &(String, String), group: &Group) -> Option<Finding> {
    let mut versions: BTreeMap<u64, BTreeMap<&str, (&Entry, Vec<Rank>)>> = BTreeMap::new();
    for (&rank, (&number, &entry)) in group.iter().flat_map(|(rank, calls)| calls.iter().map(move |call| (rank, call)))
    {
        versions.entry(number).or_default().entry(&entry.signature).or_insert((entry, Vec::new())).1.push(rank);
    }
    let (number, sides) = versions.into_iter().find(|(_, sides)| sides.len() > 1)?;
    let mut sides: Vec<(&Entry, Vec<Rank>)> = sides.into_values().collect();
    sides.sort_by_key(|(_, ranks)| std::cmp::Reverse(ranks.len()));
    let has_majority = sides[0].1.len() > sides[1].1.len();
    let odd: BTreeSet<Rank> = sides.iter().skip(has_majority.into()).flat_map(|(_, ranks)| ranks.clone()).collect();
    let said = sides
        .iter()
        .take(MAX_FINDINGS)
        .map(|(entry, ranks)| format!("{}: {}", numbered("rank", ranks), entry.describe()));
    let message = format!("The ranks disagree on collective {number} of {}: {}.", group_name(name), joined(said, "; "));
    let advice = "All members must make the same collectives in the same order. Look for a branch or a shape that depends on the rank.";
    Some(Finding {
        ranks: Vec::from_iter(odd),
        ..Finding::new(Kind::MismatchedCollectives, Severity::Error, message, advice)
    })
}

/// Gloo does not list a group's members, and NCCL may not list the default group's.
fn members(name: &(String, String), group: &Group, dumps: &BTreeMap<Rank, Dump>) -> BTreeSet<Rank> {
    let listed =
        dumps.values().find_map(|dump| serde_json::from_str::<Vec<Rank>>(&dump.pg_config.get(&name.0)?.ranks).ok());
    let all = dumps.keys().next_back().filter(|_| name.1 == "default_pg").into_iter().flat_map(|&last| 0..=last);
    listed.into_iter().flatten().chain(all).chain(group.keys().copied()).collect()
}

/// The first collective that some member has not made, or that has not finished. One that timed out counts as finished.
fn stall(name: &(String, String), group: &Group, dumps: &BTreeMap<Rank, Dump>) -> Option<Finding> {
    let members = members(name, group, dumps);
    let made = |rank: &Rank| match group.get(rank) {
        Some(calls) => calls.keys().next_back().copied(),
        // A full buffer may have dropped this group's calls.
        None => dumps.get(rank)?.entries.first().is_none_or(|entry| entry.record_id == 0).then_some(0),
    };
    let (fewest, most) = (members.iter().filter_map(made).min()?, members.iter().filter_map(made).max()?);
    let unfinished = || group.values().flatten().filter(|(_, entry)| !entry.retired).map(|(&number, _)| number).min();
    let number = (fewest < most).then(|| fewest + 1).or_else(unfinished)?;
    let those = |test: &dyn Fn(Option<u64>) -> bool| -> Vec<Rank> {
        members.iter().copied().filter(|rank| test(made(rank))).collect()
    };
    let (present, absent, unknown) = (
        those(&|made| made >= Some(number)),
        those(&|made| made.is_some_and(|made| made < number)),
        those(&|made| made.is_none()),
    );
    let call = group
        .values()
        .find_map(|calls| calls.get(&number))
        .map(|entry| format!(", {}", entry.describe()))
        .unwrap_or_default();
    let mut message =
        format!("{} reached collective {number} of {}{call}.", numbered("rank", &present), group_name(name));
    if let Some(first) = absent.first() {
        let last = dumps[first]
            .entries
            .last()
            .map(|entry| format!(" The last call of rank {first} was {}.", entry.describe()));
        message = format!("{} never joined: {message}{}", numbered("rank", &absent), last.unwrap_or_default());
    } else if unknown.is_empty() {
        message = format!(
            "{message} It had not finished, though all {} with a dump had joined.",
            counted(present.len(), "member")
        );
    }
    if !unknown.is_empty() {
        message = format!("{message} There is no dump that shows {}.", numbered("rank", &unknown));
    }
    let advice = "Look at the named ranks' own output and hosts. A rank without a dump may have died. If all had joined, suspect \
                  the network. A dump of a job that was still running can look like this too.";
    Some(Finding {
        ranks: if absent.is_empty() { unknown } else { absent },
        ..Finding::new(Kind::Hang, Severity::Error, message, advice)
    })
}
