//! Hears a host's starters and processes on the writer's socket. It touches no file, so a slow disk keeps no rank waiting.

use std::io::{BufRead, BufReader, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use collscope_watch::segment::request;
use parking_lot::Mutex;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::lifeline::Lifeline;
use crate::watch::raw::SharedSegment;
use crate::watch::state::{End, Hello, wall_clock};
use crate::wire;

/// Each but the last has a process's id.
pub enum Event {
    Joined(u32, Box<Hello>),
    Began(u32, Arc<SharedSegment>),
    /// With the connection of a process that waits until it is closed.
    Ended(u32, End, Option<UnixStream>),
    News,
}

/// Where events go. The writer empties it as it ends, so that no rank joins one that will not write again.
pub type Inbox = Arc<Mutex<Option<Sender<Event>>>>;

pub fn listen(listener: &UnixListener, inbox: &Inbox) {
    for stream in listener.incoming() {
        match stream {
            Ok(stream) => _ = hear(stream, inbox),
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn hear(stream: UnixStream, inbox: &Inbox) -> Option<()> {
    let peer = socket_peercred(&stream).ok().filter(|peer| peer.uid == rustix::process::geteuid())?;
    let pid = peer.pid.as_raw_pid() as u32;
    stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
    let (mut kind, mut space) = ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&stream, &mut [IoSliceMut::new(&mut kind)], &mut attached, RecvFlags::CMSG_CLOEXEC).ok()?;
    let send = |event| inbox.lock().as_ref()?.send(event).ok();
    match kind[0] {
        request::JOIN => {
            let hello = wire::from_word(BufReader::new(&stream).lines().next()?.ok()?)?;
            send(Event::Joined(pid, hello))?;
            follow(pid, None, inbox)?;
            (&stream).write_all(&std::process::id().to_le_bytes()).ok()
        }
        request::SEGMENT => {
            let RecvAncillaryMessage::ScmRights(mut files) = attached.drain().next()? else { return None };
            let segment = Arc::new(SharedSegment::map(files.next()?)?);
            send(Event::Began(pid, segment.clone()))?;
            follow(pid, Some(segment), inbox)
        }
        request::EXIT => {
            let code = *BufReader::new(&stream).fill_buf().ok()?.first()?;
            let end = End { at: wall_clock(), status: Some(i32::from(code) << 8), signal_to_all: None };
            send(Event::Ended(pid, end, Some(stream)))
        }
        _ => send(Event::News),
    }
}

/// Sends an event once the process has ended.
pub fn follow(pid: u32, segment: Option<Arc<SharedSegment>>, inbox: &Inbox) -> Option<()> {
    let (lifeline, events) = (Lifeline::of(pid), inbox.lock().clone()?);
    let wait = move || events.send(Event::Ended(pid, lifeline.await_end(segment.as_deref()), None)).is_ok();
    std::thread::Builder::new().stack_size(256 << 10).spawn(wait).ok().map(drop)
}
