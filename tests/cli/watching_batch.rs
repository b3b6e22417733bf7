//! A watched job that nobody sits beside: following it from elsewhere, and what is left when it is killed.

use std::process::Child;

use serde_json::{Value, json};

use crate::support::*;
use crate::watching::compile;

fn sleeping_job(line: &str) -> (Sandbox, Child) {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc", "troubled.c");
    let job = sandbox.spawn(&format!("{line} -T 1 -J p.json -- ./program sleeps"));
    assert!(eventually(|| sandbox.path("p.json").exists() && !findings(&sandbox.profile(), "hang").is_empty()));
    (sandbox, job)
}

/// Rows are in the order of their times, so in a short job `MPI_Finalize` may come first.
fn calls_of(function: &str, watched: &Value) -> u64 {
    let rows = watched["calls"].as_array().into_iter().flatten();
    rows.filter(|row| row["function"] == function).map(|row| row["calls"].as_u64().unwrap()).sum()
}

fn has_hidden_folder(sandbox: &Sandbox) -> bool {
    sandbox
        .path("")
        .read_dir()
        .unwrap()
        .any(|entry| entry.unwrap().file_name().as_encoded_bytes().starts_with(b".collscope"))
}

/// The ids and names of the processes that work in the sandbox, all of which its test has started.
fn processes(sandbox: &Sandbox) -> Vec<(u64, String)> {
    let own = std::fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| {
        let is_own = entry.path().join("cwd").read_link().ok()?.starts_with(sandbox.path(""));
        let name = std::fs::read_to_string(entry.path().join("comm")).ok().filter(|_| is_own)?;
        Some((entry.file_name().to_str()?.parse().ok()?, name.trim().to_owned()))
    });
    own.collect()
}

#[test]
fn several_viewers_follow_a_job_to_its_end_and_quitting_leaves_it_alone() {
    let (sandbox, job) = sleeping_job("mpirun -n 2 collscope watch");
    let [mut first, mut second] = [(); 2].map(|()| Terminal::start(&sandbox, "collscope view p.json", 120, 32));
    first.shows("MPI_Allreduce").shows("[hang] rank 1").press("q").exits(0);
    second.shows("[hang] rank 1");
    sandbox.write("go", "");
    second.shows("done").press("q").exits(0);
    assert_contains(&Sandbox::wait(job).exits(0).stderr, "Profile saved to p.json");
    assert!(sandbox.profile()["ending"] == "completed" && !has_hidden_folder(&sandbox));
}

#[test]
fn view_follows_a_run() {
    let sandbox = Sandbox::new();
    let job = sandbox.spawn("collscope run all-reduce --np 2 --backend mpi --sizes 8 --duration 3s -J p.json");
    sandbox.await_checkpoint();
    assert_contains(&sandbox.run("collscope view p.json").exits(0).stdout, "; done;");
    Sandbox::wait(job).exits(0);
}

#[test]
fn a_job_that_is_killed_with_all_of_collscope_still_gives_a_profile() {
    let (sandbox, job) = sleeping_job("mpirun -n 2 collscope watch");
    for name in ["STOP", "KILL"] {
        processes(&sandbox).iter().for_each(|(pid, _)| signal(*pid, name));
    }
    Sandbox::wait(job);
    assert!(has_hidden_folder(&sandbox));
    let report = sandbox.report();
    assert_eq!((calls_of("MPI_Allreduce", &report["watch"]), &finding(&report, "hang")["ranks"]), (21, &json!([1])));
    assert!(sandbox.profile()["ending"] == "hang" && !has_hidden_folder(&sandbox));
}

#[test]
fn the_job_outlives_its_profile_writer_and_its_hosts_writer() {
    for (victim, is_whole) in [("watch-profile", true), ("watch-witness", true), ("watch-writer", false)] {
        let (sandbox, job) = sleeping_job("collscope watch --np 2");
        signal(processes(&sandbox).iter().find(|(_, name)| name == victim).unwrap().0, "KILL");
        sandbox.write("go", "");
        assert_eq!(Sandbox::wait(job).exits(0).stdout, "the job's last words\n");
        let report = sandbox.report();
        assert_eq!(findings(&report, "incomplete").is_empty(), is_whole, "{}", report["findings"]);
        assert!(!has_hidden_folder(&sandbox));
    }
}

#[test]
fn a_host_that_cannot_see_the_folder_writes_locally_and_report_joins_them() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc", "troubled.c");
    let Some(cluster) = sandbox.cluster(2) else { return };
    sandbox.write("out/keep", "");
    sandbox.write("local/keep", "");
    sandbox.write("apart", r#"[ $(hostname) = n1 ] || mount -t tmpfs none out; TMPDIR=$PWD/local exec "$@""#);
    let launcher = "mpirun --host n1,n2 unshare --mount sh apart";
    let said = sandbox
        .run(&format!("{cluster} collscope watch --launcher '{launcher}' -J out/p.json -- ./program none"))
        .exits(0)
        .stderr;
    assert_eq!(said.matches("n2 cannot use").count(), 1, "{said}");
    assert_contains(&said, "[not-seen] Nothing was heard of rank 1");
    let report =
        sandbox.run("sh -c '\"$0\" report out/p.json.hosts local/collscope-watch-* --format json' collscope").json();
    assert_eq!((calls_of("MPI_Allreduce", &report["watch"]), findings(&report, "not-seen").len()), (40, 0));
}

#[test]
fn a_script_may_run_many_programs() {
    let mut sandbox = Sandbox::new();
    sandbox.write(
        "one.c",
        "#include <mpi.h>\nint main() { MPI_Init(0, 0); MPI_Barrier(MPI_COMM_WORLD); return MPI_Finalize(); }",
    );
    let Some(mpi) = Mpi::each().into_iter().last() else { return };
    sandbox.set("UCX_TLS", "self").run(&format!("{} one.c -o one", mpi.tool("mpicc"))).exits(0);
    sandbox.run("collscope watch -J p.json -- sh -c 'for n in $(seq 70); do ./one; done'").exits(0);
    assert_eq!(calls_of("MPI_Barrier", &sandbox.report()["watch"]), 70);
}

#[test]
fn a_rank_may_be_a_script_that_watches_one_program_after_another() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc", "troubled.c");
    // Rank 1 begins its second while rank 0 is still in its first.
    sandbox.write("steps", "$1 watch -- sleep 0.$((3 - 3 * OMPI_COMM_WORLD_RANK)); exec $1 watch -- ./program none");
    let said = sandbox.run("mpirun -n 2 sh steps collscope").exits(0).stderr;
    let calls = |line: &str| {
        let name = line.strip_prefix("Profile saved to ")?;
        let profile: Value = serde_json::from_slice(&std::fs::read(sandbox.path(name)).unwrap()).unwrap();
        Some(calls_of("MPI_Allreduce", &profile["launches"][0]["watched"]))
    };
    assert_eq!(said.lines().filter_map(calls).collect::<Vec<_>>(), [0, 40], "{said}");
    assert!(!has_hidden_folder(&sandbox));
}

#[test]
fn tcp_within_a_host_is_found() {
    let mut sandbox = Sandbox::new();
    compile(&sandbox, "mpicc", "troubled.c");
    for (transport, count) in [("vader", 0), ("tcp", 1)] {
        sandbox.set("OMPI_MCA_btl", format!("self,{transport}")).set("OMPI_MCA_btl_tcp_if_include", "lo");
        sandbox.run("collscope watch --np 2 -J p.json -- ./program none").exits(0);
        assert_eq!(findings(&sandbox.report(), "socket-fallback").len(), count);
    }
}

#[test]
fn under_the_users_launcher_a_job_runs_though_its_profile_cannot_be_saved() {
    let mut sandbox = Sandbox::new();
    compile(&sandbox, "mpicc", "troubled.c");
    let local = sandbox.path("");
    let outcome = sandbox
        .set("TMPDIR", local.display())
        .run("mpirun -n 2 collscope watch -J no/p.json -- ./program none")
        .exits(0);
    assert_eq!(outcome.stdout, "the job's last words\n");
    assert_contains(&outcome.stderr, "cannot save the profile to no/p.json");
}
