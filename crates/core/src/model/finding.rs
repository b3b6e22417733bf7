use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::Job;
use crate::units::Rank;

/// Something wrong or worth knowing: where, the evidence, and what to try.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub ranks: Vec<Rank>,
    pub hosts: Vec<String>,
    /// The launches in which it was seen, counting from 1. Empty where it is about no single launch.
    #[serde(default)]
    pub launches: Vec<usize>,
    pub message: String,
    pub advice: String,
    /// Places in the program, as `function (file:line)`, the cause first.
    #[serde(default)]
    pub sites: Vec<String>,
    /// The run time that removing the cause would save.
    #[serde(default)]
    pub gain_s: Option<f64>,
    /// Whether the fault lies with one of the hosts, or between them, and the evidence does not say which.
    #[serde(default)]
    pub is_between_hosts: bool,
    /// Whether a library, a program or a setting is at fault, so that taking its hosts away would mend nothing.
    #[serde(default)]
    pub is_of_software: bool,
    /// Whether a log has several failures, and this is the first.
    #[serde(default)]
    pub is_first_failure: bool,
    /// Where the message quotes one of several places: what each host's own would have said.
    #[serde(skip)]
    pub evidence_by_host: BTreeMap<String, String>,
}

/// In the order in which findings of equal severity are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize, JsonSchema)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    WrongResults,
    MismatchedCollectives,
    RankDied,
    Hang,
    SingletonRanks,
    LibraryError,
    BelowExpected,
    PacketLoss,
    Changed,
    SlowHost,
    SlowLink,
    SlowGroup,
    Straggler,
    LateSender,
    SlowTransfer,
    LinkDegraded,
    SocketFallback,
    #[strum(serialize = "p2p-unused")]
    P2pUnused,
    NoGdr,
    Throttled,
    SharedGpu,
    Oversubscribed,
    BadBinding,
    MixedVersions,
    NoEffect,
    LowLimits,
    NotSeen,
    Incomplete,
    Dip,
    Noisy,
    StillRising,
}

/// How much a finding matters. `--fail-on` goes by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize, JsonSchema)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

impl Kind {
    /// Whether it is about the hosts or the network, rather than how the job was set up.
    pub fn is_fault_of_cluster(self) -> bool {
        matches!(
            self,
            Self::PacketLoss
                | Self::Changed
                | Self::SlowHost
                | Self::SlowLink
                | Self::Straggler
                | Self::LinkDegraded
                | Self::Throttled
        )
    }
}

impl Finding {
    pub fn new(kind: Kind, severity: Severity, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            kind,
            severity,
            ranks: Vec::new(),
            hosts: Vec::new(),
            launches: Vec::new(),
            message: message.into(),
            advice: advice.into(),
            sites: Vec::new(),
            gain_s: None,
            is_between_hosts: false,
            is_of_software: false,
            is_first_failure: false,
            evidence_by_host: BTreeMap::new(),
        }
    }

    /// Names the ranks, and their hosts where the job knows them.
    pub fn on(mut self, job: &Job, ranks: &[Rank]) -> Self {
        self.ranks = ranks.to_vec();
        self.hosts = job.host_names(ranks);
        self
    }
}
