//! Numbers the messages to and from each rank, and remembers what requests stand for.
//!
//! MPI delivers the messages of one sender, communicator and tag in order. So a rank's n-th receive on a lane gets the n-th
//! send on it. A receive is numbered as it is posted, and a wildcard once its status says what it got.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicUsize};

use super::communicators::Communicator;
use super::instants::Timeline;
use crate::events::{Channel, LANES, Need, Ticket, mix};
use crate::segment::{Call, JOB, Lane, Peer, Pending};
use crate::writer::{Writer, lock};

const MAX_PERSISTENT: usize = 1 << 16;

/// A send or a receive that has no number yet, and where it is counted.
#[derive(Clone, Copy, Default)]
pub struct Route {
    pub need: Need,
    /// `None` for a wildcard too.
    counters: Option<(&'static Peer, &'static Lane)>,
}

/// A persistent send or receive.
#[derive(Clone, Copy)]
pub struct Message {
    pub route: Route,
    pub communicator: usize,
}

/// All of one process's.
pub struct Messages {
    writer: &'static Writer,
    /// By rank: its index among the segment's peers, from 1.
    peers: Vec<AtomicU16>,
    /// The requests of wildcards that have not finished.
    wildcards: AtomicUsize,
    persistent: Mutex<HashMap<usize, (Message, Call)>>,
    /// Threads could otherwise choose one place for two requests.
    placing: Mutex<()>,
}

/// `None` for a peer that is no rank of the job.
#[inline]
pub fn channel(communicator: &Communicator, is_send: bool, place: c_int, tag: c_int) -> Option<Channel> {
    let (peer, lane) = (
        communicator.rank_in_job(place)?,
        (mix(communicator.sequence.id(), u64::from(tag as u32)) % LANES as u64) as u8,
    );
    Some(if is_send { Channel::Send { peer, lane } } else { Channel::Receive { peer, lane } })
}

impl Route {
    /// For a probe, which takes no message: the one that the next receive would get.
    pub fn next(&self) -> Need {
        let number = self.counters.map_or(0, |(_, lane)| lane.count.load(Relaxed).wrapping_add(1));
        Need { ticket: Ticket { number, ..self.need.ticket }, ..self.need }
    }
}

impl Messages {
    pub fn new(writer: &'static Writer) -> Self {
        Self {
            writer,
            peers: (0..writer.segment.ranks.load(Relaxed)).map(|_| AtomicU16::new(0)).collect(),
            wildcards: AtomicUsize::new(0),
            persistent: Mutex::default(),
            placing: Mutex::default(),
        }
    }

    #[inline]
    fn peer(&self, rank: u32) -> Option<&'static Peer> {
        let known = self.peers.get(rank as usize)?;
        if known.load(Relaxed) == 0 {
            known.store(self.writer.peer_index(JOB, rank)? as u16 + 1, Relaxed);
        }
        self.writer.segment.peers.get(usize::from(known.load(Relaxed)) - 1)
    }

    #[inline]
    fn lane(&self, ticket: Ticket) -> Option<(u32, &'static Peer, &'static Lane)> {
        let (rank, lane, is_send) = match Channel::unpack(ticket.channel)? {
            Channel::Send { peer, lane } => (peer, lane, true),
            Channel::Receive { peer, lane } => (peer, lane, false),
            Channel::Collective(_) => return None,
        };
        let peer = self.peer(rank)?;
        Some((rank, peer, &(if is_send { &peer.sends } else { &peer.receives })[usize::from(lane) % LANES]))
    }

    pub fn route(&self, mut need: Need) -> Route {
        let found = self.lane(need.ticket).filter(|_| !need.is_wildcard);
        match found {
            Some((rank, ..)) => self.writer.note_peer(need.row, rank),
            None if need.is_wildcard => {}
            None => need.ticket = Ticket::default(),
        }
        Route { need, counters: found.map(|(_, peer, lane)| (peer, lane)) }
    }

    /// Gives it the next number of its channel. A wildcard has to wait for that.
    #[inline(always)]
    pub fn begin(&self, &Route { mut need, counters }: &Route, timeline: &Timeline, now: u64) -> Need {
        if let Some((_, lane)) = counters {
            need.ticket.number = self.writer.advance(lane, 1);
            timeline.begin(lane, need.ticket, now);
        }
        need
    }

    /// Adds a send that MPI has accepted to the traffic.
    #[inline(always)]
    pub fn count(&self, route: &Route, bytes: u64) {
        if let Some((peer, _)) =
            route.counters.filter(|_| matches!(Channel::unpack(route.need.ticket.channel), Some(Channel::Send { .. })))
        {
            self.writer.count_message(peer, bytes);
        }
    }

    /// Takes the number back from one that was refused or cancelled.
    pub fn withdraw(&self, need: Need) {
        if let Some((.., lane)) = self.lane(need.ticket).filter(|_| !need.is_wildcard) {
            self.writer.advance(lane, -1);
        }
    }

    #[inline]
    pub fn has_wildcards(&self) -> bool {
        self.wildcards.load(Relaxed) > 0
    }

    #[inline(always)]
    pub fn remember(&self, handle: usize, need: Need, communicator: usize) {
        let _placing = self.writer.is_threaded().then(|| lock(&self.placing));
        let places = self.writer.segment.places_of_request(handle as u64);
        let own = places.iter().find(|place| [handle as u64, 0].contains(&place.handle.load(Relaxed)));
        // Losing a wildcard would lose its number, and every later one would be wrong.
        let spare = || {
            places.iter().cycle().skip(need.ticket.number as usize % 4).take(4).find(|place| !place.need().is_wildcard)
        };
        let Some(place) = own.or_else(spare) else { return };
        self.settle(place, need);
        place.handle.store(handle as u64, Relaxed);
        place.communicator.store(communicator as u64, Relaxed);
    }

    /// Changes what a request stands for.
    #[inline]
    pub fn settle(&self, request: &Pending, need: Need) {
        match (request.need().is_wildcard, need.is_wildcard) {
            (false, true) => _ = self.wildcards.fetch_add(1, Relaxed),
            (true, false) => _ = self.wildcards.fetch_sub(1, Relaxed),
            _ => {}
        }
        request.set(need);
    }

    /// A cancelled receive is taken to have got nothing. MPI cancels no send.
    pub fn cancel(&self, handle: usize) {
        let Some(request) = self.writer.segment.request(handle as u64) else { return };
        if !matches!(Channel::unpack(request.need().ticket.channel), Some(Channel::Send { .. })) {
            self.withdraw(request.need());
            self.settle(request, Need::default());
        }
    }

    pub fn add_persistent(&self, handle: usize, message: Message, call: Call) {
        let mut all = lock(&self.persistent);
        if all.len() < MAX_PERSISTENT {
            _ = all.insert(handle, (message, call))
        } else {
            self.writer.note_dropped_detail()
        }
    }

    pub fn persistent(&self, handle: usize) -> Option<(Message, Call)> {
        lock(&self.persistent).get(&handle).copied()
    }

    pub fn free(&self, handle: usize) {
        lock(&self.persistent).remove(&handle);
        self.writer.segment.request(handle as u64).inspect(|request| self.settle(request, Need::default()));
    }
}
