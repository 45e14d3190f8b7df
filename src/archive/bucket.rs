//! The object store, as the few requests that an archive makes.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    GetOptions, GetResult, GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
    PutPayload,
};
use tokio::runtime::{self, Runtime};

use super::timeout::{PutTimeout, TIMEOUT};
use super::{Error, Result, connect};
use crate::config;

/// They compress and encrypt, do the reverse, and serve a folder.
const BLOCKING_THREADS: usize = 4;

/// Runs `work` on the runtime that all archives share.
pub(super) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        let mut builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(2).max_blocking_threads(BLOCKING_THREADS);
        builder.thread_name("bucket").enable_all().build()
    });
    match &*RUNTIME {
        Ok(runtime) => runtime.block_on(work),
        Err(error) => Err(Error::Unreachable(format!("cannot start threads: {error}"))),
    }
}

/// Runs `work` where it holds up no request.
pub(super) async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::Unreachable(error.to_string()))?
}

/// Names are relative to the archive's prefix.
pub(super) struct Bucket {
    pub settings: config::Archive,
    /// Made at first use, so that credentials which come later are found.
    store: OnceLock<Arc<dyn ObjectStore>>,
    put_timeout: PutTimeout,
    #[cfg(test)]
    pub faults: super::tests::PutFaults,
}

pub(super) struct Listed {
    pub name: String,
    /// In Unix microseconds.
    pub modified: u64,
}

/// An answer whose bytes are still to come.
pub(super) struct Download {
    /// Of the whole object.
    pub size: u64,
    result: GetResult,
}

impl Bucket {
    pub fn new(settings: config::Archive) -> Self {
        Self {
            settings,
            store: OnceLock::new(),
            put_timeout: PutTimeout::new(),
            #[cfg(test)]
            faults: Default::default(),
        }
    }

    #[cfg(test)]
    pub fn with_store(settings: config::Archive, store: Arc<dyn ObjectStore>) -> Self {
        Self { store: store.into(), ..Self::new(settings) }
    }

    fn store(&self) -> Result<&Arc<dyn ObjectStore>> {
        match self.store.get() {
            Some(store) => Ok(store),
            None => connect::open(&self.settings).map(|store| self.store.get_or_init(|| store)),
        }
    }

    fn path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.settings.url.prefix)).map_err(|error| {
            Error::Refused(format!("{}: {error}; choose another", self.settings.url))
        })
    }

    pub fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.settings.url.to_string().trim_end_matches('/'))
    }

    async fn request<T>(
        &self,
        action: &str,
        name: &str,
        timeout: Duration,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        use object_store::Error::*;
        let failed = |cause: &str| format!("cannot {action} {}: {cause}", self.url_of(name));
        let answer = tokio::time::timeout(timeout, request).await.map_err(|_| {
            Error::Unreachable(failed(&format!(
                "no answer in {} s; check the network",
                timeout.as_secs()
            )))
        })?;
        answer.map_err(|error| {
            let cause = describe(&error);
            match error {
                _ if cause.contains("NoSuchBucket") || cause.contains("ContainerNotFound") => {
                    Error::Unreachable(failed("there is no such bucket; create it, or correct `url`"))
                }
                NotFound { .. } if action == "read" => Error::Missing(self.url_of(name)),
                AlreadyExists { .. } => Error::Taken,
                _ if matches!(error, PermissionDenied { .. } | Unauthenticated { .. }) || cause.contains("403 Forbidden") => {
                    Error::Unreachable(failed(&format!(
                        "access is denied; check the credentials, and allow them to list, read, write and delete there ({cause})"
                    )))
                }
                _ => Error::Unreachable(failed(&cause)),
            }
        })
    }

    /// Fails with [`Error::Taken`] if there is such an object.
    pub async fn create(&self, name: &str, bytes: PutPayload) -> Result<()> {
        let size = bytes.content_length() as u64;
        let timeout = self.put_timeout.for_size(size);
        let (store, path) = (self.store()?, self.path(name)?);
        let put = store.put_opts(&path, bytes, PutMode::Create.into());
        #[cfg(test)]
        let put = self.faults.apply(put);
        let started = Instant::now();
        let stored = self.request("write", name, timeout, put).await;
        match started.elapsed() {
            took if stored.is_ok() => self.put_timeout.note_stored(size, took),
            took if took >= timeout => self.put_timeout.note_expired(size, timeout),
            _ => {}
        }
        stored.map(drop)
    }

    /// All of an object, or no more than its first `len` bytes.
    pub async fn open(&self, name: &str, len: Option<u64>) -> Result<Download> {
        let (store, path) = (self.store()?, self.path(name)?);
        let options = GetOptions { range: len.map(|len| (0..len).into()), ..GetOptions::default() };
        let result = match self.request("read", name, TIMEOUT, store.get_opts(&path, options)).await
        {
            // An empty object has no range.
            Err(Error::Unreachable(cause))
                if len.is_some() && cause.to_lowercase().contains("range") =>
            {
                self.request("read", name, TIMEOUT, store.get(&path)).await?
            }
            result => result?,
        };
        Ok(Download { size: result.meta.size, result })
    }

    pub async fn receive(&self, name: &str, download: Download) -> Result<Vec<u8>> {
        // As a stream, a file comes 8 KiB at a time, each from another thread.
        if matches!(download.result.payload, GetResultPayload::File(..)) {
            return Ok(self.request("read", name, TIMEOUT, download.result.bytes()).await?.into());
        }
        let range = &download.result.range;
        let mut bytes = Vec::with_capacity((range.end - range.start).min(64 << 20) as usize);
        let mut stream = download.result.into_stream();
        while let Some(piece) = self.request("read", name, TIMEOUT, stream.try_next()).await? {
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }

    pub async fn read(&self, name: &str) -> Result<Vec<u8>> {
        self.receive(name, self.open(name, None).await?).await
    }

    pub async fn has(&self, name: &str) -> Result<bool> {
        match self.request("read", name, TIMEOUT, self.store()?.head(&self.path(name)?)).await {
            Err(Error::Missing(_)) => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// The objects in `folder` whose names come after `after`, in order, by their names in it.
    pub async fn list(&self, folder: &str, after: Option<&str>) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        self.visit(folder, after, |object| listed.push(object)).await?;
        listed.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(listed)
    }

    /// As [`Self::list`], in no order and without keeping them.
    pub async fn visit(
        &self,
        folder: &str,
        after: Option<&str>,
        mut visit: impl FnMut(Listed),
    ) -> Result<()> {
        let (store, path) = (self.store()?, self.path(folder)?);
        let mut objects = match after {
            Some(after) => {
                store.list_with_offset(Some(&path), &self.path(&format!("{folder}/{after}"))?)
            }
            None => store.list(Some(&path)),
        };
        while let Some(ObjectMeta { location, last_modified, .. }) =
            self.request("list", folder, TIMEOUT, objects.try_next()).await?
        {
            let name = location.as_ref().get(path.as_ref().len() + 1..).unwrap_or_default().into();
            visit(Listed { name, modified: last_modified.timestamp_micros().max(0) as u64 });
        }
        Ok(())
    }

    /// The folders right under the prefix.
    pub async fn folders(&self) -> Result<Vec<String>> {
        let (store, path) = (self.store()?, self.path("")?);
        let listed =
            self.request("list", "", TIMEOUT, store.list_with_delimiter(Some(&path))).await?;
        Ok(listed.common_prefixes.iter().filter_map(|path| Some(path.filename()?.into())).collect())
    }

    /// One that is not there counts as deleted.
    pub async fn delete(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let paths = names.into_iter().map(|name| self.path(&name)).collect::<Result<Vec<_>>>()?;
        let deleted =
            self.store()?.delete_stream(futures_util::stream::iter(paths).map(Ok).boxed());
        let mut deleted = deleted.map(|deleted| match deleted {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted.map(drop),
        });
        while self.request("delete from", "", 3 * TIMEOUT, deleted.try_next()).await?.is_some() {}
        Ok(())
    }
}

/// The error and its root cause on one line, without any URL's query, which may hold a signature.
fn describe(error: &object_store::Error) -> String {
    let causes =
        std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let (mut text, root) =
        (error.to_string(), causes.last().map(ToString::to_string).unwrap_or_default());
    if !text.contains(&root) {
        text = format!("{text}: {root}");
    }
    let words = text.split_whitespace().map(|word| match word.split_once('?') {
        Some((url, _)) if url.contains("://") => url,
        _ => word,
    });
    format!("{:.500}", Vec::from_iter(words).join(" "))
}
