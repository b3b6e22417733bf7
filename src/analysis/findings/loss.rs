//! Lost packets, from the retransmissions of the job's own TCP connections and from the ports' counters.

use std::collections::{BTreeMap, BTreeSet};

use super::{first_few, merged};
use crate::model::{Finding, Job, Kind, Launch, Profile, Retransmissions, Severity};
use crate::stats::median_of;
use crate::text::{counted, percent};
use crate::units::Nanos;

/// RDMA sends everything again from a lost packet on, so far less loss hurts it than hurts TCP.
const LOSSY_PORT: f64 = 1e-3;
const MIN_LOST: u64 = 10;
/// A port stands out if it loses this many times the typical port's share.
const STANDS_OUT: f64 = 5.0;
/// Linux waits at least this long before it sends a lost segment again, if nothing follows it.
const RETRANSMISSION_TIMEOUT: Nanos = Nanos::from_millis(200);
const OF_HOST: &str = "Check that host's cable, transceivers and switch port for errors and drops (ethtool -S), its MTU and ring sizes, and any packet filter.";
const OF_FABRIC: &str = "Check the switches' drop counters, flow control (PFC, ECN) and MTU along the path.";

pub fn packet_loss(profile: &Profile, index: usize) -> Vec<Finding> {
    let launch = profile.launch(index);
    let mut findings = retransmitted(&launch.job, &launch.telemetry.retransmissions);
    let named: BTreeSet<String> = findings.iter().flat_map(|finding| finding.hosts.clone()).collect();
    findings.extend(
        lossy_ports(launch).into_iter().filter(|finding| !finding.hosts.iter().any(|host| named.contains(host))),
    );
    if let Some((first, tail)) = findings.first_mut().zip(longest_tail(profile)) {
        first.message = format!("{} {tail}", first.message);
    }
    findings
}

/// What the loss costs, where it has reached the times.
fn longest_tail(profile: &Profile) -> Option<String> {
    let tails = profile.cases.iter().filter_map(|case| Some((case, case.time_ns?, case.p99_ns?)));
    let stalled = tails.filter(|(_, time, tail)| tail.0 >= time.0.saturating_add(RETRANSMISSION_TIMEOUT.0));
    let (case, time, tail) = stalled.min_by_key(|(_, time, _)| *time)?;
    Some(format!("It shows in the tails: {} takes {time}, and {tail} at p99.", case.key.label()))
}

fn retransmitted(job: &Job, pairs: &[Retransmissions]) -> Vec<Finding> {
    let hosts = |pair: &Retransmissions| Some([job.ranks.get(pair.from)?.host, job.ranks.get(pair.to)?.host]);
    let mut left: Vec<([usize; 2], &Retransmissions)> =
        pairs.iter().filter_map(|pair| Some((hosts(pair)?, pair))).collect();
    let share = |pairs: &[([usize; 2], &Retransmissions)]| {
        percent(median_of(pairs.iter().map(|(_, pair)| pair.share())).unwrap_or_default())
    };
    let whole_fabric = format!(
        "TCP had to resend {} of its segments between {} of hosts, and no host stands out.",
        share(&left),
        counted(left.len(), "pair")
    );
    let (by_host, mut blamed) = (job.ranks_by_host(), Vec::new());
    loop {
        let mut peers: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
        for &([from, to], _) in &left {
            peers.entry(from).or_default().insert(to);
            peers.entry(to).or_default().insert(from);
        }
        let Some((host, count)) = peers
            .into_iter()
            .map(|(host, peers)| (host, peers.len()))
            .max_by_key(|&(_, count)| count)
            .filter(|&(_, count)| count > 1)
        else {
            break;
        };
        let (inward, outward): (Vec<_>, Vec<_>) =
            left.extract_if(.., |(hosts, _)| hosts.contains(&host)).partition(|([_, to], _)| *to == host);
        // Lost acknowledgements make some resending the other way too.
        let resent = |pairs: &[([usize; 2], &Retransmissions)]| pairs.iter().map(|(_, pair)| pair.share()).sum::<f64>();
        let (way, worst) = if resent(&inward) >= resent(&outward) { ("into", inward) } else { ("out of", outward) };
        let message = format!(
            "Packets {way} {} are lost: TCP had to resend {} of its segments, with {}.",
            job.hosts[host].name,
            share(&worst),
            counted(count, "peer")
        );
        blamed.push(Finding::new(Kind::PacketLoss, Severity::Warning, message, OF_HOST).on(job, &by_host[host]));
        if 2 * (blamed.len() + usize::from(!left.is_empty())) > job.hosts.len() {
            return vec![Finding::new(Kind::PacketLoss, Severity::Warning, whole_fabric, OF_FABRIC)];
        }
    }
    let between = left.iter().map(|&([from, to], pair)| {
        let message = format!(
            "TCP had to resend {} of its segments from {} to {}.",
            percent(pair.share()),
            job.hosts[from].name,
            job.hosts[to].name
        );
        let advice =
            "Either host or the path between them may be at fault. Include links, with three hosts or more, to tell.";
        Finding {
            is_between_hosts: true,
            ..Finding::new(Kind::PacketLoss, Severity::Warning, message, advice).on(job, &[pair.from, pair.to])
        }
    });
    first_few(blamed, "host").into_iter().chain(merged(between, "pair")).collect()
}

fn lossy_ports(launch: &Launch) -> Vec<Finding> {
    let (job, by_host) = (&launch.job, launch.job.ranks_by_host());
    let mut ports = Vec::new();
    for (host, (info, traffic)) in job.hosts.iter().zip(&launch.telemetry.nics).enumerate() {
        for (nic, traffic) in info.nics.iter().zip(traffic) {
            let counts = traffic.lost_packets.zip(traffic.received_packets).filter(|&(_, received)| received > 0);
            ports.extend(counts.map(|(lost, received)| (host, nic, lost, lost as f64 / received as f64)));
        }
    }
    let mut shares: Vec<f64> = ports.iter().map(|&(.., share)| share).collect();
    shares.sort_by(f64::total_cmp);
    let typical = shares.get(shares.len().saturating_sub(1) / 2).copied().unwrap_or_default();
    ports.retain(|&(_, _, lost, share)| lost >= MIN_LOST && share >= LOSSY_PORT);
    let has_odd_one = ports.iter().any(|&(.., share)| share >= STANDS_OUT * typical);
    let lossy = ports.iter().filter(|&&(.., share)| !has_odd_one || share >= STANDS_OUT * typical).map(
        |&(host, nic, lost, share)| {
            let message = format!(
                "{} of {} lost {}, {} of those that it received.",
                nic.name,
                job.hosts[host].name,
                counted(lost as usize, "packet"),
                percent(share)
            );
            let finding = Finding::new(
                Kind::PacketLoss,
                Severity::Warning,
                message,
                if has_odd_one { OF_HOST } else { OF_FABRIC },
            );
            Finding { is_between_hosts: !has_odd_one, ..finding.on(job, &by_host[host]) }
        },
    );
    merged(lossy, "port").into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blamed(pairs: &[(usize, usize)]) -> Vec<(String, bool)> {
        let pairs: Vec<_> =
            pairs.iter().map(|&(from, to)| Retransmissions { from, to, segments: 1000, resent: 50 }).collect();
        let findings = retransmitted(&Job::example(&["a", "b", "c", "d"]), &pairs);
        findings.into_iter().map(|finding| (finding.hosts.join(" "), finding.is_between_hosts)).collect()
    }

    #[test]
    fn loss_is_pinned_on_a_host_only_if_it_has_it_with_several_peers() {
        assert_eq!(blamed(&[(0, 2), (1, 2), (3, 2), (2, 1)]), [("c".into(), false)]);
        assert_eq!(blamed(&[(0, 2)]), [("a c".into(), true)]);
        assert_eq!(blamed(&[(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]), [(String::new(), false)]);
    }
}
