//! Each rank ends with its own block of the root's input. The size is the root's total.

use super::{Rules, Source, remote_share};

pub const RULES: Rules = Rules {
    split: true,
    rooted: true,
    reduces: false,
    bus_factor: remote_share,
    input: |seat| if seat.is_root() { seat.all_blocks() } else { 0..0 },
    output_start: |seat| seat.own_block().start,
    output: |seat| vec![Source::Copy { rank: seat.root, offset: seat.own_block().start }],
};
