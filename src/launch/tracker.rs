//! Decides what one launch's messages mean for the profile, and how the launch ended. It touches no process itself.

use std::process::ExitStatus;
use std::time::Duration;

use super::shared::Shared;
use super::triage::Triage;
use crate::causes::Causes;
use crate::model::{Activity, Command, Ending, Event, Finding, HIDDEN, Kind, Profile, Refusal, Severity, Turn};
use crate::signals::Signals;
use crate::text::counted;
use crate::wire::{Heard, Message, RankConfig};

/// How long a job has to leave by itself, and then to obey SIGTERM.
pub const PATIENCE: Duration = Duration::from_secs(4);

/// What is to be done to the launch.
#[derive(Debug, PartialEq)]
pub enum Order {
    Tell(Command),
    /// SIGTERM after this long, and SIGKILL if that does not end it.
    TerminateIn(Duration),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Launching,
    Joined,
    Planned,
    Left,
}

/// The state of one launch.
pub struct Tracker<'a> {
    shared: &'a Shared,
    signals: &'a Signals,
    job: u32,
    /// Counts from 1.
    number: usize,
    is_last: bool,
    stage: Stage,
    has_lost_events: bool,
    causes: Causes,
    has_new_cause: bool,
    /// What the profile now says of those causes.
    explanations: Vec<Finding>,
    /// The launcher's words that a profile must not hold. It may repeat them in a message.
    pub hidden_words: Vec<String>,
    pub triage: Triage,
    pub orders: Vec<Order>,
    /// Why the launch, or a sweep that ended it, could not run.
    pub refusal: Option<String>,
}

impl<'a> Tracker<'a> {
    pub fn new(shared: &'a Shared, signals: &'a Signals, config: &RankConfig, is_last: bool) -> Self {
        Self {
            shared,
            signals,
            job: config.job,
            number: shared.read(|profile| profile.launches.len()) + 1,
            is_last,
            stage: Stage::Launching,
            has_lost_events: false,
            causes: Causes::for_live_run(),
            has_new_cause: false,
            explanations: Vec::new(),
            hidden_words: Vec::new(),
            triage: Triage::new(config.hang_timeout),
            orders: Vec::new(),
            refusal: None,
        }
    }

    pub fn hear(&mut self, heard: Heard<Message>) {
        match heard {
            Heard::Message(sender, _) | Heard::Lost(sender) if sender.job != self.job => {}
            Heard::Message(_, Message::Event(event)) => self.take_event(event),
            Heard::Message(_, Message::Diagnostic(diagnostic)) => self.triage.take(diagnostic),
            Heard::Lost(_) => self.note_loss(),
            // What a launcher says while collscope ends the job would only bury the cause.
            Heard::Text(_) if self.stage < Stage::Left && self.shared.has_ended() => {}
            Heard::Text(line) => {
                self.triage.read_line(&line);
                let safe = self.hidden_words.iter().fold(line.clone(), |line, word| line.replace(word, HIDDEN));
                self.shared.change(|profile| profile.log_line(&safe));
                self.has_new_cause |= self.causes.read(self.shared.read(|profile| profile.log_lines), &line);
            }
        }
    }

    pub fn steer(&mut self, command: Command) {
        match command {
            Command::Quit => {
                let is_finished = self.is_last
                    && self.stage >= Stage::Planned
                    && self.shared.read(|profile| profile.activity == Activity::Idle);
                let by_key = if is_finished { Ending::Completed } else { Ending::Quit };
                self.stop(self.signals.received().map_or(by_key, Ending::Signal));
            }
            Command::Run(_) if !self.is_last => self.shared.notify("A new sweep can start in the last launch.".into()),
            command => self.orders.push(Order::Tell(command)),
        }
    }

    pub fn has_joined(&self) -> bool {
        self.stage >= Stage::Joined
    }

    /// Whether it is a healthy job that waits for its next turn.
    pub fn is_asleep(&self) -> bool {
        self.triage.is_asleep && self.stage < Stage::Left && self.refusal.is_none() && !self.shared.has_ended()
    }

    pub fn give(&mut self, turn: Turn) {
        self.triage.is_asleep = false;
        self.orders.push(Order::Tell(Command::Turn(turn)));
    }

    /// Asks the job to leave. One that has not joined yet cannot hear, so it is signalled.
    pub fn dismiss(&mut self) {
        if self.stage < Stage::Left {
            self.triage.is_asleep = false;
            let wait = if self.has_joined() { PATIENCE } else { Duration::ZERO };
            self.orders.extend([Order::Tell(Command::Quit), Order::TerminateIn(wait)]);
        }
    }

    /// Call this often.
    pub fn tick(&mut self) {
        if self.has_new_cause {
            self.explain_output(false);
        }
        if self.shared.has_ended() {
            return;
        }
        if let Some(signal) = self.signals.received() {
            return self.stop(Ending::Signal(signal));
        }
        let has_joined = self.stage >= Stage::Joined;
        if self.stage < Stage::Left
            && let Some((ending, finding)) = self.shared.read(|profile| self.triage.verdict(profile, has_joined))
        {
            self.shared.change(|profile| profile.add_finding(finding));
            self.end(ending);
            self.orders.push(Order::TerminateIn(Duration::ZERO));
        }
    }

    /// The launcher has exited, and all that it wrote has been heard.
    pub fn conclude(&mut self, status: ExitStatus) {
        self.judge_exit(status);
        let has_died = self.shared.read(|profile| matches!(profile.ending, Some(Ending::RankDied | Ending::Hang)));
        self.explain_output(has_died || self.refusal.is_some());
    }

    /// Replaces the earlier explanations, since a later line can turn out to be the cause of those before it.
    fn explain_output(&mut self, has_failed: bool) {
        self.has_new_cause = false;
        if self.causes.is_empty() {
            return;
        }
        let launches = Vec::from_iter(self.has_joined().then_some(self.number));
        let in_launch = |finding| Finding { launches: launches.clone(), ..finding };
        let earlier = std::mem::replace(
            &mut self.explanations,
            self.causes.findings(has_failed, true).into_iter().map(in_launch).collect(),
        );
        self.shared.change(|profile| {
            profile.findings.retain(|finding| !earlier.contains(finding));
            profile.findings.extend(self.explanations.iter().cloned());
        });
    }

    fn judge_exit(&mut self, status: ExitStatus) {
        if self.stage == Stage::Left || self.refusal.is_some() || self.shared.has_ended() {
            return;
        }
        if self.stage == Stage::Launching {
            self.refuse(self.triage.failed_launch(status));
        } else if status.success() && !self.triage.has_heard_of_a_death() {
            self.note_loss();
            self.end(Ending::Incomplete);
        } else {
            self.shared.change(|profile| profile.add_finding(self.triage.post_mortem(profile, status)));
            self.end(Ending::RankDied);
        }
    }

    /// Ends the run for a reason that is no fault of the cluster's. Results from before it are kept.
    pub fn refuse(&mut self, reason: String) {
        if !self.shared.read(Profile::is_empty) {
            let what =
                if self.stage >= Stage::Planned { "A new sweep".into() } else { format!("Launch {}", self.number) };
            let message = format!("{what} could not run: {}.", reason.trim_end_matches('.'));
            let advice = "The results from before it are kept. Remove the cause, and run again.";
            let finding = Finding::new(Kind::Incomplete, Severity::Error, message, advice);
            self.shared.change(|profile| profile.findings.push(finding));
            self.end(Ending::Incomplete);
        }
        self.refusal = Some(reason);
        self.orders.push(Order::TerminateIn(PATIENCE));
    }

    fn take_event(&mut self, event: Event) {
        self.triage.hear_progress();
        if let Some(reason) = self.shared.read(|profile| self.difference_from_first_launch(profile, &event)) {
            self.refuse(format!("{reason}, so the two cannot share a profile"));
            self.orders.push(Order::Tell(Command::Quit));
        }
        match &event {
            Event::Left => {
                self.stage = Stage::Left;
                self.orders.push(Order::TerminateIn(4 * PATIENCE));
                if self.has_lost_events {
                    self.end(Ending::Incomplete);
                }
            }
            _ if self.refusal.is_some() => return,
            Event::Joined { .. } => self.stage = Stage::Joined,
            Event::Planned(_) => self.stage = Stage::Planned,
            Event::TurnOver => self.triage.is_asleep = true,
            Event::Refused(Refusal { reason, ends_job: false }) if self.stage == Stage::Planned => {
                self.shared.notify(format!("Not started: {reason}"));
            }
            Event::Refused(Refusal { reason, .. }) => self.refuse(reason.clone()),
            _ => {}
        }
        let is_wrong = matches!(
            &event,
            Event::Verified { mismatches, .. } | Event::WrongTransfer(mismatches) if !mismatches.is_empty()
        );
        self.shared.change(|profile| profile.apply(event));
        if is_wrong {
            self.stop(Ending::WrongResults);
        }
    }

    /// A later launch adds its rounds to the first one's cases, so it must have the same ones.
    fn difference_from_first_launch(&self, profile: &Profile, event: &Event) -> Option<String> {
        if self.number == 1 || self.stage >= Stage::Planned || self.refusal.is_some() {
            return None;
        }
        match event {
            Event::Joined { job, .. } => {
                let (ranks, first) = (job.ranks.len(), profile.launch(0).ranks());
                (ranks != first)
                    .then(|| format!("this launch has {} and the first had {first}", counted(ranks, "rank")))
            }
            Event::Planned(sweep) => {
                let is_same = profile.cases.iter().map(|case| &case.key).eq(sweep.cases.iter().map(|case| &case.key));
                (!is_same).then(|| "this launch has other cases than the first".into())
            }
            _ => None,
        }
    }

    fn note_loss(&mut self) {
        self.has_lost_events = true;
        let message = "Some of rank 0's results never reached collscope.";
        let advice = "Something between rank 0 and collscope drops or rewrites its output. Take out launcher options \
                      and pipes that filter, redirect or reformat it.";
        let finding = Finding::new(Kind::Incomplete, Severity::Error, message, advice);
        self.shared.change(|profile| profile.add_finding(finding));
    }

    fn stop(&mut self, ending: Ending) {
        self.end(ending);
        self.dismiss();
    }

    /// A run that lost results never ends as if all were well.
    fn end(&self, ending: Ending) {
        let hides_loss = self.has_lost_events && matches!(ending, Ending::Completed | Ending::Quit);
        self.shared.change(|profile| profile.end(if hides_loss { Ending::Incomplete } else { ending }));
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;
    use crate::model::examples::{joined, measured, planned};
    use crate::wire::{Channel, Sender};

    const RANK_0: Sender = Sender { job: 0, rank: 0, channel: Channel::Events };

    fn events(events: impl IntoIterator<Item = Event>) -> Vec<Heard<Message>> {
        events.into_iter().map(|event| Heard::Message(RANK_0, Message::Event(event))).collect()
    }

    fn good_launch() -> Vec<Heard<Message>> {
        events([joined(&["a", "b"]), planned(2), measured(&[0, 0]), Event::Left])
    }

    /// Each launch is what it says and its launcher's exit code. Returns the last one's refusal too.
    fn track(launches: Vec<(Vec<Heard<Message>>, i32)>) -> (Profile, Option<String>) {
        let (shared, signals, mut refusal) = (Shared::default(), Signals::default(), None);
        for (heard, code) in launches {
            let mut tracker = Tracker::new(&shared, &signals, &RankConfig::default(), true);
            heard.into_iter().for_each(|heard| tracker.hear(heard));
            tracker.conclude(ExitStatus::from_raw(code << 8));
            refusal = tracker.refusal;
        }
        (shared.read(Profile::clone), refusal)
    }

    #[track_caller]
    fn assert_incomplete(profile: &Profile, evidence: &str) {
        assert_eq!((profile.ending, profile.findings.len()), (Some(Ending::Incomplete), 1));
        assert!(profile.findings[0].message.contains(evidence), "{}", profile.findings[0].message);
        assert_eq!(profile.cases[0].samples, Some(10));
    }

    #[test]
    fn good_launches_add_up_and_another_jobs_frames_are_ignored() {
        let stranger = Sender { job: 9, ..RANK_0 };
        let mut noisy = good_launch();
        noisy.splice(2..2, [Heard::Lost(stranger), Heard::Message(stranger, Message::Event(measured(&[0, 0])))]);
        let (profile, refusal) = track(vec![(good_launch(), 0), (noisy, 0)]);
        assert_eq!((profile.ending, refusal, profile.cases[0].samples), (None, None, Some(20)));
    }

    #[test]
    fn a_run_that_lost_results_is_incomplete() {
        let (mut with_gap, mut cut_off) = (good_launch(), good_launch());
        with_gap.insert(2, Heard::Lost(RANK_0));
        cut_off.pop();
        for heard in [with_gap, cut_off] {
            let (profile, _) = track(vec![(heard, 0)]);
            assert_incomplete(&profile, "never reached collscope");
            assert_eq!(profile.latest().ending, Some(Ending::Incomplete));
        }
    }

    #[test]
    fn a_later_launch_that_cannot_run_leaves_the_first_whole() {
        let fewer_ranks = events([joined(&["a"]), planned(1), measured(&[0]), Event::Left]);
        for (second, code, evidence) in
            [(fewer_ranks, 0, "has 1 rank and the first had 2"), (Vec::new(), 1, "status 1")]
        {
            let (profile, refusal) = track(vec![(good_launch(), 0), (second, code)]);
            assert_incomplete(&profile, "Launch 2 could not run");
            assert!(refusal.unwrap().contains(evidence));
            assert_eq!((profile.launches.len(), profile.latest().ending), (1, Some(Ending::Completed)));
        }
    }

    #[test]
    fn a_new_sweep_that_ends_the_job_is_a_finding() {
        let with_refusal = |ends_job| {
            let mut heard = good_launch();
            heard.splice(3..3, events([Event::Refused(Refusal { reason: "no memory".into(), ends_job })]));
            track(vec![(heard, 0)]).0
        };
        assert_incomplete(&with_refusal(true), "A new sweep could not run: no memory.");
        assert!(with_refusal(false).findings.is_empty());
    }

    #[test]
    fn a_death_is_placed_by_its_own_launchs_hosts_and_output() {
        let blame = |rank| Heard::Text(format!("mpirun noticed that process rank {rank} exited"));
        let (mut first, mut second) = (good_launch(), events([joined(&["c", "d"]), planned(2)]));
        first.push(blame(0));
        second.push(blame(1));
        let (profile, _) = track(vec![(first, 0), (second, 1)]);
        assert_eq!((profile.ending, &profile.findings[0].hosts[..]), (Some(Ending::RankDied), &["d".to_owned()][..]));
    }

    #[test]
    fn what_the_ranks_print_is_explained_once() {
        let mut heard = events([joined(&["a", "b"]), planned(2)]);
        heard.extend([1, 2].map(|_| Heard::Text("b:1:2 [0] x.cc:3 NCCL WARN Call to posix_fallocate failed".into())));
        let (profile, _) = track(vec![(heard, 1)]);
        let found: Vec<_> = profile.findings.iter().map(|finding| (finding.kind, finding.hosts.concat())).collect();
        assert_eq!(found, [(Kind::RankDied, String::new()), (Kind::LowLimits, "b".into())]);
    }

    #[test]
    fn a_launcher_that_is_still_queueing_is_signalled_at_once() {
        let (shared, signals) = (Shared::default(), Signals::default());
        let mut tracker = Tracker::new(&shared, &signals, &RankConfig::default(), true);
        tracker.steer(Command::Quit);
        assert_eq!(tracker.orders, [Order::Tell(Command::Quit), Order::TerminateIn(Duration::ZERO)]);
    }
}
