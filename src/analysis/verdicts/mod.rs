//! A verdict for each host: pass, fail or untested, with its reasons.

mod coverage;
mod drain;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use strum::Display;

use super::findings::Diagnosis;
use super::host_pairs::Partners;
use super::{HostPairs, Source, host_rates};
use crate::model::{Direction, Finding, Kind, Launch, Ports, Severity};
use crate::text::printable;
use crate::units::Bandwidth;
use coverage::Coverage;
use drain::Faults;
pub use drain::Spared;

const MAX_REASONS: usize = 8;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum HostStatus {
    Fail,
    /// It was not measured, or the evidence does not decide.
    Untested,
    Pass,
}

/// What is to be done with one host. The JSON report has these fields.
#[derive(Serialize)]
pub struct HostVerdict {
    pub name: String,
    pub verdict: HostStatus,
    pub reasons: Vec<String>,
    /// The fastest link of its slowest rail, to other hosts and from them.
    pub sends_gb_s: Option<Bandwidth>,
    pub receives_gb_s: Option<Bandwidth>,
    /// What Slurm calls it.
    #[serde(skip)]
    pub node_name: Option<String>,
    #[serde(skip)]
    pub spared: Option<Spared>,
}

/// What a finding means for the hosts that it names. `None` where it is about the job's settings, not about them.
fn host_impact(finding: &Finding, hosts: usize) -> Option<HostStatus> {
    let names_all = hosts > 1 && finding.hosts.len() >= hosts;
    let of_a_fault =
        if finding.is_between_hosts || finding.hosts.is_empty() { HostStatus::Untested } else { HostStatus::Fail };
    if finding.severity == Severity::Info {
        return None;
    }
    match finding.kind {
        Kind::Oversubscribed
        | Kind::BadBinding
        | Kind::SharedGpu
        | Kind::MixedVersions
        | Kind::NoEffect
        | Kind::Dip
        | Kind::Noisy
        | Kind::LateSender
        | Kind::SlowTransfer
        | Kind::StillRising => None,
        Kind::LibraryError => (!finding.is_between_hosts || finding.severity == Severity::Error).then_some(of_a_fault),
        // A setting counts against a host only where the others do not share it.
        Kind::SocketFallback | Kind::NoGdr | Kind::P2pUnused | Kind::LowLimits => {
            (!names_all && hosts > 1 && !finding.hosts.is_empty()).then_some(of_a_fault)
        }
        // One host can hang all, or spoil everyone's result.
        Kind::Hang | Kind::WrongResults => Some(if names_all { HostStatus::Untested } else { of_a_fault }),
        Kind::Incomplete | Kind::NotSeen | Kind::SingletonRanks => Some(HostStatus::Untested),
        Kind::MismatchedCollectives
        | Kind::RankDied
        | Kind::BelowExpected
        | Kind::PacketLoss
        | Kind::Changed
        | Kind::SlowHost
        | Kind::SlowLink
        | Kind::SlowGroup
        | Kind::Straggler
        | Kind::LinkDegraded
        | Kind::Throttled => Some(of_a_fault),
    }
}

/// By host: the findings that count against it.
type Against<'a> = BTreeMap<&'a str, Vec<(HostStatus, &'a Finding)>>;

/// Worst first. A host that fails in any file or launch fails.
pub fn of(sources: &[Source], diagnosis: &Diagnosis, pairs: &[HostPairs]) -> Vec<HostVerdict> {
    let mut verdicts = Verdicts::default();
    // In a user's own job, the program may be why a rank is late or dies.
    let shown = || {
        sources
            .iter()
            .zip(&diagnosis.of_sources)
            .filter(|(source, _)| !source.is_baseline && source.profile.watched().is_none())
    };
    for (source, _) in shown() {
        for (launch, coverage) in source.profile.launches.iter().zip(coverage::of(source)) {
            verdicts.add_launch(launch, coverage);
        }
    }
    let mut against = Against::new();
    let mut faults = Faults::default();
    shown().for_each(|(source, findings)| {
        count_against(&mut against, &mut faults, findings, &source.profile.host_names())
    });
    let tested = pairs
        .iter()
        .take(1)
        .flat_map(|test| test.best.keys().map(|&host| (host, test.launch.job.hosts[host].name.as_str())));
    if let Some(main_test) = pairs.first() {
        verdicts.add_launch(&main_test.launch, coverage::of_pairs(pairs));
    }
    // A run that failed for no clear reason says nothing against a host that did well in another.
    for (_, name) in tested.clone() {
        against.entry(name).or_default().retain(|(status, _)| *status == HostStatus::Fail);
    }
    let everyone: Vec<&str> =
        shown().flat_map(|(source, _)| source.profile.host_names()).collect::<BTreeSet<_>>().into_iter().collect();
    count_against(&mut against, &mut faults, &diagnosis.of_all, &everyone);
    let partners = Partners::of(pairs);
    for (_, name) in tested.filter(|(host, _)| partners[host].clear_the_host()) {
        against.entry(name).or_default().retain(|(_, finding)| finding.kind != Kind::SlowLink);
    }
    for (host, mut reasons) in against {
        reasons.sort_by_key(|(status, _)| *status);
        if let Some(&(worst, _)) = reasons.first() {
            let index = verdicts.index(host);
            verdicts.all[index].verdict = worst;
            verdicts.all[index].spared = faults.spares(host, everyone.len()).filter(|_| worst == HostStatus::Fail);
            verdicts.all[index].reasons = reasons
                .into_iter()
                .filter(|(status, _)| *status == worst)
                .take(MAX_REASONS)
                .map(|(_, finding)| {
                    printable(&format!(
                        "{}: {}",
                        finding.kind,
                        finding.evidence_by_host.get(host).unwrap_or(&finding.message)
                    ))
                })
                .collect();
        }
    }
    verdicts.all.sort_by_key(|host| host.verdict);
    verdicts.all
}

/// A finding that names no host counts against all the hosts of its job.
fn count_against<'a>(against: &mut Against<'a>, faults: &mut Faults<'a>, findings: &'a [Finding], hosts: &[&'a str]) {
    let impacts: Vec<(&Finding, HostStatus)> =
        findings.iter().filter_map(|finding| Some((finding, host_impact(finding, hosts.len())?))).collect();
    faults.add(
        impacts.iter().filter(|(_, status)| *status == HostStatus::Fail).map(|&(finding, _)| finding),
        hosts.len(),
    );
    let has_culprit = impacts.iter().any(|(_, status)| *status == HostStatus::Fail);
    for (finding, status) in impacts {
        let is_explained = has_culprit && finding.is_between_hosts;
        let all = hosts.iter().copied().filter(|_| finding.hosts.is_empty() && !is_explained);
        for host in finding.hosts.iter().map(String::as_str).chain(all) {
            against.entry(host).or_default().push((status, finding));
        }
    }
}

#[derive(Default)]
struct Verdicts {
    all: Vec<HostVerdict>,
    indices: HashMap<String, usize>,
}

impl Verdicts {
    fn index(&mut self, name: &str) -> usize {
        *self.indices.entry(name.into()).or_insert_with(|| {
            let (name, verdict) = (printable(name), HostStatus::Untested);
            self.all.push(HostVerdict {
                name,
                verdict,
                reasons: Vec::new(),
                sends_gb_s: None,
                receives_gb_s: None,
                node_name: None,
                spared: None,
            });
            self.all.len() - 1
        })
    }

    fn add_launch(&mut self, launch: &Launch, coverage: Vec<Coverage>) {
        let job = &launch.job;
        let matrix =
            launch.latest_links().into_iter().filter(|_| job.hosts.len() > 1).max_by_key(|matrix| matrix.memory);
        // A long run's latest spot check has the rates as they are now.
        let matrix =
            matrix.and_then(|first| launch.links.iter().rfind(|later| later.settled && later.backend == first.backend));
        let rates = matrix.map(|matrix| host_rates::of(&Ports::of(job, matrix))).unwrap_or_default();
        // A launcher that passes its own environment on gives every host the first one's name.
        let names: std::collections::HashSet<_> =
            job.hosts.iter().filter_map(|host| host.scheduler_name.as_ref()).collect();
        for (number, (host, Coverage { is_tested, reason })) in job.hosts.iter().zip(coverage).enumerate() {
            let index = self.index(&host.name);
            let verdict = &mut self.all[index];
            if is_tested || verdict.verdict != HostStatus::Pass {
                (verdict.verdict, verdict.reasons) =
                    (if is_tested { HostStatus::Pass } else { HostStatus::Untested }, vec![printable(&reason)]);
            }
            if let Some(rates) = rates.get(&number) {
                [verdict.sends_gb_s, verdict.receives_gb_s] =
                    Direction::BOTH.map(|direction| rates.get(&direction).copied());
            }
            verdict.node_name = host.scheduler_name.clone().filter(|_| names.len() == job.hosts.len());
        }
    }
}
