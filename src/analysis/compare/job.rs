//! Jobs against each other. What counts is how long each ran: a call's time is mostly waiting, and moves with the work around it.

use serde::Serialize;

use super::Sides;
use super::comparison::{Verdict, verdict};
use super::job_side::{RISK, Side};
use super::job_sites::{self, SiteChange};
use crate::analysis::{Analysis, Source};
use crate::stats::Difference;
use crate::text::{counted, joined, percent, printable};
use crate::units::Nanos;

/// A smaller ratio is no difference, however sure it is.
const NEGLIGIBLE: f64 = 1.02;
/// With fewer pairs of launches, none can be left out as an outlier.
const PAIRS_FOR_TRIMMING: usize = 8;

/// The JSON report has these fields.
#[derive(Serialize)]
pub struct JobComparison {
    pub base: String,
    pub candidate: String,
    /// Geometric means over the launches.
    pub base_s: f64,
    pub candidate_s: f64,
    /// Candidate time over base time.
    pub ratio: f64,
    /// The 95% interval. One run a side gives none.
    pub ratio_low: Option<f64>,
    pub ratio_high: Option<f64>,
    pub verdict: Verdict,
    pub sentence: String,
    /// The mean rank's compute, waiting and transfer. They add up to the run time.
    pub parts: [SiteChange; 3],
    /// Those that gained or lost most.
    pub sites: Vec<SiteChange>,
    /// The greatest ratio that is left open, for a gate.
    #[serde(skip)]
    worst: Option<f64>,
}

/// One rank count of a job that was run on several.
#[derive(Serialize)]
pub struct JobScale {
    pub name: String,
    pub ranks: usize,
    pub run_time_s: f64,
    /// Both are against the fewest ranks, for the same problem.
    pub speed_up: f64,
    pub efficiency: f64,
}

/// All that is said of jobs among a command's inputs.
pub struct JobComparisons {
    /// The base against the last file, or against each other variant.
    pub pairs: Vec<JobComparison>,
    /// Both are empty unless the rank counts differ. A site's base time is what it would take on the most ranks, had it scaled.
    pub scaling: Vec<JobScale>,
    pub unscaled_sites: Vec<SiteChange>,
    pub variants: [Option<String>; 2],
    /// Why their times cannot decide a gate.
    pub gaps: Vec<String>,
}

fn time(seconds: f64) -> Nanos {
    Nanos((seconds * 1e9).round() as u64)
}

impl JobComparison {
    /// `tests` counts the comparisons that share the risk of a false verdict.
    fn of(base: &Side, candidate: &Side, tests: usize) -> Self {
        let (before, after) = (base.logarithms(), candidate.logarithms());
        // Variants' launches took turns, so the machine's drift cancels within each pair.
        let difference = if std::ptr::eq(base.profile, candidate.profile) {
            let pairs: Vec<f64> = before.iter().zip(&after).map(|(before, after)| after - before).collect();
            if pairs.len() < PAIRS_FOR_TRIMMING {
                Difference::of_pairs(&pairs)
            } else {
                Difference::of_trimmed_pairs(&pairs)
            }
        } else {
            Difference::between_few(&before, &after)
        };
        let interval_at =
            |risk| difference.map(|difference| difference.interval(risk)).map(|(low, high)| (low.exp(), high.exp()));
        let (base_s, candidate_s, interval) = (base.seconds(), candidate.seconds(), interval_at(RISK / tests as f64));
        let ratio = difference.map_or(candidate_s / base_s, |difference| difference.mean.exp());
        let verdict = match interval {
            Some((low, _)) if low > 1.0 && ratio > NEGLIGIBLE => Verdict::Slower,
            Some((_, high)) if high < 1.0 && ratio < 1.0 / NEGLIGIBLE => Verdict::Faster,
            _ => verdict(ratio, interval.unwrap_or((ratio, ratio))),
        };
        let [parts_before, parts_after] = [base, candidate].map(Side::parts);
        let part = |index: usize| SiteChange {
            site: ["compute", "waiting", "transfer"][index].into(),
            base_s: parts_before[index],
            candidate_s: parts_after[index],
        };
        let mut compared = Self {
            base: base.name.clone(),
            candidate: candidate.name.clone(),
            base_s,
            candidate_s,
            ratio,
            ratio_low: interval.map(|(low, _)| low),
            ratio_high: interval.map(|(_, high)| high),
            verdict,
            sentence: String::new(),
            parts: std::array::from_fn(part),
            sites: job_sites::changes(base, candidate, 1.0),
            worst: interval_at(2.0 * RISK).map(|(_, high)| high),
        };
        compared.sentence = compared.words(base, candidate);
        compared
    }

    fn words(&self, base: &Side, candidate: &Side) -> String {
        let (old, new) = (&self.base, &self.candidate);
        let factor = |factor: f64| format!("{factor:.*}", if factor < 1.5 { 2 } else { 1 });
        let is_gain = self.verdict == Verdict::Faster;
        let interval = self
            .ratio_low
            .zip(self.ratio_high)
            .map(|(low, high)| if is_gain { (1.0 / high, 1.0 / low) } else { (low, high) });
        let interval = interval.map(|(low, high)| format!(" (95% interval {low:.2} to {high:.2})")).unwrap_or_default();
        let answer = match self.verdict {
            Verdict::Faster => format!("{new} is {} times as fast as {old}", factor(1.0 / self.ratio)),
            Verdict::Slower => format!("{new} takes {} times as long as {old}", factor(self.ratio)),
            Verdict::Same => format!("{new} takes the same time as {old}, within 5%"),
            Verdict::Inconclusive => format!("{new} cannot be told from {old}, at {:.2} times its time", self.ratio),
        };
        let launches = match [base, candidate].map(|side| side.launches.len()) {
            [1, 1] => String::new(),
            [one, other] if one == other => format!(", in {} each", counted(one, "launch")),
            [one, other] => format!(", in {other} and {one} launches"),
        };
        let scaling = (base.ranks() != candidate.ranks()).then(|| {
            let efficiency = percent(base.ranks() as f64 / candidate.ranks() as f64 / self.ratio);
            format!(
                " It has {} against {}, so its efficiency is {efficiency} of that one's.",
                counted(candidate.ranks(), "rank"),
                base.ranks()
            )
        });
        format!(
            "{answer}{interval}: a {} of {} against {}{launches}.{}",
            candidate.figure(),
            time(self.candidate_s),
            time(self.base_s),
            scaling.unwrap_or_default()
        )
    }

    pub fn is_slower_by(&self, percent: f64) -> bool {
        self.ratio > 1.0 + percent / 100.0 && self.ratio_low.is_none_or(|low| low > 1.0)
    }

    /// Whether the launches scatter so much that it may be that much slower. One run a side goes by its ratio.
    pub fn may_hide(&self, percent: f64) -> bool {
        !self.is_slower_by(percent) && self.worst.is_some_and(|worst| worst > 1.0 + percent / 100.0)
    }
}

impl JobComparisons {
    /// `None` unless the sides are jobs. The first source is the base, unless the last is a `--baseline`.
    pub fn of(analysis: &Analysis, sides: &Sides) -> Result<Option<Self>, String> {
        let (first, last) = (&analysis.sources[0], &analysis.sources[analysis.sources.len() - 1]);
        if first.profile.watched().is_none() || last.profile.watched().is_none() {
            return Ok(None);
        }
        let named = |source, name: &str| -> Result<Option<Side>, String> {
            let Source { profile, .. }: &Source = source;
            let names = || profile.variants.iter().map(|variant| variant.name.as_str());
            let found = names().find(|&known| known == name);
            Ok(Side::of(
                source,
                Some(found.ok_or_else(|| format!("there is no variant '{name}'; it has: {}", joined(names(), ", ")))?),
                name,
            ))
        };
        let mut all: Vec<Option<Side>> = match sides {
            Sides::Variants(base, candidate) => vec![named(first, base)?, named(last, candidate)?],
            _ if analysis.sources.len() > 1 => analysis.sources.iter().map(Side::of_file).collect(),
            Sides::Backends(..) => return Ok(None),
            Sides::Usual => {
                first.profile.variants.iter().map(|variant| named(first, &variant.name)).collect::<Result<_, _>>()?
            }
        };
        if last.is_baseline {
            all.reverse();
        }
        let has_ends = matches!(all[..], [Some(_), .., Some(_)])
            || analysis.sources.len() == 1 && matches!(all[..], [Some(_), Some(_), ..]);
        let all: Vec<Side> = all.into_iter().flatten().filter(|_| has_ends).collect();
        let [base, .., candidate] = &all[..] else { return Ok(None) };
        let candidates = &all[if analysis.sources.len() > 1 { all.len() - 1 } else { 1 }..];
        let (scaling, unscaled_sites) = scaling(&all);
        Ok(Some(Self {
            pairs: candidates.iter().map(|candidate| JobComparison::of(base, candidate, candidates.len())).collect(),
            scaling,
            unscaled_sites,
            gaps: gaps(base, candidate, analysis.sources.len() > 1 && !matches!(sides, Sides::Variants(..))),
            variants: [base, candidate].map(|side| side.variant.map(String::from)),
        }))
    }
}

fn gaps(base: &Side, candidate: &Side, are_whole_files: bool) -> Vec<String> {
    let mut gaps = Vec::new();
    let is_traced = [base, candidate].iter().any(|side| side.launches[0].traced.is_some());
    if is_traced && base.steps().and(candidate.steps()).is_none() {
        gaps.push("the two sides may cover different work, since one has no steps of torch.profiler's".into());
    }
    if let Some(first) = candidate.variant.filter(|_| are_whole_files && candidate.profile.variants.len() > 1) {
        gaps.push(printable(&format!("only the candidate's variant {first} is compared: choose with --variants")));
    }
    gaps
}

fn scaling(sides: &[Side]) -> (Vec<JobScale>, Vec<SiteChange>) {
    let mut sides = Vec::from_iter(sides);
    sides.sort_by_key(|side| side.ranks());
    let (fewest, most) = (sides[0], sides[sides.len() - 1]);
    if fewest.ranks() == most.ranks() {
        return Default::default();
    }
    let scale = |side: &&Side| {
        let (ranks, speed_up) = (side.ranks(), fewest.seconds() / side.seconds());
        JobScale {
            name: side.name.clone(),
            ranks,
            run_time_s: side.seconds(),
            speed_up,
            efficiency: speed_up * fewest.ranks() as f64 / ranks as f64,
        }
    };
    let mut sites = job_sites::changes(fewest, most, fewest.ranks() as f64 / most.ranks() as f64);
    sites.retain(|site| site.candidate_s > site.base_s);
    (sides.iter().map(scale).collect(), sites)
}
