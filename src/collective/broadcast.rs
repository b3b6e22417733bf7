//! The root's message reaches every other rank.

use super::{Rules, Source};

pub const RULES: Rules = Rules {
    split: false,
    rooted: true,
    reduces: false,
    bus_factor: |_| 1.0,
    input: |seat| if seat.is_root() { 0..seat.count } else { 0..0 },
    output_start: |_| 0,
    output: |seat| if seat.is_root() { vec![] } else { vec![Source::Copy { rank: seat.root, offset: 0 }] },
};
