//! Whatever happens meanwhile, the stream adds up to the source's tables.

use binrelay_sandbox::Version::V8_4;
use fastrand::Rng;

use super::{Fold, shop};
use crate::fetch;

const TABLES: &str = "USE shop; CREATE DATABASE shop2; CREATE TABLE a_keyless (id INT, v INT);
     CREATE TABLE a_one (id INT PRIMARY KEY, v INT); CREATE TABLE b_two LIKE a_one;
     CREATE TABLE shop2.outside LIKE a_one; CREATE TABLE b_loose LIKE a_one;
     CREATE TABLE a_parts (id INT PRIMARY KEY, v INT) PARTITION BY HASH (id) PARTITIONS 1;
     CREATE TABLE b_plain (id INT PRIMARY KEY, v INT) ENGINE = MyISAM";
const WRITTEN: [&str; 7] =
    ["a_keyless", "a_one", "b_two", "shop2.outside", "b_loose", "a_parts", "b_plain"];

fn write(random: &mut Rng) -> String {
    let (table, id, v) =
        (WRITTEN[random.usize(..WRITTEN.len())], random.u32(..60), random.u32(..9));
    let insert = format!("REPLACE INTO {table} (id, v) VALUES ({id}, {v}), ({id} + 1, {v})");
    match random.u8(..9) {
        0 => format!("DELETE FROM {table} WHERE id = {id}"),
        1 => format!("UPDATE {table} SET v = v + 1 WHERE id < {id}"),
        2 => format!("UPDATE IGNORE {table} SET id = {id} WHERE v = {v} LIMIT 1"),
        3 if table != "b_plain" => {
            format!("XA START 'x'; {insert}; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'")
        }
        _ => insert,
    }
}

fn ddl(random: &mut Rng, number: u64) -> String {
    let (table, other) = (["a_one", "b_two"][random.usize(..2)], ["a_one", "shop2.outside"]);
    match random.u8(..8) {
        0 => format!("TRUNCATE {}", WRITTEN[random.usize(..WRITTEN.len())]),
        1 => format!("ALTER TABLE {table} ADD c{number} INT DEFAULT {number}"),
        2 => {
            format!("ALTER TABLE a_keyless ADD c{number} INT; ALTER TABLE a_keyless DROP c{number}")
        }
        3 => format!("ALTER TABLE {table} FORCE"),
        4 => "ALTER TABLE a_parts EXCHANGE PARTITION p0 WITH TABLE b_loose".into(),
        5 => "DROP TABLE a_one; CREATE TABLE a_one LIKE b_loose".into(),
        _ => {
            let other = other[random.usize(..2)];
            format!("RENAME TABLE b_two TO a_swap, {other} TO b_two, a_swap TO {other}")
        }
    }
}

#[test]
fn the_stream_adds_up_to_the_tables_under_writes_ddl_edits_and_kills() {
    let seed = std::env::var("BINRELAY_SEED").map_or(18, |seed| seed.parse().unwrap());
    let (mut random, (source, mut hub)) = (Rng::with_seed(seed), shop(V8_4));
    source.exec(TABLES);
    let mut writes = random.fork();
    let load = source.load_with(move |number| {
        let sql = if number % 40 == 39 { ddl(&mut writes, number) } else { write(&mut writes) };
        format!("USE shop; {sql}")
    });
    load.wait_for_more(300);

    let (mut session, mut prefix) = (hub.session(), "a_");
    session.exec("CREATE SUBSCRIPTION s TABLES 'shop.a_*' FROM SNAPSHOT");
    let (mut acked, mut fetched, mut rows) = (Fold::default(), Fold::default(), 0);
    for _ in 0..250 {
        let batch = fetch(&mut session, &format!("FETCH {} FROM s WAIT 600", random.u32(1..120)));
        batch.changes.iter().for_each(|change| fetched.apply(change));
        rows += batch.changes.iter().filter(|change| change.op == "r").count();
        match random.u8(..25) {
            0 => {
                hub.kill();
                hub.restart();
                (session, fetched) = (hub.session(), acked.clone());
            }
            1 | 2 => {
                session.exec("ROLLBACK SUBSCRIPTION s");
                fetched = acked.clone();
            }
            3 => {
                prefix = ["a_", "b_", ""][random.usize(..3)];
                hub.exec(&format!("ALTER SUBSCRIPTION s TABLES 'shop.a_one', 'shop.{prefix}*'"));
            }
            4..10 => {}
            _ => {
                session.exec(&format!("ACK s BATCH {}", batch.number));
                acked = fetched.clone();
            }
        }
    }
    load.stop();
    hub.wait_for(&source.gtid_executed());
    fetched.drain(&mut session, "s");
    fetched.assert_has(&source, |table| table == "a_one" || table.starts_with(prefix));
    assert!(rows > 200, "only {rows} rows came from snapshots");
}
