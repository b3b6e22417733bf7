//! Brings a file of an earlier format version up to the present one.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use serde::Deserialize;

use crate::model::{
    Activity, Alone, BackendName, Case, CaseId, Communicator, ControlReading, Ending, Expectation, Finding, Groups,
    HeldRound, Job, KnownGood, Launch, Link, LinkMatrix, MAX_RANKS, Origin, Plan, Profile, Skipped, Statistic,
    Telemetry, Transport, Variant, Vendor, WIDEST_INTERVAL, Watched,
};
use crate::stats::Thinned;
use crate::units::Nanos;

/// The limit of `--launches` when version 1 was written.
const MAX_LAUNCHES_IN_VERSION_1: usize = 50;

/// Versions 1 and 2 have the latest launch's fields at the top, and only a count in `launches`.
#[derive(Deserialize)]
struct OldFile {
    #[serde(default)]
    origin: Origin,
    tool: String,
    command: Vec<String>,
    started: Option<String>,
    label: Option<String>,
    #[serde(default)]
    expectations: Vec<Expectation>,
    known_good: Option<Arc<KnownGood>>,
    elapsed_ns: Nanos,
    ending: Option<Ending>,
    activity: Activity,
    current_case: Option<CaseId>,
    current_links: Option<usize>,
    /// 0 for an import.
    launches: usize,
    plan: Option<Plan>,
    #[serde(default)]
    variants: Vec<Variant>,
    alternated_because: Option<String>,
    job: Arc<Job>,
    launch_variant: Option<String>,
    launch_file: Option<String>,
    #[serde(default)]
    control: Arc<Thinned<ControlReading>>,
    #[serde(default)]
    communicators: Arc<Vec<Communicator>>,
    #[serde(default)]
    launch_start_ns: Nanos,
    launch_ending: Option<Ending>,
    clock_error_ns: Option<Nanos>,
    links: Vec<Arc<LinkMatrix>>,
    transports: Arc<BTreeSet<Transport>>,
    telemetry: Arc<Telemetry>,
    #[serde(default)]
    earlier_launches: Vec<Launch>,
    findings: Vec<Finding>,
    skipped: Vec<Skipped>,
    cases: Vec<Arc<Case>>,
    watched: Option<Arc<Watched>>,
    held_case: Option<CaseId>,
    held_rounds_ns: Vec<(Nanos, Nanos)>,
    log: Arc<VecDeque<String>>,
    log_lines: u64,
}

pub fn from_version_1(json: &[u8]) -> serde_json::Result<Profile> {
    let mut file = serde_json::from_slice(json)?;
    to_version_2(&mut file);
    Ok(to_version_3(file))
}

pub fn from_version_2(json: &[u8]) -> serde_json::Result<Profile> {
    serde_json::from_slice(json).map(to_version_3)
}

/// Version 1 had no origin, statistic or communicator, and kept the job of its last launch only.
fn to_version_2(file: &mut OldFile) {
    if file.plan.is_none() && file.launches == 0 && !file.cases.is_empty() {
        file.origin = Origin::Import;
        for case in file.cases.iter_mut().map(Arc::make_mut) {
            case.statistic = logged_statistic(case.remark.as_deref().unwrap_or_default());
        }
        return;
    }
    for matrix in file.links.iter_mut().map(Arc::make_mut) {
        matrix.solo = matrix.links.iter().filter_map(second_measurement).collect();
    }
    let latest = file.launches.clamp(1, MAX_LAUNCHES_IN_VERSION_1) - 1;
    let ranks = file.job.ranks.len();
    file.communicators = vec![Communicator::world(ranks)].into();
    file.launch_ending = file.ending;

    // A last launch with another rank count was refused, but only after its job had replaced the one that was measured.
    let most_endpoints =
        file.links.iter().flat_map(|matrix| &matrix.endpoints).max().map(|last| last.saturating_add(1));
    let measured_ranks = file.cases.first().map_or(ranks.max(most_endpoints.unwrap_or(0)), |case| case.key.ranks);
    let was_refused = latest > 0 && measured_ranks != ranks;
    let communicators = vec![Communicator::world(measured_ranks.min(MAX_RANKS))].into();
    file.earlier_launches =
        vec![Launch { communicators, ending: Some(Ending::Completed), ..Launch::default() }; latest];
    if was_refused {
        file.earlier_launches[latest - 1].links = std::mem::take(&mut file.links);
        file.earlier_launches[latest - 1].telemetry = std::mem::take(&mut file.telemetry);
        (file.ending, file.launch_ending) = (Some(Ending::Incomplete), Some(Ending::Incomplete));
    }
    for case in file.cases.iter_mut().map(Arc::make_mut) {
        place_case(case, latest - usize::from(was_refused));
    }
}

/// Version 1 kept it only with the first.
fn second_measurement(link: &Link) -> Option<Link> {
    let (Alone::SuspectNs(time_ns) | Alone::ReferenceNs(time_ns)) = link.alone?;
    Some(Link { time_ns, ..*link })
}

fn place_case(case: &mut Case, last_to_plan: usize) {
    case.key.groups = Some(Groups::World);
    if case.launch_logarithms().len() > 1 {
        let time = case.time_ns.unwrap_or_default();
        case.interval_ns.take_if(|(_, high)| high.ratio_to(time) > WIDEST_INTERVAL);
    }
    // A launch that was cut short may not have come to this case, whose times are then an earlier one's.
    let last_round = case.rounds.kept().last().filter(|_| !case.settled);
    case.per_rank.launch = last_round.map_or(last_to_plan, |round| round.launch.min(last_to_plan));
    case.per_rank.samples = case.samples.unwrap_or(0);
    (case.per_rank.wait_ns, case.per_rank.transfer_ns) = (case.wait_ns, case.transfer_ns);
}

/// These are the words that version 1's importers wrote.
fn logged_statistic(remark: &str) -> Statistic {
    if remark.starts_with("collscope's median") {
        Statistic::MedianOfSlowestRank
    } else if remark.starts_with("PSSG's time") {
        Statistic::MeanOnRankZero
    } else {
        Statistic::MeanOverRanks
    }
}

fn to_version_3(file: OldFile) -> Profile {
    let latest = Launch {
        variant: file.launch_variant,
        file: file.launch_file,
        control: file.control,
        job: file.job,
        communicators: file.communicators,
        start_ns: file.launch_start_ns,
        ending: file.launch_ending,
        clock_error_ns: file.clock_error_ns,
        watched: file.watched,
        links: file.links,
        transports: file.transports,
        telemetry: file.telemetry,
        ..Launch::default()
    };
    let mut launches = file.earlier_launches;
    launches.extend((file.launches > 0 || file.origin == Origin::Import).then_some(latest));
    let mut profile = Profile {
        origin: file.origin,
        tool: file.tool,
        command: file.command,
        started: file.started,
        label: file.label,
        expectations: file.expectations,
        known_good: file.known_good,
        elapsed_ns: file.elapsed_ns,
        ending: file.ending,
        activity: file.activity,
        current_case: file.current_case,
        current_links: file.current_links,
        plan: file.plan,
        variants: file.variants,
        alternated_because: file.alternated_because,
        launches,
        findings: file.findings,
        skipped: file.skipped,
        cases: file.cases,
        held_case: file.held_case,
        held_rounds: file.held_rounds_ns.into_iter().map(|(at_ns, median_ns)| HeldRound { at_ns, median_ns }).collect(),
        log: file.log,
        log_lines: file.log_lines,
    };
    name_backends_by_vendor(&mut profile);
    profile
}

/// Version 2 says `mpi-cuda` on AMD's GPUs too, and would not pair with later files.
fn name_backends_by_vendor(profile: &mut Profile) {
    if profile.latest().job.vendor() != Vendor::Amd {
        return;
    }
    let rename = |name: &mut BackendName| {
        if let Some(backend) = name.known() {
            *name = backend.on(Vendor::Amd).into();
        }
    };
    profile.cases.iter_mut().for_each(|case| rename(&mut Arc::make_mut(case).key.backend));
    profile
        .launches
        .iter_mut()
        .flat_map(|launch| &mut launch.links)
        .for_each(|matrix| rename(&mut Arc::make_mut(matrix).backend));
    profile
        .known_good
        .iter_mut()
        .flat_map(|known| &mut Arc::make_mut(known).ends)
        .for_each(|end| rename(&mut end.backend));
}
