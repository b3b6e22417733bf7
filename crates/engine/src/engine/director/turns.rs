//! Rank 0's loop in a variant's job, which sleeps until the front end gives it a turn.

use std::sync::mpsc::Receiver;
use std::time::Instant;

use super::{Director, Scheduled};
use crate::error::Error;
use crate::model::{Activity, Command, Event, Plan, Refusal, Turn};

impl Director<'_, '_> {
    pub fn take_turns(mut self, plan: &Plan, commands: &Receiver<Command>) -> Result<(), Error> {
        self.join();
        while !self.leaving && !self.events.is_broken() {
            let command = self.worker.sleep_during(|| {
                self.events.send(Event::TurnOver);
                while self.events.is_backlogged() {}
                commands.iter().find(|command| matches!(command, Command::Turn(_) | Command::Quit))
            })?;
            match command {
                Some(Command::Turn(turn)) => self.take(turn, plan)?,
                Some(_) => break,
                None => {
                    let reason =
                        "the launcher does not pass its stdin on to rank 0, so the job cannot be given turns".into();
                    self.events.send(Event::Refused(Refusal { reason, ends_job: true }));
                    break;
                }
            }
        }
        self.leave()
    }

    fn take(&mut self, turn: Turn, plan: &Plan) -> Result<(), Error> {
        match turn {
            Turn::Allocate { sharers } => {
                self.leaving |= !self.adopt(plan.clone(), sharers)?;
                self.report_usage()?;
                // NCCL's transports and tuner show only after its first call, and the first turn may be the last.
                self.next_usage = Instant::now();
                self.activity = Activity::Sweeping;
                self.events.send(Event::Activity(self.activity));
            }
            Turn::Cases(cases) => {
                for case in cases {
                    self.visit(case)?;
                    let Scheduled { rule, plan } = &self.cases[case];
                    if self.leaving {
                        return Ok(());
                    }
                    // Otherwise the front end decides when a case has had enough.
                    if plan.calls.is_some() && rule.is_settled(plan) {
                        self.events.send(Event::Settled(case));
                    }
                }
                if Instant::now() >= self.next_usage {
                    self.report_usage()?;
                }
            }
            Turn::Links => {
                while !self.link_schedules.is_empty() && !self.leaving {
                    self.measure_links()?;
                }
            }
        }
        Ok(())
    }
}
