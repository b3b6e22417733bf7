//! Sorts cases into charts and the lines on them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::{Metric, Series, Source};
use crate::model::{CaseKey, Conditions, Groups, Launch, Origin, Workload};
use crate::palette::SERIES;
use crate::text::{joined, printable};
use crate::units::Bytes;

/// One chart: a workload, with every series that it is fair to draw together.
pub struct Panel {
    pub workload: Workload,
    /// The workload, and whatever tells this panel from the workload's others.
    pub name: String,
    /// The workload and what all its series share.
    pub title: String,
    pub series: Vec<Series>,
    /// Every size that any series has, ascending.
    pub sizes: Vec<Bytes>,
}

impl Panel {
    /// What a reader must know about these series, each said once.
    pub fn remarks(&self) -> BTreeSet<String> {
        self.series.iter().filter_map(|series| series.first().remark.as_deref()).map(printable).collect()
    }

    /// An index into the palette for each series. A backend keeps its own everywhere; a second series of it takes a free one.
    pub fn hues(&self) -> Vec<usize> {
        let wanted: BTreeSet<usize> = self.series.iter().map(Series::usual_hue).collect();
        let mut free = [true; SERIES.len()];
        let take = |(index, series): (usize, &Series)| {
            let usual = series.usual_hue();
            let mut hues = (0..SERIES.len()).map(|step| (usual + step) % SERIES.len());
            let hue =
                hues.find(|hue| free[*hue] && (*hue == usual || !wanted.contains(hue))).unwrap_or(index % SERIES.len());
            free[hue] = false;
            hue
        };
        self.series.iter().enumerate().map(take).collect()
    }

    pub fn metric(&self, wanted: Metric) -> Metric {
        wanted.or_available(self.series[0].largest())
    }
}

/// A series on its way to a panel.
struct Curve {
    conditions: Conditions,
    series: Series,
}

fn sweeps(sources: &[Source]) -> Vec<Series> {
    let mut all: Vec<Series> = Vec::new();
    for (source, Source { profile, .. }) in sources.iter().enumerate() {
        let controls: Arc<[_]> = profile.launches.iter().map(Launch::typical_control).collect();
        // Each kind of sweep, with the sizes that each of its series has.
        let mut kinds: HashMap<_, Vec<(usize, BTreeSet<Bytes>)>> = HashMap::new();
        for (id, case) in profile.cases.iter().enumerate() {
            // People run other tools once for each size, so a log's runs join up until a size comes again.
            let run = (profile.origin == Origin::Run).then_some(case.run);
            let known = kinds.entry((run, case.key.without_size(), &case.remark)).or_default();
            let turn = known.partition_point(|(_, sizes)| sizes.contains(&case.key.bytes));
            if turn == known.len() {
                known.push((all.len(), BTreeSet::new()));
                all.push(Series {
                    label: String::new(),
                    source,
                    origin: profile.origin,
                    controls: controls.clone(),
                    cases: Vec::new(),
                });
            }
            known[turn].1.insert(case.key.bytes);
            all[known[turn].0].cases.push((id, case.clone()));
        }
        // A tuning trial measures the default last, but it is what the others are compared with.
        if let Some(default) = profile.plan.iter().flat_map(|plan| &plan.forced).find(|one| one.parameters.is_empty()) {
            all.sort_by_key(|series| (series.source, series.first().key.variant.as_ref() != Some(&default.name)));
        }
    }
    for series in &mut all {
        series.cases.sort_by_key(|(_, case)| case.key.bytes);
    }
    all
}

/// The conditions that keep curves on separate charts. A run's groups, graphs and registrations are there to be seen together.
fn parting_conditions(series: &Series) -> Conditions {
    let key = &series.first().key;
    match series.origin {
        Origin::Import => return key.conditions(),
        // A job has few sizes of each kind, so all its calls of one collective share a chart.
        Origin::Watch => return vec![None; key.conditions().len()],
        Origin::Run => {}
    }
    let ranks = if key.groups == Some(Groups::Scale) { key.ranks } else { 0 };
    CaseKey { groups: None, ranks, graph: false, registration: None, ..key.clone() }.conditions()
}

/// A condition that varies within one source splits a workload into panels. One that varies only between
/// sources goes into the series' labels, so that files overlay and are never mixed unlabelled.
pub fn panels(sources: &[Source]) -> Vec<Panel> {
    let curves: Vec<Curve> = sweeps(sources)
        .into_iter()
        .map(|series| Curve { conditions: series.first().key.conditions(), series })
        .collect();
    let mut first_seen: HashMap<(usize, Workload), Conditions> = HashMap::new();
    let mut splitting: BTreeMap<Workload, BTreeSet<usize>> = BTreeMap::new();
    for Curve { series, .. } in &curves {
        let (workload, conditions) = (series.first().key.workload, parting_conditions(series));
        let first = first_seen.entry((series.source, workload)).or_insert_with(|| conditions.clone());
        splitting
            .entry(workload)
            .or_default()
            .extend((0..conditions.len()).filter(|&index| conditions[index] != first[index]));
    }
    let mut positions = HashMap::new();
    let mut groups: Vec<(String, Vec<Curve>)> = Vec::new();
    for curve in curves {
        let workload = curve.series.first().key.workload;
        let words: Conditions = splitting[&workload].iter().map(|&index| curve.conditions[index].clone()).collect();
        let position = *positions.entry((workload, words.clone())).or_insert(groups.len());
        if position == groups.len() {
            let name = joined(std::iter::once(workload.to_string()).chain(words.into_iter().flatten()), " ");
            groups.push((name, Vec::new()));
        }
        groups[position].1.push(curve);
    }
    groups.into_iter().map(|(name, curves)| panel(sources, name, curves)).collect()
}

fn panel(sources: &[Source], name: String, curves: Vec<Curve>) -> Panel {
    let (first, workload) = (curves[0].conditions.clone(), curves[0].series.first().key.workload);
    let (shared, differing): (Vec<usize>, Vec<usize>) =
        (0..first.len()).partition(|&index| curves.iter().all(|curve| curve.conditions[index] == first[index]));
    let mut runs: HashMap<(usize, String, Conditions), usize> = HashMap::new();
    for Curve { series, conditions } in &curves {
        *runs.entry((series.source, series.first().key.contender(), conditions.clone())).or_default() += 1;
    }
    let label = |Curve { conditions, series }: Curve| {
        let contender = series.first().key.contender();
        let has_several_runs = runs[&(series.source, contender.clone(), conditions.clone())] > 1;
        let mut words = vec![contender];
        words.extend(has_several_runs.then(|| format!("#{}", series.first().run)));
        words.extend((sources.len() > 1).then(|| format!("({})", sources[series.source].name)));
        words.extend(differing.iter().filter_map(|&index| conditions[index].clone()));
        Series { label: printable(&joined(words, " ")), ..series }
    };
    let series: Vec<Series> = curves.into_iter().map(label).collect();
    let sizes: BTreeSet<Bytes> =
        series.iter().flat_map(|series| &series.cases).map(|(_, case)| case.key.bytes).collect();
    let shared_words = shared.iter().filter_map(|&index| first[index].clone());
    let title = joined(std::iter::once(workload.to_string()).chain(shared_words), " · ");
    Panel { workload, name, title, series, sizes: sizes.into_iter().collect() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::examples::{source, steady};
    use crate::collective::DataType;
    use crate::model::{CaseKey, Timing};

    #[test]
    fn files_overlay_with_their_differences_in_the_labels() {
        let pipelined = CaseKey { timing: Timing::Pipelined, ..CaseKey::example(8) };
        let found = panels(&[source("a", [steady(CaseKey::example(8), 1)]), source("b", [steady(pipelined, 1)])]);
        assert_eq!(found.len(), 1);
        assert_eq!(found[0].title, "all-reduce · f32 · sum · out-of-place · 2 ranks");
        assert_eq!([&found[0].series[0].label, &found[0].series[1].label], ["mpi (a) isolated", "mpi (b) pipelined"]);
    }

    #[test]
    fn types_in_one_file_get_a_panel_each() {
        let doubles = CaseKey { dtype: Some(DataType::F64), ..CaseKey::example(8) };
        assert_eq!(panels(&[source("a", [steady(CaseKey::example(8), 1), steady(doubles, 1)])]).len(), 2);
    }
}
