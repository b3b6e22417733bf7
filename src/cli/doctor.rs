//! `collscope doctor`: what was found on this host, what is missing, and how to fix it.

use std::io::{self, Write};

use crate::text::printable;

enum Verdict {
    Found(String),
    /// What is wrong, and the fix.
    Missing(String, &'static str),
}

pub fn write(out: &mut dyn Write) -> io::Result<()> {
    let mut checks = vec![("collscope", Verdict::Found(env!("CARGO_PKG_VERSION").into()))];
    checks.extend(measuring());
    checks.push(("terminal", terminal()));
    for (subject, verdict) in checks {
        match verdict {
            Verdict::Found(what) => writeln!(out, "ok       {subject:<15} {}", printable(&what))?,
            Verdict::Missing(what, fix) => {
                writeln!(out, "missing  {subject:<15} {}\n{:25}fix: {fix}", printable(&what), "")?;
            }
        }
    }
    Ok(())
}

fn terminal() -> Verdict {
    match crate::tui::stdout_size() {
        Some(area) if area.width >= 80 && area.height >= 24 => {
            Verdict::Found(format!("{}x{}", area.width, area.height))
        }
        Some(area) => Verdict::Missing(
            format!("only {}x{}", area.width, area.height),
            "widen it to 80x24 to see the whole dashboard",
        ),
        None => Verdict::Found("none: runs print progress lines and a table".into()),
    }
}

#[cfg(not(feature = "mpi"))]
fn measuring() -> Vec<(&'static str, Verdict)> {
    let fix = "to measure, install an MPI and libclang, and build with the default features";
    vec![("MPI", Verdict::Missing("this is the viewer-only build".into(), fix))]
}

#[cfg(feature = "mpi")]
fn measuring() -> Vec<(&'static str, Verdict)> {
    use crate::probe::{System, allowed_cores};
    use crate::text::counted;

    let system = System::local();
    let launcher = match super::job::own_mpirun() {
        Ok(found) => Verdict::Found(found.path.display().to_string()),
        Err(error) => {
            Verdict::Missing(error.to_string(), "load that MPI's module or install its launcher, or pass --launcher")
        }
    };
    let cores = counted(system.physical_cores(&allowed_cores()), "core");
    let memory = system.available_memory().map_or("unknown".into(), |bytes| bytes.to_string());
    vec![
        ("MPI", Verdict::Found(crate::group::library())),
        ("launcher", launcher),
        (
            "host",
            Verdict::Found(format!(
                "{}: {cores}, {}, {memory} free",
                System::host_name(),
                counted(system.numa_nodes().len(), "NUMA node")
            )),
        ),
    ]
}
