//! Works out from the ranks' diagnostics, or from their silence, who ended a job.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitStatus;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::Regex;
use rustix::process::Signal;

use crate::hangs::{Activity, Awaited, Communicator, RankState, Standstill, Wait};
use crate::model::{Backend, Ending, Finding, Job, Kind, Library, Profile, Severity};
use crate::text::counted;
use crate::units::Rank;
use crate::wire::{Death, Diagnostic, Failure};

/// Watchdogs fire within a tick or two of each other; this is the wait for all of them.
const STALL_WINDOW: Duration = Duration::from_millis(1500);
/// One death brings on others, and the first to be heard is not always the first.
const DEATH_WINDOW: Duration = Duration::from_millis(300);
/// Beyond the timeout: how long total silence lasts before it means that every watchdog is frozen too.
const SILENCE_MARGIN: Duration = Duration::from_secs(3);

/// How Open MPI and Slurm name the process that ended a job.
static BLAMED_BY_LAUNCHER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:process rank|error: \S+: task) (\d+)\b").expect("valid"));

#[derive(Clone, Copy)]
struct Stall {
    position: u64,
    waiting: bool,
}

/// The evidence about one launch's health.
pub struct Triage {
    timeout: Duration,
    /// Time without a word from the job. It is summed in small steps, so that being suspended does not count.
    silence: Duration,
    last_tick: Instant,
    is_suspended: bool,
    /// Whether the job waits for its turn, and so is rightly silent.
    pub is_asleep: bool,
    stalls: BTreeMap<Rank, Stall>,
    first_stall: Option<Instant>,
    ends: Vec<Diagnostic>,
    /// The first rank that the launcher said had ended the job.
    blamed_by_launcher: Option<Rank>,
    first_end: Option<Instant>,
}

impl Triage {
    pub fn new(timeout: Duration) -> Self {
        let (stalls, ends) = (BTreeMap::new(), Vec::new());
        Self {
            timeout,
            silence: Duration::ZERO,
            last_tick: Instant::now(),
            is_suspended: false,
            is_asleep: false,
            stalls,
            first_stall: None,
            ends,
            blamed_by_launcher: None,
            first_end: None,
        }
    }

    /// The job has moved on, so any stall was only a slow call.
    pub fn hear_progress(&mut self) {
        (self.silence, self.first_stall) = (Duration::ZERO, None);
        self.stalls.clear();
    }

    pub fn take(&mut self, diagnostic: Diagnostic) {
        match diagnostic {
            Diagnostic::Alive | Diagnostic::Reached(_) => self.hear_progress(),
            Diagnostic::Suspended => self.is_suspended = true,
            Diagnostic::Resumed => {
                self.is_suspended = false;
                self.hear_progress();
            }
            Diagnostic::Stalled { rank, position, waiting } => {
                self.first_stall.get_or_insert_with(Instant::now);
                self.stalls.insert(rank, Stall { position, waiting });
            }
            Diagnostic::Died { .. } | Diagnostic::Failed { .. } => {
                self.first_end.get_or_insert_with(Instant::now);
                self.ends.push(diagnostic);
            }
        }
    }

    pub fn read_line(&mut self, line: &str) {
        let blamed = || BLAMED_BY_LAUNCHER.captures(line)?[1].parse().ok();
        self.blamed_by_launcher = self.blamed_by_launcher.or_else(blamed);
    }

    pub fn has_heard_of_a_death(&self) -> bool {
        !self.ends.is_empty()
    }

    /// Call this often. Before the ranks have joined, the launcher may be waiting in a queue, and reports a failure itself.
    pub fn verdict(&mut self, profile: &Profile, has_joined: bool) -> Option<(Ending, Finding)> {
        let step = std::mem::replace(&mut self.last_tick, Instant::now()).elapsed().min(Duration::from_millis(200));
        self.silence += if has_joined && !self.is_suspended && !self.is_asleep { step } else { Duration::ZERO };
        let has_passed = |since: Option<Instant>, window| since.is_some_and(|since| since.elapsed() >= window);
        if has_passed(self.first_stall, STALL_WINDOW) || self.silence >= self.timeout.saturating_add(SILENCE_MARGIN) {
            return Some((Ending::Hang, self.hang(profile)));
        }
        self.death(profile)
            .filter(|_| has_joined && has_passed(self.first_end, DEATH_WINDOW))
            .map(|finding| (Ending::RankDied, finding))
    }

    pub fn failed_launch(&self, status: ExitStatus) -> String {
        if let Some(Diagnostic::Failed { rank, failure }) = self.first_cause() {
            return format!("rank {rank} cannot start: {}.", failure.message);
        }
        let cause =
            self.first_cause().map_or_else(|| format!("the launcher {}", Death::from(status)), ToString::to_string);
        format!(
            "{cause} before the ranks had started. See what it printed; check its options, and that it belongs to the MPI that `collscope doctor` names."
        )
    }

    /// For a launcher that ended without rank 0's goodbye.
    pub fn post_mortem(&self, profile: &Profile, status: ExitStatus) -> Finding {
        self.death(profile).unwrap_or_else(|| match self.blamed_by_launcher {
            Some(rank) => died(profile, &[rank], &format!("{} died", profile.latest().job.locate(&[rank])), None),
            None => died(profile, &[], &format!("The launcher {} without naming a rank", Death::from(status)), None),
        })
    }

    /// A crash or a kill explains the errors and exits around it, and an error explains an exit.
    fn first_cause(&self) -> Option<&Diagnostic> {
        self.ends.iter().min_by_key(|diagnostic| match diagnostic {
            Diagnostic::Died { death: Death::Signal(number), .. } if *number != Signal::ABORT.as_raw() => 0,
            Diagnostic::Failed { .. } => 1,
            _ => 2,
        })
    }

    fn death(&self, profile: &Profile) -> Option<Finding> {
        match self.first_cause()? {
            Diagnostic::Died { rank, death } => {
                let finding =
                    died(profile, &[*rank], &format!("{} {death}", profile.latest().job.locate(&[*rank])), None);
                let crashes = [Signal::SEGV, Signal::ABORT, Signal::ILL, Signal::FPE]
                    .map(|signal| Death::Signal(signal.as_raw()));
                Some(Finding { is_of_software: crashes.contains(death), ..finding })
            }
            Diagnostic::Failed { rank, failure } => Some(died(
                profile,
                &[*rank],
                &format!("{} failed", profile.latest().job.locate(&[*rank])),
                Some(failure),
            )),
            _ => None,
        }
    }

    /// A host that is cut off cannot hear the others either, and only its own reports reach a front end on it.
    fn is_cut_off(&self, job: &Job) -> bool {
        let hosts = |is_heard: bool| -> BTreeSet<usize> {
            let ranks = job.ranks.iter().enumerate();
            let those = ranks.filter(|(rank, info)| info.watched && self.stalls.contains_key(rank) == is_heard);
            those.map(|(_, info)| info.host).collect()
        };
        let (heard, unheard) = (hosts(true), hosts(false));
        heard.len() == 1 && unheard.len() > 1 && heard.is_disjoint(&unheard) && unheard.len() + 1 == job.hosts.len()
    }

    /// Every step of a run is collective, so the ranks' positions are those of one communicator.
    fn standstill(&self, job: &Job) -> Standstill {
        let ranks = || (0..job.ranks.len()).filter(|rank| job.ranks[*rank].watched || self.stalls.contains_key(rank));
        let is_cut_off = self.is_cut_off(job);
        // An MPI may sleep while it waits, so using no CPU marks a rank only where nothing else does.
        let is_idleness_telling =
            ranks().all(|rank| self.stalls.contains_key(&rank)) && self.stalls.values().any(|stall| stall.waiting);
        let (mut standstill, mut joined) = (Standstill::default(), BTreeMap::new());
        for rank in ranks() {
            let (position, doing) = match self.stalls.get(&rank) {
                Some(_) if is_cut_off => (None, "probably cut off, since all the other hosts fell silent at once"),
                None if is_cut_off => (Some(0), "silent"),
                None => (None, "silent, so stopped, frozen or cut off"),
                Some(stall) if is_idleness_telling && !stall.waiting => (None, "blocked, using no CPU"),
                Some(stall) => (Some(stall.position), "waiting"),
            };
            let activity = position.map_or(Activity::Stuck, |number| {
                let awaited = Awaited::Collective { communicator: 0, number };
                Activity::Waiting(Wait { awaited, call: "a call".into(), lasted: None })
            });
            standstill.ranks.insert(rank, RankState { activity, doing: doing.into(), sites: Vec::new() });
            joined.insert(rank, position);
        }
        standstill.communicators.insert(0, Communicator { name: None, joined, has_unknown_members: false });
        standstill
    }

    fn hang(&self, profile: &Profile) -> Finding {
        let job = &profile.latest().job;
        let standstill = self.standstill(job);
        let everyone = standstill.ranks.keys().copied().collect::<Vec<_>>();
        let (culprits, evidence) = match standstill.root_causes().first() {
            Some(cause) => (cause.culprits.clone(), standstill.finding(cause, job).message),
            None => (everyone, "All ranks are silent, so stopped, frozen or cut off.".into()),
        };
        let timeout = humantime::format_duration(self.timeout);
        let mut message = format!("No progress for {timeout} {}: {evidence}", during(profile));
        let unheard = job.ranks.iter().filter(|rank| !rank.watched).count();
        if unheard > 0 {
            message = format!("{message} {} could report only on the launcher's stderr.", counted(unheard, "rank"));
        }
        let advice = "Check the named hosts' load, kernel log and links, and try the job without them. If one call can rightly take this long, raise -T.";
        Finding::new(Kind::Hang, Severity::Error, message, advice).on(job, &culprits)
    }
}

fn during(profile: &Profile) -> String {
    match profile.doing() {
        Some(label) => format!("during {label}"),
        None if profile.is_empty() => "while starting".into(),
        None => "between cases".into(),
    }
}

fn died(profile: &Profile, ranks: &[Rank], what: &str, failure: Option<&Failure>) -> Finding {
    let detail = failure.map(|failure| format!(": {}", failure.message)).unwrap_or_default();
    let advice = match profile.current() {
        _ if failure.is_some_and(|failure| failure.library == Some(Library::Nccl)) => {
            "Read NCCL's warning in what the job printed. A CUDA or HIP error between GPUs of one host usually means that the scheduler hides them from each other: use srun --gpus-per-node, or add --gpu-bind=none. For a system or network error, check NCCL_SOCKET_IFNAME and NCCL_IB_HCA."
        }
        Some(case) if case.key.backend.known().is_some_and(Backend::is_gpu_aware_mpi) => {
            "An MPI that claims CUDA support can still crash on device memory in some calls. Check that its transport (often UCX) was built with CUDA, or use --backend host-transfer."
        }
        _ => {
            "Read what the job printed. SIGKILL usually means the out-of-memory killer or the scheduler: check dmesg there, and lower -e. SIGSEGV or SIGBUS points at the library, or at a full /dev/shm."
        }
    };
    Finding::new(Kind::RankDied, Severity::Error, format!("{what} {}{detail}.", during(profile)), advice)
        .on(&profile.latest().job, ranks)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Launch, RankInfo};

    fn suspects(stalls: &[(Rank, u64, bool)]) -> Vec<Rank> {
        let job = Job { ranks: vec![RankInfo { watched: true, ..RankInfo::default() }; 3], ..Job::example(&["n1"]) };
        let mut triage = Triage::new(Duration::ZERO);
        for &(rank, position, waiting) in stalls {
            triage.take(Diagnostic::Stalled { rank, position, waiting });
        }
        triage
            .hang(&Profile { launches: vec![Launch { job: job.into(), ..Launch::default() }], ..Profile::default() })
            .ranks
    }

    #[test]
    fn silence_outweighs_idleness_which_outweighs_being_behind() {
        assert_eq!(suspects(&[(0, 1, false), (1, 2, true)]), [2]);
        assert_eq!(suspects(&[(0, 1, true), (1, 2, false), (2, 2, true)]), [1]);
        assert_eq!(suspects(&[(0, 1, true), (1, 2, true), (2, 2, true)]), [0]);
        assert_eq!(suspects(&[(0, 2, true), (1, 2, true), (2, 2, true)]), [0, 1, 2]);
    }
}
