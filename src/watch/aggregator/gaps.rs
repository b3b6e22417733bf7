//! The calls of a watched job that are not seen, and why.

use std::collections::BTreeSet;

use collscope_watch::segment::note;

use super::process::Process;
use super::snapshot::JobSnapshot;
use crate::model::{Finding, Kind, Severity};
use crate::text::{numbered, printable};
use crate::units::Rank;
use crate::watch::state::Starter;

/// A note of the library's, what it says of the ranks that have it, and the advice.
const NOTES: [(u64, &str, &str); 4] = [
    (
        note::HAS_SPAWNED,
        "started processes with MPI_Comm_spawn, whose calls are not seen",
        "Start all programs at once, with ':' between them.",
    ),
    (
        note::UNKNOWN_INTERFACE,
        "used an MPI whose binary interface is not known",
        "Use an MPI of the Open MPI or MPICH family, or one with the standard interface.",
    ),
    (
        note::BYPASSED,
        "called MPI through a handle from dlopen, as with dlsym, and such calls are not seen",
        "Link the program with MPI, or look the functions up with RTLD_DEFAULT.",
    ),
    (
        note::HAS_PANICKED,
        "met a bug in collscope's library, which then stopped counting",
        "The job itself is not affected. Please report it.",
    ),
];

/// After so many looks at each rank, a job on Gloo should have been seen to wait.
const GLANCES_FOR_A_WAIT: u64 = 3000;

pub fn unseen(snapshot: &JobSnapshot, starters: &[Starter], has_ended: bool) -> Vec<Finding> {
    let gap =
        |message: String, advice: &str| Finding::new(Kind::NotSeen, Severity::Warning, printable(&message), advice);
    let said: BTreeSet<&String> =
        starters.iter().flat_map(|starter| starter.hello.obstacle.iter().chain(&starter.unseen_because)).collect();
    let mut found: Vec<Finding> =
        said.iter().map(|words| gap(format!("Calls go unseen. {words}"), "The job itself is not affected.")).collect();
    let mut add = |test: &dyn Fn(&Process) -> bool, what: &str, advice: &str| {
        let ranks = Vec::from_iter(
            snapshot
                .processes
                .iter()
                .filter(|process| test(process))
                .map(|process| process.rank)
                .collect::<BTreeSet<_>>(),
        );
        if !ranks.is_empty() {
            found.push(gap(format!("{} {what}.", snapshot.job.locate(&ranks)), advice).on(&snapshot.job, &ranks));
        }
    };
    for (bit, what, advice) in NOTES {
        add(&|process| process.status.has_note(bit), what, advice);
    }
    add(
        &|process| process.status.ranks == 0 && process.library.is_some() && !process.status.has_note(note::OF_MPI),
        "used MPI_Session_init. The calls are counted, but not matched between ranks, so it is not seen who waits for whom",
        "A program that calls MPI_Init is seen whole.",
    );
    let is_on_gloo = |process: &Process| process.status.has_note(note::ON_GLOO);
    if let Some(obstacle) =
        snapshot.heard().filter(|process| is_on_gloo(process)).find_map(|process| process.obstacle.as_ref())
    {
        add(&is_on_gloo, "used Gloo, which is seen only through the stack", obstacle);
    } else if snapshot
        .heard()
        .all(|process| process.rows.is_empty() && (has_ended || process.status.glances > GLANCES_FOR_A_WAIT))
    {
        add(
            &is_on_gloo,
            "used Gloo, and no sample of the stack was in a wait that collscope knows",
            "Either the ranks hardly wait, or this PyTorch has no symbol for Work::wait. A torch.profiler trace shows every call.",
        );
    }
    found.extend(super::nccl_gaps::unseen(snapshot));
    if snapshot.ranks.len() > 1
        && snapshot.heard().all(|process| process.status.ranks == 1 && process.library.is_some())
    {
        let message = format!("Each of the {} processes is a job of one rank.", snapshot.ranks.len());
        let advice = "The launcher belongs to another MPI than the program. Name the program's own with --launcher.";
        found.push(Finding::new(Kind::SingletonRanks, Severity::Error, message, advice));
    }
    let unheard: Vec<Rank> = (0..snapshot.ranks.len()).filter(|&rank| snapshot.ranks[rank].is_none()).collect();
    if !unheard.is_empty() && (has_ended || snapshot.heard().any(Process::has_outlasted_a_write)) {
        let advice = "Every rank must be started through collscope and keep LD_PRELOAD, and every host must see the profile's \
                      folder. A host that does not has said where it wrote instead.";
        let message = format!("Nothing was heard of {}.", numbered("rank", &unheard));
        found.push(Finding { ranks: unheard, ..gap(message, advice) });
    }
    if has_ended && starters.is_empty() {
        let advice = "Read what the launcher printed. Every host must have collscope at the same path, and see the profile's folder.";
        found.push(gap("No rank was heard.".into(), advice));
    } else if has_ended
        && found.iter().all(|finding| finding.severity == Severity::Info)
        && snapshot
            .processes
            .iter()
            .all(|process| process.status.calls == 0 && process.library.is_none() && !is_on_gloo(process))
    {
        let advice = "A program is seen if it calls MPI in a shared library, or uses NCCL 2.23 or later. A script, container or \
                      setuid program on the way must keep LD_PRELOAD and COLLSCOPE_WATCH, and the host's network.";
        found.push(gap("No MPI or NCCL call was seen, and no rank on Gloo.".into(), advice));
    }
    found
}
