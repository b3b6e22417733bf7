//! One side of a comparison of jobs.

use crate::analysis::{JobTime, Source};
use crate::model::{Ending, Profile, Watched};
use crate::stats::Difference;
use crate::text::printable;
use crate::units::Nanos;

pub const RISK: f64 = 0.05;

/// The launches of one job with one setting.
pub struct Side<'a> {
    pub name: String,
    pub profile: &'a Profile,
    pub variant: Option<&'a str>,
    /// Never empty. One that was cut short counts only where there is no other.
    pub launches: Vec<&'a Watched>,
}

impl<'a> Side<'a> {
    /// `None` unless it is a watched job with a rank that was heard.
    pub fn of(source: &'a Source, variant: Option<&'a str>, name: &str) -> Option<Self> {
        let profile = source.profile.watched().map(|_| &*source.profile)?;
        let own = || profile.launches.iter().filter(|launch| launch.variant.as_deref() == variant);
        let heard =
            |launch: &'a crate::model::Launch| launch.watched.as_deref().filter(|watched| watched.run_time().is_some());
        let whole: Vec<&Watched> =
            own().filter(|launch| launch.ending == Some(Ending::Completed)).filter_map(heard).collect();
        let launches = if whole.is_empty() { Vec::from_iter(own().filter_map(heard).next_back()) } else { whole };
        (!launches.is_empty()).then(|| Self { name: printable(name), profile, variant, launches })
    }

    /// A file stands for its first variant, if it has any.
    pub fn of_file(source: &'a Source) -> Option<Self> {
        Self::of(source, source.profile.variants.first().map(|variant| variant.name.as_str()), &source.name)
    }

    pub(super) fn logarithms(&self) -> Vec<f64> {
        let seconds =
            |watched: &&Watched| Some(watched.run_time()?.0.max(1) as f64 / 1e9 / self.steps().unwrap_or(1) as f64);
        self.launches.iter().filter_map(seconds).map(f64::ln).collect()
    }

    /// A trace has as many steps as the user chose to record, so all its times are given for one step.
    pub fn steps(&self) -> Option<usize> {
        let steps = self.launches[0].traced.as_ref()?.steps.iter();
        Some(steps.filter(|step| step.number.is_some()).count()).filter(|&count| count > 0)
    }

    pub fn figure(&self) -> &'static str {
        if self.steps().is_some() { "step time" } else { "run time" }
    }

    pub fn seconds(&self) -> f64 {
        (self.logarithms().iter().sum::<f64>() / self.launches.len() as f64).exp()
    }

    /// Of those seconds, where there are several launches.
    pub fn interval(&self) -> Option<(f64, f64)> {
        let (low, high) = Difference::of_pairs(&self.logarithms())?.interval(RISK);
        Some((low.exp(), high.exp()))
    }

    pub fn ranks(&self) -> usize {
        self.launches[0].ranks.len()
    }

    pub(super) fn parts(&self) -> [f64; 3] {
        let of_launch = |watched: &&Watched| {
            let (run, heard) = (watched.run_time().unwrap_or_default().0.max(1) as f64, watched.heard().count() as f64);
            let compute =
                watched.heard().map(|(_, rank)| rank.outside_calls() * rank.span_ns.0 as f64).sum::<f64>() / heard;
            let known = watched.heard().map(|(_, rank)| rank.transfer_ns).sum::<Option<Nanos>>();
            let transfer =
                known.map_or(run - compute - JobTime::of(watched).waiting.0 as f64, |all| all.0 as f64 / heard);
            let transfer = transfer.min(run - compute).max(0.0);
            [compute, run - compute - transfer, transfer].map(|part| part / run)
        };
        let shares: Vec<[f64; 3]> = self.launches.iter().map(of_launch).collect();
        std::array::from_fn(|part| {
            self.seconds() * shares.iter().map(|shares| shares[part]).sum::<f64>() / shares.len() as f64
        })
    }
}
