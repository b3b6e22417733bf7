//! Folds and merges generated stacks.

use std::time::Instant;

use collscope::internals::{Frame, fold, merge};
use collscope_core::model::ThreadState;

/// Each has 40 frames. One rank in 64 is at a line of its own.
pub fn measure(ranks: usize) {
    let stack = |rank: usize| -> Vec<Frame> {
        let of_mpi = (0..9).map(|depth| Frame::native("libopen-pal.so", (rank + depth) as u64, None, None));
        let call = Frame::native("libmpi.so.40", 1, Some("PMPI_Allreduce"), None);
        let line = if rank.is_multiple_of(64) { rank as u32 } else { 1 };
        let own = (0..30).map(|depth| Frame::native("solver", 1, Some("solve"), Some(("cg.c", line + depth))));
        of_mpi.chain([call]).chain(own).collect()
    };
    let (stacks, began): (Vec<Vec<Frame>>, _) = ((0..ranks).map(stack).collect(), Instant::now());
    let groups = merge(stacks.iter().map(|stack| fold(ThreadState::Running, &Vec::from_iter(stack), &[])).enumerate());
    println!("{ranks} generated stacks are folded and merged into {} groups in {:.2?}", groups.len(), began.elapsed());
    assert_eq!(groups.len(), ranks / 64 + 1);
}
