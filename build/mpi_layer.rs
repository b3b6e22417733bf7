//! Builds the layer on the `mpi` crate, once for each family.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::headers::{self, FAMILIES, Headers, variable};
use crate::second_cargo::{self, SharedLibrary};

/// Leaves `FAMILY.so` in `OUT_DIR`. It is empty for a family that could not be built.
pub fn build_all() {
    let out = PathBuf::from(variable("OUT_DIR"));
    let is_clippy = second_cargo::is_clippy();
    let found = if is_clippy { Vec::new() } else { headers::all() };
    assert!(
        is_clippy || !found.is_empty(),
        "no mpi.h was found. Load an MPI's module, set MPICC, or build the viewer alone with --no-default-features"
    );
    for family in FAMILIES {
        let library = found.iter().find(|headers| headers.family == family).map(|headers| build(headers, &out));
        fs::write(out.join(format!("{family}.so")), library.unwrap_or_default()).expect("OUT_DIR is writable");
    }
    println!("cargo::rustc-env=COLLSCOPE_NAMED_FAMILY={}", headers::named().map_or("", |headers| headers.family));
}

fn build(headers: &Headers, out: &Path) -> Vec<u8> {
    // mpi-sys does not notice that its headers have changed, so a setting of its own keeps each family's build apart.
    let apart = format!("package.mpi-sys.opt-level={}", if headers.family == FAMILIES[0] { "2" } else { "'s'" });
    let library = SharedLibrary {
        source: Path::new(collscope_mpi::SOURCE),
        name: "collscope_mpi",
        features: "layer",
        settings: &["panic='abort'", "package.collscope-mpi.opt-level=2", &apart],
        linker_flags: &[],
        compiler: Some(&compiler_without_libraries(headers, out)),
    };
    library.build(out)
}

/// An `mpicc` that names the headers and no library. MPI's symbols then stay undefined until a rank has loaded
/// whichever MPI its host has.
fn compiler_without_libraries(headers: &Headers, out: &Path) -> PathBuf {
    let flags: Vec<String> = headers.folders.iter().map(|folder| format!("-I{}", folder.display())).collect();
    let flags = shlex::try_join(flags.iter().map(String::as_str)).expect("paths have no zero byte");
    let compiler = cc::Build::new().cargo_warnings(false).get_compiler();
    let [compiler, shown] = [&*compiler.path().to_string_lossy(), &flags]
        .map(|text| shlex::try_quote(text).expect("no zero byte").into_owned());
    let script = format!("#!/bin/sh\n[ \"$1\" != -show ] || exec echo cc {shown}\nexec {compiler} {flags} \"$@\"\n");
    let path = out.join(format!("mpicc-{}", headers.family));
    fs::write(&path, script)
        .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755)))
        .expect("OUT_DIR is writable");
    path
}
