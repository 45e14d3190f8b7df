//! A Prometheus server and its tool.

use std::process::Command;

use binrelay_sandbox::{Process, free_port, scratch_dir, tool, wait_until};
use tempfile::TempDir;

use crate::{read_shipped, shipped, web};

pub fn promtool() -> Command {
    Command::new(tool::debian("prometheus", "promtool"))
}

pub struct Prometheus {
    port: u16,
    _process: Process,
    _dir: TempDir,
}

impl Prometheus {
    /// Runs a shipped file in which `on_loopback` has put the test's own targets, but faster, and
    /// with no Alertmanager.
    pub fn start(file: &str, on_loopback: impl FnOnce(String) -> String) -> Self {
        let (port, dir) = (free_port(), scratch_dir());
        let folder = shipped(file).with_file_name("").display().to_string();
        let adapt = |line: &str| match line.split_once(": ") {
            Some(("rule_files", _)) => {
                line.replace('[', &format!("[{folder}")).replace(", ", &format!(", {folder}"))
            }
            Some((key, _)) if key.ends_with("_interval") => format!("{key}: 1s"),
            Some((key, targets)) if targets.contains(":9093") => format!("{key}: []"),
            _ => line.to_owned(),
        };
        let config = Vec::from_iter(on_loopback(read_shipped(file)).lines().map(adapt)).join("\n");
        std::fs::write(dir.path().join("prometheus.yml"), config).unwrap();
        // Debian's build lacks discovery by Consul.
        let mut command = Command::new(tool::conda("prometheus", "prometheus"));
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(&dir);
        let mut process = Process::spawn("Prometheus", command);
        process.wait_for_port(port);
        Self { port, _process: process, _dir: dir }
    }

    #[track_caller]
    pub fn wait_for_data(&self, query: &str) {
        let encoded = String::from_iter(url::form_urlencoded::byte_serialize(query.as_bytes()));
        wait_until(&format!("{query} has data"), || {
            web::get(self.port, &format!("/api/v1/query?query={encoded}")).1.contains("\"value\"")
        });
    }
}
