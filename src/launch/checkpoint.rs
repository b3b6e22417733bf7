//! Saves the profile as the run goes, on a thread of its own so that a slow disk holds nothing up.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::shared::{Revision, Shared};
use crate::output::Output;
use crate::stats::Throttle;

const PERIOD: Duration = Duration::from_secs(1);

/// Saves at once on each `nudge`, and returns when their sender is dropped.
pub fn keep_saving(shared: &Shared, output: &Output, nudges: &Receiver<()>) {
    let (mut period, mut saved, mut is_failing) = (PERIOD, 0, false);
    let throttle = Throttle::new(10);
    while nudges.recv_timeout(period) != Err(RecvTimeoutError::Disconnected) {
        let Some(Revision { profile, number }) = shared.newer_than(saved) else { continue };
        if profile.is_empty() || !output.takes(&profile) {
            continue;
        }
        let began = Instant::now();
        let outcome = output.save(&profile);
        period = PERIOD.max(throttle.after(began.elapsed()));
        match &outcome {
            Ok(()) => saved = number,
            Err(error) if !is_failing => {
                shared.notify(format!("checkpoints are failing ({error}); the run goes on, and saving is tried again"));
            }
            Err(_) => {}
        }
        is_failing = outcome.is_err();
    }
}
