//! Stopped processes, vanished windows and a front end that is killed early. None of these is a fault of the cluster.

use std::time::Duration;

use crate::clusters::in_slurm;
use crate::support::{COLLSCOPE, Mpi, Sandbox, Terminal, eventually, process_stat, signal};

const ENDLESS: &str = "run all-reduce --backend mpi -e 1K --forever -T 2 -J p.json";
/// Past the timeout, and past the grace after which a stalled rank ends itself.
const LONG_STOP: Duration = Duration::from_secs(10);

#[track_caller]
fn assert_it_goes_on(sandbox: &Sandbox) {
    let state = || {
        ["ending", "activity", "elapsed_ns", "findings", "log"]
            .map(|field| format!("{field}: {}", sandbox.profile()[field]))
            .join("\n")
    };
    for _ in 0..2 {
        let before = sandbox.profile()["elapsed_ns"].clone();
        assert!(eventually(|| sandbox.profile()["elapsed_ns"] != before), "{}", state());
    }
    assert!(sandbox.profile()["ending"].is_null(), "{}", state());
}

#[test]
fn a_front_end_that_was_stopped_finds_its_job_alive() {
    for mpi in Mpi::each() {
        let sandbox = Sandbox::with(mpi);
        let child = sandbox.spawn(&format!("collscope {ENDLESS} --np 2"));
        sandbox.await_checkpoint();
        signal(child.id().into(), "STOP");
        std::thread::sleep(LONG_STOP);
        signal(child.id().into(), "CONT");
        assert_it_goes_on(&sandbox);
        signal(child.id().into(), "TERM");
        Sandbox::wait(child).exits(143);
    }
}

#[test]
fn under_slurm_the_job_or_the_front_end_may_be_suspended() {
    let sandbox = Sandbox::new();
    let script = format!(
        r#""$0" {ENDLESS} --launcher 'srun -n 2' &
        until [ -s p.json ]; do sleep 0.1; done
        scontrol suspend 1; sleep 10; scontrol resume 1; sleep 2
        kill -STOP $!; sleep 10; kill -CONT $!
        touch resumed
        until [ -e end ]; do sleep 0.1; done
        kill $!; wait $!"#
    );
    let Some(command) = in_slurm(&sandbox, &script) else { return };
    let slurm = sandbox.spawn(&command);
    assert!(eventually(|| sandbox.path("resumed").exists()));
    assert_it_goes_on(&sandbox);
    sandbox.write("end", "");
    Sandbox::wait(slurm).exits(143);
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_and_fg_takes_it_back() {
    let mut sandbox = Sandbox::new();
    sandbox.set("PS1", "ready>").set("HISTFILE", "");
    let mut terminal = Terminal::start(&sandbox, "bash --norc -i", 100, 30);
    terminal.shows("ready>").press(&format!("{COLLSCOPE} {ENDLESS} --np 2\r")).shows_a_curve();
    terminal.press("\x1a").shows("Stopped");
    assert!(!terminal.screen().alternate_screen());
    terminal
        .press("fg\r")
        .shows_a_curve()
        .press("p")
        .shows("paused")
        .press("q")
        .shows("Profile saved to p.json\nready>");
    terminal.press("exit\r").exits(0);
}

#[test]
fn a_window_without_a_size_does_not_end_the_run() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, &format!("collscope {ENDLESS} --np 2"), 100, 30);
    terminal.shows_a_curve().resize(0, 0);
    sandbox.await_checkpoint();
    assert_it_goes_on(&sandbox);
    terminal.resize(80, 24).press("p").shows("paused").press("q").exits(0);
}

#[test]
fn kill_9_ends_a_launcher_that_is_still_queueing() {
    let sandbox = Sandbox::new();
    sandbox.write("queue", "read attach; sleep 100 & echo $$ $! >pids.new; mv pids.new pids; wait");
    let child = sandbox.spawn("collscope run --launcher 'sh queue'");
    assert!(eventually(|| sandbox.path("pids").exists()));
    signal(child.id().into(), "KILL");
    Sandbox::wait(child);
    for pid in std::fs::read_to_string(sandbox.path("pids")).unwrap().split_whitespace() {
        assert!(eventually(|| process_stat(pid.parse().unwrap()).is_none()), "{pid} is still there");
    }
}
