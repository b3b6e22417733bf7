//! The root ends with the reduction of all vectors.

use super::{Rules, Source};

pub const RULES: Rules = Rules {
    split: false,
    rooted: true,
    reduces: true,
    bus_factor: |_| 1.0,
    input: |seat| 0..seat.count,
    output_start: |_| 0,
    output: |seat| if seat.is_root() { vec![Source::Reduction { offset: 0 }] } else { vec![] },
};
