//! DDL and statement-format changes under a table filter.

use binrelay_sandbox::Version::{self, V5_7, V9_6};
use binrelay_sandbox::{Mysql, PASSWORD};

use crate::support::*;

const RULES: &str = "include_tables = ['shop.*']\nexclude_tables = ['shop.tmp_*']";

const DDL: &str = r#"
    CREATE DATABASE shop; CREATE DATABASE hr; USE shop;
    CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, note TEXT);
    CREATE TABLE tmp_a LIKE orders;
    CREATE TABLE /* shop.orders */ hr.pay LIKE orders;
    CREATE TABLE `café` (id INT PRIMARY KEY); CREATE TABLE gone (id INT); CREATE TABLE tmp_gone (id INT);
    ALTER TABLE tmp_a ADD extra INT COMMENT 'hunter2';
    CREATE INDEX by_note ON hr.pay (note(5));
    CREATE TRIGGER on_tmp BEFORE INSERT ON tmp_a FOR EACH ROW SET NEW.extra = 1;
    CREATE TRIGGER on_orders BEFORE INSERT ON orders FOR EACH ROW SET NEW.note = 'triggered';
    DROP TRIGGER on_tmp; DROP TRIGGER on_orders;
    CREATE VIEW hr.paid AS SELECT * FROM hr.pay;
    CREATE PROCEDURE hr.raise() SELECT 'hunter2';
    CREATE USER hunter2; GRANT SELECT ON hr.pay TO hunter2;
    RENAME TABLE tmp_a TO tmp_b, `café` TO bar;
    ANALYZE TABLE orders, tmp_b;
    DROP TABLE tmp_gone, gone;
    SET sql_mode = 'ANSI_QUOTES'; TRUNCATE "tmp_b"; ALTER TABLE "bar" ADD "size" INT;
"#;

const DML: &str = "
    USE shop; SET binlog_format = STATEMENT; SET @secret = 'hunter2', @plain = 'plain';
    BEGIN;
    INSERT INTO tmp_b (note) VALUES (@secret);
    INSERT INTO orders (note) VALUES (CONCAT(@plain, RAND()));
    INSERT INTO hr.pay (note) SELECT 'hunter2' FROM orders;
    LOAD DATA INFILE 'FOLDER/secret.txt' INTO TABLE hr.pay (note);
    LOAD DATA INFILE 'FOLDER/plain.txt' INTO TABLE orders (note);
    UPDATE orders SET note = CONCAT(note, ' FROM hr.pay');
    COMMIT;
    DELETE p FROM hr.pay p JOIN tmp_b USING (id) WHERE p.note = 'hunter2';
";

/// What cannot be divided, and a word of the reason.
const REFUSED: [(&str, &str); 4] = [
    (
        "INSERT INTO shop.orders (note) SELECT note FROM hr.pay WHERE note = 'hunter2' AND 0",
        "hr.pay",
    ),
    ("RENAME TABLE shop.tmp_b TO shop.b", "shop.tmp_b"),
    ("SELECT hr.book('hunter2')", "ROW"),
    ("DELETE FROM hr.pay WHERE note = hr.book('hunter2')", "into shop"),
];

fn statements_follow_their_tables(version: Version, ignores_case: bool) {
    let files = binrelay_sandbox::scratch_dir();
    std::fs::write(files.path().join("secret.txt"), "hunter2\n").unwrap();
    std::fs::write(files.path().join("plain.txt"), "loaded\n").unwrap();
    let folder = files.path().to_str().unwrap();
    let server = Mysql::builder(version)
        .options([&format!("--secure-file-priv={folder}"), "--log-bin-trust-function-creators"]);
    let server = server.options(ignores_case.then_some("--lower-case-table-names=1"));
    let [source, replica] = Mysql::start_all([server.clone(), server]);
    let hub = hub(&filtering(&source.repl_url(), RULES)).start();
    replica.replicate_from(hub.port(), "filtered", PASSWORD, SHORT_HEARTBEAT);

    source.exec(DDL);
    source.exec(&DML.replace("FOLDER", folder));
    source.exec(
        "CREATE FUNCTION hr.book(text TEXT) RETURNS INT
         BEGIN UPDATE shop.bar SET size = LENGTH(text); RETURN 1; END;
         INSERT INTO shop.bar VALUES (1, 1)",
    );
    if ignores_case {
        source
            .exec("ALTER TABLE Shop.Bar ADD weight INT; ALTER TABLE shop.TMP_B COMMENT 'hunter2'");
    }
    if version > V5_7 {
        source.exec(
            "CREATE TABLE shop.copy AS SELECT 1 AS n; CREATE TABLE shop.tmp_copy AS SELECT 'hunter2';
             SET gtid_next = 'AUTOMATIC:batch';
             BEGIN; INSERT INTO hr.pay (note) VALUES ('hunter2'); INSERT INTO shop.copy VALUES (2); COMMIT;
             DELETE FROM hr.pay LIMIT 1",
        );
    }
    replica.wait_for(&source.gtid_executed());
    let mut wanted = source.dump_database("shop");
    wanted.0.retain(|table, _| !table.starts_with("shop.tmp_"));
    assert_eq!(replica.dump().differences(&wanted), "");
    assert_eq!(replica.value("SELECT COUNT(*) FROM shop.orders"), "2");
    assert_eq!(replica.query("SHOW TRIGGERS FROM shop"), []);
    for entry in std::fs::read_dir(replica.data_dir()).unwrap().flatten() {
        if entry.file_name().to_string_lossy().starts_with("relay.0") {
            let received = std::fs::read(entry.path()).unwrap();
            assert!(!String::from_utf8_lossy(&received).contains("hunter2"));
        }
    }

    // Each stops the replica just before it, and the message has the way on.
    for (statement, word) in REFUSED {
        let before = source.gtid_executed();
        source.exec(&format!("SET binlog_format = STATEMENT; {statement}"));
        let gtid =
            source.value(&format!("SELECT GTID_SUBTRACT(@@global.gtid_executed, '{before}')"));
        refusal(&replica);
        let logged = hub.log();
        let reason = logged.lines().rfind(|line| line.contains(&format!("cannot filter {gtid}")));
        assert!(reason.is_some_and(|reason| reason.contains(word)), "{statement}: {reason:?}");
        assert!(!logged.contains("hunter2"));
        replica.wait_for(&before);
        assert_eq!(replica.gtid_executed(), before);
        replica.exec(&format!("SET gtid_next = '{gtid}'; BEGIN; COMMIT"));
        replica.start_replica();
    }
    source.exec("DROP DATABASE hr; DROP DATABASE shop");
    replica.wait_for(&source.gtid_executed());
    assert_eq!(replica.gtid_executed(), source.gtid_executed());
    replica.assert_same_data(&source);
}

#[test]
fn statements_follow_their_tables_or_stop_the_replica_on_5_7() {
    statements_follow_their_tables(V5_7, true);
}

#[test]
fn statements_follow_their_tables_or_stop_the_replica_on_9_6() {
    statements_follow_their_tables(V9_6, false);
}

#[test]
fn every_workload_can_be_kept_and_can_be_removed() {
    let source = Mysql::start(V9_6);
    let config = filtering(&source.repl_url(), "exclude_tables = ['unused.*']")
        + &user("nothing", "exclude_tables = ['w_*.*']");
    let hub = hub(&config).start();
    source.run_all_workloads();
    hub.wait_for(&source.gtid_executed());
    let [whole, kept, removed] = ["repl", "filtered", "nothing"].map(|user| {
        let mut dump = V9_6.client("mysqlbinlog", hub.port(), user, PASSWORD);
        dump.args(["--read-from-remote-source=BINLOG-DUMP-GTIDS", "--to-last-log", ""]);
        let output = dump.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8_lossy(&output.stdout);
        (text.matches("GTID_NEXT").count(), text.matches("w_").count())
    });
    assert!(whole.0 > 100 && whole.1 > 100, "{whole:?}");
    assert_eq!(kept, whole);
    assert_eq!(removed, (whole.0, 0));
}
