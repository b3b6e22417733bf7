//! Variants that take turns in one run.

use serde_json::{Value, json};

use crate::clusters::in_slurm;
use crate::measuring::{assert_all_passed, distinct};
use crate::support::{
    Mpi, Sandbox, Terminal, assert_contains, cases, eventually, finding, findings, items, number, process_stat, signal,
    text,
};

const QUICK: &str = "all-reduce --backend mpi --sizes 24,4K --launches 2 -J p.json";

fn launches(profile: &Value) -> Vec<(&Value, &Value)> {
    items(&profile["launches"]).iter().map(|launch| (&launch["variant"], &launch["job"])).collect()
}

#[track_caller]
fn assert_none_is_left(sandbox: &Sandbox) {
    let profile = sandbox.profile();
    let pids: Vec<u64> = launches(&profile)
        .iter()
        .flat_map(|(_, job)| items(&job["ranks"]))
        .map(|rank| rank["pid"].as_u64().unwrap())
        .collect();
    assert!(!pids.is_empty() && eventually(|| pids.iter().all(|&pid| process_stat(pid).is_none())), "{pids:?}");
}

/// Two variants ran, in turns, and only the second's ranks all had the variable.
#[track_caller]
fn assert_took_turns(sandbox: &Sandbox) {
    let (report, profile) = (sandbox.report(), sandbox.profile());
    assert_all_passed(&report);
    assert_eq!(
        (cases(&report).len(), &profile["ending"], &profile["alternated_because"]),
        (4, &json!("completed"), &Value::Null)
    );
    assert_eq!(launches(&profile).len(), 4);
    for (variant, job) in launches(&profile) {
        for software in items(&job["software"]) {
            assert_eq!(software["variables"]["UCX_LOG_LEVEL"] == "error", variant == "error", "{variant}: {software}");
        }
    }
    assert_none_is_left(sandbox);
}

#[test]
fn variants_take_turns_under_each_mpi_across_hosts_and_under_slurm() {
    let scan = format!("run {QUICK} --scan UCX_LOG_LEVEL=error");
    for mpi in Mpi::each() {
        let sandbox = Sandbox::with(mpi);
        sandbox.run(&format!("collscope {scan} --np 2")).exits(0);
        assert_took_turns(&sandbox);
    }
    let sandbox = Sandbox::new();
    let Some(cluster) = sandbox.cluster(2) else { return };
    sandbox.run(&format!("{cluster} collscope {scan} --launcher 'mpirun --host n1,n2 -n 2'")).exits(0);
    assert_took_turns(&sandbox);
    let script =
        format!(r#"salloc -n 4 "$0" {scan}; "$0" {} --launcher 'srun -n 4'"#, scan.replace("p.json", "queued.json"));
    let Some(command) = in_slurm(&sandbox, &script) else { return };
    assert_contains(
        &sandbox.run(&command).exits(0).stdout,
        "alternated instead of short turns, because each srun outside",
    );
    assert_took_turns(&sandbox);
}

#[test]
fn no_two_variants_are_in_a_call_at_once() {
    let mut sandbox = Sandbox::new();
    let lock = sandbox.path("lock");
    sandbox.plant("exclusive", Some(0)).set("FAULT_FILE", lock.display());
    let report =
        sandbox.measure("all-reduce --backend mpi --np 2 -e 64K --launches 2 --scan UCX_LOG_LEVEL=error,fatal");
    assert_eq!((cases(&report).len(), lock.exists()), (3 * 14, true));
}

#[test]
fn a_slow_variant_is_named_at_its_size_and_ranked_last() {
    let mut sandbox = Sandbox::new();
    sandbox.plant("none", Some(1)).set("FAULT_COUNT", 1024);
    let variants = "--variant plain= --variant again= --variant 'slow=FAULT=delay MY_TOKEN=hunter2'";
    let said = sandbox
        .run(&format!("collscope run {} --np 2 {variants}", QUICK.replace("launches 2", "launches 5")))
        .exits(0)
        .stdout;
    assert_contains(&said, "Ranking: all-reduce f32 sum on mpi");
    assert!(!sandbox.profile().to_string().contains("hunter2"));
    let compared = sandbox.run("collscope compare p.json --variants plain,slow --format json").json();
    let slow = &cases(&compared)[1];
    assert!(slow["bytes"] == 4096 && slow["verdict"] == "slower" && number(&slow["ratio"]) > 1.5, "{slow}");
    assert_eq!(compared["rankings"][0]["places"][2]["label"], "slow");
    assert_contains(&sandbox.run("collscope compare p.json --fail-over 50").exits(1).stdout, "of slow at 4 KiB");
    sandbox.run("collscope compare p.json --variants plain,other").refuses("there are again, plain, slow");
}

#[test]
fn two_mpis_are_compared_in_one_run() {
    if Mpi::each().len() < 2 {
        return;
    }
    let sandbox = Sandbox::new();
    let variants = "--variant 'ompi=mpirun.openmpi -n 2' --variant 'mpich=mpirun.mpich -n 2'";
    let mut terminal = Terminal::start(
        &sandbox,
        &format!("collscope run all links -e 1K -f 16 --launches 2 -J p.json {variants}"),
        140,
        40,
    );
    terminal
        .shows("mpi ompi")
        .shows("mpi mpich")
        .shows_a_curve()
        .shows("done")
        .press("7m")
        .shows("→ MPICH")
        .press("q")
        .exits(0);
    let report = sandbox.report();
    assert_all_passed(&report);
    assert_eq!(cases(&report).iter().filter(|row| row["workload"] == "links" && row["variant"] == "mpich").count(), 2);
}

#[test]
fn a_variant_that_fails_is_named_and_the_others_go_on() {
    let mut sandbox = Sandbox::new();
    sandbox.plant("none", Some(1)).set("FAULT_COUNT", 1024);
    for (settings, code, kind) in [
        ("no-such-launcher", 2, "incomplete"),
        ("FAULT=kill", 4, "rank-died"),
        ("FAULT=sleep", 4, "hang"),
        ("FAULT=corrupt", 3, "wrong-results"),
    ] {
        sandbox
            .run(&format!("collscope run {QUICK} --np 2 -T 2 --variant a= --variant bad={settings} --variant b="))
            .exits(code);
        let (report, profile) = (sandbox.report(), sandbox.profile());
        assert!(text(&finding(&report, kind)["message"]).starts_with("Variant bad"), "{}", report["findings"]);
        let healthy: Vec<_> = items(&profile["cases"]).iter().filter(|case| case["variant"] != "bad").collect();
        assert_eq!(
            healthy
                .iter()
                .filter(|case| case["settled"] == true && items(&case["earlier_per_rank"]).len() == 1)
                .count(),
            4
        );
        assert_none_is_left(&sandbox);
    }
}

#[test]
fn a_signal_or_kill_9_leaves_no_variant_behind() {
    for (name, code) in [("TERM", Some(143)), ("KILL", None)] {
        let sandbox = Sandbox::new();
        let child =
            sandbox.spawn("collscope run all-reduce --np 2 -e 1K --duration 1h --variant a= --variant b= -J p.json");
        sandbox.await_checkpoint();
        signal(child.id().into(), name);
        assert_eq!(Sandbox::wait(child).code, code);
        assert_none_is_left(&sandbox);
    }
}

#[test]
fn jobs_that_cannot_be_alive_together_alternate() {
    let sandbox = Sandbox::new();
    let launcher = "--launcher 'flock --nonblock lock mpirun -n 2'";
    let said = sandbox.run(&format!("collscope run {QUICK} {launcher} --variant a= --variant b=")).exits(0).stdout;
    assert_contains(&said, "cannot run beside the others");
    assert_eq!((cases(&sandbox.report()).len(), launches(&sandbox.profile()).len()), (4, 4));
}

#[test]
fn settings_without_effect_are_pointed_out() {
    let variants = "--variant good=OMPI_MCA_btl_vader_eager_limit=32768 --variant typo=OMPI_MCA_btl_vader_eager_limt=32768 \
                    --variant forced=OMPI_MCA_coll_tuned_allreduce_algorithm=4";
    let report = Sandbox::new().measure(&format!("barrier --np 2 --launches 1 {variants}"));
    let said: Vec<&str> = findings(&report, "no-effect").iter().map(|found| text(&found["message"])).collect();
    assert_eq!(said.len(), 2, "{said:?}");
    assert_contains(said[0], "Variant typo: OMPI_MCA_btl_vader_eager_limt had no effect");
    assert_contains(said[1], "without OMPI_MCA_coll_tuned_use_dynamic_rules=1");
}

#[test]
fn bad_variants_are_refused() {
    let sandbox = Sandbox::new();
    for (arguments, message) in [
        ("--variant tree", "write NAME="),
        ("--variant NCCL_ALGO=Tree", "needs a name"),
        ("--variant a= --variant a=", "two variants are named 'a'"),
        ("--scan NCCL_ALGO", "--scan takes a variable and its values"),
        ("broadcast --np 2 -r 5 --variant a= --variant b=", "the root (-r) is 5"),
        ("--sizes 8,1Q", "is not a size"),
    ] {
        sandbox.run(&format!("collscope run {arguments}")).refuses(message);
    }
    sandbox.run("mpirun -n 2 collscope run --variant a=").refuses("has already started the ranks");
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

#[cfg(feature = "cuda")]
#[test]
fn on_gpus_variants_share_memory_or_alternate() {
    let mut sandbox = crate::gpus::gpus!(2);
    let scan = "broadcast --np 2 --backend nccl --launches 1 -n 1 --scan NCCL_ALGO=Ring";
    // Alone, a job has room for 2 MiB.
    assert_eq!(distinct(&sandbox.set("STANDIN_MEMORY", 8).measure(&format!("{scan} --sizes 1M")), "variant").len(), 2);
    assert!(sandbox.profile()["alternated_because"].is_null());
    assert_eq!(cases(&sandbox.measure(&format!("{scan} --sizes 1M,2M"))).len(), 4);
    assert_contains(text(&sandbox.profile()["alternated_because"]), "the free gpu memory");

    let lock = sandbox.path("gpu");
    assert_eq!(
        cases(&sandbox.set("STANDIN_EXCLUSIVE", lock.display()).measure(&format!("{scan} --sizes 1K"))).len(),
        2
    );
    assert_contains(text(&sandbox.profile()["alternated_because"]), "CUDA_ERROR_DEVICE_UNAVAILABLE");
}
