//! One thread of another process.

use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};
use serde::{Deserialize, Serialize};

use super::code::{Code, Stack};
use super::perf::{Samples, Sampling};
use super::unwind::{AddressSpace, Registers, Tables};
use crate::model::ThreadState;

const INTERPRETER: [&str; 2] = ["python", "libpython"];
/// Of a blocked thread's stack. Copying it costs the thread nothing.
const BLOCKED_STACK_BYTES: usize = 128 << 10;
/// An interpreter that is still starting cannot be read yet.
const PYTHON_ATTEMPTS: u32 = 3;

/// A thread whose stack is being read.
pub struct Target {
    pid: u32,
    thread: u32,
    space: AddressSpace,
    samples: std::io::Result<Samples>,
    latest_sample: Stack,
    python: Option<PythonSpy>,
    python_attempts_left: u32,
}

/// What a thread that is not running waits for.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blocked {
    /// Another thread of its process.
    OnLock,
    /// A terminal, or a pipe that another process writes to.
    OnInput,
    Otherwise,
}

/// Where a thread is now.
#[derive(Default)]
pub struct Snapshot {
    /// In a Python program, Python's frames take the place of the interpreter's.
    pub stack: Stack,
    pub blocked: Option<Blocked>,
    /// Python's frames of another thread that has the GIL.
    pub gil_holder: Stack,
}

fn setting(name: &str) -> Option<i32> {
    std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().parse().ok()
}

fn python_stack(trace: &StackTrace) -> Stack {
    let place = |frame: &py_spy::Frame| {
        (
            Arc::new(Code::Python { function: frame.name.clone(), file: frame.filename.clone() }),
            frame.line.max(0) as u64,
        )
    };
    trace.frames.iter().map(place).collect()
}

impl Target {
    pub fn new(pid: u32, thread: u32, sampling: Sampling) -> Self {
        // In a container the thread may know itself by another id.
        let thread = if std::fs::exists(format!("/proc/{pid}/task/{thread}")).unwrap_or(false) { thread } else { pid };
        let is_python = std::fs::read_link(format!("/proc/{pid}/exe"))
            .is_ok_and(|path| Code::file(path.into()).is_named(&INTERPRETER));
        Self {
            pid,
            thread,
            space: AddressSpace::of(pid),
            samples: Samples::start(thread, sampling),
            latest_sample: Stack::new(),
            python: None,
            python_attempts_left: if is_python { PYTHON_ATTEMPTS } else { 0 },
        }
    }

    pub fn is_python(&self) -> bool {
        self.python.is_some() || self.python_attempts_left > 0
    }

    /// What the system forbids, with the setting that was found and the command that would allow it.
    pub fn obstacle(&self) -> Option<String> {
        const PARANOID: &str = "kernel.perf_event_paranoid";
        let running = self.samples.as_ref().err().map(|error| match setting(PARANOID) {
            Some(level @ 3..) => format!("A running thread cannot be sampled, because {PARANOID} is {level}. To allow it: sudo sysctl {PARANOID}=2"),
            _ => format!("A running thread cannot be sampled: perf_event_open failed ({error}). In a container, allow it with --cap-add PERFMON"),
        });
        let all: Vec<String> = running.map(|words| words + ".").into_iter().chain(self.obstacle_to_reading()).collect();
        (!all.is_empty()).then(|| all.join(" "))
    }

    /// The same for a blocked thread, and for Python's frames.
    pub fn obstacle_to_reading(&self) -> Option<String> {
        const YAMA: &str = "kernel.yama.ptrace_scope";
        (!self.space.is_readable()).then(|| match setting(YAMA) {
            Some(level @ 1..) => format!("A blocked thread and Python's frames cannot be read, because {YAMA} is {level}. To allow it: sudo sysctl {YAMA}=0."),
            _ => format!("The process's memory cannot be read: it is another user's, or has made itself undumpable. To read it: sudo collscope stacks {}", self.pid),
        })
    }

    pub fn can_be_sampled(&self) -> bool {
        self.samples.is_ok()
    }

    /// As the kernel has it.
    pub fn state(&self) -> ThreadState {
        match self.read("stat").and_then(|line| line.rsplit_once(") ")?.1.chars().next()) {
            Some('T' | 't') => ThreadState::Stopped,
            Some('S' | 'D') => ThreadState::Sleeping,
            _ => ThreadState::Running,
        }
    }

    /// The stacks that it had while it ran, since the last call.
    pub fn samples(&mut self, tables: &mut Tables) -> Vec<Stack> {
        let mut stacks = Vec::new();
        if let Ok(samples) = &mut self.samples {
            samples.take(|registers, stack| stacks.push(self.space.unwind(registers, stack, tables)));
        }
        if let Some(latest) = stacks.last() {
            self.latest_sample.clone_from(latest);
        }
        stacks
    }

    /// For a running thread it is as of the latest of `samples`.
    pub fn snapshot(&mut self, tables: &mut Tables) -> Snapshot {
        let before = self.read("syscall");
        let native = before.as_deref().and_then(|line| self.blocked(line, tables));
        let traces = self.python_traces();
        // It may have woken meanwhile, and changed its stack.
        let native = native.filter(|_| self.read("syscall") == before);
        let (blocked, mut stack) =
            native.map_or((None, self.latest_sample.clone()), |(blocked, stack)| (Some(blocked), stack));
        // Before 3.11 Python does not know its threads' ids. The main thread comes last.
        let own = traces.iter().find(|trace| trace.os_thread_id == Some(self.thread.into())).or(traces.last());
        if let Some(own) = own.filter(|own| !own.frames.is_empty()) {
            stack.truncate(stack.iter().position(|(code, _)| code.is_named(&INTERPRETER)).unwrap_or(stack.len()));
            stack.extend(python_stack(own));
        }
        let holder =
            traces.iter().find(|trace| trace.owns_gil && own.is_some_and(|own| own.thread_id != trace.thread_id));
        Snapshot { stack, blocked, gil_holder: holder.map(python_stack).unwrap_or_default() }
    }

    /// The time for which it has been ready to run but had no core, and how often it has been given one.
    pub fn scheduling(&self) -> Option<(u64, u64)> {
        let line = self.read("schedstat")?;
        let mut numbers = line.split_whitespace().skip(1).map(|word| word.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    }

    fn read(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(format!("/proc/{}/task/{}/{name}", self.pid, self.thread)).ok()
    }

    fn blocked(&mut self, line: &str, tables: &mut Tables) -> Option<(Blocked, Stack)> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let number = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let [call, .., stack, instruction] = words[..] else { return None };
        let registers = Registers { instruction: number(instruction)?, stack: number(stack)?, frame: None, link: 0 };
        let copy = self.space.read(registers.stack, BLOCKED_STACK_BYTES);
        let blocked = match call.parse().ok()? {
            libc::SYS_futex => Blocked::OnLock,
            libc::SYS_read | libc::SYS_readv if self.is_fed_from_outside(number(words[1])?) => Blocked::OnInput,
            _ => Blocked::Otherwise,
        };
        Some((blocked, self.space.unwind(registers, &copy, tables)))
    }

    /// A read of a pipe blocks only while it has a writer. If that is not the process itself, it is another.
    fn is_fed_from_outside(&self, descriptor: u64) -> bool {
        let folder = format!("/proc/{}/fd", self.pid);
        let path = format!("{folder}/{descriptor}");
        let (Ok(name), Ok(file)) = (std::fs::read_link(&path), std::fs::metadata(&path)) else { return false };
        let is_write_end = |entry: std::fs::DirEntry| {
            std::fs::read_link(entry.path()).is_ok_and(|other| other == name)
                && entry.metadata().is_ok_and(|link| !link.permissions().readonly())
        };
        let writes_itself = || std::fs::read_dir(&folder).into_iter().flatten().flatten().any(is_write_end);
        name.starts_with("/dev/pts") || name.starts_with("/dev/tty") || file.file_type().is_fifo() && !writes_itself()
    }

    fn python_traces(&mut self) -> Vec<StackTrace> {
        if self.python.is_none() && self.python_attempts_left > 0 {
            self.python_attempts_left -= 1;
            let config =
                Config { blocking: LockingStrategy::NonBlocking, collect_thread_names: false, ..Config::default() };
            self.python = PythonSpy::new(self.pid as i32, &config).ok();
        }
        // A frame that returns while it is being read makes one reading fail.
        self.python
            .as_mut()
            .and_then(|python| python.get_stack_traces().or_else(|_| python.get_stack_traces()).ok())
            .unwrap_or_default()
    }
}
