//! Archiving to MinIO through faults, and then losing both the hub's disk and the source.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Minio, Mysql, PASSWORD, Proxy, REPL, run, wait_until};
use serde_json::json;

use crate::common::{self, assert_replicated};
use crate::*;

#[test]
fn the_log_outlives_faults_its_disk_and_its_source() {
    let [mut source, replica, target, backup] = Mysql::start_all([V8_4; 4]);
    let mut minio = Minio::start();
    let proxy = Proxy::to(minio.port());
    let archive = Archive::in_minio(proxy.port());
    // Only the schema history can name this table's columns: the log has no CREATE for it.
    let old_table = "SET sql_log_bin = 0; CREATE DATABASE old; CREATE TABLE old.t (id INT PRIMARY KEY, name TEXT)";
    [&source, &replica, &target, &backup].iter().for_each(|server| server.exec(old_table));
    source.exec(&format!("SET sql_log_bin = 0; GRANT REFERENCES ON *.* TO {REPL}"));
    create_table(&source);
    // As if a backup of this moment were restored.
    create_table(&backup);
    backup.exec(&format!(
        "RESET BINARY LOGS AND GTIDS; SET GLOBAL gtid_purged = '{}'",
        source.gtid_executed()
    ));
    let mut hub = archive.hub(&source.repl_url(), BRIEF);
    source.exec("INSERT INTO old.t VALUES (1, 'first')");
    hub.wait_for(&source.gtid_executed());
    assert_eq!(rows(&hub, "old.t").len(), 1);
    let (early_time, early_set) = (source.value("SELECT UTC_TIMESTAMP(6)"), source.gtid_executed());
    source.exec(
        "ALTER TABLE old.t RENAME COLUMN name TO title; INSERT INTO old.t VALUES (2, 'second')",
    );

    faults_never_hold_up_relaying(&source, &mut hub, &mut minio, &proxy);
    insert(&source, 3);
    wait_until_archived(&hub, &source);
    wait_until_purged(&hub);
    let (executed, originals) = (source.gtid_executed(), copy_files(source.port()));
    assert_serves_all(&hub, &executed);
    let described = archive.checked();
    assert_eq!(described["gtid_executed"], executed);

    drop(hub);
    source.kill();
    let downloaded = proxy.bytes_to_client();
    let pipeline = format!(
        "[[pipeline]]\nname = 'p'\nstart = 'earliest'\n[pipeline.output]\ntype = 'mysql'\nurl = '{}'",
        target.admin_url()
    );
    let config = archive.config(&source.repl_url(), BRIEF, "cache_size = '64KiB'");
    let mut hub = start(&config);
    hub.wait_for(&executed);
    assert!(
        proxy.bytes_to_client() - downloaded
            < described["archive"]["stored_bytes"].as_u64().unwrap() / 8
    );

    replica.replicate_from(hub.port(), REPL, PASSWORD, "");
    replica.wait_for(&executed);
    assert_eq!(hub.value(&format!("SELECT GTID_SET_AT('{early_time}')")), early_set);
    assert_eq!(
        rows(&hub, "old.t"),
        [json!({"id": 1, "name": "first"}), json!({"id": 2, "title": "second"})]
    );
    assert!(copy_files(hub.port()) == originals, "the source's files come out changed");
    let below = common::hub_with(&hub.url(), "");
    below.wait_for(&executed);
    assert_serves_all(&below, &executed);
    assert_eq!(rows(&below, "old.t"), rows(&hub, "old.t"));
    wait_until("the cache is within its bound", || metric(&hub, "archive_cache_bytes") <= 65536.0);
    searches_reach_the_archive(&hub, &executed);
    for (flags, reached) in [(&["--until", &early_time][..], &early_set), (&[], &executed)] {
        run(binrelay().args(["recover", &hub.url(), "--target", &backup.admin_url()]).args(flags));
        assert_eq!(&backup.gtid_executed(), reached);
    }
    assert!(backup.dump_database("d") == replica.dump_database("d"));
    exports_plain_files(&archive, &executed);
    readers_outlast_an_outage(&mut hub, &proxy, &executed);

    hub.reload_and_wait(&(config + &pipeline));
    source.restart();
    insert(&source, 20);
    assert_replicated(&source, &replica);
    wait_until("the pipeline has applied it all", || {
        let status = hub.row("SHOW PIPELINES");
        assert_ne!(&status["State"], "error", "{status:?}");
        ["d", "old"].iter().all(|name| target.dump_database(name) == source.dump_database(name))
    });
    wait_until_archived(&hub, &source);
    assert_serves_all(&archive.restored(), &source.gtid_executed());
}

fn faults_never_hold_up_relaying(source: &Mysql, hub: &mut Hub, minio: &mut Minio, proxy: &Proxy) {
    let relay = |hub: &Hub| {
        insert(source, 40);
        hub.wait_for(&source.gtid_executed());
    };
    wait_until_archived(hub, source);
    proxy.stall();
    relay(hub);
    assert!(hub.row("SHOW REPLICA LAG").number("Archive_Lag_Ms") > 0);
    proxy.refuse();
    proxy.cut();
    wait_for_status(hub, "Archive_State", "failing");
    assert!(metric(hub, "archive_lag_seconds") > 0.0);
    let refusal = hub.try_exec("PURGE BINARY LOGS BEFORE '2100-01-01'").unwrap_err().to_string();
    assert!(
        refusal.contains("still needed by the archive") && hub.segments("main").len() > 2,
        "{refusal}"
    );

    // A transaction of several parts, which is cut off on its way.
    let random = "(SELECT GROUP_CONCAT(RANDOM_BYTES(1024) SEPARATOR '') FROM n)";
    source.exec(&format!(
        "SET group_concat_max_len = 1 << 25, cte_max_recursion_depth = 17000; INSERT INTO d.t (b) \
         WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 17000) SELECT {random}"
    ));
    proxy.cut_after_to_server(2 << 20);
    proxy.resume();
    wait_until("an upload has been cut", || !proxy.fault_pending());
    hub.kill();
    hub.restart();
    relay(hub);
    minio.kill();
    source.exec("FLUSH BINARY LOGS");
    relay(hub);
    minio.restart();
    wait_until_archived(hub, source);
    assert_eq!(hub.row("SHOW REPLICA LAG").number("Archive_Lag_Ms"), 0);
}

fn searches_reach_the_archive(hub: &Hub, executed: &str) {
    let listed = hub.session().column("SHOW TRANSACTIONS");
    assert_eq!(set(&listed.join(",")), set(executed));
    let changes = hub.session().query("SHOW HISTORY OF old.t WHERE id = 1");
    assert_eq!(changes.len(), 1, "{changes:?}");
    assert!(changes[0]["After"].contains("first"), "{changes:?}");
}

fn exports_plain_files(archive: &Archive, executed: &str) {
    let dir = archive.path("export");
    let output = archive.inspect(&["--export", dir.to_str().unwrap()]);
    assert!(output.status.success(), "{}", said(&output));
    let text =
        run(V8_4.command("mysqlbinlog").arg("--verify-binlog-checksum").args(files_in(&dir)));
    assert_eq!(numbers_in(text.as_bytes()), Vec::from_iter(1..=set(executed).count()));
    assert!(
        said(&archive.inspect(&["--export", dir.to_str().unwrap()]))
            .contains("already has binlog files")
    );
}

/// Even a hub that starts while the bucket is down knows what it has there, and refuses nobody for good.
fn readers_outlast_an_outage(hub: &mut Hub, proxy: &Proxy, executed: &str) {
    proxy.refuse();
    proxy.cut();
    hub.kill();
    hub.restart();
    assert_eq!(hub.value("SELECT @@gtid_purged"), "");
    let (_, error) = dump(hub.port(), "");
    assert!(
        error.as_ref().is_some_and(|error| error.contains("cannot fetch the archive's copy")),
        "{error:?}"
    );
    // One that blocks is kept waiting, and is not sent away.
    let below = common::hub_with(&hub.url(), "");
    let refused = proxy.connections();
    wait_until("the hub has tried for it", || proxy.connections() > refused + 20);
    proxy.flip_after(1 << 20);
    proxy.resume();
    below.wait_for(executed);
    assert_serves_all(hub, executed);
}
