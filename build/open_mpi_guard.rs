//! Builds the component that `collscope tune` puts beside Open MPI's rules.

use std::path::PathBuf;

use crate::headers::variable;

const SOURCE: &str = "build/open_mpi_guard.c";

/// Leaves `open-mpi-guard.so` in `OUT_DIR`.
pub fn build() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let mut compiler = cc::Build::new().cargo_warnings(false).debug(false).get_compiler().to_command();
    compiler.args(["-shared", "-s", SOURCE, "-o"]).arg(PathBuf::from(variable("OUT_DIR")).join("open-mpi-guard.so"));
    assert!(compiler.status().expect("the C compiler starts").success(), "{SOURCE} did not build");
}
