//! The one sentence that opens a report: is anything wrong, and did collscope see enough to say?

use std::collections::BTreeSet;

use super::table::Tone;
use crate::analysis::{Analysis, HostStatus};
use crate::model::{Ending, Kind, Origin, Profile, Severity};
use crate::text::{abridged, counted, joined};

/// Why a folder's file is skipped.
pub const LEFT_OUT: &str = "left out, as no profile and no log that collscope knows";

/// It says that nothing is wrong only of what was measured, and says so where that is not everything.
pub fn verdict(analysis: &Analysis) -> (String, Tone) {
    let count = |severity| analysis.findings.iter().filter(|finding| finding.severity == severity).count();
    let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
    let has = |kind| analysis.findings.iter().any(|finding| finding.kind == kind);
    let lacks_some_hosts =
        [HostStatus::Pass, HostStatus::Untested].iter().all(|&status| analysis.hosts_with(status).next().is_some());
    let troubles = [(errors, "error"), (warnings, "warning")].into_iter().filter(|&(count, _)| count > 0);
    let troubles = joined(troubles.map(|(count, noun)| counted(count, noun)), " and ");
    let failure = if has(Kind::WrongResults) {
        Some("WRONG RESULTS. Trust no time until they are explained.".into())
    } else {
        failure(analysis)
    };
    let (opening, tone) = if let Some(failure) = failure {
        (failure, Tone::Trouble(Severity::Error))
    } else if !troubles.is_empty() {
        let kinds =
            analysis.findings.iter().filter(|finding| finding.severity > Severity::Info).map(|finding| finding.kind);
        let sentence = format!("{troubles} ({}).", joined(kinds.collect::<BTreeSet<_>>(), ", "));
        (sentence, Tone::Trouble(if errors > 0 { Severity::Error } else { Severity::Warning }))
    } else if profiles(analysis).all(Profile::is_empty) {
        ("Nothing was measured.".into(), Tone::Muted)
    } else if let Some(pending) = analysis.status.pending {
        return (format!("Nothing wrong so far: {pending}."), Tone::Muted);
    } else if has(Kind::NotSeen) || has(Kind::Incomplete) || profiles(analysis).any(is_cut_short) || lacks_some_hosts {
        ("Nothing wrong in what was seen, but not everything was seen.".into(), Tone::Muted)
    } else {
        let is_sure = analysis.verdicts.iter().all(|host| host.verdict == HostStatus::Pass);
        ("Nothing wrong found.".into(), if is_sure { Tone::Good } else { Tone::Muted })
    };
    (joined([opening].into_iter().chain(of_hosts(analysis)).chain(left_out(analysis)), " "), tone)
}

fn profiles(analysis: &Analysis) -> impl Iterator<Item = &Profile> {
    analysis.sources.iter().filter(|source| !source.is_baseline).map(|source| source.profile.as_ref())
}

/// Quitting is how a run with `--forever` ends, and one that quits early has a finding that says so.
fn is_cut_short(profile: &Profile) -> bool {
    matches!(profile.ending, Some(Ending::Signal(_)))
        || (profile.watched().is_some() && profile.ending == Some(Ending::Quit))
}

fn failure(analysis: &Analysis) -> Option<String> {
    let has_failed = |profile: &&Profile| {
        let has_warning = profile.findings.iter().any(|finding| finding.severity > Severity::Info);
        profile.ending.is_some_and(Ending::is_failure)
            || (profile.origin == Origin::Import && profile.is_empty() && has_warning)
    };
    let failed: Vec<&Profile> = profiles(analysis).filter(has_failed).collect();
    let (first, all) = (failed.first()?, profiles(analysis).count());
    if all > 1 {
        return Some(format!("{} of {} failed.", failed.len(), counted(all, "run")));
    }
    let files = first.launches.iter().filter(|launch| launch.file.is_some());
    let sentence = match (first.ending?, first.watched().and_then(|watched| watched.exit_code)) {
        _ if files.count() > 1 => "Some of the runs failed.".into(),
        (Ending::Hang, _) => "The job hung.".into(),
        (Ending::RankDied, _) => "The job died.".into(),
        (_, Some(code @ 1..)) => format!("The job failed with exit code {code}."),
        _ => "The run is incomplete.".into(),
    };
    Some(sentence)
}

fn left_out(analysis: &Analysis) -> Option<String> {
    let skipped = profiles(analysis).flat_map(|profile| &profile.skipped);
    let files: Vec<&str> =
        skipped.filter(|skipped| skipped.reason == LEFT_OUT).map(|skipped| skipped.what.as_str()).collect();
    (!files.is_empty()).then(|| format!("Left out: {}.", abridged(&files)))
}

fn of_hosts(analysis: &Analysis) -> Option<String> {
    let [failing, untested] =
        [HostStatus::Fail, HostStatus::Untested].map(|status| analysis.hosts_with(status).collect::<Vec<_>>());
    let all = analysis.verdicts.len();
    let hosts = counted(all, "host");
    match (failing.len(), untested.len()) {
        (1, _) if all == 1 => Some(format!("The host {} fails.", failing[0])),
        (1, _) => Some(format!("1 of {hosts} fails: {}.", failing[0])),
        (count @ 2.., _) => Some(format!("{count} of {hosts} fail: {}.", abridged(&failing))),
        (_, 1) if all == 1 => Some(format!("The host {} is untested.", untested[0])),
        _ if all < 2 => None,
        (_, 0) => Some(format!("All {hosts} pass.")),
        (_, count) if count == all => Some(format!("All {hosts} are untested.")),
        (_, count) => Some(format!("Untested: {count} of {hosts}.")),
    }
}
