//! Explains a job's failure from what it printed: the first cause, told apart from the ranks that only lost their peer.

mod place;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use crate::collective::Collective;
use crate::model::{Ending, Finding, Kind, Severity, without_secrets};
use crate::text::{counted, numbered, printable};
use crate::units::Rank;
use place::Place;
use table::{CAUSES, Cause, Role};

/// Unknown warnings beyond this many kinds are counted with the last.
const MAX_KINDS: usize = 40;
const MAX_PLACES: usize = 1 << 16;
const LONGEST_QUOTE: usize = 300;

static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    // Unicode's word boundaries and classes would make every line many times slower to search.
    let ascii = |cause: &Cause| cause.pattern.replace(r"\b", r"(?-u:\b)").replace(r"\w", "[0-9A-Za-z_]");
    RegexSet::new(CAUSES.iter().map(ascii)).expect("valid")
});
static TIMED_OUT_CALL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"SeqNum=([0-9]+), OpType=_?([A-Z_]+)").expect("valid"));
static NUMBERS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)\w*\d[\w.]*").expect("valid"));

/// All the lines that say one thing.
#[derive(Clone)]
struct Group {
    cause: &'static Cause,
    /// The first line's number, text and origin.
    line: u64,
    quote: String,
    place: Place,
    lines: usize,
    hosts: BTreeSet<String>,
    ranks: BTreeSet<Rank>,
    peers: BTreeMap<String, usize>,
}

/// What one job's output has shown so far.
#[derive(Clone, Default)]
pub struct Causes {
    /// By row of the table and, for an unknown warning, its words less their numbers.
    groups: BTreeMap<(usize, String), Group>,
    is_live: bool,
}

impl Causes {
    /// For a run of collscope's own, which knows by itself who died and how.
    pub fn for_live_run() -> Self {
        Self { is_live: true, ..Self::default() }
    }

    /// Returns whether the line said anything.
    pub fn read(&mut self, number: u64, line: &str) -> bool {
        if line.contains("CCL INFO") && !line.contains("CCL WARN") || !PATTERNS.is_match(line) {
            return false;
        }
        let Some(row) = PATTERNS.matches(line).into_iter().find(|&row| !(self.is_live && CAUSES[row].is_of_launcher))
        else {
            return false;
        };
        let (cause, place) = (&CAUSES[row], Place::of(line));
        let words = line
            .split_once("CCL WARN")
            .map(|(_, words)| words)
            .or_else(|| Some(&line[line.find("Watchdog caught")?..]))
            .unwrap_or(line);
        let quote: String = without_secrets(&printable(words.trim())).chars().take(LONGEST_QUOTE).collect();
        let is_told_apart = cause.role == Role::Warning && self.groups.len() < MAX_KINDS;
        let mut key =
            (row, if cause.role == Role::Warning { NUMBERS.replace_all(&quote, "").into() } else { String::new() });
        if !is_told_apart && !self.groups.contains_key(&key) {
            key.1.clear();
        }
        let (hosts, ranks, peers) = Default::default();
        let group = self.groups.entry(key).or_insert(Group {
            cause,
            line: number,
            quote,
            place: place.clone(),
            lines: 0,
            hosts,
            ranks,
            peers,
        });
        group.lines += 1;
        if group.lines < MAX_PLACES {
            // A launcher's banner names the host only in a later line.
            if group.place.host.is_none() && group.place.rank.is_none() {
                group.place = place.clone();
            }
            group.hosts.extend(place.host);
            group.ranks.extend(place.rank);
            if let Some(peer) = place.peer {
                *group.peers.entry(peer).or_default() += 1;
            }
        }
        true
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    fn with_role(&self, role: Role) -> Vec<&Group> {
        self.groups.values().filter(|group| group.cause.role == role).collect()
    }

    /// How the job ended, if its output shows that it failed. `is_unfinished` is what its own results say.
    pub fn ending(&self, is_unfinished: bool) -> Option<Ending> {
        let counts = |group: &&Group| group.cause.is_fatal || (is_unfinished && group.cause.role != Role::Warning);
        let first = self.groups.values().filter(counts).min_by_key(|group| (group.cause.role as u8, group.line))?;
        Some(match first.cause.kind {
            Kind::Hang => Ending::Hang,
            Kind::Incomplete => Ending::Incomplete,
            _ => Ending::RankDied,
        })
    }

    /// First cause first. `is_explained` is for a job that ended because of something else, such as a wrong result.
    pub fn findings(&self, has_failed: bool, is_explained: bool) -> Vec<Finding> {
        let (mut causes, victims) = (self.with_role(Role::Cause), self.with_role(Role::Victim));
        let mut warnings = self.with_role(Role::Warning);
        warnings.sort_by_key(|group| group.line);
        // With no known cause, the last complaint before things fell apart is the best lead. Earlier ones are often harmless.
        let fall = victims
            .iter()
            .chain(&self.with_role(Role::Symptom))
            .map(|group| group.line)
            .min()
            .filter(|_| causes.is_empty() && has_failed && !is_explained);
        let lead = warnings.iter().rposition(|group| Some(group.line) < fall);
        causes.extend(lead.map(|lead| warnings.remove(lead)));
        causes.sort_by_key(|group| group.line);
        let mut findings: Vec<Finding> = causes.iter().map(|group| self.describe(group, has_failed)).collect();
        let lost_lines: usize = victims.iter().map(|group| group.lines).sum();
        let lost_hosts: BTreeSet<&String> = victims.iter().flat_map(|group| &group.hosts).collect();
        if let Some((first, rest)) = findings.split_first_mut().filter(|_| has_failed) {
            if !rest.is_empty() {
                first.message += " This is the first failure in the output.";
                first.is_first_failure = true;
                // The others may well follow from it.
                rest.iter_mut().for_each(|later| later.is_between_hosts = true);
            }
            if lost_lines > 0 {
                let hosts = if lost_hosts.is_empty() {
                    String::new()
                } else {
                    format!(" from {}", counted(lost_hosts.len(), "host"))
                };
                first.message = format!(
                    "{} Other ranks only lost their peer, or waited for it: {}{hosts}.",
                    first.message,
                    counted(lost_lines, "line")
                );
            }
        } else if let Some(victim) = victims.first() {
            findings.push(self.describe(victim, has_failed));
        }
        let killed = self.with_role(Role::Symptom).into_iter().next().filter(|group| {
            // A kill that came before any peer was lost is what they lost.
            causes.is_empty()
                && !is_explained
                && victims.iter().all(|victim| group.line < victim.line && !group.hosts.is_empty())
        });
        findings.splice(0..0, killed.map(|group| self.describe(group, has_failed)));
        findings.extend(warnings.iter().map(|group| self.describe(group, false)));
        findings
    }

    fn describe(&self, group: &Group, has_failed: bool) -> Finding {
        let Group { cause, line, quote, place, .. } = group;
        let what = timed_out_call(group).unwrap_or_else(|| cause.what.into());
        let on = place
            .describe()
            .filter(|_| cause.kind != Kind::Hang || place.host.is_some())
            .map(|place| format!(" on {place}"))
            .unwrap_or_default();
        let source = if self.is_live { format!("line {line} of the job's output") } else { format!("line {line}") };
        let mut message = format!("{what}{on}, says {source}: \"{quote}\".");
        if group.lines > 1 {
            let hosts = if group.hosts.len() > 1 {
                format!(", on {}", counted(group.hosts.len(), "host"))
            } else {
                String::new()
            };
            message = format!("{message} {} say so{hosts}.", counted(group.lines, "line"));
        }
        message.extend(suspects(group));
        let kind = if matches!(cause.kind, Kind::RankDied | Kind::Hang) && (self.is_live || !has_failed) {
            Kind::LibraryError
        } else {
            cause.kind
        };
        Finding {
            hosts: group.hosts.iter().cloned().collect(),
            ranks: group.ranks.iter().copied().collect(),
            // Every rank of a failed job may report that it failed.
            is_between_hosts: cause.role != Role::Cause || cause.is_of_job,
            is_of_software: !cause.is_of_host,
            ..Finding::new(
                kind,
                if has_failed { Severity::Error } else { Severity::Warning },
                capitalised(&message),
                cause.advice,
            )
        }
    }
}

fn capitalised(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}

/// `rank 1 timed out in all-reduce number 12`.
fn timed_out_call(group: &Group) -> Option<String> {
    let found = TIMED_OUT_CALL.captures(&group.quote)?;
    let name = found[2].trim_end_matches("_BASE").trim_end_matches("_COALESCED");
    let call = name.parse().map_or(name.to_lowercase(), |collective: Collective| collective.to_string());
    let who = group.place.rank.map_or("a rank".into(), |rank| format!("rank {rank}"));
    Some(format!("{who} timed out in {call} number {}", &found[1]))
}

/// Whom the victims point at: the peer that most of them lost, or the few ranks that are not among them.
fn suspects(group: &Group) -> Option<String> {
    if group.cause.kind == Kind::Hang {
        let silent: Vec<Rank> = (0..*group.ranks.last()?).filter(|rank| !group.ranks.contains(rank)).collect();
        let are_few = !silent.is_empty() && 2 * silent.len() <= group.ranks.len();
        return are_few.then(|| format!(" No timeout came from {}: look there first.", numbered("rank", &silent)));
    }
    let (peer, &count) = group.peers.iter().max_by_key(|(_, count)| **count)?;
    (count > 1 && 2 * count > group.lines).then(|| format!(" {count} of them name the peer {peer}: look there first."))
}
