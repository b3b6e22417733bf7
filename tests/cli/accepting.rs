//! Faults planted on hosts made of network namespaces. How often they are named is for benches/acceptance.py to say.

use serde_json::{Value, json};

use crate::clusters::in_slurm;
use crate::support::{
    Sandbox, Terminal, assert_contains, cases, eventually, finding, items, on_path, repository, skip, text,
};

const FOUR: &str = "--launcher 'mpirun --host n1,n2,n3,n4' -J p.json";

fn verdict_of<'a>(report: &'a Value, name: &str) -> &'a Value {
    items(&report["hosts"]).iter().find(|host| host["name"] == name).unwrap()
}

#[test]
fn most_hosts_slow_fail_and_so_do_all_against_a_limit() {
    let mut sandbox = Sandbox::new();
    let Some(cluster) = sandbox.cluster(4) else { return };
    let command = format!("{cluster} collscope run links -e 512K {FOUR} --label 'rack 7'");
    let said = sandbox.set("SLOW", "n2,n3,n4 60mbit").run(&command).exits(1).stdout;
    assert_contains(&said, "Hosts: 3 fail, 1 ");
    assert_eq!(sandbox.run("collscope report p.json --format drain").exits(0).stdout, "n2,n3,n4\n");
    assert_eq!(cases(&sandbox.report())[0]["label"], "rack 7");
    Terminal::start(&sandbox, "collscope view p.json", 80, 24)
        .press("9")
        .shows("n2    fail")
        .shows("n2 sends slowly")
        .press("q")
        .exits(0);

    sandbox.set("SLOW", "n1,n2,n3,n4 60mbit").run(&format!("{command} --expect 'link.bandwidth>=1Gb/s'")).exits(1);
    assert_eq!(sandbox.run("collscope report p.json --format drain").exits(0).stdout, "", "all share the fault");
}

#[test]
fn a_rank_that_is_late_in_some_calls_is_named_with_its_cost() {
    let mut sandbox = Sandbox::new();
    let Some(cluster) = sandbox.cluster(4) else { return };
    sandbox.plant("late", Some(2)).set("FAULT_PERCENT", 30).set("FAULT_MICROSECONDS", 40_000);
    sandbox.run(&format!("{cluster} collscope run all-reduce --backend mpi --sizes 8 -n 150 {FOUR}")).exits(1);
    let report = sandbox.report();
    assert_eq!(finding(&report, "straggler")["ranks"], json!([2]));
    assert_contains(text(&finding(&report, "straggler")["message"]), "% of 150 calls");
    assert_eq!(
        [verdict_of(&report, "n3"), verdict_of(&report, "n1")].map(|host| &host["verdict"]),
        ["fail", "untested"]
    );
}

#[test]
fn a_host_that_was_slow_from_the_start_is_named_again_if_it_breaks_down() {
    let sandbox = Sandbox::for_files();
    for (factor, changed) in [(1, json!([])), (10, json!([["n3"]]))] {
        let mut profile = crate::profiles::recording("three-hosts-slow-link");
        profile["plan"]["length"] = json!("forever");
        let checks = profile["launches"][0]["links"].as_array_mut().unwrap();
        let mut later = checks[0].clone();
        (later["at_ns"], later["is_spot_check"]) = (json!(60_000_000_000_u64), json!(true));
        for link in later["links"].as_array_mut().unwrap().iter_mut().filter(|link| link["from"] == 2) {
            link["time_ns"] = json!(factor * link["time_ns"].as_u64().unwrap());
        }
        checks.push(later);
        sandbox.write("p.json", profile.to_string());
        let hosts: Value =
            crate::support::findings(&sandbox.report(), "changed").iter().map(|found| found["hosts"].clone()).collect();
        assert_eq!(hosts, changed);
    }
}

#[test]
fn a_host_that_turns_slow_is_named_with_the_time() {
    let mut sandbox = Sandbox::new();
    let Some(cluster) = sandbox.cluster(4) else { return };
    // Unlimited links are as fast as the ranks' turns on the cores, which makes some hosts slow from the start.
    sandbox.set("RATE", "2gbit").set("SLOW", "n3 60mbit").set("SLOW_FROM", "now");
    let job = sandbox.spawn(&format!("{cluster} collscope run all-reduce --backend mpi --sizes 512K --forever {FOUR}"));
    sandbox.await_checkpoint();
    sandbox.write("now", "");
    let is_named = |report: Value| {
        crate::support::findings(&report, "changed").iter().any(|found| found["hosts"] == json!(["n3"]))
    };
    let was_named = eventually(|| is_named(sandbox.report()));
    crate::support::signal(job.id().into(), "TERM");
    Sandbox::wait(job).exits(143);
    assert!(was_named, "{:#}", sandbox.report()["findings"]);
    assert_eq!(cases(&sandbox.report()).len(), 1, "spot checks are no rows");
    assert_contains(
        &sandbox.run("collscope report p.json --format html").exits(0).stdout,
        "Links of the slowest hosts",
    );
    Terminal::start(&sandbox, "collscope view p.json", 100, 30)
        .press("9")
        .shows("n3 turned slow")
        .shows("● n3")
        .press("q")
        .exits(0);
}

#[test]
fn lost_packets_are_pinned_on_the_host_that_they_go_to() {
    let mut sandbox = Sandbox::new();
    let Some(cluster) = sandbox.cluster(4) else { return };
    if !on_path("nft") {
        return skip("nftables is not installed");
    }
    sandbox.set("LOSS", "n3 8").run(&format!("{cluster} collscope run links -e 1M {FOUR} --fail-on warning")).exits(1);
    assert_contains(text(&finding(&sandbox.report(), "packet-loss")["message"]), "Packets into n3 are lost");
}

#[test]
fn a_launching_host_that_loses_everybody_is_the_suspect() {
    let mut sandbox = Sandbox::new();
    let Some(cluster) = sandbox.cluster(4) else { return };
    let job = sandbox.set("CUT", "n1 cut").spawn(&format!("{cluster} collscope run barrier --forever -T 2 {FOUR}"));
    sandbox.await_checkpoint();
    sandbox.write("cut", "");
    Sandbox::wait(job).exits(4);
    assert_eq!(sandbox.run("collscope report p.json --format drain").exits(0).stdout, "n1\n");
    sandbox.assert_no_rank_is_left();
}

#[test]
fn the_manuals_health_check_drains_a_node_that_misses_its_limit() {
    let sandbox = Sandbox::new();
    let page = std::fs::read_to_string(repository("docs/accepting.md")).unwrap();
    let script = page.split("```sh\n").find(|block| block.starts_with("#!")).unwrap().split("```").next().unwrap();
    sandbox.write("health-check", script);
    let job = r#"export PATH="$(dirname "$0"):$PATH" METRICS=$PWD
        for LIMIT in 1MB/s 900TB/s; do
            export LIMIT
            sbatch --wait -N 1 --ntasks-per-node=2 health-check || echo failed
            sinfo --noheader --format=%E
        done"#;
    let Some(command) = in_slurm(&sandbox, job) else { return };
    let said = sandbox.run(&command).exits(0).stdout;
    assert_eq!(
        said.lines().filter(|line| !line.starts_with("Submitted")).collect::<Vec<_>>(),
        ["none", "failed", "collscope job 2"]
    );
    assert_contains(
        &std::fs::read_to_string(sandbox.path("collscope.prom")).unwrap(),
        "{label=\"nightly\",host=\"node1\",verdict=\"fail\"} 1",
    );
    let report = sandbox.run("collscope report check-2.json.gz").exits(0).stdout;
    assert_contains(&report, "job id   2");
}
