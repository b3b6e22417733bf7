//! The hosts' verdicts.

use super::document::{Block, section};
use super::table::{Cell, Table, Tone};
use crate::analysis::{Analysis, HostStatus, HostVerdict, Spared};
use crate::model::Severity;
use crate::text::{abridged, counted, joined};

/// A summary has at most this many lines.
const MAX_IN_SUMMARY: usize = 32;

pub fn table<'a>(hosts: impl IntoIterator<Item = &'a HostVerdict>) -> Table<'a, &'a HostVerdict> {
    let tone = |status| match status {
        HostStatus::Fail => Tone::Trouble(Severity::Error),
        HostStatus::Untested => Tone::Trouble(Severity::Warning),
        HostStatus::Pass => Tone::Good,
    };
    Table::of(hosts)
        .words("host", |host| host.name.clone())
        .words("verdict", move |host| Cell::toned(host.verdict.to_string(), tone(host.verdict)))
        .words("sends", |host| host.sends_gb_s)
        .words("receives", |host| host.receives_gb_s)
        .words("reasons", |host| joined(&host.reasons, " "))
}

pub fn heading(analysis: &Analysis) -> String {
    format!("Hosts: {}", analysis.host_counts())
}

/// Hosts with the same verdict for the same reasons share a line.
pub fn summary(analysis: &Analysis) -> Vec<Block> {
    let mut hosts = Vec::from_iter(&analysis.verdicts);
    hosts.sort_by_key(|host| (host.verdict, &host.reasons));
    let groups: Vec<&[&HostVerdict]> =
        hosts.chunk_by(|a, b| (a.verdict, &a.reasons) == (b.verdict, &b.reasons)).collect();
    let line = |hosts: &&[&HostVerdict]| {
        let names: Vec<&str> = hosts.iter().map(|host| host.name.as_str()).collect();
        format!("{} {}: {}", hosts[0].verdict, abridged(&names), joined(&hosts[0].reasons, " "))
    };
    let rest: usize = groups.iter().skip(MAX_IN_SUMMARY).map(|hosts| hosts.len()).sum();
    let more = (rest > 0).then(|| format!("and {}: see report --format hosts", counted(rest, "more host")));
    section(&heading(analysis), [Block::List(groups.iter().take(MAX_IN_SUMMARY).map(line).chain(more).collect())])
}

/// Why the drain list leaves out hosts that fail.
pub fn spared(analysis: &Analysis) -> Vec<String> {
    let reasons = [
        (Spared::SharedFault, "all hosts share the fault. Look for a wrong setting or limit, or at the switch"),
        (Spared::Software, "the fault is one of software or settings, which draining would not mend"),
    ];
    let sentence = |(reason, words): (Spared, &str)| {
        let hosts: Vec<&HostVerdict> = analysis.verdicts.iter().filter(|host| host.spared == Some(reason)).collect();
        let names: Vec<&str> = hosts.iter().map(|host| host.name.as_str()).collect();
        Some(format!("not draining {}, because {words}. {}", abridged(&names), hosts.first()?.reasons.first()?))
    };
    reasons.into_iter().filter_map(sentence).collect()
}
