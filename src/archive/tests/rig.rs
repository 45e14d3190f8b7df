//! A hub's log and archiver, on a simulated disk and a bucket in memory.

use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use object_store::memory::InMemory;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::archive::archiver::{Archiver, Urgency};
use crate::archive::bucket::{Bucket, block_on};
use crate::archive::catalog::{Catalog, ChannelState};
use crate::archive::channel::{Change, Channel};
use crate::archive::store::{Generation, Store};
use crate::archive::worker::Worker;
use crate::config::{self, ArchiveKey};
use crate::disk::simulated::SimulatedDisk;
use crate::log::{self, Log, Options, Position, samples};
use crate::schema::history::{Facts, Run};

/// Fails some puts, before or after they take effect.
#[derive(Default)]
pub(in crate::archive) struct PutFaults(pub Mutex<Option<Rng>>);

impl PutFaults {
    pub async fn apply<T>(
        &self,
        put: impl Future<Output = object_store::Result<T>>,
    ) -> object_store::Result<T> {
        let roll = self.0.lock().as_mut().map(|rng| rng.u8(..8));
        let lost =
            || object_store::Error::Generic { store: "test", source: "the link broke".into() };
        match roll {
            Some(0) => Err(lost()),
            Some(1) => put.await.and_then(|_| Err(lost())),
            _ => put.await,
        }
    }
}

/// One life of a hub's process.
pub(super) struct Process {
    pub log: Arc<Log>,
    pub archiver: Archiver,
    pub store: Arc<Store>,
    pub worker: Arc<Worker>,
    pub channel: Arc<Bare>,
}

impl Process {
    pub fn start(
        disk: &SimulatedDisk,
        options: Options,
        bucket: &Arc<InMemory>,
    ) -> log::Result<Self> {
        let log = samples::open(disk, options)?;
        // No cache, so no thread fetches ahead and outlives its process.
        let settings = config::Archive {
            keys: vec![ArchiveKey([7; 32])],
            cache_size: 0,
            ..config::Archive::at("s3://memory/main".parse().unwrap())
        };
        let store = Arc::new(Store::new(Bucket::with_store(settings, bucket.clone())));
        let worker = Worker::new(&log, store.clone());
        let channel = Arc::new(Bare::default());
        let archiver = Archiver::new(log.clone(), channel.clone(), store.clone());
        Ok(Self { log, archiver, store, worker, channel })
    }

    /// A hub on a disk of its own, whose segments hold a few transactions each.
    pub fn fresh(bucket: &Arc<InMemory>, options: Options) -> Self {
        let options = Options { first_segment: 200_000, segment_size: 1000, ..options };
        Self::start(&SimulatedDisk::new(1), options, bucket).unwrap()
    }

    /// Has it archive all that it has, or start from the bucket.
    pub fn settle(&mut self) {
        for _ in 0..3 {
            self.archiver.round(Instant::now(), Urgency::Now).unwrap();
        }
    }

    /// As a reader of the bucket finds it.
    pub fn stored_catalog(&self) -> Catalog {
        block_on(self.store.load(Generation(1))).unwrap().unwrap()
    }
}

/// A channel with no source and no schema history.
#[derive(Default)]
pub(super) struct Bare {
    /// Runs once for each object, between reading its transactions and storing them.
    pub while_writing: Mutex<Option<Box<dyn FnMut() + Send>>>,
}

impl Channel for Bare {
    fn state(&self) -> ChannelState {
        ChannelState { record: json!({}), selection: json!({}) }
    }

    fn start_with(&self, _: &Value, start: Change<'_>) -> log::Result<bool> {
        start().map(|()| true)
    }

    fn has_new_facts(&self, _: Option<&Facts>, _: Position) -> bool {
        false
    }

    fn take_facts(&self, _: Position, _: Position, _: bool) -> Option<Facts> {
        self.while_writing.lock().iter_mut().for_each(|hook| hook());
        None
    }

    fn replace_past(&self, _: &[Run<'_>], _: Option<u32>, replace: Change<'_>) -> log::Result<()> {
        replace()
    }

    fn run_aside(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}
