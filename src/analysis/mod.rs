//! What profiles mean: curves, headline figures and findings. Nothing here knows where a profile came from.

mod curves;
mod findings;
mod hosts;
mod standings;
mod status;

use std::sync::Arc;

pub use curves::{Metric, Panel, Series};
pub use hosts::HostGroup;
pub use standings::{Standings, Yardstick};
pub use status::Status;

use crate::model::{Finding, Profile};

#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub profile: Arc<Profile>,
    /// Whether a run may still be adding to it.
    pub live: bool,
}

/// One or more profiles, analysed. The first is the subject; the rest are drawn beside it.
pub struct Study {
    pub sources: Vec<Source>,
    pub panels: Vec<Panel>,
    /// Most severe first.
    pub findings: Vec<Finding>,
    pub host_groups: Vec<HostGroup>,
    pub status: Status,
}

impl Study {
    pub fn of(sources: Vec<Source>) -> Self {
        let panels = curves::panels(&sources);
        let findings = findings::diagnose(&sources, &panels);
        let host_groups = hosts::fold(&sources[0].profile.job, &findings);
        Self { status: Status::of(&sources[0]), sources, panels, findings, host_groups }
    }

    pub fn subject(&self) -> &Profile {
        &self.sources[0].profile
    }
}
