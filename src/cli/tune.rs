//! `collscope tune`: check the options, show each trial, and print what was found.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use super::args::{MeasureArgs, TuneArgs};
use super::live::LiveRun;
use super::recording::blank_profile;
use super::run::Setup;
use super::series::{Input, USUAL_LAUNCHES};
use super::tuned_program::Program;
use super::{Exit, files, input_set, say, screen};
use crate::launch::{self, Jobs, Launcher, Session, VariantRunner};
use crate::model::{Backend, Ending, Library, Origin, Plan, Profile};
use crate::signals::Signals;
use crate::tune::{self, DefaultFails, Folder, Request, Stopped};

pub fn tune(arguments: &TuneArgs) -> Result<Exit> {
    let (signals, has_left) = (Signals::catch()?, Arc::default());
    match request(arguments, &signals, &has_left) {
        Ok(Some(request)) => search(request, &arguments.measure, &signals, &has_left),
        Ok(None) => Ok(Exit::Done),
        Err(error) if error.is::<Stopped>() => Ok(failure(&error, &signals)),
        Err(error) => Err(error),
    }
}

/// `None` if the job has nothing that is worth a search, which has then been said.
fn request(arguments: &TuneArgs, signals: &Signals, has_left: &Arc<AtomicBool>) -> Result<Option<Request>> {
    let TuneArgs { output_dir, assume_predefined, measure: arguments, program: words } = arguments;
    let usual = if words.is_empty() { "all-reduce" } else { "all" };
    let plan = arguments.plan(usual).map_err(|error| anyhow!(error))?;
    refuse_what_cannot_be_tuned(&plan)?;
    let mut job = arguments.like.as_deref().map(input_set::load_job).transpose()?;
    let folder = Folder::open(output_dir, arguments.like.as_deref())?;
    let program = (!words.is_empty()).then(|| {
        anyhow::Ok(Program {
            words: words.clone(),
            launcher: Launcher::for_any_program(arguments.launcher.as_deref(), arguments.np, words)?,
            input: Input::of_this_process()?,
            launches: arguments.launches.unwrap_or(USUAL_LAUNCHES).max(2),
            hang_timeout: arguments.timeout,
            scratch: folder.scratch.clone(),
            signals: signals.clone(),
            has_left: has_left.clone(),
            pauses_by_itself: false.into(),
        })
    });
    let program = program.transpose()?;
    if let Some(program) = &program {
        say(&format!(
            "collscope: the program runs at most {} times: once to see its calls and, if rules are found, {} times each with and without them.",
            1 + 2 * program.launches,
            program.launches
        ));
        job = Some(program.watch(&[])?).filter(|job| !job.is_empty());
        job.as_ref().context("no call of the program was seen. collscope watch says why")?;
    }
    let broken_promise = job.as_ref().and_then(|job| job.watched()?.first_not_predefined());
    if let Some(call) = broken_promise.filter(|_| *assume_predefined) {
        bail!("the job does not keep the promise of --assume-predefined: {call}");
    }
    // Collectives that the user has named are tuned in any case.
    let job = match job.as_ref().filter(|_| arguments.workloads.is_empty()).map(tune::worth_tuning) {
        Some(Err(reason)) => {
            let summary = tune::deploy_nothing(&folder, &reason)?;
            return files::print_text(arguments.display.ascii, |out| out.write_all(&summary)).map(|()| None);
        }
        Some(Ok(narrowed)) => Some(narrowed),
        None => job,
    };
    let Setup { plan, job, ranks, config } = Setup::of(arguments, plan, job)?;
    let launcher = match program.as_ref().filter(|program| !program.launcher.is_empty()) {
        Some(program) => Launcher::of(program.launcher.clone()),
        None => Launcher::choose(arguments.launcher.as_deref(), ranks, &plan, config.mpi.as_deref())?,
    };
    Ok(Some(Request {
        plan,
        launcher,
        config,
        folder,
        launches: arguments.launches,
        budget: arguments.variants_budget,
        job,
        program: program.map(|program| Box::new(program) as _),
        assumes_predefined: *assume_predefined,
    }))
}

fn search(request: Request, arguments: &MeasureArgs, signals: &Signals, has_left: &AtomicBool) -> Result<Exit> {
    let checkpoint = Arc::new(files::claim_profile(&request.folder.scratch.join("trial.json"), None)?);
    let ((tell, outcome), has_dashboard) = (channel(), screen::wants_dashboard(&arguments.display));
    let play = move |runner: &VariantRunner| {
        let summary = tune::tune(runner, &request);
        if has_dashboard {
            runner.notify("Tuning is over. q shows the rules.".into());
        }
        // The folder goes too, so that it lasts until the last checkpoint is written.
        let _ = tell.send((summary, request.folder));
    };
    let blank = Profile { label: arguments.label.clone(), ..blank_profile(Origin::Run, 0) };
    let mut session = Session::start(Jobs::Series(Box::new(play)), blank, checkpoint.clone(), signals.clone());
    if has_dashboard {
        let mut feed = LiveRun { session: &mut session, output: &checkpoint, baseline: None };
        screen::dashboard(&mut feed, &arguments.display, io::stdin().is_terminal(), signals)?;
        has_left.store(true, Ordering::Relaxed);
    } else {
        say_each_trial(&session);
    }
    session.finish();
    match outcome.recv().context("an internal error ended the tuning")?.0 {
        Ok(summary) => files::print_text(arguments.display.ascii, |out| out.write_all(&summary)).map(|()| Exit::Done),
        Err(error) => Ok(failure(&error, signals)),
    }
}

fn failure(error: &anyhow::Error, signals: &Signals) -> Exit {
    say(&format!("collscope: {error:#}"));
    match error.downcast_ref() {
        // An incomplete job was refused what it was asked to do.
        Some(&DefaultFails(ending, _)) if ending != Some(Ending::Incomplete) => {
            Exit::of_failure(ending).unwrap_or(Exit::BadInput)
        }
        _ if error.is::<Stopped>() => signals.received().map_or(Exit::Done, Exit::Signal),
        _ => Exit::BadInput,
    }
}

/// The jobs' own output is left out, because some are meant to fail.
fn say_each_trial(session: &Session) {
    let began = Instant::now();
    while !session.is_over() {
        if let Some(title) = session.take_notice() {
            say(&format!("[{:5.1} s] {title}", began.elapsed().as_secs_f64()));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn refuse_what_cannot_be_tuned(plan: &Plan) -> Result<()> {
    if launch::started_as_rank().is_some_and(|launched| launched.size != Some(1)) {
        bail!("tune starts many jobs, so start it by itself and name the launcher with --launcher");
    }
    let of_mpi = plan
        .backends
        .iter()
        .filter(|&&backend| backend.library() == Library::Mpi && backend != Backend::MpiNonblocking);
    if of_mpi.count() > 1
        || plan
            .backends
            .iter()
            .any(|backend| backend.library() == Library::Collscope || backend.is_like(Backend::MpiCudaNonblocking))
    {
        bail!(
            "tune takes nccl or rccl, and at most one of mpi, mpi-cuda and host-transfer, since those three share their rules"
        );
    }
    Ok(())
}
