//! The failing hosts on one line, for `scontrol` and `--exclude`.

use std::io::{self, Write};

use crate::analysis::{Analysis, HostStatus};

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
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
