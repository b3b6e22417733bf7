//! Brings a file of an earlier format version up to the present one.

use std::sync::Arc;

use super::format::ProfileFile;
use crate::model::{
    BackendName, Case, Communicator, Ending, Groups, Launch, MOST_RANKS, Origin, Profile, Statistic, Vendor,
    WIDEST_INTERVAL,
};

/// The limit of `--launches` when version 1 was written.
const MOST_LAUNCHES_IN_VERSION_1: usize = 50;

/// Version 1 had no origin, statistic or communicator, and kept the job of its last launch only.
pub fn from_version_1(file: &mut ProfileFile) {
    if file.plan.is_none() && file.launches == 0 && !file.cases.is_empty() {
        file.origin = Origin::Import;
        for case in file.cases.iter_mut().map(Arc::make_mut) {
            case.statistic = logged_statistic(case.remark.as_deref().unwrap_or_default());
        }
        return;
    }
    let latest = file.launches.clamp(1, MOST_LAUNCHES_IN_VERSION_1) - 1;
    let ranks = file.job.ranks.len();
    file.communicators = vec![Communicator::world(ranks)].into();
    file.launch_ending = file.ending;

    // A last launch with another rank count was refused, but only after its job had replaced the one that was measured.
    let most_endpoints =
        file.links.iter().flat_map(|matrix| &matrix.endpoints).max().map(|last| last.saturating_add(1));
    let measured_ranks = file.cases.first().map_or(ranks.max(most_endpoints.unwrap_or(0)), |case| case.key.ranks);
    let was_refused = latest > 0 && measured_ranks != ranks;
    let communicators = vec![Communicator::world(measured_ranks.min(MOST_RANKS))].into();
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

/// Earlier files say `mpi-cuda` on AMD's GPUs too, and would not pair with later ones.
pub fn name_backends_by_vendor(profile: &mut Profile) {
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
