//! `collscope run`: start a job or join one, show it, and say how it ended.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use super::args::{MeasureArgs, RunArgs};
use super::live::LiveRun;
use super::recording::{blank_profile, claim_output, keep};
use super::screen;
use super::{Exit, files, inputs, like, say, variants};
use crate::analysis::{Analysis, ComparisonSet, Gate, Sides, Source, known_good};
use crate::launch::{self, Jobs, Launcher, Session};
use crate::model::{Ending, Origin, Plan, Profile};
use crate::output::Output;
use crate::probe::Launched;
use crate::report::{self, Format};
use crate::signals::Signals;
use crate::views::{self, Detail};
use crate::wire::{self, RankConfig};

/// What `run` and `tune` both make of their options.
pub struct Setup {
    pub plan: Plan,
    /// For `--like`.
    pub job: Option<Profile>,
    pub ranks: Option<u32>,
    pub config: RankConfig,
}

impl Setup {
    pub fn of(arguments: &MeasureArgs, mut plan: Plan, job: Option<Profile>) -> Result<Self> {
        job.iter().try_for_each(|job| like::narrow(&mut plan, job))?;
        let config = RankConfig {
            plan: Some(plan.clone()),
            hang_timeout: arguments.hang_timeout(),
            mpi: arguments.mpi.as_deref().map(launch::named_mpi).transpose()?,
            nccl_library: arguments.nccl_lib.as_deref().map(std::path::absolute).transpose()?,
            force_mpi_cuda: arguments.force_mpi_cuda,
            telemetry: true,
            ..RankConfig::default()
        };
        Ok(Self { plan, ranks: arguments.np.or(job.as_ref().map(|job| job.latest().ranks() as u32)), job, config })
    }
}

pub fn run(arguments: &RunArgs) -> Result<Exit> {
    let job = arguments.measure.like.as_deref().map(super::input_set::load_job).transpose()?;
    let Setup { plan, ranks, config, .. } =
        Setup::of(&arguments.measure, arguments.plan().map_err(|error| anyhow!(error))?, job)?;
    let launched = launched_directly(arguments)?;
    let has_dashboard = screen::wants_dashboard(&arguments.measure.display);
    let has_keys = has_dashboard && io::stdin().is_terminal();
    let mut config =
        RankConfig { stay: has_keys, direct: launched.is_some(), telemetry: !arguments.no_telemetry, ..config };
    if launched.is_some_and(|launched| launched.rank > 0) {
        return supervise(&wire::to_word(&config));
    }

    let (output, baseline) = open_files(arguments).inspect_err(|_| {
        if launched.is_some() {
            // The other ranks are waiting in MPI_Init, and not every launcher would end them.
            config.plan = None;
            launch::dismiss(&config);
        }
    })?;
    let jobs = if let Some(variant_run) = variants::variant_run(arguments, ranks, &plan, &config)? {
        Jobs::Variants(Box::new(variant_run))
    } else {
        let launcher = match launched {
            Some(_) => Launcher::direct(),
            None => Launcher::choose(arguments.measure.launcher.as_deref(), ranks, &plan, config.mpi.as_deref())?,
        };
        config.launcher = launcher.mpirun();
        Jobs::One { launcher, config: Box::new(config), launches: arguments.measure.launches.unwrap_or(1) }
    };
    let signals = Signals::catch()?;
    let known_good = baseline.as_ref().and_then(|baseline| known_good(&baseline.name, &baseline.profile)).map(Arc::new);
    let blank = Profile {
        label: arguments.measure.label.clone(),
        expectations: arguments.expect.clone(),
        known_good,
        ..blank_profile(Origin::Run, 0)
    };
    let mut session = Session::start(jobs, blank, output.clone(), signals.clone());
    let mut feed = LiveRun { session: &mut session, output: &output, baseline: baseline.clone() };
    let shown = if has_dashboard {
        screen::dashboard(&mut feed, &arguments.measure.display, has_keys, &signals)
    } else {
        screen::progress(&mut feed, &signals);
        Ok(())
    };
    let (profile, refusal) = session.finish();
    if profile.is_empty() && profile.findings.is_empty() {
        return match (refusal, signals.received()) {
            (Some(refusal), None) => bail!("{}", with_launcher_output(refusal, &profile, has_dashboard)),
            (_, signal) => Ok(signal.map_or(Exit::Done, Exit::Signal)),
        };
    }

    let kept_at = keep(&profile, &output);
    let exit = exit_code(&profile, &signals, refusal.is_some());
    let subject = Source::saved(output.path.display().to_string(), profile.into());
    let against_baseline =
        baseline.map(|baseline| ComparisonSet::of(&Analysis::of(vec![baseline, subject.clone()]), &Sides::Usual));
    let analysis = Analysis::of(vec![subject]);
    let printed = files::print_text(arguments.measure.display.ascii, |out| {
        report::write(Format::Text, &analysis, if has_dashboard { Detail::Summary } else { Detail::Usual }, out)?;
        match &against_baseline {
            Some(Ok(compared)) => {
                writeln!(out).and_then(|()| report::write_text(&views::comparison::answer(compared, None), out))?
            }
            Some(Err(reason)) => {
                reason.lines().try_for_each(|line| writeln!(out, "{}", crate::text::printable(line)))?
            }
            None => {}
        }
        if !has_dashboard {
            // The tables have pushed the report's first line out of the terminal.
            writeln!(out)?;
            report::write_text(&[views::report::verdict_line(&analysis)], out)?;
        }
        kept_at.iter().try_for_each(|path| {
            writeln!(out, "\nProfile saved to {}", crate::text::printable(&path.display().to_string()))
        })
    });
    let troubles: Vec<String> =
        [shown.err(), printed.err()].into_iter().flatten().map(|error| format!("{error:#}")).chain(refusal).collect();
    for trouble in &troubles {
        say(&format!("collscope: {trouble}"));
    }
    let is_clean = troubles.is_empty() && kept_at.as_ref() == Some(&output.path);
    let gate = Gate { judges_hosts: true, judges_expectations: true, fail_on: arguments.fail_on.map(Into::into) };
    Ok(match exit {
        Exit::Done if !is_clean => Exit::BadInput,
        Exit::Done => gate.exit(&analysis),
        exit => exit,
    })
}

fn open_files(arguments: &RunArgs) -> Result<(Arc<Output>, Option<Source>)> {
    let read = arguments.baseline.as_deref().into_iter().chain(arguments.measure.like.as_deref());
    let output = claim_output(arguments.output.as_deref(), read)?;
    Ok((output.into(), arguments.baseline.as_deref().map(inputs::load_baseline).transpose()?))
}

pub fn supervise(config: &str) -> Result<Exit> {
    Ok(if launch::supervise(config)? { Exit::Done } else { Exit::JobFailed })
}

/// The launcher that started this process as one of the job's ranks, if one did.
fn launched_directly(arguments: &RunArgs) -> Result<Option<Launched>> {
    let wants_launch = arguments.measure.np.is_some()
        || arguments.measure.launcher.is_some()
        || arguments.measure.launches > Some(1)
        || !arguments.variant.is_empty()
        || !arguments.scan.is_empty();
    match launch::started_as_rank() {
        // A one-task step, such as a script under srun, may launch a job of its own.
        Some(Launched { size: Some(1), .. }) if wants_launch => Ok(None),
        Some(launched) if wants_launch => {
            bail!(
                "{} has already started the ranks: drop --np, --launcher, --launches and variants, or start collscope by itself",
                launched.launcher
            )
        }
        launched => Ok(launched),
    }
}

/// The dashboard took the launcher's output with it, so a failed launch repeats the end of it.
fn with_launcher_output(refusal: String, profile: &Profile, had_dashboard: bool) -> String {
    if !had_dashboard || !profile.latest().job.ranks.is_empty() {
        return refusal;
    }
    let last_lines = profile.log.iter().skip(profile.log.len().saturating_sub(25));
    last_lines.fold(refusal, |message, line| format!("{message}\n  {line}"))
}

fn exit_code(profile: &Profile, signals: &Signals, was_refused: bool) -> Exit {
    if was_refused && profile.ending == Some(Ending::Incomplete) {
        return Exit::BadInput;
    }
    Exit::of_failure(profile.ending).or(signals.received().map(Exit::Signal)).unwrap_or(Exit::Done)
}
