//! The importers on the project's own made-up logs.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::{Check, Ending, Groups, Kind};

const NEW: &str = include_str!("../../tests/logs/nccl-tests-2026.log");
const OLD: &str = include_str!("../../tests/logs/nccl-tests-2017.log");
const JSON: &str = include_str!("../../tests/logs/nccl-tests.json");
const OSU: &str = include_str!("../../tests/logs/osu.txt");
const IMB: &str = include_str!("../../tests/logs/imb.txt");
const PSSG: &str = include_str!("../../tests/logs/pssg.txt");

const RCCL_JSON: &str = include_str!("../../tests/logs/rccl-tests.json");
const RCCL_CSV: &str = include_str!("../../tests/logs/rccl-tests.csv");
const INSPECTOR: &str = include_str!("../../tests/logs/inspector.log");
const TORCH: &str = include_str!("../../tests/logs/all-reduce-bench.txt");
const OSU_PAIRS: &str = include_str!("../../tests/logs/osu-pairs.txt");

fn import(log: &str, hints: Hints) -> Result<Profile, ImportError> {
    let mut importer = Importer::new(hints);
    if log.starts_with('{') && !is_record(log) {
        importer.read_json(log.as_bytes())
    } else {
        importer.read_log(log.as_bytes())
    }?;
    importer.finish()
}

fn plain(log: &str) -> Profile {
    import(log, Hints::default()).unwrap()
}

fn ranks(ranks: usize) -> Hints {
    Hints { ranks: Some(ranks), ..Hints::default() }
}

fn digest(profile: &Profile) -> Vec<String> {
    let line = |case: &std::sync::Arc<crate::model::Case>| {
        format!("{} x{} {} {}", case.key.label(), case.key.ranks, case.time_ns.unwrap(), case.check)
    };
    profile.cases.iter().map(line).collect()
}

fn kinds(profile: &Profile) -> Vec<Kind> {
    profile.findings.iter().map(|finding| finding.kind).collect()
}

#[test]
fn the_newest_layout_with_debug_lines_inside_a_row() {
    let profile = plain(NEW);
    let expected = [
        "all-gather 3.91 KiB f32 pipelined on nccl x4 10.0 µs passed",
        "all-gather 3.91 KiB f32 in-place pipelined on nccl x4 8.00 µs passed",
        "all-gather 3.81 MiB f32 pipelined on nccl x4 100 µs passed",
        "all-gather 3.81 MiB f32 in-place pipelined on nccl x4 80.0 µs failed",
    ];
    assert_eq!(digest(&profile)[2..], expected);
    assert_eq!((kinds(&profile), profile.cases[2].p99_ns.unwrap().0), (vec![Kind::WrongResults], 11_500));
    assert_eq!(
        profile.latest().transports.iter().map(|transport| transport.host.as_str()).collect::<Vec<_>>(),
        ["7-a"]
    );
    assert_eq!((profile.latest().job.hosts.len(), profile.latest().job.software[0].variables.len()), (2, 1));
}

#[test]
fn the_oldest_layout_is_in_milliseconds_and_names_nothing() {
    assert_eq!(digest(&plain(OLD))[0], "all-reduce 7.63 MiB f32 sum pipelined on nccl x4 2.00 ms passed");
    let failed = plain(&OLD.replace("0 OK", "1 FAILED"));
    assert_eq!((kinds(&failed), failed.cases[0].check), (vec![Kind::WrongResults], Check::Unchecked));
}

#[test]
fn what_is_ambiguous_names_its_flag() {
    let message = |log: &str| import(log, Hints::default()).unwrap_err().to_string();
    let without = |log: &str, parts: &[&str]| {
        crate::text::joined(log.lines().filter(|line| !parts.iter().any(|part| line.contains(part))), "\n")
    };
    assert!(
        message(&without(NEW, &["starting"]))
            .contains("fits all-gather or all-to-all: pass one of them with --collective")
    );
    assert!(message(&without(NEW, &["Rank"])).contains("--ranks"));
    assert!(message(&without(NEW, &["Rank  2", "Rank  3"])).contains("do not fit all-gather on 2 ranks: pass --ranks"));
    assert!(message(OSU).contains("--ranks"));
    assert!(message(PSSG).contains("--collective NAME and --backend NAME"));
    assert!(message(&without(IMB, &["2018"])).contains("name the version"));
    let with_command = format!("$ mpirun ./alltoall_perf -b 8\n{}", without(NEW, &["starting"]));
    assert!(digest(&plain(&with_command))[0].starts_with("all-to-all"));
}

#[test]
fn back_to_back_one_rank_runs_are_fine_and_overlapping_ones_are_not() {
    let [banner, device, header] = [
        "# nThread 1 nGpus 1\n",
        "#  Rank 0 Pid 1 on a device 0 [0x1] X\n",
        "# size count type redop root time algbw busbw #wrong\n",
    ];
    let (name, table) = (
        "# Collective test starting: all_reduce_perf\n",
        format!("{header}8 2 float sum -1 1.00 0.01 0.00 0\n# Out of bounds values : 0 OK\n"),
    );
    assert_eq!(kinds(&plain(&format!("{name}{banner}{device}{table}").repeat(2))), []);
    assert_eq!(
        kinds(&plain(&format!("{name}{banner}{name}{banner}{device}{device}{table}{table}"))),
        [Kind::SingletonRanks]
    );
}

#[test]
fn cpu_time_is_never_taken_for_the_collectives() {
    let profile = plain(&NEW.replace(" time ", " cputime ").replace("1.0e+02", "3.00"));
    assert_eq!(digest(&profile)[0], "all-gather 3.81 MiB f32 pipelined on nccl x4 100 µs passed");
    assert!(kinds(&profile).contains(&Kind::Incomplete));
}

#[test]
fn json_counts_gpus_per_process_and_keeps_no_secret() {
    let profile = plain(JSON);
    let expected = [
        "broadcast 7.81 KiB f64 root 3 pipelined on nccl x4 4.00 µs passed",
        "broadcast 7.81 KiB f64 root 3 in-place pipelined on nccl x4 2.00 µs unchecked",
    ];
    assert_eq!(digest(&profile), expected);
    assert_eq!(
        (kinds(&profile), profile.latest().job.software[0].versions()),
        (vec![Kind::Incomplete], "NCCL 2.28.9".into())
    );
    for profile in [profile, plain(NEW)] {
        assert!(!format!("{profile:?}").contains("hunter2"));
    }
}

#[test]
fn sizes_are_brought_to_the_total() {
    assert_eq!(digest(&import(OSU, ranks(8)).unwrap())[1], "all-to-all 8 KiB i32 on mpi-rocm x8 10.2 µs unchecked");
    assert_eq!(
        digest(&plain(IMB)),
        [
            "reduce-scatter 1 KiB sum on mpi x4 2.00 µs unchecked",
            "all-gather 4 KiB on mpi-nonblocking x4 5.00 µs passed"
        ]
    );
    assert_eq!(plain(&IMB.replace("2018", "2019")).cases[0].key.bytes.0, 4096);
    let nonblocking = IMB.replace("Reduce_scatter", "Ireduce_scatter");
    assert_eq!(plain(&nonblocking).cases[0].key.bytes.0, 1024);
    assert_eq!(plain(&nonblocking.replace("2018", "2019")).cases[0].key.bytes.0, 4096);
    assert_eq!(plain(&nonblocking.replace("2018 Update 1", "2018")).skipped[0].what, "IMB Ireduce_scatter");
    let hints = Hints { collective: Some(Collective::AllGather), backend: Some("nccl".into()), ranks: None };
    assert_eq!(digest(&import(PSSG, hints).unwrap())[0], "all-gather 3.91 KiB pipelined on nccl x4 10.0 µs unchecked");
}

#[test]
fn a_log_cut_anywhere_never_gives_another_time() {
    for log in [NEW, OLD, OSU, IMB, RCCL_JSON, RCCL_CSV, TORCH, OSU_PAIRS] {
        let times =
            |profile: Profile| profile.cases.iter().map(|case| (case.key.bytes, case.time_ns)).collect::<Vec<_>>();
        let whole = times(import(log, ranks(4)).unwrap());
        for cut in (0..log.len()).filter_map(|end| import(&log[..end], ranks(4)).ok()) {
            assert!(times(cut).iter().all(|time| whole.contains(time)));
        }
    }
}

#[test]
fn variants_of_a_collective_stay_apart_and_a_command_line_beats_a_hint() {
    let both = plain(&format!("{IMB}{}", IMB.replace("Iallgather", "Iallgatherv")));
    assert_ne!(both.cases[1].remark, both.cases[3].remark);
    let log = NEW.replace("# Collective test starting: all_gather_perf", "$ ./alltoall_perf");
    let hinted = import(&log, Hints { collective: Some(Collective::AllGather), ..Hints::default() }).unwrap();
    assert!(digest(&hinted)[0].starts_with("all-to-all"));
}

#[test]
fn records_and_rates_become_times_at_the_total_size() {
    let rccl = [
        "reduce-scatter 7.81 KiB f16 max pipelined on rccl x8 4.00 µs passed",
        "reduce-scatter 7.81 KiB f16 max in-place pipelined on rccl x8 2.50 µs failed",
    ];
    let formatted = RCCL_JSON.replace(", ", ",\n  ").replace('{', "{\n  ").replace('}', "\n}");
    for log in
        [RCCL_JSON, &RCCL_JSON.replace('\n', ""), &formatted, RCCL_CSV, &RCCL_CSV.replace(',', ";").replace('.', ",")]
    {
        assert_eq!(digest(&plain(log)), rccl, "{log}");
    }
    assert_eq!(digest(&plain(INSPECTOR)), ["all-gather 4 KiB in-job on nccl x8 20.0 µs unchecked"]);
    let times = |log: &str| {
        import(log, ranks(4))
            .unwrap()
            .cases
            .iter()
            .map(|case| (case.key.ranks, case.key.bytes.0, case.time_ns.unwrap().0 / 10))
            .collect::<Vec<_>>()
    };
    assert_eq!(times(TORCH), [(2, 2_000_000_000, 4_000_000), (2, 1 << 30, 1_000_039)]);
    assert_eq!(times(OSU_PAIRS), [(2, 16, 125), (2, 2048, 200), (2, 2048, 400), (4, 0, 350)]);
    for title in ["Non-Blocking Broadcast", "Non-blocking All-to-Allw Personalized Exchange", "Gatherv Persistent"] {
        assert_eq!(
            times(&format!("# OSU MPI {title} Latency Test v7\n# Size Avg Latency(us)\n8 1.00\n")).len(),
            1,
            "{title}"
        );
    }
    assert_eq!(
        times("# Benchmarking PingPong\n# #processes = 2\n#bytes #repetitions t[usec] Mbytes/sec\n8 1000 0.50 16.00\n"),
        [(2, 8, 50)]
    );
}

#[test]
fn no_failure_passes_for_a_success() {
    let wrong = plain(
        &IMB.replace("         1024         1000         9.00", "Process 2: Got invalid buffer:\n 1024 1000 9.00"),
    );
    assert_eq!((wrong.cases[1].check, kinds(&wrong)[0]), (Check::Failed, Kind::WrongResults));
    for (last_words, ending) in [
        ("[oak:00001] Signal: Bus error (7)", Ending::RankDied),
        ("=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES", Ending::RankDied),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", Ending::RankDied),
        ("slurmstepd: error: *** JOB 7 ON oak CANCELLED AT 0 DUE TO TIME LIMIT ***", Ending::Incomplete),
        ("oak:1:2 [0] a.cc:1 NCCL WARN Connection closed by remote peer", Ending::Completed),
    ] {
        let profile = import(&format!("{OSU}{last_words}\n"), ranks(8)).unwrap();
        assert_eq!((profile.ending, profile.findings.len()), (Some(ending), 1), "{last_words}");
    }
}

/// One list of devices, each as its rank, group, process and host.
fn devices(listed: &[(usize, usize, u32, &str)]) -> String {
    crate::text::joined(
        listed.iter().map(|(rank, group, pid, host)| {
            format!("#  Rank {rank} Group {group} Pid {pid} on {host} device 0 [0x1] X\n")
        }),
        "",
    )
}

/// A table of one all-reduce whose busbw fits so many ranks.
fn table(ranks: f64, micros: f64) -> String {
    let (algbw, header) = (1000.0 / micros, "# size count type redop root time algbw busbw #wrong");
    format!(
        "{header}\n1000000 250000 float sum -1 {micros:.1} {algbw:.2} {:.2} 0\n# Out of bounds values : 0 OK\n",
        algbw * 2.0 * (ranks - 1.0) / ranks
    )
}

#[test]
fn each_run_keeps_its_own_ranks_hosts_groups_and_backend() {
    let banner = "# nThread 1 nGpus 2\n";
    let read = |log: &str| import(log, Hints { collective: Some(Collective::AllReduce), ..Hints::default() }).unwrap();
    let summary = |log: &str| {
        let profile = read(log);
        let of_case = |case: &std::sync::Arc<crate::model::Case>| {
            let hosts =
                crate::text::joined(profile.launch(case.launch.unwrap()).job.hosts.iter().map(|host| &host.name), "");
            format!("{} x{} {} {hosts}", case.key.backend, case.key.ranks, case.time_ns.unwrap())
        };
        (profile.cases.iter().map(of_case).collect::<Vec<_>>(), kinds(&profile))
    };
    let [a, b] = [(1, "a"), (2, "b")].map(|(pid, host)| devices(&[(0, 0, pid, host), (1, 0, pid, host)]));
    let (quick, slow) = (table(2.0, 10.0), table(2.0, 500.0));
    assert_eq!(
        summary(&format!("{banner}{banner}{a}{b}{quick}{slow}")),
        (vec!["nccl x2 10.0 µs ".into(), "nccl x2 500 µs ".into()], vec![Kind::SingletonRanks])
    );
    let rccl = format!("{banner}rccl-tests: Version 1\n{b}{slow}");
    assert_eq!(
        summary(&format!("{banner}{a}{quick}{rccl}{banner}{a}{quick}")).0,
        ["nccl x2 10.0 µs a", "rccl x2 500 µs b", "nccl x2 10.0 µs a"]
    );
    let last_only = [5, 11]
        .map(|last| format!("{}{}", devices(&[(last, 0, last as u32, "a")]), table(last as f64 + 1.0, 10.0)))
        .concat();
    assert_eq!(summary(&last_only).0, ["nccl x6 10.0 µs ", "nccl x12 10.0 µs "]);
    let split =
        format!("{banner}{}{quick}", devices(&[(0, 0, 1, "a"), (1, 1, 2, "a"), (2, 0, 3, "b"), (3, 1, 4, "b")]));
    assert_eq!(
        (&*summary(&split).0[0], read(&split).cases[0].key.groups),
        ("nccl x2 10.0 µs ab", Some(Groups::Stride(2)))
    );
}

#[test]
fn limits_are_named() {
    let message = |log: &str| import(log, Hints::default()).unwrap_err().to_string();
    assert!(message(&"x".repeat(5 << 20)).contains("line 1 is longer than the limit of 4 MiB"));
    assert!(message(&NEW.replace("Rank  3", "Rank 99999999")).contains("limit of 1048576 ranks"));
    assert!(message(&IMB.replace("= 4", "= 99999999")).contains("limit of 1048576 ranks"));
}

const ODD_WORDS: [&str; 14] =
    ["0", "-1", "18446744073709551615", "1e308", "nan", "inf", "N/A", "é", "\n", "\r", "#", "[", ":", ""];

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_mangled_log_panics_or_gives_an_inconsistent_profile(
        logs in prop::collection::vec(prop::sample::select(&[NEW, OLD, JSON, OSU, IMB, PSSG, RCCL_JSON, RCCL_CSV, INSPECTOR, TORCH, OSU_PAIRS][..]), 1..3),
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<prop::sample::Index>(), prop::sample::select(&ODD_WORDS[..]), 0..4u8), 0..8),
        hinted_ranks in prop::option::of(1usize..5),
    ) {
        let text = logs.concat();
        let mut words: Vec<&str> = text.split_inclusive([' ', '\n']).filter(|word| *word != " ").collect();
        for (at, other, odd, kind) in edits {
            let (at, other) = (at.index(words.len()), other.index(words.len()));
            match kind {
                0 => words.swap(at, other),
                1 => words.insert(at, odd),
                2 => words[at] = odd,
                _ => words.splice(at..=at, [odd, " "]).for_each(drop),
            }
        }
        let hints = Hints { ranks: hinted_ranks, collective: Some(Collective::AllGather), backend: Some("x".into()) };
        if let Ok(profile) = import(&words.concat(), hints) {
            prop_assert!(profile.is_consistent());
        }
    }

    #[test]
    fn no_bytes_panic(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
        let log = [NEW.as_bytes(), &bytes].concat();
        prop_assert!(Importer::new(Hints::default()).read_log(&log[..]).is_ok());
    }
}
