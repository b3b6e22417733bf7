//! `collscope tune`: check the options, show each trial, and print what was found.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use super::args::TuneArgs;
use super::live::LiveRun;
use super::recording::blank_profile;
use super::run::Setup;
use super::{Exit, files, say, screen};
use crate::launch::{self, Jobs, Launcher, Session, VariantRunner};
use crate::model::{Backend, Ending, Library, Origin, Plan, Profile};
use crate::signals::Signals;
use crate::tune::{self, DefaultFails, Folder, Request, Stopped};

pub fn tune(TuneArgs { output_dir, assume_predefined, measure: arguments }: &TuneArgs) -> Result<Exit> {
    let Setup { plan, job, ranks, config } =
        Setup::of(arguments, arguments.plan("all-reduce").map_err(|error| anyhow!(error))?)?;
    refuse_what_cannot_be_tuned(&plan)?;
    let broken_promise = job.as_ref().and_then(|job| job.watched()?.first_not_predefined());
    if let Some(call) = broken_promise.filter(|_| *assume_predefined) {
        bail!("the job does not keep the promise of --assume-predefined: {call}");
    }
    let launcher = Launcher::choose(arguments.launcher.as_deref(), ranks, &plan, config.mpi.as_deref())?;
    let (folder, signals) = (Folder::open(output_dir, arguments.like.as_deref())?, Signals::catch()?);
    let checkpoint = Arc::new(files::claim_profile(&folder.scratch.join("trial.json"), None)?);
    let request = Request {
        plan,
        launcher,
        config,
        folder,
        launches: arguments.launches,
        budget: arguments.variants_budget,
        job,
        assumes_predefined: *assume_predefined,
    };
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
        screen::dashboard(&mut feed, &arguments.display, io::stdin().is_terminal(), &signals)?;
    } else {
        say_each_trial(&session);
    }
    session.finish();
    match outcome.recv().context("an internal error ended the tuning")?.0 {
        Ok(summary) => files::print_text(arguments.display.ascii, |out| out.write_all(&summary)).map(|()| Exit::Done),
        Err(error) => {
            let exit = match error.downcast_ref() {
                // An incomplete job was refused what it was asked to do.
                Some(&DefaultFails(ending, _)) if ending != Some(Ending::Incomplete) => {
                    Exit::of_failure(ending).unwrap_or(Exit::BadInput)
                }
                _ if error.is::<Stopped>() => signals.received().map_or(Exit::Done, Exit::Signal),
                _ => Exit::BadInput,
            };
            say(&format!("collscope: {error:#}"));
            Ok(exit)
        }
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
