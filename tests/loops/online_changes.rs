//! Online schema changes, and databases that are dropped, under filters that want only some tables.

use std::process::{Command, Stdio};

use binrelay_sandbox::Version::{V5_7, V8_0};
use binrelay_sandbox::{Hub, Mysql, PASSWORD, Redis, Version, run, tool, wait_until};

use crate::support::*;

/// A source, and a replica and a pipeline's target behind the same filter.
struct Outputs {
    hub: Hub,
    source: Mysql,
    replica: Mysql,
    target: Mysql,
}

impl Outputs {
    /// `more` gives further pipelines for the source.
    fn start(version: Version, rules: &str, more: impl FnOnce(&Mysql) -> String) -> Self {
        let [source, replica, target] = Mysql::start_all([version; 3]);
        let config = format!(
            "{}[[pipeline]]\nname = 'p'\n{rules}\n[pipeline.output]\ntype = 'mysql'\nurl = '{}'\n{}",
            filtering(&source.repl_url(), rules),
            target.admin_url(),
            more(&source),
        );
        let hub = hub(&config).start();
        replica.replicate_from(hub.port(), "filtered", PASSWORD, "");
        Self { hub, source, replica, target }
    }

    fn caught_up(&self) -> [&Mysql; 2] {
        let goal = self.source.gtid_executed();
        self.replica.wait_for(&goal);
        wait_until("the pipelines have caught up", || {
            self.hub.query("SHOW PIPELINES").iter().all(|it| {
                assert_ne!(&it["State"], "error", "{}", &it["Last_Error"]);
                let has = format!("SELECT GTID_SUBSET('{goal}', '{}')", &it["Applied_Gtid_Set"]);
                &it["State"] == "running" && self.hub.value(&has) == "1"
            })
        });
        [&self.replica, &self.target]
    }
}

fn alter_online(source: &Mysql, table: &str, change: &str) {
    let mut command = Command::new(tool::debian("percona-toolkit", "pt-online-schema-change"));
    command.args(["--no-version-check", "--recursion-method=none", "--execute", "--alter", change]);
    command.arg(format!("h=127.0.0.1,P={},u=admin,p={PASSWORD},D=shop,t={table}", source.port()));
    run(command.stdin(Stdio::null()));
}

#[test]
fn pt_online_schema_change_alters_included_tables_and_leaks_no_excluded_one() {
    const PAN: &str = "4111111111111111";
    let [long_orders, long_cards] = ["orders_", "cards__"].map(|word| word.repeat(9));
    let rules = format!(
        "include_tables = ['shop.orders', 'shop.{long_orders}', 'shop.cards*']\n\
         exclude_tables = ['shop.cards', 'shop.{long_cards}']"
    );
    let redis = Redis::start();
    let outputs = Outputs::start(V8_0, &rules, |source| {
        format!(
            "[[pipeline]]\nname = 'cache'\ninclude_tables = ['shop.orders']\ncopy_from = '{}'\n\
             [pipeline.output]\ntype = 'redis'\nurl = '{}'\nkey = 'order:{{pk}}'\n",
            source.admin_url(),
            redis.url()
        )
    });
    let Outputs { hub, source, .. } = &outputs;
    outputs.caught_up();
    source.exec("CREATE DATABASE shop");
    let tables = [("orders", "x"), (&long_orders, "x"), ("cards", PAN), (&long_cards, PAN)];
    for (table, value) in tables {
        source.exec(&format!(
            "CREATE TABLE shop.{table} (id INT PRIMARY KEY, v TEXT, n INT DEFAULT 0);
             INSERT INTO shop.{table} (id, v) VALUES (1, '{value}'), (2, '{value}')"
        ));
    }
    // With its first choice of a name taken, the tool adds an underscore.
    source.exec("CREATE TABLE shop._orders_new (id INT); CREATE TABLE shop._cards_new (id INT)");
    let load = source.load_with(|n| {
        format!("UPDATE shop.{} SET n = {n} WHERE id = 1", ["orders", "cards"][n as usize % 2])
    });
    tables.iter().for_each(|(table, _)| alter_online(source, table, "ADD added INT DEFAULT 7"));
    load.stop();
    source.exec("INSERT INTO shop.orders (id) VALUES (3)");

    let mut wanted = source.dump();
    wanted.0.retain(|table, _| table.contains("orders"));
    assert_eq!(wanted.0.len(), 3);
    for server in outputs.caught_up() {
        assert_eq!(server.dump_database("shop").differences(&wanted), "");
        assert_eq!(server.query("SHOW TRIGGERS FROM shop"), []);
    }
    for id in 1..=3 {
        let row = source.value(&format!("SELECT CONCAT(n, ' 7') FROM shop.orders WHERE id = {id}"));
        let hash = redis.cli(&["HMGET", &format!("order:{id}"), "n", "added"]);
        assert_eq!(Vec::from_iter(hash.lines()).join(" "), row);
    }
    let mut tail = Command::new(env!("CARGO_BIN_EXE_binrelay"));
    tail.args(["tail", &url("filtered", hub.port()), "--from", "earliest", "--until-idle"]);
    for stream in [run(&mut tail), decoded_stream(hub, "filtered")] {
        assert!(stream.contains("__orders_new"));
        assert!(!stream.contains(PAN) && !stream.contains("pt_osc_shop_cards_ins"));
    }
}

fn a_dropped_database_keeps_the_outputs_own_tables(version: Version) {
    let outputs = Outputs::start(version, "include_tables = ['shop.t*']", |_| String::new());
    let create = |options: &str| {
        outputs.source.exec(&format!(
            "CREATE DATABASE shop {options}; CREATE TABLE shop.other (id INT);
             CREATE TABLE shop.t1 (id INT PRIMARY KEY, v CHAR(5)); INSERT INTO shop.t1 VALUES (1, _utf8mb4 0xC3A9);
             CREATE TABLE shop.t2 (id INT, FOREIGN KEY (id) REFERENCES shop.t1 (id))"
        ));
    };
    create("");
    for server in outputs.caught_up() {
        server.exec("SET sql_log_bin = 0; CREATE TABLE shop.mine (id INT)");
    }
    for options in ["", "CHARACTER SET cp1250", "COLLATE utf8mb4_bin", ""] {
        outputs.source.exec("DROP DATABASE shop");
        for server in outputs.caught_up() {
            assert_eq!(server.column("SHOW TABLES FROM shop"), ["mine"]);
        }
        create(options);
        let stored = "SELECT CONCAT(HEX(v), COLLATION(v)) FROM shop.t1";
        for server in outputs.caught_up() {
            assert_eq!(server.value(stored), outputs.source.value(stored), "{options}");
        }
    }
}

#[test]
fn a_dropped_database_keeps_the_outputs_own_tables_on_5_7() {
    a_dropped_database_keeps_the_outputs_own_tables(V5_7);
}

#[test]
fn a_dropped_database_keeps_the_outputs_own_tables_on_8_0() {
    a_dropped_database_keeps_the_outputs_own_tables(V8_0);
}
