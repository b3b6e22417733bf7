//! Carries out rank 0's steps, on every rank. What a step returns is complete only on rank 0.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::clock::Clock;
use super::introduce::Neighbourhood;
use super::ledger::{Arrival, Ledger};
use super::step::{Shape, Step};
use super::timing::{Timings, time_batch};
use super::toolbox::Toolbox;
use super::watchdog::Watchdog;
use crate::backend::Fault;
use crate::collective::Collective;
use crate::group::Group;
use crate::model::{Batch, CaseId, Memory, Mismatch, RankTimes, Task, Usage, Workload};
use crate::probe::CpuMeter;
use crate::stats::median;
use crate::units::{Bytes, Nanos, Rank};

/// MPI's waits spin, so idle ranks sleep between steps instead.
const REST: Duration = Duration::from_millis(100);
const ONE_CALL: Shape = Shape { warmup_calls: 0, samples: 1, window: 1 };

pub struct Worker<'a> {
    pub group: &'a Group,
    pub toolbox: Toolbox,
    watchdog: &'a Watchdog,
    clock: Clock,
    clock_error: Nanos,
    ledgers: HashMap<CaseId, Ledger>,
    cpu: CpuMeter,
}

pub struct Trial {
    pub time: Nanos,
    pub mismatches: Vec<Mismatch>,
}

impl<'a> Worker<'a> {
    pub fn new(group: &'a Group, watchdog: &'a Watchdog, neighbourhood: &Neighbourhood) -> Self {
        Self {
            group,
            toolbox: Toolbox::new(group, neighbourhood),
            watchdog,
            clock: Clock::start(),
            clock_error: Nanos(0),
            ledgers: HashMap::new(),
            cpu: CpuMeter::start(),
        }
    }

    /// Rank 0 gives the others a step, and must then take it too.
    pub fn ordered(&mut self, step: &Step) -> &mut Self {
        self.watchdog.advance();
        self.group.share(Some(step));
        self.watchdog.advance();
        self
    }

    pub fn follow(&mut self) -> Result<(), Fault> {
        loop {
            self.watchdog.advance();
            let step = self.group.share(None);
            self.watchdog.advance();
            match step {
                Step::Survey(memory) => _ = self.survey(memory),
                Step::Reserve(memory, size) => _ = self.reserve(memory, size),
                Step::Try { task, salt } => _ = self.try_once(&task, salt)?,
                Step::Measure { case, task, shape } => _ = self.measure(case, &task, shape)?,
                Step::Watch { task, shape } => _ = self.watch(&task, shape)?,
                Step::SynchroniseClocks => _ = self.synchronise_clocks(),
                Step::ReportUsage => _ = self.report_usage(),
                Step::Rest => self.rest(),
                Step::Leave => return Ok(()),
            }
        }
    }

    /// The largest size that fits on every rank, and the rank with the least room.
    pub fn survey(&mut self, memory: Memory) -> Option<(Bytes, Rank)> {
        self.group.gather(&self.toolbox.room(memory)).into_iter().zip(0..).min()
    }

    /// The first rank that could not, and why.
    pub fn reserve(&mut self, memory: Memory, size: Bytes) -> Option<(Rank, String)> {
        let failure = self.toolbox.reserve(memory, size).err().map(|fault| fault.0);
        self.group.gather(&failure).into_iter().enumerate().find_map(|(rank, failure)| Some((rank, failure?)))
    }

    pub fn try_once(&mut self, task: &Task, salt: Option<u64>) -> Result<Trial, Fault> {
        let Workload::Collective(collective) = task.workload;
        let (backend, workspace) = self.toolbox.tools(task.backend);
        let layout = workspace.layout(collective, task, backend.scatters_to_start());
        match salt {
            Some(salt) => workspace.load_for_check(&layout, salt)?,
            None => workspace.load_for_timing(&layout)?,
        }
        let timings = time_batch(self.group, self.watchdog, backend, &workspace.call(&layout), ONE_CALL)?;
        let wrong = match salt {
            Some(_) if collective == Collective::Barrier => self.check_barrier(task)?,
            Some(salt) => workspace.check(&layout, salt)?,
            None => None,
        };
        let reports = self.group.gather(&(timings.times().max(), wrong));
        let time = reports.iter().filter_map(|(time, _)| *time).max().unwrap_or_default();
        let mismatch = |(rank, (_, wrong)): (Rank, (_, Option<String>))| Some(Mismatch { rank, detail: wrong? });
        Ok(Trial { time, mismatches: reports.into_iter().enumerate().filter_map(mismatch).collect() })
    }

    /// A barrier has no output, so the first and the last rank each come late once, and nobody may leave before them.
    fn check_barrier(&mut self, task: &Task) -> Result<Option<String>, Fault> {
        self.synchronise_clocks();
        let slack = 500_000 + 2 * self.clock_error.0;
        let (backend, workspace) = self.toolbox.tools(task.backend);
        let layout = workspace.layout(Collective::Barrier, task, true);
        let call = workspace.call(&layout);
        let mut wrong = None;
        for late_rank in [0, self.group.size - 1] {
            self.group.largest(&[0]);
            if self.group.rank == late_rank {
                std::thread::sleep(Duration::from_nanos(4 * slack));
            }
            backend.arm(&call)?;
            let entered = self.clock.shared(Instant::now());
            backend.start(&call)?;
            backend.finish()?;
            let left = self.clock.shared(Instant::now());
            backend.take_phases(&mut Vec::new())?;
            let early = self.group.largest(&[entered])[0] - left;
            if early > slack as i64 {
                wrong = Some(format!("it left the barrier {} before the last rank had entered", Nanos(early as u64)));
            }
        }
        Ok(wrong)
    }

    fn time(&mut self, task: &Task, shape: Shape) -> Result<Timings, Fault> {
        let Workload::Collective(collective) = task.workload;
        let (backend, workspace) = self.toolbox.tools(task.backend);
        let layout = workspace.layout(collective, task, backend.scatters_to_start());
        workspace.load_for_timing(&layout)?;
        time_batch(self.group, self.watchdog, backend, &workspace.call(&layout), shape)
    }

    /// When the batch began, and its median.
    pub fn watch(&mut self, task: &Task, shape: Shape) -> Result<(Nanos, Nanos), Fault> {
        let at = self.clock.now();
        let timings = self.time(task, shape)?;
        Ok((at, median(self.compare_with_others(&timings).0).unwrap_or_default()))
    }

    pub fn measure(&mut self, case: CaseId, task: &Task, shape: Shape) -> Result<Batch, Fault> {
        let at = self.clock.now();
        let timings = self.time(task, shape)?;
        let (samples, arrivals) = self.compare_with_others(&timings);
        let summary = self.ledgers.entry(case).or_default().record(&timings, &arrivals);
        Ok(Batch { at, samples, per_rank: RankTimes::of(&self.group.gather(&summary)) })
    }

    /// The slowest rank's time for each sample, and when this rank arrived at it.
    fn compare_with_others(&self, timings: &Timings) -> (Vec<Nanos>, Vec<Arrival>) {
        let entries = timings.spans.iter().map(|&(began, _)| self.clock.shared(began));
        let own: Vec<[i64; 3]> =
            timings.times().zip(entries).map(|(time, entry)| [time.0 as i64, entry, -entry]).collect();
        let extremes = self.group.largest(own.as_flattened());
        let compared = |(&[_, entry, _], &[slowest, last, minus_first]): (&[i64; 3], &[i64; 3])| {
            let after_first = Nanos((entry + minus_first) as u64);
            (Nanos(slowest as u64), Arrival { after_first, was_last: entry == last && after_first.0 > 0 })
        };
        own.iter().zip(extremes.as_chunks().0).map(compared).unzip()
    }

    pub fn synchronise_clocks(&mut self) -> Nanos {
        self.clock_error = self.clock.synchronise(self.group);
        self.clock_error
    }

    pub fn report_usage(&mut self) -> Usage {
        Usage { at: self.clock.now(), cpu_percent: self.group.gather(&self.cpu.read()) }
    }

    pub fn rest(&mut self) {
        // Keeps the ranks' sleeps aligned, and lets the watchdogs notice one that has frozen.
        self.group.largest(&[0]);
        std::thread::sleep(REST);
    }
}
