//! What each rank was doing at instants that all ranks share. From that the reader works out who waited for whom.
//!
//! Ranks number their messages and collectives. A rank that is in a call at an instant says which numbers it needed, and
//! each channel's first use after an instant says its number. If that is no higher, the peer had yet to begin.

/// The tags and communicators of one pair of ranks are spread over this many counters.
pub const LANES: usize = 16;
/// In place of a row, before a rank's first call.
pub const NO_ROW: u16 = u16::MAX;

/// A hash that is the same on every rank.
#[inline]
pub fn mix(one: u64, other: u64) -> u64 {
    let product = u128::from(one ^ 0x243f_6a88_85a3_08d3) * u128::from(other ^ 0x9e37_79b9_7f4a_7c15);
    product as u64 ^ (product >> 64) as u64
}

/// A job's instants: one in each period of the wall clock, at a random place, so that no loop keeps step with them.
#[derive(Clone, Copy)]
pub struct Grid {
    pub period: u64,
}

/// Instants in a row, by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instants {
    pub first: u64,
    pub last: u64,
}

/// What a rank numbers. Peers are ranks of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Send {
        peer: u32,
        lane: u8,
    },
    Receive {
        peer: u32,
        lane: u8,
    },
    /// With some bits of the communicator's id.
    Collective(u32),
}

/// One message or collective of one rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    /// A packed `Channel`, or 0 where that is not known.
    pub channel: u32,
    /// It counts from 1, and wraps.
    pub number: u32,
}

/// Something that must finish before a call can.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Need {
    pub ticket: Ticket,
    /// Of the call that began it.
    pub row: u16,
    /// A message's tag, or the rank that a collective's data comes from. It is negative for any, and for none.
    pub detail: i32,
    /// A send that is too large to be buffered, or synchronous, and so waits for its receiver.
    pub needs_receiver: bool,
    /// A receive from any source or with any tag. It gets its number as it finishes.
    pub is_wildcard: bool,
}

/// What a rank says of some instants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub instants: Instants,
    pub what: What,
}

/// Times are from the start of the last instant's period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum What {
    /// It was between the calls of these rows.
    Outside { after: u16, before: u16, until: u64 },
    /// It was in a call of this row, or in a loop of polls.
    Inside { row: u16, took: u64, until: u64 },
    /// One for each thing that the call at the same instants finished.
    Needed(Need),
    /// This was the channel's first use after them.
    Began { ticket: Ticket, at: u64 },
}

impl Grid {
    /// All ranks together have at most 5,000 instants a second.
    pub fn of(ranks: usize) -> Self {
        Self { period: (200_000 * ranks as u64).max(2_000_000) }
    }

    pub fn time_of(self, instant: u64) -> u64 {
        instant * self.period + mix(instant, 1) % self.period
    }

    /// The last instant up to this time.
    pub fn latest(self, time: u64) -> u64 {
        let instant = time / self.period;
        instant - u64::from(self.time_of(instant) > time)
    }
}

impl Instants {
    /// Those whose numbers the stride divides. Keeping only these thins all ranks' instants alike.
    pub fn every(self, stride: u64) -> impl Iterator<Item = u64> {
        (self.first.next_multiple_of(stride)..=self.last).step_by(stride as usize)
    }

    pub fn has_one_in(self, stride: u64) -> bool {
        self.first.next_multiple_of(stride) <= self.last
    }
}

impl Channel {
    #[inline]
    pub fn pack(self) -> u32 {
        match self {
            Self::Send { peer, lane } => 1 << 30 | peer << 4 | u32::from(lane),
            Self::Receive { peer, lane } => 2 << 30 | peer << 4 | u32::from(lane),
            Self::Collective(id) => 3 << 30 | id,
        }
    }

    pub fn of_communicator(id: u64) -> Self {
        Self::Collective((id >> 34) as u32)
    }

    #[inline]
    pub fn unpack(word: u32) -> Option<Self> {
        let (peer, lane) = (word << 2 >> 6, word as u8 & 15);
        match word >> 30 {
            0 => None,
            1 => Some(Self::Send { peer, lane }),
            2 => Some(Self::Receive { peer, lane }),
            _ => Some(Self::Collective(word << 2 >> 2)),
        }
    }

    /// For a channel of messages of `rank`: the peer, and the channel as the peer knows it.
    pub fn other_end(self, rank: u32) -> Option<(u32, Self)> {
        match self {
            Self::Send { peer, lane } => Some((peer, Self::Receive { peer: rank, lane })),
            Self::Receive { peer, lane } => Some((peer, Self::Send { peer: rank, lane })),
            Self::Collective(_) => None,
        }
    }
}

impl Ticket {
    /// Whether this one's number is the given one, or later.
    pub fn is_at_least(self, number: u32) -> bool {
        self.number.wrapping_sub(number) as i32 >= 0
    }

    #[inline]
    fn pack(self) -> u64 {
        u64::from(self.channel) << 32 | u64::from(self.number)
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        Self { channel: (word >> 32) as u32, number: word as u32 }
    }
}

impl Need {
    #[inline]
    pub fn pack(self) -> [u64; 2] {
        let flags = u64::from(self.needs_receiver) | u64::from(self.is_wildcard) << 1;
        [self.ticket.pack(), u64::from(self.detail.wrapping_add(1) as u32) << 18 | u64::from(self.row) << 2 | flags]
    }

    #[inline]
    pub fn unpack([ticket, rest]: [u64; 2]) -> Self {
        Self {
            ticket: Ticket::unpack(ticket),
            row: (rest >> 2) as u16,
            detail: ((rest >> 18) as i32).wrapping_sub(1),
            needs_receiver: rest & 1 != 0,
            is_wildcard: rest & 2 != 0,
        }
    }
}

impl Event {
    /// Small numbers stay small, since the host's file stores them in as few bytes as they need.
    pub fn pack(self) -> [u64; 4] {
        let (kind, rows, [one, other]) = match self.what {
            What::Outside { after, before, until } => (0, 0, [u64::from(after) << 16 | u64::from(before), until]),
            What::Inside { row, took, until } => (1, row, [took, until]),
            What::Needed(need) => (2, 0, need.pack()),
            What::Began { ticket, at } => (3, 0, [ticket.pack(), at]),
        };
        let Instants { first, last } = self.instants;
        [last << 2 | kind, (last - first) << 16 | u64::from(rows), one, other]
    }

    pub fn unpack([head, count, one, other]: [u64; 4]) -> Self {
        let what = match head & 3 {
            0 => What::Outside { after: (one >> 16) as u16, before: one as u16, until: other },
            1 => What::Inside { row: count as u16, took: one, until: other },
            2 => What::Needed(Need::unpack([one, other])),
            _ => What::Began { ticket: Ticket::unpack(one), at: other },
        };
        Self { instants: Instants { first: (head >> 2).saturating_sub(count >> 16), last: head >> 2 }, what }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_and_channels_come_back_as_they_were() {
        let channel = Channel::Receive { peer: (1 << 20) - 1, lane: 15 };
        assert_eq!(Channel::unpack(channel.pack()), Some(channel));
        let ticket = Ticket { channel: channel.pack(), number: u32::MAX };
        for what in [
            What::Outside { after: NO_ROW, before: 3, until: 1 << 40 },
            What::Inside { row: 9, took: 5, until: 6 },
            What::Needed(Need { ticket, row: 7, detail: -2, needs_receiver: true, is_wildcard: false }),
            What::Began { ticket, at: 8 },
        ] {
            let event = Event { instants: Instants { first: 1 << 39, last: 1 << 40 }, what };
            assert_eq!(Event::unpack(event.pack()), event);
        }
        assert!(Ticket { channel: 1, number: 2 }.is_at_least(u32::MAX));
    }
}
