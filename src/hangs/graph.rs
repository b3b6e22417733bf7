//! The wait-for graph. Its nodes are the blocked calls, and each points to the ranks that it needs.

use std::collections::{BTreeMap, BTreeSet};

use super::{Awaited, Reason, RootCause, Standstill};
use crate::units::Rank;

/// The ranks that await the same thing.
struct BlockedCall {
    waiters: Vec<Rank>,
    needs: Vec<Rank>,
    /// What is wrong, if the trail ends here.
    reason: Reason,
}

struct Graph<'a> {
    standstill: &'a Standstill,
    calls: BTreeMap<Awaited, BlockedCall>,
    needed_by: BTreeMap<Rank, Vec<Awaited>>,
    explained: BTreeSet<Awaited>,
}

impl Standstill {
    /// Those that block most ranks come first.
    pub fn root_causes(&self) -> Vec<RootCause> {
        let mut graph = Graph::of(self);
        let mut causes = graph.ranks_that_hold_up();
        causes.extend(graph.calls_that_need_nobody());
        while let Some(cause) = graph.deadlock() {
            causes.push(cause);
        }
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.blocked.len()));
        causes
    }

    fn needs(&self, awaited: Awaited) -> (Vec<Rank>, Reason) {
        match awaited {
            Awaited::Collective { communicator, number } => self.needs_of_collective(communicator, number),
            Awaited::Peer(peer) => (vec![peer], Reason::HoldUp),
            Awaited::Delivery => (Vec::new(), Reason::Undelivered),
            Awaited::AnyPeer => {
                let free: Vec<Rank> = self.ranks.keys().copied().filter(|&rank| self.wait_of(rank).is_none()).collect();
                // One rank that can still send is enough.
                let working: Vec<Rank> = free.iter().copied().filter(|&rank| self.is_working(rank)).collect();
                match (working.is_empty(), free.is_empty()) {
                    (false, _) => (working, Reason::HoldUp),
                    (true, false) => (free, Reason::HoldUp),
                    (true, true) => (Vec::new(), Reason::Deadlock),
                }
            }
        }
    }

    fn needs_of_collective(&self, id: u64, number: u64) -> (Vec<Rank>, Reason) {
        let communicator = &self.communicators[&id];
        let (mut absent, mut unheard, mut not_waiting, mut has_any_left) = (Vec::new(), Vec::new(), Vec::new(), false);
        for (&rank, &joined) in &communicator.joined {
            let waits_in = self.wait_of(rank).and_then(|wait| match wait.awaited {
                Awaited::Collective { communicator, number } if communicator == id => Some(number),
                _ => None,
            });
            match joined {
                _ if waits_in >= Some(number) => has_any_left |= waits_in > Some(number),
                None => unheard.push(rank),
                Some(joined) if joined < number => absent.push(rank),
                Some(_) => not_waiting.push(rank),
            }
        }
        if !absent.is_empty() {
            (absent, Reason::NeverJoined)
        } else if !unheard.is_empty() {
            (unheard, Reason::HoldUp)
        } else if communicator.has_unknown_members {
            (Vec::new(), Reason::UnknownMembers)
        } else if has_any_left {
            (Vec::new(), Reason::Unfinished)
        } else if not_waiting.is_empty() {
            (Vec::new(), Reason::AllJoined)
        } else {
            (not_waiting, Reason::HoldUp)
        }
    }
}

impl<'a> Graph<'a> {
    fn of(standstill: &'a Standstill) -> Self {
        let mut waiters: BTreeMap<Awaited, Vec<Rank>> = BTreeMap::new();
        for &rank in standstill.ranks.keys() {
            if let Some(wait) = standstill.wait_of(rank) {
                waiters.entry(wait.awaited).or_default().push(rank);
            }
        }
        let mut graph =
            Self { standstill, calls: BTreeMap::new(), needed_by: BTreeMap::new(), explained: BTreeSet::new() };
        for (awaited, waiters) in waiters {
            let (needs, reason) = standstill.needs(awaited);
            for &rank in &needs {
                graph.needed_by.entry(rank).or_default().push(awaited);
            }
            graph.calls.insert(awaited, BlockedCall { waiters, needs, reason });
        }
        graph
    }

    /// Makes a cause of the culprits, and marks the calls behind them as explained.
    fn cause(&mut self, reason: Reason, culprits: Vec<Rank>, first: Awaited) -> RootCause {
        let mut calls: Vec<Awaited> =
            culprits.iter().filter_map(|rank| self.needed_by.get(rank)).flatten().copied().chain([first]).collect();
        let (mut seen, mut blocked) = (BTreeSet::new(), BTreeSet::new());
        while let Some(awaited) = calls.pop() {
            if seen.insert(awaited) {
                let waiters = &self.calls[&awaited].waiters;
                blocked.extend(waiters);
                calls.extend(waiters.iter().filter_map(|rank| self.needed_by.get(rank)).flatten());
            }
        }
        self.explained.extend(seen);
        RootCause { reason, culprits, waiters: self.calls[&first].waiters.clone(), blocked: Vec::from_iter(blocked) }
    }

    /// Ranks that are needed and wait for nobody. Those that one call needs are one cause.
    fn ranks_that_hold_up(&mut self) -> Vec<RootCause> {
        let mut calls: Vec<Awaited> = self.calls.keys().copied().collect();
        calls.sort_by_key(|awaited| std::cmp::Reverse(self.calls[awaited].waiters.len()));
        let (mut named, mut causes) = (BTreeSet::new(), Vec::new());
        for awaited in calls {
            let call = &self.calls[&awaited];
            let mut culprits = call.needs.clone();
            culprits.retain(|&rank| self.standstill.wait_of(rank).is_none() && named.insert(rank));
            if !culprits.is_empty() {
                causes.push(self.cause(call.reason, culprits, awaited));
            }
        }
        causes
    }

    fn calls_that_need_nobody(&mut self) -> Vec<RootCause> {
        let ends: Vec<Awaited> =
            self.calls.iter().filter(|(_, call)| call.needs.is_empty()).map(|(&awaited, _)| awaited).collect();
        let cause = |awaited| {
            let call = &self.calls[&awaited];
            let culprits = match call.reason {
                Reason::UnknownMembers => Vec::new(),
                Reason::Deadlock => self.odd_ones(&call.waiters),
                _ => call.waiters.clone(),
            };
            self.cause(call.reason, culprits, awaited)
        };
        ends.into_iter().map(cause).collect()
    }

    /// Those that are not in the same call as most, or else all.
    fn odd_ones(&self, ranks: &[Rank]) -> Vec<Rank> {
        let call_of = |rank: &Rank| self.standstill.wait_of(*rank).map(|wait| &wait.call);
        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        ranks.iter().for_each(|rank| *counts.entry(call_of(rank)).or_default() += 1);
        let usual = counts.iter().find(|&(_, &count)| 2 * count > ranks.len() && count < ranks.len());
        ranks.iter().copied().filter(|rank| usual.is_none_or(|(&call, _)| call_of(rank) != call)).collect()
    }

    /// A call that is still unexplained needs only ranks in other such calls, so following them ends in a cycle.
    fn deadlock(&mut self) -> Option<RootCause> {
        let mut awaited = *self.calls.keys().find(|awaited| !self.explained.contains(awaited))?;
        let (mut trail, mut places) = (Vec::new(), BTreeMap::new());
        while !places.contains_key(&awaited) {
            places.insert(awaited, trail.len());
            let next = self.calls[&awaited].needs[0];
            trail.push(next);
            awaited = self.standstill.wait_of(next)?.awaited;
        }
        let mut culprits = trail.split_off(places[&awaited]);
        culprits.sort_unstable();
        // Where most members are in a collective, those that are not have taken the wrong turn.
        let is_of_most = |awaited: &Awaited| {
            matches!(awaited, Awaited::Collective { .. })
                && self.calls[awaited].waiters.len() > self.calls[awaited].needs.len()
        };
        let awaited_by = |rank: &Rank| self.standstill.wait_of(*rank).map(|wait| wait.awaited);
        if let Some(usual) = culprits.iter().filter_map(awaited_by).find(is_of_most) {
            culprits.retain(|rank| awaited_by(rank) != Some(usual));
            awaited = usual;
        }
        Some(self.cause(Reason::Deadlock, culprits, awaited))
    }
}
