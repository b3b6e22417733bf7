//! Several profiles of one plan, such as a nightly check's: each headline figure over time, and where it changed.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Unit;
use super::{Analysis, Change, Side, Source, differences, host_rates};
use crate::model::{Ending, Ports};
use crate::stats::median_of;
use crate::text::{counted, joined, printable};

/// Two runs are a comparison.
const MIN_RUNS: usize = 3;
/// The least factor that is a change: where there are enough runs to know the noise, and where not.
const MIN_CHANGE: (f64, f64) = (1.1, 1.25);
const RUNS_THAT_SHOW_NOISE: usize = 6;
/// In standard deviations of the runs.
const BEYOND_NOISE: f64 = 4.0;
/// The median gap between two draws of a normal distribution, in standard deviations.
const TYPICAL_GAP: f64 = 0.954;

/// One headline figure through the runs that have it.
#[derive(Serialize)]
pub struct Trend {
    /// Such as `all-reduce on mpi: peak`.
    pub figure: String,
    pub unit: Unit,
    /// Oldest first.
    pub points: Vec<TrendPoint>,
    pub steps: Vec<Step>,
}

/// One run's value.
#[derive(Serialize)]
pub struct TrendPoint {
    pub file: String,
    pub started: Option<String>,
    pub label: Option<String>,
    pub value: f64,
}

/// A run that left the level of those before it.
#[derive(Serialize)]
pub struct Step {
    /// An index into the points.
    pub point: usize,
    pub before: f64,
    /// What else differed from the run before it.
    pub differences: Vec<Change>,
}

impl TrendPoint {
    /// `12-24`, or the file where it has no date.
    pub fn day(&self) -> &str {
        self.started.as_deref().and_then(|started| started.get(5..10)).unwrap_or(&self.file)
    }

    /// `night-3.json (rc2)`.
    pub fn name(&self) -> String {
        printable(&self.label.as_ref().map_or(self.file.clone(), |label| format!("{} ({label})", self.file)))
    }
}

impl Trend {
    /// `fell from 240 MB/s to 48.0 MB/s in night-3.json`.
    pub fn describe(&self, step: &Step) -> String {
        let point = &self.points[step.point];
        let verb = if point.value > step.before { "rose" } else { "fell" };
        format!("{verb} from {} to {} in {}", self.unit.show(step.before), self.unit.show(point.value), point.name())
    }
}

impl Step {
    pub fn what_else(&self) -> String {
        let change = |change: &Change| format!("{} went from {} to {}", change.what, change.base, change.candidate);
        if self.differences.is_empty() {
            "Nothing else that is recorded differed".into()
        } else {
            format!("There, {}", joined(self.differences.iter().map(change), "; "))
        }
    }
}

pub fn has_enough_runs(analysis: &Analysis) -> bool {
    let of_job = |source: &Source| Some(source.profile.watched()?.ranks.len());
    let mut ranks: Vec<Option<usize>> = analysis
        .sources
        .iter()
        .map(|source| of_job(source).or(source.profile.cases.first().map(|case| case.key.ranks)))
        .collect();
    ranks.sort_unstable();
    analysis.pairs.is_empty() && ranks.chunk_by(PartialEq::eq).any(|alike| alike.len() >= MIN_RUNS)
}

/// Those that changed come first. Only figures of the same cases on as many ranks are joined.
pub fn trends(analysis: &Analysis) -> Vec<Trend> {
    if !has_enough_runs(analysis) {
        return Vec::new();
    }
    let mut figures: BTreeMap<(String, String), (Unit, BTreeMap<usize, f64>)> = BTreeMap::new();
    let mut add = |figure: String, alike: String, unit, source, value: f64| {
        figures.entry((figure, alike)).or_insert((unit, BTreeMap::new())).1.insert(source, value);
    };
    for panel in &analysis.panels {
        // The times of a job's calls are mostly waiting, and move with the work around them.
        for series in panel.series.iter().filter(|series| series.origin != crate::model::Origin::Watch) {
            let (key, last) = (&series.first().key, series.largest().key.bytes);
            let (name, alike) = (format!("{} on {}", panel.name, key.contender()), format!("{key:?} {last}"));
            if let Some((rate, _)) = series.peak() {
                add(format!("{name}: peak"), alike.clone(), Unit::Rate, series.source, rate.0);
            }
            if let Some((time, _)) = series.latency() {
                add(format!("{name}: latency"), alike.clone(), Unit::Time, series.source, time.0 as f64);
            }
        }
    }
    for (index, source) in analysis.sources.iter().enumerate() {
        if let Some(job) = Side::of_file(source).filter(|_| source.profile.ending == Some(Ending::Completed)) {
            let name = job.launches[0].program.as_deref().unwrap_or("the job");
            add(
                format!("{name} on {}: {}", counted(job.ranks(), "rank"), job.figure()),
                String::new(),
                Unit::Time,
                index,
                1e9 * job.seconds(),
            );
        }
        let Some(launch) = source.profile.latest_with_links() else { continue };
        for matrix in launch.latest_links() {
            let hosts = host_rates::of(&Ports::of(&launch.job, matrix));
            let rates = || hosts.values().flat_map(BTreeMap::values).map(|rate| rate.0);
            let alike = format!("{} {}", matrix.bytes, launch.job.hosts.len() > 1);
            let slowest = rates().min_by(f64::total_cmp).filter(|_| hosts.len() > 1);
            for (name, value) in [("typical host", median_of(rates())), ("slowest host", slowest)] {
                if let Some(value) = value {
                    add(format!("links on {}: {name}", matrix.backend), alike.clone(), Unit::Rate, index, value);
                }
            }
        }
    }
    let long_enough = figures.into_iter().filter(|(_, (_, values))| values.len() >= MIN_RUNS);
    let mut trends: Vec<Trend> =
        long_enough.map(|((figure, _), (unit, values))| trend(&analysis.sources, &figure, unit, values)).collect();
    trends.sort_by_key(|trend| trend.steps.is_empty());
    trends
}

fn trend(sources: &[Source], figure: &str, unit: Unit, values: BTreeMap<usize, f64>) -> Trend {
    let mut runs: Vec<(&Source, f64)> = values.into_iter().map(|(source, value)| (&sources[source], value)).collect();
    // Logs have no start time, and then stay in the order given.
    if runs.iter().all(|(source, _)| source.profile.started.is_some()) {
        runs.sort_by_key(|(source, _)| &source.profile.started);
    }
    let step = |(point, before): (usize, f64)| {
        let [earlier, later] = [point - 1, point].map(|run| &runs[run].0.profile);
        Step { point, before, differences: differences(earlier, later) }
    };
    let point = |&(source, value): &(&Source, f64)| TrendPoint {
        file: source.name.clone(),
        started: source.profile.started.clone(),
        label: source.profile.label.clone(),
        value,
    };
    let steps = steps(&runs.iter().map(|&(_, value)| value).collect::<Vec<_>>()).into_iter().map(step).collect();
    Trend { figure: printable(figure), unit, points: runs.iter().map(point).collect(), steps }
}

/// Each run that is far from the median of those since the last step, with that median.
fn steps(values: &[f64]) -> Vec<(usize, f64)> {
    let mut gaps: Vec<f64> = values.windows(2).map(|two| (two[1] / two[0]).ln().abs()).collect();
    gaps.sort_by(f64::total_cmp);
    let least = if values.len() >= RUNS_THAT_SHOW_NOISE { MIN_CHANGE.0 } else { MIN_CHANGE.1 };
    let limit = least.ln().max(BEYOND_NOISE * gaps[(gaps.len() - 1) / 2] / TYPICAL_GAP);
    let (mut steps, mut start) = (Vec::new(), 0);
    for point in 1..values.len() {
        let level = median_of(values[start..point].iter().copied()).unwrap_or_default();
        if (values[point] / level).ln().abs() > limit {
            steps.push((point, level));
            start = point;
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::steps;

    #[test]
    fn a_step_is_found_where_it_began_and_noise_is_none() {
        assert_eq!(steps(&[100.0, 102.0, 99.0, 80.0, 81.0, 79.0, 101.0]), [(3, 100.0), (6, 80.0)]);
        assert_eq!(steps(&[100.0, 130.0, 85.0, 120.0, 90.0, 125.0]), []);
        assert_eq!(steps(&[100.0, 101.0, 50.0]), [(2, 100.5)]);
    }
}
