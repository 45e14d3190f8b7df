//! Child processes that log to a file and never outlive their owner.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::{io, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{OrFail, scratch_dir, wait_for_some};

const LOG_LINES_SHOWN: usize = 60;

/// A program running in the background. Dropping it kills the program.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    _log_dir: Option<TempDir>,
}

impl Process {
    /// Starts `command`, with its output and errors going to [`log`](Self::log).
    pub fn spawn(name: &str, command: Command) -> Self {
        let dir = scratch_dir();
        let mut process = Self::spawn_logging_to(name, command, &dir.path().join("log"));
        process._log_dir = Some(dir);
        process
    }

    pub(crate) fn spawn_logging_to(name: &str, mut command: Command, log: &Path) -> Self {
        let open = || File::options().create(true).append(true).open(log).or_fail("open a log");
        command.stdin(Stdio::null()).stdout(open()).stderr(open());
        let action = format!("start {}", command.get_program().display());
        let child = spawn_tied_to_this_process(command).or_fail(action);
        Self { name: name.to_owned(), child, log: log.to_owned(), _log_dir: None }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has written so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().or_fail(format_args!("wait for {}", self.name))
    }

    /// Waits until it ends by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for_some(&format!("{} exits", self.name), || self.exit_status())
    }

    /// `kill -9`, and waits until it is gone.
    pub fn kill(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// SIGTERM, and waits until it is gone.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// SIGSTOP: its sockets stay open and silent.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
    }

    /// SIGCONT.
    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Waits until it accepts connections on `port`.
    #[track_caller]
    pub fn wait_for_port(&mut self, port: u16) {
        self.wait_until_ready(|| accepts(port)).or_fail(format_args!("start {}", self.name));
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be somebody else's.
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal)
                .or_fail(format_args!("signal {}", self.name));
        }
    }

    /// Fails with the exit status if it ends first.
    #[track_caller]
    pub(crate) fn wait_until_ready(
        &mut self,
        mut ready: impl FnMut() -> bool,
    ) -> Result<(), ExitStatus> {
        wait_for_some(&format!("{} is ready", self.name), || match self.exit_status() {
            Some(status) => Some(Err(status)),
            None => ready().then_some(Ok(())),
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let shown = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("\n──── end of the log of {} ────\n{}", self.name, shown.join("\n"));
        }
    }
}

/// Runs `command` to its end and returns its output. Panics with its errors if it fails.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().or_fail(format_args!("run {}", command.get_program().display()));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} ended with {}:\n{errors}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub(crate) fn accepts(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

/// The kernel sends the parent-death signal when the spawning *thread* ends, so every child is
/// spawned by one thread that never does.
fn spawn_tied_to_this_process(mut command: Command) -> io::Result<Child> {
    type Request = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<Request>();
        thread::spawn(move || {
            for (mut command, reply) in requests {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });
    die_with_parent(&mut command);
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).map_err(io::Error::other)?;
    child.recv().map_err(io::Error::other)?
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    let hook = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(hook) };
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}
