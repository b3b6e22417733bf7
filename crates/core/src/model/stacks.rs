//! Where a job's ranks are in their code.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::Rank;

/// Ranks whose stacks are alike. It has names and lines, and never arguments or memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StackGroup {
    pub ranks: Vec<Rank>,
    #[serde(flatten)]
    pub stack: FoldedStack,
}

/// The stack of a rank's main thread.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct FoldedStack {
    pub state: ThreadState,
    /// The library function that it is in, such as `MPI_Allreduce` or `read`.
    pub callee: Option<String>,
    /// The program's own line that led there.
    pub site: Option<String>,
    /// Where another thread is that keeps Python's GIL from it.
    pub gil_holder: Option<String>,
    /// Innermost first. Of a library's frames in a row, only the one that was called from outside it.
    pub frames: Vec<String>,
}

/// What a thread is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ThreadState {
    /// By a signal or a debugger.
    Stopped,
    Sleeping,
    #[default]
    Running,
    /// In a call of MPI, NCCL or Gloo, whether it spins there or sleeps.
    Waiting,
}

impl FoldedStack {
    /// What follows its ranks in a sentence, such as `sleeps in read, at load (loader.py:88)`.
    pub fn words(&self, is_plural: bool) -> String {
        let [one, several] = match self.state {
            _ if self.gil_holder.is_some() => ["waits for the GIL", "wait for the GIL"],
            ThreadState::Stopped => ["is stopped", "are stopped"],
            ThreadState::Sleeping => ["sleeps", "sleep"],
            ThreadState::Running => ["computes", "compute"],
            ThreadState::Waiting => ["waits", "wait"],
        };
        let verb = if is_plural { several } else { one };
        let place = match (self.callee.as_ref().filter(|_| self.gil_holder.is_none()), &self.site) {
            (Some(callee), Some(site)) if self.state == ThreadState::Waiting => format!(" in {callee} at {site}"),
            (Some(callee), Some(site)) => format!(" in {callee}, at {site}"),
            (Some(callee), None) => format!(" in {callee}"),
            (None, Some(site)) => format!(" at {site}"),
            (None, None) => " at a place that could not be read".into(),
        };
        let holder = self.gil_holder.as_ref().map(|holder| format!(", which another thread holds at {holder}"));
        format!("{verb}{place}{}", holder.unwrap_or_default())
    }

    /// The cause first.
    pub fn sites(&self) -> Vec<String> {
        self.gil_holder.iter().chain(&self.site).cloned().collect()
    }
}
