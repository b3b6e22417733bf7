//! A run as the screen sees it: a profile that keeps changing, and a way to send commands.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Instant;

use super::checkpoint;
use super::collector::Collector;
use super::launcher::Launcher;
use super::legal_job::Fault;
use super::mailbox::Mailbox;
use super::process::Input;
use super::shared::Shared;
use super::variants::VariantRun;

use crate::model::{Command, Profile};
use crate::output::Output;
use crate::signals::Signals;

use crate::wire::RankConfig;

/// A full queue makes rank 0 wait between batches; nothing is dropped.
const QUEUE: usize = 256;

/// What a run starts.
pub enum Jobs {
    One {
        launcher: Launcher,
        config: Box<RankConfig>,
        launches: u32,
    },
    Variants(Box<VariantRun>),
    /// One run of variants after another, each chosen by how the earlier ones went.
    Series(Box<dyn FnOnce(&VariantRunner) + Send>),
}

/// Runs the members of such a series. The screen shows the present one.
pub struct VariantRunner<'a>(&'a Collector<'a>);

impl VariantRunner<'_> {
    /// Returns all variants' results as one profile, or `None` once the user or a signal has ended the run.
    pub fn run(&self, title: &str, variant_run: &VariantRun) -> Option<Profile> {
        self.0.shared.change(|profile| profile.ending = None);
        self.notify(title.into());
        let _ = variant_run.run(self.0);
        (!self.0.is_stopped()).then(|| self.0.shared.read(Profile::clone))
    }

    /// Runs a job that makes the config's legal calls. `None` once the user or a signal has ended the run.
    pub fn check(&self, launcher: &Launcher, config: RankConfig) -> Option<Result<(), Fault>> {
        self.0.check_legal_calls(launcher, config)
    }

    pub fn notify(&self, notice: String) {
        self.0.shared.notify(notice);
    }
}

/// All the launches of one run, followed on threads of their own.
pub struct Session {
    shared: Arc<Shared>,
    inputs: SyncSender<Input>,
    /// Ends with the reason why the job could not run, if it could not.
    collector: Option<JoinHandle<Option<String>>>,
    revision_shown: u64,
}

impl Session {
    pub fn start(mut jobs: Jobs, profile: Profile, output: Arc<Output>, signals: Signals) -> Self {
        let shared = Arc::new(Shared::default());
        shared.change(|blank| *blank = profile);
        let (inputs, queue) = sync_channel(QUEUE);
        let (state, sender) = (shared.clone(), inputs.clone());
        let collector = std::thread::spawn(move || {
            let mut mailbox = None;
            if let Jobs::One { config, .. } = &mut jobs
                && config.direct
            {
                mailbox = Mailbox::beside(&output.path);
                config.diagnostics_folder = mailbox.as_ref().map(|mailbox| mailbox.folder.clone());
            }
            let (nudge, nudges) = sync_channel(1);
            std::thread::scope(|scope| {
                let (shared, output) = (&*state, &*output);
                scope.spawn(move || checkpoint::keep_saving(shared, output, &nudges));
                let collector = Collector {
                    shared,
                    queue,
                    sender,
                    signals,
                    mailbox,
                    nudge,
                    launches_started: 0.into(),
                    next_tick: Instant::now().into(),
                    has_quit: false.into(),
                };
                match jobs {
                    Jobs::One { launcher, config, launches } => collector.collect(&launcher, &config, launches).err(),
                    Jobs::Series(play) => {
                        play(&VariantRunner(&collector));
                        None
                    }
                    Jobs::Variants(variant_run) => variant_run.run(&collector).err(),
                }
            })
        });
        Self { shared, inputs, collector: Some(collector), revision_shown: 0 }
    }

    /// The profile, if it has changed since the last call.
    pub fn changed(&mut self) -> Option<Profile> {
        let revision = self.shared.newer_than(self.revision_shown)?;
        self.revision_shown = revision.number;
        Some(revision.profile)
    }

    pub fn read<T>(&self, read: impl FnOnce(&Profile) -> T) -> T {
        self.shared.read(read)
    }

    pub fn is_over(&self) -> bool {
        self.collector.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn take_notice(&self) -> Option<String> {
        self.shared.take_notice()
    }

    pub fn steer(&self, command: Command) {
        let _ = self.inputs.send(Input::Steer(command));
    }

    /// Ends the job if it still runs. Returns the profile, and why a launch or a sweep could not run, if one could not.
    pub fn finish(mut self) -> (Profile, Option<String>) {
        let refusal = self.stop();
        (self.read(Profile::clone), refusal)
    }

    fn stop(&mut self) -> Option<String> {
        let collector = self.collector.take()?;
        self.steer(Command::Quit);
        collector.join().unwrap_or_else(|_| Some("an internal error ended the run".into()))
    }
}

/// Even a panic on the screen leaves no rank behind, and a last checkpoint.
impl Drop for Session {
    fn drop(&mut self) {
        self.stop();
    }
}
