//! NVIDIA's own NCCL from PyPI, without a GPU. `tests/real_nccl/runtime.h` says what is real there.

use serde_json::{Value, json};

use crate::support::*;

/// The one that PyTorch 2.9 and 2.10 ship, and a recent one.
const PYTORCHS: &str = "2.27.5";
const RECENT: &str = "2.32.7";
const TUNE: &str =
    "collscope tune all-reduce --backend nccl --np 2 --sizes 4K --launches 3 --variants-budget 1s --output-dir out";

/// The sandbox, and the start of a command line that runs on this release.
fn on_nccl(version: &str) -> Option<(Sandbox, String)> {
    let (sandbox, start) = (Sandbox::new(), format!("{} {version}", repository("tests/real_nccl/with-nccl").display()));
    if !repository("target/standins/real/nccl-rank").exists() || sandbox.run(&format!("{start} true")).code != Some(0) {
        skip("NVIDIA's NCCL needs x86-64 and PyPI");
        return None;
    }
    Some((sandbox, start))
}

/// A job as torchrun would start it.
fn job(sandbox: &Sandbox, ranks: usize, parts: &str) -> String {
    let rank = repository("target/standins/real/nccl-rank");
    let start = format!("RANK=$rank {} \"$@\" & all=\"$all $!\"", rank.display());
    sandbox.write(
        "torchrun",
        format!(
            "for rank in $(seq 0 $((WORLD_SIZE - 1))); do {start}; done; for one in $all; do wait $one || exit; done"
        ),
    );
    format!("env WORLD_SIZE={ranks} sh torchrun {parts}")
}

fn watch(sandbox: &Sandbox, start: &str, ranks: usize, parts: &str) -> Value {
    sandbox.run(&format!("{start} collscope watch -J p.json -- {}", job(sandbox, ranks, parts))).exits(0);
    sandbox.report()
}

fn stragglers(report: &Value) -> Vec<&Value> {
    findings(report, "straggler").into_iter().filter(|found| found["severity"] == "warning").collect()
}

#[test]
fn run_watch_and_tune_give_the_manuals_table() {
    for version in [PYTORCHS, RECENT] {
        let Some((mut sandbox, _)) = on_nccl(version) else { return };
        let script = repository("scripts/nccl-versions");
        let table =
            sandbox.set("COLLSCOPE", COLLSCOPE).run(&format!("{} --busy {version}", script.display())).exits(0).stdout;
        let (without_gain, _) = table.lines().last().unwrap().trim_end_matches('|').rsplit_once('|').unwrap();
        assert_contains(&std::fs::read_to_string(repository("docs/gpus.md")).unwrap(), without_gain);
    }
}

#[test]
fn grouped_calls_share_their_kernels_time_and_keep_their_types() {
    let Some((mut sandbox, start)) = on_nccl(RECENT) else { return };
    let report = watch(sandbox.set("STANDIN_MICROS", 10_000), &start, 2, "groups collectives");
    let row = |function: &str, bytes: u64| {
        items(&report["watch"]["calls"])
            .iter()
            .find(|row| row["function"] == function && row["bytes"] == bytes)
            .unwrap()
    };
    // Twenty kernels of eight calls, which have slept for 10 ms each.
    assert!(number(&row("ncclAllReduce", 2048)["total_ns"]) >= 2e8 * 0.99);
    for rank in items(&report["watch"]["ranks"]) {
        assert!(number(&rank["collectives_ns"]) < number(&rank["span_ns"]), "{rank}");
    }
    assert_eq!(row("ncclAllGather", 4000)["dtype"], "bf16");
}

#[test]
fn only_the_rank_that_causes_a_wait_is_named_and_with_its_throttled_gpu() {
    let Some((mut sandbox, start)) = on_nccl(RECENT) else { return };
    let pipeline = watch(&sandbox, &start, 3, "pipeline");
    assert_eq!(stragglers(&pipeline), [&Value::Null; 0]);
    assert_contains(text(&finding(&pipeline, "not-seen")["message"]), "each is a stage of a pipeline");
    assert_eq!(stragglers(&watch(&sandbox, &start, 2, "late-root"))[0]["ranks"], json!([0]));
    let report = watch(sandbox.set("STANDIN_FAULT", "throttled"), &start, 4, "pairs");
    let [straggler] = stragglers(&report)[..] else { panic!("{}", report["findings"]) };
    assert_eq!(straggler["ranks"], json!([1]));
    assert_contains(text(&straggler["message"]), "was throttled (heat)");
    let gpus: Vec<Value> = items(&report["watch"]["gpus"])
        .iter()
        .map(|gpu| json!([gpu["utilisation_percent"], gpu["sm_clock_mhz"]]))
        .collect();
    assert_eq!(json!(gpus), json!([[50, 1900], [51, 600], [52, 1900], [53, 1900]]));
    Terminal::start(&sandbox, "collscope view p.json", 140, 32).press("3").shows("600 MHz").press("q").exits(0);
}

#[test]
fn a_hung_receive_names_its_peer() {
    let Some((sandbox, start)) = on_nccl(RECENT) else { return };
    let running = sandbox.spawn(&format!("{start} collscope watch -T 1 -J p.json -- {}", job(&sandbox, 2, "hang")));
    let hang = || findings(&sandbox.profile(), "hang").first().map(|found| text(&found["message"]).to_owned());
    assert!(eventually(|| sandbox.path("p.json").exists()
        && hang().is_some_and(|said| said.contains("ncclRecv of 16 KiB from rank 1"))));
    sandbox.write("go", "");
    Sandbox::wait(running).exits(0);
}

#[test]
fn a_sites_own_profiler_is_left_alone() {
    let Some((mut sandbox, start)) = on_nccl(RECENT) else { return };
    sandbox.write("nccl.conf", "NCCL_PROFILER_PLUGIN=theirs.so\n");
    let line = format!("{start} collscope watch -J p.json -- {}", job(&sandbox, 2, "groups"));
    let said = sandbox.set("NCCL_CONF_FILE", "nccl.conf").run(&line).exits(0).stderr;
    assert_contains(&said, "NCCL_PROFILER_PLUGIN is already set, to theirs.so");
}

#[test]
fn each_case_has_its_algorithm_also_beside_the_users_own_log() {
    let Some((mut sandbox, start)) = on_nccl(RECENT) else { return };
    let line =
        format!("{start} collscope run all-reduce --np 2 --backend nccl -G 0,2 -R 0,2 --sizes 64 -n 2 -J p.json");
    sandbox.set("NCCL_DEBUG", "INFO").run(&line).exits(0);
    let report = sandbox.report();
    let named: Vec<(bool, &str)> =
        cases(&report).iter().map(|case| (case["registration"].is_null(), text(&case["algorithm"]))).collect();
    assert!(
        named.len() == 4 && named.iter().all(|&(is_plain, name)| name == if is_plain { "RING LL" } else { "AGxLL_R" }),
        "{named:?}"
    );
    Terminal::start(&sandbox, "collscope view p.json", 100, 30).press("2").shows("RING LL").press("q").exits(0);
}

#[test]
fn rules_keep_within_a_sites_settings_and_never_reach_only_some_hosts() {
    let Some((mut sandbox, start)) = on_nccl(PYTORCHS) else { return };
    sandbox.write("nccl.conf", "NCCL_PROTO=Simple\n");
    sandbox.set("STANDIN_QUICK", "TREE").set("STANDIN_MICROS", 8000).set("NCCL_CONF_FILE", "nccl.conf");
    assert_contains(&sandbox.run(&format!("{start} {TUNE}")).exits(0).stdout, "tree ll: it took no effect");
    let rules = std::fs::read_to_string(sandbox.path("out/nccl-tuner.conf")).unwrap();
    assert!(rules.ends_with("\nallreduce 2 1 4096 4096 tree simple\n"), "{rules}");

    sandbox.set("STANDIN_MICROS", 0);
    let with_rules = |setup: &str, ranks: usize| {
        let logged = "NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=TUNING";
        sandbox.run(&format!("{start} sh -c '. out/env.sh; {setup}; {logged} {}'", job(&sandbox, ranks, "collectives")))
    };
    let trees = |outcome: Outcome| outcome.exits(0).stdout.matches("4096 Bytes -> Algo TREE").count();
    sandbox.write("out/nccl-tuner.conf", rules.replace("tree simple", "tree ll"));
    assert!(!with_rules("true", 2).exits(0).stdout.contains("proto LL"));
    sandbox.write("out/nccl-tuner.conf", rules.replace('\n', "\r\n"));
    assert_eq!([2, 3].map(|ranks| trees(with_rules("true", ranks))), [20, 0]);
    assert_contains(&with_rules("rm out/nccl-tuner.conf", 2).exits(1).stderr, "cannot use the tuning rules in");
    assert_contains(&with_rules("mv out hidden", 2).exits(1).stdout, "out/nccl-no-graphs.xml");

    sandbox.write("nccl.conf", "NCCL_TUNER_PLUGIN=theirs\n");
    let sourced = sandbox.run("sh -c '. hidden/env.sh; echo \"[$NCCL_TUNER_PLUGIN]\"'").exits(0);
    assert_eq!((sourced.stdout.as_str(), sourced.stderr.contains("NCCL_TUNER_PLUGIN is already set")), ("[]\n", true));
    sandbox.run(&format!("{start} {TUNE}")).refuses("NCCL_TUNER_PLUGIN is already set");

    // Any tuner will do as that of a network plugin.
    sandbox.write("nccl.conf", "");
    sandbox.write("site/nccl-tuner.conf", "");
    sandbox.write("hidden/nccl-tuner.conf", "");
    std::fs::copy(sandbox.path("hidden/libnccl-tuner-collscope.so"), sandbox.path("site/libnccl-tuner.so")).unwrap();
    sandbox.write("at-site", r#"LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$PWD/site exec "$@""#);
    sandbox.run(&format!("{start} sh at-site {TUNE}")).refuses("already has a tuner, libnccl-tuner.so");
    let replacing = format!(
        "{start} sh at-site env NCCL_TUNER_PLUGIN=hidden/libnccl-tuner-collscope.so {}",
        job(&sandbox, 2, "groups")
    );
    assert_contains(&sandbox.run(&replacing).exits(0).stderr, "take the place of the tuner in libnccl-tuner.so");
}
