//! Verdicts on saved profiles: limits, baselines, rated speeds, the formats for other programs, and trends.

use serde_json::{Value, json};

use crate::support::{
    Sandbox, Terminal, assert_contains, finding, items, on_path, read_gzipped_json, repository, skip, text,
};

/// The recording of three hosts, with made-up links: each host sends its 4 MiB in so many milliseconds.
fn cluster(milliseconds: [u64; 3]) -> Value {
    let mut profile = read_gzipped_json("profiles/three-hosts-slow-link.json.gz");
    let pairs = (0..3).flat_map(|from| (0..3).map(move |to| (from, to))).filter(|(from, to)| from != to);
    let link = |(from, to): (usize, usize)| json!({"from": from, "to": to, "latency_ns": 20_000, "time_ns": milliseconds[from] * 1_000_000, "samples": 3});
    for field in ["solo", "confirmations"] {
        profile["launches"][0]["links"][0][field] = json!([]);
    }
    profile["launches"][0]["links"][0]["links"] = pairs.map(link).collect();
    profile["cases"] = json!([]);
    profile
}

fn with(files: &[(&str, &Value)]) -> Sandbox {
    let sandbox = Sandbox::for_files();
    files.iter().for_each(|(name, profile)| sandbox.write(name, profile.to_string()));
    sandbox
}

#[track_caller]
fn drained(sandbox: &Sandbox, arguments: &str, code: i32) -> String {
    sandbox.run(&format!("collscope report {arguments} --format drain")).exits(code).stdout
}

#[test]
fn a_fault_that_all_share_shows_against_a_limit_a_baseline_or_the_rated_speed() {
    let (mut good, mut slow) = (cluster([17; 3]), cluster([85; 3]));
    let sandbox = with(&[("good.json", &good), ("slow.json", &slow), ("two.json", &cluster([17, 85, 85]))]);
    assert_eq!(drained(&sandbox, "slow.json", 0), "");
    assert_contains(
        &sandbox.run("collscope report slow.json").exits(0).stdout,
        "Use --expect to catch a fault that they all share",
    );
    for (against, code) in [("--expect 'link.bandwidth>=120MB/s'", 1), ("--baseline good.json", 0)] {
        assert_eq!(drained(&sandbox, &format!("good.json {against}"), 0), "");
        let all = sandbox.run(&format!("collscope report slow.json {against} --format drain --fail-on error")).exits(1);
        assert_eq!(all.stdout, "");
        assert_contains(&all.stderr, "not draining n1, n2, n3, because all hosts share the fault");
        assert_eq!(drained(&sandbox, &format!("two.json {against}"), code), "n2,n3\n");
    }
    sandbox.run("collscope compare good.json good.json --fail-over 0").exits(0);
    sandbox.run("collscope compare slow.json good.json --fail-over 10").exits(0);
    assert_contains(
        &sandbox.run("collscope compare good.json two.json --fail-over 10").exits(1).stdout,
        "5.0x slower than the base's on n2, n3.",
    );

    for (name, profile) in [("good.json", &mut good), ("slow.json", &mut slow)] {
        (0..3).for_each(|host| profile["launches"][0]["job"]["hosts"][host]["nics"][0]["rate_megabits"] = 2500.into());
        sandbox.write(name, profile.to_string());
    }
    assert_eq!(
        [drained(&sandbox, "good.json --fail-on error", 0), drained(&sandbox, "slow.json --fail-on error", 1)],
        ["", ""]
    );
}

#[test]
fn a_fault_of_software_drains_nobody() {
    let sandbox = Sandbox::for_files();
    for (line, list) in
        [("Call to posix_fallocate failed", ""), ("Cuda failure 'uncorrectable ECC error encountered'", "n2\n")]
    {
        let log = std::fs::read_to_string(repository("tests/logs/nccl-tests-2026.log")).unwrap();
        sandbox.write("job.log", format!("{log}n2:7:7 [0] x.cc:3 NCCL WARN {line}\n"));
        let outcome = sandbox.run("collscope report job.log --format drain --fail-on error").exits(1);
        assert_eq!(
            (outcome.stdout.as_str(), outcome.stderr.contains("n2, because the fault is one of software")),
            (list, list.is_empty())
        );
    }
}

#[test]
fn the_ring_does_not_meet_a_rule_for_mpi() {
    let mut profile = read_gzipped_json("profiles/one-host.json.gz");
    for case in profile["cases"].as_array_mut().unwrap().iter_mut().filter(|case| case["backend"] == "mpi") {
        case["time_ns"] = 1_000_000_000.into();
    }
    let mut alone = profile.clone();
    alone["cases"].as_array_mut().unwrap().retain(|case| case["backend"] == "ring");
    let sandbox = with(&[("both.json", &profile), ("ring.json", &alone)]);
    sandbox.run("collscope report both.json --expect 'all-reduce.busbw>=500MB/s'").exits(1);
    sandbox.run("collscope report ring.json --expect 'all-reduce.busbw>=500MB/s'").exits(0);
}

#[test]
fn a_rule_about_links_is_missed_while_a_pair_is_unmeasured() {
    let mut profile = cluster([17; 3]);
    profile["launches"][0]["links"][0]["links"].as_array_mut().unwrap().pop();
    profile["expectations"] = json!(["link.bandwidth>=120MB/s"]);
    let outcome = with(&[("p.json", &profile)]).run("collscope report p.json --format drain --fail-on error").exits(1);
    assert_contains(&outcome.stderr, "1 of 6 links were not measured");
    assert_eq!(outcome.stdout, "");
}

#[test]
fn what_was_not_measured_never_passes() {
    let (mut no_links, mut spare_ports) =
        (read_gzipped_json("profiles/three-hosts-slow-link.json.gz"), cluster([17; 3]));
    no_links["launches"][0]["links"] = json!([]);
    let port = |name| json!({"name": name, "kind": "infiniband", "is_up": true});
    spare_ports["launches"][0]["job"]["hosts"][1]["nics"] = json!([port("mlx5_0:1"), port("mlx5_1:1")]);
    spare_ports["launches"][0]["job"]["hosts"][1]["mpi_across_hosts"] = Value::Null;
    spare_ports["launches"][0]["telemetry"]["nics"] = json!([]);
    spare_ports["launches"][0]["job"]["hosts"][1]["locked_memory_limit_bytes"] = Value::Null;
    let sandbox = with(&[("p.json", &no_links), ("ports.json", &spare_ports)]);
    assert!(items(&sandbox.report()["hosts"]).iter().all(|host| host["verdict"] != "pass"));
    let hosts = sandbox.run("collscope report ports.json --format hosts").exits(0);
    assert_contains(&hosts.stdout, "It has 2 ports and ran 1 rank");
    assert_contains(&hosts.stderr, "neither passed nor failed: n2");
    for rule in ["link.latency<=1s", "broadcast.busbw>=1MB/s", "all-reduce.busbw@3M>=1MB/s"] {
        assert_contains(
            &sandbox.run(&format!("collscope report p.json --expect '{rule}'")).exits(1).stdout,
            "was not measured",
        );
    }
    sandbox
        .run("collscope report p.json --expect 'all-reduce.busbw@1M>=1MB/s' --expect 'all-gather.latency<=1s'")
        .exits(0);
    sandbox.run("collscope report p.json --expect 'all-reduce.latency@8<=1ns'").exits(1);
    sandbox.run("collscope report p.json --expect link.bandwidth").refuses("in quotes");
}

#[test]
fn a_port_that_loses_packets_is_named() {
    let mut profile = cluster([17; 3]);
    profile["launches"][0]["telemetry"]["nics"] =
        [0, 500, 2].map(|lost| json!([{"lost_packets": lost, "received_packets": 10_000}])).into();
    let report = with(&[("p.json", &profile)]).report();
    assert_eq!(
        finding(&report, "packet-loss")["message"],
        "eth0 of n2 lost 500 packets, 5.0% of those that it received."
    );
}

#[test]
fn users_text_stays_text_for_other_programs() {
    let mut profile = cluster([17, 17, 85]);
    (profile["label"], profile["launches"][0]["job"]["hosts"][2]["name"]) =
        ("=a\"b\\\n} 1".into(), "n3,<x> $(y)".into());
    let sandbox = with(&[("p.json", &profile)]);
    sandbox.run("collscope report p.json --format drain").refuses("not safe to give to a scheduler");
    assert_contains(&sandbox.run("collscope report p.json --format csv").exits(0).stdout, ",\"'=a\"\"b\\ } 1\",");
    let rules = "--expect 'link.latency<=1ms' --expect 'link.bandwidth>=1Gb/s'";
    let junit = sandbox.run(&format!("collscope report p.json --format junit {rules}")).exits(1).stdout;
    assert_contains(&junit, r#"<testsuite name="hosts" tests="3" failures="1""#);
    assert_contains(&junit, r#"name="n3,&lt;x&gt; $(y)"><failure"#);
    assert_contains(&junit, r#"name="link.latency&lt;=1ms"></testcase>"#);

    sandbox.write("q.json", read_gzipped_json("profiles/one-host.json.gz").to_string());
    let metrics = sandbox.run(&format!("collscope report p.json q.json --format openmetrics {rules}")).exits(1).stdout;
    assert_contains(&metrics, r#"collscope_run_completed{file="p.json",label="=a\"b\\ } 1"} 1"#);
    if !on_path("promtool") {
        return skip("promtool is not installed");
    }
    sandbox.write("m.prom", metrics);
    sandbox.run("sh -c 'promtool check metrics <m.prom'").exits(0);
}

#[test]
fn a_trend_names_the_night_of_the_change_and_what_else_differed() {
    let sandbox = Sandbox::for_files();
    for (name, day) in ["d", "c", "b", "a"].into_iter().zip(1..) {
        let mut profile = cluster([17, 17, if day >= 3 { 34 } else { 17 }]);
        profile["started"] = format!("2026-01-0{day}T02:00:00Z").into();
        profile["launches"][0]["job"]["software"][0]["mpi"] = format!("MPI {}", day / 3).into();
        sandbox.write(name, profile.to_string());
    }
    let trend = &sandbox.run("collscope report a b c d --format json").json()["trends"][0];
    assert_eq!((text(&trend["figure"]), items(&trend["steps"]).len()), ("links on mpi: slowest host", 1));
    let page = sandbox.run("collscope report a b c d --format html").exits(0).stdout;
    assert_contains(&page, " in b. There, MPI went from MPI 0 to MPI 1.");
    Terminal::start(&sandbox, "collscope view a b c d", 80, 24)
        .press("0")
        .shows("fell from 247 MB/s to 123 MB/s in b")
        .shows("01-03")
        .press("q")
        .exits(0);
}
