//! Builds the library that `collscope watch` preloads.

use std::path::{Path, PathBuf};

use crate::any_glibc::for_any_glibc;
use crate::headers::variable;
use crate::second_cargo::{self, SharedLibrary};

/// Leaves `watch.so` in `OUT_DIR`. It is empty for a processor that its entry points are not written for.
pub fn build() {
    let out = PathBuf::from(variable("OUT_DIR"));
    let is_wanted =
        ["x86_64", "aarch64"].contains(&variable("CARGO_CFG_TARGET_ARCH").as_str()) && !second_cargo::is_clippy();
    // It runs inside other people's timed code, so even a debug build gets it optimised.
    let library = SharedLibrary {
        source: Path::new(collscope_watch::SOURCE),
        name: "collscope_watch",
        features: "preload",
        settings: &["opt-level=3", "debug-assertions=false", "overflow-checks=false", "codegen-units=1", "lto=true"],
        compiler: None,
        // It has an exit handler, so NCCL must not unload it.
        linker_flags: &["-Wl,-z,nodelete"],
    };
    let bytes = if is_wanted { for_any_glibc(library.build(&out)) } else { Vec::new() };
    std::fs::write(out.join("watch.so"), bytes).expect("OUT_DIR is writable");
}
