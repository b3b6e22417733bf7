//! The choices that only some backends have: overlap, CUDA graphs, registered buffers and 8-bit floats.

use crate::backend::Unsupported;
use crate::collective::DataType;
use crate::model::{
    Backend, CaseKey, Completion, Forced, Placement, Plan, Registration, Skipped, Task, Timing, Workload,
};

const OVERLAPPED_REMARK: &str = "the time is of the collective and a dot kernel together, and the kernel alone takes about as long as the collective";
const UNEVEN_REMARK: &str =
    "the size is what each rank sends; the busiest rank receives the skew times as much as the least busy";

fn graphs(plan: &Plan) -> &[u32] {
    if plan.graph_launches.is_empty() { &[0] } else { &plan.graph_launches }
}

fn registrations(plan: &Plan) -> &[Option<Registration>] {
    if plan.registrations.is_empty() { &[None] } else { &plan.registrations }
}

/// The backend that takes this one's place in an overlapped case.
pub fn nonblocking(backend: Backend) -> Backend {
    match backend {
        Backend::Mpi => Backend::MpiNonblocking,
        Backend::MpiCuda => Backend::MpiCudaNonblocking,
        Backend::MpiRocm => Backend::MpiRocmNonblocking,
        other => other,
    }
}

/// One curve for each backend, and for NCCL one for each choice of graph and registration. The sizes are still to be set.
pub fn curves(plan: &Plan, key: &CaseKey, backends: &[Backend], input_buffers: u32) -> Vec<Task> {
    let mut curves: Vec<Task> = Vec::new();
    for &backend in backends {
        let backend = if key.timing == Timing::Overlapped { nonblocking(backend) } else { backend };
        if curves.iter().any(|curve| curve.backend == backend) {
            continue;
        }
        let (graphs, registrations) =
            if backend.is_nccl() { (graphs(plan), registrations(plan)) } else { (&[0][..], &[None][..]) };
        for &launches in graphs {
            curves.extend(registrations.iter().map(|&registration| Task {
                graph_launches: if key.timing == Timing::Pipelined { launches.max(1) } else { 1 },
                ..Task::new(CaseKey { graph: launches > 0, registration, ..key.clone() }, backend, input_buffers)
            }));
        }
    }
    let forced = |curve: &Task, forced: &Forced| Task {
        key: CaseKey { variant: Some(forced.name.clone()), ..curve.key.clone() },
        forced: forced.parameters.clone(),
        ..curve.clone()
    };
    if plan.forced.is_empty() {
        curves
    } else {
        curves.iter().flat_map(|curve| plan.forced.iter().map(|one| forced(curve, one))).collect()
    }
}

/// What no library can do, whatever it supports otherwise.
pub fn check(task: &Task) -> Result<(), Unsupported> {
    let (key, is_nccl) = (&task.key, task.backend.is_nccl());
    let is_overlapped = key.timing == Timing::Overlapped;
    let reason = if key.dtype.is_some_and(DataType::is_fp8) && !is_nccl {
        "only NCCL has 8-bit floats"
    } else if key.skew.is_some() && key.placement == Some(Placement::InPlace) {
        "uneven blocks cannot be exchanged in place"
    } else if is_overlapped && !is_nccl && task.backend.completion() != Completion::Nonblocking {
        "overlap needs non-blocking calls, which this backend does not have"
    } else if is_overlapped && key.graph {
        "overlap is measured with plain calls, not in a CUDA graph"
    } else {
        return Ok(());
    };
    Err(Unsupported::Combination(reason))
}

/// What a reader must know, where the backend has nothing to say.
pub fn remark(key: &CaseKey) -> Option<&'static str> {
    (key.timing == Timing::Overlapped).then_some(OVERLAPPED_REMARK).or(key.skew.map(|_| UNEVEN_REMARK))
}

/// The options of NCCL's that were asked for, in a plan whose collectives do not run on it.
pub fn unused(plan: &Plan, choices: &[(Workload, Vec<Backend>)]) -> Vec<Skipped> {
    let has_nccl = choices.iter().any(|(workload, backends)| {
        workload.collective().is_some() && backends.iter().any(|backend| backend.is_nccl())
    });
    let options = [
        ("CUDA graphs (-G)", graphs(plan).iter().any(|&launches| launches > 0)),
        ("registered buffers (-R)", registrations(plan).iter().any(Option::is_some)),
    ];
    let unused = options.into_iter().filter(|&(_, is_asked)| is_asked && !has_nccl);
    unused
        .map(|(what, _)| Skipped {
            what: what.into(),
            reason: "they are NCCL's, and no collective runs on that backend".into(),
        })
        .collect()
}
