//! What `watch` sees of programs whose calls are known.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Builds a file of `tests/programs` into the sandbox, under the name `program`.
pub fn compile(sandbox: &Sandbox, compiler: &str, source: &str) {
    let source = repository(&format!("tests/programs/{source}"));
    must(
        Command::new(sandbox.mpi.tool(compiler))
            .args(["-g", "-pthread", "-o"])
            .arg(sandbox.path("program"))
            .arg(source),
    );
}

/// `function groups bytes xCALLS` for each collective.
fn calls(report: &Value) -> Vec<String> {
    let row = |row: &Value| {
        format!("{} {} {} x{}", text(&row["function"]), text(&row["groups"]), row["bytes"], row["samples"])
    };
    let mut rows: Vec<String> =
        cases(report).iter().filter(|row| row["workload"] != "point-to-point").map(row).collect();
    rows.sort();
    rows
}

fn site<'a>(report: &'a Value, function: &str) -> &'a str {
    text(&cases(report).iter().find(|row| row["function"] == function).unwrap()["site"])
}

#[test]
fn counts_sizes_groups_and_sites_of_a_c_program_are_exact() {
    for mpi in Mpi::each() {
        let sandbox = Sandbox::with(mpi);
        compile(&sandbox, "mpicc", "calls.c");
        let alone = sandbox.run("mpirun -n 4 ./program").exits(0).stdout;
        assert_eq!(sandbox.run("collscope watch --np 4 -J p.json -- ./program").exits(0).stdout, alone);
        let report = sandbox.report();
        let (reduces, others): (Vec<_>, Vec<_>) =
            calls(&report).into_iter().partition(|row| row.starts_with("MPI_Reduce "));
        let wanted = [
            "MPI_Allgather world 64 x1",
            "MPI_Allreduce world 1024 x10",
            "MPI_Allreduce world 12 x100",
            "MPI_Allreduce_init world 128 x6",
            "MPI_Alltoall size:2 128 x2",
            "MPI_Alltoallv world 64 x1",
            "MPI_Bcast world 40 x3",
            "MPI_Gatherv world 80 x1",
            "MPI_Iallreduce world 256 x4",
            "MPI_Ibarrier world 0 x4",
            "MPI_Reduce_scatter_block stride:2 48 x1",
            "MPI_Scan world 56 x1",
        ];
        assert_eq!(others, wanted, "{mpi:?}");
        // 32 sizes stay exact, and each bin has the mean of its own.
        assert_eq!(reduces.len(), 34);
        assert!(
            ["256 x1", "388 x32", "660 x36"].iter().all(|row| reduces.contains(&format!("MPI_Reduce world {row}"))),
            "{reduces:?}"
        );
        let exchange = cases(&report).iter().find(|row| row["function"] == "MPI_Sendrecv").unwrap();
        assert_eq!(
            [&exchange["bytes"], &exchange["groups"], &report["watch"]["traffic"][3]["to_rank"]],
            [&json!(8), &json!("world"), &json!(2)]
        );
        assert_eq!(site(&report, "MPI_Bcast"), "main (calls.c:29)");
        assert!(findings(&report, "mismatched-collectives").is_empty() && items(&report["hosts"]).is_empty());
        assert_eq!(sandbox.profile()["ending"], "completed");
    }
}

#[test]
fn all_three_fortran_bindings_are_seen_once_and_at_their_own_lines() {
    if !on_path("gfortran") {
        return skip("gfortran is not installed");
    }
    for mpi in Mpi::each() {
        let sandbox = Sandbox::with(mpi);
        compile(&sandbox, "mpifort", "calls.f90");
        sandbox.run("collscope watch --np 2 -J p.json -- ./program").exits(0);
        let report = sandbox.report();
        let wanted = [
            "MPI_Allreduce world 128 x3",
            "MPI_Barrier world 0 x1",
            "MPI_Bcast world 40 x4",
            "MPI_Iallgather world 16 x5",
        ];
        assert_eq!(calls(&report), wanted, "{mpi:?}");
        for (function, line) in [("MPI_Allreduce", 8), ("MPI_Bcast", 18), ("MPI_Iallgather", 31), ("MPI_Barrier", 34)] {
            assert_contains(site(&report, function), &format!("calls.f90:{line}"));
        }
    }
}

#[test]
fn mpi4py_is_seen_under_mpis_with_and_without_big_counts() {
    let (packages, script) = (repository("target/mpis/mpi4py"), repository("tests/programs/calls.py"));
    if !packages.exists() {
        return skip("mpi4py comes from PyPI");
    }
    for name in ["openmpi", "mpich", "impi-rt"] {
        let (mut sandbox, home) = (Sandbox::new(), repository(&format!("target/mpis/{name}")));
        sandbox.put_first_on_path(&home.join("bin")).set("PYTHONPATH", packages.display());
        sandbox.set("LD_LIBRARY_PATH", home.join("lib").display()).set("I_MPI_FABRICS", "shm");
        sandbox.run(&format!("collscope watch --np 2 -J p.json -- python3 {}", script.display())).exits(0);
        assert_eq!(
            calls(&sandbox.report()),
            ["MPI_Allgatherv world 12 x1", "MPI_Allreduce world 512 x7", "MPI_Ibcast world 512 x1"],
            "{name}"
        );
    }
}

#[test]
fn a_late_rank_is_named_with_its_cost_in_every_report() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc", "troubled.c");
    assert_contains(
        &sandbox.run("collscope watch --np 2 -J p.json -- ./program late").exits(0).stderr,
        "The others wait for rank 1",
    );
    let report = sandbox.report();
    assert_eq!(finding(&report, "straggler")["ranks"], json!([1]));
    // One of two ranks waits for 20 times 50 ms.
    let row = &cases(&report)[0];
    assert!((4e5..=number(&row["total_us"])).contains(&number(&row["waiting_us"])), "{row}");
    assert!(number(&report["watch"]["ranks"][1]["last_arrivals"]) >= 15.0);
    for (format, part) in [
        ("text", "troubled.c:24"),
        ("markdown", "troubled.c:24"),
        ("html", "Share of time"),
        ("csv", ",site,total_us,"),
    ] {
        assert_contains(&sandbox.run(&format!("collscope report p.json --format {format}")).exits(0).stdout, part);
    }
    for (format, part) in
        [("trace", "rank 1 (% of time)"), ("openmetrics", "job_time_ratio{in=\"collectives\"}"), ("svg", "all-reduce")]
    {
        assert_contains(&sandbox.run(&format!("collscope report p.json --format {format}")).exits(0).stdout, part);
    }
    assert_eq!(sandbox.run("collscope report p.json --format drain").exits(0).stdout, "");
    Terminal::start(&sandbox, "collscope view p.json", 80, 24)
        .shows("troubled.c:24")
        .press("3")
        .shows("arrives last")
        .press("q")
        .exits(0);
}

#[test]
fn like_measures_just_the_jobs_calls_and_stands_beside_them() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc", "calls.c");
    sandbox.run("collscope watch --np 4 -J job.json -- ./program").exits(0);
    let report = sandbox.measure("all-reduce all-to-all reduce-scatter barrier --like job.json -n 2");
    let key = |row: &Value| {
        ["workload", "backend", "groups", "dtype", "op", "bytes"]
            .map(|field| row[field].to_string().replace('"', ""))
            .join(" ")
    };
    let mut keys: Vec<String> = cases(&report).iter().map(key).collect();
    keys.sort();
    let wanted = [
        "all-reduce mpi world f64 sum 1024",
        "all-reduce mpi world i32 max 12",
        "all-reduce mpi-nonblocking world f64 sum 128",
        "all-reduce mpi-nonblocking world f64 sum 256",
        "all-to-all mpi size:2 f64 null 128",
        "barrier mpi-nonblocking world null null 0",
        "reduce-scatter mpi stride:2 f64 sum 48",
    ];
    assert_eq!(keys, wanted);
    let table = sandbox.run("collscope report job.json --baseline p.json --all").exits(0).stdout;
    let has_benchmark = |function: &str| {
        let [header, row] =
            ["call ", function].map(|start| table.lines().find(|line| line.starts_with(start)).unwrap());
        row.chars().nth(header.find("benchmark").unwrap() + "benchmark".len() - 1) != Some('-')
    };
    assert!(has_benchmark("MPI_Alltoall ") && !has_benchmark("MPI_Bcast "), "{table}");
    sandbox.run("collscope run --like p.json").refuses("--like needs a profile of collscope watch");
}

#[test]
fn every_way_of_starting_reaches_all_hosts() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc", "troubled.c");
    let Some(cluster) = sandbox.cluster(3) else { return };
    let slurm = crate::clusters::in_slurm(
        &sandbox,
        r#"srun -n 3 "$0" watch -J p.json -- ./program late; salloc -n 3 "$0" watch --np 3 -J q.json -- ./program late"#,
    );
    let lines = [
        Some(format!("{cluster} collscope watch --launcher 'mpirun --host n1,n2,n3' -J p.json -- ./program late")),
        Some(format!("{cluster} mpirun --host n1,n2,n3 collscope watch -J p.json -- ./program late")),
        slurm,
    ];
    for (line, host) in lines.into_iter().flatten().zip(["n3", "n3", "node1"]) {
        assert_contains(&sandbox.run(&line).exits(0).stdout, "last words");
        let report = sandbox.report();
        assert_eq!(
            (calls(&report), &report["watch"]["calls"][0]["callers"]),
            (vec!["MPI_Allreduce world 8 x20".into()], &json!(3)),
            "{line}"
        );
        assert_eq!(finding(&report, "straggler")["hosts"], json!([host]));
    }
}

#[test]
fn a_program_whose_calls_cannot_be_seen_is_told_why() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "static.c",
        "#include <unistd.h>\nint MPI_Init(void) { return usleep(300000); }\nint main(void) { return MPI_Init(); }",
    );
    sandbox.run("cc -static static.c -o program").exits(0);
    assert_contains(&sandbox.run("collscope watch -J p.json -- ./program").exits(0).stderr, "has MPI linked into it");
    assert_contains(&sandbox.run("collscope watch -J p.json -- true").exits(0).stderr, "No MPI or NCCL call was seen");
    assert_contains(&sandbox.run("collscope watch -J p.json -- ./missing").exits(127).stderr, "cannot start ./missing");
    sandbox.run("collscope watch -- mpirun -np 2 ./program").refuses("so it goes before the dashes");
    sandbox.run("collscope watch --launcher no-such-launcher -- true").refuses("cannot start the launcher");
}
