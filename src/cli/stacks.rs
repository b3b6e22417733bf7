//! `collscope stacks`: where the ranks of a running job are.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::args::{StacksArgs, StacksFormat};
use super::{Exit, files, say};
use crate::launch::{Launcher, stat};
use crate::model::{Host, Job, MAX_RANKS, RankInfo, StackGroup};
use crate::stacks::{HOST_SUBCOMMAND, RankStack, survey};
use crate::text::{abridged, counted, numbered};
use crate::units::Rank;
use crate::views::{self, Block, Detail};
use crate::wire::{Channel, Decoder, Encoder, Heard, Sender};
use crate::{hangs, report};

/// The ranks of one job that were found.
struct MergedJob {
    job: Job,
    groups: Vec<StackGroup>,
    missing: Vec<Rank>,
}

pub fn stacks(arguments: &StacksArgs) -> Result<Exit> {
    if let Some(pid) = arguments.pids.iter().find(|&&pid| stat(pid).is_none()) {
        bail!("there is no process {pid} on this host");
    }
    let found = match &arguments.launcher {
        Some(launcher) => from_hosts(launcher)?,
        None => survey(&arguments.pids),
    };
    if found.is_empty() {
        bail!(
            "no rank of yours runs on {}. Run this where the job runs, reach its hosts with --launcher, or name a process id",
            if arguments.launcher.is_some() { "the hosts that the launcher reached" } else { "this host" }
        );
    }
    let obstacles: BTreeSet<String> =
        found.iter().filter_map(|rank| Some(format!("On {}: {}", rank.host, rank.obstacle.as_ref()?))).collect();
    let is_unread = found.iter().all(|rank| rank.stack.frames.is_empty());
    let jobs: Vec<MergedJob> = by_job(found).into_iter().map(merged).collect();
    files::print(|out| match arguments.format {
        StacksFormat::Text => report::write_text(&jobs.iter().flat_map(blocks).collect::<Vec<_>>(), out),
        StacksFormat::Json => {
            let entries = jobs.iter().enumerate().flat_map(|(index, MergedJob { job, groups, .. })| {
                groups.iter().map(move |group| {
                    let (mut entry, pids) = (json!(group), group.ranks.iter().map(|&rank| job.ranks[rank].pid));
                    (entry["job"], entry["hosts"]) = (json!(index + 1), json!(job.host_names(&group.ranks)));
                    entry["pids"] = pids.collect();
                    entry
                })
            });
            let missing: Vec<_> = jobs.iter().map(|job| &job.missing).collect();
            writeln!(
                out,
                "{:#}",
                json!({"stacks": entries.collect::<Vec<_>>(), "missing_ranks": missing, "obstacles": obstacles})
            )
        }
    })?;
    obstacles.iter().for_each(|obstacle| say(&format!("collscope: {obstacle}")));
    Ok(if is_unread { Exit::BadInput } else { Exit::Done })
}

/// What the launcher starts on each host. Its output is cut into frames, since the launcher mixes all hosts' lines.
pub fn tell_of_this_host() -> Result<()> {
    let job = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) as u32;
    let mut encoder = Encoder::new(Sender { job, rank: std::process::id() as Rank, channel: Channel::Events });
    files::print(|out| {
        survey(&[])
            .iter()
            .try_for_each(|rank| out.write_all(encoder.encode(rank).as_bytes()).and_then(|()| out.flush()))
    })
}

fn from_hosts(launcher: &str) -> Result<Vec<RankStack>> {
    let words = Launcher::beside_a_job(launcher)?.words;
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .arg(std::env::current_exe()?)
        .arg(HOST_SUBCOMMAND)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit());
    let output = command.output().with_context(|| format!("cannot start the launcher '{}'", words[0]))?;
    let (mut decoder, mut found) = (Decoder::default(), BTreeMap::new());
    for heard in String::from_utf8_lossy(&output.stdout).lines().flat_map(|line| decoder.feed::<RankStack>(line)) {
        match heard {
            Heard::Message(_, rank) => _ = found.insert((rank.host.clone(), rank.pid), rank),
            Heard::Text(text) => say(&text),
            Heard::Lost(_) => say("collscope: a rank's stack was lost in the launcher's output"),
        }
    }
    if found.is_empty() && !output.status.success() {
        bail!(
            "the launcher failed ({}). If it has not said why, check that every host has collscope at the same path",
            output.status
        );
    }
    Ok(found.into_values().collect())
}

/// Where a launcher gives its jobs no ids, a rank that comes twice begins another job. One job's processes start together.
fn by_job(mut found: Vec<RankStack>) -> Vec<BTreeMap<Rank, RankStack>> {
    found.sort_by(|a, b| (&a.job, &a.host, a.pid).cmp(&(&b.job, &b.host, b.pid)));
    let mut jobs: Vec<BTreeMap<Rank, RankStack>> = Vec::new();
    for rank in found.into_iter().filter(|rank| rank.rank < MAX_RANKS) {
        let has_room = |job: &&mut BTreeMap<Rank, RankStack>| {
            job.values().next().is_some_and(|first| first.job == rank.job) && !job.contains_key(&rank.rank)
        };
        match jobs.iter_mut().find(has_room) {
            Some(job) => _ = job.insert(rank.rank, rank),
            None => jobs.push([(rank.rank, rank)].into()),
        }
    }
    jobs
}

fn merged(ranks: BTreeMap<Rank, RankStack>) -> MergedJob {
    let size = ranks.values().map(|rank| rank.size.unwrap_or(0).max(rank.rank + 1)).max().unwrap_or(0).min(MAX_RANKS);
    let names = Vec::from_iter(ranks.values().map(|rank| rank.host.clone()).collect::<BTreeSet<_>>());
    let place = |number: Rank| {
        let host = ranks.get(&number).and_then(|rank| names.binary_search(&rank.host).ok()).unwrap_or(0);
        RankInfo { host, pid: ranks.get(&number).map(|rank| rank.pid), ..RankInfo::default() }
    };
    let hosts = names.iter().map(|name| Host { name: name.clone(), ..Host::default() }).collect();
    MergedJob {
        job: Job { hosts, ranks: (0..size).map(place).collect(), ..Job::default() },
        missing: (0..size).filter(|rank| !ranks.contains_key(rank)).collect(),
        groups: hangs::merge(ranks.into_iter().map(|(number, rank)| (number, rank.stack))),
    }
}

fn blocks(MergedJob { job, groups, missing }: &MergedJob) -> Vec<Block> {
    let (hosts, pids): (Vec<_>, Vec<_>) =
        (job.hosts.iter().map(|host| &host.name).collect(), job.ranks.iter().filter_map(|rank| rank.pid).collect());
    let heading =
        format!("A job of {} on {}, with pid {}", counted(job.ranks.len(), "rank"), abridged(&hosts), abridged(&pids));
    let missing = (!missing.is_empty()).then(|| {
        Block::Paragraph(format!(
            "Not found: {}. A rank may have ended, or be on a host that --launcher could reach.",
            numbered("rank", missing)
        ))
    });
    views::section(&heading, missing.into_iter().chain(views::stacks::groups(groups, job, Detail::All)))
}
