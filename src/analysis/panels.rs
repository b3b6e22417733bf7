//! Sorts cases into charts and the lines on them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Metric, Series, Source};
use crate::model::{Case, Workload};
use crate::palette::SERIES;
use crate::text::{counted, joined, printable};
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

const TRAITS: usize = 6;
type Traits = [Option<String>; TRAITS];

pub fn traits(case: &Case) -> Traits {
    [
        case.dtype.map(|dtype| dtype.to_string()),
        case.op.map(|op| op.to_string()),
        case.root.map(|root| format!("root {root}")),
        case.placement.map(|placement| placement.to_string()),
        Some(case.timing.to_string()),
        Some(counted(case.ranks, "rank")),
    ]
}

fn sweeps(sources: &[Source]) -> Vec<Series> {
    let mut all: Vec<Series> = Vec::new();
    for (source, Source { profile, .. }) in sources.iter().enumerate() {
        // Each kind of sweep, with the sizes that each of its series has.
        let mut kinds: HashMap<_, Vec<(usize, BTreeSet<Bytes>)>> = HashMap::new();
        for (id, case) in profile.cases.iter().enumerate() {
            // People run other tools once for each size, so a log's runs join up until a size comes again.
            let run = profile.plan.as_ref().map(|_| case.run);
            let choices = (case.dtype, case.op, case.root, case.placement, case.timing, case.ranks);
            let known = kinds.entry((run, case.workload, &case.backend, &case.remark, choices)).or_default();
            let turn = known.partition_point(|(_, sizes)| sizes.contains(&case.bytes));
            if turn == known.len() {
                known.push((all.len(), BTreeSet::new()));
                all.push(Series { label: String::new(), source, cases: Vec::new() });
            }
            known[turn].1.insert(case.bytes);
            all[known[turn].0].cases.push((id, case.clone()));
        }
    }
    for series in &mut all {
        series.cases.sort_by_key(|(_, case)| case.bytes);
    }
    all
}

/// A trait that varies within one source splits a workload into panels. One that varies only between
/// sources goes into the series' labels, so that files overlay and are never mixed unlabelled.
pub fn panels(sources: &[Source]) -> Vec<Panel> {
    let sweeps: Vec<(Traits, Series)> =
        sweeps(sources).into_iter().map(|series| (traits(series.first()), series)).collect();
    let mut first_seen: HashMap<(usize, Workload), &Traits> = HashMap::new();
    let mut splits: BTreeMap<Workload, [bool; TRAITS]> = BTreeMap::new();
    for (own, series) in &sweeps {
        let workload = series.first().workload;
        let first = *first_seen.entry((series.source, workload)).or_insert(own);
        for (index, split) in splits.entry(workload).or_default().iter_mut().enumerate() {
            *split |= own[index] != first[index];
        }
    }
    let mut positions = HashMap::new();
    let mut groups: Vec<Vec<(Traits, Series)>> = Vec::new();
    for (own, series) in sweeps {
        let workload = series.first().workload;
        let key: Traits = std::array::from_fn(|index| own[index].clone().filter(|_| splits[&workload][index]));
        let position = *positions.entry((workload, key)).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push((own, series));
    }
    groups.into_iter().map(|group| panel(sources, splits[&group[0].1.first().workload], group)).collect()
}

fn panel(sources: &[Source], splits: [bool; TRAITS], group: Vec<(Traits, Series)>) -> Panel {
    let (common, workload) = (group[0].0.clone(), group[0].1.first().workload);
    let shared: [bool; TRAITS] = std::array::from_fn(|index| group.iter().all(|(own, _)| own[index] == common[index]));
    let pick = |own: &Traits, wanted: bool| -> Vec<String> {
        own.iter()
            .zip(shared)
            .filter(|&(_, is_shared)| is_shared == wanted)
            .filter_map(|(word, _)| word.clone())
            .collect()
    };
    let mut series_counts: HashMap<(usize, String), usize> = HashMap::new();
    group.iter().for_each(|(_, series)| {
        *series_counts.entry((series.source, series.first().backend.clone())).or_default() += 1;
    });
    let label = |(own, mut series): (Traits, Series)| {
        let has_several_runs = series_counts[&(series.source, series.first().backend.clone())] > 1;
        let mut words = vec![series.first().backend.clone()];
        words.extend(has_several_runs.then(|| format!("#{}", series.first().run)));
        words.extend((sources.len() > 1).then(|| format!("({})", sources[series.source].name)));
        words.extend(pick(&own, false));
        series.label = printable(&joined(words, " "));
        series
    };
    let series: Vec<Series> = group.into_iter().map(label).collect();
    let sizes: BTreeSet<Bytes> = series.iter().flat_map(|series| &series.cases).map(|(_, case)| case.bytes).collect();
    let title = joined(std::iter::once(workload.to_string()).chain(pick(&common, true)), " · ");
    let splitting = common.iter().zip(splits).filter_map(|(word, is_split)| word.clone().filter(|_| is_split));
    let name = joined(std::iter::once(workload.to_string()).chain(splitting), " ");
    Panel { workload, name, title, series, sizes: sizes.into_iter().collect() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::examples::{source, steady};
    use crate::collective::DataType;
    use crate::model::{Task, Timing};

    #[test]
    fn files_overlay_with_their_differences_in_the_labels() {
        let pipelined = Task { timing: Timing::Pipelined, ..Task::example(8) };
        let found = panels(&[source("a", [steady(Task::example(8), 1)]), source("b", [steady(pipelined, 1)])]);
        assert_eq!(found.len(), 1);
        assert_eq!(found[0].title, "all-reduce · f32 · sum · out-of-place · 2 ranks");
        assert_eq!([&found[0].series[0].label, &found[0].series[1].label], ["mpi (a) isolated", "mpi (b) pipelined"]);
    }

    #[test]
    fn types_in_one_file_get_a_panel_each() {
        let doubles = Task { dtype: Some(DataType::F64), ..Task::example(8) };
        assert_eq!(panels(&[source("a", [steady(Task::example(8), 1), steady(doubles, 1)])]).len(), 2);
    }
}
