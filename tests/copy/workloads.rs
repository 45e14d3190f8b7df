//! Every kind of table arrives as it is, with all that belongs to it.

use binrelay_sandbox::Version::{V5_7, V8_4, V9_6};
use binrelay_sandbox::{Hub, Mysql, Version};

use crate::{BINRELAY, catch_up, config, purge};

const OBJECTS: &str = "
    CREATE DATABASE more CHARACTER SET utf8mb4; CREATE DATABASE unused; USE more;
    CREATE TABLE t (id INT PRIMARY KEY, n INT, s VARCHAR(9), e ENUM('', '2', '1'));
    CREATE TABLE plain (n INT) ENGINE = MyISAM; INSERT INTO plain VALUES (1), (1);
    CREATE TABLE merged (n INT) ENGINE = MERGE UNION = (plain) INSERT_METHOD = LAST;
    CREATE TABLE sql_types (id INT, a BIT(9), b BINARY(2), c VARBINARY(99), d TINYBLOB, e BLOB, f LONGBLOB);
    INSERT INTO sql_types VALUES (1, 257, x'ff20', REPEAT(x'fe', 99), '', x'00', x'80');
    CREATE TRIGGER second BEFORE INSERT ON t FOR EACH ROW SET NEW.n = NEW.n * 2;
    CREATE TRIGGER first BEFORE INSERT ON t FOR EACH ROW PRECEDES second SET NEW.n = NEW.n + 1;
    INSERT IGNORE INTO t VALUES (1, 1, 'it''s', 'none'), (2, 2, 'é', ''), (3, 3, '\\\\', '1');
    CREATE FUNCTION accent() RETURNS CHAR(1) DETERMINISTIC RETURN 'é';
    CREATE PROCEDURE twice() BEGIN DO 1; DO 2; END;
    CREATE VIEW z AS SELECT id, e + 0 e, accent() a FROM t; CREATE VIEW a AS SELECT * FROM z;
    CREATE TABLE gone (n INT); CREATE VIEW broken AS SELECT * FROM gone; DROP TABLE gone;
    CREATE EVENT nightly ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM t";

/// All that JSON's text does not show, beside strings that print the same.
const DOCUMENT: &str = r"JSON_ARRAY(a, b, c, d, e, f, '2024-02-29', DATE '2024-02-29', -0e0, TRUE,
    TIME '838:00:00', TIME '-40:01:02.5',
    JSON_OBJECT('', TIME '-01:02:03.5', '😀', '01:02:03.000000', 'é\\', TIMESTAMP '2024-02-29 01:02:03'))";

fn copy_all(source: Version, target: Version) {
    let target = Mysql::builder(target).option("--default-time-zone=-07:00");
    let [source, target] = Mysql::start_all([source.into(), target]);
    source.run_all_workloads();
    source.exec(OBJECTS);
    source.exec(&format!("CREATE TABLE more.documents (j JSON); INSERT INTO more.documents SELECT {DOCUMENT} FROM more.sql_types"));
    purge(&source);

    let mut hub = Hub::with_config(BINRELAY, &config(&source, &target, ""));
    catch_up(&hub, &source);
    source.exec("INSERT INTO more.t (id, n) VALUES (4, 4); CREATE TABLE unused.t (n INT)");
    let status = catch_up(&hub, &source);

    assert!(status["Not_Copied"].starts_with("VIEW more.broken: "), "{status:?}");
    assert_eq!(status["Not_Copied"].lines().count(), 1, "{status:?}");
    for query in [
        "SELECT GROUP_CONCAT(id, e, a ORDER BY id) FROM more.a",
        "SELECT collation_name FROM information_schema.columns WHERE table_schema = 'more' AND column_name = 's'",
        "SELECT COUNT(*) FROM more.plain",
        "SELECT COUNT(*) FROM information_schema.routines WHERE routine_schema <> 'sys'",
        "SELECT GROUP_CONCAT(trigger_name ORDER BY action_order) FROM information_schema.triggers \
         WHERE trigger_schema = 'more'",
    ] {
        assert_eq!(target.value(query), source.value(query), "{query}");
    }
    let event = "SELECT status FROM information_schema.events WHERE event_name = 'nightly'";
    assert_eq!(target.value(event), "REPLICA_SIDE_DISABLED");
    assert!(!target.gtid_executed().contains(&target.uuid()), "all is under the loop tag");

    let is_exact = format!("SELECT j = {DOCUMENT} FROM more.documents, more.sql_types");
    assert_eq!(target.value(&is_exact), "1");
    // 5.7 prints these documents in its own way.
    assert!(target.value("SELECT j FROM more.documents").contains("-0.0, true"));
    source.exec("DROP TABLE more.documents");
    catch_up(&hub, &source);
    target.assert_same_data(&source);

    hub.stop();
    hub.restart();
    assert_eq!(&hub.row("SHOW PIPELINES")["Not_Copied"], &status["Not_Copied"]);
}

#[test]
fn workloads_are_copied_from_a_purged_5_7_into_8_4() {
    copy_all(V5_7, V8_4);
}

#[test]
fn workloads_are_copied_from_a_purged_9_6() {
    copy_all(V9_6, V9_6);
}
