//! Builds two kinds of shared library: the layer on the `mpi` crate for each MPI family that this machine has headers for, and the
//! library that `watch` preloads. The executable then carries them inside itself. `cargo install` installs executables
//! only, and stable cargo cannot depend on a shared library, so this runs a second cargo.

#[cfg(feature = "mpi")]
mod any_glibc;
#[cfg(feature = "mpi")]
mod headers;
#[cfg(feature = "mpi")]
mod mpi_layer;
#[cfg(feature = "mpi")]
mod plugins;
#[cfg(feature = "mpi")]
mod second_cargo;
#[cfg(feature = "mpi")]
mod watch_library;

fn main() {
    println!("cargo::rerun-if-changed=build");
    #[cfg(feature = "mpi")]
    mpi_layer::build_all();
    #[cfg(feature = "mpi")]
    watch_library::build();
    #[cfg(feature = "mpi")]
    plugins::build();
}
