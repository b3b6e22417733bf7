//! What every importer hands over, and how that becomes a profile.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::{Hints, ImportError, MAX_CASES, MAX_RANKS, Outcome};
use crate::causes::Causes;
use crate::collective::{Collective, DataType, Op};
use crate::model::{
    Activity, Backend, Case, CaseKey, Check, Ending, Finding, Job, Kind, Launch, Memory, Origin, Placement, Profile,
    Registration, Severity, Skipped, Software, Statistic, Timing, Workload,
};
use crate::text::{abridged, counted, joined, printable};
use crate::units::{Bytes, Nanos, Rank};

/// A log with more to say than this repeats itself.
const MAX_NOTES: usize = 50;

/// One result of a log.
#[derive(Clone, Default)]
pub struct Entry {
    /// Already the total size.
    pub bytes: u64,
    pub micros: f64,
    pub dtype: Option<DataType>,
    pub op: Option<Op>,
    pub root: Option<Rank>,
    pub placement: Option<Placement>,
    pub graph: bool,
    pub registration: Option<Registration>,
    pub is_right: Option<bool>,
    pub min_micros: Option<f64>,
    pub p99_micros: Option<f64>,
    /// Added to the table's remark.
    pub aside: Option<String>,
}

/// A log's results that differ only in size.
pub struct Table {
    pub tool: String,
    pub collective: Collective,
    pub ranks: usize,
    pub backend: String,
    pub memory: Memory,
    pub timing: Timing,
    pub statistic: Statistic,
    /// What the tool's time is, in words.
    pub remark: String,
    pub entries: Vec<Entry>,
}

/// Everything learned so far.
#[derive(Clone)]
pub struct ProfileBuilder {
    pub hints: Hints,
    pub profile: Profile,
    pub software: Software,
    pub causes: Causes,
    pub traces: Vec<super::traces::RankTrace>,
    /// Where the next table ran, if the log says.
    next_launch: Option<Launch>,
    launches: Vec<Launch>,
    /// NCCL's version on each host that said.
    pub nccl_versions: BTreeMap<String, String>,
    pub unusable_rows: usize,
    /// Whether a line looked like part of a profile, or of the JSON of nccl-tests.
    pub has_json: bool,
    tools: BTreeSet<String>,
    runs: u32,
    /// Runs that ended early.
    early_ends: Vec<String>,
    failures: Vec<String>,
}

fn nanos(micros: f64) -> Nanos {
    Nanos((micros * 1e3).round() as u64)
}

/// The total size, from the one that OSU, IMB or PSSG print: one rank's block of a collective that has blocks.
pub fn total_bytes(printed: u64, collective: Collective, ranks: usize) -> Option<u64> {
    printed.checked_mul(collective.blocks(ranks))
}

impl ProfileBuilder {
    pub fn new(hints: Hints) -> Self {
        let (software, nccl_versions, tools, early_ends, failures) = Default::default();
        Self {
            hints,
            profile: Profile::new(Origin::Import, String::new()),
            software,
            causes: Causes::default(),
            traces: Vec::new(),
            next_launch: None,
            launches: Vec::new(),
            nccl_versions,
            unusable_rows: 0,
            has_json: false,
            tools,
            runs: 0,
            early_ends,
            failures,
        }
    }

    pub fn skip(&mut self, what: &str, reason: &str) {
        let skipped = Skipped { what: printable(what).chars().take(80).collect(), reason: reason.into() };
        if self.profile.skipped.len() < MAX_NOTES && !self.profile.skipped.contains(&skipped) {
            self.profile.skipped.push(skipped);
        }
    }

    pub fn ended_early(&mut self, what: &str) {
        if self.early_ends.len() < MAX_CASES {
            self.early_ends.push(printable(what).chars().take(300).collect());
        }
    }

    /// The log says that validation failed, without or besides saying in which row.
    pub fn fail(&mut self, what: &str) {
        if self.failures.is_empty() {
            self.failures.push(printable(what).chars().take(200).collect());
        }
    }

    pub fn find(&mut self, finding: Finding) {
        if self.profile.findings.len() < MAX_NOTES && !self.profile.findings.contains(&finding) {
            self.profile.findings.push(finding);
        }
    }

    pub fn next_table_ran_on(&mut self, launch: Launch) {
        self.next_launch = Some(launch);
    }

    /// Records the launch of a table, or of a run that had none, and returns its index.
    pub fn add_launch(&mut self) -> usize {
        let launch = self.next_launch.take().unwrap_or_default();
        // A failure is counted each time.
        if self.launches.last() != Some(&launch) || (launch.ending.is_some() && self.launches.len() < MAX_CASES) {
            self.launches.push(launch);
        }
        self.launches.len() - 1
    }

    pub fn check_room(&self, more_cases: usize) -> Outcome {
        if self.profile.cases.len() + more_cases > MAX_CASES { Err(ImportError::TooManyCases) } else { Ok(()) }
    }

    pub fn add(&mut self, table: Table) -> Outcome {
        if table.ranks > MAX_RANKS {
            return Err(ImportError::TooManyRanks);
        }
        self.check_room(table.entries.len())?;
        let backend = printable(self.hints.backend.as_ref().unwrap_or(&table.backend));
        let memory =
            backend.parse().ok().filter(|_| self.hints.backend.is_some()).map_or(table.memory, Backend::memory);
        let launch = self.add_launch();
        let groups = self.launches[launch].communicators.first().map(|communicator| communicator.groups);
        let (first_run, mut repeats) = (self.runs + 1, HashMap::new());
        for entry in table.entries {
            let Entry { dtype, op, root, placement, graph, registration, .. } = entry;
            let key = CaseKey {
                memory,
                groups,
                dtype,
                op,
                root,
                placement,
                timing: table.timing,
                graph,
                registration,
                bytes: Bytes(entry.bytes),
                ..CaseKey::new(Workload::Collective(table.collective), backend.clone(), table.ranks)
            };
            // A size that comes again is another run of it, except the empty one that small sizes all round to.
            let repeat: &mut u32 = repeats.entry((key.clone(), entry.aside.clone())).or_default();
            let run = first_run + std::mem::replace(repeat, *repeat + 1);
            if run > first_run && entry.bytes == 0 {
                continue;
            }
            self.runs = self.runs.max(run);
            self.profile.cases.push(Arc::new(Case {
                statistic: table.statistic,
                launch: Some(launch),
                remark: Some(joined(std::iter::once(&table.remark).chain(&entry.aside), "; ")),
                check: entry
                    .is_right
                    .map_or(Check::Unchecked, |is_right| if is_right { Check::Passed } else { Check::Failed }),
                settled: true,
                time_ns: Some(nanos(entry.micros)),
                min_ns: entry.min_micros.map(nanos),
                p99_ns: entry.p99_micros.map(nanos),
                ..Case::new(key, run)
            }));
        }
        if self.tools.len() < MAX_NOTES {
            self.tools.insert(printable(&table.tool));
        }
        Ok(())
    }

    fn why_empty(&self) -> ImportError {
        let skipped: Vec<&str> = self.profile.skipped.iter().map(|skipped| skipped.what.as_str()).collect();
        ImportError::Empty(match self.early_ends.first() {
            Some(ended_early) => ended_early.clone(),
            None if self.unusable_rows > 0 => {
                format!("none of its {} could be read", counted(self.unusable_rows, "row"))
            }
            None if !skipped.is_empty() => {
                format!("it has only tables that are no collective of collscope's: {}", abridged(&skipped))
            }
            None if self.has_json => "it has other text before its JSON: keep only the part in braces".into(),
            None if self.software.nccl.is_some() || self.software.rccl.is_some() => {
                "it has NCCL's debug lines, but no table of times".into()
            }
            None => return ImportError::Foreign,
        })
    }

    fn wrong_results(&self) -> Option<Finding> {
        let failed: Vec<_> = self.profile.cases.iter().filter(|case| case.check == Check::Failed).collect();
        let message = match failed.first() {
            Some(first) => format!(
                "The log's own validation failed in {}, first at {}.",
                counted(failed.len(), "result"),
                first.key.label()
            ),
            None => format!("The log's own validation failed: {}", self.failures.first()?),
        };
        let advice = "Trust no timing from this run. Repeat it with another transport or library version to find what \
                      corrupts the data.";
        Some(Finding::new(Kind::WrongResults, Severity::Error, message, advice))
    }

    fn incomplete(&self) -> Vec<Finding> {
        let early = self.early_ends.first().map(|first| {
            let (alike, others): (Vec<&String>, _) = self.early_ends[1..].iter().partition(|&other| other == first);
            let alike = (!alike.is_empty()).then(|| format!("Likewise {}.", counted(alike.len(), "other run")));
            let next = others.first().map(|other| format!("In another run, {other}."));
            let rest =
                (others.len() > 1).then(|| format!("{} did not end either.", counted(others.len() - 1, "more run")));
            (
                joined([Some(format!("In the log, {first}.")), alike, next, rest].into_iter().flatten(), " "),
                "The rows shown are real. Look at the log's end for why it stopped.",
            )
        });
        let unusable = format!(
            "{} could not be used, wholly or in part: cut short, timed out or mixed with other output.",
            counted(self.unusable_rows, "row")
        );
        let rows = (self.unusable_rows > 0).then_some((
            unusable,
            "Those sizes are left out. Send debug output to a file of its own (NCCL_DEBUG_FILE), or raise the tool's \
             limits.",
        ));
        early
            .into_iter()
            .chain(rows)
            .map(|(message, advice)| Finding::new(Kind::Incomplete, Severity::Warning, message, advice))
            .collect()
    }

    fn mixed_versions(&self) -> Option<Finding> {
        let versions: BTreeMap<&String, &String> =
            self.nccl_versions.iter().map(|(host, version)| (version, host)).collect();
        let message = format!(
            "NCCL's version differs: {}.",
            abridged(&versions.iter().map(|(version, host)| format!("{version} on {host}")).collect::<Vec<_>>())
        );
        let finding = Finding::new(
            Kind::MixedVersions,
            Severity::Warning,
            message,
            "Unless these are separate runs, load the same NCCL on every host.",
        );
        (versions.len() > 1).then(|| Finding { hosts: versions.into_values().cloned().collect(), ..finding })
    }

    /// A log without results is a profile too, if it shows why.
    pub fn into_profile(mut self) -> Result<Profile, ImportError> {
        let wrong_results = self.wrong_results();
        if self.profile.cases.is_empty()
            && self.causes.is_empty()
            && wrong_results.is_none()
            && (self.profile.latest().transports.is_empty() || !self.early_ends.is_empty())
            && self.launches.iter().all(|launch| !launch.has_job())
        {
            return Err(self.why_empty());
        }
        let failure = self.causes.ending(self.profile.cases.is_empty() || !self.early_ends.is_empty());
        let ending = match failure {
            Some(_) if wrong_results.is_some() => Ending::WrongResults,
            None if self.profile.cases.is_empty() => Ending::Incomplete,
            failure => failure.unwrap_or(Ending::Completed),
        };
        let causes = self.causes.findings(failure.is_some(), wrong_results.is_some());
        // That a run with a known cause has no rows goes without saying.
        let incomplete =
            if self.profile.cases.is_empty() && failure.is_some() { Vec::new() } else { self.incomplete() };
        let found: Vec<Finding> =
            wrong_results.into_iter().chain(causes).chain(incomplete).chain(self.mixed_versions()).collect();
        if self.launches.is_empty() {
            self.add_launch();
        }
        // Debug lines are not told apart by run.
        self.launches[0].transports = self.profile.launches[0].transports.clone();
        let is_one_run = self.launches.len() == 1;
        for launch in &mut self.launches {
            launch.job = Arc::new(Job { software: vec![self.software.clone()], ..Job::clone(&launch.job) });
            launch.ending = Some(if is_one_run && ending != Ending::Completed {
                ending
            } else {
                launch.ending.unwrap_or(Ending::Completed)
            });
        }
        let mut profile = Profile {
            tool: joined(&self.tools, ", "),
            ending: Some(ending),
            activity: Activity::Idle,
            launches: self.launches,
            ..self.profile
        };
        profile.findings.extend(found);
        name_hosts_in_full(&mut profile);
        Ok(profile)
    }
}

/// NCCL's debug lines cut a host's name at the first dot, and the list of devices need not.
fn name_hosts_in_full(profile: &mut Profile) {
    let mut full_names: HashMap<String, Option<String>> = HashMap::new();
    for name in profile.host_names() {
        let short = name.split('.').next().unwrap_or_default();
        full_names.entry(short.into()).and_modify(|known| *known = None).or_insert(Some(name.into()));
    }
    for host in profile.findings.iter_mut().flat_map(|finding| &mut finding.hosts) {
        if let Some(Some(full)) = full_names.get(host) {
            host.clone_from(full);
        }
    }
}
