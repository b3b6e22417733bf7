//! Rank 0's loop: take commands, choose the next step, report what it gave.

mod links;
mod turns;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use super::allocate::{NotAllocated, allocate};
use super::choose::Unavailable;
use super::events::EventSink;
use super::link_schedule::LinkSchedule;
use super::schedule::StoppingRule;
use super::splits::Splits;
use super::spot_checks::SpotChecks;
use super::step::{Hold, Leave, Measure, ReadControl, ReportUsage, Rest, SynchroniseClocks, TryOnce};
use super::worker::Worker;
use crate::error::Error;
use crate::model::{
    Activity, CaseId, Command, Communicator, Event, Job, Length, Plan, PlannedCase, PlannedSweep, Task, spacing,
};
use crate::stats::Throttle;
use crate::units::MIB;

/// Drift is unknown at first, so clocks are compared soon, and then ever more rarely up to the last period.
const SHORTEST_CLOCK_PERIOD: Duration = Duration::from_millis(50);
const LONGEST_CLOCK_PERIOD: Duration = Duration::from_secs(2);
/// A long run verifies each case again after this many rounds.
const ROUNDS_PER_CHECK: usize = 32;
const CONTROL_PERIOD: Duration = Duration::from_millis(20);

/// A case's stopping rule, with the plan that asked for it.
struct Scheduled {
    rule: StoppingRule,
    plan: Rc<Plan>,
}

/// The part of rank 0 that decides what the job does next.
pub struct Director<'a, 'b> {
    worker: &'a mut Worker<'b>,
    events: &'a mut dyn EventSink,
    /// Whether the job waits for commands after its sweep.
    stay: bool,
    job: Job,
    unavailable: Unavailable,
    splits: Splits,
    /// The latest plan's link matrices that are still to do.
    link_schedules: VecDeque<LinkSchedule>,
    spot_checks: Option<SpotChecks>,
    plan: Option<Rc<Plan>>,
    /// Every case so far, by id.
    cases: Vec<Scheduled>,
    sweeps: u32,
    /// The latest plan's unsettled cases, in the order of their next visits.
    queue: VecDeque<CaseId>,
    swept: Duration,
    paused: bool,
    held: Option<CaseId>,
    activity: Activity,
    leaving: bool,
    next_usage: Instant,
    next_synchronisation: Instant,
    clock_throttle: Throttle,
    clock_period: Duration,
    next_control: Instant,
    control_throttle: Throttle,
}

impl<'a, 'b> Director<'a, 'b> {
    pub fn new(
        worker: &'a mut Worker<'b>,
        events: &'a mut dyn EventSink,
        job: Job,
        unavailable: Unavailable,
        stay: bool,
    ) -> Self {
        Self {
            worker,
            events,
            stay,
            unavailable,
            splits: Splits::new(job.ranks.len()),
            job,
            link_schedules: VecDeque::new(),
            spot_checks: None,
            plan: None,
            cases: Vec::new(),
            sweeps: 0,
            queue: VecDeque::new(),
            swept: Duration::ZERO,
            paused: false,
            held: None,
            activity: Activity::Starting,
            leaving: false,
            next_usage: Instant::now(),
            next_synchronisation: Instant::now(),
            clock_period: SHORTEST_CLOCK_PERIOD,
            next_control: Instant::now(),
            control_throttle: Throttle::new(50),
            clock_throttle: Throttle::new(20),
        }
    }

    pub fn direct(mut self, plan: Option<Plan>, commands: &Receiver<Command>) -> Result<(), Error> {
        self.join();
        self.leaving = match plan {
            Some(plan) => !self.adopt(plan, 1)?,
            None => true,
        };
        while !self.leaving && !self.events.is_broken() {
            match commands.try_recv() {
                Ok(command) => self.obey(command)?,
                Err(TryRecvError::Empty) => self.advance()?,
                Err(TryRecvError::Disconnected) => {
                    self.stay = false;
                    self.advance()?;
                }
            }
        }
        self.leave()
    }

    fn join(&mut self) {
        let communicators = vec![Communicator::world(self.job.ranks.len())];
        self.events.send(Event::Joined { job: self.job.clone(), communicators });
    }

    fn leave(&mut self) -> Result<(), Error> {
        self.events.send(Event::Left);
        while self.events.is_backlogged() {
            self.worker.order(&Rest)?;
        }
        self.worker.order(&Leave)
    }

    fn obey(&mut self, command: Command) -> Result<(), Error> {
        match command {
            Command::Attach | Command::Turn(_) => {}
            Command::Pause => self.paused = true,
            Command::Resume => self.paused = false,
            Command::Hold(case) => {
                (self.held, self.paused) = (Some(case).filter(|&case| case < self.cases.len()), false);
                self.events.send(Event::Held(self.held));
            }
            Command::Release => self.release(),
            Command::Run(plan) => _ = self.adopt(*plan, 1)?,
            Command::Quit => self.leaving = true,
        }
        Ok(())
    }

    fn release(&mut self) {
        self.held = None;
        self.events.send(Event::Held(None));
    }

    /// Starts a new sweep, or refuses it and leaves the present one as it is. So many jobs share the free memory.
    fn adopt(&mut self, plan: Plan, sharers: u32) -> Result<bool, Error> {
        let expansion = match allocate(self.worker, &self.job, &mut self.unavailable, &mut self.splits, &plan, sharers)
        {
            Ok(expansion) => expansion,
            Err(NotAllocated::Failed(error)) => return Err(error),
            Err(NotAllocated::Refused(refusal)) => {
                self.leaving |= refusal.ends_job;
                self.events.send(Event::Refused(refusal));
                return Ok(false);
            }
        };
        self.sweeps += 1;
        let communicators = self.splits.take_new();
        if !communicators.is_empty() {
            self.events.send(Event::Split(communicators));
        }
        expansion.findings.iter().for_each(|finding| self.events.send(Event::Found(finding.clone())));
        let (first, run) = (self.cases.len(), self.sweeps);
        let case = |(task, remark): &(Task, Option<&str>)| PlannedCase {
            key: task.key.clone(),
            remark: remark.map(String::from),
        };
        let cases = expansion.tasks.iter().map(case).collect();

        self.link_schedules =
            expansion.links.iter().map(|task| LinkSchedule::new(task.clone(), run, &plan, &self.job, None)).collect();
        self.spot_checks =
            SpotChecks::of(&plan, &self.job, &expansion.links, expansion.tasks.iter().map(|(task, _)| task));
        let links = self.link_schedules.iter().map(|schedule| schedule.matrix.clone()).collect();
        let sweep = PlannedSweep { plan: plan.clone(), run, first, cases, links, skipped: expansion.skipped };
        self.events.send(Event::Planned(Box::new(sweep)));
        let plan = Rc::new(plan);
        for (task, _) in expansion.tasks {
            let ranks = self.splits.measuring_ranks(task.key.split());
            self.cases.push(Scheduled { rule: StoppingRule::new(task, ranks), plan: plan.clone() });
        }
        self.plan = Some(plan);
        self.queue = (first..self.cases.len()).collect();
        (self.swept, self.paused) = (Duration::ZERO, false);
        self.release();
        Ok(true)
    }

    fn advance(&mut self) -> Result<(), Error> {
        // A reader that is suspended or slow must not look like a hang, so the job rests until it has caught up.
        if self.events.is_backlogged() {
            return self.worker.order(&Rest);
        }
        self.plan_spot_check_when_due();
        let activity = match (self.paused, self.held, self.queue.is_empty() && self.link_schedules.is_empty()) {
            (_, None, true) => Activity::Idle,
            (true, ..) => Activity::Paused,
            (false, Some(_), _) => Activity::Holding,
            (false, None, false) => Activity::Sweeping,
        };
        if activity != self.activity || Instant::now() >= self.next_usage {
            self.report_usage()?;
        }
        if activity != self.activity {
            self.activity = activity;
            self.events.send(Event::Activity(activity));
        }
        match (activity, self.held) {
            (Activity::Holding, Some(case)) => self.visit(case)?,
            (Activity::Sweeping, _) if self.are_links_due() => self.measure_links()?,
            (Activity::Sweeping, _) => self.sweep()?,
            (Activity::Idle, _) if !self.stay => self.leaving = true,
            _ => self.worker.order(&Rest)?,
        }
        Ok(())
    }

    fn report_usage(&mut self) -> Result<(), Error> {
        let (usage, transports) = self.worker.order(&ReportUsage { gpus: self.job.gpus.len() })?;
        // The first reading only restarts the meters.
        if self.activity != Activity::Starting {
            self.events.send(Event::Usage(usage));
        }
        if !transports.is_empty() {
            self.events.send(Event::Transports(transports));
        }
        self.next_usage = Instant::now() + Duration::from_nanos(spacing::telemetry(self.job.ranks.len()).0);
        Ok(())
    }

    fn sweep(&mut self) -> Result<(), Error> {
        let Some(case) = self.queue.pop_front() else { return Ok(()) };
        let began = Instant::now();
        self.visit(case)?;
        self.swept += began.elapsed();
        let Scheduled { rule, plan } = &self.cases[case];
        let is_done = match plan.length {
            Length::Once => rule.is_settled(plan),
            Length::DurationNs(length) => self.swept.as_nanos() >= length.0.into(),
            Length::Forever => false,
        };
        if is_done {
            self.events.send(Event::Settled(case));
        } else {
            self.queue.push_back(case);
        }
        Ok(())
    }

    fn visit(&mut self, case: CaseId) -> Result<(), Error> {
        self.events.send(Event::Began(case));
        self.synchronise_clocks_when_due()?;
        self.read_control_when_due()?;
        let Scheduled { rule, plan } = &mut self.cases[case];
        let task = rule.task.clone();
        let is_due = rule.estimate.is_none() || (self.held.is_none() && rule.rounds.is_multiple_of(ROUNDS_PER_CHECK));
        let seed = (plan.verify && is_due).then_some((case + rule.rounds) as u64);
        if seed.is_some() || rule.estimate.is_none() {
            let is_first = rule.estimate.is_none();
            let asks_algorithm = is_first && task.backend.is_nccl();
            let trial = self.worker.order(&TryOnce { task: task.clone(), seed, asks_algorithm })?;
            if let Some(algorithm) = trial.algorithm {
                self.events.send(Event::Chose { case, algorithm });
            }
            rule.estimate.get_or_insert(trial.time);
            self.leaving |= !trial.mismatches.is_empty();
            if seed.is_some() {
                self.events.send(Event::Verified { case, mismatches: trial.mismatches });
            }
            if self.leaving {
                return Ok(());
            }
            // A first call may also connect the ranks. Where a second costs little, it gives the better estimate.
            if is_first && (task.key.bytes.0 <= MIB || task.backend.is_nccl()) {
                rule.estimate =
                    Some(self.worker.order(&TryOnce { task: task.clone(), seed: None, asks_algorithm: false })?.time);
            }
        }
        let spec = rule.spec(plan, self.held.is_some());
        if self.held.is_some() {
            // Samples taken while a size is held stay out of the curve, so that all its points cover the same period.
            let round = self.worker.order(&Hold { task, spec })?;
            rule.estimate = Some(round.median_ns);
            self.events.send(Event::HeldRound(round));
            return Ok(());
        }
        let communicator = self.splits.communicator(task.key.split());
        let mut batch = self.worker.order(&Measure { case, task, spec })?;
        (batch.pass, batch.per_rank.communicator) = (Some(rule.rounds as u32), communicator);
        rule.record(spec, &batch.samples);
        if let Some((checks, time)) = self.spot_checks.as_mut().zip(rule.estimate) {
            checks.record_round(case, &rule.task, time);
        }
        self.events.send(Event::Measured { case, batch: Box::new(batch) });
        Ok(())
    }

    fn read_control_when_due(&mut self) -> Result<(), Error> {
        let began = Instant::now();
        if began >= self.next_control {
            self.events.send(Event::Control(self.worker.order(&ReadControl)?));
            self.next_control = Instant::now() + CONTROL_PERIOD.max(self.control_throttle.after(began.elapsed()));
        }
        Ok(())
    }

    fn synchronise_clocks_when_due(&mut self) -> Result<(), Error> {
        let began = Instant::now();
        if began >= self.next_synchronisation {
            self.events.send(Event::ClockError(self.worker.order(&SynchroniseClocks)?));
            // At most a twentieth of the run goes to the clocks.
            self.next_synchronisation =
                Instant::now() + self.clock_period.max(self.clock_throttle.after(began.elapsed()));
            self.clock_period = LONGEST_CLOCK_PERIOD.min(2 * self.clock_period);
        }
        Ok(())
    }
}
