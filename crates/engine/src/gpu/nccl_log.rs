//! NCCL names the transports that it chose only in its debug output, so that is sent to a file and read back.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;

use crate::model::Transport;
use crate::units::Rank;

/// NCCL's debug file, as far as it has been read.
pub struct NcclLog {
    reader: BufReader<File>,
    /// NCCL may be in the middle of a line.
    line: String,
    seen: BTreeSet<Transport>,
    fresh: Vec<Transport>,
    /// The job's rank for each of the communicator that is in use. Empty for the whole job's.
    members: Vec<Rank>,
    /// Whether the user asked for NCCL's warnings, which must still reach them.
    echoes: bool,
    warnings: Vec<String>,
}

impl NcclLog {
    /// Leaves alone a user who has asked for NCCL's info lines or its own file. Call this before any thread starts.
    pub fn capture() -> Option<Self> {
        let level = std::env::var("NCCL_DEBUG").unwrap_or_default().to_uppercase();
        if !["", "WARN", "VERSION"].contains(&level.as_str()) || std::env::var_os("NCCL_DEBUG_FILE").is_some() {
            return None;
        }
        // A file without a name leaves nothing behind, however the rank ends.
        let file = tempfile::tempfile().ok()?;
        // SAFETY: the process has one thread.
        unsafe {
            std::env::set_var("NCCL_DEBUG", "INFO");
            // It logs only while connecting.
            std::env::set_var("NCCL_DEBUG_SUBSYS", "INIT");
            std::env::set_var("NCCL_DEBUG_FILE", format!("/proc/self/fd/{}", file.as_raw_fd()));
        }
        Some(Self {
            reader: BufReader::new(file),
            line: String::new(),
            seen: BTreeSet::new(),
            fresh: Vec::new(),
            members: Vec::new(),
            echoes: !level.is_empty(),
            warnings: Vec::new(),
        })
    }

    /// NCCL's lines number the ranks within their communicator, which from now on is this one.
    pub fn follow(&mut self, members: &[Rank]) {
        self.catch_up();
        self.members = members.to_vec();
    }

    /// The transports named since the last call. After a failure, warnings are passed on even unasked.
    pub fn read(&mut self, has_failed: bool) -> Vec<Transport> {
        self.catch_up();
        for line in self.warnings.drain(..).filter(|_| self.echoes || has_failed) {
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
        std::mem::take(&mut self.fresh)
    }

    fn catch_up(&mut self) {
        while self.reader.read_line(&mut self.line).is_ok() && self.line.ends_with('\n') {
            let line = std::mem::take(&mut self.line);
            if let Some(mut transport) = Transport::from_nccl_line(&line) {
                let in_job = |rank: Rank| self.members.get(rank).copied().unwrap_or(rank);
                transport.ranks = transport.ranks.map(|(from, to)| (in_job(from), in_job(to)));
                self.fresh.extend(self.seen.insert(transport.clone()).then_some(transport));
            }
            if line.contains("NCCL WARN") || line.contains("NCCL version") {
                self.warnings.push(line);
            }
        }
    }
}
