//! Reads the traces among a command's files on all cores. Each may have hundreds of megabytes.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::files::is_stdin;
use super::inputs::{self, Contents};
use crate::import::traces::{self, RankTrace};

/// Each holds a whole trace's events for a while.
const MAX_THREADS: usize = 8;
/// Less is read before a bar could be seen.
const BYTES_FOR_A_BAR: u64 = 8 << 20;

pub fn read_all<'a>(paths: impl Iterator<Item = &'a Path>) -> HashMap<&'a Path, Result<RankTrace>> {
    let is_a_trace = |path: &&Path| !is_stdin(path) && path.is_file() && inputs::is_trace(path);
    let paths: Vec<&Path> = paths.filter(is_a_trace).collect();
    let bytes: u64 = paths.iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum();
    let style =
        ProgressStyle::with_template("Reading traces {wide_bar} {bytes} of {total_bytes}, {eta} left").expect("valid");
    let bar = if bytes < BYTES_FOR_A_BAR { ProgressBar::hidden() } else { ProgressBar::new(bytes).with_style(style) };
    let read = |path: &Path| match inputs::contents_of(
        Box::new(BufReader::with_capacity(1 << 18, bar.wrap_read(File::open(path)?))),
        0,
    )? {
        Contents::Trace(text) => Ok(traces::read(text)?),
        _ => anyhow::bail!("it changed while it was being read"),
    };
    let next = AtomicUsize::new(0);
    let work = || {
        std::iter::from_fn(|| paths.get(next.fetch_add(1, Ordering::Relaxed)))
            .map(|&path| (path, read(path)))
            .collect::<Vec<_>>()
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS).min(paths.len());
    let all = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("reading does not panic")).collect()
    });
    bar.finish_and_clear();
    all
}
