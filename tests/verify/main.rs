//! `binrelay verify` against real servers.

mod keys;
mod live;
mod lookalikes;
mod pipelines;
mod repair;
mod usage;

use std::process::Command;

use binrelay_sandbox::Mysql;
use serde_json::Value;

const BINRELAY: &str = env!("CARGO_BIN_EXE_binrelay");

/// How a run of the command ended.
#[derive(Debug)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

fn command(source_url: &str, target_url: &str, arguments: &str) -> Command {
    let mut command = Command::new(BINRELAY);
    command.args(["verify", "--source", source_url, "--target", target_url]);
    command.args(arguments.split_whitespace());
    command
}

fn finish(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

fn verify(source: &Mysql, target: &Mysql, arguments: &str) -> Ran {
    finish(&mut command(&source.admin_url(), &target.admin_url(), arguments))
}

/// Runs `sql` on one server alone.
#[track_caller]
fn unlogged(server: &Mysql, sql: &str) {
    server.exec(&format!("SET sql_log_bin = 0; {sql}"));
}

/// A table `d.n` of the numbers 0 to 9999.
const NUMBERS: &str = "CREATE DATABASE d; CREATE TABLE d.digit (d INT);
    INSERT INTO d.digit VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
    CREATE TABLE d.n (n INT PRIMARY KEY);
    INSERT INTO d.n SELECT a.d * 1000 + b.d * 100 + c.d * 10 + e.d FROM d.digit a, d.digit b, d.digit c, d.digit e";

impl Ran {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{:.6000}\n{:.6000}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(said, "{text:?} is not in:\n{:.6000}\n{:.6000}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The JSON report on one table.
    #[track_caller]
    fn table(&self, name: &str) -> Value {
        let report = self.json();
        let found =
            report["tables"].as_array().unwrap().iter().find(|table| table["table"] == name);
        found.unwrap_or_else(|| panic!("no table {name} in {report:#}")).clone()
    }

    /// How many of a table's rows are missing, extra and changed.
    #[track_caller]
    fn counts(&self, name: &str) -> [u64; 3] {
        let table = self.table(name);
        ["missing", "extra", "changed"].map(|count| table[count].as_u64().unwrap())
    }
}
