//! Bad requests get one clear message, once, before anything is measured.

use crate::support::{Mpi, Sandbox, assert_contains};

#[test]
fn bad_arguments() {
    let sandbox = Sandbox::new();
    for (arguments, message) in [
        ("-b 8Q", "is not a size"),
        ("-b -8", "is not a size"),
        ("-b 1M -e 1K", "is above the last"),
        ("-b 1 -e 1G -i 1", "more than 4096 sizes"),
        ("all-redude", "unknown workload 'all-redude': choose from all-reduce"),
        ("--backend gloo", "unknown backend 'gloo'"),
        ("-d f4e2m1", "unknown type"),
        ("-g 8", "one rank per GPU: use --np"),
        ("--launcher no-such-launcher", "cannot start the launcher 'no-such-launcher'"),
        ("--launcher false", "before the ranks had started"),
        ("--launcher \"mpirun 'x\"", "unclosed quote"),
        ("-J no/such/folder/p.json", "cannot save the profile to no/such/folder/p.json"),
        ("-J p.csv", "a profile is JSON"),
        ("-o p.json", "--output names the profile"),
        ("-J .", "it is a folder"),
        ("-J /dev/null", "not a regular file"),
        ("broadcast -np 2 -r 2", "the job's ranks are 0 to 1"),
        ("all-reduce --np 2 --backend mpi -o avg", "nothing can run"),
        ("all-reduce --np 2 --backend mpi -d i8 -b 2G -e 2G", "MPI counts are limited"),
        ("all-gather --np 2 --backend mpi -d f64 -b 30G -e 30G", "the free host memory of rank"),
    ] {
        let mut line = format!("collscope run {arguments}");
        if message.contains("free host memory") {
            sandbox.write("small/proc/meminfo", "MemAvailable: 1000000 kB\n");
            line = format!("env COLLSCOPE_SYSROOT=small {line}");
        }
        sandbox.run(&line).refuses(message);
    }
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1, "a refused run saves nothing");
}

#[test]
fn under_a_launcher_only_one_rank_speaks_and_an_old_profile_survives() {
    for mpi in Mpi::each() {
        let sandbox = Sandbox::with(mpi);
        let old = std::fs::read(crate::support::repository("profiles/lammps.json.gz")).unwrap();
        sandbox.write("p.json", &old);
        for (arguments, message) in [
            ("-b 8Q", "is not a size"),
            ("nonsense", "unknown workload"),
            ("--np 2", "has already started the ranks"),
            ("-J no/p.json", "cannot save the profile"),
            ("broadcast -r 7 -J p.json", "the root (-r) is 7"),
        ] {
            sandbox.run(&format!("mpirun -n 2 collscope run {arguments}")).refuses(message);
        }
        assert!(std::fs::read(sandbox.path("p.json")).unwrap() == old);
    }
}

#[test]
fn no_launcher_on_the_path() {
    let sandbox = Sandbox::new();
    sandbox.run("env PATH=/nowhere collscope run").refuses("there is no mpirun on the PATH");
    let doctor = sandbox.run("env PATH=/nowhere collscope doctor").exits(0).stdout;
    assert_contains(&doctor, "missing  launcher");
    assert_contains(&doctor, "fix: load that MPI's module");
    assert_contains(&sandbox.run("collscope doctor").exits(0).stdout, "ok       launcher");
}

#[test]
fn a_full_disk() {
    let sandbox = Sandbox::new();
    if !sandbox.is_root() {
        return;
    }
    let script =
        r#"mkdir disk && mount -t tmpfs -o size=4k tmpfs disk && echo >disk/filler && exec "$0" run -J disk/p.json"#;
    sandbox.run(&format!("unshare --mount sh -c '{script}' collscope")).refuses("No space left on device");
}
