//! Targets whose settings, or whose tables outside the pipeline, could spoil a change.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Session, wait_until};

use crate::{BINRELAY, catch_up, check, config, halt, hub_between, pipeline, rows, unlogged};

/// A hub whose account at the target has `shop`, and no privilege that a pipeline can do without.
fn narrow_hub(source: &Mysql, target: &Mysql, keys: &str) -> Hub {
    target.exec(
        "CREATE USER apply IDENTIFIED BY 'secret'; GRANT REPLICATION_APPLIER ON *.* TO apply;
         GRANT ALL ON binrelay.* TO apply; GRANT ALL ON shop.* TO apply",
    );
    let url = target.admin_url().replace("admin:", "apply:");
    Hub::with_config(BINRELAY, &config(source, &pipeline(&url, keys, "")))
}

/// Has the pipeline take all of `sql` as one batch.
fn as_backlog(hub: &Hub, source: &Mysql, sql: &str) {
    hub.exec("STOP PIPELINE p");
    source.exec(sql);
    hub.wait_for(&source.gtid_executed());
    hub.exec("START PIPELINE p");
}

#[test]
fn children_that_the_pipeline_has_not_seen_follow_their_parents() {
    let [source, target] = Mysql::start_all([V8_4; 2]);
    let hub = narrow_hub(&source, &target, "include_tables = ['shop.*']");
    source.exec(
        "CREATE DATABASE shop; USE shop; CREATE TABLE parent (id INT PRIMARY KEY, v INT);
         CREATE TABLE coded (id INT PRIMARY KEY, code INT, KEY (code));
         CREATE TABLE first (id INT PRIMARY KEY);
         INSERT INTO parent VALUES (1, 0), (2, 0), (3, 0); INSERT INTO coded VALUES (1, 7);
         INSERT INTO first VALUES (1)",
    );
    catch_up(&hub, &source);
    // Each step adds a child at both ends, behind the back of a pipeline that has seen the parent.
    for (child, change, query, expected) in [
        (
            "CREATE DATABASE hidden; CREATE TABLE hidden.child (id INT PRIMARY KEY, parent INT,
               FOREIGN KEY (parent) REFERENCES shop.parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
             INSERT INTO hidden.child VALUES (10, 1), (20, 2), (30, 3)",
            "UPDATE parent SET id = 11 WHERE id = 1; DELETE FROM parent WHERE id = 2;
             INSERT INTO parent VALUES (2, 5); SET foreign_key_checks = 0; DELETE FROM parent WHERE id = 3",
            "SELECT * FROM hidden.child ORDER BY id",
            &["10 11", "30 3"][..],
        ),
        (
            "SET restrict_fk_on_non_standard_key = OFF; CREATE TABLE shop.by_code (code INT,
               FOREIGN KEY (code) REFERENCES shop.coded (code) ON UPDATE SET NULL);
             INSERT INTO shop.by_code VALUES (7)",
            "UPDATE coded SET code = 8; UPDATE coded SET code = 7",
            "SELECT * FROM shop.by_code",
            &["NULL"],
        ),
        (
            "CREATE TABLE shop.after (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES shop.first (id))",
            "INSERT INTO first VALUES (2); INSERT INTO after VALUES (2)",
            "SELECT * FROM shop.after",
            &["2"],
        ),
    ] {
        [&source, &target].iter().for_each(|server| unlogged(server, child));
        // Having been created after the log began, a table has no definition there.
        source.exec(&format!("SET GLOBAL binlog_row_metadata = FULL; USE shop; BEGIN; {change}; COMMIT"));
        catch_up(&hub, &source);
        assert_eq!(rows(&source, query), expected);
        assert_eq!(rows(&target, query), expected);
    }
}

#[test]
fn target_that_logs_statements_with_rows_does_not_log_each_batch_many_times() {
    let logging = Mysql::builder(V8_4).option("--binlog-rows-query-log-events=ON");
    let [source, target] = Mysql::start_all([V8_4.into(), logging]);
    let hub = narrow_hub(&source, &target, "");
    let grant = "GRANT SESSION_VARIABLES_ADMIN ON *.* TO apply";
    halt(&hub, &["binlog_rows_query_log_events is ON", grant]);
    let (status, report) = check(&hub);
    assert!(status == Some(1) && report.contains("binlog_rows_query_log_events"), "{report}");
    target.exec(grant);

    let inserts = "INSERT INTO a VALUES (1); INSERT INTO b VALUES (1);".repeat(300);
    as_backlog(
        &hub,
        &source,
        &format!(
            "CREATE DATABASE shop; USE shop; CREATE TABLE a (n INT); CREATE TABLE b (n INT); {inserts}"
        ),
    );
    catch_up(&hub, &source);
    let size = |server: &Mysql| server.row("SHOW BINARY LOG STATUS").number("Position");
    assert!(size(&target) < size(&source), "{} bytes", size(&target));
    source.assert_same_data(&target);
}

#[test]
fn batch_over_the_targets_limit_is_divided_and_a_transaction_over_it_stops() {
    // Unlike XCom, MySQL's own stack listens only on `bind_address`.
    let member = Mysql::builder(V8_4).options([
        "--plugin-load-add=group_replication.so",
        "--report-host=127.0.0.1",
        "--group-replication-communication-stack=MYSQL",
        "--group-replication-group-name=aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa",
        "--group-replication-start-on-boot=OFF",
    ]);
    let [source, target] = Mysql::start_all([V8_4.into(), member]);
    target.exec(&format!(
        "SET GLOBAL group_replication_local_address = '127.0.0.1:{}', GLOBAL group_replication_bootstrap_group = ON;
         START GROUP_REPLICATION USER = 'admin', PASSWORD = 'secret'",
        target.port()
    ));
    wait_until("the member is the primary", || target.value("SELECT @@read_only") == "0");
    source.exec("CREATE DATABASE shop; CREATE TABLE shop.t (id SERIAL PRIMARY KEY, v LONGTEXT)");
    let hub = hub_between(&source, &target, "", "");
    catch_up(&hub, &source);

    let insert = "INSERT INTO shop.t (v) VALUES (REPEAT('x', 30000));";
    let backlog = format!("{} BEGIN; {} COMMIT; {insert}", insert.repeat(40), insert.repeat(20));
    for limit in ["group_replication_transaction_size_limit", "max_binlog_cache_size"] {
        target.exec(&format!("SET GLOBAL {limit} = 204800; TRUNCATE shop.t"));
        as_backlog(&hub, &source, &backlog);
        halt(&hub, &[&format!("larger than the target's {limit}"), "SKIP PIPELINE"]);
        assert_eq!(target.value("SELECT COUNT(*) FROM shop.t"), "40");
        target.exec(&format!("SET GLOBAL {limit} = DEFAULT"));
        hub.exec("START PIPELINE p");
        catch_up(&hub, &source);
        assert_eq!(target.value("SELECT COUNT(*) FROM shop.t"), "61");
    }
}

#[test]
fn column_that_would_show_another_value_stops_the_pipeline() {
    let [source, target] = Mysql::start_all([V8_4; 2]);
    source.exec("CREATE DATABASE shop");
    let hub = hub_between(&source, &target, "", "");
    let mut table = 0;
    // Under FULL, the hub does not look up what the source has declared.
    for (metadata, of_computed) in [("MINIMAL", "generated there alone"), ("FULL", "another value")]
    {
        source.exec(&format!("SET GLOBAL binlog_row_metadata = {metadata}"));
        for (from, to, fitting, spoilt, words) in [
            ("FLOAT", "FLOAT(5,2)", "-0.07", "0.071", "more digits than the column `v`"),
            ("DOUBLE(9,2)", "DOUBLE(5,2)", "999.99", "1000", "more digits than the column `v`"),
            ("VARBINARY(4)", "BINARY(4)", "'abcd'", "'ab'", "does not fit the column `v`"),
            ("INT", "INT AS (id) STORED", "", "5", of_computed),
        ] {
            table += 1;
            source.exec(&format!("CREATE TABLE shop.t{table} (id INT PRIMARY KEY, v {from})"));
            catch_up(&hub, &source);
            target.exec(&format!("ALTER TABLE shop.t{table} MODIFY v {to}"));
            if !fitting.is_empty() {
                source.exec(&format!("INSERT INTO shop.t{table} VALUES (1, {fitting})"));
                catch_up(&hub, &source);
            }
            source.exec(&format!("INSERT INTO shop.t{table} VALUES (2, {spoilt})"));
            halt(&hub, &[words]);
            assert!(target.query(&format!("SELECT 1 FROM shop.t{table} WHERE id = 2")).is_empty());
            target.exec(&format!("ALTER TABLE shop.t{table} MODIFY v {from}"));
            hub.exec("START PIPELINE p");
            catch_up(&hub, &source);
        }
    }
    source.assert_same_data(&target);
}

#[test]
fn ddl_keeps_its_account_and_its_text_whatever_the_session() {
    let [source, target] = Mysql::start_all([V8_4; 2]);
    source.exec(
        "CREATE USER planner IDENTIFIED BY 'secret'; GRANT EVENT, SYSTEM_USER ON *.* TO planner;
         CREATE DATABASE shop; USE shop;
         CREATE EVENT tidy ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DO 1;
         CREATE EVENT trim ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DO 1;
         CREATE TABLE named (`é` INT PRIMARY KEY); INSERT INTO named VALUES (1);
         SET NAMES latin1; CREATE TABLE copied SELECT * FROM named;
         SET character_set_connection = utf32; CREATE TABLE wide SELECT * FROM named; TRUNCATE named",
    );
    Session::connect(source.port(), "planner", "secret").exec(
        "USE shop; ALTER EVENT tidy ENABLE; ALTER DEFINER = CURRENT_USER() EVENT trim COMMENT 'x'",
    );
    catch_up(&hub_between(&source, &target, "", ""), &source);
    assert_eq!(
        rows(&target, "SELECT definer, status FROM information_schema.events"),
        ["planner@% REPLICA_SIDE_DISABLED"; 2]
    );
    assert_eq!(rows(&target, "SELECT * FROM shop.copied JOIN shop.wide USING (`é`)"), ["1"]);
}
