//! Decides what is compared with what.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::analysis::{Analysis, Series};
use crate::model::{BackendName, Case, CaseKey, Check, Library, Origin, Workload};
use crate::text::{abridged, joined, printable};
use crate::units::Bytes;

/// What the user asked to have compared.
pub enum Sides {
    /// Two files, or in one file its variants against the first, or else its backends.
    Usual,
    Backends(String, String),
    Variants(String, String),
}

/// One backend's curve on one side.
#[derive(Clone)]
pub struct Sweep {
    pub label: String,
    /// Its latest run, for the headline figures.
    pub series: Series,
    /// A log may hold the same case several times, each from a launch of its own.
    pub cases: BTreeMap<Bytes, Vec<Arc<Case>>>,
    /// The number of a later sweep that was left out, because it had not finished.
    pub unfinished_rerun: Option<u32>,
}

impl Sweep {
    pub fn of(series: &Series) -> Self {
        let mut sweep = Self {
            label: series.label.clone(),
            series: series.clone(),
            cases: BTreeMap::new(),
            unfinished_rerun: None,
        };
        sweep.add(series);
        sweep
    }

    fn add(&mut self, series: &Series) {
        let is_finished = |series: &Series| series.cases.iter().all(|(_, case)| case.settled);
        if series.origin == Origin::Run && is_finished(&self.series) && !is_finished(series) {
            self.unfinished_rerun = Some(series.first().run);
            return;
        }
        self.unfinished_rerun = None;
        // An empty message times a shortcut, unless the workload is a barrier and has no other.
        let is_usable = |case: &Case| {
            case.time_ns.is_some()
                && case.check != Check::Failed
                && (case.key.bytes.0 > 0 || series.largest().key.bytes.0 == 0)
        };
        for (_, case) in series.cases.iter().filter(|(_, case)| is_usable(case)) {
            let repeats = self.cases.entry(case.key.bytes).or_default();
            // A profile's sweeps share their launch, so they are no independent repeats: the latest stands.
            if series.origin == Origin::Run {
                repeats.clear();
            }
            repeats.push(case.clone());
        }
        self.series = series.clone();
    }

    pub fn example(&self) -> &Case {
        self.series.first()
    }

    pub fn sizes_shared_with<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Bytes> + 'a {
        self.cases.keys().copied().filter(|size| other.cases.contains_key(size))
    }

    /// The sizes that the other side has only with its blocks rounded to 16 bytes, each with that rounded size.
    fn sizes_to_align<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (Bytes, Bytes)> + 'a {
        let pairs = self.cases.iter().map(|(&size, repeats)| (size, repeats[0].key.aligned_bytes()));
        pairs.filter(|(size, aligned)| {
            !other.cases.contains_key(size) && other.cases.contains_key(aligned) && !self.cases.contains_key(aligned)
        })
    }

    /// Files each such size under the rounded one, so that the two sides meet there.
    fn aligned_with(&self, other: &Self) -> Self {
        let mut sweep = self.clone();
        for (size, aligned) in self.sizes_to_align(other) {
            if !sweep.cases.contains_key(&aligned)
                && let Some(repeats) = sweep.cases.remove(&size)
            {
                sweep.cases.insert(aligned, repeats);
            }
        }
        sweep
    }

    fn meets(&self, other: &Self) -> bool {
        self.sizes_shared_with(other).next().is_some()
            || self.sizes_to_align(other).chain(other.sizes_to_align(self)).next().is_some()
    }

    /// How alike two sweeps are in type, reduction, root, placement, timing and rank count.
    fn likeness(&self, other: &Self) -> usize {
        let (own, theirs) = (self.example().key.conditions(), other.example().key.conditions());
        let shared = own.iter().zip(&theirs).filter(|(own, theirs)| own == theirs).count();
        // The remark tells a tool's variants apart, such as Allgather and Allgatherv, and only breaks ties.
        let is_same_variant = self.example().key.variant == other.example().key.variant;
        4 * shared + 2 * usize::from(is_same_variant) + usize::from(self.example().remark == other.example().remark)
    }
}

pub fn sweeps(analysis: &Analysis, source: usize) -> Vec<Sweep> {
    sweeps_of(analysis.panels.iter().flat_map(|panel| &panel.series).filter(|series| series.source == source))
}

/// Indexed like the sources.
pub fn sweeps_of_each(analysis: &Analysis) -> Vec<Vec<Sweep>> {
    let mut series: Vec<Vec<&Series>> = vec![Vec::new(); analysis.sources.len()];
    analysis.panels.iter().flat_map(|panel| &panel.series).for_each(|one| series[one.source].push(one));
    series.into_iter().map(sweeps_of).collect()
}

fn sweeps_of<'a>(series: impl IntoIterator<Item = &'a Series>) -> Vec<Sweep> {
    let mut all: Vec<Sweep> = Vec::new();
    let mut positions = BTreeMap::new();
    for series in series {
        let case = series.first();
        let position = *positions.entry((case.key.without_size(), &case.remark)).or_insert(all.len());
        match all.get_mut(position) {
            Some(sweep) => sweep.add(series),
            None => all.push(Sweep { label: printable(&case.key.contender()), ..Sweep::of(series) }),
        }
    }
    all.retain(|sweep| !sweep.cases.is_empty());
    all
}

fn backends_of(sweeps: &[Sweep], workload: Workload) -> Vec<&BackendName> {
    let mut seen = BTreeSet::new();
    let names =
        sweeps.iter().map(Sweep::example).filter(|case| case.key.workload == workload).map(|case| &case.key.backend);
    names.filter(|name| seen.insert(*name)).collect()
}

/// Like with like where both sides have the same backends; otherwise the first of each kind of memory against the rest.
fn usual_matches<'a>(
    base: &'a [Sweep],
    candidate: &'a [Sweep],
    workload: Workload,
    is_one_file: bool,
) -> Vec<(&'a BackendName, &'a BackendName)> {
    let (firsts, seconds) = (backends_of(base, workload), backends_of(candidate, workload));
    let common: Vec<_> = firsts.iter().filter(|name| seconds.contains(name)).map(|&name| (name, name)).collect();
    if !is_one_file && !common.is_empty() {
        return common;
    }
    let memory = |sweeps: &[Sweep], name: &BackendName| {
        sweeps.iter().map(Sweep::example).find(|case| case.key.backend == *name).map(|case| case.key.memory)
    };
    let rival = |&second: &&'a BackendName| {
        // NCCL is the challenger, and MPI the one to beat.
        let mut rivals = firsts.iter().copied().filter(|&first| memory(base, first) == memory(candidate, second));
        let first = rivals.clone().find(|&first| first.library() != Some(Library::Nccl)).or_else(|| rivals.next());
        first
            .or(firsts.first().copied().filter(|_| !is_one_file))
            .filter(|&first| first != second)
            .map(|first| (first, second))
    };
    let matches: Vec<_> = seconds.iter().filter_map(rival).collect();
    match firsts[..] {
        [first, second, ..] if matches.is_empty() && is_one_file => vec![(first, second)],
        _ => matches,
    }
}

fn of_backend<'a>(sweeps: &'a [Sweep], workload: Workload, backend: &str) -> Vec<&'a Sweep> {
    let is_it = |case: &Case| case.key.workload == workload && case.key.backend.answers_to(backend);
    sweeps.iter().filter(|sweep| is_it(sweep.example())).collect()
}

/// Only the fairest pairs: in-place rows are not compared with out-of-place ones while there are others.
fn fairest<'a>(base: &[&'a Sweep], candidate: &[&'a Sweep]) -> Vec<(&'a Sweep, &'a Sweep)> {
    // With `-r all` there is a sweep for each rank, too many to try every pair. One root is compared with the same.
    let mut by_root: BTreeMap<_, Vec<&Sweep>> = BTreeMap::new();
    candidate.iter().for_each(|&sweep| by_root.entry(sweep.example().key.root).or_default().push(sweep));
    let has_common_root = base.iter().any(|sweep| by_root.contains_key(&sweep.example().key.root));
    let rivals = |one: &Sweep| {
        if has_common_root { by_root.get(&one.example().key.root).map_or(&[][..], Vec::as_slice) } else { candidate }
    };
    let all = base.iter().flat_map(|&one| rivals(one).iter().map(move |&other| (one, other)));
    let options = all.filter(|(one, other)| one.meets(other));
    let best = options.clone().map(|(one, other)| one.likeness(other)).max();
    options.filter(|(one, other)| Some(one.likeness(other)) == best).collect()
}

/// Each of the base variant's curves against the same curve of the candidate variant, or of every other.
fn variant_pairs(base: &[Sweep], candidate: &[Sweep], first: &str, second: Option<&str>) -> Vec<(Sweep, Sweep)> {
    let name = |sweep: &Sweep| sweep.example().key.variant.clone().unwrap_or_default();
    let curve = |sweep: &Sweep| CaseKey { variant: None, ..sweep.example().key.without_size() };
    let bases: HashMap<CaseKey, &Sweep> =
        base.iter().filter(|sweep| name(sweep) == first).map(|sweep| (curve(sweep), sweep)).collect();
    let rivals = candidate.iter().filter(|sweep| second.map_or(name(sweep) != first, |second| name(sweep) == second));
    let pairs =
        rivals.filter_map(|rival| Some((*bases.get(&curve(rival))?, rival))).filter(|(one, other)| one.meets(other));
    let named = |sweep: Sweep| Sweep { label: printable(&name(&sweep)), ..sweep };
    pairs.map(|(one, other)| (named(one.aligned_with(other)), named(other.aligned_with(one)))).collect()
}

pub fn pairs(analysis: &Analysis, sides: &Sides) -> Result<Vec<(Sweep, Sweep)>, String> {
    let last = analysis.sources.len() - 1;
    let (base, candidate) = (sweeps(analysis, 0), sweeps(analysis, last));
    // A base that could not run leaves its place to the next variant.
    let first_variant = base.first().and_then(|sweep| sweep.example().key.variant.as_deref());
    let backends = match (sides, first_variant) {
        (Sides::Variants(first, second), _) => {
            let pairs = variant_pairs(&base, &candidate, first, Some(second));
            let known: BTreeSet<&str> = analysis
                .sources
                .iter()
                .flat_map(|source| &source.profile.variants)
                .map(|variant| variant.name.as_str())
                .collect();
            let known =
                if known.is_empty() { "there are none".into() } else { format!("there are {}", joined(known, ", ")) };
            return if pairs.is_empty() {
                Err(format!("the variants {first} and {second} have no case in common: {known}"))
            } else {
                Ok(pairs)
            };
        }
        (Sides::Usual, Some(first)) if last == 0 && analysis.subject().variants.len() > 1 => {
            let pairs = variant_pairs(&base, &candidate, first, None);
            return if pairs.is_empty() {
                Err(format!("no two variants have a case in common: {}", inventory(analysis, 0, &base)))
            } else {
                Ok(pairs)
            };
        }
        (Sides::Usual, _) => None,
        (Sides::Backends(first, second), _) => Some((first, second)),
    };
    let mut pairs = Vec::new();
    for workload in base.iter().map(|sweep| sweep.example().key.workload).collect::<BTreeSet<_>>() {
        let matches = backends.map_or_else(
            || {
                usual_matches(&base, &candidate, workload, last == 0)
                    .into_iter()
                    .map(|(first, second)| (first.as_str(), second.as_str()))
                    .collect()
            },
            |(first, second)| vec![(first.as_str(), second.as_str())],
        );
        for (first, second) in matches {
            for (one, other) in fairest(&of_backend(&base, workload, first), &of_backend(&candidate, workload, second))
            {
                let named = |sweep: Sweep, source: usize| Sweep {
                    label: if first == second {
                        printable(&analysis.sources[source].name)
                    } else {
                        sweep.label.clone()
                    },
                    ..sweep
                };
                pairs.push((named(one.aligned_with(other), 0), named(other.aligned_with(one), last)));
            }
        }
    }
    match (pairs.is_empty(), last) {
        (false, _) => Ok(pairs),
        (true, 0) => Err(format!("there are no two backends to compare: {}", inventory(analysis, 0, &base))),
        (true, _) => Err(format!(
            "the two sides have no case in common.\n  {}\n  {}",
            inventory(analysis, 0, &base),
            inventory(analysis, last, &candidate)
        )),
    }
}

fn inventory(analysis: &Analysis, source: usize, sweeps: &[Sweep]) -> String {
    let describe = |sweep: &Sweep| {
        let range = joined(sweep.cases.keys().next().into_iter().chain(sweep.cases.keys().skip(1).next_back()), " to ");
        format!("{} on {} ({range})", sweep.example().key.workload, sweep.label)
    };
    let contents: Vec<String> = sweeps.iter().map(describe).collect::<BTreeSet<_>>().into_iter().collect();
    format!(
        "{} has {}",
        analysis.sources[source].name,
        if contents.is_empty() { "no timed case".into() } else { abridged(&contents) }
    )
}
