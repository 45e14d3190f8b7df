//! Making a binlog file of an archived segment.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use binrelay_protocol::event::{CHECKSUM_LEN, Events, HEADER_LEN, Header};
use parking_lot::Mutex;

use super::ArchivedSegment;
use crate::disk::{self, Disk, File, Mapping};
use crate::log::index::{Block, Index};
use crate::log::{Error, Segment};
use crate::status::ArchiveStatus;

/// For larger writes the kernel takes whole huge pages, which a virtual machine must first get back from its host.
const WRITE_SIZE: usize = 256 << 10;

/// Hears of the index so far, and of the offset up to which all is written and authentic.
pub(crate) type OnArrival<'a> = &'a dyn Fn(&[Block], u64);

/// Where a log's archived segments are kept.
pub(crate) trait Archive: Send + Sync {
    /// Writes the segment's transactions to `target`, and returns their index. `on_arrival` may hear of a place twice.
    fn download(
        &self,
        segment: &ArchivedSegment,
        target: &Target,
        on_arrival: OnArrival<'_>,
    ) -> Result<Vec<Block>, FetchError>;
    /// How many bytes of fetched segments to keep.
    fn cache_size(&self) -> u64;
    fn status(&self) -> ArchiveStatus;
}

/// Each holds the cause and the fix.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum FetchError {
    /// A later try may work.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Damaged(String),
}

impl FetchError {
    pub(super) fn about(self, segment: &Segment) -> Error {
        match self {
            Self::Unavailable(cause) => Error::unavailable(segment, cause),
            Self::Damaged(cause) => Error::Archive { segment: segment.number, cause },
        }
    }
}

/// A file that is being filled, in any order.
#[derive(Clone)]
pub(crate) struct Target {
    /// Writers of one file take turns anyway, and in the kernel they would spin meanwhile.
    file: Arc<Mutex<Arc<dyn File>>>,
    /// The extent's offsets, and where the first of them is in the file.
    from: u64,
    to: u64,
    top: u64,
    progress: Arc<AtomicU64>,
}

impl Target {
    /// `offset` is the one that the bytes had in the log that archived them.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let wanted = self.to.saturating_sub(offset).min(bytes.len() as u64) as usize;
        let (file, start) = (self.file.lock(), offset - self.from + self.top);
        for (piece, at) in bytes[..wanted].chunks(WRITE_SIZE).zip((start..).step_by(WRITE_SIZE)) {
            file.write_at(piece, at)?;
        }
        self.progress.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

/// A fetched segment, or the front of one.
#[derive(Clone)]
pub(in crate::log) struct Contents {
    pub mapping: Arc<dyn Mapping>,
    /// It covers those bytes, but for the last block of a segment that was cut short.
    pub index: Arc<Index>,
    /// The bytes before this are there. It is the segment's end only once the fetch is done.
    pub end: u64,
}

/// Writes `segment`, which was opened from `archived`, to a new file. The caller removes it after an error.
///
/// `on_front` is given ever more of it meanwhile.
pub(super) fn write(
    disk: &dyn Disk,
    path: &Path,
    archive: &dyn Archive,
    (archived, segment): (&ArchivedSegment, &Segment),
    progress: Arc<AtomicU64>,
    on_front: &dyn Fn(Contents),
) -> Result<Contents, FetchError> {
    let failed =
        |error| FetchError::Unavailable(format!("cannot write {}: {error}", path.display()));
    let (from, to, top, end) =
        (archived.extent.from, archived.extent.to, segment.start, segment.end());
    let mut file = disk.create(path).map_err(failed)?;
    file.write_at(&segment.head(), 0).map_err(failed)?;
    // One mapping throughout where the disk allows, so that its owner can count the readers.
    let shared = RefCell::new(None::<Arc<dyn Mapping>>);
    let map_to = |len| {
        let mut shared = shared.borrow_mut();
        match shared.clone().filter(|mapping| mapping.prefix(len).is_some()) {
            Some(mapping) => Ok(mapping),
            None => disk.map(path, len, end).map(|mapping| shared.insert(mapping).clone()),
        }
    };
    let growing = Arc::new(Index::new(top));
    let on_arrival = |blocks: &[Block], arrived: u64| {
        // Events that must be moved are of no use before that.
        if from == top
            && arrived < end
            && let Ok(mapping) = map_to(arrived)
        {
            growing.catch_up(blocks, end);
            on_front(Contents { mapping, index: growing.clone(), end: arrived });
        }
    };
    let mut blocks = Vec::new();
    if from < to {
        let target = Target { file: Arc::new(file.clone().into()), from, to, top, progress };
        blocks = archive.download(archived, &target, &on_arrival)?;
    }
    if from != top && from < to {
        let fetched = disk.map(path, end, end).map_err(failed)?;
        file = disk.remove(path).and_then(|()| disk.create(path)).map_err(failed)?;
        let events = fetched.prefix(end).and_then(|all| all.get(top as usize..));
        write_moved(events.unwrap_or_default(), &*file, top).map_err(failed)?;
        file.write_at(&segment.head(), 0).map_err(failed)?;
    }
    file.write_at(segment.closing().unwrap_or_default(), end).map_err(failed)?;
    let mapping = map_to(end).map_err(failed)?;

    let index = if from == top && blocks.last().is_some_and(|last| last.end == end) {
        Index::of(top, blocks)
    } else {
        let bytes = mapping.prefix(end).unwrap_or_default();
        let (index, mut indexer, flaw) = segment.build_index(bytes);
        if let Some(flaw) = flaw {
            return Err(FetchError::Damaged(format!(
                "at offset {}, {}",
                flaw.offset, flaw.problem
            )));
        }
        indexer.end_block(&index, bytes);
        index
    };
    Ok(Contents { mapping, index: Arc::new(index), end })
}

/// Writes events from `offset` on, each with the position and checksum that it has there.
fn write_moved(events: &[u8], file: &dyn File, mut offset: u64) -> io::Result<()> {
    let mut buffer = Vec::new();
    for event in Events(events) {
        let end = offset + (buffer.len() + event.bytes().len()) as u64;
        let header: [u8; HEADER_LEN] = Header { log_pos: end as u32, ..event.header() }.encode();
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&header);
        checksum.update(event.body());
        let checksum: [u8; CHECKSUM_LEN] = checksum.finalize().to_le_bytes();
        for bytes in
            [&header[..]].into_iter().chain(event.body().chunks(WRITE_SIZE)).chain([&checksum[..]])
        {
            buffer.extend_from_slice(bytes);
            if buffer.len() >= WRITE_SIZE {
                file.write_at(&buffer, offset)?;
                offset += buffer.len() as u64;
                buffer.clear();
            }
        }
    }
    file.write_at(&buffer, offset)
}

/// Writes an archived segment into `dir` as a plain binlog file, which is there only once it is whole.
pub(crate) fn export(
    disk: &dyn Disk,
    dir: &Path,
    archive: &dyn Archive,
    archived: &ArchivedSegment,
) -> Result<PathBuf, FetchError> {
    let segment = archived.open(dir);
    // Hidden, so that no `binlog.*` takes in half a file.
    let temporary = dir.join(format!(".{}{}", segment.name(), disk::TEMPORARY));
    let written = write(disk, &temporary, archive, (archived, &segment), Arc::default(), &drop)
        .and_then(|_| {
            let stored = disk.open(&temporary).and_then(|file| file.sync());
            (stored.and_then(|()| disk.rename(&temporary, &segment.path))).map_err(|error| {
                FetchError::Unavailable(format!("cannot write {}: {error}", segment.path.display()))
            })
        });
    written.inspect_err(|_| drop(disk.remove(&temporary)))?;
    Ok(segment.path)
}
