//! Plain data: what to measure, what happened, and the profile that holds it all.

mod case;
mod environment;
mod event;
mod finding;
mod job;
mod names;
mod plan;
mod profile;
mod telemetry;

pub use case::{Batch, Case, Check, Mismatch, RankSummary, RankTimes, Skipped, Task};
pub use environment::{is_tuning_variable, without_secrets};
pub use event::{Activity, CaseId, Command, Event};
pub use finding::{Finding, Kind, Severity};
pub use job::{Host, Job, NumaNode, RankInfo, Software};
pub use names::{Backend, Memory, Phase, Placement, Timing, Workload, parse_list};
pub use plan::{Length, Plan, Roots, Sizes};
pub use profile::{Ending, FORMAT_VERSION, Profile};
pub use telemetry::Usage;
