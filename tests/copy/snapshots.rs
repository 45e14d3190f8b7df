//! The copy and the log meet exactly, whatever is being committed as it begins.

use binrelay_sandbox::Version::V8_4;
use binrelay_sandbox::{Hub, Mysql, wait_until};

use crate::{BINRELAY, catch_up, config, config_from, mysql_output, status_when};

#[test]
fn commits_under_way_are_neither_missed_nor_repeated() {
    let semi_sync = Mysql::builder(V8_4)
        .option(format!("--plugin-dir={}/lib/plugin", V8_4.prefix().display()))
        .option("--plugin-load-add=semisync_source.so");
    let [source, target] = Mysql::start_all([semi_sync, V8_4.into()]);
    source.exec(
        "CREATE DATABASE shop; CREATE TABLE shop.t (n INT); INSERT INTO shop.t VALUES (1);
         CREATE USER reader IDENTIFIED BY 'secret'; GRANT SELECT ON shop.* TO reader",
    );

    // One commit is logged and waits for an ack, and one transaction is open. No lock is to be had.
    let (mut waiting, mut open) = (source.session(), source.session());
    open.exec("BEGIN; INSERT INTO shop.t VALUES (2)");
    source.exec("SET GLOBAL rpl_semi_sync_source_timeout = 3600000, GLOBAL rpl_semi_sync_source_enabled = ON");
    let commit = std::thread::spawn(move || waiting.exec("INSERT INTO shop.t VALUES (3)"));
    wait_until("the commit waits", || {
        source.row("SHOW STATUS LIKE 'Rpl_semi_sync_source_wait_sessions'").number("Value") == 1
    });
    let reader = source.admin_url().replace("admin", "reader");
    let output = mysql_output(&target.admin_url());
    let hub = Hub::with_config(BINRELAY, &config_from(&source, &reader, "", &output));
    assert_eq!(catch_up(&hub, &source).number("Rows_Copied"), 1);
    assert!(!commit.is_finished());
    source.exec("SET GLOBAL rpl_semi_sync_source_enabled = OFF");
    commit.join().unwrap();
    open.exec("COMMIT");
    catch_up(&hub, &source);
    assert_eq!(target.value("SELECT GROUP_CONCAT(n ORDER BY n) FROM shop.t"), "1,2,3");
    drop(hub);

    // A GTID that stays owned leaves no quiet moment, and an open transaction allows no lock.
    target.exec("DROP DATABASE shop; DROP DATABASE binrelay");
    let mut owner = source.session();
    owner.exec("SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:1'");
    open.exec("BEGIN; INSERT INTO shop.t VALUES (4)");
    let loads = [(); 3].map(|()| source.load_with(|n| format!("INSERT INTO shop.t VALUES ({n})")));
    let hub = Hub::with_config(BINRELAY, &config(&source, &target, ""));
    status_when(&hub, "it gives way", |status| status["Last_Error"].contains("open transaction"));
    loads[0].wait_for_more(10);
    open.exec("COMMIT");
    status_when(&hub, "the copy is done", |status| &status["State"] == "running");
    for load in loads {
        load.stop();
    }
    catch_up(&hub, &source);
    target.assert_same_data(&source);
}

#[test]
fn thousands_of_tables_that_take_long_to_lock_are_copied() {
    let [source, target] = Mysql::start_all([V8_4; 2]);
    let tables =
        (0..3000).map(|at| format!("CREATE TABLE t{at} (id INT PRIMARY KEY) ENGINE = MyISAM;"));
    source.exec(&format!(
        "SET sql_log_bin = 0; CREATE DATABASE shop; USE shop; {} INSERT INTO t2999 VALUES (7)",
        String::from_iter(tables)
    ));
    catch_up(&Hub::with_config(BINRELAY, &config(&source, &target, "")), &source);
    assert_eq!(target.value("SELECT id FROM shop.t2999"), "7");
}
