//! Where the user starts the launcher, only rank 0's output reaches collscope. The other watchers leave their messages
//! as files in a folder beside the profile.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

const MOST_UNREAD: u64 = 4;

/// All ranks of one job come to the same name without a word between them, and another job to another.
pub fn folder_beside(output: Option<&Path>) -> io::Result<PathBuf> {
    let variable = |name| std::env::var(name).ok();
    let job = ["PMIX_NAMESPACE", "I_MPI_HYDRA_UUID", "PALS_APID", "FLUX_JOB_ID"]
        .into_iter()
        .find_map(variable)
        .or_else(hydra_control_port)
        .or_else(|| Some(format!("{}.{}", variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?)));
    let mut hasher = DefaultHasher::new();
    (job, output.and_then(Path::file_name)).hash(&mut hasher);
    Ok(std::path::absolute(output.unwrap_or(Path::new("profile")))?
        .with_file_name(format!(".collscope-watch-{:x}", hasher.finish())))
}

/// MPICH's launcher gives a job no name, but tells each of its proxies where to call it.
fn hydra_control_port() -> Option<String> {
    crate::launch::lineage().find_map(|pid| {
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        command.split('\0').skip_while(|&word| word != "--control-port").nth(1).map(String::from)
    })
}

/// Returns once the message is there. That takes until the folder exists, is being read, and has room on its disk.
pub fn leave(folder: &Path, sender: usize, number: u64, message: &str) {
    let path = |number: u64| folder.join(format!("{sender}-{number}"));
    let (draft, is_behind) =
        (path(number).with_extension("draft"), || number >= MOST_UNREAD && path(number - MOST_UNREAD).exists());
    while is_behind() || fs::write(&draft, message).and_then(|()| fs::rename(&draft, path(number))).is_err() {
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The recorder's side. The folder is removed when this is dropped.
pub struct Inbox {
    folder: PathBuf,
    /// By sender.
    next_numbers: HashMap<String, u64>,
}

impl Inbox {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let _ = fs::remove_dir_all(folder);
        fs::create_dir(folder).map(|()| Self { folder: folder.into(), next_numbers: HashMap::new() })
    }

    /// Each sender's in the order in which it wrote them.
    pub fn collect(&mut self) -> Vec<String> {
        let mut messages = Vec::new();
        let names = fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        for sender in names.filter_map(|name| Some(name.split_once('-')?.0.to_owned())) {
            let next = self.next_numbers.entry(sender.clone()).or_default();
            let path = |number: u64| self.folder.join(format!("{sender}-{number}"));
            while let Ok(message) = fs::read_to_string(path(*next)) {
                let _ = fs::remove_file(path(*next));
                messages.push(message);
                *next += 1;
            }
        }
        messages
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
