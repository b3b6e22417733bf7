//! The profile writer's process. Beside a front end it also holds the job's output.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::mpsc::{Sender, SyncSender, channel, sync_channel};
use std::time::Duration;

use collscope_watch::segment::PROFILE_WRITER_SUFFIX;
use serde::{Deserialize, Serialize};

use super::held_output::HeldOutput;
use crate::model::Profile;
use crate::watch::host::lifeline::Lifeline;
use crate::watch::profile_writer::{self, Outcome, ProfileWriterConfig, Save, Tidings};
use crate::watch::{raw, starter};
use crate::{store, wire};

/// What the profile writer's process is started with.
#[derive(Serialize, Deserialize)]
pub struct CompanionConfig {
    pub profile_writer: ProfileWriterConfig,
    pub role: Role,
}

/// Whom the profile writer serves.
#[derive(Serialize, Deserialize)]
pub enum Role {
    /// Its stdin is a socket to the front end. The descriptors of held output are the terminal's and the spool's.
    BesideFrontEnd { held: Option<[RawFd; 2]> },
    /// The user has started the launcher. Its stdin is the socket on which rank 0 waits for it.
    BesideFirstRank { pid: u32, is_ascii: bool },
}

/// What the front end says. If it dies, the output is released and the job goes on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    Started(u32),
    Tell(Tidings),
    ReleaseOutput,
}

/// What the front end is told. On the socket, each is followed by a line with a profile.
#[derive(Serialize, Deserialize)]
pub enum Update {
    Running {
        notice: Option<String>,
    },
    Saved(Option<PathBuf>),
    /// The job's output is on the terminal.
    Flushed,
}

/// Under the user's own launcher: the profile writer's socket.
pub fn claim_socket(folder: &Path) -> io::Result<OwnedFd> {
    let address = SocketAddr::from_abstract_name(starter::socket_name(folder) + PROFILE_WRITER_SUFFIX)?;
    Ok(UnixListener::bind_addr(&address)?.into())
}

/// Starts a profile writer for the rank that this process is about to become.
pub fn start_beside_first_rank(profile_writer: ProfileWriterConfig, socket: OwnedFd, is_ascii: bool) -> io::Result<()> {
    let config = CompanionConfig { profile_writer, role: Role::BesideFirstRank { pid: std::process::id(), is_ascii } };
    raw::detach(
        raw::side_process("profile-writer", Vec::new()).arg(wire::to_word(&config)).stdin(socket).stdout(Stdio::null()),
    )
}

/// The whole life of the profile writer's process. `summarise` is for where there is no front end to do that.
pub fn serve(config: &CompanionConfig, save: Save, summarise: fn(Outcome, bool)) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"watch-profile");
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    match config.role {
        Role::BesideFirstRank { pid, is_ascii } => {
            let (sender, tidings) = channel();
            await_first_rank(pid, socket.into(), &sender);
            let tell_all = |_: &Profile, news: Vec<String>| news.iter().for_each(|line| profile_writer::tell(line));
            summarise(profile_writer::keep(&config.profile_writer, &tidings, save, tell_all)?, is_ascii);
            Ok(())
        }
        Role::BesideFrontEnd { held } => {
            let held = held.map(|[terminal, spool]| {
                Arc::new(HeldOutput::of(raw::kept_descriptor(terminal), raw::kept_descriptor(spool)))
            });
            let (mut socket, (updates, outgoing)) = (UnixStream::from(socket), sync_channel::<(Update, Profile)>(1));
            let orders = BufReader::new(socket.try_clone()?).lines().map_while(Result::ok).filter_map(wire::from_word);
            let sending = std::thread::spawn(move || {
                outgoing.iter().try_for_each(|(update, profile)| {
                    socket.write_all(&[wire::to_word(&update).as_bytes(), &store::to_json(&profile), b""].join(&b'\n'))
                })
            });
            let outcome = assist(&config.profile_writer, held, orders, updates, save);
            let _ = sending.join();
            outcome
        }
    }
}

/// Rank 0 connects as it exits, and then waits for the profile. One that is killed cannot.
fn await_first_rank(pid: u32, socket: UnixListener, sender: &Sender<Tidings>) {
    let (lifeline, on_death, on_exit) = (Lifeline::of(pid), sender.clone(), sender.clone());
    std::thread::spawn(move || {
        let _waiting = socket.accept();
        let _ = on_exit.send(Tidings::FirstRankEnded);
        loop {
            std::thread::park();
        }
    });
    std::thread::spawn(move || {
        lifeline.await_end(None);
        let _ = on_death.send(Tidings::FirstRankEnded);
        // A launcher may wait for the rank's stderr to be closed before it ends the others.
        std::thread::sleep(Duration::from_secs(5));
        rustix::stdio::dup2_stderr(io::stdout())
    });
}

/// The profile writer's work for a front end, which does it itself if the profile writer dies.
#[expect(clippy::needless_pass_by_value, reason = "dropping `updates` ends them")]
pub fn assist(
    config: &ProfileWriterConfig,
    held: Option<Arc<HeldOutput>>,
    mut orders: impl Iterator<Item = Order> + Send + 'static,
    updates: SyncSender<(Update, Profile)>,
    save: Save,
) -> io::Result<()> {
    let Some(Order::Started(job)) = orders.next() else { return Ok(()) };
    let ((sender, tidings), lifeline) = (channel(), Lifeline::of(job));
    let (on_end, on_order, obeying) = (sender.clone(), sender.clone(), held.clone());
    std::thread::spawn(move || {
        let end = lifeline.await_end(None);
        // The front end knows better, unless it is stopped or dead.
        std::thread::sleep(Duration::from_millis(500));
        on_end.send(Tidings::Ended(end.status))
    });
    std::thread::spawn(move || {
        for order in orders.chain([Order::ReleaseOutput]) {
            match order {
                Order::Tell(tidings) => _ = on_order.send(tidings),
                Order::ReleaseOutput => obeying.iter().for_each(|held| held.release()),
                Order::Started(_) => {}
            }
        }
    });
    let passing = held.clone().map(|held| std::thread::spawn(move || held.pass_on()));
    let show = |profile: &Profile, mut news: Vec<String>| {
        if held.as_ref().is_some_and(|held| held.is_holding()) {
            let _ = updates.try_send((Update::Running { notice: news.pop() }, profile.clone()));
        } else {
            news.iter().for_each(|line| profile_writer::tell(line));
        }
    };
    let Outcome { profile, saved_at } = profile_writer::keep(config, &tidings, save, show)?;
    let _ = updates.send((Update::Saved(saved_at), profile));
    if let Some((held, passing)) = held.as_ref().zip(passing.as_ref()) {
        held.await_flush(|| passing.is_finished());
    }
    let _ = updates.send((Update::Flushed, Profile::default()));
    passing.map(std::thread::JoinHandle::join);
    Ok(())
}
