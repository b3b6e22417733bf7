//! Keeps a recurring chore to a small share of the time.

use std::cell::Cell;
use std::time::Duration;

/// Says how long to wait before the chore is done again.
pub struct Throttle {
    /// The wait is this many times as long as the chore.
    factor: u32,
    previous: Cell<Duration>,
}

impl Throttle {
    pub fn new(factor: u32) -> Self {
        Self { factor, previous: Cell::default() }
    }

    /// It goes by the faster of the last two times, because the process may have been suspended during one.
    pub fn after(&self, took: Duration) -> Duration {
        self.factor * took.min(self.previous.replace(took))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_chore_is_spaced_out_and_a_suspension_is_not_taken_for_one() {
        let throttle = Throttle::new(10);
        let waits = [1, 1, 3600, 1, 5, 5].map(|seconds| throttle.after(Duration::from_secs(seconds)).as_secs());
        assert_eq!(waits, [0, 10, 10, 10, 10, 50]);
    }
}
