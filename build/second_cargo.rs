//! Runs the second cargo, which makes one of the inner crates into a shared library.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::headers::variable;

/// One build of one crate.
pub struct SharedLibrary<'a> {
    pub source: &'a Path,
    pub name: &'a str,
    pub features: &'a str,
    /// Of cargo's profile. A packaged crate has lost the workspace's.
    pub settings: &'a [&'a str],
    pub linker_flags: &'a [&'a str],
    /// For `MPICC`.
    pub compiler: Option<&'a Path>,
}

/// Clippy checks the inner crates by themselves, and runs nothing.
pub fn is_clippy() -> bool {
    variable("RUSTC_WORKSPACE_WRAPPER").contains("clippy")
}

impl SharedLibrary<'_> {
    pub fn build(&self, out: &Path) -> Vec<u8> {
        // OUT_DIR changes with the features. Three folders up, all builds of one profile share their dependencies.
        let target_folder = out.ancestors().nth(3).expect("cargo's layout").join("libraries");
        let (target, folder) = (variable("TARGET"), variable("PROFILE"));
        let profile = if folder == "release" { "release" } else { "dev" };
        let mut cargo = Command::new(variable("CARGO"));
        cargo.args(["rustc", "--lib", "--crate-type=cdylib", "--profile", profile, "--target", &target]);
        cargo.arg("--manifest-path").arg(self.source.join("Cargo.toml"));
        cargo.arg("--target-dir").arg(&target_folder).args(["--features", self.features]);
        for setting in ["debug=false", "strip=true"].iter().chain(self.settings) {
            cargo.arg(format!("--config=profile.{profile}.{setting}"));
        }
        cargo.arg("--").args(self.linker_flags.iter().map(|flag| format!("-Clink-arg={flag}")));
        cargo
            .envs(self.compiler.map(|compiler| ("MPICC", compiler)))
            .env_remove("MPI_PKG_CONFIG")
            .env_remove("CRAY_MPICH_DIR");
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CARGO_FEATURE_"))
        {
            cargo.env_remove(name);
        }
        assert!(cargo.status().expect("cargo starts").success(), "{} did not build", self.name);

        let library = target_folder.join(target).join(folder).join(format!("lib{}.so", self.name));
        let rule = fs::read_to_string(library.with_extension("d")).expect("cargo lists the sources");
        for source in rule.replace("\\ ", "\0").split_whitespace().skip(1) {
            println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
        }
        fs::read(library).expect("cargo has built the library")
    }
}
