//! Nothing that could be a secret reaches a profile.

use crate::support::*;

const SECRET: &str = "Zq7hunter2Zq7";

fn words() -> String {
    let forms =
        r#"--wandb.api_key S '{"token":"S"}' 'Authorization: Bearer S' https://b.example/x?X-Sig=S -pS --id=S A=S S"#;
    forms.replace("Sig", "sig").replace('S', SECRET)
}

#[track_caller]
fn assert_has_none(sandbox: &Sandbox) -> String {
    let profile = std::fs::read_to_string(sandbox.path("p.json")).unwrap();
    assert!(!profile.contains(SECRET), "{profile}");
    profile
}

#[test]
fn a_watched_programs_words_and_output_are_not_saved() {
    let sandbox = Sandbox::new();
    sandbox.write("job.sh", "echo \"$@\" plain-output; echo \"NCCL WARN $*\" >&2; exit 1");
    for dashes in ["--", ""] {
        let outcome =
            sandbox.run(&format!("collscope watch -J p.json {dashes} sh job.sh --steps 20 {}", words())).exits(1);
        assert_contains(&outcome.stdout, SECRET);
        let profile = assert_has_none(&sandbox);
        assert_contains(&profile, r#""sh","job.sh","--steps","20","--wandb.api_key","(hidden)""#);
        assert!(!profile.contains("plain-output"));
        std::fs::remove_file(sandbox.path("p.json")).unwrap();
    }
}

#[test]
fn a_launchers_words_are_not_saved_even_if_it_repeats_them() {
    let sandbox = Sandbox::new();
    sandbox.write("wrapper", "echo \"given $*\" >&2; shift 9; exec mpirun -n 2 \"$@\"");
    let launcher = shlex::try_quote(&format!("sh wrapper {}", words())).unwrap().into_owned();
    for options in [
        format!("--launcher {launcher}"),
        format!("--launcher={launcher}"),
        format!("--variant a= --variant b=X={SECRET}"),
    ] {
        sandbox.measure(&format!("barrier -n 1 --launches 1 {options}"));
        assert_has_none(&sandbox);
    }
}
