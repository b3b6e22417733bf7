//! PyTorch's flight-recorder dumps. `tests/logs/flight-recorder` has real ones, of three ranks on Gloo.

use serde_json::{Value, json};

use crate::support::*;

/// Such dumps hold no times, so `report` exits 2 after its findings.
fn report(sandbox: &Sandbox, inputs: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("collscope report {inputs} --format json")).exits(2).stdout).unwrap()
}

fn with_dumps() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("cp -r {}/. .", repository("tests/logs/flight-recorder").display())).exits(0);
    sandbox
}

#[test]
fn the_rank_that_never_joined_or_disagrees_is_named() {
    let sandbox = with_dumps();
    for (inputs, kind, rank, words) in [
        (
            "timed-out",
            "hang",
            2,
            "rank 2 never joined: ranks 0-1 reached collective 4 of process group 0 (default_pg), gloo:all_reduce of 1024 Float at",
        ),
        ("waiting-json", "hang", 2, "The last call of rank 2 was gloo:broadcast"),
        ("mismatch", "mismatched-collectives", 1, "rank 1: gloo:broadcast"),
        ("mismatch/trace_0 mismatch/trace_2", "hang", 1, "There is no dump that shows rank 1"),
    ] {
        let report = report(&sandbox, inputs);
        assert_eq!(
            (items(&report["findings"]).len(), &finding(&report, kind)["ranks"]),
            (1, &json!([rank])),
            "{inputs}"
        );
        assert_contains(text(&finding(&report, kind)["message"]), words);
    }
    let agreeing = report(&sandbox, "timed-out/trace_0 timed-out/trace_1");
    assert_eq!((items(&agreeing["findings"]).len(), &agreeing["findings"][0]["severity"]), (1, &json!("info")));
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
    let sandbox = Sandbox::new();
    sandbox.write("deep_0", [&b"\x80\x02"[..], &vec![b']'; 1 << 20], &vec![b'a'; (1 << 20) - 1], b"."].concat());
    sandbox
        .run(r#"sh -c '{ printf "\200\002"; head -c 100000000 /dev/zero | tr "\0" "]"; } | gzip -1 >large_0'"#)
        .exits(0);
    for (file, cause) in [("deep_0", "nested more than 12 deep"), ("large_0", "more than the limit of 192 MiB")] {
        sandbox.run(&format!("prlimit --data=500000000 collscope report {file}")).refuses(cause);
    }
}
