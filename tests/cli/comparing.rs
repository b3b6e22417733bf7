//! `compare`, and the Compare tab.

use serde_json::{Value, json};

use crate::profiles::{recording, with_recording};
use crate::support::{Sandbox, Terminal, assert_contains, cases, items, number, repository};

/// The recording without its control readings, so that no launch is left out for the state that the machine was in.
fn steady() -> Value {
    let mut profile = recording("open-mpi");
    for launch in profile["launches"].as_array_mut().unwrap() {
        launch["control"]["kept"] = json!([]);
    }
    profile
}

/// The recording as if every round of one case had taken thirty times as long.
fn slowed(mut profile: Value, bytes: u64) -> Value {
    let is_struck =
        |case: &&mut Value| case["workload"] == "all-reduce" && case["backend"] == "mpi" && case["bytes"] == bytes;
    let case = profile["cases"].as_array_mut().unwrap().iter_mut().find(is_struck).unwrap();
    for round in case["rounds"]["kept"].as_array_mut().unwrap() {
        round["median_ns"] = json!(30 * round["median_ns"].as_u64().unwrap());
    }
    for launch in profile["launches"].as_array_mut().unwrap() {
        launch["job"]["software"][0]["variables"]["UCX_TLS"] = json!("tcp");
    }
    profile
}

#[test]
fn a_gate_passes_a_copy_and_catches_one_slow_size() {
    let sandbox = Sandbox::for_files();
    sandbox.write("p.json", steady().to_string());
    sandbox.write("slow.json", slowed(steady(), 4096).to_string());
    assert_contains(&sandbox.run("collscope compare p.json p.json --fail-over 200").exits(0).stdout, "Gate passed");
    let text = sandbox.run("collscope compare p.json slow.json --fail-over 10%").exits(1).stdout;
    assert!(text.starts_with("Gate FAILED: more than 10% slower in all-reduce at 4 KiB"), "{text}");
    assert_contains(&text, "\np.json is 30.0x faster than slow.json at 4 KiB");
    assert_contains(&text, "UCX_TLS");
    sandbox.run("collscope compare p.json slow.json --fail-over 9000").exits(0);
    sandbox.run("collscope compare slow.json p.json --fail-over 200").exits(0);

    let report = sandbox.run("collscope compare p.json slow.json --format json").json();
    let slower: Vec<&Value> = items(&report["cases"]).iter().filter(|case| case["verdict"] == "slower").collect();
    assert_eq!((slower.len(), &slower[0]["workload"], &slower[0]["bytes"]), (1, &json!("all-reduce"), &json!(4096)));
    assert!(
        (number(&slower[0]["ratio"]) - 30.0).abs() < 0.1
            && number(&slower[0]["ratio_low"]) < 30.0
            && number(&slower[0]["ratio_high"]) > 30.0
    );
}

#[test]
fn an_undecided_gate_says_so_first_and_fails_unless_told_not_to() {
    let sandbox = with_recording("open-mpi");
    for option in ["", "--fail-inconclusive", "--fail-inconclusive=true"] {
        let failed = sandbox.run(&format!("collscope compare {option} p.json p.json --fail-over 1")).exits(1).stdout;
        assert!(failed.starts_with("Gate FAILED, as inconclusive: the runs are too noisy"), "{failed}");
    }
    let passed = sandbox.run("collscope compare p.json p.json --fail-over 1 --fail-inconclusive=false").exits(0).stdout;
    assert!(passed.starts_with("Inconclusive: "), "{passed}");
    for ending in [json!(null), json!("quit"), json!({"signal": 15})] {
        let mut cut = recording("open-mpi");
        cut["ending"] = ending;
        sandbox.write("cut.json", cut.to_string());
        let failed = sandbox.run("collscope compare p.json cut.json --fail-over 100000").exits(1).stdout;
        assert_contains(&failed, "the candidate was cut short");
    }
    sandbox.run("collscope report cut.json --fail-on error").exits(1);
    sandbox.run("collscope compare p.json p.json --fail-over 100000 --fail-inconclusive").exits(0);
    sandbox.run("collscope compare p.json p.json --fail-inconclusive").refuses("required arguments");
}

#[test]
fn every_file_of_several_is_ranked() {
    let sandbox = with_recording("open-mpi");
    sandbox.write("slow.json", slowed(recording("open-mpi"), 4096).to_string());
    sandbox.write("mpich.json", recording("mpich").to_string());
    let said = sandbox.run("collscope compare p.json mpich.json slow.json").exits(0).stdout;
    assert_contains(&said, "the ranking also has mpich.json");
    let ranking = &sandbox.run("collscope report p.json mpich.json slow.json --format json").json()["rankings"][0];
    assert_eq!(items(&ranking["places"]).len(), 3);
    let best = items(&ranking["best_by_size"]).iter().find(|best| best["bytes"] == 4096).unwrap();
    assert_ne!(best["label"], "slow.json");
    Terminal::start(&sandbox, "collscope view p.json mpich.json slow.json", 80, 24)
        .press("7")
        .shows("Best at each size")
        .press("q")
        .exits(0);
}

#[test]
fn two_backends_of_one_profile() {
    let sandbox = with_recording("one-host");
    let report = sandbox.run("collscope compare p.json --backends mpi,ring --format json").json();
    let times = sandbox.report();
    let time = |backend: &str, compared: &Value| {
        let is_it = |case: &&Value| {
            case["backend"] == backend && case["bytes"] == compared["bytes"] && case["workload"] == compared["workload"]
        };
        number(&items(&times["cases"]).iter().find(is_it).unwrap()["time_us"])
    };
    assert!(items(&report["cases"]).len() > 20);
    for case in cases(&report) {
        let sides = ["base_time_us", "candidate_time_us"].map(|field| number(&case[field]));
        assert!((sides[0] - time("mpi", case)).abs() + (sides[1] - time("ring", case)).abs() < 1e-9, "{case}");
        assert!(["ratio_low", "ratio", "ratio_high"].map(|field| number(&case[field])).is_sorted(), "{case}");
    }
    assert_eq!(sandbox.run("collscope compare p.json --format json").json()["cases"], report["cases"]);
    let mut no_ring = recording("one-host");
    no_ring["cases"].as_array_mut().unwrap().retain(|case| case["backend"] != "ring");
    sandbox.write("q.json", no_ring.to_string());
    let lacking = format!("the candidate lacks {} cases", items(&report["cases"]).len());
    assert_contains(&sandbox.run("collscope compare p.json q.json --fail-over 10").exits(1).stdout, &lacking);
    sandbox.run("collscope compare p.json --fail-over 10").refuses("name a second file");
    sandbox.run("collscope compare p.json --backend mpi,ring").refuses("picks two with --backends");
    sandbox.run("collscope compare p.json --backends mpi,nccl").refuses("all-reduce on ring (8 B to");
    assert_contains(
        &sandbox.run("collscope compare p.json --format markdown").exits(0).stdout,
        "| size | ratio | verdict | base |",
    );
}

#[test]
fn logs_say_what_is_unfair_what_is_unknown_and_how_they_scale() {
    let sandbox = Sandbox::for_files();
    let log = std::fs::read_to_string(repository("tests/logs/nccl-tests-2017.log")).unwrap();
    let osu = |times: &str| format!("# OSU MPI Allreduce Latency Test v5.9\n# Size Avg Latency(us)\n{times}");
    sandbox.write("nccl.log", &log);
    sandbox.write("osu.txt", osu("8000000 8000.00\n16000000 12800.00\n"));
    let text = sandbox.run("collscope compare osu.txt nccl.log --ranks 8").exits(0).stdout;
    assert!(text.starts_with("nccl looks 4.0x faster than mpi at every size."), "{text}");
    for caution in [
        "rank count is 8 in the base and 4",
        "memory is host",
        "timing mode is isolated",
        "not known whether a difference is noise",
    ] {
        assert_contains(&text, caution);
    }
    let case = &sandbox.run("collscope compare osu.txt nccl.log --ranks 8 --format json").json()["cases"][0];
    assert_eq!(
        (&case["ratio"], &case["ratio_low"], &case["verdict"]),
        (&json!(0.25), &json!(null), &json!("inconclusive"))
    );
    sandbox.run("collscope compare nccl.log osu.txt --ranks 4 --fail-over 10").exits(1);

    let first_row = &log[..log.find("    16000000").unwrap()];
    for (ending, verdict) in
        [("lab: Test NCCL failure\n", "the candidate died or hung"), ("", "lacks results that the base has")]
    {
        sandbox.write("cut.log", format!("{first_row}{ending}"));
        assert_contains(&sandbox.run("collscope compare nccl.log cut.log --fail-over 10").exits(1).stdout, verdict);
    }

    sandbox.write("fewer.txt", osu("8000000 8000.00\n"));
    let failed = sandbox.run("collscope compare osu.txt fewer.txt --ranks 8 --fail-over 10").exits(1).stdout;
    assert_contains(&failed, "lacks 1 case");

    sandbox.write("small.txt", osu("8 1.00\n"));
    let refusal = sandbox.run("collscope compare small.txt nccl.log --ranks 4").exits(2).stderr;
    assert_contains(&refusal, "small.txt has all-reduce on mpi (8 B)");
    assert_contains(&refusal, "nccl.log has all-reduce on nccl (7.63 MiB to 15.3 MiB)");

    sandbox.run("collscope import osu.txt --ranks 2 --output two.json").exits(0);
    let scaling = &sandbox.run("collscope compare two.json osu.txt --ranks 8 --format json").json()["scaling"];
    assert_eq!((&scaling[1]["ranks"], &scaling[1]["peak_ratio"]), (&json!(8), &json!(1.75)));
}

#[test]
fn a_case_of_several_launches_has_one_time_in_report_and_compare() {
    let sandbox = Sandbox::for_files();
    sandbox.write("p.json", steady().to_string());
    let (report, compared) = (sandbox.report(), sandbox.run("collscope compare p.json p.json --format json").json());
    assert_eq!(items(&report["cases"]).len(), items(&compared["cases"]).len());
    for (row, case) in cases(&report).iter().zip(items(&compared["cases"])) {
        assert!((number(&row["time_us"]) - number(&case["base_time_us"])).abs() < 0.0015, "{row} {case}");
    }
}

#[test]
fn a_page_on_two_files_starts_with_who_wins() {
    let sandbox = with_recording("open-mpi");
    sandbox.write("q.json", recording("mpich").to_string());
    for page in ["both.md", "both.html"] {
        sandbox.run(&format!("collscope report p.json q.json -o {page}")).exits(0);
        let text = std::fs::read_to_string(sandbox.path(page)).unwrap();
        let places = ["Verdict", "x faster", "MPICH", "Headline figures"].map(|part| text.find(part).unwrap());
        assert!(places.is_sorted() && text.starts_with("<!doctype") == (page == "both.html"), "{text}");
    }
}

#[test]
fn view_overlays_files_and_compares_them() {
    let sandbox = with_recording("open-mpi");
    sandbox.write("q.json", recording("mpich").to_string());
    let mut terminal = Terminal::start(&sandbox, "collscope view p.json q.json", 120, 36);
    terminal.shows("mpi (p.json)").shows("mpi (q.json)").press("7").shows("time of mpi (q.json) over mpi (p.json)");
    terminal.press("m").shows("Open MPI").shows("→ MPICH").press("q").exits(0);
}

#[cfg(feature = "mpi")]
#[test]
fn a_run_is_drawn_over_its_baseline_and_a_planted_slowdown_fails_the_gate() {
    let mut sandbox = Sandbox::new();
    let sweep = "collscope run all-reduce --np 2 --backend mpi -e 256 -n 12";
    sandbox.run(&format!("{sweep} --launches 3 -J old.json")).exits(0);
    sandbox.run(&format!("{sweep} --baseline old.json -J old.json")).refuses("is also an input");
    sandbox.plant("delay", Some(1)).set("FAULT_COUNT", 8);
    let mut terminal =
        Terminal::start(&sandbox, &format!("{sweep} --launches 3 --baseline old.json -J new.json"), 120, 36);
    terminal.shows("mpi (old.json)").press("7").shows("time of mpi (this run) over mpi (old.json)");
    assert!(crate::support::eventually(
        || sandbox.path("new.json").exists() && items(&sandbox.json("new.json")["launches"]).len() == 3
    ));
    terminal.shows("done").press("q").exits(0).shows("old.json is");
    assert_contains(
        &sandbox.run("collscope compare old.json new.json --fail-over 10").exits(1).stdout,
        "all-reduce at 32 B",
    );
}

#[test]
fn watched_jobs_are_compared_and_gated_by_run_time_alone() {
    let sandbox = with_recording("lammps");
    let job = |name: &str, run_time: f64, call_time: u64| {
        let mut job = recording("lammps");
        for rank in job["launches"][0]["watched"]["ranks"].as_array_mut().unwrap() {
            rank["span_ns"] = json!((run_time * number(&rank["span_ns"])) as u64);
        }
        for case in job["cases"].as_array_mut().unwrap() {
            case["time_ns"] = json!(call_time * case["time_ns"].as_u64().unwrap());
        }
        sandbox.write(name, job.to_string());
        job
    };
    job("waits.json", 1.01, 50);
    job("slow.json", 2.0, 1);
    let mut failed = job("fast.json", 0.5, 50);
    failed["ending"] = "rank-died".into();
    sandbox.write("failed.json", failed.to_string());
    for (file, code, words) in [
        ("waits.json", 0, "waits.json takes the same time as p.json"),
        ("fast.json", 0, "fast.json is 2.0 times as fast as p.json"),
        ("slow.json", 1, "slow.json takes 2.0 times as long as p.json"),
        ("failed.json", 1, "Gate FAILED: the candidate died"),
    ] {
        let said = sandbox.run(&format!("collscope compare p.json {file} --fail-over 10")).exits(code).stdout;
        assert!(said.starts_with(if code == 0 { "Gate passed" } else { "Gate FAILED" }), "{said}");
        assert_contains(&said, words);
    }
    let job = &sandbox.run("collscope compare p.json slow.json --format json").json()["job"];
    assert!((number(&job["candidate_s"]) / number(&job["base_s"]) - 2.0).abs() < 1e-6, "{job}");
    assert_eq!((&job["verdict"], &job["ratio_low"]), (&json!("slower"), &Value::Null));
    Terminal::start(&sandbox, "collscope view p.json slow.json", 100, 30)
        .press("8")
        .shows("2.0 times as long")
        .press("q")
        .exits(0);
}
