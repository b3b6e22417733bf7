//! Saved profiles. These tests need no MPI, and run on the viewer-only build too.

use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Sandbox, Terminal, assert_contains, items, read_gzipped_json, repository};

const CSV_HEADER: &str = "run,workload,backend,memory,dtype,op,placement,timing,ranks,bytes,samples,\
                          time_us,time_low_us,time_high_us,min_us,p99_us,algbw_gb_s,busbw_gb_s,check";

fn recordings() -> Vec<PathBuf> {
    let files = std::fs::read_dir(repository("profiles")).unwrap().map(|entry| entry.unwrap().path());
    let recordings: Vec<PathBuf> = files.filter(|path| path.to_string_lossy().ends_with(".json.gz")).collect();
    assert!(!recordings.is_empty());
    recordings
}

pub fn recording(name: &str) -> Value {
    read_gzipped_json(&format!("profiles/{name}.json.gz"))
}

pub fn with_recording(name: &str) -> Sandbox {
    let sandbox = Sandbox::for_files();
    sandbox.write("p.json", recording(name).to_string());
    sandbox
}

#[test]
fn every_recording_opens_and_its_reports_agree() {
    let sandbox = Sandbox::for_files();
    for path in recordings() {
        let report = |format: &str| sandbox.run(&format!("collscope report {} --format {format}", path.display()));
        let (json, csv) = (report("json").json(), report("csv").exits(0).stdout);
        assert!(csv.starts_with(CSV_HEADER));
        let mut reader = csv::Reader::from_reader(csv.as_bytes());
        let header = reader.headers().unwrap().clone();
        // JSON has a job's traffic apart from its cases.
        let (traffic, rows): (Vec<_>, Vec<_>) =
            reader.records().map(Result::unwrap).partition(|row| &row[1] == "traffic");
        assert_eq!(traffic.len(), json["watch"]["traffic"].as_array().map_or(0, Vec::len));
        assert!((rows.len() > 10 || path.ends_with("stuck.json.gz")) && rows.len() == items(&json["cases"]).len());
        for (row, case) in rows.iter().zip(items(&json["cases"])) {
            assert_eq!(case.as_object().unwrap().len(), header.len());
            for (name, cell) in header.iter().zip(row) {
                let value = if cell.is_empty() { Value::Null } else { cell.parse().unwrap_or(json!(cell)) };
                assert_eq!(case[name], value, "{name}");
            }
        }
        // A watched job's results are its own, and collscope does not check them.
        let outcome = match path.file_name().unwrap().to_str().unwrap() {
            "lammps.json.gz" | "lammps-two-splits.json.gz" => "done; exit code 0",
            "stuck.json.gz" => "[hang]",
            _ => "all verified",
        };
        assert_contains(&report("text").exits(0).stdout, outcome);
    }
}

#[test]
fn the_committed_schema_is_the_generated_one() {
    let generated = Sandbox::for_files().run("collscope schema").exits(0).stdout;
    assert!(
        generated == std::fs::read_to_string(repository("profiles/schema.json")).unwrap(),
        "run: collscope schema > profiles/schema.json"
    );
}

#[test]
fn a_profile_reads_the_same_however_it_was_saved() {
    let sandbox = with_recording("one-host");
    let (expected, pretty) = (sandbox.report(), format!("{:#}", recording("one-host")).replace('\n', "\r\n"));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(pretty.as_bytes()).unwrap();
    let utf16 = format!("\u{feff}{pretty}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}\n{pretty}").into_bytes(), utf16, gzip.finish().unwrap()] {
        sandbox.write("p.json", bytes);
        assert_eq!(sandbox.report(), expected);
    }
    let piped = sandbox.run("sh -c '\"$0\" report - --format json < p.json' collscope").json();
    assert_eq!(piped.to_string().replace("\"stdin\"", "\"p.json\""), expected.to_string());
}

#[test]
fn damaged_and_newer_profiles_are_refused_with_the_cause() {
    let (sandbox, good) = (Sandbox::for_files(), recording("one-host"));
    let with = |pointer: &str, value: Value| {
        let mut changed = good.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        changed.to_string()
    };
    for (contents, message) in [
        (good.to_string()[..5000].to_owned(), "the profile is damaged"),
        (json!({"format_version": 99, "cases": "new"}).to_string(), "format version 99"),
        (with("/launches/0/job/ranks/0/host", json!(7)), "do not agree"),
        (with("/cases/0/per_rank/late_ns", json!([1])), "do not agree"),
        (with("/cases/0/bytes", json!(-1)), "the profile is damaged"),
        (" \n".into(), "it is empty"),
        (format!("```json\n{good:#}\n```\n"), "other text before its JSON"),
        (json!({"name": "x"}).to_string(), "no collscope profile"),
    ] {
        sandbox.write("p.json", contents);
        sandbox.run("collscope report p.json").refuses(message);
        sandbox.run("collscope view p.json").refuses(message);
    }
    sandbox.run("collscope report missing.json").refuses("cannot read missing.json: No such file");
}

#[test]
fn a_report_never_replaces_its_input_and_says_when_the_disk_is_full() {
    let sandbox = with_recording("one-host");
    sandbox.run("collscope report p.json --output ./p.json").refuses("is also an input");
    sandbox.run("sh -c '\"$0\" report p.json > /dev/full' collscope").refuses("No space left");
    sandbox.run("collscope report p.json --output p.csv").exits(0);
    assert!(std::fs::read_to_string(sandbox.path("p.csv")).unwrap().starts_with(CSV_HEADER));
}

#[test]
fn every_tab_is_complete_at_80x24_and_follows_a_resize() {
    let sandbox = with_recording("one-host");
    let mut terminal = Terminal::start(&sandbox, "collscope view p.json", 80, 24);
    terminal.shows_a_curve().shows("half peak").shows("rank 1").shows("q quit");
    terminal.press("2").shows("p99").press("mm").shows("latency · all-reduce").press("t").shows("16 KiB");
    terminal.press("3").shows("Worst first").shows("Histogram").press("4").shows("NUMA 0");
    terminal.press("1?").shows("2(n-1)/n").press("x");
    terminal.resize(50, 10).shows("needs 60x15").resize(160, 48).press("2").shows("all-reduce on mpi").shows_a_curve();
    terminal.press("q").exits(0);
}

#[test]
fn ascii_and_no_color_hold_on_every_tab() {
    let mut sandbox = with_recording("one-host");
    let mut terminal = Terminal::start(sandbox.set("NO_COLOR", 1), "collscope view --ascii p.json", 80, 24);
    for (key, sign) in [("1", "peak"), ("2", "p99"), ("3", "Histogram"), ("4", "NUMA"), ("1?", "2(n-1)/n")] {
        let screen = terminal.press(key).shows(sign).screen();
        assert!(screen.contents().is_ascii(), "{}", screen.contents());
        for cell in (0..24)
            .flat_map(|row| (0..80).map(move |column| (row, column)))
            .filter_map(|(row, column)| screen.cell(row, column))
        {
            assert_eq!((cell.fgcolor(), cell.bgcolor()), (vt100::Color::Default, vt100::Color::Default));
        }
    }
}

#[test]
fn completions_and_the_manual_cover_the_options() {
    let sandbox = Sandbox::for_files();
    assert_contains(&sandbox.run("collscope completions bash").exits(0).stdout, "--launcher");
    assert_contains(&sandbox.run("collscope man").exits(0).stdout, "launcher");
}
