//! The hosts' verdicts: as a table, and as a list for the scheduler.

use std::io::{self, Write};

use super::document::{Block, Table, cell, section};
use crate::analysis::{Analysis, HostStatus, HostVerdict, Spared};
use crate::text::{abridged, counted, joined};

/// A summary lists this many hosts that did not pass.
const MAX_IN_SUMMARY: usize = 32;

/// A row for every host.
pub fn table(analysis: &Analysis) -> Vec<Block> {
    let row = |host: &HostVerdict| {
        vec![
            host.name.clone(),
            host.verdict.to_string(),
            cell(host.sends_gb_s),
            cell(host.receives_gb_s),
            joined(&host.reasons, " "),
        ]
    };
    Vec::from_iter(Table::block(
        &["host", "verdict", "sends", "receives", "reasons"],
        5,
        analysis.verdicts.iter().map(row),
    ))
}

pub fn heading(analysis: &Analysis) -> String {
    format!("Hosts: {}", analysis.host_counts())
}

/// Hosts with the same verdict for the same reasons share a line.
pub fn summary(analysis: &Analysis) -> Vec<Block> {
    let groups: Vec<&[HostVerdict]> =
        analysis.verdicts.chunk_by(|a, b| (a.verdict, &a.reasons) == (b.verdict, &b.reasons)).collect();
    let line = |hosts: &&[HostVerdict]| {
        let names: Vec<&str> = hosts.iter().map(|host| host.name.as_str()).collect();
        format!("{} {}: {}", hosts[0].verdict, abridged(&names), joined(&hosts[0].reasons, " "))
    };
    let rest: usize = groups.iter().skip(MAX_IN_SUMMARY).map(|hosts| hosts.len()).sum();
    let more = (rest > 0).then(|| format!("and {}: see report --format hosts", counted(rest, "more host")));
    section(&heading(analysis), [Block::List(groups.iter().take(MAX_IN_SUMMARY).map(line).chain(more).collect())])
}

/// Why the drain list leaves out hosts that fail.
pub fn spared_hosts(analysis: &Analysis) -> Vec<String> {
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

/// The failing hosts on one line, for `scontrol` and `--exclude`.
pub fn write_drain_list(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let failing = analysis.verdicts.iter().filter(|host| host.verdict == HostStatus::Fail && host.spared.is_none());
    let names: Vec<&str> = failing.map(|host| host.node_name.as_deref().unwrap_or(&host.name)).collect();
    // A shell or Slurm would read anything else as more than one name. To scontrol, ALL is every node.
    let is_plain = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            && !name.eq_ignore_ascii_case("all")
    };
    if let Some(odd) = names.iter().find(|name| !is_plain(name)) {
        return Err(io::Error::other(format!(
            "the failing host '{odd}' has a name that is not safe to give to a scheduler: see --format hosts"
        )));
    }
    if names.is_empty() { Ok(()) } else { writeln!(out, "{}", names.join(",")) }
}
