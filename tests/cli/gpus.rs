//! The GPU backends and telemetry, on the strict stand-ins of `tests/standins`.

use serde_json::{Value, json};

use crate::measuring::{assert_all_passed, distinct};
use crate::support::{Sandbox, Terminal, assert_contains, cases, finding, items, number, repository, text};

macro_rules! gpus {
    ($count:expr) => {
        match Sandbox::with_gpus($count) {
            Some(sandbox) => sandbox,
            None => return,
        }
    };
}
pub(crate) use gpus;

pub fn phases(case: &Value) -> Vec<&str> {
    items(&case["per_rank"]["phases"]).iter().map(|phase| text(&phase["phase"])).collect()
}

pub fn gpu_of_each_rank(sandbox: &Sandbox) -> Vec<u64> {
    let job = &sandbox.profile()["launches"][0]["job"];
    items(&job["ranks"])
        .iter()
        .map(|rank| job["gpus"][number(&rank["gpu"]) as usize]["index"].as_u64().unwrap())
        .collect()
}

#[test]
fn nccl_and_host_transfer_verify_every_collective_type_and_reduction() {
    let sandbox = gpus!(3);
    for placement in ["", "--in-place"] {
        let report = sandbox.measure(&format!(
            "all --np 3 --backend nccl,host-transfer -d all -o all -r 1 -b 120 -e 60K -f 500 -n 1 -w 0 {placement}"
        ));
        assert_all_passed(&report);
        assert_eq!(
            ["workload", "backend", "dtype", "op", "memory"].map(|field| distinct(&report, field).len()),
            [10, 2, 10, 5, 1]
        );
    }
    assert_all_passed(&sandbox.measure("all --np 1 --backend nccl,host-transfer --timing all -b 0 -e 1K -f 32 -n 3"));
}

#[test]
fn host_transfer_cuts_large_calls_into_chunks_and_times_each_phase() {
    let sandbox = gpus!(2);
    for placement in ["", "--in-place"] {
        assert_all_passed(&sandbox.measure(&format!(
            "all --np 2 --backend host-transfer -d i64 -b 13000K -e 13000K --timing pipelined -n 2 -w 0 {placement}"
        )));
        assert_eq!(phases(&sandbox.profile()["cases"][0]), ["copy-out", "mpi", "copy-in"]);
    }
}

#[test]
fn mpi_cuda_verifies_on_a_real_cuda_aware_open_mpi() {
    let mut sandbox = gpus!(3);
    let Some(sandbox) = sandbox.use_cuda_aware_mpi() else { return };
    for placement in ["", "--in-place"] {
        let report = sandbox.measure(&format!("all --np 3 --backend mpi-cuda,mpi-cuda-nonblocking -d u8,i64,bf16,f32 --timing all -b 120 -e 200K -f 1000 -n 2 -w 0 {placement}"));
        assert_all_passed(&report);
        assert_eq!(["workload", "backend", "dtype"].map(|field| distinct(&report, field).len()), [10, 2, 4]);
        assert_contains(&report["skipped"].to_string(), "all-reduce bf16 sum");
    }
    assert_contains(&sandbox.run("collscope doctor").exits(0).stdout, "CUDA-aware MPI  yes");
}

#[test]
fn a_bare_run_takes_a_rank_per_gpu_and_the_best_mpi_path() {
    let mut sandbox = gpus!(3);
    let backends = |sandbox: &Sandbox| {
        let report = sandbox.measure("-b 96 -e 96 -n 1");
        assert_eq!(distinct(&report, "ranks"), ["3".to_owned()].into());
        distinct(&report, "backend").into_iter().collect::<String>().replace("\"\"", " ").replace('"', "")
    };
    assert_eq!(backends(&sandbox), "cpu gpu gpu-host-sum host-transfer mpi nccl ring");
    assert_eq!(
        sandbox.profile()["launches"][0]["job"]["software"][0]["variables"]["OMPI_MCA_hwloc_base_binding_policy"],
        "none"
    );
    let Some(sandbox) = sandbox.use_cuda_aware_mpi() else { return };
    assert_eq!(backends(sandbox), "cpu gpu gpu-host-sum mpi mpi-cuda nccl ring");
}

#[test]
fn open_mpi_4s_claim_of_cuda_does_not_make_mpi_cuda_a_default() {
    let mut sandbox = gpus!(2);
    sandbox.write("claim.c", "int MPIX_Query_cuda_support(void) { return 1; }");
    sandbox.run("cc -shared -o claim.so claim.c").exits(0);
    let claim = sandbox.path("claim.so");
    let report = sandbox.set("LD_PRELOAD", claim.display()).measure("all-reduce --np 2 -e 8 -n 1");
    assert_contains(&sandbox.run("collscope doctor").exits(0).stdout, "CUDA-aware MPI  yes");
    assert_eq!(distinct(&report, "backend").into_iter().collect::<String>(), r#""host-transfer""mpi""nccl""ring""#);
}

#[test]
fn leaving_out_any_wait_is_caught() {
    let mut sandbox = gpus!(2);
    for (fault, arguments) in [
        ("no-stream-wait", "all-reduce --backend host-transfer"),
        ("no-event-wait", "all-reduce --backend host-transfer"),
        ("no-stream-query", "all-reduce --backend nccl"),
        ("no-stream-wait", "dot --backend gpu"),
        ("no-syncthreads", "dot --backend gpu"),
    ] {
        let command = format!("collscope run {arguments} --np 2 -b 64K -e 64K -n 1");
        sandbox.set("STANDIN_FAULT", "").run(&command).exits(0);
        let outcome = sandbox.set("STANDIN_FAULT", fault).run(&command);
        assert!(
            matches!(outcome.code, Some(3 | 4)),
            "{fault}: {:?} {}{}",
            outcome.code,
            outcome.stdout,
            outcome.stderr
        );
    }
}

#[test]
fn nccl_is_timed_to_completion_with_event_time_version_and_transport_beside_it() {
    let mut sandbox = gpus!(2);
    let report = sandbox.set("STANDIN_MICROS", 3000).measure("all-reduce --np 2 --backend nccl -e 8 --timing all -n 4");
    let profile = sandbox.profile();
    for (row, case) in cases(&report).iter().zip(items(&profile["cases"])) {
        assert!(number(&row["min_us"]) >= 3000.0, "{row}");
        assert_eq!(phases(case), ["device"]);
        assert!(number(&case["per_rank"]["phases"][0]["time_ns"][1]) >= 3e6);
    }
    assert_eq!(
        (&profile["launches"][0]["job"]["software"][0]["nccl"], &profile["launches"][0]["transports"][0]["via"]),
        (&json!("2.18.0"), &json!("P2P/stand-in"))
    );
    assert!(profile["launches"][0]["job"]["software"][0]["variables"].get("NCCL_DEBUG").is_none());

    sandbox.set("NCCL_DEBUG", "INFO").measure("barrier --np 2 --backend nccl -n 1");
    let profile = sandbox.profile();
    assert_contains(&profile["log"].to_string(), "NCCL INFO Channel");
    assert_eq!(profile["launches"][0]["transports"][0]["via"], "P2P/stand-in");
}

#[test]
fn nccl_errors_hangs_and_mpi_cuda_crashes_name_the_case() {
    let mut sandbox = gpus!(2);
    for (fault, arguments, kind, evidence) in [
        (
            "nccl-async-error",
            "nccl",
            "rank-died",
            "all-reduce 4 KiB f32 sum on nccl: NCCL returned an error: remote process exited",
        ),
        ("nccl-hang", "nccl", "hang", "during all-reduce 4 KiB f32 sum on nccl"),
        (
            "nccl-init-error",
            "nccl",
            "rank-died",
            "nccl cannot start: NCCL returned an error: invalid usage: the stand-in found no network",
        ),
        ("", "mpi-cuda --force-mpi-cuda", "rank-died", "(SIGSEGV) during all-reduce 8 B f32 sum on mpi-cuda"),
    ] {
        sandbox
            .set("STANDIN_FAULT", fault)
            .run(&format!("collscope run all-reduce --np 2 -e 8K -T 1 -J p.json --backend {arguments}"))
            .exits(4);
        assert_contains(text(&finding(&sandbox.report(), kind)["message"]), evidence);
        sandbox.assert_no_rank_is_left();
        std::fs::remove_file(sandbox.path("p.json")).unwrap();
    }
}

#[test]
fn a_backend_that_cannot_run_says_what_is_missing_where() {
    let mut sandbox = gpus!(2);
    let some_blind = sandbox.launcher_with("mpirun -n 2", "[ $RANK = 0 ] || export CUDA_VISIBLE_DEVICES=");
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    sandbox
        .run(&format!("collscope run --backend nccl {some_blind}"))
        .refuses(&format!("for rank 1 on {}, no GPU is visible", host.trim()));
    sandbox.run("collscope run --np 2 --backend mpi-cuda").refuses("does not say that it is CUDA-aware");
    sandbox.run("collscope run --np 3 --backend nccl").refuses("share one GPU, and NCCL needs one for each rank");
    sandbox
        .run("collscope run --np 2 --backend nccl --nccl-lib /nowhere/libnccl.so.2")
        .refuses("/nowhere/libnccl.so.2 is no usable NCCL");
    sandbox.run("env STANDIN_NCCL_VERSION=21004 collscope run --np 2 --backend nccl").refuses("it is version 2.10.4");
    sandbox
        .run("env STANDIN_FAULT=stub collscope run --np 2 --backend host-transfer")
        .refuses("stub libcuda.so hides the driver");
    sandbox
        .set("LD_LIBRARY_PATH", "")
        .set("CUDA_VISIBLE_DEVICES", "")
        .run("collscope run --np 2 --backend nccl")
        .refuses("nccl cannot run: for ranks 0-1");
}

#[test]
fn the_real_nccl_is_found_in_a_wheel_a_module_or_by_name() {
    let mut sandbox = gpus!(1);
    let tools = repository("target/gpu-tools").display().to_string();
    sandbox.set("LD_LIBRARY_PATH", "");
    for setting in [
        format!("PYTHONPATH={tools}"),
        format!("NCCL_HOME={tools}/nvidia/nccl"),
        format!("COLLSCOPE_NCCL_LIB={tools}/nvidia/nccl/lib/libnccl.so.2"),
    ] {
        assert_contains(
            &sandbox.run(&format!("env {setting} collscope doctor")).exits(0).stdout,
            "ok       NCCL            2.28.9",
        );
    }
}

#[test]
fn ranks_take_their_gpus_by_local_rank() {
    let mut sandbox = gpus!(4);
    let quick = "barrier --backend nccl -n 1";
    sandbox.measure(&format!("{quick} --np 3"));
    assert_eq!(gpu_of_each_rank(&sandbox), [0, 1, 2]);
    sandbox.measure(&format!(
        "{quick} {}",
        sandbox.launcher_with("mpirun -n 3", "export CUDA_VISIBLE_DEVICES=$((3 - RANK))")
    ));
    assert_eq!(gpu_of_each_rank(&sandbox), [3, 2, 1]);
    sandbox.measure(&format!("{quick} {}", sandbox.launcher_with("mpirun -n 2", "unset OMPI_COMM_WORLD_LOCAL_RANK")));
    assert_eq!(gpu_of_each_rank(&sandbox), [0, 1]);

    let report = sandbox.set("CUDA_VISIBLE_DEVICES", "3,1").measure("barrier -n 1 --np 3");
    assert_eq!(gpu_of_each_rank(&sandbox), [3, 1, 3]);
    assert_eq!(finding(&report, "shared-gpu")["ranks"], json!([0, 2]));
    assert_contains(&report["skipped"].to_string(), "NCCL needs one for each rank");

    let posing = sandbox.launcher_with("mpirun -n 3", "export NCCL_HOSTID=host$RANK");
    assert_contains(
        &sandbox.run(&format!("collscope run {quick} {posing}")).exits(0).stdout,
        "say nothing about speed",
    );
}

#[test]
fn a_sweep_is_cut_to_free_gpu_memory() {
    let mut sandbox = gpus!(2);
    let report = sandbox.set("STANDIN_MEMORY", 8).measure("broadcast --np 2 --backend nccl -b 1M -e 1G -n 1");
    assert_eq!(distinct(&report, "bytes").len(), 2);
    assert_contains(&report["skipped"].to_string(), "from 4 MiB up");
}

#[test]
fn telemetry_follows_each_gpu_and_shows_what_is_missing() {
    let mut sandbox = gpus!(3);
    sandbox.set("STANDIN_NVSWITCH", 1).set("STANDIN_FAULT", "mig");
    let mut terminal =
        Terminal::start(&sandbox, "collscope run all-reduce --np 2 --backend nccl -e 1K --forever -J p.json", 140, 36);
    terminal
        .shows("GPU use")
        .shows("50%")
        .shows("n/a")
        .press("5")
        .shows("3 GPUs")
        .shows("202 W")
        .shows("during all-reduce")
        .shows("36.");
    terminal.press("q").exits(0);
    let readings = &sandbox.profile()["launches"][0]["telemetry"]["latest"]["gpus"];
    let column = |field: &str| items(readings).iter().map(|reading| reading[field].clone()).collect::<Value>();
    assert_eq!(
        (column("utilisation_percent"), column("temperature_celsius")),
        (json!([50, null, 52]), json!([40, 41, 42]))
    );
    assert_eq!(readings[0]["pcie_bytes_per_second"], json!([1_024_000, 2_048_000]));
}

#[test]
fn dot_runs_the_real_kernel_at_awkward_lengths() {
    let sandbox = gpus!(3);
    for (ranks, dtype, pair) in [(1, "f32", 8), (3, "f32", 8), (1, "f64", 16)] {
        for (first, last, step) in [(0, 3, 1), (255, 257, 1), (4099, 100_003, 47_952)] {
            let sizes = format!("-b {} -e {} -i {}", first * pair, last * pair, step * pair);
            let report =
                sandbox.measure(&format!("dot --np {ranks} --backend gpu,gpu-host-sum -d {dtype} {sizes} -n 1 -w 0"));
            assert_all_passed(&report);
            assert_eq!(items(&report["cases"]).len(), 2 * ((last - first) / step + 1));
        }
    }
    assert_eq!(phases(&sandbox.profile()["cases"][0]), ["copy-out", "copy-in", "kernel", "reduce"]);
}

#[test]
fn a_gpu_run_opens_on_nccl_against_the_best_mpi_path() {
    let sandbox = gpus!(2);
    sandbox.measure("all-reduce --np 2 -e 64 -n 6");
    let mut terminal = Terminal::start(&sandbox, "collscope view p.json", 140, 36);
    terminal.shows("›▲ nccl").press("7").shows("time of nccl over host-transfer").press("q").exits(0);
}
