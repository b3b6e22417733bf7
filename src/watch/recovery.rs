//! Makes the profile of a job whose profile writer has gone, and joins the folders of hosts that shared none.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::aggregator::Exit;
use super::folder::{self, JobFile};
use super::picture::Picture;
use super::state::wall_clock;
use crate::model::{CallRow, Ending, Kind, Profile, WatchedRank};
use crate::output::{Output, Replaces};
use crate::units::Nanos;

/// A job is dead when no host has written for this long beyond two of its periods.
const SILENCE: Duration = Duration::from_secs(2);

/// The hidden folders of jobs in this folder, the oldest first.
pub fn jobs_in(folder: &Path) -> Vec<(PathBuf, JobFile)> {
    let entries = std::fs::read_dir(if folder.as_os_str().is_empty() { ".".as_ref() } else { folder })
        .into_iter()
        .flatten()
        .flatten();
    let hidden = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(folder::PREFIX.as_bytes()));
    let mut jobs: Vec<_> = hidden.filter_map(|entry| Some((entry.path(), JobFile::read(&entry.path())?))).collect();
    jobs.sort_by_key(|(_, job)| job.started);
    jobs
}

/// Does what the job's profile writer would have, unless that lives. A job that still runs gets one checkpoint.
/// `saved` reads what is at the profile's path. Returns where the profile went, if that is elsewhere.
pub fn recover(folder: &Path, job: JobFile, saved: impl FnOnce() -> Option<Profile>) -> io::Result<Option<PathBuf>> {
    let Some(lock) = folder::lock(folder) else { return Ok(None) };
    let path = folder.with_file_name(&job.profile_name);
    let mut picture = Picture::of(job, vec![folder.into()])?;
    picture.read_late();
    let Some(is_running) = is_running(&mut picture, folder) else { return Ok(None) };
    picture.update(picture.written, None);
    if !is_running {
        picture.update(picture.written, Some(Exit { status: picture.aggregator.status_of_ranks() }));
    }
    let saved = saved();
    let is_later = saved.as_ref().is_some_and(|saved| saved.started > picture.profile.started);
    match saved.filter(|saved| (&saved.started, &saved.command) == (&picture.profile.started, &picture.profile.command))
    {
        Some(whole) if whole.ending.is_some() && !is_running => {
            drop(lock);
            picture.put_away(folder, &path);
            return Ok(None);
        }
        Some(checkpoint) => carry_over(checkpoint, &mut picture.profile),
        None => {}
    }
    let usual = Output::claim(&path, Replaces::a_profile(), None).ok();
    let output = match usual.filter(|output| !is_later && output.takes(&picture.profile)) {
        Some(output) => output,
        None if is_running => return Ok(None),
        None => Output::fresh(&path.with_file_name(""), "json")?,
    };
    output.save(&picture.profile)?;
    if !is_running {
        drop(lock);
        picture.put_away(folder, &output.path);
    }
    Ok(Some(output.path.clone()).filter(|saved_at| *saved_at != path))
}

/// Waits until a host writes again, or is overdue. `None` if the profile writer turns out to be alive.
fn is_running(picture: &mut Picture, folder: &Path) -> Option<bool> {
    let (written, touched) = (picture.written, folder::last_sign_of_life(folder)?);
    let patience = 2 * picture.longest_period + SILENCE;
    // This host's clock may be ahead of the job's, so only far older files are taken for dead at once.
    let is_old =
        wall_clock() > written + Nanos::from(30 * patience) && touched.elapsed().is_ok_and(|age| age > 30 * patience);
    let began = std::time::Instant::now();
    // Two periods give a living profile writer the time to show itself.
    while !is_old && began.elapsed() < if picture.written == written { patience } else { 2 * picture.period() } {
        std::thread::sleep(picture.period());
        picture.read_late();
        (folder::last_sign_of_life(folder)? == touched).then_some(())?;
    }
    Some(picture.written != written && !picture.aggregator.is_complete())
}

/// The files have exact totals, but only the profile writer had seen the job's course.
fn carry_over(checkpoint: Profile, profile: &mut Profile) {
    let calls = |profile: &Profile| {
        profile.watched().into_iter().flat_map(|watched| &watched.calls).map(|row| row.calls).sum::<u64>()
    };
    // A host's file is lost if its writer was killed in the middle of a write.
    if calls(&checkpoint) > calls(profile) {
        return *profile = Profile { ending: profile.ending.map(|_| Ending::Incomplete), ..checkpoint };
    }
    profile.launches[0].telemetry = checkpoint.latest().telemetry.clone();
    if profile.ending != Some(Ending::Completed) && profile.launches[0].stacks.len() < checkpoint.latest().stacks.len()
    {
        profile.launches[0].stacks = checkpoint.latest().stacks.clone();
    }
    let hang = checkpoint.findings.iter().find(|finding| finding.kind == Kind::Hang).cloned();
    let is_cut_short = profile.ending.is_some_and(|ending| ending != Ending::Completed);
    if let Some(hang) = hang.filter(|_| is_cut_short && profile.ending != Some(Ending::Hang)) {
        profile.findings.push(hang);
        profile.ending = Some(Ending::Hang);
    }
    let Some((watched, earlier)) =
        profile.launches[0].watched.as_mut().map(std::sync::Arc::make_mut).zip(checkpoint.watched())
    else {
        return;
    };
    (watched.step_ns, watched.delays) = (earlier.step_ns, earlier.delays.clone());
    let identity = |row: &CallRow| (row.place(), row.bin_bytes.or(row.bytes), row.communicator.clone());
    let rows: HashMap<_, &CallRow> = earlier.calls.iter().map(|row| (identity(row), row)).collect();
    for row in &mut watched.calls {
        if let Some(&earlier) = rows.get(&identity(row)) {
            (row.time_course, row.calls_course) = (earlier.time_course.clone(), earlier.calls_course.clone());
            let grown = |time: Nanos| Nanos((time.0 as f64 * row.total_ns.ratio_to(earlier.total_ns)) as u64);
            row.waiting_ns = earlier.waiting_ns.map(grown).or(row.waiting_ns);
        }
    }
    for (rank, earlier) in watched.ranks.iter_mut().zip(&earlier.ranks) {
        let (Some(rank), Some(earlier)) = (rank, earlier.clone()) else { continue };
        let in_calls = |rank: &WatchedRank| rank.collectives_ns + rank.point_to_point_ns;
        let growth = in_calls(rank).ratio_to(in_calls(&earlier));
        let grown = |time: Nanos| Nanos((time.0 as f64 * growth) as u64);
        *rank = WatchedRank {
            waiting_ns: earlier.waiting_ns.map(grown),
            transfer_ns: earlier.transfer_ns.map(grown),
            matched_calls: earlier.matched_calls.max(rank.matched_calls),
            last_arrivals: if earlier.matched_calls > rank.matched_calls {
                earlier.last_arrivals
            } else {
                rank.last_arrivals
            },
            first_step: earlier.first_step,
            collectives_percent: earlier.collectives_percent,
            point_to_point_percent: earlier.point_to_point_percent,
            waiting_percent: earlier.waiting_percent,
            transfer_percent: earlier.transfer_percent,
            hot: earlier.hot,
            ..std::mem::take(rank)
        };
    }
}

/// One job's profile from the hosts' files in these folders. They are left as they are.
pub fn join(folders: Vec<PathBuf>) -> io::Result<Profile> {
    let mut jobs: Vec<JobFile> = folders.iter().filter_map(|folder| JobFile::read(folder)).collect();
    if jobs.iter().any(|job| job.started != jobs[0].started) {
        return Err(io::Error::other("they are the hosts' files of different jobs"));
    }
    let job = jobs.pop().ok_or_else(|| io::Error::other("name the job's own folder too, which ends in .hosts"))?;
    let mut picture = Picture::of(job, folders)?;
    picture.read_late();
    picture.update(picture.written, None);
    picture.update(picture.written, Some(Exit { status: picture.aggregator.status_of_ranks() }));
    Ok(picture.profile)
}
