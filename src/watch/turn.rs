//! Which of a rank's `watch` commands this is. Under the user's own launcher a rank may be a script that runs several, and
//! each is a job of its own. Only an empty file can tell a later one of those before it.

use std::fs::{self, File};
use std::hash::Hash;
use std::io::ErrorKind;

use super::folder::hash;
use super::private_folder;
use crate::launch::{process_of_rank, stat};
use crate::probe::System;

/// Counts from 0, for each `job` apart.
pub fn take(job: impl Hash) -> u32 {
    let Some(folder) = private_folder::local().find(|folder| private_folder::make(folder).is_ok()) else { return 0 };
    let (pid, space) = (process_of_rank(), hash((System::host_name(), fs::read_link("/proc/self/ns/pid").ok())));
    let prefix = format!("turn-{space:x}-");
    let owner = |pid: u32| Some(format!("{prefix}{pid}-{}-", stat(pid)?.starttime));
    for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let pid = name.strip_prefix(&prefix).and_then(|rest| rest.split('-').next()?.parse().ok());
        if pid.is_some_and(|pid| owner(pid).is_none_or(|living| !name.starts_with(&living))) {
            let _ = fs::remove_file(entry.path());
        }
    }
    let Some(owner) = owner(pid) else { return 0 };
    let job = hash(job);
    let is_taken = |turn: &u32| {
        let path = folder.join(format!("{owner}{job:x}-{turn}"));
        // The rank's own process is about to become the program, so no command can follow it.
        if pid == std::process::id() {
            return fs::remove_file(path).is_ok();
        }
        File::create_new(path).is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
    };
    (0..u32::MAX).find(|turn| !is_taken(turn)).unwrap_or(0)
}
