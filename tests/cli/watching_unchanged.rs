//! The same jobs with and without `watch`, which must not be told apart.

use serde_json::{Value, json};

use crate::support::*;
use crate::watching::compile;

/// Runs its cases alone and then watched, each into a log. `$0` is collscope and `$LAUNCHER` may be empty.
const BOTH_WAYS: &str = r#"
family() { echo "$1"; for child in $(cat /proc/"$1"/task/*/children); do family "$child"; done; }
signalled() {
    rm -f ready; (exec $job ./program checkpoints) 2>/dev/null &
    until [ -e ready ]; do sleep 0.02; done
    eval "$1"; wait $!; echo "$1: $?"
}
set +e
for way in alone watched; do
    job=$LAUNCHER
    printf '#!/bin/sh\nexec "%s" watch ${LAUNCHER:+--launcher "$LAUNCHER"} -J "${PROFILE:-p.json}" -- "$@"' "$0" >watch
    chmod +x watch
    [ $way = alone ] || job=./watch
    . ./cases >$way.log
done"#;

const WITH_A_LAUNCHER: &str = r"
PROFILE=counts.json $job ./program sites throws refused requests threads forks 2>/dev/null; echo $?
PROFILE=aborts.json $job ./program aborts 2>/dev/null; echo $?
$job ./program none : -n 1 ./program none 2>/dev/null; echo $?
$job sh -c 'head -c 1000000 /dev/zero' 2>/dev/null | (sleep 0.3; wc -c)
$job head -c 5000000 /dev/zero >/dev/full 2>/dev/null; echo $?
$job yes 2>/dev/null | head -1
$job ./weak 2>/dev/null
signalled 'kill -s USR1 $!'
";

const WITHOUT: &str = r#"
$job head -c 5000000 /dev/zero >/dev/full 2>/dev/null; echo $?
($job yes 2>/dev/null; echo $? >status) | head -1; cat status
$job sh -c '(sleep 0.3; echo late) & echo early' 2>/dev/null | cat
$job sh -c 'for n in 1 2 3; do echo out $n; echo err $n >&2; done' >log 2>&1; head -6 log
(trap '' HUP PIPE; $job sh -c 'grep ^Sig[BI] /proc/self/status; ls /proc/$$/fd' <&- 7>/dev/null 2>/dev/null)
$job sh -c 'kill -s SEGV $$' 2>/dev/null; echo $?
$job ./weak 2>/dev/null
cp /usr/bin/env sbatch; $job ./sbatch 2>/dev/null | grep -c -E 'LD_PRELOAD|COLLSCOPE_WATCH|NCCL_PROFILER|ASAN'
for name in TERM HUP RTMIN; do signalled "kill -s $name \$!"; done
signalled 'kill -s TERM $(family $!)'
job="setsid $job"
signalled 'kill -s TERM -- -$!'
signalled 'kill -s USR1 -- -$!; sleep 0.08; kill -s USR1 -- -$!'
(exec $job timeout 9 sh -c 'touch begun; sleep 5; echo survived') 2>/dev/null &
until rm begun 2>/dev/null; do sleep 0.02; done; kill -s TERM -- -$!; wait $!; echo $?
"#;

fn build_programs(sandbox: &Sandbox) {
    compile(sandbox, "mpicxx", "habits.cpp");
    sandbox.write("weak.c", "#include <stdio.h>\nint MPI_Init() __attribute__((weak));\nint main() { puts(MPI_Init ? \"MPI\" : \"no MPI\"); }");
    sandbox.run("cc weak.c -o weak").exits(0);
}

/// Returns the log, which both ways must have alike.
fn same_both_ways(sandbox: &Sandbox, line: &str, cases: &str) -> String {
    sandbox.write("cases", cases);
    sandbox.run(line).exits(0);
    let [alone, watched] =
        ["alone.log", "watched.log"].map(|name| std::fs::read_to_string(sandbox.path(name)).unwrap());
    assert_eq!(watched, alone);
    let mut names = sandbox.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!names.any(|name| name.as_encoded_bytes().starts_with(b".collscope")));
    watched
}

fn calls_of(report: &Value, function: &str) -> u64 {
    items(&report["watch"]["calls"])
        .iter()
        .filter(|row| row["function"] == function)
        .map(|row| row["calls"].as_u64().unwrap())
        .sum()
}

#[test]
fn a_launched_job_has_the_same_output_status_and_signals_and_exact_counts() {
    for (mpi, is_slurm) in Mpi::each().into_iter().map(|mpi| (mpi, false)).chain([(Mpi::Default, true)]) {
        let mut sandbox = Sandbox::with(mpi);
        build_programs(&sandbox);
        sandbox.set("LAUNCHER", if is_slurm { "srun -n 2".into() } else { format!("{} -n 2", mpi.tool("mpirun")) });
        sandbox.write("job", BOTH_WAYS);
        let line = if is_slurm {
            crate::clusters::in_slurm(&sandbox, BOTH_WAYS)
        } else {
            Some("sh -c '. ./job' collscope".into())
        };
        let Some(line) = line else { continue };
        // Slurm takes a colon for a heterogeneous job, never ends one whose reader has gone, and can signal a whole step.
        let by_scancel = "signalled 'scancel -s 34 $(squeue -h -s -o %i)'";
        let cases = if is_slurm {
            WITH_A_LAUNCHER.replace(" : -n 1 ./program none", "").replace("$job yes", "$job seq 100000") + by_scancel
        } else {
            WITH_A_LAUNCHER.into()
        };
        let log = same_both_ways(&sandbox, &line, &cases);
        assert_contains(&log, "sites: 0\nthrows: 1\nrefused: 1\nrequests: 1\nthreads: 1100\nforks: 768\n0\n");
        assert_eq!(log.matches("checkpoints: 1\n").count(), 1 + usize::from(is_slurm), "{log}");

        let report = sandbox.run("collscope report counts.json --format json --fail-on error").json();
        let counts =
            ["MPI_Bcast", "MPI_Ibarrier", "MPI_Barrier", "MPI_Allreduce"].map(|function| calls_of(&report, function));
        assert_eq!(counts, [12_001, 2000, 2200, 12], "{mpi:?}");
        let report = sandbox.run("collscope report aborts.json --format json").json();
        assert_eq!(finding(&report, "rank-died")["ranks"], json!([0]), "{mpi:?}");
    }
}

#[test]
fn a_program_by_itself_has_the_same_descriptors_signals_and_environment() {
    let sandbox = Sandbox::new();
    build_programs(&sandbox);
    sandbox.write("job", BOTH_WAYS);
    let log = same_both_ways(&sandbox, "env OMPI_MCA_ess_singleton_isolated=1 sh -c '. ./job' collscope", WITHOUT);
    assert!(log.starts_with("1\ny\n141\nearly\nlate\nout 1\nerr 1\n") && log.contains("139\nno MPI\n0\n"), "{log}");
    assert_eq!(log.matches("checkpoints: 1\n").count(), 5, "{log}");
    assert!(log.contains("checkpoints: 2\n") && log.ends_with("143\n"), "{log}");
}

#[test]
fn ctrl_z_stops_the_job_and_its_front_end_and_ctrl_c_comes_once() {
    let mut sandbox = Sandbox::new();
    sandbox.write("job", "trap 'echo interrupted' INT; [ -t 1 ] && echo on a terminal; sleep 30; sleep 0.4; echo over");
    let mut shell = Terminal::start(sandbox.set("WATCH", COLLSCOPE).set("PS1", "$ "), "sh -i", 100, 50);
    shell.press("$WATCH watch --plain -J p.json -- sh job\r").shows("on a terminal").press("\x1a").shows("Stopped");
    shell.press("fg\r");
    std::thread::sleep(std::time::Duration::from_millis(500));
    shell.press("\x03").shows("Profile saved");
    assert_eq!(shell.contents().matches("interrupted").count(), 1, "{}", shell.contents());
    shell.press("exit\r").exits(0);
}

#[test]
fn under_the_dashboard_no_output_is_lost() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "[ -t 1 ] && echo on a terminal; echo first >&2; echo second; (trap '' HUP; sleep 1; echo late && touch survived) &");
    let mut terminal =
        Terminal::start(&sandbox, "sh -c '\"$0\" watch -J p.json -- sh job; sleep 1.5' collscope", 100, 30);
    terminal.shows("Profile saved").exits(0);
    assert_contains(&terminal.contents(), "on a terminal\nfirst\nsecond\n");
    assert!(terminal.contents().contains("late") && sandbox.path("survived").exists());
}

#[test]
fn a_job_runs_in_a_folder_that_it_cannot_write_to() {
    let sandbox = Sandbox::new();
    if sandbox.is_root() {
        let script =
            r#"export TMPDIR=$PWD; mkdir fixed; mount -t tmpfs -o ro none fixed; cd fixed; "$0" watch -- echo ran"#;
        let outcome = sandbox.run(&format!("unshare --mount sh -ec '{script}' collscope")).exits(0);
        assert_eq!((outcome.stdout.as_str(), outcome.stderr.contains("Profile saved to /")), ("ran\n", true));
    }
}
