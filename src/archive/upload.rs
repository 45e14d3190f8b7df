//! Adding to the archive. An object is written once, and only if its name is free, so two writers cannot fork it.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit};
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use super::bucket::{block_on, in_background};
use super::catalog::{Catalog, Header, PartSize};
use super::pack::Body;
use super::seal::Key;
use super::store::{Generation, Kind, Opened, Store};
use super::{Error, Result};

/// The most transactions' bytes in one object or part. Each put costs a server as much as half a megabyte does.
const PART_SIZE: usize = 8 << 20;
/// More than can be compressed at once, so that waiting for the bucket leaves no core idle.
const PARTS_AT_ONCE: usize = 5;
/// The bytes that those may hold, so fewer go at once if they do not compress. Each counts in full until it is compressed.
const MOST_HELD: usize = 30 << 20;

pub(super) struct Uploader {
    store: Arc<Store>,
    /// The object that is being tried, and the sizes of those of its parts that are stored, by hash.
    object: u64,
    parts: BTreeMap<String, u64>,
    /// A try of that object has failed, or may have: in this process, an earlier one or another hub.
    may_have_strays: bool,
}

impl Uploader {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, object: 0, parts: BTreeMap::new(), may_have_strays: false }
    }

    /// The configured key, unless the archive has gone on from that one to another.
    pub fn key(&self, catalog: &Catalog) -> Option<Key> {
        let configured = self.store.configured_key(catalog.id)?;
        if catalog.keys.contains(&configured) {
            catalog.keys.last().cloned()
        } else {
            Some(configured)
        }
    }

    /// Fails with [`Error::Taken`] if another hub was first.
    pub fn begin_archive(&self, generation: Generation) -> Result<Catalog> {
        let mut catalog = Catalog::new(Uuid::new_v4(), generation);
        catalog.keys.extend(self.key(&catalog));
        super::check::try_conditional_put(&self.store.bucket)?;
        self.store_catalog(&mut catalog)?;
        Ok(catalog)
    }

    /// Adds the next object. After an error it may be there or not, so the catalog must be read again.
    pub fn append(
        &mut self,
        catalog: &mut Catalog,
        mut header: Header,
        mut transactions: Bytes,
    ) -> Result<()> {
        self.remove_stray_parts(catalog);
        let is_first_try = self.object == catalog.last_object && catalog.writer == Some(header.log);
        if self.object != catalog.last_object + 1 {
            self.parts.clear();
        }
        (self.object, self.may_have_strays) = (catalog.last_object + 1, true);
        let (key, name) = (self.key(catalog), catalog.generation.name(Kind::Log, self.object));
        let in_parts = transactions.len().saturating_sub(1) / PART_SIZE * PART_SIZE;
        let parts = transactions.split_to(in_parts);
        // Or it would write under the mount point of a folder that has gone.
        block_on(self.check_current(catalog))?;
        header.part_size = PartSize(PART_SIZE as u64);
        let body;
        (header.parts, body) = block_on(async {
            let hashes = self.store_parts(catalog, key.as_ref(), header.log, parts);
            // Both run to their end, so that no stored part goes unnoted.
            let (hashes, body) = tokio::join!(hashes, pack(transactions));
            Ok((hashes?, body?))
        })?;
        header.part_bytes = header.parts.iter().filter_map(|hash| self.parts.get(hash)).sum();

        let object = self.store.seal(catalog.id, key.as_ref(), &name, &header, body)?;
        let size = object.content_length() as u64;
        block_on(async {
            self.store.create(&name, object).await?;
            self.check_current(catalog).await
        })?;
        self.parts.clear();
        self.may_have_strays = !is_first_try;
        catalog.add(Opened { header, archive: catalog.id, key, size });
        self.store.learn_keys(&catalog.keys);
        Ok(())
    }

    pub async fn check_current(&self, catalog: &Catalog) -> Result<()> {
        if self.store.is_current(catalog).await? { Ok(()) } else { Err(Error::Taken) }
    }

    /// Compresses and sends several at once, and returns their hashes. One that an earlier try stored is not sent again.
    async fn store_parts(
        &mut self,
        catalog: &Catalog,
        key: Option<&Key>,
        log: Uuid,
        bytes: Bytes,
    ) -> Result<Vec<String>> {
        let (room, object) = (Semaphore::new(MOST_HELD), self.object);
        let chunks = bytes.chunks(PART_SIZE).take_while(|_| !room.is_closed());
        let uploads = stream::iter(chunks).map(|chunk| {
            let hash = hash_of(log, key, chunk);
            let (known, name) =
                (self.parts.get(&hash).copied(), catalog.generation.part(object, &hash));
            let (store, room, chunk) = (&self.store, &room, bytes.slice_ref(chunk));
            async move {
                let size = match known {
                    // The bucket may have been put back to an earlier state since.
                    Some(size) if store.bucket.has(&name).await.is_ok_and(|it| it) => Ok(size),
                    _ => {
                        // A part that fails closes it, and its error stands for those that are left out.
                        let held = room.acquire_many(PART_SIZE as u32).await.ok()?;
                        let upload = store_part(store, catalog.id, key, name, chunk, held);
                        upload.await.inspect_err(|_| room.close())
                    }
                };
                Some(size.map(|size| (hash, size)))
            }
        });
        let uploads: Vec<_> = uploads.buffered(PARTS_AT_ONCE).filter_map(ready).collect().await;
        self.parts.extend(uploads.iter().flatten().cloned());
        uploads.into_iter().map(|upload| upload.map(|(hash, _)| hash)).collect()
    }

    /// Once the object that was tried is written, deletes the parts under its number that it does not list.
    pub fn remove_stray_parts(&mut self, catalog: &Catalog) {
        if !self.may_have_strays || self.object > catalog.last_object {
            return;
        }
        self.may_have_strays = false;
        let (generation, number) = (catalog.generation, self.object);
        let removal = async {
            let mut stray = self.store.part_hashes(generation, number).await?;
            if stray.is_empty() {
                return Ok(());
            }
            let name = generation.name(Kind::Log, number);
            let written = self.store.header::<Header>(&name, Some(catalog.id)).await?.header;
            stray.retain(|hash| !written.parts.contains(hash));
            self.store.bucket.delete(stray.iter().map(|hash| generation.part(number, hash))).await
        };
        // If this fails, they go when their object expires.
        drop(block_on(removal));
    }

    /// Stores the catalog, so that no reader needs the headers so far.
    pub fn store_catalog(&self, catalog: &mut Catalog) -> Result<()> {
        let name = catalog.generation.name(Kind::Catalog, catalog.last_object);
        let object =
            self.store.seal(catalog.id, catalog.keys.last(), &name, catalog, Body::default())?;
        block_on(self.store.create(&name, object))?;
        catalog.checkpoint = Some(catalog.last_object);
        (catalog.checkpoint_damage, catalog.is_checkpoint_due) = (None, false);
        Ok(())
    }
}

/// It covers the log's name, which is nowhere in the clear, so that it gives nothing away.
fn hash_of(log: Uuid, key: Option<&Key>, chunk: &[u8]) -> String {
    let mut hasher = Xxh3::new();
    hasher.update(log.as_bytes());
    hasher.update(&key.map(Key::id).unwrap_or_default());
    hasher.update(chunk);
    format!("{:032x}", hasher.digest128())
}

async fn pack(transactions: Bytes) -> Result<Body> {
    let failed = |error| Error::Unreachable(format!("cannot compress for the archive: {error}"));
    in_background(move || Body::of(&transactions).map_err(failed)).await
}

/// Returns its stored size.
async fn store_part(
    store: &Store,
    archive: Uuid,
    key: Option<&Key>,
    name: String,
    chunk: Bytes,
    mut held: SemaphorePermit<'_>,
) -> Result<u64> {
    let object = store.seal(archive, key, &name, &(), pack(chunk).await?)?;
    drop(held.split(PART_SIZE.saturating_sub(object.content_length())));
    let size = object.content_length() as u64;
    match store.create(&name, object).await {
        // An earlier try stored it, and the name says what it holds. But S3 gives the same answer
        // while such a try is under way, and that may yet fail.
        Err(Error::Taken) if store.bucket.has(&name).await? => Ok(size),
        stored => stored.map(|()| size),
    }
}
