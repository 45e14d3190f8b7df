//! Programs that tests need, installed on first use.
//!
//! Installs go to `${XDG_CACHE_HOME:-~/.cache}/binrelay-sandbox`. To use a MySQL of your own, set
//! `BINRELAY_MYSQL_8_4` (or `_5_7`, `_8_0`, `_9_6`) to the folder that holds its `bin/`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::OrFail;
use crate::scratch::cache_dir;

const PYTHON_PACKAGES: [&str; 2] = ["mysql-replication", "pymysql[rsa]"];

/// The path of `program` from the conda-forge `package`, which may pin a version: `consul=1.20`.
pub fn conda(package: &str, program: &str) -> PathBuf {
    let path = conda_prefix(&package.replace('=', "-"), &[package]).join("bin").join(program);
    assert!(path.exists(), "conda-forge's {package} has no program {program}");
    path
}

/// The path of `program`: on PATH, or else from the Debian `package`, which only root can install.
pub fn debian(package: &str, program: &str) -> PathBuf {
    if let Some(path) = on_path(program) {
        return path;
    }
    let _lock = lock("apt");
    if on_path(program).is_none() {
        assert!(
            rustix::process::geteuid().is_root() && on_path("apt-get").is_some(),
            "{program} is not on PATH; install it with: sudo apt-get install {package}"
        );
        announce(package);
        let apt_get = |arguments: &[&str]| {
            show_progress(
                Command::new("apt-get")
                    .env("DEBIAN_FRONTEND", "noninteractive")
                    .args(["-q", "-y", "-o", "DPkg::Lock::Timeout=300"])
                    .args(arguments),
            );
        };
        apt_get(&["update"]);
        apt_get(&["install", "--no-install-recommends", package]);
    }
    on_path(program).unwrap_or_else(|| panic!("Debian's {package} has no program {program}"))
}

/// A Python interpreter that can import `pymysqlreplication` and `pymysql`.
pub fn python() -> PathBuf {
    let venv = cached("python", |venv| {
        announce(&PYTHON_PACKAGES.join(" and "));
        show_progress(
            Command::new(debian("python3-venv", "python3")).args(["-m", "venv"]).arg(venv),
        );
        show_progress(Command::new(venv.join("bin/pip")).arg("install").args(PYTHON_PACKAGES));
    });
    venv.join("bin/python")
}

pub(crate) fn conda_prefix(name: &str, packages: &[&str]) -> PathBuf {
    cached(name, |prefix| {
        let micromamba =
            std::env::var_os("MAMBA_EXE").map(PathBuf::from).or_else(|| on_path("micromamba"));
        let Some(micromamba) = micromamba else {
            panic!(
                "installing {name} needs micromamba: put it on PATH (`brew install micromamba`, or see \
                 mamba.readthedocs.io) and run this again"
            );
        };
        // Installs share micromamba's download folder.
        let _lock = lock("micromamba");
        announce(name);
        show_progress(
            Command::new(micromamba)
                .args([
                    "create",
                    "--yes",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                    "--prefix",
                ])
                .arg(prefix)
                .args(packages),
        );
    })
}

/// The cache's folder `name`, which `fill` creates unless it has run to its end before.
///
/// A mark tells a whole folder from half of one. Renaming would not do: conda and venv write the
/// folder's path into its files.
pub(crate) fn cached(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let dir = cache_dir().join(name);
    let mark = dir.join(".complete");
    if !mark.exists() {
        let _lock = lock(name);
        if !mark.exists() {
            if dir.exists() {
                fs::remove_dir_all(&dir)
                    .or_fail(format!("remove the unfinished {}", dir.display()));
            }
            fill(&dir);
            File::create(&mark).or_fail(format!("create {}", mark.display()));
        }
    }
    dir
}

pub(crate) fn on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
}

fn lock(name: &str) -> File {
    let dir = cache_dir().join("locks");
    fs::create_dir_all(&dir).or_fail(format!("create {}", dir.display()));
    let file = File::create(dir.join(name)).or_fail(format!("create a lock in {}", dir.display()));
    file.lock().or_fail(format!("lock {name}"));
    file
}

fn announce(what: &str) {
    // Not `eprintln!`, which the test harness would hold back.
    let _ = writeln!(io::stderr(), "Installing {what}. This happens once.");
}

fn show_progress(command: &mut Command) {
    let status = command
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .status()
        .or_fail(format!("run {command:?}"));
    assert!(status.success(), "{command:?} ended with {status}");
}
