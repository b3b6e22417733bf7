//! Root causes as findings.

use super::{Awaited, Reason, RootCause, Standstill};
use crate::model::{Finding, Job, Kind, Severity};
use crate::text::counted;
use crate::units::Rank;

const MAX_SITES: usize = 8;

impl Standstill {
    /// Without a culprit at work, it is a hang.
    pub fn finding(&self, cause: &RootCause, job: &Job) -> Finding {
        let finding = if !cause.culprits.is_empty() && cause.culprits.iter().all(|&rank| self.is_working(rank)) {
            let advice = "This is no hang if the work comes to an end. If it should not take this long, look at that place in the program.";
            Finding::new(Kind::Straggler, Severity::Warning, self.message(cause, job), advice)
        } else {
            Finding::new(Kind::Hang, Severity::Error, self.message(cause, job), advice(cause.reason))
        };
        let mut sites: Vec<String> = Vec::new();
        for site in cause
            .culprits
            .iter()
            .chain(&cause.waiters)
            .filter_map(|rank| self.ranks.get(rank))
            .flat_map(|state| &state.sites)
        {
            if sites.len() < MAX_SITES && !sites.contains(site) {
                sites.push(site.clone());
            }
        }
        Finding { sites, ..finding.on(job, &cause.culprits) }
    }

    fn message(&self, cause: &RootCause, job: &Job) -> String {
        let RootCause { reason, culprits, waiters, blocked } = cause;
        let (who, call) = (job.locate(culprits), self.call_of(waiters[0]));
        let by_count = |ranks: &[Rank], one: &'static str, several| if ranks.len() == 1 { one } else { several };
        let mut sentences = vec![match reason {
            Reason::NeverJoined => format!("{who} never joined {call}."),
            Reason::HoldUp => format!("{who} {} up {call}.", by_count(culprits, "holds", "hold")),
            Reason::Unfinished => {
                format!("{who} {} still in {call}, which others have finished.", by_count(culprits, "is", "are"))
            }
            Reason::AllJoined => format!("All members, {who}, are in {call}, so none stands out."),
            Reason::UnknownMembers => format!("Members that are not watched hold up {call}."),
            Reason::Undelivered => {
                format!("{who} {} in {call}, though the other end has been posted.", by_count(culprits, "is", "are"))
            }
            Reason::Deadlock => format!("Deadlock: no other rank can end the wait of {who}."),
        }];
        let lasted = waiters.iter().filter_map(|&rank| self.wait_of(rank)?.lasted).max();
        let are_others = matches!(reason, Reason::NeverJoined | Reason::HoldUp | Reason::UnknownMembers);
        match (are_others, lasted) {
            (true, Some(time)) => sentences.push(format!(
                "{} {} waited {time} in it.",
                job.locate(waiters),
                by_count(waiters, "has", "have")
            )),
            (true, None) => {
                sentences.push(format!("{} {} in it.", job.locate(waiters), by_count(waiters, "waits", "wait")))
            }
            (false, Some(time)) => sentences.push(format!("That has lasted {time}.")),
            (false, None) => {}
        }
        if matches!(reason, Reason::NeverJoined | Reason::HoldUp | Reason::Deadlock) {
            let doing =
                |&rank: &Rank| (rank, self.ranks.get(&rank).map_or("not heard".into(), |state| state.doing.clone()));
            sentences.push(format!("{}.", job.ranks_by_words(culprits.iter().map(doing))));
        }
        let others: Vec<Rank> = waiters.iter().copied().filter(|rank| culprits.binary_search(rank).is_err()).collect();
        let is_majority_told = *reason == Reason::Deadlock && others.len() > 1;
        if is_majority_told {
            sentences.push(format!("Meanwhile {} wait in {}.", job.locate(&others), self.call_of(others[0])));
        }
        let is_named = |rank| {
            culprits.binary_search(rank).is_ok()
                || ((are_others || is_majority_told) && waiters.binary_search(rank).is_ok())
        };
        let behind = blocked.iter().filter(|rank| !is_named(*rank)).count();
        if behind > 0 {
            sentences.push(format!("That also blocks {}.", counted(behind, "other rank")));
        }
        sentences.join(" ")
    }

    fn call_of(&self, rank: Rank) -> String {
        let Some(wait) = self.wait_of(rank) else { return "a call".into() };
        if let Awaited::Collective { communicator, number } = wait.awaited
            && let Some(name) = &self.communicators[&communicator].name
        {
            return format!("{} (collective {number} of {name})", wait.call);
        }
        wait.call.clone()
    }
}

fn advice(reason: Reason) -> &'static str {
    match reason {
        Reason::NeverJoined | Reason::HoldUp => {
            "Look at where the named ranks are, read their output, and check their hosts' load and kernel log."
        }
        Reason::Unfinished => {
            "Check the named ranks' GPUs and links: they have made the call, and it does not end for them."
        }
        Reason::AllJoined | Reason::Undelivered => {
            "Suspect the network: check the links between these hosts. For MPI-IO, check the file system."
        }
        Reason::UnknownMembers => "Watch every rank of the job, to see which of them is missing.",
        Reason::Deadlock => {
            "Look for a receive that no send matches, ranks that all send before they receive, or collectives in different orders."
        }
    }
}

/// Each side is one version of the same collective, in words, with the ranks that made it so.
pub fn mismatch(job: &Job, collective: &str, sides: &[(String, Vec<Rank>)]) -> Finding {
    let largest = sides.iter().map(|(_, ranks)| ranks.len()).max().unwrap_or(0);
    // Without a majority, nothing says which side is wrong.
    let has_majority = sides.iter().filter(|(_, ranks)| ranks.len() == largest).count() == 1;
    let odd_sides = sides.iter().filter(|(_, ranks)| !has_majority || ranks.len() < largest);
    let mut odd: Vec<Rank> = odd_sides.flat_map(|(_, ranks)| ranks.clone()).collect();
    odd.sort_unstable();
    let said = sides.iter().flat_map(|(call, ranks)| ranks.iter().map(|&rank| (rank, call.clone())));
    let message = format!("The ranks disagree on {collective}: {}.", job.ranks_by_words(said));
    let advice = "All members must make the same collectives in the same order, with the same size and root. Look for a branch, \
                  a count or a shape that depends on the rank. Even if the job finishes, its results may be wrong.";
    Finding::new(Kind::MismatchedCollectives, Severity::Error, message, advice).on(job, &odd)
}
