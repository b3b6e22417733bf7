use super::*;
use crate::model::{Job, Kind};

/// What a rank does, in a job whose communicator 0 has all ranks.
#[derive(Clone, Copy)]
enum Place {
    /// It waits in this collective.
    In(u64),
    /// These have joined one collective.
    Receives(Option<Rank>),
    Works,
    Sleeps,
}
use Place::{In, Receives, Sleeps, Works};

fn standstill(places: &[Place]) -> Standstill {
    let waiting = |awaited| Activity::Waiting(Wait { awaited, call: "the call".into(), lasted: None });
    let state = |place: &Place| {
        let activity = match *place {
            In(number) => waiting(Awaited::Collective { communicator: 0, number }),
            Receives(peer) => waiting(peer.map_or(Awaited::AnyPeer, Awaited::Peer)),
            Works => Activity::Working,
            Sleeps => Activity::Stuck,
        };
        RankState { activity, doing: "busy".into(), sites: Vec::new() }
    };
    let joined = places.iter().map(|place| Some(if let In(number) = place { *number } else { 1 }));
    let world = Communicator { name: None, joined: joined.enumerate().collect(), has_unknown_members: false };
    Standstill { ranks: places.iter().map(state).enumerate().collect(), communicators: [(0, world)].into() }
}

fn causes(places: &[Place]) -> Vec<(Reason, Vec<Rank>)> {
    standstill(places).root_causes().into_iter().map(|cause| (cause.reason, cause.culprits)).collect()
}

#[test]
fn a_chain_of_waits_has_one_cause() {
    let chain = [In(2), In(2), Receives(Some(3)), Receives(Some(4)), Sleeps];
    assert_eq!(causes(&chain), [(Reason::NeverJoined, vec![4])]);
    let stuck = standstill(&chain);
    assert_eq!(
        stuck.finding(&stuck.root_causes()[0], &Job::default()).message,
        "rank 4 never joined the call. ranks 0-1 wait in it. rank 4: busy. That also blocks 2 other ranks."
    );
}

#[test]
fn separate_faults_are_separate_causes() {
    let found = causes(&[Receives(Some(1)), Sleeps, Receives(Some(3)), Receives(Some(2))]);
    assert_eq!(found, [(Reason::Deadlock, vec![2, 3]), (Reason::HoldUp, vec![1])]);
}

#[test]
fn a_deadlock_names_its_cycle_and_not_those_behind_it() {
    assert_eq!(causes(&[Receives(Some(1)), Receives(Some(2)), Receives(Some(1))]), [(Reason::Deadlock, vec![1, 2])]);
    assert_eq!(causes(&[In(2), Receives(Some(0)), In(2)]), [(Reason::Deadlock, vec![1])]);
    assert_eq!(causes(&[In(2), Receives(Some(0))]), [(Reason::Deadlock, vec![0, 1])]);
    assert_eq!(causes(&[Receives(None), Receives(None)]), [(Reason::Deadlock, vec![0, 1])]);
}

#[test]
fn a_rank_that_is_behind_in_a_collective_is_the_cause_and_otherwise_all_are() {
    assert_eq!(causes(&[In(3), In(2), In(4)]), [(Reason::Unfinished, vec![1])]);
    assert_eq!(causes(&[In(2), In(2)]), [(Reason::AllJoined, vec![0, 1])]);
}

#[test]
fn waiting_for_a_rank_at_work_is_no_hang() {
    for (last, kind) in [(Works, Kind::Straggler), (Sleeps, Kind::Hang)] {
        let stuck = standstill(&[In(2), Receives(None), last]);
        let [cause] = &stuck.root_causes()[..] else { panic!() };
        let finding = stuck.finding(cause, &Job::default());
        assert_eq!((finding.kind, finding.ranks), (kind, vec![2]));
    }
}

#[test]
fn a_long_ring_is_one_deadlock() {
    let ring: Vec<Place> = (0..16_384).map(|rank| Receives(Some((rank + 1) % 16_384))).collect();
    assert_eq!(causes(&ring), [(Reason::Deadlock, (0..16_384).collect())]);
}
