//! Plain data: what to measure, what happened, and the profile that holds it all.

mod apply;
mod backend;
mod case;
mod communicator;
mod course;
mod delays;
mod environment;
mod event;
pub mod examples;
mod expectation;
mod finding;
mod hardware;
mod job;
mod join;
mod key;
mod known_good;
mod launch;
mod links;
mod names;
mod overlap;
mod plan;
mod port_status;
mod ports;
mod profile;
mod rank_times;
mod secrets;
pub mod spacing;
mod split;
mod stacks;
mod task;
mod telemetry;
mod traced;
mod transport;
mod variant;
mod vendor;
mod waiting;
mod watched;
mod window;

pub use backend::{Backend, BackendName, Completion, Library};
pub use case::{
    Batch, Case, CaseId, Check, HeldRound, Mismatch, PlannedCase, Round, Skipped, Statistic, WIDEST_INTERVAL,
};
pub use communicator::{Communicator, Groups};
pub use course::Course;
pub use delays::Delays;
pub use environment::is_tuning_variable;
pub use event::{Activity, Command, Event, PlannedSweep, Refusal, Turn};
pub use expectation::{Bound, Expectation, Figure};
pub use finding::{Finding, Kind, Severity};
pub use hardware::{Gpu, Nic, NicKind, NvLink, Pci, Route};
pub use job::{Host, Job, MpiTransport, NumaNode, RankInfo, Software, in_host_order};
pub use key::{CaseKey, Conditions, Dimension, Role};
pub use known_good::{KnownGood, KnownPort};
pub use launch::{CaseInLaunch, ControlReading, Ending, Launch};
pub use links::{Alone, ClassOfLinks, Confirmation, Direction, Link, LinkClass, LinkMatrix, LinkUpdate};
pub use names::{Memory, Phase, Placement, Registration, Timing, Workload, parse_list};
pub use overlap::Overlap;
pub use plan::{Forced, JobCall, Length, Plan, RankCounts, Roots, Sizes};
pub use port_status::{PortStatus, Suspect};
pub use ports::{PortDirection, PortReadings, Ports, Reading};
pub use profile::{MAX_RANKS, Origin, Profile, Variant};
pub use rank_times::{RankSummary, RankTimes};
pub use secrets::{HIDDEN, harmless_setting, harmless_words, without_secrets};
pub use split::Split;
pub use stacks::{FoldedStack, StackGroup, ThreadState};
pub use task::Task;
pub use telemetry::{
    GpuReading, GpuSummary, NicTraffic, Retransmissions, THROTTLED_BY_HEAT, THROTTLED_BY_POWER, Telemetry,
    TelemetrySample, Usage, throttle_names,
};
pub use traced::{LateRank, Traced, TracedStep, Work};
pub use transport::{Transport, nccl_version};
pub use vendor::Vendor;
pub use waiting::{CallPath, CallPlace, Delay, HotFunction, Lateness, SiteDetail, SiteRank};
pub use watched::{CallRow, Traffic, Watched, WatchedRank, Window};
