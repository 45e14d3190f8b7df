//! A target whose rows are not the source's, and merging.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Mysql, Session};

use crate::{catch_up, config, halt, hub_between, pipeline, rows, skip, unlogged};

#[test]
fn a_conflict_stops_at_its_transaction_until_it_is_mended_skipped_or_overwritten() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    source.exec(
        "CREATE DATABASE shop; USE shop;
         CREATE TABLE items (id INT PRIMARY KEY, n INT, edits INT DEFAULT 0);
         CREATE TABLE tags (name VARCHAR(9) PRIMARY KEY, item INT DEFAULT 1, note TEXT,
           FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE);
         CREATE TRIGGER counted BEFORE UPDATE ON items FOR EACH ROW SET NEW.edits = OLD.edits + 1;
         INSERT INTO items (id, n) VALUES (1, 0), (2, 0), (3, 0), (4, 0); INSERT INTO tags (name) VALUES ('kept')",
    );
    let mut hub = hub_between(&source, &target, "", "");
    catch_up(&hub, &source);

    // The missing row is in the middle of what would be one batch.
    hub.exec("STOP PIPELINE p");
    target.exec("DELETE FROM shop.items WHERE id = 2; INSERT INTO shop.items VALUES (6, 66, 0)");
    source.exec("UPDATE shop.items SET n = 1 WHERE id = 1");
    let before = source.gtid_executed();
    source.exec("UPDATE shop.items SET n = 2; UPDATE shop.items SET n = 3 WHERE id = 3");
    hub.wait_for(&source.gtid_executed());
    hub.exec("START PIPELINE p");
    let number: u64 = before.rsplit('-').next().unwrap().parse().unwrap();
    let gtid = format!("{}:{}", source.uuid(), number + 1);
    halt(&hub, &[&gtid, "shop.items", r#"update of {"id": 2}"#, "lacks that row"]);
    assert_eq!(&hub.row("SHOW PIPELINES")["Applied_Gtid_Set"], before);
    assert_eq!(rows(&target, "SELECT id, n FROM shop.items"), ["1 1", "3 0", "4 0", "6 66"]);
    target.exec("INSERT INTO shop.items (id) VALUES (2)");
    hub.exec("START PIPELINE p");
    catch_up(&hub, &source);

    source.exec(
        "INSERT INTO shop.items (id, n) VALUES (5, 5), (6, 6); DELETE FROM shop.items WHERE id = 4",
    );
    skip(&hub, &halt(&hub, &[r#"insert of {"id": 6}"#, "Duplicate entry"]));
    catch_up(&hub, &source);
    assert_eq!(rows(&target, "SELECT id, n FROM shop.items"), ["1 2", "2 2", "3 3", "6 66"]);

    // DDL that fails has not been done, however often it is tried.
    target.exec("CREATE TABLE shop.twice (n INT)");
    source.exec("CREATE TABLE shop.twice (id INT PRIMARY KEY); INSERT INTO shop.twice VALUES (1)");
    halt(&hub, &["CREATE TABLE shop.twice", "already exists"]);
    hub.exec("START PIPELINE p");
    halt(&hub, &["already exists"]);
    target.exec("DROP TABLE shop.twice; INSERT INTO shop.tags VALUES ('NEW', 2, 'theirs'), ('part', 2, 'theirs')");
    target.exec("DELETE FROM shop.items WHERE id = 3; INSERT INTO shop.items (id) VALUES (7)");
    unlogged(
        &source,
        "DELETE FROM shop.items WHERE id = 1; SET foreign_key_checks = 0; INSERT INTO shop.tags (name) VALUES ('kept')",
    );
    source.exec(
        "USE shop; INSERT INTO items (id, n) VALUES (1, 11); UPDATE items SET n = 50 WHERE id IN (5, 6);
         DELETE FROM items WHERE id = 3; UPDATE items SET id = 7 WHERE id = 5;
         INSERT INTO tags VALUES ('new', 1, 'ours');
         SET binlog_row_image = MINIMAL; INSERT INTO tags (name) VALUES ('part')",
    );
    hub.reload(&config(&source, &pipeline(&target.admin_url(), "", "on_conflict = 'overwrite'")));
    crate::status_when(&hub, "it is reloaded", |status| &status["State"] == "running");
    assert_eq!(catch_up(&hub, &source).number("Conflicts"), 6);
    target.assert_same_data(&source);

    target.exec("DELETE FROM shop.items WHERE id = 6");
    source.exec("SET binlog_row_image = MINIMAL; UPDATE shop.items SET n = 0 WHERE id = 6");
    halt(&hub, &[r#"{"id": 6}"#, "binlog_row_image = FULL"]);
}

/// One statement on few keys, which may well fail.
fn write_at_random(session: &mut Session, random: &mut fastrand::Rng) {
    let table =
        *random.choice(&["numbered", "named", "ranked", "parent", "child", "heap"]).unwrap();
    let mut key = || match table {
        "named" => format!("'{}'", random.choice(["a", "A", "á", "b", "b ", "c"]).unwrap()),
        _ => random.u8(..6).to_string(),
    };
    let (key, other, n) = (key(), key(), random.u8(..6));
    let refused = session.try_exec(&match random.u8(..9) {
        0 | 1 => format!("INSERT INTO {table} VALUES ({key}, {n})"),
        2 => format!("REPLACE INTO {table} VALUES ({key}, {n})"),
        3 | 4 => format!("UPDATE {table} SET n = {n} WHERE id = {key}"),
        5 => format!("UPDATE {table} SET id = {other} WHERE id = {key}"),
        6 => format!("DELETE FROM {table} WHERE id = {key} LIMIT 1"),
        7 => format!(
            "SET binlog_row_image = {}",
            random.choice(["FULL", "FULL", "MINIMAL"]).unwrap()
        ),
        _ => "COMMIT".into(),
    });
    assert!(refused.err().is_none_or(|error| [1062, 1451, 1452].contains(&error.code)));
}

#[test]
fn merged_batches_equal_random_changes_applied_in_order() {
    let [source, target] = Mysql::start_all([V8_4, V8_4]);
    source.exec(
        "CREATE DATABASE dice COLLATE utf8mb4_general_ci; USE dice;
         CREATE TABLE numbered (id INT PRIMARY KEY, n INT);
         CREATE TABLE named (id VARCHAR(3) PRIMARY KEY, n INT);
         CREATE TABLE ranked (id INT PRIMARY KEY, n INT UNIQUE);
         CREATE TABLE parent (id INT PRIMARY KEY, n INT);
         CREATE TABLE child (id INT PRIMARY KEY, n INT,
           FOREIGN KEY (n) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE heap (id INT, n INT)",
    );
    let mut hub = hub_between(&source, &target, "", "");
    let mut session = source.session();
    session.exec("USE dice; SET autocommit = 0");

    for seed in 0..16 {
        catch_up(&hub, &source);
        hub.exec("STOP PIPELINE p");
        let mut random = fastrand::Rng::with_seed(seed);
        (0..400).for_each(|_| write_at_random(&mut session, &mut random));
        session.exec("COMMIT");
        if seed == 8 {
            let output = pipeline(&target.admin_url(), "", "on_conflict = 'overwrite'");
            hub.set_config(&config(&source, &output));
            hub.restart();
        }
        hub.wait_for(&source.gtid_executed());
        let sequence = || target.row("SELECT sequence FROM binrelay.checkpoint").number("sequence");
        let before = sequence();
        hub.exec("START PIPELINE p");

        assert_eq!(catch_up(&hub, &source).number("Conflicts"), 0, "seed {seed}");
        assert_eq!(target.dump().differences(&source.dump()), "", "seed {seed}");
        assert!(sequence() - before < 10, "seed {seed} was not applied in batches");
    }
}
