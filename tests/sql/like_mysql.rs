//! The hub's answers beside those of its source. MySQL 8.0 knows both spellings.

use binrelay_sandbox::{Hub, Mysql, Row, Version, wait_for_some};
use mysql_async::prelude::Queryable;

use crate::{assert_contains, block_on, connect, hub_of, refusal};

const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
const B: &str = "ffffffff-71ca-11e1-9e33-c80aa9429562";

#[test]
fn the_hub_answers_as_mysql_does() {
    let source = Mysql::builder(Version::V8_0).option("--binlog-row-image=NOBLOB").start();
    source.run_workload("transaction_kinds");
    source.run_workload("statement_format");
    source.exec("SET binlog_transaction_compression = ON; DELETE FROM w_transaction_kinds.t");
    source.exec("DROP DATABASE w_statement_format");
    let hub = hub_of(&source);

    columns_have_the_same_names_and_kinds(&source, &hub);
    expressions_and_variables_have_the_same_values(&source, &hub);
    events_are_described_in_the_same_words(&source, &hub);
    events_can_be_listed_from_any_position(&hub);
    the_status_tells_where_the_source_is(&source, &hub);
}

/// Each column's name, and whether it holds numbers.
fn columns(url: &str, sql: &str) -> Vec<(String, bool)> {
    block_on(async {
        let mut conn = connect(url).await;
        let columns = conn.query_iter(sql).await.unwrap().columns().unwrap();
        let described = columns.iter();
        described.map(|it| (it.name_str().into(), it.column_type().is_numeric_type())).collect()
    })
}

fn columns_have_the_same_names_and_kinds(source: &Mysql, hub: &Hub) {
    for sql in [
        "SHOW REPLICA STATUS",
        "SHOW SLAVE STATUS",
        "SHOW REPLICAS",
        "SHOW SLAVE HOSTS",
        "SHOW MASTER STATUS",
        "SHOW BINARY LOGS",
        "SHOW MASTER LOGS",
        "SHOW BINLOG EVENTS LIMIT 1",
        "SHOW FULL PROCESSLIST",
        "SELECT * FROM information_schema.processlist",
        "SHOW VARIABLES",
        "SHOW GLOBAL STATUS",
        "SHOW GRANTS",
        "SHOW DATABASES",
        "SHOW WARNINGS",
        "select @@GLOBAL.Server_Id, @@log_bin, @@gtid_mode, version( ), 'a', 1 + 1 AS two",
    ] {
        assert_eq!(columns(&hub.url(), sql), columns(&source.admin_url(), sql), "{sql}");
    }
}

fn expressions_and_variables_have_the_same_values(source: &Mysql, hub: &Hub) {
    let (mut theirs, mut ours) = (source.session(), hub.session());
    for sql in [
        "SELECT 1 + 2 * -3, 10 - 2 - 3, 5e0 / 2, 1 / 0, 18446744073709551615, '2' + 1, NULL + 1",
        "SELECT 'a' = 'A', 'a' < 'B', '10' > 9, NULL = NULL, NULL IS NULL, 1 IS NOT NULL",
        "SELECT 1 OR NULL, 0 OR NULL, 0 AND NULL, 1 AND NULL, NOT 1 = 2, 1 OR 0 AND 0",
        "SELECT 2 IN (1, 2), 3 IN (1, NULL), 3 NOT IN (1, 2), 'É' LIKE '_', NULL LIKE '%'",
        r"SELECT 'abcbd' LIKE 'A%b_', 'ab' LIKE 'a', 'a_b' LIKE 'a\_b', 'axb' LIKE 'a\_b', '' LIKE '%%'",
        "SELECT CONCAT('a', 1), CONCAT('a', NULL), IFNULL(NULL, 2), IF(NULL, 1, 2), UPPER('é')",
        "SELECT SUBSTRING_INDEX('a:b:c', ':', 2), SUBSTRING_INDEX('a:b:c', ':', -1)",
        "SELECT '2026-03-01 00:00:00' - INTERVAL 1 DAY, DATE_ADD('2026-01-31 23:00:00', INTERVAL 2 HOUR)",
        "SET @a = 1, @B = 'x'; SET @a = @a + 1, @c = @a; SELECT @A, @b, @c, @unset",
        &format!("SELECT GTID_SUBTRACT('{B}:1-3, {A}:1-9', '{A}:4'), GTID_SUBTRACT(NULL, '')"),
        &format!("SELECT GTID_SUBSET('{A}:2', '{A}:1-3'), GTID_SUBSET('{B}:2', '{A}:1-3')"),
        &format!("SELECT WAIT_FOR_EXECUTED_GTID_SET('{A}:1', 0.01)"),
        "SELECT WAIT_FOR_EXECUTED_GTID_SET(@@global.gtid_executed)",
        "SELECT @@global.gtid_executed, @@global.gtid_purged, @@global.gtid_owned, @@gtid_mode",
        "SELECT @@binlog_format, @@binlog_row_image, @@binlog_row_metadata, @@sql_mode",
        "SELECT @@character_set_server, @@collation_server, @@lower_case_table_names, @@time_zone",
        "SHOW VARIABLES WHERE Variable_name IN ('LOG_BIN', 'enforce_gtid_consistency')",
        r"SHOW GLOBAL VARIABLES LIKE 'binlog\_row\_i%'",
    ] {
        assert_eq!(ours.query(sql), theirs.query(sql), "{sql}");
    }
    let version = "SELECT SUBSTRING_INDEX(VERSION(), '-', 1)";
    assert_eq!(ours.value(version), theirs.value(version));
}

fn events_are_described_in_the_same_words(source: &Mysql, hub: &Hub) {
    let described = |rows: Vec<Row>| -> Vec<String> {
        let words = rows.iter().map(|row| match &row["Event_type"] {
            "User var" => "User var".to_owned(),
            // The hub does not look for the transaction id among a DDL statement's settings.
            "Query" => row["Info"].split(" /* xid=").next().unwrap().to_owned(),
            kind => format!("{kind} from {}: {}", &row["Server_id"], &row["Info"]),
        });
        words.collect()
    };
    let file = &source.row("SHOW MASTER STATUS")["File"];
    let theirs = described(source.query(&format!("SHOW BINLOG EVENTS IN '{file}'")));
    let file = &hub.row("SHOW MASTER STATUS")["File"];
    let ours = described(hub.query(&format!("SHOW BINLOG EVENTS IN '{file}'")));
    assert!(theirs.len() > 100, "{theirs:#?}");
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours, theirs);
    }
}

fn events_can_be_listed_from_any_position(hub: &Hub) {
    let mut session = hub.session();
    let file = session.row("SHOW BINARY LOG STATUS")["File"].to_owned();
    session.exec("FLUSH BINARY LOGS");
    let list = format!("SHOW BINLOG EVENTS IN '{file}'");
    let all = session.query(&list);
    let (rotate, on_disk) = (all.last().unwrap(), hub.data_dir().join("east").join(&file));
    assert_eq!(&rotate["Event_type"], "Rotate");
    assert_eq!(rotate.number("End_log_pos"), on_disk.metadata().unwrap().len());
    for (at, event) in all.iter().enumerate() {
        let expected = &all[at..all.len().min(at + 3)];
        assert_eq!(session.query(&format!("{list} LIMIT {at}, 3")), expected);
        let from = event.number("Pos");
        // An event inside a compressed payload has no position of its own.
        if from == event.number("End_log_pos") {
            continue;
        }
        assert_eq!(session.query(&format!("{list} FROM {from} LIMIT 3")), expected);
        assert_eq!(refusal(&mut session, &format!("{list} FROM {}", from + 1)).code, 1220);
    }
    let unknown = refusal(&mut session, "SHOW BINLOG EVENTS IN '../east/binlog.000001'");
    assert_contains(&unknown.message, "Could not find target log");
}

fn the_status_tells_where_the_source_is(source: &Mysql, hub: &Hub) {
    let before = (source.value("SELECT UTC_TIMESTAMP(6)"), source.gtid_executed());
    source.exec("CREATE DATABASE later");
    hub.wait_for(&source.gtid_executed());
    let set_at = |time: &str| hub.value(&format!("SELECT GTID_SET_AT({time})")).replace('\n', "");
    assert_eq!(set_at(&format!("'{}'", before.0)), before.1);
    assert_eq!(set_at("NOW(6)"), source.gtid_executed());
    assert_eq!(set_at("'2000-01-01 02:00:00+02:00'"), "");

    let end = source.row("SHOW MASTER STATUS");
    let status = wait_for_some("the hub knows that it has caught up", || {
        Some(hub.row("SHOW REPLICA STATUS")).filter(|status| {
            status["Seconds_Behind_Source"] == *"0"
                && status["Exec_Source_Log_Pos"] == end["Position"]
        })
    });
    for (column, value) in [
        ("Replica_IO_Running", "Yes"),
        ("Source_Port", &source.port().to_string()),
        ("Source_UUID", &source.uuid()),
        ("Source_Log_File", &end["File"]),
        ("Read_Source_Log_Pos", &end["Position"]),
        ("Retrieved_Gtid_Set", &end["Executed_Gtid_Set"]),
        ("Executed_Gtid_Set", &end["Executed_Gtid_Set"]),
        ("Last_IO_Error", ""),
    ] {
        assert_eq!(&status[column], value, "{column}");
    }
    let lag = wait_for_some("the source has answered", || {
        Some(hub.row("SHOW REPLICA LAG")).filter(|lag| lag.get("Transactions_Behind").is_some())
    });
    let told = ["Transactions_Behind", "Missing_Gtid_Set", "Source_Kind", "Semi_Sync"];
    assert_eq!(told.map(|column| &lag[column]), ["0", "", "primary", "off"]);
}
