//! Rank 0's plan for one link matrix: every pair, disjoint pairs together, and then whatever is in doubt alone.

use std::collections::VecDeque;
use std::time::Duration;

use super::link_rechecks::{self, Pair, Recheck, Trial};
use super::link_rounds::{Round, Tournament, one_rank_per_rail};
use super::pairs::Pairing;
use crate::model::{Check, Confirmation, Job, Link, LinkMatrix, LinkUpdate, Plan, Task};

/// A slow end is told from a slow peer by meeting several, so these are measured whatever the budget.
const MIN_PASSES: usize = 2;
const PASSES_OF_A_SPOT_CHECK: usize = 4;
/// However short the budget for the first pass, a suspect is worth this much.
const SHORTEST_TIME_FOR_DOUBTS: Duration = Duration::from_secs(10);

/// Which pairs of one link matrix are still to be measured.
pub struct LinkSchedule {
    pub task: Task,
    pub matrix: LinkMatrix,
    tournament: Tournament,
    stage: Stage,
    steps: u64,
    verify: bool,
    budget: Duration,
    pub spent: Duration,
    /// What `spent` may come to, once the first pass is over.
    deadline: Duration,
}

enum Stage {
    Rounds { passes: usize, rounds: VecDeque<Round> },
    Survey(VecDeque<Pair>),
    Trials { trials: VecDeque<Trial>, reference: Option<Link> },
    Rechecks(VecDeque<Recheck>),
}

impl LinkSchedule {
    /// `spot_check` counts a long run's spot checks, and is `None` for the matrix that the plan asks for.
    pub fn new(task: Task, run: u32, plan: &Plan, job: &Job, spot_check: Option<usize>) -> Self {
        let by_rail = job.hosts.len() > 1 && (job.ranks.len() > LinkMatrix::MAX_RANKS || spot_check.is_some());
        let endpoints = if by_rail { one_rank_per_rail(job, task.backend.memory()) } else { job.ranks_in_host_order() };
        let matrix = LinkMatrix {
            by_rail,
            is_spot_check: spot_check.is_some(),
            ..LinkMatrix::new(run, task.backend, task.key.bytes, endpoints)
        };
        Self {
            task,
            tournament: Tournament::new(&matrix, job, spot_check.unwrap_or(0) * PASSES_OF_A_SPOT_CHECK),
            matrix,
            stage: Stage::Rounds { passes: 0, rounds: VecDeque::new() },
            steps: 0,
            verify: plan.verify,
            budget: Duration::from_nanos(plan.links_budget_ns.0),
            spent: Duration::ZERO,
            deadline: Duration::MAX,
        }
    }

    /// `None` once the matrix is done.
    pub fn next(&mut self, job: &Job) -> Option<Pairing> {
        let seed = self.verify.then_some(self.steps);
        let alone = |pair: Pair| Some(Pairing { pairs: vec![pair], both_ways: false, seed });
        while self.spent < self.deadline {
            self.stage = match &self.stage {
                Stage::Rounds { rounds, passes } => match rounds.front() {
                    Some(pairs) => return Some(Pairing { pairs: pairs.clone(), both_ways: true, seed }),
                    None => self.after_pass(*passes, job),
                },
                Stage::Survey(pairs) => match pairs.front() {
                    Some(&pair) => return alone(pair),
                    None => self.next_trials(job),
                },
                Stage::Trials { trials, reference } => match trials.front() {
                    Some(trial) => return alone(if reference.is_some() { trial.suspect } else { trial.reference }),
                    None => self.next_trials(job),
                },
                Stage::Rechecks(rechecks) => return alone(rechecks.front()?.pair),
            };
        }
        None
    }

    fn after_pass(&mut self, passes: usize, job: &Job) -> Stage {
        let has_room = self.spent < self.budget
            && self.matrix.links.len() + self.matrix.endpoints.len() <= LinkMatrix::MAX_LINKS
            && !(self.matrix.is_spot_check && passes >= PASSES_OF_A_SPOT_CHECK);
        // With an odd number of endpoints, each pass leaves one out.
        let players = if self.matrix.by_rail { job.hosts.len() } else { self.matrix.endpoints.len() };
        let fewest = if job.hosts.len() > 1 { MIN_PASSES + players % 2 } else { 1 };
        let rounds = if has_room || passes < fewest { self.tournament.pass(passes) } else { Vec::new() };
        if rounds.is_empty() {
            self.deadline = self.spent + self.budget.max(SHORTEST_TIME_FOR_DOUBTS);
            return Stage::Survey(link_rechecks::unsurveyed(&self.matrix, job));
        }
        Stage::Rounds { passes: passes + 1, rounds: rounds.into() }
    }

    fn next_trials(&self, job: &Job) -> Stage {
        match link_rechecks::trials(&self.matrix, job) {
            trials if trials.is_empty() => Stage::Rechecks(link_rechecks::rechecks(&self.matrix, job)),
            trials => Stage::Trials { trials, reference: None },
        }
    }

    /// Takes the result of the latest pairing.
    pub fn record(&mut self, links: Vec<Link>, is_wrong: bool) -> Option<LinkUpdate> {
        self.steps += 1;
        let update = match &mut self.stage {
            _ if is_wrong => LinkUpdate::Measured { links: Vec::new(), check: Check::Failed },
            Stage::Rounds { rounds, .. } => {
                rounds.pop_front();
                LinkUpdate::Measured { links, check: if self.verify { Check::Passed } else { Check::Unchecked } }
            }
            Stage::Survey(pairs) => {
                pairs.pop_front();
                LinkUpdate::Solo { link: links[0], alone: None }
            }
            Stage::Trials { trials, reference } => {
                let Some(reference) = reference.take() else {
                    *reference = Some(links[0]);
                    return None;
                };
                LinkUpdate::Confirmed(Confirmation {
                    direction: trials.pop_front()?.direction,
                    suspect: links[0],
                    reference,
                })
            }
            Stage::Rechecks(rechecks) => {
                let mut recheck = rechecks.pop_front()?;
                let (alone, goes_on) = recheck.record(&links[0]);
                // It waits for its next try, so that one bad moment does not last through all of them.
                rechecks.extend(goes_on.then_some(recheck));
                LinkUpdate::Solo { link: links[0], alone: Some(alone) }
            }
        };
        self.matrix.apply(update.clone());
        Some(update)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Backend, CaseKey, Direction, Nic, NicKind, PortDirection, PortStatus, Ports, RankInfo};

    /// Runs a whole schedule on a made-up network. Returns the slow ends, and the number of steps.
    fn slow_ports(hosts: usize, ports: usize, time: impl Fn(Pair) -> u64) -> (Vec<PortDirection>, u64) {
        let mut job = Job::example(&vec!["n"; hosts]);
        job.ranks = (0..hosts * ports).map(|rank| RankInfo { host: rank / ports, ..RankInfo::default() }).collect();
        let port =
            Nic { name: String::new(), kind: NicKind::InfiniBand, is_up: true, rate_megabits: Some(1), pci: None };
        job.hosts.iter_mut().for_each(|host| host.nics = vec![port.clone(); ports]);
        let mut schedule =
            LinkSchedule::new(Task::new(CaseKey::example(1 << 22), Backend::Mpi, 1), 1, &Plan::example(), &job, None);
        while let Some(Pairing { pairs, both_ways, .. }) = schedule.next(&job) {
            let back = pairs.iter().filter(|_| both_ways).map(|&(from, to)| (to, from));
            let links = pairs.iter().copied().chain(back).map(|pair| Link::example(pair.0, pair.1, time(pair)));
            schedule.record(links.collect(), false);
        }
        let suspects = Ports::of(&job, &schedule.matrix).suspects().into_iter();
        (suspects.filter(|(_, found)| found.status == PortStatus::Slow).map(|(end, _)| end).collect(), schedule.steps)
    }

    fn sends(host: usize, rail: usize) -> PortDirection {
        PortDirection { host, rail, direction: Direction::Sends }
    }

    #[test]
    fn a_small_fault_is_confirmed_and_a_healthy_cluster_costs_nothing_more() {
        assert_eq!(slow_ports(4, 1, |_| 1000), (vec![], 3));
        assert_eq!(slow_ports(4, 1, |(from, _)| if from == 2 { 1200 } else { 1000 }), (vec![sends(2, 0)], 3 + 2 * 5));
        assert_eq!(slow_ports(3, 1, |(from, _)| if from > 0 { 5000 } else { 1000 }).0, [sends(1, 0), sends(2, 0)]);
    }

    #[test]
    fn the_one_healthy_host_is_not_blamed_for_what_it_receives() {
        let found = slow_ports(6, 1, |(from, _)| if from > 0 { 5000 } else { 1000 }).0;
        assert_eq!(found, [1, 2, 3, 4, 5].map(|host| sends(host, 0)));
    }

    #[test]
    fn one_bad_rail_is_found_at_any_size() {
        for hosts in [2, 5, 17, 1024] {
            let (found, steps) = slow_ports(hosts, 8, |(from, _)| if from == 13 { 2000 } else { 1000 });
            assert_eq!(found, [sends(1, 5)], "{hosts} hosts");
            assert!(hosts < 1024 || steps == 8 * 8 + 2 * 3, "{steps}");
        }
    }

    #[test]
    fn hosts_behind_a_slow_switch_are_not_slow_themselves() {
        for (hosts, ports) in [(6, 1), (1024, 8)] {
            let is_behind = |rank: usize| rank / ports < hosts.min(64) / 2;
            assert_eq!(
                slow_ports(hosts, ports, |(from, to)| if is_behind(from) == is_behind(to) { 1000 } else { 4000 }).0,
                []
            );
        }
    }
}
