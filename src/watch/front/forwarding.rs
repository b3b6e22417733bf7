//! Gives the job each signal that was sent to the front end alone.
//!
//! The job is in the front end's process group, so what a terminal or a scheduler sends to all reaches it by itself. The
//! keeper is in that group too, with all signals blocked, and is the witness: a signal that it has too went to all.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};
use rustix::process::{Pid, getpgid, getpgrp};

use crate::watch::host::lifeline::stat;
use crate::watch::raw::{self, Arrival};

/// A scheduler signals one process after another.
const TIME_TO_REACH_ALL: Duration = Duration::from_millis(150);

/// The kernel stops a whole group with SIGTTIN or SIGTTOU, and the dashboard relies on that.
fn forwarded() -> impl Iterator<Item = i32> + Clone {
    raw::all_signals().filter(|signal| ![SIGCHLD, SIGTTIN, SIGTTOU].contains(signal))
}

/// Call this before any thread or child is started.
pub fn hold_signals() {
    raw::block(forwarded());
    raw::keep_childrens_statuses();
}

/// The keeper's side.
pub fn bear_witness(mut front_end: UnixStream) {
    let mut signal = [0];
    while front_end.read_exact(&mut signal).is_ok() {
        let _ = front_end.write_all(&[raw::take_signal([signal[0].into()], 0).is_some().into()]);
    }
}

fn ask(witness: &mut UnixStream, signal: i32) -> Option<bool> {
    let mut answer = [0];
    witness.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
    witness.write_all(&[signal as u8]).and_then(|()| witness.read_exact(&mut answer)).ok().map(|()| answer[0] != 0)
}

/// `note` hears of each signal at once, and says whether the job still runs.
pub fn start(job: u32, witness: UnixStream, note: impl Fn(i32) -> bool + Send + 'static) {
    let (sender, arrivals) = channel::<(Arrival, Instant)>();
    std::thread::spawn(move || {
        loop {
            if let Some(arrival) = raw::take_signal(forwarded(), 3600).filter(|arrival| note(arrival.signal)) {
                let _ = sender.send((arrival, Instant::now()));
            }
        }
    });
    std::thread::spawn(move || {
        let (mut witness, mut has_stopped_job) = (Some(witness), false);
        for (arrival, time) in arrivals {
            let Arrival { signal, is_from_kernel, .. } = arrival;
            let grace = if is_from_kernel { TIME_TO_REACH_ALL / 10 } else { TIME_TO_REACH_ALL };
            std::thread::sleep(grace.saturating_sub(time.elapsed()));
            let answer = witness.as_mut().and_then(|witness| ask(witness, signal));
            witness.take_if(|_| answer.is_none());
            let has_left_group = getpgid(Pid::from_raw(job as i32)).is_ok_and(|group| group != getpgrp());
            let has_it = answer.unwrap_or(is_from_kernel) && !(is_from_kernel && has_left_group);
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
