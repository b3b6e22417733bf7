//! One thing against another: two backends, two runs, or a run and a log.

mod cautions;
mod comparison;
mod context;
mod evidence;
mod job;
mod job_side;
mod job_sites;
mod machine;
mod pairing;
mod ranking;
mod scaling;
mod sentence;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use comparison::{Comparison, SizeResult, Verdict};
pub use context::{Change, differences};
pub use job::{JobComparison, JobComparisons, JobScale};
pub use job_side::Side;
pub use job_sites::SiteChange;
pub use pairing::{Sides, Sweep};
pub use ranking::{Best, Place, Ranking, rankings};
pub use scaling::{Scale, ScalingCurve, scaling, scaling_curves};

use super::{Analysis, PortChange, known_good};
use crate::model::{Ending, Kind, Profile, Severity};
use crate::text::{abridged, counted, printable};

/// All that `compare` says about its inputs.
pub struct ComparisonSet {
    /// Where both sides are watched jobs. There are then no `comparisons`.
    pub jobs: Option<JobComparisons>,
    pub comparisons: Vec<Comparison>,
    /// Each host's links, where two files both measured them.
    pub links: Vec<PortChange>,
    /// What differed between the two runs.
    pub differences: Vec<Change>,
    /// What makes the comparison unfair or uncertain.
    pub cautions: Vec<String>,
    pub scaling: Vec<Scale>,
    /// Where more than two variants or files have the same curve.
    pub rankings: Vec<Ranking>,
    /// What is missing for a verdict, such as `the candidate lacks 3 cases of the base`.
    pub gaps: Vec<String>,
    /// Why the candidate fails any gate, whatever its times.
    pub failure: Option<&'static str>,
}

impl ComparisonSet {
    /// The first source is the base and the last the candidate. The error says what each side has.
    pub fn of(analysis: &Analysis, sides: &Sides) -> Result<Self, String> {
        let (base, candidate) = (&analysis.sources[0], &analysis.sources[analysis.sources.len() - 1]);
        if analysis.is_job_beside_baseline() && base.profile.variants.len() > 1 {
            return Self::of(&Analysis::of(vec![base.clone()]), sides);
        }
        let scaling = scaling(analysis);
        let is_usual = matches!(sides, Sides::Usual);
        let known = known_good(&base.name, &base.profile).filter(|_| is_usual && analysis.sources.len() > 1);
        let both = known.as_ref().zip(candidate.profile.latest_with_links());
        let mut links = both.map(|(known, launch)| known_good::changes(known, launch)).unwrap_or_default();
        let jobs = JobComparisons::of(analysis, sides)?;
        let has_sides = analysis.sources.len() > 1 || base.profile.variants.len() > 1;
        let are_jobs = has_sides && [base, candidate].iter().all(|side| side.profile.watched().is_some());
        let pairs = match pairing::pairs(analysis, sides) {
            _ if are_jobs => Vec::new(),
            Err(_) if is_usual && !(scaling.is_empty() && links.is_empty()) => Vec::new(),
            Err(_) if analysis.sources.len() > 1 && failure(&candidate.profile).is_some() => Vec::new(),
            pairs => pairs?,
        };
        // Links within a host have one sample a side, so they count only where there is nothing better.
        if !pairs.is_empty() && known.is_some_and(|known| !known.across_hosts) {
            links.clear();
        }
        let tests = pairs.iter().map(|(base, candidate)| base.sizes_shared_with(candidate).count()).sum();
        let comparisons: Vec<Comparison> =
            pairs.into_iter().map(|(base, candidate)| Comparison::new(base, candidate, tests)).collect();
        let mut cautions: Vec<String> = Vec::new();
        for caution in comparisons.iter().flat_map(Comparison::cautions).map(|caution| caution.text) {
            if !cautions.contains(&caution) {
                cautions.push(caution);
            }
        }
        if jobs.as_ref().is_some_and(|jobs| jobs.pairs.iter().any(|job| job.ratio_low.is_none())) {
            cautions.push("One run a side gives no interval, so it is not known how much reruns differ. watch --launches repeats a job.".into());
        } else if comparisons.is_empty() && links.is_empty() && !scaling.is_empty() {
            cautions.push("The two sides have no case in common, so there is only the scaling view.".into());
        }
        if !analysis.pairs.is_empty() && analysis.sources.len() > 2 {
            cautions.push(format!(
                "These are logs of host pairs ({}). report gives each host's verdict.",
                analysis.host_counts()
            ));
        }
        let rankings = if are_jobs { Vec::new() } else { rankings(analysis) };
        let fate = match (rankings.is_empty(), scaling.is_empty()) {
            _ if jobs.as_ref().is_some_and(|jobs| !jobs.scaling.is_empty()) => "the scaling also has",
            _ if are_jobs => "report gives the trend, also through",
            (false, _) => "the ranking also has",
            (true, false) => "the scaling view also has",
            (true, true) => "nothing matches the curves of",
        };
        cautions.extend(files_between(&analysis.sources, fate));
        if let Some(reason) = base.profile.alternated_because.as_ref().filter(|_| analysis.sources.len() == 1) {
            cautions.push(printable(&format!(
                "Whole launches alternated instead of short turns, because {reason}. The machine's drift is in the ratios."
            )));
        }
        let sides_named = [("base", base), ("candidate", candidate)];
        for (side, source) in if analysis.sources.len() == 1 { vec![("run", base)] } else { sides_named.into() } {
            cautions.extend(failure(&source.profile).map(|reason| format!("The {side} {reason}.")));
        }
        let chosen = if let Sides::Backends(base, _) = sides { Some(base.as_str()) } else { None };
        let missing = if analysis.sources.len() > 1 && !are_jobs && !matches!(sides, Sides::Variants(..)) {
            only_in_base(analysis, &comparisons, chosen)
        } else {
            Vec::new()
        };
        cautions.extend(
            (!missing.is_empty())
                .then(|| printable(&format!("Not compared, because only the base has them: {}.", abridged(&missing)))),
        );
        let lost_results = (is_cut_short(&candidate.profile) && !missing.is_empty())
            .then_some("is incomplete, and lacks results that the base has");
        let differences = differences_of_sides(&base.profile, &candidate.profile, &comparisons, jobs.as_ref());
        let lost_results = lost_results
            .or_else(|| (!links.is_empty() || !analysis.pairs.is_empty()).then(|| new_fault(analysis)).flatten());
        let mut gaps = gaps(&base.profile, &candidate.profile, missing.len(), is_usual);
        let is_unfair = || comparisons.iter().flat_map(Comparison::cautions).any(|caution| caution.is_unfair);
        if is_usual && analysis.sources.len() > 1 && is_unfair() {
            gaps.push("the two sides did different work".into());
        }
        for gap in jobs.iter().flat_map(|jobs| &jobs.gaps) {
            cautions.push(format!("Note that {gap}."));
            gaps.push(gap.clone());
        }
        Ok(Self {
            jobs,
            gaps,
            comparisons,
            links,
            differences,
            rankings,
            cautions,
            scaling,
            failure: failure(&candidate.profile).or(lost_results),
        })
    }

    pub fn job_pairs(&self) -> &[JobComparison] {
        self.jobs.as_ref().map_or(&[], |jobs| &jobs.pairs)
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_none() && self.comparisons.is_empty() && self.links.is_empty()
    }

    pub fn has_regression(&self, percent: f64) -> bool {
        self.job_pairs().iter().any(|job| job.is_slower_by(percent))
            || self.regressions(percent).next().is_some()
            || self.links.iter().any(|end| end.is_slower_by(percent))
    }

    /// Of sizes, of run times and of the hosts' links.
    pub fn count_undecided(&self, percent: f64) -> usize {
        self.undecided(percent).count()
            + self.job_pairs().iter().filter(|job| job.may_hide(percent)).count()
            + self.links.iter().filter(|end| end.may_be_slower_by(percent) && !end.is_slower_by(percent)).count()
    }

    /// The sizes at which the noise could hide a slowdown of more than `percent`.
    pub fn undecided(&self, percent: f64) -> impl Iterator<Item = &SizeResult> {
        self.comparisons
            .iter()
            .flat_map(|comparison| &comparison.results)
            .filter(move |result| result.may_hide(percent))
    }

    /// The sizes at which the candidate is more than `percent` slower.
    pub fn regressions(&self, percent: f64) -> impl Iterator<Item = (&Comparison, &SizeResult)> {
        let all = self
            .comparisons
            .iter()
            .flat_map(|comparison| comparison.results.iter().map(move |result| (comparison, result)));
        all.filter(move |(_, result)| result.is_slower_by(percent))
    }
}

/// `fate` says what becomes of those that are neither the first nor the last.
fn files_between(sources: &[super::Source], fate: &str) -> Option<String> {
    let [_, between @ .., _] = sources else { return None };
    let names: Vec<&str> = between.iter().map(|source| source.name.as_str()).collect();
    let words = format!("The verdicts and the gate compare the last file with the first; {fate} {}.", abridged(&names));
    (!names.is_empty()).then(|| printable(&words))
}

/// With many variants there is no one candidate, and each one's settings are listed with the run.
fn differences_of_sides(
    base: &Profile,
    candidate: &Profile,
    comparisons: &[Comparison],
    jobs: Option<&JobComparisons>,
) -> Vec<Change> {
    let variants: BTreeSet<_> = comparisons
        .iter()
        .map(|found| [&found.base, &found.candidate].map(|sweep| sweep.example().key.variant.as_deref()))
        .chain(
            jobs.iter().filter(|jobs| jobs.pairs.len() == 1).map(|jobs| jobs.variants.each_ref().map(Option::as_deref)),
        )
        .collect();
    match Vec::from_iter(variants)[..] {
        [[one, other]] => differences(&base.launches_of(one), &candidate.launches_of(other)),
        _ => differences(base, candidate),
    }
}

fn is_cut_short(profile: &Profile) -> bool {
    profile.ending != Some(Ending::Completed)
        || match profile.watched() {
            Some(_) => {
                profile.launches.iter().flat_map(|launch| &launch.watched).any(|watched| watched.ranks.contains(&None))
            }
            None => profile.findings.iter().any(|finding| finding.kind == Kind::Incomplete),
        }
}

fn gaps(base: &Profile, candidate: &Profile, missing_cases: usize, compares_links: bool) -> Vec<String> {
    let mut gaps = Vec::new();
    if is_cut_short(candidate) {
        gaps.push("the candidate was cut short".into());
    }
    if base.watched().is_some() && (is_cut_short(base) || base.is_empty()) {
        gaps.push("the base was cut short, so its run time says nothing".into());
    }
    if candidate.findings.iter().any(|finding| finding.kind == Kind::NoEffect) {
        gaps.push("a variant's setting had no effect".into());
    }
    if missing_cases > 0 {
        gaps.push(format!("the candidate lacks {} of the base", counted(missing_cases, "case")));
    }
    if compares_links && base.latest_with_links().is_some() && candidate.latest_with_links().is_none() {
        gaps.push("the candidate lacks the links of the base".into());
    }
    gaps
}

/// Whether a run of variants has a verdict at every size.
pub fn is_clear(profile: Profile) -> bool {
    let analysis = Analysis::of(vec![super::Source::saved(String::new(), profile.into())]);
    let compared = ComparisonSet::of(&analysis, &Sides::Usual);
    let comparisons = compared.iter().flat_map(|compared| &compared.comparisons);
    comparisons.flat_map(|comparison| &comparison.results).all(|result| result.verdict != Verdict::Inconclusive)
}

/// The base's cases that no comparison covers, among those of `backend` if one was chosen.
fn only_in_base(analysis: &Analysis, comparisons: &[Comparison], backend: Option<&str>) -> Vec<String> {
    let compared: BTreeSet<String> = comparisons
        .iter()
        .flat_map(|comparison| {
            comparison.results.iter().map(|result| comparison.base.cases[&result.bytes][0].key.label())
        })
        .collect();
    let sweeps = pairing::sweeps(analysis, 0);
    let wanted = sweeps.iter().filter(|sweep| backend.is_none_or(|name| sweep.example().key.backend.answers_to(name)));
    let measured = wanted.flat_map(|sweep| sweep.cases.values().map(|repeats| repeats[0].key.label()));
    measured.filter(|label| !compared.contains(label)).collect()
}

/// A bad switch or a lossy link leaves each host some fast links, so the hosts' best rates would not show it.
fn new_fault(analysis: &Analysis) -> Option<&'static str> {
    let has_one = |source: &super::Source| {
        let alone = Analysis::of(vec![super::Source::saved(String::new(), source.profile.clone())]);
        let counts = |kind| {
            matches!(kind, Kind::SlowLink | Kind::PacketLoss) || (kind == Kind::SlowHost && !alone.pairs.is_empty())
        };
        alone.findings.iter().any(|finding| counts(finding.kind) && finding.severity > Severity::Info)
    };
    (has_one(analysis.sources.last()?) && !has_one(&analysis.sources[0]))
        .then_some("has slow or lossy links that the base has not: see its report")
}

fn failure(profile: &Profile) -> Option<&'static str> {
    if profile.findings.iter().any(|finding| finding.kind == Kind::WrongResults) {
        return Some("gave wrong results");
    }
    match profile.ending {
        Some(Ending::Completed) if profile.is_empty() => Some("has no results"),
        Some(Ending::RankDied | Ending::Hang) => Some("died or hung before it finished"),
        Some(Ending::Incomplete) if profile.watched().is_some() => Some("failed"),
        Some(Ending::Incomplete) => Some("lost results, or could not run all that was asked"),
        _ => None,
    }
}
