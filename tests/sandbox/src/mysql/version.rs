//! The MySQL versions, and where their programs are.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use crate::tool;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Version {
    V5_7,
    V8_0,
    V8_4,
    V9_6,
}

impl Version {
    pub const ALL: [Self; 4] = [Self::V5_7, Self::V8_0, Self::V8_4, Self::V9_6];

    /// Major and minor.
    pub fn number(self) -> (u32, u32) {
        match self {
            Self::V5_7 => (5, 7),
            Self::V8_0 => (8, 0),
            Self::V8_4 => (8, 4),
            Self::V9_6 => (9, 6),
        }
    }

    /// A command for one of this version's programs, such as `mysqlbinlog`, that reads no option file.
    pub fn command(self, program: &str) -> Command {
        let path = self.prefix().join("bin").join(program);
        assert!(path.exists(), "MySQL {self} has no {}", path.display());
        let mut command = Command::new(path);
        command.arg("--no-defaults");
        command
    }

    /// A command for a client program that logs in to a loopback port, MySQL's or a hub's.
    pub fn client(self, program: &str, port: u16, user: &str, password: &str) -> Command {
        let mut command = self.command(program);
        // As an option, the password would draw a warning.
        command.env("MYSQL_PWD", password);
        command.args(["--host=127.0.0.1", &format!("--port={port}"), &format!("--user={user}")]);
        command
    }

    /// The folder that holds `bin/`, installed if need be.
    pub fn prefix(self) -> PathBuf {
        let (major, minor) = self.number();
        if let Some(prefix) = std::env::var_os(format!("BINRELAY_MYSQL_{major}_{minor}")) {
            return prefix.into();
        }
        let (release, packages): (_, &[&str]) = match self {
            Self::V5_7 => ("5.7.20", &["mysql=5.7.20"]),
            Self::V8_0 => ("8.0.33", &["mysql-server=8.0.33", "mysql-client=8.0.33"]),
            Self::V8_4 => ("8.4.2", &["mysql-server=8.4.2", "mysql-client=8.4.2"]),
            Self::V9_6 => ("9.6.0", &["mysql-server=9.6.0", "mysql-client=9.6.0"]),
        };
        tool::conda_prefix(&format!("mysql-{release}"), packages)
    }

    /// Respells replication keywords, written in capitals as for 8.4, for this version.
    pub fn spell(self, sql: &str) -> String {
        if self > Self::V5_7 {
            return sql.to_owned();
        }
        sql.replace("REPLICATION SOURCE", "MASTER")
            .replace("SOURCE_", "MASTER_")
            .replace(" REPLICAS", " SLAVE HOSTS")
            .split(' ')
            .map(|word| match word {
                "REPLICA" => "SLAVE",
                "REPLICA;" => "SLAVE;",
                word => word,
            })
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.number();
        write!(f, "{major}.{minor}")
    }
}
