//! Gives the job each signal that was sent to the front end alone.
//!
//! The job is in the front end's process group, so what a terminal or a scheduler sends to all reaches it by itself. A
//! witness in that group tells those signals from the others. For a job that leaves the group, a witness outside it does.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};
use rustix::process::{Pid, getpgid, getpgrp};

use super::witness::Witness;
use crate::launch::stat;
use crate::watch::raw::{self, Arrival};

/// A scheduler signals one process after another.
const TIME_TO_REACH_ALL: Duration = Duration::from_millis(150);

/// The kernel may have merged two signals this close for the witness, and not for the front end.
const MERGING: Duration = Duration::from_millis(20);

/// The kernel stops a whole group with SIGTTIN or SIGTTOU, and the dashboard relies on that.
fn forwarded() -> impl Iterator<Item = i32> + Clone {
    raw::all_signals().filter(|signal| ![SIGCHLD, SIGTTIN, SIGTTOU].contains(signal))
}

/// Call this before any thread or child is started. Returns the witnesses inside and outside the group.
pub fn hold_signals() -> [Witness; 2] {
    raw::block(forwarded());
    raw::keep_childrens_statuses();
    [true, false].map(Witness::start)
}

/// `note` hears of each signal at once, and says whether the job still runs.
pub fn start(job: u32, mut witnesses: [Witness; 2], note: impl Fn(i32) -> bool + Send + 'static) {
    let (sender, arrivals) = channel::<(Arrival, Instant)>();
    std::thread::spawn(move || {
        loop {
            if let Some(arrival) = raw::take_signal(forwarded(), 3600).filter(|arrival| note(arrival.signal)) {
                let _ = sender.send((arrival, Instant::now()));
            }
        }
    });
    std::thread::spawn(move || {
        let (mut last_to_all, mut has_stopped_job) = (None::<(i32, Instant)>, false);
        for (arrival, time) in arrivals {
            let Arrival { signal, is_from_kernel, .. } = arrival;
            let grace = if is_from_kernel { TIME_TO_REACH_ALL / 10 } else { TIME_TO_REACH_ALL };
            std::thread::sleep(grace.saturating_sub(time.elapsed()));
            let has_left_group = getpgid(Pid::from_raw(job as i32)).is_ok_and(|group| group != getpgrp());
            let answers = witnesses.each_mut().map(|witness| witness.has(signal));
            let is_repeat = signal < libc::SIGRTMIN()
                && last_to_all.is_some_and(|(last, then)| last == signal && time < then + MERGING);
            let has_it = is_repeat || answers[usize::from(has_left_group)].unwrap_or(is_from_kernel && !has_left_group);
            last_to_all = has_it.then_some((signal, time));
            // SIGCONT wipes a stop signal from the witness, so a stop may have been passed on after the job's own SIGCONT.
            let is_owed = signal == SIGCONT && std::mem::take(&mut has_stopped_job);
            if !has_it || is_owed {
                arrival.send_to(job);
                has_stopped_job |= signal == SIGTSTP;
            }
            if signal == SIGTSTP && stops(job) {
                raw::suffer(SIGTSTP);
            }
        }
    });
}

/// A program may handle Ctrl-Z for a moment before it stops, or not stop at all.
fn stops(job: u32) -> bool {
    (0..100).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        stat(job).is_some_and(|stat| stat.state == 'T')
    })
}
