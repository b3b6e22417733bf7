//! A PyTorch rank on Gloo. Gloo has no C interface to intercept, so the rank is watched through its stack alone.

use std::collections::HashMap;
use std::time::Duration;

use collscope_watch::calls::{Form, Operation, RowKey};
use collscope_watch::segment::{Call, note};

use super::interval::{Look, forget_old};
use super::reader::CodeNumbers;
use super::sampler::Sampler;
use super::usage::Usage;
use crate::frames::Frame;
use crate::stacks::{Code, Stack, Symbols, Tables};
use crate::units::{Nanos, Rank};
use crate::watch::state::{Interval, Location, Report, SeenCall, StackSample, State, Status, Totals, wall_clock};

/// The mean time between two looks at its stack.
pub const PERIOD: Duration = Duration::from_millis(10);
pub const NO_RANK: &str = "A process uses Gloo, and no launcher has told it its rank. Start the ranks with torchrun.";
const MAX_SITES: usize = 256;

/// What has been seen of one such rank.
pub struct GlooRank {
    /// An index into the state's processes.
    pub index: usize,
    sampler: Sampler,
    usage: Usage,
    code: CodeNumbers,
    began: Nanos,
    looked: Nanos,
    interval: Interval,
    /// The row of each Python stack that it has waited at.
    rows: HashMap<Vec<Location>, u16>,
    /// The row of its latest wait, and how often the thread had been woken by then.
    latest: Option<(u16, Option<u64>)>,
    /// For how long it has been in that wait.
    waited: Option<Nanos>,
    /// The Python stack at which it last stayed outside a wait, and the time since it stayed or waited elsewhere.
    rest: (Stack, Nanos),
}

/// PyTorch has named Gloo's threads since 2.5.
pub fn runs_in(pid: u32) -> bool {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
    names.any(|name| name.starts_with("pt_gloo") || name.starts_with("gloo_"))
}

fn is_a_wait(stack: &Stack, symbols: &mut Symbols) -> bool {
    let mut of_pytorch = stack.iter().filter(|(code, _)| code.is_named(&["libtorch"]));
    of_pytorch.any(|(code, address)| {
        symbols.frames(code, *address).iter().any(|frame| Frame::as_communication(frame).is_some())
    })
}

impl GlooRank {
    pub fn new(index: usize, pid: u32, (rank, ranks): (Rank, usize), now: Nanos, report: &mut Report) -> Self {
        let sampler = Sampler::new(pid, pid, Duration::from_secs(1));
        report.status = Status { pid, rank, ranks, started: wall_clock(), notes: note::ON_GLOO, ..Status::default() };
        report.obstacle = sampler.target.obstacle_to_reading();
        let (usage, code, interval, rows) = (Usage::new(), CodeNumbers::default(), Interval::default(), HashMap::new());
        Self {
            index,
            sampler,
            usage,
            code,
            began: now,
            looked: now,
            interval,
            rows,
            latest: None,
            waited: None,
            rest: Default::default(),
        }
    }

    pub fn glance(&mut self, report: &mut Report, now: Nanos, tables: &mut Tables, symbols: &mut Symbols) {
        self.sampler.look(tables);
        // A job that was suspended has not been at one line meanwhile.
        let passed =
            Nanos(now.0.saturating_sub(std::mem::replace(&mut self.looked, now).0)).min(Nanos::from_millis(1000));
        let (snapshot, span) = (&self.sampler.latest, Nanos(now.0.saturating_sub(self.began.0)));
        // The native frames of a running thread are those of an earlier moment.
        let is_current = |(code, _): &&(std::sync::Arc<Code>, u64)| snapshot.blocked.is_some() || code.is_python();
        let stack: Stack = snapshot.stack.iter().filter(is_current).cloned().collect();
        report.status.glances += 1;
        let python: Stack = stack.iter().filter(|(code, _)| code.is_python()).cloned().collect();
        if snapshot.blocked.is_some() && is_a_wait(&stack, symbols) {
            self.rest = Default::default();
            let site = self.code.locations(report, &python);
            let wait = Some((self.row_of(report, site), self.sampler.target.scheduling().map(|(_, woken)| woken)));
            self.waited = Some(self.waited.filter(|_| wait == self.latest).unwrap_or_default() + passed);
            self.latest = wait;
            wait.inspect(|&(row, _)| report.rows[usize::from(row)].1.time += passed.0);
            report.status.collectives += passed;
        } else {
            self.waited = None;
            // One glance may catch a loop that polls between two of its sleeps, which is no progress.
            if self.sampler.still.0 > 0 && python != self.rest.0 {
                self.rest = (python, Nanos(0));
            }
            self.rest.1 += passed;
            self.interval.stacks.push(StackSample {
                stack: self.code.locations(report, &stack),
                time: passed,
                at: span,
            });
        }
        self.interval.readings.push([span, report.status.collectives, Nanos(0)]);
    }

    fn row_of(&mut self, report: &mut Report, site: Vec<Location>) -> u16 {
        let site = if self.rows.len() < MAX_SITES || self.rows.contains_key(&site) { site } else { Vec::new() };
        *self.rows.entry(site).or_insert_with_key(|site| {
            report.sites.push(site.clone());
            let key = RowKey { site: report.sites.len() as u16, ..RowKey::bare(Operation::GlooWait, Form::Blocking) };
            report.rows.push((key.pack(), Totals::default()));
            report.rows.len() as u16 - 1
        })
    }

    pub fn update(&mut self, report: &mut Report, look: Look) {
        let (status, age) = (&mut report.status, Nanos(look.now.0.saturating_sub(self.began.0)));
        status.state = if look.state == State::Ended { look.state } else { self.usage.state(status) };
        (status.age, status.span, status.waited) = (age, age, self.waited);
        status.latest = self.latest.map(|(row, _)| SeenCall::from(Call { row, ..Call::default() }));
        status.quiet = self.waited.unwrap_or(self.rest.1);
        status.queued = self.sampler.queued().unwrap_or(status.queued);
        let next = Interval { number: self.interval.number + 1, ..Interval::default() };
        let closed =
            Interval { number: next.number, until: age, stride: 1, ..std::mem::replace(&mut self.interval, next) };
        forget_old(&mut report.intervals, age, look.period);
        report.intervals.push_back(closed);
        report.whereabouts = self.sampler.whereabouts(&mut self.code, report);
    }
}
