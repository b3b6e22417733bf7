//! The one model behind a live run, a saved file and every screen.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Activity, Case, CaseId, CaseInLaunch, Check, Ending, Expectation, Finding, HeldRound, KnownGood, Launch, Plan,
    Skipped, Transport, Watched, without_secrets,
};
use crate::text::printable;
use crate::units::Nanos;

/// Far above the largest machines, which have a few hundred thousand GPUs or cores to a job.
pub const MAX_RANKS: usize = 1 << 20;
const LOG_LINES_KEPT: usize = 2000;
const LOG_LINE_CHARS: usize = 500;

/// Everything known about a run or a log. It is saved as it is, and scripts read these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    pub origin: Origin,
    /// The program that measured, with its version.
    pub tool: String,
    pub command: Vec<String>,
    /// RFC 3339.
    pub started: Option<String>,
    /// What `--label` said.
    pub label: Option<String>,
    /// The rules of `--expect`.
    pub expectations: Vec<Expectation>,
    /// The links of the `--baseline` profile, which the hosts are compared with.
    pub known_good: Option<Arc<KnownGood>>,
    /// The end of the run's timeline so far.
    pub elapsed_ns: Nanos,
    /// Null while the run goes on, and where it was killed before it could say.
    pub ending: Option<Ending>,
    pub activity: Activity,
    /// The index of the case being measured.
    pub current_case: Option<CaseId>,
    /// The index of the matrix being measured, among the latest launch's links.
    pub current_links: Option<usize>,
    /// The latest plan.
    pub plan: Option<Plan>,
    /// The settings that were compared, if any. The first is the base.
    pub variants: Vec<Variant>,
    /// Why whole launches of the variants alternated, where they could not take short turns.
    pub alternated_because: Option<String>,
    /// Oldest first. An import has one for each logged run whose hosts differ from those of the run before.
    pub launches: Vec<Launch>,
    /// Findings that cannot be derived from the rest; `collscope report` adds those that can.
    pub findings: Vec<Finding>,
    pub skipped: Vec<Skipped>,
    // The large parts sit behind `Arc`, so that drawing and saving can take a cheap snapshot.
    pub cases: Vec<Arc<Case>>,
    pub held_case: Option<CaseId>,
    /// The latest rounds of the held case.
    pub held_rounds: VecDeque<HeldRound>,
    /// The last lines that the job printed.
    pub log: Arc<VecDeque<String>>,
    /// How many lines it printed, kept or not.
    pub log_lines: u64,
}

/// One of the settings that a run compared. The first is the base.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Variant {
    pub name: String,
    /// Its variables and launcher as the user wrote them, less any secret.
    pub settings: String,
}

/// Where a profile's times come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// `collscope run` measured them.
    #[default]
    Run,
    /// They were read from another tool's log.
    Import,
    /// `collscope watch` took them from a user's own job.
    Watch,
}

impl Profile {
    pub fn new(origin: Origin, tool: String) -> Self {
        let launches = if origin == Origin::Import { vec![Launch::default()] } else { Vec::new() };
        Self { origin, tool, launches, ..Self::default() }
    }

    /// The index of the latest launch; 0 before the first.
    pub fn latest_index(&self) -> usize {
        self.launches.len().saturating_sub(1)
    }

    /// An empty launch stands in for one that has not begun.
    pub fn launch(&self, index: usize) -> &Launch {
        static NOT_BEGUN: LazyLock<Launch> = LazyLock::new(Launch::default);
        self.launches.get(index).unwrap_or(&NOT_BEGUN)
    }

    pub fn latest(&self) -> &Launch {
        self.launch(self.latest_index())
    }

    /// The calls of the user's own program, where the profile is of nothing else. The cases are then its collectives.
    pub fn watched(&self) -> Option<&Watched> {
        self.latest().watched.as_deref().filter(|_| self.launches.iter().all(|launch| launch.watched.is_some()))
    }

    pub fn latest_with_links(&self) -> Option<&Launch> {
        self.launches.iter().rfind(|launch| launch.has_job() && !launch.latest_links().is_empty())
    }

    /// `None` where that launch has no per-rank times for the case.
    pub fn in_launch<'a>(&'a self, case: &'a Case, index: usize) -> Option<CaseInLaunch<'a>> {
        let (launch, times) = (self.launches.get(index)?, case.rank_times().find(|times| times.launch == index)?);
        Some(CaseInLaunch { case, launch, times, members: &launch.communicators.get(times.communicator)?.members })
    }

    /// Every host that any launch ran on, in order of first appearance.
    pub fn host_names(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let hosts = self.launches.iter().flat_map(|launch| &launch.job.hosts);
        hosts.map(|host| host.name.as_str()).filter(|name| seen.insert(*name)).collect()
    }

    pub fn log_line(&mut self, line: &str) {
        self.log_lines += 1;
        if let Some((transport, launch)) = Transport::from_nccl_line(line).zip(self.launches.last_mut()) {
            launch.add_transport(transport);
        }
        let log = Arc::make_mut(&mut self.log);
        if log.len() == LOG_LINES_KEPT {
            log.pop_front();
        }
        log.push_back(without_secrets(&printable(line)).chars().take(LOG_LINE_CHARS).collect());
    }

    pub fn current(&self) -> Option<&Case> {
        self.cases.get(self.current_case?).map(Arc::as_ref)
    }

    /// The case or the links being measured, in words.
    pub fn doing(&self) -> Option<String> {
        let links = || Some(format!("links on {}", self.latest().links.get(self.current_links?)?.backend));
        self.current().map(|case| case.key.label()).or_else(links)
    }

    /// Whether nothing has been planned, and no watched rank has been heard.
    pub fn is_empty(&self) -> bool {
        self.cases.is_empty()
            && self.launches.iter().flat_map(|launch| &launch.watched).all(|watched| watched.ranks.is_empty())
            && self.launches.iter().all(|launch| launch.links.is_empty())
    }

    /// Whether anything was timed, counted or found wrong.
    pub fn has_results(&self) -> bool {
        self.has_wrong_results()
            || self.cases.iter().any(|case| case.has_result())
            || self.launches.iter().flat_map(|launch| &launch.watched).any(|watched| !watched.calls.is_empty())
            || self.launches.iter().flat_map(|launch| &launch.links).any(|matrix| !matrix.links.is_empty())
    }

    /// The number of the latest sweep.
    pub fn latest_run(&self) -> u32 {
        let of_links = self.launches.iter().flat_map(|launch| &launch.links).map(|matrix| matrix.run);
        self.cases.iter().map(|case| case.run).chain(of_links).max().unwrap_or(1)
    }

    /// The verdict on each case and link matrix.
    pub fn checks(&self) -> impl Iterator<Item = Check> {
        let matrices = self.launches.iter().flat_map(|launch| &launch.links);
        let of_links =
            matrices.filter(|matrix| !matrix.is_spot_check || matrix.check == Check::Failed).map(|matrix| matrix.check);
        self.cases.iter().map(|case| case.check).chain(of_links)
    }

    pub fn has_wrong_results(&self) -> bool {
        self.checks().any(|check| check == Check::Failed)
    }

    /// Whether every index and array length is one that the rest of the program can rely on.
    pub fn is_consistent(&self) -> bool {
        let fits = |case: &Case| {
            (1..=MAX_RANKS).contains(&case.key.ranks)
                && case.rank_times().all(|times| self.launch(times.launch).fits(times, case.key.ranks))
        };
        self.launches.iter().all(Launch::is_consistent) && self.cases.iter().all(|case| fits(case))
    }
}
