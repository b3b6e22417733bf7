//! Explains a job's failure from what it printed: the first cause, told apart from the ranks that only lost their peer.

mod place;
mod pytorch;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use crate::model::{Ending, Finding, Kind, Severity, without_secrets};
use crate::text::{abridged, counted, numbered, printable};
use crate::units::Rank;
use place::Place;
use pytorch::{PyTorchRanks, Raised};
use table::{CAUSES, Cause, EXCEPTION, Role};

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
    /// Where that line ends a traceback.
    raised: Option<Raised>,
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
    pytorch: PyTorchRanks,
    is_live: bool,
}

impl Causes {
    /// For a run of collscope's own, which knows by itself who died and how.
    pub fn for_live_run() -> Self {
        Self { is_live: true, ..Self::default() }
    }

    /// Returns whether the line said anything.
    pub fn read(&mut self, number: u64, line: &str) -> bool {
        if line.contains("CCL INFO") && !line.contains("CCL WARN") {
            return false;
        }
        // A launcher's own Python ends like this when it is told to stop.
        let raised = self.pytorch.read(line).filter(|raised| !raised.exception.ends_with("SignalException"));
        let rows = PATTERNS.is_match(line).then(|| PATTERNS.matches(line)).into_iter().flatten();
        let mut rows = rows.filter(|&row| !(self.is_live && CAUSES[row].is_of_launcher));
        let Some(row) = rows.next().or(raised.as_ref().map(|_| CAUSES.len())) else { return false };
        let (cause, place) = (CAUSES.get(row).unwrap_or(&EXCEPTION), Place::of(line));
        let words = line
            .split_once("CCL WARN")
            .map(|(_, words)| words)
            .or_else(|| Some(&line[line.find("Watchdog caught")?..]))
            .unwrap_or(line);
        let quote: String = without_secrets(&printable(words.trim())).chars().take(LONGEST_QUOTE).collect();
        let kind = match &raised {
            Some(raised) if row == CAUSES.len() => raised.exception.clone(),
            _ if cause.role == Role::Warning => NUMBERS.replace_all(&quote, "").into(),
            _ => String::new(),
        };
        let mut key = (row, kind);
        if self.groups.len() >= MAX_KINDS && !self.groups.contains_key(&key) {
            key.1.clear();
        }
        let (hosts, ranks, peers) = Default::default();
        let group = self.groups.entry(key).or_insert(Group {
            cause,
            line: number,
            quote,
            place: place.clone(),
            raised,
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
        let precise: Vec<&Group> =
            causes.iter().copied().filter(|group| !group.cause.is_vague && group.raised.is_none()).collect();
        causes.retain(|group| {
            !group.cause.is_vague || !precise.iter().any(|other| other.hosts.is_superset(&group.hosts))
        });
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
        } else if let Some(victim) = victims.iter().min_by_key(|group| group.cause.kind != Kind::Hang) {
            let followed = if victim.cause.kind == Kind::Hang { self.pytorch.causes_of_timeouts() } else { Vec::new() };
            findings.extend(if followed.is_empty() { vec![self.describe(victim, has_failed)] } else { followed });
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
        let Group { cause, line, quote, raised, .. } = group;
        if let Some(finding) = self.pytorch.stated_mismatch().filter(|_| cause.kind == Kind::MismatchedCollectives) {
            return finding;
        }
        let (mut place, mut ranks, mut hosts) = (group.place.clone(), group.ranks.clone(), group.hosts.clone());
        // torchrun's summary has the hosts, and says who failed first.
        if cause.role == Role::Cause && place.rank.is_none() && place.host.is_none() {
            place.rank = self.pytorch.first_failure;
            ranks.extend(place.rank);
        }
        place.host = place.host.or_else(|| self.pytorch.host_of(place.rank?).cloned());
        hosts.extend(ranks.iter().filter_map(|&rank| self.pytorch.host_of(rank)).cloned());
        let site = raised.as_ref().and_then(|raised| raised.site.clone());
        let exception = raised
            .as_ref()
            .filter(|_| cause.pattern.is_empty())
            .map(|raised| format!("{} was raised", raised.exception));
        let what = exception.or_else(|| timed_out_call(group)).unwrap_or_else(|| cause.what.into());
        let what = site.as_ref().map_or(what.clone(), |site| format!("{what} at {site}"));
        let on = place
            .describe()
            .filter(|_| cause.kind != Kind::Hang || place.host.is_some())
            .map(|place| format!(" on {place}"))
            .unwrap_or_default();
        let source = if self.is_live { format!("line {line} of the job's output") } else { format!("line {line}") };
        let mut message = format!("{what}{on}, says {source}: \"{quote}\".");
        if group.lines > 1 {
            let hosts = match hosts.len() {
                0 | 1 => String::new(),
                2 => format!(", on {}", abridged(&Vec::from_iter(&hosts))),
                count => format!(", on {count} hosts"),
            };
            message = format!("{message} {} say so{hosts}.", counted(group.lines, "line"));
        }
        message.extend(suspects(group));
        if cause.kind == Kind::Hang {
            // Those that time out are the ones that waited.
            ranks = silent_ranks(group).into_iter().collect();
        }
        let kind = if matches!(cause.kind, Kind::RankDied | Kind::Hang) && (self.is_live || !has_failed) {
            Kind::LibraryError
        } else {
            cause.kind
        };
        Finding {
            hosts: Vec::from_iter(hosts),
            ranks: Vec::from_iter(ranks),
            sites: Vec::from_iter(site),
            // Every rank of a failed job may report that it failed.
            is_between_hosts: cause.role != Role::Cause || cause.is_of_job,
            is_of_software: !cause.is_of_host,
            ..Finding::new(
                kind,
                if has_failed { Severity::Error } else { Severity::Warning },
                // An exception's name keeps its case.
                if cause.pattern.is_empty() { message } else { capitalised(&message) },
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
    let call = pytorch::call_named(&found[2]);
    let who = group.place.rank.map_or("a rank".into(), |rank| format!("rank {rank}"));
    Some(format!("{who} timed out in {call} number {}", &found[1]))
}

/// Those that are not among the victims, if they are few.
fn silent_ranks(group: &Group) -> Vec<Rank> {
    let silent: Vec<Rank> =
        (0..group.ranks.last().copied().unwrap_or(0)).filter(|rank| !group.ranks.contains(rank)).collect();
    if 2 * silent.len() <= group.ranks.len() { silent } else { Vec::new() }
}

/// Whom the victims point at: the peer that most of them lost, or the few ranks that are not among them.
fn suspects(group: &Group) -> Option<String> {
    if group.cause.kind == Kind::Hang {
        let silent = Some(silent_ranks(group)).filter(|silent| !silent.is_empty())?;
        return Some(format!(" No timeout came from {}: look there first.", numbered("rank", &silent)));
    }
    let (peer, &count) = group.peers.iter().max_by_key(|(_, count)| **count)?;
    (count > 1 && 2 * count > group.lines).then(|| format!(" {count} of them name the peer {peer}: look there first."))
}
