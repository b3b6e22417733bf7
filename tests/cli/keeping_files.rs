//! No command replaces an input, a file that collscope did not write, or results with none.

use crate::support::*;

const RUN: &str = "collscope run barrier --np 2 -n 1";

fn with_a_profile() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("runs/a.json.gz", std::fs::read(repository("profiles/lammps.json.gz")).unwrap());
    sandbox
}

/// The command is refused, and the file stays as it was.
#[track_caller]
fn spares(sandbox: &Sandbox, file: &str, command: &str, message: &str) {
    let before = std::fs::read(sandbox.path(file)).unwrap();
    sandbox.run(command).refuses(message);
    assert_eq!(std::fs::read(sandbox.path(file)).unwrap(), before, "{command}");
}

#[test]
fn an_input_is_never_the_output() {
    let (sandbox, file) = (with_a_profile(), "runs/a.json.gz");
    sandbox.run("ln runs/a.json.gz twin.json.gz").exits(0);
    spares(&sandbox, file, "collscope report runs -o runs/a.json.gz", "is not a collscope report");
    for command in [
        "collscope import runs -o runs/a.json.gz",
        "collscope import twin.json.gz -o runs/a.json.gz",
        "sh -c 'exec \"$0\" import - -o runs/a.json.gz <twin.json.gz' collscope",
        "collscope run --like runs/a.json.gz -J runs/a.json.gz",
        "collscope watch --baseline runs/a.json.gz -J runs/a.json.gz -- true",
    ] {
        spares(&sandbox, file, command, "is also an input");
    }
    sandbox.run("sh -c 'mkdir out; gunzip <runs/a.json.gz >out/profile.json'").exits(0);
    spares(&sandbox, "out/profile.json", "collscope tune --like out/profile.json --output-dir out", "is also an input");
}

#[test]
fn a_file_of_another_kind_is_never_replaced() {
    let sandbox = with_a_profile();
    for text in ["my notes\n", r#"{"format_version":"1.2","resources":[]}"#] {
        sandbox.write("mine.json", text);
        for command in [&format!("{RUN} -J mine.json"), "collscope import runs -o mine.json"] {
            spares(&sandbox, "mine.json", command, "is not a collscope profile");
        }
        spares(&sandbox, "mine.json", "collscope report runs -o mine.json", "is not a collscope report");
    }
}

#[test]
fn every_report_replaces_an_earlier_one_even_in_the_folder_that_it_reads() {
    let formats = "text markdown csv json html svg trace nccl-tests hosts drain openmetrics junit";
    for profile in ["profiles/three-hosts-slow-link.json.gz", "profiles/lammps.json.gz", "tests/logs/imb.txt"] {
        let sandbox = Sandbox::new();
        sandbox.write("runs/a", std::fs::read(repository(profile)).unwrap());
        // A log has no timeline.
        for format in formats.split(' ').filter(|&format| format != "trace" || profile.starts_with("profiles/")) {
            let [first, second] = [(); 2].map(|()| {
                sandbox.run(&format!("collscope report runs --format {format} -o runs/report")).exits(0);
                std::fs::read(sandbox.path("runs/report")).unwrap()
            });
            assert!(first == second, "{format} of {profile}");
            std::fs::remove_file(sandbox.path("runs/report")).unwrap();
        }
    }
}

#[test]
fn a_job_without_results_leaves_the_earlier_profile() {
    let mut sandbox = with_a_profile();
    let read = |sandbox: &Sandbox| std::fs::read(sandbox.path("runs/a.json.gz")).unwrap();
    let before = read(&sandbox);
    sandbox.run("collscope watch -J runs/a.json.gz -- ./typo").exits(127);
    sandbox.run("collscope watch -J runs/a.json.gz -- true").exits(0);
    let died = sandbox.plant("crash", None).run("collscope run all-reduce --backend mpi --np 2 -J runs/a.json.gz");
    assert_contains(&died.exits(4).stdout, "Profile saved to runs/collscope-");
    assert!(read(&sandbox) == before);
}

#[test]
fn a_file_that_the_job_writes_at_the_profiles_path_stays() {
    let sandbox = Sandbox::new();
    sandbox.run("collscope watch -J out.json -- sh -c 'echo results >out.json'").exits(0);
    assert_eq!(std::fs::read(sandbox.path("out.json")).unwrap(), b"results\n");
}

#[test]
fn tune_replaces_only_what_it_wrote_itself() {
    let sandbox = Sandbox::new();
    let tune = "collscope tune barrier --np 2 --launches 3 --variants-budget 1s --output-dir out";
    sandbox.write("out/open-mpi.rules", "0\n");
    spares(&sandbox, "out/open-mpi.rules", tune, "is not as tune wrote it");
    sandbox.run("rm out/open-mpi.rules").exits(0);
    sandbox.run(tune).exits(0);
    sandbox.run(tune).exits(0);
    sandbox.run("sh -c 'echo export MINE=1 >>out/env.sh'").exits(0);
    spares(&sandbox, "out/env.sh", tune, "is not as tune wrote it");
}
