//! Made-up lines, in the shapes that the libraries' and launchers' sources print.

use super::*;

fn explain(lines: &[String]) -> (Option<Ending>, Vec<Finding>) {
    let mut causes = Causes::default();
    (1..).zip(lines).for_each(|(number, line)| _ = causes.read(number, line));
    let ending = causes.ending(true);
    (ending, causes.findings(ending.is_some(), false))
}

fn warn(host: &str, words: &str) -> String {
    format!("{host}:77:78 [3] some/file.cc:9 NCCL WARN {words}")
}

#[test]
fn each_common_cause_is_named_with_its_host() {
    let completion = |status: &str| {
        format!("NET/IB: Got completion from peer 192.0.2.9<4> with status={status} opcode=0 vendor_err=129 hca mlx5_4")
    };
    for (line, kind, words) in [
        (warn("oak", "Error: failed to extend /dev/shm/nccl-x to 9 bytes"), Kind::LowLimits, "/dev/shm is full"),
        (warn("oak", "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"), Kind::LowLimits, "locked"),
        (warn("oak", "Call to ibv_reg_mr failed with error Bad address"), Kind::LibraryError, "registered"),
        (warn("oak", "Duplicate GPU detected : rank 0 and rank 1"), Kind::SharedGpu, "same GPU"),
        (warn("oak", &completion("IBV_WC_RETRY_EXC_ERR(12)")), Kind::RankDied, "retries ran out on oak (mlx5_4)"),
        (warn("oak", &completion("4")), Kind::RankDied, "refused access"),
        (warn("oak", &completion("1")), Kind::RankDied, "wrong length"),
        (warn("oak", &completion("19")), Kind::RankDied, "reported an error"),
        (
            warn("oak", "socketStartConnect: Connect to 172.17.0.1<5> failed : Connection refused"),
            Kind::LibraryError,
            "local-only",
        ),
        (warn("oak", "Connect to 192.0.2.9<5> failed : No route to host"), Kind::LibraryError, "unreachable"),
        (warn("oak", "Cuda failure 802 'system not yet initialized'"), Kind::LibraryError, "NVSwitch"),
        (warn("oak", "Cuda failure 2 'out of memory'"), Kind::RankDied, "GPU ran out of memory on oak (GPU 3)"),
        (warn("oak", "Something new, token=abc"), Kind::LibraryError, "line 1: \"Something new, token=(hidden)"),
        ("[oak:00077] Signal: Segmentation fault (11)".into(), Kind::RankDied, "crashed"),
        ("srun: error: oak: task 5: Out Of Memory".into(), Kind::RankDied, "out of memory on oak (rank 5)"),
        (
            "mpirun noticed that process rank 2 with PID 0 on node oak exited on signal 9 (Killed).".into(),
            Kind::RankDied,
            "killed",
        ),
    ] {
        let (_, found) = explain(std::slice::from_ref(&line));
        assert_eq!((found.len(), found[0].kind, &found[0].hosts[..]), (1, kind, &["oak".to_owned()][..]), "{line}");
        assert!(found[0].message.contains(words), "{}", found[0].message);
    }
    assert_eq!(
        explain(&["slurmstepd: error: *** STEP 4.0 ON oak CANCELLED AT 0 DUE TO TIME LIMIT ***".into()]).0,
        Some(Ending::Incomplete)
    );
}

#[test]
fn a_fault_of_the_job_is_named_and_laid_on_no_host() {
    for (line, kind, words) in [
        (warn("oak", "Cuda failure 'named symbol not found'"), Kind::LibraryError, "built for another GPU"),
        (warn("oak", "Cuda failure 800 'operation not permitted'"), Kind::LibraryError, "refused a call"),
        (warn("oak", "MNNVL (cliqueSize 2) is available but not working on this system."), Kind::LibraryError, "IMEX"),
        (
            warn(
                "oak",
                "Error while attaching to shared memory segment /dev/shm/a (size 0), error: No such file or directory",
            ),
            Kind::LibraryError,
            "is missing",
        ),
        ("Invalid number of GPUs: 4 requested but only 2 were found.".into(), Kind::LibraryError, "More GPUs"),
        (
            "At least one pair of MPI processes are unable to reach each other for".into(),
            Kind::LibraryError,
            "No transport",
        ),
        (
            "[rank3]: RuntimeError: Detected mismatch between collectives on ranks.".into(),
            Kind::MismatchedCollectives,
            "different",
        ),
        (
            "[rank0]: RuntimeError: [Rank 0]: Rank 5 failed to pass monitoredBarrier in 9 ms".into(),
            Kind::Hang,
            "Rank 5 failed",
        ),
        ("[rank0]: Timed out waiting 9ms for send operation to complete".into(), Kind::Hang, "timed out"),
    ] {
        let (ending, found) = explain(std::slice::from_ref(&line));
        assert_eq!((ending.is_some(), found[0].kind, found[0].is_between_hosts), (true, kind, true), "{line}");
        assert!(found[0].message.contains(words), "{}", found[0].message);
    }
}

#[test]
fn the_first_failure_is_told_from_a_thousand_ranks_that_lost_it() {
    let mut lines: Vec<String> = (0..1000)
        .map(|rank| warn(&format!("n{}", rank / 8), "socketProgress: Connection closed by remote peer oak<9>"))
        .collect();
    let (_, found) = explain(&lines);
    assert!(
        found[0].is_between_hosts && found[0].message.ends_with("1000 of them name the peer oak: look there first.")
    );
    lines.insert(400, warn("oak", "Cuda failure 'CUDA driver is a stub library'"));
    lines.push("n3: Test NCCL failure common.cu:1 'internal error'".into());
    let (ending, found) = explain(&lines);
    assert_eq!((ending, found.len(), &found[0].hosts[..]), (Some(Ending::RankDied), 1, &["oak".to_owned()][..]));
    assert!(found[0].message.contains("line 401") && found[0].message.ends_with("1000 lines from 125 hosts."));
}

#[test]
fn a_watchdog_timeout_points_at_the_rank_that_had_none() {
    let timeout = |rank| {
        format!(
            "[rank{rank}]:[E1 x.cpp:6] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=_ALLGATHER_BASE)"
        )
    };
    let (ending, found) = explain(&[3, 0, 1].map(timeout));
    assert_eq!((ending, found[0].kind), (Some(Ending::Hang), Kind::Hang));
    assert!(
        found[0].message.starts_with("Rank 3 timed out in all-gather number 7")
            && found[0].message.contains("came from rank 2:")
    );
}

#[test]
fn no_unknown_warning_is_dropped_and_repeats_fold() {
    let word = |index: u8| format!("{}{}", char::from(b'a' + index / 10), char::from(b'a' + index % 10));
    let lines: Vec<String> =
        (0..100).flat_map(|index| [1, 2].map(|size| warn("oak", &format!("{} of {size}", word(index))))).collect();
    let (ending, found) = explain(&lines);
    assert_eq!((ending, found.len()), (None, MAX_KINDS + 1));
    assert!(found[0].message.ends_with("2 lines say so.") && found[MAX_KINDS].message.ends_with("120 lines say so."));
}

#[test]
fn the_last_unknown_warning_before_the_fall_leads() {
    let lines =
        [warn("ash", "Harmless advice"), warn("oak", "Wrong type 4"), warn("elm", "Connection closed by remote peer")];
    let found: Vec<_> =
        explain(&lines).1.into_iter().map(|finding| (finding.severity, finding.hosts.concat())).collect();
    assert_eq!(found, [(Severity::Error, "oak".into()), (Severity::Warning, "ash".into())]);
}

#[test]
fn settings_that_name_a_failure_are_none() {
    assert_eq!(
        explain(&["mpirun -x UCX_ERROR_SIGNALS=SIGILL,SIGSEGV,SIGBUS".into(), "oom_kill_disable 0".into()]),
        (None, Vec::new())
    );
}
