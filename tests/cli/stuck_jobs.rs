//! Why a job is stuck: one culprit, and the line where it is.

use std::process::Child;

use serde_json::{Value, json};

use crate::clusters::in_slurm;
use crate::support::*;
use crate::watching::compile;
use crate::watching_trouble::await_finding;

const TORCHRUN: &str = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node";

fn stuck(mpi: Mpi) -> Sandbox {
    let sandbox = Sandbox::with(mpi);
    compile(&sandbox, "mpicc", "stuck.c");
    sandbox
}

/// With the words that start one of the Python programs on so many ranks.
pub fn on_gloo(ranks: usize, program: &str) -> Option<(Sandbox, String)> {
    let (mut sandbox, folder) = (Sandbox::new(), repository("target/torch/bin"));
    if !folder.exists() {
        skip("PyTorch comes from conda-forge");
        return None;
    }
    sandbox.set("GLOO_SOCKET_IFNAME", "lo");
    let program = repository(&format!("tests/programs/{program}"));
    Some((sandbox, format!("{}/{TORCHRUN} {ranks} {}", folder.display(), program.display())))
}

fn end(job: Child) {
    signal(job.id().into(), "TERM");
    Sandbox::wait(job);
}

/// Watches the job until its hang names these ranks and this line. The stacks must outlive it.
#[track_caller]
fn hang_of(sandbox: &Sandbox, arguments: &str, ranks: &Value, site: &str) -> (String, Value) {
    let _ = std::fs::remove_file(sandbox.path("p.json"));
    let job = sandbox.spawn(&format!("collscope watch -T 1 -J p.json {arguments}"));
    await_finding(sandbox, "hang");
    let is_named = |hang: &&Value| (&hang["ranks"], &hang["sites"][0]) == (ranks, &json!(site));
    assert!(
        eventually(|| findings(&sandbox.profile(), "hang").iter().any(is_named)),
        "{arguments}: {:#}",
        sandbox.profile()["findings"]
    );
    end(job);
    let report = sandbox.report();
    let [hang] = findings(&report, "hang")[..] else { panic!("{arguments}: {:#}", report["findings"]) };
    (text(&hang["message"]).into(), report["stacks"].clone())
}

#[test]
fn each_way_of_being_stuck_gets_its_rank_its_line_and_its_peers() {
    for mpi in Mpi::each() {
        let sandbox = stuck(mpi);
        for (mode, ranks, site, words) in [
            ("branch", json!([2]), "main (stuck.c:53)", "from rank 0 at main (stuck.c:53), with tag 7"),
            ("loader", json!([2]), "load_batch (stuck.c:25)", "sleeps in read, at load_batch"),
            ("cycle", json!([0, 1, 2]), "main (stuck.c:56)", "MPI_Send of 4 MiB to rank 0"),
            ("poll", json!([0, 1, 2]), "poll_for (stuck.c:31)", "for a message from rank 1 with tag 5"),
            ("nap", json!([0, 1, 2]), "poll_for (stuck.c:31)", "Deadlock"),
            ("exchange", json!([0, 2]), "exchange (stuck.c:40)", "for a message from rank 2 with tag 2"),
            ("file", json!([2]), "main (stuck.c:60)", "wait in MPI_File_set_view"),
        ] {
            let (message, stacks) = hang_of(&sandbox, &format!("--np 3 -- ./program {mode}"), &ranks, site);
            assert_contains(&message, words);
            if mode == "loader" {
                assert_eq!(stacks[0]["frames"], json!(["read", site, "main (stuck.c:54)"]));
                assert_eq!((&stacks[1]["ranks"], &stacks[1]["frames"][0]), (&json!([0, 1]), &json!("MPI_Allreduce")));
            }
        }
    }
}

#[test]
fn a_listener_a_busy_child_a_pipe_and_a_time_limit_in_a_computation_are_no_hang() {
    let sandbox = stuck(Mpi::Default);
    for mode in ["listener", "child", "pipe", "computes 3"] {
        let outcome = sandbox.run(&format!("collscope watch --np 2 -T 1 -J p.json -- ./program {mode}"));
        assert!(!outcome.stderr.contains("[hang]") && outcome.stderr.contains("Verdict"), "{mode}: {}", outcome.stderr);
    }
}

#[test]
fn a_rank_that_only_wakes_to_look_for_a_file_stays_hung() {
    let stays_hung = |sandbox: Sandbox, arguments: &str| {
        let job = sandbox.spawn(&format!("collscope watch -T 6 -J p.json {arguments}"));
        await_finding(&sandbox, "hang");
        for _ in 0..20 {
            std::thread::sleep(std::time::Duration::from_millis(400));
            finding(&sandbox.report(), "hang");
        }
        end(job);
    };
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc", "troubled.c");
    stays_hung(sandbox, "--np 2 -- ./program sleeps");
    let Some((sandbox, program)) = on_gloo(2, "stuck.py") else { return };
    stays_hung(sandbox, &format!("-- {program} file"));
}

#[test]
fn a_deadlock_that_a_timeout_has_ended_leads_though_it_was_short() {
    let sandbox = stuck(Mpi::Default);
    sandbox.run("collscope watch --np 2 -J p.json -- ./program cycle 5");
    let report = sandbox.report();
    assert!(text(&report["findings"][0]["message"]).starts_with("Deadlock"), "{:#}", report["findings"]);
    assert!(findings(&report, "rank-died").is_empty());
}

#[test]
fn a_call_that_never_ends_is_not_divided_like_those_before_it() {
    let sandbox = stuck(Mpi::Default);
    let (_, stacks) = hang_of(&sandbox, "--np 8 -- ./program loader", &json!([7]), "load_batch (stuck.c:25)");
    assert_eq!(items(&stacks[1]["ranks"]).len(), 7);
    assert_eq!(sandbox.report()["watch"]["ranks"][0]["transfer_ns"], Value::Null);
    assert!(!sandbox.run("collscope report p.json").stdout.contains("It waited"));
}

#[test]
fn a_key_shows_the_stacks_of_a_running_job() {
    let sandbox = stuck(Mpi::Default);
    let job = sandbox.spawn("collscope watch --np 2 -J p.json -- ./program loader");
    Terminal::start(&sandbox, "collscope view --follow p.json", 100, 30)
        .shows("2 ranks")
        .press("t")
        .shows("sleeps in read, at load_batch (stuck.c:25)")
        .press("q")
        .exits(0);
    end(job);
}

#[test]
fn gloo_is_watched_through_its_stacks() {
    let Some((sandbox, program)) = on_gloo(3, "stuck.py") else { return };
    hang_of(&sandbox, &format!("-- {program} branch"), &json!([2]), "<module> (stuck.py:37)");
    hang_of(&sandbox, &format!("-- {program} gil"), &json!([2]), "compress_logs (stuck.py:26)");
    let training = program.replace("stuck.py", "train.py").replace("node 3", "node 2");
    sandbox.run(&format!("collscope watch -J p.json -- {training} 60 0.1")).exits(0);
    let report = sandbox.report();
    let late = finding(&report, "straggler");
    assert_eq!((&late["ranks"], &late["sites"][0]), (&json!([1]), &json!("Samples.__getitem__ (train.py:17)")));
    assert_contains(text(&late["advice"]), "DataLoader");
}

#[test]
fn stacks_finds_the_ranks_of_a_job_that_was_started_without_collscope() {
    for mpi in Mpi::each() {
        let mut sandbox = stuck(mpi);
        sandbox.set("OMPI_MCA_rmaps_base_oversubscribe", 1);
        // The script around each rank has the launcher's variables too.
        let job = sandbox.spawn(&format!("{} -n 3 sh -c './program loader; true'", mpi.tool("mpirun")));
        let said = || sandbox.run(&format!("collscope stacks {}", job.id())).stdout;
        assert!(eventually(|| said().contains("wait in MPI_Allreduce at main (stuck.c:71)")), "{}", said());
        let stacks = &sandbox.run(&format!("collscope stacks --format json {}", job.id())).exits(0).json()["stacks"];
        assert_eq!((items(stacks).len(), &stacks[0]["ranks"]), (2, &json!([2])), "{stacks:#}");
        assert_eq!(stacks[0]["frames"], json!(["read", "load_batch (stuck.c:25)", "main (stuck.c:54)"]));
        // A read that had been interrupted would have returned.
        assert_contains(&said(), "sleeps in read");
        end(job);
    }
    Sandbox::new().run("collscope stacks 4194304").refuses("there is no process 4194304");
}

#[test]
fn stacks_takes_a_child_with_pytorchs_variables_for_a_part_of_its_rank() {
    let sandbox = stuck(Mpi::Default);
    // Training scripts set these themselves, and their data loaders inherit them.
    sandbox.write(
        "job",
        "RANK=$OMPI_COMM_WORLD_RANK$PMI_RANK WORLD_SIZE=2 MASTER_PORT=1 sleep 600 &\nexec ./program loader",
    );
    let job = sandbox.spawn("mpirun -n 2 sh job");
    let said = || sandbox.run(&format!("collscope stacks {}", job.id())).stdout;
    assert!(eventually(|| said().contains("sleeps in read, at load_batch (stuck.c:25)")), "{}", said());
    end(job);
}

#[test]
fn stacks_reaches_the_hosts_of_a_slurm_job_as_the_manual_says() {
    let sandbox = stuck(Mpi::Default);
    let manual = std::fs::read_to_string(repository("docs/stuck-jobs.md")).unwrap();
    let command = manual.lines().find(|line| line.contains("--jobid 4711")).unwrap().split(" #").next().unwrap();
    let script = format!(
        r"id=$(sbatch --parsable -n 2 --wrap 'srun ./program loader')
        for attempt in $(seq 40); do
            sleep 1
            {} > stacks.txt && grep -q 'waits in MPI_Allreduce' stacks.txt && break
        done
        squeue -h -j $id -o %T; scancel $id; cat stacks.txt
        while squeue -h | grep -q .; do sleep 0.2; done",
        command.replace("collscope", "\"$0\"").replace("4711", "'$id'")
    );
    let Some(line) = in_slurm(&sandbox, &script) else { return };
    let said = sandbox.run(&line).exits(0).stdout;
    for part in ["RUNNING", "A job of 2 ranks", "sleeps in read, at load_batch (stuck.c:25)"] {
        assert_contains(&said, part);
    }
}
