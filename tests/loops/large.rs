//! A transaction far larger than the memory that filtering it may take.

use binrelay_sandbox::{Mysql, PASSWORD, Version::V8_4, wait_until};

use crate::support::*;

/// Of each transaction. Half of it is excluded.
const MEBIBYTES: usize = 192;
const MEMORY_LIMIT_KIB: u64 = 32 << 10;

/// Without the pages of mapped segments, which the kernel takes back at will.
fn own_memory_kib(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn a_large_transaction_is_rewritten_in_little_memory_whether_compressed_or_not() {
    let [source, replica] =
        Mysql::start_all([Mysql::builder(V8_4), Mysql::builder(V8_4).without_binlog()]);
    let hub = hub(&filtering(&source.repl_url(), "exclude_tables = ['big.hidden']")).start();
    // An update logs the row twice, so each of these logs a mebibyte and stores next to nothing.
    source.exec(
        "CREATE DATABASE big; USE big;
         CREATE TABLE shown (id INT PRIMARY KEY, n INT, filler LONGBLOB); CREATE TABLE hidden LIKE shown;
         INSERT INTO shown VALUES (1, 0, REPEAT('x', 1 << 19)); INSERT INTO hidden TABLE shown",
    );
    let updates =
        "UPDATE big.shown SET n = n + 1; UPDATE big.hidden SET n = n + 1;".repeat(MEBIBYTES / 2);
    for compression in ["OFF", "ON"] {
        source.exec(&format!(
            "SET binlog_transaction_compression = {compression}; BEGIN; {updates} COMMIT"
        ));
    }
    let gtids = source.gtid_executed();
    hub.wait_for(&gtids);

    replica.replicate_from(hub.port(), "filtered", PASSWORD, SHORT_HEARTBEAT);
    let (mut session, mut peak) = (replica.session(), 0);
    wait_until("the replica has received both", || {
        peak = peak.max(own_memory_kib(hub.pid()));
        session.row("SHOW REPLICA STATUS")["Retrieved_Gtid_Set"] == *gtids
    });
    println!("the hub's own memory peaked at {peak} KiB");
    assert!(peak < MEMORY_LIMIT_KIB, "the hub took {peak} KiB");
    replica.wait_for(&gtids);
    assert_eq!(replica.value("SELECT n FROM big.shown"), MEBIBYTES.to_string());
    assert_eq!(reader(&hub, "filtered").number("Filtered_Rewritten"), 2);
}
