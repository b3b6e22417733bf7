//! Reads the stacks of this host's ranks once.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::code::Stack;
use super::perf::Sampling;
use super::ranks::{self, Found};
use super::{Symbols, Tables, Target};
use crate::frames::Frame;
use crate::hangs;
use crate::model::{FoldedStack, ThreadState};
use crate::probe::System;
use crate::units::Rank;

/// Room for one deep sample, so that a batch stays within the 8 MiB that a user may lock.
const SAMPLING: Sampling =
    Sampling { period: Duration::from_micros(200), stack_bytes: 56 << 10, buffer_bytes: 64 << 10 };
const BATCH: usize = 96;
/// A running thread is sampled only once it has had a core.
const PATIENCE: Duration = Duration::from_secs(3);

/// One rank's stack, with names.
#[derive(Serialize, Deserialize)]
pub struct RankStack {
    pub host: String,
    pub pid: u32,
    pub job: String,
    pub rank: Rank,
    pub size: Option<usize>,
    pub stack: FoldedStack,
    /// What the system forbade, if that left the stack short.
    pub obstacle: Option<String>,
}

/// Within a Slurm job, other jobs' ranks are left out. A process that is named and has no rank in or under it gets a number.
pub fn survey(pids: &[u32]) -> Vec<RankStack> {
    let (mut found, slurm_job) = (ranks::find(pids), std::env::var("SLURM_JOB_ID").ok().filter(|_| pids.is_empty()));
    found.retain(|process| slurm_job.is_none() || process.slurm_job == slurm_job);
    if found.is_empty() {
        found.extend(pids.iter().enumerate().map(|(rank, &pid)| Found::unlaunched(pid, rank)));
    }
    let (mut tables, mut symbols) = (Tables::default(), Symbols::default());
    found.chunks(BATCH).flat_map(|batch| read(batch, &mut tables, &mut symbols)).collect()
}

fn read(batch: &[Found], tables: &mut Tables, symbols: &mut Symbols) -> Vec<RankStack> {
    let mut pending: Vec<_> = batch.iter().map(|found| (found, Target::new(found.pid, found.pid, SAMPLING))).collect();
    let (deadline, host, mut stacks) = (Instant::now() + PATIENCE, System::host_name(), Vec::new());
    while !pending.is_empty() {
        let is_late = Instant::now() > deadline;
        pending.retain_mut(|(found, target)| {
            let is_sampled = !target.samples(tables).is_empty();
            let (snapshot, obstacle) = (target.snapshot(tables), target.obstacle());
            if !is_sampled && snapshot.blocked.is_none() && target.can_be_sampled() && !is_late {
                return true;
            }
            let mut name = |stack: &Stack| -> Vec<Frame> {
                stack.iter().flat_map(|(code, address)| symbols.frames(code, *address)).collect()
            };
            let (frames, holder, state) = (name(&snapshot.stack), name(&snapshot.gil_holder), target.state());
            let state =
                if state == ThreadState::Running && snapshot.blocked.is_some() { ThreadState::Sleeping } else { state };
            let stack = hangs::fold(state, &Vec::from_iter(&frames), &Vec::from_iter(&holder));
            let obstacle =
                obstacle.filter(|_| stack.site.is_none() || target.is_python() && !frames.iter().any(Frame::is_python));
            let &Found { pid, rank, size, ref job, .. } = *found;
            stacks.push(RankStack { host: host.clone(), pid, job: job.clone(), rank, size, stack, obstacle });
            false
        });
        std::thread::sleep(Duration::from_millis(if pending.is_empty() { 0 } else { 5 }));
    }
    stacks
}
