//! Who a stuck job waits for. A benchmark, a watched job and flight-recorder dumps each say where their ranks stand,
//! and this follows the waits to their root.

mod graph;
mod stacks;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::BTreeMap;

pub use stacks::{fold, merge};
pub use wording::mismatch;

use crate::units::{Nanos, Rank};

/// Where a job's ranks stand at one moment.
#[derive(Default)]
pub struct Standstill {
    /// A rank of which nothing is known is left out.
    pub ranks: BTreeMap<Rank, RankState>,
    /// By any id that tells them apart. Only those in which a rank waits are needed.
    pub communicators: BTreeMap<u64, Communicator>,
}

/// Where one rank stands.
pub struct RankState {
    pub activity: Activity,
    /// Such as `computing, after MPI_Barrier at main (a.c:7)`.
    pub doing: String,
    /// Where that is in the program, the cause first.
    pub sites: Vec<String>,
}

/// Whether a rank can get on by itself.
pub enum Activity {
    Waiting(Wait),
    /// It computes or makes calls, so it may yet come.
    Working,
    /// It sleeps, has been stopped, has ended or has fallen silent.
    Stuck,
}

/// The call that a rank cannot leave.
pub struct Wait {
    pub awaited: Awaited,
    /// Such as `MPI_Recv of 8 B from rank 1 at main (a.c:9)`.
    pub call: String,
    pub lasted: Option<Nanos>,
}

/// What ends a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    /// A communicator's collectives are counted from 1.
    Collective {
        communicator: u64,
        number: u64,
    },
    Peer(Rank),
    /// A message from a wildcard, or from a peer that is not known.
    AnyPeer,
    /// A message whose two ends have both been posted.
    Delivery,
}

/// How far the members of one communicator have come.
pub struct Communicator {
    /// Such as `process group 1 (tp)`. Without one, the calls' numbers are not shown.
    pub name: Option<String>,
    /// The number of the latest collective that each member has joined, where that is known.
    pub joined: BTreeMap<Rank, Option<u64>>,
    /// Whether it has members whose ranks are not known.
    pub has_unknown_members: bool,
}

/// One reason why ranks wait.
pub struct RootCause {
    pub reason: Reason,
    /// The ranks to look at.
    pub culprits: Vec<Rank>,
    /// The ranks in the call that the culprits hold up first. It is never empty.
    pub waiters: Vec<Rank>,
    /// Every rank that waits because of this, through any chain.
    pub blocked: Vec<Rank>,
}

/// How the culprits hold the others up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NeverJoined,
    /// They wait for nobody, and have not done their part of a call.
    HoldUp,
    /// They are still in a collective that other members have left.
    Unfinished,
    /// All members are in the same collective.
    AllJoined,
    UnknownMembers,
    /// Their messages have been sent, and do not arrive.
    Undelivered,
    /// Each waits for another of them.
    Deadlock,
}

impl Standstill {
    pub fn wait_of(&self, rank: Rank) -> Option<&Wait> {
        match &self.ranks.get(&rank)?.activity {
            Activity::Waiting(wait) => Some(wait),
            Activity::Working | Activity::Stuck => None,
        }
    }

    pub fn is_working(&self, rank: Rank) -> bool {
        self.ranks.get(&rank).is_some_and(|state| matches!(state.activity, Activity::Working))
    }
}
