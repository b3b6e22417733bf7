//! The variants of a run, each with its own profile, and the one profile that they make together.

use std::cell::{Cell, RefCell};

use super::spec::VariantSpec;
use crate::launch::launcher::Launcher;
use crate::launch::shared::Shared;
use crate::model::{Ending, Finding, Kind, Profile, Severity};
use crate::wire::RankConfig;

/// One variant through all its launches.
pub struct VariantJob {
    pub spec: VariantSpec,
    pub launcher: Launcher,
    pub config: RankConfig,
    pub shared: Shared,
    /// Why it could not run.
    pub refusal: RefCell<Option<String>>,
    lines_passed_on: Cell<u64>,
}

impl VariantJob {
    pub fn new(spec: VariantSpec, launcher: Launcher, config: &RankConfig) -> Self {
        let mut config = RankConfig {
            takes_turns: true,
            environment: spec.environment.clone(),
            launcher: launcher.mpirun(),
            ..config.clone()
        };
        if let Some((_, library)) = spec.environment.iter().rfind(|(name, _)| name == "COLLSCOPE_NCCL_LIB") {
            config.nccl_library = std::path::absolute(library).ok();
        }
        Self {
            spec,
            launcher,
            config,
            shared: Shared::default(),
            refusal: RefCell::default(),
            lines_passed_on: Cell::new(0),
        }
    }

    pub fn is_out(&self) -> bool {
        self.refusal.borrow().is_some() || self.shared.has_ended()
    }

    /// Forgets a launch that was only a trial.
    pub fn start_over(&self) {
        self.shared.change(|profile| *profile = Profile::default());
        self.refusal.take();
        self.lines_passed_on.set(0);
    }
}

/// Brings the run's profile up to date with its variants' own.
pub fn merge(variants: &[VariantJob], run: &mut Profile) {
    (run.launches, run.cases, run.findings, run.skipped) = Default::default();
    for variant in variants {
        let (name, own) = (&variant.spec.name, variant.shared.read(Profile::clone));
        run.add_variant(name, &own);
        if let Some(reason) = variant.refusal.borrow().as_ref().filter(|_| own.is_empty()) {
            let message = format!("Variant {name} could not start: {}.", reason.trim_end_matches('.'));
            run.findings.push(Finding::new(
                Kind::Incomplete,
                Severity::Error,
                message,
                "The other variants went on without it.",
            ));
        }
        let fresh = own.log_lines.saturating_sub(variant.lines_passed_on.replace(own.log_lines));
        for line in own.log.iter().skip(own.log.len().saturating_sub(fresh as usize)) {
            run.log_line(&format!("[{name}] {line}"));
        }
    }
}

/// The worst of the variants' endings.
pub fn ending(variants: &[VariantJob]) -> Ending {
    let of = |variant: &VariantJob| {
        let refused = variant.refusal.borrow().as_ref().map(|_| Ending::Incomplete);
        variant.shared.read(|profile| profile.ending).or(refused).unwrap_or(Ending::Completed)
    };

    variants.iter().map(of).max_by_key(|ending| ending.badness()).unwrap_or(Ending::Completed)
}
