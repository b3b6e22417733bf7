//! How rank 0's events change a profile.

use std::sync::Arc;

use super::{
    Activity, Batch, Case, CaseId, Check, Ending, Event, Finding, HeldRound, Kind, Launch, LinkUpdate, Mismatch,
    PlannedCase, PlannedSweep, Profile, Severity, Transport,
};
use crate::units::{Nanos, Rank};

/// A larger job keeps a whole sample, and the per-rank times of earlier launches, for only some of its cases.
const RANKS_KEPT_IN_EVERY_CASE: usize = 1024;
const CONTROL_READINGS_KEPT: usize = 64;
const HELD_ROUNDS_KEPT: usize = 600;

impl Profile {
    /// An event that does not fit what came before it is ignored, so the profile always stays consistent.
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Joined { job, communicators } => {
                let (job, communicators) = (job.into(), communicators.into());
                self.begin_launch(Launch { job, communicators, start_ns: self.elapsed_ns, ..Launch::default() });
            }
            Event::Split(communicators) => self.update_launch(|launch| launch.add_communicators(communicators)),
            Event::Chose { case, algorithm } => self.update_case(case, |case| case.algorithm = Some(algorithm)),
            Event::Planned(sweep) => self.add_sweep(*sweep),
            Event::Began(case) => (self.current_case, self.current_links) = (Some(case), None),
            Event::Verified { case, mismatches } => self.record_check(case, &mismatches),
            Event::Measured { case, batch } => self.record_batch(case, *batch),
            Event::Settled(case) => self.update_case(case, |case| case.settled = true),
            Event::LinksBegan { run, backend } => {
                let links = &self.latest().links;
                self.current_links = links.iter().rposition(|matrix| matrix.run == run && matrix.backend == backend);
                self.current_case = None;
            }
            Event::Links(LinkUpdate::Began(at)) => {
                let at = self.on_timeline(at);
                self.update_links(LinkUpdate::Began(at));
            }
            Event::Links(update) => self.update_links(update),
            Event::SpotCheck(matrix) => {
                if matrix.fits(self.latest().ranks()) {
                    self.current_links = None;
                    self.update_launch(|launch| launch.add_spot_check(*matrix));
                }
            }
            Event::WrongTransfer(mismatches) => {
                self.record_wrong_results(&self.doing().unwrap_or_default(), &mismatches)
            }
            Event::Transports(transports) => self.update_launch(|launch| {
                transports.into_iter().for_each(|transport| launch.add_transport(transport));
            }),
            Event::Activity(activity) => {
                if activity == Activity::Idle {
                    (self.current_case, self.current_links) = (None, None);
                }
                self.activity = activity;
            }
            Event::Held(case) => {
                self.held_case = case;
                self.held_rounds.clear();
            }
            Event::HeldRound(round) => {
                if self.held_rounds.len() == HELD_ROUNDS_KEPT {
                    self.held_rounds.pop_front();
                }
                let at_ns = self.on_timeline(round.at_ns);
                self.held_rounds.push_back(HeldRound { at_ns, ..round });
            }
            Event::Usage(mut usage) => {
                usage.at = self.on_timeline(usage.at);
                let (is_busy, case) =
                    (matches!(self.activity, Activity::Sweeping | Activity::Holding), self.current_case);
                self.update_launch(|launch| Arc::make_mut(&mut launch.telemetry).record(usage, is_busy, case));
            }
            Event::ClockError(error) => self.update_launch(|launch| launch.add_clock_error(error)),
            Event::Left => self.update_launch(|launch| _ = launch.ending.get_or_insert(Ending::Completed)),
            Event::Found(finding) => self.add_finding(finding),
            Event::Control(reading) => {
                self.update_launch(|launch| Arc::make_mut(&mut launch.control).push(reading, CONTROL_READINGS_KEPT))
            }
            Event::Refused(_) | Event::TurnOver => {}
        }
    }

    /// Ends the run, and the latest launch if that has not ended by itself. The first ending stands.
    pub fn end(&mut self, ending: Ending) {
        let ending = *self.ending.get_or_insert(ending);
        self.update_launch(|launch| _ = launch.ending.get_or_insert(ending));
    }

    /// Records a finding about the latest launch.
    pub fn add_finding(&mut self, finding: Finding) {
        let finding = Finding { launches: Vec::from_iter((1..=self.launches.len()).last()), ..finding };
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    fn begin_launch(&mut self, launch: Launch) {
        if launch.is_consistent() {
            self.launches.push(launch);
            // The job's text comes on another stream than its events, and can be ahead of them.
            if let [first] = &mut self.launches[..] {
                self.log
                    .iter()
                    .filter_map(|line| Transport::from_nccl_line(line))
                    .for_each(|found| first.add_transport(found));
            }
            (self.activity, self.current_case, self.current_links) = (Activity::Starting, None, None);
        }
    }

    fn add_sweep(&mut self, PlannedSweep { plan, run, first, cases, links, skipped }: PlannedSweep) {
        let ranks = self.latest().ranks();
        if first > self.cases.len() || !links.iter().all(|matrix| matrix.fits(ranks)) {
            return;
        }
        for (id, PlannedCase { key, remark }) in (first..).zip(cases) {
            if id < self.cases.len() {
                self.update_case(id, |case| case.settled = false);
            } else {
                self.cases.push(Arc::new(Case { remark, ..Case::new(key, run) }));
            }
        }
        self.update_launch(|launch| launch.links.extend(links.into_iter().map(Arc::new)));
        for entry in skipped {
            if !self.skipped.contains(&entry) {
                self.skipped.push(entry);
            }
        }
        self.plan = Some(plan);
    }

    fn update_case(&mut self, id: CaseId, change: impl FnOnce(&mut Case)) {
        if let Some(case) = self.cases.get_mut(id) {
            change(Arc::make_mut(case));
        }
    }

    fn update_launch(&mut self, change: impl FnOnce(&mut Launch)) {
        if let Some(launch) = self.launches.last_mut() {
            change(launch);
        }
    }

    fn update_links(&mut self, update: LinkUpdate) {
        let Some(index) = self.current_links.filter(|_| update.fits(self.latest().ranks())) else { return };
        self.update_launch(|launch| Arc::make_mut(&mut launch.links[index]).apply(update));
    }

    /// Each launch counts time from its own start, and the profile from the first one's.
    fn on_timeline(&mut self, in_launch: Nanos) -> Nanos {
        let at = self.latest().start_ns + in_launch;
        self.elapsed_ns = self.elapsed_ns.max(at);
        at
    }

    fn record_batch(&mut self, id: CaseId, mut batch: Batch) {
        let Some(ranks) = self.cases.get(id).map(|case| case.key.ranks) else { return };
        if !self.latest().fits(&batch.per_rank, ranks) {
            return;
        }
        // An odd stride takes from alternating backends alike.
        let keeps_detail = id.is_multiple_of(batch.per_rank.late_ns.len().div_ceil(RANKS_KEPT_IN_EVERY_CASE) | 1);
        batch.per_rank.last_sample.take_if(|_| !keeps_detail);
        if let Some(sample) = &mut batch.per_rank.last_sample {
            sample.at_ns += self.latest().start_ns;
        }
        self.on_timeline(batch.at + batch.span);
        batch.at = self.on_timeline(batch.at);
        let launch = self.latest_index();
        self.update_case(id, |case| {
            case.record(batch, launch);
            if !keeps_detail {
                case.earlier_per_rank.clear();
            }
        });
    }

    fn record_check(&mut self, id: CaseId, mismatches: &[Mismatch]) {
        self.update_case(id, |case| case.check = if mismatches.is_empty() { Check::Passed } else { Check::Failed });
        if let Some(case) = self.cases.get(id) {
            self.record_wrong_results(&case.key.label(), mismatches);
        }
    }

    fn record_wrong_results(&mut self, label: &str, mismatches: &[Mismatch]) {
        let Some(first) = mismatches.first() else { return };
        let job = &self.latest().job;
        let ranks: Vec<Rank> = mismatches.iter().map(|mismatch| mismatch.rank).collect();
        let whose = if ranks.len() > 1 { format!("on rank {}, ", first.rank) } else { String::new() };
        let message = format!("{label} gave a wrong result on {}: {whose}{}", job.locate(&ranks), first.detail);
        let advice = "Trust no timing from this setup. Rerun the case with another backend or transport to tell \
                      the library from the hardware, and check the named hosts' memory and link error counters.";
        self.add_finding(Finding::new(Kind::WrongResults, Severity::Error, message, advice).on(job, &ranks));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Link;
    use crate::model::examples::{joined, measured, planned};

    fn after(events: impl IntoIterator<Item = Event>) -> Profile {
        let mut profile = Profile::default();
        events.into_iter().for_each(|event| profile.apply(event));
        assert!(profile.is_consistent());
        profile
    }

    fn link_to(to: Rank) -> [Event; 2] {
        let link = Link::example(0, to, 9);
        let began = Event::LinksBegan { run: 1, backend: crate::model::Backend::Mpi.into() };
        [began, Event::Links(LinkUpdate::Measured { links: vec![link], check: Check::Passed })]
    }

    #[test]
    fn each_launch_keeps_its_hosts_times_links_and_ending() {
        let first = [joined(&["a", "b"]), planned(2), measured(&[0, 500]), measured(&[0, 700])];
        let second = [Event::Left, joined(&["a", "c"]), planned(2), measured(&[0, 1])];
        let mut profile = after(first.into_iter().chain(link_to(1)).chain(second));
        profile.end(Ending::Hang);
        profile.end(Ending::Completed);

        assert_eq!((profile.host_names(), profile.cases.len()), (vec!["a", "b", "c"], 1));
        let of_rank_1 = |launch| {
            let found = profile.in_launch(&profile.cases[0], launch).unwrap();
            (found.launch.job.host_name(1).unwrap(), found.times.late_ns[1].0, found.times.samples)
        };
        assert_eq!([0, 1].map(of_rank_1), [("b", 700, 20), ("c", 1, 10)]);
        let summary = |launch: &Launch| (launch.links[0].links.len(), launch.ending.unwrap());
        assert_eq!(
            profile.launches.iter().map(summary).collect::<Vec<_>>(),
            [(1, Ending::Completed), (0, Ending::Hang)]
        );
        assert_eq!(profile.ending, Some(Ending::Hang));
    }

    #[test]
    fn a_transport_that_is_named_before_the_job_has_joined_is_kept() {
        let mut profile = Profile::default();
        profile.log_line("a:7:7 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM");
        profile.apply(joined(&["a", "b"]));
        assert_eq!(profile.latest().transports.first().unwrap().via, "P2P/CUMEM");
    }

    #[test]
    fn a_later_launch_continues_the_timeline() {
        let launch = [joined(&["a", "b"]), planned(2), measured(&[0, 0])];
        let profile = after([launch.clone(), launch].concat());
        let rounds = profile.cases[0].rounds.kept();
        assert_eq!((rounds[1].launch, rounds[1].at_ns), (1, rounds[0].at_ns + rounds[0].span_ns));
    }

    #[test]
    fn events_that_do_not_fit_change_nothing() {
        assert_eq!(after([planned(2), measured(&[0, 0]), Event::Settled(7), Event::Left]), Profile::default());
        let start = || [joined(&["a", "b"]), planned(2)].into_iter();
        assert_eq!(after(start().chain([measured(&[0, 0, 0]), planned(3)])), after(start()));
        assert!(after(start().chain(link_to(2))).latest().links[0].links.is_empty());
    }

    #[test]
    fn a_wrong_result_names_the_host_of_its_own_launch() {
        let wrong = Event::Verified { case: 0, mismatches: vec![Mismatch { rank: 1, detail: "it is 3".into() }] };
        let profile = after([joined(&["a", "b"]), planned(2), joined(&["a", "c"]), planned(2), wrong]);
        assert_eq!(profile.cases[0].check, Check::Failed);
        assert_eq!(
            (&profile.findings[0].hosts[..], &profile.findings[0].launches[..]),
            (&["c".to_owned()][..], &[2][..])
        );
    }

    #[test]
    fn a_large_job_keeps_earlier_launches_for_some_cases_only() {
        let (hosts, late) = (vec!["a"; 2048], vec![0; 2048]);
        let Event::Planned(mut sweep) = planned(2048) else { unreachable!() };
        sweep.cases = vec![sweep.cases[0].clone(); 4];
        let Event::Measured { batch, .. } = measured(&late) else { unreachable!() };
        let batches = (0..4).map(|case| Event::Measured { case, batch: batch.clone() });
        let launch: Vec<Event> = [joined(&hosts), Event::Planned(sweep)].into_iter().chain(batches).collect();
        let profile = after([launch.clone(), launch].concat());
        assert_eq!(profile.cases.iter().map(|case| case.rank_times().count()).collect::<Vec<_>>(), [2, 1, 1, 2]);
    }
}
