//! Each rank sends one message to the next rank and receives one from the previous.

use super::{Rules, Source};

pub const RULES: Rules = Rules {
    split: false,
    rooted: false,
    reduces: false,
    bus_factor: |_| 1.0,
    input: |seat| 0..seat.count,
    output_start: |_| 0,
    output: |seat| vec![Source::Copy { rank: (seat.rank + seat.ranks - 1) % seat.ranks, offset: 0 }],
};
