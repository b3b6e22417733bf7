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
            "rank 5 never joined monitored_barrier",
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
            "[rank{rank}]:[E1 x.cpp:6] [Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=_ALLGATHER_BASE)"
        )
    };
    let (ending, found) = explain(&[3, 0, 1].map(timeout));
    assert_eq!((ending, found[0].kind), (Some(Ending::Hang), Kind::Hang));
    assert_eq!(found[0].ranks, [2]);
    assert!(found[0].message.starts_with("rank 2 holds up all-gather (collective 7 of the default process group)."));
    // The missing rank may be one beyond those in the log.
    assert!(explain(&[1, 0].map(timeout)).1[0].message.starts_with("Rank 1 timed out in all-gather number 7"));
}

fn lines(text: &str) -> Vec<String> {
    text.lines().map(String::from).collect()
}

fn traceback(rank: usize, line: u32, callee: Option<&str>, exception: &str) -> String {
    let callee =
        callee.map(|name| format!("[rank{rank}]:   File \"/x/site-packages/torch/c10d.py\", line 1, in {name}\n"));
    format!(
        "[rank{rank}]: Traceback (most recent call last):\n[rank{rank}]:   File \"/home/fit.py\", line {line}, in epoch\n\
         [rank{rank}]:     Loss\n{}[rank{rank}]: {exception}\n",
        callee.unwrap_or_default()
    )
}

#[test]
fn an_exception_leads_with_its_rank_host_and_line_and_those_that_lost_it_are_counted() {
    let lost = "RuntimeError: [gloo/transport/tcp/pair.cc:9] Connection closed by peer [192.0.2.1]:5";
    let log = traceback(0, 30, Some("all_reduce"), lost)
        + &traceback(3, 21, None, "IndexError: no such sample")
        + "Traceback (most recent call last):\nerrors.ChildFailedError:\n  host      : elm\n  rank      : 3 (local_rank: 1)";
    let (ending, found) = explain(&lines(&log));
    let [only] = &found[..] else { panic!("{found:?}") };
    assert_eq!((ending, &only.ranks[..], only.hosts.concat()), (Some(Ending::RankDied), &[3][..], "elm".into()));
    assert!(only.message.starts_with("IndexError was raised at epoch (fit.py:21) on elm (rank 3)"), "{}", only.message);
    assert!(only.is_between_hosts && only.is_of_software && only.sites == ["epoch (fit.py:21)"]);
}

#[test]
fn timeouts_are_followed_to_the_rank_that_is_behind_or_in_another_call() {
    let gloo =
        |rank, line, call| traceback(rank, line, Some(call), "RuntimeError: Timed out waiting 9ms for recv operation");
    let counts = |rank, enqueued| {
        format!(
            "[rank{rank}]: [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a collective timeout. Last enqueued NCCL work: {enqueued}, last completed NCCL work: 7.\n"
        )
    };
    let watchdog = |rank, call| {
        format!(
            "[rank{rank}]: [Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8, OpType={call}, NumelIn=2)\n"
        )
    };
    let version = |rank, size| {
        format!(
            "Rank {rank} is running collective: CollectiveFingerPrint(SequenceNumber=5, OpType=REDUCE, TensorShape=[{size}])"
        )
    };
    for (log, kind, ranks, words) in [
        (gloo(0, 4, "barrier") + &gloo(2, 4, "barrier"), Kind::Hang, &[1][..], "holds up barrier at epoch (fit.py:4)"),
        (
            gloo(0, 4, "barrier") + &gloo(1, 4, "barrier") + &gloo(2, 9, "gather"),
            Kind::MismatchedCollectives,
            &[2],
            "is at epoch (fit.py:9)",
        ),
        (counts(0, 7) + &counts(1, 9) + &counts(2, 9), Kind::Hang, &[0], "enqueued 7 calls, and others 9"),
        (
            watchdog(0, "REDUCE") + &watchdog(1, "ALLGATHER") + &watchdog(2, "REDUCE"),
            Kind::MismatchedCollectives,
            &[1],
            "rank 1: all-gather",
        ),
        (
            format!("Detected mismatch between collectives on ranks. {}, but {}", version(4, 2), version(0, 3)),
            Kind::MismatchedCollectives,
            &[0, 4],
            "collective 5: rank 0: reduce [3]",
        ),
    ] {
        let (_, found) = explain(&lines(&log));
        assert_eq!((found.len(), found[0].kind, &found[0].ranks[..]), (1, kind, ranks), "{log}");
        assert!(found[0].message.contains(words), "{}", found[0].message);
    }
}

#[test]
fn a_precise_cause_replaces_a_vague_one_and_advice_fits_the_library() {
    let log = [
        warn("oak", "Cuda failure 800 'operation not permitted'"),
        warn("oak", "MNNVL (2) is available but not working"),
    ];
    assert_eq!(explain(&log).1.iter().map(|finding| finding.message.contains("IMEX")).collect::<Vec<_>>(), [true]);
    for (line, words) in [
        ("[oak:7 :0] sock.c:1 UCX  ERROR connect(fd=3, dest_addr=172.17.0.1:4) failed", "UCX_NET_DEVICES"),
        ("[oak:7 :0] ib.c:1 UCX  ERROR something new", "UCX_LOG_LEVEL"),
        ("[oak:00007] *** An error occurred in MPI_Bcast", "--tag-output"),
    ] {
        let advice = &explain(&[line.into()]).1[0].advice;
        assert!(advice.contains(words) && !advice.contains("NCCL"), "{advice}");
    }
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
