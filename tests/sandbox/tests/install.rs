//! Installing a server on a machine that has nothing but Python.

use std::env;
use std::os::unix::fs::symlink;
use std::process::Command;

use binrelay_sandbox::{disk_dir, run, tool};

/// Set in the second run of this program, which has an empty cache and only `python3` on PATH.
const IS_FRESH: &str = "BINRELAY_FRESH_MACHINE";

#[test]
fn a_server_is_installed_with_no_conda_tool() {
    if env::var_os(IS_FRESH).is_some() {
        let server = tool::conda("redis-server", "redis-server");
        return assert!(run(Command::new(server).arg("--version")).starts_with("Redis server"));
    }
    let dir = disk_dir();
    let python = run(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]));
    symlink(python.trim(), dir.path().join("python3")).unwrap();
    let mut fresh = Command::new(env::current_exe().unwrap());
    fresh.arg("--nocapture");
    run(fresh.env(IS_FRESH, "1").env("PATH", dir.path()).env("XDG_CACHE_HOME", dir.path()));
    assert!(dir.path().join("binrelay-sandbox/redis-server/.complete").exists());
}
