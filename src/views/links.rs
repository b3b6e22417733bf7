//! Link matrices as tables.

use super::document::{Block, Detail, section};
use super::table::{Table, times};
use crate::analysis::{Analysis, Cell, HostPairs, LinkMap};
use crate::model::Job;
use crate::text::joined;
use crate::units::three_digits;

/// A matrix of more hosts is too wide for a terminal.
const MAX_HOSTS_IN_MATRIX: usize = 24;

/// The typical and the slowest link of each class, in each launch.
pub fn classes(analysis: &Analysis) -> Option<Block> {
    let profile = analysis.subject();
    let maps = (1..)
        .zip(&profile.launches)
        .flat_map(|(number, launch)| LinkMap::all_of(launch).into_iter().map(move |map| (number, launch, map)));
    let rows = maps.flat_map(|(number, launch, LinkMap { matrix, classes, .. })| {
        let name = [
            Some(matrix.backend.to_string()),
            launch.variant.clone(),
            (profile.latest_run() > 1).then(|| format!("#{}", matrix.run)),
            (profile.launches.len() > 1 && launch.variant.is_none()).then(|| format!("(launch {number})")),
        ];
        let name = joined(name.iter().flatten(), " ");
        classes.into_iter().map(move |class| (name.clone(), &launch.job, matrix.clone(), class))
    });
    Table::of(rows)
        .words("links on", |(name, ..)| name.clone())
        .words("class", |(.., class)| class.class.to_string())
        .numbers("pairs", |(.., class)| class.links)
        .numbers("latency", |(.., class)| Some(class.latency).filter(|latency| latency.0 > 0))
        .numbers("median", |(.., class)| class.median)
        .numbers("slowest", |(.., matrix, class)| matrix.bandwidth(class.slowest.time()))
        .words("which is", |(_, job, _, class)| {
            format!("{} to {}", job.locate(&[class.slowest.from]), job.locate(&[class.slowest.to]))
        })
        .block()
}

/// The slowest for their class come first.
pub fn pairs<'a>(job: &'a Job, map: &'a LinkMap) -> Table<'a, &'a Cell> {
    Table::of(&map.cells)
        .words("from", |cell| job.rank_label(cell.link.from))
        .words("to", |cell| job.rank_label(cell.link.to))
        .numbers("bandwidth", |cell| cell.speed.rate)
        .numbers("latency", |cell| cell.link.latency_text())
        .words("class", |cell| cell.class.to_string())
        .numbers("slowdown", |cell| times(cell.speed.slowness))
        .words("retested", |cell| cell.link.alone.map(|_| "alone"))
        .if_any()
}

/// What logs of host pairs measured: a matrix of the main test, or of every test with `--all`.
pub fn of_pairs(analysis: &Analysis, detail: Detail) -> Vec<Block> {
    let shown = analysis.pairs.iter().take(if detail == Detail::All { usize::MAX } else { 1 });
    shown.flat_map(|pairs| matrix(pairs, detail)).collect()
}

fn matrix(pairs: &HostPairs, detail: Detail) -> Vec<Block> {
    let (hosts, test) = (&pairs.launch.job.hosts, pairs.key.label());
    if hosts.len() > MAX_HOSTS_IN_MATRIX {
        let mut slowest_first = Vec::from_iter(&pairs.rates);
        slowest_first.sort_by(|a, b| a.1.0.total_cmp(&b.1.0));
        let table = Table::of(slowest_first)
            .words("host", |((one, _), _)| hosts[*one].name.clone())
            .words("with", |((_, other), _)| hosts[*other].name.clone())
            .numbers("busbw", |&(_, &rate)| rate);
        return section(&format!("The slowest pairs of hosts: {test}"), table.shortened(detail, "pair"));
    }
    let mut table =
        Table::of(0..hosts.len()).numbers("", |host| host + 1).words("host", |&host| hosts[host].name.clone());
    for other in 0..hosts.len() {
        table = table.numbers(&(other + 1).to_string(), move |&host| {
            let pair = (host.min(other), host.max(other));
            let mark = if pairs.is_slow(pair) { "*" } else { "" };
            let rate = pairs.rates.get(&pair).map(|rate| format!("{mark}{}", three_digits(rate.0)));
            if host == other { Some(String::new()) } else { rate }
        });
    }
    let key = Block::Paragraph("* is slow, and - was not measured.".into());
    section(&format!("busbw in GB/s between hosts: {test}"), table.block().into_iter().chain([key]))
}
