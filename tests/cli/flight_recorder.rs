//! PyTorch's flight-recorder dumps. `tests/logs/flight-recorder` has real ones, of three ranks on Gloo.

use serde_json::{Value, json};

use crate::support::*;

/// Such dumps hold no times, so `report` exits 2 after its findings.
fn report(sandbox: &Sandbox, inputs: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("collscope report {inputs} --format json")).exits(2).stdout).unwrap()
}

fn with_dumps() -> Sandbox {
    let sandbox = Sandbox::for_files();
    sandbox.run(&format!("cp -r {}/. .", repository("tests/logs/flight-recorder").display())).exits(0);
    sandbox
}

#[test]
fn the_rank_that_never_joined_or_disagrees_is_named() {
    let sandbox = with_dumps();
    for (inputs, kind, rank, words) in [
        ("timed-out", "hang", 2, "rank 2 never joined gloo:all_reduce of 1024 Float at"),
        ("waiting-json", "hang", 2, "rank 2: in no call, after gloo:broadcast"),
        ("mismatch", "mismatched-collectives", 1, "rank 1: gloo:broadcast"),
        ("mismatch/trace_0 mismatch/trace_2", "hang", 1, "rank 1: left no dump"),
        ("timed-out/trace_0 timed-out/trace_1", "hang", 2, "rank 2: left no dump"),
    ] {
        let report = report(&sandbox, inputs);
        assert_eq!(
            (items(&report["findings"]).len(), &finding(&report, kind)["ranks"]),
            (1, &json!([rank])),
            "{inputs}"
        );
        assert_contains(text(&finding(&report, kind)["message"]), words);
    }
}

#[test]
fn two_jobs_that_hung_keep_their_own_culprits() {
    let report = report(&with_dumps(), "timed-out mismatch/trace_0 mismatch/trace_2");
    assert_eq!(findings(&report, "hang").len(), 2, "{}", report["findings"]);
}

/// A made-up NCCL dump, with only the unfinished calls: each is a group, a number and a name.
fn nccl_dump(calls: &[(usize, u64, &str)], enqueued_in_default: u64) -> String {
    let entry = |(index, &(group, number, name)): (usize, &(usize, u64, &str))| {
        json!({
            "record_id": 900 + index, "pg_id": group, "process_group": [group.to_string(), if group == 0 { "default_pg" } else { "tp" }],
            "collective_seq_id": number, "profiling_name": format!("nccl:{name}"), "input_sizes": [[8]], "input_dtypes": ["Float"],
            "is_p2p": name.contains(' '), "retired": false,
        })
    };
    json!({
        "pg_config": {"1": {"ranks": "[0, 1]"}, "2": {"ranks": "[2, 3]"}},
        "pg_status": {"0": {"last_enqueued_collective": enqueued_in_default.to_string()}},
        "entries": calls.iter().enumerate().map(entry).collect::<Vec<_>>(),
    })
    .to_string()
}

#[test]
fn dumps_of_unfinished_calls_give_one_root_cause() {
    let sandbox = Sandbox::for_files();
    let cause = |folder: &str, dumps: [String; 4]| {
        for (rank, dump) in dumps.iter().enumerate() {
            sandbox.write(&format!("{folder}/dump_{rank}.json"), dump);
        }
        let [found] = &items(&report(&sandbox, folder)["findings"]).to_vec()[..] else { panic!("{folder}") };
        (found["ranks"].clone(), text(&found["message"]).to_owned())
    };
    let waiting = || nccl_dump(&[(0, 41, "all_reduce")], 41);
    let (ranks, message) = cause("absent", [waiting(), waiting(), nccl_dump(&[], 40), waiting()]);
    assert_eq!(ranks, json!([2]));
    assert_contains(&message, "rank 2 never joined nccl:all_reduce of 8 Float (collective 41 of process group 0");

    let stage = |receive| nccl_dump(&[(0, 40, receive), (1, 9, "all_reduce")], 40);
    let behind = nccl_dump(&[(2, 7, "all_reduce"), (2, 8, "all_reduce")], 40);
    let dumps = [stage("recv 0<-2"), stage("recv 1<-3"), behind, nccl_dump(&[(2, 8, "all_reduce")], 40)];
    let (ranks, message) = cause("stuck-gpu", dumps);
    assert_eq!(ranks, json!([2]));
    assert_contains(&message, "which others have finished. That also blocks 3 other ranks.");

    let batch = |message| nccl_dump(&[(0, 40, message), (0, 40, "coalesced"), (0, 41, "all_reduce")], 41);
    let in_turn = nccl_dump(&[(0, 40, "all_reduce"), (0, 41, "all_reduce")], 41);
    assert_eq!(cause("batch", [batch("send 0->1"), batch("recv 1<-0"), in_turn, nccl_dump(&[], 39)]).0, json!([3]));
    assert_contains(&cause("healthy", [(); 4].map(|()| nccl_dump(&[], 40))).1, "agree");
}

#[test]
fn a_pickle_runs_no_code_and_a_bad_one_is_refused() {
    let sandbox = with_dumps();
    sandbox.write("code_0", b"\x80\x02cos\nsystem\nX\x09\x00\x00\x00touch ran\x85R.");
    sandbox.write("cut_0", &std::fs::read(sandbox.path("mismatch/trace_0")).unwrap()[..300]);
    sandbox.write("circle_0", b"\x80\x02}X\x01\x00\x00\x00a]q\x00h\x00as.");
    for file in ["code_0", "cut_0", "circle_0"] {
        sandbox.run(&format!("collscope report {file}")).refuses("no dump of PyTorch's flight recorder");
    }
    assert!(!sandbox.path("ran").exists());
    sandbox.run("cp mismatch/trace_0 dump").exits(0);
    sandbox.run("collscope report dump").refuses("end the file's name with it");
}

#[test]
fn a_pickle_that_is_too_deep_or_too_large_is_refused_in_little_memory() {
    let sandbox = Sandbox::for_files();
    sandbox.write("deep_0", [&b"\x80\x02"[..], &vec![b']'; 1 << 20], &vec![b'a'; (1 << 20) - 1], b"."].concat());
    sandbox
        .run(r#"sh -c '{ printf "\200\002"; head -c 100000000 /dev/zero | tr "\0" "]"; } | gzip -1 >large_0'"#)
        .exits(0);
    for (file, cause) in [("deep_0", "nested more than 12 deep"), ("large_0", "more than the limit of 192 MiB")] {
        sandbox.run(&format!("prlimit --data=500000000 collscope report {file}")).refuses(cause);
    }
}
