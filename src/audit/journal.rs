//! A file with a line of JSON for each entry, and the file that came before it.
//!
//! Nothing in a file is ever cut off or written over, whatever state it is found in.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Entry;
use super::problems::{Kind, Problems};
use crate::disk::{self, Disk};
use crate::status;

const FORMAT: u32 = 1;
/// No hub counts that far, and a browser would round it.
const MAX_ID: u64 = 1 << 53;
/// How much is kept in memory while the disk takes nothing.
const MAX_UNWRITTEN: usize = 1 << 20;

pub(super) struct Journal {
    disk: Arc<dyn Disk>,
    problems: Arc<Problems>,
    path: PathBuf,
    older: PathBuf,
    max_len: u64,
    /// Where `unwritten` goes, unless the file has changed. Zero before the first write.
    len: u64,
    unwritten: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Line<E> {
    format: u32,
    #[serde(flatten)]
    entry: E,
}

/// What a line of any format has.
#[derive(Deserialize)]
struct Header {
    format: u32,
    #[serde(default)]
    id: u64,
}

impl Journal {
    pub fn new(
        disk: Arc<dyn Disk>,
        problems: Arc<Problems>,
        dir: &Path,
        name: &str,
        max_len: u64,
    ) -> Self {
        let (path, older) =
            (dir.join(format!("{name}.jsonl")), dir.join(format!("{name}.1.jsonl")));
        Self { disk, problems, path, older, max_len, len: 0, unwritten: Vec::new() }
    }

    /// Reports what is wrong with the files, and writes nothing. Returns an id that none in them exceeds.
    pub fn inspect(&self) -> u64 {
        let last_id = |path: &Path| match self.load(path) {
            Ok(text) => self.inspect_lines(path, &text),
            // No hub has counted as fast as the clock's milliseconds.
            Err(_) => status::now() / 1000,
        };
        last_id(&self.older).max(last_id(&self.path))
    }

    fn inspect_lines(&self, path: &Path, text: &[u8]) -> u64 {
        let (mut last_id, mut damaged, mut newer) = (0, Vec::new(), Vec::new());
        for (number, line) in (1..).zip(lines(text)) {
            let id = match serde_json::from_slice::<Line<Entry>>(line) {
                Ok(Line { format: ..=FORMAT, entry }) if entry.id < MAX_ID => entry.id,
                // A crash has torn it.
                Err(error) if error.is_eof() => 0,
                _ => match serde_json::from_slice(line) {
                    Ok(Header { format, id }) if format > FORMAT && id < MAX_ID => {
                        newer.push(number);
                        id
                    }
                    _ => {
                        damaged.push(number);
                        0
                    }
                },
            };
            last_id = last_id.max(id);
        }
        for (kind, numbers, what) in [
            (Kind::Damaged, damaged, "is damaged"),
            (Kind::NewerFormat, newer, "is from a newer binrelay or damaged"),
        ] {
            let Some(first) = numbers.first() else { continue };
            let more = match numbers.len() - 1 {
                0 => String::new(),
                more => format!(", as are {more} more"),
            };
            let message = format!(
                "line {first} of {} {what}{more}. Such a line stays in the file, and may not be shown; to end \
                 this warning, mend it or move the file away, and restart the hub",
                path.display()
            );
            self.problems.report(kind, path, message);
        }
        last_id
    }

    /// Returns once it is on disk. After a failure, [`Self::flush`] tries again.
    pub fn append(&mut self, entry: &Entry) -> io::Result<()> {
        let mut line = serde_json::to_vec(&Line { format: FORMAT, entry })?;
        line.push(b'\n');
        if self.unwritten.len() > MAX_UNWRITTEN {
            self.flush()?;
        }
        self.unwritten.extend(line);
        self.flush()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let written = self.write();
        match &written {
            Ok(()) => self.problems.clear(Kind::Unwritable, &self.path),
            Err(error) => {
                let message = format!(
                    "cannot write {}: {error}. Until that is mended, new entries are only in memory and in \
                     the hub's own log",
                    self.path.display()
                );
                self.problems.report(Kind::Unwritable, &self.path, message);
            }
        }
        written
    }

    fn write(&mut self) -> io::Result<()> {
        if self.len == 0 || !self.disk.stat(&self.path).is_ok_and(|stat| stat.len == self.len) {
            self.find_end()?;
        }
        if self.len >= self.max_len {
            // Entries that nobody could read must not expire.
            self.load_or_set_aside(&self.older)?;
            self.disk.rename(&self.path, &self.older)?;
            self.len = 0;
            // Or else a crash could leave the name to the new file, and the old one without any.
            self.disk.sync_dir(disk::parent(&self.path))?;
        }
        let file = if self.len > 0 {
            self.disk.open(&self.path)?
        } else {
            let dir = disk::parent(&self.path);
            disk::ensure_dir(&*self.disk, dir)?;
            let file = self.disk.create(&self.path)?;
            self.disk.sync_dir(dir)?;
            file
        };
        file.write_at(&self.unwritten, self.len)?;
        file.sync()?;
        self.len += std::mem::take(&mut self.unwritten).len() as u64;
        Ok(())
    }

    /// For a file that is not as it was left: a write has failed, or somebody has cut, moved or replaced it.
    fn find_end(&mut self) -> io::Result<()> {
        let text = self.load_or_set_aside(&self.path)?;
        let beyond = text.get(self.len as usize..);
        // What a failed write has left may not be on disk, so it is written again.
        if beyond.is_some_and(|beyond| self.unwritten.starts_with(beyond)) {
            return Ok(());
        }
        let (name, found) = (self.path.display(), text.len());
        if text.last().is_some_and(|&last| last != b'\n') {
            self.unwritten.insert(0, b'\n');
            if beyond.is_none() {
                let message = format!(
                    "{name} was cut from {} bytes to {found}, in mid-line, so entries are lost; find out what did that",
                    self.len
                );
                self.problems.report(Kind::Cut, &self.path, message);
            }
        } else if beyond.is_none() {
            tracing::warn!("audit log: {name} had {} bytes, and now has {found}", self.len);
        }
        self.len = found as u64;
        Ok(())
    }

    /// All of its lines that can be read, oldest first.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        for path in [&self.older, &self.path] {
            match self.load(path) {
                Ok(found) => text.extend(found),
                Err(error) if disk::is_out_of_descriptors(&error) => return Err(error),
                Err(_) => {}
            }
            text.push(b'\n');
        }
        text.extend(&self.unwritten);
        Ok(text)
    }

    /// A file that is not there is empty. A failure is reported.
    fn load(&self, path: &Path) -> io::Result<Vec<u8>> {
        let text = match self.disk.read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            text => text,
        };
        match &text {
            Ok(_) => self.problems.clear(Kind::Unreadable, path),
            Err(error) => {
                let message = format!(
                    "cannot read {}, so its entries are not shown: {error}. Check its owner and mode, and the disk",
                    path.display()
                );
                self.problems.report(Kind::Unreadable, path, message);
            }
        }
        text
    }

    /// Frees the name of a file that cannot be read, which then counts as empty.
    fn load_or_set_aside(&self, path: &Path) -> io::Result<Vec<u8>> {
        let error = match self.load(path) {
            Err(error) if !disk::is_out_of_descriptors(&error) => error,
            text => return text,
        };
        let aside = disk::aside(path, "unreadable");
        self.disk.rename(path, &aside)?;
        let message = format!(
            "{} could not be read ({error}), so it was moved to {}, and its entries are not shown. Keep that \
             file, and check the disk",
            path.display(),
            aside.display()
        );
        self.problems.clear(Kind::Unreadable, path);
        self.problems.report(Kind::SetAside, path, message);
        self.disk.sync_dir(disk::parent(path))?;
        Ok(Vec::new())
    }
}

/// In the order of the lines, of which a change has up to two.
pub(super) fn entries(text: &[u8]) -> impl Iterator<Item = Entry> {
    let entries = lines(text).filter_map(|line| serde_json::from_slice::<Entry>(line).ok());
    entries.filter(|entry| entry.id < MAX_ID)
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}
