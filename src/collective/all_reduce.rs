//! Every rank ends with the reduction of all vectors. At best each sends and receives the remote
//! share twice: once to reduce it and once to spread the result.

use super::{Rules, Source, remote_share};

pub const RULES: Rules = Rules {
    split: false,
    rooted: false,
    reduces: true,
    bus_factor: |ranks| 2.0 * remote_share(ranks),
    input: |seat| 0..seat.count,
    output_start: |_| 0,
    output: |_| vec![Source::Reduction { offset: 0 }],
};
