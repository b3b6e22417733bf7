//! Each rank sends a different block to every rank. The size is one rank's whole send buffer.

use super::{Rules, Seat, remote_share};

pub const RULES: Rules = Rules {
    split: true,
    rooted: false,
    reduces: false,
    bus_factor: remote_share,
    input: Seat::all_blocks,
    output_start: |_| 0,
    output: |seat| seat.block_of_every_rank(seat.own_block().start),
};
