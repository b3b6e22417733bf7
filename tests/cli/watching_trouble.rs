//! `watch` on jobs that go wrong, and what it must never do to a job.

use std::os::unix::process::ExitStatusExt;

use serde_json::{Value, json};

use crate::support::*;
use crate::watching::compile;

fn troubled(mpi: Mpi) -> Sandbox {
    let sandbox = Sandbox::with(mpi);
    compile(&sandbox, "mpicc", "troubled.c");
    sandbox
}

/// Waits until the checkpoint has a finding of this kind.
pub fn await_finding(sandbox: &Sandbox, kind: &str) -> Value {
    assert!(
        eventually(|| sandbox.path("p.json").exists() && !findings(&sandbox.profile(), kind).is_empty()),
        "no {kind}"
    );
    finding(&sandbox.profile(), kind).clone()
}

#[test]
fn a_hang_names_who_never_came_and_a_long_phase_is_none_and_neither_ends_the_job() {
    for (trouble, kind, doing) in [("sleeps", "hang", "troubled.c:20"), ("computes", "straggler", ": computes ")] {
        let sandbox = troubled(Mpi::Default);
        let job = sandbox.spawn(&format!("collscope watch --np 2 -T 1 -J p.json -- ./program {trouble}"));
        let found = await_finding(&sandbox, kind);
        assert_eq!(found["ranks"], json!([1]));
        for part in ["rank 0 on", "MPI_Allreduce of 8 B at main (troubled.c:24) (collective 11", "never joined", doing]
        {
            assert_contains(text(&found["message"]), part);
        }
        assert_eq!(findings(&sandbox.profile(), "hang").len(), usize::from(kind == "hang"));
        sandbox.write("go", "");
        assert_eq!(Sandbox::wait(job).exits(0).stdout, "the job's last words\n");
        assert!(findings(&sandbox.report(), "hang").is_empty());
    }
}

#[test]
fn a_death_and_a_mismatch_name_the_rank_and_the_call() {
    for mpi in Mpi::each() {
        let sandbox = troubled(mpi);
        for (trouble, kind, words) in [
            ("crashes", "rank-died", "SIGSEGV"),
            ("aborts", "rank-died", "called MPI_Abort"),
            ("root", "mismatched-collectives", "with root 2"),
        ] {
            let alone = sandbox.run(&format!("mpirun -n 3 ./program {trouble}")).code;
            let watched = sandbox.run(&format!("collscope watch --np 3 -J p.json -- ./program {trouble}")).code;
            // MPICH's launcher mixes the signals of the ranks that it has killed into its code.
            assert!(
                watched == alone || (mpi == Mpi::Mpich && watched > Some(0) && alone > Some(0)),
                "{trouble}: {watched:?} {alone:?}"
            );
            let report = sandbox.report();
            assert_eq!(finding(&report, kind)["ranks"], json!([2]), "{mpi:?} {trouble}");
            assert_contains(text(&finding(&report, kind)["message"]), words);
            assert_contains(text(&finding(&report, kind)["message"]), "troubled.c:");
        }
    }
}

#[test]
fn input_output_arguments_preloads_and_the_exit_code_are_the_programs_own() {
    let mut sandbox = Sandbox::new();
    sandbox.write("input", b"caf\xe9\r\n\x1b[1mno newline");
    sandbox.write("job", r#"cat; printf '%s|' "$@" "${LD_PRELOAD%%:*}" >&2; exit 7"#);
    sandbox.set("LD_PRELOAD", "libm.so.6");
    for launch in ["", "--np 1"] {
        let line = format!(r#"sh -c '"$0" watch {launch} -J p.json -- sh job -np "a b" \$x <input >output' collscope"#);
        assert_contains(&sandbox.run(&line).exits(7).stderr, "-np|a b|$x|libm.so.6|");
        assert_eq!(std::fs::read(sandbox.path("output")).unwrap(), std::fs::read(sandbox.path("input")).unwrap());
    }
}

#[test]
fn the_job_outlives_a_front_end_that_is_killed_or_stopped() {
    for name in ["KILL", "STOP"] {
        let sandbox = troubled(Mpi::Default);
        let front_end = sandbox.spawn("collscope watch --np 2 -T 1 -J p.json -- ./program sleeps");
        let pid = front_end.id().into();
        await_finding(&sandbox, "hang");
        signal(pid, name);
        sandbox.write("go", "");
        assert!(eventually(|| sandbox.profile()["ending"] == "completed"));
        signal(pid, "CONT");
        let output = front_end.wait_with_output().unwrap();
        assert_eq!(
            (output.stdout, output.status.signal()),
            (b"the job's last words\n".into(), (name == "KILL").then_some(9))
        );
    }
}

#[test]
fn the_job_outlives_a_full_disk() {
    let sandbox = troubled(Mpi::Default);
    if !sandbox.is_root() {
        return;
    }
    let script = r#"mkdir disk; mount -t tmpfs -o size=64k tmpfs disk
        TMPDIR=$PWD "$0" watch --np 2 -J disk/p.json -- sh -c 'cat /dev/zero >>disk/filler; exec ./program late'"#;
    sandbox.write("job", script);
    let outcome = sandbox.run("unshare --mount sh -ec '. ./job' collscope").exits(0);
    assert_eq!(outcome.stdout, "the job's last words\n");
    assert_contains(&outcome.stderr, "cannot save the profile to disk/p.json");
    assert_contains(&outcome.stderr, "Profile saved to");
}

#[test]
fn quitting_asks_before_it_ends_the_job() {
    let sandbox = troubled(Mpi::Default);
    let start = || Terminal::start(&sandbox, "collscope watch --np 2 -J p.json -- ./program sleeps", 100, 30);
    let mut terminal = start();
    terminal.shows("MPI_Allreduce").press("\x03").shows("End the job?").press("n3").shows("arrives last").press("qy");
    assert!(eventually(|| sandbox.path("p.json").exists() && sandbox.profile()["ending"] == "quit"));
    terminal.shows("Profile saved");
    sandbox.assert_no_rank_is_left();
    assert!(!sandbox.path("finished").exists());

    let mut terminal = start();
    terminal.shows("MPI_Allreduce").press("ql");
    assert!(eventually(|| !terminal.screen().alternate_screen()));
    sandbox.write("go", "");
    terminal.exits(0);
    assert!(sandbox.path("finished").exists());
}
