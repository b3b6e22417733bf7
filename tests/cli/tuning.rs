//! `tune`, on real libraries whose default `tests/faults/algorithms.c` has made the sure loser or winner.

use std::process::Command;

use crate::support::*;

/// From 512 B, which is above the all-reduce that MPICH itself makes for a new communicator.
const QUICK: &str = "--np 2 --sizes 512,4K --launches 3 --variants-budget 1s --output-dir out";

fn rigged(mpi: Mpi, slow: &str) -> Sandbox {
    let mut sandbox = Sandbox::with(mpi);
    let library = sandbox.path("algorithms.so");
    // Linked to no MPI, so that it serves every version of its family.
    must(
        Command::new(mpi.tool("mpicc"))
            .args(["-c", "-fPIC", "-o"])
            .arg(sandbox.path("a.o"))
            .arg(repository("tests/faults/algorithms.c")),
    );
    sandbox.run("cc -shared a.o -o algorithms.so").exits(0);
    sandbox.set("LD_PRELOAD", library.display()).set("SLOW", slow);
    sandbox
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    std::fs::read_to_string(sandbox.path(name)).unwrap()
}

fn with_rules(sandbox: &Sandbox, arguments: &str) -> Outcome {
    sandbox.run(&format!(r#"sh -c '. out/env.sh; unset LD_PRELOAD; exec "$0" run {arguments} --backend mpi -n 1 -w 0 -J p.json' collscope"#))
}

#[test]
fn each_mpi_loads_its_rules_and_uses_them_only_where_they_were_measured() {
    let installed = [
        (Mpi::Default, None, "all-reduce reduce-scatter barrier scatter"),
        (Mpi::Mpich, None, "all-reduce all-to-all reduce"),
        (Mpi::Default, Some("openmpi"), "all-reduce"),
        (Mpi::Mpich, Some("mpich"), "all-reduce broadcast"),
        (Mpi::Mpich, Some("impi-rt"), "all-to-all"),
    ];
    for (mpi, package, workloads) in installed {
        let home = package.map(|name| repository(&format!("target/mpis/{name}/bin")));
        if home.as_ref().is_some_and(|home| !home.exists()) || !Mpi::each().contains(&mpi) {
            skip("the other MPIs come from PyPI");
            continue;
        }
        let mut sandbox = rigged(mpi, "default");
        if let Some(home) = &home {
            sandbox.put_first_on_path(home).set("I_MPI_FABRICS", "shm");
        }
        let summary = sandbox.run(&format!("collscope tune {workloads} {QUICK}")).exits(0).stdout;
        assert!(summary.contains("To use the rules"), "{summary}");
        assert!(
            !workloads.ends_with(" scatter") || summary.contains("scatter on mpi: its ranks can see different sizes"),
            "{summary}"
        );
        assert_contains(&read(&sandbox, "out/env.sh"), "with 2 ranks on 1 host");
        for arguments in ["--np 2", "--np 2 --in-place", "--np 3", "--np 3 --in-place"] {
            with_rules(&sandbox, &format!("all --sizes 24,1200,4K,60K {arguments}")).exits(0);
        }
        // With every all-reduce algorithm made an unknown one, a call fails exactly where a rule governs it.
        let spoil = r#"sed -i -E -e '/# all-reduce$/,/^[0-9]+ # (all-|b|reduce)/s/^([0-9]+) [0-9]+ 4 /\1 99 4 /' -e '/_size<=[0-9]+": \{$/{n;N;/tree_type/s/MPIR_Allreduce\w+/MPIR_Scatter_intra_binomial/}'"#;
        if package != Some("impi-rt") {
            sandbox
                .run(&format!("{spoil} out/{}", if mpi == Mpi::Mpich { "mpich.json" } else { "open-mpi.rules" }))
                .exits(0);
            for (arguments, works) in
                [("--np 2 --sizes 128,8K", true), ("--np 3 --sizes 1200", true), ("--np 2 --sizes 1200", false)]
            {
                let outcome = with_rules(&sandbox, &format!("all-reduce {arguments}"));
                assert_eq!(
                    outcome.code == Some(0),
                    works,
                    "{package:?} {arguments}: {}{}",
                    outcome.stdout,
                    outcome.stderr
                );
            }
        }
    }
}

#[test]
fn no_rule_is_written_where_the_default_wins_or_a_gain_does_not_hold_up() {
    for (slow, words) in [("forced", "nothing was clearly faster"), ("unforced", "its gain did not hold up")] {
        let sandbox = rigged(Mpi::Default, slow);
        let summary = sandbox.run(&format!("collscope tune {QUICK}")).exits(0).stdout;
        assert!(summary.contains(words) && summary.contains("The defaults are already the best"), "{summary}");
        assert!(read(&sandbox, "out/env.sh").lines().all(|line| line.starts_with('#')));
        assert_eq!(read(&sandbox, "out/summary.txt"), summary);
        assert!(!sandbox.run("ls -A out").exits(0).stdout.contains("trials"));
    }
}

#[test]
fn an_algorithm_that_is_wrong_or_hangs_is_excluded_and_the_search_goes_on() {
    for fault in ["corrupt", "hang"] {
        let mut sandbox = rigged(Mpi::Default, "default");
        let summary = sandbox.set("ONCE", fault).run(&format!("collscope tune {QUICK} -T 3")).exits(0).stdout;
        let excluded = summary.split_once("Algorithms that were excluded\n").expect(&summary).1.lines().next().unwrap();
        let name = excluded.split_once("2 ranks, ").unwrap().1.split(':').next().unwrap();
        assert!(
            summary.contains("To use the rules") && !read(&sandbox, "out/env.sh").contains(&format!(": {name}\n")),
            "{summary}"
        );
    }
}

#[test]
fn an_algorithm_that_breaks_derived_types_needs_the_users_promise() {
    let mut sandbox = rigged(Mpi::Mpich, "default");
    let tune = format!("collscope tune broadcast {QUICK}");
    let summary = sandbox.set("BREAKS", "derived").run(&tune).exits(0).stdout;
    for words in [
        "receives a type of three elements, it gives 1 wrong",
        "What --assume-predefined would gain",
        "changes nothing",
    ] {
        assert_contains(&summary, words);
    }
    assert_contains(&sandbox.run(&format!("{tune} --assume-predefined")).exits(0).stdout, "To use the rules");
    assert_contains(&read(&sandbox, "out/env.sh"), "Made with --assume-predefined");

    crate::watching::compile(&sandbox, "mpicc", "unusual.c");
    sandbox.run("env -u LD_PRELOAD collscope watch --np 2 -J p.json -- ./program").exits(0);
    assert_eq!(sandbox.report()["watch"]["only_predefined"], false);
    sandbox
        .run("collscope tune --like p.json --assume-predefined --output-dir out")
        .refuses("does not keep the promise");
}

#[test]
fn open_mpis_unsafe_algorithms_get_no_rule_and_its_rules_reach_no_other_job() {
    let mut sandbox = rigged(Mpi::Default, "default");
    // Three ranks may have to share cores, and then wait for milliseconds.
    sandbox.set("OMPI_MCA_mpi_yield_when_idle", 1).set("SLOW_MICROS", 25_000);
    let tune =
        "collscope tune all-gather all-reduce --np 3 --sizes 192K --launches 3 --variants-budget 1s --output-dir out";
    let summary = sandbox.run(tune).exits(0).stdout;
    assert_contains(&summary, "with junk in the ignored send type");
    let rules = read(&sandbox, "out/open-mpi.rules");
    assert!(rules.contains("# all-reduce") && !rules.contains("all-gather") && !rules.contains("ring"), "{rules}");

    crate::watching::compile(&sandbox, "mpicc", "unusual.c");
    let job =
        |ranks: &str| sandbox.run(&format!("sh -c '. out/env.sh; unset LD_PRELOAD; exec mpirun {ranks} ./program'"));
    assert_eq!(job("-n 3").exits(0).stderr, "");
    assert_contains(&job("-n 2").exits(0).stderr, "is not used, because it was not measured with 2 ranks");
    if sandbox.is_root() {
        for (hide, words) in [
            ("mount -t tmpfs none out", "collscope_rules"),
            ("OMPI_MCA_coll_tuned_dynamic_rules_filename=gone", "cannot read the tuning rules"),
        ] {
            sandbox.write("apart", format!("{hide}; exec \"$@\""));
            let outcome = job("-n 2 ./program : -n 1 unshare --mount sh apart");
            assert!(!matches!(outcome.code, Some(0 | 124)), "{:?}", outcome.code);
            assert_contains(&outcome.stderr, words);
        }
    }
}

#[test]
fn a_programs_rules_are_kept_only_if_it_gets_faster_and_one_without_costly_calls_gets_no_search() {
    let mut sandbox = rigged(Mpi::Default, "default");
    crate::watching::compile(&sandbox, "mpicc", "reduces.c");
    sandbox.set("SLOW_MICROS", 3000);
    let tune = "collscope tune --np 2 --launches 4 --variants-budget 1s --output-dir out";
    // The planted delay is in front of the watching library, which takes it for work. So the collective is named.
    let outcome = sandbox.run(&format!("{tune} all-reduce -- ./program 800")).exits(0);
    assert!(outcome.stderr.starts_with("collscope: the program runs at most 9 times"), "{}", outcome.stderr);
    for part in ["The program itself: tuned is ", "95% interval", "To use the rules"] {
        assert_contains(&outcome.stdout, part);
    }
    assert!(sandbox.path("out/program.json").exists());

    // This one loses more than it gains once there are rules.
    sandbox.write("worse", "exec ./program $(env | grep -q rules_filename= && echo 80 900 || echo 80)");
    let summary = sandbox.run(&format!("{tune} all-reduce -- sh worse")).exits(0).stdout;
    assert_contains(&summary, "The rules are not kept");
    assert!(!read(&sandbox, "out/env.sh").contains("export"));

    let outcome = sandbox.run(&format!("env -u LD_PRELOAD {tune} -- ./program 0 2000")).exits(0);
    assert!(
        outcome.stdout.starts_with("No call could save") && !outcome.stderr.contains("starting the job"),
        "{}",
        outcome.stdout
    );
    sandbox.write("fails", "cat; exit 3");
    sandbox.write("input", "the program's input\n");
    sandbox.run(r#"sh -c '"$0" tune --output-dir out -- sh fails <input' collscope"#).refuses("the program's input");
}

#[test]
fn a_program_that_hangs_only_with_the_rules_is_ended_and_loses_them() {
    let mut sandbox = rigged(Mpi::Default, "default");
    crate::watching::compile(&sandbox, "mpicc", "troubled.c");
    sandbox.set("SLOW_MICROS", 3000);
    sandbox.write("hangs", "exec ./program $(env | grep -q rules_filename= && echo sleeps || echo fine)");
    let tune = "collscope tune all-reduce --np 2 --launches 4 --variants-budget 1s -T 4 --output-dir out";
    let summary = sandbox.run(&format!("{tune} -- sh hangs")).exits(0).stdout;
    assert_contains(&summary, "With the rules, the program failed or hung.");
    assert_contains(&sandbox.run("collscope report out/program.json").stdout, "raise -T");
    assert!(!read(&sandbox, "out/env.sh").contains("export"));
}

#[test]
fn like_says_what_the_job_would_save() {
    let sandbox = rigged(Mpi::Default, "default");
    crate::watching::compile(&sandbox, "mpicc", "troubled.c");
    sandbox.run("env -u LD_PRELOAD collscope watch --np 2 -J job.json -- ./program none").exits(0);
    // Its 20 calls then have 20 µs of transfer.
    let tuned_for_a_run_of = |nanos: u64| {
        let mut job = sandbox.json("job.json");
        job["cases"][0]["transfer_ns"] = 1000.into();
        for rank in job["launches"][0]["watched"]["ranks"].as_array_mut().unwrap() {
            rank["span_ns"] = nanos.into();
        }
        sandbox.write("job.json", job.to_string());
        sandbox.run("collscope tune --like job.json --launches 3 --variants-budget 1s --output-dir out").exits(0).stdout
    };
    assert_contains(&tuned_for_a_run_of(2_100_000), "No call could save 1.0% of the run");
    let summary = tuned_for_a_run_of(1_900_000);
    assert!(
        summary.contains("\n  8 B: ")
            && summary.contains("The job would save about")
            && summary.contains("in 20 calls")
            && summary.contains("so it can use --assume-predefined"),
        "{summary}"
    );
}

#[test]
fn what_would_spoil_a_tuning_is_refused_with_the_cause() {
    let mut sandbox = Sandbox::new();
    let tune = format!("collscope tune {QUICK}");
    sandbox.run(&format!("{tune} --scan A=1")).refuses("unexpected argument '--scan'");
    sandbox.run(&format!("{tune} --backend ring")).refuses("tune takes nccl or rccl, and at most one of");
    sandbox.run(&format!("{tune} scatter")).refuses("would then hang a correct program");
    sandbox.run(&format!("env OMPI_MCA_coll_basic_priority=100 {tune}")).refuses("pre-empted by the component basic");
    sandbox.run(&format!("env OMPI_MCA_coll_tuned_bcast_algorithm=1 {tune}")).refuses("is already set");
    if sandbox.is_root() {
        let hidden = r#"mpirun -n 2 unshare --mount sh -c 'mount -t tmpfs none out; exec \"\$@\"' sh"#;
        let outcome =
            sandbox.run(&format!(r#"collscope tune --launcher "{}" --output-dir out"#, hidden.replace("\\$", "$")));
        assert_contains(&outcome.exits(2).stderr, "a folder that all hosts share");
    }
    sandbox.plant("corrupt", Some(1)).run(&tune).exits(3);
}

#[test]
fn the_search_is_on_the_dashboard_and_quitting_writes_nothing() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, "collscope tune --np 2 --output-dir out", 120, 32);
    terminal
        .shows("● mpi default")
        .shows("rabenseifner")
        .shows_a_curve()
        .press("q")
        .exits(0)
        .shows("no rules were written");
    assert_eq!(sandbox.run("ls -A out").exits(0).stdout, "");
}
