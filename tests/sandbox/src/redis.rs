//! A real Redis.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{OrFail, Process, free_port, run, scratch_dir, tool};

/// A Redis server that keeps its data across a restart, and across `kill -9`.
pub struct Redis {
    // Dropped before `dir`, which holds its log.
    process: Process,
    options: Vec<String>,
    port: u16,
    dir: TempDir,
}

impl Redis {
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Takes more arguments for redis-server: `["--appendonly", "no"]`.
    #[track_caller]
    pub fn start_with(options: &[&str]) -> Self {
        let (dir, port) = (scratch_dir(), free_port());
        let options: Vec<_> = options.iter().map(|&option| option.to_owned()).collect();
        let mut redis = Self { process: spawn(dir.path(), port, &options), options, port, dir };
        redis.wait_until_ready();
        redis
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Runs a command through redis-cli and returns its raw reply, an element a line.
    #[track_caller]
    pub fn cli(&self, command: &[&str]) -> String {
        run(cli(self.port).args(command)).trim_end_matches('\n').to_owned()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Starts it again on the same port and data, after a clean shutdown if it is running.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.stop();
        self.process = spawn(self.dir.path(), self.port, &self.options);
        self.wait_until_ready();
    }

    #[track_caller]
    fn wait_until_ready(&mut self) {
        // It listens while it is still loading, and may want a password.
        let port = self.port;
        let answers = || {
            let reply = cli(port).arg("PING").output().or_fail("run redis-cli").stdout;
            reply.starts_with(b"PONG") || reply.starts_with(b"NOAUTH")
        };
        self.process.wait_until_ready(answers).or_fail("start Redis");
    }
}

fn program(name: &str) -> PathBuf {
    tool::on_path(name).unwrap_or_else(|| tool::conda("redis-server", name))
}

fn cli(port: u16) -> Command {
    let mut command = Command::new(program("redis-cli"));
    command.args(["-h", "127.0.0.1", "-p", &port.to_string(), "--raw"]);
    command
}

fn spawn(dir: &Path, port: u16, options: &[String]) -> Process {
    let mut command = Command::new(program("redis-server"));
    command.args([
        "--bind",
        "127.0.0.1",
        "--port",
        &port.to_string(),
        "--save",
        "",
        "--appendonly",
        "yes",
    ]);
    command.arg("--dir").arg(dir).args(options);
    Process::spawn_logging_to(&format!("Redis on port {port}"), command, &dir.join("log"))
}
