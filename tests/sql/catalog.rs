//! What a hub says of its source's tables: beside the source itself, within a filter, and as of a position.

use binrelay_sandbox::{Hub, Mysql, PASSWORD, Row, Session, Version, wait_until};

use crate::{GRANT, assert_contains, hub_alone, hub_with_least_rights, refusal};

const TABLES: &str = r"CREATE DATABASE shop CHARACTER SET latin1; CREATE DATABASE Vault; USE shop;
    CREATE TABLE cards (id INT PRIMARY KEY);
    CREATE TABLE Cards (other INT NOT NULL UNIQUE);
    CREATE TABLE orders (
        id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, card INT, buyer INT, paid TINYINT(1) DEFAULT 0,
        code CHAR(3) CHARACTER SET utf8mb4 NOT NULL DEFAULT 'a''\\' UNIQUE, note TEXT COMMENT 'it''s free', raw VARBINARY(9),
        state ENUM('new', 'it''s paid'), tags SET('a', 'bc'), total DECIMAL(9, 2) DEFAULT 1.50, rate FLOAT,
        flags BIT(3) DEFAULT b'101', small MEDIUMINT, doc JSON, twice INT AS (card * 2) STORED,
        at TIMESTAMP(3) NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
        UNIQUE (small, rate),
        CONSTRAINT a FOREIGN KEY (buyer) REFERENCES Cards (other),
        CONSTRAINT b FOREIGN KEY (card) REFERENCES cards (id));
    CREATE VIEW recent AS SELECT id FROM orders";

#[test]
fn tables_are_described_as_the_source_describes_them() {
    for source in Mysql::start_all([Version::V5_7, Version::V8_4]) {
        let hub = hub_with_least_rights(&source, &format!("{TABLES}; {GRANT}"));
        wait_until("the hub knows the tables", || hub.column("SHOW TABLES IN shop").len() == 4);
        answers_are_the_sources(&source, &hub);
        what_is_hidden_does_not_exist(&hub);
        a_lock_fixes_the_position_and_the_definitions(&source, &hub);
        repeatable_reads_see_the_last_position_told(&source, &hub);
        a_snapshot_fails_if_its_list_of_tables_is_outdated(&source, &hub);
    }
}

/// With the names of the columns, and without the display widths that 8.0 dropped.
fn answer(session: &mut Session, sql: &str) -> Result<Vec<String>, u16> {
    let rows = session.try_query(sql).map_err(|error| error.code)?;
    Ok(rows.iter().map(|row: &Row| without_widths(format!("{row:?}"))).collect())
}

fn without_widths(row: String) -> String {
    ["int(9)", "int(11)", "int(20)"].iter().fold(row, |row, width| row.replace(width, "int"))
}

fn answers_are_the_sources(source: &Mysql, hub: &Hub) {
    let (mut theirs, mut ours) = (source.session(), hub.session());
    for sql in [
        "SHOW TABLES",
        "SHOW DATABASES LIKE 'sh%'",
        "SHOW TABLES FROM shop",
        "SHOW TABLES FROM Vault",
        "SHOW TABLES FROM vault",
        "SHOW TABLES IN shop LIKE 'c%'",
        "SHOW FULL TABLES IN `shop` where Table_Type = 'BASE TABLE'",
        "SHOW FULL TABLES IN shop WHERE Tables_in_shop = 'recent'",
        "SHOW CREATE TABLE shop.absent",
        "SHOW COLUMNS FROM shop.ORDERS",
        "SHOW COLUMNS FROM orders FROM shop",
        "USE shop; DESCRIBE Cards",
        "DESC orders 'C%'",
        "SHOW FIELDS IN orders WHERE `Key` = 'MUL'",
        "SELECT schema_name, default_character_set_name, default_collation_name \
         FROM information_schema.schemata WHERE schema_name LIKE 'sh%'",
        "SELECT table_name AS table_name, table_type, engine, table_collation FROM information_schema.tables \
         WHERE table_schema = DATABASE() AND table_name IN ('orders', 'recent', 'absent') ORDER BY 1 DESC",
        "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema LIKE 'sho_'",
        "SELECT column_name, ordinal_position, column_default, is_nullable, data_type, column_type, \
         character_maximum_length, character_octet_length, numeric_precision, numeric_scale, \
         datetime_precision, character_set_name, collation_name, column_key, extra, column_comment \
         FROM information_schema.columns WHERE table_schema = 'shop' AND table_name = 'orders' \
         ORDER BY ordinal_position",
        "USE information_schema; SELECT COLUMN_NAME FROM columns WHERE table_schema = 'shop' AND table_name = 'cards'",
        "SELECT nonsense FROM columns WHERE table_schema = 'shop' AND table_name = 'cards'",
    ] {
        assert_eq!(answer(&mut ours, sql), answer(&mut theirs, sql), "{}: {sql}", source.version());
    }
    let full = "SHOW FULL COLUMNS FROM shop.orders LIKE 'code'";
    let (ours_full, theirs_full) = (ours.row(full), theirs.row(full));
    assert_eq!((ours_full.columns(), &ours_full[2]), (theirs_full.columns(), &theirs_full[2]));

    // The statement makes the same table, whatever its database's defaults.
    let show = "SHOW CREATE TABLE shop.orders";
    theirs.exec(&format!(
        "SET sql_log_bin = 0, foreign_key_checks = 0; CREATE DATABASE copy CHARACTER SET cp1251; USE copy; {}",
        &ours.row(show)["Create Table"]
    ));
    let mut columns =
        |database: &str| answer(&mut theirs, &format!("SHOW FULL COLUMNS FROM {database}.orders"));
    assert_eq!(columns("copy"), columns("shop"));
    theirs.exec("DROP DATABASE copy");
    assert_eq!(refusal(&mut ours, "SHOW CREATE TABLE shop.recent").code, 1235);
}

fn what_is_hidden_does_not_exist(hub: &Hub) {
    let mut filtered = hub.session_as("filtered", PASSWORD);
    assert_eq!(filtered.column("SHOW TABLES IN shop"), ["Cards", "orders", "recent"]);
    let databases = filtered.column("SHOW DATABASES");
    assert!(databases.contains(&"shop".into()) && !databases.contains(&"Vault".into()));
    let mut like_absent = |sql: &str, hidden: &str| {
        let [hidden, absent] = [hidden, "absent"].map(|name| {
            format!("{:?}", filtered.try_query(&sql.replace('?', name))).replace(name, "?")
        });
        assert_eq!(hidden, absent, "{sql}");
    };
    like_absent("SHOW CREATE TABLE shop.?", "cards");
    like_absent("SHOW COLUMNS FROM shop.?", "cards");
    like_absent("SELECT * FROM information_schema.columns WHERE table_name = '?'", "cards");
    like_absent("SELECT * FROM information_schema.tables WHERE table_name LIKE '?'", "cards");
    like_absent("SHOW TABLES IN ?", "Vault");
    like_absent("SELECT * FROM information_schema.schemata WHERE schema_name = '?'", "Vault");

    let show = "SHOW CREATE TABLE shop.orders";
    let (whole, shown) = (hub.row(show)[1].to_owned(), filtered.row(show)[1].to_owned());
    let key = whole.lines().find(|line| line.contains("`cards`")).unwrap();
    assert_eq!(shown, whole.replace(&format!(",\n{}", key.trim_end_matches(',')), ""));
    let has_vault = |lines: Vec<String>| lines.iter().any(|line| line.contains("Vault"));
    assert!(has_vault(hub.column("SHOW DEFINITIONS")));
    assert!(!has_vault(filtered.column("SHOW DEFINITIONS")));

    let mut monitor = hub.session_as("watcher", PASSWORD);
    assert_eq!(monitor.query("SHOW DATABASES"), []);
    assert_eq!(monitor.query("SELECT * FROM information_schema.columns"), []);
    assert_eq!(refusal(&mut monitor, show).code, 1146);
    assert_eq!(refusal(&mut monitor, "SHOW DEFINITIONS").code, 1227);
}

fn change(source: &Mysql, hub: &Hub, sql: &str) {
    source.exec(sql);
    hub.wait_for(&source.gtid_executed());
}

fn position_and_columns(session: &mut Session) -> (Row, String, Vec<String>) {
    (
        session.row("SHOW MASTER STATUS"),
        session.value("SELECT @@global.gtid_executed"),
        session.column("DESCRIBE shop.cards"),
    )
}

fn a_lock_fixes_the_position_and_the_definitions(source: &Mysql, hub: &Hub) {
    let mut session = hub.session_as("repl", PASSWORD);
    for (at, (lock, release)) in [
        ("FLUSH TABLES WITH READ LOCK; COMMIT", "UNLOCK TABLES"),
        ("FLUSH TABLES shop.cards, shop.orders WITH READ LOCK", "UNLOCK TABLES"),
        ("LOCK TABLES shop.cards READ", "UNLOCK TABLES"),
        ("LOCK TABLES FOR BACKUP", "UNLOCK TABLES"),
        ("LOCK INSTANCE FOR BACKUP", "UNLOCK INSTANCE"),
        ("FLUSH TABLES WITH READ LOCK; START TRANSACTION WITH CONSISTENT SNAPSHOT; UNLOCK TABLES", "ROLLBACK"),
        ("SET autocommit = 0; START TRANSACTION WITH CONSISTENT SNAPSHOT", "SET autocommit = 1"),
    ]
    .into_iter()
    .enumerate()
    {
        let before = position_and_columns(&mut session);
        session.exec(lock);
        change(source, hub, &format!("ALTER TABLE shop.cards ADD c{at} INT"));
        assert_eq!(position_and_columns(&mut session), before, "{lock}");
        session.exec(release);
        let (_, executed, columns) = position_and_columns(&mut session);
        assert_eq!((executed, columns.len()), (source.gtid_executed(), at + 2), "{release}");
    }

    let last = source.gtid_executed().replace(":1-", ":");
    change(source, hub, "ALTER TABLE shop.cards DROP c6");
    let mut has_c6 =
        |at: &str| session.row(&format!("SHOW CREATE TABLE shop.cards {at}"))[1].contains("`c6`");
    assert_eq!([has_c6(&format!("AT GTID '{last}'")), has_c6("")], [true, false]);
    assert_eq!(refusal(&mut session, "SHOW CREATE TABLE shop.cards AT GTID 'x'").code, 1774);
    let unlogged = format!("SHOW CREATE TABLE shop.cards AT GTID '{}:9999'", source.uuid());
    assert_contains(&refusal(&mut session, &unlogged).message, "does not have");
}

/// As Debezium with `snapshot.locking.mode=none`, and unlike a session that merely never commits.
fn repeatable_reads_see_the_last_position_told(source: &Mysql, hub: &Hub) {
    let [mut asked, mut unasked] = [(); 2].map(|()| hub.session());
    asked.exec("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ");
    for session in [&mut asked, &mut unasked] {
        session.exec("SET autocommit = 0; SHOW MASTER STATUS");
    }
    change(source, hub, "ALTER TABLE shop.cards ADD later INT");
    let later = "DESCRIBE shop.cards later";
    assert_eq!([asked.query(later).len(), unasked.query(later).len()], [0, 1]);
    assert_eq!(asked.row("SHOW MASTER STATUS"), hub.row("SHOW MASTER STATUS"));
    assert_eq!(asked.query(later).len(), 1);
}

fn a_snapshot_fails_if_its_list_of_tables_is_outdated(source: &Mysql, hub: &Hub) {
    let mut session = hub.session();
    let list = "SET autocommit = 0; SHOW DATABASES; SHOW FULL TABLES IN shop";
    let read = "FLUSH TABLES WITH READ LOCK; START TRANSACTION WITH CONSISTENT SNAPSHOT; SHOW CREATE TABLE shop.cards";
    session.exec(list);
    change(source, hub, "CREATE TABLE shop.missed (id INT)");
    assert_eq!(refusal(&mut session, read).code, 1412);
    session.exec(&format!("UNLOCK TABLES; ROLLBACK; {list}; {read}"));
}

#[test]
fn without_references_a_person_gets_a_warning_and_a_program_an_error() {
    let source = Mysql::start(Version::V8_4);
    let hub = hub_with_least_rights(&source, "CREATE DATABASE old; CREATE TABLE old.t (id INT)");
    change(&source, &hub, "CREATE DATABASE shop; CREATE TABLE shop.t (id INT)");
    let mut session = hub.session();
    assert!(session.column("SHOW DATABASES").contains(&"shop".into()));
    assert_contains(&session.row("SHOW WARNINGS")["Message"], GRANT);
    assert_eq!(session.column("SHOW TABLES IN shop"), ["t"]);
    assert_eq!(session.query("SHOW WARNINGS"), []);
    let in_shop = "SELECT column_name FROM information_schema.columns WHERE table_schema = 'shop'";
    assert_eq!(session.column(in_shop), ["id"]);
    for sql in [
        "SHOW CREATE TABLE old.t",
        "SHOW COLUMNS FROM old.t",
        "SELECT schema_name FROM information_schema.schemata",
        "SELECT table_name FROM information_schema.tables",
        "SELECT column_name FROM information_schema.columns WHERE table_schema = 'old'",
        "SELECT column_name FROM information_schema.columns WHERE table_schema = 'old' AND table_name = 't'",
        "LOCK INSTANCE FOR BACKUP; SHOW DATABASES",
    ] {
        assert_contains(&refusal(&mut session, sql).message, GRANT);
    }

    // All that this user may see was created in the log.
    let mut narrow = hub.session_as("narrow", PASSWORD);
    narrow.exec("FLUSH TABLES WITH READ LOCK");
    assert_eq!(narrow.column("SHOW DATABASES"), ["shop"]);
    assert_eq!(narrow.column("SELECT table_name FROM information_schema.tables"), ["t"]);
}

#[test]
fn a_hub_that_has_not_reached_its_source_lists_nothing_and_says_why() {
    let hub = hub_alone();
    let mut session = hub.session();
    assert_eq!(session.query("SHOW DATABASES"), []);
    assert_eq!(session.query("SHOW WARNINGS").len(), 1);
    assert_eq!(refusal(&mut session, "FLUSH TABLES WITH READ LOCK").code, 1220);
}
