//! Builds the plugins that `collscope tune` puts beside its rules. They are in C, so that they need nothing but libc.

use std::path::PathBuf;

use crate::any_glibc::for_any_glibc;
use crate::headers::variable;

/// Leaves `open_mpi_guard.so` and `nccl_tuner.so` in `OUT_DIR`.
pub fn build() {
    for name in ["open_mpi_guard", "nccl_tuner"] {
        let (source, library) =
            (format!("build/{name}.c"), PathBuf::from(variable("OUT_DIR")).join(format!("{name}.so")));
        let mut compiler = cc::Build::new().cargo_warnings(false).debug(false).get_compiler().to_command();
        compiler.args(["-std=gnu11", "-shared", "-s", &source, "-ldl", "-o"]).arg(&library);
        assert!(compiler.status().expect("the C compiler starts").success(), "{source} did not build");
        // NCCL goes on in silence without a plugin that it cannot load.
        if name == "nccl_tuner" && ["x86_64", "aarch64"].contains(&variable("CARGO_CFG_TARGET_ARCH").as_str()) {
            std::fs::write(&library, for_any_glibc(std::fs::read(&library).expect("it is built")))
                .expect("OUT_DIR is writable");
        }
    }
}
