//! This process: its cores, its CPU use and its settings.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use procfs_core::FromRead;
use procfs_core::process::{Schedstat, Stat};
use rustix::thread::{CpuSet, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::model::{harmless_setting, is_tuning_variable};
use crate::text::printable;
use crate::units::Nanos;

pub fn allowed_cores() -> Vec<usize> {
    let mask = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&core| mask.is_set(core)).collect()
}

pub fn tuning_variables() -> BTreeMap<String, String> {
    let exported =
        std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    let all = nccl_conf().into_iter().chain(exported);
    all.filter(|(name, _)| is_tuning_variable(name)).map(|(name, value)| (name, harmless_setting(&value))).collect()
}

/// What NCCL will find for this variable.
pub fn nccl_setting(name: &str) -> Option<OsString> {
    std::env::var_os(name).or_else(|| Some(nccl_conf().remove(name)?.into())).filter(|value| !value.is_empty())
}

/// NCCL adds these to its environment, where that lacks them. The first line for a name wins, and the user's file comes first.
fn nccl_conf() -> BTreeMap<String, String> {
    let named = std::env::var_os("NCCL_CONF_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let own = named.or_else(|| Some(std::env::home_dir()?.join(".nccl.conf")));
    let mut settings = BTreeMap::new();
    for bytes in own.into_iter().chain(["/etc/nccl.conf".into()]).filter_map(|path| std::fs::read(path).ok()) {
        for (name, value) in String::from_utf8_lossy(&bytes).lines().filter_map(|line| line.split_once('=')) {
            settings.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
    settings
}

/// Scheduler ticks that the main thread has run for. Any thread may ask.
pub fn main_thread_ticks() -> Option<u64> {
    let stat = Stat::from_file(format!("/proc/self/task/{}/stat", std::process::id())).ok()?;
    Some(stat.utime + stat.stime)
}

/// The time for which the thread that opened it has been ready to run, and had no core.
pub struct CoreWait(Option<File>);

impl CoreWait {
    pub fn open() -> Self {
        Self(File::open("/proc/thread-self/schedstat").ok())
    }

    /// `None` where the kernel does not count it.
    pub fn total(&self) -> Option<Nanos> {
        let mut text = [0; 96];
        let length = self.0.as_ref()?.read_at(&mut text, 0).ok()?;
        Some(Nanos(Schedstat::from_read(&text[..length]).ok()?.run_delay))
    }

    pub fn since(&self, earlier: Option<Nanos>) -> Option<Nanos> {
        Some(Nanos(self.total()?.0.saturating_sub(earlier?.0)))
    }
}

/// The id that Slurm, PBS, LSF or Flux gave this process's job.
pub fn scheduler_job_id() -> Option<String> {
    ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"].into_iter().find_map(variable)
}

pub fn slurm_node_name() -> Option<String> {
    variable("SLURMD_NODENAME")
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| printable(&value)).filter(|value| !value.is_empty())
}

/// Measures this process's CPU use between two readings.
pub struct CpuMeter {
    since: Instant,
    used: Duration,
}

impl CpuMeter {
    pub fn start() -> Self {
        let used = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default();
        Self { since: Instant::now(), used }
    }

    /// Percent of one core since the last reading.
    pub fn read(&mut self) -> u16 {
        let before = std::mem::replace(self, Self::start());
        (100.0 * self.used.saturating_sub(before.used).div_duration_f64(self.since - before.since)).round() as u16
    }
}
