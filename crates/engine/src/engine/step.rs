//! The steps that rank 0 orders and every rank then takes. Rank 0 decides every count, because ranks that went by
//! their own clocks would deadlock.
//!
//! Each step is written once, so rank 0 and the others cannot disagree about the calls that it makes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::arrivals::arrivals;
use super::backends::Equipment;
use super::pairs::{Pair, Pairing};
use super::retransmissions;
use super::worker::Worker;
use crate::backend::BatchSpec;
use crate::collective::Collective;
use crate::error::Error;
use crate::model::{
    Backend, Batch, CaseId, Communicator, ControlReading, HeldRound, Link, Memory, Mismatch, RankSummary, RankTimes,
    Split, Task, Transport, Usage, Workload,
};
use crate::stats::median;
use crate::units::{Bytes, Nanos, Rank};
use crate::wire::Failure;
use crate::world::World;

/// MPI's waits spin, so idle ranks sleep between steps instead.
const REST: Duration = Duration::from_millis(100);

/// Something that all ranks do together.
pub trait Step: Clone + Into<AnyStep> {
    /// Complete only on rank 0.
    type Output;

    fn run(&self, worker: &mut Worker) -> Result<Self::Output, Error>;

    /// Where there is one, only the ranks of its groups run the step. Rank 0 is always among them.
    fn task(&self) -> Option<&Task> {
        None
    }
}

macro_rules! any_step {
    ($($step:ident),*) => {
        /// A step as it is broadcast.
        #[derive(Serialize, Deserialize)]
        pub enum AnyStep {
            $($step($step)),*
        }

        $(impl From<$step> for AnyStep {
            fn from(step: $step) -> Self {
                Self::$step(step)
            }
        })*

        impl AnyStep {
            fn run(&self, worker: &mut Worker) -> Result<(), Error> {
                match self {
                    $(Self::$step(step) => worker.take(step).map(drop)),*
                }
            }
        }
    };
}

any_step!(
    FindRoom,
    Divide,
    Reserve,
    TryOnce,
    Measure,
    Hold,
    MeasurePairs,
    SynchroniseClocks,
    ReportUsage,
    ReadControl,
    Rest,
    Sleep,
    Leave
);

impl Worker<'_> {
    /// Rank 0 gives the other ranks a step, and takes it with them.
    pub fn order<S: Step>(&mut self, step: &S) -> Result<S::Output, Error> {
        self.share(Some(&step.clone().into()));
        Ok(self.take(step)?.expect("rank 0 sits out no step"))
    }

    fn take<S: Step>(&mut self, step: &S) -> Result<Option<S::Output>, Error> {
        let sits_out = step.task().is_some_and(|task| self.backends.group(task).is_none());
        let output = (!sits_out).then(|| step.run(self)).transpose()?;
        if let Some(task) = step.task() {
            self.meet_again(task);
        }
        Ok(output)
    }

    /// Rank 0 sends the other ranks to sleep, and wakes them when `wait` returns.
    pub fn sleep_during<T>(&mut self, wait: impl FnOnce() -> T) -> Result<T, Error> {
        self.share(Some(&Sleep.into()));
        let waited = self.watchdog.excusing(wait);
        Sleep.run(self).map(|()| waited)
    }

    /// What the other ranks do until they are told to leave.
    pub fn follow(&mut self) -> Result<(), Error> {
        loop {
            match self.share(None) {
                AnyStep::Leave(_) => return Ok(()),
                step => step.run(self)?,
            }
        }
    }

    fn share(&self, step: Option<&AnyStep>) -> AnyStep {
        self.watchdog.progress.advance();
        let step = self.world.broadcast(step);
        self.watchdog.progress.advance();
        step
    }
}

/// Finds the rank that has the least room for a backend's buffers.
#[derive(Clone, Serialize, Deserialize)]
pub struct FindRoom(pub Backend);

/// The largest buffer that one rank can hold, and the memory that limits it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Room {
    pub largest: Bytes,
    pub memory: Memory,
    pub rank: Rank,
}

impl Step for FindRoom {
    type Output = Room;

    fn run(&self, worker: &mut Worker) -> Result<Room, Error> {
        let (largest, memory) = worker.backends.capacity(self.0);
        let own = Room { largest, memory, rank: worker.world.rank() };
        Ok(worker.world.gather(&own).into_iter().min().unwrap_or(own))
    }
}

/// Makes the communicators of a split.
#[derive(Clone, Serialize, Deserialize)]
pub struct Divide {
    pub split: Split,
    pub communicators: Vec<Communicator>,
}

impl Step for Divide {
    type Output = ();

    fn run(&self, worker: &mut Worker) -> Result<(), Error> {
        worker.backends.split(self.split, &self.communicators);
        Ok(())
    }
}

/// Connects a task's backend and allocates its buffers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reserve(pub Task);

impl Step for Reserve {
    /// The first rank that could not, and why.
    type Output = Option<(Rank, Error)>;

    fn run(&self, worker: &mut Worker) -> Result<Self::Output, Error> {
        let is_member = worker.backends.group(&self.0).is_some();
        let error = is_member.then(|| worker.backends.reserve(&self.0)).and_then(Result::err);
        if let Some(error) = &error {
            // The other ranks may be stuck connecting to this one, and never gather.
            worker.backends.gpus.transports(true);
            let message = format!("{} cannot start: {error}", self.0.backend);
            worker.watchdog.report_if_stalled(Some(Failure { message, library: error.library() }));
        }
        let errors = worker.world.gather(&error);
        // A gather can return early on the ranks that only send, and this cannot.
        worker.world.all_reduce_max(&[0]);
        worker.watchdog.report_if_stalled(None);
        Ok(errors.into_iter().enumerate().find_map(|(rank, error)| Some((rank, error?))))
    }
}

/// One call, which is verified if there is a seed for its inputs.
#[derive(Clone, Serialize, Deserialize)]
pub struct TryOnce {
    pub task: Task,
    pub seed: Option<u64>,
    /// Whether to have NCCL name its algorithm, which slows the call.
    pub asks_algorithm: bool,
}

/// What one call gave.
pub struct Trial {
    pub time: Nanos,
    pub algorithm: Option<String>,
    pub mismatches: Vec<Mismatch>,
}

impl Step for TryOnce {
    type Output = Trial;

    fn task(&self) -> Option<&Task> {
        Some(&self.task)
    }

    fn run(&self, worker: &mut Worker) -> Result<Trial, Error> {
        let task = &self.task;
        let asks = self.asks_algorithm && worker.world.rank() == 0;
        if asks {
            worker.backends.gpus.name_algorithms(true);
        }
        let timings = worker.time(task, self.seed, BatchSpec::ONE_CALL)?;
        let algorithm = asks.then(|| worker.backends.gpus.name_algorithms(false)).flatten();
        let measuring: &dyn World = &*worker.group(task).measuring;
        let Equipment { runner, workspace, .. } = worker.backends.equipment(task);
        let wrong = match self.seed {
            Some(_) if task.key.workload == Workload::Collective(Collective::Barrier) => worker.check_barrier(task)?,
            Some(seed) => runner.check(workspace, task, seed)?,
            None => None,
        };
        let wrong = wrong.map(|detail| Mismatch { rank: worker.world.rank(), detail });
        let reports = measuring.gather(&(timings.times().max(), wrong));
        let time = reports.iter().filter_map(|(time, _)| *time).max().unwrap_or_default();
        Ok(Trial { time, algorithm, mismatches: reports.into_iter().filter_map(|(_, wrong)| wrong).collect() })
    }
}

/// One batch of a case.
#[derive(Clone, Serialize, Deserialize)]
pub struct Measure {
    pub case: CaseId,
    pub task: Task,
    pub spec: BatchSpec,
}

impl Step for Measure {
    type Output = Batch;

    fn task(&self) -> Option<&Task> {
        Some(&self.task)
    }

    fn run(&self, worker: &mut Worker) -> Result<Batch, Error> {
        let at = worker.clock.now();
        let timings = worker.time(&self.task, None, self.spec)?;
        let group = worker.group(&self.task);
        let measuring: &dyn World = &*group.measuring;
        let arrivals = arrivals(&timings, measuring, &worker.clock);
        worker.delays.record(measuring, &arrivals, self.spec);
        let history = worker.histories.entry(self.case).or_default();
        let group_time = group.is_one_of_several().then(|| history.group_time(&timings, &*group.own)).flatten();
        let summary = RankSummary { group: group_time, ..history.record(&timings, &arrivals) };
        let (wait, transfer) = history.split(&arrivals);

        let last = timings.spans.last().expect("a batch has a sample");
        let [entered, left] = [last.began, last.ended].map(|moment| worker.clock.shared(moment).max(0) as u64);
        let first_entered = Nanos(entered.saturating_sub(summary.last_late.0));
        let per_rank = RankTimes::of(&measuring.gather(&summary), first_entered);
        Ok(Batch {
            pass: None,
            at,
            span: Nanos(left.saturating_sub(at.0)),
            samples: arrivals.iter().map(|arrival| arrival.slowest).collect(),
            per_rank: RankTimes { wait_ns: Some(wait), transfer_ns: Some(transfer), ..per_rank },
        })
    }
}

/// One batch of the case that the user holds. It counts towards no case.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hold {
    pub task: Task,
    pub spec: BatchSpec,
}

impl Step for Hold {
    type Output = HeldRound;

    fn task(&self) -> Option<&Task> {
        Some(&self.task)
    }

    fn run(&self, worker: &mut Worker) -> Result<HeldRound, Error> {
        let at = worker.clock.now();
        let timings = worker.time(&self.task, None, self.spec)?;
        let arrivals = arrivals(&timings, &*worker.group(&self.task).measuring, &worker.clock);
        Ok(HeldRound {
            at_ns: at,
            median_ns: median(arrivals.iter().map(|arrival| arrival.slowest)).unwrap_or_default(),
        })
    }
}

/// Measures the links of some disjoint pairs at once.
#[derive(Clone, Serialize, Deserialize)]
pub struct MeasurePairs {
    pub task: Task,
    pub pairing: Pairing,
}

/// What the pairs of one pairing gave.
pub struct MeasuredPairs {
    pub links: Vec<Link>,
    pub mismatches: Vec<Mismatch>,
}

impl Step for MeasurePairs {
    type Output = MeasuredPairs;

    fn run(&self, worker: &mut Worker) -> Result<MeasuredPairs, Error> {
        let Equipment { runner, workspace, .. } = worker.backends.equipment(&self.task);
        let mut pair = Pair { world: worker.world, runner, workspace, bytes: self.task.key.bytes };
        let report = pair.measure(&self.pairing)?;
        // A rank that spun here could take a core from a pair that is still being timed.
        worker.watchdog.napping(|| worker.world.barrier_asleep());
        let reports = worker.world.gather(&report);
        Ok(MeasuredPairs {
            links: reports.iter().filter_map(|report| report.link).collect(),
            mismatches: mismatches(reports.into_iter().map(|report| report.wrong)),
        })
    }
}

/// Measures each rank's clock against rank 0's.
#[derive(Clone, Serialize, Deserialize)]
pub struct SynchroniseClocks;

impl Step for SynchroniseClocks {
    /// The bound on any clock's error.
    type Output = Nanos;

    fn run(&self, worker: &mut Worker) -> Result<Nanos, Error> {
        Ok(worker.clock.synchronise(worker.world))
    }
}

/// Reads CPUs, GPUs and ports.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReportUsage {
    /// How many the job has.
    pub gpus: usize,
}

impl Step for ReportUsage {
    type Output = (Usage, Vec<Transport>);

    fn run(&self, worker: &mut Worker) -> Result<Self::Output, Error> {
        let (usage, transports) =
            worker.meters.gather(worker.world, &mut worker.backends.gpus, worker.clock.now(), self.gpus);
        let (delays, retransmissions) =
            (worker.world.gather(&worker.delays.delays), retransmissions::gather(worker.world, &worker.host_of));
        Ok((Usage { delays, retransmissions, ..usage }, transports))
    }
}

/// Measures the speed of rank 0's host.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadControl;

impl Step for ReadControl {
    type Output = ControlReading;

    fn run(&self, worker: &mut Worker) -> Result<ControlReading, Error> {
        Ok(worker.control.read(worker.world))
    }
}

/// Leaves the cores to another variant's job, for as long as its turn takes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sleep;

impl Step for Sleep {
    type Output = ();

    fn run(&self, worker: &mut Worker) -> Result<(), Error> {
        let sleep = || worker.world.sleep_until_rank_0_calls();
        if worker.world.rank() == 0 {
            sleep()
        } else {
            worker.watchdog.excusing(sleep)
        }
        Ok(())
    }
}

/// A short sleep.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rest;

impl Step for Rest {
    type Output = ();

    fn run(&self, worker: &mut Worker) -> Result<(), Error> {
        // Keeps the ranks' sleeps aligned, and lets the watchdogs notice one that has frozen.
        worker.world.all_reduce_max(&[0]);
        std::thread::sleep(REST);
        Ok(())
    }
}

/// The last step.
#[derive(Clone, Serialize, Deserialize)]
pub struct Leave;

impl Step for Leave {
    type Output = ();

    fn run(&self, _: &mut Worker) -> Result<(), Error> {
        Ok(())
    }
}

/// From what each rank, in order, found wrong.
fn mismatches(wrong: impl Iterator<Item = Option<String>>) -> Vec<Mismatch> {
    wrong.enumerate().filter_map(|(rank, detail)| Some(Mismatch { rank, detail: detail? })).collect()
}
