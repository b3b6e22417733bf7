//! NCCL's own debug lines, which land anywhere: between a table's rows, and inside them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::table::ProfileBuilder;
use crate::model::{Transport, harmless_setting, is_tuning_variable};
use crate::text::printable;

const MAX_VARIABLES: usize = 1000;
const MAX_HOSTS: usize = 1 << 18;

/// `host:pid:tid [device] `, with whatever was printed just before it stuck to the host.
static ORIGIN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)[\w./+-]+:\d+:\d+ \[\d+\] ").expect("valid"));
/// The cells of nccl-tests after which its output pauses.
static LAST_CELL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?:N/A|-?\d+(?:\.\d+)?(?:e[-+]\d\d)?|sum|prod|min|max|avg|none)").expect("valid"));

/// Notes what a debug line says, and returns the part of the line in front of it.
pub fn take<'a>(line: &'a str, builder: &mut ProfileBuilder, hosts: &BTreeSet<String>) -> &'a str {
    if !line.contains("CCL ") {
        return line;
    }
    let Some((head, message)) = line.split_once("NCCL INFO ").or_else(|| line.split_once("NCCL WARN ")) else {
        note_version(line, None, builder);
        return line;
    };
    let start = ORIGIN
        .find(head)
        .map_or(0, |origin| origin.start() + stuck_cell(&head[..origin.start()], origin.as_str(), hosts));
    let (before, debug) = line.split_at(start);
    note_version(message, debug.split_once(':').map(|(host, _)| host), builder);
    if let Some(transport) = Transport::from_nccl_line(debug) {
        builder.profile.launches[0].add_transport(transport);
    } else if let Some((name, value)) = message.split_once(" set by environment to ") {
        if is_tuning_variable(name) && builder.software.variables.len() < MAX_VARIABLES {
            let value = short(&harmless_setting(value.trim().trim_end_matches('.')));
            if builder.software.variables.insert(short(name), value.clone()).is_some_and(|earlier| earlier != value) {
                builder.skip(
                    &format!("earlier values of {name}"),
                    "it changes within the log, and the last value is the one shown",
                );
            }
        }
    } else if line.contains("NCCL WARN ") {
        builder.profile.log_line(debug);
    }
    before
}

/// A failure's line without the start of a row that it has been printed behind.
pub fn without_stuck_row<'a>(line: &'a str, hosts: &BTreeSet<String>) -> &'a str {
    static FAILURE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)[\w./+-]+: Test ").expect("valid"));
    let Some(found) = line.contains(": Test ").then(|| FAILURE.find(line)).flatten() else { return line };
    match stuck_cell(&line[..found.start()], found.as_str(), hosts) {
        0 => line,
        length => &line[found.start() + length..],
    }
}

fn short(text: &str) -> String {
    printable(text).chars().take(200).collect()
}

/// The length of a table's cell that is stuck to the front of a host name.
fn stuck_cell(before: &str, origin: &str, hosts: &BTreeSet<String>) -> usize {
    let word = origin.split(':').next().unwrap_or_default();
    // At the start of a line nothing is stuck, and a host name may well begin with a digit.
    if !before.trim_end().ends_with(|c: char| c.is_ascii_alphanumeric()) {
        return 0;
    }
    let by_name = (0..word.len().min(16)).find(|&length| hosts.contains(&word[length..]));
    by_name.or_else(|| Some(LAST_CELL.find(word)?.end())).unwrap_or(0)
}

fn note_version(message: &str, host: Option<&str>, builder: &mut ProfileBuilder) {
    let Some((before, rest)) = message.split_once("CCL version ") else { return };
    let version: String =
        rest.trim_start_matches([':', ' ']).chars().take_while(|c| c.is_ascii_digit() || *c == '.').take(20).collect();
    if version.is_empty() {
        return;
    }
    if let Some(host) = host.filter(|_| builder.nccl_versions.len() < MAX_HOSTS) {
        builder.nccl_versions.insert(short(host), version.clone());
    }
    let library = if before.ends_with('R') { &mut builder.software.rccl } else { &mut builder.software.nccl };
    *library = Some(version);
}
