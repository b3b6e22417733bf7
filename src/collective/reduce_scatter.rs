//! Each rank ends with its own block of the reduction. The size is one rank's whole input.

use super::{Rules, Seat, Source, remote_share};

pub const RULES: Rules = Rules {
    split: true,
    rooted: false,
    reduces: true,
    bus_factor: remote_share,
    input: Seat::all_blocks,
    output_start: |seat| seat.own_block().start,
    output: |seat| vec![Source::Reduction { offset: seat.own_block().start }],
};
