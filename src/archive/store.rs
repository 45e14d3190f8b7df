//! An archive's objects by name, sealed on the way in and checked on the way out.
//!
//! ```text
//! generation-000001/catalog/000000000400       what the objects up to that one add up to
//!                   end/000000000401           says that this is the newest
//!                   log/000000000401           a header, and transactions
//!                   parts/000000000401-HASH    the transactions before those, if there are many
//! ```

use std::sync::atomic::{AtomicU64, Ordering};

use object_store::PutPayload;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::bucket::Bucket;
use super::pack::Body;
use super::seal::{self, Key, NO_KEY, Prefix, Section, Unsound};
use super::{Error, Result};
use crate::config::ArchiveKey;

const GENERATION: &str = "generation-";
/// Nearly every header ends within so many bytes.
const HEADER_GUESS: u64 = 16 << 10;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Catalog,
    End,
    Log,
    Parts,
}

/// One log's history under the prefix. `RESET REPLICA ALL` begins the next.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Generation(pub u32);

impl Generation {
    pub fn root(self) -> String {
        format!("{GENERATION}{:06}", self.0)
    }

    pub fn folder(self, kind: Kind) -> String {
        let kind = match kind {
            Kind::Catalog => "catalog",
            Kind::End => "end",
            Kind::Log => "log",
            Kind::Parts => "parts",
        };
        format!("{}/{kind}", self.root())
    }

    pub fn name(self, kind: Kind, number: u64) -> String {
        format!("{}/{number:012}", self.folder(kind))
    }

    pub fn part(self, number: u64, hash: &str) -> String {
        format!("{}-{hash}", self.name(Kind::Parts, number))
    }
}

/// The number that a name in a generation's folder begins with.
pub(super) fn number_of(name: &str) -> Option<u64> {
    let digits = name.split('-').next()?;
    digits.parse().ok().filter(|_| digits.len() == 12)
}

pub(super) struct Store {
    pub bucket: Bucket,
    user_keys: RwLock<Vec<ArchiveKey>>,
    /// Those that the archive has used before, as its catalog gives them.
    earlier_keys: RwLock<Vec<Key>>,
    pub uploaded: AtomicU64,
    pub downloaded: AtomicU64,
}

/// An object whose header has been checked.
pub(super) struct Opened<T> {
    pub header: T,
    pub archive: Uuid,
    pub key: Option<Key>,
    pub size: u64,
}

impl Store {
    pub fn new(bucket: Bucket) -> Self {
        let (earlier_keys, uploaded, downloaded) = Default::default();
        Self {
            user_keys: bucket.settings.keys.clone().into(),
            bucket,
            earlier_keys,
            uploaded,
            downloaded,
        }
    }

    pub fn set_keys(&self, keys: Vec<ArchiveKey>) {
        *self.user_keys.write() = keys;
    }

    pub fn learn_keys(&self, keys: &[Key]) {
        *self.earlier_keys.write() = keys.into();
    }

    /// What `key_file` is for that archive.
    pub fn configured_key(&self, archive: Uuid) -> Option<Key> {
        self.user_keys.read().first().map(|key| Key::of(key, archive))
    }

    fn key_for(&self, name: &str, prefix: &Prefix) -> Result<Option<Key>> {
        let (user_keys, url) = (self.user_keys.read(), self.bucket.url_of(name));
        let problem = match (prefix.key == NO_KEY, user_keys.is_empty()) {
            (true, true) => return Ok(None),
            (true, false) => {
                "is not encrypted, though a key was given; give none (encrypt = false), or use another prefix"
            }
            (false, true) => "is encrypted, and no key was given; name its key file",
            (false, false) => {
                let own = user_keys.iter().map(|key| Key::of(key, prefix.archive));
                let mut keys = own.chain(self.earlier_keys.read().clone());
                if let Some(key) = keys.find(|key| key.id() == prefix.key) {
                    return Ok(Some(key));
                }
                "was encrypted with another key, so this is the wrong key; name the archive's own key file, or \
                 to change the key, list that file in `old_key_files`"
            }
        };
        Err(Error::WrongKey(format!("{url} {problem}")))
    }

    fn unsound(&self, name: &str, unsound: Unsound) -> Error {
        let url = self.bucket.url_of(name);
        match unsound {
            Unsound::Damaged(problem) => Error::Damaged { url, problem },
            Unsound::NewerFormat(format) => Error::Refused(format!(
                "{url} has format {format}, from a newer binrelay; run the newer one"
            )),
        }
    }

    pub fn damaged(&self, name: &str, problem: &'static str) -> Error {
        self.unsound(name, Unsound::Damaged(problem))
    }

    /// Oldest first.
    pub async fn generations(&self) -> Result<Vec<Generation>> {
        let folders = self.bucket.folders().await?;
        let mut numbers = Vec::from_iter(
            folders.iter().filter_map(|it| it.strip_prefix(GENERATION)?.parse().ok()),
        );
        numbers.sort_unstable();
        Ok(numbers.into_iter().map(Generation).collect())
    }

    /// The numbers of the objects of one kind after `after`, in order.
    pub async fn numbers(
        &self,
        generation: Generation,
        kind: Kind,
        after: Option<u64>,
    ) -> Result<Vec<u64>> {
        let (mut numbers, name) = (Vec::new(), after.map(|after| format!("{after:012}")));
        let folder = generation.folder(kind);
        self.bucket
            .visit(&folder, name.as_deref(), |object| numbers.extend(number_of(&object.name)))
            .await?;
        // Not every server can begin a listing in the middle.
        numbers.retain(|&number| Some(number) > after);
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// The hashes of all parts that are stored under an object's number.
    pub async fn part_hashes(&self, generation: Generation, number: u64) -> Result<Vec<String>> {
        let start = format!("{number:012}-");
        let listed = self.bucket.list(&generation.folder(Kind::Parts), Some(&start)).await?;
        Ok(listed.iter().filter_map(|part| Some(part.name.strip_prefix(&start)?.into())).collect())
    }

    pub fn seal(
        &self,
        archive: Uuid,
        key: Option<&Key>,
        name: &str,
        header: &impl serde::Serialize,
        body: Body,
    ) -> Result<PutPayload> {
        let sealed = serde_json::to_vec(header)
            .map_err(Into::into)
            .and_then(|header| seal::seal(archive, key, name, &header, body));
        sealed.map_err(|error| {
            Error::Unreachable(format!("cannot make {}: {error}", self.bucket.url_of(name)))
        })
    }

    pub async fn create(&self, name: &str, object: PutPayload) -> Result<()> {
        let len = object.content_length() as u64;
        self.bucket.create(name, object).await?;
        self.uploaded.fetch_add(len, Ordering::Relaxed);
        Ok(())
    }

    /// Reads no more of the object than it must. `archive` is the one that it has to belong to.
    pub async fn header<T: DeserializeOwned>(
        &self,
        name: &str,
        archive: Option<Uuid>,
    ) -> Result<Opened<T>> {
        match self.read_header(name, archive).await {
            // It may have been damaged on the way.
            Err(Error::Damaged { .. }) => self.read_header(name, archive).await,
            header => header,
        }
    }

    async fn read_header<T: DeserializeOwned>(
        &self,
        name: &str,
        archive: Option<Uuid>,
    ) -> Result<Opened<T>> {
        let download = self.bucket.open(name, Some(HEADER_GUESS)).await?;
        let size = download.size;
        let mut start = self.bucket.receive(name, download).await?;
        let prefix = Prefix::parse(&start, size).map_err(|unsound| self.unsound(name, unsound))?;
        let end = prefix.range(Section::Header).end;
        if start.len() < end {
            start =
                self.bucket.receive(name, self.bucket.open(name, Some(end as u64)).await?).await?;
        }
        self.open_header(name, archive, &mut start, size).map(|(opened, _)| opened)
    }

    /// Returns the header of a whole object, and puts the rest in `body`.
    pub fn open<T: DeserializeOwned>(
        &self,
        name: &str,
        archive: Option<Uuid>,
        mut object: Vec<u8>,
        body: &mut Vec<u8>,
    ) -> Result<Opened<T>> {
        let size = object.len() as u64;
        let (opened, prefix) = self.open_header::<T>(name, archive, &mut object, size)?;
        prefix
            .open(opened.key.as_ref(), name, Section::Body, &mut object, body)
            .map_err(|unsound| self.unsound(name, unsound))?;
        Ok(opened)
    }

    fn open_header<T: DeserializeOwned>(
        &self,
        name: &str,
        archive: Option<Uuid>,
        start: &mut [u8],
        size: u64,
    ) -> Result<(Opened<T>, Prefix)> {
        self.downloaded.fetch_add(start.len() as u64, Ordering::Relaxed);
        let prefix = Prefix::parse(start, size).map_err(|unsound| self.unsound(name, unsound))?;
        if archive.is_some_and(|archive| archive != prefix.archive) {
            return Err(Error::Foreign(self.bucket.url_of(name)));
        }
        let key = self.key_for(name, &prefix)?;
        let mut json = Vec::new();
        prefix
            .open(key.as_ref(), name, Section::Header, start, &mut json)
            .map_err(|unsound| self.unsound(name, unsound))?;
        let header = serde_json::from_slice(&json)
            .map_err(|_| self.damaged(name, "its header is unreadable"))?;
        Ok((Opened { header, archive: prefix.archive, key, size }, prefix))
    }
}
