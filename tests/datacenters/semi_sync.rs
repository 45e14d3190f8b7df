//! The hub as a durable witness: it acknowledges a commit only once that is on its disk.

use std::fs;
use std::process::Command;

use binrelay_sandbox::Version::{self, V5_7, V8_0, V9_6};
use binrelay_sandbox::{Hub, Mysql, run, scratch_dir, wait_until};

use crate::{BINRELAY, config, create_table, hub_with, wait_for_lag};

/// A source with `d.t`, whose commits then wait for an acknowledgement for as long as it takes.
fn waiting_source(version: Version, plugin: &str) -> Mysql {
    let source = Mysql::builder(version)
        .option(format!("--plugin-dir={}/lib/plugin", version.prefix().display()))
        .option(format!("--plugin-load-add=semisync_{plugin}.so"))
        .start();
    create_table(&source);
    source.exec(&format!("SET GLOBAL rpl_semi_sync_{plugin}_timeout = 3600000, GLOBAL rpl_semi_sync_{plugin}_enabled = ON"));
    source
}

#[test]
fn commit_waits_for_the_hubs_sync_and_is_released_after_a_crash() {
    let source = waiting_source(V9_6, "source");
    let flags = scratch_dir();
    let flag = |name| flags.path().join(name);
    let shim = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/datacenters/hold_sync.rs");
    run(Command::new("rustc")
        .args(["--edition=2024", "--crate-type=cdylib", shim, "-o"])
        .arg(flag("hold_sync.so")));
    let mut hub = Hub::builder(BINRELAY)
        .config(config(&source.repl_url(), "semi_sync = true"))
        .env("LD_PRELOAD", flag("hold_sync.so"))
        .env("HOLD_SYNC", flags.path())
        .start();
    hub.wait_for(&source.gtid_executed());
    wait_for_lag(&hub, "Semi_Sync", "active");

    for moment in ["before", "after"] {
        let served = hub.gtid_executed();
        fs::write(flag(moment), "").unwrap();
        let mut client = source.session();
        let commit =
            std::thread::spawn(move || client.exec("INSERT INTO d.t (b) VALUES ('waits')"));
        wait_until("the sync is held up", || flag("held").exists());
        wait_until("the lag has grown meanwhile", || {
            hub.row("SHOW REPLICA LAG")
                .get("Lag_Ms")
                .is_some_and(|lag| lag.parse::<u64>().unwrap() > 300)
        });
        assert!(!commit.is_finished());
        assert_eq!([hub.gtid_executed(), source.gtid_executed()], [served.clone(), served]);

        if moment == "after" {
            hub.kill();
        }
        fs::remove_file(flag(moment)).unwrap();
        if moment == "after" {
            hub.restart();
        }
        wait_until("the commit returns", || commit.is_finished());
        commit.join().unwrap();
        assert_eq!(hub.gtid_executed(), source.gtid_executed());
        fs::remove_file(flag("held")).unwrap();
    }

    source.exec("SET GLOBAL rpl_semi_sync_source_enabled = OFF");
    wait_for_lag(&hub, "Semi_Sync", "inactive");
}

#[test]
fn every_acknowledged_commit_outlives_hub_and_source() {
    for (version, compression) in [(V5_7, "none"), (V8_0, "zstd")] {
        let mut source = waiting_source(version, "master");
        let mut hub = hub_with(
            &source.repl_url(),
            &format!("semi_sync = true\ncompression = '{compression}'"),
        );
        wait_for_lag(&hub, "Semi_Sync", "active");
        let loads = [(); 3]
            .map(|()| source.load_with(|_| "INSERT INTO d.t (b) VALUES (REPEAT('x', 300))".into()));
        loads[0].wait_for_more(100);
        source.exec("FLUSH BINARY LOGS; INSERT INTO d.t (b) VALUES (REPEAT('x', 300000))");
        loads[0].wait_for_more(20);

        hub.kill();
        let acknowledged = source.gtid_executed();
        source.kill();
        drop(loads);
        hub.restart();
        assert_eq!(
            hub.value(&format!("SELECT GTID_SUBTRACT('{acknowledged}', @@gtid_executed)")),
            ""
        );
    }
}
