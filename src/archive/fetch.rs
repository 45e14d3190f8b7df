//! Downloading one segment's objects, many at once, in bounded memory and from the front.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::{Semaphore, mpsc};
use uuid::Uuid;

use super::catalog::{Header, PartSize};
use super::pack::with_buffer;
use super::store::{Generation, Kind, Store};
use super::{Error, Result};
use crate::log::Block;
use crate::log::archived::{ArchivedSegment, Extent, OnArrival};

const OBJECTS_AT_ONCE: usize = 32;
pub(super) const PARTS_AT_ONCE: usize = 6;
/// The stored bytes that all fetches together may hold.
const MOST_HELD: usize = 24 << 20;
/// A bucket that fails is tried again for this long.
const RETRY_FOR: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

static HELD: Semaphore = Semaphore::const_new(MOST_HELD);

/// Takes transactions' bytes, with the offset that they had in the log that archived them.
pub(super) type Sink = Arc<dyn Fn(&[u8], u64) -> std::io::Result<()> + Send + Sync>;

pub(super) struct Fetcher {
    pub store: Arc<Store>,
    pub generation: Generation,
    pub archive: Uuid,
}

/// What takes the fetched front of a segment further.
struct Step {
    /// A part to fetch, by its object, hash and size. Otherwise the bytes came with the object.
    part: Option<(u64, String, PartSize)>,
    /// The offset after those bytes.
    end: u64,
    blocks: Vec<Block>,
}

impl Fetcher {
    /// Returns the segment's index. What `sink` has been given counts only as far as `on_arrival` is told.
    pub async fn segment(
        &self,
        segment: &ArchivedSegment,
        sink: &Sink,
        on_arrival: OnArrival<'_>,
    ) -> Result<Vec<Block>> {
        // Both ends are always polled, or an object that waits for its turn would keep the others' room.
        let (sender, mut steps) = mpsc::unbounded_channel();
        let steps = stream::poll_fn(|context| steps.poll_recv(context)).map(|step: Step| async {
            if let Some((object, hash, size)) = &step.part {
                self.part(*object, hash, *size, step.end - size.0, sink).await?;
            }
            Ok::<_, Error>(step)
        });
        let index = steps.buffered(PARTS_AT_ONCE).try_fold(Vec::new(), |mut index, step| {
            index.extend(step.blocks);
            on_arrival(&index, step.end);
            std::future::ready(Ok(index))
        });
        Ok(tokio::try_join!(self.objects(segment, sink, sender), index)?.1)
    }

    /// Fetches the objects themselves, and gives `steps` what is left to do for each, in order.
    async fn objects(
        &self,
        segment: &ArchivedSegment,
        sink: &Sink,
        steps: mpsc::UnboundedSender<Step>,
    ) -> Result<()> {
        let (log, number, from) = (segment.log, segment.extent.segment, segment.extent.from);
        let offset_of_body = move |header: &Header| {
            let is_ours =
                |it: &&Extent| (header.log, it.segment) == (log, number) && it.from >= from;
            let start = header.extent.as_ref().filter(is_ours)?.from;
            Some(start + header.bytes_in_parts())
        };
        let objects =
            stream::iter(segment.first_object..=segment.last_object).map(|object| async move {
                let name = self.generation.name(Kind::Log, object);
                Ok::<_, Error>((object, self.object(&name, sink, offset_of_body).await?))
            });
        let (mut objects, mut end) = (objects.buffered(OBJECTS_AT_ONCE), from);
        while let Some((object, (header, len))) = objects.try_next().await? {
            let Some(body) = offset_of_body(&header) else { continue };
            if body != end + header.bytes_in_parts() {
                break;
            }
            let mut blocks = header.blocks;
            for hash in header.parts {
                end += header.part_size.0;
                let blocks = std::mem::take(&mut blocks);
                drop(steps.send(Step {
                    part: Some((object, hash, header.part_size)),
                    end,
                    blocks,
                }));
            }
            end += len;
            drop(steps.send(Step { part: None, end, blocks }));
        }
        if end < segment.extent.to {
            let name = self.generation.name(Kind::Log, segment.first_object);
            return Err(self
                .store
                .damaged(&name, "it and those after it do not add up to their segment"));
        }
        Ok(())
    }

    pub async fn part(
        &self,
        object: u64,
        hash: &str,
        size: PartSize,
        offset: u64,
        sink: &Sink,
    ) -> Result<()> {
        let name = self.generation.part(object, hash);
        match self.object(&name, sink, move |_: &IgnoredAny| Some(offset)).await? {
            (_, len) if len == size.0 => Ok(()),
            _ => Err(self.store.damaged(&name, "it has the wrong length")),
        }
    }

    /// Gives `sink` the body, if the header gives it an offset. Returns the header and the body's length.
    pub async fn object<T: DeserializeOwned + Send + 'static>(
        &self,
        name: &str,
        sink: &Sink,
        offset_of_body: impl Fn(&T) -> Option<u64> + Copy + Send + 'static,
    ) -> Result<(T, u64)> {
        let (mut first_failure, mut was_damaged) = (None, false);
        loop {
            match self.try_object(name, sink, offset_of_body).await {
                Err(Error::Unreachable(_))
                    if first_failure.get_or_insert_with(Instant::now).elapsed() < RETRY_FOR =>
                {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                // It may have been damaged on the way.
                Err(Error::Damaged { .. }) if !was_damaged => was_damaged = true,
                outcome => return outcome,
            }
        }
    }

    async fn try_object<T: DeserializeOwned + Send + 'static>(
        &self,
        name: &str,
        sink: &Sink,
        offset_of_body: impl Fn(&T) -> Option<u64> + Send + 'static,
    ) -> Result<(T, u64)> {
        let download = self.store.bucket.open(name, None).await?;
        let _room = HELD.acquire_many(download.size.min(MOST_HELD as u64) as u32).await;
        let object = self.store.bucket.receive(name, download).await?;
        let (store, archive, name, sink) =
            (self.store.clone(), self.archive, name.to_owned(), sink.clone());
        let unpack = move |body: &mut Vec<u8>| {
            let opened = store.open::<T>(&name, Some(archive), object, body)?;
            if let Some(offset) = offset_of_body(&opened.header) {
                sink(body, offset).map_err(|error| {
                    Error::Unreachable(format!("cannot write it to disk: {error}"))
                })?;
            }
            Ok((opened.header, body.len() as u64))
        };
        super::bucket::in_background(|| with_buffer(unpack)).await
    }
}
