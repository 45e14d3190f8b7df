//! A checkpoint serves only the source, tables and keys that it was written for.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, Redis, wait_until};

use crate::refresh::{from_log, shop};
use crate::{BINRELAY, catch_up, config, config_from, halt, restart_with, status_when};

#[test]
fn a_name_that_is_used_again_for_another_source_or_other_tables_stops() {
    let [source, target] = shop();
    let only = |table: &str| format!("include_tables = ['shop.{table}']");
    let mut first = Hub::with_config(BINRELAY, &config(&source, &target, &only("a")));
    catch_up(&first, &source);
    first.stop();

    let other = Mysql::start(V8_4);
    other.exec("CREATE DATABASE shop; CREATE TABLE shop.a (id INT PRIMARY KEY, n INT)");
    halt(&Hub::with_config(BINRELAY, &config(&other, &target, &only("a"))), "another source");

    source.exec("INSERT INTO shop.a VALUES (2, 2)");
    let mut second = Hub::with_config(BINRELAY, &config(&source, &target, &only("b")));
    halt(&second, "a name of its own");
    second.stop();
    first.restart();
    catch_up(&first, &source);
    assert_eq!(target.value("SELECT COUNT(*) FROM shop.a"), "2");
    first.stop();

    // The operator's word that it is the same pipeline.
    second.restart();
    halt(&second, "START PIPELINE");
    second.exec("START PIPELINE p");
    catch_up(&second, &source);
    assert_eq!(target.value("SELECT COUNT(*) FROM shop.b"), "3000");
}

#[test]
fn another_key_or_mode_stops_before_it_writes() {
    let (source, redis) = (Mysql::start(V8_4), Redis::start());
    source.exec("CREATE DATABASE shop; CREATE TABLE shop.a (id INT PRIMARY KEY)");
    let with = |keys: &str| {
        let output = format!("type = 'redis'\nurl = '{}'\n{keys}", redis.url());
        config_from(&source, &source.admin_url(), "", &output)
    };
    let mut hub = Hub::with_config(BINRELAY, &with(""));
    catch_up(&hub, &source);
    for keys in ["key = 'new:{db}:{table}:{pk}'", "mode = 'stream'"] {
        restart_with(&mut hub, &with(keys));
        source.exec("REPLACE INTO shop.a VALUES (1)");
        halt(&hub, "put that back");
        assert_eq!(redis.cli(&["KEYS", "*"]), "binrelay:checkpoint:p");
    }
    restart_with(&mut hub, &with(""));
    catch_up(&hub, &source);
    assert_eq!(redis.cli(&["HGET", "shop:a:1", "id"]), "1");
}

#[test]
fn a_standby_keeps_only_the_log_that_the_other_hub_has_not_applied() {
    let [source, target] = shop();
    let settings = from_log(&source, &target, "", "");
    let mut active = Hub::with_config(BINRELAY, &settings);
    catch_up(&active, &source);
    let standby = Hub::with_config(BINRELAY, &settings);
    status_when(&standby, "it stands by", |status| status["Last_Error"].contains("another"));
    standby.wait_for(&source.gtid_executed());
    let first = standby.segment_name("main", 0);
    standby.exec("FLUSH BINARY LOGS");
    source.exec("INSERT INTO shop.a VALUES (2, 2)");
    wait_until("the standby lets its first segment go", || {
        let last = standby.query("SHOW BINARY LOGS").pop().unwrap();
        let purge = format!("PURGE BINARY LOGS TO '{}'", &last["Log_name"]);
        standby.session().try_exec(&purge).is_ok() && standby.segment_name("main", 0) != first
    });

    active.kill();
    source.exec("INSERT INTO shop.a VALUES (3, 3)");
    catch_up(&standby, &source);
    target.assert_same_data(&source);
}
