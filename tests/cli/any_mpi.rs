//! One executable under every MPI. `scripts/test-mpis` installs the makers' own packages into `target/mpis`.

use std::path::PathBuf;
use std::process::Command;

use crate::measuring::{assert_all_passed, distinct};
use crate::support::{COLLSCOPE, Mpi, Sandbox, assert_contains, must, repository, skip, text};

const PACKAGES: [(&str, &str); 3] =
    [("openmpi", "Open MPI v5."), ("mpich", "MPICH 5."), ("impi-rt", "Intel(R) MPI Library")];
const QUICK: &str = "barrier --backend mpi -n 2";

pub fn prefix(package: &str) -> Option<PathBuf> {
    let prefix = repository("target/mpis").join(package).canonicalize().ok();
    if prefix.is_none() {
        skip("the MPIs from PyPI are not installed");
    }
    prefix
}

/// The name and the path of the MPI that the saved profile ran on.
fn library(sandbox: &Sandbox) -> String {
    let software = &sandbox.profile()["launches"][0]["job"]["software"][0];
    format!("{} at {}", text(&software["mpi"]), text(&software["mpi_path"]))
}

#[test]
fn the_executable_needs_no_mpi_to_start() {
    let needed = must(Command::new("ldd").arg(COLLSCOPE));
    assert!(needed.contains("libc.so") && !needed.contains("mpi"), "{needed}");
}

#[test]
fn every_collective_verifies_under_whichever_module_is_loaded() {
    for (package, name) in PACKAGES {
        let Some(prefix) = prefix(package) else { return };
        let mut sandbox = Sandbox::new();
        sandbox.put_first_on_path(&prefix.join("bin"));
        for placement in ["", "--in-place"] {
            let backends = "--backend mpi,mpi-nonblocking,ring";
            let report = sandbox.measure(&format!(
                "all dot links --np 2 {backends} -d all -o all -b 40 -e 100K -f 50 -n 1 {placement}"
            ));
            assert_all_passed(&report);
            assert_eq!(distinct(&report, "workload").len(), 12);
        }
        for start in ["mpiexec -n 2 collscope run", "collscope run --launcher 'env mpiexec -n 2'"] {
            sandbox.run(&format!("{start} {QUICK} -J p.json")).exits(0);
            assert_contains(&library(&sandbox), name);
            assert_contains(&library(&sandbox), &format!("at {}/lib/", prefix.display()));
        }
    }
}

#[test]
fn the_launcher_decides_which_mpi_runs() {
    if Mpi::each().len() < 2 {
        return;
    }
    let Some(newer) = prefix("mpich") else { return };
    let mut sandbox = Sandbox::new();
    for (launcher, name) in [
        ("mpirun.openmpi", "Open MPI v4."),
        ("mpirun.mpich", "MPICH 4."),
        (&format!("{}/bin/mpiexec", newer.display()), "MPICH 5."),
    ] {
        for line in [format!("collscope run --launcher '{launcher} -n 2'"), format!("{launcher} -n 2 collscope run")] {
            sandbox.run(&format!("{line} {QUICK} -J p.json")).exits(0);
            assert_contains(&library(&sandbox), name);
        }
    }
    // A module of another family changes nothing.
    sandbox
        .set("LD_LIBRARY_PATH", newer.join("lib").display())
        .measure(&format!("{QUICK} --launcher 'mpirun.openmpi -n 2'"));
    assert_contains(&library(&sandbox), "Open MPI v4.");
}

#[test]
fn a_named_mpi_wins_and_is_refused_under_another_familys_launcher() {
    let sandbox = Sandbox::new();
    sandbox.run("collscope run --mpi /nowhere").refuses("--mpi /nowhere: there is no libmpi.so.40");
    for (package, name) in PACKAGES {
        let Some(prefix) = prefix(package) else { return };
        sandbox.measure(&format!("{QUICK} --np 2 --mpi {}", prefix.display()));
        assert_contains(&library(&sandbox), name);
    }
    let Some(open_mpi) = prefix("openmpi").filter(|_| Mpi::each().len() == 2) else { return };
    for line in ["collscope run --launcher 'mpirun.mpich -n 2'", "mpirun.mpich -n 2 collscope run"] {
        let outcome = sandbox.run(&format!("{line} --mpi {}", open_mpi.display()));
        assert_contains(&outcome.stderr, "started 2 processes, but Open MPI");
        outcome.refuses("singleton-ranks");
    }
}

#[test]
fn a_library_that_does_not_load_is_an_error_and_no_other_takes_its_place() {
    let mut sandbox = Sandbox::new();
    sandbox.write("broken/libmpi.so.40", "not a library");
    let folder = sandbox.path("broken");
    sandbox.set("LD_LIBRARY_PATH", "").write(
        "setup",
        format!("[ $OMPI_COMM_WORLD_RANK = 0 ] || export LD_LIBRARY_PATH={}; exec \"$@\"", folder.display()),
    );
    let outcome = sandbox.run("collscope run --launcher 'mpirun -n 2 sh setup'");
    assert_contains(&outcome.stderr, "broken/libmpi.so.40: file too short");
    outcome.refuses("rank 1 cannot start");
}

#[test]
fn doctor_lists_each_mpi_and_says_which_a_run_would_use() {
    let Some(prefix) = prefix("mpich") else { return };
    let mut sandbox = Sandbox::new();
    let said = sandbox.put_first_on_path(&prefix.join("bin")).run("collscope doctor").exits(0).stdout;
    for part in [
        "ok       MPI             MPICH 5.",
        "because it is installed with the launcher",
        "other MPI       Open MPI v4.",
    ] {
        assert_contains(&said, part);
    }
}

/// The real MPICH under Cray's file name, with a library in the place of Cray's GPU transport layer.
#[test]
fn crays_gpu_transport_library_is_loaded_for_the_rank_alone() {
    let Some(mpich) = prefix("mpich") else { return };
    let mut sandbox = Sandbox::new();
    let note = r#"__attribute__((constructor)) static void note(void) { dprintf(2, "GTL before MPI: %d\n", !dlsym(0, "MPI_Init")); }"#;
    sandbox.write("cray/gtl/lib/gtl.c", format!("#include <dlfcn.h>\n#include <stdio.h>\n{note}"));
    std::os::unix::fs::symlink(mpich.join("lib"), sandbox.path("cray/lib")).unwrap();
    let root = sandbox.path("cray").display().to_string();
    sandbox.set("CRAY_MPICH_ROOTDIR", &root).set("MPICH_GPU_SUPPORT_ENABLED", 1);
    let run = format!("collscope run {QUICK} --mpi {root} --launcher '{}/bin/mpiexec -n 2'", mpich.display());

    sandbox.run(&run).refuses("Cray's GPU transport library does not load");
    assert_contains(
        &sandbox.run(&format!("collscope doctor --mpi {root}")).exits(0).stdout,
        "missing  MPI             MPICH_GPU_SUPPORT",
    );
    sandbox.run("cc -shared -fPIC -o cray/gtl/lib/libmpi_gtl_cuda.so.0 cray/gtl/lib/gtl.c").exits(0);
    assert_eq!(sandbox.run(&run).exits(0).stderr.matches("GTL before MPI: 1").count(), 2);
}

#[test]
fn a_job_without_srun_falls_back_to_mpirun() {
    let mut sandbox = Sandbox::new();
    let Some(prefix) = prefix("mpich") else { return };
    sandbox.set("SLURM_JOB_ID", 7).set("HYDRA_LAUNCHER", "fork");
    sandbox.run(&format!("env PATH={}/bin collscope run {QUICK} --np 2 -J p.json", prefix.display())).exits(0);
    assert_contains(&library(&sandbox), "MPICH 5.");
}

#[test]
fn a_run_says_which_transport_mpi_used_and_warns_of_tcp_within_a_host() {
    let (Some(open_mpi), Some(mpich), Some(intel)) = (prefix("openmpi"), prefix("mpich"), prefix("impi-rt")) else {
        return;
    };
    let tcp_btl = "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo";
    let sandbox = Sandbox::new();
    for (prefix, settings, via) in [
        (&"/usr".into(), "", "shared memory"),
        (&"/usr".into(), tcp_btl, "TCP (ob1)"),
        (&open_mpi, "", "shared memory"),
        (&open_mpi, tcp_btl, "TCP (ob1)"),
        (&mpich, "", "UCX"),
        (&mpich, "MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 FI_PROVIDER=tcp FI_TCP_IFACE=lo", "TCP (libfabric tcp"),
        (&intel, "", "shared memory"),
        (&intel, "I_MPI_FABRICS=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo", "TCP (libfabric tcp"),
    ] {
        let launcher = format!("--launcher '{}/bin/mpiexec -n 2'", prefix.display());
        let outcome = sandbox.run(&format!("env {settings} collscope run {QUICK} {launcher} -J p.json")).exits(0);
        let line = outcome.stdout.lines().find(|line| line.starts_with("MPI via")).unwrap_or_default();
        assert!(line.contains(via) && line.ends_with("within a host"), "{launcher} {settings}: {}", outcome.stdout);
        assert_eq!(outcome.stdout.contains("[socket-fallback] MPI uses"), via.starts_with("TCP"));
        assert_eq!(sandbox.profile()["log"], serde_json::json!([]), "{launcher} {settings}");
    }
}
