//! The source's files that readers have asked for before the hub received them.
//!
//! If the channel then changes server, the hub never sees that file. Without this record, the
//! reader would be served the new server's file of the same name, and skip transactions.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::names;

/// Bounds the record against a client that asks for a new name each time.
const MOST_AWAITED: usize = 1000;

#[derive(Default, Clone, Serialize, Deserialize)]
pub(in crate::log) struct AwaitedFiles(Vec<AwaitedFile>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct AwaitedFile {
    /// The server that the channel was following at the time.
    server: Uuid,
    base: String,
    number: u64,
}

impl AwaitedFiles {
    /// Returns whether the file is new to the record.
    pub fn add(&mut self, server: Uuid, name: &str) -> bool {
        let (base, number) = names::split(name);
        let file = AwaitedFile { server, base: base.into(), number };
        if self.0.contains(&file) {
            return false;
        }
        if self.0.len() >= MOST_AWAITED {
            self.0.remove(0);
        }
        self.0.push(file);
        true
    }

    /// The servers from which a file of this name was awaited.
    pub fn servers_of(&self, name: &str) -> Vec<Uuid> {
        let files = self.0.iter().filter(|file| (&*file.base, file.number) == names::split(name));
        files.map(|file| file.server).collect()
    }
}
