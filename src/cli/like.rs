//! `--like`: a plan made of a watched job's own collectives.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::say;
use crate::collective::{Collective, DataType, Op};
use crate::model::{Case, Groups, JobCall, Plan, Profile};
use crate::text::{abridged, counted};

/// Those with the most time.
const MAX_CALLS: usize = 500;

/// Narrows the plan to the job's calls of the plan's workloads, and says which it has to leave out.
pub fn narrow(plan: &mut Plan, job: &Profile) -> Result<()> {
    let wanted = job.cases.iter().filter(|case| plan.workloads.contains(&case.key.workload) && case.key.ranks > 1);
    let (regular, irregular): (Vec<&Case>, Vec<&Case>) =
        wanted.map(AsRef::as_ref).partition(|case| case.key.groups != Some(Groups::Listed));
    if !irregular.is_empty() {
        let labels: Vec<String> = irregular.iter().map(|case| case.key.label()).collect();
        say(&format!(
            "collscope: --like leaves out communicators that no rule of --groups makes: {}",
            abridged(&labels)
        ));
    }
    if regular.len() > MAX_CALLS {
        say(&format!(
            "collscope: --like leaves out the {} with the least time",
            counted(regular.len() - MAX_CALLS, "size")
        ));
    }
    let calls: BTreeSet<JobCall> =
        regular.iter().take(MAX_CALLS).filter_map(|case| call(case, plan.backends.is_empty())).collect();
    if calls.is_empty() {
        bail!("--like: the job made no collective of these workloads on a communicator that can be rebuilt");
    }
    plan.narrow_to(calls);
    Ok(())
}

/// A type or reduction that collscope lacks becomes a sum of bytes, which moves the same data.
fn call(Case { key, .. }: &Case, takes_backend: bool) -> Option<JobCall> {
    let collective = key.workload.collective()?;
    Some(JobCall {
        workload: key.workload,
        groups: key.groups?,
        ranks: None,
        backend: key.backend.known().filter(|_| takes_backend),
        dtype: (collective != Collective::Barrier).then(|| key.dtype.unwrap_or(DataType::U8)),
        op: collective.rules().reduces.then(|| key.op.unwrap_or(Op::Sum)),
        bytes: key.bytes,
    })
}
