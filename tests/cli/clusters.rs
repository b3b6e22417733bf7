//! Several hosts in network namespaces, and a real Slurm. These need root.

use serde_json::json;

use crate::support::{
    Mpi, Sandbox, Terminal, assert_contains, cases, eventually, finding, items, number, on_path, repository, skip, text,
};

const THREE: &str = "--launcher 'mpirun --host n1,n2,n3 -n 3' -J p.json";

#[test]
fn a_host_that_sends_at_a_quarter_of_the_rate_is_named() {
    let mut sandbox = Sandbox::new();
    let Some(cluster) = sandbox.cluster(3) else { return };
    sandbox.set("RATE", "2gbit").set("SLOW", "n3 500mbit");
    sandbox
        .run(&format!(
            "{cluster} collscope run links all-gather --backend ring -b 4M -e 4M -n 3 {THREE} --fail-on warning"
        ))
        .exits(1);
    let (report, profile) = (sandbox.report(), sandbox.profile());
    assert_eq!(finding(&report, "slow-host")["hosts"], json!(["n3"]));
    assert_contains(text(&finding(&report, "slow-host")["message"]), "n3 sends slowly on 2 of 2 links");
    let from_n3: Vec<_> = cases(&report).iter().filter(|row| row["from_rank"] == 2).collect();
    assert_eq!(from_n3.len(), 2);
    for link in from_n3 {
        assert!(number(&link["algbw_gb_s"]) < 0.0625 * 1.15, "faster than the wire: {link}");
    }
    let hops = items(&profile["cases"][0]["per_rank"]["phases"][0]["time_ns"]);
    assert!(number(&hops[0]) > number(&hops[1]).max(number(&hops[2])), "the hop out of n3 is the slowest: {hops:?}");
    assert!(number(&profile["launches"][0]["telemetry"]["nics"][2][0]["sent_bytes"]) > 8e6);
    Terminal::start(&sandbox, "collscope view p.json", 100, 30)
        .press("4")
        .shows("! n3")
        .shows("n1, n2")
        .shows("MB/s!")
        .press("q")
        .exits(0);
}

#[test]
fn a_late_rank_is_named_alone_though_the_clocks_differ_by_seconds() {
    let mut sandbox = Sandbox::new();
    let Some(cluster) = sandbox.cluster(3) else { return };
    sandbox
        .plant("late", Some(1))
        .set("FAULT_MICROSECONDS", 40_000)
        .set("CLOCK_STEP", 7)
        .run(&format!("{cluster} collscope run all-reduce --backend mpi -e 16 -n 12 {THREE}"))
        .exits(1);
    let (report, case) = (sandbox.report(), &sandbox.profile()["cases"][0]);
    assert_eq!(
        (&finding(&report, "straggler")["ranks"], &finding(&report, "straggler")["hosts"]),
        (&json!([1]), &json!(["n2"]))
    );
    assert!((1.5e6..1e9).contains(&number(&case["wait_ns"])), "{case}");
    assert!(number(&case["per_rank"]["median_ns"][1]) < number(&case["time_ns"]), "the late rank's own time is short");
}

#[test]
fn a_host_cut_off_is_a_hang_that_names_it() {
    let mut sandbox = Sandbox::new();
    let Some(cluster) = sandbox.cluster(3) else { return };
    let job = sandbox
        .set("CUT", "n3 cut")
        .spawn(&format!("{cluster} collscope run all-reduce --backend mpi -e 1K --forever -T 2 {THREE}"));
    sandbox.await_checkpoint();
    sandbox.write("cut", "");
    Sandbox::wait(job).exits(4);
    let report = sandbox.report();
    assert_eq!(finding(&report, "hang")["hosts"], json!(["n3"]));
    assert!(!items(&report["cases"]).is_empty());
    sandbox.assert_no_rank_is_left();
}

/// A command that runs the shell text with a Slurm of its own, and `$0` as collscope.
pub fn in_slurm(sandbox: &Sandbox, script: &str) -> Option<String> {
    if !on_path("slurmctld") {
        skip("Slurm is not installed");
        return None;
    }
    sandbox.write("job", script);
    sandbox.is_root().then(|| format!("{} sh -ec '. ./job' collscope", repository("tests/hosts/slurm").display()))
}

#[test]
fn every_way_of_starting_under_slurm() {
    let sandbox = Sandbox::new();
    let script = r#"quick='all-reduce --backend mpi -e 1K -n 2'
        "$0" run $quick --launcher 'srun -n 2' -J launcher.json
        srun -n 2 "$0" run $quick -J direct.json
        salloc -n 3 "$0" run $quick -J allocation.json"#;
    let Some(command) = in_slurm(&sandbox, script) else { return };
    assert_eq!(sandbox.run(&command).exits(0).stdout.matches("Profile saved").count(), 3);
    for (name, ranks) in [("launcher", 2), ("direct", 2), ("allocation", 3)] {
        let report = sandbox.run(&format!("collscope report {name}.json --format json")).json();
        assert_eq!((&report["cases"][0]["ranks"], &report["cases"][0]["check"]), (&json!(ranks), &json!("passed")));
    }
}

#[test]
fn a_shell_with_one_task_and_several_gpus_starts_a_rank_for_each() {
    let sandbox = Sandbox::new();
    let script = r#"salloc -n 1 env SLURM_GPUS_ON_NODE=3 "$0" run barrier -n 2 -J p.json"#;
    let Some(command) = in_slurm(&sandbox, script) else { return };
    sandbox.run(&command).exits(0);
    assert_eq!(sandbox.report()["cases"][0]["ranks"], 3);
}

#[test]
fn srun_pty_gives_rank_0_the_keys() {
    let sandbox = Sandbox::new();
    let Some(command) = in_slurm(&sandbox, r#"srun -n 2 --pty "$0" run all-reduce -e 1K --forever -J p.json"#) else {
        return;
    };
    Terminal::start(&sandbox, &command, 100, 30).shows_a_curve().press("p").shows("paused").press("q").exits(0);
    assert_eq!(sandbox.profile()["ending"], "quit");
}

#[test]
fn a_batch_job_is_followed_and_keeps_its_profile_when_cancelled_or_out_of_time() {
    for (start, ending) in [("srun", "scancel $job"), ("", "scontrol update JobId=$job EndTime=now")] {
        let sandbox = Sandbox::new();
        let script = format!(
            r#"job=$(sbatch --parsable -n 2 -t 5 --wrap "{start} $0 run all-reduce -e 1K --forever -J p.json")
            until [ -e end ]; do sleep 0.1; done
            {ending}
            while squeue --noheader | grep -q .; do sleep 0.2; done"#
        );
        let Some(command) = in_slurm(&sandbox, &script) else { return };
        let slurm = sandbox.spawn(&command);
        let mut terminal = Terminal::start(&sandbox, "collscope view --follow p.json", 100, 30);
        terminal.shows("running").shows_a_curve();
        sandbox.write("end", "");
        assert!(eventually(|| !sandbox.profile()["ending"].is_null()));
        terminal.shows("signal 15").press("q").exits(0);
        Sandbox::wait(slurm).exits(0);
        assert!(!items(&sandbox.report()["cases"]).is_empty());
        sandbox.assert_no_rank_is_left();
    }
}

#[test]
fn a_batch_job_that_was_submitted_from_a_step_starts_its_own_ranks() {
    let sandbox = Sandbox::new();
    sandbox
        .write("submit", r#"[ "$PMI_RANK" = 0 ] || sbatch --wait -n 2 --wrap "$1 run barrier -n 2 --np 2 -J p.json""#);
    let Some(command) = in_slurm(&sandbox, r#"srun --mpi=pmi2 -n 2 sh submit "$0""#) else { return };
    sandbox.run(&command).exits(0);
    assert_eq!(sandbox.report()["cases"][0]["ranks"], 2);
}

#[test]
fn watch_starts_a_program_with_the_launcher_of_its_own_mpi() {
    if !Mpi::each().contains(&Mpi::Mpich) {
        return;
    }
    let sandbox = Sandbox::new();
    crate::watching::compile(&sandbox, "mpicc.mpich", "troubled.c");
    let in_allocation = in_slurm(&sandbox, r#"salloc -n 2 "$0" watch --np 2 -J p.json -- ./program none"#);
    for command in
        in_allocation.into_iter().chain(["collscope watch --np 2 -J p.json -- env A=1 ./program none".into()])
    {
        assert_eq!(sandbox.run(&command).exits(0).stdout, "the job's last words\n");
        assert_eq!(sandbox.report()["cases"][0]["ranks"], 2);
    }
}
