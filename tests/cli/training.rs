//! What training jobs do: groups, scaling, overlap, uneven all-to-all, and NCCL's graphs, registration and 8-bit floats.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::gpus::gpus;
use crate::measuring::{assert_all_passed, distinct};
use crate::support::{Mpi, Sandbox, Terminal, assert_contains, cases, finding, items, number};

const ONCE: &str = "-n 1 -w 0";
const RECENT_NCCL: u32 = 22_703;

fn values(report: &Value, field: &str) -> String {
    Vec::from_iter(distinct(report, field)).join(" ").replace('"', "")
}

fn groups_of(case: &Value) -> BTreeSet<String> {
    items(&case["group_times"]).iter().map(|group| group["ranks"].to_string()).collect()
}

#[test]
fn every_collective_is_verified_on_groups_and_at_each_scale() {
    for mpi in Mpi::each() {
        let sandbox = Sandbox::with(mpi);
        // MPICH's ranks spin, so more of them than cores take milliseconds a call.
        let workloads = if mpi == Mpi::Mpich { "all-to-all-v" } else { "all all-to-all-v -r 1" };
        let report = sandbox.measure(&format!("{workloads} --np 4 --groups size:2,stride:2 --scale 3 --backend mpi,mpi-nonblocking,ring --sizes 4800 {ONCE}"));
        assert_all_passed(&report);
        assert_eq!([values(&report, "groups"), values(&report, "ranks")], ["scale size:2 stride:2", "2 3"]);
        let strided = cases(&report).iter().find(|case| case["groups"] == "stride:2").unwrap();
        assert_eq!(groups_of(strided), ["[0,2]".into(), "[1,3]".into()].into());
    }
}

#[test]
fn a_slow_group_is_named_and_shown_and_a_wrong_one_by_its_rank_in_the_job() {
    let mut sandbox = Sandbox::new();
    let arguments = "all-reduce --np 4 --backend mpi --groups stride:2 --sizes 64";
    let report =
        sandbox.plant("linger", Some(3)).set("FAULT_MICROSECONDS", 100_000).measure(&format!("{arguments} -n 10"));
    assert_eq!(finding(&report, "slow-group")["ranks"], json!([1, 3]));
    assert_eq!(cases(&report)[0]["group_times"][0]["ranks"], json!([1, 3]));
    assert!(number(&cases(&report)[0]["time_us"]) >= 100_000.0, "the time is the slowest group's");
    assert_contains(
        &sandbox.run("collscope report p.json").exits(0).stdout,
        "The 2 groups of all-reduce 64 B f32 sum stride:2 on mpi",
    );
    Terminal::start(&sandbox, "collscope view p.json", 80, 24)
        .press("3")
        .shows("Groups, slowest first")
        .press("q")
        .exits(0);
    let table = sandbox.run("collscope report p.json --format nccl-tests").exits(0).stdout;
    sandbox.write("table.log", table);
    assert_eq!(values(&sandbox.run("collscope report table.log --format json").json(), "groups"), "stride:2");

    sandbox.plant("corrupt", Some(3)).run(&format!("collscope run {arguments} -J p.json")).exits(3);
    assert_eq!(finding(&sandbox.report(), "wrong-results")["ranks"], json!([3]));
}

#[test]
fn hosts_and_rails_follow_where_the_ranks_are_and_an_idle_host_does_not_pass() {
    let sandbox = Sandbox::new();
    let Some(cluster) = sandbox.cluster(2) else { return };
    let run = |arguments: &str| {
        let launcher = "--launcher 'mpirun --host n1:2,n2:2 --map-by node -n 4'";
        sandbox
            .run(&format!(
                "{cluster} collscope run all-reduce --backend mpi --sizes 8 {ONCE} {arguments} {launcher} -J p.json"
            ))
            .exits(0);
        sandbox.report()
    };
    let groups: Vec<String> = cases(&run("--groups host,rail")).iter().flat_map(groups_of).collect();
    assert_eq!(groups, ["[0,2]", "[1,3]", "[0,1]", "[2,3]"]);
    let hosts = &run("--scale 2 --expect 'all-reduce.latency<=9000ms'")["hosts"];
    assert_eq!((&hosts[0]["name"], &hosts[0]["verdict"]), (&json!("n2"), &json!("untested")));
}

#[test]
fn a_rank_that_waits_beyond_the_scale_is_not_blamed_for_a_hang() {
    let mut sandbox = Sandbox::new();
    sandbox
        .plant("sleep", Some(1))
        .run("collscope run all-reduce --np 3 --backend mpi --scale 2 -T 2 -J p.json")
        .exits(4);
    assert_eq!(finding(&sandbox.report(), "hang")["ranks"], json!([1]));
}

#[test]
fn the_split_of_nccl_tests_is_honoured_and_bad_choices_are_refused() {
    let mut sandbox = Sandbox::new();
    for (arguments, cause) in [
        ("--groups size:2", "--groups size:2 does not divide the job's 3 ranks"),
        ("--groups pairs", "write world, size:N, stride:N, host or rail"),
        ("--scale 2,4", "asks for 4 ranks, and the job has 3"),
        ("broadcast --scale 2 -r 2", "one group's ranks are 0 to 1"),
        ("--skew 0", "must be from 1 to 100"),
        ("dot --overlap", "needs a collective"),
        ("-R 3", "2 for symmetric"),
    ] {
        sandbox.run(&format!("collscope run --np 3 {arguments}")).refuses(cause);
    }
    let report = sandbox.set("NCCL_TESTS_SPLIT", "MOD 2").measure(&format!("all-reduce --np 4 --sizes 8 -G 2 {ONCE}"));
    assert_eq!([values(&report, "groups"), values(&report, "ranks")], ["stride:2", "2"]);
    assert_contains(&report["skipped"].to_string(), "CUDA graphs (-G)");
}

#[test]
fn a_library_that_overlaps_fully_is_told_from_one_that_does_not() {
    let mut sandbox = Sandbox::new();
    let mut overlap = |library: &str| {
        // One rank has a core to itself on any machine.
        let report = sandbox
            .plant(library, None)
            .set("FAULT_MICROSECONDS", 1000)
            .measure("all-reduce --np 1 --backend mpi --overlap --sizes 64 -n 200");
        assert_all_passed(&report);
        assert_eq!([values(&report, "backend"), values(&report, "timing")], ["mpi-nonblocking", "overlapped"]);
        ["hidden_percent", "collective_slowdown"].map(|field| number(&cases(&report)[0][field]))
    };
    let (full, none) = (overlap("full-overlap"), overlap("no-overlap"));
    assert!(full[0] > 65.0 && none[0] < 35.0 && none[1] > full[1], "{full:?} {none:?}");
    assert_contains(&sandbox.run("collscope report p.json").exits(0).stdout, "% hidden; the collective takes");
    assert_all_passed(&sandbox.measure("all all-to-all-v dot --np 2 --overlap --sizes 8000 -n 2"));
}

#[test]
fn the_editor_changes_groups_and_scale_without_a_relaunch() {
    let sandbox = Sandbox::new();
    let mut terminal =
        Terminal::start(&sandbox, "collscope run all-reduce --np 4 --backend mpi --sizes 64 -n 2 -J p.json", 100, 30);
    let down = |fields: usize| "\t".repeat(fields);
    terminal.shows("1 of 1 case settled").press(&format!("e{}size:3\r", down(9))).shows("does not divide");
    terminal
        .press(&format!("e{}size:2\t2,4\r", down(9)))
        .shows("3 of 3 cases settled")
        .shows("latency of the smallest size");
    terminal.press("q").exits(0);
    assert_eq!(values(&sandbox.report(), "groups"), "scale size:2 world");
    assert_contains(&sandbox.run("collscope report p.json").exits(0).stdout, "Bandwidth against ranks");
}

#[test]
fn gpu_backends_verify_groups_uneven_blocks_and_overlap() {
    let mut sandbox = gpus!(4);
    let arguments = format!("all all-to-all-v --np 4 --groups stride:2 --scale 3 --skew 30 --sizes 48,4800 {ONCE}");
    assert_all_passed(&sandbox.measure(&format!("{arguments} --backend nccl,host-transfer")));
    let overlapped = "all-gather all-to-all-v --np 2 --overlap --sizes 4800 -n 2";
    let report = sandbox.measure(&format!("{overlapped} --backend nccl"));
    assert!(cases(&report).iter().all(|case| case["check"] == "passed" && number(&case["compute_slowdown"]) > 0.0));
    let Some(sandbox) = sandbox.use_cuda_aware_mpi() else { return };
    assert_all_passed(&sandbox.measure(&format!("{arguments} --backend mpi-cuda")));
    assert_all_passed(&sandbox.measure(&format!("{overlapped} --backend mpi-cuda")));
}

#[test]
fn graphs_and_registered_buffers_are_really_used() {
    let mut sandbox = gpus!(2);
    let calls = sandbox.path("calls");
    sandbox.set("STANDIN_NCCL_VERSION", RECENT_NCCL).set("STANDIN_CALLS", calls.display());
    let report = sandbox.measure("all-reduce --np 2 --backend nccl -G 0,3 -R 0,1,2 --sizes 64,8K -n 40");
    assert_all_passed(&report);
    assert_eq!(["graph", "registration"].map(|field| distinct(&report, field).len()), [2, 2]);
    let calls = std::fs::read_to_string(calls).unwrap();
    assert_eq!((cases(&report).len(), calls.lines().collect::<BTreeSet<_>>().len()), (12, 6));
    Terminal::start(&sandbox, "collscope view p.json", 100, 30)
        .press("2")
        .shows("nccl graph symmetric")
        .press("q")
        .exits(0);
    assert_all_passed(&sandbox.measure("all all-to-all-v --np 2 --backend nccl --in-place --groups world,size:1 -G 2 -R 2 --timing all --sizes 4800 -n 3"));
}

#[test]
fn what_the_loaded_nccl_or_the_gpu_lacks_is_skipped_with_the_reason() {
    let mut sandbox = gpus!(3);
    let arguments =
        format!("all-reduce all-gather --np 3 --backend nccl -d f32,f8e4m3,f8e5m2 -o all -R 0,1,2 --sizes 1200 {ONCE}");
    let skipped = sandbox.measure(&arguments)["skipped"].to_string();
    ["2.19", "2.24", "2.27"].iter().for_each(|release| assert_contains(&skipped, &format!("need NCCL {release}")));
    let report = sandbox.set("STANDIN_NCCL_VERSION", RECENT_NCCL).measure(&arguments);
    assert_all_passed(&report);
    assert_eq!(values(&report, "dtype"), "f32 f8e4m3 f8e5m2");
    assert_contains(
        &sandbox.set("STANDIN_CAPABILITY", 8).measure(&arguments)["skipped"].to_string(),
        "compute capability 9.0",
    );
}

#[test]
fn a_log_with_a_graph_and_registered_buffers_pairs_with_that_curve() {
    let mut sandbox = gpus!(2);
    sandbox
        .set("STANDIN_NCCL_VERSION", RECENT_NCCL)
        .measure("all-reduce --np 2 --backend nccl -G 0,2 -R 0,1,2 -d f8e4m3 --sizes 1000 -n 2");
    let log = "$ mpirun -n 2 all_reduce_perf -d f8e4m3 -G 100 -R 2
# nThread 1 nGpus 1 minBytes 1000 maxBytes 1000 step: 2(factor) warmup iters: 5 iters: 20 agg iters: 1 validation: 1 graph: 100
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
        1000          1000    f8e4m3     sum      -1    10.00    0.10    0.10      0    10.00    0.10    0.10      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 0.1
";
    sandbox.write("theirs.log", log);
    let compared = sandbox.run("collscope compare theirs.log p.json --ranks 2 --format json").json();
    let candidates: Vec<_> = items(&compared["workloads"])
        .iter()
        .map(|pair| (&pair["candidate"]["graph"], &pair["candidate"]["registration"]))
        .collect();
    assert_eq!(candidates, [(&json!(true), &json!("symmetric"))]);
}
