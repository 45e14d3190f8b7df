//! `misread.json`: the tables that DDL was found to have altered unlogged.
//!
//! A pipeline may have written their rows under wrong names, and may get to hear of it only after a
//! restart. The journal forgets what is about purged segments, so this has a file of its own.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ddl::TableName;
use crate::disk::Disk;
use crate::disk::record::{self, Record};
use crate::log::{Log, Position};

const FILE: &str = "misread.json";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Misread {
    /// Higher than any before it. It follows the clock, so that it stays so when the log is reset.
    pub serial: u64,
    pub table: TableName,
    /// The DDL came at some place after this one.
    pub from: Position,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    tables: Vec<Misread>,
}

impl Record for Stored {
    const FORMAT: u32 = 1;
}

pub(super) struct MisreadFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// Until it has been read, only what was found since the start.
    stored: Stored,
    is_read: bool,
    is_saved: bool,
}

impl MisreadFile {
    pub fn new(disk: Arc<dyn Disk>, log: &Log) -> Self {
        let (path, stored) = (log.dir().join(FILE), Stored::default());
        Self { disk, path, stored, is_read: false, is_saved: true }
    }

    /// They count even if the disk does not take them. They are then written at the next call.
    pub fn add(&mut self, found: Vec<(TableName, Position)>) {
        drop(self.read());
        let last = self.stored.tables.iter().map(|it| it.serial).max().unwrap_or(0);
        let serial = crate::status::now().max(last + 1);
        let found = found.into_iter().map(|(table, from)| Misread { serial, table, from });
        self.stored.tables.extend(found);
        self.is_saved = false;
        if let Err(error) = self.save() {
            tracing::warn!("{error}");
        }
    }

    pub fn after(&mut self, serial: u64) -> io::Result<Vec<Misread>> {
        self.read()?;
        drop(self.save());
        Ok(self.stored.tables.iter().filter(|it| it.serial > serial).cloned().collect())
    }

    fn read(&mut self) -> io::Result<()> {
        if !self.is_read {
            let earlier: Stored = record::load(&*self.disk, &self.path)?.unwrap_or_default();
            self.stored.tables.extend(earlier.tables);
            self.is_read = true;
        }
        Ok(())
    }

    fn save(&mut self) -> io::Result<()> {
        if !self.is_saved {
            self.read()?;
            record::save(&*self.disk, &self.path, &self.stored)?;
            self.is_saved = true;
        }
        Ok(())
    }
}
