//! How far a run has come.

use super::Source;
use crate::model::{Activity, Case, Check, Ending, Kind, Length, Origin, Profile};
use crate::text::counted;

/// The rounds after which most cases settle.
const USUAL_ROUNDS: f64 = 12.0;

/// The facts of the header line.
pub struct Status {
    /// One or two words.
    pub state: String,
    pub is_bad: bool,
    pub settled: usize,
    /// The cases of the latest sweep, with each link matrix counted as one.
    pub cases: usize,
    /// From 0 to 1; `None` for a run without end.
    pub fraction: Option<f64>,
    /// What a live run has yet to do, and so could still find fault with.
    pub pending: Option<&'static str>,
    pub verification: String,
    /// `2 ranks on 1 host`, or nothing where a log does not say.
    pub extent: String,
}

impl Status {
    /// The first source's. For a set of files it is the worst one's, so that one good file does not speak for all.
    pub fn of_all(sources: &[Source]) -> Self {
        let badness =
            |source: &&Source| (source.profile.ending.map(Ending::badness), source.profile.has_wrong_results());
        let Some(worst) = sources.iter().max_by_key(badness).filter(|_| sources.len() > 2 && !sources[0].live) else {
            return Self::of(&sources[0]);
        };
        let failed = sources.iter().filter(|source| source.profile.ending.is_some_and(Ending::is_failure)).count();
        let status = Self::of(worst);
        let state = if failed > 0 { format!("{failed} failed") } else { status.state };
        let cases = sources.iter().map(|source| source.profile.cases.len()).sum::<usize>().max(status.cases);
        Self {
            state,
            extent: counted(sources.len(), "file"),
            cases,
            settled: cases - (status.cases - status.settled),
            ..status
        }
    }

    pub fn of(source: &Source) -> Self {
        let profile: &Profile = &source.profile;
        let run = profile.latest_run();
        let launch = profile.latest_index();
        let sweep = || profile.cases.iter().filter(|case| case.run == run);
        let rounds = |case: &Case| case.rounds.kept().iter().filter(|round| round.launch == launch).count() as f64;
        let of_cases = sweep().map(|case| (case.settled, rounds(case) / USUAL_ROUNDS));
        let matrices = profile.latest().planned_links().filter(|matrix| matrix.run == run);
        let of_links = matrices.map(|matrix| {
            (matrix.settled, matrix.links.len() as f64 / matrix.pairs(&profile.latest().job).max(1) as f64)
        });
        let shares: Vec<(bool, f64)> = of_cases.chain(of_links).collect();
        let (cases, settled) = (shares.len(), shares.iter().filter(|(is_settled, _)| *is_settled).count());
        let fraction = match profile.plan.as_ref().map(|plan| plan.length) {
            _ if settled == cases => Some(f64::from(settled > 0)),
            Some(Length::Forever) => None,
            Some(Length::DurationNs(length)) => {
                let began =
                    sweep().find_map(|case| case.rounds.kept().first()).map_or(profile.elapsed_ns, |round| round.at_ns);
                Some((profile.elapsed_ns.0.saturating_sub(began.0) as f64 / length.0.max(1) as f64).min(0.99))
            }
            _ => Some(
                shares.iter().map(|&(is_settled, share)| if is_settled { 1.0 } else { share.min(0.95) }).sum::<f64>()
                    / cases as f64,
            ),
        };
        let is_partial_log =
            profile.origin == Origin::Import && profile.findings.iter().any(|found| found.kind == Kind::Incomplete);
        let state = match (profile.ending, profile.activity) {
            (Some(Ending::Completed), _) if is_partial_log => "incomplete".into(),
            (Some(Ending::Completed), _) | (None, Activity::Idle) => "done".into(),
            (Some(Ending::Incomplete), _) if profile.origin == Origin::Watch => "job failed".into(),
            (Some(Ending::Incomplete), _) => "incomplete".into(),
            (Some(Ending::Quit), _) => "stopped".into(),
            (Some(Ending::WrongResults), _) => "wrong results".into(),
            (Some(Ending::RankDied), _) => "job died".into(),
            (Some(Ending::Hang), _) => "job hung".into(),
            (Some(Ending::Signal(number)), _) => format!("signal {number}"),
            (None, _) if !source.live => "unfinished".into(),
            (None, Activity::Starting) => "starting".into(),
            (None, Activity::Sweeping) => "running".into(),
            (None, Activity::Paused) => "paused".into(),
            (None, Activity::Holding) => "holding".into(),
        };
        let is_bad = profile.ending.is_some_and(Ending::is_failure);
        let pending = if profile.latest().planned_links().any(|matrix| matrix.run == run && !matrix.settled) {
            Some("the links are still to be measured")
        } else if profile.origin == Origin::Watch {
            Some("the job goes on")
        } else {
            (settled < cases).then_some("the sweep goes on")
        };
        Self {
            state,
            is_bad,
            settled,
            cases,
            fraction,
            pending: pending.filter(|_| source.live),
            verification: profile.watched().map_or_else(
                || verification(profile),
                |watched| {
                    watched
                        .exit_code
                        .map_or(if watched.traced.is_some() { "traced" } else { "watched" }.into(), |code| {
                            format!("exit code {code}")
                        })
                },
            ),
            extent: extent(source),
        }
    }
}

fn verification(profile: &Profile) -> String {
    let (count, all) = (|wanted| profile.checks().filter(|&check| check == wanted).count(), profile.checks().count());
    match (count(Check::Failed), count(Check::Passed)) {
        (0, _) if profile.findings.iter().any(|finding| finding.kind == Kind::WrongResults) => "check FAILED".into(),
        (0, 0) if profile.is_empty() => String::new(),
        (0, 0) => "unchecked".into(),
        (0, passed) if passed == all => "all verified".into(),
        (0, passed) => format!("{passed}/{all} verified"),
        (failed, _) => format!("{failed} FAILED"),
    }
}

fn extent(source: &Source) -> String {
    let (profile, job) = (&source.profile, &source.launch().job);
    let ranks = profile.cases.iter().map(|case| case.key.ranks).fold(job.ranks.len(), usize::max);
    match job.hosts.len() {
        0 if ranks == 0 => String::new(),
        0 => counted(ranks, "rank"),
        hosts => format!("{} on {}", counted(ranks, "rank"), counted(hosts, "host")),
    }
}
