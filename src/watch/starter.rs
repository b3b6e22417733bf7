//! The process that a launcher starts for one rank. It introduces the rank to its host's writer, and becomes the program.
//! Whatever goes wrong with the watching, the program runs.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use collscope_watch::segment::{VARIABLE, request};
use rustix::process::{Resource, geteuid, getrlimit};
use serde::{Deserialize, Serialize};

use super::host::{WriterConfig, hidden_gpus};
use super::private_folder::hash;
use super::state::Hello;
use super::{library_file, raw};
use crate::model::Software;
use crate::probe::{self, Launched, System};
use crate::text::printable;
use crate::wire;

const PLUGIN: &str = "NCCL_PROFILER_PLUGIN";
const WRITER_PATIENCE: Duration = Duration::from_secs(10);

/// What a starter is started with. The program is in here too, so that no launcher or shell reads its arguments.
#[derive(Clone, Serialize, Deserialize)]
pub struct StarterConfig {
    pub program: Vec<OsString>,
    /// A variant's variables.
    pub environment: Vec<(String, String)>,
    pub writer: WriterConfig,
}

impl StarterConfig {
    /// Linux takes 128 KiB in one argument. Each piece gets a letter before it, because it could begin with a dash.
    pub fn to_arguments(&self) -> Vec<String> {
        let word = wire::to_word(self);
        word.as_bytes().chunks(64 << 10).map(|piece| format!("w{}", String::from_utf8_lossy(piece))).collect()
    }

    pub fn from_arguments(pieces: &[String]) -> anyhow::Result<Self> {
        let word: String = pieces.iter().filter_map(|piece| piece.strip_prefix('w')).collect();
        wire::from_word(word).ok_or_else(|| {
            anyhow::anyhow!("this host has another version of collscope, or the launcher changed its arguments")
        })
    }
}

/// The abstract socket of this host's writer. Process ids mean something only within one namespace, so each has its own.
/// So has each set of GPUs that a scheduler shows its ranks, because a writer can read no others.
pub fn socket_name(folder: &Path) -> String {
    let namespace = std::fs::read_link("/proc/self/ns/pid").ok();
    format!("collscope-{:x}", hash((folder, System::host_name(), namespace, hidden_gpus())))
}

pub fn become_program(config: &StarterConfig, has_profile_writer: bool) -> ! {
    if !config.environment.is_empty() {
        // It starts again with them, so that they are recorded, and a variant's LD_PRELOAD is kept like the user's own.
        let plain = StarterConfig { environment: Vec::new(), ..config.clone() };
        let mut again = Command::new("/proc/self/exe");
        let _ =
            raw::as_inherited(again.arg("starter").args(plain.to_arguments()).envs(config.environment.clone())).exec();
    }
    let mut command = Command::new(&config.program[0]);
    command.envs(config.environment.clone());
    let socket = socket_name(&config.writer.folder);
    let obstacle =
        preload(&mut command).unwrap_or_else(|error| Some(format!("The library could not be preloaded: {error}.")));
    let writer = join(&socket, &config.writer, &hello(config, obstacle)).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "collscope: a rank on {} runs unwatched: {error}", System::host_name());
        0
    });
    let role = if has_profile_writer { ":profile" } else { "" };
    command.env(VARIABLE, format!("{socket}:{writer}:{}{role}", std::process::id()));
    let error = raw::as_inherited(command.args(&config.program[1..])).exec();
    let name = printable(&config.program[0].to_string_lossy());
    let _ = writeln!(io::stderr(), "collscope: cannot start {name}: {error}");
    // As a shell does.
    std::process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// Returns what will stay unseen. The user's own libraries and options come first, and win.
fn preload(command: &mut Command) -> io::Result<Option<String>> {
    // Going past the limit would kill this process, and it holds for files in memory too.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < 16 << 20) {
        return Err(io::Error::other("the limit on file sizes (ulimit -f) is under 16 MiB"));
    }
    let library = library_file::install()?;
    let given = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let list = |items: [Option<OsString>; 2]| items.into_iter().flatten().collect::<Vec<_>>().join(":".as_ref());
    command.env("LD_PRELOAD", list([given("LD_PRELOAD"), Some(library.clone().into())]));
    // AddressSanitizer would refuse to start behind a preloaded library.
    command.env("ASAN_OPTIONS", list([Some("verify_asan_link_order=0".into()), given("ASAN_OPTIONS")]));
    let Some(other) = probe::nccl_setting(PLUGIN).filter(|other| *other != library) else {
        command.env(PLUGIN, library);
        return Ok(None);
    };
    let other = other.display();
    Ok(Some(format!(
        "{PLUGIN} is already set, to {other}, in the environment or in nccl.conf. Unset it to see NCCL's calls."
    )))
}

fn hello(config: &StarterConfig, obstacle: Option<String>) -> Hello {
    let launched = Launched::detect();
    let is_first = launched.is_none_or(|launched| launched.rank == 0);
    Hello {
        cores: probe::allowed_cores(),
        launched: launched.map(|launched| (launched.rank, launched.size.unwrap_or(0))),
        software: is_first.then(|| Software { variables: probe::tuning_variables(), ..Software::default() }),
        scheduler_job_id: probe::scheduler_job_id().filter(|_| is_first),
        executable: is_first.then(|| executable(&config.program[0])).flatten().map(Into::into),
        obstacle,
        ..Hello::default()
    }
}

/// The file that a shell would run for this word.
pub fn executable(word: &OsString) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").filter(|_| !word.as_encoded_bytes().contains(&b'/')).unwrap_or_default();
    let mut paths = std::env::split_paths(&folders).map(|folder| folder.join(word));
    let path = paths.find(|path| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok())?;
    std::path::absolute(path).ok()
}

/// The first rank to bind the socket starts the writer. One that is just ending does not answer, and is replaced.
/// Returns the writer's id.
fn join(socket: &str, writer: &WriterConfig, hello: &Hello) -> io::Result<u32> {
    let address = SocketAddr::from_abstract_name(socket)?;
    let attempt = || {
        if let Ok(listener) = UnixListener::bind_addr(&address) {
            let mut command = raw::side_process("writer", Vec::new());
            raw::detach(command.arg(wire::to_word(writer)).stdin(OwnedFd::from(listener)).stdout(Stdio::null()))?;
        }
        let mut stream = UnixStream::connect_addr(&address)?;
        if rustix::net::sockopt::socket_peercred(&stream)?.uid != geteuid() {
            return Err(io::Error::other("another user has the writer's socket"));
        }
        stream.set_read_timeout(Some(WRITER_PATIENCE))?;
        stream.write_all(format!("{}{}\n", char::from(request::JOIN), wire::to_word(hello)).as_bytes())?;
        let mut pid = [0; 4];
        stream.read_exact(&mut pid).map(|()| u32::from_le_bytes(pid))
    };
    let mut outcome = attempt();
    for pause in [1, 10, 100, 500] {
        if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
            std::thread::sleep(Duration::from_millis(pause));
            outcome = attempt();
        }
    }
    outcome
}
