//! Files that earlier releases saved open whole. `tests/profiles/README.md` says where each came from.

use serde_json::{Value, json};

use crate::support::{Sandbox, Terminal, assert_contains, items, number, read_gzipped_json};

const WITH_REPORTS: [&str; 5] = ["three-launches", "rank-died", "late-rank", "stand-in-gpus", "imported-logs"];

const OF_VERSION_2: [&str; 4] = ["lammps", "three-hosts-slow-link", "two-mpis", "imported-logs"];

fn version_2(file: &str) -> Value {
    read_gzipped_json(&format!("tests/profiles/v2/{file}.gz"))
}

/// With each value in the place where versions 1 and 2 have it.
pub fn in_shape_of_version_2(mut profile: Value) -> Value {
    let mut launches = items(&profile["launches"]).to_vec();
    profile["launches"] = json!(if profile["origin"] == "import" { 0 } else { launches.len() });
    for (name, value) in launches.pop().unwrap().as_object().unwrap() {
        let prefix = if ["variant", "file", "start_ns", "ending"].contains(&name.as_str()) { "launch_" } else { "" };
        profile[format!("{prefix}{name}")] = value.clone();
    }
    profile["earlier_launches"] = json!(launches);
    profile["held_rounds_ns"] =
        items(&profile["held_rounds"]).iter().map(|round| json!([round["at_ns"], round["median_ns"]])).collect();
    profile["format_version"] = json!(2);
    profile
}

fn version_1(file: &str) -> Value {
    read_gzipped_json(&format!("tests/profiles/v1/{file}.gz"))
}

/// Objects in `new` may have more fields; everything else must be equal.
#[track_caller]
fn assert_includes(new: &Value, old: &Value, place: &str) {
    match old {
        Value::Object(fields) => {
            for (name, value) in fields {
                let found = new.get(name).unwrap_or_else(|| panic!("{place}/{name} is gone"));
                assert_includes(found, value, &format!("{place}/{name}"));
            }
        }
        Value::Array(values) => {
            assert_eq!(items(new).len(), values.len(), "{place}");
            items(new).iter().zip(values).for_each(|(new, old)| assert_includes(new, old, place));
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

/// Opens `p.json` and saves it in the present format with the dashboard's `s` key.
fn saved_again(sandbox: &Sandbox) -> Value {
    Terminal::start(sandbox, "collscope view p.json", 100, 30)
        .shows("Overview")
        .press("s")
        .shows("Saved")
        .press("q")
        .exits(0);
    sandbox.run("sh -c 'mv collscope-*.json p.json'").exits(0);
    sandbox.profile()
}

#[test]
fn version_1_gives_the_reports_that_it_gave_then() {
    let sandbox = Sandbox::for_files();
    for name in WITH_REPORTS {
        sandbox.write("p.json", version_1(&format!("{name}.json")).to_string());
        assert_includes(&sandbox.report(), &version_1(&format!("{name}.report")), name);
    }
}

#[test]
fn version_2_gives_the_figures_and_verdicts_that_it_gave_then() {
    let sandbox = Sandbox::for_files();
    let columns = |rows: &Value, names: [&str; 2]| -> Value {
        items(rows).iter().map(|row| json!(names.map(|name| &row[name]))).collect()
    };
    for name in OF_VERSION_2 {
        sandbox.write("p.json", version_2(&format!("{name}.json")).to_string());
        let (mut new, mut old) = (sandbox.report(), version_2(&format!("{name}.report")));
        // Version 2 had no rows for messages.
        new["cases"]
            .as_array_mut()
            .unwrap()
            .retain(|row| row["workload"] != "point-to-point" && row["workload"] != "traffic");
        // Version 2 halved the total of a call that only one of the two ranks made.
        for (then, now) in old["cases"].as_array_mut().unwrap().iter_mut().zip(items(&new["cases"])) {
            if then["workload"] == "all-to-all-v" && then["total_us"] != now["total_us"] {
                assert!((2.0 * number(&then["total_us"]) - number(&now["total_us"])).abs() < 0.002, "{now}");
                then["total_us"] = now["total_us"].clone();
            }
        }
        assert_includes(&new["cases"], &old["cases"], name);
        for (list, names) in [("findings", ["kind", "hosts"]), ("hosts", ["name", "verdict"])] {
            assert_eq!(columns(&new[list], names), columns(&old[list], names), "{name}");
        }
    }
}

#[test]
fn no_value_is_lost_when_an_old_file_is_saved_again() {
    let sandbox = Sandbox::for_files();
    let of_version_1 = WITH_REPORTS.map(|name| (name, version_1(&format!("{name}.json"))));
    let of_version_2 = OF_VERSION_2.map(|name| (name, version_2(&format!("{name}.json"))));
    for (name, mut old) in of_version_1.into_iter().chain(of_version_2) {
        sandbox.write("p.json", old.to_string());
        let (report, new) = (sandbox.report(), saved_again(&sandbox));
        assert_eq!(new["format_version"], 3);
        old["format_version"] = json!(2);
        if old["origin"] == "watch" {
            // A program's output may hold secrets, so it is shown but never saved again.
            assert_ne!(old["log"], json!([]));
            (old["log"], old["log_lines"]) = (json!([]), json!(0));
        }
        assert_includes(&in_shape_of_version_2(new), &old, name);
        assert_eq!(sandbox.report(), report, "{name}");
    }
}

#[test]
fn version_1_imports_gain_their_origin_and_statistic() {
    let sandbox = Sandbox::for_files();
    sandbox.write("p.json", version_1("imported-logs.json").to_string());
    let new = saved_again(&sandbox);
    let cases = items(&new["cases"]);
    assert_eq!(new["origin"], "import");
    assert_eq!(
        [&cases[0]["statistic"], &cases[cases.len() - 1]["statistic"]],
        ["mean-over-ranks", "mean-on-rank-zero"]
    );
}

#[test]
fn the_file_that_version_1_saved_after_a_smaller_launch_now_opens() {
    let sandbox = Sandbox::for_files();
    sandbox.write("p.json", version_1("fewer-ranks.json").to_string());
    let report = sandbox.report();
    let links: Vec<&Value> = items(&report["cases"]).iter().filter(|row| row["workload"] == "links").collect();
    assert_eq!((links.len(), &links[0]["ranks"], &links[0]["launch"]), (6, &json!(3), &json!(1)));
    assert_contains(&sandbox.run("collscope report p.json").exits(0).stdout, "incomplete");
    for format in ["html", "trace", "nccl-tests"] {
        sandbox.run(&format!("collscope report p.json --format {format}")).exits(0);
    }
    assert_includes(&saved_again(&sandbox)["launches"][0]["links"], &version_1("fewer-ranks.json")["links"], "links");
}
