//! Every filter on every shape of row-format transaction, to every version of replica.

use binrelay_protocol::link::{SiteId, link_uuid};
use binrelay_sandbox::Version::{V5_7, V8_0, V8_4, V9_6};
use binrelay_sandbox::{Hub, Mysql, PASSWORD, Session, wait_until};

use crate::support::*;

const RULES: &str = "
    include_tables = ['shop.*']
    exclude_tables = ['shop.secret*']
    skip_loop_tags = ['east']
    skip_marker_tables = ['retl.retl_mark']";

/// Every row and statement that no filtered reader may see holds this word.
const SECRET: &str = "hunter2";

const SCHEMA: &str = "
    CREATE DATABASE shop; CREATE DATABASE retl;
    CREATE TABLE shop.orders (id INT AUTO_INCREMENT PRIMARY KEY, note TEXT);
    CREATE TABLE shop.secrets (id INT AUTO_INCREMENT PRIMARY KEY, note TEXT);
    CREATE TABLE retl.retl_mark (id INT PRIMARY KEY, n INT);
    INSERT INTO retl.retl_mark VALUES (1, 0);
    INSERT INTO shop.orders VALUES (1, 'shown');
    INSERT INTO shop.secrets VALUES (1, 'hunter2')";

#[derive(Clone, Copy)]
enum Shape {
    Plain,
    Xa,
    XaOnePhase,
    XaRolledBack,
}

struct Writer {
    session: Session,
    serial: u64,
}

impl Writer {
    /// With a `site`, under a link UUID, as an applier would.
    fn commit(&mut self, site: Option<&str>, shape: Shape, changes: &str) {
        // Parallel appliers stop if two transactions that they overlap share an XID.
        let xid = format!("'x{}'", self.serial);
        let xa = format!("XA START {xid}; {changes}; XA END {xid}");
        let prepare = format!("{xa}; XA PREPARE {xid}");
        let steps = match shape {
            Shape::Plain => vec![format!("BEGIN; {changes}; COMMIT")],
            Shape::XaOnePhase => vec![format!("{xa}; XA COMMIT {xid} ONE PHASE")],
            Shape::Xa => vec![prepare, format!("XA COMMIT {xid}")],
            Shape::XaRolledBack => vec![prepare, format!("XA ROLLBACK {xid}")],
        };
        steps.iter().for_each(|step| self.run(site, step));
    }

    fn run(&mut self, site: Option<&str>, sql: &str) {
        self.serial += 1;
        let link = |site| format!("{}:{}", link_uuid(SiteId::of(site), 42), self.serial);
        let gtid = site.map_or("AUTOMATIC".into(), link);
        self.session.exec(&format!("SET gtid_next = '{gtid}'; {sql}"));
    }

    /// In each shape, one transaction that each filter empties and two that are rewritten.
    fn write_what_is_filtered(&mut self) {
        let order =
            |note: &str| format!("INSERT INTO shop.orders (note) VALUES (REPEAT('{note}', 99))");
        let (shown, hidden) = (order("shown"), order(SECRET));
        let secret = format!("INSERT INTO shop.secrets (note) VALUES (REPEAT('{SECRET}', 99))");
        // One statement, of which the excluded table may get the first rows event or the last.
        let joined = |tables: &str| {
            format!(
                "UPDATE {tables} SET o.note = CONCAT(o.note, '.'), s.note = CONCAT(s.note, '{SECRET}')
                 WHERE o.id = 1 AND s.id = 1"
            )
        };
        let both = [
            "shop.orders o STRAIGHT_JOIN shop.secrets s",
            "shop.secrets s STRAIGHT_JOIN shop.orders o",
        ];
        for shape in [Shape::Plain, Shape::Xa, Shape::XaOnePhase, Shape::XaRolledBack] {
            self.commit(Some("east"), shape, &hidden);
            self.commit(None, shape, &format!("UPDATE retl.retl_mark SET n = n + 1; {hidden}"));
            self.commit(None, shape, &secret);
            self.commit(None, shape, &format!("{secret}; SAVEPOINT s; {shown}; {secret}"));
            self.commit(None, shape, &both.map(joined).join("; "));
        }
    }

    fn write_what_passes(&mut self) {
        let shown = "INSERT INTO shop.orders (note) VALUES (REPEAT('shown', 99))";
        for shape in [Shape::Plain, Shape::Xa] {
            self.commit(None, shape, shown);
            self.commit(Some("west"), shape, shown);
        }
    }
}

#[track_caller]
fn assert_filtered_copy(source: &Mysql, replica: &Mysql) {
    let gtids = source.gtid_executed();
    replica.wait_for(&gtids);
    assert_eq!(replica.gtid_executed(), gtids);
    let shown = format!("SELECT id, note FROM shop.orders WHERE note NOT LIKE '%{SECRET}%'");
    assert_eq!(replica.query("SELECT id, note FROM shop.orders"), source.query(&shown));
    assert_eq!(replica.dump().0.keys().collect::<Vec<_>>(), ["shop.orders"]);
    assert_eq!(replica.query("XA RECOVER"), []);
    // Heartbeats have put it where the hub is, and it has taken them.
    let status = replica.replica_status();
    assert_eq!(&status["Replica_IO_Running"], "Yes", "{status:#?}");
}

/// Loop tag, marker table, table and rewritten, for the reader that `server` is.
fn counts(hub: &Hub, server: &Mysql) -> [u64; 4] {
    let readers = hub.query("SHOW DOWNSTREAM STATUS");
    let row = readers.iter().find(|row| row.number("Server_Id") == u64::from(server.port()));
    ["Loop_Tag", "Marker_Table", "Table", "Rewritten"]
        .map(|reason| row.unwrap().number(&format!("Filtered_{reason}")))
}

#[test]
fn each_filter_works_on_plain_compressed_and_xa_transactions_for_every_replica() {
    let parallel = |version| Mysql::builder(version).option("--slave-parallel-workers=4");
    let [source, old, v8_0, v8_4, v9_6] = Mysql::start_all([
        // 5.7 does not know the default collation of 8.0.
        Mysql::builder(V8_4).options([
            "--binlog-rows-query-log-events",
            "--binlog-row-metadata=FULL",
            "--collation-server=utf8mb4_general_ci",
        ]),
        parallel(V5_7),
        parallel(V8_0),
        parallel(V8_4),
        Mysql::builder(V9_6).option("--replica-parallel-workers=4"),
    ]);
    let mut near = hub(&filtering(&source.repl_url(), RULES)).start();
    for replica in [&old, &v8_0, &v8_4, &v9_6] {
        replica.replicate_from(near.port(), "filtered", PASSWORD, SHORT_HEARTBEAT);
    }
    let mut writer = Writer { session: source.session(), serial: 0 };
    writer.session.exec("SET NAMES utf8mb4 COLLATE utf8mb4_general_ci");
    writer.session.exec(SCHEMA);
    writer.run(Some("east"), &format!("CREATE TABLE shop.{SECRET} (id INT)"));
    writer.write_what_is_filtered();
    writer.write_what_passes();
    // What a filter changes goes out plain, so even 5.7 can take this much.
    writer.session.exec("SET binlog_transaction_compression = ON");
    writer.write_what_is_filtered();
    assert_filtered_copy(&source, &old);
    drop(old);
    writer.write_what_passes();
    // Each round empties four transactions and two XA decisions by each rule. The rest is schema.
    for replica in [&v8_0, &v8_4, &v9_6] {
        assert_filtered_copy(&source, replica);
        assert_eq!(counts(&near, replica), [1 + 12, 1 + 12, 4 + 12, 16]);
    }

    // The hub is killed between two prepares and their commits, of which only one may pass.
    // The first XID has been used before, with the other fate.
    for (xid, table, end) in [
        ("emptied", "orders", "; XA COMMIT 'emptied'"),
        ("emptied", "secrets", ""),
        ("kept", "orders", ""),
    ] {
        source.exec(&format!(
            "XA START '{xid}'; INSERT INTO shop.{table} (note) VALUES ('late');
             XA END '{xid}'; XA PREPARE '{xid}'{end}"
        ));
        near.wait_for(&source.gtid_executed());
        near.exec("FLUSH BINARY LOGS");
    }
    for replica in [&v8_0, &v8_4, &v9_6] {
        replica.wait_for(&source.gtid_executed());
    }
    near.kill();
    near.restart();
    source.exec("XA COMMIT 'kept'; XA COMMIT 'emptied'");
    for replica in [&v8_0, &v8_4, &v9_6] {
        assert_filtered_copy(&source, replica);
    }

    let last_gtid = "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:1";
    source.exec(&format!(
        "SET gtid_next = '{last_gtid}'; INSERT INTO shop.orders (note) VALUES ('last')"
    ));
    near.wait_for(last_gtid);
    assert_no_route_to_the_secret(&near, &v8_4, last_gtid);

    // A hub can follow a filtered stream, but only for as long as the filter stays the same.
    let far = hub(&filtering(&url("filtered", near.port()), "")).start();
    far.wait_for(&source.gtid_executed());
    assert!(!decoded_stream(&far, "repl").contains(SECRET));
    v9_6.replicate_from(far.port(), "repl", PASSWORD, SHORT_HEARTBEAT);
    writer.write_what_is_filtered();
    assert_filtered_copy(&source, &v9_6);
    near.set_config(&filtering(&source.repl_url(), "include_tables = ['shop.*']"));
    near.restart();
    wait_until("the far hub halts", || {
        let status = channel_status(&far, "main");
        status["Replica_IO_Running"] == *"No" && status["Last_IO_Error"].contains("filter")
    });
}

/// `last_gtid` is that of the latest transaction, which changes a wanted table.
fn assert_no_route_to_the_secret(hub: &Hub, replica: &Mysql, last_gtid: &str) {
    let whole = decoded_stream(hub, "repl");
    assert!(whole.contains(SECRET) && whole.contains("Start of compressed events"));
    let filtered = decoded_stream(hub, "filtered");
    assert!(filtered.contains("shown") && filtered.contains("Start of compressed events"));
    assert!(!filtered.contains(SECRET) && !filtered.contains("secrets"));

    let listed =
        |user| format!("{:?}", hub.session_as(user, PASSWORD).try_query("SHOW BINLOG EVENTS"));
    assert!(listed("repl").contains(SECRET));
    assert!(!listed("filtered").contains(SECRET));

    let fetched = |user| {
        let mut session = hub.session_as(user, PASSWORD);
        session.exec(&format!("CREATE SUBSCRIPTION of_{user} FROM EARLIEST"));
        let mut changes = String::new();
        wait_until("the last change is fetched", || {
            changes +=
                &format!("{:?}", session.query(&format!("FETCH 1000 FROM of_{user} WAIT 1")));
            changes.contains(last_gtid)
        });
        changes
    };
    assert!(fetched("repl").contains(SECRET));
    let own = fetched("filtered");
    assert!(own.contains("shown") && !own.contains(SECRET));
    hub.exec("ROLLBACK SUBSCRIPTION of_repl");
    let borrowed = hub.session_as("filtered", PASSWORD).try_query("FETCH 1000 FROM of_repl WAIT 1");
    assert!(!format!("{borrowed:?}").contains(SECRET));

    let by_position = "SOURCE_LOG_FILE='binlog.000001', SOURCE_LOG_POS=4";
    replica.exec("STOP REPLICA; CHANGE REPLICATION SOURCE TO SOURCE_AUTO_POSITION=0");
    replica.replicate_from(hub.port(), "filtered", PASSWORD, by_position);
    let reason = refusal(replica);
    assert!(reason.contains("AUTO_POSITION"), "{reason}");
}
