//! A run that ended before its sweep did.

use crate::analysis::Source;
use crate::model::{Ending, Finding, Kind, Length, Severity};

pub fn incomplete(source: &Source) -> Option<Finding> {
    let profile = &source.profile;
    let latest_run = profile.cases.last()?.run;
    let sweep = profile.cases.iter().filter(|case| case.run == latest_run);
    let (cases, open) = (sweep.clone().count(), sweep.filter(|case| !case.settled).count());
    let is_endless = profile.plan.as_ref().is_some_and(|plan| plan.length == Length::Forever);
    let (severity, cause) = match profile.ending {
        _ if open == 0 => return None,
        None if !source.live => {
            (Severity::Warning, "This is a checkpoint of a run that was killed or is still going".into())
        }
        Some(Ending::Quit) if !is_endless => (Severity::Info, "The run was stopped".into()),
        Some(Ending::Signal(number)) if !is_endless => (Severity::Warning, format!("Signal {number} ended the run")),
        _ => return None,
    };
    let message = format!("{cause}: {open} of {cases} cases had not finished.");
    let advice = "The times shown are real, but rest on fewer rounds. If a scheduler ended the job, ask for more time or fewer cases.";
    Some(Finding::new(Kind::Incomplete, severity, message, advice))
}
