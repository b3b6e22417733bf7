//! What PyTorch's ranks say of themselves as a job fails: their tracebacks, and the calls that they timed out in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use super::place::Place;
use crate::collective::Collective;
use crate::frames::Frame;
use crate::hangs::{self, Activity, Awaited, Communicator, RankState, Reason, Standstill, Wait};
use crate::model::{Finding, Job, MAX_RANKS};
use crate::text::printable;
use crate::units::Rank;

/// The name that PyTorch gives the group of all ranks.
const DEFAULT_GROUP: &str = "0";
const MAX_GROUPS: usize = 64;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

static FRAME: LazyLock<Regex> = LazyLock::new(|| regex(r#"  File "(.{1,500})", line ([0-9]+), in (\S+)"#));
static EXCEPTION: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?:^|\]: ?|^\s*[0-9]+: )([A-Za-z_][A-Za-z0-9_.]{0,99})(?:: |\s*$)"));
static SUMMARY: LazyLock<Regex> = LazyLock::new(|| regex(r"  (host|rank) +: (\S{1,100})"));
static GROUP: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\[(?:PG (?:ID [0-9]+ PG GUID )?([0-9a-f]{1,40})\S* )?Rank ([0-9]+)\]"));
static WORK: LazyLock<Regex> =
    LazyLock::new(|| regex(r"timeout: WorkNCCL\(SeqNum=([0-9]+), OpType=_?([A-Z_]{1,40})(?:, NumelIn=([0-9]+))?"));
static COUNTS: LazyLock<Regex> =
    LazyLock::new(|| regex(r"ast enqueued (?:NCCL )?work: (-?[0-9]+), last completed (?:NCCL )?work: (-?[0-9]+)"));
static ABSENT: LazyLock<Regex> = LazyLock::new(|| regex(r"Ranks? ([0-9][0-9, ]*) failed to pass monitoredBarrier"));
static FINGERPRINT: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"Rank ([0-9]+) is running collective: CollectiveFingerPrint\(SequenceNumber=([0-9]+),? ?OpType=_?([A-Z_]{1,40})(?:, TensorShape=(\[[0-9, ]{0,80}\]))?(?:, TensorDtypes=(\w{1,20}))?",
    )
});

/// The end of a traceback.
#[derive(Clone)]
pub struct Raised {
    pub exception: String,
    /// The innermost frame of the program's own.
    pub site: Option<String>,
}

/// A traceback so far.
#[derive(Clone, Default)]
struct Traceback {
    site: Option<String>,
    /// The innermost function of PyTorch's.
    callee: Option<String>,
}

/// The call that a rank gave up in.
#[derive(Clone)]
struct TimedOut {
    /// `None` where the line does not say, and the rank's place in the group shows that it is not the default one.
    group: Option<String>,
    /// Gloo gives none.
    number: Option<u64>,
    call: String,
    site: Option<String>,
}

/// All ranks of one job.
#[derive(Clone, Default)]
pub struct PyTorchRanks {
    /// Older releases put no rank before a traceback's lines.
    tracebacks: BTreeMap<Option<Rank>, Traceback>,
    timed_out: BTreeMap<Rank, TimedOut>,
    /// By process group and rank: how many collectives it has enqueued, and completed.
    counts: BTreeMap<String, BTreeMap<Rank, (u64, u64)>>,
    /// Those that a monitored barrier has named.
    absent: BTreeSet<Rank>,
    /// The first collective that PyTorch's own check found to differ: its number, and each rank's version.
    fingerprints: Option<(u64, BTreeMap<Rank, String>)>,
    /// From torchrun's summary. Its last entry is the first failure.
    hosts: BTreeMap<Rank, String>,
    next_host: Option<String>,
    pub first_failure: Option<Rank>,
}

/// `all-gather` for `_ALLGATHER_BASE`.
pub fn call_named(name: &str) -> String {
    let name = name.trim_end_matches("_BASE").trim_end_matches("_COALESCED");
    name.parse().map_or(name.to_lowercase(), |collective: Collective| collective.to_string())
}

fn rank_in(digits: &str) -> Option<Rank> {
    digits.trim().parse().ok().filter(|&rank| rank < MAX_RANKS)
}

fn sides(versions: impl Iterator<Item = (Rank, String)>) -> Vec<(String, Vec<Rank>)> {
    let mut sides: BTreeMap<String, Vec<Rank>> = BTreeMap::new();
    versions.for_each(|(rank, call)| sides.entry(call).or_default().push(rank));
    Vec::from_iter(sides)
}

impl PyTorchRanks {
    /// Returns what was raised, if the line ends a traceback.
    pub fn read(&mut self, line: &str) -> Option<Raised> {
        if line.contains("Traceback (most recent call last):") {
            self.tracebacks.insert(Place::rank_of(line), Traceback::default());
            return None;
        }
        let raised = if self.tracebacks.is_empty() { None } else { self.follow_traceback(line) };
        if line.contains("      : ") {
            self.read_summary(line);
        } else if ["Rank", "Timed out waiting"].iter().any(|word| line.contains(word)) {
            self.read_failure(line, raised.as_ref().map(|(_, traceback)| traceback));
        }
        raised.map(|(exception, traceback)| Raised { exception, site: traceback.site })
    }

    fn follow_traceback(&mut self, line: &str) -> Option<(String, Traceback)> {
        let rank = Place::rank_of(line);
        let traceback = self.tracebacks.get_mut(&rank)?;
        if let Some(found) = FRAME.captures(line) {
            let frame = Frame::python(&found[3], &found[1], found[2].parse().ok()?);
            if frame.is_library {
                traceback.callee = frame.function;
            } else {
                (traceback.site, traceback.callee) = (Some(frame.to_string()), None);
            }
            return None;
        }
        // The lines of source between the frames are indented.
        let is_a_class = |name: &&str| {
            name.rsplit('.')
                .next()
                .is_some_and(|last| last.starts_with(char::is_uppercase) && last.contains(char::is_lowercase))
        };
        let name = EXCEPTION.captures(line).and_then(|found| Some(found.get(1)?.as_str())).filter(is_a_class)?;
        Some((name.into(), self.tracebacks.remove(&rank)?))
    }

    fn read_summary(&mut self, line: &str) -> Option<()> {
        let found = SUMMARY.captures(line)?;
        if &found[1] == "host" {
            self.next_host = Some(printable(&found[2]));
        } else {
            let rank = rank_in(&found[2])?;
            self.hosts.insert(rank, self.next_host.take()?);
            self.first_failure = Some(rank);
        }
        Some(())
    }

    fn read_failure(&mut self, line: &str, traceback: Option<&Traceback>) -> Option<()> {
        for found in FINGERPRINT.captures_iter(line) {
            let details =
                [found.get(4), found.get(5)].into_iter().flatten().map(|detail| format!(" {}", detail.as_str()));
            let (number, call) = (found[2].parse().ok()?, call_named(&found[3]) + &details.collect::<String>());
            self.fingerprints.get_or_insert((number, BTreeMap::new())).1.entry(rank_in(&found[1])?).or_insert(call);
        }
        let (rank, in_group) = (Place::rank_of(line)?, GROUP.captures(line));
        let is_at_own_place = in_group.as_ref().is_none_or(|found| rank_in(&found[2]) == Some(rank));
        let named = in_group.and_then(|found| Some(found.get(1)?.as_str().to_owned()));
        let group = named.or(is_at_own_place.then(|| DEFAULT_GROUP.into()));
        let site = traceback.and_then(|traceback| traceback.site.clone());
        if let Some(found) = WORK.captures(line) {
            let call = call_named(&found[2]);
            // Ranks may rightly give the other collectives different sizes.
            let size = found.get(3).filter(|_| ["all-reduce", "broadcast"].contains(&call.as_str()));
            let call = size.map_or(call.clone(), |size| format!("{call} [{}]", size.as_str()));
            self.timed_out.entry(rank).or_insert(TimedOut { group, number: found[1].parse().ok(), call, site });
        } else if let Some(found) = COUNTS.captures(line).filter(|_| self.counts.len() < MAX_GROUPS) {
            let [enqueued, completed] = [1, 2].map(|index| found[index].parse().unwrap_or(0));
            // A timeout's own line does not name its group, and the next one does.
            if let Some(own) = self.timed_out.get_mut(&rank).filter(|_| !line.contains("dump signal")) {
                own.group.clone_from(&group);
            }
            self.counts.entry(group?).or_default().entry(rank).or_insert((enqueued, completed));
        } else if line.contains("Timed out waiting") || line.contains("monitoredBarrier") {
            let absent = ABSENT.captures(line);
            self.absent.extend(absent.iter().flat_map(|found| found[1].split(',').filter_map(rank_in)));
            let callee = traceback.and_then(|traceback| traceback.callee.clone());
            let call = callee.unwrap_or(if absent.is_some() { "monitored_barrier" } else { "a call" }.into());
            self.timed_out.entry(rank).or_insert(TimedOut { group, number: None, call, site });
        }
        Some(())
    }

    pub fn host_of(&self, rank: Rank) -> Option<&String> {
        self.hosts.get(&rank)
    }

    fn located(&self, finding: Finding) -> Finding {
        let hosts: BTreeSet<&String> = finding.ranks.iter().filter_map(|&rank| self.host_of(rank)).collect();
        Finding { hosts: hosts.into_iter().cloned().collect(), is_between_hosts: true, is_of_software: true, ..finding }
    }

    /// What PyTorch's own check has found.
    pub fn stated_mismatch(&self) -> Option<Finding> {
        let (number, versions) = self.fingerprints.clone()?;
        let sides = sides(versions.into_iter());
        (sides.len() > 1)
            .then(|| self.located(hangs::mismatch(&Job::default(), &format!("collective {number}"), &sides)))
    }

    /// Empty where the timeouts single out no rank. A log need not have all ranks' lines.
    pub fn causes_of_timeouts(&self) -> Vec<Finding> {
        let has_messages =
            self.timed_out.values().any(|own| ["send", "recv", "coalesced"].iter().any(|name| own.call.contains(name)));
        if has_messages || self.timed_out.values().any(|own| own.group.is_none()) {
            return Vec::new();
        }
        let findings = self.mismatch().map_or_else(|| self.hangs(), |finding| vec![finding]);
        findings.into_iter().map(|finding| self.located(finding)).collect()
    }

    fn mismatch(&self) -> Option<Finding> {
        let mut calls: BTreeMap<_, Vec<(Rank, String)>> = BTreeMap::new();
        for (&rank, own) in self.timed_out.iter().filter(|(_, own)| own.call != "a call") {
            calls.entry((own.group.as_deref()?, own.number)).or_default().push((rank, own.call.clone()));
        }
        // Without numbers, different calls may also be those before and after a rank that is missing.
        let is_whole = self.absent.is_empty() && self.silent().is_empty();
        let mut differing = calls.into_iter().map(|(place, calls)| (place, sides(calls.into_iter())));
        let ((group, number), sides) =
            differing.find(|((_, number), sides)| sides.len() > 1 && (number.is_some() || is_whole))?;
        let which = number
            .map_or("the call that timed out".into(), |number| format!("collective {number} of {}", describe(group)));
        let finding = hangs::mismatch(&Job::default(), &which, &sides);
        let sites: BTreeSet<&String> =
            finding.ranks.iter().filter_map(|rank| self.timed_out[rank].site.as_ref()).collect();
        let message = sites
            .first()
            .map_or(finding.message.clone(), |site| format!("{} The odd call is at {site}.", finding.message));
        Some(Finding { message, sites: sites.into_iter().cloned().collect(), ..finding })
    }

    /// The ranks that are known to exist, and have said nothing of where they stand.
    fn silent(&self) -> Vec<Rank> {
        let heard: BTreeSet<Rank> =
            self.timed_out.keys().chain(self.counts.values().flat_map(BTreeMap::keys)).copied().collect();
        let known = || heard.iter().chain(self.hosts.keys()).copied();
        let silent: Vec<Rank> = (0..=known().max().unwrap_or(0)).filter(|rank| !heard.contains(rank)).collect();
        // With more, this is probably one host's log.
        if silent.len() <= heard.len() { silent } else { Vec::new() }
    }

    fn hangs(&self) -> Vec<Finding> {
        let mut names: Vec<&str> = self.counts.keys().map(String::as_str).chain([DEFAULT_GROUP]).collect();
        names.extend(self.timed_out.values().filter_map(|own| own.group.as_deref()));
        names.sort_unstable();
        names.dedup();
        let mut standstill = Standstill::default();
        let mut add = |rank: Rank,
                       group: &str,
                       joined: Option<u64>,
                       wait: Option<(u64, String)>,
                       doing: String,
                       site: Option<String>| {
            let id = names.binary_search(&group).unwrap_or(0) as u64;
            let name = (self.timed_out.values().any(|own| own.number.is_some()) || !self.counts.is_empty())
                .then(|| describe(group));
            let communicator = Communicator { name, joined: BTreeMap::new(), has_unknown_members: false };
            standstill.communicators.entry(id).or_insert(communicator).joined.insert(rank, joined);
            let waiting = |(number, call)| {
                Activity::Waiting(Wait {
                    awaited: Awaited::Collective { communicator: id, number },
                    call,
                    lasted: None,
                })
            };
            if wait.is_some() || !standstill.ranks.contains_key(&rank) {
                standstill.ranks.insert(
                    rank,
                    RankState { activity: wait.map_or(Activity::Stuck, waiting), doing, sites: Vec::from_iter(site) },
                );
            }
        };
        for (group, ranks) in &self.counts {
            let most = ranks.values().map(|&(enqueued, _)| enqueued).max().unwrap_or(0);
            for (&rank, &(enqueued, completed)) in ranks {
                let wait = (enqueued > completed).then(|| (completed + 1, "a call".into()));
                add(rank, group, Some(enqueued), wait, format!("enqueued {enqueued} calls, and others {most}"), None);
            }
        }
        for (&rank, TimedOut { group, number, call, site }) in &self.timed_out {
            let (group, number) = (group.as_deref().unwrap_or(DEFAULT_GROUP), number.unwrap_or(1));
            let enqueued =
                self.counts.get(group).and_then(|ranks| ranks.get(&rank)).map_or(0, |&(enqueued, _)| enqueued);
            let call = site.as_ref().map_or(call.clone(), |site| format!("{call} at {site}"));
            add(
                rank,
                group,
                Some(number.max(enqueued)),
                Some((number, call.clone())),
                format!("in {call}"),
                site.clone(),
            );
        }
        for &rank in &self.absent {
            add(rank, DEFAULT_GROUP, Some(0), None, "never came".into(), None);
        }
        for rank in self.silent().into_iter().filter(|rank| !self.absent.contains(rank)) {
            add(
                rank,
                DEFAULT_GROUP,
                None,
                None,
                "printed no timeout, though the launcher may have ended it first".into(),
                None,
            );
        }
        let causes = standstill.root_causes().into_iter().filter(|cause| cause.reason != Reason::AllJoined);
        causes.map(|cause| standstill.finding(&cause, &Job::default())).collect()
    }
}

fn describe(group: &str) -> String {
    if group == DEFAULT_GROUP { "the default process group".into() } else { format!("process group {group}") }
}
