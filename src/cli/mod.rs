//! Arguments, printing and exit codes.

mod args;
mod doctor;
mod documents;
mod files;
mod hosts_files;
mod input_set;
mod inputs;
#[cfg(feature = "mpi")]
mod like;
#[cfg(feature = "mpi")]
mod live;
mod manual;
mod piped;
#[cfg(feature = "mpi")]
mod recording;
#[cfg(feature = "mpi")]
mod run;
mod screen;
#[cfg(feature = "mpi")]
mod series;
#[cfg(feature = "mpi")]
mod stacks;
mod traces;
#[cfg(feature = "mpi")]
mod tune;
#[cfg(feature = "mpi")]
mod tuned_program;

#[cfg(feature = "mpi")]
mod variants;
mod view;
#[cfg(feature = "mpi")]
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::analysis::Exit;
use crate::store;
use crate::text::printable;
use args::{Cli, Subcommand};

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Done => 0,
            Exit::GateFailed => 1,
            Exit::BadInput => 2,
            Exit::WrongResults => 3,
            Exit::JobFailed => 4,
            Exit::Signal(number) => 128 + number as u8,
        })
    }
}

pub fn main() -> ExitCode {
    // mpirun's spelling, which clap would read as `-n p`.
    let own_words = std::env::args_os().take_while(|word| word != "--").count();
    let respell = |(index, word)| if word == "-np" && index < own_words { "--np".into() } else { word };
    let arguments = std::env::args_os().enumerate().map(respell);
    let outcome = match Cli::try_parse_from(arguments) {
        Ok(cli) => dispatch(cli.subcommand),
        Err(_) if is_quiet_rank() => Ok(Exit::Done),
        Err(error) => {
            let _ = error.print();
            Ok(if error.use_stderr() { Exit::BadInput } else { Exit::Done })
        }
    };
    let exit = outcome.unwrap_or_else(|error| {
        // Rank 0 meets the same error and reports it. If the others failed too, the launcher might kill it first.
        if is_quiet_rank() {
            return Exit::Done;
        }
        say(&format!("collscope: {error:#}"));
        Exit::BadInput
    });
    exit.into()
}

fn is_quiet_rank() -> bool {
    #[cfg(feature = "mpi")]
    return std::env::args_os().nth(1).is_some_and(|word| word == "run")
        && crate::launch::started_as_rank().is_some_and(|launched| launched.rank > 0);
    #[cfg(not(feature = "mpi"))]
    false
}

/// A line on stderr. Unlike `eprintln!`, it survives a closed pipe.
fn say(message: &str) {
    let lines: Vec<String> = message.lines().map(printable).collect();
    let _ = io::stderr().write_all(format!("{}\n", lines.join("\n")).as_bytes());
}

fn dispatch(subcommand: Subcommand) -> Result<Exit> {
    match subcommand {
        #[cfg(feature = "mpi")]
        Subcommand::Run(arguments) => return run::run(&arguments),
        #[cfg(feature = "mpi")]
        Subcommand::Watch(arguments) => return watch::watch(&arguments),
        #[cfg(feature = "mpi")]
        Subcommand::Stacks(arguments) => return stacks::stacks(&arguments),
        #[cfg(feature = "mpi")]
        Subcommand::StacksOfHost => stacks::tell_of_this_host()?,
        #[cfg(feature = "mpi")]
        Subcommand::Tune(arguments) => return tune::tune(&arguments),
        #[cfg(feature = "mpi")]
        Subcommand::ProfileWriter { config } => watch::be_profile_writer(&config)?,
        #[cfg(feature = "mpi")]
        Subcommand::Witness => crate::watch::front::witness::serve()?,
        #[cfg(feature = "mpi")]
        Subcommand::Writer { config } => watch::be_writer(&config)?,
        #[cfg(feature = "mpi")]
        Subcommand::Starter { config } => watch::be_starter(&config)?,
        #[cfg(feature = "mpi")]
        Subcommand::Supervisor { config } => return run::supervise(&config),
        #[cfg(feature = "mpi")]
        Subcommand::Rank { config } => crate::launch::become_rank(&config)?,
        #[cfg(feature = "mpi")]
        Subcommand::Guard { leader } => crate::launch::guard(leader)?,
        #[cfg(not(feature = "mpi"))]
        Subcommand::Run(_)
        | Subcommand::Watch(_)
        | Subcommand::Stacks(_)
        | Subcommand::StacksOfHost
        | Subcommand::Tune(_)
        | Subcommand::ProfileWriter { .. }
        | Subcommand::Witness
        | Subcommand::Writer { .. }
        | Subcommand::Starter { .. }
        | Subcommand::Guard { .. }
        | Subcommand::Supervisor { .. }
        | Subcommand::Rank { .. } => {
            anyhow::bail!(
                "this is the viewer-only build, which cannot measure: build collscope with its default features"
            )
        }
        Subcommand::View(arguments) => return view::view(&arguments),
        Subcommand::Report(arguments) => return documents::report(&arguments),
        Subcommand::Compare(arguments) => return documents::compare(&arguments),
        Subcommand::Import(arguments) => return documents::import(&arguments),

        Subcommand::Doctor { mpi } => files::print(|out| doctor::write(mpi.as_deref(), out))?,
        Subcommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "collscope", &mut script);
            files::print(|out| out.write_all(&script))?;
        }
        Subcommand::Man => files::print(manual::write)?,
        Subcommand::Schema => files::print(|out| out.write_all(store::schema().as_bytes()))?,
    }
    Ok(Exit::Done)
}
