//! How a watched job ended, and which rank ended it.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use collscope_watch::segment::note;
use libc::{SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGSEGV, SIGTERM};

use super::process::Process;
use super::snapshot::JobSnapshot;
use super::stalls::Stalls;
use crate::model::{Ending, Finding, Kind, Severity};
use crate::units::{Nanos, Rank};
use crate::watch::state::{End, Starter, TIME_TO_OBEY};
use crate::wire::Death;

/// Ranks that die of one signal within this time were sent it together.
const TOGETHER: Nanos = Nanos::from_millis(200);

const LAST_CALLS: &str = " The last calls were: ";

/// The end of the job.
#[derive(Clone, Copy)]
pub struct Exit {
    /// The launcher's or, without one, the program's. It is not known if collscope was killed with the job.
    pub status: Option<ExitStatus>,
}

impl Exit {
    pub fn code(self) -> Option<i32> {
        self.status.map(|status| status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
    }
}

fn status(end: End) -> Option<ExitStatus> {
    end.status.map(ExitStatus::from_raw)
}

fn signal(end: End) -> Option<i32> {
    status(end)?.signal()
}

fn is_crash(end: End) -> bool {
    signal(end).is_some_and(|signal| [SIGSEGV, SIGBUS, SIGFPE, SIGILL].contains(&signal))
}

/// That of the first rank to fail, or else success if all are known to have had it.
pub fn status_of_ranks(starters: &[Starter], processes: &[Process]) -> Option<ExitStatus> {
    let failures = starters.iter().filter_map(|starter| starter.end).filter(|end| end.status > Some(0));
    let is_well = |(index, starter): (usize, &Starter)| {
        // Slurm may kill the writer before it sees the end of a script around the program. If it lived on, so did the script.
        let last = processes.iter().rfind(|process| process.starter == index);
        let is_just_over = |process: &Process| {
            process
                .status
                .end
                .is_some_and(|end| end.status == Some(0) && process.written < end.at + TOGETHER + TOGETHER)
        };
        starter.end.is_some_and(|end| end.status == Some(0)) || last.is_some_and(is_just_over)
    };
    let success = || (!starters.is_empty() && starters.iter().enumerate().all(is_well)).then(ExitStatus::default);
    failures.min_by_key(|end| end.at).and_then(status).or_else(success)
}

/// What is known of the job's end.
pub struct Fate<'a> {
    snapshot: &'a JobSnapshot<'a>,
    exit: Option<Exit>,
    /// How the job was ended from outside, and when by the wall clock.
    asked: Option<(Ending, Nanos)>,
}

impl<'a> Fate<'a> {
    pub fn new(
        snapshot: &'a JobSnapshot<'a>,
        starters: &[Starter],
        asked: Option<(Ending, Nanos)>,
        exit: Option<Exit>,
    ) -> Self {
        let mut ends: Vec<End> = starters.iter().filter_map(|starter| starter.end).collect();
        ends.sort_by_key(|end| end.at);
        let first = ends.iter().copied().find(|end| end.status != Some(0) || end.signal_to_all.is_some());
        let from_outside = first.and_then(|first| {
            let alike = ends.iter().filter(|end| end.status == first.status && end.at <= first.at + TOGETHER).count();
            let is_shared = |signal: &i32| [SIGTERM, SIGINT, SIGHUP].contains(signal) && alike >= starters.len().min(2);
            Some((Ending::Signal(first.signal_to_all.or(signal(first).filter(is_shared))?), first.at))
        });
        Self { snapshot, exit, asked: asked.or(from_outside) }
    }

    fn status(&self) -> Option<ExitStatus> {
        self.exit?.status
    }

    fn has_failed(&self) -> bool {
        self.status().is_some_and(|status| !status.success()) && self.asked.is_none()
    }

    pub fn has_completed(&self) -> bool {
        self.status().is_some_and(|status| status.success()) && self.asked.is_none()
    }

    pub fn is_being_ended(&self) -> bool {
        let was_cut_short = |process: &Process| {
            process.status.has_note(note::IS_ABORTING)
                || process.status.end.is_some_and(|end| end.status != Some(0) || end.signal_to_all.is_some())
        };
        self.exit.is_some() || self.snapshot.heard().any(was_cut_short)
    }

    pub fn ending(&self, findings: &[Finding]) -> Option<Ending> {
        let has = |kind| findings.iter().any(|finding| finding.kind == kind);
        self.exit.map(|_| match self.asked {
            _ if has(Kind::Hang) => Ending::Hang,
            _ if has(Kind::RankDied) => Ending::RankDied,
            Some((asked, _)) => asked,
            None if self.has_completed() => Ending::Completed,
            None => Ending::Incomplete,
        })
    }

    /// How a process ended, if that was its own doing and is no proper end.
    fn misstep(&self, process: &Process) -> Option<(End, String)> {
        let end = process.status.end.filter(|_| !process.status.has_finalized)?;
        let was_told = self.asked.is_some_and(|(_, at)| end.at + TOGETHER >= at && end.at < at + TIME_TO_OBEY)
            || end.signal_to_all.is_some();
        let owes_finalize = process.status.has_note(note::OWES_FINALIZE);
        let how = match status(end) {
            _ if was_told && !is_crash(end) => return None,
            // Without MPI nothing says how a process should end, so the job's own status decides.
            _ if !owes_finalize && self.has_completed() => return None,
            Some(status) if !status.success() => Death::from(status).to_string(),
            Some(_) if owes_finalize => "exited without calling MPI_Finalize".into(),
            None if owes_finalize => "ended without calling MPI_Finalize".into(),
            _ => return None,
        };
        Some((end, how))
    }

    /// The stalls, and the death that ended the job. After a hang, an end that is no crash only follows from it.
    pub fn with_death(&self, stalls: &Stalls) -> Vec<Finding> {
        let death = self.death();
        let has_crashed = self.snapshot.heard().any(|process| process.status.end.is_some_and(is_crash));
        let dead = death.as_ref().and_then(|death| self.snapshot.ranks[*death.ranks.first()?]);
        let was_killed =
            |process: &&Process| process.status.end.and_then(signal).is_some_and(|signal| signal != libc::SIGABRT);
        let gave_up = dead.filter(|process| !was_killed(process)).map(|process| process.rank);
        let mut findings = stalls.findings(self.is_being_ended() && !has_crashed, gave_up);
        match (findings.iter_mut().find(|finding| finding.kind == Kind::Hang), death) {
            (Some(hang), Some(death)) if !has_crashed => {
                let what = death.message.split(LAST_CALLS).next().unwrap_or_default();
                hang.message = format!("{} It ended like this: {what}", hang.message);
            }
            (_, death) => findings.extend(death),
        }
        findings
    }

    /// The rank that ended the job, and each rank's last call.
    fn death(&self) -> Option<Finding> {
        let snapshot = self.snapshot;
        let aborting = snapshot.heard().find(|process| process.status.has_note(note::IS_ABORTING));
        let missteps = snapshot.heard().filter_map(|process| Some((process.rank, self.misstep(process)?)));
        // A crash explains the errors and exits around it.
        let first = missteps.min_by_key(|(_, (end, _))| (!is_crash(*end), end.at)).map(|(rank, (_, how))| (rank, how));
        let (ranks, what) = match aborting.map(|process| (process.rank, "called MPI_Abort".into())).or(first) {
            Some((rank, how)) => (vec![rank], format!("{} {how}", snapshot.job.locate(&[rank]))),
            None if self.has_failed() && snapshot.heard().any(|process| !process.status.is_final()) => {
                (Vec::new(), format!("The job {}, and no rank was seen to fail first", Death::from(self.status()?)))
            }
            None => return None,
        };
        let message = format!("{what}.{LAST_CALLS}{}.", snapshot.everyone());
        let advice = "Read what the job printed. SIGKILL usually means the out-of-memory killer or the scheduler.";
        Some(Finding::new(Kind::RankDied, Severity::Error, message, advice).on(&snapshot.job, &ranks))
    }

    /// What the end leaves out of the profile.
    pub fn gaps(&self) -> Vec<Finding> {
        let gap = |message: String, advice: &str| Finding::new(Kind::Incomplete, Severity::Warning, message, advice);
        let Some(Exit { status }) = self.exit else { return Vec::new() };
        let mut found = Vec::new();
        let unfinished: Vec<Rank> =
            self.snapshot.heard().filter(|process| !process.status.is_final()).map(|process| process.rank).collect();
        if !unfinished.is_empty() {
            let message = format!("The end of {} was not seen.", self.snapshot.job.locate(&unfinished));
            let severity = if self.has_failed() { Severity::Info } else { Severity::Warning };
            found.push(Finding { severity, ..gap(message, "Their totals are as of their host's last write.") });
        }
        match (status, self.asked) {
            (_, Some((Ending::Signal(number), _))) => {
                found.push(gap(
                    format!("Signal {number} told the job to end."),
                    "Its totals may cover only a part of its work.",
                ));
            }
            (None, None) => {
                found.push(gap("The job was killed, and collscope with it.".into(), "Look for a time or memory limit."))
            }
            (Some(status), None) if !status.success() && self.death().is_none() => {
                found.push(gap(format!("The job {}.", Death::from(status)), "Read what it printed."));
            }
            _ => {}
        }
        found
    }
}
