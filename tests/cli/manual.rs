//! Runs the commands of the README and the manual. Only their launchers, programs and sizes are changed.

use std::path::PathBuf;

use regex::Regex;

use crate::gpus::gpus;
use crate::support::*;

fn pages() -> Vec<PathBuf> {
    let mut pages: Vec<_> = std::fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    pages.sort();
    pages.insert(0, repository("README.md"));
    pages
}

/// The lines of shell blocks that start with collscope, and the README's table of jobs.
fn commands(page: &str) -> Vec<&str> {
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    // The nightly script has a test of its own, under Slurm.
    let lines = blocks.filter(|block| !block.starts_with("#!")).flat_map(str::lines);
    let cells = page.lines().filter(|line| line.starts_with("| [")).flat_map(|line| line.split('`'));
    // `stacks` needs a job that is stuck, and has tests of its own.
    let commands =
        cells.chain(lines).filter(|line| line.starts_with("collscope ") && !line.starts_with("collscope stacks"));
    commands.map(|line| line.split(" #").next().unwrap().trim()).collect()
}

fn made_small(command: &str) -> String {
    let mut command = command.to_owned();
    for (pattern, small) in [
        (r"--launcher '[^']*'|--np \d+", "--np 2"),
        (r"-- (lmp|torchrun|apptainer) .*", "-- ./solver"),
        (r"\./(ocean|ice)", "./solver"),
        (r" collscope-watch-\*", ""),
        (r"--scale \S+", "--scale 1,2"),
        (r"-e \d+[MG]", ""),
        (r"--from \S+", "--from 1ms"),
    ] {
        command = Regex::new(pattern).unwrap().replace_all(&command, small).into();
    }
    let sizes = if command.contains("--like") || command.contains("--sizes") { "" } else { "--sizes 4K" };
    let launches = if command.contains("--variant") || command.contains("--scan") { "--launches 1" } else { "" };
    match command.split(' ').nth(1).unwrap() {
        "run" => format!("{command} {sizes} {launches} -n 2 -w 0"),
        "tune" if command.contains(" -- ") => command,
        "tune" => format!("{command} {sizes} --launches 2 --variants-budget 1s"),
        "watch" if !launches.is_empty() => command.replace(" -- ", " --launches 2 -- "),
        _ => command,
    }
}

/// The files and programs that the manual supposes its reader to have.
fn furnish(sandbox: &Sandbox) {
    crate::watching::compile(sandbox, "mpicc", "troubled.c");
    sandbox.write("solver", "#!/bin/sh\nexec ./program none\n");
    sandbox.run("chmod +x solver").exits(0);
    // A job with a rank that is not heard leaves its hosts' files.
    sandbox.run("mpirun -n 1 collscope watch -J job.json -- ./solver : -n 1 ./solver").exits(0);
    sandbox.run("collscope watch --np 2 -J job.json -- ./solver").exits(0);
    sandbox.run("collscope run --like job.json --launches 5 -n 5 -J good.json").exits(0);
    sandbox.run("collscope run all-reduce --np 2 --backend mpi,ring --sizes 4K -n 5 -J run.json").exits(0);
    for name in ["base", "before", "after", "old", "2", "4", "8"] {
        sandbox.run(&format!("cp run.json {name}.json")).exits(0);
    }
    let log = std::fs::read(repository("tests/logs/nccl-tests-2026.log")).unwrap();
    for name in ["slurm-4711.out", "pairs/a.log", "logs/a.log"] {
        sandbox.write(name, &log);
    }
    crate::traces::furnish(sandbox);
    for (folder, name) in [("profiles", "profiles"), ("tests/logs/flight-recorder/timed-out", "dumps")] {
        std::os::unix::fs::symlink(repository(folder), sandbox.path(name)).unwrap();
    }
}

#[test]
fn every_command_in_the_manual_runs() {
    let mut sandbox = gpus!(2);
    if !Mpi::each().contains(&Mpi::Mpich) {
        return skip("the manual compares Open MPI with MPICH");
    }
    furnish(&sandbox);
    let mut count = 0;
    for page in pages() {
        for command in commands(&std::fs::read_to_string(&page).unwrap()) {
            let libraries =
                repository(if command.contains("rccl") { "target/standins/amd" } else { "target/standins" });
            sandbox.set("LD_LIBRARY_PATH", libraries.display()).set("STANDIN_UNIFIED", 1);
            let forced = if command.contains("mpi-rocm") { " --force-mpi-cuda" } else { "" };
            let small = made_small(command) + forced;
            count += 1;
            if command.starts_with("collscope view") {
                Terminal::start(&sandbox, &small, 100, 30).shows("Overview").press("q").exits(0);
                continue;
            }
            let outcome = sandbox.run(&small);
            // The limits in the examples are a real cluster's, and a gate may trip on a busy machine.
            let may_miss = command.contains("--expect") || command.contains("--fail-over");
            let is_right = match outcome.code {
                Some(0) => true,
                Some(1) => may_miss,
                _ => command.ends_with("dumps/") && outcome.stdout.contains("hang"),
            };
            assert!(is_right, "{}: {small}: {:?}\n{}{}", page.display(), outcome.code, outcome.stdout, outcome.stderr);
        }
    }
    assert!(count >= 40, "only {count} commands were found");
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let link = Regex::new(r"\]\(([^)#]*)#?([^)]*)\)").unwrap();
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        for (whole, [file, anchor]) in link.captures_iter(&text).map(|found| found.extract()) {
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || {
                let as_anchor = |title: &str| {
                    title
                        .trim_start_matches(['#', ' '])
                        .to_lowercase()
                        .replace(' ', "-")
                        .replace(['`', ',', '\'', '(', ')', '?'], "")
                };
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && as_anchor(line) == anchor)
            };
            assert!(
                file.starts_with("http") || target.exists() && (anchor.is_empty() || has_anchor()),
                "{}: {whole}",
                page.display()
            );
        }
    }
}
