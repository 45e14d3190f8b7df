//! The scripts in testdata/workloads.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::{Mysql, Version};
use crate::{OrFail, run};

/// A script that drops and fills the database `w_<name>`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload {
    pub name: String,
    pub path: PathBuf,
    /// The oldest MySQL that can run it, as major and minor.
    pub needs: (u32, u32),
}

impl Workload {
    /// All of them, by name.
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir(folder()).or_fail("list the workloads").flatten();
        let mut all: Vec<_> = entries
            .filter_map(|entry| {
                Some(Self::named(entry.file_name().to_str()?.strip_suffix(".sql")?))
            })
            .collect();
        all.sort();
        all
    }

    /// Those that `version` can run.
    pub fn for_version(version: Version) -> Vec<Self> {
        Self::all().into_iter().filter(|workload| workload.needs <= version.number()).collect()
    }

    #[track_caller]
    pub fn named(name: &str) -> Self {
        let path = folder().join(format!("{name}.sql"));
        let script = fs::read(&path).or_fail(format_args!("read {}", path.display()));
        let needs = String::from_utf8_lossy(&script).lines().find_map(|line| {
            let (major, minor) = line.strip_prefix("-- needs:")?.trim().split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        });
        let needs =
            needs.ok_or("it has no line like `-- needs: 8.0`").or_fail(format_args!("use {name}"));
        Self { name: name.to_owned(), path, needs }
    }

    pub fn database(&self) -> String {
        format!("w_{}", self.name)
    }
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/workloads")
}

impl Mysql {
    /// Runs `testdata/workloads/<name>.sql`.
    #[track_caller]
    pub fn run_workload(&self, name: &str) {
        self.run_script(&Workload::named(name).path);
    }

    /// Runs every workload that this version can.
    #[track_caller]
    pub fn run_all_workloads(&self) {
        for workload in Workload::for_version(self.version()) {
            self.run_script(&workload.path);
        }
    }

    /// Runs a file through the `mysql` client.
    #[track_caller]
    pub fn run_script(&self, path: &Path) {
        let script = File::open(path).or_fail(format_args!("open {}", path.display()));
        run(self
            .client("mysql")
            .args(["--default-character-set=utf8mb4", "--max-allowed-packet=1G"])
            .stdin(script));
    }
}
