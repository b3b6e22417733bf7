//! Made-up cases and sources for tests.

use std::sync::Arc;

use super::Source;
use crate::model::{Batch, Case, Profile, RankTimes, Task};
use crate::units::Nanos;

/// A settled case whose rounds all took `nanos`.
pub fn steady(task: Task, nanos: u64) -> Case {
    let mut case = Case { settled: true, ..Case::new(&task, 1, 2) };
    for _ in 0..10 {
        case.record(
            Batch {
                at: Nanos(0),
                span: Nanos(1),
                samples: vec![Nanos(nanos)],
                split: None,
                per_rank: RankTimes::default(),
            },
            0,
        );
    }
    case
}

pub fn source(name: &str, cases: impl IntoIterator<Item = Case>) -> Source {
    let profile = Profile { cases: cases.into_iter().map(Arc::new).collect(), ..Profile::new("test".into()) };
    Source::saved(name.into(), Arc::new(profile))
}
