//! What profiles mean: curves, headline figures and findings. Nothing here knows where a profile came from.

mod call_totals;
mod ceiling;
mod compare;
#[cfg(test)]
mod examples;
mod findings;
mod gate;
mod gpu_use;
mod host_pairs;
mod host_rates;
mod hosts;
mod job_baseline;
mod job_time;
mod known_good;
mod link_map;
mod lost_time;
mod metric;
mod panels;
mod ranking;
mod series;
mod slow_ports;
mod status;
mod timeline;
mod trend;
mod unit;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use call_totals::CallTotals;
pub use ceiling::Ceiling;
pub use compare::{
    Best, Change, Comparison, ComparisonSet, JobComparison, JobComparisons, JobScale, Place, Ranking, Scale,
    ScalingCurve, Side, Sides, SiteChange, SizeResult, Sweep, Verdict, differences, is_clear, rankings, scaling,
    scaling_curves,
};
pub use findings::Outcome;
pub use gate::{Exit, Gate, Slowdown, SlowdownGate};
pub use gpu_use::GpuUse;
pub use host_pairs::HostPairs;
pub use hosts::HostGroup;
pub use job_baseline::{AgainstBenchmark, benchmark_time};
pub use job_time::{JobTime, shares_over_time};
pub use known_good::{PortChange, known_good};
pub use link_map::{Cell, LinkMap, Speed};
pub use lost_time::{Efficiency, LostTime, Phase};
pub use metric::Metric;
pub use panels::Panel;
pub use ranking::{RankMetric, RankRanking};
pub use series::Series;
pub use status::Status;
pub use timeline::Timeline;
pub use trend::{Trend, has_enough_runs, trends};
pub use unit::Unit;
pub use verdicts::{HostStatus, HostVerdict, Spared};

use crate::model::{Backend, Case, CaseInLaunch, Finding, Launch, Memory, Origin, Profile, Split, Timing, Watched};
use crate::units::Nanos;

/// A profile that is being shown, with its name.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub profile: Arc<Profile>,
    /// Whether a run may still be adding to it.
    pub live: bool,
    /// Whether the others are compared with it, though it comes after them.
    pub is_baseline: bool,
    /// Whether the user named its folder, and not the file.
    pub is_from_folder: bool,
    /// The index of the launch whose hosts, ranks and links are shown. `None` follows the latest.
    pub chosen_launch: Option<usize>,
}

impl Source {
    pub fn saved(name: String, profile: Arc<Profile>) -> Self {
        Self { name, profile, live: false, is_baseline: false, is_from_folder: false, chosen_launch: None }
    }

    pub fn launch_index(&self) -> usize {
        self.chosen_launch.unwrap_or(self.profile.latest_index())
    }

    pub fn launch(&self) -> &Launch {
        self.profile.launch(self.launch_index())
    }

    /// The calls of the user's own program, in the launch that is shown.
    pub fn watched(&self) -> Option<&Watched> {
        self.profile.watched().and(self.launch().watched.as_deref())
    }

    /// The case's per-rank times in the launch that is shown.
    pub fn per_rank<'a>(&'a self, case: &'a Case) -> Option<CaseInLaunch<'a>> {
        // Each variant has launches of its own, so another variant's case shows its latest.
        let is_another_variants = case.key.variant != self.launch().variant;
        self.profile.in_launch(case, if is_another_variants { case.per_rank.launch } else { self.launch_index() })
    }
}

/// One or more profiles, analysed. The first is the subject; the rest are drawn beside it.
pub struct Analysis {
    pub sources: Vec<Source>,
    pub panels: Vec<Panel>,
    /// Most severe first.
    pub findings: Vec<Finding>,
    pub expectations: Vec<Outcome>,
    /// Worst first.
    pub verdicts: Vec<HostVerdict>,
    /// Where the sources are logs of host pairs: each test in them. The first one's matrix is the launch that is shown.
    pub pairs: Vec<HostPairs>,
    pub host_groups: Vec<HostGroup>,
    pub status: Status,
    /// Of the subject's shown launch, like `ceilings`.
    pub link_maps: Vec<LinkMap>,
    /// By split, memory and sweep, each with the hosts that a group spans.
    ceilings: BTreeMap<(Split, Memory, u32), (Ceiling, usize)>,
}

/// An import may have joined several files.
fn has_many_files(sources: &[Source]) -> bool {
    const MAX_FILES_APART: usize = 8;
    let files =
        |source: &Source| source.profile.launches.iter().map(|launch| &launch.file).collect::<BTreeSet<_>>().len();
    sources.iter().map(|source| files(source).max(1)).sum::<usize>() > MAX_FILES_APART
}

impl Analysis {
    pub fn of(sources: Vec<Source>) -> Self {
        let panels = panels::panels(&sources);
        let pairs = HostPairs::all(&sources);
        let mut diagnosis = findings::Diagnosis::of(&sources, &panels, &pairs);
        let verdicts = verdicts::of(&sources, &diagnosis, &pairs);
        // In a set of pairs, a healthy host is named in the logs of its bad peer too.
        let of_pairs = pairs.first().map(|pairs| hosts::fold(&pairs.launch.job, &diagnosis.of_all));
        let (expectations, findings) =
            (std::mem::take(&mut diagnosis.outcomes), diagnosis.into_findings(has_many_files(&sources)));
        let launch = pairs.first().map_or(sources[0].launch(), |pairs| &pairs.launch);
        let host_groups = of_pairs.unwrap_or_else(|| hosts::fold(&launch.job, &findings));
        let (link_maps, launch) = (LinkMap::all_of(launch), sources[0].launch());
        // A launch that ended before it measured its links borrows the ceilings of one that did.
        let has_links = |launch: &&Launch| launch.links.iter().any(|matrix| matrix.settled);
        let measured =
            std::iter::once(launch).chain(sources[0].profile.launches.iter().rev()).find(has_links).unwrap_or(launch);
        let runs: BTreeSet<u32> = measured.links.iter().map(|matrix| matrix.run).chain([0]).collect();
        let splits: BTreeSet<Split> = sources[0].profile.cases.iter().map(|case| case.key.split()).collect();
        let mut ceilings = BTreeMap::new();
        for (split, memory) in splits.into_iter().flat_map(|split| [(split, Memory::Host), (split, Memory::Gpu)]) {
            ceilings.extend(
                runs.iter()
                    .filter_map(|&run| Some(((split, memory, run), Ceiling::of_split(measured, split, memory, run)?))),
            );
        }
        Self {
            status: Status::of_all(&sources),
            link_maps,
            ceilings,
            sources,
            panels,
            findings,
            expectations,
            verdicts,
            pairs,
            host_groups,
        }
    }

    /// What the series' busbw can be compared with.
    pub fn ceiling(&self, series: &Series) -> Option<Ceiling> {
        let case = series.largest();
        // host-transfer goes through host memory, whatever joins the GPUs.
        let memory = if case.key.backend == Backend::HostTransfer { Memory::Host } else { case.key.memory };
        let split = case.key.split();
        let (_, (ceiling, hosts)) = self.ceilings.range((split, memory, 0)..=(split, memory, case.run)).next_back()?;
        let collective =
            case.key.workload.collective().filter(|_| series.source == 0 && case.busbw_at(Nanos(1)).is_some())?;
        // An uneven all-to-all is bound by its busiest rank, and an overlapped one by its kernel too.
        (case.key.skew.is_none() && case.key.timing != Timing::Overlapped)
            .then(|| ceiling.for_collective(collective, split.ranks, *hosts))
    }

    /// Whether there are too many to describe one by one.
    pub fn has_many_files(&self) -> bool {
        has_many_files(&self.sources)
    }

    pub fn missed_expectations(&self) -> usize {
        self.expectations.iter().filter(|outcome| !outcome.misses.is_empty()).count()
    }

    pub fn hosts_with(&self, verdict: HostStatus) -> impl Iterator<Item = &str> {
        self.verdicts.iter().filter(move |host| host.verdict == verdict).map(|host| host.name.as_str())
    }

    /// `2 fail, 4 pass`.
    pub fn host_counts(&self) -> String {
        let groups = self.verdicts.chunk_by(|a, b| a.verdict == b.verdict);
        crate::text::joined(groups.map(|hosts| format!("{} {}", hosts.len(), hosts[0].verdict)), ", ")
    }

    /// The subject's launch that is shown.
    pub fn launch(&self) -> &Launch {
        self.pairs.first().map_or(self.sources[0].launch(), |pairs| &pairs.launch)
    }

    /// Whether the subject is a user's own job, even one of which nothing has been heard yet.
    pub fn is_of_a_job(&self) -> bool {
        self.subject().origin == Origin::Watch || self.subject().watched().is_some()
    }

    /// Whether it is a job beside a benchmark's baseline, which only fills a column of its calls.
    pub fn is_job_beside_baseline(&self) -> bool {
        let is_benchmark = |source: &Source| source.is_baseline && source.profile.watched().is_none();
        self.is_of_a_job() && matches!(&self.sources[..], [_, other] if is_benchmark(other))
    }

    pub fn subject(&self) -> &Profile {
        &self.sources[0].profile
    }
}
