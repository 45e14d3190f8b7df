//! What a repair does and does not set off.

use binrelay_sandbox::Version::{V5_7, V8_0, V8_4};
use binrelay_sandbox::{Mysql, scratch_dir};

use crate::{NUMBERS, command, finish, unlogged, verify};

#[test]
fn a_repair_has_no_unannounced_side_effects() {
    let [source, target, downstream] = Mysql::start_all([V8_4, V8_4, V8_4]);
    target.follow(&source);
    downstream.follow(&target);
    source.exec(NUMBERS);
    source.exec(
        "CREATE DATABASE r; USE r;
         CREATE TABLE parent (id INT PRIMARY KEY, code INT UNIQUE);
         CREATE TABLE child (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE);
         CREATE TABLE stamped (id INT AUTO_INCREMENT PRIMARY KEY, v INT, twice INT AS (v * 2) STORED,
           at TIMESTAMP DEFAULT '2001-01-01' ON UPDATE CURRENT_TIMESTAMP);
         CREATE TABLE cased (id VARCHAR(9) PRIMARY KEY);
         CREATE TABLE old (id INT PRIMARY KEY) ENGINE = MyISAM;
         INSERT INTO parent SELECT n, n FROM d.n WHERE n < 3000;
         INSERT INTO child VALUES (1, 1), (2, 2999);
         SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'; INSERT INTO stamped (id, v) VALUES (0, 0), (1, 1);
         INSERT INTO cased VALUES ('abc'); INSERT INTO old VALUES (1);
         CREATE TABLE d.audited (id INT PRIMARY KEY); INSERT INTO d.audited VALUES (1);
         CREATE TABLE d.audit (id INT);
         CREATE TRIGGER d.note_it AFTER INSERT ON d.audited FOR EACH ROW INSERT INTO d.audit VALUES (NEW.id)",
    );
    downstream.wait_for(&source.gtid_executed());
    // The parents that trade codes are in different chunks.
    let damage = "USE r;
        UPDATE parent SET code = -1 WHERE id = 1; UPDATE parent SET code = 1 WHERE id = 2999;
        UPDATE parent SET code = 2999 WHERE id = 1;
        DELETE FROM stamped WHERE id = 0; UPDATE stamped SET v = 5, at = at;
        UPDATE cased SET id = 'ABC'; UPDATE old SET id = 2";

    unlogged(&target, damage);
    let damaged = target.dump_database("r");
    let dry = verify(&source, &target, "--tables r.* --repair --dry-run").exits(1);
    assert!(dry.stdout.contains("UPDATE `r`.`stamped` SET `v` = 1, `at` = '2001-01-01"), "{dry:?}");
    assert!(dry.stderr.contains("r.parent (3,000 rows): 2 changed"), "{dry:?}");
    assert_eq!(target.dump_database("r"), damaged);
    let dir = scratch_dir();
    std::fs::write(dir.path().join("repair.sql"), dry.stdout).unwrap();
    target.run_script(&dir.path().join("repair.sql"));
    target.assert_same_data(&source);

    unlogged(&target, damage);
    target.exec("SET GLOBAL super_read_only = ON");
    verify(&source, &target, "--tables r.* --repair").exits(2).says("super_read_only");
    verify(&source, &target, "--tables r.* --dry-run --json")
        .exits(1)
        .says("DELETE FROM `r`.`old`");
    target.exec("SET GLOBAL super_read_only = OFF");
    let repaired = verify(&source, &target, "--tables r.* --repair --json").exits(0);
    assert_eq!(repaired.table("parent")["repaired"], 2);
    target.assert_same_data(&source);
    assert_eq!(target.gtid_executed(), source.gtid_executed());

    unlogged(
        &target,
        "DELETE FROM d.audited; CREATE USER blind IDENTIFIED BY 'x';
         GRANT SELECT, INSERT, UPDATE, DELETE, SESSION_VARIABLES_ADMIN ON *.* TO blind",
    );
    verify(&source, &target, "--tables d.audited --repair")
        .exits(1)
        .says("would fire the target's triggers (note_it)");
    let blind = format!("mysql://blind:x@127.0.0.1:{}", target.port());
    finish(&mut command(&source.admin_url(), &blind, "--tables d.audited --repair"))
        .exits(1)
        .says("TRIGGER privilege");
    unlogged(&target, "GRANT TRIGGER ON d.* TO blind");
    finish(&mut command(&source.admin_url(), &blind, "--tables d.audited --repair"))
        .exits(1)
        .says("(note_it)");
    assert_eq!(target.value("SELECT COUNT(*) FROM d.audited"), "0");
    verify(&source, &target, "--tables d.audited --repair --fire-triggers").exits(0);
    assert_eq!(target.column("SELECT id FROM d.audit"), ["1"]);

    source.exec("CREATE TABLE d.blobs (id INT PRIMARY KEY, b LONGBLOB)");
    target.wait_for(&source.gtid_executed());
    unlogged(&source, "INSERT INTO d.blobs VALUES (1, REPEAT('x', 600000)), (2, 'y')");
    target.exec("SET GLOBAL max_allowed_packet = 1 << 20, GLOBAL read_only = OFF");
    verify(&source, &target, "--tables d.blobs --repair")
        .exits(1)
        .says("raise the target's max_allowed_packet");
    assert_eq!(target.column("SELECT id FROM d.blobs"), ["2"]);

    for server in [&target, &downstream] {
        unlogged(server, "DELETE FROM d.n WHERE n IN (1, 9999)");
    }
    unlogged(&target, "GRANT REPLICATION_APPLIER, REPLICATION CLIENT ON *.* TO blind");
    let logged =
        finish(&mut command(&source.admin_url(), &blind, "--tables d.n --repair --binlog --json"))
            .exits(0)
            .json();
    let added = format!("SELECT GTID_SUBTRACT(@@gtid_executed, '{}')", source.gtid_executed());
    assert_eq!(logged["repair_gtids"], target.value(&added));
    downstream.wait_for(&target.gtid_executed());
    assert_eq!(downstream.value("SELECT COUNT(*) FROM d.n"), "10000");
}

#[test]
fn a_repair_cuts_no_value_to_fit() {
    let [source, target] = Mysql::start_all([V5_7, V8_4]);
    let tables = |length: u8, value: &str| {
        format!(
            "CREATE DATABASE r CHARSET latin1; USE r; CREATE TABLE new (id INT PRIMARY KEY, s VARCHAR({length}));
             CREATE TABLE old LIKE new; ALTER TABLE old ENGINE = MyISAM;
             INSERT INTO new VALUES (1, '{value}'); INSERT INTO old VALUES (1, '{value}');
             CREATE TABLE odd (id INT PRIMARY KEY, j JSON, e ENUM('a') CHARSET binary)"
        )
    };
    source.exec(&tables(9, "too long"));
    source.exec(r#"INSERT INTO r.odd VALUES (1, '{"": 1.5}', 'a')"#);
    target.exec(&tables(3, "old"));

    let dry = verify(&source, &target, "--tables r.new --no-wait --repair --dry-run").exits(1);
    assert_eq!(target.try_exec(&dry.stdout).unwrap_err().code, 1406);
    verify(&source, &target, "--tables r.* --no-wait --repair")
        .exits(1)
        .says("cannot be rolled back");
    assert_eq!(target.column("SELECT s FROM r.old UNION ALL SELECT s FROM r.new"), ["old"; 2]);
    verify(&source, &target, "--tables r.odd --no-wait").exits(0);
}

#[test]
fn unique_keys_on_expressions_are_compared() {
    let [source, target] = Mysql::start_all([V8_0, V8_4]);
    for (server, charset) in [(&source, "latin1"), (&target, "utf8mb4")] {
        server.exec(&format!(
            "SET NAMES {charset}; CREATE DATABASE r CHARSET latin1;
             CREATE TABLE r.t (id INT PRIMARY KEY, s VARCHAR(9), UNIQUE KEY k (id, (NULLIF(s, 'a_b'))))"
        ));
    }
    verify(&source, &target, "--tables r.* --no-wait").exits(0);
    target.exec("ALTER TABLE r.t DROP KEY k");
    verify(&source, &target, "--tables r.* --no-wait")
        .exits(1)
        .says("unique key (id, nullif(`s`,'a_b')) is missing from the target");
}
