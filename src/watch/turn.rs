//! Which of a rank's `watch` commands this is. Under the user's own launcher a rank may be a script that runs several, and
//! each is a job of its own. Only a file can tell a later one of those before it. Commands that run at the same time share a turn.

use std::fs;
use std::hash::Hash;
use std::os::unix::fs::symlink;

use super::private_folder::{self, hash};
use crate::launch::{process_of_rank, stat};
use crate::probe::System;

/// Counts from 0, for each `job` apart.
pub fn take(job: impl Hash) -> u32 {
    let Some(folder) = private_folder::local().find(|folder| private_folder::make(folder).is_ok()) else { return 0 };
    let (pid, space) = (process_of_rank(), hash((System::host_name(), fs::read_link("/proc/self/ns/pid").ok())));
    let prefix = format!("turn-{space:x}-");
    let owner_name =
        |pid: u32| Some(format!("{prefix}{pid}-{}-", stat(pid).filter(|stat| stat.state != 'Z')?.starttime));
    let is_alive = |name: &str| {
        let pid = name.strip_prefix(&prefix).and_then(|rest| rest.split('-').next()?.parse().ok());
        pid.and_then(owner_name).is_some_and(|living| name.starts_with(&living))
    };
    for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(&prefix) && !is_alive(&name) {
            let _ = fs::remove_file(entry.path());
        }
    }
    let Some(owner) = owner_name(pid) else { return 0 };
    let job = hash(job);
    let is_over = |turn: &u32| {
        let path = folder.join(format!("{owner}{job:x}-{turn}"));
        // A link holds text without counting towards a limit on file sizes.
        let Ok(taker) = fs::read_link(&path) else {
            // The rank's own process is about to become the program, so no command can follow it.
            if pid != std::process::id() {
                let _ = symlink(owner_name(std::process::id()).unwrap_or_default(), path);
            }
            return false;
        };
        !is_alive(&taker.to_string_lossy())
    };
    (0..u32::MAX).find(|turn| !is_over(turn)).unwrap_or(0)
}
