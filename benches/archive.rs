//! The archive in a real MinIO on loopback, beside the hub's own ingest and mysqld's dump.
//!
//! `cargo bench --bench archive [-- TRANSACTIONS…]`; the default is 100,000 of sysbench's, then ten times that.
//! The large transaction is 1 GiB, or less under the default size.

// These are the relay benchmark's, which uses all of each.
#![allow(dead_code)]

#[path = "relay/backlog.rs"]
mod backlog;
#[path = "relay/binlog.rs"]
mod binlog;
#[path = "relay/load.rs"]
mod load;
#[path = "relay/machine.rs"]
mod machine;
#[path = "relay/reader.rs"]
mod reader;
#[path = "relay/wire.rs"]
mod wire;

use std::process::Command;
use std::time::Instant;

use backlog::Backlog;
use binrelay_protocol::gtid::GtidSet;
use binrelay_sandbox::{Hub, Minio, PASSWORD, REPL, free_port, run, scratch_dir, wait_until};
use machine::{peak_heap_during, timed};
use reader::Reader;
use serde_json::Value;

const BINRELAY: &str = env!("CARGO_BIN_EXE_binrelay");
const USUAL_SIZE: u64 = 100_000;
const RUNS: usize = 9;

struct Options;

impl Options {
    /// `keys` go in the channel's table.
    fn hub(&self, source_url: &str, keys: &str) -> Hub {
        let hub = Hub::builder(BINRELAY).config(config(source_url, keys)).durable();
        Minio::CREDENTIALS.into_iter().fold(hub, |hub, (name, value)| hub.env(name, value)).start()
    }
}

fn config(source_url: &str, keys: &str) -> String {
    format!(
        "[[user]]\nname = '{REPL}'\npassword = '{PASSWORD}'\n[[channel]]\nname = 'main'\nsource = '{source_url}'\n{keys}"
    )
}

/// An empty archive in a MinIO of its own.
struct Archive {
    table: String,
    _minio: Minio,
    _key_dir: tempfile::TempDir,
}

impl Archive {
    fn new() -> Self {
        let (minio, dir) = (Minio::durable(), scratch_dir());
        let key = dir.path().join("key");
        std::fs::write(&key, "5a".repeat(32)).expect("the key should be written");
        let (bucket, endpoint) = (Minio::BUCKET, minio.endpoint());
        let table = format!(
            "[channel.archive]\nurl = 's3://{bucket}/main'\nendpoint = '{endpoint}'\nkey_file = {key:?}"
        );
        Self { table, _minio: minio, _key_dir: dir }
    }

    /// A hub with an empty disk and no source, once it serves.
    fn restore(&self, gtids: &GtidSet) -> Hub {
        let hub = Options
            .hub(&format!("mysql://{REPL}:{PASSWORD}@127.0.0.1:{}", free_port()), &self.table);
        hub.wait_for(&gtids.to_string());
        hub
    }
}

fn main() {
    let mut sizes: Vec<u64> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    if sizes.is_empty() {
        sizes = vec![USUAL_SIZE, 10 * USUAL_SIZE];
    }
    println!(
        "Rates are MB/s of binlog. Each is the median of {RUNS} runs, or of a third as many above {USUAL_SIZE} transactions.\n"
    );
    println!(
        "| Binlog, MB | Ingest | Archiving what is on disk | Ratio | Both at once | Ratio | Size in the bucket | Empty disk to serving, s | Dump from the bucket | mysqld's dump | Ratio |"
    );
    println!("|---:|---:|---:|---:|---:|---:|---:|---:|---:|---:|---:|");
    for &transactions in &sizes {
        let backlog = Backlog::new(transactions);
        let runs = Vec::from_iter(
            (0..if transactions > USUAL_SIZE { RUNS / 3 } else { RUNS }).map(|_| measure(&backlog)),
        );
        let [ingest, alone, archiving, share, start, ours, theirs] = std::array::from_fn(|at| {
            let mut figures = Vec::from_iter(runs.iter().map(|run| run[at]));
            figures.sort_by(f64::total_cmp);
            figures[figures.len() / 2]
        });
        println!(
            "| {:.0} | {ingest:.0} | {alone:.0} | {:.2}x | {archiving:.0} | {:.2}x | {share:.2}x | {start:.2} | {ours:.0} | {theirs:.0} | {:.2}x |",
            backlog.bytes as f64 / 1e6,
            alone / ingest,
            archiving / ingest,
            ours / theirs,
        );
    }
    let bytes = (1 << 30) * sizes[0].min(USUAL_SIZE) / USUAL_SIZE;
    let [writing, reading] = heap(bytes);
    println!(
        "\nPeak heap with a {} MiB transaction: {writing:.0} MiB to archive it, {reading:.0} MiB to serve it from there.",
        bytes >> 20
    );
}

fn measure(backlog: &Backlog) -> [f64; 7] {
    let (archive, gtids) = (Archive::new(), backlog.gtids());
    machine::claim_memory(2 * backlog.bytes);
    let start = Instant::now();
    let mut hub = backlog.hub(&Options);
    let ingest = backlog.rate(start.elapsed().as_secs_f64());
    let alone = backlog.rate(timed(|| {
        hub.reload_and_wait(&config(
            &backlog.source.repl_url(),
            &archive.table.replace("/main'", "/alone'"),
        ));
        wait_until_archived(&hub, &gtids);
    }));
    drop(hub);

    machine::claim_memory(2 * backlog.bytes);
    let start = Instant::now();
    let hub = Options.hub(&backlog.source.repl_url(), &archive.table);
    wait_until_archived(&hub, &gtids);
    let archiving = backlog.rate(start.elapsed().as_secs_f64());
    let mut inspect = Command::new(BINRELAY);
    inspect.envs(Minio::CREDENTIALS).args(["inspect", "--json", "--config"]).arg(hub.config_path());
    let described: Value =
        serde_json::from_str(&run(&mut inspect)).expect("inspect should print JSON");
    let stored = described["channels"][0]["archive"]["stored_bytes"]
        .as_f64()
        .expect("it should have a size");
    drop(hub);

    machine::claim_memory(2 * backlog.bytes);
    let start = Instant::now();
    let hub = archive.restore(&gtids);
    let serving = start.elapsed().as_secs_f64();
    let [ours, theirs] = [hub.port(), backlog.source.port()].map(|port| {
        let mut reader = Reader::connect(port);
        backlog.rate(timed(|| {
            reader.request(&GtidSet::new());
            assert_eq!(reader.read_through(backlog.transactions), backlog.bytes);
        }))
    });
    [ingest, alone, archiving, stored / backlog.bytes as f64, serving, ours, theirs]
}

fn wait_until_archived(hub: &Hub, gtids: &GtidSet) {
    hub.wait_for(&gtids.to_string());
    let mut session = hub.session();
    wait_until("all is archived", || {
        let status = session.row("SHOW REPLICA LAG");
        assert_eq!(&status["Archive_Error"], "");
        status["Archived_Gtid_Set"].parse().is_ok_and(|archived| gtids.is_subset(&archived))
    });
}

/// The rows are random, so that they stay as large in the bucket.
fn heap(bytes: u64) -> [f64; 2] {
    let (archive, source, rows) =
        (Archive::new(), load::relaxed_server().start(), bytes.div_ceil(1024));
    source.exec("CREATE DATABASE big; CREATE TABLE big.t (b BLOB) ENGINE = BLACKHOLE");
    let hub = Options.hub(&source.repl_url(), &archive.table);
    let writing = peak_heap_during(hub.pid(), || {
        source.exec(&format!(
            "SET cte_max_recursion_depth = {rows};
             INSERT INTO big.t WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
             SELECT RANDOM_BYTES(1024) FROM n"
        ));
        wait_until_archived(&hub, &load::executed(&source));
    });
    drop(hub);
    let gtids = load::executed(&source);
    let hub = archive.restore(&gtids);
    let reading = peak_heap_during(hub.pid(), || {
        let mut reader = Reader::connect(hub.port());
        reader.request(&GtidSet::new());
        assert!(reader.read_through(gtids.count()) >= bytes);
    });
    [writing, reading]
}
