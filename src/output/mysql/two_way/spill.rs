//! Row images in files without a name, so that a long outage costs disk and not memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::output::Failure;

/// A file is freed when the last place in it is dropped.
const FILE_SIZE: u64 = 32 << 20;

pub(crate) struct Spill {
    dir: PathBuf,
    file: Option<Arc<File>>,
    written: u64,
    unwritten: Vec<u8>,
}

/// Readable once the spill has been flushed.
pub(crate) struct Place {
    file: Arc<File>,
    offset: u64,
    len: usize,
}

fn failure(error: io::Error) -> Failure {
    Failure::transient(format!("cannot use a temporary file in data_dir: {error}"))
}

impl Spill {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, file: None, written: 0, unwritten: Vec::new() }
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<Place, Failure> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self
                .file
                .insert(Arc::new(tempfile::tempfile_in(&self.dir).map_err(failure)?))
                .clone(),
        };
        let offset = self.written + self.unwritten.len() as u64;
        self.unwritten.extend_from_slice(bytes);
        Ok(Place { file, offset, len: bytes.len() })
    }

    pub fn unwritten(&self) -> usize {
        self.unwritten.len()
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        let (Some(file), bytes) = (&self.file, std::mem::take(&mut self.unwritten)) else {
            return Ok(());
        };
        file.write_all_at(&bytes, self.written).map_err(failure)?;
        self.written += bytes.len() as u64;
        if self.written >= FILE_SIZE {
            (self.file, self.written) = (None, 0);
        }
        Ok(())
    }
}

impl Place {
    pub fn read(&self) -> Result<Vec<u8>, Failure> {
        let mut bytes = vec![0; self.len];
        self.file.read_exact_at(&mut bytes, self.offset).map_err(failure)?;
        Ok(bytes)
    }
}
