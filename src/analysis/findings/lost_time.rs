//! The causes of a watched job's lost time, each with its ranks, its code, its gain and a next step.

use std::collections::{BTreeMap, BTreeSet};

use super::late_work::{Evidence, LateSteps, main_delay};
use crate::analysis::{AgainstBenchmark, CallTotals, LostTime, Phase};
use crate::model::{Delay, Finding, Job, Kind, Lateness, Severity, Watched};
use crate::text::{joined, percent};
use crate::units::{Nanos, Rank};

/// Shares of the run time. A loss from the first is told, and one from the second is a warning even if no rank stands out.
const NOTABLE: f64 = 0.1;
const LARGE: f64 = 0.25;
/// In nanoseconds. A shorter loss is within the noise of a job's start.
const SHORTEST_LOSS: f64 = 1e8;
/// An idle rank has less than this share of the typical rank's work.
const IDLE: f64 = 0.25;
/// A transfer that takes this many times as long as in a benchmark is not explained by cold caches.
const SLOWER_THAN_BENCHMARK: f64 = 3.0;

/// One launch of a watched job.
pub struct Causes<'a> {
    pub job: &'a Job,
    pub watched: &'a Watched,
    pub lost: LostTime,
    pub benchmark: Option<AgainstBenchmark>,
}

fn time(nanos: f64) -> Nanos {
    Nanos(nanos as u64)
}

impl Causes<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        [self.imbalance(), self.idle_ranks(), self.serialisation(), self.transfer()].into_iter().flatten().collect()
    }

    fn is_at_least(&self, loss: f64, share: f64) -> bool {
        // A trace is a few steps from the middle of a job.
        let shortest = if self.watched.traced.is_some() { 0.0 } else { SHORTEST_LOSS };
        loss >= shortest.max(share * self.lost.run_time)
    }

    fn finding(
        &self,
        kind: Kind,
        cause: &str,
        gain: f64,
        evidence: Evidence,
        advice: impl Into<String>,
        ranks: &[Rank],
    ) -> Finding {
        let message = format!("{cause}: about {} to gain. {}", time(gain), evidence.sentences.join(" "));
        Finding {
            sites: evidence.sites,
            gain_s: Some(gain / 1e9),
            ..Finding::new(kind, Severity::Warning, message, advice).on(self.job, ranks)
        }
    }

    /// By rank: the waiting that it caused, of the delays that the test lets through.
    fn caused(&self, is_wanted: impl Fn(&Delay) -> bool) -> BTreeMap<Rank, f64> {
        let mut by_rank = BTreeMap::new();
        for delay in self.watched.delays.iter().filter(|delay| is_wanted(delay)) {
            *by_rank.entry(delay.rank).or_default() += delay.time.total() as f64;
        }
        by_rank
    }

    /// The mean time for which these ranks had no core.
    fn queued(&self, ranks: impl ExactSizeIterator<Item = Rank>) -> f64 {
        let count = ranks.len().max(1) as f64;
        ranks.filter_map(|rank| self.watched.ranks[rank].as_ref()).map(|rank| rank.queued_ns.0 as f64).sum::<f64>()
            / count
    }

    /// The ranks that are far above the typical one, or of two the busier. Also returns the first one's lead.
    fn heavy(work: &[(Rank, f64)]) -> (Vec<Rank>, f64) {
        let lead = work[0].1 - work[work.len() / 2].1;
        let mut ranks: Vec<Rank> =
            work.iter().take_while(|&&(_, time)| time > work[0].1 - lead / 2.0).map(|&(rank, _)| rank).collect();
        ranks.sort_unstable();
        (ranks, lead)
    }

    fn imbalance(&self) -> Option<Finding> {
        let (lost, watched, (mut ranks, lead)) = (&self.lost, self.watched, Self::heavy(&self.lost.work));
        // A share that rests on n samples is off by at most 0.5 / sqrt(n), as one standard deviation.
        let samples = watched.heard().filter_map(|(_, rank)| rank.samples).min();
        let by_chance = samples.map_or(0.0, |samples| 2.0 / (samples.max(1) as f64).sqrt());
        if !self.is_at_least(lead, NOTABLE.max(by_chance)) {
            return None;
        }
        // A rank that takes no part, or only hands out work, may be outside MPI without holding anyone up.
        let caused = self.caused(|_| true);
        let mut calls: Vec<_> = watched.heard().map(|(_, rank)| rank.calls).collect();
        calls.sort_unstable();
        if lost.is_waiting_known {
            let of_heavy: f64 = ranks.iter().filter_map(|rank| caused.get(rank)).sum();
            (of_heavy >= 0.1 * caused.values().sum::<f64>() && of_heavy > 0.0).then_some(())?;
        } else {
            ranks.retain(|&rank| {
                watched.ranks[rank].as_ref().is_some_and(|rank| rank.calls >= calls[calls.len() / 2] / 2)
            });
        }
        let &(first, most) = lost.work.iter().find(|(rank, _)| ranks.contains(rank))?;
        let steps = LateSteps::of(watched, &ranks);
        if steps.as_ref().is_some_and(LateSteps::is_by_chance) && !self.is_at_least(lead, 1.5 * LARGE) {
            return None;
        }
        let mut evidence = Evidence::default();
        evidence.sentences.push(format!(
            "The others wait for {}, which {} {:.1} times as long as the mean rank.",
            self.job.locate(&ranks),
            if ranks.len() == 1 { "works" } else { "work up to" },
            most / lost.mean_work.max(1.0)
        ));
        evidence.sentences.extend(steps.and_then(|steps| steps.sentence()));
        let delay = main_delay(watched, |delay| ranks.binary_search(&delay.rank).is_ok());
        if !evidence.add_extra_work(watched, first, lead) {
            delay.inspect(|delay| evidence.add_calls_around(delay));
        }
        match delay {
            Some(delay) => evidence.add_waiting(self.watched, delay),
            None => evidence.add_longest_wait(watched),
        }
        let advice = self.advice_for_heavy(&ranks, lead, &mut evidence);
        Some(self.finding(Kind::Straggler, "Load imbalance", most - lost.mean_work, evidence, advice, &ranks))
    }

    fn advice_for_heavy(&self, ranks: &[Rank], lead: f64, evidence: &mut Evidence) -> String {
        const CHECK: &str = "with collscope run dot links";
        let (who, hosts) = (crate::text::numbered("rank", ranks), self.job.host_names(ranks));
        let others = self.lost.work.iter().map(|&(rank, _)| rank).filter(|rank| ranks.binary_search(rank).is_err());
        let queued = self.queued(ranks.iter().copied());
        let on_those_hosts = (0..self.job.ranks.len())
            .filter(|&rank| self.job.host_name(rank).is_some_and(|name| hosts.iter().any(|host| host == name)));
        let are_whole_hosts = on_those_hosts.count() == ranks.len();
        let is_in = |words: &[&str]| {
            evidence.callee.as_ref().is_some_and(|callee| words.iter().any(|word| callee.contains(word)))
        };
        if queued - self.queued(others.collect::<Vec<_>>().into_iter()) >= lead / 2.0 {
            evidence.sentences.push(format!("For {} it was ready to run and had no core.", time(queued)));
            format!(
                "Something else runs on the core of {who}. Check the binding, and look for other processes on {}.",
                joined(&hosts, ", ")
            )
        } else if let Some(advice) = evidence.advice_on_its_work(&who) {
            advice
        } else if is_in(&["read", "write", "sync", "open", "close", "flush"]) && !is_in(&["pthread"]) {
            format!("Take the I/O off {who}: spread it over the ranks, do it less often, or overlap it with the work.")
        } else if are_whole_hosts && ranks.len() > hosts.len() {
            format!(
                "These are all the ranks of {}, so check the host first, {CHECK}. If it is sound, give them less work.",
                joined(&hosts, ", ")
            )
        } else if self.job.hosts.len() > 1 && are_whole_hosts {
            format!("Rebalance: give {who} less work. If the work is even, check {} {CHECK}.", joined(&hosts, ", "))
        } else {
            format!("Rebalance: give {who} less work.")
        }
    }

    /// Ranks with next to no work, among others that have about the same.
    fn idle_ranks(&self) -> Option<Finding> {
        let lost = &self.lost;
        let is_idle = |&&(_, work): &&(Rank, f64)| {
            work < IDLE * lost.median_work && self.is_at_least(lost.median_work - work, LARGE)
        };
        let (mut ranks, works): (Vec<Rank>, Vec<f64>) = lost.work.iter().filter(is_idle).copied().unzip();
        ranks.sort_unstable();
        // Where half of the ranks are idle, the others are stragglers.
        if ranks.is_empty() || 2 * ranks.len() >= lost.work.len() {
            return None;
        }
        let gain = works.iter().map(|work| lost.median_work - work).sum::<f64>() / lost.work.len() as f64;
        let sentence = format!(
            "{} {} idle while the others work: {} of work, against {} of the typical rank.",
            self.job.locate(&ranks),
            if ranks.len() == 1 { "is" } else { "are" },
            time(works[0]),
            time(lost.median_work)
        );
        let advice = "Give that rank a share of the work, or run with fewer ranks. A rank that only hands out work is idle by design.";
        let evidence = Evidence { sentences: vec![sentence], ..Evidence::default() };
        let severity = if self.is_at_least(gain, NOTABLE / 2.0) { Severity::Warning } else { Severity::Info };
        Some(Finding { severity, ..self.finding(Kind::Straggler, "Idle ranks", gain, evidence, advice, &ranks) })
    }

    /// The busiest rank waits too.
    fn serialisation(&self) -> Option<Finding> {
        let loss = self.lost.serialisation;
        if !self.is_at_least(loss, NOTABLE) {
            return None;
        }
        let queued = self.queued(self.lost.work.iter().map(|&(rank, _)| rank));
        let found = self.moving_imbalance().or_else(|| self.late_senders(queued >= loss / 2.0));
        found.or_else(|| {
            let mut evidence = Evidence::default();
            evidence.sentences.push("The ranks wait for each other in turn, and none stands out.".into());
            evidence.add_longest_wait(self.watched);
            let advice = if queued >= loss / 2.0 {
                evidence.sentences.push(format!("The mean rank had no core for {}.", time(queued)));
                "Give each rank a core of its own, and look for other processes on the hosts."
            } else {
                "A faster network would not shorten this. Look for work that shifts between ranks from step to step, and synchronise less often."
            };
            let severity = if self.is_at_least(loss, LARGE) && queued < loss / 2.0 { Severity::Warning } else { Severity::Info };
            Some(Finding { severity, ..self.finding(Kind::Straggler, "Serialisation", loss, evidence, advice, &[]) })
        })
    }

    /// Each phase has its heavy ranks, and over the run that evens out.
    fn moving_imbalance(&self) -> Option<Finding> {
        let phases = Phase::all_of(self.watched);
        let gain =
            (phases.iter().map(Phase::imbalance).sum::<f64>() - self.lost.imbalance).min(self.lost.serialisation);
        (gain >= self.lost.serialisation / 2.0 && self.is_at_least(gain, NOTABLE)).then_some(())?;
        let heavy_in = |phase: &Phase| {
            let (ranks, lead) = Self::heavy(&phase.work);
            if lead >= LARGE * phase.window.length().0 as f64 { ranks } else { Vec::new() }
        };
        let heavy: Vec<(&Phase, Vec<Rank>)> = phases.iter().map(|phase| (phase, heavy_in(phase))).collect();
        let turns: Vec<_> = heavy.chunk_by(|a, b| a.1 == b.1).filter(|turn| !turn[0].1.is_empty()).collect();
        let ranks = Vec::from_iter(turns.iter().flat_map(|turn| turn[0].1.iter().copied()).collect::<BTreeSet<Rank>>());
        // In a few steps some rank is always last.
        let is_sure = self.watched.traced.is_none() || self.is_at_least(gain, LARGE);
        (turns.len() > 1 && ranks.len() > 1 && is_sure).then_some(())?;
        let told = turns.iter().take(4).map(|turn| {
            let (from, to) = (turn[0].0.window.from_ns, turn[turn.len() - 1].0.window.to_ns);
            format!("{} from {from} to {to}", self.job.locate(&turn[0].1))
        });
        let mut evidence = Evidence::default();
        evidence.sentences.push(format!("The rank with the most work changes: {}.", joined(told, ", then ")));
        evidence.add_main_work(self.watched, turns[0][0].1[0]);
        main_delay(self.watched, |_| true).inspect(|delay| evidence.add_waiting(self.watched, delay));
        let advice =
            "No fixed split suits the whole run, so rebalance as it goes. report --from and --to show one phase alone.";
        Some(self.finding(Kind::Straggler, "Load imbalance that moves", gain, evidence, advice, &ranks))
    }

    /// Waiting in collectives then only follows from the late message, and would blame its victim.
    fn late_senders(&self, is_crowded: bool) -> Option<Finding> {
        let is_of_message = |delay: &Delay| matches!(delay.lateness, Lateness::Send | Lateness::Receive);
        let (caused, loss) = (self.caused(is_of_message), self.lost.serialisation);
        let all: f64 = caused.values().sum();
        (all >= self.caused(|_| true).values().sum::<f64>() / 3.0 && all > 0.0).then_some(())?;
        let most = caused.values().copied().fold(0.0, f64::max);
        let ranks: Vec<Rank> = caused.iter().filter(|&(_, &time)| time >= most / 4.0).map(|(&rank, _)| rank).collect();
        // Noise makes every rank late now and then.
        let is_one_way = ranks.len() < self.lost.work.len()
            && (ranks.len() <= self.lost.work.len() / 2 || self.is_at_least(loss, LARGE));
        (is_one_way || (self.is_at_least(loss, 1.5 * LARGE) && !is_crowded)).then_some(())?;
        let delay = main_delay(self.watched, |delay| is_of_message(delay) && ranks.binary_search(&delay.rank).is_ok())?;
        let (before, waits_in) = (delay.before.as_ref()?, delay.waits_in.as_ref()?);
        let mut evidence = Evidence { sites: Vec::from_iter(before.site.clone()), ..Evidence::default() };
        evidence.sentences.push(format!(
            "The ranks work in turn. {} {} {before} only after {} work, and meanwhile another rank waits in {waits_in}.",
            self.job.locate(&ranks),
            if ranks.len() == 1 { "calls" } else { "call" },
            if ranks.len() == 1 { "its" } else { "their" },
        ));
        evidence.add_main_work(self.watched, delay.rank);
        evidence.sites.extend(waits_in.site.clone().filter(|site| !evidence.sites.contains(site)));
        let advice = if delay.lateness == Lateness::Send {
            "Send earlier: send before the work that the message does not depend on, or let the receiver work before it waits."
        } else {
            "Post the receive earlier, with MPI_Irecv before the work, or send with MPI_Isend and wait for it later."
        };
        Some(self.finding(Kind::LateSender, "Serialisation", loss, evidence, advice, &ranks))
    }

    fn transfer(&self) -> Option<Finding> {
        let lost = &self.lost;
        let (sites, is_whole) = (CallTotals::by_site(self.watched), self.watched.ranks.iter().all(Option::is_some));
        let site =
            sites.iter().max_by_key(|site| site.transfer).filter(|_| self.is_at_least(lost.transfer, NOTABLE))?;
        let row =
            site.rows.iter().max_by_key(|row| row.total_ns.0.saturating_sub(row.waiting_ns.unwrap_or_default().0))?;
        let (size, all) = (
            row.size_text().map(|size| format!(" of {size}")),
            sites.iter().map(|site| site.transfer.0 as f64).sum::<f64>(),
        );
        let mut evidence = Evidence { sites: Vec::from_iter(site.place.site.clone()), ..Evidence::default() };
        evidence.sentences.push(format!(
            "{} The largest part, {}, is in {}{}{}.",
            if is_whole { "No rank is at fault." } else { "It includes any waiting for the ranks that were not seen." },
            percent(site.transfer.0 as f64 / all.max(1.0)),
            site.place.function,
            size.unwrap_or_default(),
            site.place.site.as_ref().map(|site| format!(" at {site}")).unwrap_or_default(),
        ));
        let queued = self.queued(lost.work.iter().map(|&(rank, _)| rank));
        // Ranks that spin take their cores from each other whenever they wait, so that alone proves nothing.
        let is_crowded = queued >= lost.transfer / 2.0 && self.job.hosts.len() == 1;
        let compared = self.benchmark.as_ref().filter(|both| both.in_job >= all / 2.0 && both.in_benchmark > 0.0);
        let (mut gain, ratio) = (lost.transfer, compared.map(|both| both.in_job / both.in_benchmark));
        let in_the_program = if row.backend.known().is_none() {
            "Send less or less often, overlap it with the work, or use NCCL on GPUs."
        } else if row.workload.is_some() {
            "Try faster algorithms with collscope tune --like PROFILE, or make fewer and larger calls."
        } else if row.function.starts_with("MPI_File") {
            "That is the file system's time. Write less or less often, and check the file's striping."
        } else {
            "Send fewer and larger messages, overlap them with the work, or put neighbours on one host."
        };
        let advice = match ratio {
            _ if is_crowded => {
                evidence
                    .sentences
                    .push(format!("The mean rank had no core for {}, also in the middle of its calls.", time(queued)));
                "Give each rank a core of its own, and look for other processes on the host.".into()
            }
            _ if self
                .job
                .hosts
                .iter()
                .any(|host| host.mpi_within_host.as_ref().is_some_and(|transport| transport.is_tcp)) =>
            {
                "Mend the transport first: MPI uses TCP between the ranks of one host.".into()
            }
            Some(ratio) if row.backend.known().is_none() => {
                evidence.sentences.push(format!(
                    "These transfers take {ratio:.1} times as long as in the baseline, which ran on another library."
                ));
                in_the_program.into()
            }
            Some(ratio) if ratio >= SLOWER_THAN_BENCHMARK => {
                gain *= 1.0 - 1.0 / ratio;
                evidence.sentences.push(format!(
                    "The network is slow: these transfers take {ratio:.1} times as long as in the baseline."
                ));
                "Check the transport and the links of these hosts, with collscope run links.".into()
            }
            Some(ratio) => {
                evidence.sentences.push(format!(
                    "The network is as in the baseline ({ratio:.1} times its time), so the program moves too much."
                ));
                in_the_program.into()
            }
            None => format!(
                "{in_the_program} To tell whether the network is slow, give --baseline a profile of collscope run."
            ),
        };
        if !lost.is_waiting_known {
            evidence.sentences.push("Waiting for late senders is not known for this job, and counts here too.".into());
        }
        let is_sure = lost.is_waiting_known && !is_crowded && self.is_at_least(gain, LARGE)
            || ratio >= Some(SLOWER_THAN_BENCHMARK);
        let is_sure = is_sure && is_whole;
        let severity = if is_sure { Severity::Warning } else { Severity::Info };
        Some(Finding { severity, ..self.finding(Kind::SlowTransfer, "Transfer", gain, evidence, advice, &[]) })
    }
}
