//! A watched job: how efficient it is, where its time went, and the sections of its report.

use super::document::{Block, Detail, Picture, section};
use super::{charts, job_pictures, job_tables};
use crate::analysis::{Analysis, CallTotals, JobTime, LostTime, Side, Source};
use crate::model::{Job, Watched, WatchedRank};
use crate::text::{counted, joined, percent};
use crate::units::Nanos;

/// Of the pictures in a report.
const PICTURE_COLUMNS: usize = 120;
const PICTURE_ROWS: usize = 64;

fn jobs(analysis: &Analysis) -> Vec<(&Source, &Watched)> {
    let jobs = analysis.sources.iter().filter_map(|source| Some((source, source.watched()?)));
    jobs.filter(|(_, watched)| watched.heard().next().is_some()).collect()
}

/// What follows the verdict, where the report is of one job.
pub fn opening(analysis: &Analysis) -> Option<Block> {
    let [(source, watched)] = jobs(analysis)[..] else { return None };
    let (variant, launches) = (source.launch().variant.as_deref(), source.profile.launches.len());
    let time = |seconds: f64| Nanos((seconds * 1e9) as u64);
    let repeated = Side::of(source, variant, "").and_then(|side| {
        let (low, high) = side.interval()?;
        Some(format!(
            " Over {} launches the run time is {} (95% interval {} to {}).",
            side.launches.len(),
            time(side.seconds()),
            time(low),
            time(high)
        ))
    });
    let of = variant.map(|name| format!(", of {name}")).unwrap_or_default();
    let which = (launches > 1).then(|| format!(" That is launch {} of {launches}{of}.", source.launch_index() + 1));
    Some(Block::Paragraph(headline(watched) + &which.unwrap_or_default() + &repeated.unwrap_or_default()))
}

/// `solver: 7.61 s on 64 ranks. Parallel efficiency 66%.`
pub fn headline(watched: &Watched) -> String {
    let name = watched.program.as_deref().unwrap_or("The job");
    let window = watched.window.map(|window| format!(", from {} to {} of its run", window.from_ns, window.to_ns));
    let efficiency =
        LostTime::of(watched).map(|lost| format!(" Parallel efficiency {}.", percent(lost.efficiency().parallel)));
    let (time, ranks) = (watched.run_time().unwrap_or_default(), counted(watched.ranks.len(), "rank"));
    format!("{name}: {time} on {ranks}{}.{}", window.unwrap_or_default(), efficiency.unwrap_or_default())
}

/// For each watched job among the sources.
pub fn blocks(analysis: &Analysis, detail: Detail) -> Vec<Block> {
    let jobs = jobs(analysis);
    // With several jobs the comparison is the answer, and each job's own tables only add to it.
    let detail = if jobs.len() > 1 && detail == Detail::Usual { Detail::Summary } else { detail };
    let mut blocks = Vec::new();
    for &(source, watched) in &jobs {
        let (time, job) = (JobTime::of(watched), &source.launch().job);
        let of = if jobs.len() > 1 { format!(" in {}", source.name) } else { String::new() };
        let mut add = |heading: &str, parts: Vec<Block>| blocks.extend(section(&format!("{heading}{of}"), parts));
        let mut said = vec![Block::Paragraph(sentence(watched, &time, job))];
        said.extend(LostTime::of(watched).and_then(|lost| job_tables::losses(&lost).block()));
        if jobs.len() == 1 {
            let chart = Some(charts::shares(analysis, watched, None)).filter(|chart| !chart.lines.is_empty());
            let timeline = job_pictures::timeline(watched, job, PICTURE_COLUMNS, PICTURE_ROWS).map(Picture::Timeline);
            let traffic = job_pictures::traffic(watched, job, PICTURE_ROWS, false).map(Picture::Traffic);
            said.push(Block::Pictures([timeline, chart.map(Picture::Lines), traffic].into_iter().flatten().collect()));
        }
        add("Where the time went", said);
        if detail != Detail::All && analysis.has_many_files() {
            continue;
        }
        add(job_tables::STEPS, job_tables::steps(watched, job).shortened(detail, "step"));
        add(job_tables::CALLS, job_tables::calls(analysis, &time, &watched.calls).shortened(detail, "row"));
        if detail != Detail::Summary {
            let [by_function, by_site] = [CallTotals::by_function, CallTotals::by_site].map(|add_up| add_up(watched));
            add(job_tables::FUNCTIONS, job_tables::totals(&time, &by_function).shortened(detail, "function"));
            add(job_tables::SITES, job_tables::totals(&time, &by_site).with_callers().shortened(detail, "site"));
        }
        add(job_tables::RANKS, job_tables::ranks(source, watched, watched.busiest_first()).shortened(detail, "rank"));
        if let Some(&(number, rank)) = watched.busiest_first().first().filter(|_| detail != Detail::Summary) {
            let heading = format!("Functions of the busiest rank, {}", job.locate(&[number]));
            add(
                &heading,
                job_tables::hot(rank)
                    .shortened(if detail == Detail::All { detail } else { Detail::Summary }, "function"),
            );
        }
        if detail != Detail::Summary || watched.is_mostly_nccl() {
            add(
                &job_tables::of_whole_run(job_tables::MESSAGES, watched),
                job_tables::traffic(&watched.traffic, job).shortened(detail, "pair"),
            );
        }
    }
    blocks
}

pub fn sentence(watched: &Watched, time: &JobTime, job: &Job) -> String {
    let polling =
        watched.heard().map(|(_, rank)| rank.polling_ns.0 as f64).sum::<f64>() / watched.heard().count().max(1) as f64;
    let polling = Some(time.share_of(Nanos(polling as u64))).filter(|&share| share >= 0.005);
    let sentence = format!(
        "Of {}, the mean rank spent {} in collectives, {} in point-to-point calls{}{} and {} {}.",
        time.span,
        percent(time.collectives),
        percent(time.point_to_point),
        polling.map(|share| format!(" ({} polling)", percent(share))).unwrap_or_default(),
        if time.finalize >= 0.005 { format!(", {} in MPI_Finalize", percent(time.finalize)) } else { String::new() },
        percent(time.outside_calls()),
        job_tables::outside(watched)
    );
    let mean = |time: fn(&WatchedRank) -> Option<Nanos>| {
        let all: Nanos = watched.heard().map(|(_, rank)| time(rank)).sum::<Option<Nanos>>()?;
        Some(Nanos(all.0 / watched.heard().count().max(1) as u64))
    };
    if let Some((exposed, all)) =
        mean(|rank| rank.exposed_ns).zip(mean(|rank| Some(rank.collectives_ns + rank.point_to_point_ns)))
    {
        let hidden = percent((1.0 - exposed.ratio_to(all)).max(0.0));
        return format!(
            "Of {}, the mean rank communicated for {all}. Compute hid {hidden} of that, which leaves {exposed} that costs time.",
            time.span
        );
    }
    let waiting = mean(|rank| Some(rank.waiting_ns? + rank.finalize_ns)).or_else(|| {
        // A call that has not ended has no figure for its waiting, and may be most of the run.
        let unknown: Nanos = watched.calls.iter().filter(|row| row.waiting_ns.is_none()).map(|row| row.total_ns).sum();
        (time.waiting > unknown || time.share_of(unknown) < 0.1).then_some(time.waiting)
    });
    let waiting = waiting.filter(|time| time.0 > 0).map(|time| format!("It waited {time} for other ranks."));
    let last = time.last.map(|(rank, share)| {
        format!("Last in {} of the sampled collectives: {}.", percent(share), job.locate(&[rank]))
    });
    // Who arrives last may only have waited elsewhere, which the diagnosis knows.
    joined([Some(sentence), waiting, last.filter(|_| watched.delays.is_empty())].into_iter().flatten(), " ")
}
