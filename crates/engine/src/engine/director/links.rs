//! When rank 0 measures links, between the cases of a sweep.

use std::time::{Duration, Instant};

use super::Director;
use crate::engine::link_schedule::LinkSchedule;
use crate::engine::step::{MeasurePairs, MeasuredPairs};
use crate::error::Error;
use crate::model::{Event, Length, LinkUpdate};

const LONGEST_WAIT_FOR_LINKS: Duration = Duration::from_secs(3);

impl Director<'_, '_> {
    /// Links come after the first round, which puts every curve on screen. A slow link makes that round long, and
    /// must not wait for it to be named.
    pub(super) fn are_links_due(&self) -> bool {
        let has_curves = self.queue.front().is_none_or(|&case| self.cases[case].rule.rounds > 0);
        let is_spot_check = |schedule: &LinkSchedule| schedule.matrix.is_spot_check;
        self.link_schedules
            .front()
            .is_some_and(|next| is_spot_check(next) || has_curves || self.swept >= LONGEST_WAIT_FOR_LINKS)
    }

    pub(super) fn plan_spot_check_when_due(&mut self) {
        let (Some(checks), Some(plan)) = (&mut self.spot_checks, &self.plan) else { return };
        let has_time_left =
            !matches!(plan.length, Length::DurationNs(length) if self.swept.as_nanos() >= length.0.into());
        // A plan of links alone has nothing else to fill its time with.
        let is_due = checks.is_due(self.queue.is_empty()) || (self.queue.is_empty() && has_time_left);
        if is_due && self.link_schedules.is_empty() {
            let schedule =
                |task: &_| LinkSchedule::new(Clone::clone(task), self.sweeps, plan, &self.job, Some(checks.count));
            self.link_schedules.extend(checks.tasks.iter().map(schedule));
            checks.count += 1;
        }
    }

    pub(super) fn measure_links(&mut self) -> Result<(), Error> {
        let Some(schedule) = self.link_schedules.front_mut() else { return Ok(()) };
        let (matrix, is_first_step) = (&schedule.matrix, schedule.matrix.at_ns.is_none());
        if is_first_step && matrix.is_spot_check {
            self.events.send(Event::SpotCheck(Box::new(matrix.clone())));
        }
        self.events.send(Event::LinksBegan { run: matrix.run, backend: matrix.backend.clone() });
        if is_first_step {
            let began = LinkUpdate::Began(self.worker.clock.now());
            schedule.matrix.apply(began.clone());
            self.events.send(Event::Links(began));
        }
        let Some(pairing) = schedule.next(&self.job) else {
            if let Some(checks) = &mut self.spot_checks {
                checks.record_links(schedule.spent);
            }
            self.link_schedules.pop_front();
            self.events.send(Event::Links(LinkUpdate::Settled));
            return Ok(());
        };
        let (task, began) = (schedule.task.clone(), Instant::now());
        let MeasuredPairs { links, mismatches } = self.worker.order(&MeasurePairs { task, pairing })?;
        schedule.spent += began.elapsed();
        if schedule.matrix.is_spot_check {
            self.swept += began.elapsed();
        }
        schedule
            .record(links, !mismatches.is_empty())
            .into_iter()
            .for_each(|update| self.events.send(Event::Links(update)));
        if !mismatches.is_empty() {
            self.leaving = true;
            self.events.send(Event::WrongTransfer(mismatches));
        }
        Ok(())
    }
}
