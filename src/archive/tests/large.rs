//! Bursts, and transactions that take several parts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::memory::InMemory;

use super::rig::Process;
use super::schedule::{read_after, receive};
use crate::archive::archiver::Urgency;
use crate::archive::bucket::block_on;
use crate::archive::store::{Generation, Kind};
use crate::disk::simulated::SimulatedDisk;
use crate::log::{Options, samples};

/// It has archived transaction 1, if it is the first to write.
fn hub(disk: &SimulatedDisk, bucket: &Arc<InMemory>) -> Process {
    let options = Options { segment_size: 1 << 30, ..samples::options() };
    let mut hub = Process::start(disk, options, bucket).unwrap();
    receive(&hub.log, 1).unwrap();
    hub.settle();
    hub
}

#[test]
fn a_statement_does_not_wait_for_the_end_of_a_burst() {
    let mut hub = hub(&SimulatedDisk::new(1), &Arc::default());
    let (log, mut numbers) = (hub.log.clone(), 2..);
    let mut load = move || samples::append(&log, numbers.next().unwrap(), 4 << 20).unwrap();
    load();
    let wanted = hub.log.executed();
    *hub.channel.while_writing.lock() = Some(Box::new(load));
    hub.archiver.round(Instant::now(), Urgency::Now).unwrap();
    assert!(!hub.archiver.has_backlog());
    assert_eq!(hub.stored_catalog().end(), wanted);
}

#[test]
fn parts_that_a_killed_hub_left_are_deleted_unless_their_object_lists_them() {
    let (disk, bucket, generation) = (SimulatedDisk::new(1), Arc::default(), Generation(1));
    let killed = hub(&disk, &bucket);
    let next = killed.stored_catalog().last_object + 1;
    // The second is what another hub might be sending just now.
    let [stray, later] = [next, next + 1].map(|number| generation.part(number, "0f"));
    for name in [&stray, &later] {
        block_on(killed.store.create(name, "part".into())).unwrap();
    }
    samples::append(&killed.log, 2, 9 << 20).unwrap();
    drop(killed);

    let hub = hub(&disk, &bucket);
    let has = |name| block_on(hub.store.bucket.has(name)).unwrap();
    assert_eq!((has(&stray), has(&later)), (false, true));
    assert_eq!(
        block_on(hub.store.numbers(generation, Kind::Parts, None)).unwrap(),
        [next, next + 1]
    );
    let mut restored = Process::fresh(&bucket, samples::options());
    restored.settle();
    assert_eq!(read_after(&restored.log, 0).unwrap().len(), 2);
}

#[test]
fn parts_that_take_turns_all_arrive_though_puts_fail() {
    let (bucket, mut rng) = (Arc::default(), fastrand::Rng::with_seed(1));
    let mut hub = hub(&SimulatedDisk::new(1), &bucket);
    // It does not compress, so not all of its parts may be held at once.
    let mut row = vec![0; 41 << 20];
    rng.fill(&mut row);
    let (transaction, mut appender) = (samples::transaction(2, row), hub.log.appender());
    samples::begin(&mut appender, &transaction).unwrap();
    appender.end();
    appender.flush().unwrap();
    hub.log.commit_soon(true).unwrap();
    drop(appender);

    *hub.store.bucket.faults.0.lock() = Some(rng);
    let rounds = (0..100).map(|_| hub.archiver.round(Instant::now(), Urgency::Now));
    assert!((1..100).contains(&rounds.take_while(Result::is_err).count()));
    let mut restored = Process::fresh(&bucket, samples::options());
    restored.settle();
    assert!(read_after(&restored.log, 1).unwrap()[0].0 == transaction);
}

#[test]
fn a_steady_load_gets_few_objects_and_the_end_of_a_burst_does_not_wait() {
    let mut hub = hub(&SimulatedDisk::new(1), &Arc::default());
    let (first, start) = (hub.stored_catalog().last_object, Instant::now());
    let mut numbers = 2..;
    let mut commit = |hub: &mut Process, size, at| {
        samples::append(&hub.log, numbers.next().unwrap(), size).unwrap();
        for _ in 0..2 {
            hub.archiver.round(start + Duration::from_millis(at), Urgency::Usual).unwrap();
        }
    };
    // 2 MiB a second, with a pause after each transaction.
    (1..=24).for_each(|count| commit(&mut hub, 256 << 10, count * 125));
    assert_eq!(hub.stored_catalog().last_object, first + 2);

    let (log, mut last) = (hub.log.clone(), Some(27));
    let straggler = move || last.take().map_or((), |it| samples::append(&log, it, 10).unwrap());
    *hub.channel.while_writing.lock() = Some(Box::new(straggler));
    commit(&mut hub, 7 << 20, 4000);
    assert_eq!(hub.stored_catalog().end().count(), 27);
}

#[test]
fn parts_are_sent_again_to_a_bucket_that_was_put_back() {
    let (bucket, generation) = (Arc::default(), Generation(1));
    let mut hub = hub(&SimulatedDisk::new(1), &bucket);
    let store = hub.store.clone();
    let names = || {
        let listed = block_on(store.bucket.list(&generation.root(), None)).unwrap();
        Vec::from_iter(listed.iter().map(|it| format!("{}/{}", generation.root(), it.name)))
    };
    let with_bytes = |name: String| (block_on(store.bucket.read(&name)).unwrap(), name);
    let earlier = Vec::from_iter(names().into_iter().map(with_bytes));
    samples::append(&hub.log, 2, 9 << 20).unwrap();
    hub.archiver.round(Instant::now(), Urgency::Last).unwrap();

    block_on(store.bucket.delete(names())).unwrap();
    for (bytes, name) in earlier {
        block_on(store.bucket.create(&name, bytes.into())).unwrap();
    }
    hub.archiver.round(Instant::now() + Duration::from_secs(60), Urgency::Now).unwrap();
    let mut restored = Process::fresh(&bucket, samples::options());
    restored.settle();
    assert_eq!(read_after(&restored.log, 0).unwrap().len(), 2);
}
