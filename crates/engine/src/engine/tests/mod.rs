//! The director's decisions, with threads for ranks.

mod threads;

use std::rc::Rc;
use std::sync::mpsc::{Sender, channel};

use super::choose::Unavailable;
use super::director::Director;
use super::discover::discover;
use super::events::EventSink;
use super::gpu_report::GpuReport;
use super::gpus::Gpus;
use super::watchdog::Watchdog;
use super::worker::Worker;
use crate::backend::Comm;
use crate::model::{Activity, Backend, Check, Command, Event, Length, Plan, Profile, Roots, Software};
use crate::wire::RankConfig;
use crate::world::World;
use threads::{Channels, ThreadComm, connect};

/// Keeps the events, and answers each with the commands that a test gives.
struct User<F> {
    events: Vec<Event>,
    answer: F,
    commands: Sender<Command>,
    /// How many more times it says that it is behind.
    backlog: usize,
}

impl<F: FnMut(&Event) -> Vec<Command>> EventSink for User<F> {
    fn send(&mut self, event: Event) {
        let is_setup = matches!(event, Event::Joined { .. } | Event::Planned(_) | Event::Held(_));
        assert!(self.backlog == 0 || is_setup, "{event:?} was sent to a reader that is behind");
        for command in (self.answer)(&event) {
            self.commands.send(command).unwrap();
        }
        self.events.push(event);
    }

    fn is_backlogged(&mut self) -> bool {
        self.backlog = self.backlog.saturating_sub(1);
        self.backlog > 0
    }

    fn is_broken(&self) -> bool {
        false
    }
}

struct Job {
    ranks: Vec<Channels>,
    config: RankConfig,
    backlog: usize,
}

/// Four sizes on the ring, with 20 calls each.
fn plan() -> Plan {
    Plan { backends: vec![Backend::Ring], calls: Some(20), ..Plan::example() }
}

impl Job {
    fn new(ranks: usize, plan: Plan) -> Self {
        Self { ranks: connect(ranks), config: RankConfig { plan: Some(plan), ..RankConfig::default() }, backlog: 0 }
    }

    fn staying(mut self) -> Self {
        self.config.stay = true;
        self
    }

    fn run(mut self, answer: impl FnMut(&Event) -> Vec<Command>) -> Vec<Event> {
        let take_part = |channels, lead: &mut dyn FnMut(&mut Worker, _, _)| {
            let (comm, watchdog): (Comm, _) = (Rc::new(ThreadComm::world(channels)), Watchdog::default());
            let world: &dyn World = &*comm;
            let (job, layout) = discover(world, Software::default(), true, |_, _| GpuReport::default());
            let mut worker = Worker::new(&comm, &watchdog, layout, Gpus::before_mpi(&RankConfig::default()));
            let unavailable = world.gather(&worker.backends.unavailable());
            match job {
                Some(job) => lead(&mut worker, job.clone(), Unavailable::new(&job, unavailable, true)),
                None => worker.follow().unwrap(),
            }
        };
        let (commands, inbox) = channel();
        let mut user = User { events: Vec::new(), answer, commands, backlog: self.backlog };
        std::thread::scope(|scope| {
            for channels in self.ranks.split_off(1) {
                scope.spawn(move || take_part(channels, &mut |_, _, _| unreachable!()));
            }
            take_part(self.ranks.remove(0), &mut |worker, job, unavailable| {
                let director = Director::new(worker, &mut user, job, unavailable, self.config.stay);
                director.direct(self.config.plan.clone(), &inbox).unwrap();
            });
        });
        assert!(matches!(user.events.last(), Some(Event::Left)));
        user.events
    }
}

fn profile_of(events: &[Event]) -> Profile {
    let mut profile = Profile::default();
    events.iter().for_each(|event| profile.apply(event.clone()));
    profile
}

fn measured(events: &[Event]) -> Vec<usize> {
    events
        .iter()
        .filter_map(|event| if let Event::Measured { case, .. } = event { Some(*case) } else { None })
        .collect()
}

#[test]
fn cases_take_turns_until_each_has_had_its_calls() {
    for ranks in [1, 2, 5] {
        let events = Job::new(ranks, plan()).run(|_| Vec::new());
        assert_eq!(measured(&events)[..8], [0, 1, 2, 3, 0, 1, 2, 3]);
        let profile = profile_of(&events);
        let summary: Vec<_> = profile.cases.iter().map(|case| (case.samples, case.check, case.settled)).collect();
        assert_eq!(summary, [(Some(20), Check::Passed, true); 4]);
        assert_eq!(profile.cases[0].per_rank.median_ns.len(), ranks);
    }
}

#[test]
fn a_wrong_result_ends_the_job_before_anything_is_timed() {
    let mut job = Job::new(3, plan());
    job.ranks[2].corrupts = true;
    let events = job.run(|_| Vec::new());
    assert_eq!((profile_of(&events).cases[0].check, measured(&events).len()), (Check::Failed, 0));
}

#[test]
fn groups_run_at_once_and_the_ranks_beyond_a_scale_wait() {
    let plan = Plan { groups: Plan::parse_groups("stride:3").unwrap(), scale: "3".parse().unwrap(), ..plan() };
    let profile = profile_of(&Job::new(6, plan).run(|_| Vec::new()));
    assert!(profile.is_consistent() && profile.checks().all(|check| check == Check::Passed));
    let [grouped, scaled] =
        [0, profile.cases.len() - 1].map(|case| profile.in_launch(&profile.cases[case], 0).unwrap());
    let mut groups: Vec<_> = grouped.group_times().into_iter().map(|(members, _)| members).collect();
    groups.sort();
    assert_eq!((groups, grouped.members.len()), (vec![&[0, 3][..], &[1, 4], &[2, 5]], 6));
    assert!(grouped.group_times()[0].1 <= grouped.case.time_ns.unwrap());
    assert_eq!((scaled.members, scaled.case.samples, scaled.group_times().len()), (&[0, 1, 2][..], Some(20), 0));
}

#[test]
fn nothing_is_measured_during_a_pause() {
    let events = Job::new(2, plan()).run(|event| match event {
        Event::Planned(_) => vec![Command::Pause],
        Event::Activity(Activity::Paused) => vec![Command::Quit],
        _ => Vec::new(),
    });
    assert_eq!((profile_of(&events).activity, measured(&events).len()), (Activity::Paused, 0));
}

#[test]
fn a_held_case_adds_nothing_to_its_curve() {
    let events = Job::new(2, Plan { length: Length::Forever, ..plan() }).run(|event| match event {
        Event::Planned(_) => vec![Command::Hold(2)],
        Event::HeldRound(_) => vec![Command::Quit],
        _ => Vec::new(),
    });
    let profile = profile_of(&events);
    assert_eq!((profile.held_case, profile.held_rounds.len(), profile.cases[2].samples), (Some(2), 1, None));
}

#[test]
fn a_refused_plan_leaves_the_sweep_running_and_a_good_one_follows_it() {
    let mut later = vec![Command::Quit, Command::Run(Box::new(plan()))];
    let events = Job::new(2, plan()).staying().run(|event| match event {
        Event::Settled(0) => vec![Command::Run(Box::new(Plan { roots: Roots::One(9), ..plan() }))],
        Event::Activity(Activity::Idle) => vec![later.pop().unwrap()],
        _ => Vec::new(),
    });
    assert!(events.iter().any(|event| matches!(event, Event::Refused(refusal) if !refusal.ends_job)));
    let runs: Vec<_> = profile_of(&events).cases.iter().map(|case| (case.run, case.settled)).collect();
    assert_eq!(runs, [[(1, true); 4], [(2, true); 4]].concat());
}

#[test]
fn the_job_waits_for_a_reader_that_is_behind() {
    let events = Job { backlog: 3, ..Job::new(2, plan()) }.run(|_| Vec::new());
    assert_eq!(profile_of(&events).cases[3].samples, Some(20));
}
