//! The tables of a watched job.

use super::table::{Cell, Table, Tone};
use crate::analysis::{Analysis, CallTotals, GpuUse, JobTime, LostTime, Source, benchmark_time};
use crate::model::{
    CallPath, CallPlace, CallRow, HotFunction, Job, SiteDetail, SiteRank, TracedStep, Traffic, Watched, WatchedRank,
};
use crate::text::{joined, percent};
use crate::units::{Bytes, Nanos, Rank};

pub const CALLS: &str = "Calls by total time";
pub const FUNCTIONS: &str = "Totals by function";
pub const SITES: &str = "Totals by site";
pub const RANKS: &str = "Ranks, the busiest first";
pub const MESSAGES: &str = "Messages, the largest total first";

/// The title of what a time window does not apply to.
pub fn of_whole_run(title: &str, watched: &Watched) -> String {
    if watched.window.is_some() { format!("{title}, of the whole run") } else { title.into() }
}

/// What the time in no call is called.
pub fn outside(watched: &Watched) -> &'static str {
    match watched.calls.first().map(|row| row.backend.as_str()) {
        _ if watched.is_mostly_nccl() => "outside NCCL",
        Some("gloo") => "outside Gloo",
        _ => "outside MPI",
    }
}

/// A part of the run time: its name, its nanoseconds, and the efficiency that it stands for.
pub type Loss = (&'static str, f64, f64);

pub fn losses(lost: &LostTime) -> Table<'_, Loss> {
    let efficiency = lost.efficiency();
    let parts = [
        ("work of the mean rank", lost.mean_work, efficiency.parallel),
        ("load imbalance", lost.imbalance, efficiency.load_balance),
        ("serialisation", lost.serialisation, efficiency.serialisation),
        ("transfer", lost.transfer, efficiency.transfer),
    ];
    Table::of(parts)
        .words("part of the run", |&(name, ..)| name)
        .numbers("time", |&(_, time, _)| Nanos(time as u64))
        .numbers("share", |&(_, time, _)| Cell::percent(time / lost.run_time))
        .numbers("efficiency", |&(.., efficiency)| Cell::percent(efficiency))
}

pub fn calls<'a>(
    analysis: &'a Analysis,
    time: &'a JobTime,
    rows: impl IntoIterator<Item = &'a CallRow>,
) -> Table<'a, &'a CallRow> {
    let has_benchmark = analysis.sources.iter().any(|source| source.profile.watched().is_none());
    Table::of(rows)
        .words("call", |row| row.function.clone())
        .words("site", |row| row.site.clone())
        .main()
        .if_any()
        .numbers("size", |row| Some(Cell::number(row.size_text()?, row.bytes?.0 as f64)))
        .numbers("calls", |row| Some(row.calls_per_rank()).filter(|&calls| calls > 0))
        .numbers("total", |row| Cell::toned(time.of_callers(row, row.total_ns), Tone::Strong))
        .numbers("share", |row| Cell::percent(time.share_of(time.of_callers(row, row.total_ns))))
        .numbers("waiting", |row| row.waiting_ns.map(|waiting| time.of_callers(row, waiting)))
        .numbers("a call", |row| time.of_one_call(row))
        .numbers("benchmark", move |row| has_benchmark.then(|| benchmark_time(&analysis.panels, row)))
        .if_any()
        .numbers("busbw", |row| row.case().and_then(|case| case.busbw()))
        .words("communicator", |row| row.communicator.clone())
}

/// By site or by function.
pub fn totals<'a>(
    time: &'a JobTime,
    rows: impl IntoIterator<Item = &'a CallTotals<'a>>,
) -> Table<'a, &'a CallTotals<'a>> {
    let extreme = |rank: SiteRank| Cell::number(format!("{} ({})", rank.total_ns, rank.rank), rank.total_ns.0 as f64);
    Table::of(rows)
        .words("function", |row| row.place.function.clone())
        .words("site", |row| row.place.site.clone())
        .main()
        .if_any()
        .numbers("mean", |row| Cell::toned(row.total, Tone::Strong))
        .numbers("waiting", |row| row.waiting)
        .numbers("share", |row| Cell::percent(time.share_of(row.total)))
        .numbers("calls", |row| Some(row.calls).filter(|&calls| calls > 0))
        .numbers("least (rank)", move |row| Some(extreme(row.detail?.least)))
        .if_any()
        .numbers("most (rank)", move |row| Some(extreme(row.detail?.most)))
        .if_any()
        .numbers("ranks", |row| row.place.site.is_some().then_some(row.callers))
        .if_any()
}

impl<'a> Table<'a, &'a CallTotals<'a>> {
    pub fn with_callers(self) -> Self {
        self.words("mostly called from", |row| row.detail?.paths.first()?.callers.first().cloned()).if_any()
    }
}

fn peers(rank: &SiteRank) -> Option<String> {
    rank.peers
        .map(|(lowest, highest)| if lowest == highest { lowest.to_string() } else { format!("{lowest} to {highest}") })
}

/// The most time first.
pub fn site_by_rank<'a>(site: &'a SiteDetail, job: &'a Job) -> Table<'a, SiteRank> {
    let mut ranks = if site.by_rank.is_empty() { vec![site.most, site.least] } else { site.by_rank.clone() };
    ranks.sort_by_key(|rank| std::cmp::Reverse(rank.total_ns));
    Table::of(ranks)
        .numbers("rank", |rank| rank.rank)
        .words("host", |rank| job.host_name(rank.rank).map(String::from))
        .numbers("total", |rank| Cell::toned(rank.total_ns, Tone::Strong))
        .numbers("calls", |rank| rank.calls)
        .numbers("a call", |rank| rank.total_ns.0.checked_div(rank.calls).map(Nanos))
        .words("peers", peers)
        .if_any()
}

pub fn site_by_caller(site: &SiteDetail) -> Table<'_, &CallPath> {
    let of_mean_rank = |total: u64| total / site.callers.max(1) as u64;
    Table::of(&site.paths)
        .numbers("mean", move |path| Cell::toned(Nanos(of_mean_rank(path.total_ns.0)), Tone::Strong))
        .numbers("calls", move |path| of_mean_rank(path.calls))
        .words("called from", |path| (!path.callers.is_empty()).then(|| joined(&path.callers, " ← ")))
        .main()
        .words("through", |path| path.wrappers.last().cloned())
        .if_any()
}

/// One rank's time at each site, the most first.
pub fn rank_by_site(watched: &Watched, rank: Rank) -> Table<'_, (&CallPlace, SiteRank)> {
    let own =
        |site: &SiteDetail| site.by_rank.iter().chain([&site.least, &site.most]).find(|own| own.rank == rank).copied();
    let mut rows: Vec<_> = watched.sites.iter().filter_map(|site| Some((&site.place, own(site)?))).collect();
    rows.sort_by_key(|(_, own)| std::cmp::Reverse(own.total_ns));
    Table::of(rows)
        .words("call", |(place, _)| place.function.clone())
        .words("site", |(place, _)| place.site.clone())
        .main()
        .numbers("total", |(_, own)| Cell::toned(own.total_ns, Tone::Strong))
        .numbers("calls", |(_, own)| own.calls)
        .words("peers", |(_, own)| peers(own))
        .if_any()
}

pub fn hot(rank: &WatchedRank) -> Table<'_, &HotFunction> {
    Table::of(&rank.hot)
        .words("function and line", |function| function.site.clone())
        .main()
        .numbers("time", |function| Cell::toned(function.total(), Tone::Strong))
        .numbers("its peers'", |function| function.peers_ns)
        .words("in", |function| function.callee.clone())
        .if_any()
        .words("called from", |function| function.caller.clone())
}

pub const STEPS: &str = "Steps, as the mean rank has them";

pub fn steps<'a>(watched: &'a Watched, job: &'a Job) -> Table<'a, &'a TracedStep> {
    Table::of(watched.traced.iter().flat_map(|traced| &traced.steps))
        .numbers("step", |step| step.number)
        .numbers("time", |step| step.time_ns)
        .numbers("communication", |step| step.communication_ns)
        .numbers("not hidden", |step| Cell::toned(step.exposed_ns, Tone::Strong))
        .numbers("of it waiting", |step| step.waiting_ns)
        .if_any()
        .words("late", |step| Some(job.locate(&[step.late.as_ref()?.rank])))
        .if_any()
        .numbers("by", |step| Some(step.late.as_ref()?.by_ns))
        .if_any()
        .words("its extra time is in", |step| step.late.as_ref()?.work.as_ref().map(|(work, site)| work.at(site)))
        .if_any()
}

/// A rank's number, and its totals.
pub type RankRow<'a> = (Rank, &'a WatchedRank);

pub fn ranks<'a>(source: &'a Source, watched: &Watched, rows: Vec<RankRow<'a>>) -> Table<'a, RankRow<'a>> {
    let gpu = |&(number, _): &RankRow| GpuUse::of(source, number);
    let throttled = |gpu: GpuUse| match &gpu.throttled_by[..] {
        [] => gpu.sm_clock_mhz.map(|_| "no".into()),
        reasons => Some(format!("{} ({})", percent(gpu.throttled_share), joined(reasons, ", "))),
    };
    let mut caused = vec![0_u64; watched.ranks.len()];
    for delay in &watched.delays {
        caused.get_mut(delay.rank).into_iter().for_each(|time| *time = time.saturating_add(delay.time.total()));
    }
    // A rank that has ended waits for the others, so its shares are of a longer time than its span.
    let share = |rank: &WatchedRank, time: f64| {
        Cell::percent(time / (rank.span_ns.0 as f64 + rank.finalize_ns.0 as f64).max(1.0))
    };
    let of_span = move |rank: &WatchedRank, part: f64| share(rank, part * rank.span_ns.0 as f64);
    let is_split = watched.heard().any(|(_, rank)| rank.waiting_ns.is_some());
    Table::of(rows)
        .numbers("rank", |&(number, _)| number)
        .words("host", |&(number, _)| source.launch().job.host_name(number).map(String::from))
        .numbers(outside(watched), move |(_, rank)| Cell::toned(of_span(rank, rank.outside_calls()), Tone::Strong))
        .numbers("waiting", move |(_, rank)| Some(share(rank, rank.waiting_ns?.0 as f64 + rank.finalize_ns.0 as f64)))
        .if_any()
        .numbers("transfer", move |(_, rank)| Some(share(rank, rank.transfer_ns?.0 as f64)))
        .if_any()
        .numbers("communication", |(_, rank)| rank.exposed_ns.map(|_| rank.collectives_ns + rank.point_to_point_ns))
        .if_any()
        .numbers("hidden", |(_, rank)| rank.hidden_share().map(Cell::percent))
        .if_any()
        .numbers("delays others", move |&(number, _)| is_split.then(|| Nanos(caused[number])))
        .if_any()
        .numbers("arrives last", |(_, rank)| rank.last_share().map(Cell::percent))
        .numbers("collectives", move |(_, rank)| of_span(rank, rank.shares()[0]))
        .numbers("point-to-point", move |(_, rank)| of_span(rank, rank.shares()[1]))
        .numbers("GPU", move |row| Some(gpu(row)?.gpu))
        .if_any()
        .numbers("use", move |row| Some(format!("{}%", gpu(row)?.utilisation_percent?)))
        .if_any()
        .numbers("clock", move |row| Some(format!("{} MHz", gpu(row)?.sm_clock_mhz?)))
        .if_any()
        .numbers("throttled", move |row| throttled(gpu(row)?))
        .if_any()
        .numbers("calls", |(_, rank)| rank.samples.is_none().then_some(rank.calls))
        .words("doing", |(_, rank)| rank.doing.clone())
}

pub fn traffic<'a>(pairs: &'a [Traffic], job: &'a Job) -> Table<'a, &'a Traffic> {
    let rank = |rank: Rank| Cell::number(crate::text::printable(&job.locate(&[rank])), -(rank as f64));
    Table::of(pairs)
        .words("from", move |pair| rank(pair.from_rank))
        .words("to", move |pair| rank(pair.to_rank))
        .numbers("messages", |pair| pair.messages)
        .numbers("total", |pair| pair.bytes)
        .numbers("mean size", |pair| pair.bytes.0.checked_div(pair.messages).map(Bytes))
}
