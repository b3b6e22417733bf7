//! Why a watched job is slow: the rank, the code, the gain and the next step.

use serde_json::{Value, json};

use crate::support::*;
use crate::watching::compile;

fn uneven(mpi: Mpi) -> Sandbox {
    let sandbox = Sandbox::with(mpi);
    compile(&sandbox, "mpicc", "uneven.c");
    sandbox
}

fn watch(sandbox: &Sandbox, ranks: usize, mode: &str) -> Value {
    sandbox.run(&format!("collscope watch --np {ranks} -J p.json -- ./program {mode}")).exits(0);
    sandbox.report()
}

/// The findings of lost time that name a rank, the largest gain first.
fn accusations(report: &Value) -> Vec<&Value> {
    items(&report["findings"])
        .iter()
        .filter(|finding| finding["gain_s"].is_number() && finding["ranks"] != json!([]))
        .collect()
}

#[track_caller]
fn accusation(report: &Value) -> &Value {
    accusations(report).first().unwrap_or_else(|| panic!("nobody is accused in {:#}", report["findings"]))
}

#[test]
fn each_kind_of_waiting_is_charged_to_the_late_rank_and_its_code() {
    for mpi in Mpi::each() {
        let sandbox = uneven(mpi);
        for (mode, waits_in) in [
            ("poll", "MPI_Test at take_halo (uneven.c:36)"),
            ("nap", "MPI_Test at take_halo (uneven.c:36)"),
            ("probe", "MPI_Iprobe at take_halo (uneven.c:32)"),
            ("wildcard", "MPI_Waitall at take_halo (uneven.c:35)"),
            ("receiver", "MPI_Ssend at give_halo (uneven.c:42)"),
            ("root", "MPI_Bcast at main (uneven.c:68)"),
            ("nonblocking", "MPI_Ibarrier at main (uneven.c:69)"),
            ("persistent", "MPI_Waitall at main (uneven.c:70)"),
            ("fence", "MPI_Win_fence at main (uneven.c:71)"),
            ("file", "MPI_File_set_view at main (uneven.c:72)"),
            ("finalize", "MPI_Finalize"),
        ] {
            let report = watch(&sandbox, 2, mode);
            let found = accusation(&report);
            assert_eq!(
                (&found["ranks"], &found["sites"][0]),
                (&json!([1]), &json!("assemble (uneven.c:23)")),
                "{mpi:?} {mode}: {found}"
            );
            assert_contains(text(&found["message"]), &format!(" in {waits_in}."));
            // An even split would save 40 times 10 ms.
            assert!((0.25..0.6).contains(&number(&found["gain_s"])), "{mpi:?} {mode}: {found}");
        }
    }
}

#[test]
fn a_delay_is_followed_through_a_chain_of_ranks_on_three_hosts() {
    let mut sandbox = uneven(Mpi::Default);
    let Some(cluster) = sandbox.cluster(3) else { return };
    let line = format!("{cluster} collscope watch --launcher 'mpirun --host n1,n2,n3' -J p.json -- ./program chain");
    sandbox.set("CLOCK_STEP", 7).run(&line).exits(0);
    let report = sandbox.report();
    assert_eq!(accusation(&report)["hosts"], json!(["n3"]));
    let (job, total) = (&report["watch"], |delay: &Value| number(&items(&delay["time"]).last().unwrap()[1]));
    let caused =
        |rank: usize| items(&job["delays"]).iter().filter(|delay| delay["rank"] == rank).map(total).sum::<f64>();
    // Rank 0 waits for rank 1, which only waits itself.
    assert!(caused(2) > 1e9 && caused(1) < caused(2) / 4.0, "{:#}", job["delays"]);
    let pair = |from, to| json!({"from_rank": from, "to_rank": to, "messages": 40, "bytes": 40 * 32768});
    assert_eq!(job["traffic"], json!([pair(1, 0), pair(2, 1)]));
    let csv = sandbox.run("collscope report p.json --format csv").exits(0).stdout;
    assert!(
        csv.lines()
            .any(|line| line.contains(",point-to-point,") && line.contains(",32768,40,") && line.contains("MPI_Ssend")),
        "{csv}"
    );
    assert_eq!(csv.lines().filter(|line| line.starts_with(",traffic,")).count(), 2);
}

#[test]
fn work_in_turn_a_moving_load_an_idle_rank_and_an_even_split_are_told_apart() {
    let sandbox = uneven(Mpi::Default);
    let report = watch(&sandbox, 2, "serial");
    let (found, efficiency) = (accusation(&report), &report["watch"]["efficiency"]);
    assert_eq!(
        [&found["kind"], &found["ranks"], &found["sites"][0]],
        [&json!("late-sender"), &json!([1]), &json!("give_halo (uneven.c:42)")]
    );
    assert_contains(text(&found["advice"]), "Send earlier");
    let [parallel, balance, serialisation, transfer] =
        ["parallel", "load_balance", "serialisation", "transfer"].map(|name| number(&efficiency[name]));
    assert!(
        balance > 0.8 && serialisation < 0.7 && (parallel - balance * serialisation * transfer).abs() < 1e-6,
        "{efficiency}"
    );
    let report = watch(&sandbox, 2, "moving 80");
    assert_eq!(accusation(&report)["ranks"], json!([0, 1]));
    assert_contains(text(&accusation(&report)["message"]), "Load imbalance that moves");
    let report = watch(&sandbox, 3, "idle");
    assert!(
        accusations(&report)
            .iter()
            .any(|found| found["ranks"] == json!([0]) && text(&found["message"]).contains("is idle")),
        "{report:#}"
    );
    assert_eq!(accusations(&watch(&sandbox, 2, "even 80")), [] as [&Value; 0]);
}

#[test]
fn a_slow_link_is_blamed_on_transfer_and_a_baseline_says_that_it_is_the_network() {
    let mut sandbox = uneven(Mpi::Default);
    let Some(cluster) = sandbox.cluster(2) else { return };
    let launcher = "--launcher 'mpirun --host n1,n2'";
    let benchmark = |sandbox: &Sandbox, name: &str| {
        sandbox.run(&format!("{cluster} collscope run links --backend mpi {launcher} -J {name}"));
    };
    benchmark(&sandbox, "good.json");
    // 32 KiB then take 26 ms.
    sandbox
        .set("RATE", "10mbit")
        .run(&format!("{cluster} collscope watch {launcher} -J p.json -- ./program even 60"))
        .exits(0);
    let report = sandbox.report();
    assert_eq!(
        (&finding(&report, "slow-transfer")["severity"], accusations(&report).len()),
        (&json!("warning"), 0),
        "{:#}",
        report["findings"]
    );
    assert_contains(
        &sandbox.run("collscope report p.json --baseline good.json").exits(0).stdout,
        "The network is slow",
    );
}

#[test]
fn a_start_up_is_left_out_by_a_window_or_by_the_program() {
    let sandbox = uneven(Mpi::Default);
    let report = watch(&sandbox, 2, "start 120");
    assert_eq!(accusation(&report)["ranks"], json!([1]));
    let rank = &report["watch"]["ranks"][1];
    let from = (number(&rank["start_ns"]) + 0.8 * number(&rank["span_ns"])) / 1e9;
    let steady = sandbox.run(&format!("collscope report p.json --from {from:.3} --format json")).json();
    assert!(
        accusations(&steady).is_empty() && number(&steady["watch"]["efficiency"]["load_balance"]) > 0.85,
        "{:#}",
        steady["findings"]
    );
    sandbox.run("collscope report p.json --from 1h").refuses("the window has no part of the job");
    let report = watch(&sandbox, 2, "control 80");
    assert_eq!((&cases(&report)[0]["samples"], &cases(&report)[0]["site"]), (&json!(40), &json!("main (uneven.c:73)")));
    assert!(accusations(&report).is_empty() && number(&report["watch"]["paused_ns"]) > 9e8, "{:#}", report["findings"]);
}

#[test]
fn python_has_its_own_lines() {
    let (mut sandbox, packages) = (Sandbox::new(), repository("target/mpis/mpi4py"));
    if !packages.exists() {
        return skip("mpi4py comes from PyPI");
    }
    let script = repository("tests/programs/uneven.py");
    sandbox
        .set("PYTHONPATH", packages.display())
        .run(&format!("collscope watch --np 2 -J p.json -- python3 {}", script.display()))
        .exits(0);
    let report = sandbox.report();
    assert_eq!(
        accusation(&report)["sites"],
        json!(["load_batch (uneven.py:10)", "<module> (uneven.py:16)", "<module> (uneven.py:17)"])
    );
    let rows: Vec<_> = cases(&report).iter().map(|row| (text(&row["site"]), number(&row["samples"]))).collect();
    assert_eq!(rows, [("<module> (uneven.py:17)", 40.0), ("<module> (uneven.py:15)", 40.0)]);
}

#[test]
fn a_stripped_program_is_named_through_its_debug_link() {
    let sandbox = uneven(Mpi::Default);
    for line in [
        "objcopy --only-keep-debug program program.debug",
        "objcopy --strip-all --add-gnu-debuglink=program.debug program",
    ] {
        sandbox.run(line).exits(0);
    }
    let site = &watch(&sandbox, 2, "root 2")["watch"]["sites"];
    let sum = items(site).iter().find(|site| site["function"] == "MPI_Allreduce").unwrap();
    assert_eq!(
        (&sum["site"], &sum["paths"][0]["wrappers"]),
        (&json!("main (uneven.c:73)"), &json!(["global_sum (uneven.c:27)"]))
    );
}

#[test]
fn the_dashboard_opens_sorts_zooms_and_takes_the_mouse() {
    let sandbox = uneven(Mpi::Default);
    watch(&sandbox, 2, "poll 80");
    let mut terminal = Terminal::start(&sandbox, "collscope view p.json", 80, 24);
    terminal
        .shows("Rebalance: give rank 1 less work.")
        .press("?")
        .shows("serialisation")
        .press("x2\r")
        .shows("(uneven.c:36), by rank")
        .shows("main (uneven.c:66)");
    terminal.press("3\r").shows("By function, outside its calls").shows("assemble (uneven.c:23)");
    terminal.press("3o").shows("rank▼").press("O").shows("rank▲");
    let column = terminal.contents().lines().nth(1).unwrap().find("Time").unwrap() + 1;
    terminal.press(&format!("\x1b[<0;{column};2M")).shows("Ranks against time").press("\x1b[<64;40;6M").shows(" only");
    terminal.press("1").shows("of its run").press("5").shows("rows send to columns").press("q").exits(0);
    assert_eq!(terminal.screen().mouse_protocol_mode(), vt100::MouseProtocolMode::None);
    let page = sandbox.run("collscope report p.json --format html").exits(0).stdout;
    ["Load imbalance: about", "Ranks against time", "Traffic: rows send"]
        .iter()
        .for_each(|part| assert_contains(&page, part));
}
