//! A scratch folder in which commands run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;

use super::{assert_contains, eventually, items, must, on_path, process_stat, repository, signal, skip};

pub const COLLSCOPE: &str = env!("CARGO_BIN_EXE_collscope");

/// Ranks spin, so two jobs at once would starve each other.
static MACHINE: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mpi {
    /// The system's Open MPI.
    Default,
    /// Debian's MPICH, beside it.
    Mpich,
}

impl Mpi {
    pub fn each() -> Vec<Self> {
        if on_path("mpirun.mpich") {
            return vec![Self::Default, Self::Mpich];
        }
        skip("the MPICH half: mpirun.mpich is not installed");
        vec![Self::Default]
    }

    pub fn tool(self, name: &str) -> String {
        format!("{name}{}", if self == Self::Mpich { ".mpich" } else { "" })
    }
}

pub struct Sandbox {
    folder: tempfile::TempDir,
    pub mpi: Mpi,
    pub environment: BTreeMap<String, String>,
    _machine: Option<MutexGuard<'static, ()>>,
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        self
    }

    /// Exit 2, with the message exactly once.
    #[track_caller]
    pub fn refuses(self, message: &str) {
        let outcome = self.exits(2);
        assert_contains(&outcome.stderr, message);
        assert_eq!(outcome.stderr.matches(message).count(), 1, "{}", outcome.stderr);
    }

    pub fn json(self) -> Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with(Mpi::Default)
    }

    pub fn with(mpi: Mpi) -> Self {
        Self::open(mpi, Some(MACHINE.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// For a test that starts no rank, and so need not wait for those that do.
    pub fn for_files() -> Self {
        Self::open(Mpi::Default, None)
    }

    fn open(mpi: Mpi, machine: Option<MutexGuard<'static, ()>>) -> Self {
        let mut sandbox =
            Self { folder: tempfile::tempdir().unwrap(), mpi, environment: BTreeMap::new(), _machine: machine };
        for name in ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"] {
            sandbox.set(name, 1);
        }
        sandbox
            .set("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
            .set("NO_COLOR", "")
            .set("TERM", "xterm-256color");
        // Open MPI ends up with this layer anyway, and trying the others takes most of a short job's time.
        sandbox.set("OMPI_MCA_pml", "ob1");
        if mpi == Mpi::Mpich {
            sandbox.put_first_on_path(&mpich_first());
        }
        sandbox
    }

    #[allow(clippy::needless_pass_by_value)]
    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.environment.insert(name.into(), value.to_string());
        self
    }

    /// As loading a module does.
    pub fn put_first_on_path(&mut self, folder: &Path) -> &mut Self {
        self.set("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
    }

    /// Says that the test is skipped where it may not make namespaces.
    pub fn is_root(&self) -> bool {
        let may = self.run("unshare --mount --net true").code == Some(0);
        if !may {
            skip("this needs root");
        }
        may
    }

    /// The start of a command line that runs on n1 of that many hosts. `tests/hosts/cluster` lists its settings.
    pub fn cluster(&self, hosts: usize) -> Option<String> {
        if !on_path("tc") {
            skip("iproute2 is not installed");
            return None;
        }
        self.is_root().then(|| format!("{} {hosts}", repository("tests/hosts/cluster").display()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// `rank` has the fault, or every rank where it is `None`. `tests/faults/faults.c` lists them.
    pub fn plant(&mut self, fault: &str, rank: Option<usize>) -> &mut Self {
        let library = self.path("faults.so");
        if !library.exists() {
            must(
                Command::new(self.mpi.tool("mpicc"))
                    .args(["-shared", "-fPIC", "-o"])
                    .arg(&library)
                    .arg(repository("tests/faults/faults.c")),
            );
        }
        self.environment.remove("FAULT_RANK");
        if let Some(rank) = rank {
            self.set("FAULT_RANK", rank);
        }
        self.set("LD_PRELOAD", library.display()).set("FAULT", fault)
    }

    /// A command line's words, with `collscope` and `mpirun` those of this sandbox's MPI.
    pub fn words(&self, line: &str) -> Vec<String> {
        let real = |word: String| match word.as_str() {
            "collscope" => COLLSCOPE.into(),
            _ if word == "mpirun" || word.starts_with("mpirun ") => {
                word.replacen("mpirun", &self.mpi.tool("mpirun"), 1)
            }
            _ => word,
        };
        shlex::split(line).unwrap().into_iter().map(real).collect()
    }

    pub fn spawn(&self, line: &str) -> Child {
        let words = self.words(line);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(&self.environment).current_dir(self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn wait(child: Child) -> Outcome {
        // One job that never ends would hold up every later test.
        let (pid, (is_over, news)) = (child.id(), std::sync::mpsc::channel::<()>());
        std::thread::spawn(move || {
            if news.recv_timeout(Duration::from_secs(120)) == Err(RecvTimeoutError::Timeout) {
                signal(pid.into(), "KILL");
            }
        });
        let output = child.wait_with_output().unwrap();
        drop(is_over);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    pub fn run(&self, line: &str) -> Outcome {
        Self::wait(self.spawn(&format!("timeout -k 10 90 {line}")))
    }

    /// Runs with these arguments into `p.json`, and returns the JSON report. The run must succeed, unless a host fails.
    #[track_caller]
    pub fn measure(&self, arguments: &str) -> Value {
        let outcome = self.run(&format!("collscope run {arguments} -J p.json"));
        assert!(matches!(outcome.code, Some(0 | 1)), "{:?}\n{}{}", outcome.code, outcome.stdout, outcome.stderr);
        let report = self.report();
        outcome.exits(items(&report["hosts"]).iter().any(|host| host["verdict"] == "fail").into());
        report
    }

    pub fn report(&self) -> Value {
        self.run("collscope report p.json --format json").json()
    }

    pub fn profile(&self) -> Value {
        self.json("p.json")
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// Waits for a checkpoint that holds a time.
    pub fn await_checkpoint(&self) -> Value {
        assert!(eventually(|| self.path("p.json").exists() && !self.profile()["cases"][0]["time_ns"].is_null()));
        self.profile()
    }

    pub fn rank_pids(&self) -> Vec<u64> {
        items(&items(&self.profile()["launches"]).last().unwrap()["job"]["ranks"])
            .iter()
            .map(|rank| rank["pid"].as_u64().unwrap())
            .collect()
    }

    #[track_caller]
    pub fn assert_no_rank_is_left(&self) {
        let pids = self.rank_pids();
        assert!(eventually(|| pids.iter().all(|&pid| process_stat(pid).is_none())), "still there: {pids:?}");
    }
}

impl Drop for Sandbox {
    /// A failed test leaves its job running, which would starve the later tests. The job's processes work in this folder.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for process in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
            if process.path().join("cwd").read_link().is_ok_and(|folder| folder.starts_with(self.folder.path())) {
                let _ = Command::new("kill").args(["-s", "KILL"]).arg(process.file_name()).output();
            }
        }
    }
}

/// A folder whose `mpirun` is MPICH's.
fn mpich_first() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mpich-first");
    std::fs::create_dir_all(&folder).unwrap();
    for (name, real) in [("mpirun", "mpirun.mpich"), ("hydra_pmi_proxy", "hydra_pmi_proxy")] {
        let _ = std::os::unix::fs::symlink(format!("/usr/bin/{real}"), folder.join(name));
    }
    folder
}
