//! AMD's GPUs, on the strict stand-ins of `tests/standins`, and on the real HIP without a GPU.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::gpus::{gpu_of_each_rank, gpus};
use crate::measuring::{assert_all_passed, distinct};
use crate::support::*;

const NODES: &str = "sys/class/kfd/kfd/topology/nodes";

macro_rules! amd_gpus {
    ($count:expr) => {{
        let libraries = repository("target/standins/amd");
        if !libraries.exists() {
            return skip("the AMD stand-ins need HIP's headers from Debian");
        }
        let mut sandbox = Sandbox::new();
        sandbox.set("LD_LIBRARY_PATH", libraries.display()).set("STANDIN_GPUS", $count);
        sandbox
    }};
}

fn backends(report: &Value) -> Value {
    json!(cases(report).iter().map(|case| text(&case["backend"])).collect::<BTreeSet<_>>())
}

fn address(gpu: usize) -> String {
    format!("0000:{:02x}:00.0", 0x1a + 0x10 * gpu)
}

/// A sysfs under `root` for a host with one CPU. `links[a][b]` xGMI links join GPUs a and b, and 0 means two hops.
/// Each GPU sits behind two bridges of its own, in a slot of an older PCIe generation.
fn shape_host(sandbox: &Sandbox, root: &str, links: &[[usize; 3]; 3]) {
    let file = |path: String, text: &str| sandbox.write(&format!("{root}/{path}"), text);
    file(format!("{NODES}/0/properties"), "cpu_cores_count 64\nsimd_count 0\n");
    file("sys/module/amdgpu/version".into(), "6.8.5");
    std::fs::create_dir_all(sandbox.path(&format!("{root}/sys/bus/pci/devices"))).unwrap();
    for (gpu, links) in links.iter().enumerate() {
        let (node, bus) = (format!("{NODES}/{}", gpu + 1), 0x1a + 0x10 * gpu);
        file(format!("{node}/properties"), &format!("simd_count 440\nlocation_id {}\ndomain 0\n", bus << 8));
        file(format!("{node}/io_links/9/properties"), "type 2\nnode_to 0\nweight 20\n");
        for (peer, &count) in links.iter().enumerate().filter(|&(peer, _)| peer != gpu) {
            let (weight, least) = if count > 0 { (15, 50_000) } else { (30, 0) };
            let rates = format!("min_bandwidth {least}\nmax_bandwidth {}", least * count);
            file(
                format!("{node}/io_links/{peer}/properties"),
                &format!("type 11\nnode_to {}\nweight {weight}\n{rates}", peer + 1),
            );
        }
        let mut folder = "sys/devices/pci0000:00".to_owned();
        for (above, vendor, speed) in
            [(3, "0x1022", "16.0"), (2, "0x1002", "32.0"), (1, "0x1002", "32.0"), (0, "0x1002", "32.0")]
        {
            let name = format!("0000:{:02x}:00.0", bus - above);
            folder = format!("{folder}/{name}");
            let width = if above == 2 && gpu == 1 { "8" } else { "16" };
            for (name, text) in [
                ("vendor", vendor),
                ("current_link_width", width),
                ("max_link_width", "16"),
                ("current_link_speed", "16.0"),
                ("max_link_speed", speed),
            ] {
                file(format!("{folder}/{name}"), text);
            }
            let [target, link] =
                [&folder, &format!("sys/bus/pci/devices/{name}")].map(|path| sandbox.path(&format!("{root}/{path}")));
            std::os::unix::fs::symlink(target, link).unwrap();
        }
        for (name, text) in [
            ("product_name", "Stand-in GPU"),
            ("gpu_busy_percent", "87"),
            ("mem_info_vram_total", "268435456"),
            ("mem_info_vram_used", "4096"),
        ] {
            file(format!("{folder}/{name}"), text);
        }
        let power = if gpu == 2 { "560000000" } else { "300000000" };
        for (name, text) in [
            ("power1_input", power),
            ("power1_cap", "560000000"),
            ("temp2_input", "61000"),
            ("temp2_crit", "100000"),
            ("freq1_input", "1700000000"),
        ] {
            file(format!("{folder}/hwmon/hwmon3/{name}"), text);
        }
    }
}

#[test]
fn rccl_host_transfer_and_dot_are_verified_and_are_what_a_bare_run_takes() {
    let mut sandbox = amd_gpus!(3);
    for placement in ["", "--in-place"] {
        let report = sandbox.measure(&format!(
            "all --np 3 --backend rccl,host-transfer -d bf16,f64,i8 --sizes 1200 -n 1 -w 0 {placement}"
        ));
        assert_all_passed(&report);
        assert_eq!(["workload", "backend"].map(|field| distinct(&report, field).len()), [10, 2]);
    }
    assert_all_passed(&sandbox.measure("dot --np 1 --backend gpu,gpu-host-sum -d f32,f64 --sizes 2056,300K -n 1 -w 0"));
    sandbox.set("STANDIN_NCCL_VERSION", 22707);
    assert_all_passed(
        &sandbox.measure("all-reduce --np 2 --backend rccl -G 0,2 -R 0,1 -d f32,f8e4m3 --sizes 8K -n 2 -w 0"),
    );
    let profile = sandbox.profile();
    assert_contains(&profile["skipped"].to_string(), "RCCL's 8-bit floats");
    assert_eq!(
        ["rccl", "nccl"].map(|name| &profile["launches"][0]["job"]["software"][0][name]),
        [&json!("2.27.7"), &json!(null)]
    );
    let bare = sandbox.measure("all-reduce --np 2 --sizes 1K -n 1");
    assert_eq!(backends(&bare), json!(["host-transfer", "mpi", "rccl", "ring"]));
    assert_eq!(sandbox.profile()["skipped"], json!([]));
}

#[test]
fn the_bf16_all_gather_runs_on_non_blocking_mpi_against_rccl() {
    let mut sandbox = amd_gpus!(2);
    let both = "all-gather --np 2 -d bf16 --backend mpi-hip-nonblocking,rccl --sizes 64,64K -n 3";
    sandbox.run(&format!("collscope run {both}")).refuses("does not say that it is ROCm-aware");
    // No package has a ROCm-aware MPI. Any MPI is one where the host can reach device memory.
    sandbox.write("aware.c", "int MPIX_Query_rocm_support(void) { return 1; }");
    sandbox.run("cc -shared aware.c -o aware.so").exits(0);
    let aware = sandbox.path("aware.so");
    let report = sandbox.set("LD_PRELOAD", aware.display()).set("STANDIN_UNIFIED", 1).measure(both);
    assert_all_passed(&report);
    assert_eq!(backends(&report), json!(["mpi-rocm-nonblocking", "rccl"]));
    let old = crate::old_profiles::in_shape_of_version_2(sandbox.profile());
    sandbox.write("old.json", old.to_string().replace("mpi-rocm", "mpi-cuda"));
    assert_eq!(backends(&sandbox.run("collscope report old.json --format json").json()), backends(&report));
    sandbox.run("collscope compare p.json --backends mpi-cuda-nonblocking,rccl").exits(0);
    assert_eq!(backends(&sandbox.measure("all-gather --np 2 --backend mpi-cuda --sizes 64 -n 1")), json!(["mpi-rocm"]));
    let all = sandbox.measure("all-gather --np 2 --backend all --sizes 64 -n 1");
    assert!(all.to_string().contains("\"rccl\"") && distinct(&all, "backend").len() == 7, "{all}");
    let doctor = sandbox.run("collscope doctor").exits(0).stdout;
    for line in ["GPUs            2 GPUs Stand-in GPU", "ok       RCCL            2.18.0", "ROCm-aware MPI  yes"] {
        assert_contains(&doctor, line);
    }
}

#[test]
fn placement_honours_both_of_rocms_variables() {
    let mut sandbox = amd_gpus!(3);
    shape_host(&sandbox, "host", &[[1; 3]; 3]);
    let run = "barrier --np 2 --backend rccl -n 1";
    sandbox.set("COLLSCOPE_SYSROOT", "host").set("ROCR_VISIBLE_DEVICES", "1,2").measure(run);
    assert_eq!(gpu_of_each_rank(&sandbox), [1, 2]);
    sandbox.set("HIP_VISIBLE_DEVICES", "1,0").measure(run);
    assert_eq!(gpu_of_each_rank(&sandbox), [2, 1]);
    let run = format!("collscope run {run}");
    sandbox.set("HIP_VISIBLE_DEVICES", "0").run(&run).refuses("share one GPU, and RCCL needs one for each rank");
    sandbox
        .set("HIP_VISIBLE_DEVICES", "7")
        .run(&run)
        .refuses("no GPU is visible (ROCR_VISIBLE_DEVICES is '1,2') (HIP_VISIBLE_DEVICES is '7')");
}

#[test]
fn links_and_readings_come_from_sysfs_and_give_findings() {
    let mut sandbox = amd_gpus!(3);
    shape_host(&sandbox, "host", &[[0, 4, 1], [4, 0, 0], [1, 0, 0]]);
    sandbox.set("COLLSCOPE_SYSROOT", "host").set("STANDIN_VIA", "SHM/direct/direct");
    let report = sandbox.measure("all-reduce --np 3 --backend rccl --sizes 1K --duration 2s");
    let profile = sandbox.profile();
    let (gpu, reading) =
        (&profile["launches"][0]["job"]["gpus"][0], &profile["launches"][0]["telemetry"]["latest"]["gpus"][0]);
    let peers = [1, 1, 1, 1, 2].map(|peer| json!({"direct": address(peer)}));
    assert_eq!(
        [&gpu["vendor"], &gpu["nvlinks"], &gpu["nvlink_megabytes_per_second"]],
        [&json!("amd"), &json!(peers), &json!(50_000)]
    );
    let fields =
        ["utilisation_percent", "memory_used_bytes", "power_milliwatts", "temperature_celsius", "sm_clock_mhz"];
    assert_eq!(json!(fields.map(|name| &reading[name])), json!([87, 4096, 300_000, 61, 1700]));
    assert_contains(
        text(&finding(&report, "p2p-unused")["message"]),
        "RCCL goes through host memory from rank 0 to rank 1",
    );
    assert_contains(text(&finding(&report, "p2p-unused")["message"]), "4 xGMI links");
    assert_eq!(finding(&report, "throttled")["ranks"], json!([2]));
    // Neither the older slot nor dies with different numbers of links are a fault.
    let degraded: Vec<_> = findings(&report, "link-degraded").iter().map(|found| text(&found["message"])).collect();
    assert!(degraded.len() == 1 && degraded[0].starts_with("GPU 1") && degraded[0].contains("x8"), "{degraded:?}");
}

#[test]
fn a_gpu_with_fewer_xgmi_links_than_its_like_on_another_host_is_named() {
    let sandbox = amd_gpus!(3);
    let Some(cluster) = sandbox.cluster(2) else { return };
    shape_host(&sandbox, "n1", &[[1; 3]; 3]);
    shape_host(&sandbox, "n2", &[[0, 1, 0], [1, 0, 1], [0, 1, 0]]);
    let launcher = sandbox.launcher_with("mpirun --host n1,n2 -n 2", "export COLLSCOPE_SYSROOT=$(hostname)");
    sandbox
        .run(&format!("{cluster} collscope run barrier --backend rccl -n 1 --no-telemetry -J p.json {launcher}"))
        .exits(1);
    let report = sandbox.report();
    assert_eq!(finding(&report, "link-degraded")["hosts"], json!(["n2"]));
    assert_contains(
        text(&finding(&report, "link-degraded")["message"]),
        "has 1 xGMI link up, where others of its kind have 2",
    );
}

#[test]
fn what_is_missing_or_broken_is_named() {
    let run = "collscope run barrier --np 2 -n 1 --backend rccl";
    gpus!(2).run(run).refuses("the GPUs are NVIDIA's: use --backend nccl");

    let mut sandbox = amd_gpus!(2);
    sandbox.run(&run.replace("rccl", "nccl")).refuses("the GPUs are AMD's: use --backend rccl");
    sandbox.run(&format!("{run} --rccl-lib none.so")).refuses("none.so is no usable RCCL");
    assert_contains(
        &sandbox.set("STANDIN_FAULT", "nccl-init-error").run(run).exits(4).stdout,
        "RCCL returned an error",
    );
    sandbox
        .set("STANDIN_FAULT", "no-compile")
        .run(run)
        .refuses("hipRTC cannot compile collscope's kernels: error 6: error: unknown target");
    shape_host(&sandbox, "host", &[[1; 3]; 3]);
    let report =
        sandbox.set("COLLSCOPE_SYSROOT", "host").set("STANDIN_FAULT", "no-permission").measure("barrier --np 2 -n 1");
    assert_contains(text(&finding(&report, "library-error")["message"]), "that you may open /dev/kfd");
}

#[test]
fn without_the_hardware_rccl_is_refused_and_doctor_says_why() {
    let (mut sandbox, run) = (Sandbox::new(), "collscope run barrier --np 2 -n 1 --backend rccl");
    sandbox.run(run).refuses("ROCm's HIP library (libamdhip64.so, 6 or later) was not found");
    assert_contains(
        &sandbox.run("collscope doctor").exits(0).stdout,
        "missing  RCCL            RCCL (librccl.so.1) was not found",
    );
    // The real library has every function that collscope asks for, and says that there is no GPU.
    let rocm = repository("target/gpu-tools/rocm");
    if !rocm.exists() {
        return skip("the real ROCm needs micromamba");
    }
    sandbox.set("ROCM_PATH", rocm.display()).run(run).refuses("no GPU is visible");
}

#[test]
fn a_watched_job_says_rccl_and_has_its_ticks_as_times_though_channels_come_late_or_never() {
    let mut sandbox = amd_gpus!(2);
    let headers = ["cuda_runtime", "cuda_nvcc", "cuda_cccl", "nccl"]
        .map(|part| format!("-I{}", repository(&format!("target/gpu-tools/nvidia/{part}/include")).display()));
    // The stand-in for HIP has the driver's functions too.
    let files =
        ["tests/programs/nccl_rank.c", "target/standins/amd/librccl.so.1", "target/standins/amd/libamdhip64.so.6"];
    must(
        std::process::Command::new("cc").args(headers).args(files.map(repository)).arg("-o").arg(sandbox.path("rank")),
    );
    for fault in ["profiler-late", "profiler-missing"] {
        sandbox.set("STANDIN_NCCL_VERSION", 22707).set("STANDIN_FAULT", fault);
        sandbox.run("collscope watch -J p.json --launcher 'mpirun -n 2' -- ./rank straggler").exits(0);
        let report = sandbox.report();
        assert_eq!(
            (backends(&report), &sandbox.profile()["launches"][0]["job"]["software"][0]["rccl"]),
            (json!(["rccl"]), &json!("2.27.7"))
        );
        // Rank 0 has waited 20 times for 50 ms.
        let rank = &report["watch"]["ranks"][0];
        assert!((8e8..number(&rank["span_ns"])).contains(&number(&rank["collectives_ns"])), "{fault}: {rank}");
        assert_eq!(finding(&report, "straggler")["ranks"], json!([1]), "{fault}");
    }
}
