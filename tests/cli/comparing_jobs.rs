//! Did my change help: repeated launches of a job, its variants, and where two jobs' difference went.

use serde_json::{Value, json};

use crate::support::*;
use crate::watching::compile;

/// `./job` runs so many steps of `uneven.c`, in the mode of a variable, and notes the order of the launches.
fn uneven() -> Sandbox {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc", "uneven.c");
    sandbox.write(
        "job",
        "#!/bin/sh\n[ \"$OMPI_COMM_WORLD_RANK$PMI_RANK\" != 0 ] || echo $MODE >>order\nexec ./program $MODE 30\n",
    );
    sandbox.run("chmod +x job").exits(0);
    sandbox
}

fn compared(sandbox: &Sandbox, files: &str) -> Value {
    sandbox.run(&format!("collscope compare {files} --format json")).exits(0).json()
}

#[test]
fn variants_take_turns_and_the_difference_is_traced_to_waiting_and_its_site() {
    let sandbox = uneven();
    let line = "collscope watch --np 2 --launches 4 --variant old=MODE=root --variant new=MODE=even -J p.json -- ./job";
    let said = sandbox.run(line).exits(0).stderr;
    assert_contains(&said, "the program runs 8 times");
    let order = std::fs::read_to_string(sandbox.path("order")).unwrap();
    assert_eq!(
        order.split_whitespace().collect::<Vec<_>>(),
        ["root", "even", "even", "root", "even", "root", "root", "even"]
    );
    assert_eq!((items(&sandbox.profile()["launches"]).len(), &sandbox.profile()["ending"]), (8, &json!("completed")));
    let job = &compared(&sandbox, "p.json")["job"];
    assert!(number(&job["ratio_low"]) < number(&job["ratio"]) && number(&job["ratio"]) < 0.8, "{job:#}");
    let seconds = |side: &str| items(&job["parts"]).iter().map(|part| number(&part[side])).sum::<f64>();
    assert!((seconds("base_s") - number(&job["base_s"])).abs() < 1e-6);
    assert!(number(&job["parts"][1]["base_s"]) > 0.2, "{job:#}");
    assert_eq!(job["sites"][0]["site"], "MPI_Bcast at main (uneven.c:68)");
    assert_contains(&sandbox.run("collscope report p.json --format html").exits(0).stdout, "Where the difference went");
    assert_contains(
        &sandbox.run("collscope compare p.json --variants new,old --fail-over 10").exits(1).stdout,
        "Gate FAILED",
    );
    Terminal::start(&sandbox, "collscope view p.json", 120, 40)
        .shows("Compare")
        .press("8")
        .shows("Where the difference went")
        .press("q")
        .exits(0);
    assert_eq!(
        std::fs::read_dir(sandbox.path(""))
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().path().to_string_lossy().contains("running"))
            .count(),
        0
    );
}

#[test]
fn each_launch_gets_the_same_input_and_one_that_fails_ends_the_series() {
    let sandbox = uneven();
    sandbox.write("input", "1\n");
    sandbox.write(
        "once",
        "read steps; echo $steps >>read; [ $(wc -l <read) -lt 3 ] || exit 7; exec ./program even $steps",
    );
    sandbox.run("sh -c '\"$0\" watch --launches 5 -J p.json -- sh once <input' collscope").exits(7);
    assert_eq!(std::fs::read_to_string(sandbox.path("read")).unwrap(), "1\n1\n1\n");
    let endings: Value = items(&sandbox.profile()["launches"]).iter().map(|launch| launch["ending"].clone()).collect();
    assert_eq!(endings, json!(["completed", "completed", "incomplete"]));
}

#[test]
fn a_series_keeps_no_launch_of_an_older_profile_and_no_launch_drains_a_pipe() {
    let sandbox = uneven();
    sandbox.run("collscope watch --np 2 -J p.json -- ./program even 1").exits(0);
    let unseen = sandbox.run("collscope watch --launches 3 -J p.json -- sh -c 'echo >>ran'").exits(2);
    assert_contains(&unseen.stderr, "no call was seen in that launch");
    assert_eq!(std::fs::read_to_string(sandbox.path("ran")).unwrap(), "\n");
    assert_eq!(items(&sandbox.profile()["launches"]).len(), 1);

    // The pipe is still empty when the series starts.
    sandbox
        .write("reads", "touch began; while [ ! -e written ]; do sleep 0.1; done; cat >>read; exec ./program even 1");
    let writer = "(while [ ! -e began ]; do sleep 0.1; done; echo 1; touch written)";
    let line = format!("sh -c '{writer} | \"$0\" watch --launches 2 -J p.json -- sh reads' collscope");
    sandbox.run(&line).refuses("only the first launch would get the input");
    assert_eq!(std::fs::read_to_string(sandbox.path("read")).unwrap(), "");
}

#[test]
fn a_fault_of_any_launch_is_told_and_a_baseline_leaves_the_variants_compared() {
    let sandbox = uneven();
    sandbox
        .run("collscope watch --np 2 --launches 1 --variant old=MODE=root --variant new=MODE=even -J p.json -- ./job")
        .exits(0);
    let report = sandbox.report();
    assert!(findings(&report, "straggler").iter().any(|found| found["ranks"] == json!([1])), "{report:#}");
    sandbox.run("collscope run --like p.json -n 2 -J bench.json").exits(0);
    assert_contains(
        &sandbox.run("collscope report p.json --baseline bench.json").exits(0).stdout,
        "Where the difference went",
    );
}

#[test]
fn a_functions_change_is_listed_only_beyond_the_noise_of_its_samples() {
    let sandbox = crate::profiles::with_recording("lammps");
    for (factor, is_listed) in [(1.04, false), (1.5, true)] {
        let mut job = sandbox.profile();
        for rank in job["launches"][0]["watched"]["ranks"].as_array_mut().unwrap() {
            for point in rank["hot"][0]["time"].as_array_mut().unwrap() {
                point[1] = json!((factor * number(&point[1])) as u64);
            }
        }
        sandbox.write("other.json", job.to_string());
        let sites = &compared(&sandbox, "p.json other.json")["job"]["sites"];
        assert_eq!(!items(sites).is_empty(), is_listed, "{sites:#}");
    }
}

#[test]
fn sites_are_matched_across_a_rebuild_and_rank_counts_give_scaling_and_nights_a_trend() {
    let sandbox = uneven();
    sandbox.run("collscope watch --np 2 -J p.json -- ./program root 20").exits(0);
    let copy = |name: &str, factor: f64, change: &dyn Fn(&mut Value)| {
        let mut job = sandbox.profile();
        let watched = &mut job["launches"][0]["watched"];
        for rank in watched["ranks"].as_array_mut().unwrap() {
            rank["span_ns"] = json!((factor * number(&rank["span_ns"])) as u64);
        }
        change(watched);
        sandbox.write(name, job.to_string().replace("uneven.c:68", "uneven.c:90"));
    };
    copy("moved.json", 1.0, &|_| {});
    let same = &compared(&sandbox, "p.json moved.json")["job"];
    assert_eq!((&same["verdict"], &same["sites"], &same["ratio_low"]), (&json!("same"), &json!([]), &Value::Null));

    sandbox.run("collscope watch --np 1 -J alone.json -- ./program root 20").exits(0);
    let scaled = compared(&sandbox, "alone.json p.json");
    let [one, two] = [0, 1].map(|index| &scaled["job_scaling"][index]);
    let speed_up = number(&one["run_time_s"]) / number(&two["run_time_s"]);
    assert!((number(&two["efficiency"]) - speed_up / 2.0).abs() < 1e-9, "{scaled:#}");
    assert!(items(&scaled["unscaled_sites"]).iter().any(|site| site["site"] == "MPI_Bcast at main (uneven.c:68)"));

    copy("slow.json", 2.0, &|_| {});
    let trends = &sandbox.run("collscope report p.json moved.json slow.json --format json").exits(0).json()["trends"];
    assert_eq!(
        (&trends[0]["figure"], &trends[0]["steps"][0]["point"]),
        (&json!("program on 2 ranks: run time"), &json!(2))
    );
}
