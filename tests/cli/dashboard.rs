//! A live run in a real terminal.

use std::time::Duration;

use crate::measuring::distinct;
use crate::support::{Mpi, Sandbox, Terminal, assert_contains, items, process_stat, signal};

const ENDLESS: &str = "collscope run all-reduce --np 2 --backend mpi -e 64K --forever -J p.json";
const DOWN: &str = "\x1b[B";
const CLEAR: &str = "\x15";

#[test]
fn a_run_is_steered_without_relaunching() {
    for mpi in Mpi::each() {
        let sandbox = Sandbox::with(mpi);
        let mut terminal = Terminal::start(&sandbox, ENDLESS, 120, 36);
        terminal
            .shows_a_curve()
            .shows("running")
            .shows("rank 1")
            .press("p")
            .shows("paused")
            .shows("p resume")
            .press("s")
            .shows("Saved p.json");
        let pids = sandbox.rank_pids();

        let ticks = || {
            pids.iter()
                .flat_map(|&pid| process_stat(pid).unwrap()[11..13].to_vec())
                .map(|t| t.parse::<u64>().unwrap())
                .sum::<u64>()
        };
        let before = ticks();
        std::thread::sleep(Duration::from_secs(1));
        assert!(ticks() - before < 40, "two spinning ranks would use 200 ticks a second");

        terminal.press("p").shows("running").press("h\r").shows("over time · all-reduce 32 KiB").shows("holding");
        terminal.press("\r").shows("running");
        terminal.press(&format!("e{CLEAR}nonsense\r")).shows("unknown workload 'nonsense'");
        terminal.press(&format!("{CLEAR}gather{DOWN},mpi-nonblocking{DOWN}{DOWN}{CLEAR}900G\r")).shows("Not started");
        terminal.press(&format!("e{CLEAR}gather{DOWN},mpi-nonblocking{DOWN}{DOWN}{CLEAR}1K{DOWN}{DOWN}{CLEAR}i8\r"));
        terminal.shows("gather · i8").shows("all verified").press("S").shows(".svg");
        terminal.press("q").exits(0).shows("Profile saved to p.json");

        let report = sandbox.report();
        assert_eq!(["run", "workload", "backend", "dtype"].map(|field| distinct(&report, field).len()), [2; 4]);
        assert_eq!(sandbox.rank_pids(), pids);
        sandbox.assert_no_rank_is_left();
        let mut files = std::fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().path());
        let picture = files.find(|path| path.extension().unwrap() == "svg").unwrap();
        assert_contains(&std::fs::read_to_string(picture).unwrap(), ">gather</text>");
    }
}

#[test]
fn holding_a_size_leaves_the_curve_alone() {
    let sandbox = Sandbox::new();
    let mut terminal =
        Terminal::start(&sandbox, "collscope run all-reduce --np 2 --backend mpi -e 64 -n 10 -J p.json", 80, 24);
    terminal.shows("done").press("\r").shows("over time").shows_a_curve().press("q").exits(0);
    assert!(!items(&sandbox.profile()["held_rounds"]).is_empty());
    assert_eq!(distinct(&sandbox.report(), "samples"), ["10".to_owned()].into());
}

#[test]
fn the_terminal_comes_back_after_a_signal_or_ctrl_c() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, ENDLESS, 80, 24);
    signal(terminal.shows_a_curve().pid(), "TERM");
    terminal.exits(143);
    sandbox.assert_no_rank_is_left();
    Terminal::start(&sandbox, ENDLESS, 80, 24).shows_a_curve().press("\x03").exits(130);
    sandbox.assert_no_rank_is_left();
}

#[test]
fn the_dashboard_outlives_the_job() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, ENDLESS, 100, 30);
    sandbox.await_checkpoint();
    signal(sandbox.rank_pids()[0], "KILL");
    terminal.shows("job died").shows("rank-died rank 0").press("q").exits(4).shows("[rank-died]");
    sandbox.assert_no_rank_is_left();
}

#[test]
fn a_refusal_leaves_the_dashboard_at_once() {
    let sandbox = Sandbox::new();
    let launcher = r#"--launcher 'sh -c "echo no such partition; exit 1"'"#;
    Terminal::start(&sandbox, &format!("collscope run {launcher}"), 100, 24).exits(2).shows("no such partition");
}

#[test]
fn the_log_tab_shows_what_the_job_printed_as_plain_text() {
    let sandbox = Sandbox::new();
    sandbox
        .write("launch", "printf 'said \\033]0;title\\007\\033[31mhello\\n'; echo other >&2; exec mpirun -n 2 \"$@\"");
    let mut terminal = Terminal::start(&sandbox, "collscope run barrier --launcher 'sh launch'", 80, 24);
    terminal.shows("done").press("8").shows("said hello").shows("other").press("/zzz").shows("No line matches");
    terminal.press("\rq").exits(0);
}

#[test]
fn rank_0_draws_under_mpirun_and_prints_where_it_has_no_terminal() {
    for mpi in Mpi::each() {
        let sandbox = Sandbox::with(mpi);
        let mut terminal =
            Terminal::start(&sandbox, "mpirun -n 2 collscope run all-reduce -e 64K --duration 2s", 100, 30);
        if mpi == Mpi::Mpich {
            terminal.shows("cases settled")
        } else {
            terminal.shows_a_curve().shows("passes no keys")
        };
        terminal.exits(0).shows("Profile saved to collscope-");
    }
}

#[test]
fn view_follows_a_run_from_another_terminal() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, "collscope view --follow p.json", 100, 30);
    terminal.shows("Waiting for p.json");
    let job = sandbox.spawn(ENDLESS);
    terminal.shows("running").shows_a_curve();
    signal(job.id().into(), "TERM");
    Sandbox::wait(job).exits(143);
    terminal.shows("signal 15").press("q").exits(0);
}
