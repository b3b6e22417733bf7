//! The calls and times that a release of NCCL keeps from its profiler.

use std::collections::BTreeMap;

use collscope_watch::calls::Form;
use collscope_watch::segment::note;

use super::process::Process;
use super::snapshot::JobSnapshot;
use crate::model::{Finding, Kind, Severity, nccl_version};
use crate::text::joined;
use crate::units::Nanos;
use crate::watch::state::State;

/// A call that has had no time for this long, while its rank made no other, is not just waiting for its turn.
const PATIENCE: Nanos = Nanos::from_millis(5000);

/// A note of the library's, what follows the release's name, and the advice.
const NOTES: [(u64, Severity, &str, &str); 6] = [
    (
        note::NCCL_HAS_NO_PROFILER,
        Severity::Warning,
        "is loaded, and has no profiler interface. None of its calls is seen",
        "Use 2.27 or later.",
    ),
    (
        note::NCCL_GIVES_NO_TIMES,
        Severity::Warning,
        "gives no times, so no waiting, straggler or hang is seen in its calls. They are counted, apart from those in a CUDA graph \
         that stays within one host",
        "Use 2.27 or later.",
    ),
    (
        note::NCCL_HIDES_WINDOWS,
        Severity::Warning,
        "does not report all collectives on symmetric windows, and this job has registered some",
        "2.27 hides them all, and 2.28 those that copy engines run. From 2.29 on they are counted.",
    ),
    (
        note::NCCL_MAY_HIDE_WINDOWS,
        Severity::Info,
        "does not report all collectives on symmetric windows, and it is not seen whether this job has any",
        "Nothing is missing unless it calls ncclCommWindowRegister.",
    ),
    (
        note::NCCL_ONE_RANK,
        Severity::Info,
        "does not report collectives on a communicator of one rank, and this job has such a communicator",
        "They are copies within one GPU.",
    ),
    (
        note::NCCL_LOST_CALLS,
        Severity::Warning,
        "made calls that are not counted: of a function that collscope does not know, or on more than 1,024 communicators of one rank",
        "The job itself is not affected. Please report it.",
    ),
];

pub fn unseen(snapshot: &JobSnapshot) -> Vec<Finding> {
    let version = snapshot.processes.iter().map(|process| process.status.nccl_version).find(|&version| version > 0);
    let release = joined([snapshot.vendor().library().to_owned()].into_iter().chain(version.map(nccl_version)), " ");
    let gap = |severity, what: &str, advice: &str| {
        Finding::new(Kind::NotSeen, severity, format!("{release} {what}."), advice)
    };
    let noted = NOTES.iter().filter(|(bit, ..)| snapshot.processes.iter().any(|process| process.status.has_note(*bit)));
    let mut found: Vec<Finding> = noted.map(|&(_, severity, what, advice)| gap(severity, what, advice)).collect();
    found.extend(untimed(snapshot).map(|calls| {
        let advice = "They are counted, but their time is in no total, and a hang in one is not seen. NCCL does this with \
                      symmetric windows up to 2.30, with broadcasts from 2.29, and with what copy engines run.";
        gap(Severity::Warning, &format!("gave no time for {calls}"), advice)
    }));
    let ended = snapshot.processes.iter().filter(|process| process.status.state == State::Ended);
    found.extend(ended.map(|process| process.status.unreplayed).max().filter(|&calls| calls > 0).map(|calls| {
        let what = format!("reported no run of {calls} of the calls that a rank captured into CUDA graphs, so they are not counted");
        let advice = "Either their graphs were never launched, or they are broadcasts or on symmetric windows, which some releases hide.";
        gap(Severity::Warning, &what, advice)
    }));
    found
}

/// Such as `14 of 30 ncclBroadcast calls`. A rank may end before NCCL has reported its last few.
fn untimed(snapshot: &JobSnapshot) -> Option<String> {
    let mut functions: BTreeMap<String, (u64, u64)> = BTreeMap::new();
    for Process { status, rows, .. } in snapshot.processes {
        let is_settled =
            status.has_note(note::NCCL_MISSES_TIMES) || (status.state == State::Ended && status.waited.is_none());
        let has_waited = status.quiet >= PATIENCE && status.waited.is_none();
        for (kind, totals) in rows.iter().filter(|_| !status.has_note(note::NCCL_GIVES_NO_TIMES)) {
            let key = snapshot.catalog.kinds[*kind].0.key;
            if key.form == Form::Nccl {
                let is_sure =
                    totals.timed == 0 && has_waited || is_settled && totals.timed < totals.calls - totals.calls / 100;
                let (untimed, calls) = functions.entry(key.operation.function(key.form)).or_default();
                *untimed += if is_sure { totals.calls.saturating_sub(totals.timed) } else { 0 };
                *calls += totals.calls;
            }
        }
    }
    functions.retain(|_, (untimed, _)| *untimed > 0);
    let parts = functions.iter().map(|(function, (untimed, calls))| format!("{untimed} of {calls} {function} calls"));
    (!functions.is_empty()).then(|| joined(parts, ", "))
}
