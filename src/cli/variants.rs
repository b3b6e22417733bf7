//! Turns `run`'s variant options into a contest.

use anyhow::{Result, anyhow, bail};

use super::args::RunArgs;
use crate::analysis::is_clear;
use crate::launch::{Contender, Contest, Launcher, VariantSpec};
use crate::model::{Plan, without_secrets};
use crate::wire::RankConfig;

/// `None` for a run without variants.
pub fn contest(arguments: &RunArgs, ranks: Option<u32>, plan: &Plan, config: &RankConfig) -> Result<Option<Contest>> {
    let parse = |text: &String| {
        VariantSpec::parse(text).map_err(|error| anyhow!("--variant '{}': {error}", without_secrets(text)))
    };
    let named: Vec<VariantSpec> = arguments.variant.iter().map(parse).collect::<Result<_>>()?;
    if arguments.scan.len() > 1 {
        bail!("--scan takes one variable: give combinations with --variant");
    }
    let specs = VariantSpec::all(&named, arguments.scan.first().map(String::as_str)).map_err(|error| anyhow!(error))?;
    let choose = || Launcher::choose(arguments.measure.launcher.as_deref(), ranks, plan, config.mpi.as_deref());
    let usual = specs.iter().any(|spec| spec.launcher.is_empty()).then(choose).transpose()?;
    let contender = |spec: VariantSpec| {
        let launcher = match &usual {
            Some(usual) if spec.launcher.is_empty() => usual.clone(),
            _ => Launcher::of(spec.launcher.clone()),
        };
        Contender::new(spec, launcher.overlapping(), config)
    };
    let contenders: Vec<Contender> = specs.into_iter().map(contender).collect();
    let (launches, budget) = (arguments.measure.launches, arguments.measure.variants_budget);
    Ok((!contenders.is_empty()).then(|| Contest {
        contenders,
        plan: plan.clone(),
        launches,
        budget,
        is_clear,
        referee: None,
    }))
}
