//! The report formats, and users' text staying text in all of them.

use serde_json::{Value, json};

use crate::profiles::{recording, with_recording};
use crate::support::{Sandbox, Terminal, assert_contains, items, number, repository};

const HOSTILE: &str = "=1+1 <script>alert(1)</script> \"x\" [a](http://b) |*c*| \x1b[31m\x1b]0;title\x07\nend";

#[test]
fn names_and_log_text_stay_text_everywhere() {
    let (sandbox, mut profile) = (Sandbox::for_files(), recording("three-hosts-slow-link"));
    profile["launches"][0]["job"]["hosts"][2]["name"] = json!(HOSTILE);
    profile["launches"][0]["job"]["hosts"][2]["cpu_model"] = json!(HOSTILE);
    profile["launches"][0]["job"]["hosts"][2]["nics"][0]["name"] = json!(HOSTILE);
    profile["launches"][0]["job"]["software"][0]["mpi"] = json!(HOSTILE);
    profile["launches"][0]["links"][0]["backend"] = json!(HOSTILE);
    (profile["log"], profile["command"], profile["tool"]) = (json!([HOSTILE]), json!([HOSTILE]), json!(HOSTILE));
    profile["skipped"] = json!([{"what": HOSTILE, "reason": HOSTILE}]);
    for case in profile["cases"].as_array_mut().unwrap().iter_mut().filter(|case| case["backend"] == "ring") {
        (case["backend"], case["remark"]) = (json!(HOSTILE), json!(HOSTILE));
    }
    sandbox.write("p.json", profile.to_string());
    for format in ["text", "markdown", "csv", "json", "html", "svg", "trace", "nccl-tests"] {
        let outcome = sandbox.run(&format!("collscope report p.json --format {format}")).exits(0);
        assert!(!outcome.stdout.contains(['\x1b', '\x07']) && !outcome.stderr.contains('\x1b'), "{format}");
        assert_contains(&outcome.stdout, "1+1");
        let forbidden: &[&str] = match format {
            "html" | "svg" => &["<script"],
            "markdown" => &["<script", "[a](", "|*c*|", "http://"],
            "csv" => &[",=1", "\"=1"],
            _ => &[],
        };
        assert!(!forbidden.iter().any(|markup| outcome.stdout.contains(markup)), "{format}");
    }
    assert!(!sandbox.run("collscope compare p.json").exits(0).stdout.contains('\x1b'));
    let mut terminal = Terminal::start(&sandbox, "collscope view p.json", 200, 40);
    for keys in ["1", "2", "3", "4", "\r", "m", "mm", "6", "7", "m", "8"] {
        terminal.press(keys).press("?").shows("Help: ").press("x").shows("<script>");
    }
    terminal.press("q").exits(0);
}

#[test]
fn the_nccl_tests_table_reads_back() {
    let sandbox = with_recording("one-host");
    let log = repository("tests/logs/nccl-tests-2026.log");
    for source in ["p.json".to_owned(), log.display().to_string()] {
        sandbox.run(&format!("collscope report {source} --format nccl-tests --output table.txt")).exits(0);
        let essentials = |file: &str| {
            let report = sandbox.run(&format!("collscope report {file} --format json")).json();
            let collectives =
                items(&report["cases"]).iter().filter(|case| case["workload"] != "dot" && case["workload"] != "links");
            let fields = [
                "workload",
                "backend",
                "memory",
                "dtype",
                "op",
                "placement",
                "timing",
                "ranks",
                "bytes",
                "time_us",
                "busbw_gb_s",
                "check",
            ];
            collectives
                .map(|case| json!(fields.map(|field| &case[field])).to_string())
                .collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(essentials("table.txt"), essentials(&source));
    }
}

#[test]
fn the_trace_has_a_track_for_each_rank_whose_slices_never_overlap() {
    let trace = with_recording("three-hosts-slow-link").run("collscope report p.json --format trace").json();
    let events = items(&trace["traceEvents"]);
    for name in ["rounds", "rank 0", "rank 1", "rank 2"] {
        let track = &events.iter().find(|event| event["args"]["name"] == name).unwrap()["tid"];
        let mut slices: Vec<&Value> =
            events.iter().filter(|event| event["ph"] == "X" && event["tid"] == *track).collect();
        slices.sort_by(|a, b| number(&a["ts"]).total_cmp(&number(&b["ts"])));
        assert!(
            slices.len() > 10
                && slices
                    .windows(2)
                    .all(|pair| number(&pair[0]["ts"]) + number(&pair[0]["dur"]) <= number(&pair[1]["ts"])),
            "{name}"
        );
    }
}

#[test]
fn the_html_page_needs_nothing_else_and_has_every_part() {
    let page = with_recording("three-hosts-slow-link").run("collscope report p.json --format html").exits(0).stdout;
    for part in ["slow-host", "Topology", "Links on mpi", "Late arrival", "<polyline", "Every size"] {
        assert_contains(&page, part);
    }
    assert!(!["<script", "src=", "href=", "url("].iter().any(|reference| page.contains(reference)));
}

#[test]
fn no_tab_panics_at_any_size_on_any_recording() {
    let sandbox = with_recording("three-hosts-slow-link");
    let log = repository("tests/logs/nccl-tests-2026.log");
    for file in ["p.json".to_owned(), log.display().to_string()] {
        for (columns, rows) in [(60, 15), (61, 40), (80, 24), (120, 32), (250, 15), (250, 70)] {
            let tour = "1wwm2tmy3mGb4\r\rjmmGmG5mh6G7mb8g?  x";
            Terminal::start(&sandbox, &format!("collscope view {file}"), columns, rows)
                .shows("Overview")
                .press(&tour.repeat(2))
                .press("q")
                .exits(0);
        }
    }
}

#[test]
fn pages_lead_with_the_slow_host_and_name_it_on_the_map() {
    let sandbox = with_recording("three-hosts-slow-link");
    let page = |format: &str| sandbox.run(&format!("collscope report p.json --format {format}")).exits(0).stdout;
    let markdown = page("markdown");
    assert!(markdown.find("n3 sends slowly").unwrap() < markdown.find("| ").unwrap(), "{markdown}");
    assert_contains(&page("html"), ">2 n3</text>");
}

#[test]
fn every_report_for_people_opens_with_the_verdict_and_the_findings() {
    let sandbox = with_recording("three-hosts-slow-link");
    let verdict = "Verdict: 1 warning (slow-host). 1 of 3 hosts fails: n3.";
    for format in ["text", "markdown", "html"] {
        let report = sandbox.run(&format!("collscope report p.json --format {format}")).exits(0).stdout;
        let places =
            [verdict, "n3 sends slowly", "Leave it out to confirm", "Headline figures", "What was run", "algbw"];
        assert!(places.map(|part| report.find(part).unwrap()).is_sorted(), "{report}");
        assert!(format == "html" || report.lines().next().unwrap().ends_with(verdict), "{report}");
    }
    assert_contains(&sandbox.run("collscope report p.json --format svg").exits(0).stdout, verdict);
}

#[test]
fn a_fault_that_two_files_share_is_one_finding() {
    let sandbox = with_recording("three-hosts-slow-link");
    sandbox.write("q.json", recording("three-hosts-slow-link").to_string());
    let report = sandbox.run("collscope report p.json q.json --format json").json();
    assert_contains(
        crate::support::finding(&report, "slow-host")["message"].as_str().unwrap(),
        "Likewise 1 other file.",
    );
    assert_eq!(crate::support::findings(&report, "slow-host").len(), 1);
}
