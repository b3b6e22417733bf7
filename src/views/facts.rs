//! What was run, where and with what.

use std::collections::{BTreeMap, BTreeSet};

use super::document::Block;
use crate::analysis::{Analysis, Source, Status};
use crate::model::{Profile, Variant};
use crate::text::{abridged, joined, ranges};

pub fn of(analysis: &Analysis) -> Vec<Block> {
    if analysis.sources.len() > 1 && analysis.has_many_files() {
        return vec![facts_of_many(analysis)];
    }
    analysis.sources.iter().map(facts).collect()
}

fn facts_of_many(analysis: &Analysis) -> Block {
    let mut states: BTreeMap<String, usize> = BTreeMap::new();
    for source in &analysis.sources {
        *states
            .entry(if source.profile.is_empty() { "without results".into() } else { Status::of(source).state })
            .or_default() += 1;
    }
    let tools: BTreeSet<&str> =
        analysis.sources.iter().map(|source| source.profile.tool.as_str()).filter(|tool| !tool.is_empty()).collect();
    let hosts: Vec<&str> = analysis.verdicts.iter().map(|host| host.name.as_str()).collect();
    Block::Facts(vec![
        ("files", joined(states.iter().map(|(state, count)| format!("{count} {state}")), ", ")),
        ("tool", joined(tools, ", ")),
        ("hosts", abridged(&hosts)),
    ])
}

fn facts(source: &Source) -> Block {
    let (profile, status) = (&source.profile, Status::of(source));
    let gpus = profile.launches.iter().flat_map(|launch| &launch.job.gpus);
    let transports = profile.launches.iter().flat_map(|launch| launch.transports.iter());
    let base =
        profile.launches.iter().rfind(|launch| launch.variant == profile.launch(0).variant).unwrap_or(profile.latest());
    let software = base.job.software.first().cloned().unwrap_or_default();
    let facts = [
        ("file", source.name.clone()),
        ("tool", profile.tool.clone()),
        ("command", shlex::try_join(profile.command.iter().map(String::as_str)).unwrap_or_default()),
        ("started", profile.started.clone().unwrap_or_default()),
        ("label", profile.label.clone().unwrap_or_default()),
        (
            "job id",
            joined(
                profile
                    .launches
                    .iter()
                    .filter_map(|launch| launch.job.scheduler_job_id.as_ref())
                    .collect::<BTreeSet<_>>(),
                ", ",
            ),
        ),
        (
            "job",
            joined([status.extent, status.state, status.verification].iter().filter(|part| !part.is_empty()), "; "),
        ),
        ("hosts", abridged(&profile.host_names())),
        ("launches", placements(profile)),
        ("variants", variants(profile)),
        ("GPUs", joined(gpus.map(|gpu| &gpu.name).collect::<BTreeSet<_>>(), ", ")),
        ("software", software.versions()),
        ("MPI file", software.mpi_path.clone().unwrap_or_default()),
        ("MPI via", base.job.mpi_transports()),
        (
            base.job.vendor().either("NCCL via", "RCCL via"),
            joined(transports.map(|transport| &transport.via).collect::<BTreeSet<_>>(), ", "),
        ),
        ("tuning", joined(software.variables.iter().map(|(name, value)| format!("{name}={value}")), " ")),
    ];
    Block::Facts(facts.into_iter().filter(|(_, value)| !value.is_empty()).collect())
}

fn variants(profile: &Profile) -> String {
    let describe = |Variant { name, settings }: &Variant| {
        if settings.is_empty() { name.clone() } else { format!("{name} ({settings})") }
    };
    joined(profile.variants.iter().map(describe), ", ")
}

/// `5`, or where they ran on different hosts, `1-4 on n1, n2; 5 on n1, n3`.
fn placements(profile: &Profile) -> String {
    let mut by_hosts: BTreeMap<Vec<&str>, Vec<usize>> = BTreeMap::new();
    for (number, launch) in (1..).zip(&profile.launches).filter(|(_, launch)| launch.has_job()) {
        by_hosts.entry(launch.job.hosts.iter().map(|host| host.name.as_str()).collect()).or_default().push(number);
    }
    let mut placements = Vec::from_iter(by_hosts);
    placements.sort_by_key(|(_, numbers)| numbers[0]);
    match (profile.launches.len(), placements.len()) {
        (..=1, _) => String::new(),
        (launches, ..=1) => launches.to_string(),
        _ => joined(
            placements.iter().map(|(hosts, numbers)| format!("{} on {}", ranges(numbers), abridged(hosts))),
            "; ",
        ),
    }
}
