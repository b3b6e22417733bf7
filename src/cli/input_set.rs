//! The files and folders of one command, of which some may be failed or empty runs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use walkdir::{DirEntry, WalkDir};

use super::inputs::{self, Contents};
use super::{hosts_files, say};
use crate::analysis::Source;
use crate::import::flight_recorder::{self, Dump};
use crate::import::traces::{self, RankTrace};
use crate::import::{Hints, ImportError};
use crate::model::{Ending, Finding, Kind, Origin, Profile, Severity, Skipped};
use crate::store::ReadError;
use crate::text::printable;
use crate::units::Rank;

const MAX_FILES: usize = 20_000;
/// Two files are a comparison, which needs both.
const MIN_IN_A_SET: usize = 3;
const OF_LOGS: [&str; 7] = ["log", "out", "err", "stdout", "stderr", "o", "e"];
/// Such a file in a folder is not read, because it may well quote an error or hold old logs.
const OF_NO_RUN: [&str; 11] = ["md", "rst", "html", "svg", "sh", "sbatch", "py", "c", "tar", "tgz", "zip"];

/// One file to read.
pub struct Input {
    pub path: PathBuf,
    /// Its own name, or its path where another input has the same name.
    pub name: String,
    /// The folder that the user has named, where it was found in one.
    folder: Option<PathBuf>,
}

impl Input {
    fn source(&self, profile: Profile) -> Source {
        Source { is_from_folder: self.folder.is_some(), ..Source::saved(self.name.clone(), profile.into()) }
    }
}

/// Each folder's files, in order of name and without the hidden ones. A folder of a watched job's hosts stays whole.
pub fn expand(paths: &[PathBuf]) -> Result<Vec<Input>> {
    hosts_files::recover(paths).iter().for_each(|notice| say(&format!("collscope: {notice}")));
    let mut found = Vec::new();
    for path in paths {
        if !path.is_dir() || hosts_files::has_host_files(path) {
            found.push((path.clone(), None));
            continue;
        }
        let (before, is_shown) = (found.len(), |entry: &DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        });
        for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_shown) {
            let file = entry.with_context(|| inputs::cannot_read(path))?.into_path();
            found.extend(file.is_file().then(|| (file, Some(path.clone()))));
            if found.len() > MAX_FILES {
                bail!("{}: it has more than the limit of {MAX_FILES} files", inputs::cannot_read(path));
            }
        }
        if found.len() == before {
            bail!("{}: the folder has no files", inputs::cannot_read(path));
        }
    }
    let mut namesakes: HashMap<String, usize> = HashMap::new();
    found.iter().for_each(|(path, _)| *namesakes.entry(inputs::short_name(path)).or_default() += 1);
    let input = |(path, folder): (PathBuf, Option<PathBuf>)| {
        let name = Some(inputs::short_name(&path))
            .filter(|name| namesakes[name] == 1)
            .unwrap_or_else(|| path.display().to_string());
        Input { path, name, folder }
    };
    Ok(found.into_iter().map(input).collect())
}

/// A file in a folder that cannot be read becomes a finding, or is left out if it is no run at all. With `is_lenient`, so does an empty run among many named files.
pub fn load(all: &[Input], hints: &Hints, is_lenient: bool) -> Result<Vec<Source>> {
    let (mut sources, mut unreadable) = (Vec::new(), Vec::new());
    // Flight-recorder dumps whose paths differ only in the rank are one job.
    let mut jobs: BTreeMap<PathBuf, BTreeMap<Rank, Dump>> = BTreeMap::new();
    // So are the traces in one folder, and those that are named one by one.
    let mut traced: Vec<(&Input, RankTrace)> = Vec::new();
    let mut traces = super::traces::read_all(all.iter().map(|input| input.path.as_path()));
    let of_hosts: Vec<&Input> = all.iter().filter(|input| input.path.is_dir()).collect();
    if let Some(first) = of_hosts.first() {
        let profile = hosts_files::join(of_hosts.iter().map(|input| input.path.clone()).collect());
        sources
            .push(Source::saved(first.name.clone(), profile.with_context(|| inputs::cannot_read(&first.path))?.into()));
    }
    for input in all.iter().filter(|input| !input.path.is_dir()) {
        if input.folder.is_some() && OF_NO_RUN.contains(&extension(&input.name).as_str()) {
            unreadable
                .push((input, anyhow::Error::from(ImportError::Foreign).context(inputs::cannot_read(&input.path))));
            continue;
        }
        let mut read = |contents| match contents {
            Contents::Dump(dump) => {
                let name = inputs::short_name(&input.path);
                let (prefix, rank) = Dump::rank_in(&name)?;
                jobs.entry(input.path.with_file_name(format!("{prefix}*"))).or_default().insert(rank, dump);
                Ok(None)
            }
            other => Ok(other
                .into_profile_or_ranks(hints)?
                .map_err(|ranks| traced.extend(ranks.into_iter().map(|rank| (input, rank))))
                .ok()),
        };
        let outcome = match traces.remove(input.path.as_path()) {
            Some(trace) => trace.map(|trace| traced.push((input, trace))).map(|()| None),
            None => inputs::open(&input.path).and_then(&mut read),
        };
        match outcome.with_context(|| inputs::cannot_read(&input.path)) {
            Ok(Some(profile)) => sources.push(input.source(profile)),
            Ok(None) => {}
            Err(error) => {
                let is_empty_run = matches!(
                    error.downcast_ref(),
                    Some(ImportError::Blank | ImportError::Empty(_) | ImportError::Foreign)
                );
                if !(input.folder.is_some() || (is_lenient && is_empty_run && all.len() >= MIN_IN_A_SET)) {
                    return Err(error);
                }
                unreadable.push((input, error));
            }
        }
    }
    for (path, dumps) in &jobs {
        let source = Source::saved(path.display().to_string(), flight_recorder::profile(dumps).into());
        sources.push(Source { is_from_folder: all.iter().any(|input| input.folder.is_some()), ..source });
    }
    sources.extend(traced_jobs(traced, hints));
    if sources.is_empty() {
        // One that asks for a hint is the most use.
        let asks =
            unreadable.iter().position(|(_, error)| matches!(error.downcast_ref(), Some(ImportError::Ambiguous(_))));
        return Err(unreadable.swap_remove(asks.unwrap_or(0)).1);
    }
    account_for(unreadable, all, &mut sources);
    Ok(sources)
}

fn traced_jobs(mut traced: Vec<(&Input, RankTrace)>, hints: &Hints) -> Vec<Source> {
    let mut sources = Vec::new();
    while let Some(&(first, _)) = traced.first() {
        let of_folder = traced.extract_if(.., |(input, _)| input.folder == first.folder);
        let jobs = traces::profiles(
            of_folder.map(|(input, trace)| (input.path.display().to_string(), trace)).collect(),
            hints.backend.as_deref(),
        );
        let (name, count) =
            (first.folder.as_ref().map_or(first.name.clone(), |folder| folder.display().to_string()), jobs.len());
        let name = |number| if count > 1 { format!("{name} (job {number})") } else { name.clone() };
        sources.extend(jobs.into_iter().zip(1..).map(|(job, number)| Source::saved(name(number), job.into())));
    }
    sources
}

/// One job, from a profile or from a folder of traces.
pub fn load_job(path: &Path) -> Result<Profile> {
    let sources = load(&expand(&[path.into()])?, &Hints::default(), false)?;
    match sources.into_iter().rfind(|source| source.profile.watched().is_some()) {
        Some(job) => Ok(Arc::unwrap_or_clone(job.profile)),
        None => bail!("--like needs a profile of collscope watch or a job's traces, and {} is none", path.display()),
    }
}

/// `log` for `a.log.gz`, and `o` for PBS's `job.o4711`.
fn extension(name: &str) -> String {
    let last = Path::new(name.trim_end_matches(".gz")).extension().unwrap_or_default();
    last.to_string_lossy().to_lowercase().replace(|symbol: char| symbol.is_ascii_digit(), "")
}

/// A run can fail in a way that collscope does not know. So a file is only left out if its extension is not that of a log.
fn account_for(unreadable: Vec<(&Input, anyhow::Error)>, all: &[Input], sources: &mut Vec<Source>) {
    let of_runs: HashSet<String> =
        sources.iter().map(|source| extension(&source.name)).chain(OF_LOGS.map(String::from)).collect();
    for (input, error) in unreadable {
        let is_unknown_text = matches!(error.downcast_ref(), Some(ImportError::Foreign | ImportError::Blank));
        let is_unrelated = matches!(error.downcast_ref(), Some(ReadError::Foreign))
            || matches!(error.downcast_ref(), Some(ImportError::OtherTrace))
            || (is_unknown_text && !of_runs.contains(&extension(&input.name)));
        if is_unrelated && input.folder.is_some() {
            let skipped = Skipped { what: printable(&input.name), reason: crate::views::LEFT_OUT.into() };
            Arc::make_mut(&mut sources[0].profile).skipped.push(skipped);
        } else if let Some(job) = sources
            .iter_mut()
            .find(|source| is_traced(source) && matches!(error.downcast_ref(), Some(ImportError::Trace(_))))
        {
            let message = format!("{} is left out, because {}.", printable(&input.name), error.root_cause());
            let finding = Finding::new(Kind::Incomplete, Severity::Warning, message, "Profile that rank again.");
            Arc::make_mut(&mut job.profile).findings.push(finding);
        } else {
            sources.push(input.source(unread(&error.root_cause().to_string())));
        }
    }
    let places: HashMap<&str, usize> = all.iter().map(|input| input.name.as_str()).zip(0..).collect();
    // A watched job's joined folders stay first, and dumps, which have no one file, last.
    sources.sort_by_key(|source| match places.get(source.name.as_str()) {
        Some(&place) => (!all[place].path.is_dir(), place),
        None => (!is_traced(source) || all.iter().any(|input| input.folder.is_none()), usize::MAX),
    });
}

fn is_traced(source: &Source) -> bool {
    source.profile.watched().is_some_and(|watched| watched.traced.is_some())
}

fn unread(reason: &str) -> Profile {
    let message = format!("This file gave no result, because {}.", printable(reason).trim_end_matches('.'));
    let finding =
        Finding::new(Kind::Incomplete, Severity::Warning, message, "If it is a run of this set, repeat that run.");
    Profile { findings: vec![finding], ending: Some(Ending::Completed), ..Profile::new(Origin::Import, String::new()) }
}

/// A job by itself stays what it is.
pub fn joined(sources: Vec<Source>) -> Profile {
    if let [only] = &sources[..]
        && only.profile.watched().is_some()
    {
        return Profile::clone(&only.profile);
    }
    Profile::joined(&sources.into_iter().map(|source| (source.name, source.profile)).collect::<Vec<_>>())
}

/// For a comparison: each folder is one side.
pub fn load_sides(paths: &[PathBuf], hints: &Hints) -> Result<Vec<Source>> {
    if paths.len() == 1 || !paths.iter().any(|path| path.is_dir()) {
        return load(&expand(paths)?, hints, true);
    }
    let side = |path: &Path| {
        let mut sources = load(&expand(&[path.into()])?, hints, true)?;
        Ok(if path.is_dir() {
            Source::saved(path.display().to_string(), Arc::new(joined(sources)))
        } else {
            sources.remove(0)
        })
    };
    paths.iter().map(|path| side(path)).collect()
}

/// Logs of failed runs open for the sake of their findings, but a script must not take them for results.
pub fn has_a_result(sources: &[Source]) -> bool {
    sources.iter().any(|source| source.profile.origin != Origin::Import || !source.profile.is_empty())
}
