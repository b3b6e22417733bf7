//! Turns `run`'s variant options into a run of variants.

use anyhow::{Result, anyhow, bail};

use super::args::RunArgs;
use crate::analysis::is_clear;
use crate::launch::{Launcher, VariantJob, VariantRun, VariantSpec};
use crate::model::{Plan, without_secrets};
use crate::wire::RankConfig;

/// What `--variant` and `--scan` say.
pub fn specs(variants: &[String], scan: &[String]) -> Result<Vec<VariantSpec>> {
    let parse = |text: &String| {
        VariantSpec::parse(text).map_err(|error| anyhow!("--variant '{}': {error}", without_secrets(text)))
    };
    let named: Vec<VariantSpec> = variants.iter().map(parse).collect::<Result<_>>()?;
    if scan.len() > 1 {
        bail!("--scan takes one variable: give combinations with --variant");
    }
    VariantSpec::all(&named, scan.first().map(String::as_str)).map_err(|error| anyhow!(error))
}

/// `None` for a run without variants.
pub fn variant_run(
    arguments: &RunArgs,
    ranks: Option<u32>,
    plan: &Plan,
    config: &RankConfig,
) -> Result<Option<VariantRun>> {
    let specs = specs(&arguments.variant, &arguments.scan)?;
    let choose = || Launcher::choose(arguments.measure.launcher.as_deref(), ranks, plan, config.mpi.as_deref());
    let usual = specs.iter().any(|spec| spec.launcher.is_empty()).then(choose).transpose()?;
    let variant = |spec: VariantSpec| {
        let launcher = match &usual {
            Some(usual) if spec.launcher.is_empty() => usual.clone(),
            _ => Launcher::of(spec.launcher.clone()),
        };
        VariantJob::new(spec, launcher.overlapping(), config)
    };
    let variants: Vec<VariantJob> = specs.into_iter().map(variant).collect();
    let (launches, budget) = (arguments.measure.launches, arguments.measure.variants_budget);
    Ok((!variants.is_empty()).then(|| VariantRun {
        variants,
        plan: plan.clone(),
        launches,
        budget,
        is_clear,
        pruner: None,
    }))
}
