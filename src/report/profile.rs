//! The parts of a report on profiles.

use std::collections::{BTreeMap, BTreeSet};

use super::document::{Block, Table, cell, section};
use super::headline::headline_cells;
use super::{comparison, hosts, over_time, scaling, training, watched};
use crate::analysis::{
    Analysis, Ceiling, Cell, ComparisonSet, LinkMap, Panel, Series, Sides, Source, Status, scaling_curves, trends,
};
use crate::model::{Case, Job, Kind, Origin, Profile, Variant};
use crate::text::{abridged, joined, ranges};
use crate::units::Bandwidth;

const WORST_PAIRS: usize = 10;
const MAX_FILES_DESCRIBED: usize = 8;

/// For a terminal, where the end is what stays in view.
pub fn summary_last(analysis: &Analysis) -> Vec<Block> {
    if analysis.subject().watched().is_some() {
        return [opening(analysis), watched::blocks(analysis, watched::MANY), verdict(analysis), findings(analysis)]
            .into_iter()
            .flatten()
            .collect();
    }
    [opening(analysis), scaling::blocks(&scaling_curves(analysis)), tables(analysis), summary(analysis)]
        .into_iter()
        .flatten()
        .collect()
}

/// For a page, which is read from the top.
pub fn summary_first(analysis: &Analysis) -> Vec<Block> {
    if analysis.subject().watched().is_some() {
        return [opening(analysis), findings(analysis), watched::blocks(analysis, watched::MANY), verdict(analysis)]
            .into_iter()
            .flatten()
            .collect();
    }
    let headlines = section("Headline figures", figures(analysis));
    let parts = [
        opening(analysis),
        scaling::blocks(&scaling_curves(analysis)),
        findings(analysis),
        hosts::summary(analysis),
        over_time::trend_blocks(&trends(analysis)),
        verdict(analysis),
        headlines,
        training::overlap_summary(analysis),
        tables(analysis),
        skipped(analysis),
    ];
    parts.into_iter().flatten().collect()
}

fn tables(analysis: &Analysis) -> Vec<Block> {
    analysis.panels.iter().flat_map(|panel| section(&panel.title, cases(analysis, panel))).collect()
}

/// Who wins, where there are several files or variants.
pub fn verdict(analysis: &Analysis) -> Vec<Block> {
    let has_sides = (analysis.sources.len() > 1 && analysis.pairs.is_empty()) || analysis.subject().variants.len() > 1;
    // A job's calls stand beside a benchmark's in their own table.
    let is_mixed = analysis
        .sources
        .iter()
        .any(|source| source.profile.watched().is_some() != analysis.subject().watched().is_some());
    let compared = (has_sides && !is_mixed).then(|| ComparisonSet::of(analysis, &Sides::Usual).ok()).flatten();
    section(
        "Comparison",
        compared
            .iter()
            .flat_map(|compared| {
                [comparison::answer(compared, None), comparison::rankings(compared), comparison::context(compared)]
            })
            .flatten(),
    )
}

pub fn summary(analysis: &Analysis) -> Vec<Block> {
    if analysis.subject().watched().is_some() {
        return [watched::blocks(analysis, watched::FEW), findings(analysis)].into_iter().flatten().collect();
    }
    [
        figures(analysis),
        training::overlap_summary(analysis),
        skipped(analysis),
        verdict(analysis),
        over_time::trend_blocks(&trends(analysis)),
        findings(analysis),
        hosts::summary(analysis),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// What was run, and ahead of any bandwidth whether it can be trusted.
pub fn opening(analysis: &Analysis) -> Vec<Block> {
    let is_wrong = analysis.findings.iter().any(|finding| finding.kind == Kind::WrongResults);
    let warning =
        is_wrong.then(|| Block::Paragraph("WRONG RESULTS: read the findings before trusting any time.".into()));
    if analysis.sources.len() > MAX_FILES_DESCRIBED {
        return std::iter::once(facts_of_many(analysis)).chain(warning).collect();
    }
    analysis.sources.iter().map(facts).chain(warning).collect()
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
        ("job", format!("{}; {}; {}", status.extent, status.state, status.verification)),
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

pub fn cases(analysis: &Analysis, panel: &Panel) -> Vec<Block> {
    let has_algorithms = panel.series.iter().flat_map(|series| &series.cases).any(|(_, case)| case.algorithm.is_some());
    let row = |label: &str, case: &Case| {
        let interval = case.interval_ns.map(|(low, high)| format!("{low} - {high}"));
        let times = [cell(case.time_ns), cell(interval), cell(case.min_ns), cell(case.p99_ns)];
        let rest = [cell(case.algbw()), cell(case.busbw()), cell(case.samples), case.check.to_string()];
        [label.to_owned(), case.key.bytes.to_string()]
            .into_iter()
            .chain(times)
            .chain(rest)
            .chain(has_algorithms.then(|| cell(case.algorithm.as_ref())))
            .collect()
    };
    let rows = panel.series.iter().flat_map(|series| {
        series.cases.iter().filter(|(_, case)| case.has_result()).map(|(_, case)| row(&series.label, case))
    });
    let header =
        ["backend", "size", "time", "95% interval", "min", "p99", "algbw", "busbw", "samples", "check", "algorithm"];
    let Some(table) = Table::block(&header[..header.len() - usize::from(!has_algorithms)], 1, rows) else {
        return Vec::new();
    };
    std::iter::once(table)
        .chain(training::overlap(panel))
        .chain(training::groups(analysis, panel))
        .chain(panel.remarks().into_iter().map(|remark| Block::Paragraph(format!("Note: {remark}."))))
        .collect()
}

pub fn figures(analysis: &Analysis) -> Vec<Block> {
    let all = || {
        analysis.panels.iter().flat_map(|panel| {
            panel.series.iter().filter(|series| series.origin != Origin::Watch).map(move |series| (panel, series))
        })
    };
    let row = |(panel, series): (&Panel, &Series)| {
        let mut row = [vec![panel.name.clone(), series.label.clone()], headline_cells(series).into()].concat();
        row.insert(4, cell(analysis.ceiling(series).map(|ceiling| ceiling.rate)));
        row
    };
    let header = ["workload", "backend", "peak", "at size", "ceiling", "half peak", "latency", "of size", "burst"];
    let headlines = Table::block(&header, 2, all().filter(|(_, series)| series.latency().is_some()).map(row));
    // Each ceiling once, with the highest peak that is compared with it.
    let mut ceilings: BTreeMap<String, (Ceiling, f64)> = BTreeMap::new();
    for (ceiling, series) in all().filter_map(|(_, series)| Some((analysis.ceiling(series)?, series))) {
        let (_, peak) =
            ceilings.entry(format!("{} {}", ceiling.rate, ceiling.explanation(None))).or_insert((ceiling, 0.0));
        *peak = series.peak().map_or(*peak, |(rate, _)| peak.max(rate.0));
    }
    let explained = ceilings.into_values().map(|(ceiling, peak)| {
        Block::Paragraph(format!("The ceiling of {} is {}.", ceiling.rate, ceiling.explanation(Some(Bandwidth(peak)))))
    });
    headlines.into_iter().chain(explained).chain(links(analysis)).collect()
}

fn links(analysis: &Analysis) -> Option<Block> {
    let profile = analysis.subject();
    let has_reruns = profile.latest_run() > 1;
    let mut rows = Vec::new();
    for (number, launch) in (1..).zip(profile.launches.iter().chain(analysis.pairs.iter().map(|pairs| &pairs.launch))) {
        for LinkMap { matrix, classes, .. } in LinkMap::all_of(launch) {
            let name = [
                Some(matrix.backend.to_string()),
                launch.variant.clone(),
                has_reruns.then(|| format!("#{}", matrix.run)),
                (profile.launches.len() > 1 && launch.variant.is_none()).then(|| format!("(launch {number})")),
            ];
            rows.extend(classes.iter().map(|class| {
                let [from, to] = [class.slowest.from, class.slowest.to].map(|rank| launch.job.locate(&[rank]));
                vec![
                    joined(name.iter().flatten(), " "),
                    class.class.to_string(),
                    class.links.to_string(),
                    cell(Some(class.latency).filter(|latency| latency.0 > 0)),
                    class.median.to_string(),
                    matrix.bandwidth(class.slowest.time()).to_string(),
                    format!("{from} to {to}"),
                ]
            }));
        }
    }
    Table::block(&["links on", "class", "pairs", "latency", "median", "slowest", "which is"], 2, rows)
}

/// The slowest pairs for their class.
pub fn worst_pairs(job: &Job, map: &LinkMap) -> Option<Block> {
    let row = |cell: &Cell| {
        let [from, to] = [cell.link.from, cell.link.to].map(|rank| job.locate(&[rank]));
        let again = if cell.link.alone.is_some() { "yes" } else { "no" };
        vec![
            from,
            to,
            cell.class.to_string(),
            cell.speed.rate.to_string(),
            cell.link.latency_text(),
            format!("{:.2}x", cell.speed.slowness),
            again.into(),
        ]
    };
    let header = ["from", "to", "class", "bandwidth", "latency", "time over its class's", "measured again alone"];
    Table::block(&header, 3, map.cells.iter().take(WORST_PAIRS).map(row))
}

pub fn skipped(analysis: &Analysis) -> Vec<Block> {
    let all: Vec<_> = analysis.sources.iter().flat_map(|source| &source.profile.skipped).collect();
    let mut reasons = BTreeSet::new();
    let line = |reason: &str| {
        let cases: Vec<&str> =
            all.iter().filter(|skipped| skipped.reason == reason).map(|skipped| skipped.what.as_str()).collect();
        format!("{}: {reason}", abridged(&cases))
    };
    section(
        "Skipped",
        [Block::List(
            all.iter().filter(|skipped| reasons.insert(&skipped.reason)).map(|skipped| line(&skipped.reason)).collect(),
        )],
    )
}

pub fn findings(analysis: &Analysis) -> Vec<Block> {
    if analysis.findings.is_empty() {
        vec![Block::Paragraph("No findings.".into())]
    } else {
        section("Findings", analysis.findings.iter().cloned().map(Block::Finding))
    }
}
