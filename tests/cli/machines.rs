//! Made-up hosts shaped like real machines. A healthy one earns no warning, and gets the right ceiling.

use serde_json::{Value, json};

use crate::gpu_findings::warnings;
use crate::gpus::gpus;
use crate::measuring::distinct;
use crate::support::*;

const SHORT: &str = "all-reduce all-to-all send-recv --backend nccl -b 1K -e 1K";

/// Writes a sysfs under `host`. This machine's real cores are in every NUMA node, so that no rank is far from its GPU.
struct Sysfs<'a>(&'a Sandbox);

impl Sysfs<'_> {
    fn file(&self, path: &str, text: &str) {
        self.0.write(&format!("host/sys/{path}"), text);
    }

    /// A PCI device on this bus, which each of `names` leads to.
    fn device(&self, bus: usize, numa_node: usize, names: &[String]) {
        let device = format!("devices/pci0000:{bus:02x}/0000:{bus:02x}:00.0");
        self.file(&format!("devices/system/node/node{numa_node}/cpulist"), "0-511");
        for (name, text) in
            [("numa_node", &*numa_node.to_string()), ("current_link_width", "16"), ("max_link_width", "16")]
        {
            self.file(&format!("{device}/{name}"), text);
        }
        for name in names {
            let link = self.0.path(&format!("host/sys/{name}"));
            std::fs::create_dir_all(link.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(self.0.path(&format!("host/sys/{device}")), link).unwrap();
        }
    }

    /// The stand-ins' GPUs, on these NUMA nodes.
    fn gpus(&self, numa_nodes: &[usize]) {
        for (bus, &node) in (0x1a..).step_by(0x10).zip(numa_nodes) {
            self.device(bus, node, &[format!("bus/pci/devices/0000:{bus:02x}:00.0")]);
        }
    }

    fn rdma_port(&self, name: &str, bus: usize, layer: &str, gigabits: Option<u32>) {
        self.device(bus, 0, &[format!("class/infiniband/{name}/device")]);
        let (state, rate) =
            (if gigabits.is_some() { "4: ACTIVE" } else { "1: DOWN" }, format!("{} Gb/sec", gigabits.unwrap_or(10)));
        for (file, text) in [("link_layer", layer), ("state", state), ("rate", &rate)] {
            self.file(&format!("class/infiniband/{name}/ports/1/{file}"), text);
        }
    }

    fn slingshot_ports(&self, count: usize) {
        for port in 0..count {
            // The two numberings need not agree.
            self.device(
                0xe0 + port,
                port,
                &[format!("class/net/hsn{port}/device"), format!("class/cxi/cxi{}/device", count - 1 - port)],
            );
            for (file, text) in [("type", "1"), ("carrier", "1"), ("speed", "200000")] {
                self.file(&format!("class/net/hsn{port}/{file}"), text);
            }
        }
    }
}

fn on_made_up_host(sandbox: &mut Sandbox, settings: &[(&str, u32)]) {
    let root = sandbox.path("host");
    sandbox.set("COLLSCOPE_SYSROOT", root.display()).set("OMPI_MCA_hwloc_base_binding_policy", "none");
    settings.iter().for_each(|(name, value)| _ = sandbox.set(name, value));
}

/// Those of all-reduce, all-to-all and send-recv, in GB/s.
fn ceilings(sandbox: &Sandbox) -> Vec<String> {
    let report = sandbox.run("collscope report p.json").exits(0).stdout;
    let rows = report.lines().filter(|line| line.contains(" busbw ") && line.contains(" nccl "));
    rows.map(|row| row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).nth(4).unwrap().replace(" GB/s", ""))
        .collect()
}

/// One host alone, and then two of them. The memlock limit is this machine's, which is a true finding. MPI has only TCP
/// between the two, but carries none of the measured data.
#[track_caller]
fn assert_healthy(sandbox: &Sandbox, gpus: usize, alone: &[&str], in_twos: &[&str]) {
    assert_eq!(warnings(&sandbox.measure(&format!("{SHORT} --np {gpus} --duration 1s"))), [""; 0]);
    assert_eq!(ceilings(sandbox), alone);
    let Some(cluster) = sandbox.cluster(2) else { return };
    let launcher = format!("mpirun --host n1:{gpus},n2:{gpus} -n {}", 2 * gpus);
    sandbox.run(&format!("{cluster} collscope run {SHORT} -n 1 -J p.json --launcher '{launcher}'")).exits(0);
    let report = sandbox.report();
    assert_eq!(warnings(&report).into_iter().filter(|kind| *kind != "low-limits").collect::<Vec<_>>(), [""; 0]);
    assert_eq!(ceilings(sandbox), in_twos);
}

#[test]
fn a_dgx_h100() {
    let mut sandbox = gpus!(8);
    let sysfs = Sysfs(&sandbox);
    sysfs.gpus(&[0, 0, 0, 0, 1, 1, 1, 1]);
    for port in 0..12 {
        // Eight compute rails, two storage ports, and those cards' unused second ports.
        let gigabits = match port {
            1 | 7 => Some(200),
            2 | 8 => None,
            _ => Some(400),
        };
        sysfs.rdma_port(&format!("mlx5_{port}"), 0xc0 + port, "InfiniBand", gigabits);
    }
    sysfs.rdma_port("irdma0", 0xd0, "Ethernet", Some(100));
    on_made_up_host(&mut sandbox, &[("STANDIN_NVSWITCH", 1)]);
    assert_healthy(&sandbox, 8, &["450"; 3], &["400", "93.8", "50.0"]);
}

#[test]
fn a_four_gpu_slingshot_node_with_its_gpus_in_reverse() {
    let mut sandbox = gpus!(4);
    Sysfs(&sandbox).gpus(&[3, 2, 1, 0]);
    Sysfs(&sandbox).slingshot_ports(4);
    on_made_up_host(&mut sandbox, &[("STANDIN_MESH", 1)]);
    assert_healthy(&sandbox, 4, &["300", "300", "100"], &["100", "43.8", "25.0"]);
    let gpus: Value =
        items(&sandbox.profile()["launches"][0]["job"]["ranks"])[..4].iter().map(|rank| rank["gpu"].clone()).collect();
    assert_eq!(gpus, json!([3, 2, 1, 0]));
}

#[test]
fn a_gh200() {
    let mut sandbox = gpus!(1);
    Sysfs(&sandbox).gpus(&[0]);
    Sysfs(&sandbox).rdma_port("mlx5_0", 0xc0, "InfiniBand", Some(400));
    // The GPU's memory is a NUMA node without cores.
    Sysfs(&sandbox).file("devices/system/node/node1/cpulist", "\n");
    on_made_up_host(&mut sandbox, &[("STANDIN_C2C", 1), ("STANDIN_LANES", 1)]);
    assert_eq!(
        sandbox.measure(&format!("{SHORT} --np 1 --duration 1s"))["findings"]
            .to_string()
            .matches("link-degraded")
            .count(),
        0
    );
    assert_healthy(&sandbox, 1, &[], &["50.0"; 3]);
}

#[test]
fn mig_slices() {
    let mut sandbox = gpus!(2);
    Sysfs(&sandbox).gpus(&[0]);
    on_made_up_host(&mut sandbox, &[("STANDIN_MIG", 1)]);
    let report = sandbox.measure("all-reduce -b 1K -e 1K -n 2");
    assert_eq!(warnings(&report), [""; 0]);
    assert!(distinct(&report, "backend").contains("\"host-transfer\""));
    assert_contains(&report["skipped"].to_string(), "have MIG slices of one GPU");
    let gpu = &sandbox.profile()["launches"][0]["job"]["gpus"][0];
    assert_eq!((text(&gpu["name"]), &gpu["memory_bytes"]), ("Stand-in GPU MIG 1g.10gb", &json!(256 << 20)));
    sandbox.run("collscope run --backend nccl").refuses("have MIG slices of one GPU");
    assert_eq!(warnings(&sandbox.measure(&format!("{SHORT} --np 1 -n 2"))), [""; 0]);
}

#[test]
fn a_slot_that_is_narrow_for_every_gpu_is_no_warning() {
    let mut sandbox = gpus!(1);
    let report = sandbox.set("STANDIN_LANES", 8).measure(&format!("{SHORT} --np 1 --duration 1s"));
    assert_eq!(finding(&report, "link-degraded")["severity"], "info");
}

#[test]
fn a_bare_run_that_loses_cuda_or_nccl_goes_on_and_says_why() {
    let mut sandbox = gpus!(2);
    for (fault, evidence) in [
        ("no-fabric-manager", "nvidia-fabricmanager"),
        ("stub", "stub libcuda.so"),
        ("nccl-no-network", "nccl cannot start on rank 0"),
    ] {
        let report = sandbox.set("STANDIN_FAULT", fault).measure("all-reduce --np 2 -b 1K -e 1K -n 2");
        assert_contains(text(&finding(&report, "library-error")["message"]), evidence);
        assert_eq!(
            (warnings(&report), distinct(&report, "backend").contains("\"nccl\"")),
            (vec!["library-error"], false)
        );
    }
    let report = sandbox.set("STANDIN_FAULT", "").set("CUDA_VISIBLE_DEVICES", "").measure("barrier --np 2 -n 2");
    assert_eq!(warnings(&report), [""; 0]);
}

#[test]
fn two_healthy_racks_and_a_lone_tray_get_no_finding() {
    let Some(mut sandbox) = Sandbox::with_gpus(1) else { return };
    let Some(cluster) = sandbox.cluster(5) else { return };
    let racks = "export STANDIN_RACK=$((RANK / 2 + 1))";
    let launcher = sandbox.launcher_with("mpirun --host n1,n2,n3,n4,n5 -n 5", racks);
    sandbox.set("STANDIN_NVSWITCH", 1).set("STANDIN_VIA", "P2P/MNNVL").set("OMPI_MCA_mpi_yield_when_idle", 1);
    let said = sandbox.run(&format!("{cluster} collscope run links --backend nccl -e 64K -J p.json {launcher}")).stdout;
    let report = sandbox.report();
    for kind in ["slow-link", "slow-host", "socket-fallback"] {
        assert!(findings(&report, kind).is_empty(), "{said}");
    }
    assert_contains(&sandbox.run("collscope report p.json").stdout, "within an NVLink domain");
    Terminal::start(&sandbox, "collscope view p.json", 140, 40)
        .press("4")
        .shows("NVLink domain 2: 2 GPUs, 2 hosts")
        .press("q")
        .exits(0);
}
