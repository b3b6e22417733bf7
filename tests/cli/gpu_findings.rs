//! Findings on stand-ins shaped like an 8-GPU NVSwitch host and a PCIe-only host, healthy and faulty.

use serde_json::{Value, json};

use crate::gpus::gpus;
use crate::support::{Sandbox, Terminal, assert_contains, finding, findings, items, text};

const SHORT: &str = "all-reduce --backend nccl -b 1K -e 1K --duration 1s";

/// The kinds of warning, less the one that this machine's few cores cause.
pub fn warnings(report: &Value) -> Vec<&str> {
    let raised = items(&report["findings"]).iter().filter(|finding| finding["severity"] != "info");
    raised
        .map(|finding| text(&finding["kind"]))
        .filter(|kind| !["oversubscribed", "straggler"].contains(kind))
        .collect()
}

fn shaped(sandbox: &mut Sandbox, gpus: usize, has_nvswitch: bool) {
    sandbox.shape_host("host", gpus);
    let root = sandbox.path("host");
    sandbox
        .set("COLLSCOPE_SYSROOT", root.display())
        .set("STANDIN_NVSWITCH", u8::from(has_nvswitch))
        .set("OMPI_MCA_hwloc_base_binding_policy", "none");
}

#[test]
fn an_nvswitch_host() {
    let mut sandbox = gpus!(8);
    shaped(&mut sandbox, 8, true);
    assert_eq!(warnings(&sandbox.measure(&format!("{SHORT} --np 4"))), [""; 0]);
    assert_contains(
        &sandbox.run("collscope report p.json").exits(0).stdout,
        "450 GB/s is the rated speed of 18 NVLinks",
    );
    let mut terminal = Terminal::start(&sandbox, "collscope view p.json", 130, 36);
    terminal.press("4").shows("GPU 4-7 ━NV18━ NVSwitch").shows("4× InfiniBand up 400 Gb/s");
    terminal.press("\r").shows("PCIe gen5 x16─ GPU 5").press("j\r").shows("GPU 1 of").shows("18/18 NVLinks");
    terminal.press("mm").shows("NV18").shows("PIX").shows("SYS").press("q").exits(0);

    let far = sandbox.measure(&format!("{SHORT} --np 8"));
    assert_eq!((warnings(&far), &finding(&far, "bad-binding")["ranks"]), (vec!["bad-binding"], &json!([4, 5, 6, 7])));
    for (name, value, kind, evidence) in [
        ("STANDIN_FAULT", "nvlink-down", "link-degraded", "has 17 NVLinks up, where others of its kind have 18"),
        ("STANDIN_FAULT", "throttled", "throttled", "(heat)"),
        ("STANDIN_VIA", "SHM/direct/direct", "p2p-unused", "although 18 NVLinks join their GPUs"),
    ] {
        let report = sandbox.set("STANDIN_FAULT", "").set(name, value).measure(&format!("{SHORT} --np 2"));
        assert_eq!(warnings(&report), [kind]);
        assert_contains(text(&finding(&report, kind)["message"]), evidence);
        assert!(items(&finding(&report, kind)["ranks"]).contains(&json!(1)));
    }
}

#[test]
fn a_pcie_only_host() {
    let mut sandbox = gpus!(4);
    shaped(&mut sandbox, 4, false);
    sandbox
        .set("STANDIN_VIA", "SHM/direct/direct")
        .run(&format!("collscope run {SHORT} --np 2 -J p.json --fail-on error"))
        .exits(0);
    assert_eq!(warnings(&sandbox.report()), [""; 0]);
    for (fault, evidence) in
        [("narrow-pcie", "PCIe link of x8, and can do x16"), ("slow-pcie", "generation 3 under load, and can do 5")]
    {
        sandbox
            .set("STANDIN_FAULT", fault)
            .run(&format!("collscope run {SHORT} --np 2 -J p.json --fail-on warning"))
            .exits(1);
        let report = sandbox.report();
        assert_contains(text(&finding(&report, "link-degraded")["message"]), evidence);
        assert_eq!(finding(&report, "link-degraded")["ranks"], json!([1]));
    }
    sandbox.run("collscope report p.json --fail-on warning").exits(1);
}

#[test]
fn a_slow_gpu_is_a_straggler() {
    let mut sandbox = gpus!(2);
    let report = sandbox.set("STANDIN_FAULT", "slow-kernel").measure("dot --np 2 --backend gpu -b 1K -e 1K -n 5");
    let slow = items(&report["findings"])
        .iter()
        .find(|finding| text(&finding["message"]).starts_with("dot on the GPU"))
        .unwrap();
    assert_eq!((&slow["kind"], &slow["ranks"]), (&json!("straggler"), &json!([1])));
}

#[test]
fn ranks_that_disagree_or_lack_shared_memory() {
    let sandbox = gpus!(3);
    let odd_one = "export NCCL_SOCKET_IFNAME=eth$RANK; [ $RANK != 2 ] || export STANDIN_DRIVER=1.2 NCCL_PROTO=LL";
    let report =
        sandbox.measure(&format!("barrier --backend nccl -n 1 {}", sandbox.launcher_with("mpirun -n 3", odd_one)));
    assert_eq!(warnings(&report), ["mixed-versions"; 2]);
    for evidence in ["The GPU driver is 1.2 for rank 2", "NCCL_PROTO is LL for rank 2"] {
        assert_contains(&report["findings"].to_string(), evidence);
    }
    if sandbox.is_root() {
        let script = r#"mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$0" run barrier --np 2 --backend nccl -n 1"#;
        assert_contains(
            &sandbox.run(&format!("unshare --mount sh -c '{script}' collscope")).exits(0).stdout,
            "[low-limits] /dev/shm",
        );
    }
}

#[test]
fn hosts_with_different_gpus_ports_and_transports() {
    let mut sandbox = gpus!(2);
    let Some(cluster) = sandbox.cluster(3) else { return };
    for host in ["n1", "n2", "n3"] {
        sandbox.shape_host(host, 4);
    }
    sandbox.write("n3/sys/class/infiniband/mlx5_1/ports/1/rate", "100 Gb/sec (4X EDR)");
    let setup = "export COLLSCOPE_SYSROOT=$(hostname); ulimit -l 64; case $(hostname) in \
                 n1) export STANDIN_VIA=NET/IB/0/GDRDMA;; n2) export STANDIN_VIA=NET/IB/0 STANDIN_GPUS=1;; n3) export STANDIN_VIA=NET/Socket/0;; esac";
    let launcher = sandbox.launcher_with("mpirun --host n1:2,n2:1,n3:2 -n 5 --map-by node:nooversubscribe", setup);
    sandbox
        .set("OMPI_MCA_rmaps_base_oversubscribe", 0)
        .run(&format!("{cluster} collscope run barrier --backend nccl,mpi -n 1 -J p.json {launcher}"))
        .exits(1);

    let (report, job) = (sandbox.report(), &sandbox.profile()["launches"][0]["job"]);
    let places = items(&job["ranks"])
        .iter()
        .map(|rank| [&rank["host"], &job["gpus"][rank["gpu"].as_u64().unwrap() as usize]["index"]]);
    assert_eq!(json!(places.collect::<Vec<_>>()), json!([[0, 0], [1, 0], [2, 0], [0, 1], [2, 1]]));
    // MPI itself has only TCP between these hosts.
    let fallbacks: Vec<_> = findings(&report, "socket-fallback").iter().map(|found| found["hosts"].clone()).collect();
    assert_eq!(fallbacks, [json!(["n3"]), json!(["n1", "n2", "n3"])]);
    assert_contains(&report["findings"].to_string(), "MPI reaches n1 over TCP (ob1), although its InfiniBand port");
    for (kind, hosts) in
        [("no-gdr", json!(["n2"])), ("link-degraded", json!(["n3"])), ("low-limits", json!(["n1", "n2", "n3"]))]
    {
        assert_eq!(finding(&report, kind)["hosts"], hosts, "{kind}");
    }
}
