//! A run that ended before its sweep did.

use crate::analysis::{Source, Status};
use crate::model::{Ending, Finding, Kind, Length, Severity};

pub fn incomplete(source: &Source) -> Vec<Finding> {
    let profile = &source.profile;
    let cut_short = profile
        .latest()
        .planned_links()
        .filter(|matrix| matrix.settled && matrix.links.len() < matrix.pairs(&profile.latest().job))
        .map(|matrix| {
            let message = format!(
                "links on {} measured {} of {} pairs before it reached its limit.",
                matrix.backend,
                matrix.links.len(),
                matrix.pairs(&profile.latest().job)
            );
            let advice = "Every endpoint was tested against some others. For more pairs raise --links-budget, or test \
                          fewer hosts at a time.";
            Finding::new(Kind::Incomplete, Severity::Info, message, advice)
        });
    cut_short.chain(unfinished(source)).collect()
}

fn unfinished(source: &Source) -> Option<Finding> {
    let (profile, Status { settled, cases, .. }) = (&source.profile, Status::of(source));
    let is_endless = profile.plan.as_ref().is_some_and(|plan| plan.length == Length::Forever);
    let (severity, cause) = match profile.ending {
        None if profile.watched().is_some() && !source.live => {
            let message = "This is a checkpoint of a job that is still going, or was killed.";
            return Some(Finding::new(
                Kind::Incomplete,
                Severity::Warning,
                message,
                "Its totals are as of that moment.",
            ));
        }
        _ if settled == cases => return None,
        None if !source.live => {
            (Severity::Warning, "This is a checkpoint of a run that was killed or is still going".into())
        }
        Some(Ending::Quit) if !is_endless => (Severity::Info, "The run was stopped".into()),
        Some(Ending::Signal(number)) if !is_endless => (Severity::Warning, format!("Signal {number} ended the run")),
        _ => return None,
    };
    let message = format!("{cause}: {} of {cases} cases had not finished.", cases - settled);
    let advice = "The times shown are real, but rest on fewer rounds. If a scheduler ended the job, ask for more time \
                  or fewer cases.";
    Some(Finding::new(Kind::Incomplete, severity, message, advice))
}
