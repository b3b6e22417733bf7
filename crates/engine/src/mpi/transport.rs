//! Asks each kind of library which layer carries its messages.
#![allow(unsafe_code)]

use std::env;
use std::ffi::CStr;
use std::io::{self, Read, Seek, Write};

use libloading::os::unix::Library;

use super::implementation::{Implementation, library_description};
use crate::backend::TransportClaim;
use crate::text::printable;

const PROVIDER_LINE: &str = "libfabric provider: ";

/// How every Open MPI component begins, from version 3 to 5: `mca_base_component_2_1_0_t`.
#[repr(C)]
struct Component {
    mca_version: [i32; 3],
    project: [u8; 16],
    project_version: [i32; 3],
    framework: [u8; 32],
    framework_version: [i32; 3],
    name: [u8; 64],
}

/// Runs `init`, which starts MPI.
pub fn claim_during<T>(implementation: Implementation, init: impl FnOnce() -> T) -> (T, TransportClaim) {
    if let Implementation::OpenMpi { .. } = implementation {
        let started = init();
        return (started, of_open_mpi());
    }
    let description = library_description();
    let device = description.lines().find_map(|line| line.strip_prefix("MPICH Device:")).unwrap_or_default().trim();
    // These name libfabric's provider only in what they print as they start.
    let asking = match implementation {
        Implementation::Intel => Some("I_MPI_DEBUG"),
        _ => device.contains("ofi").then_some("MPIR_CVAR_DEBUG_SUMMARY"),
    };
    let (started, printed) = match asking {
        Some(variable) => printed_during(variable, init),
        None => (init(), String::new()),
    };
    (started, of_mpich(implementation, device, &printed, |name| env::var(name).ok()))
}

fn of_mpich(
    implementation: Implementation,
    device: &str,
    printed: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> TransportClaim {
    let provider = printed.lines().find_map(|line| line.split_once(PROVIDER_LINE)?.1.split_whitespace().next());
    let layer = match provider {
        Some(provider) => Some(format!("libfabric {}", printable(provider))),
        None if device.contains("ucx") => Some("UCX".into()),
        None if device.contains("ofi") || implementation != Implementation::Other => Some("libfabric".into()),
        None => None,
    };
    let is_on = |name: &&str| {
        variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
    };
    let is_off = ["MPIR_CVAR_NOLOCAL", "MPIR_CVAR_NO_LOCAL", "MPICH_NO_LOCAL"].iter().any(is_on)
        || variable("I_MPI_FABRICS").is_some_and(|fabrics| !fabrics.contains("shm"));
    // A build on UCX usually leaves shared memory to it.
    TransportClaim { layer, has_shared_memory: !is_off && !device.contains("ucx") && device != "ch3:sock" }
}

fn of_open_mpi() -> TransportClaim {
    let name = |component: &Component, framework: &CStr| {
        let is_it = CStr::from_bytes_until_nul(&component.framework) == Ok(framework);
        Some(CStr::from_bytes_until_nul(&component.name).ok().filter(|_| is_it)?.to_string_lossy().into_owned())
    };
    let program = Library::this();
    // SAFETY: the first symbol is a component and the second a pointer to one, or null. MPI has set both by now.
    let (pml, mtl) = unsafe {
        let pml = program.get::<*const Component>(c"mca_pml_base_selected_component").ok().map(|pml| &**pml);
        let mtl = program.get::<*const *const Component>(c"ompi_mtl_base_selected_component").ok();
        let pml = pml.and_then(|pml| name(pml, c"pml"));
        let mtl = mtl.filter(|_| pml.as_deref() == Some("cm")).and_then(|mtl| name((**mtl).as_ref()?, c"mtl"));
        (pml, mtl)
    };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let has_segment = ["vader_segment", "sm_segment", "shared_mem_cuda"].iter().any(|segment| maps.contains(segment));
    let has_shared_memory = has_segment && pml.as_deref() == Some("ob1");
    let layer = mtl.or(pml).map(|name| match name.as_str() {
        "ucx" => "UCX".into(),
        "ofi" => "libfabric".into(),
        _ => name,
    });
    TransportClaim { layer, has_shared_memory }
}

/// Sets `variable` to 1 unless the user has set it, and catches what `init` prints on stdout. Errors go to stderr, and
/// so are not held up. What the user asked for, and any warning, is passed on.
fn printed_during<T>(variable: &str, init: impl FnOnce() -> T) -> (T, String) {
    let is_users = env::var_os(variable).is_some();
    let Ok(mut file) = tempfile::tempfile() else { return (init(), String::new()) };
    if !is_users {
        // SAFETY: the only other threads are the watchdog and CUDA's, which read no variable.
        unsafe { env::set_var(variable, "1") };
    }
    let _ = rustix::stdio::dup2_stdout(&file);
    let started = init();
    // SAFETY: a null stream means all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    // A rank's stdout is its stderr, as the events have taken the real one.
    let _ = rustix::stdio::dup2_stdout(io::stderr());

    let mut printed = Vec::new();
    let _ = file.rewind().and_then(|()| file.read_to_end(&mut printed));
    let printed = String::from_utf8_lossy(&printed).into_owned();
    for line in printed.lines().filter(|line| is_users || line.starts_with("MPI startup():")) {
        let _ = writeln!(io::stderr(), "{line}");
    }
    (started, printed)
}
