//! What is measured, and whether the numbers are right.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Mpi, Sandbox, assert_contains, cases, finding, items, number, text};

const BOTH: &str = "--backend mpi,mpi-nonblocking";

pub fn distinct(report: &Value, field: &str) -> BTreeSet<String> {
    items(&report["cases"]).iter().filter(|case| !case[field].is_null()).map(|case| case[field].to_string()).collect()
}

#[track_caller]
pub fn assert_all_passed(report: &Value) {
    for case in cases(report) {
        assert!(case["check"] == "passed" && number(&case["time_us"]) > 0.0, "{case}");
    }
}

#[test]
fn every_collective_type_and_reduction_verifies() {
    for mpi in Mpi::each() {
        let sandbox = Sandbox::with(mpi);
        for placement in ["", "--in-place"] {
            let report =
                sandbox.measure(&format!("all --np 2 {BOTH} -d all -o all -b 40 -e 100K -f 50 -n 1 {placement}"));
            assert_all_passed(&report);
            assert_eq!(
                ["workload", "backend", "dtype", "op"].map(|field| distinct(&report, field).len()),
                [10, 2, 10, 4]
            );
            assert_contains(&report["skipped"].to_string(), "MPI has no avg reduction");
        }
    }
}

#[test]
fn any_rank_count_root_and_timing_mode() {
    let sandbox = Sandbox::new();
    for ranks in [1, 3, 5] {
        for placement in ["", "--in-place"] {
            let report = sandbox.measure(&format!(
                "all --np {ranks} {BOTH} -d bf16 -r all --timing all -b 70 -e 70K -f 900 -n 2 {placement}"
            ));
            assert_all_passed(&report);
            assert_eq!(["workload", "root", "timing"].map(|field| distinct(&report, field).len()), [10, ranks, 2]);
            assert_eq!(distinct(&report, "busbw_gb_s").is_empty(), ranks == 1);
        }
    }
}

#[test]
fn sixty_four_ranks() {
    let sandbox = Sandbox::new();
    assert_all_passed(&sandbox.measure("all dot --np 64 -d bf16,f32 -b 1K -e 1K -n 2"));
    assert_eq!(items(&sandbox.profile()["cases"][0]["per_rank"]["median_ns"]).len(), 64);
}

#[test]
fn sizes_and_bandwidths_follow_nccl_tests() {
    let report = Sandbox::new().measure("allreduce All_Gather --np 3 --backend mpi -b 1K -e 1K -g 1 -n 20");
    assert_eq!(cases(&report).len(), 2);
    for (case, (bytes, factor)) in cases(&report).iter().zip([(1024, 4.0 / 3.0), (1020, 2.0 / 3.0)]) {
        let algbw = f64::from(bytes) / number(&case["time_us"]) / 1000.0;
        assert_eq!((&case["bytes"], &case["samples"]), (&bytes.into(), &20.into()));
        assert!((number(&case["algbw_gb_s"]) / algbw - 1.0).abs() < 1e-5, "{case}");
        assert!((number(&case["busbw_gb_s"]) / algbw - factor).abs() < 1e-4, "{case}");
        let ordered = ["min_us", "time_low_us", "time_us", "time_high_us"].map(|field| number(&case[field]));
        assert!(ordered.is_sorted() && ordered[2] <= number(&case["p99_us"]), "{case}");
    }
}

#[test]
fn more_ranks_than_cores_is_a_finding() {
    let report = Sandbox::new().measure("barrier --launcher 'taskset -c 0 mpirun --bind-to none -n 2' -n 1");
    assert_contains(text(&finding(&report, "oversubscribed")["message"]), "2 ranks on 1 core");
}

#[test]
fn a_sample_is_the_slowest_ranks_time_per_call() {
    let mut sandbox = Sandbox::new();
    let report = sandbox.plant("delay", Some(1)).measure("all-reduce --np 2 --backend mpi -e 8 -n 40 --timing all");
    assert_eq!(cases(&report).len(), 2);
    for case in cases(&report) {
        // The upper bound only catches a window that was not divided by its 20 calls.
        assert!((2000.0..20_000.0).contains(&number(&case["min_us"])), "{case}");
    }
    let own = &sandbox.profile()["cases"][0]["per_rank"]["median_ns"];
    assert!(number(&own[0]) < 2e6 && number(&own[1]) >= 2e6, "{own}");
}

#[test]
fn mpi_runs_without_the_locks_of_a_higher_thread_level() {
    let mut sandbox = Sandbox::new();
    assert_all_passed(&sandbox.plant("single-thread-only", None).measure("all-reduce --np 2 --backend mpi -e 8 -n 1"));
}

#[test]
fn all_three_ways_of_starting() {
    for mpi in Mpi::each() {
        let sandbox = Sandbox::with(mpi);
        let tagged = if mpi == Mpi::Mpich { "-prepend-rank" } else { "--tag-output" };
        for start in [
            "collscope run --np 2",
            &format!("collscope run --launcher 'mpirun -n 2 {tagged}'"),
            "mpirun -n 2 collscope run",
        ] {
            let outcome = sandbox.run(&format!("{start} all-reduce --backend mpi -e 64K -J p.json")).exits(0);
            assert!(!outcome.stdout.contains('\x1b') && !outcome.stderr.contains(['\x1b', '\x1e']));
            assert_eq!(outcome.stdout.matches("Profile saved to p.json").count(), 1);
            let (report, profile) = (sandbox.report(), sandbox.profile());
            assert_all_passed(&report);
            assert_eq!((items(&report["cases"]).len(), &profile["ending"]), (14, &"completed".into()));
            assert!(profile["findings"].as_array().unwrap().is_empty());
            assert_eq!(items(&profile["launches"][0]["job"]["ranks"]).len(), 2);
            for rank in items(&profile["launches"][0]["job"]["ranks"]) {
                assert!(!items(&rank["cores"]).is_empty() && rank["watched"] == true, "{rank}");
            }
            assert_eq!(items(&profile["launches"][0]["telemetry"]["busy_cpu_percent"]).len(), 2);
            assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);
        }
    }
}

#[test]
fn launches_share_one_profile_and_secrets_stay_out_of_it() {
    let mut sandbox = Sandbox::new();
    sandbox
        .set("UCX_PROXY", "http://me:hunter2@proxy")
        .set("UCX_LOG_LEVEL", "error")
        .set("NCCL_API_TOKEN", "hunter2")
        .set("SOMETHING_ELSE", "hunter2");
    let report =
        sandbox.measure("barrier --backend mpi --launcher 'env \"MY_TOKEN=a hunter2\" mpirun --mca my_token hunter2 -n 2' --launches 3 -n 10");
    let profile = sandbox.profile();
    assert_eq!((items(&profile["launches"]).len(), &report["cases"][0]["samples"]), (3, &30.into()));
    assert_eq!(profile["launches"][0]["job"]["software"][0]["variables"]["UCX_LOG_LEVEL"], "error");
    assert!(!profile.to_string().contains("hunter2"));
}

#[test]
fn sixteen_bit_reductions_are_labelled_as_ours() {
    let outcome = Sandbox::new().run("collscope run all-reduce --np 2 --backend mpi -d bfloat16 -e 8 -n 1").exits(0);
    assert_contains(&outcome.stdout, "collscope's own user operation");
}
