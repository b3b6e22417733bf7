//! GPUs and ports that run below what they can do.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::merged;
use crate::model::{
    Case, Finding, Gpu, GpuSummary, Job, Kind, Launch, Nic, Pci, Severity, THROTTLED_BY_POWER, Vendor, throttle_names,
};
use crate::text::{counted, joined};
use crate::units::Rank;

/// A moment at the power cap is normal.
const THROTTLED_SHARE: f64 = 0.2;
/// Of the median clock of this many other GPUs.
const LOW_CLOCK: f64 = 0.9;
const PEERS_ASKED: usize = 31;
pub const COOL_IT: &str = "For heat, check fans, airflow and the heat sink. For power, compare its limit with the others' and check the supplies.";
const RESEAT: &str =
    "Reseat the card or its riser, and check the slot's wiring and BIOS settings against a healthy host.";

fn degraded(message: String, advice: &str) -> Finding {
    Finding::new(Kind::LinkDegraded, Severity::Warning, message, advice)
}

/// Returns a function that names a GPU's host and ranks in a finding.
fn gpu_locator(job: &Job) -> impl Fn(Finding, usize) -> Finding {
    let mut users = vec![Vec::new(); job.gpus.len()];
    for (rank, info) in job.ranks.iter().enumerate() {
        info.gpu.into_iter().for_each(|gpu| users[gpu].push(rank));
    }
    move |finding, gpu| Finding {
        ranks: users[gpu].clone(),
        hosts: vec![job.hosts[job.gpus[gpu].host].name.clone()],
        ..finding
    }
}

/// Some machines are wired narrow by design. So it is a fault only where a like device in the job has a wider link.
fn narrow(name: &str, width: Option<u32>, pci: &Pci, widest_alike: Option<u32>) -> Option<Finding> {
    let (width, max) = width.zip(pci.max_width).filter(|(width, max)| width < max)?;
    let message = format!("{name} has a PCIe link of x{width}, and can do x{max}.");
    if widest_alike > Some(width) {
        return Some(degraded(message, RESEAT));
    }
    let advice = "No device of its kind in this job has a wider link, so the machine may be wired that way, as some cloud instances are. Check its specification.";
    Some(Finding::new(Kind::LinkDegraded, Severity::Info, message, advice))
}

/// One finding for each severity.
fn merged_by_severity(findings: impl Iterator<Item = Finding>, noun: &str) -> [Option<Finding>; 2] {
    <[Vec<Finding>; 2]>::from(findings.partition(|finding| finding.severity > Severity::Info))
        .map(|alike| merged(alike, noun))
}

/// What the GPUs that should have as many links share. The dies of an MI250X host differ by design, so each is held
/// against the one in its place on other hosts.
fn link_peers(gpu: &Gpu) -> (&str, &str) {
    (&gpu.name, gpu.vendor.either("", &gpu.pci.address))
}

/// Power saving lowers an idle GPU's link, so only readings under load count.
pub fn degraded_gpus(launch: &Launch) -> Vec<Finding> {
    let (job, on_gpu) = (&launch.job, gpu_locator(&launch.job));
    let loaded = || job.gpus.iter().zip(&launch.telemetry.gpus).enumerate().filter(|(_, (gpu, _))| !gpu.has_c2c);
    let mut widest: HashMap<&str, Option<u32>> = HashMap::new();
    for (index, gpu) in job.gpus.iter().enumerate() {
        let width = launch.telemetry.gpus.get(index).and_then(|seen| seen.pcie_width).max(gpu.pci.width);
        widest.entry(&gpu.name).and_modify(|widest| *widest = width.max(*widest)).or_insert(width);
    }
    let too_narrow = loaded().filter_map(|(index, (gpu, seen))| {
        Some(on_gpu(narrow(&job.gpu_name(index), seen.pcie_width, &gpu.pci, widest[gpu.name.as_str()])?, index))
    });
    let too_slow = loaded().filter_map(|(index, (gpu, seen))| {
        let (generation, max) =
            seen.pcie_generation.zip(gpu.pci.max_generation).filter(|(generation, max)| generation < max)?;
        let message =
            format!("{} stayed at PCIe generation {generation} under load, and can do {max}.", job.gpu_name(index));
        Some(on_gpu(degraded(message, RESEAT), index))
    });
    let mut most_links = HashMap::new();
    for gpu in &job.gpus {
        most_links
            .entry(link_peers(gpu))
            .and_modify(|most| *most = gpu.nvlinks_up().max(*most))
            .or_insert(gpu.nvlinks_up());
    }
    // A card with no bridge fitted has all its ports down, on purpose.
    let missing_links = job.gpus.iter().enumerate().filter_map(|(index, gpu)| {
        let (up, most) = (gpu.nvlinks_up(), most_links[&link_peers(gpu)]);
        let is_switched = job.gpus[job.gpus_of(gpu.host)].iter().any(|neighbour| neighbour.switch_links() > 0);
        let message = || {
            format!("{} has {} up, where others of its kind have {most}.", job.gpu_name(index), counted(up, gpu.vendor.link()))
        };
        let advice = gpu.vendor.either("Check nvidia-smi nvlink --status, the fabric manager's log and dmesg for Xid errors. A GPU reset often brings a link back.", "Check amd-smi xgmi, and dmesg for the amdgpu driver's errors.");
        (up < most && (up > 0 || is_switched || gpu.vendor == Vendor::Amd)).then(|| on_gpu(degraded(message(), advice), index))
    });
    let in_a_domain: HashSet<&str> =
        job.gpus.iter().filter(|gpu| gpu.nvlink_domain.is_some()).map(|gpu| gpu.name.as_str()).collect();
    let left_out = job
        .gpus
        .iter()
        .enumerate()
        .filter(|(_, gpu)| gpu.nvlink_domain.is_none() && in_a_domain.contains(gpu.name.as_str()));
    let left_out = left_out.map(|(index, _)| {
        let message = format!(
            "{} is in no NVLink domain, unlike others of its kind. NCCL then takes the network between all hosts.",
            job.gpu_name(index)
        );
        on_gpu(degraded(message, "Check the Fabric section of nvidia-smi -q, and the fabric manager's log."), index)
    });
    merged_by_severity(too_narrow, "GPU")
        .into_iter()
        .chain([merged(too_slow, "GPU"), merged(missing_links, "GPU"), merged(left_out, "GPU")])
        .flatten()
        .collect()
}

pub fn degraded_ports(launch: &Launch) -> Vec<Finding> {
    let job = &launch.job;
    let by_host = job.ranks_by_host();
    let ports = || {
        job.hosts
            .iter()
            .enumerate()
            .flat_map(|(host, info)| info.nics.iter().enumerate().map(move |(index, nic)| (host, index, nic)))
    };
    let name = |host: usize, nic: &Nic| format!("{} of {}", nic.name, job.hosts[host].name);
    let mut namesakes: HashMap<&str, Vec<&Nic>> = HashMap::new();
    ports().for_each(|(_, _, nic)| namesakes.entry(&nic.name).or_default().push(nic));
    let speed = |nic: &Nic| nic.is_up.then_some(nic.rate_megabits);
    // The upper median, so that of two hosts the better one is the norm. A port that is down everywhere is unused.
    let norms: HashMap<&str, &Nic> = namesakes
        .into_iter()
        .map(|(name, mut nics)| {
            nics.sort_by_key(|nic| speed(nic));
            (name, nics[nics.len() / 2])
        })
        .collect();

    let behind = ports().filter_map(|(host, _, nic)| {
        let norm = norms[nic.name.as_str()];
        let message = || format!("{} is {}, and {} on other hosts.", name(host, nic), nic.state(), norm.state());
        let is_behind = speed(nic) < speed(norm) && speed(nic) != Some(None);
        is_behind.then(|| {
            degraded(message(), "Check its cable and switch port, with ibstat or ethtool.").on(job, &by_host[host])
        })
    });
    let mut widest: HashMap<_, Option<u32>> = HashMap::new();
    for (_, _, nic) in ports() {
        let known = widest.entry((nic.kind, nic.rate_megabits)).or_default();
        *known = nic.pci.as_ref().and_then(|pci| pci.width).max(*known);
    }
    let too_narrow = ports().filter(|(_, _, nic)| nic.is_up).filter_map(|(host, _, nic)| {
        let pci = nic.pci.as_ref()?;
        Some(narrow(&name(host, nic), pci.width, pci, widest[&(nic.kind, nic.rate_megabits)])?.on(job, &by_host[host]))
    });
    let erring = ports().filter_map(|(host, index, nic)| {
        let errors = launch.telemetry.nics.get(host)?.get(index)?.errors.filter(|&errors| errors > 0)?;
        let message = format!("{} counted {} during the run.", name(host, nic), counted(errors as usize, "error"));
        Some(
            degraded(message, "Errors on a link mean retries. Clean or replace its cable and transceivers.")
                .on(job, &by_host[host]),
        )
    });
    [merged(behind, "port"), merged(erring, "port")]
        .into_iter()
        .chain(merged_by_severity(too_narrow, "port"))
        .flatten()
        .collect()
}

/// In a user's job, all GPUs may rightly sit at their power cap. One then stands out only by a lower limit, or by a lower clock
/// than others that are capped too. A GPU that waits for a peer draws little power, and so says nothing.
pub fn is_throttled(launch: &Launch, gpu: usize, is_watched: bool) -> bool {
    let is_often = |seen: &&GpuSummary| {
        seen.throttled_looks > 0 && seen.throttled_looks as f64 >= THROTTLED_SHARE * seen.looks as f64
    };
    let Some(seen) = launch.telemetry.gpus.get(gpu).filter(is_often) else { return false };
    if !is_watched || throttle_names(seen.clock_event_reasons) != throttle_names(THROTTLED_BY_POWER) {
        return true;
    }
    let mean_clock = |gpu: usize| {
        let clocks: Vec<f64> =
            launch.telemetry.readings(gpu).filter_map(|(_, reading)| reading.sm_clock_mhz).map(f64::from).collect();
        clocks.iter().sum::<f64>() / clocks.len().max(1) as f64
    };
    let peers = || launch.job.ranks.iter().filter_map(|rank| rank.gpu).filter(|&other| other != gpu).take(PEERS_ASKED);
    let limit = |gpu: usize| launch.job.gpus[gpu].power_limit_milliwatts;
    if limit(gpu).is_some()
        && peers().any(|other| limit(other) > limit(gpu) && launch.job.gpus[other].name == launch.job.gpus[gpu].name)
    {
        return true;
    }
    let capped = peers().filter(|&other| launch.telemetry.gpus.get(other).as_ref().is_some_and(is_often));
    let mut clocks: Vec<f64> = capped.map(mean_clock).collect();
    clocks.sort_by(f64::total_cmp);
    clocks.get(clocks.len() / 2).is_some_and(|usual| mean_clock(gpu) < LOW_CLOCK * usual)
}

/// Such as `GPU 1 of n3 was throttled (heat) in 8 of 9 readings, down to 600 MHz`.
pub fn throttling(launch: &Launch, gpu: usize) -> String {
    let seen = &launch.telemetry.gpus[gpu];
    format!(
        "{} was throttled ({}) in {} of {}{}",
        launch.job.gpu_name(gpu),
        joined(throttle_names(seen.clock_event_reasons), ", "),
        seen.throttled_looks,
        counted(seen.looks as usize, "reading"),
        seen.throttled_clock_mhz.map(|clock| format!(", down to {clock} MHz")).unwrap_or_default()
    )
}

pub fn throttled(launch: &Launch, cases: &[Arc<Case>], is_watched: bool) -> Vec<Finding> {
    let on_gpu = gpu_locator(&launch.job);
    let slowed = (0..launch.job.gpus.len()).filter(|&gpu| is_throttled(launch, gpu, is_watched)).map(|gpu| {
        let case = launch.telemetry.gpus[gpu].throttled_case.and_then(|case| cases.get(case));
        let case = case.map(|case| format!(", first during {}", case.key.label())).unwrap_or_default();
        on_gpu(
            Finding::new(Kind::Throttled, Severity::Warning, format!("{}{case}.", throttling(launch, gpu)), COOL_IT),
            gpu,
        )
    });
    merged(slowed, "GPU").into_iter().collect()
}

/// A run goes on without GPUs where CUDA or HIP fails, and must not pass for a healthy one.
pub fn unusable_gpus(launch: &Launch) -> Vec<Finding> {
    let mut by_error: BTreeMap<&str, Vec<Rank>> = BTreeMap::new();
    for (rank, info) in launch.job.ranks.iter().enumerate() {
        info.gpu_error.iter().for_each(|error| by_error.entry(error).or_default().push(rank));
    }
    let describe = |(error, ranks): (&str, Vec<Rank>)| {
        let message = format!("No GPU was measured, because for {}, {error}.", launch.job.locate(&ranks));
        let advice = "Run collscope doctor on that host. To measure without GPUs on purpose, pass --backend mpi,ring.";
        Finding::new(Kind::LibraryError, Severity::Warning, message, advice).on(&launch.job, &ranks)
    };
    by_error.into_iter().map(describe).collect()
}
