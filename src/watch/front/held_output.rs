//! The job's terminal while the dashboard has the real one. What it prints waits in a file in memory.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

use crate::model::Profile;

/// Beyond this, the dashboard leaves. Beyond twice this, the job waits until it has.
const MAX_HELD: u64 = 32 << 20;
/// The dashboard's log gets at most this much at a time, and only the start of a long line.
const MAX_FOR_LOG: u64 = 256 << 10;
const LONGEST_LINE: usize = 2000;
const TICK: Duration = Duration::from_millis(20);

/// The front end and the profile writer both have these files, so that either can go on without the other.
pub struct HeldOutput {
    pub terminal: File,
    pub spool: File,
    is_released: AtomicBool,
    /// Counts the times that all was passed on and no more was waiting.
    pauses: AtomicU64,
    is_spool_written: AtomicBool,
}

impl HeldOutput {
    /// Returns the job's side too.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        grantpt(&terminal)?;
        unlockpt(&terminal)?;
        let jobs = rustix::fs::open(
            ptsname(&terminal, Vec::new())?,
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        // The real terminal turns the newlines into its own.
        let mut modes = tcgetattr(&jobs)?;
        modes.output_modes.remove(OutputModes::OPOST);
        tcsetattr(&jobs, OptionalActions::Now, &modes)?;
        tcsetwinsize(&jobs, tcgetwinsize(io::stdout())?)?;
        Ok((Self::of(terminal, memfd_create("collscope-output", MemfdFlags::CLOEXEC)?), jobs))
    }

    pub fn of(terminal: OwnedFd, spool: OwnedFd) -> Self {
        let (is_released, pauses, is_spool_written) = Default::default();
        Self { terminal: terminal.into(), spool: spool.into(), is_released, pauses, is_spool_written }
    }

    fn length(&self) -> u64 {
        self.spool.metadata().map_or(0, |found| found.len())
    }

    pub fn needs_terminal(&self) -> bool {
        self.length() > MAX_HELD
    }

    pub fn release(&self) {
        self.is_released.store(true, SeqCst);
    }

    pub fn is_holding(&self) -> bool {
        !self.is_released.load(SeqCst)
    }

    /// Returns once it is released, and no process has the job's side open.
    pub fn pass_on(&self) {
        let (mut buffer, mut held) = (vec![0; 1 << 16], self.length());
        let mut unspooled = Vec::new();
        while self.is_holding() {
            let has_room = held < 2 * MAX_HELD && unspooled.is_empty();
            match has_room.then(|| self.read(&mut buffer)).flatten() {
                Some(bytes) if self.spool.write_all_at(bytes, held).is_ok() => held += bytes.len() as u64,
                Some(bytes) => unspooled = bytes.into(),
                None => std::thread::sleep(TICK),
            }
        }
        let print = |bytes: &[u8]| _ = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
        let _ = io::copy(&mut (&self.spool).take(held), &mut io::stdout());
        let _ = self.spool.set_len(0);
        print(&unspooled);
        self.is_spool_written.store(true, SeqCst);
        while let Some(bytes) = self.read(&mut buffer) {
            print(bytes);
            self.pauses.fetch_add(bytes.is_empty().into(), SeqCst);
        }
        self.pauses.fetch_add(2, SeqCst);
    }

    /// Empty after a pause, and `None` at the end.
    fn read<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let patience = Timespec::try_from(TICK).ok();
        if poll(&mut [PollFd::new(&self.terminal, PollFlags::IN)], patience.as_ref()) != Ok(1) {
            return Some(&[]);
        }
        (&self.terminal).read(buffer).ok().filter(|&length| length > 0).map(|length| &buffer[..length])
    }

    /// Returns once all that an ended job has printed is on the terminal. What it left behind may print on without a pause.
    pub fn await_flush(&self, has_ended: impl Fn() -> bool) {
        while !self.is_spool_written.load(SeqCst) {
            std::thread::sleep(TICK);
        }
        let (before, deadline) = (self.pauses.load(SeqCst), Instant::now() + Duration::from_secs(2));
        while self.pauses.load(SeqCst) < before + 2 && !has_ended() && Instant::now() < deadline {
            std::thread::sleep(TICK / 4);
        }
    }

    /// Adds the whole lines from `offset` on to the profile's log, and moves that past them.
    pub fn add_to_log(&self, profile: &mut Profile, offset: &mut u64) {
        let length = self.length();
        *offset = length.saturating_sub(MAX_FOR_LOG).max(*offset);
        let mut bytes = vec![0; length.saturating_sub(*offset) as usize];
        if self.spool.read_exact_at(&mut bytes, *offset).is_ok() {
            for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
                *offset += line.len() as u64;
                profile.log_line(&String::from_utf8_lossy(line[..line.len().min(LONGEST_LINE)].trim_ascii_end()));
            }
        }
    }
}
