//! Logs of failed runs, and folders of logs. All are made up here.

use serde_json::{Value, json};

use crate::support::{Sandbox, Terminal, assert_contains, cases, finding, items, text};

const STUB: &str = "n1:7:7 [0] misc/a.cc:6 NCCL WARN Cuda failure 'CUDA driver is a stub library'\n";

/// An all-reduce of 1 GB with one rank on each host. Without a busbw it ends before its first row.
fn log(hosts: &[String], busbw: Option<f64>) -> String {
    let devices = hosts
        .iter()
        .enumerate()
        .map(|(rank, host)| format!("#  Rank {rank} Group 0 Pid {rank} on {host} device 0 [0x1] X\n"));
    let row = busbw.map(|busbw| {
        let algbw = busbw * hosts.len() as f64 / (2 * hosts.len() - 2) as f64;
        format!(
            "1000000000 250000000 float sum -1 {:.2} {algbw:.2} {busbw:.2} 0\n# Out of bounds values : 0 OK\n",
            1e6 / algbw
        )
    });
    let header = "# size count type redop root time algbw busbw #wrong";
    format!(
        "# Collective test starting: all_reduce_perf\n# nThread 1 nGpus 1\n{}{header}\n{}",
        devices.collect::<Vec<_>>().concat(),
        row.unwrap_or_default()
    )
}

fn pairs(sandbox: &Sandbox, folder: &str, contents: impl Fn(usize, &[String]) -> String) {
    for (a, b) in (1..=6).flat_map(|a| (a + 1..=6).map(move |b| (a, b))) {
        sandbox.write(&format!("{folder}/n{a}_n{b}.log"), contents(a + b, &[format!("n{a}"), format!("n{b}")]));
    }
}

fn verdicts(report: &Value) -> Vec<String> {
    items(&report["hosts"]).iter().map(|host| format!("{} {}", text(&host["name"]), text(&host["verdict"]))).collect()
}

#[test]
fn a_log_without_rows_shows_its_cause_and_fails_a_gate() {
    let (sandbox, hosts) = (Sandbox::for_files(), ["n1".into(), "n2".into()]);
    sandbox.write("good.log", log(&hosts, Some(40.0)));
    sandbox.write("bad.log", log(&hosts, None) + STUB);
    for format in ["text", "markdown", "json", "html", "svg", "junit", "hosts"] {
        let outcome = sandbox.run(&format!("collscope report bad.log --format {format}")).exits(2);
        assert_contains(&outcome.stdout, "The stub libcuda was loaded");
        let said = outcome.stdout + &outcome.stderr;
        assert!(!said.contains("cannot read") && !said.contains("0 ranks"), "{said}");
    }
    assert_contains(&sandbox.run("collscope compare good.log bad.log --fail-over 10").exits(1).stdout, "Gate FAILED");
    sandbox.run("collscope compare bad.log good.log --fail-over 10").refuses("it holds no usable result");
    Terminal::start(&sandbox, "collscope view bad.log", 80, 24)
        .shows("job died")
        .shows("LD_LIBRARY_PATH")
        .press("q")
        .exits(0);
}

#[test]
fn logs_of_host_pairs_give_each_host_a_verdict() {
    let (sandbox, has) = (Sandbox::for_files(), |hosts: &[String], name: &str| hosts.iter().any(|host| host == name));
    pairs(&sandbox, "good", |turn, hosts| log(hosts, Some(365.0 + turn as f64)));
    pairs(&sandbox, "bad", |turn, hosts| {
        if !has(hosts, "n5") {
            log(hosts, Some(if has(hosts, "n3") { 150.0 } else { 370.0 }))
        } else if turn % 2 == 0 {
            String::new()
        } else {
            log(hosts, None) + &format!("{}: Test NCCL failure a.cu:1 'remote process exited'\n", hosts[0])
        }
    });
    assert!(
        verdicts(&sandbox.run("collscope report good --format json").json()).iter().all(|host| host.ends_with("pass"))
    );
    sandbox.run("collscope import bad -o p.json").exits(0);
    for input in ["bad", "bad/*", "p.json"] {
        let report = sandbox.run(&format!("sh -c '\"$0\" report {input} --format json' collscope")).json();
        assert_eq!(verdicts(&report), ["n3 fail", "n5 fail", "n1 pass", "n2 pass", "n4 pass", "n6 pass"], "{input}");
        assert_eq!(finding(&report, "slow-host")["hosts"], json!(["n3"]));
        assert_eq!(report["findings"][0]["message"], "n5 is in 5 of the 5 failed runs, and in 0 that worked.");
        assert_eq!(cases(&report)[0]["file"], "n1_n2.log");
    }
    let drained =
        sandbox.run("collscope report good --expect 'link.bandwidth>=400GB/s' --format drain").exits(1).stdout;
    assert_eq!(drained, "", "all share the fault");
    sandbox.run("collscope compare good good --fail-over 10").exits(0);
    sandbox.run("collscope compare good bad --fail-over 10").exits(1);
    pairs(&sandbox, "slow", |_, hosts| log(hosts, Some(if has(hosts, "n3") { 300.0 } else { 370.0 })));
    sandbox.run("collscope compare good slow --fail-over 10").exits(1);
    Terminal::start(&sandbox, "collscope view bad", 100, 30)
        .shows("150")
        .press("9")
        .shows("2 fail, 4 pass")
        .press("q")
        .exits(0);
}

#[test]
fn many_logs_give_a_short_report_and_slow_pairs_do_not_tar_sound_hosts() {
    let sandbox = Sandbox::for_files();
    let is_one_of = |hosts: &[String], slow: &[&str]| slow.contains(&hosts.join(" ").as_str());
    pairs(&sandbox, "logs", |_, hosts| {
        log(hosts, Some(if is_one_of(hosts, &["n1 n2", "n3 n4"]) { 30.0 } else { 370.0 }))
    });
    sandbox.write("logs/README.md", "One run had a Segmentation fault.\n");
    let report = sandbox.run("collscope report logs").exits(0).stdout;
    assert!(
        report.starts_with(
            "Verdict: 1 warning (slow-link). All 6 hosts pass. Left out: README.md.\nwarning [slow-link] 2 of 15 pairs"
        ),
        "{report}"
    );
    assert_eq!((report.matches("*30.0").count(), report.lines().count() < 40), (4, true), "{report}");
    assert_contains(&report, "README.md: left out");
    assert!(!report.contains("n5_n6.log") && !report.contains("Comparison"), "{report}");
    assert_contains(&sandbox.run("collscope report logs --all").exits(0).stdout, "n5_n6.log");

    // Two halves that are slow towards each other: any of them may be at fault.
    pairs(&sandbox, "halves", |turn, hosts| log(hosts, Some(if turn % 2 == 1 { 30.0 } else { 370.0 })));
    let report = sandbox.run("collscope report halves --format json").json();
    assert!(verdicts(&report).iter().all(|host| host.ends_with("untested")), "{}", report["hosts"]);
}

#[test]
fn a_host_that_is_slow_in_only_one_of_the_tests_fails() {
    let sandbox = Sandbox::for_files();
    pairs(&sandbox, "logs/one-gpu", |_, hosts| log(hosts, Some(45.0)));
    pairs(&sandbox, "logs/two-gpus", |_, hosts| {
        let ranks = [hosts, hosts].concat();
        log(&ranks, Some(if hosts.contains(&"n4".into()) { 45.0 } else { 90.0 }))
    });
    assert_eq!(sandbox.run("collscope report logs --format drain").exits(0).stdout, "n4\n");

    // A host that lacks a test, or that only met the slow host, has shown nothing.
    sandbox.run("sh -c 'rm -f logs/two-gpus/*n1* logs/*/n[1235]_n6.log'").exits(0);
    let report = sandbox.run("collscope report logs --format json").json();
    assert_eq!(verdicts(&report), ["n4 fail", "n1 untested", "n6 untested", "n2 pass", "n3 pass", "n5 pass"]);
}

#[test]
fn a_run_that_failed_for_an_unknown_reason_is_not_taken_for_a_note() {
    let sandbox = Sandbox::for_files();
    sandbox.write("logs/gather.res", log(&["n1".into(), "n2".into()], Some(40.0)));
    sandbox.write("logs/notes.txt", "Ask for more nodes.\n");
    sandbox.run("collscope report logs --fail-on warning").exits(0);
    for name in ["reduce.res", "slurm-12.err", "job.o4711"] {
        sandbox.write(&format!("logs/{name}"), "Something went wrong.\n");
        let report = sandbox.run("collscope report logs --fail-on warning").exits(1).stdout;
        assert!(report.starts_with("Verdict: 1 of 2 runs failed."), "{report}");
        std::fs::remove_file(sandbox.path(&format!("logs/{name}"))).unwrap();
    }
}

#[test]
fn logs_at_several_rank_counts_lead_with_where_it_falls_off() {
    let sandbox = Sandbox::for_files();
    for (ranks, busbw) in [(4, 100.0), (8, 98.0), (16, 49.0), (32, 48.0)] {
        sandbox.write(
            &format!("logs/{ranks}.log"),
            log(&(0..ranks).map(|host| format!("n{host}")).collect::<Vec<_>>(), Some(busbw)),
        );
    }
    let sentence = "all-reduce on nccl falls off by 50% from 8 to 16 ranks";
    for format in ["text", "html"] {
        let report = sandbox.run(&format!("collscope report logs --format {format}")).exits(0).stdout;
        assert!(report.find(sentence).unwrap() < report.find("algbw").unwrap());
    }
    Terminal::start(&sandbox, "collscope view logs", 120, 30).shows(sentence).shows("32 ranks").press("q").exits(0);
}

#[test]
fn wrong_values_in_rccl_tests_json_are_wrong_results_under_either_name() {
    let sandbox = Sandbox::for_files();
    for name in ["wrong", "#wrong"] {
        let record = json!({
            "name": "AllReduce", "gpus": 2, "size": 4000, "type": "float", "redop": "sum", "inPlace": 0, "time": 40.0,
            "algBw": 0.1, "busBw": 0.1, name: "3",
        });
        sandbox.write("r.json", format!("{record}\n"));
        assert!(sandbox.run("collscope report r.json").stdout.starts_with("Verdict: WRONG RESULTS"), "{name}");
    }
}
