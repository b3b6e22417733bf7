//! What each rank has said of the recent instants, and who held a rank up at one of them.

use std::collections::{BTreeMap, HashMap};

use collscope_watch::calls::{Class, Form, Operation};
use collscope_watch::events::{Channel, Event, Grid, Instants, Need, Ticket, What};

use super::catalog::Catalog;
use super::clocks::TOLERANCE;
use super::process::Process;
use crate::model::Lateness;
use crate::units::Rank;

/// A time of one rank with instants in it. Times are by the job's clock, and kinds are the catalog's.
pub struct Stretch {
    pub instants: Instants,
    pub until: u64,
    pub doing: Doing,
}

/// Whether a rank was in a call.
pub enum Doing {
    Outside {
        after: Option<usize>,
        before: Option<usize>,
    },
    /// Each need has the kind of the call that began it.
    Inside {
        kind: usize,
        took: u64,
        needs: Vec<(Need, Option<usize>)>,
    },
}

/// A channel's first use after some instants.
struct FirstUse {
    instants: Instants,
    ticket: Ticket,
    at: u64,
}

/// One rank's, by their last instants.
#[derive(Default)]
pub struct Trail {
    pub stretches: BTreeMap<u64, Stretch>,
    first_uses: BTreeMap<(u32, u64), FirstUse>,
}

/// The rank at the end of a chain of waits, and the last link of that chain.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cause {
    pub rank: Rank,
    pub after: Option<usize>,
    pub before: Option<usize>,
    pub waits_in: Option<usize>,
    pub lateness: Lateness,
}

/// Why a rank was in a call at an instant.
#[derive(Clone, Copy)]
pub enum Reason {
    Waiting(Cause),
    /// All that it needed had begun, or was itself held up only by a transfer.
    Transfer,
    /// It polled, and nobody else held it up, so it did the program's work between its polls.
    Working,
    Unknown,
}

/// Follows chains of waits. It remembers its answers, so it is good only while the trails stay as they are.
pub struct Follower<'a> {
    trails: &'a HashMap<Rank, Trail>,
    catalog: &'a Catalog,
    reasons: HashMap<(Rank, u64), Reason>,
    /// By a collective's channel, its number and an instant: when each member that had yet to join began its next one.
    absent: HashMap<(u32, u32, u64), Vec<(u64, Rank)>>,
}

impl Trail {
    /// Returns the stretch that the event adds, if it adds one.
    pub fn add(&mut self, Event { instants, what }: Event, process: &Process, grid: Grid) -> Option<&Stretch> {
        let time = |offset: u64| (instants.last * grid.period).saturating_add(offset);
        let (until, doing) = match what {
            What::Outside { after, before, until } => {
                (until, Doing::Outside { after: process.kind_of(after), before: process.kind_of(before) })
            }
            What::Inside { row, took, until } => {
                (until, Doing::Inside { kind: process.kind_of(row)?, took, needs: Vec::new() })
            }
            What::Needed(need) => {
                if let Doing::Inside { needs, .. } = &mut self.stretches.get_mut(&instants.last)?.doing {
                    needs.push((need, process.kind_of(need.row)));
                }
                return None;
            }
            What::Began { ticket, at } => {
                self.first_uses.insert((ticket.channel, instants.last), FirstUse { instants, ticket, at: time(at) });
                return None;
            }
        };
        self.stretches.insert(instants.last, Stretch { instants, until: time(until), doing });
        self.stretches.get(&instants.last)
    }

    pub fn retain(&mut self, is_kept: impl Fn(Instants) -> bool) {
        self.stretches.retain(|_, stretch| is_kept(stretch.instants));
        self.first_uses.retain(|_, first_use| is_kept(first_use.instants));
    }

    fn at(&self, instant: u64) -> Option<&Stretch> {
        Some(self.stretches.range(instant..).next()?.1).filter(|stretch| stretch.instants.first <= instant)
    }

    /// When it next used the channel, if at this instant it had yet to begin the given number.
    fn begins_later(&self, channel: u32, number: u32, instant: u64) -> Option<u64> {
        let (_, next) = self.first_uses.range((channel, instant)..=(channel, u64::MAX)).next()?;
        (next.instants.first <= instant && !next.ticket.is_at_least(number.wrapping_add(1))).then_some(next.at)
    }
}

impl<'a> Follower<'a> {
    pub fn new(trails: &'a HashMap<Rank, Trail>, catalog: &'a Catalog) -> Self {
        Self { trails, catalog, reasons: HashMap::new(), absent: HashMap::new() }
    }

    fn stretch(&self, rank: Rank, instant: u64) -> Option<&'a Stretch> {
        self.trails.get(&rank)?.at(instant)
    }

    fn is_poll(&self, kind: usize) -> bool {
        self.catalog.kinds[kind].0.key.operation.is_poll()
    }

    /// The rank must have been in a call.
    pub fn reason(&mut self, first: Rank, instant: u64) -> Reason {
        // Each waiter so far, with its kind of call and what the next one was late with.
        let (mut chain, mut rank): (Vec<(Rank, usize, Lateness)>, _) = (Vec::new(), first);
        let cause = |chain: &[(Rank, usize, Lateness)], rank, after, before| {
            let &(_, kind, lateness) = chain.last()?;
            Some(Reason::Waiting(Cause { rank, after, before, waits_in: Some(kind), lateness }))
        };
        let reason = loop {
            let Some(stretch) = self.stretch(rank, instant) else { break Reason::Unknown };
            let (kind, took, needs) = match &stretch.doing {
                &Doing::Outside { after, before } => {
                    break cause(&chain, rank, after, before).unwrap_or(Reason::Unknown);
                }
                Doing::Inside { kind, took, needs } => (*kind, *took, needs),
            };
            // While a chain is followed, its ranks are marked as working. To meet one again is to have gone round.
            let own = match self.reasons.get(&(rank, instant)) {
                Some(Reason::Working) if !self.is_poll(kind) => Reason::Unknown,
                Some(Reason::Working) if chain.iter().any(|&(waiter, ..)| waiter == rank) => {
                    chain.retain(|&(waiter, kind, _)| !self.is_poll(kind) && waiter != rank);
                    Reason::Working
                }
                Some(&known) => known,
                None => match self.holder(rank, instant, (stretch.until, took), kind, needs) {
                    Ok((holder, lateness)) => {
                        self.reasons.insert((rank, instant), Reason::Working);
                        chain.push((rank, kind, lateness));
                        rank = holder;
                        continue;
                    }
                    Err(reason) => *self.reasons.entry((rank, instant)).or_insert(reason),
                },
            };
            break if matches!(own, Reason::Working) {
                cause(&chain, rank, Some(kind), Some(kind)).unwrap_or(own)
            } else {
                own
            };
        };
        self.reasons.extend(chain.into_iter().map(|(waiter, ..)| ((waiter, instant), reason)));
        self.reasons.get(&(first, instant)).copied().unwrap_or(reason)
    }

    /// The rank that this one needed and that came last, or else why it needed nobody.
    fn holder(
        &mut self,
        rank: Rank,
        instant: u64,
        (ended, took): (u64, u64),
        kind: usize,
        needs: &[(Need, Option<usize>)],
    ) -> Result<(Rank, Lateness), Reason> {
        if needs.is_empty() {
            let key = self.catalog.kinds[kind].0.key;
            let only_starts = matches!(key.operation, Operation::Start | Operation::Startall | Operation::Mrecv)
                || (key.form != Form::Blocking && key.operation.class() == Class::PointToPoint)
                || (Operation::WinFlush..=Operation::WinUnlock).contains(&key.operation);
            return Err(if key.operation.is_poll() {
                Reason::Working
            } else if only_starts {
                Reason::Transfer
            } else {
                Reason::Unknown
            });
        }
        let (mut latest, mut is_all_known) = (None, true);
        for &(need, began_by) in needs {
            let late = match Channel::unpack(need.ticket.channel).and_then(|channel| channel.other_end(rank as u32)) {
                // A small send is buffered, and is over whether or not its receiver has come.
                Some((_, Channel::Receive { .. })) if !need.needs_receiver && needs.len() > 1 => None,
                Some((peer, channel)) => {
                    is_all_known &= self.trails.contains_key(&(peer as Rank));
                    let lateness =
                        if matches!(channel, Channel::Send { .. }) { Lateness::Send } else { Lateness::Receive };
                    let at = self.late_peer(peer as Rank, channel, need, instant, (ended, took));
                    at.map(|at| (at, peer as Rank, lateness))
                }
                None => self.late_member(need, began_by, instant, ended),
            };
            // A late sender explains the wait better than a late receiver, whose message may not have needed it.
            latest = latest.max(late.map(|(at, peer, lateness)| (lateness != Lateness::Receive, at, peer, lateness)));
        }
        let found = latest.filter(|&(_, _, peer, _)| peer != rank).map(|(_, _, peer, lateness)| (peer, lateness));
        found.ok_or(if is_all_known { Reason::Transfer } else { Reason::Unknown })
    }

    fn late_peer(
        &self,
        peer: Rank,
        channel: Channel,
        need: Need,
        instant: u64,
        (ended, took): (u64, u64),
    ) -> Option<u64> {
        let trail = self.trails.get(&peer)?;
        let begun_later =
            trail.begins_later(channel.pack(), need.ticket.number, instant).filter(|&at| at <= ended + TOLERANCE);
        // Most MPIs move a large message only while both ranks are in a call. The wait then ends as the peer comes back.
        let came_back = || {
            let Stretch { until, doing: Doing::Outside { .. }, .. } = trail.at(instant)? else { return None };
            (ended.checked_sub(*until)? < took / 8).then_some(*until)
        };
        begun_later.or_else(came_back)
    }

    fn late_member(
        &mut self,
        need: Need,
        kind: Option<usize>,
        instant: u64,
        ended: u64,
    ) -> Option<(u64, Rank, Lateness)> {
        let (Ticket { channel, number }, trails) = (need.ticket, self.trails);
        let begins_later = |rank: Rank| Some((trails.get(&rank)?.begins_later(channel, number, instant)?, rank));
        if let Some((at, source)) = usize::try_from(need.detail).ok().and_then(begins_later) {
            return Some((at, source, Lateness::Send));
        }
        let members = &self.catalog.groups[self.catalog.kinds[kind?].0.group?].members;
        let absent = self.absent.entry((channel, number, instant)).or_insert_with(|| {
            let mut absent: Vec<(u64, Rank)> = members.iter().copied().filter_map(begins_later).collect();
            absent.sort_unstable();
            absent
        });
        // A member that came after the call had ended was not needed for it.
        let &(at, rank) = absent[..absent.partition_point(|&(at, _)| at <= ended + TOLERANCE)].last()?;
        Some((at, rank, Lateness::Collective))
    }
}
