//! Other tools' logs, as people have them.

use std::io::Write;
use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Sandbox, Terminal, assert_contains, findings, items, number, repository, say_skipped};

type Disguise = (&'static str, fn(&str) -> String);

fn each_line(log: &str, change: impl Fn(usize, &str) -> String) -> String {
    log.lines().enumerate().map(|(index, line)| change(index, line) + "\n").collect()
}

const DISGUISES: [Disguise; 12] = [
    ("as it is", str::to_owned),
    ("CRLF and a byte-order mark", |log| format!("\u{feff}{}", log.replace('\n', "\r\n"))),
    ("Open MPI's tags", |log| {
        each_line(log, |_, line| format!("[1,0]<stdout>:{}", line.replacen("  -1 ", "  -1[1,0]<stdout>: ", 1)))
    }),
    ("srun's labels", |log| each_line(log, |_, line| format!(" 0: {}", line.replacen("  -1 ", "  -1 0:  ", 1)))),
    ("Hydra's labels", |log| each_line(log, |_, line| format!("[0] {}", line.replacen("  -1 ", "  -1[0]  ", 1)))),
    ("kubectl", |log| {
        each_line(log, |index, line| format!("[pod/job-0/main] 2026-01-02T03:04:{:02}.123456789Z {line}", index % 60))
    }),
    ("syslog", |log| each_line(log, |_, line| format!("Jan  2 03:04:05 node7 job[123]: {line}"))),
    ("seconds since 1970", |log| each_line(log, |index, line| format!("17000000{:02}.25 {line}", index % 60))),
    ("pdsh", |log| each_line(log, |_, line| format!("gpu_perf7: {line}"))),
    ("colour", |log| each_line(log, |_, line| format!("\x1b[1;32m{line}\x1b[0m"))),
    ("tabs and no-break spaces", |log| log.replace("    ", "\t").replace("  ", "\u{a0} ")),
    ("other output", |log| {
        each_line(log, |index, line| {
            format!(
                "{line}{}",
                ["\nWARNING: 3 of 4 ports are down", "\n\n42 tasks started", "\n{\"step\": 7}"][index % 3]
            )
        })
    }),
];

/// What a report says of each case, less the time it was read.
fn report(sandbox: &Sandbox, log: &str, hints: &str) -> Option<Value> {
    sandbox.write("log", log);
    let outcome = sandbox.run(&format!("collscope report log {hints} --format json"));
    if outcome.code == Some(2) {
        // A failed run's log has no results either, but its report gives the cause.
        assert!(
            outcome.stderr.contains("cannot read log: ") || outcome.stdout.contains("\"severity\""),
            "{}",
            outcome.stderr
        );
        return None;
    }
    Some(outcome.json())
}

#[test]
fn every_expected_row_of_the_real_logs_holds_in_every_disguise() {
    let Some(folder) = std::env::var_os("COLLSCOPE_TEST_LOGS").map(PathBuf::from) else {
        return say_skipped("COLLSCOPE_TEST_LOGS names no folder of real logs");
    };
    let (sandbox, expected) = (Sandbox::for_files(), std::fs::read_to_string(folder.join("expected.tsv")).unwrap());
    for line in expected.lines().skip(1) {
        let [file, hints, workload, ranks, bytes, time, finding] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let log = String::from_utf8_lossy(&std::fs::read(folder.join(file)).unwrap()).into_owned();
        let clean = report(&sandbox, &log, hints);
        assert_eq!(clean.is_none(), workload == "refused", "{file}");
        if let Some(clean) = &clean {
            let is_expected = |case: &&Value| {
                let numbers = [("ranks", ranks), ("bytes", bytes), ("time_us", time)];
                case["workload"] == workload
                    && case["placement"] != "in-place"
                    && numbers
                        .iter()
                        .all(|(field, value)| (number(&case[field]) - value.parse::<f64>().unwrap()).abs() < 1e-4)
            };
            assert!(items(&clean["cases"]).iter().any(|case| is_expected(&case)), "{file}");
            assert!(finding.is_empty() || !findings(clean, finding).is_empty(), "{file}: {}", clean["findings"]);
        }
        for (name, disguise) in DISGUISES {
            let cases = |report: Option<&Value>| report.map(|report| report["cases"].clone());
            assert!(
                cases(report(&sandbox, &disguise(&log), hints).as_ref()) == cases(clean.as_ref()),
                "{file} with {name}"
            );
        }
    }
}

fn own_log(name: &str) -> String {
    std::fs::read_to_string(repository(&format!("tests/logs/{name}"))).unwrap()
}

#[test]
fn our_own_logs_read_the_same_in_every_disguise() {
    let sandbox = Sandbox::for_files();
    for name in [
        "nccl-tests-2026.log",
        "nccl-tests-2017.log",
        "osu.txt",
        "imb.txt",
        "pssg.txt",
        "osu-pairs.txt",
        "all-reduce-bench.txt",
        "inspector.log",
    ] {
        let (log, hints) = (own_log(name), "--ranks 4 --collective all-gather --backend lib");
        let clean = report(&sandbox, &log, hints).unwrap();
        for (disguise, apply) in DISGUISES {
            assert_eq!(report(&sandbox, &apply(&log), hints).as_ref(), Some(&clean), "{name} with {disguise}");
        }
    }
}

#[test]
fn import_joins_logs_into_a_profile_without_their_secrets() {
    let sandbox = Sandbox::for_files();
    let logs = ["nccl-tests.json", "nccl-tests-2026.log", "osu.txt"]
        .map(|name| repository(&format!("tests/logs/{name}")).display().to_string())
        .join(" ");
    sandbox.run(&format!("collscope import {logs} --output p.json")).refuses("pass --ranks N");
    assert_contains(
        &sandbox.run(&format!("collscope import {logs} --ranks 4 --output p.json")).exits(0).stderr,
        "[wrong-results]",
    );
    assert_eq!(
        sandbox.report()["cases"],
        sandbox.run(&format!("collscope report {logs} --ranks 4 --format json")).json()["cases"]
    );
    assert!(!sandbox.profile().to_string().contains("hunter2"));
    let recording = repository("profiles/one-host.json.gz");
    sandbox.run(&format!("collscope import p.json {} --output q.json", recording.display())).exits(0);
    let count =
        |files: &str| items(&sandbox.run(&format!("collscope report {files} --format json")).json()["cases"]).len();
    assert_eq!(count("q.json"), count(&format!("p.json {}", recording.display())));
    sandbox.write("empty", "");
    sandbox
        .run(&format!("collscope import {logs} empty --ranks 4 --output q.json"))
        .refuses("cannot read empty: it is empty");
}

#[test]
fn a_piped_log_is_drawn_as_its_rows_arrive() {
    let (sandbox, log) = (Sandbox::for_files(), own_log("nccl-tests-2017.log"));
    let (first, rest) = log.split_at(log.find("    16000000").unwrap());
    sandbox.write("first", first);
    sandbox.write("rest", rest);
    let script = r#"(cat first; until [ -e more ]; do sleep 0.05; done; cat rest) | "$0" view -"#;
    let mut terminal = Terminal::start(&sandbox, &format!("sh -c '{script}' collscope"), 100, 30);
    terminal.shows("running").shows("6.00 GB/s");
    sandbox.write("more", "");
    terminal.shows("done").shows("7.50 GB/s").press("q").exits(0);
    Terminal::start(&sandbox, r#"sh -c 'echo nothing | "$0" view -' collscope"#, 100, 30)
        .exits(2)
        .shows("no usable result");
}

#[test]
fn input_past_a_limit_is_refused() {
    let sandbox = Sandbox::for_files();
    std::fs::File::create(sandbox.path("huge")).unwrap().set_len(5 << 30).unwrap();
    sandbox.run("collscope report huge").refuses("larger than the limit of 4 GiB");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&vec![b'x'; 1 << 20]).unwrap();
    sandbox.write("bomb.gz", gzip.finish().unwrap().repeat(6000));
    sandbox.run("collscope report bomb.gz").refuses("longer than the limit of 4 MiB");
    sandbox.run("collscope report huge --ranks 2000000").refuses("not in 1..=1048576");
}
