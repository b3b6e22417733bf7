//! An idle process that tells whether a signal was sent to it too.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use crate::watch::raw;

/// A signal that the front end has not asked about after this long was sent to the witness alone.
const MEMORY: Duration = Duration::from_secs(1);

/// The front end's side. It is empty once the witness has failed.
pub struct Witness(Option<UnixStream>);

impl Witness {
    pub fn start(is_in_group: bool) -> Self {
        let start = || {
            let (socket, its_socket) = UnixStream::pair()?;
            socket.set_read_timeout(Some(Duration::from_secs(5)))?;
            let mut command = raw::side_process("witness", Vec::new());
            if !is_in_group {
                command.process_group(0);
            }
            command.stdin(OwnedFd::from(its_socket)).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(|_| socket)
        };
        Self(start().ok())
    }

    pub fn has(&mut self, signal: i32) -> Option<bool> {
        let (mut socket, mut answer) = (self.0.take()?, [0]);
        socket.write_all(&[signal as u8]).and_then(|()| socket.read_exact(&mut answer)).ok()?;
        self.0 = Some(socket);
        Some(answer[0] != 0)
    }
}

/// The witness's whole life. Its stdin is the socket, and it ends with the front end.
pub fn serve() -> io::Result<()> {
    let _ = rustix::thread::set_name(c"watch-witness");
    let (mut socket, pending) = (UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?), raw::pending_signals()?);
    let mut seen: Vec<(i32, Instant)> = Vec::new();
    loop {
        let mut ready = [PollFd::new(&socket, PollFlags::IN), PollFd::new(&pending, PollFlags::IN)];
        let is_asked = poll(&mut ready, None).is_ok() && !ready[0].revents().is_empty();
        seen.retain(|(_, time)| time.elapsed() < MEMORY);
        seen.extend(
            std::iter::from_fn(|| raw::take_signal(raw::all_signals(), 0))
                .map(|arrival| (arrival.signal, Instant::now())),
        );
        let mut asked = [0];
        if is_asked {
            if socket.read(&mut asked)? == 0 {
                return Ok(());
            }
            let place = seen.iter().position(|&(signal, _)| signal == i32::from(asked[0]));
            socket.write_all(&[place.map(|place| seen.remove(place)).is_some().into()])?;
        }
    }
}
